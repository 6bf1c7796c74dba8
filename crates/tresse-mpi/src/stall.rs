//! What a rank knows of a wait that has gone on for long.

use crate::{ContextId, Mpi, OperationId, Peer, Selector};
use std::{cell::Cell, time::Duration};

/// Naps only reach their full length while nothing at all happens. This many of those make a stall.
const NAPS: u32 = 3;
const MOST_LISTED: usize = 64;

/// Told of each nap of a stall, with whether it is the first.
pub type OnStall = fn(is_new: bool);

pub(crate) struct Stall {
    naps: Cell<u32>,
    /// The one operation that the program waits for, if that is known.
    pub awaited: Cell<Option<OperationId>>,
    /// What it waits for instead in a probe.
    pub probed: Cell<Option<(ContextId, Selector)>>,
    tell: OnStall,
}

/// A send or a receive that has not ended, or a message that nothing has received.
#[derive(Clone, Copy)]
pub struct Loose {
    pub context: ContextId,
    pub selector: Selector,
    pub len: usize,
    /// For a send, where it goes.
    pub to: Option<Peer>,
}

impl Stall {
    pub fn new(tell: OnStall) -> Self {
        Self { naps: Cell::new(0), awaited: Cell::new(None), probed: Cell::new(None), tell }
    }

    pub fn note_nap(&self, time: Duration) {
        let naps = if time < tresse_rail::shm::LONGEST_NAP { 0 } else { self.naps.get().saturating_add(1) };
        self.naps.set(naps);
        if naps >= NAPS {
            (self.tell)(naps == NAPS);
        }
    }
}

impl Mpi {
    /// Whether nothing that this rank has sent or held back is still to arrive.
    pub fn is_at_rest(&self) -> bool {
        let has_accesses = self.with_wire(|wire| wire.all_streams().any(|it| it.has_accesses())) == Some(true);
        let mut engine = self.engine();
        !has_accesses
            && !engine.is_holding_back()
            && engine.rail().network.as_ref().is_none_or(|network| !network.braid.owes())
    }

    pub fn knows_other_jobs(&self) -> bool {
        self.peers.has_foreign()
    }

    /// Some of the operations that have not ended; unless `wants_all`, only the one that is waited for, if that is known.
    pub fn pending(&self, wants_all: bool) -> Vec<Loose> {
        if let Some((context, selector)) = self.stall.probed.get() {
            return vec![Loose { context, selector, len: 0, to: None }];
        }
        let (engine, awaited) = (self.engine(), self.stall.awaited.get().filter(|_| !wants_all));
        let wanted = engine.pending().filter(|(id, ..)| awaited.is_none_or(|awaited| awaited == *id));
        let loose = wanted.map(|(_, it, to)| Loose { context: it.context, selector: it.selector, len: it.room, to });
        loose.take(MOST_LISTED).collect()
    }

    /// Some of the messages that wait for a receive, each with the context that it came in.
    pub fn unclaimed(&self) -> Vec<Loose> {
        let engine = self.engine();
        let loose =
            engine.unclaimed().map(|(context, it)| Loose { context, selector: it.selector, len: it.size(), to: None });
        loose.take(MOST_LISTED).collect()
    }
}
