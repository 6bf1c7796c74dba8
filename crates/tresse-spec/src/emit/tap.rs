//! The functions of the standard ABI, each recording its call around that of the library behind it.

use super::front::{import, names};
use super::waist::standard_signature;
use super::{join, lines};
use crate::table::{Direction, Form, Parameter};
use crate::{Function, functions};

pub fn tap_functions() -> String {
    let functions = functions();
    let wrapper = |function: &Function| match function.name.as_str() {
        "Init" | "Init_thread" | "Finalize" => format!("life::{} as _", function.name.to_lowercase()),
        name => format!("{name} as _"),
    };
    format!(
        "{}pub fn wrappers() -> [*mut c_void; NAMES.len()] {{ [{}] }}\npub mod next {{\nuse super::*;\n{}}}\n{}",
        names(&functions),
        join(functions.iter().map(wrapper), ", "),
        lines(functions.iter().enumerate().map(import)),
        lines(functions.iter().enumerate().map(recording)),
    )
}

fn find<'a>(function: &'a Function, name: &str) -> Option<&'a Parameter> {
    function.parameters.iter().find(|parameter| parameter.name == name)
}

/// The first of these parameters that the function has.
fn first(function: &Function, names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| find(function, name)).map(Parameter::identifier)
}

fn point_to_point(function: &Function, request: &str) -> String {
    let (name, mut notes) = (function.name.to_lowercase(), String::new());
    let (is_pair, named) = (name.contains("sendrecv"), |names: &[&str]| first(function, names).unwrap_or_default());
    if find(function, "dest").is_some() {
        let mode = match name.trim_start_matches('i') {
            // Its one request ends with the receive.
            _ if is_pair && name.starts_with('i') => "Buffered",
            rest if rest.starts_with("bsend") => "Buffered",
            rest if rest.starts_with("ssend") => "Synchronous",
            _ => "Standard",
        };
        let (count, datatype) = (named(&["sendcount", "count"]), named(&["sendtype", "datatype"]));
        let tag = named(&["sendtag", "tag"]);
        notes +=
            &format!("notes.send(comm_, dest_, {tag}, || bytes({count} as _, {datatype}), Mode::{mode}, {request});");
    }
    let receive = format!("notes.receive(comm_, source_, {request});");
    let done = if find(function, "status").is_some() { "notes.done(BLOCKING, status_);" } else { "" };
    match name.as_str() {
        "probe" | "iprobe" => "notes.idle();".into(),
        "improbe" => format!("if *flag_ != 0 {{ {receive} {done} }} else {{ notes.idle(); }}"),
        _ if find(function, "source").is_some() => notes + &receive + done,
        _ => notes,
    }
}

/// An expression for the bytes that its pattern counts. Only arguments that mean something on this rank are read.
fn collective(function: &Function, request: &str) -> String {
    let base = function.body.trim_start_matches("neighbor_");
    let peers = if function.module == "neighbor" { "peer_counts(comm_).sources" } else { "peer_counts(comm_).peers" };
    let members = "size(comm_)";
    let whole = "bytes(count_ as _, datatype_)".to_owned();
    let unless_in_place =
        |side: &str| format!("if {side}buf_ == IN_PLACE {{ 0 }} else {{ bytes({side}count_ as _, {side}type_) }}");
    let each = format!("bytes(recvcount_ as _, recvtype_) * {peers} as u64");
    let summed = format!("bytes(sum(recvcounts_, {peers}), recvtype_)");
    let typed = format!("(0..{peers}).map(|peer| bytes(*recvcounts_.add(peer) as _, *recvtypes_.add(peer))).sum()");
    let (pattern, bytes) = match base {
        "alltoall" => ("AllToAll", each),
        "allgather" if function.module == "neighbor" => ("AllToAll", each),
        "alltoallv" => ("AllToAll", summed),
        "allgatherv" if function.module == "neighbor" => ("AllToAll", summed),
        "alltoallw" => ("AllToAll", typed),
        "allgather" => ("AllGather", "bytes(recvcount_ as _, recvtype_)".into()),
        "allgatherv" => ("AllGather", format!("{summed} / {peers}.max(1) as u64")),
        "gather" | "gatherv" => ("Gather", unless_in_place("send")),
        "scatter" | "scatterv" => ("Scatter", unless_in_place("recv")),
        "bcast" => ("Broadcast", whole),
        "reduce" => ("Reduce", whole),
        "allreduce" => ("AllReduce", whole),
        "scan" | "exscan" => ("Scan", whole),
        "reduce_scatter" => ("ReduceScatter", format!("bytes(sum(recvcounts_, {members}), datatype_)")),
        "reduce_scatter_block" => ("ReduceScatter", format!("bytes(recvcount_ as _, datatype_) * {members} as u64")),
        _ => ("Barrier", "0".into()),
    };
    let pattern = if function.module == "neighbor" { "Neighbors" } else { pattern };
    let root = first(function, &["root"]).unwrap_or("0".into());
    format!("notes.collective(comm_, Pattern::{pattern}, {root}, || {bytes}, {request});")
}

