//! Bounds the memory that unclaimed messages take.
//!
//! Past the allowance, such a message stays on the rail, which fills and so stops its sender. This needs no credits,
//! and costs a message that is expected nothing.

use crate::Arrival;
use crate::inbound::Body;
use rustc_hash::{FxHashMap, FxHashSet};
use tresse_rail::Peer;

const BASE_ALLOWANCE: usize = 6 << 20;
/// What a peer may always have waiting, so that one peer's flood does not shut out the others.
const PEER_SHARE: usize = 64 << 10;
/// The peers also divide one part in this many of the allowance. A flood would otherwise take all by which that grows.
const RESERVE: usize = 8;
/// About what a message costs beside its data, if it gets indexed.
const OVERHEAD: usize = 192;
/// Memory of claimed messages is kept for the next, up to this much.
const SPARE_BYTES: usize = 1 << 20;
/// A message that its sender keeps too is taken in only while less than this is held.
const OPTIONAL_BYTES: usize = 1 << 20;
const SMALLEST_BODY: usize = 64;

pub(crate) struct Flow {
    held: usize,
    held_by_peer: FxHashMap<Peer, usize>,
    allowance: usize,
    holding_back: bool,
    /// Since the allowance was last set.
    refused: FxHashSet<Peer>,
    /// Since the last poll.
    long_eager_sends: u8,
    spares: Vec<Vec<u8>>,
    spare_bytes: usize,
}

impl Flow {
    pub fn new() -> Self {
        Self {
            held: 0,
            held_by_peer: FxHashMap::default(),
            allowance: BASE_ALLOWANCE,
            holding_back: false,
            refused: FxHashSet::default(),
            long_eager_sends: 0,
            spares: Vec::new(),
            spare_bytes: 0,
        }
    }

    #[inline]
    pub fn begin_poll(&mut self) {
        (self.holding_back, self.long_eager_sends) = (false, 0);
    }

    /// Whether one more long message may go unasked. To many peers at once, most would come early and be copied aside.
    pub fn admits_long_eager_send(&mut self) -> bool {
        self.long_eager_sends = self.long_eager_sends.saturating_add(1);
        self.long_eager_sends <= 2
    }

    #[inline]
    pub fn is_holding_back(&self) -> bool {
        self.holding_back
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.held >= self.allowance
    }

    #[inline]
    pub fn has_held_back_any(&self) -> bool {
        self.is_full() && !self.refused.is_empty()
    }

    pub fn has_held_back(&self, peer: Peer) -> bool {
        self.refused.contains(&peer)
    }

    pub fn allowance(&self) -> usize {
        self.allowance
    }

    pub fn set_allowance(&mut self, bytes: usize) {
        self.allowance = bytes;
        self.refused.clear();
    }

    /// Empty memory for a message of `len` bytes, unless its sender must wait.
    pub fn admit(&mut self, from: Peer, len: usize) -> Option<Vec<u8>> {
        let share = || PEER_SHARE.max(self.allowance / RESERVE / self.held_by_peer.len());
        if self.is_full() && self.held_by_peer.get(&from).is_some_and(|held| *held >= share()) {
            self.refused.insert(from);
            self.holding_back = true;
            return None;
        }
        let len = len.max(SMALLEST_BODY);
        let spare = self.spares.pop().inspect(|spare| self.spare_bytes -= spare.capacity());
        let body = spare
            .filter(|spare| (len..=len.max(2048) * 2).contains(&spare.capacity()))
            .unwrap_or_else(|| Vec::with_capacity(len));
        self.held += body.capacity() + OVERHEAD;
        *self.held_by_peer.entry(from).or_default() += body.capacity() + OVERHEAD;
        Some(body)
    }

    /// As `admit`, for a message that can be asked for later, and so must leave the allowance to those that cannot.
    pub fn admit_optional(&mut self, from: Peer, len: usize) -> Option<Vec<u8>> {
        if self.held < OPTIONAL_BYTES { self.admit(from, len) } else { None }
    }

    /// Takes back what [`Flow::admit`] gave.
    pub fn recycle(&mut self, from: Peer, mut body: Vec<u8>) {
        self.held -= body.capacity() + OVERHEAD;
        *self.held_by_peer.entry(from).or_default() -= body.capacity() + OVERHEAD;
        if self.held < BASE_ALLOWANCE / 2 {
            self.allowance = BASE_ALLOWANCE;
        }
        if self.spare_bytes < SPARE_BYTES {
            body.clear();
            self.spare_bytes += body.capacity();
            self.spares.push(body);
        }
    }

    pub fn discard(&mut self, arrival: Arrival) {
        if let Body::Here(body) | Body::Enclosed(body, _) = arrival.body {
            self.recycle(arrival.from, body);
        }
    }
}
