//! The functions of any ABI, as translations onto the standard one.

use super::waist::standard_signature;
use super::{join, lines};
use crate::table::{Direction, Parameter};
use crate::{Function, functions};

pub fn front_functions() -> String {
    let functions = functions();
    let (imports, translations) =
        (lines(functions.iter().enumerate().map(import)), lines(functions.iter().enumerate().map(translation)));
    let direct: Vec<_> = (0..functions.len()).filter(|index| is_direct(&functions[*index])).collect();
    let direct = format!("pub const DIRECT: [usize; {}] = {direct:?};", direct.len());
    format!("{}{direct}\npub mod waist {{\nuse super::*;\n{imports}}}\n{translations}", names(&functions))
}

pub(super) fn names(functions: &[Function]) -> String {
    let names = join(functions.iter().map(|function| format!("c\"PMPI_{}\"", function.name)), ", ");
    format!("pub const NAMES: [&std::ffi::CStr; {}] = [{names}];\n", functions.len())
}

/// The standard function, by its place in `NAMES`.
pub(super) fn import((index, function): (usize, &Function)) -> String {
    let (name, signature) = (&function.name, standard_signature(function));
    let arguments = join(function.parameters.iter().map(Parameter::identifier), ", ");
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
        _ if is_direct(function) && parameter.is("request") && parameter.direction == Direction::Out => {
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

/// Whether it is a plain send, receive or wait; see `tresse-front/src/direct.rs`.
fn is_direct(function: &Function) -> bool {
    ["Send", "Bsend", "Rsend", "Ssend", "Recv", "Isend", "Ibsend", "Irsend", "Issend", "Irecv", "Wait"]
        .contains(&&*function.name)
}

/// Such a function, where `translated` defines the usual translation.
fn direct_or(translated: &str, index: usize, function: &Function, signature: &str) -> String {
    let (name, passed) = (&function.name, join(function.parameters.iter().map(Parameter::identifier), ", "));
    let first = join(function.parameters.iter().take(6).map(Parameter::identifier), ", ");
    let call = |last: &str| format!("direct::call::<A, {index}>(route, {first}, {last})");
    let unless = |unusual: &str, directly: String| {
        format!("if {unusual} {{ std::hint::cold_path(); usual::<A>({passed}) }} else {{ {directly} }}")
    };
    let directly = match (name.as_str(), function.parameters.len()) {
        ("Recv", _) => {
            format!("direct::receive::<A, {index}>(route, layout, ({first}), status_, move || usual::<A>({passed}))")
        }
        ("Wait", _) => unless(
            "request_.is_null() || status_ != A::sentinels().status_ignore.cast()",
            format!("direct::wait::<A, {index}>(route, request_)"),
        ),
        (_, 6) => call("direct::Nothing"),
        _ => unless("request_.is_null()", call("direct::Started(request_)")),
    };
    // A receive has a copy for each layout of the target's status, since choosing among them would take jumps.
    let (layout, copies) = match name.as_str() {
        "Recv" => ("direct::route().status_layout()", "[apart::<A, 0>, apart::<A, 1>, apart::<A, 2>, apart::<A, 3>]"),
        _ => ("0", "[apart::<A, 0>]"),
    };
    let [with_layout, for_layout] =
        [("(", "(layout: usize, "), (">", ", const LAYOUT: usize>")].map(|(from, to)| signature.replacen(from, to, 1));
    // In C, Tresse's own engine gets the straight way, and the adapter one jump. Fortran would need a second call for that.
    format!(
        "#[inline(always)]\npub unsafe extern \"C\" fn {name}{signature} {{\n{translated}\n\
         #[inline(never)]\n#[allow(dead_code)]\nunsafe extern \"C\" fn usual{signature} {{ unsafe {{ {name}::<A>({passed}) }} }}\n\
         #[inline(always)]\n#[allow(unused_variables)]\n\
         unsafe fn directly{with_layout} {{ unsafe {{ let route = direct::route(); {directly} }} }}\n\
         #[inline(never)]\nunsafe extern \"C\" fn apart{for_layout} {{ unsafe {{ directly::<A>(LAYOUT, {passed}) }} }}\n\
         unsafe {{ if !direct::is_open() {{ return {name}::<A>({passed}); }}\n\
         if A::IS_FORTRAN {{ return directly::<A>({layout}, {passed}); }}\n\
         std::hint::cold_path();\n(const {{ &{copies} }})[{layout}]({passed}) }}\n}}"
    )
}

fn translation((index, function): (usize, &Function)) -> String {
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
    let body = format!(
        "{}let code = waist::{}({});\n{}{result}",
        lines(before),
        function.name,
        arguments.join(", "),
        lines(after)
    );
    let translated = define(function, &signature, &body, "A::sentinels().status_ignore.cast()");
    if is_direct(function) { direct_or(&translated, index, function, &signature) } else { translated }
}

/// A hot function with a status is compiled twice, so that ignoring the status costs nothing.
pub(super) fn define(function: &Function, signature: &str, body: &str, ignored: &str) -> String {
    let inlining = if function.has("shortcut") { "#[inline(always)]\n" } else { "" };
    let head = format!("{inlining}pub unsafe extern \"C\" fn {}{signature}", function.name);
    if !function.has("shortcut") || !function.parameters.iter().any(|parameter| parameter.is("status")) {
        return format!("{head} {{\nunsafe {{\n{body}\n}}\n}}");
    }
    let passed = join(function.parameters.iter().map(Parameter::identifier), ", ");
    format!(
        "{head} {{\n#[inline(always)]\nunsafe fn work{signature} {{\nunsafe {{\n{body}\n}}\n}}\n\
         #[inline(never)]\nunsafe extern \"C\" fn with_status{signature} {{ unsafe {{ work::<A>({passed}) }} }}\n\
         unsafe {{ if status_ != {ignored} {{ std::hint::cold_path(); return with_status::<A>({passed}); }}\n\
         let status_ = {ignored};\nwork::<A>({passed}) }}\n}}"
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
