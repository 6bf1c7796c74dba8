//! `tresse run`: reads the command line, starts the ranks, and follows them to the end.
//!
//! On one host this process does all of that. Across hosts it leaves each host's share to an agent; see `cluster`.

mod adapt;
mod allocation;
mod app_file;
mod cluster;
mod hosts;
mod listing;
mod options;
mod output;
mod output_files;
mod placement;
mod rankfile;
mod share;
mod signals;
mod spawn;
mod supervise;

pub use adapt::exec;
pub use cluster::agent;
pub use options::{known_flags, settings_in};
pub use placement::Machine;

use crate::{Status, hang::Watch, runtime::Runtime};
use anyhow::{Context, Result, anyhow, ensure};
use options::{Options, Request};
use share::Share;
use std::ffi::OsString;
use tresse_boot::MAX_RANKS_PER_HOST;

pub const HELP: &str = include_str!("run/help.txt");

pub fn run(arguments: &[OsString]) -> Result<u8> {
    let machine = placement::Machine::inspect()?;
    match options::parse(arguments, machine.usable_cores, true)? {
        Request::Job(options) => start(*options, &machine),
        Request::Help => crate::print(HELP.trim_end()),
        Request::Version => crate::print(crate::VERSION),
    }
}

/// Runs a command of this program's own as one rank on each host that `flags` name.
pub fn run_on_each_host(flags: &[OsString], command: &[&str]) -> Result<u8> {
    let own = ["/proc/self/exe".into()].into_iter().chain(command.iter().map(Into::into));
    let arguments: Vec<OsString> = flags.iter().cloned().chain(["-N".into(), "1".into()]).chain(own).collect();
    let Request::Job(options) = options::parse(&arguments, 1, false)? else { return crate::print(crate::USAGE) };
    ensure!(options.programs[0].command.len() == 1 + command.len(), "this command takes only flags");
    ensure!(options.hosts.len() > 1, "there is only one host, whose ranks share memory; name two or more with --hosts");
    ensure!(options.size() == options.hosts.len(), "this command takes no -n; it runs once on each host");
    start(*options, &placement::Machine::inspect()?)
}

/// Gives the ranks a directory that is theirs alone, wherever they start.
fn prepare_trace(options: &mut Options) -> Result<()> {
    let Some(given) = options.settings()?.trace else { return Ok(()) };
    let mut directory = std::path::absolute(&given)?;
    directory.extend(options.is_spawned.then(|| format!("spawned-{:08x}", options.job)));
    let ranks = std::fs::create_dir_all(&directory).and_then(|()| tresse_trace::ranks_in(&directory));
    let is_free = ranks.with_context(|| format!("cannot trace to {}", given.display()))?.is_empty();
    ensure!(is_free, "{} holds a trace already; remove it, or give --trace another directory", given.display());
    options.variables.push((tresse_standard::TRACE_VARIABLE.into(), directory.into()));
    Ok(())
}

fn start(mut options: Options, machine: &placement::Machine) -> Result<u8> {
    crate::info::note_misspelt(std::env::vars_os().chain(options.variables.iter().cloned()).map(|(name, _)| name));
    prepare_trace(&mut options)?;
    if let Some(target) = &options.target {
        return adapt::launch(&options, target);
    }
    if !options.foreign.is_empty() {
        let flags: Vec<String> = options.foreign.iter().map(|words| words.join(" ")).collect();
        crate::say(format_args!("ignoring what only tunes another MPI: {}", flags.join(", ")));
    }
    let settings = options.settings()?;
    tresse_braid::strategy::named(&settings.strategy).map_err(|cause| anyhow!(cause))?;
    let shares = options.shares();
    for (host, ranks) in &shares {
        let count = ranks.len();
        ensure!(
            count <= MAX_RANKS_PER_HOST,
            "{count} ranks were asked for on {host}, but one host takes at most {MAX_RANKS_PER_HOST}"
        );
    }
    ensure!(
        shares.len() == 1 || settings.rails.has_network(),
        "the job has several hosts, but --rails names no network"
    );
    let is_here = shares.iter().all(|(host, _)| host == hosts::HERE);
    let signals = signals::Signals::catch()?;
    if is_here && !settings.rails.is_automatic {
        // Ranks that share memory would never notice that a rail is not there.
        tresse_tcp::survey_fabrics(&settings, false)?;
    }
    let failure = if is_here && (settings.rails.shared_memory || options.size() == 1) {
        run_here(&options, machine, &signals)?
    } else {
        cluster::conduct(options, &settings, shares, signals)?
    };
    match failure {
        None => Ok(0),
        Some(Status(status, message)) if message.is_empty() => Ok(status),
        Some(failure) => Err(failure.into()),
    }
}

fn run_here(options: &Options, machine: &placement::Machine, signals: &signals::Signals) -> Result<Option<Status>> {
    let ranks: Vec<u32> = (0..options.size() as u32).collect();
    let mut writer = output::Writer::new(options)?;
    let mut share =
        Share::start(options, &ranks, machine, &Runtime::locate_with(&|name| options.variable(name))?, None)?;
    let watch = Watch::start(share.job.lookout()?, options.settings()?.deadlock, options.title());
    let alone = supervise::Alone { watch, timeout: options.timeout, start: std::time::Instant::now() };
    if let Some(input) = share.take_input() {
        output::forward_terminal_input(input);
    }
    let write = move |rank, stream, text: &[u8]| writer.write(rank, stream, text);
    share.follow(signals, &alone, output::shows_prompts(ranks.len()), write)
}
