//! What a rank that has long been waiting tells its launcher, and how the launcher reads it.
//!
//! The rank writes a [`Wait`] once, and then only the time, after each nap. So a wait that has ended needs no word.

use crate::roster::{self, Roster, Stage};
use serde::{Deserialize, Serialize};
use std::{fs::File, io, sync::atomic::Ordering::*};

/// A rank naps for 50 ms at most, so one that has not looked for this many milliseconds is doing something else.
const STALE: u64 = 250;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wait {
    /// Such as `MPI_Recv`.
    pub call: String,
    /// The file that holds the caller's code, and the address of the call in it.
    pub site: Option<(String, u64)>,
    /// The sends and receives that the call waits for, or if it cannot tell, all that are pending.
    pub pending: Vec<Envelope>,
    /// Messages that have come, and that no receive has taken.
    pub unclaimed: Vec<Envelope>,
    pub collective: Option<Gathering>,
    /// Why it may end with no other rank of the job doing anything.
    pub hope: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Communicator {
    /// The same on all its members.
    pub identity: u64,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub is_send: bool,
    pub comm: Communicator,
    /// A rank of the whole job. `None` is a wildcard, as it is for the tag.
    pub peer: Option<u32>,
    pub tag: Option<u32>,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gathering {
    pub comm: Communicator,
    /// Ranks of the whole job, as the first and the last of each run.
    pub members: Vec<[u32; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Activity {
    NotStarted,
    /// It computes, or is in a wait that is still short.
    Busy,
    /// `since` and `seen` are milliseconds on its host's clock. `is_at_rest` says that it has nothing on its way.
    Waiting {
        since: u64,
        seen: u64,
        is_at_rest: bool,
        wait: Box<Wait>,
    },
    Finished,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub rank: u32,
    pub process: u32,
    pub activity: Activity,
}

/// Looks at the ranks of this host, from any thread.
pub struct Lookout {
    pub(crate) roster: &'static Roster,
    pub(crate) file: File,
}

fn milliseconds() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}

/// The seat's slot is free, since records are exchanged only at the start.
pub(crate) fn announce(roster: &Roster, file: &File, seat: usize, wait: &Wait) -> io::Result<()> {
    let (entry, bytes) = (&roster.entries[seat], postcard::to_stdvec(wait).map_err(io::Error::other)?);
    entry.seen.store(0, SeqCst);
    entry.waits_since.store(0, SeqCst);
    if bytes.len() <= roster::LONGEST_RECORD {
        roster::write_slot(file, seat, &bytes)?;
        entry.waits_since.store(milliseconds(), SeqCst);
    }
    Ok(())
}

pub(crate) fn confirm(roster: &Roster, seat: usize, is_at_rest: bool) {
    roster.entries[seat].seen.store(milliseconds() << 1 | u64::from(is_at_rest), SeqCst);
}

impl Lookout {
    pub fn survey(&self) -> Vec<Sighting> {
        let sighting = |(seat, entry): (usize, &roster::Entry)| {
            let activity = match entry.stage() {
                Stage::Outside => Activity::NotStarted,
                Stage::Running { .. } => self.wait_of(seat).unwrap_or(Activity::Busy),
                Stage::Finalized => Activity::Finished,
                Stage::Aborted { .. } | Stage::Failed { .. } => Activity::Busy,
            };
            Sighting { rank: entry.rank.load(Relaxed), process: entry.process.load(Relaxed), activity }
        };
        self.roster.entries.iter().take(self.roster.ranks.load(Relaxed) as usize).enumerate().map(sighting).collect()
    }

    fn wait_of(&self, seat: usize) -> Option<Activity> {
        let entry = &self.roster.entries[seat];
        let (since, beat) = (entry.waits_since.load(SeqCst), entry.seen.load(SeqCst));
        let (seen, is_at_rest) = (beat >> 1, beat & 1 == 1);
        (since > 0 && milliseconds().saturating_sub(seen) < STALE).then_some(())?;
        let wait = postcard::from_bytes(&roster::read_slot(&self.file, seat).ok()?).ok()?;
        (entry.waits_since.load(SeqCst) == since).then_some(Activity::Waiting { since, seen, is_at_rest, wait })
    }
}
