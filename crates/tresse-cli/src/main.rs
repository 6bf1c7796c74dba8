//! The `tresse` command: it starts jobs and compiles programs. It knows nothing of the engine's inside.
//!
//! Read `run.rs` for a job's life, and `runtime.rs` for how the libraries get to where programs find them.

mod bench;
mod binary;
mod compile;
mod doctor;
mod hang;
mod info;
mod inspect;
mod install;
mod run;
mod runtime;
mod source;
mod study;
mod target;

use anyhow::{Result, bail};
use compile::Language;
use std::ffi::OsString;
use std::io::Write;
use std::{path::Path, process::ExitCode};

const USAGE: &str = "\
Tresse runs programs that were built for Open MPI, MPICH or the standard MPI ABI.

usage: tresse run [-n RANKS] PROGRAM [ARGUMENT...]    start a job (also mpiexec, mpirun)
       tresse run --on MPI [-n RANKS] PROGRAM ...     run it on another MPI
       tresse exec [--on MPI] PROGRAM [ARGUMENT...]   be one rank, under another launcher
       tresse inspect [--on MPI] PROGRAM              say what it needs, and which MPIs have that
       tresse doctor --hosts A,B,... [--json]         measure the networks between hosts
       tresse bench --hosts A,B [--rails LIST]        time messages of each size between two hosts
       tresse status                                  say what the ranks of a live job are doing
       tresse report DIRECTORY [--html FILE]          say where the time of a traced job went
       tresse predict DIRECTORY --network NAME        say how long it would take on another network
       tresse export DIRECTORY -o FILE                write its trace for Perfetto, or in Pajé
       tresse info                                    list the settings, and this host's rails
       tresse install PREFIX                          lay out bin, lib, include and share
       tresse cc ARGUMENT...                          compile C (also mpicc)
       tresse c++ ARGUMENT...                         compile C++ (also mpicxx)
       tresse fort ARGUMENT...                        compile Fortran (also mpifort)
       tresse --version

`tresse run --help` lists the launcher's flags. `-show` makes a compiler print its command instead.";

const VERSION: &str = concat!("Tresse ", env!("CARGO_PKG_VERSION"));

/// An error that ends the command with a status of its own.
#[derive(Clone, Debug)]
struct Status(u8, String);

impl std::fmt::Display for Status {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.1)
    }
}

impl std::error::Error for Status {}

/// Prints a line of the command's own. A closed stream is no reason to fail.
fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("tresse: {message}\n").as_bytes());
}

fn print(text: &str) -> Result<u8> {
    let _ = writeln!(std::io::stdout(), "{text}");
    Ok(0)
}

/// Reads a command's arguments. A mistake, or a request for help, ends the process.
fn parse<T: clap::Parser>(arguments: &[OsString]) -> T {
    T::parse_from([T::command().get_name().into()].iter().chain(arguments))
}

/// `None` if there is no such command.
fn dispatch(command: &str, arguments: &[OsString]) -> Option<Result<u8>> {
    Some(match command {
        "run" | "mpiexec" | "mpirun" => run::run(arguments),
        "exec" => run::exec(arguments),
        "agent" => run::agent(),
        "doctor" => doctor::doctor(arguments),
        "doctor-rank" => doctor::examine(arguments),
        "status" => hang::status(arguments),
        "report" => study::report(arguments),
        "predict" => study::predict(arguments),
        "export" => study::export(arguments),
        "info" => info::info(arguments),
        "install" => install::install(arguments),
        "release" => print(runtime::RELEASE),
        "bench" => bench::bench(arguments),
        "bench-rank" => bench::play(),
        "inspect" => inspect::inspect(arguments),
        "lacks" => inspect::lacks(arguments),
        "cc" | "mpicc" => compile::compile(Language::C, arguments),
        "c++" | "mpicxx" | "mpic++" | "mpiCC" => compile::compile(Language::Cxx, arguments),
        "fort" | "mpifort" | "mpif90" | "mpif77" => compile::compile(Language::Fortran, arguments),
        "--version" | "-V" => print(VERSION),
        "--help" | "-h" | "help" => print(USAGE),
        _ => return None,
    })
}

fn execute(arguments: &[OsString]) -> Result<u8> {
    let name =
        arguments.first().and_then(|path| Path::new(path).file_name()?.to_str()).filter(|name| name.starts_with("mpi"));
    if let Some(result) = name.and_then(|name| dispatch(name, &arguments[1..])) {
        return result;
    }
    let Some(command) = arguments.get(1).map(|command| command.to_string_lossy()) else {
        bail!("no command was given\n\n{USAGE}")
    };
    dispatch(&command, &arguments[2..])
        .unwrap_or_else(|| bail!("{command:?} is not a command; `tresse --help` lists them"))
}

fn main() -> ExitCode {
    execute(&std::env::args_os().collect::<Vec<_>>()).map_or_else(
        |error| {
            say(format_args!("{error:#}"));
            error.downcast_ref().map_or(2, |Status(status, _)| *status).into()
        },
        ExitCode::from,
    )
}
