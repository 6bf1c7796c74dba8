//! Starting and cancelling sends.

use crate::backlog::{Job, NO_TOKEN};
use crate::frame::{Control, Envelope, OFFER_LEN, Offer};
use crate::operation::Offered;
use crate::{ContextId, Engine, OperationId, Outcome, Selector, Status, TooManyOperations};
use tresse_layout::Buffer;
use tresse_rail::{LONGEST_POSTED_FRAME, LONGEST_UNASKED, Parcel, Peer, Rail};

/// A standard send of up to this many bytes does not wait for its receive.
pub const EAGER_LIMIT: usize = 48 << 10;
/// Nor does one of up to this many, where the rail says that frames are quicker.
const FRAMES_LIMIT: usize = 128 << 10;
/// Where the rail finds offers dear, a few may be this long.
const LONG_FRAMES_LIMIT: usize = 256 << 10;
/// With more offers open, the time of one round trip matters less than the memory that copies would take on the rail.
const MOST_POSTED_COPIES: usize = 16;
/// A copy that is no longer takes less than its offer's own records do.
const LONGEST_FREE_COPY: usize = 256;

/// A context of a peer.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    pub peer: Peer,
    pub context: ContextId,
}

impl<R: Rail> Engine<R> {
    /// Sends a message of one frame if it can go at once. It then needs no operation.
    #[inline(always)]
    pub fn try_send(&mut self, to: Destination, selector: Selector, buffer: &Buffer) -> bool {
        let header = Envelope { context: to.context, selector }.eager_header();
        (buffer.len() <= 64 || buffer.len() < self.rail.frame_capacity())
            && self.state.backlog.is_empty()
            && self.rail.try_send_quickly(
                to.peer,
                to.context.flow(),
                header,
                buffer.len(),
                #[inline(always)]
                |bytes| buffer.read(0, bytes),
            )
    }

    /// As `try_send`, for callers that count instructions. It refuses more.
    #[inline(always)]
    pub fn try_send_short(&mut self, to: Destination, selector: Selector, buffer: &Buffer) -> bool {
        let header = Envelope { context: to.context, selector }.eager_header();
        self.state.backlog.is_empty() && self.rail.try_send_short(to.peer, header, buffer)
    }

    /// Starts a send. A synchronous one ends only once its receive has started.
    pub fn send(
        &mut self,
        to: Destination,
        selector: Selector,
        buffer: Buffer,
        synchronous: bool,
    ) -> Result<OperationId, TooManyOperations> {
        let (envelope, len) = (Envelope { context: to.context, selector }, buffer.len());
        let is_exchange =
            self.state.long_receive.is_some_and(|id| self.state.operations.active(id, Status::Received).is_some());
        let send = self.state.operations.start(buffer, to.context, selector, Status::Sent)?;
        let operation = &mut self.state.operations[send];
        (operation.pending, operation.to, operation.offered) = (1, to.peer, None);
        let is_long_to_self = len >= self.rail.frame_capacity() && self.rail.is_self(to.peer);
        if is_long_to_self && self.try_fill_own_receive(to.peer, envelope, send) {
            return Ok(send);
        }
        let is_direct = self.suits_direct_copy(to.peer, len);
        let is_scheduled = self.rail.schedules(to.peer);
        let is_long = match is_scheduled {
            true if len <= LONGEST_POSTED_FRAME => false,
            true => {
                // In an exchange, no core is free for the copies that going unasked takes.
                len > LONGEST_UNASKED >> u32::from(is_exchange)
                    || self.state.backlog.blocks(to.peer)
                    || !self.rail.takes_unasked(to.peer, len)
            }
            false if len <= EAGER_LIMIT => false,
            false if len > LONG_FRAMES_LIMIT || !self.rail.prefers_frames(to.peer, is_exchange) => true,
            false => len > FRAMES_LIMIT && !(self.rail.finds_offers_dear() && self.state.flow.admits_long_eager_send()),
        };
        let job = if synchronous || is_long {
            let operation = &mut self.state.operations[send];
            let source = (is_direct && !is_scheduled).then(|| self.rail.expose(to.peer, &operation.buffer)).flatten();
            let tickets = source.and_then(|_| self.rail.open_tickets());
            operation.offered = Some(Offered { tickets });
            self.state.copies.offers += 1;
            let offer = Control::Offer(envelope, Offer { send, len, source, tickets });
            if source.is_none() && self.try_enclose(to, offer, send) {
                return Ok(send);
            }
            Job::Control(offer)
        } else {
            Job::Eager { send, envelope, sent: 0 }
        };
        self.submit(to.peer, job);
        Ok(send)
    }

