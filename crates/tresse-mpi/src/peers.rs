//! Names for processes that mean the same in every job, since jobs can be joined.
//!
//! A job draws a random number, and its ranks have the *labels* from there on. Processes of other jobs become peers
//! after this job's own ranks, in the order in which they are introduced.

use crate::{Peer, Result, require};
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// Labels stay below this, clear of the wildcard.
const LABELS: u32 = u32::MAX - 1;

pub(crate) struct Peers {
    first_label: u32,
    size: u32,
    /// Those of other jobs: each one's label and card, and the peer of each label.
    foreign: RefCell<Vec<(u32, Vec<u8>)>>,
    by_label: RefCell<FxHashMap<u32, Peer>>,
}

impl Peers {
    pub fn new(job: u32, size: u32) -> Self {
        Self { first_label: job % (LABELS - size), size, foreign: RefCell::default(), by_label: RefCell::default() }
    }

    #[inline]
    pub fn is_own(&self, peer: Peer) -> bool {
        peer.0 < self.size
    }

    #[inline]
    pub fn label(&self, peer: Peer) -> u32 {
        if self.is_own(peer) {
            self.first_label + peer.0
        } else {
            self.foreign.borrow()[(peer.0 - self.size) as usize].0
        }
    }

    pub fn find(&self, label: u32) -> Option<Peer> {
        let own = Peer(label.wrapping_sub(self.first_label));
        if self.is_own(own) { Some(own) } else { self.by_label.borrow().get(&label).copied() }
    }

    pub fn is_own_label(&self, label: u32) -> bool {
        self.find(label).is_some_and(|peer| self.is_own(peer))
    }

    /// Returns the peer, if it is a new one. `is_of_this_job` is what the process itself says.
    pub fn introduce(&self, label: u32, is_of_this_job: bool, card: &[u8]) -> Result<Option<Peer>> {
        if let Some(peer) = self.find(label) {
            let is_same = if self.is_own(peer) {
                is_of_this_job
            } else {
                self.foreign.borrow()[(peer.0 - self.size) as usize].1 == card
            };
            require!(
                is_same,
                OTHER,
                "two jobs have by chance drawn the same numbers for their ranks; start one of them again"
            );
            return Ok(None);
        }
        let mut foreign = self.foreign.borrow_mut();
        let peer = Peer(self.size + foreign.len() as u32);
        foreign.push((label, card.to_vec()));
        self.by_label.borrow_mut().insert(label, peer);
        Ok(Some(peer))
    }

    pub fn has_foreign(&self) -> bool {
        !self.foreign.borrow().is_empty()
    }

    pub fn job(&self) -> u32 {
        self.first_label
    }
}
