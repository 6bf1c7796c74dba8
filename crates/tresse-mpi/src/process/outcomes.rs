//! Finding out how sends and receives have ended.

use super::Mpi;
use crate::rails::Rails;
use crate::{Error, OperationId, Outcome, Result, Selector, error};
use std::cell::RefMut;
use tresse_engine::Engine;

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
        self.stall.awaited.set(Some(id));
        self.wait_until(|| (!matches!(self.engine().outcome(id), Ok(None))).then_some(()));
        self.stall.awaited.set(None);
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
