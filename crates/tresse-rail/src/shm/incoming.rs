//! The reading end of a ring.

use super::ring::Consumer;
use super::segment::{RingMemory, Segment};
use super::{FRAME_CAPACITY, distance, idle};
use crate::{Header, Peer, Sink, Verdict};

/// Frames taken from one ring before the next has its turn.
const FRAMES_PER_TURN: usize = 64;

pub(super) struct Incoming {
    pub ring: Consumer<RingMemory>,
    pub from: Peer,
    /// Among the watched rings, which form a circle, the next one's index.
    pub next: usize,
    pub distance: distance::Distance,
}

pub(super) struct Turn {
    pub taken: bool,
    pub emptied: bool,
}

impl Incoming {
    #[inline(always)]
    pub fn take_turn(&mut self, segment: Segment, sink: &mut impl Sink) -> Turn {
        if !self.ring.has_frame() {
            return Turn { taken: false, emptied: true };
        }
        let last = self.take_short(sink);
        let mut turn = Turn { taken: last.is_some(), emptied: false };
        if last != Some(Verdict::Enough) {
            self.take_any(sink, &mut turn);
        }
        if turn.taken && self.ring.return_room() {
            idle::wake(segment, segment.mailbox(self.from));
        }
        turn
    }

    /// Offers the next frame, if there is one.
    #[inline(always)]
    pub fn receive(&mut self, deliver: impl FnOnce(Header, &[u8]) -> Verdict) -> Option<Verdict> {
        let Self { ring, distance, .. } = self;
        ring.receive(
            #[inline(always)]
            |memory, header, payload| {
                if payload.len() >= FRAME_CAPACITY && distance::is_probe(memory.offset_of(payload), payload.len()) {
                    distance.time_probe(memory.far(), payload);
                }
                deliver(header, payload)
            },
        )
    }

    #[inline(never)]
    fn take_short(&mut self, sink: &mut impl Sink) -> Option<Verdict> {
        sink.deliver_run(self.ring.next_header()?, &mut self.ring)
    }

    #[inline(never)]
    fn take_any(&mut self, sink: &mut impl Sink, turn: &mut Turn) {
        for _ in 0..FRAMES_PER_TURN {
            let from = self.from;
            let verdict = self.receive(|header, payload| sink.deliver(from, header, payload));
            assert!(verdict != Some(Verdict::Malformed), "shared memory holds a frame that makes no sense");
            turn.emptied = verdict.is_none();
            turn.taken |= matches!(verdict, Some(Verdict::Next | Verdict::Enough));
            if verdict != Some(Verdict::Next) {
                break;
            }
        }
    }
}
