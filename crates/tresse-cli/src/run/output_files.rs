//! Files that take the output of single ranks, named as Open MPI or Hydra would name them.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::{fs, path::PathBuf};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Naming {
    /// For each stream, a name in which `%r` stands for the rank. The text goes only there.
    pub patterns: [Option<OsString>; 2],
    /// Takes a copy of both streams.
    pub directory: Option<OsString>,
}

/// Each is opened for each write, so that many ranks take no descriptors.
pub struct OutputFiles {
    naming: Naming,
    digits: usize,
    has_complained: bool,
}

fn expand(pattern: &OsStr, rank: u32) -> Result<PathBuf> {
    let (mut path, mut bytes) = (Vec::new(), pattern.as_bytes().iter());
    while let Some(byte) = bytes.next() {
        match (*byte == b'%').then(|| bytes.next()) {
            None | Some(Some(b'%')) => path.push(*byte),
            Some(Some(b'r')) => path.extend(rank.to_string().bytes()),
            Some(_) => bail!("in the pattern {pattern:?}, only %r, for the rank, and %% are understood"),
        }
    }
    Ok(OsString::from_vec(path).into())
}

impl OutputFiles {
    /// Makes them all, empty, so that a bad name stops the job before it starts.
    pub fn create(naming: &Naming, ranks: u32) -> Result<Self> {
        let files = Self { naming: naming.clone(), digits: ranks.to_string().len(), has_complained: false };
        for (rank, stream) in (0..ranks).flat_map(|rank| [(rank, 0), (rank, 1)]) {
            let Some(path) = files.path(rank, stream)? else { continue };
            let made = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::File::create(&path));
            made.with_context(|| format!("cannot make {} for the output of rank {rank}", path.display()))?;
        }
        Ok(files)
    }

    fn path(&self, rank: u32, stream: usize) -> Result<Option<PathBuf>> {
        let Self { naming: Naming { patterns, directory }, digits, .. } = self;
        let own_name = || format!("1/rank.{rank:0digits$}/{}", ["stdout", "stderr"][stream]);
        match &patterns[stream] {
            Some(pattern) => expand(pattern, rank).map(Some),
            None => Ok(directory.as_ref().map(|directory| PathBuf::from(directory).join(own_name()))),
        }
    }

    /// Returns whether the text needs to go nowhere else. What cannot be written here is not lost.
    pub fn take(&mut self, rank: u32, stream: usize, text: &[u8]) -> bool {
        let Some(path) = (!text.is_empty()).then(|| self.path(rank, stream).ok()?).flatten() else { return false };
        let written = fs::File::options().append(true).open(&path).and_then(|mut file| file.write_all(text));
        if let Err(cause) = &written
            && !std::mem::replace(&mut self.has_complained, true)
        {
            crate::say(format_args!("cannot write to {}: {cause}; such text is shown here instead", path.display()));
        }
        written.is_ok() && self.naming.patterns[stream].is_some()
    }
}
