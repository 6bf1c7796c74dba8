//! Matching, protocols and flow control, over any [`Rail`]. It makes no system call and reads no clock.
//!
//! Read [`Engine`] first, then `frame.rs`, which lists what engines say to each other. A short message goes out
//! at once (*eager*). A long or synchronous one is offered, and moves when its receive is known (*rendezvous*),
//! unless the offer encloses it. Communicators, ranks and waiting belong to the layer above.

mod assembly;
mod backlog;
mod context;
mod direct;
mod flow;
mod frame;
mod inbound;
mod matching;
mod operation;
mod receive;
mod send;

pub use context::ContextId;
pub use inbound::Arrival;
pub use matching::{ANY, Selector};
pub use operation::{MAX_OPERATIONS, OperationId, Outcome, Status, TooManyOperations};
pub use send::{Destination, EAGER_LIMIT, goes_first};
pub use tresse_rail::Peer;

use tresse_rail::Rail;

pub struct Engine<R> {
    rail: R,
    state: State,
}

/// All but the rail, so that it can take frames while the rail is polled.
struct State {
    operations: operation::Operations,
    contexts: context::Contexts,
    flow: flow::Flow,
    backlog: backlog::Backlog,
    assemblies: assembly::Assemblies,
    copies: direct::Copies,
    /// The latest receive with room for more than an eager message. While it waits, a send is half of an exchange.
    long_receive: Option<OperationId>,
}

impl<R: Rail> Engine<R> {
    pub fn new(rail: R) -> Self {
        let state = State {
            operations: Default::default(),
            contexts: Default::default(),
            flow: flow::Flow::new(),
            backlog: Default::default(),
            assemblies: Default::default(),
            copies: Default::default(),
            long_receive: None,
        };
        Self { rail, state }
    }

    #[inline]
    pub fn rail(&mut self) -> &mut R {
        &mut self.rail
    }

    /// How many sends and receives have not ended.
    pub fn operations_under_way(&self) -> usize {
        self.state.operations.under_way()
    }

    /// The sends and receives that have not ended, each send with the peer that it goes to.
    pub fn pending(&self) -> impl Iterator<Item = (OperationId, &Outcome, Option<Peer>)> {
        self.state.operations.pending()
    }

    /// The messages that wait for a receive.
    pub fn unclaimed(&self) -> impl Iterator<Item = (ContextId, &Arrival)> {
        self.state.contexts.unclaimed()
    }

    /// Moves everything that can move now, and returns whether anything did.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        self.state.flow.begin_poll();
        let arrived = self.rail.poll(&mut self.state);
        if self.is_quiet() { arrived } else { self.work() | arrived }
    }

    /// Whether nothing waits to be sent or copied.
    #[inline]
    pub fn is_quiet(&self) -> bool {
        self.state.backlog.is_empty() && self.state.copies.is_empty()
    }

    /// Whether [`Engine::progress`] would do nothing.
    #[inline(always)]
    pub fn is_still(&self) -> bool {
        self.rail.is_still() && self.is_quiet()
    }

    #[inline(never)]
    fn work(&mut self) -> bool {
        let copied = self.copy_directly();
        let moved = self.flush() | copied;
        self.rail.flush();
        moved
    }

    /// How an operation ended, if it has. `Err` if no such operation exists.
    #[inline]
    pub fn outcome(&self, id: OperationId) -> Result<Option<&Outcome>, UnknownOperation> {
        self.state.operations.outcome(id).ok_or(UnknownOperation)
    }

    /// Forgets an operation that has ended, if `wanted` says so, and returns whether it did.
    #[inline(always)]
    pub fn take_if(&mut self, id: OperationId, wanted: impl FnOnce(&Outcome) -> bool) -> bool {
        self.state.operations.take_if(id, wanted)
    }

    /// Has [`Engine::take_ending`] name an operation once it has ended. Returns `false` if it has already.
    pub fn watch(&mut self, id: OperationId) -> bool {
        self.state.operations.watch(id)
    }

    #[inline]
    pub fn take_ending(&mut self) -> Option<OperationId> {
        self.state.operations.endings.pop_front()
    }

    #[inline]
    pub fn has_endings(&self) -> bool {
        !self.state.operations.endings.is_empty()
    }

    /// Gives up an operation's identity. One that has not ended goes on, and is forgotten when it does.
    #[inline]
    pub fn release(&mut self, id: OperationId) {
        self.state.operations.release(id);
    }

    pub fn open_context(&mut self) -> Option<ContextId> {
        self.state.contexts.open()
    }

    /// Ends a context and its lanes, once the receives that wait in it are matched.
    pub fn close_context(&mut self, context: ContextId) {
        self.state.contexts.close(context, &mut self.state.flow);
    }

    /// Whether the last poll left a peer waiting because too much of what it sent is still unclaimed.
    #[inline]
    pub fn is_holding_back(&self) -> bool {
        self.state.flow.is_holding_back()
    }

    /// Whether the allowance is used up, and some peer has had to wait since it was last set.
    #[inline]
    pub fn has_held_back_any(&self) -> bool {
        self.state.flow.has_held_back_any()
    }

    /// Whether `peer` is one of those.
    pub fn has_held_back(&self, peer: Peer) -> bool {
        self.state.flow.has_held_back(peer)
    }

    /// If it is a receive that is under way, names its source, and has room for several frames.
    #[inline]
    pub fn source_of_long_receive(&self, id: OperationId) -> Option<u32> {
        let receive = self.state.operations.active(id, Status::Received)?;
        let is_long = receive.buffer.len() > self.rail.frame_capacity();
        Some(receive.outcome.selector.source).filter(|source| is_long && *source != ANY)
    }

    /// While there is such a `source`, a message of several frames from any other is left on the rail if it has no receive.
    pub fn favor(&mut self, source: Option<u32>) {
        self.state.assemblies.favorite = source;
    }

    /// How many bytes of unclaimed messages are taken in before senders are held back.
    pub fn allowance(&self) -> usize {
        self.state.flow.allowance()
    }

    /// The allowance falls back by itself when the messages have been claimed.
    pub fn set_allowance(&mut self, bytes: usize) {
        self.state.flow.set_allowance(bytes);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnknownOperation;
