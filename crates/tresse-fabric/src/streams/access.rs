//! One-sided access: one end exposes memory for long, and the other reads and writes it with no word on the stream.
//!
//! An access can be done twice without harm, as long as nothing is left of the first try. So one whose link is lost is
//! for the caller to do in another way, once the end that exposed the memory has revoked the grant.

use super::Streams;
use super::transfers::{CELL, Purpose};
use crate::port::{Era, Link, MOST_LINK_TRANSFERS, Use, Way, Window};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tresse_layout::Buffer;

const MOST_RUNNING: usize = MOST_LINK_TRANSFERS - super::inflow::PARTS;

/// The right to some exposed memory, on one link.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The holder's end, and that end's secret.
    pub link: Link,
    secret: u64,
    window: Window,
    giver: (Link, Era),
}

/// A stream's accesses that have not ended, by their tickets, which count up.
#[derive(Default)]
pub struct Accesses {
    pub running: SmallVec<[u64; 4]>,
    next: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Running,
    Done,
    Lost,
}

impl Streams {
    /// Lets the link's other end at contiguous memory, which stays registered under `name` until that is withdrawn.
    pub fn expose(&mut self, link: Link, name: usize, memory: &Buffer) -> Option<Grant> {
        let era = self.port.era();
        let [holder, secret] = self.streams.get(&link).filter(|it| it.failure.is_none() && it.era == era)?.remote;
        if self.exposed.get(&name).is_none_or(|(then, _)| *then != era) {
            self.exposed.insert(name, (era, self.port.register(memory, Use::Exposed).ok()?));
        }
        Some(Grant { link: holder, secret, window: self.exposed[&name].1.window, giver: (link, era) })
    }

    pub fn withdraw(&mut self, name: usize) {
        self.exposed.remove(&name);
    }

    /// Afterwards nothing arrives that was started under a grant of this port's. Any other grant is ignored.
    pub fn revoke(&mut self, &Grant { giver: (link, era), .. }: &Grant) {
        if era == self.port.era() {
            self.sever(link);
        }
    }

    /// Gives up the accesses under a grant that this end holds, and with them its link.
    pub fn abandon(&mut self, grant: &Grant) {
        if self.streams.get(&grant.link).is_some_and(|stream| stream.era == self.port.era()) {
            self.sever(grant.link);
        }
    }

    fn sever(&mut self, link: Link) {
        self.port.close(link, true);
        if let Some(stream) = self.streams.get_mut(&link) {
            stream.failure.get_or_insert(std::io::Error::other("a one-sided access has had no answer"));
            self.readable.insert(link);
        }
    }

    /// A gateway's end of a link has another secret, so a grant that came through one is never held.
    pub fn holds(&self, grant: &Grant) -> bool {
        self.streams.get(&grant.link).is_some_and(|stream| stream.secret == grant.secret && stream.failure.is_none())
    }

    /// Starts an access at `offset` of the granted memory, if it can be now, and returns its ticket.
    pub fn access(&mut self, grant: &Grant, way: Way, offset: usize, local: &Buffer) -> Option<u64> {
        (way == Way::Write || self.port.reads_safely()).then_some(())?;
        let accesses = &mut self.streams.get_mut(&grant.link)?.accesses;
        (accesses.running.len() < MOST_RUNNING && (local.len() <= CELL || local.address().is_some())).then_some(())?;
        let (owner, remote) = ((grant.link, Purpose::Access(accesses.next)), grant.window.after(offset));
        self.transfers.start(&mut *self.port, owner, way, local.clone(), remote).ok()?.then(|| {
            accesses.running.push(accesses.next);
            accesses.next += 1;
            accesses.next - 1
        })
    }

    /// One whose link has failed runs until that is closed, and can no longer touch this end's memory.
    pub fn fate(&self, link: Link, ticket: u64) -> Fate {
        let is_running = self.streams.get(&link).map(|stream| stream.accesses.running.contains(&ticket));
        is_running.map_or(Fate::Lost, |is_running| if is_running { Fate::Running } else { Fate::Done })
    }

    pub fn has_accesses(&self) -> bool {
        self.streams.values().any(|stream| !stream.accesses.running.is_empty())
    }

    /// Whether any access has ended since this was last asked.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }
}
