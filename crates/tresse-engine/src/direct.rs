//! Moves an offered message once its receive is known.
//!
//! Where both buffers are contiguous and within reach, the receiver reads chunks from the front while the sender writes
//! chunks from the back. A shared counter gives out one ticket for each chunk, so the two meet wherever their speeds
//! say, and a sender that is busy elsewhere holds nothing up. Where the rail says that such copies are slow, the
//! receiver reads only for as long as the sender is away, and the sender then draws all the tickets that are left and
//! sends their chunks as frames. Anything else is pulled through the rail as frames.

use crate::backlog::Job;
use crate::frame::{Control, Offer};
use crate::{Engine, OperationId};
use std::collections::VecDeque;
use std::ops::Range;
use tresse_rail::{Peer, Rail, Tickets};

/// Below this, two copies through the rail cost less than a system call.
const LEAST_BYTES: usize = crate::EAGER_LIMIT;
/// Each system call costs as much as copying some tens of KiB, but only chunks let the quicker side take more.
const LONGEST_CHUNK: usize = 2 << 20;
/// In an exchange, a message of up to this length is read in one go: one system call each is cheaper than two.
const LONGEST_READ_ALONE: usize = 1 << 20;
const PAGE: usize = 4096;
/// What a receiver reads at a time while it hopes to be relieved.
const STOPGAP_CHUNK: usize = 128 << 10;
/// For how many idle polls it hopes before it reads any: some tens of microseconds.
const PATIENCE: u32 = 1024;
/// Where ranks share cores, it hopes for this many rounds of progress instead, between which it gives its core away.
const CROWDED_PATIENCE: u32 = 12;

#[derive(Default)]
pub(crate) struct Copies {
    tasks: VecDeque<Task>,
    /// Put off until the next round.
    resting: Vec<Task>,
    /// This rank's own offers that are still open.
    pub offers: usize,
}

enum Task {
    Accept {
        from: Peer,
        offer: Offer,
        receive: OperationId,
    },
    Read(Reading),
    /// With how many idle polls have gone by.
    ReadUntilRelieved(Reading, Tickets, u32),
    Relieve {
        to: Peer,
        send: OperationId,
        receive: OperationId,
        len: usize,
    },
    Write {
        to: Peer,
        send: OperationId,
        receive: OperationId,
        address: u64,
        len: usize,
    },
    /// Comes after any other task for the same send, which must not outlast it.
    Release(OperationId, Option<Tickets>),
}

#[derive(Clone, Copy)]
struct Reading {
    from: Peer,
    offer: Offer,
    receive: OperationId,
    address: u64,
    len: usize,
}

impl Copies {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn accept(&mut self, from: Peer, offer: Offer, receive: OperationId) {
        self.tasks.push_back(Task::Accept { from, offer, receive });
    }

    pub fn help(&mut self, to: Peer, send: OperationId, receive: OperationId, address: u64, len: usize) {
        self.tasks.push_back(Task::Write { to, send, receive, address, len });
    }

    pub fn relieve(&mut self, to: Peer, send: OperationId, receive: OperationId, len: usize) {
        self.tasks.push_back(Task::Relieve { to, send, receive, len });
    }

    pub fn release(&mut self, send: OperationId, tickets: Option<Tickets>) {
        self.tasks.push_back(Task::Release(send, tickets));
    }
}

/// The chunks of a message, which both sides work out alike. If it `is_shared`, there are as many for each, and the reader's
/// are the longer: it starts first, and the kernel reads a tenth faster than it writes.
fn chunks(len: usize, is_shared: bool) -> impl DoubleEndedIterator<Item = Range<usize>> + ExactSizeIterator {
    let (copiers, front) = if is_shared && len > LEAST_BYTES { (2, len / 32 * 17) } else { (1, len) };
    let each = len.div_ceil(copiers * LONGEST_CHUNK);
    let border = move |index: usize| match index.checked_sub(each) {
        _ if index == each * copiers => len,
        None => front / each * index / PAGE * PAGE,
        Some(past) => (front + (len - front) / each * past) / PAGE * PAGE,
    };
    (0..each * copiers).map(move |index| border(index)..border(index + 1))
}

impl<R: Rail> Engine<R> {
    /// Programs count on one test to end the receive of any message that a rank has offered to itself, as on other MPIs.
    pub(crate) fn suits_direct_copy(&self, peer: Peer, len: usize) -> bool {
        len > LEAST_BYTES || (len > 0 && self.rail.is_self(peer))
    }

    pub(crate) fn copy_directly(&mut self) -> bool {
        let mut steps = 0;
        while let Some(task) = self.state.copies.tasks.pop_front() {
            steps += 1;
            match task {
                Task::Accept { from, offer, receive } => self.accept(from, offer, receive),
                Task::Read(reading) => self.read_share(reading),
                Task::ReadUntilRelieved(reading, tickets, polls) => self.read_until_relieved(reading, tickets, polls),
                Task::Relieve { to, send, receive, len } => self.relieve(to, send, receive, len),
                Task::Write { to, send, receive, address, len } => self.write_share(to, send, receive, address, len),
                Task::Release(send, tickets) => {
                    self.state.copies.offers -= 1;
                    if let Some(tickets) = tickets {
                        self.rail.close_tickets(tickets);
                    }
                    self.state.operations.advance(send, 1);
                }
            }
        }
        let Copies { tasks, resting, .. } = &mut self.state.copies;
        tasks.extend(resting.drain(..));
        steps > tasks.len()
    }

