//! `mpicc`, `mpiexec` and their kin, as other names of the `tresse` beside them. A symbolic link does the same.
//!
//! They are a crate of their own so that installing `tresse` alone hides no other MPI's commands.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

pub fn become_tresse(name: &str) -> ExitCode {
    let tresse = std::env::current_exe().unwrap_or_default().with_file_name("tresse");
    let error = Command::new(&tresse).arg0(name).args(std::env::args_os().skip(1)).exec();
    eprintln!("{name}: cannot run {}: {error}", tresse.display());
    ExitCode::from(127)
}
