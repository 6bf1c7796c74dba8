//! Puts together an eager message that comes in several frames.

use crate::frame::Envelope;
use crate::inbound::Body;
use crate::{OperationId, State};
use rustc_hash::FxHashMap;
use tresse_rail::{Peer, Verdict};

/// For each peer, the eager message of several frames that is coming in.
#[derive(Default)]
pub(crate) struct Assemblies {
    /// There is seldom more than one.
    first: Option<(Peer, Assembly)>,
    others: FxHashMap<Peer, Assembly>,
    /// One has begun since this was last cleared.
    pub has_begun: bool,
    /// The only source whose unexpected messages are taken in, if not all are.
    pub favorite: Option<u32>,
}

impl Assemblies {
    #[inline]
    fn begin(&mut self, from: Peer, assembly: Assembly) {
        self.has_begun = true;
        match self.first {
            None => self.first = Some((from, assembly)),
            Some(_) => drop(self.others.insert(from, assembly)),
        }
    }

    fn puts_off(&self, envelope: Envelope) -> bool {
        self.favorite.is_some_and(|source| source != envelope.selector.source)
    }

    #[inline]
    fn of(&mut self, from: Peer) -> Option<&mut Assembly> {
        match &mut self.first {
            Some((peer, assembly)) if *peer == from => Some(assembly),
            _ => self.others.get_mut(&from),
        }
    }

    #[inline]
    fn end(&mut self, from: Peer) -> Option<Assembly> {
        self.first
            .take_if(|(peer, _)| *peer == from)
            .map(|(_, assembly)| assembly)
            .or_else(|| self.others.remove(&from))
    }
}

enum Assembly {
    Expected(OperationId),
    /// It is matched when it is whole.
    Unexpected {
        envelope: Envelope,
        len: usize,
        body: Vec<u8>,
    },
}

impl State {
    #[inline]
    pub(crate) fn begin_assembly(&mut self, from: Peer, envelope: Envelope, len: usize, payload: &[u8]) -> Verdict {
        if self.assemblies.of(from).is_some() {
            return Verdict::Malformed;
        }
        let assembly =
            match self.contexts.get(envelope.context).and_then(|context| context.posted.take(envelope.selector)) {
                Some(receive) => {
                    let operation = &mut self.operations[receive];
                    (operation.outcome.selector, operation.outcome.len, operation.pending) =
                        (envelope.selector, len, len);
                    Assembly::Expected(receive)
                }
                None if self.assemblies.puts_off(envelope) => return Verdict::Hold,
                None => match self.flow.admit(from, len) {
                    Some(body) => Assembly::Unexpected { envelope, len, body },
                    None => return Verdict::Hold,
                },
            };
        self.assemblies.begin(from, assembly);
        self.assemble(from, payload)
    }

    #[inline]
    pub(crate) fn assemble(&mut self, from: Peer, payload: &[u8]) -> Verdict {
        let whole = match self.assemblies.of(from) {
            Some(&mut Assembly::Expected(receive)) if payload.len() <= self.operations[receive].pending => {
                let operation = &self.operations[receive];
                let (offset, whole) = (operation.outcome.len - operation.pending, operation.pending == payload.len());
                if let Some(room) = operation.buffer.len().checked_sub(offset) {
                    operation.buffer.write(offset, &payload[..payload.len().min(room)]);
                }
                self.operations.advance(receive, payload.len());
                whole
            }
            Some(Assembly::Unexpected { len, body, .. }) if payload.len() <= *len - body.len() => {
                tresse_layout::append(body, payload);
                body.len() == *len
            }
            _ => return Verdict::Malformed,
        };
        if !whole {
            return Verdict::Next;
        }
        if let Some(Assembly::Unexpected { envelope, body, .. }) = self.assemblies.end(from) {
            self.arrive(from, envelope, Body::Here(body));
        }
        Verdict::Enough
    }
}