    fn accept(&mut self, from: Peer, mut offer: Offer, receive: OperationId) {
        let (send, len) = (offer.send, self.state.operations[receive].pending);
        let is_direct = self.suits_direct_copy(from, len);
        let operation = &mut self.state.operations[receive];
        let source = offer.source.filter(|_| is_direct && self.rail.reaches(from));
        match source.and_then(|source| Some((source, self.rail.expose(from, &operation.buffer.slice(0, len))?))) {
            Some((source, target)) => {
                // Keeps the receive open until this side has done its part.
                operation.pending += 1;
                let reading = |offer| Reading { from, offer, receive, address: source.address, len };
                let (own_offers, ends) = (self.state.copies.offers, [source, target]);
                let is_slow = self.rail.finds_slow(from, ends, len, own_offers);
                let task = if let Some(tickets) = offer.tickets.filter(|_| is_slow) {
                    self.submit(from, Job::Control(Control::Relieve { send, receive, len }));
                    Task::ReadUntilRelieved(reading(offer), tickets, 0)
                } else {
                    offer.tickets.take_if(|_| own_offers > 0 && (len <= LONGEST_READ_ALONE || target.has_slow_pages));
                    if offer.tickets.is_some() {
                        self.submit(from, Job::Control(Control::Help { send, receive, address: target.address, len }));
                    }
                    Task::Read(reading(offer))
                };
                // Every sender is invited before the first copy starts.
                self.state.copies.tasks.push_back(task);
            }
            None => {
                match len {
                    0 => self.state.operations.end(receive),
                    _ => self.submit(from, Job::Control(Control::Pull { send, receive, offset: 0, len })),
                }
                self.submit(from, Job::Control(Control::Release { send }));
            }
        }
    }

    fn read_chunk(&mut self, Reading { from, offer, receive, address, .. }: Reading, chunk: Range<usize>) {
        let (offset, len) = (chunk.start, chunk.len());
        if self.rail.read(from, address + offset as u64, &self.state.operations[receive].buffer.slice(offset, len)) {
            self.state.operations.advance(receive, len);
        } else {
            self.submit(from, Job::Control(Control::Pull { send: offer.send, receive, offset, len }));
        }
    }

    fn stop_reading(&mut self, Reading { from, offer, receive, .. }: Reading) {
        self.submit(from, Job::Control(Control::Release { send: offer.send }));
        self.state.operations.advance(receive, 1);
    }

    fn read_share(&mut self, reading: Reading) {
        let tickets = reading.offer.tickets;
        let chunks = chunks(reading.len, tickets.is_some());
        let count = chunks.len();
        for chunk in chunks {
            if tickets.is_some_and(|tickets| self.rail.draw(Some(reading.from), tickets, 1) as usize >= count) {
                break;
            }
            self.read_chunk(reading, chunk);
        }
        self.stop_reading(reading);
    }

    /// One step. A rank with a core of its own takes the next in the same round of progress, so that one test ends the
    /// receive of a sender that is away.
    fn read_until_relieved(&mut self, reading: Reading, tickets: Tickets, polls: u32) {
        let is_hoping = polls < PATIENCE;
        let start = self.rail.draw(Some(reading.from), tickets, (!is_hoping).into()) as usize * STOPGAP_CHUNK;
        if start >= reading.len {
            return self.stop_reading(reading);
        }
        if is_hoping && self.rail.is_crowded() {
            let next = Task::ReadUntilRelieved(reading, tickets, polls + PATIENCE / CROWDED_PATIENCE);
            return self.state.copies.resting.push(next);
        }
        if is_hoping {
            std::hint::spin_loop();
        } else {
            self.read_chunk(reading, start..reading.len.min(start + STOPGAP_CHUNK));
        }
        // The sender may be waiting for this rank in the same way.
        let is_idle = !(self.rail.poll(&mut self.state) | self.flush());
        self.state.copies.tasks.push_back(Task::ReadUntilRelieved(
            reading,
            tickets,
            polls + u32::from(is_idle && is_hoping),
        ));
    }

    fn relieve(&mut self, to: Peer, send: OperationId, receive: OperationId, len: usize) {
        let Some(tickets) = self.state.operations[send].tickets() else { return };
        let start = self.rail.draw(None, tickets, len.div_ceil(STOPGAP_CHUNK) as u32) as usize * STOPGAP_CHUNK;
        if start < len {
            self.state.stream(to, send, receive, start..len);
        }
    }

    fn write_share(&mut self, to: Peer, send: OperationId, receive: OperationId, address: u64, len: usize) {
        let Some(tickets) = self.state.operations[send].tickets().filter(|_| self.rail.reaches(to)) else {
            return;
        };
        let (count, mut written) = (chunks(len, true).len(), 0);
        for chunk in chunks(len, true).rev() {
            if self.rail.draw(None, tickets, 1) as usize >= count {
                break;
            }
            let from = self.state.operations[send].buffer.slice(chunk.start, chunk.len());
            if !self.rail.write(to, address + chunk.start as u64, &from) {
                self.state.stream(to, send, receive, chunk);
                break;
            }
            written += chunk.len();
        }
        if written > 0 {
            self.submit(to, Job::Control(Control::Wrote { receive, len: written }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_cover_a_message_once_and_none_is_empty() {
        let lens = (0..36).flat_map(|bits| [1 << bits, (1 << bits) + 1, (3 << bits) - 1]).chain([LEAST_BYTES + 1]);
        for (len, is_shared) in lens.flat_map(|len| [(len, false), (len, true)]) {
            let end = chunks(len, is_shared).fold(0, |end, chunk| {
                assert!(chunk.start == end && (1..2 * LONGEST_CHUNK).contains(&chunk.len()), "{chunk:?} of {len}");
                chunk.end
            });
            assert_eq!(end, len);
        }
        assert!(chunks(4 << 20, true).eq([0..2176 << 10, 2176 << 10..4 << 20]));
    }
}
