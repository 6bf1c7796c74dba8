//! What each arriving frame sets going.

use crate::backlog::{Job, NO_TOKEN};
use crate::frame::{Control, Envelope, Frame, MORE_HEADER, OFFER_LEN, Offer};
use crate::operation::{Operation, Operations};
use crate::{ContextId, OperationId, Selector, State, Status};
use tresse_layout::{Buffer, append, outgrows_caches};
use tresse_rail::{Header, Peer, Run, Sink, Verdict};

/// A message that came before its receive.
pub struct Arrival {
    pub selector: Selector,
    pub(crate) from: Peer,
    pub(crate) body: Body,
}

pub(crate) enum Body {
    Here(Vec<u8>),
    Offered(Offer),
    /// It is here, and this send waits to hear that it is received.
    Enclosed(Vec<u8>, OperationId),
}

impl Arrival {
    pub fn size(&self) -> usize {
        match &self.body {
            Body::Here(body) | Body::Enclosed(body, _) => body.len(),
            Body::Offered(offer) => offer.len,
        }
    }

    fn waiting_send(&self) -> Option<OperationId> {
        match self.body {
            Body::Here(_) => None,
            Body::Offered(Offer { send, .. }) | Body::Enclosed(_, send) => Some(send),
        }
    }
}

impl Sink for State {
    /// Whole messages for the oldest receives of one context, which is looked up once for all.
    #[inline(always)]
    fn deliver_run(&mut self, first: Header, run: impl Run) -> Option<Verdict> {
        let context = Envelope::if_eager(first)?.context;
        let posted = &mut self.contexts.get(context)?.posted;
        let taken = fill_in_order(&mut self.operations, context, posted.in_order(), run);
        posted.drop_oldest(taken);
        (taken > 0).then(|| after_match(posted.is_empty()))
    }

    #[inline(never)]
    fn deliver(&mut self, from: Peer, header: Header, payload: &[u8]) -> Verdict {
        let Some(envelope) = Envelope::if_eager(header) else {
            return if header == MORE_HEADER {
                self.assemble(from, payload)
            } else {
                self.deliver_other(from, header, payload)
            };
        };
        let Some(context) = self.contexts.get(envelope.context) else { return Verdict::Next };
        let Some(receive) = context.posted.take(envelope.selector) else { return self.keep(from, envelope, payload) };
        let verdict = after_match(context.posted.is_empty());
        self.fill(receive, envelope.selector, payload);
        verdict
    }

    fn place(&mut self, header: Header, offset: usize, len: usize) -> Option<Buffer> {
        let Frame::Data { receive, offset: start } = Frame::decode(header, &[])? else { return None };
        let start = start.checked_add(offset)?;
        self.awaiting(receive, start, len).map(|operation| operation.buffer.slice(start, len))
    }

    fn placed(&mut self, header: Header, len: usize) {
        self.operations.advance(OperationId(header[1]), len);
    }

    fn sent(&mut self, token: u32, len: usize) {
        if token != NO_TOKEN {
            self.operations.advance(OperationId(token), len);
        }
    }
}

/// A function of its own, so that the loop has all the registers.
#[inline(never)]
fn fill_in_order(
    operations: &mut Operations,
    context: ContextId,
    receives: &[(Selector, OperationId)],
    run: impl Run,
) -> usize {
    run.offer(
        receives,
        #[inline(always)]
        |&(wanted, receive), header, payload| {
            let selector = Envelope::if_eager_in(context, header).filter(|selector| wanted.accepts(*selector));
            selector.and_then(|selector| operations.try_fill(receive, selector, payload)).is_some()
        },
    )
}

/// What follows the last match would have no receive yet, and is better left on the rail than copied aside.
#[inline(always)]
fn after_match(was_last: bool) -> Verdict {
    if was_last { Verdict::Enough } else { Verdict::Next }
}

impl State {
    /// The receive, if it awaits `len` bytes from `start` on. One that is not matched yet has no length.
    fn awaiting(&self, receive: OperationId, start: usize, len: usize) -> Option<&Operation> {
        let (operation, end) = (self.operations.active(receive, Status::Received)?, start.checked_add(len)?);
        (len <= operation.pending && end <= operation.buffer.len().min(operation.outcome.len)).then_some(operation)
    }

    fn keep(&mut self, from: Peer, envelope: Envelope, payload: &[u8]) -> Verdict {
        let Some(mut body) = self.flow.admit(from, payload.len()) else { return Verdict::Hold };
        append(&mut body, payload);
        let arrival = Arrival { selector: envelope.selector, from, body: Body::Here(body) };
        self.contexts.own(envelope.context).unexpected.push(envelope.selector, arrival);
        Verdict::Next
    }

