//! The hosts that a batch system has given this job.

use super::hosts::{self, Host, checked_name, slot_count};
use anyhow::{Context, Result, anyhow};
use std::{env, path::Path};

#[derive(Clone, Copy)]
enum System {
    Slurm,
    Pbs,
    Lsf,
    GridEngine,
}

/// Each with its name, and the variable that leads to its hosts.
const SYSTEMS: [(System, &str, &str); 4] = [
    (System::Slurm, "Slurm", "SLURM_JOB_NODELIST"),
    (System::Pbs, "PBS", "PBS_NODEFILE"),
    (System::Lsf, "LSF", "LSB_MCPU_HOSTS"),
    (System::GridEngine, "Grid Engine", "PE_HOSTFILE"),
];

/// The system that runs this job, its name, and the value of its variable.
fn current() -> Option<(System, &'static str, std::ffi::OsString)> {
    SYSTEMS.into_iter().find_map(|(system, name, variable)| {
        Some((system, name, env::var_os(variable).filter(|value| !value.is_empty())?))
    })
}

pub fn is_in_slurm() -> bool {
    matches!(current(), Some((System::Slurm, ..)))
}

/// The starts of the variables that name what the system has set up on the launcher's host alone.
pub fn variables_of_this_host() -> &'static [&'static str] {
    match current() {
        Some((System::Lsf, ..)) => &["TMPDIR="],
        Some((System::GridEngine, ..)) => &["TMPDIR=", "TMP=", "SGE_BINDING=", "SGE_JOB_SPOOL_DIR="],
        _ => &[],
    }
}

/// None outside a batch job. A rank that starts a job of its own keeps to its host.
pub fn hosts() -> Result<Vec<Host>> {
    let is_a_rank = env::var_os(tresse_boot::JOB_VARIABLE).is_some()
        || env::var("SLURM_STEP_NUM_TASKS").is_ok_and(|tasks| tasks != "1");
    let Some((system, name, value)) = current().filter(|_| !is_a_rank) else { return Ok(Vec::new()) };
    let hosts = match system {
        System::Slurm => {
            let counts = env::var("SLURM_TASKS_PER_NODE").or_else(|_| env::var("SLURM_JOB_CPUS_PER_NODE")).ok();
            slurm_hosts(&value.to_string_lossy(), counts.as_deref())
        }
        System::Pbs => hosts::read_file(Path::new(&value)),
        System::Lsf => Vec::from_iter(value.to_string_lossy().split_whitespace()).chunks(2).map(with_slots).collect(),
        System::GridEngine => hosts::read_file_by(Path::new(&value), grid_engine_line),
    };
    hosts.map_err(|cause| anyhow!("cannot read the {name} allocation: {cause:#}; --hosts takes its place"))
}

/// `counts` is as in `4(x2),1`.
fn slurm_hosts(nodes: &str, counts: Option<&str>) -> Result<Vec<Host>> {
    let names = hostlist_parser::parse(nodes).map_err(|_| anyhow!("{nodes:?} is not a list of nodes"))?;
    let mut slots = Vec::new();
    for group in counts.iter().flat_map(|counts| counts.split(',')) {
        let (count, times) = group.trim_end_matches(')').split_once("(x").unwrap_or((group, "1"));
        slots.extend(std::iter::repeat_n(slot_count(count)?, slot_count(times)?.min(names.len())));
    }
    let host =
        |(index, name): (usize, &String)| Ok(Host { name: checked_name(name)?, slots: slots.get(index).copied() });
    names.iter().enumerate().map(host).collect()
}

/// A name and its slots, and then a queue and a binding, which do not matter here.
fn grid_engine_line(line: &str) -> Result<Option<Host>> {
    let words = Vec::from_iter(line.split_whitespace());
    (!words.is_empty()).then(|| with_slots(&words)).transpose()
}

fn with_slots(words: &[&str]) -> Result<Host> {
    let slots = words.get(1).with_context(|| format!("no number of slots follows {:?}", words[0]))?;
    Ok(Host { name: checked_name(words[0])?, slots: Some(slot_count(slots)?) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slurm_allocation_is_expanded() {
        let expected = hosts::parse_list("n08:4,n09:4,n10:1,big:16").unwrap();
        assert_eq!(slurm_hosts("n[08-10],big", Some("4(x2),1,16")).unwrap(), expected);
    }
}
