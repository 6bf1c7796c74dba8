//! Finds any, some or all of a list of requests complete, alike for a wait, a test and a look.

use super::reports::{Reports, describe_inactive};
use crate::calls::point_to_point::look;
use crate::prelude::*;
use crate::requests::{self, State, scan};
use standard::MANY_REQUESTS;
use std::time::{Duration, Instant};

/// Makes progress for as long as messages keep coming, or until it `is_enough`, and returns whether any came. With a look through so
/// many `requests` after each round, ending them all would take quadratic time.
#[inline(never)]
fn advance_for_many(library: &Library, requests: usize, is_enough: impl Fn() -> bool) -> bool {
    // About as long as such a look takes, here or at a sender that does the same.
    let (patience, mut last_move, mut moved) = (Duration::from_nanos(8 * requests as u64), Instant::now(), false);
    for _ in (0..requests).take_while(|_| !is_enough()) {
        if library.mpi().poll() {
            (last_move, moved) = (Instant::now(), true);
        } else if last_move.elapsed() > patience {
            break;
        }
    }
    moved
}

/// One round of progress, or more for many `requests`. Returns whether anything moved.
#[inline(always)]
fn advance_for(library: &Library, requests: usize) -> bool {
    let moved = library.mpi().advance();
    if moved && requests >= MANY_REQUESTS {
        advance_for_many(library, requests, || false);
    }
    moved
}

/// What a call does with requests that have completed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    Wait,
    Test,
    /// Like a test, but the requests stay as they are.
    Look,
}

impl Manner {
    /// Makes progress, once or for as long as it takes, for `ready` to have an answer.
    #[inline(always)]
    fn until<T>(self, library: &Library, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        look(library, self == Self::Wait, || ready().transpose()).transpose()
    }

    fn end(self, library: &Library, request: &mut Handle, status: Option<&mut Status>) -> Result<()> {
        if self == Self::Look {
            requests::inspect(library, *request, status)
        } else {
            requests::finish(library, request, status)
        }
    }

    #[inline(always)]
    fn first_complete(self, library: &Library, requests: &[Handle]) -> Result<Option<Option<usize>>> {
        let scan = || scan(library, requests);
        // Programs spin on tests, so one that finds nothing takes the straightest way.
        if self != Self::Wait && requests::skip_pending(library, requests) == (requests.len(), true) {
            return if library.mpi().poll() { scan() } else { Ok(None) };
        }
        let linger = || {
            let under_way = library.mpi().operations_under_way();
            advance_for_many(library, requests.len(), || library.mpi().operations_under_way() < under_way)
        };
        self.until(library, || match scan() {
            Ok(None) if self == Self::Wait && requests.len() >= MANY_REQUESTS && linger() => scan(),
            found => found,
        })
    }

    #[inline(always)]
    pub fn any(
        self,
        library: &Library,
        requests: &mut [Handle],
        status: Option<&mut Status>,
        index: &mut i32,
    ) -> Result<bool> {
        let found = self.first_complete(library, requests)?;
        // What has come meanwhile is then found with no look through all.
        if requests.len() >= MANY_REQUESTS && matches!(found, Some(Some(_))) {
            advance_for(library, requests.len());
        }
        *index = found.flatten().map_or(UNDEFINED, |index| index as i32);
        match found {
            Some(Some(index)) => self.end(library, &mut requests[index], status)?,
            Some(None) => describe_inactive(status),
            None => {}
        }
        Ok(found.is_some())
    }

    pub fn some(
        self,
        library: &Library,
        requests: &mut [Handle],
        count: &mut i32,
        mut indices: Array<i32>,
        mut statuses: Array<Status>,
    ) -> Result<()> {
        // A request that is always ready must not keep the others from moving.
        let moved = advance_for(library, requests.len());
        let found = match self {
            Self::Wait => self.first_complete(library, requests)?,
            Self::Test | Self::Look => scan(library, requests)?,
        };
        if found.is_none() && !moved {
            library.mpi().give_way();
        }
        *count = if found == Some(None) { UNDEFINED } else { 0 };
        let (indices, mut reports) = (indices.change(requests.len())?, Reports::new(&mut statuses, requests.len())?);
        for (index, request) in requests.iter_mut().enumerate().skip(found.flatten().unwrap_or(usize::MAX)) {
            if requests::state(library, *request)? == State::Complete {
                indices[*count as usize] = index as i32;
                reports.record(*count as usize, |status| self.end(library, request, status));
                *count += 1;
            }
        }
        reports.verdict()
    }

    /// It never waits.
    pub fn all(
        self,
        library: &Library,
        requests: &mut [Handle],
        done: &mut i32,
        mut statuses: Array<Status>,
    ) -> Result<()> {
        let none_pending = || -> Result<bool> {
            for request in requests.iter() {
                if requests::state(library, *request)? == State::Pending {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        let mut has_ended = none_pending()?;
        if !has_ended {
            match advance_for(library, requests.len()) {
                true => has_ended = none_pending()?,
                false => library.mpi().give_way(),
            }
        }
        *done = has_ended.into();
        let mut reports = Reports::new(&mut statuses, requests.len())?;
        for (index, request) in requests.iter_mut().enumerate().filter(|_| *done != 0) {
            reports.record(index, |status| self.end(library, request, status));
        }
        reports.verdict()
    }
}
