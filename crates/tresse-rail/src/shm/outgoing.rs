//! The writing end of a ring.

use super::ring::{self, Producer};
use super::segment::{Mailbox, RingMemory, Segment};
use crate::{Header, Peer};
use std::sync::atomic::{Ordering::*, fence};

pub(super) struct Outgoing {
    pub ring: Producer<RingMemory>,
    pub mailbox: &'static Mailbox,
    pub watched: bool,
    to: Peer,
    has_shuttles: bool,
}

impl Outgoing {
    #[cold]
    pub fn open(segment: Segment, me: Peer, to: Peer) -> Box<Self> {
        let (ring, mailbox) = (Producer::new(segment.ring(me, to)), segment.mailbox(to));
        Box::new(Self { ring, mailbox, watched: false, to, has_shuttles: segment.has_shuttles() })
    }

    #[inline(always)]
    pub fn try_send(
        &mut self,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
        warming: &mut Warming,
    ) -> bool {
        let may_shuttle = len > ring::INLINE_CAPACITY && self.has_shuttles;
        let Err(fill) = (if may_shuttle { self.ring.try_send_shuttle(header, len, fill) } else { Err(fill) }) else {
            return true;
        };
        let has_gone = self.ring.try_send(header, len, fill);
        if has_gone {
            warming.note_sent(self.to, len);
        }
        has_gone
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
    fn note_sent(&mut self, peer: Peer, len: usize) {
        if len > ring::INLINE_CAPACITY && !tresse_layout::is_copied_unfetched(len) {
            let so_far = if self.peer == peer && self.done == 0 { self.wanted } else { 0 };
            *self = Self { peer, done: 0, wanted: Self::MOST.min(so_far + len as u32) };
        }
    }
}
