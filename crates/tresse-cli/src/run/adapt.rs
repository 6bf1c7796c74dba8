//! The adapter's commands: `tresse exec`, which becomes one rank, and `tresse run --on`, which has the target's own
//! launcher start that for each rank.

use super::options::{self, Options, Request};
use super::spawn::{audit_list, find_executable};
use crate::{Status, binary::Needs, runtime::Runtime, target::Target};
use anyhow::{Result, bail};
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{env, fs};

fn replace_process(command: &mut Command) -> Result<u8> {
    let cause = command.exec();
    Err(Status(126, format!("cannot run {}: {cause}", command.get_program().display())).into())
}

pub fn exec(arguments: &[OsString]) -> Result<u8> {
    let Request::Job(options) = options::parse(arguments, 1, false)? else {
        return crate::print("usage: tresse exec [--on MPI] PROGRAM [ARGUMENT...]");
    };
    let program = &options.programs[0];
    if program.ranks != 1 {
        bail!("`tresse exec` starts one rank; put -n before it, for the launcher, or use `tresse run`");
    }
    let executable = find_executable(&options, program)?;
    let mut command = Command::new(&executable);
    command.args(&program.command[1..]).envs(options.variables.iter().chain(&program.variables).cloned());
    command
        .env(
            "LD_AUDIT",
            audit_list(&options, program, &Runtime::locate_with(&|name| options.variable(name))?.redirector())?,
        )
        .env("VALGRIND_OPTS", super::spawn::valgrind_flags(&options, program))
        .env(tresse_boot::LAUNCHER_VARIABLE, env::current_exe()?)
        .env_remove(tresse_standard::TARGET_VARIABLE);
    if let Some(name) = &options.target {
        command.envs(Target::named(name)?.variables());
        if !options.is_checked {
            Needs::of(&executable)?;
        }
    }
    program.directory.as_ref().map(|directory| command.current_dir(directory));
    replace_process(&mut command)
}

pub fn launch(options: &Options, name: &OsStr) -> Result<u8> {
    let target = Target::named(name)?;
    let (launcher, prefix) = target.launcher()?;
    let resolved = fs::canonicalize(&launcher)?.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let is_open_mpi = target.family == "openmpi"
        || (target.family == "standard" && !resolved.contains("hydra") && prefix.join("bin/ompi_info").exists());
    Runtime::locate()?;

    let mut command = Command::new(&launcher);
    command.envs(target.variables().into_iter().filter(|(name, _)| *name != tresse_standard::TARGET_VARIABLE));
    // Launchers find their helpers by the PATH.
    command.env(
        "PATH",
        env::join_paths(env::split_paths(&env::var_os("PATH").unwrap_or_default()).chain([prefix.join("bin")]))?,
    );
    command.envs(options.timeout.map(|time| ("MPIEXEC_TIMEOUT", time.as_secs_f64().ceil().to_string())));
    if is_open_mpi {
        command.args(["--allow-run-as-root", "--oversubscribe"]);
    }
    if options.tag_output {
        command.arg(if is_open_mpi { "--tag-output" } else { "-prepend-rank" });
    }
    let mut ignored = options.own_flags.clone();
    match options.input_rank {
        Some(0) => {}
        None => _ = command.stdin(Stdio::null()),
        Some(rank) if is_open_mpi => _ = command.args(["--stdin", &rank.to_string()]),
        Some(_) => ignored.push("--stdin".into()),
    }
    if !ignored.is_empty() {
        crate::say(format_args!("ignoring what {} is not told of: {}", launcher.display(), ignored.join(", ")));
    }
    let shares = options.shares();
    if shares.iter().any(|(host, _)| host != super::hosts::HERE) {
        let hosts: Vec<String> = shares.iter().map(|(host, ranks)| format!("{host}:{}", ranks.len())).collect();
        command.args([if is_open_mpi { "--host" } else { "-hosts" }, &hosts.join(",")]);
        let flags: &[&str] =
            if is_open_mpi { &["--mca", "plm_rsh_agent"] } else { &["-launcher", "ssh", "-launcher-exec"] };
        command.args(options.settings()?.rsh.iter().flat_map(|rsh| flags.iter().copied().chain([rsh.as_str()])));
    }
    command.args(options.foreign.iter().flatten()).args(options.placement_flags.iter().flatten());
    for (index, program) in options.programs.iter().enumerate() {
        let executable = find_executable(options, program)?;
        Needs::of(&executable)?;
        command.args((index > 0).then_some(":")).args(["-n", &program.ranks.to_string()]);
        command.arg(env::current_exe()?).args(["exec", "--checked", "--on"]).arg(&target.library);
        for (name, value) in options.variables.iter().chain(&program.variables) {
            command.arg("-env").arg([name.as_os_str(), value].join(OsStr::new("=")));
        }
        command.args(program.directory.iter().flat_map(|directory| [OsStr::new("-wdir"), directory.as_os_str()]));
        command.arg(executable).args(&program.command[1..]);
    }
    replace_process(&mut command)
}
