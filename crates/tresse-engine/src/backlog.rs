//! What waits for room on the rail, in order for each peer.

use crate::frame::{self, Control, Envelope};
use crate::matching::find_from_both_ends;
use crate::operation::{Operation, Operations};
use crate::{Engine, OperationId};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::Range;
use tresse_layout::Buffer;
use tresse_rail::{Flow, LONGEST_POSTED_FRAME, Parcel, Peer, Rail};

/// The token of a parcel that belongs to no operation.
pub(crate) const NO_TOKEN: u32 = u32::MAX;
/// Of a message that is posted in several frames. Linux passes a little under 64 KiB of a TCP stream down as one.
const LONGEST_PART: usize = 62 << 10;

/// A range up to this long is posted as a frame, which can share its packet. Bulk data has packets of its own.
const LONGEST_FRAMED_RANGE: usize = 4 << 10;

pub(crate) enum Job {
    Control(Control),
    /// A message that goes without being asked for, of which `sent` bytes have gone.
    Eager {
        send: OperationId,
        envelope: Envelope,
        sent: usize,
    },
    /// What is left of a range that the receiver has asked for.
    Stream {
        send: OperationId,
        receive: OperationId,
        range: Range<usize>,
    },
}

#[derive(Default)]
pub(crate) struct Backlog {
    /// No queue is empty.
    queues: FxHashMap<Peer, VecDeque<Job>>,
    spare: Vec<VecDeque<Job>>,
}

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// Whether a new frame for `peer` would overtake something.
    #[inline]
    pub fn blocks(&self, peer: Peer) -> bool {
        !self.is_empty() && self.has_queue(peer)
    }

    #[cold]
    fn has_queue(&self, peer: Peer) -> bool {
        self.queues.contains_key(&peer)
    }

    pub fn push(&mut self, peer: Peer, job: Job) {
        self.queue(peer).push_back(job);
    }

    /// The caller must add to it.
    fn queue(&mut self, peer: Peer) -> &mut VecDeque<Job> {
        self.queues.entry(peer).or_insert_with(|| self.spare.pop().unwrap_or_default())
    }

    /// Takes out an eager send of which nothing has gone, and returns whether there was one.
    pub fn remove_unstarted(&mut self, to: Peer, id: OperationId) -> bool {
        let Some(queue) = self.queues.get_mut(&to) else { return false };
        let at = find_from_both_ends(queue, |job| matches!(job, Job::Eager { send, sent: 0, .. } if *send == id));
        let found = at.and_then(|at| queue.remove(at)).is_some();
        if queue.is_empty() {
            self.queues.remove(&to);
        }
        found
    }
}

impl Job {
    /// Gives all of it to a rail that schedules. The send then waits for the bytes that the rail holds.
    #[inline(never)]
    fn hand_over<R: Rail>(&self, rail: &mut R, to: Peer, operations: &mut Operations) {
        let post = |rail: &mut R, send: OperationId, operation: &mut Operation, header, body: Buffer, is_bulk| {
            operation.pending += body.len();
            let token = if body.is_empty() { NO_TOKEN } else { send.0 };
            rail.post(to, Parcel { flow: operation.outcome.context.flow(), header, body, is_bulk, token });
        };
        match *self {
            Self::Control(control) if control.flow() == Flow::CONTROL => _ = control.try_send(rail, to),
            Self::Control(control) => control.encode(|header, payload| {
                let (flow, fill) = (control.flow(), |bytes: &mut [u8]| bytes.copy_from_slice(payload));
                if !rail.try_send_quickly(to, flow, header, payload.len(), fill) {
                    let body = Buffer::from_bytes(payload).expect("there is memory for a few bytes");
                    rail.post(to, Parcel { flow, header, body, is_bulk: false, token: NO_TOKEN });
                }
            }),
            Self::Eager { send, envelope, .. } => {
                let (data, flow) = (operations[send].buffer.clone(), envelope.context.flow());
                let (header, len) = (envelope.eager_header(), data.len());
                if len > LONGEST_POSTED_FRAME {
                    let each = len.div_ceil(len.div_ceil(LONGEST_PART));
                    for start in (0..len).step_by(each) {
                        let header = if start == 0 { envelope.first_header(len) } else { frame::MORE_HEADER };
                        post(
                            rail,
                            send,
                            &mut operations[send],
                            header,
                            data.slice(start, each.min(len - start)),
                            false,
                        );
                    }
                } else if !rail.try_send_quickly(to, flow, header, len, |bytes| data.read(0, bytes)) {
                    post(rail, send, &mut operations[send], header, data, false);
                }
                operations.advance(send, 1);
            }
            Self::Stream { send, receive, ref range } => {
                let body = operations[send].buffer.slice(range.start, range.len());
                let (header, is_bulk) = (frame::data_header(receive, range.start), range.len() > LONGEST_FRAMED_RANGE);
                post(rail, send, &mut operations[send], header, body, is_bulk);
                operations.advance(send, 1);
            }
        }
    }

    /// Sends as much as there is room for, notes in `moved` if that was anything, and returns whether it was all.
    fn advance(&mut self, rail: &mut impl Rail, to: Peer, operations: &mut Operations, moved: &mut bool) -> bool {
        if rail.schedules(to) {
            self.hand_over(rail, to, operations);
            *moved = true;
            return true;
        }
        let capacity = rail.frame_capacity();
        loop {
            let (send, header, offset, end) = match self {
                Self::Control(control) => {
                    let sent = control.try_send(rail, to);
                    *moved |= sent;
                    return sent;
                }
                Self::Eager { send, envelope, sent } => {
                    let len = operations[*send].buffer.len();
                    let header = match *sent {
                        0 if len <= capacity => envelope.eager_header(),
                        0 => envelope.first_header(len),
                        _ => frame::MORE_HEADER,
                    };
                    (*send, header, sent, len)
                }
                Self::Stream { send, receive, range } => {
                    (*send, frame::data_header(*receive, range.start), &mut range.start, range.end)
                }
            };
            let Some(len) = rail.try_send_part(to, header, &operations[send].buffer, *offset..end) else {
                return false;
            };
            *moved = true;
            *offset += len;
            if *offset == end {
                operations.advance(send, 1);
                return true;
            }
        }
    }
}

impl<R: Rail> Engine<R> {
    /// Does a job at once as far as order and room allow, and queues the rest.
    pub(crate) fn submit(&mut self, to: Peer, mut job: Job) {
        // Behind this rank's own data, a request for the peer's would make the two directions of an exchange take turns.
        let is_urgent = matches!(job, Job::Control(Control::Pull { .. } | Control::Relieve { .. }));
        let must_wait = self.state.backlog.blocks(to) && !is_urgent;
        if must_wait || !job.advance(&mut self.rail, to, &mut self.state.operations, &mut false) {
            let queue = self.state.backlog.queue(to);
            if is_urgent { queue.push_front(job) } else { queue.push_back(job) }
        }
    }

    pub(crate) fn flush(&mut self) -> bool {
        let (Backlog { queues, spare }, mut moved) = (&mut self.state.backlog, false);
        queues.retain(|peer, queue| {
            while let Some(job) = queue.front_mut() {
                if !job.advance(&mut self.rail, *peer, &mut self.state.operations, &mut moved) {
                    return true;
                }
                queue.pop_front();
            }
            spare.push(std::mem::take(queue));
            false
        });
        moved
    }
}
