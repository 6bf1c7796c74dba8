//! Sends and receives that have not been released, in a table that allocates only to grow.

use crate::{ContextId, Selector};
use std::ops::{Index, IndexMut};
use tresse_layout::Buffer;
use tresse_rail::{Peer, Tickets};

const INDEX_BITS: u32 = 22;
const GENERATION_BITS: u32 = 4;
pub const MAX_OPERATIONS: usize = 1 << INDEX_BITS;

/// A place in the table, and how often it has been reused: 26 bits in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperationId(pub u32);

impl OperationId {
    #[inline]
    fn index(self) -> usize {
        self.0 as usize % MAX_OPERATIONS
    }
}

/// [`MAX_OPERATIONS`] are under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyOperations;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Sent,
    Received,
    Cancelled,
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// What a receive asks for until it is matched, and then what it got.
    pub selector: Selector,
    pub context: ContextId,
    pub status: Status,
    /// The length of the message.
    pub len: usize,
    /// The length of the buffer. A longer message is cut short.
    pub room: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Vacant,
    Active,
    /// Active, but nobody will ask how it ends.
    Released,
    Ended,
}

pub(crate) struct Operation {
    pub buffer: Buffer,
    pub outcome: Outcome,
    /// What must still happen. For a receive, bytes to come; for a send, reasons to keep its buffer.
    /// In a vacant place, the next vacant one.
    pub pending: usize,
    /// Set for a send that was offered.
    pub offered: Option<(Peer, Option<Tickets>)>,
    id: OperationId,
    life: Life,
}

#[derive(Default)]
pub(crate) struct Operations {
    table: Vec<Operation>,
    /// The table's length if no place is vacant.
    first_vacant: usize,
}

impl Operations {
    #[inline(always)]
    pub fn start(
        &mut self,
        buffer: Buffer,
        context: ContextId,
        selector: Selector,
        status: Status,
    ) -> Result<OperationId, TooManyOperations> {
        if self.first_vacant >= self.table.len() {
            self.grow()?;
        }
        let operation = &mut self.table[self.first_vacant];
        self.first_vacant = operation.pending;
        operation.outcome = Outcome { selector, context, status, len: 0, room: buffer.len() };
        // A vacant place holds the empty buffer, which has nothing to drop.
        std::mem::forget(std::mem::replace(&mut operation.buffer, buffer));
        (operation.pending, operation.life) = (0, Life::Active);
        Ok(operation.id)
    }

    #[cold]
    fn grow(&mut self) -> Result<(), TooManyOperations> {
        let index = self.table.len();
        if index == MAX_OPERATIONS {
            return Err(TooManyOperations);
        }
        let outcome = Outcome { selector: Selector::ANY, context: ContextId(0), status: Status::Sent, len: 0, room: 0 };
        let id = OperationId(index as u32);
        self.table.push(Operation {
            buffer: Buffer::EMPTY,
            outcome,
            pending: index + 1,
            offered: None,
            id,
            life: Life::Vacant,
        });
        Ok(())
    }

    #[inline]
    pub fn outcome(&self, id: OperationId) -> Option<Option<&Outcome>> {
        let operation = self.table.get(id.index()).filter(|operation| operation.id == id)?;
        match operation.life {
            Life::Ended => Some(Some(&operation.outcome)),
            Life::Active => Some(None),
            Life::Vacant | Life::Released => None,
        }
    }

    #[inline]
    pub fn end(&mut self, id: OperationId) {
        let operation = &mut self[id];
        if std::mem::replace(&mut operation.life, Life::Ended) == Life::Released {
            self.vacate(id);
        }
    }

    /// Counts `amount` of what is pending as done, and ends the operation if that was all.
    pub fn advance(&mut self, id: OperationId, amount: usize) {
        self[id].pending -= amount;
        if self[id].pending == 0 {
            self.end(id);
        }
    }

    #[inline]
    pub fn release(&mut self, id: OperationId) {
        match self[id].life {
            Life::Ended => self.vacate(id),
            Life::Active => self[id].life = Life::Released,
            Life::Vacant | Life::Released => {}
        }
    }

    #[inline]
    fn vacate(&mut self, id: OperationId) {
        let next = std::mem::replace(&mut self.first_vacant, id.index());
        let operation = &mut self[id];
        operation.id = OperationId((id.0 + MAX_OPERATIONS as u32) % (1 << (INDEX_BITS + GENERATION_BITS)));
        (operation.pending, operation.life, operation.offered) = (next, Life::Vacant, None);
        operation.buffer = Buffer::EMPTY;
    }
}

impl Index<OperationId> for Operations {
    type Output = Operation;

    #[inline]
    fn index(&self, id: OperationId) -> &Operation {
        &self.table[id.index()]
    }
}

impl IndexMut<OperationId> for Operations {
    #[inline]
    fn index_mut(&mut self, id: OperationId) -> &mut Operation {
        &mut self.table[id.index()]
    }
}
