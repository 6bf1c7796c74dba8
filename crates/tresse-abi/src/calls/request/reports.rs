//! The statuses that waits and tests give back.

use crate::prelude::*;
use crate::requests;

/// The statuses of a call that ends several requests, where each may have an error of its own.
pub(super) struct Reports<'a> {
    /// Empty if they are ignored.
    pub statuses: &'a mut [Status],
    pub error: Option<Error>,
}

impl<'a> Reports<'a> {
    #[inline(always)]
    pub fn new(statuses: &'a mut Array<Status>, len: usize) -> Result<Self> {
        let len = if statuses.is_null() { 0 } else { len };
        Ok(Self { statuses: statuses.change(len)?, error: None })
    }

    /// Indices must come in order.
    #[inline(always)]
    pub fn record(&mut self, index: usize, end: impl FnOnce(Option<&mut Status>) -> Result<()>) {
        let result = end(self.statuses.get_mut(index));
        if result.is_err() || self.error.is_some() {
            self.record_error(index, result.err());
        }
    }

    /// Error fields are written only if some request has failed, and then all are.
    #[cold]
    fn record_error(&mut self, index: usize, error: Option<Error>) {
        if self.error.is_none() {
            self.statuses.iter_mut().take(index).for_each(|status| status.error = standard::SUCCESS);
        }
        self.statuses
            .get_mut(index)
            .into_iter()
            .for_each(|status| status.error = error.as_ref().map_or(0, |error| error.class().0));
        self.error = self.error.take().or(error);
    }

    #[inline(always)]
    pub fn verdict(self) -> Result<()> {
        match self.error {
            None => Ok(()),
            Some(error) if error.class() == Class::REQUEST => Err(error),
            Some(error) => Err(error.reclassed(Class::IN_STATUS)),
        }
    }
}

/// The standard's empty status has no error, though that field is otherwise left alone.
#[inline(always)]
pub(super) fn describe_inactive(status: Option<&mut Status>) {
    if let Some(status) = status {
        status.error = standard::SUCCESS;
        requests::describe_nothing(Some(status));
    }
}
