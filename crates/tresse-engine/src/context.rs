//! Contexts: separate spaces in which messages are matched.
//!
//! Each receiver numbers its own, so making one needs no agreement, only telling the senders.

use crate::matching::{Posted, Unexpected};
use crate::{Arrival, OperationId, flow::Flow};
use std::collections::VecDeque;

const INDEX_BITS: u32 = 22;
const LANES: usize = 4;
/// Each closing looks at its own context, and at two that were closed earlier: they cannot then pile up.
const DRAINED_AT_ONCE: usize = 3;

/// An index, and above it how often that was reused: a stray message for an ended context finds no heir.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextId(pub u32);

impl ContextId {
    /// How many can be open at once.
    pub const LIMIT: usize = (1 << INDEX_BITS) / LANES;

    /// A context opens with four lanes, each a context in its own right. Lane 0 is the context itself.
    #[inline]
    pub const fn lane(self, lane: u32) -> Self {
        Self(self.0 + lane % LANES as u32)
    }

    pub const fn lane_number(self) -> u32 {
        self.0 % LANES as u32
    }

    /// The flow in which a rail carries this context and its lanes.
    #[inline]
    pub const fn flow(self) -> tresse_rail::Flow {
        tresse_rail::Flow(self.0 / LANES as u32)
    }

    #[inline]
    fn index(self) -> usize {
        self.0 as usize % (1 << INDEX_BITS)
    }
}

pub(crate) struct Context {
    id: ContextId,
    pub posted: Posted<OperationId>,
    pub unexpected: Unexpected<Arrival>,
}

#[derive(Default)]
pub(crate) struct Contexts {
    table: Vec<Context>,
    vacant: Vec<ContextId>,
    /// Closed while receives still waited in them.
    draining: VecDeque<ContextId>,
}

impl Contexts {
    /// `None` if the context has ended.
    #[inline]
    pub fn get(&mut self, id: ContextId) -> Option<&mut Context> {
        self.table.get_mut(id.index()).filter(|context| context.id == id)
    }

    /// A context that this engine's own user names, and so is open.
    #[inline]
    pub fn own(&mut self, id: ContextId) -> &mut Context {
        &mut self.table[id.index()]
    }

    pub fn unclaimed(&self) -> impl Iterator<Item = (ContextId, &Arrival)> {
        self.table.iter().flat_map(|context| context.unexpected.iter().map(|arrival| (context.id, arrival)))
    }

    pub fn open(&mut self) -> Option<ContextId> {
        self.vacant.pop().or_else(|| {
            let id = (self.table.len() / LANES < ContextId::LIMIT).then_some(ContextId(self.table.len() as u32))?;
            let lane = |lane| Context { id: id.lane(lane), posted: Default::default(), unexpected: Default::default() };
            self.table.extend((0..LANES as u32).map(lane));
            Some(id)
        })
    }

    pub fn close(&mut self, id: ContextId, flow: &mut Flow) {
        self.draining.push_front(id);
        for _ in 0..DRAINED_AT_ONCE.min(self.draining.len()) {
            let Some(id) = self.draining.pop_front() else { return };
            let lanes = &mut self.table[id.index()..][..LANES];
            if lanes.iter().any(|lane| !lane.posted.is_empty()) {
                self.draining.push_back(id);
                continue;
            }
            for lane in &mut *lanes {
                lane.id.0 = lane.id.0.wrapping_add(1 << INDEX_BITS);
                std::iter::from_fn(|| lane.unexpected.take(crate::Selector::ANY)).for_each(|stray| flow.discard(stray));
            }
            self.vacant.push(lanes[0].id);
        }
    }
}
