//! The writing end of a ring.

use super::ring::{self, Producer};
use super::segment::{Mailbox, RingMemory, Segment};
use super::shuttles;
use crate::{Header, Peer};
use std::sync::atomic::{Ordering::*, fence};
use tresse_layout::Processor;

/// Fewer frames than this fit in the processor's queue of stores, so their misses overlap anyway.
const SHORTEST_BURST: u32 = 4;
const MOST_CLAIMED: u32 = 128;
/// On Zen 5, asking for the lines of a longer burst slows it by up to a third.
const MOST_ASKED_FOR: u32 = 96;
/// A reader that comes to the end of a burst fetches about this many lines beyond it.
const OVERSHOOT: u32 = 32;

pub(super) struct Outgoing {
    pub ring: Producer<RingMemory>,
    pub mailbox: &'static Mailbox,
    pub watched: bool,
    /// The shuttle that follows those of the last part, until its message ends.
    next_shuttle: Option<u32>,
    to: Peer,
    has_shuttles: bool,
    /// The processor takes a cell's line back from the reader only for a store.
    claims_cells: bool,
    /// A frame longer than its cell has gone since the reader was last heard from.
    has_sent_long: bool,
}

impl Outgoing {
    #[cold]
    pub fn open(segment: Segment, me: Peer, to: Peer) -> Box<Self> {
        let (ring, mailbox) = (Producer::new(segment.ring(me, to)), segment.mailbox(to));
        let (has_shuttles, claims_cells) = (segment.has_shuttles(), Processor::here() == Processor::Zen4);
        Box::new(Self {
            ring,
            mailbox,
            watched: false,
            next_shuttle: None,
            to,
            has_shuttles,
            claims_cells,
            has_sent_long: false,
        })
    }

    /// For when the reader has been heard from.
    #[inline(always)]
    pub fn expect_reply(&mut self, warming: &mut Warming) {
        let burst = self.ring.expect_reply();
        if burst >= SHORTEST_BURST {
            std::hint::cold_path();
            warming.bursting = Some(self.to);
        }
        if !self.claims_cells || burst == 0 {
            return;
        }
        // While a long payload is written, the reader would only take the line again.
        if !std::mem::take(&mut self.has_sent_long) {
            self.ring.claim(0..1);
        }
        if burst >= SHORTEST_BURST {
            std::hint::cold_path();
            self.ring.claim(1..burst.min(OVERSHOOT));
        }
    }

    /// For when the writer is idle: the next burst will likely be as long as the one that has just gone.
    #[inline(never)]
    pub fn expect_burst(&mut self) {
        match self.ring.unanswered() {
            burst if self.claims_cells => self.ring.claim(1..burst.min(MOST_CLAIMED)),
            burst @ ..=MOST_ASKED_FOR => self.ring.expect_frames(1..burst),
            _ => {}
        }
    }

    /// A payload of more than one `shuttle` needs the first one's number.
    #[inline(always)]
    pub fn try_send(
        &mut self,
        header: Header,
        len: usize,
        shuttle: Option<u32>,
        fill: impl FnOnce(&mut [u8]),
        warming: &mut Warming,
    ) -> bool {
        self.has_sent_long |= len > ring::INLINE_CAPACITY;
        let fill = if len > ring::INLINE_CAPACITY && self.has_shuttles {
            let Err(fill) = self.ring.try_send_shuttle(header, len, shuttle, fill) else { return true };
            fill
        } else {
            fill
        };
        let has_gone = self.ring.try_send(header, len, fill);
        if has_gone {
            warming.note_sent(self.to, len);
        }
        has_gone
    }

    /// Where the next `len` bytes of a message had best ride, of which so many are `left`. If its parts follow each other,
    /// the reader's processor fetches on from one into the next, which saves a sixth of an exchange's time.
    pub fn shuttle_for_part(&mut self, len: usize, left: usize) -> Option<u32> {
        self.has_shuttles.then_some(())?;
        let (held, count) = (self.ring.memory().held_shuttles(), shuttles::count_for(len));
        let first_of_row = || held.best_row(count + shuttles::count_for(left - len));
        let first = self.next_shuttle.filter(|next| held.has_row(*next, count)).unwrap_or_else(first_of_row);
        self.next_shuttle = (len < left).then_some(first + count);
        Some(first)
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
    /// A peer that is sent bursts, and whose ring's cells are to be taken back.
    pub bursting: Option<Peer>,
}

impl Warming {
    pub const STEP: u32 = 1 << 10;
    const MOST: u32 = 64 << 10;

    #[inline(always)]
    fn note_sent(&mut self, peer: Peer, len: usize) {
        if len > ring::INLINE_CAPACITY && !tresse_layout::is_copied_unfetched(len) {
            let so_far = if self.peer == peer && self.done == 0 { self.wanted } else { 0 };
            (self.peer, self.done, self.wanted) = (peer, 0, Self::MOST.min(so_far + len as u32));
        }
    }
}
