//! `tresse run`: reads the command line, starts the ranks, and follows them to the end.

mod adapt;
mod options;
mod output;
mod placement;
mod signals;
mod spawn;
mod supervise;

pub use adapt::exec;

use crate::{Status, runtime::Runtime};
use anyhow::{Context, Result};
use options::Request;
use std::ffi::OsString;
use tresse_boot::Job;

pub fn run(arguments: &[OsString]) -> Result<u8> {
    let machine = placement::Machine::inspect()?;
    let options = match options::parse(arguments, machine.usable_cores, true)? {
        Request::Job(options) => options,
        Request::Help => return crate::print(include_str!("run/help.txt").trim_end()),
        Request::Version => return crate::print(crate::VERSION),
    };
    if let Some(target) = &options.target {
        return adapt::launch(&options, target);
    }
    if !options.foreign.is_empty() {
        let flags: Vec<String> = options.foreign.iter().map(|words| words.join(" ")).collect();
        crate::say(format_args!("ignoring what only tunes another MPI: {}", flags.join(", ")));
    }
    tresse_config::Settings::from_environment()?;
    let programs: Vec<u32> =
        options.programs.iter().zip(0..).flat_map(|(program, number)| vec![number; program.ranks]).collect();
    let places = machine.place(programs.len(), &options.binding)?;

    let signals = signals::Signals::catch()?;
    let job = Job::create(&programs, machine.usable_cores as u32).context("cannot make the job's shared memory")?;
    let spawner = spawn::Spawner::new(&options, &Runtime::locate()?)?;
    let mut ranks: Vec<std::process::Child> = Vec::new();
    for (rank, (program, place)) in programs.iter().zip(places).enumerate() {
        if options.report_bindings {
            crate::say(format_args!("rank {rank} {}", placement::describe(place.as_deref())));
        }
        ranks.push(spawner.start(&job, rank, *program as usize, place, ranks.first().map(|first| first.id()))?);
    }
    output::forward_terminal_input(&mut ranks);
    let relay = output::Relay::start(&mut ranks, options.tag_output)?;
    let failure = supervise::follow(&job, ranks, &signals, options.timeout);
    relay.finish(job, matches!(failure, Ok(None)));
    match failure? {
        None => Ok(0),
        Some(Status(status, message)) if message.is_empty() => Ok(status),
        Some(failure) => Err(failure.into()),
    }
}
