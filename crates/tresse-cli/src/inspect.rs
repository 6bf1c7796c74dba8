//! `tresse inspect`: which ABI a binary needs, and which of the installed MPIs have all that it imports.

use crate::binary::{Needs, Symbols, describe};
use crate::target::Target;
use anyhow::{Result, bail};
use std::collections::{BTreeMap, BTreeSet};
use std::{ffi::OsString, fmt::Write, path::Path};
use tresse_spec::{Function, emit::is_emulated};

/// The name of a function in C, whatever Fortran or a profiler has made of it, in lower case and without `mpi_`.
fn plain_name(symbol: &str) -> String {
    let lower = symbol.to_lowercase();
    lower.trim_end_matches('_').trim_start_matches('p').trim_start_matches("mpi_").to_owned()
}

/// Whether a front has it with no help from what is behind it.
fn is_in_fronts(name: &str) -> bool {
    ["_c2f", "_f2c", "_toint", "_fromint", "_fn"].iter().any(|end| name.ends_with(end))
        || ["sizeof_", "aint_", "fortran_", "f_status", "unweighted", "weights_empty"]
            .iter()
            .any(|start| name.starts_with(start))
}

/// `tresse lacks TARGET LIBRARY`, which the redirector runs. It succeeds if its parent's program, or the library, needs
/// something of Open MPI's that the target does not have. No Open MPI has the hook that a trace needs.
pub fn lacks(arguments: &[OsString]) -> Result<u8> {
    let [target, library] = arguments else { bail!("this command is for Tresse's own use; try `tresse inspect`") };
    if std::env::var_os(tresse_standard::TRACE_VARIABLE).is_some_and(|directory| !directory.is_empty()) {
        return Ok(0);
    }
    let program = std::fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id()));
    let directory = Path::new(target).parent().unwrap_or(Path::new(""));
    let has_all = |needs: Needs| {
        let stems = needs.libraries.iter().filter_map(|(_, name, _)| name.rsplit('/').next()?.split(['-', '.']).next());
        let paths: BTreeSet<_> = stems.chain(["libmpi"]).map(|stem| directory.join(format!("{stem}.so.40"))).collect();
        let Ok(libraries) = paths.iter().map(|path| Symbols::read(path)).collect::<Result<Vec<_>>>() else {
            return false;
        };
        needs.vital.iter().all(|symbol| libraries.iter().any(|library| library.exported.contains(symbol)))
    };
    let files = program.into_iter().chain([library.into()]);
    Ok(files.filter_map(|file| Needs::of(&file).ok()?).all(has_all).into())
}

pub fn inspect(arguments: &[OsString]) -> Result<u8> {
    let (extra, program) = match arguments {
        [program] if !program.as_encoded_bytes().starts_with(b"-") => (None, program),
        [flag, name, program] if flag == "--on" => (Some(Target::named(name)?), program),
        _ => bail!("usage: tresse inspect [--on MPI] PROGRAM"),
    };
    let on_path = || {
        std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|directory| directory.join(program))
            .find(|path| path.is_file())
    };
    let path = if Path::new(program).exists() { program.into() } else { on_path().unwrap_or(program.into()) };
    let Some(needs) = Needs::of(&path)? else {
        bail!("{} is a script; inspect the program that it starts", path.display())
    };

    let mut report = String::new();
    if needs.libraries.is_empty() {
        writeln!(report, "{} names no MPI library, though it may load one as it runs", path.display())?;
    }
    for (abi, library, file) in &needs.libraries {
        let through = if *file == path { String::new() } else { format!(", through {}", file.display()) };
        writeln!(report, "{} needs {} ({library}{through})", path.display(), describe(*abi))?;
    }
    let known: BTreeMap<String, Function> =
        tresse_spec::functions().into_iter().map(|function| (function.name.to_lowercase(), function)).collect();
    let imported: Vec<&String> = needs.functions.iter().filter(|symbol| !is_in_fronts(&plain_name(symbol))).collect();
    let verdict = |has: &dyn Fn(&Function) -> bool| {
        let lacking: Vec<&str> = imported
            .iter()
            .filter(|symbol| !known.get(&plain_name(symbol)).is_some_and(has))
            .map(|symbol| symbol.as_str())
            .collect();
        if lacking.is_empty() { "has them all".to_owned() } else { format!("lacks {}", lacking.join(", ")) }
    };
    write!(report, "it imports {} MPI functions\n  tresse (its own engine): {}", imported.len(), verdict(&|_| true))?;
    for target in extra.into_iter().chain(Target::installed()) {
        let exports = |name: &str| {
            target.exported.contains(&format!("PMPI_{name}")) || target.exported.contains(&format!("MPI_{name}"))
        };
        let has = |function: &Function| {
            exports(&function.name) || (is_emulated(function) && exports(function.name.trim_end_matches("_c")))
        };
        write!(report, "\n  {} ({}): {}", target.family, target.library.display(), verdict(&has))?;
    }
    crate::print(&report)
}
