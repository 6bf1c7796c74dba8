//! `tresse install PREFIX`: lays out what build systems and sites expect of an MPI. No file names the prefix, so it can be moved.

use crate::runtime::{Runtime, write_whole};
use anyhow::{Context, Result, ensure};
use clap::Parser;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, os::unix::fs::symlink};
use tresse_config::{SETTINGS, Settings};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const ALIASES: [&str; 9] = ["mpiexec", "mpirun", "mpicc", "mpicxx", "mpic++", "mpiCC", "mpifort", "mpif90", "mpif77"];
const PACKAGES: [&str; 5] = ["tresse", "mpi", "mpi-c", "mpi-cxx", "mpi-fort"];

/// Installs Tresse under a directory: bin, lib, include and share.
#[derive(Parser)]
#[command(name = "tresse install")]
struct Options {
    prefix: PathBuf,
    /// Replace the files of another MPI there
    #[arg(long)]
    force: bool,
}

fn package(name: &str) -> String {
    let flags = if name == "mpi-fort" { " -fallow-argument-mismatch" } else { "" };
    format!(
        "prefix=${{pcfiledir}}/../..\nlibdir=${{prefix}}/lib\nincludedir=${{prefix}}/include\n\n\
         Name: Tresse\nDescription: An MPI 5.0 library with the standard ABI\nVersion: {VERSION}\n\
         Cflags: -I${{includedir}}{flags}\nLibs: -L${{libdir}} -Wl,-rpath,${{libdir}} -lmpi_abi\n"
    )
}

/// The text stays as the command prints it.
fn manual(name: &str, subject: &str, text: &str) -> String {
    let plain = |text: &str| {
        text.lines().map(|line| format!("\\&{}\n", line.replace('\\', "\\e").replace('-', "\\-"))).collect::<String>()
    };
    let setting = |it: &tresse_config::Setting| {
        let default = if it.default.is_empty() { String::new() } else { format!(" The default is {}.", it.default) };
        format!(
            ".TP\n{}{}",
            plain(&format!("--{}, {}", it.key(), it.variable())),
            plain(&format!("{}{default}", it.about))
        )
    };
    format!(
        ".TH {} 1 \"\" \"Tresse {VERSION}\"\n.SH NAME\n{name} \\- {subject}\n.SH DESCRIPTION\n.nf\n{}.fi\n.SH SETTINGS\n\
         Each is also a key of tresse.toml, in the current directory, ~/.config/tresse or /etc.\n{}",
        name.to_uppercase(),
        plain(text),
        SETTINGS.iter().map(setting).collect::<String>()
    )
}

fn texts() -> Vec<(String, String)> {
    let commands: std::collections::BTreeSet<&str> = crate::USAGE
        .lines()
        .filter_map(|line| line.split_once("  tresse ").or(line.split_once(": tresse "))?.1.split(' ').next())
        .collect();
    let flags: std::collections::BTreeSet<String> = crate::run::known_flags().map(|flag| format!("--{flag}")).collect();
    let (commands, flags) = (Vec::from_iter(commands).join(" "), Vec::from_iter(flags).join(" "));
    let completion = |template: &str| template.replace("@COMMANDS@", &commands).replace("@FLAGS@", &flags);
    let mut texts = Vec::from(PACKAGES.map(|name| (format!("lib/pkgconfig/{name}.pc"), package(name))));
    texts.extend([
        (format!("share/modulefiles/tresse/{VERSION}"), include_str!("install/modulefile").into()),
        ("share/man/man1/tresse.1".into(), manual("tresse", "run, compile and study MPI programs", crate::USAGE)),
        ("share/man/man1/tresse-run.1".into(), manual("tresse-run", "start an MPI job", crate::run::HELP)),
        ("share/bash-completion/completions/tresse".into(), completion(include_str!("install/completion.bash"))),
        ("share/zsh/site-functions/_tresse".into(), completion(include_str!("install/completion.zsh"))),
        ("share/fish/vendor_completions.d/tresse.fish".into(), completion(include_str!("install/completion.fish"))),
    ]);
    texts
}

/// Each link, and what it leads to.
fn links() -> Vec<(String, &'static str)> {
    let mut links = Vec::from(ALIASES.map(|name| (format!("bin/{name}"), "tresse")));
    links.extend(["libmpi_abi.so", "libmpi_abi.so.1"].map(|name| (format!("lib/{name}"), "tresse/libmpi_abi.so.1")));
    for name in ALIASES {
        links.push((
            format!("share/man/man1/{name}.1"),
            if matches!(name, "mpiexec" | "mpirun") { "tresse-run.1" } else { "tresse.1" },
        ));
    }
    links
}

fn lay_out(prefix: &Path) -> Result<Runtime> {
    let runtime = Runtime::install(prefix)?;
    write_whole(&prefix.join("bin/tresse"), &fs::read("/proc/self/exe")?, 0o755)?;
    texts().into_iter().try_for_each(|(name, text)| write_whole(&prefix.join(name), text.as_bytes(), 0o644))?;
    for (name, target) in links() {
        let _ = fs::remove_file(prefix.join(&name));
        symlink(target, prefix.join(name))?;
    }
    Ok(runtime)
}

pub fn install(arguments: &[OsString]) -> Result<u8> {
    let Options { prefix, force } = crate::parse(arguments);
    let (prefix, settings) = (std::path::absolute(prefix)?, Settings::from_environment()?);
    let names = links().into_iter().map(|link| link.0).chain(texts().into_iter().map(|text| text.0));
    let mut taken = names
        .chain(["include/mpi.h", "include/mpif.h", "include/mpi.mod"].map(String::from))
        .map(|name| prefix.join(name));
    if let Some(path) =
        taken.find(|path| path.symlink_metadata().is_ok()).filter(|_| !Runtime::has_installation(&prefix))
    {
        ensure!(
            force,
            "{} exists, and is not Tresse's; choose another prefix, or replace it with --force",
            path.display()
        );
    }
    let runtime = lay_out(&prefix).with_context(|| format!("cannot install in {}", prefix.display()))?;
    if let Err(cause) = crate::compile::install_modules(&settings, &runtime) {
        crate::say(format_args!("the Fortran modules are left to their first use: {cause}"));
    }
    crate::print(&format!(
        "Tresse is in {}. Put its bin on the PATH, or `module use` its share/modulefiles.",
        prefix.display()
    ))
}
