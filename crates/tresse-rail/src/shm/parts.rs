//! Sends the frames of a long message, each in the way that the processor and the reader's distance favour.

use super::{FRAME_CAPACITY, SharedMemory, distance, segment::RingMemory};
use crate::{Header, Peer, Rail};
use std::{ops::Range, sync::atomic::Ordering::Relaxed};
use tresse_layout::{Buffer, Processor, is_copied_unfetched};

/// From this message of a burst on, the reader is still busy with earlier ones, and a short first frame would gain nothing.
const SHORTEST_BURST: u32 = 3;

/// A long frame is copied faster, but the reader cannot start before the first is written.
fn long_frame_len(message_len: usize, offset: usize) -> usize {
    let kibibytes = match message_len.div_ceil(1024) {
        ..=48 if offset == 0 => 8,
        ..=48 => 12,
        49..=128 => 32,
        _ => (offset >> 10).clamp(16, 64),
    };
    kibibytes << 10
}

/// Frames nearly fill their shuttles, since the reader's processor fetches on into any gap.
///
/// They start on a page, and long blocks from `malloc` just past one. Zen 5 takes a third longer to copy to a target that is 1 to
/// 63 bytes ahead of its source within a page, so the first frame is a little short, and the last makes up for it.
fn late_zen_frame_len(message_len: usize, offset: usize, is_in_burst: bool) -> usize {
    const SHIFT: usize = 128;
    let usual = match offset {
        _ if is_in_burst => 32 << 10,
        0 => return FRAME_CAPACITY - SHIFT,
        1..0x10000 => 16 << 10,
        _ => 32 << 10,
    };
    match offset {
        _ if message_len - offset <= usual + SHIFT => usual + SHIFT,
        0 => usual - SHIFT,
        _ => usual,
    }
}

impl SharedMemory {
    fn ring_to(&self, to: Peer) -> Option<RingMemory> {
        self.outgoing[to.index()].as_ref().map(|outgoing| *outgoing.ring.memory())
    }

    pub(super) fn ring_if_far(&self, to: Peer) -> Option<RingMemory> {
        self.ring_to(to).filter(|memory| memory.far().load(Relaxed))
    }

    /// The ring, if a payload of `len` bytes that lands in it is best written without fetching its lines.
    fn ring_to_leave_unfetched(&self, to: Peer, data: &Buffer, len: usize) -> Option<RingMemory> {
        match Processor::here() {
            // Packing straight into a far ring takes over twice as long, and the detour costs a near one little.
            Processor::LateZen => self.ring_to(to).filter(|_| data.address().is_none() && is_copied_unfetched(len)),
            _ => self.ring_if_far(to).filter(|_| len >= FRAME_CAPACITY),
        }
    }

    fn part_len(&mut self, data: &Buffer, range: &Range<usize>) -> usize {
        let len = match Processor::here() {
            _ if range.len() <= FRAME_CAPACITY || !self.segment.has_shuttles() => self.frame_capacity(),
            Processor::LateZen => {
                self.burst_len = self.burst_len.saturating_add(u32::from(range.start == 0));
                late_zen_frame_len(data.len(), range.start, self.burst_len >= SHORTEST_BURST)
            }
            _ if data.address().is_some() => long_frame_len(data.len(), range.start),
            _ => FRAME_CAPACITY,
        };
        len.min(self.segment.longest_frame()).min(range.len())
    }

    pub(super) fn send_part(&mut self, to: Peer, header: Header, data: &Buffer, range: Range<usize>) -> Option<usize> {
        let len = self.part_len(data, &range);
        let shuttle = self.outgoing[to.index()].as_mut().and_then(|it| it.shuttle_for_part(len, range.len()));
        let unfetched_ring = self.ring_to_leave_unfetched(to, data, len);
        let mut is_past_caches = false;
        let has_gone = self.send_frame(to, header, len, shuttle, |payload| {
            match unfetched_ring.and_then(|memory| memory.offset_of(payload)) {
                Some(at) => {
                    distance::fill_unfetched(data, range.start, payload, at);
                    is_past_caches = true
                }
                None => data.read(range.start, payload),
            }
        });
        if is_past_caches {
            // Fetching the next lines would only bring them into the caches again.
            self.warming.wanted = 0;
        }
        has_gone.then_some(len)
    }
}
