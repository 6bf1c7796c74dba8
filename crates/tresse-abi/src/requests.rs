//! Requests of every kind. A plain send or receive needs no object here: its handle is the engine's own number.

use crate::callback;
use crate::prelude::*;
use crate::table::{KIND_SHIFT, Kind};
use tresse_mpi::{Collective, Mpi, OperationId, Outcome, Task};

pub(crate) const SENT: Handle = Handle((Kind::Finished as usize) << KIND_SHIFT);
pub(crate) const RECEIVED_FROM_NOBODY: Handle = Handle(SENT.0 + 1);

pub(crate) enum Request {
    Task(Task),
    /// A send and a receive, which ends as the receive does.
    Pair([Handle; 2]),
    /// `active` is null between runs.
    Persistent {
        start: Box<dyn Fn() -> Result<Handle>>,
        active: Cell<Handle>,
        /// With its tag.
        partitioned: Option<(Rc<tresse_mpi::Partitioned>, u32)>,
    },
    /// An access to a file that has moved this many bytes.
    Moved(usize),
    Generalized(Generalized),
}

pub(crate) struct Generalized {
    pub query: Callback,
    pub free: Callback,
    pub cancel: Callback,
    pub state: usize,
    pub complete: Cell<bool>,
    /// The program has freed it before it was complete.
    pub abandoned: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Inactive,
    Pending,
    Complete,
}

#[inline(always)]
pub(crate) fn of_transfer(operation: Option<OperationId>) -> Handle {
    operation.map_or(SENT, |id| Handle((Kind::Transfer as usize) << KIND_SHIFT | id.0 as usize))
}

#[inline(always)]
pub(crate) fn as_transfer(handle: Handle) -> Option<OperationId> {
    (handle.0 >> KIND_SHIFT == Kind::Transfer as usize).then_some(OperationId((handle.0 % (1 << KIND_SHIFT)) as u32))
}

/// For a request that the program may leave while it computes: it goes on meanwhile.
#[inline(always)]
pub(crate) fn leave_running(library: &Library, handle: Handle) -> Handle {
    if as_transfer(handle).is_some_and(|id| matches!(library.mpi().outcome(id), Ok(None))) {
        library.mpi().expect_absence();
    }
    handle
}

fn is_finished(handle: Handle) -> bool {
    handle == SENT || handle == RECEIVED_FROM_NOBODY
}

pub(crate) fn of_task(library: &Library, task: Task) -> Result<Handle> {
    library.requests.insert(Request::Task(task))
}

pub(crate) fn persistent(library: &Library, start: impl Fn() -> Result<Handle> + 'static) -> Result<Handle> {
    library.requests.insert(Request::Persistent {
        start: Box::new(start),
        active: Cell::new(standard::REQUEST_NULL),
        partitioned: None,
    })
}

pub(crate) fn immediate(library: &Library, comm: &Comm, collective: Collective<'static>) -> Result<Handle> {
    of_task(library, comm.plan(collective)?.start())
}

pub(crate) fn persistent_collective(
    library: &'static Library,
    comm: &Comm,
    collective: Collective<'static>,
) -> Result<Handle> {
    let plan = comm.plan(collective)?;
    persistent(library, move || of_task(library, plan.start()))
}

/// Fills in a status, but for its error field.
#[inline(always)]
pub(crate) fn describe(status: Option<&mut Status>, source: i32, tag: i32, bytes: usize) {
    if let Some(status) = status {
        *status = Status { source, tag, error: status.error, bytes: bytes as u64, ..Status::default() };
    }
}

pub(crate) fn describe_nothing(status: Option<&mut Status>) {
    describe(status, standard::ANY_SOURCE, standard::ANY_TAG, 0);
}

#[inline(always)]
fn describe_outcome(&Outcome { selector, len, room, status: ended, .. }: &Outcome, status: &mut Status) {
    if ended == tresse_mpi::Status::Received {
        describe(Some(status), selector.source as i32, selector.tag as i32, len.min(room));
    } else {
        describe_nothing(Some(status));
        status.cancelled = (ended == tresse_mpi::Status::Cancelled).into();
    }
}

