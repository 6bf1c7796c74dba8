//! Sends, receives and probes.

use crate::prelude::*;
use crate::requests::{self, RECEIVED_FROM_NOBODY, Request, SENT};
use standard::{ANY_SOURCE, ANY_TAG, PROC_NULL};
use tresse_mpi::{ANY, Selector};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Standard,
    Synchronous,
    Buffered,
}

/// A checked send. It has no rank if it goes to the null process.
struct Outgoing {
    buffer: Buffer,
    rank: Option<u32>,
    tag: u32,
}

#[inline(always)]
pub(super) fn checked_tag(tag: i32) -> Result<u32> {
    require!(tag >= 0, TAG, "the tag is {}, but must be from 0 to {}", undisguised(tag), i32::MAX);
    Ok(tag as u32)
}

impl Outgoing {
    #[inline(always)]
    fn new(library: &Library, data: Data, dest: i32, tag: i32, comm: &CommObject) -> Result<Self> {
        let (tag, rank) = (checked_tag(tag)?, if dest == PROC_NULL { None } else { Some(comm.target(dest, "dest")?) });
        Ok(Self { buffer: moved_data(library, data, rank.is_some())?, rank, tag })
    }

    #[inline(always)]
    fn start(&self, library: &Library, comm: &CommObject, mode: Mode) -> Result<Handle> {
        match (self.rank, mode) {
            (None, _) => Ok(SENT),
            (Some(rank), Mode::Buffered) => {
                super::buffered::for_comm(library, comm)?.send(comm, rank, self.tag, &self.buffer).map(|()| SENT)
            }
            (Some(rank), _) => {
                comm.start_send(rank, self.tag, &self.buffer, mode == Mode::Synchronous).map(requests::of_transfer)
            }
        }
    }
}

/// Programs often pass a null buffer for a neighbour that does not exist.
#[inline(always)]
fn moved_data(library: &Library, data: Data, moves: bool) -> Result<Buffer> {
    if moves { data.buffer(library) } else { data.count().map(|_| Buffer::EMPTY) }
}

/// `None` for the null process.
#[inline(always)]
fn selector(source: i32, tag: i32, comm: &CommObject) -> Result<Option<Selector>> {
    let tag = if tag == ANY_TAG { ANY } else { checked_tag(tag)? };
    Ok(match source {
        PROC_NULL => None,
        ANY_SOURCE => Some(Selector { source: ANY, tag }),
        _ => Some(Selector { source: comm.target(source, "source")?, tag }),
    })
}

#[inline(always)]
fn start_receive(comm: &CommObject, selector: Option<Selector>, buffer: Buffer) -> Result<Handle> {
    match selector {
        Some(selector) => Ok(requests::of_transfer(Some(comm.start_receive(selector, buffer)?))),
        None => Ok(RECEIVED_FROM_NOBODY),
    }
}

/// The blocking, the immediate and the persistent function of each mode.
macro_rules! sends {
    ($($mode:ident: $blocking:ident $immediate:ident $persistent:ident;)*) => {$(
        #[inline(always)]
        pub fn $blocking(library: &Library, data: Data, dest: i32, tag: i32, comm: Comm) -> Result<()> {
            let mut request = Outgoing::new(library, data, dest, tag, &comm)?.start(library, &comm, Mode::$mode)?;
            requests::complete(library, &mut request, None)
        }

        #[inline(always)]
        pub fn $immediate(library: &Library, data: Data, dest: i32, tag: i32, comm: Comm) -> Result<Handle> {
            let request = Outgoing::new(library, data, dest, tag, &comm)?.start(library, &comm, Mode::$mode)?;
            Ok(requests::leave_running(library, request))
        }

        pub fn $persistent(library: &'static Library, data: Data, dest: i32, tag: i32, comm: Comm) -> Result<Handle> {
            let (send, comm) = (Outgoing::new(library, data, dest, tag, &comm)?, comm.keep());
            requests::persistent(library, move || Ok(requests::leave_running(library, send.start(library, &comm, Mode::$mode)?)))
        }
    )*};
}

sends! {
    Standard: send isend send_init;
    Synchronous: ssend issend ssend_init;
    Buffered: bsend ibsend bsend_init;
}