    fn take_enclosed(&mut self, from: Peer, envelope: Envelope, offer: Offer, message: &[u8]) -> Verdict {
        let Some(context) = self.contexts.get(envelope.context) else { return Verdict::Next };
        if let Some(receive) = context.posted.take(envelope.selector) {
            let verdict = after_match(context.posted.is_empty());
            self.fill(receive, envelope.selector, message);
            self.backlog.push(from, Job::Control(Control::Release { send: offer.send }));
            return verdict;
        }
        let body = self.flow.admit_optional(from, message.len()).map_or(Body::Offered(offer), |mut body| {
            append(&mut body, message);
            Body::Enclosed(body, offer.send)
        });
        context.unexpected.push(envelope.selector, Arrival { selector: envelope.selector, from, body });
        Verdict::Next
    }

    #[inline(never)]
    fn deliver_other(&mut self, from: Peer, header: Header, payload: &[u8]) -> Verdict {
        match Frame::decode(header, payload) {
            Some(Frame::Eager(envelope)) => return self.deliver(from, envelope.eager_header(), payload),
            Some(Frame::First(envelope, len)) => return self.begin_assembly(from, envelope, len, payload),
            Some(Frame::More) => return self.assemble(from, payload),
            Some(Frame::Enclosing(envelope, offer)) => {
                return self.take_enclosed(from, envelope, offer, &payload[OFFER_LEN..]);
            }
            Some(Frame::Data { receive, offset }) => {
                let Some(operation) = self.awaiting(receive, offset, payload.len()) else { return Verdict::Malformed };
                match outgrows_caches(operation.outcome.len) {
                    true => operation.buffer.write_past_caches(offset, payload),
                    false => operation.buffer.write(offset, payload),
                }
                self.placed(header, payload.len());
            }
            Some(Frame::Control(control)) if self.makes_sense(from, control) => self.obey(from, control),
            _ => return Verdict::Malformed,
        }
        Verdict::Next
    }

    pub(crate) fn arrive(&mut self, from: Peer, envelope: Envelope, body: Body) {
        let arrival = Arrival { selector: envelope.selector, from, body };
        let Some(context) = self.contexts.get(envelope.context) else { return self.flow.discard(arrival) };
        match context.posted.take(envelope.selector) {
            Some(receive) => self.unite(arrival, receive),
            None => context.unexpected.push(envelope.selector, arrival),
        }
    }

    /// Whether the operation and the range that a peer names exist.
    fn makes_sense(&self, from: Peer, control: Control) -> bool {
        let offered = |send| {
            let operation = self.operations.active(send, Status::Sent)?;
            operation.offered.filter(|_| operation.to == from).map(|_| operation.buffer.len())
        };
        match control {
            Control::Offer(..) | Control::Withdraw(..) => true,
            Control::Withdrawn { send } | Control::Release { send } => offered(send).is_some(),
            Control::Pull { send, offset, len, .. } => {
                offered(send).zip(offset.checked_add(len)).is_some_and(|(whole, end)| len > 0 && end <= whole)
            }
            Control::Help { send, len, .. } | Control::Relieve { send, len, .. } => {
                offered(send).is_some_and(|whole| len <= whole)
            }
            Control::Wrote { receive, len } => self
                .operations
                .active(receive, Status::Received)
                .is_some_and(|it| len <= it.pending.min(it.outcome.len)),
        }
    }

    fn obey(&mut self, from: Peer, control: Control) {
        match control {
            Control::Offer(envelope, offer) => self.arrive(from, envelope, Body::Offered(offer)),
            Control::Withdraw(envelope, send) => {
                let is_it = |arrival: &Arrival| arrival.waiting_send() == Some(send);
                let context = self.contexts.get(envelope.context);
                if let Some(arrival) = context.and_then(|it| it.unexpected.withdraw(envelope.selector, is_it)) {
                    self.flow.discard(arrival);
                    self.backlog.push(from, Job::Control(Control::Withdrawn { send }));
                }
            }
            Control::Withdrawn { send } => {
                self.operations[send].outcome.status = Status::Cancelled;
                self.release(send);
            }
            Control::Pull { send, receive, offset, len } => self.stream(from, send, receive, offset..offset + len),
            Control::Help { send, receive, address, len } => self.copies.help(from, send, receive, address, len),
            Control::Relieve { send, receive, len } => self.copies.relieve(from, send, receive, len),
            Control::Wrote { receive, len } => self.operations.advance(receive, len),
            Control::Release { send } => self.release(send),
        }
    }

    fn release(&mut self, send: OperationId) {
        self.copies.release(send, self.operations[send].offered.take().and_then(|offered| offered.tickets));
    }

    /// Sends a range of an offered message as frames.
    pub(crate) fn stream(&mut self, to: Peer, send: OperationId, receive: OperationId, range: std::ops::Range<usize>) {
        self.operations[send].pending += 1;
        self.backlog.push(to, Job::Stream { send, receive, range });
    }
}
