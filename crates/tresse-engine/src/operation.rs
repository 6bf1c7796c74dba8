//! Sends and receives that have not been released, in a table that allocates only to grow.

use crate::{ContextId, Selector};
use std::collections::VecDeque;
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
    pub fn index(self) -> usize {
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
    /// Active, and its end is to be listed.
    Watched,
    /// Active, but nobody will ask how it ends.
    Released,
    Ended,
}

#[derive(Clone, Copy)]
pub(crate) struct Offered {
    pub tickets: Option<Tickets>,
}

pub(crate) struct Operation {
    /// It holds nothing that must be dropped once the operation has ended.
    pub buffer: Buffer,
    pub outcome: Outcome,
    /// What must still happen. For a receive, bytes to come; for a send, reasons to keep its buffer.
    /// In a vacant place, the next vacant one.
    pub pending: usize,
    /// For a send: where it goes, and its offer until the receiver has released that.
    pub to: Peer,
    pub offered: Option<Offered>,
    id: OperationId,
    life: Life,
}

#[derive(Default)]
pub(crate) struct Operations {
    table: Vec<Operation>,
    /// The table's length if no place is vacant.
    first_vacant: usize,
    under_way: usize,
    /// The watched ones that have ended, in that order.
    pub endings: VecDeque<OperationId>,
}

impl Life {
    fn is_under_way(self) -> bool {
        matches!(self, Self::Active | Self::Watched | Self::Released)
    }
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
        Ok(self.vacancy().ok_or(TooManyOperations)?.start(buffer, context, selector, status))
    }

    /// `None` if the table would have to grow.
    #[inline(always)]
    pub fn vacancy(&mut self) -> Option<Vacancy<'_>> {
        let operation = self.table.get_mut(self.first_vacant)?;
        Some(Vacancy {
            id: operation.id,
            operation,
            first_vacant: &mut self.first_vacant,
            under_way: &mut self.under_way,
        })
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
            to: Peer(0),
            offered: None,
            id,
            life: Life::Vacant,
        });
        Ok(())
    }

    pub fn under_way(&self) -> usize {
        self.under_way
    }

    pub fn pending(&self) -> impl Iterator<Item = (OperationId, &Outcome, Option<Peer>)> {
        let pending = self.table.iter().filter(|operation| operation.life.is_under_way()).take(self.under_way);
        pending.map(|it| (it.id, &it.outcome, (it.outcome.status == Status::Sent).then_some(it.to)))
    }

    /// The operation that a peer names, if it is under way and of that sort.
    pub fn active(&self, id: OperationId, status: Status) -> Option<&Operation> {
        self.table.get(id.index()).filter(|operation| {
            operation.id == id && operation.life.is_under_way() && operation.outcome.status == status
        })
    }

    #[inline]
    pub fn outcome(&self, id: OperationId) -> Option<Option<&Outcome>> {
        let operation = self.table.get(id.index()).filter(|operation| operation.id == id)?;
        match operation.life {
            Life::Ended => Some(Some(&operation.outcome)),
            Life::Active | Life::Watched => Some(None),
            Life::Vacant | Life::Released => None,
        }
    }

    #[inline(always)]
    pub fn take_if(&mut self, id: OperationId, wanted: impl FnOnce(&Outcome) -> bool) -> bool {
        let Some(operation) = self.table.get_mut(id.index()) else { return false };
        let taken = operation.id == id && operation.life == Life::Ended && wanted(&operation.outcome);
        if taken {
            operation.vacate(&mut self.first_vacant);
        }
        taken
    }

    /// Ends a receive with a whole message, if that takes no more than one copy.
    #[inline(always)]
    pub fn try_fill(&mut self, id: OperationId, selector: Selector, message: &[u8]) -> Option<()> {
        let operation = self.table.get_mut(id.index()).filter(|operation| operation.life == Life::Active)?;
        let write = operation.buffer.plain_writer(message.len())?;
        (operation.outcome.selector, operation.outcome.len, operation.life) = (selector, message.len(), Life::Ended);
        self.under_way -= 1;
        write(message);
        Some(())
    }

    /// Does the last work on an operation, and ends it.
    #[inline(always)]
    pub fn end_with(&mut self, id: OperationId, work: impl FnOnce(&mut Operation)) {
        let operation = &mut self.table[id.index()];
        let life = std::mem::replace(&mut operation.life, Life::Ended);
        work(operation);
        operation.buffer.let_go();
        self.under_way -= 1;
        if life != Life::Active {
            std::hint::cold_path();
            match life {
                Life::Watched => self.endings.push_back(id),
                _ => operation.vacate(&mut self.first_vacant),
            }
        }
    }

    #[inline]
    pub fn end(&mut self, id: OperationId) {
        self.end_with(id, |_| ());
    }

    /// Counts `amount` of what is pending as done, and ends the operation if that was all.
    pub fn advance(&mut self, id: OperationId, amount: usize) {
        self[id].pending -= amount;
        if self[id].pending == 0 {
            self.end(id);
        }
    }

    /// Returns whether it is still under way, and so will be listed.
    pub fn watch(&mut self, id: OperationId) -> bool {
        let is_active = self[id].id == id && self[id].life == Life::Active;
        if is_active {
            self[id].life = Life::Watched;
        }
        is_active
    }

    #[inline(always)]
    pub fn release(&mut self, id: OperationId) {
        let operation = &mut self.table[id.index()];
        match operation.life {
            Life::Ended => operation.vacate(&mut self.first_vacant),
            Life::Active | Life::Watched => operation.life = Life::Released,
            Life::Vacant | Life::Released => {}
        }
    }
}

/// The place that the next operation will have.
pub(crate) struct Vacancy<'a> {
    pub id: OperationId,
    operation: &'a mut Operation,
    first_vacant: &'a mut usize,
    under_way: &'a mut usize,
}

impl Vacancy<'_> {
    #[inline(always)]
    pub fn start(self, buffer: Buffer, context: ContextId, selector: Selector, status: Status) -> OperationId {
        let Self { id, operation, first_vacant, under_way } = self;
        operation.outcome = Outcome { selector, context, status, len: 0, room: buffer.len() };
        std::mem::forget(std::mem::replace(&mut operation.buffer, buffer));
        operation.life = Life::Active;
        *first_vacant = operation.pending;
        *under_way += 1;
        id
    }
}

impl Operation {
    pub fn tickets(&self) -> Option<Tickets> {
        self.offered?.tickets
    }

    #[inline(always)]
    fn vacate(&mut self, first_vacant: &mut usize) {
        (self.pending, self.life) = (std::mem::replace(first_vacant, self.id.index()), Life::Vacant);
        self.id.0 = (self.id.0 + MAX_OPERATIONS as u32) % (1 << (INDEX_BITS + GENERATION_BITS));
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
