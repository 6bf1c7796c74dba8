//! Files that hold a command line, a program with its flags on each line: Open MPI's `--app`, and Hydra's `-configfile`.

use anyhow::{Context, Result, ensure};
use std::{ffi::OsString, path::Path};

/// The words of its lines, with `:` between programs.
pub fn read(path: &Path) -> Result<Vec<OsString>> {
    let words = || words_of(&super::listing::read(path)?);
    words().with_context(|| format!("cannot use the file of programs {}", path.display()))
}

fn words_of(lines: &[String]) -> Result<Vec<OsString>> {
    let mut programs = Vec::new();
    for (line, number) in lines.iter().zip(1..) {
        let words = shlex::split(line).with_context(|| format!("line {number} ends within quotes or after a \\"))?;
        // Hydra's files may have the colons too.
        programs.extend(words.split(|word| word == ":").filter(|words| !words.is_empty()).map(<[_]>::to_vec));
    }
    ensure!(!programs.is_empty(), "it names no program");
    Ok(programs.join(&":".to_owned()).into_iter().map(Into::into).collect())
}
