//! Waiting for, testing, starting and freeing requests.

mod manner;
mod reports;

use crate::prelude::*;
use crate::requests::{self, Generalized, Request, State};
use manner::Manner;
use reports::{Reports, describe_inactive};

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
