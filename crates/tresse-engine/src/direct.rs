//! Moves an offered message once its receive is known.
//!
//! Where both buffers are contiguous and within reach, the receiver reads chunks from the front while the sender writes
//! chunks from the back. A shared counter gives out one ticket for each chunk, so the two meet wherever their speeds
//! say, and a sender that is busy elsewhere holds nothing up. Anything else is pulled through the rail as frames.

use crate::backlog::Job;
use crate::frame::{Control, Offer};
use crate::{Engine, OperationId};
use std::collections::VecDeque;
use std::ops::Range;
use tresse_rail::{Peer, Rail, Tickets};

/// Below this, two copies through the rail cost less than a system call.
const LEAST_BYTES: usize = crate::EAGER_LIMIT;
const LONGEST_CHUNK: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Copies {
    tasks: VecDeque<Task>,
    /// This rank's own offers that are still open.
    pub offers: usize,
}

enum Task {
    Accept {
        from: Peer,
        offer: Offer,
        receive: OperationId,
    },
    Read {
        from: Peer,
        offer: Offer,
        receive: OperationId,
        address: u64,
        len: usize,
    },
    Write {
        to: Peer,
        send: OperationId,
        receive: OperationId,
        address: u64,
        len: usize,
    },
    /// Comes after any `Write` for the same send, which must not outlast it.
    Release(OperationId, Option<Tickets>),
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

    pub fn release(&mut self, send: OperationId, tickets: Option<Tickets>) {
        self.tasks.push_back(Task::Release(send, tickets));
    }
}

/// The chunks of a message, which both sides work out alike. Their number is a multiple of the number of `copiers`.
fn chunks(len: usize, copiers: usize) -> impl DoubleEndedIterator<Item = Range<usize>> + ExactSizeIterator {
    let size = len.div_ceil(len.div_ceil(copiers * LONGEST_CHUNK) * copiers).next_multiple_of(4096);
    (0..len).step_by(size).map(move |start| start..len.min(start + size))
}

impl<R: Rail> Engine<R> {
    /// Programs count on one test to end the receive of any message that a rank has offered to itself, as on other MPIs.
    pub(crate) fn suits_direct_copy(&self, peer: Peer, len: usize) -> bool {
        len > LEAST_BYTES || (len > 0 && self.rail.is_self(peer))
    }
    pub(crate) fn copy_directly(&mut self) -> bool {
        let busy = !self.state.copies.is_empty();
        while let Some(task) = self.state.copies.tasks.pop_front() {
            match task {
                Task::Accept { from, offer, receive } => self.accept(from, offer, receive),
                Task::Read { from, offer, receive, address, len } => {
                    self.read_share(from, offer, receive, address, len)
                }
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
        busy
    }

    fn accept(&mut self, from: Peer, mut offer: Offer, receive: OperationId) {
        let (send, len) = (offer.send, self.state.operations[receive].pending);
        let is_direct = self.suits_direct_copy(from, len);
        let operation = &mut self.state.operations[receive];
        // In an exchange the sender has reading of its own to do, and one system call each is cheaper than two.
        offer.tickets.take_if(|_| self.state.copies.offers > 0 && len <= LONGEST_CHUNK);
        let source = offer.address.filter(|_| is_direct && self.rail.reaches(from));
        match source.and_then(|source| Some((source, self.rail.expose(from, &operation.buffer.slice(0, len))?))) {
            Some((source, address)) => {
                // Keeps the receive open until this side has done its part.
                operation.pending += 1;
                if offer.tickets.is_some() {
                    self.submit(from, Job::Control(Control::Help { send, receive, address, len }));
                }
                // Every sender is invited before the first copy starts.
                self.state.copies.tasks.push_back(Task::Read { from, offer, receive, address: source, len });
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

    fn read_share(&mut self, from: Peer, offer: Offer, receive: OperationId, address: u64, len: usize) {
        let chunks = chunks(len, if offer.tickets.is_some() { 2 } else { 1 });
        let (send, count, mut read) = (offer.send, chunks.len(), 0);
        for chunk in chunks {
            if offer.tickets.is_some_and(|tickets| self.rail.draw(Some(from), tickets) as usize >= count) {
                break;
            }
            let into = self.state.operations[receive].buffer.slice(chunk.start, chunk.len());
            if self.rail.read(from, address + chunk.start as u64, &into) {
                read += chunk.len();
            } else {
                self.submit(from, Job::Control(Control::Pull { send, receive, offset: chunk.start, len: chunk.len() }));
            }
        }
        self.submit(from, Job::Control(Control::Release { send }));
        self.state.operations.advance(receive, read + 1);
    }

    fn write_share(&mut self, to: Peer, send: OperationId, receive: OperationId, address: u64, len: usize) {
        let Some((_, Some(tickets))) = self.state.operations[send].offered.filter(|_| self.rail.reaches(to)) else {
            return;
        };
        let (count, mut written) = (chunks(len, 2).len(), 0);
        for chunk in chunks(len, 2).rev() {
            if self.rail.draw(None, tickets) as usize >= count {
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
