//! The Fortran bindings of any ABI: arguments by reference, padded strings and indices from 1, around the C form.

use super::front::{entry_path, outer_type};
use super::{join, lines};
use crate::table::{Direction, Parameter};
use crate::{Function, functions};

pub fn fortran_bindings() -> String {
    lines(functions().iter().filter(|function| function.in_fortran()).map(binding))
}

/// Whether Fortran has the parameter at all.
pub(super) fn is_passed(function: &Function, parameter: &Parameter) -> bool {
    let command_line = function.module == "info" && matches!(parameter.name, "argc" | "argv");
    !command_line && !parameter.kind.name.ends_with("_reference")
}

pub(super) fn has_error_argument(function: &Function) -> bool {
    function.returns().is_none() && function.name != "Pcontrol"
}

fn binding(function: &Function) -> String {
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
            "pointer" if narrow => (rust_type, argument) = ("*const c_int".into(), format!("*{name} as isize as _")),
            // Fortran has no use for the address of a detached buffer, and passes the buffer itself in its place.
            "address" => argument = "&mut std::ptr::null_mut()".into(),
            "index" if parameter.length.is_some() => after.push(format!("count_from_one({name}, *outcount_);")),
            "index" => after.push(format!("count_from_one({name}, 1);")),
            // Lists of strings and arrays of error codes belong to spawning, which has no Fortran binding yet.
            "argv" | "argvs" => {}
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
    if function.name.starts_with("Comm_spawn") {
        before.push(format!("if true {{ *ierror = refuse::<A>(\"MPI_{}\", *comm_); return; }}", function.name));
    }
    let callee = if function.name == "Keyval_create" {
        "special::narrow_keyval_create".to_owned()
    } else {
        entry_path(function)
    };
    format!(
        "pub unsafe extern \"C\" fn {}<A: Dialect>({}) -> {returns} {{\nunsafe {{\n{}let code = {callee}::<Fortran<A>>({});\n{}{last}\n}}\n}}",
        function.name,
        join(declared.into_iter().chain(hidden), ", "),
        lines(before),
        arguments.join(", "),
        lines(after),
    )
}
