//! Finding out how sends and receives have ended.

use super::Mpi;
use crate::rails::Rails;
use crate::{Error, OperationId, Outcome, Result, Selector, error};
use std::cell::RefMut;
use tresse_engine::Engine;

/// How long the wait for a receive puts off the long messages of others: about as long as copying one aside would take,
/// and less than a rank waits before it sleeps.
const POLLS_PUT_OFF: usize = 256;
/// The same, where a rank gives its core away between polls.
const TURNS_PUT_OFF: usize = 8;

impl Mpi {
    /// How an operation ended, if it has.
    #[inline]
    pub fn outcome(&self, id: OperationId) -> Result<Option<Outcome>> {
        self.engine().outcome(id).map(Option::<&Outcome>::copied).map_err(|_| unknown_operation())
    }

    #[inline(always)]
    pub fn has_ended(&self, id: OperationId) -> Result<bool> {
        self.engine().outcome(id).map(|outcome| outcome.is_some()).map_err(|_| unknown_operation())
    }

    pub fn operations_under_way(&self) -> usize {
        self.engine().operations_under_way()
    }

    /// Forgets an operation. One that has not ended goes on.
    #[inline]
    pub fn release(&self, id: OperationId) {
        self.engine().release(id);
    }

    /// Waits for an operation of this library's own, and forgets it.
    #[inline]
    pub fn complete(&self, id: OperationId) -> Outcome {
        self.wait_until(|| self.take_outcome(id))
    }

    /// Waits for an operation that the program names, shows `ended` how it ended, and forgets it.
    #[inline(always)]
    pub fn complete_with(&self, id: OperationId, ended: impl FnOnce(&Outcome) -> Result<()>) -> Result<()> {
        let mut engine = self.engine();
        if !matches!(engine.outcome(id), Ok(Some(_))) {
            drop(engine);
            self.wait_for(id);
            engine = self.engine();
        }
        let Ok(Some(outcome)) = engine.outcome(id) else { return Err(unknown_operation()) };
        let result = ended(outcome);
        engine.release(id);
        result
    }

    #[inline(never)]
    fn wait_for(&self, id: OperationId) {
        let long_source = self.engine().source_of_long_receive(id);
        long_source.into_iter().for_each(|source| self.attend_to(source, id));
        self.stall.awaited.set(Some(id));
        self.wait_until(|| (!matches!(self.engine().outcome(id), Ok(None))).then_some(()));
        self.stall.awaited.set(None);
    }

    /// Waits a short while for a receive from `source`. The long messages of others are left where they are meanwhile: their
    /// own receives are likely next, and will need one copy less. The network would only keep a copy of its own.
    #[inline(never)]
    fn attend_to(&self, source: u32, receive: OperationId) {
        if !self.has_network() {
            let mut polls = 0..if self.sleeper.shares_core() { TURNS_PUT_OFF } else { POLLS_PUT_OFF };
            let is_under_way = || matches!(self.has_ended(receive), Ok(false));
            self.engine().favor(Some(source));
            self.wait_until(|| (!is_under_way() || polls.next().is_none()).then_some(()));
            self.engine().favor(None);
        }
    }

    #[inline]
    pub fn take_outcome(&self, id: OperationId) -> Option<Outcome> {
        let mut engine = self.engine();
        let outcome = *engine.outcome(id).expect("nobody else releases it")?;
        engine.release(id);
        Some(outcome)
    }

    #[inline(always)]
    pub fn harvest(&self) -> Harvest<'_> {
        Harvest(self.engine())
    }

    pub fn cancel(&self, id: OperationId) {
        self.engine().cancel(id);
        self.rouse();
    }

    /// Cancels an operation of this library's own, and forgets it.
    pub(crate) fn abandon(&self, id: OperationId) {
        self.cancel(id);
        self.release(id);
    }

    /// An error if the operation was a receive whose message did not fit.
    #[inline(always)]
    pub fn check_fit(outcome: &Outcome) -> Result<()> {
        if outcome.len <= outcome.room { Ok(()) } else { Err(truncated(outcome)) }
    }
}

/// Looks at many operations in a row, and takes those that have ended. Nothing else may be done while it lives.
pub struct Harvest<'a>(RefMut<'a, Engine<Rails>>);

impl Harvest<'_> {
    #[inline(always)]
    pub fn is_under_way(&self, id: OperationId) -> bool {
        matches!(self.0.outcome(id), Ok(None))
    }

    /// If the operation has ended without error, shows `ended` how, forgets it, and returns `true`.
    #[inline(always)]
    pub fn take(&mut self, id: OperationId, ended: impl FnOnce(&Outcome)) -> bool {
        self.0.take_if(id, |outcome| (outcome.len <= outcome.room).then(|| ended(outcome)).is_some())
    }
}

#[cold]
fn truncated(&Outcome { len, room, selector: Selector { source, tag }, context, .. }: &Outcome) -> Error {
    error!(
        TRUNCATE,
        "a message of {len} bytes from rank {source} with tag {tag} does not fit in the buffer of {room} bytes"
    )
    .in_context(context)
}

#[cold]
fn unknown_operation() -> Error {
    error!(REQUEST, "the request has already been completed or freed")
}