fn completion(function: &Function) -> String {
    let all = |each: &str| format!("for index in 0..before.len() {{ {each} }}");
    let unless_vain = |flag: &str, notes: String| format!("if {flag} {{ {notes} }} else {{ notes.idle(); }}");
    let (one, every) =
        ("notes.done(before[0], status_);", all("notes.done(before[index], array_of_statuses_.add(index));"));
    let any = "if let Some(request) = before.get(*index_ as usize) { notes.done(*request, status_); }";
    let some = "for done in 0..*outcount_ as usize { \
                notes.done(before[*array_of_indices_.add(done) as usize], array_of_statuses_.add(done)); }";
    match function.name.as_str() {
        "Wait" => one.into(),
        "Test" => unless_vain("*flag_ != 0", one.into()),
        "Waitall" => every,
        "Testall" => unless_vain("*flag_ != 0", every),
        "Waitany" => any.into(),
        "Testany" => unless_vain("*flag_ != 0", any.into()),
        "Waitsome" | "Testsome" => unless_vain("*outcount_ > 0", some.into()),
        "Start" | "Startall" => all("notes.start(before[index]);"),
        "Request_free" => "notes.free(before[0]);".into(),
        _ => String::new(),
    }
}

fn communicators(function: &Function) -> String {
    let made = function.parameters.iter().find(|it| it.is("comm") && it.direction == Direction::Out);
    let Some(made) = made.map(Parameter::identifier) else {
        return if function.name == "Comm_set_name" { "notes.name(comm_, comm_name_);".into() } else { String::new() };
    };
    let parent = first(function, &["comm", "comm_old", "local_comm"]).filter(|_| function.name != "Comm_create_group");
    match (find(function, "request"), parent) {
        // It may not be asked about until the request has ended.
        (Some(_), _) => format!("notes.communicator(*{made}, comm_);"),
        (None, Some(parent)) => format!(
            "notes.collective({parent}, Pattern::Barrier, 0, || 0, BLOCKING); notes.communicator(*{made}, *{made});"
        ),
        (None, None) if function.name == "Comm_get_parent" => format!("notes.parent(*{made});"),
        (None, None) => format!("notes.communicator(*{made}, *{made});"),
    }
}

fn access(function: &Function, request: &str) -> String {
    let copies = match function.name.trim_end_matches("_c") {
        "Get" | "Rget" => "[0, 1]",
        "Get_accumulate" | "Rget_accumulate" | "Fetch_and_op" => "[(op_ != NO_OP).into(), 1]",
        "Compare_and_swap" => "[2, 1]",
        _ => "[1, 0]",
    };
    let count = first(function, &["target_count"]).unwrap_or("1".into());
    let datatype = first(function, &["target_datatype", "datatype"]).unwrap_or_default();
    format!("notes.access(win_, target_rank_, || bytes({count} as _, {datatype}), {copies}, {request});")
}

fn window(function: &Function) -> String {
    let rank = first(function, &["rank"]).map_or("None".into(), |rank| format!("Some({rank})"));
    let synchronize = |how: &str| format!("notes.synchronize(win_, {rank}, Synchronization::{how});");
    let barrier = |window: &str| format!("notes.collective({window}, Pattern::Barrier, 0, || 0, BLOCKING);");
    let is_checked = "assert_ & MODE_NOCHECK == 0";
    match function.name.trim_start_matches("Win_").trim_end_matches("_all") {
        _ if find(function, "comm").is_some() => "notes.window(*win_, comm_);".into(),
        "free" => barrier("before[0]"),
        "fence" => synchronize("Flush") + &barrier("win_"),
        "lock" => format!("if {is_checked} {{ {} }}", synchronize("Lock")),
        "unlock" => synchronize("Unlock"),
        "flush" => synchronize("Flush"),
        "flush_local" => synchronize("FlushLocal"),
        "post" => format!("notes.epoch(win_, group_, true, {is_checked});"),
        "start" => format!("notes.epoch(win_, group_, false, {is_checked});"),
        "complete" => synchronize("Complete"),
        "wait" => synchronize("Wait"),
        "test" => format!("if *flag_ != 0 {{ {} }} else {{ notes.idle(); }}", synchronize("Wait")),
        "set_name" => "notes.name(win_, win_name_);".into(),
        _ => String::new(),
    }
}

fn recording((index, function): (usize, &Function)) -> String {
    let request = if find(function, "request").is_some() { "*request_" } else { "BLOCKING" };
    let is_persistent = function.form == Some(Form::Persistent) || function.body.ends_with("_init");
    let notes = match function.module {
        "point_to_point" => point_to_point(function, request),
        "request" => completion(function),
        "one_sided" => access(function, request),
        "window" => window(function),
        _ if find(function, "fh").and(find(function, "count")).is_some() => {
            "notes.file(bytes(count_ as _, datatype_));".into()
        }
        _ if function.form.is_some() => collective(function, request),
        _ => communicators(function),
    };
    let mut before = String::new();
    if notes.contains("before") {
        let count = first(function, &["count", "incount"]).unwrap_or("1".into());
        let requests = first(function, &["request", "array_of_requests", "win"]).unwrap_or_default();
        before += &format!("let before = copy({requests}, {count});\n");
    }
    if let Some(status) = first(function, &["status", "array_of_statuses"]).filter(|_| notes.contains("notes.done")) {
        before += "let mut room = Default::default();\n";
        before += &match status.as_str() {
            "status_" => "let status_ = if status_.is_null() { &raw mut room } else { status_ };\n".into(),
            _ => format!("let {status} = unless_ignored({status}, before.len(), &mut room);\n"),
        };
    }
    let ending = match notes.is_empty() {
        true => "recorder::leave();".to_owned(),
        false => format!(
            "let mut notes = Notes::new({is_persistent});\nif code == 0 {{ {notes} }}\nrecorder::leave_with(&notes.records);"
        ),
    };
    format!(
        "unsafe extern \"C\" fn {name}{} {{ unsafe {{\nrecorder::enter({index});\n{before}let code = next::{name}({});\n{ending}\ncode\n}} }}",
        standard_signature(function),
        function.arguments(),
        name = function.name,
    )
}
