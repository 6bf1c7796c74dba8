//! The short way from a front to the adapter's target, for the functions that the table marks `direct`.

use super::front::outer_signature;
use super::{join, lines};
use crate::kind::camel_case;
use crate::table::{Direction, Parameter};
use crate::{Function, functions};

pub fn direct_functions() -> String {
    let all = functions();
    let direct = Vec::from_iter(all.iter().enumerate().filter(|(_, function)| function.has("direct")));
    let list = |each: &dyn Fn(usize, &Function) -> String| {
        join(direct.iter().map(|(index, function)| each(*index, function)), ", ")
    };
    let plain = |function: &Function| all.iter().position(|plain| plain.name == function.name.trim_end_matches("_c"));
    format!(
        "pub const TWINS: [(usize, usize); {len}] = [{}];\n\
         pub fn usual_ways<A: Abi>() -> [*mut c_void; {len}] {{ [{}] }}\n\
         pub fn direct_ways<A: Abi, F: Family>() -> [*mut c_void; {len}] {{ [{}] }}\n{}",
        list(&|index, function| format!("({index}, {})", plain(function).unwrap_or(index))),
        list(&|_, function| format!("functions::{}::<A> as _", function.name)),
        list(&|_, function| format!("{}::<A, F> as _", function.name)),
        lines(direct.iter().map(|(index, function)| short_way(*index, function) + &learning(function))),
        len = direct.len(),
    )
}

/// A call for Fortran's bindings, to which a jump through the table of ways would add a call.
pub(super) fn call_from_fortran(function: &Function, arguments: &str) -> String {
    format!("direct::by_family!(direct::layout(), F => direct::calls::{}::<Fortran<A>, F>({arguments}))", function.name)
}

/// How many arguments x86-64 passes in registers.
const IN_REGISTERS: usize = 6;

/// What reads a parameter.
fn given(function: &Function, parameter: &Parameter) -> String {
    match function.parameters.iter().take(IN_REGISTERS).any(|early| early.name == parameter.name) {
        true => parameter.identifier(),
        false => format!("from_stack::<A, _>(&{})", parameter.identifier()),
    }
}

/// Makes what stands in for a parameter that is passed by pointer: see `direct/handles.rs` and `direct/report.rs`.
fn stand_in(function: &Function, parameter: &Parameter) -> String {
    let (name, more) = match (parameter.kind.name, parameter.direction, function.name.as_str()) {
        ("request", Direction::Out, _) => ("NewRequest", ""),
        ("request", _, "Start") => ("Restarted", ", 1, &mut Restarted::<A, F>::room()"),
        ("request", _, "Startall") => ("Restarted", ", count_, &mut Restarted::<A, F>::room()"),
        ("request", _, "Wait") => ("Awaited", ""),
        ("message", Direction::Both, _) => ("Matched", ""),
        ("status", _, "Wait") => return "AnyStatus::<A, F>::new()".into(),
        ("status", ..) => return "ReceiveStatus::<A, F>::new()".into(),
        _ => panic!("MPI_{} cannot be direct, for its {}", function.name, parameter.name),
    };
    format!("{name}::<A, F>::new(route, {}{more})", given(function, parameter))
}

/// Calls the target if every argument is of the common sort.
fn short_way(index: usize, function: &Function) -> String {
    let (mut conditions, mut arguments, mut after) = (Vec::new(), Vec::new(), Vec::new());
    let (status, others) = match function.parameters.split_last() {
        Some((last, others)) if last.is("status") => (Some(last), others),
        _ => (None, &function.parameters[..]),
    };
    for parameter in others {
        let (name, own) = (parameter.identifier(), given(function, parameter));
        arguments.push(match parameter.kind.name {
            _ if parameter.is_indirect() => {
                conditions.push(format!("let Some(mut {name}inner) = {}", stand_in(function, parameter)));
                after.push(format!("{name}inner.finish(route, {own}, code);"));
                format!("{name}inner.as_ptr()")
            }
            "comm" | "datatype" => {
                let kind = camel_case(parameter.kind.name);
                conditions.push(format!("let Some({name}inner) = known::<A>(Kind::{kind}, {own})"));
                format!("{name}inner.target()")
            }
            "buffer" => format!("address::<A>({own})"),
            // Every MPI refuses to send with any negative tag.
            "tag" if parameter.name == "sendtag" || !function.name.to_lowercase().contains("recv") => own,
            "rank" | "tag" => format!("its_{}::<A, F>({own})", parameter.kind.name),
            _ => {
                conditions.extend((parameter.kind.rust == "i64").then(|| format!("route.can_count({index}, {own})")));
                own
            }
        });
    }
    let call = |last: Option<&str>, result: &str| {
        let arguments = Vec::from_iter(arguments.iter().map(String::as_str).chain(last));
        // Loaded last, the entry takes no register.
        format!(
            "let its = ({},);\nlet code = route.entries[{index}].function::<unsafe extern \"C\" fn({}) -> c_int>()({});\n\
             {}return {result};",
            arguments.join(", "),
            vec!["_"; arguments.len()].join(", "),
            join((0..arguments.len()).map(|place| format!("its.{place}")), ", "),
            lines(after.clone()),
        )
    };
    // A status is more work than the jump that the way without one takes.
    let calls = status.map_or(call(None, "route.code::<A>(code)"), |status| {
        let own = given(function, status);
        format!(
            "if is_ignored::<A>({own}) {{\ncold_path();\n{}\n}}\nif let Some(mut status) = {} {{\n{}\n}}",
            call(Some("route.passage.ignored_status"), "route.code::<A>(code)"),
            stand_in(function, status),
            call(Some("status.as_ptr()"), &format!("status.finish(route, {own}, code)")),
        )
    });
    format!(
        "#[inline(always)]\n#[unsafe(link_section = \".text.direct\")]\n\
         pub unsafe extern \"C\" fn {name}<A: Abi, F: Family>{} {{\nunsafe {{\nlet route = route();\n\
         if {} {{\n{calls}\n}}\ncold_path();\n{name}_learning::<A>({})\n}}\n}}\n",
        outer_signature(function, "A"),
        conditions.join(" && "),
        join(function.parameters.iter().map(|parameter| given(function, parameter)), ", "),
        name = function.name,
    )
}

/// Goes through the back, and learns what lets the next such call take the short way.
fn learning(function: &Function) -> String {
    let before = function.parameters.iter().filter_map(|parameter| {
        let (name, kind) = (parameter.identifier(), camel_case(parameter.kind.name));
        match parameter.kind.name {
            "comm" | "datatype" => Some(format!("route().learn::<A>(Kind::{kind}, {name});")),
            "message" => {
                Some(format!("if !{name}.is_null() {{ route().learn::<A>(Kind::{kind}, {name}.read_unaligned()); }}"))
            }
            _ => None,
        }
    });
    format!(
        "#[cold]\n#[inline(never)]\nunsafe extern \"C\" fn {name}_learning<A: Abi>{} {{\nunsafe {{\n{}\
         let code = functions::{name}::<A>({});\nroute().learn_layout();\ncode\n}}\n}}",
        outer_signature(function, "A"),
        lines(before),
        function.arguments(),
        name = function.name,
    )
}
