//! Waiting for, testing, starting and freeing requests.

use crate::prelude::*;
use crate::requests::{self, Generalized, Request, State};
use std::time::{Duration, Instant};

/// A look through so many requests takes as long as hundreds of polls.
const MANY: usize = 2048;

/// The statuses of a call that ends several requests, where each may have an error of its own.
struct Reports<'a> {
    /// Empty if they are ignored.
    statuses: &'a mut [Status],
    error: Option<Error>,
}

impl<'a> Reports<'a> {
    #[inline(always)]
    fn new(statuses: &'a mut Array<Status>, len: usize) -> Result<Self> {
        let len = if statuses.is_null() { 0 } else { len };
        Ok(Self { statuses: statuses.change(len)?, error: None })
    }

    /// Indices must come in order.
    #[inline(always)]
    fn record(&mut self, index: usize, end: impl FnOnce(Option<&mut Status>) -> Result<()>) {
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
    fn verdict(self) -> Result<()> {
        match self.error {
            None => Ok(()),
            Some(error) if error.class() == Class::REQUEST => Err(error),
            Some(error) => Err(error.reclassed(Class::IN_STATUS)),
        }
    }
}

/// The first request that is complete; `Some(None)` if none is active.
#[inline(always)]
fn scan(library: &Library, requests: &[Handle]) -> Result<Option<Option<usize>>> {
    let (skipped, mut pending) = requests::skip_pending(library, requests);
    for (index, request) in requests.iter().enumerate().skip(skipped) {
        match requests::state(library, *request)? {
            State::Complete => return Ok(Some(Some(index))),
            state => pending |= state == State::Pending,
        }
    }
    Ok((!pending).then_some(None))
}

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
    if moved && requests >= MANY {
        advance_for_many(library, requests, || false);
    }
    moved
}

/// What a call does with requests that have completed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    Wait,
    Test,
    /// Like a test, but the requests stay as they are.
    Look,
}

