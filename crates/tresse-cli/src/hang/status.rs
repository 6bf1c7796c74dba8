//! `tresse status`. Each launcher holds an anonymous file, which only its own user can open, through /proc. So it needs no
//! socket, and leaves nothing behind.
//!
//! The file starts with the number of the last question and that of the last answer. The answer's text follows.

use super::{Survey, explain::explain};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};
use std::{ffi::OsString, path::PathBuf, sync::Arc, thread};

const USAGE: &str = "usage: tresse status [PROCESS]    what the ranks of your jobs are doing, or of that launcher's";
const NAME: &str = "tresse-status";
const ASKED: u64 = 0;
const ANSWERED: u64 = 8;
const TEXT: u64 = 16;
const INTERVAL: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(5);

fn number(file: &File, place: u64) -> io::Result<u64> {
    let mut bytes = [0; 8];
    file.read_at(&mut bytes, place).map(|_| u64::from_ne_bytes(bytes))
}

/// A job that cannot be asked still runs.
pub fn serve(survey: Arc<dyn Survey>, command: String) {
    let Ok(file) = rustix::fs::memfd_create(NAME, rustix::fs::MemfdFlags::CLOEXEC).map(File::from) else { return };
    let title = format!("job {}: {}", std::process::id(), crate::source::printable(&command));
    let _ = thread::Builder::new().spawn(move || -> io::Result<()> {
        loop {
            thread::sleep(INTERVAL);
            let question = number(&file, ASKED)?;
            if question != number(&file, ANSWERED)? {
                let text = format!("{title}\n{}", explain(&survey.survey(false), false));
                file.set_len(TEXT).and_then(|()| file.write_all_at(text.as_bytes(), TEXT))?;
                file.write_all_at(&question.to_ne_bytes(), ANSWERED)?;
            }
        }
    });
}

fn ask(path: &PathBuf) -> Result<String> {
    let (mut file, start) = (File::options().read(true).write(true).open(path)?, Instant::now());
    file.lock()?;
    let question = number(&file, ASKED)? + 1;
    file.write_all_at(&question.to_ne_bytes(), ASKED)?;
    while number(&file, ANSWERED)? != question {
        ensure!(path.exists(), "it has ended");
        ensure!(start.elapsed() < PATIENCE, "it does not answer; is it stopped?");
        thread::sleep(INTERVAL / 10);
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes[TEXT as usize..]).into_owned())
}

/// Each launcher's process, and the path of its file. Another `tresse status` has such a file open too, but is one thread.
fn launchers() -> Result<BTreeMap<u32, PathBuf>> {
    let link = PathBuf::from(format!("/memfd:{NAME} (deleted)"));
    let examine = |process: fs::DirEntry| {
        let number = process.file_name().to_str()?.parse().ok()?;
        fs::read_dir(process.path().join("task")).ok()?.nth(1)?.ok()?;
        let mut files = fs::read_dir(process.path().join("fd")).ok()?.flatten().map(|file| file.path());
        Some((number, files.find(|file| fs::read_link(file).is_ok_and(|target| target == link))?))
    };
    Ok(fs::read_dir("/proc").context("cannot list jobs without /proc")?.flatten().filter_map(examine).collect())
}

pub fn status(arguments: &[OsString]) -> Result<u8> {
    let mut launchers = launchers()?;
    let absence = match arguments {
        [] => "you have no job that `tresse run` has started on this host".to_owned(),
        [word] if word == "--help" || word == "-h" => return crate::print(USAGE),
        [word] if let Some(chosen) = word.to_str().and_then(|word| word.parse::<u32>().ok()) => {
            launchers.retain(|launcher, _| *launcher == chosen);
            format!("process {chosen} is no `tresse run` of yours; `tresse status` lists them")
        }
        _ => bail!("{USAGE}"),
    };
    ensure!(!launchers.is_empty(), crate::Status(1, absence));
    let answer = |(launcher, path)| ask(path).unwrap_or_else(|cause| format!("job {launcher}: {cause}"));
    crate::print(&launchers.iter().map(answer).collect::<Vec<_>>().join("\n\n"))
}
