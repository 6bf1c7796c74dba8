//! The lines of a file that lists hosts or programs, however it was saved.

use anyhow::{Result, ensure};
use std::{fs, io::Read, path::Path};

const LONGEST_FILE: u64 = 64 << 20;

pub fn read(path: &Path) -> Result<Vec<String>> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(LONGEST_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LONGEST_FILE, "it is longer than {} MiB", LONGEST_FILE >> 20);
    Ok(lines_of(&bytes))
}

pub fn lines_of(bytes: &[u8]) -> Vec<String> {
    // Files that have been joined may have a byte order mark in the middle.
    let text = tresse_config::decode(bytes).replace('\u{feff}', "").replace("\r\n", "\n");
    text.split(['\n', '\r']).map(str::to_owned).collect()
}
