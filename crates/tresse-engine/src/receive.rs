//! Starting receives, and looking at messages that wait.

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
        let receive = self.state.operations.start(buffer, context, selector, Status::Received)?;
        let queues = self.state.contexts.own(context);
        if queues.unexpected.is_empty() {
            queues.posted.push(selector, receive);
        } else {
            self.match_or_post(context, selector, receive);
        }
        Ok(receive)
    }

    #[inline(never)]
    fn match_or_post(&mut self, context: ContextId, selector: Selector, receive: OperationId) {
        let queues = self.state.contexts.own(context);
        match queues.unexpected.take(selector) {
            Some(arrival) => self.state.unite(arrival, receive),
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
        self.state.unite(arrival, receive);
        Ok(receive)
    }
}

impl crate::State {
    /// Gives a message that had to wait to its receive.
    pub(crate) fn unite(&mut self, arrival: Arrival, receive: OperationId) {
        match arrival.body {
            Body::Here(body) => {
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
        let operation = &mut self.operations[receive];
        (operation.outcome.selector, operation.outcome.len) = (selector, message.len());
        operation.buffer.write(0, &message[..message.len().min(operation.buffer.len())]);
        self.operations.end(receive);
    }
}
