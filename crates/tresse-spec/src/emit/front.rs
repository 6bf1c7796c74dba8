//! The functions of any ABI, as translations onto the standard one.

use super::waist::standard_signature;
use super::{join, lines};
use crate::table::{Direction, Parameter};
use crate::{Function, functions};

pub fn front_functions() -> String {
    let functions = functions();
    let (imports, translations) =
        (lines(functions.iter().enumerate().map(import)), lines(functions.iter().map(translation)));
    format!("{}pub mod waist {{\nuse super::*;\n{imports}}}\n{translations}", names(&functions))
}

pub(super) fn names(functions: &[Function]) -> String {
    let names = join(functions.iter().map(|function| format!("c\"PMPI_{}\"", function.name)), ", ");
    format!("pub const NAMES: [&std::ffi::CStr; {}] = [{names}];\n", functions.len())
}

/// The standard function, by its place in `NAMES`.
pub(super) fn import((index, function): (usize, &Function)) -> String {
    let (name, signature) = (&function.name, standard_signature(function));
    let arguments = function.arguments();
    format!(
        "#[inline(always)]\npub unsafe fn {name}{signature} {{\n\
         unsafe {{ std::mem::transmute::<*mut c_void, unsafe extern \"C\" fn{signature}>(entry({index}))({arguments}) }}\n}}"
    )
}

/// The type of one value in the ABI `abi`.
pub(super) fn outer_type(parameter: &Parameter, abi: &str) -> String {
    match parameter.kind.translator() {
        Some(translator) => format!("Outer<{abi}, {translator}>"),
        None if parameter.is("status") => format!("<{abi} as Abi>::Status"),
        None => parameter.kind.rust.to_owned(),
    }
}

pub(super) fn outer_signature(function: &Function, abi: &str) -> String {
    let declared = |parameter: &Parameter| {
        format!("{}: {}", parameter.identifier(), parameter.rust_type(&outer_type(parameter, abi)))
    };
    format!("({}) -> {}", join(function.parameters.iter().map(declared), ", "), function.rust_return())
}

/// An expression for the length of an array that is translated.
pub(super) fn length(parameter: &Parameter, length: &str) -> String {
    match length {
        "peers" if parameter.name == "sendtypes" => {
            "if is_in_place::<A>(sendbuf_) { 0 } else { peer_counts::<A>(comm_).peers }".into()
        }
        "peers" | "sources" | "destinations" => format!("peer_counts::<A>(comm_).{length}"),
        name => match name.strip_prefix('*') {
            Some(name) => format!("{name}_.as_ref().map_or(0, |len| *len).max(0) as usize"),
            None => format!("{name}_.max(0) as usize"),
        },
    }
}

/// What is set up before the call to stand in for a parameter, if anything must be.
fn stand_in(function: &Function, parameter: &Parameter) -> Option<String> {
    let (name, way) = (parameter.identifier(), format!("Way::{:?}", parameter.direction));
    Some(match (parameter.kind.translator(), parameter.length) {
        (_, Some(limit)) if parameter.is("string") && !limit.is_empty() => {
            format!("Text::new({name}, const {{ A::CONSTANTS.limit(\"{limit}\") }})")
        }
        (_, Some("")) => return None,
        // Not for collectives: an MPI may give the null request for one that has nothing to do.
        _ if function.has("direct") && parameter.is("request") && parameter.direction == Direction::Out => {
            format!("NewRequest::<A>::new({name})")
        }
        (_, Some(len)) if parameter.is("status") => {
            format!("Statuses::<A>::new({name}, {}, &mut {name}room)", length(parameter, len))
        }
        (_, None) if parameter.is("status") => format!("OneStatus::<A>::new({name} as *mut _, {way})"),
        (Some(translator), Some(len)) => format!(
            "Many::<A, {translator}>::new({name} as *mut _, {}, {way}, &mut {name}room)",
            length(parameter, len)
        ),
        (Some(translator), None) if parameter.is_indirect() => format!("One::<A, {translator}>::new({name}, {way})"),
        _ => return None,
    })
}

