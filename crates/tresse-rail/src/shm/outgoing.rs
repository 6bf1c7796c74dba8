//! The writing end of a ring.

use super::ring::{self, Producer};
use super::segment::{Mailbox, RingMemory, Segment};
use crate::Peer;
use std::sync::atomic::{Ordering::*, fence};

pub(super) struct Outgoing {
    pub ring: Producer<RingMemory>,
    pub mailbox: &'static Mailbox,
    pub watched: bool,
}

impl Outgoing {
    #[cold]
    pub fn open(segment: Segment, me: Peer, to: Peer) -> Box<Self> {
        Box::new(Self { ring: Producer::new(segment.ring(me, to)), mailbox: segment.mailbox(to), watched: false })
    }

    #[cold]
    pub fn announce(&mut self, seat: usize) {
        self.watched = self.ring.memory().watched().load(Relaxed);
        if !self.watched {
            // The frame must be visible before the bell is found to be ringing already.
            fence(SeqCst);
            self.mailbox.ring_bell(seat);
        }
    }
}

/// A rank that has sent some bytes will likely send as many again. While it is idle it fetches their place in the ring.
pub(super) struct Warming {
    pub peer: Peer,
    pub done: u32,
    pub wanted: u32,
}

impl Warming {
    pub const STEP: u32 = 1 << 10;
    const MOST: u32 = 64 << 10;

    #[inline(always)]
    pub fn note_sent(&mut self, peer: Peer, len: usize) {
        if len > ring::INLINE_CAPACITY && !tresse_layout::is_copied_unfetched(len) {
            let so_far = if self.peer == peer && self.done == 0 { self.wanted } else { 0 };
            *self = Self { peer, done: 0, wanted: Self::MOST.min(so_far + len as u32) };
        }
    }
}