#[inline(always)]
pub fn recv(
    library: &Library,
    data: Data,
    source: i32,
    tag: i32,
    comm: Comm,
    status: Option<&mut Status>,
) -> Result<()> {
    let selector = selector(source, tag, &comm)?;
    let buffer = moved_data(library, data, selector.is_some())?;
    requests::complete(library, &mut start_receive(&comm, selector, buffer)?, status)
}

#[inline(always)]
pub fn irecv(library: &Library, data: Data, source: i32, tag: i32, comm: Comm) -> Result<Handle> {
    let selector = selector(source, tag, &comm)?;
    leave_receive(library, &comm, selector, moved_data(library, data, selector.is_some())?)
}

/// Starts a receive that the program may leave. A short message needs no help from its receiver.
#[inline(always)]
fn leave_receive(library: &Library, comm: &CommObject, selector: Option<Selector>, buffer: Buffer) -> Result<Handle> {
    let is_long = buffer.len() > tresse_mpi::EAGER_LIMIT;
    start_receive(comm, selector, buffer)
        .map(|request| if is_long { requests::leave_running(library, request) } else { request })
}

pub fn recv_init(library: &'static Library, data: Data, source: i32, tag: i32, comm: Comm) -> Result<Handle> {
    let (selector, comm) = (selector(source, tag, &comm)?, comm.keep());
    let buffer = moved_data(library, data, selector.is_some())?;
    requests::persistent(library, move || leave_receive(library, &comm, selector, buffer.clone()))
}

/// Starts a send and a receive, once both have been checked. With no data of its own, the send takes a copy of what
/// the receive will replace.
#[inline(always)]
fn start_both(
    library: &Library,
    send: Option<Data>,
    to: (i32, i32),
    receive: Data,
    from: (i32, i32),
    comm: &Comm,
) -> Result<[Handle; 2]> {
    let mut outgoing = Outgoing::new(library, send.unwrap_or(receive), to.0, to.1, comm)?;
    let selector = selector(from.0, from.1, comm)?;
    let buffer = moved_data(library, receive, selector.is_some())?;
    if send.is_none() {
        outgoing.buffer = outgoing.buffer.packed()?;
    }
    if tresse_mpi::goes_first(&buffer) {
        let receive = start_receive(comm, selector, buffer)?;
        return Ok([outgoing.start(library, comm, Mode::Standard)?, receive]);
    }
    Ok([outgoing.start(library, comm, Mode::Standard)?, start_receive(comm, selector, buffer)?])
}

fn complete_both(library: &Library, [mut send, mut receive]: [Handle; 2], status: Option<&mut Status>) -> Result<()> {
    requests::complete(library, &mut send, None).and(requests::complete(library, &mut receive, status))
}

pub fn sendrecv(
    library: &Library,
    send: Data,
    dest: i32,
    send_tag: i32,
    receive: Data,
    source: i32,
    tag: i32,
    comm: Comm,
    status: Option<&mut Status>,
) -> Result<()> {
    complete_both(library, start_both(library, Some(send), (dest, send_tag), receive, (source, tag), &comm)?, status)
}

pub fn sendrecv_replace(
    library: &Library,
    data: Data,
    dest: i32,
    send_tag: i32,
    source: i32,
    tag: i32,
    comm: Comm,
    status: Option<&mut Status>,
) -> Result<()> {
    complete_both(library, start_both(library, None, (dest, send_tag), data, (source, tag), &comm)?, status)
}

pub fn isendrecv(
    library: &Library,
    send: Data,
    dest: i32,
    send_tag: i32,
    receive: Data,
    source: i32,
    tag: i32,
    comm: Comm,
) -> Result<Handle> {
    leave_both(library, start_both(library, Some(send), (dest, send_tag), receive, (source, tag), &comm)?)
}

fn leave_both(library: &Library, both: [Handle; 2]) -> Result<Handle> {
    library.requests.insert(Request::Pair(both.map(|request| requests::leave_running(library, request))))
}

pub fn isendrecv_replace(
    library: &Library,
    data: Data,
    dest: i32,
    send_tag: i32,
    source: i32,
    tag: i32,
    comm: Comm,
) -> Result<Handle> {
    leave_both(library, start_both(library, None, (dest, send_tag), data, (source, tag), &comm)?)
}