#[inline(always)]
pub(crate) fn report(outcome: &Outcome, status: Option<&mut Status>) -> Result<()> {
    if let Some(status) = status {
        describe_outcome(outcome, status);
    }
    Mpi::check_fit(outcome)
}

#[inline(always)]
pub(crate) fn state(library: &Library, handle: Handle) -> Result<State> {
    match as_transfer(handle) {
        Some(id) => Ok(if library.mpi().has_ended(id)? { State::Complete } else { State::Pending }),
        None if handle == standard::REQUEST_NULL => Ok(State::Inactive),
        None if is_finished(handle) => Ok(State::Complete),
        None => state_of_object(library, handle),
    }
}

/// How many at the start are null or plain transfers that are under way, and whether any of them is the latter.
#[inline(always)]
pub(crate) fn skip_pending(library: &Library, handles: &[Handle]) -> (usize, bool) {
    let harvest = library.mpi().harvest();
    let is_null = |handle: &Handle| *handle == standard::REQUEST_NULL;
    let stops = |handle: &Handle| !as_transfer(*handle).map_or(is_null(handle), |id| harvest.is_under_way(id));
    let nulls = handles.iter().take_while(|handle| is_null(handle)).count();
    let skipped = handles[nulls..].iter().position(stops).map_or(handles.len(), |count| nulls + count);
    (skipped, skipped > nulls)
}

/// The first request that is complete; `Some(None)` if none is active.
#[inline(always)]
pub(crate) fn scan(library: &Library, handles: &[Handle]) -> Result<Option<Option<usize>>> {
    let (skipped, mut pending) = skip_pending(library, handles);
    for (index, request) in handles.iter().enumerate().skip(skipped) {
        match state(library, *request)? {
            State::Complete => return Ok(Some(Some(index))),
            state => pending |= state == State::Pending,
        }
    }
    Ok((!pending).then_some(None))
}

fn state_of_object(library: &Library, handle: Handle) -> Result<State> {
    let complete = match &**library.requests.get(handle)? {
        Request::Task(task) => task.result().is_some(),
        Request::Moved(_) => true,
        Request::Pair([send, receive]) => {
            state(library, *send)? == State::Complete && state(library, *receive)? == State::Complete
        }
        Request::Persistent { active, .. } => return state(library, active.get()),
        Request::Generalized(request) => request.complete.get(),
    };
    Ok(if complete { State::Complete } else { State::Pending })
}

/// Says how a request that is not pending has ended.
pub(crate) fn inspect(library: &Library, handle: Handle, mut status: Option<&mut Status>) -> Result<()> {
    if let Some(outcome) = as_transfer(handle).map(|id| library.mpi().outcome(id)).transpose()?.flatten() {
        return report(&outcome, status);
    }
    let source = if handle == RECEIVED_FROM_NOBODY { standard::PROC_NULL } else { standard::ANY_SOURCE };
    describe(status.as_deref_mut(), source, standard::ANY_TAG, 0);
    if handle == standard::REQUEST_NULL || is_finished(handle) {
        return Ok(());
    }
    match &**library.requests.get(handle)?.keep() {
        Request::Task(task) => task.result().cloned().unwrap_or(Ok(())),
        Request::Pair([_, receive]) => inspect(library, *receive, status),
        Request::Moved(bytes) => {
            describe(status, standard::ANY_SOURCE, standard::ANY_TAG, *bytes);
            Ok(())
        }
        Request::Persistent { active, partitioned: Some((receive, tag)), .. }
            if !receive.is_send && active.get() != standard::REQUEST_NULL =>
        {
            describe(
                status,
                receive.rank.map_or(standard::PROC_NULL, |rank| rank as i32),
                *tag as i32,
                receive.bytes(),
            );
            inspect(library, active.get(), None)
        }
        Request::Persistent { active, .. } => inspect(library, active.get(), status),
        Request::Generalized(request) => {
            let mut own = Status::default();
            describe_nothing(Some(&mut own));
            let result = callback::query_request(library, request.query, request.state, &mut own);
            status.into_iter().for_each(|status| *status = Status { error: status.error, ..own });
            result
        }
    }
}

