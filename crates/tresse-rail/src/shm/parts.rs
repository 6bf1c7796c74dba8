//! Sends the frames of a long message, each in the way that the processor and the reader's distance favour.

use super::{FRAME_CAPACITY, SharedMemory, distance, idle, segment::RingMemory};
use crate::{Header, Peer, Rail};
use std::{ops::Range, sync::atomic::Ordering::Relaxed};
use tresse_layout::{Buffer, Processor};

/// The string copy gains by a long frame, but the reader cannot start before the first is written.
fn string_frame_len(message_len: usize, offset: usize) -> usize {
    let kibibytes = match message_len.div_ceil(1024) {
        ..=48 if offset == 0 => 8,
        ..=48 => 24,
        49..=128 => 32,
        _ => (offset >> 10).clamp(16, 64),
    };
    kibibytes << 10
}

impl SharedMemory {
    pub(super) fn ring_if_far(&self, to: Peer) -> Option<RingMemory> {
        self.outgoing[to.index()].as_ref().map(|it| *it.ring.memory()).filter(|memory| memory.far().load(Relaxed))
    }

    pub(super) fn send_part(&mut self, to: Peer, header: Header, data: &Buffer, range: Range<usize>) -> Option<usize> {
        let suits_string_copy = Processor::here() == Processor::LateZen && data.address().is_some();
        if suits_string_copy && self.segment.has_shuttles() && data.len() >= FRAME_CAPACITY {
            let len = range.len().min(string_frame_len(data.len(), range.start));
            let fill = |bytes: &mut [u8]| data.read(range.start, bytes);
            return (self.send_by_shuttle(to, header, len, fill) || self.try_send(to, header, len, fill))
                .then_some(len);
        }
        let len = range.len().min(self.frame_capacity());
        let has_gone = match self.ring_if_far(to).filter(|_| len == FRAME_CAPACITY) {
            Some(memory) => self.send_far(to, header, data, range.start, memory),
            None => self.try_send(to, header, len, |bytes| data.read(range.start, bytes)),
        };
        has_gone.then_some(len)
    }

    fn send_by_shuttle(&mut self, to: Peer, header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let Some(outgoing) = self.outgoing[to.index()].as_mut().filter(|outgoing| outgoing.watched) else {
            return false;
        };
        let has_gone = outgoing.ring.try_send_shuttle(header, len, fill);
        if has_gone {
            idle::wake(self.segment, outgoing.mailbox);
        }
        has_gone
    }

    /// Sends a full frame of `data`, from `start` on.
    fn send_far(&mut self, to: Peer, header: Header, data: &Buffer, start: usize, memory: RingMemory) -> bool {
        let has_gone = self.try_send(to, header, FRAME_CAPACITY, |payload| match data.address() {
            _ if distance::is_probe(memory.offset_of(payload), payload.len()) => data.read(start, payload),
            Some(_) => data.with_bytes(|bytes| distance::write_unfetched(&bytes[start..][..FRAME_CAPACITY], payload)),
            None => {
                let mut staging = [0; FRAME_CAPACITY];
                data.read(start, &mut staging);
                distance::write_unfetched(&staging, payload);
            }
        });
        // Fetching the lines would only bring them into the caches again.
        self.warming.wanted = 0;
        has_gone
    }
}
