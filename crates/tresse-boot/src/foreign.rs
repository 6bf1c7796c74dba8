//! Joins a job that another launcher has started: Slurm, Hydra, or Open MPI's. Each offers a store of keys and values.

mod pmi;
mod pmix;

use crate::{Stage, inherited::Inherited};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use rustix::fs::FileType;
use rustix::thread::{CpuSet, sched_getaffinity};
use std::os::fd::{AsFd, OwnedFd};
use std::{collections::BTreeSet, env, fs, io, time::Duration};

/// Within every launcher's limit on a value.
const PART_LEN: usize = 900;
const MOST_PARTS: usize = 100;

#[derive(Clone, Copy)]
pub(crate) struct Identity {
    pub rank: u32,
    pub size: u32,
    pub application: u32,
}

/// Keys and values are letters, digits and a little punctuation.
trait Store: Send {
    fn put(&mut self, key: &str, value: &str) -> io::Result<()>;
    /// Waits for all ranks, after which each can get what any has put.
    fn fence(&mut self) -> io::Result<()>;
    fn get(&mut self, rank: u32, key: &str) -> io::Result<String>;
    fn finalize(&mut self) -> io::Result<()>;
    fn abort(&mut self, status: u8) -> io::Result<()>;
}

pub(crate) struct Launcher {
    pub identity: Identity,
    store: Box<dyn Store>,
    rounds: u32,
}

pub(crate) struct Host {
    pub locals: Vec<u32>,
    pub job: u32,
    pub cores: u32,
    pub segment: OwnedFd,
}

type Connect = fn() -> io::Result<Launcher>;

/// The protocol that the environment offers, if any.
pub(crate) fn offered() -> Option<(&'static str, Connect)> {
    let has = |name| env::var_os(name).is_some();
    if has("PMI_FD") || has("PMI_PORT") {
        Some(("PMI", pmi::connect))
    } else {
        (has("PMIX_RANK") && has("PMIX_NAMESPACE")).then_some(("PMIx", pmix::connect))
    }
}

fn garbled(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}

/// Equal for processes that can open each other's descriptors and are on one host by any measure.
fn host_key() -> String {
    let space = |name| fs::read_link(format!("/proc/self/ns/{name}")).unwrap_or_default();
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{boot} {:?} {:?}", rustix::system::uname().nodename(), ["pid", "net", "user"].map(space))
}

impl Launcher {
    fn new(identity: Identity, store: impl Store + 'static) -> io::Result<Self> {
        if identity.rank >= identity.size {
            return Err(garbled(format_args!("it gave rank {} in a job of {}", identity.rank, identity.size)));
        }
        Ok(Self { identity, store: Box::new(store), rounds: 0 })
    }

    pub fn all_gather(&mut self, mine: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        self.rounds += 1;
        let key = |rank: u32, part: usize| format!("tresse-{}-{rank}-{part}", self.rounds);
        // A full stop ends the last part.
        let text = BASE64.encode(mine) + ".";
        for (part, start) in (0..text.len()).step_by(PART_LEN).enumerate() {
            self.store.put(&key(self.identity.rank, part), &text[start..text.len().min(start + PART_LEN)])?;
        }
        self.store.fence()?;
        let mut fetch = |rank: u32| {
            let mut text = String::new();
            for part in 0..MOST_PARTS {
                text += &self.store.get(rank, &key(rank, part))?;
                if let Some(whole) = text.strip_suffix('.') {
                    return BASE64.decode(whole).map_err(garbled);
                }
            }
            Err(garbled(format_args!("the record of rank {rank} has no end")))
        };
        (0..self.identity.size).map(&mut fetch).collect()
    }

    /// Finds the ranks that share this host. They all use the segment that the first of them offers.
    pub fn find_host(&mut self, offered: OwnedFd) -> io::Result<Host> {
        type Record = (String, String, Vec<u16>, u32);
        let mask = sched_getaffinity(None)?;
        let processors = (0..CpuSet::MAX_CPU).filter(|number| mask.is_set(*number)).map(|number| number as u16);
        let mine: Record = (host_key(), Inherited::describe(offered.as_fd())?, processors.collect(), crate::draw_job());
        let all = self.all_gather(&postcard::to_stdvec(&mine).map_err(garbled)?)?;
        let all: Vec<Record> =
            all.iter().map(|it| postcard::from_bytes(it)).collect::<Result<_, _>>().map_err(garbled)?;
        let locals: Vec<u32> = (0..).zip(&all).filter(|(_, record)| record.0 == mine.0).map(|(rank, _)| rank).collect();
        let cores = locals.iter().flat_map(|rank| &all[*rank as usize].2).collect::<BTreeSet<_>>().len() as u32;
        let first = locals.first().filter(|first| **first != self.identity.rank);
        let open = |first: &u32| {
            all[*first as usize].1.parse::<Inherited>().map_err(|()| garbled("a record is garbled"))?.open()
        };
        Ok(Host { segment: first.map_or(Ok(offered), open)?, locals, job: all[0].3, cores })
    }

    /// The launcher ends the job by itself if it is not told, so a failure here changes nothing.
    pub fn report(&mut self, stage: Stage) {
        let _ = match stage {
            Stage::Finalized => self.store.fence().and_then(|()| self.store.finalize()),
            Stage::Aborted { code } | Stage::Failed { code } => {
                let_output_pass();
                self.store.abort(crate::exit_status(code))
            }
            Stage::Outside | Stage::Running { .. } => Ok(()),
        };
    }
}

/// A launcher that is told to abort may drop the output that it has not passed on, and with it the cause. That it has read
/// the pipe can be seen; that it has passed it on cannot.
fn let_output_pass() {
    let (errors, pause) = (io::stderr(), Duration::from_millis(100));
    let is_pipe = rustix::fs::fstat(&errors).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo);
    let is_unread = || is_pipe && rustix::io::ioctl_fionread(&errors).is_ok_and(|bytes| bytes > 0);
    (0..20).take_while(|_| is_unread()).for_each(|_| std::thread::sleep(pause));
    std::thread::sleep(pause);
}