/// Reports a request that is not pending, and frees it or makes it inactive.
pub(crate) fn finish(library: &Library, handle: &mut Handle, status: Option<&mut Status>) -> Result<()> {
    let result = inspect(library, *handle, status);
    if handle.0 >> KIND_SHIFT == Kind::Request as usize
        && let Request::Persistent { active, .. } = &**library.requests.get(*handle)?
    {
        return result.and(free(library, &mut active.replace(standard::REQUEST_NULL)));
    }
    result.and(free(library, handle))
}

/// Waits for a request and finishes it.
#[inline(always)]
pub(crate) fn complete(library: &Library, handle: &mut Handle, status: Option<&mut Status>) -> Result<()> {
    #[inline(never)]
    fn complete_other(library: &Library, handle: &mut Handle, status: Option<&mut Status>) -> Result<()> {
        library
            .mpi()
            .wait_until(|| Some(state(library, *handle)).filter(|state| !matches!(state, Ok(State::Pending))))?;
        finish(library, handle, status)
    }
    match as_transfer(*handle) {
        Some(id) => library.mpi().complete_with(id, |outcome| {
            *handle = standard::REQUEST_NULL;
            report(outcome, status)
        }),
        None if *handle == SENT => {
            *handle = standard::REQUEST_NULL;
            describe_nothing(status);
            Ok(())
        }
        None => complete_other(library, handle, status),
    }
}

/// Completes plain sends and receives for as long as they have ended well, and returns how many that was.
/// `statuses` may be empty.
#[inline(always)]
pub(crate) fn complete_ended(library: &Library, handles: &mut [Handle], statuses: &mut [Status]) -> usize {
    #[inline(always)]
    fn each(library: &Library, handles: &mut [Handle], mut note: impl FnMut(usize, Option<&Outcome>)) -> usize {
        let mut harvest = library.mpi().harvest();
        for (index, handle) in handles.iter_mut().enumerate() {
            match as_transfer(*handle) {
                Some(id) if harvest.take(id, |outcome| note(index, Some(outcome))) => {}
                None if *handle == SENT => note(index, None),
                _ => return index,
            }
            *handle = standard::REQUEST_NULL;
        }
        handles.len()
    }
    if statuses.is_empty() {
        return each(library, handles, |_, _| ());
    }
    each(library, handles, |index, outcome| match outcome {
        Some(outcome) => describe_outcome(outcome, &mut statuses[index]),
        None => describe_nothing(Some(&mut statuses[index])),
    })
}

/// What the request has started goes on.
pub(crate) fn free(library: &Library, handle: &mut Handle) -> Result<()> {
    if let Some(id) = as_transfer(*handle) {
        library.mpi().outcome(id)?;
        library.mpi().release(id);
    } else if *handle != standard::REQUEST_NULL && !is_finished(*handle) {
        let request = library.requests.get(*handle)?.keep();
        match &**request {
            Request::Generalized(request) if !request.complete.get() => request.abandoned.set(true),
            _ => library.requests.free(handle, standard::REQUEST_NULL)?,
        }
        match &**request {
            Request::Pair(parts) => parts.iter().try_for_each(|part| free(library, &mut { *part }))?,
            Request::Persistent { active, .. } => free(library, &mut active.get())?,
            Request::Generalized(request) if request.complete.get() => {
                callback::free_request(library, request.free, request.state)?
            }
            Request::Generalized(_) | Request::Task(_) | Request::Moved(_) => {}
        }
    }
    *handle = standard::REQUEST_NULL;
    Ok(())
}

pub(crate) fn cancel(library: &Library, handle: Handle) -> Result<()> {
    state(library, handle)?;
    if let Some(id) = as_transfer(handle) {
        // A message that has come should not be lost to a program that never asks whether it was cancelled.
        library.mpi().deliver_arrivals();
        library.mpi().cancel(id);
    } else if !is_finished(handle) {
        match &**library.requests.get(handle)?.keep() {
            Request::Moved(_) => {}
            Request::Task(_) => return Err(error!(REQUEST, "a collective operation cannot be cancelled")),
            Request::Pair(parts) => parts.iter().try_for_each(|part| cancel(library, *part))?,
            Request::Persistent { active, .. } => cancel(library, active.get())?,
            Request::Generalized(request) => {
                callback::cancel_request(library, request.cancel, request.state, request.complete.get())?
            }
        }
    }
    Ok(())
}
