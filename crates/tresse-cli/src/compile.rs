//! The compiler wrappers. They add Tresse's headers and its standard-ABI library to a compiler's arguments.

use crate::{Status, runtime::Runtime};
use anyhow::{Context, Result, ensure};
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::{ffi::OsStrExt, process::CommandExt};
use std::{env, fs, path::Path, process::Command};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    C,
    Cxx,
    Fortran,
}

/// Which parts of the command to print instead of running it, in either family's spelling.
fn parts_to_show(flag: &str) -> Option<[bool; 3]> {
    match flag.strip_prefix("--").or(flag.strip_prefix('-'))? {
        "show" | "showme" | "link-info" | "link_info" => Some([true, true, true]),
        "compile-info" | "compile_info" => Some([true, true, false]),
        "showme:compile" | "show-compile-info" => Some([false, true, false]),
        "showme:link" | "show-link-info" => Some([false, false, true]),
        _ => None,
    }
}

fn flag(prefix: &str, path: &Path) -> OsString {
    [prefix.as_ref(), path.as_os_str()].join("".as_ref())
}

pub fn compile(language: Language, arguments: &[OsString]) -> Result<u8> {
    let (variable, default) = match language {
        Language::C => ("TRESSE_CC", "cc"),
        Language::Cxx => ("TRESSE_CXX", "c++"),
        Language::Fortran => ("TRESSE_FC", "gfortran"),
    };
    let chosen = env::var(variable).ok().filter(|line| !line.trim().is_empty()).unwrap_or(default.to_owned());
    let compiler = shlex::split(&chosen)
        .filter(|words| !words.is_empty())
        .with_context(|| format!("{variable} is not a command"))?;
    let missing = |error| {
        Status(127, format!("cannot run {}: {error}; install it, or name another compiler in {variable}", compiler[0]))
    };

    let shown = arguments.iter().find_map(|argument| parts_to_show(argument.to_str()?));
    let given: Vec<OsString> =
        arguments.iter().filter(|argument| argument.to_str().and_then(parts_to_show).is_none()).cloned().collect();
    let runtime = Runtime::locate()?;
    let mut compiling = vec![flag("-I", &runtime.headers())];
    if language == Language::Fortran {
        let version = command(&compiler).arg("--version").output().map_err(missing)?.stdout;
        compiling.extend(fortran_flags(&compiler, &String::from_utf8_lossy(&version), &runtime)?);
    }
    let stops_early = given
        .iter()
        .any(|argument| ["-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"].iter().any(|flag| argument == flag));
    let has_input = given.iter().any(|argument| argument == "-" || !argument.as_bytes().starts_with(b"-"));
    let linking = [flag("-L", &runtime.libraries()), flag("-Wl,-rpath,", &runtime.libraries()), "-lmpi_abi".into()];
    let linking = if !stops_early && (has_input || shown.is_some()) { &linking[..] } else { &[] };

    let Some([whole, compiles, links]) = shown else {
        return Err(missing(command(&compiler).args(compiling).args(given).args(linking).exec()).into());
    };
    let compiler: Vec<OsString> = compiler.iter().map(OsString::from).collect();
    let parts = [(whole, &compiler[..]), (compiles, &compiling), (whole, &given), (links, linking)];
    let words: Vec<String> =
        parts.iter().filter(|(shown, _)| *shown).flat_map(|(_, words)| words.iter().map(quoted)).collect();
    crate::print(&words.join(" "))
}

/// Build systems split this output at spaces, so only what needs quotes gets them.
fn quoted(word: &OsString) -> String {
    let word = word.to_string_lossy();
    let is_plain =
        !word.is_empty() && word.chars().all(|letter| letter.is_alphanumeric() || "-_/.,=+:@".contains(letter));
    if is_plain { word.into_owned() } else { shlex::try_quote(&word).unwrap_or_default().into_owned() }
}

fn command(words: &[String]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// Only the compiler that made a module can read it, so each compiler gets its own `mpi.mod` at first use.
fn fortran_flags(compiler: &[String], version: &str, runtime: &Runtime) -> Result<Vec<OsString>> {
    let identity = BuildHasherDefault::<DefaultHasher>::new().hash_one((compiler, version));
    let modules = runtime.headers().join(format!("fortran-{identity:016x}"));
    if !modules.join("mpi.mod").exists() {
        let workshop = tempfile::tempdir_in(runtime.headers())?;
        let built =
            command(compiler).arg("-c").arg(runtime.headers().join("mpi.f90")).current_dir(&workshop).output()?;
        ensure!(
            built.status.success(),
            "{} cannot compile the mpi module:\n{}",
            compiler[0],
            String::from_utf8_lossy(&built.stderr)
        );
        fs::create_dir_all(&modules)?;
        ["mpi_f08.mod", "mpi.mod"]
            .into_iter()
            .try_for_each(|name| fs::rename(workshop.path().join(name), modules.join(name)))?;
    }
    // With mpif.h a buffer has no declared type, and gfortran 10 and later refuse calls that differ in one.
    let major =
        version.lines().next().and_then(|line| line.rsplit(") ").next()?.split('.').next()?.parse::<u32>().ok());
    let is_strict = version.starts_with("GNU Fortran") && major.is_some_and(|major| major >= 10);
    Ok([flag("-I", &modules)].into_iter().chain(is_strict.then(|| "-fallow-argument-mismatch".into())).collect())
}