/// Tries `attempt` until it succeeds, or if not `blocking`, before and after a round of progress that moves anything.
#[inline(always)]
pub(super) fn look<T>(library: &Library, blocking: bool, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    if blocking {
        return Some(library.mpi().wait_until(attempt));
    }
    match attempt() {
        None if library.mpi().poll() => attempt(),
        found => found,
    }
}

/// As `look`, for a message that has no receive.
#[inline(always)]
fn look_for<T>(
    library: &Library,
    blocking: bool,
    comm: &Comm,
    selector: Selector,
    attempt: impl FnMut() -> Option<T>,
) -> Option<T> {
    match blocking {
        true => Some(library.mpi().wait_for_message(comm.context(), selector, attempt)),
        false => look(library, false, attempt),
    }
}

fn describe_found(status: Option<&mut Status>, found: Option<(Selector, usize)>) {
    match found {
        Some((Selector { source, tag }, len)) => requests::describe(status, source as i32, tag as i32, len),
        None => requests::describe(status, PROC_NULL, ANY_TAG, 0),
    }
}

fn peek(
    library: &Library,
    blocking: bool,
    source: i32,
    tag: i32,
    comm: &Comm,
    status: Option<&mut Status>,
) -> Result<bool> {
    let found = match selector(source, tag, comm)? {
        Some(selector) => look_for(library, blocking, comm, selector, || comm.probe(selector)).map(Some),
        None => Some(None),
    };
    Ok(found.map(|found| describe_found(status, found)).is_some())
}

fn claim(
    library: &Library,
    blocking: bool,
    source: i32,
    tag: i32,
    comm: &Comm,
    status: Option<&mut Status>,
) -> Result<Handle> {
    let Some(selector) = selector(source, tag, comm)? else {
        describe_found(status, None);
        return Ok(standard::MESSAGE_NO_PROC);
    };
    let Some(arrival) = look_for(library, blocking, comm, selector, || comm.claim(selector)) else {
        return Ok(standard::MESSAGE_NULL);
    };
    describe_found(status, Some((arrival.selector, arrival.size())));
    library.messages.insert(Claimed { comm: comm.inner.clone(), arrival: Cell::new(Some(arrival)) })
}

pub fn probe(library: &Library, source: i32, tag: i32, comm: Comm, status: Option<&mut Status>) -> Result<()> {
    peek(library, true, source, tag, &comm, status).map(drop)
}

pub fn iprobe(library: &Library, source: i32, tag: i32, comm: Comm, status: Option<&mut Status>) -> Result<bool> {
    peek(library, false, source, tag, &comm, status)
}

pub fn mprobe(library: &Library, source: i32, tag: i32, comm: Comm, status: Option<&mut Status>) -> Result<Handle> {
    claim(library, true, source, tag, &comm, status)
}

pub fn improbe(
    library: &Library,
    source: i32,
    tag: i32,
    comm: Comm,
    status: Option<&mut Status>,
) -> Result<(bool, Handle)> {
    claim(library, false, source, tag, &comm, status).map(|message| (message != standard::MESSAGE_NULL, message))
}

pub fn imrecv(library: &Library, data: Data, message: &mut Handle) -> Result<Handle> {
    receive_claimed(library, data, message).map(|request| requests::leave_running(library, request))
}

fn receive_claimed(library: &Library, data: Data, message: &mut Handle) -> Result<Handle> {
    if *message == standard::MESSAGE_NO_PROC {
        *message = standard::MESSAGE_NULL;
        return Ok(RECEIVED_FROM_NOBODY);
    }
    let claimed = library.messages.get(*message)?.keep();
    let buffer = data.buffer(library).map_err(|error| error.in_context(claimed.comm.context()))?;
    library.messages.free(message, standard::MESSAGE_NULL)?;
    claimed
        .arrival
        .take()
        .map(|arrival| claimed.comm.receive_claimed(arrival, buffer))
        .transpose()
        .map(requests::of_transfer)
}

pub fn mrecv(library: &Library, data: Data, message: &mut Handle, status: Option<&mut Status>) -> Result<()> {
    requests::complete(library, &mut receive_claimed(library, data, message)?, status)
}
