//! Starting receives, and looking at messages that wait.

use crate::backlog::Job;
use crate::frame::{Control, Envelope};
use crate::inbound::Body;
use crate::{Arrival, ContextId, Engine, OperationId, Selector, Status, TooManyOperations};
use tresse_layout::Buffer;
use tresse_rail::Rail;

impl<R: Rail> Engine<R> {
    #[inline(always)]
    pub fn receive(
        &mut self,
        context: ContextId,
        selector: Selector,
        buffer: Buffer,
    ) -> Result<OperationId, TooManyOperations> {
        let is_long = crate::goes_first(&buffer);
        let receive = self.state.operations.start(buffer, context, selector, Status::Received)?;
        if is_long {
            self.state.long_receive = Some(receive);
        }
        let queues = self.state.contexts.own(context);
        if queues.unexpected.is_empty() {
            queues.posted.push(selector, receive);
        } else {
            self.match_or_post(context, selector, receive);
        }
        Ok(receive)
    }

    /// Starts a receive, if no message waits in its context and no table has to grow.
    #[inline(always)]
    pub fn try_post(&mut self, context: ContextId, selector: Selector, buffer: Buffer) -> Option<OperationId> {
        let queues = self.state.contexts.own(context);
        let place = self.state.operations.vacancy().filter(|_| queues.unexpected.is_empty())?;
        queues.posted.try_push(selector, place.id)?;
        Some(place.start(buffer, context, selector, Status::Received))
    }

    /// Whether a receive in this context would get the next message that fits it, with nothing else to be done first.
    #[inline(always)]
    pub fn is_clear(&mut self, context: ContextId) -> bool {
        let queues = self.state.contexts.own(context);
        queues.unexpected.is_empty() && queues.posted.is_empty() && self.is_quiet()
    }

    #[inline(always)]
    pub fn has_posted(&mut self, context: ContextId) -> bool {
        !self.state.contexts.own(context).posted.is_empty()
    }

    /// Whether a receive into `buffer` will likely take several frames, as one has since this was last asked.
    #[inline(always)]
    pub fn expects_frames(&mut self, buffer: &Buffer) -> bool {
        let has_begun = &mut self.state.assemblies.has_begun;
        *has_begun && buffer.len() > self.rail.frame_capacity() && std::mem::take(has_begun)
    }

    /// Receives straight from the rail, with no operation, while [`Engine::is_clear`] holds. Returns the message's
    /// selector and length; `Some(None)` if something else has arrived, and `None` if nothing has.
    #[inline(always)]
    pub fn intercept(
        &mut self,
        context: ContextId,
        wanted: Selector,
        buffer: &Buffer,
    ) -> Option<Option<(Selector, usize)>> {
        let mut received = None;
        self.rail.offer_one(
            #[inline(always)]
            |header, payload| {
                let selector = Envelope::if_eager_in(context, header).filter(|selector| wanted.accepts(*selector));
                let fits = buffer.address().is_some() && payload.len() <= buffer.len();
                received = selector.filter(|_| fits).map(|selector| {
                    buffer.write(0, payload);
                    (selector, payload.len())
                });
                received.is_some()
            },
        )?;
        Some(received)
    }

    #[inline(never)]
    fn match_or_post(&mut self, context: ContextId, selector: Selector, receive: OperationId) {
        let queues = self.state.contexts.own(context);
        match queues.unexpected.take(selector) {
            Some(arrival) => self.unite(arrival, receive),
            None => queues.posted.push(selector, receive),
        }
    }

    /// The message that a receive with this selector would get.
    pub fn probe(&mut self, context: ContextId, selector: Selector) -> Option<&Arrival> {
        self.state.contexts.own(context).unexpected.peek(selector)
    }

    /// Takes that message out of matching, for [`Engine::receive_claimed`].
    pub fn claim(&mut self, context: ContextId, selector: Selector) -> Option<Arrival> {
        self.state.contexts.own(context).unexpected.take(selector)
    }

    pub fn receive_claimed(
        &mut self,
        context: ContextId,
        arrival: Arrival,
        buffer: Buffer,
    ) -> Result<OperationId, TooManyOperations> {
        let receive = self.state.operations.start(buffer, context, arrival.selector, Status::Received)?;
        self.unite(arrival, receive);
        Ok(receive)
    }

    fn unite(&mut self, arrival: Arrival, receive: OperationId) {
        let owes_release = matches!(arrival.body, Body::Enclosed(..));
        self.state.unite(arrival, receive);
        // The receive has ended, so there may be no more progress for a long time.
        if owes_release {
            self.flush();
            self.rail.flush();
        }
    }
}

impl crate::State {
    /// Gives a message that had to wait to its receive.
    pub(crate) fn unite(&mut self, arrival: Arrival, receive: OperationId) {
        if let Body::Enclosed(_, send) = arrival.body {
            self.backlog.push(arrival.from, Job::Control(Control::Release { send }));
        }
        match arrival.body {
            Body::Here(body) | Body::Enclosed(body, _) => {
                self.fill(receive, arrival.selector, &body);
                self.flow.recycle(arrival.from, body);
            }
            Body::Offered(offer) => {
                let operation = &mut self.operations[receive];
                (operation.outcome.selector, operation.outcome.len) = (arrival.selector, offer.len);
                operation.pending = offer.len.min(operation.buffer.len());
                self.copies.accept(arrival.from, offer, receive);
            }
        }
    }

    /// Ends a receive with a whole message.
    #[inline(always)]
    pub(crate) fn fill(&mut self, receive: OperationId, selector: Selector, message: &[u8]) {
        self.operations.end_with(
            receive,
            #[inline(always)]
            |operation| {
                (operation.outcome.selector, operation.outcome.len) = (selector, message.len());
                operation.buffer.write(0, &message[..message.len().min(operation.buffer.len())]);
            },
        );
    }
}