    /// Ends a rank's send to itself with one copy, if its receive is posted and no earlier message could claim that.
    fn try_fill_own_receive(&mut self, me: Peer, envelope: Envelope, send: OperationId) -> bool {
        let is_next = !self.state.backlog.blocks(me) && !self.rail.has_own_frames();
        let context = self.state.contexts.get(envelope.context).filter(|_| is_next);
        let Some(receive) = context.and_then(|context| context.posted.take(envelope.selector)) else { return false };
        let message = self.state.operations[send].buffer.clone();
        self.state.operations.end_with(receive, |operation| {
            (operation.outcome.selector, operation.outcome.len) = (envelope.selector, message.len());
            operation.buffer.copy_from(&message.slice(0, message.len().min(operation.buffer.len())));
        });
        self.state.operations.end(send);
        self.rail.wake_self();
        true
    }

    /// Sends an offer with a copy of its message, which saves the receiver a round trip, if one frame can take both now.
    fn try_enclose(&mut self, to: Destination, offer: Control, send: OperationId) -> bool {
        let (buffer, flow) = (&self.state.operations[send].buffer, to.context.flow());
        let len = OFFER_LEN + buffer.len();
        let enclose = |header, words: &[u8]| {
            let fill = |bytes: &mut [u8]| {
                bytes[..OFFER_LEN].copy_from_slice(words);
                buffer.read(0, &mut bytes[OFFER_LEN..]);
            };
            let is_short = len < self.rail.frame_capacity();
            if !self.rail.schedules(to.peer) {
                return is_short && self.rail.try_send(to.peer, header, len, fill);
            }
            if is_short && self.rail.try_send_quickly(to.peer, flow, header, len, fill) {
                return true;
            }
            let may_post = len <= LONGEST_FREE_COPY || self.state.copies.offers <= MOST_POSTED_COPIES;
            let Some(Ok(body)) = may_post.then(|| Buffer::scratch(len)) else { return false };
            body.write(0, words);
            body.slice(OFFER_LEN, buffer.len()).copy_from(buffer);
            self.rail.post(to.peer, Parcel { flow, header, body, is_bulk: false, token: NO_TOKEN });
            true
        };
        len <= LONGEST_POSTED_FRAME && self.state.backlog.is_empty() && offer.encode(enclose)
    }

    /// Tries to cancel an operation. It still has to end, as cancelled or as it would have.
    pub fn cancel(&mut self, id: OperationId) {
        if !matches!(self.outcome(id), Ok(None)) {
            return;
        }
        let operation = &mut self.state.operations[id];
        let (to, Outcome { context, selector, .. }) = (operation.to, operation.outcome);
        let envelope = Envelope { context, selector };
        let cancelled = match (operation.outcome.status, operation.offered) {
            (Status::Received, _) => self
                .state
                .contexts
                .get(envelope.context)
                .is_some_and(|context| context.posted.cancel(envelope.selector, id)),
            (_, Some(_)) => return self.submit(to, Job::Control(Control::Withdraw(envelope, id))),
            (_, None) => self.state.backlog.remove_unstarted(to, id),
        };
        if cancelled {
            self.state.operations[id].outcome.status = Status::Cancelled;
            self.state.operations.end(id);
        }
    }
}

/// Whether a receive is posted before the sends of its exchange. A short send starts soonest if it goes first, but a long
/// one chooses its way better if it knows of the exchange.
#[inline]
pub fn goes_first(receive: &Buffer) -> bool {
    receive.len() > EAGER_LIMIT
}
