//! What each arriving frame sets going.

use crate::backlog::Job;
use crate::frame::{Control, Envelope, Frame, Offer};
use crate::{OperationId, Selector, State, Status};
use rustc_hash::FxHashMap;
use tresse_rail::{Header, Peer, Sink, Verdict};

/// A message that came before its receive.
pub struct Arrival {
    pub selector: Selector,
    pub(crate) from: Peer,
    pub(crate) body: Body,
}

pub(crate) enum Body {
    Here(Vec<u8>),
    Offered(Offer),
}

impl Arrival {
    pub fn size(&self) -> usize {
        match &self.body {
            Body::Here(body) => body.len(),
            Body::Offered(offer) => offer.len,
        }
    }
}

/// For each peer, the eager message of several frames that is coming in.
pub(crate) type Assemblies = FxHashMap<Peer, Assembly>;

pub(crate) enum Assembly {
    Expected(OperationId),
    /// It is matched when it is whole.
    Unexpected {
        envelope: Envelope,
        len: usize,
        body: Vec<u8>,
    },
}

impl Sink for State {
    /// A whole message for the oldest receive of its context, which has room for it in one run.
    #[inline(always)]
    fn deliver_quickly(&mut self, header: Header, payload: &[u8]) -> Option<Verdict> {
        let Envelope { context, selector } = Envelope::if_eager(header)?;
        let posted = &mut self.contexts.get(context)?.posted;
        self.operations.try_fill(posted.oldest_for(selector)?, selector, payload)?;
        Some(after_match(posted.drop_oldest()))
    }

    #[inline(never)]
    fn deliver(&mut self, from: Peer, header: Header, payload: &[u8]) -> Verdict {
        let Some(envelope) = Envelope::if_eager(header) else { return self.deliver_other(from, header, payload) };
        let Some(context) = self.contexts.get(envelope.context) else { return Verdict::Next };
        let Some(receive) = context.posted.take(envelope.selector) else { return self.keep(from, envelope, payload) };
        let verdict = after_match(context.posted.is_empty());
        self.fill(receive, envelope.selector, payload);
        verdict
    }
}

/// What follows the last match would have no receive yet, and is better left on the rail than copied aside.
#[inline(always)]
fn after_match(was_last: bool) -> Verdict {
    if was_last { Verdict::Enough } else { Verdict::Next }
}

impl State {
    fn keep(&mut self, from: Peer, envelope: Envelope, payload: &[u8]) -> Verdict {
        let Some(mut body) = self.flow.admit(from, payload.len()) else { return Verdict::Hold };
        body.extend_from_slice(payload);
        let arrival = Arrival { selector: envelope.selector, from, body: Body::Here(body) };
        self.contexts.own(envelope.context).unexpected.push(envelope.selector, arrival);
        Verdict::Next
    }

    #[inline(never)]
    fn deliver_other(&mut self, from: Peer, header: Header, payload: &[u8]) -> Verdict {
        match Frame::decode(header, payload).expect("a peer of the same release sends well-formed frames") {
            Frame::Eager(envelope) => return self.deliver(from, envelope.eager_header(), payload),
            Frame::First(envelope, len) => return self.begin_assembly(from, envelope, len, payload),
            Frame::More => return self.assemble(from, payload),
            Frame::Data { receive, offset } => {
                self.operations[receive].buffer.write(offset, payload);
                self.operations.advance(receive, payload.len());
            }
            Frame::Control(control) => self.obey(from, control),
        }
        Verdict::Next
    }

    fn begin_assembly(&mut self, from: Peer, envelope: Envelope, len: usize, payload: &[u8]) -> Verdict {
        let assembly =
            match self.contexts.get(envelope.context).and_then(|context| context.posted.take(envelope.selector)) {
                Some(receive) => {
                    let operation = &mut self.operations[receive];
                    (operation.outcome.selector, operation.outcome.len, operation.pending) =
                        (envelope.selector, len, len);
                    Assembly::Expected(receive)
                }
                None => match self.flow.admit(from, len) {
                    Some(body) => Assembly::Unexpected { envelope, len, body },
                    None => return Verdict::Hold,
                },
            };
        self.assemblies.insert(from, assembly);
        self.assemble(from, payload)
    }

    fn assemble(&mut self, from: Peer, payload: &[u8]) -> Verdict {
        let whole = match self.assemblies.get_mut(&from).expect("a first frame came before") {
            &mut Assembly::Expected(receive) => {
                let operation = &self.operations[receive];
                let (offset, whole) = (operation.outcome.len - operation.pending, operation.pending == payload.len());
                if let Some(room) = operation.buffer.len().checked_sub(offset) {
                    operation.buffer.write(offset, &payload[..payload.len().min(room)]);
                }
                self.operations.advance(receive, payload.len());
                whole
            }
            Assembly::Unexpected { len, body, .. } => {
                body.extend_from_slice(payload);
                body.len() == *len
            }
        };
        if !whole {
            return Verdict::Next;
        }
        if let Some(Assembly::Unexpected { envelope, body, .. }) = self.assemblies.remove(&from) {
            self.arrive(from, envelope, Body::Here(body));
        }
        Verdict::Enough
    }

    fn arrive(&mut self, from: Peer, envelope: Envelope, body: Body) {
        let arrival = Arrival { selector: envelope.selector, from, body };
        let Some(context) = self.contexts.get(envelope.context) else { return self.flow.discard(arrival) };
        match context.posted.take(envelope.selector) {
            Some(receive) => self.unite(arrival, receive),
            None => context.unexpected.push(envelope.selector, arrival),
        }
    }

    fn obey(&mut self, from: Peer, control: Control) {
        match control {
            Control::Offer(envelope, offer) => self.arrive(from, envelope, Body::Offered(offer)),
            Control::Withdraw(envelope, send) => {
                let is_it = |arrival: &Arrival| matches!(arrival.body, Body::Offered(offer) if offer.send == send);
                let context = self.contexts.get(envelope.context);
                if context.is_some_and(|context| context.unexpected.take_where(envelope.selector, &is_it).is_some()) {
                    self.backlog.push(from, Job::Control(Control::Withdrawn { send }));
                }
            }
            Control::Withdrawn { send } => {
                self.operations[send].outcome.status = Status::Cancelled;
                self.copies.release(send);
            }
            Control::Pull { send, receive, offset, len } => self.stream(from, send, receive, offset..offset + len),
            Control::Help { send, receive, address, len } => self.copies.help(from, send, receive, address, len),
            Control::Wrote { receive, len } => self.operations.advance(receive, len),
            Control::Release { send } => self.copies.release(send),
        }
    }

    /// Sends a range of an offered message as frames.
    pub(crate) fn stream(&mut self, to: Peer, send: OperationId, receive: OperationId, range: std::ops::Range<usize>) {
        self.operations[send].pending += 1;
        self.backlog.push(to, Job::Stream { send, receive, range });
    }
}
