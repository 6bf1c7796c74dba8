//! Pajé: a container for each thread, a state for each call and a link for each message, in the order of time.

use crate::{Action, Event, Trace};
use anyhow::Result;
use rustc_hash::FxHashSet;
use std::{cmp::Reverse, collections::BinaryHeap, io::Write, path::Path};

/// Each kind of line, numbered from 0, with its fields.
const DEFINITIONS: [(&str, &str); 9] = [
    ("PajeDefineContainerType", "Alias Type Name"),
    ("PajeDefineStateType", "Alias Type Name"),
    ("PajeDefineLinkType", "Alias Type StartContainerType EndContainerType Name"),
    ("PajeCreateContainer", "Time Alias Type Container Name"),
    ("PajePushState", "Time Type Container Value"),
    ("PajePopState", "Time Type Container"),
    ("PajeStartLink", "Time Type Container Value StartContainer Key"),
    ("PajeEndLink", "Time Type Container Value EndContainer Key"),
    ("PajeDestroyContainer", "Time Type Name"),
];

/// The format has no way to escape a quote.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace(|letter: char| letter == '"' || letter == '#' || letter.is_control(), "_"))
}

struct Lines<'a> {
    out: &'a mut dyn Write,
    /// What happens when calls end, each with its time, its turn, its kind and its fields.
    later: BinaryHeap<Reverse<(u64, u64, u8, String)>>,
    turns: u64,
    now: u64,
}

impl Lines<'_> {
    fn write(&mut self, time: u64, kind: u8, fields: &str) -> Result<()> {
        self.now = self.now.max(time);
        Ok(writeln!(self.out, "{kind} {}.{:09} {fields}", self.now / 1_000_000_000, self.now % 1_000_000_000)?)
    }

    fn postpone(&mut self, time: u64, kind: u8, fields: String) {
        self.turns += 1;
        self.later.push(Reverse((time, self.turns, kind, fields)));
    }

    fn catch_up(&mut self, until: u64) -> Result<()> {
        while let Some(Reverse((time, _, kind, fields))) = self.later.peek().filter(|first| first.0.0 <= until).cloned()
        {
            self.later.pop();
            self.write(time, kind, &fields)?;
        }
        Ok(())
    }
}

pub fn paje(directory: &Path, out: &mut dyn Write, progress: &dyn Fn(f64)) -> Result<()> {
    // Readers refuse a link with one end, so those are found first.
    let unmatched: FxHashSet<u32> =
        Trace::open(directory)?.read(&|part| progress(part / 4.0), |_, _| Ok(()))?.unmatched().collect();
    for (number, (name, fields)) in DEFINITIONS.iter().enumerate() {
        writeln!(out, "%EventDef {name} {number}")?;
        fields
            .split(' ')
            .try_for_each(|field| writeln!(out, "% {field} {}", if field == "Time" { "date" } else { "string" }))?;
        writeln!(out, "%EndEventDef")?;
    }
    writeln!(out, "0 T 0 Thread\n1 C T Call\n2 M 0 T T Message")?;
    let (mut trace, mut threads) = (Trace::open(directory)?, std::collections::BTreeSet::new());
    let mut lines = Lines { out, later: BinaryHeap::new(), turns: 0, now: 0 };
    trace.is_calls_only = true;
    trace.read(&|part| progress(0.25 + part * 0.75), |event, catalogue| {
        let Event::Call(call) = event else { return Ok(()) };
        let thread = format!("r{}t{}", call.rank, call.thread);
        lines.catch_up(call.start)?;
        if threads.insert(thread.clone()) {
            let suffix = if call.thread > 0 { format!(" thread {}", call.thread) } else { String::new() };
            lines.write(call.start, 3, &format!("{thread} T 0 \"rank {}{suffix}\"", call.rank))?;
        }
        lines.write(
            call.start,
            4,
            &format!("C {thread} {}", quoted(&catalogue.sites.all[call.site as usize].function)),
        )?;
        for action in &call.actions {
            match *action {
                Action::Send { message, .. } | Action::Received { message, .. } if unmatched.contains(&message) => {}
                Action::Send { message, .. } => {
                    lines.write(call.start, 6, &format!("M 0 message {thread} {message}"))?
                }
                Action::Received { message, .. } => {
                    lines.postpone(call.end, 7, format!("M 0 message {thread} {message}"))
                }
                _ => {}
            }
        }
        lines.postpone(call.end, 5, format!("C {thread}"));
        Ok(())
    })?;
    lines.catch_up(u64::MAX)?;
    threads.iter().try_for_each(|thread| lines.write(0, 8, &format!("T {thread}")))
}
