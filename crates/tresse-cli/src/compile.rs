//! The compiler wrappers. They add Tresse's headers and its standard-ABI library to a compiler's arguments.

use crate::Status;
use crate::runtime::{Runtime, write_whole};
use anyhow::{Context, Result, ensure};
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::{ffi::OsStrExt, process::CommandExt};
use std::{fs, path::Path, process::Command};

/// The last one's presence says that all are there.
const MODULES: [&str; 2] = ["mpi_f08.mod", "mpi.mod"];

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
    let settings = tresse_config::Settings::from_environment()?;
    let (variable, chosen) = match language {
        Language::C => ("TRESSE_CC", &settings.cc),
        Language::Cxx => ("TRESSE_CXX", &settings.cxx),
        Language::Fortran => ("TRESSE_FC", &settings.fc),
    };
    let compiler = words_of(chosen, variable)?;
    let missing = |error| {
        Status(127, format!("cannot run {}: {error}; install it, or name another compiler in {variable}", compiler[0]))
    };

    if arguments.iter().any(|argument| argument == "--showme:version" || argument == "-showme:version") {
        return crate::print(crate::VERSION);
    }
    let shown = arguments.iter().find_map(|argument| parts_to_show(argument.to_str()?));
    let given: Vec<OsString> =
        arguments.iter().filter(|argument| argument.to_str().and_then(parts_to_show).is_none()).cloned().collect();
    let runtime = Runtime::locate()?;
    let mut compiling = vec![flag("-I", &runtime.headers())];
    if language == Language::Fortran {
        let version = command(&compiler).arg("--version").output().map_err(missing)?.stdout;
        // This compiler's modules must be found before any that lie beside the headers.
        compiling.splice(..0, fortran_flags(&compiler, &String::from_utf8_lossy(&version), &runtime)?);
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

fn words_of(line: &str, variable: &str) -> Result<Vec<String>> {
    shlex::split(line).filter(|words| !words.is_empty()).with_context(|| format!("{variable} is not a command"))
}

fn command(words: &[String]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// Builds the modules beside the headers too, for build systems that ask only pkg-config.
pub fn install_modules(settings: &tresse_config::Settings, runtime: &Runtime) -> Result<()> {
    let compiler = words_of(&settings.fc, "TRESSE_FC")?;
    let version =
        command(&compiler).arg("--version").output().with_context(|| format!("cannot run {}", compiler[0]))?.stdout;
    let modules = modules(&compiler, &String::from_utf8_lossy(&version), runtime)?;
    MODULES
        .iter()
        .try_for_each(|name| write_whole(&runtime.headers().join(name), &fs::read(modules.join(name))?, 0o644))
}

/// Only the compiler that made a module can read it, so each compiler gets its own `mpi.mod` at first use.
fn modules(compiler: &[String], version: &str, runtime: &Runtime) -> Result<std::path::PathBuf> {
    let identity = BuildHasherDefault::<DefaultHasher>::new().hash_one((compiler, version, crate::runtime::RELEASE));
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
        MODULES.into_iter().try_for_each(|name| fs::rename(workshop.path().join(name), modules.join(name)))?;
    }
    Ok(modules)
}

fn fortran_flags(compiler: &[String], version: &str, runtime: &Runtime) -> Result<Vec<OsString>> {
    // An installation may be read-only.
    let modules = modules(compiler, version, runtime)
        .or_else(|_| modules(compiler, version, &Runtime::cached(&|name| std::env::var_os(name))?))?;
    // With mpif.h a buffer has no declared type, and gfortran 10 and later refuse calls that differ in one.
    let major =
        version.lines().next().and_then(|line| line.rsplit(") ").next()?.split('.').next()?.parse::<u32>().ok());
    let is_strict = version.starts_with("GNU Fortran") && major.is_some_and(|major| major >= 10);
    Ok([flag("-I", &modules)].into_iter().chain(is_strict.then(|| "-fallow-argument-mismatch".into())).collect())
}
