//! Starts ranks: finds their programs, and gives them their variables, processors and streams.

use super::options::{Options, Program};
use super::{placement::Place, signals};
use crate::{Status, runtime::Runtime};
use anyhow::{Context, Result, ensure};
use rustix::process::{self, Resource, Rlimit, Signal};
use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::{ffi::OsStrExt, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};
use tresse_boot::{Job, Seat};

/// What wrapper scripts written for other launchers read: the rank and the size, in the job and on the host.
const FAMILIAR_VARIABLES: [[&str; 4]; 2] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
];

pub struct Spawner<'a> {
    options: &'a Options,
    seats: &'a [Seat],
    /// Those of the programs that run on this host.
    executables: Vec<Option<PathBuf>>,
    /// The launcher's own input is not the user's.
    pipes_input: bool,
    redirector: PathBuf,
    /// As it was before the launcher raised it for its pipes.
    descriptor_limit: Rlimit,
    start_second: i64,
}

/// The value that a program's ranks will have for a variable.
fn variable(options: &Options, program: &Program, name: &str) -> Option<OsString> {
    let set = program.variables.iter().rfind(|(known, _)| known == name);
    set.map(|(_, value)| value.clone()).or_else(|| options.variable(name))
}

/// Like other launchers, it also looks in the ranks' directory and in its own.
pub fn find_executable(options: &Options, program: &Program) -> Result<PathBuf> {
    if let Some(directory) = &program.directory {
        let status = fs::metadata(directory).with_context(|| format!("cannot start in {}", directory.display()))?;
        ensure!(status.is_dir(), "cannot start in {}: it is not a directory", directory.display());
    }
    let name = Path::new(&program.command[0]);
    let path = variable(options, program, "PATH").filter(|_| !name.as_os_str().as_bytes().contains(&b'/'));
    let directories = path.iter().flat_map(env::split_paths).chain(program.directory.clone()).chain([PathBuf::new()]);
    let found: Vec<PathBuf> =
        directories.map(|directory| directory.join(name)).filter(|candidate| candidate.exists()).collect();
    match found.iter().find(|path| path.is_file() && rustix::fs::access(*path, rustix::fs::Access::EXEC_OK).is_ok()) {
        Some(executable) => Ok(std::path::absolute(executable)?),
        None if found.is_empty() => {
            Err(Status(127, format!("cannot run {}: no such program; check its path", name.display())).into())
        }
        None => Err(Status(126, format!("cannot run {}: it is not an executable file", name.display())).into()),
    }
}

/// Other tools' audit libraries stay; that of an enclosing job goes.
pub fn audit_list(options: &Options, program: &Program, redirector: &Path) -> Result<OsString> {
    let given = variable(options, program, "LD_AUDIT").unwrap_or_default();
    let others = env::split_paths(&given)
        .filter(|other| other.file_name().is_some_and(|name| Some(name) != redirector.file_name()));
    Ok(env::join_paths([redirector.to_owned()].into_iter().chain(others))?)
}

/// Under an audit library, the C library's last cleaning frees memory that it has not allocated, and Valgrind would say so.
pub fn valgrind_flags(options: &Options, program: &Program) -> OsString {
    let mut flags = OsString::from("--run-libc-freeres=no ");
    flags.push(variable(options, program, "VALGRIND_OPTS").unwrap_or_default());
    flags
}

impl<'a> Spawner<'a> {
    pub fn new(options: &'a Options, seats: &'a [Seat], runtime: &Runtime, pipes_input: bool) -> Result<Self> {
        let find = |(program, number)| {
            seats.iter().any(|seat| seat.application == number).then(|| find_executable(options, program)).transpose()
        };
        let executables = options.programs.iter().zip(0..).map(find).collect::<Result<_>>()?;
        let descriptor_limit = process::getrlimit(Resource::Nofile);
        // If it cannot be raised, running out is reported when a rank is started.
        let _ = process::setrlimit(Resource::Nofile, Rlimit { current: descriptor_limit.maximum, ..descriptor_limit });
        let (redirector, start_second) = (runtime.redirector(), clock_gettime(ClockId::Monotonic).tv_sec);
        Ok(Self { options, seats, executables, pipes_input, redirector, descriptor_limit, start_second })
    }

    /// The first rank founds the process `group` that the others join.
    pub fn start(&self, job: &Job, seat: usize, place: Place, group: Option<u32>) -> Result<Child> {
        let (rank, number) = (self.seats[seat].rank as usize, self.seats[seat].application as usize);
        let (executable, program) =
            (self.executables[number].as_ref().expect("it runs here"), &self.options.programs[number]);
        let numbers = [rank, self.options.size(), seat, self.seats.len()].map(|number| number.to_string());
        let input = match self.options.input_rank == Some(rank) {
            // Only the foreground process group may read a terminal, and the ranks have their own.
            true if self.pipes_input || io::stdin().is_terminal() => Stdio::piped(),
            true => Stdio::inherit(),
            false => Stdio::null(),
        };
        let mut command = Command::new(executable);
        // Some programs find their own files by this name, so it must lead to them from where they start.
        let leads_there = program.directory.is_none()
            && std::path::absolute(&program.command[0]).is_ok_and(|path| path == *executable);
        command
            .arg0(if leads_there && program.command[0].as_bytes().contains(&b'/') {
                &program.command[0]
            } else {
                executable.as_os_str()
            })
            .args(&program.command[1..])
            .envs(FAMILIAR_VARIABLES.iter().flat_map(|names| names.iter().zip(&numbers)))
            .envs(self.options.variables.iter().chain(&program.variables).cloned())
            .envs(job.variables(seat))
            .env(tresse_boot::START_VARIABLE, self.start_second.to_string())
            .env(tresse_boot::LAUNCHER_VARIABLE, env::current_exe()?)
            .env("LD_AUDIT", audit_list(self.options, program, &self.redirector)?)
            .env("VALGRIND_OPTS", valgrind_flags(self.options, program))
            .env_remove(tresse_standard::TARGET_VARIABLE)
            .process_group(group.unwrap_or(0) as i32)
            .stdin(input)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        if !self.options.is_spawned {
            command.env_remove(tresse_boot::PARENT_VARIABLE);
        }
        if let Some(directory) = &program.directory {
            command.current_dir(directory).env("PWD", std::path::absolute(directory)?);
        }
        self.prepare_process(&mut command, place);
        let child = command.spawn().map_err(|cause| {
            let hint = match cause.raw_os_error() {
                Some(libc::EMFILE) => "; raise `ulimit -n`",
                Some(libc::EAGAIN) => "; raise `ulimit -u`",
                Some(libc::ENOENT) => "; is its interpreter installed?",
                _ => "",
            };
            Status(126, format!("cannot run {} as rank {rank}: {cause}{hint}", executable.display()))
        })?;
        if group.is_none() {
            job.tie_group(child.id()).context("cannot tie the ranks to the launcher")?;
        }
        Ok(child)
    }

    fn prepare_process(&self, command: &mut Command, place: Place) {
        let mask = place.map(|processors| {
            let mut mask = CpuSet::new();
            processors.into_iter().for_each(|number| mask.set(number));
            mask
        });
        let descriptor_limit = self.descriptor_limit;
        let prepare = move || {
            signals::restore();
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            // A sandbox may forbid these two, and the rank runs just as well without.
            let _ = process::setrlimit(Resource::Nofile, descriptor_limit);
            let _ = mask.as_ref().map(|mask| sched_setaffinity(None, mask));
            Ok(())
        };
        // SAFETY: the closure makes only system calls, which are safe between `fork` and `exec`.
        unsafe { command.pre_exec(prepare) };
    }
}