fn translation(function: &Function) -> String {
    let (mut before, mut arguments, mut after) = (Vec::new(), Vec::new(), Vec::new());
    // Those of `after` that still matter when a test has found nothing.
    let mut even_if_pending = Vec::new();
    let mut last_text = String::new();
    for parameter in &function.parameters {
        let name = parameter.identifier();
        match (stand_in(function, parameter), parameter.kind.translator()) {
            (Some(stand_in), _) => {
                if parameter.length.is_some() && !parameter.is("string") {
                    before.push(format!("let mut {name}room = Room::default();"));
                }
                before.push(format!("let mut {name}inner = {stand_in};"));
                arguments.push(format!("{name}inner.as_ptr()"));
                if parameter.direction != Direction::In {
                    after.push(format!("{name}inner.finish(code);"));
                    if !parameter.is("request") && !parameter.is("status") {
                        even_if_pending.extend(after.last().cloned());
                    }
                }
                last_text = name;
            }
            (None, Some(translator)) if !parameter.is_indirect() => {
                arguments.push(format!("<{translator} as Value<A>>::inward({name})"))
            }
            (None, _) => {
                if parameter.is("length") {
                    after.push(format!("{last_text}inner.correct_length({name}, code);"));
                }
                arguments.push(name);
            }
        }
    }
    let signature = format!("<A: Abi>{}", outer_signature(function, "A"));
    let result = if function.returns().is_some() { "code" } else { "<value::Error as Value<A>>::outward(code)" };
    if ["Test", "Testall", "Testany"].contains(&&*function.name) {
        // Programs spin on these. One that finds nothing has changed no request and no status.
        after.insert(0, format!("if code == 0 && *flag_ == 0 {{\n{}return 0;\n}}", lines(even_if_pending)));
    }
    if ["Waitany", "Testany"].contains(&&*function.name) {
        let list = format!("long_list::narrow::<A>(count_, array_of_requests_, {})", function.name == "Testany");
        before.insert(0, format!("let (count_, array_of_requests_, skipped) = {list};"));
        after.push("long_list::finish(count_, skipped, index_.as_mut());".into());
    }
    let body = format!(
        "{}let code = waist::{}({});\n{}{result}",
        lines(before),
        function.name,
        arguments.join(", "),
        lines(after)
    );
    define(function, &signature, &body, "A::sentinels().status_ignore.cast()")
}

/// A hot function with a status is compiled twice, so that ignoring the status costs nothing. One with a list of requests
/// is instead, so that a list of one costs nothing.
pub(super) fn define(function: &Function, signature: &str, body: &str, ignored: &str) -> String {
    let inlining = if function.has("shortcut") { "#[inline(always)]\n" } else { "" };
    let head = format!("{inlining}pub unsafe extern \"C\" fn {}{signature}", function.name);
    if !function.has("shortcut") || !function.parameters.iter().any(|parameter| parameter.is("status")) {
        return format!("{head} {{\nunsafe {{\n{body}\n}}\n}}");
    }
    let is_list = function.parameters.iter().any(|parameter| parameter.name == "array_of_requests");
    let (passed, (name, usual)) = (function.arguments(), if is_list { ("count_", "1") } else { ("status_", ignored) });
    format!(
        "{head} {{\n#[inline(always)]\nunsafe fn work{signature} {{\nunsafe {{\n{body}\n}}\n}}\n\
         #[inline(never)]\nunsafe extern \"C\" fn in_general{signature} {{ unsafe {{ work::<A>({passed}) }} }}\n\
         unsafe {{ if {name} != {usual} {{ std::hint::cold_path(); return in_general::<A>({passed}); }}\n\
         let {name} = {usual};\nwork::<A>({passed}) }}\n}}"
    )
}

/// The path of the function that serves `function` in any ABI.
pub(super) fn entry_path(function: &Function) -> String {
    if function.has("special") {
        format!("special::{}", function.name.to_lowercase())
    } else {
        format!("functions::{}", function.name)
    }
}
