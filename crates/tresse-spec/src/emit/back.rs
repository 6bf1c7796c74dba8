//! The functions of the standard ABI, as translations onto any other: the mirror of `front.rs`.

use super::front::{define, length, names};
use super::waist::standard_signature;
use super::{join, lines};
use crate::table::{Direction, Form, Parameter};
use crate::{Function, functions, handles};

/// Functions with a body in `tresse-back/src/special.rs` beside those that the table marks.
const SPECIAL: [&str; 2] = ["Op_create_c", "Type_get_envelope_c"];

pub fn back_functions() -> String {
    let functions = functions();
    let entry = |function: &Function| match function.has("special") || SPECIAL.contains(&function.name.as_str()) {
        true => format!("special::{}::<A> as _", function.name.to_lowercase()),
        false => format!("{}::<A> as _", function.name),
    };
    let objects =
        handles().into_iter().filter_map(|handle| Some(format!("({}, c\"{}\")", handle.standard, handle.open_mpi?.0)));
    format!(
        "{}pub const OPEN_MPI_OBJECTS: &[(usize, &CStr)] = &[{}];\n\
         pub fn entries<A: Target>() -> [*mut c_void; {count}] {{ [{}] }}\n{}",
        names(&functions),
        join(objects, ", "),
        join(functions.iter().map(entry), ", "),
        lines(functions.iter().enumerate().map(translation)),
        count = functions.len(),
    )
}

fn is_wide(parameter: &Parameter) -> bool {
    matches!(parameter.kind.name, "count" | "displ")
}

/// Whether it is a large-count twin that the plain function can stand in for, when the counts fit.
pub fn is_emulated(function: &Function) -> bool {
    function.has("+c")
        && function.name.ends_with("_c")
        && !function.parameters.iter().any(|parameter| is_wide(parameter) && parameter.length.is_some())
        && function.name != "Register_datarep_c"
}

/// What a function does when the target lacks it.
fn fallback(function: &Function) -> String {
    let comm = function.parameters.iter().find(|parameter| parameter.is("comm") && !parameter.is_indirect());
    let place = format!("\"MPI_{}\", {}", function.name, comm.map_or("COMM_WORLD".to_owned(), Parameter::identifier));
    if function.returns().is_some() {
        return format!("{}({})", function.body, function.arguments());
    }
    if !is_emulated(function) {
        return format!("missing::<A>({place})");
    }
    let (mut before, mut arguments, mut after) = (String::new(), Vec::new(), String::new());
    for parameter in &function.parameters {
        let name = parameter.identifier();
        let too_large = format!("else {{ return too_large::<A>({place}) }};\n");
        arguments.push(match (is_wide(parameter), parameter.direction) {
            (false, _) if parameter.is("span") => format!("{name} as _"),
            (false, _) => name,
            (true, Direction::In) => {
                before += &format!("let Ok({name}) = c_int::try_from({name}) {too_large}");
                name
            }
            (true, direction) => {
                let given = if direction == Direction::Both { format!("*{name}") } else { "0_i64".to_owned() };
                before += &format!("let Ok(mut {name}narrow) = c_int::try_from({given}) {too_large}");
                after += &format!("if code == 0 {{ *{name} = {name}narrow as _; }}\n");
                format!("&mut {name}narrow")
            }
        });
    }
    format!(
        "{{\n{before}let code = {}::<A>({});\n{after}code\n}}",
        function.name.trim_end_matches("_c"),
        arguments.join(", ")
    )
}

fn translation((index, function): (usize, &Function)) -> String {
    let (mut before, mut types, mut arguments, mut after) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut kept = Vec::new();
    for parameter in &function.parameters {
        let (name, way, translator) =
            (parameter.identifier(), format!("Way::{:?}", parameter.direction), parameter.kind.translator());
        let inner =
            translator.as_ref().map_or(parameter.kind.rust.to_owned(), |translator| format!("Inner<A, {translator}>"));
        types.push(parameter.rust_type(if parameter.is("status") { "A::Status" } else { &inner }));
        let stand_in = match (&translator, parameter.length) {
            (_, None) if parameter.is("status") => format!("OneStatus::<A>::new({name} as *mut _, {way})"),
            (_, Some(len)) if parameter.is("status") => {
                format!("Statuses::<A>::new({name}, {}, &mut {name}room)", length(parameter, len))
            }
            (Some(translator), Some(len))
                if !len.is_empty() && matches!(function.form, Some(Form::Immediate | Form::Persistent)) =>
            {
                kept.push(format!("{name}inner"));
                format!("lasting::<A, {translator}>({name}, {})", length(parameter, len))
            }
            (Some(translator), Some(len)) if !len.is_empty() => {
                format!(
                    "Many::<A, {translator}>::new({name} as *mut _, {}, {way}, &mut {name}room)",
                    length(parameter, len)
                )
            }
            (Some(translator), None) if parameter.is_indirect() => {
                format!("One::<A, {translator}>::new({name}, {way})")
            }
            (Some(translator), None) => {
                arguments.push(format!("<{translator} as Value<A>>::inward({name})"));
                continue;
            }
            _ => {
                arguments.push(if translator.is_some() { format!("{name}.cast()") } else { name });
                continue;
            }
        };
        before.extend(stand_in.ends_with("room)").then(|| format!("let mut {name}room = Room::default();")));
        before.push(format!("let mut {name}inner = {stand_in};"));
        arguments.push(format!("{name}inner.as_ptr()"));
        after.extend((parameter.direction != Direction::In).then(|| format!("{name}inner.finish(code);")));
    }
    after.extend(
        (!kept.is_empty()).then(|| format!("if code == 0 {{ keep_while_pending(*request_, ({})); }}", kept.join(", "))),
    );
    let signature = standard_signature(function);
    let passed = function.arguments();
    let body = format!(
        "#[cold]\n#[inline(never)]\nunsafe extern \"C\" fn lacking<A: Target>{signature} {{ unsafe {{ {} }} }}\n\
         let entry = target_entry({index});\nif entry.is_null() {{ return lacking::<A>({passed}); }}\n\
         {}let code = std::mem::transmute::<*mut c_void, unsafe extern \"C\" fn({}) -> {}>(entry)({});\n{}{}",
        fallback(function),
        lines(before),
        types.join(", "),
        function.rust_return(),
        arguments.join(", "),
        lines(after),
        if function.returns().is_some() { "code" } else { "<value::Failure as Value<A>>::outward(code)" },
    );
    define(function, &format!("<A: Target>{signature}"), &body, "std::ptr::null_mut()")
}