impl Manner {
    /// Makes progress, once or for as long as it takes, for `ready` to have an answer.
    #[inline(always)]
    fn until<T>(self, library: &Library, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        super::point_to_point::look(library, self == Self::Wait, || ready().transpose()).transpose()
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
            Ok(None) if self == Self::Wait && requests.len() >= MANY && linger() => scan(),
            found => found,
        })
    }

    #[inline(always)]
    fn any(
        self,
        library: &Library,
        requests: &mut [Handle],
        status: Option<&mut Status>,
        index: &mut i32,
    ) -> Result<bool> {
        let found = self.first_complete(library, requests)?;
        *index = found.flatten().map_or(UNDEFINED, |index| index as i32);
        match found {
            Some(Some(index)) => self.end(library, &mut requests[index], status)?,
            Some(None) => describe_inactive(status),
            None => {}
        }
        Ok(found.is_some())
    }

    fn some(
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
    fn all(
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

#[inline(always)]
pub fn wait(library: &Library, request: &mut Handle, status: Option<&mut Status>) -> Result<()> {
    requests::complete(library, request, status)
}

#[inline(always)]
pub fn waitall(
    library: &Library,
    count: usize,
    mut requests: Array<Handle>,
    mut statuses: Array<Status>,
) -> Result<()> {
    let mut reports = Reports::new(&mut statuses, count)?;
    // The standard leaves these alone unless a request fails, but programs count on the peers, which set them.
    reports.statuses.iter_mut().for_each(|status| status.error = standard::SUCCESS);
    let (requests, mut index) = (requests.change(count)?, 0);
    while index < requests.len() {
        if reports.error.is_none() {
            index += requests::complete_ended(
                library,
                &mut requests[index..],
                reports.statuses.get_mut(index..).unwrap_or_default(),
            );
        }
        if let Some(request) = requests.get_mut(index) {
            reports.record(index, |status| requests::complete(library, request, status));
            index += 1;
        }
    }
    reports.verdict()
}

pub fn waitany(
    library: &Library,
    count: usize,
    mut requests: Array<Handle>,
    index: &mut i32,
    status: Option<&mut Status>,
) -> Result<()> {
    Manner::Wait.any(library, requests.change(count)?, status, index).map(drop)
}

pub fn waitsome(
    library: &Library,
    count: usize,
    mut requests: Array<Handle>,
    ended: &mut i32,
    indices: Array<i32>,
    statuses: Array<Status>,
) -> Result<()> {
    Manner::Wait.some(library, requests.change(count)?, ended, indices, statuses)
}

#[inline(always)]
pub fn test(library: &Library, request: &mut Handle, flag: &mut i32, status: Option<&mut Status>) -> Result<()> {
    *flag = 1;
    let mut state = requests::state(library, *request)?;
    if state == State::Pending && library.mpi().poll() {
        state = requests::state(library, *request)?;
    }
    match state {
        State::Pending => *flag = 0,
        State::Complete => requests::complete(library, request, status)?,
        State::Inactive => describe_inactive(status),
    }
    Ok(())
}

/// The standard's empty status has no error, though that field is otherwise left alone.
#[inline(always)]
fn describe_inactive(status: Option<&mut Status>) {
    if let Some(status) = status {
        status.error = standard::SUCCESS;
        requests::describe_nothing(Some(status));
    }
}

/// An error belongs to a request that has ended, so the flag is set then too.
#[inline(always)]
fn testany_in(
    manner: Manner,
    library: &Library,
    requests: &mut [Handle],
    index: &mut i32,
    flag: &mut i32,
    status: Option<&mut Status>,
) -> Result<()> {
    let found = manner.any(library, requests, status, index);
    *flag = (!matches!(found, Ok(false))).into();
    found.map(drop)
}

pub fn testany(
    library: &Library,
    count: usize,
    mut requests: Array<Handle>,
    index: &mut i32,
    flag: &mut i32,
    status: Option<&mut Status>,
) -> Result<()> {
    testany_in(Manner::Test, library, requests.change(count)?, index, flag, status)
}

pub fn testall(
    library: &Library,
    count: usize,
    mut requests: Array<Handle>,
    flag: &mut i32,
    statuses: Array<Status>,
) -> Result<()> {
    Manner::Test.all(library, requests.change(count)?, flag, statuses)
}

pub fn testsome(
    library: &Library,
    count: usize,
    mut requests: Array<Handle>,
    ended: &mut i32,
    indices: Array<i32>,
    statuses: Array<Status>,
) -> Result<()> {
    Manner::Test.some(library, requests.change(count)?, ended, indices, statuses)
}

pub fn request_get_status(
    library: &Library,
    request: Handle,
    flag: &mut i32,
    status: Option<&mut Status>,
) -> Result<()> {
    testany_in(Manner::Look, library, &mut [request], &mut 0, flag, status)
}

pub fn request_get_status_any(
    library: &Library,
    count: usize,
    requests: Array<Handle>,
    index: &mut i32,
    flag: &mut i32,
    status: Option<&mut Status>,
) -> Result<()> {
    testany_in(Manner::Look, library, &mut requests.read(count)?.to_vec(), index, flag, status)
}

pub fn request_get_status_all(
    library: &Library,
    count: usize,
    requests: Array<Handle>,
    flag: &mut i32,
    statuses: Array<Status>,
) -> Result<()> {
    Manner::Look.all(library, &mut requests.read(count)?.to_vec(), flag, statuses)
}

pub fn request_get_status_some(
    library: &Library,
    count: usize,
    requests: Array<Handle>,
    ended: &mut i32,
    indices: Array<i32>,
    statuses: Array<Status>,
) -> Result<()> {
    Manner::Look.some(library, &mut requests.read(count)?.to_vec(), ended, indices, statuses)
}

pub fn request_free(library: &Library, request: &mut Handle) -> Result<()> {
    require!(*request != standard::REQUEST_NULL, REQUEST, "MPI_REQUEST_NULL cannot be freed");
    requests::free(library, request)
}

pub fn cancel(library: &Library, request: &mut Handle) -> Result<()> {
    requests::cancel(library, *request)?;
    // A send to oneself is withdrawn in two steps, and programs expect to see the outcome at once.
    for _ in 0..2 {
        if matches!(requests::state(library, *request), Ok(State::Pending)) {
            library.mpi().advance();
        }
    }
    Ok(())
}

pub fn start(library: &Library, request: &mut Handle) -> Result<()> {
    let object = library.requests.get(*request).ok();
    let Some(Request::Persistent { start, active, .. }) = object.as_deref().map(|object| &**object) else {
        return Err(error!(REQUEST, "the request is not a persistent one, or has been freed"));
    };
    require!(active.get() == standard::REQUEST_NULL, REQUEST, "the request is active already; complete it first");
    start().map(|started| active.set(started))
}

pub fn startall(library: &Library, count: usize, mut requests: Array<Handle>) -> Result<()> {
    requests.change(count)?.iter_mut().try_for_each(|request| start(library, request))
}

pub fn grequest_start(
    library: &Library,
    query: Callback,
    free: Callback,
    cancel: Callback,
    Opaque(state): Opaque,
) -> Result<Handle> {
    let (complete, abandoned) = Default::default();
    library.requests.insert(Request::Generalized(Generalized { query, free, cancel, state, complete, abandoned }))
}

pub fn grequest_complete(library: &Library, mut request: Handle) -> Result<()> {
    let object = library.requests.get(request)?.keep();
    let Request::Generalized(generalized) = &**object else {
        return Err(error!(REQUEST, "the request is not a generalized one"));
    };
    generalized.complete.set(true);
    library.mpi().rouse();
    if generalized.abandoned.get() { requests::free(library, &mut request) } else { Ok(()) }
}
