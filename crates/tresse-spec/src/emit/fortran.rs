//! The Fortran bindings of any ABI: arguments by reference, padded strings and indices from 1, around the C form.

use super::direct::call_from_fortran;
use super::front::{entry_path, outer_type};
use super::{join, lines};
use crate::table::{Direction, Parameter};
use crate::{Function, functions};

pub fn fortran_bindings() -> String {
    let bindings = |(index, function): (usize, &Function)| match function
        .parameters
        .iter()
        .any(|parameter| parameter.is("address"))
    {
        _ if function.has("lists") => format!("pub use crate::spawn::{};", function.name),
        true => binding(index, function, false) + "\n" + &binding(index, function, true),
        false => binding(index, function, false),
    };
    lines(functions().iter().enumerate().filter(|(_, function)| function.module != "tool").map(bindings))
}

/// Whether Fortran has the parameter at all.
pub(super) fn is_passed(function: &Function, parameter: &Parameter) -> bool {
    let command_line = function.module == "info" && matches!(parameter.name, "argc" | "argv");
    !command_line && !parameter.kind.name.ends_with("_reference")
}

pub(super) fn has_error_argument(function: &Function) -> bool {
    function.returns().is_none() && function.name != "Pcontrol"
}

/// Only `mpi_f08` has a use for the address of a detached buffer; the others pass the buffer itself in its place.
fn binding(index: usize, function: &Function, is_f08: bool) -> String {
    let (mut declared, mut hidden) = (Vec::new(), Vec::new());
    let (mut before, mut arguments, mut after) = (Vec::new(), Vec::new(), Vec::new());
    for parameter in &function.parameters {
        let (name, value) = (parameter.identifier(), outer_type(parameter, "Fortran<A>"));
        if !is_passed(function, parameter) {
            arguments.push("0 as _".to_owned());
            continue;
        }
        let (reads, narrow) = (parameter.direction == Direction::In, function.has("narrow"));
        let (mut rust_type, mut argument) = (parameter.rust_type(&value), name.clone());
        let mut stand_in = |made: String, finish: bool| {
            before.push(format!("let mut {name}inner = {made};"));
            after.extend(finish.then(|| format!("{name}inner.finish();")));
            format!("{name}inner.as_ptr()")
        };
        match parameter.kind.name {
            "string" => {
                hidden.push(format!("{name}len: usize"));
                argument =
                    stand_in(format!("Padded::{}({name}, {name}len)", if reads { "input" } else { "output" }), !reads);
            }
            "int" if parameter.name == "buflen" => argument = stand_in(format!("WithoutNul::new({name})"), true),
            // Both peers give a request's callbacks the program's own variable, which they may change.
            "pointer" if function.name == "Grequest_start" => {}
            "pointer" if narrow && !reads => argument = stand_in(format!("Narrow::new({name}.cast())"), true),
            "pointer" if parameter.name == "attribute_val" && reads => {
                rust_type = if narrow { "*const c_int" } else { "*const isize" }.into();
                argument = format!("attribute::from_fortran(*{name} as isize as usize) as _");
            }
            "pointer" if narrow => (rust_type, argument) = ("*const c_int".into(), format!("*{name} as isize as _")),
            "address" if !is_f08 => argument = "&mut std::ptr::null_mut()".into(),
            "index" if parameter.length.is_some() => after.push(format!("count_from_one({name}, *outcount_);")),
            "index" => after.push(format!("count_from_one({name}, 1);")),
            _ if parameter.is_indirect() || parameter.kind.is_pointer || parameter.kind.is_callback() => {}
            _ => (rust_type, argument) = (format!("*const {value}"), format!("*{name}")),
        }
        declared.push(format!("{name}: {rust_type}"));
        arguments.push(argument);
    }
    let (returns, last) = match function.returns() {
        Some(kind) => (kind.rust, "code"),
        None if has_error_argument(function) => ("()", "if let Some(error) = ierror.as_mut() { *error = code; }"),
        None => ("()", ""),
    };
    declared.extend(has_error_argument(function).then(|| "ierror: *mut c_int".to_owned()));

    let callee = if function.name == "Keyval_create" {
        "special::narrow_keyval_create".to_owned()
    } else {
        entry_path(function)
    };
    let arguments = arguments.join(", ");
    let mut call = format!("{callee}::<Fortran<A>>({arguments})");
    if function.has("direct") {
        call =
            format!("if direct::is_open({index}) {{ {} }} else {{ {call} }}", call_from_fortran(function, &arguments));
    }
    format!(
        "pub unsafe extern \"C\" fn {}<A: Dialect>({}) -> {returns} {{\nunsafe {{\n{}let code = {call};\n{}{last}\n}}\n}}",
        function.name.clone() + if is_f08 { "_f08" } else { "" },
        join(declared.into_iter().chain(hidden), ", "),
        lines(before),
        lines(after),
    )
}
