//! The entry points of the standard ABI on Tresse's engine.
//!
//! Each turns its C arguments into whatever types its body asks for, and stores what the body returns in the
//! scalar outputs, in order. A buffer goes together with the counts and datatypes that follow it.

use super::{join, lines};
use crate::table::{Direction, Form, Parameter};
use crate::{Function, functions};

pub fn waist_entries() -> String {
    let functions = functions();
    let addresses = join(functions.iter().map(|function| format!("PMPI_{} as _", function.name)), ", ");
    let table = format!("pub fn table() -> [*mut c_void; NAMES.len()] {{ [{addresses}] }}\n");
    super::front::names(&functions) + &table + &lines(functions.iter().map(entry))
}

pub(super) fn standard_signature(function: &Function) -> String {
    let declared =
        |parameter: &Parameter| format!("{}: {}", parameter.identifier(), parameter.rust_type(parameter.kind.rust));
    format!("({}) -> {}", join(function.parameters.iter().map(declared), ", "), function.rust_return())
}

fn entry(function: &Function) -> String {
    let name = &function.name;
    let owner = owner(function);
    let work = match function.returns() {
        Some(_) => format!("calls::{}::{}({})", function.module, function.body, function.arguments()),
        None if function.has("empty") => format!("enter_tool(\"MPI_{name}\", calls::tool::{})", function.body),
        None if function.module == "tool" => {
            format!("enter_tool(\"MPI_{name}\", move |library| {{\n{}}})", body(function))
        }
        None => format!(
            "{}(\"MPI_{name}\", {owner}, {}, move |library| {{\n{}}})",
            if function.has("query") { "query" } else { "enter" },
            function.has("anytime"),
            body(function)
        ),
    };
    let (signature, arguments) = (standard_signature(function), function.arguments());
    // Each way is a function of its own, so that a short one saves no registers for the next.
    let shortcuts = [("frame", "_frame", "in_full"), ("shortcut", "", "at_length")];
    let shortcuts = shortcuts.iter().filter(|(flag, ..)| function.has(flag) && name.to_lowercase() == function.body);
    let work = shortcuts.fold(work, |work, (_, suffix, next)| {
        format!(
            "#[inline(never)]\nunsafe extern \"C\" fn {next}{signature} {{ unsafe {{ {work} }} }}\n\
             match shortcut::{}{suffix}({arguments}) {{ Some(code) => code, None => {next}({arguments}) }}",
            function.body
        )
    });
    format!("unsafe extern \"C\" fn PMPI_{name}{signature} {{\nunsafe {{ {work} }}\n}}")
}

/// An expression for the object whose handler gets the function's errors.
fn owner(function: &Function) -> String {
    let named = |(kind, variant): &(&str, &str)| {
        let parameter = function.parameters.iter().find(|it| it.is(kind) && it.direction != Direction::Out)?;
        let value = if parameter.is_indirect() { ".as_ref().copied().unwrap_or(COMM_NULL)" } else { "" };
        Some(format!("(Kind::{variant}, {}{value})", parameter.identifier()))
    };
    let kinds: &[_] = match function.module {
        "file" | "file_access" => return named(&("file", "File")).unwrap_or("(Kind::File, FILE_NULL)".into()),
        "session" => &[("session", "Session"), ("errhandler", "Handler")],
        _ => &[("comm", "Comm"), ("win", "Window"), ("file", "File"), ("session", "Session")],
    };
    kinds.iter().find_map(named).unwrap_or("(Kind::Comm, COMM_NULL)".into())
}

/// How many parameters from the first on describe one piece of data.
fn group_length(parameters: &[Parameter]) -> usize {
    let kinds: Vec<_> =
        parameters.iter().take(4).map(|parameter| (parameter.kind.name, parameter.length.is_some())).collect();
    match kinds[..] {
        [("buffer", _), ("count", false), ("datatype", _), ..] => 3,
        [("buffer", _), ("count", true), (_, true), ("datatype", _)] => 4,
        _ => 1,
    }
}

fn body(function: &Function) -> String {
    let is_result = |parameter: &Parameter| {
        // What a call that completes requests has found must be stored even if one of them has failed.
        let is_stored_early = function.module == "request" && !parameter.is("request");
        // The tool interface lets any output be null.
        !is_stored_early
            && function.module != "tool"
            && parameter.direction == Direction::Out
            && parameter.is_indirect()
            && parameter.length.is_none()
            && !parameter.is("status")
    };
    let (results, mut inputs): (Vec<Parameter>, Vec<Parameter>) =
        function.parameters.iter().partition(|parameter| is_result(parameter));
    if function.form == Some(Form::Persistent) {
        // A persistent collective's hints change nothing.
        inputs.pop();
    }
    let place = |result: &Parameter| {
        // Programs look at a new communicator or datatype to see whether the call has worked.
        let fallback = match result.kind.name {
            "comm" => ".or(COMM_NULL)",
            "datatype" => ".or(tresse_standard::DATATYPE_NULL)",
            _ => "",
        };
        format!("let {} = Output::new({0}, \"{}\")?{fallback};", result.identifier(), result.name)
    };
    let mut statements: Vec<String> = results.iter().map(place).collect();
    let (mut arguments, mut rest) = (Vec::new(), &inputs[..]);
    while let Some(first) = rest.first() {
        let group = rest.split_off(..group_length(rest)).unwrap_or_default();
        let raw = join(group.iter().map(Parameter::identifier), ", ");
        let taken = format!("Take::take(({raw}), \"{}\", library)?", first.name);
        if function.form.is_some() && first.is("comm") {
            statements.push(format!("let comm = {taken};"));
            arguments.push("&comm".to_owned());
        } else {
            arguments.push(taken);
        }
    }
    let call = format!("calls::{}::{}(library, {})?", function.module, function.body, arguments.join(", "));
    let call = match function.form {
        None => call,
        Some(Form::Blocking) => format!("{{ let work = {call}; comm.run(&work)?; comm.catch_up() }}"),
        Some(Form::Immediate) => format!("requests::immediate(library, &comm, {call})?"),
        Some(Form::Persistent) => format!("requests::persistent_collective(library, &comm, {call})?"),
    };
    statements
        .push(format!("let ({}) = {call};", join(results.iter().map(|result| format!("new_{}", result.name)), ", ")));
    statements.extend(
        results.iter().map(|result| format!("Give::give(new_{}, {}, library)?;", result.name, result.identifier())),
    );
    lines(statements) + "Ok(())\n"
}
