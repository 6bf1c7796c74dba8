//! The functions themselves. Each is for an open route, and calls the target's function at `INDEX`.
//!
//! With known handles they take no jump but that call: each costs up to a nanosecond.

use super::last::{AsItIs, Last, Nothing, Report, Started, read_in_halves};
use super::{Route, WAYS, known, route};
use crate::status::{KnownStatus, Layout, MpichStatus, OpenMpiStatus, StandardStatusOfMpich};
use crate::{Abi, Kind, argument::unless_ignored, functions};
use std::ffi::{c_int, c_void};
use std::hint::{cold_path, select_unpredictable};
use std::{marker::PhantomData, sync::atomic::Ordering::Relaxed};
use tresse_standard::REQUEST_NULL;

type Buffer = *mut c_void;

/// Of the sentinels only `MPI_BOTTOM` means anything here, and in C that is null in every ABI.
#[inline(always)]
fn address<A: Abi>(buffer: Buffer) -> Buffer {
    if buffer == A::sentinels().bottom { std::ptr::null_mut() } else { buffer }
}

#[inline(always)]
unsafe fn call<A: Abi, const INDEX: usize>(
    (buffer, count, datatype): (Buffer, c_int, A::Handle),
    (rank, tag, comm): (c_int, c_int, A::Handle),
    last: impl Last<A>,
) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        if let Some(datatype) = known::<A>(Kind::Datatype, datatype)
            && let Some(comm) = known::<A>(Kind::Comm, comm)
        {
            return call_target::<A, INDEX>((buffer, count, datatype), (rank, tag, comm), last);
        }
        cold_path();
        call_and_learn::<A, INDEX>(buffer, count, datatype, rank, tag, comm, last)
    }
}

/// Apart, so that the short way saves no registers.
#[cold]
#[inline(never)]
unsafe extern "C" fn call_and_learn<A: Abi, const INDEX: usize>(
    buffer: Buffer,
    count: c_int,
    datatype: A::Handle,
    rank: c_int,
    tag: c_int,
    comm: A::Handle,
    last: impl Last<A>,
) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        let (datatype, comm) = (route().handle::<A>(Kind::Datatype, datatype), route().handle::<A>(Kind::Comm, comm));
        call_target::<A, INDEX>((buffer, count, datatype), (rank, tag, comm), last)
    }
}

/// The handles are already the target's.
#[inline(always)]
unsafe fn call_target<A: Abi, const INDEX: usize>(
    (buffer, count, datatype): (Buffer, c_int, usize),
    (rank, tag, comm): (c_int, c_int, usize),
    last: impl Last<A>,
) -> c_int {
    type Six = unsafe extern "C" fn(Buffer, c_int, usize, c_int, c_int, usize) -> c_int;
    type Seven = unsafe extern "C" fn(Buffer, c_int, usize, c_int, c_int, usize, usize) -> c_int;
    // SAFETY: these are the program's own arguments, as the target wants them.
    unsafe {
        let route = route();
        let (buffer, rank, tag) = (address::<A>(buffer), route.ranks.translate(rank), route.tags.translate(tag));
        let entry = route.entries[INDEX];
        route.code::<A>(last.around(
            route,
            #[inline(always)]
            |last| match last {
                None => entry.function::<Six>()(buffer, count, datatype, rank, tag, comm),
                Some(last) => entry.function::<Seven>()(buffer, count, datatype, rank, tag, comm, last),
            },
        ))
    }
}

/// A blocking send of any mode.
#[inline(always)]
pub unsafe extern "C" fn send<A: Abi, const INDEX: usize>(
    buffer: Buffer,
    count: c_int,
    datatype: A::Handle,
    rank: c_int,
    tag: c_int,
    comm: A::Handle,
) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe { call::<A, INDEX>((buffer, count, datatype), (rank, tag, comm), Nothing) }
}

/// A non-blocking send or receive.
#[inline(always)]
pub unsafe extern "C" fn start<A: Abi, const INDEX: usize>(
    buffer: Buffer,
    count: c_int,
    datatype: A::Handle,
    rank: c_int,
    tag: c_int,
    comm: A::Handle,
    request: *mut A::Handle,
) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        if request.is_null() {
            // For the target to refuse.
            cold_path();
            return call_and_learn::<A, INDEX>(buffer, count, datatype, rank, tag, comm, AsItIs(0));
        }
        call::<A, INDEX>((buffer, count, datatype), (rank, tag, comm), Started(request))
    }
}

/// Evaluates `known` with `Its` as the target's status, or `unknown` if a front cannot read that.
macro_rules! by_layout {
    ($has_layout:expr, $Its:ident => $known:expr, _ => $unknown:expr) => {
        if $has_layout(Layout::Mpich) {
            type $Its = MpichStatus;
            $known
        } else if $has_layout(Layout::OpenMpi) {
            type $Its = OpenMpiStatus;
            $known
        } else if $has_layout(Layout::StandardOfMpich) {
            type $Its = StandardStatusOfMpich;
            $known
        } else {
            cold_path();
            $unknown
        }
    };
}

/// `MPI_Recv` has a copy for each layout of the target's status, since choosing among them takes jumps.
pub fn receive_way<A: Abi, const INDEX: usize>(layout: Layout) -> *mut c_void {
    by_layout!(|known| layout == known, Its => receive_as::<A, INDEX, Its> as _, _ => receive::<A, INDEX> as _)
}

#[inline(always)]
pub unsafe extern "C" fn receive<A: Abi, const INDEX: usize>(
    buffer: Buffer,
    count: c_int,
    datatype: A::Handle,
    rank: c_int,
    tag: c_int,
    comm: A::Handle,
    status: *mut A::Status,
) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        by_layout!(
            |layout| route().has_layout(layout),
            Its => receive_as::<A, INDEX, Its>(buffer, count, datatype, rank, tag, comm, status),
            _ => if unless_ignored::<A>(status).is_null() {
                receive_unreported::<A, INDEX>(buffer, count, datatype, rank, tag, comm, status)
            } else {
                learn_layout(route(), functions::Recv::<A>(buffer, count, datatype, rank, tag, comm, status), |layout| {
                    if !A::IS_FORTRAN {
                        WAYS[INDEX].store(receive_way::<A, INDEX>(layout), Relaxed);
                    }
                })
            }
        )
    }
}

#[inline(always)]
unsafe extern "C" fn receive_as<A: Abi, const INDEX: usize, Its: KnownStatus>(
    buffer: Buffer,
    count: c_int,
    datatype: A::Handle,
    rank: c_int,
    tag: c_int,
    comm: A::Handle,
    status: *mut A::Status,
) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        if unless_ignored::<A>(status).is_null() {
            cold_path();
            return receive_unreported::<A, INDEX>(buffer, count, datatype, rank, tag, comm, status);
        }
        call::<A, INDEX>((buffer, count, datatype), (rank, tag, comm), Report(status, PhantomData::<Its>))
    }
}

/// In line, its checks would be merged with those of the longer way, and slow that.
#[inline(never)]
unsafe extern "C" fn receive_unreported<A: Abi, const INDEX: usize>(
    buffer: Buffer,
    count: c_int,
    datatype: A::Handle,
    rank: c_int,
    tag: c_int,
    comm: A::Handle,
    _: *mut A::Status,
) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe { call::<A, INDEX>((buffer, count, datatype), (rank, tag, comm), AsItIs(route().passage.ignored_status)) }
}

/// The back may have learnt the layout from the status of the call that has returned `code`.
fn learn_layout(route: &Route, code: c_int, on_learning: impl FnOnce(Layout)) -> c_int {
    let learnt = (route.passage.status_layout)();
    if learnt != Layout::Other {
        route.status_layout.store(learnt as u8, Relaxed);
        on_learning(learnt);
    }
    code
}

#[inline(always)]
pub unsafe extern "C" fn send_receive<A: Abi, const INDEX: usize>(
    sent: Buffer,
    sent_count: c_int,
    sent_type: A::Handle,
    to: c_int,
    sent_tag: c_int,
    room: Buffer,
    room_count: c_int,
    room_type: A::Handle,
    from: c_int,
    tag: c_int,
    comm: A::Handle,
    status: *mut A::Status,
) -> c_int {
    type Both = unsafe extern "C" fn(
        Buffer,
        c_int,
        usize,
        c_int,
        c_int,
        Buffer,
        c_int,
        usize,
        c_int,
        c_int,
        usize,
        usize,
    ) -> c_int;
    // SAFETY: these are the program's own arguments, as the target wants them.
    unsafe {
        let route = route();
        let its_sent_type = route.handle::<A>(Kind::Datatype, sent_type);
        let its_room_type = route.handle::<A>(Kind::Datatype, room_type);
        let its_comm = route.handle::<A>(Kind::Comm, comm);
        let Route { ranks, tags, .. } = route;
        macro_rules! call_with {
            ($last:expr) => {
                route.code::<A>(Last::<A>::around(
                    $last,
                    route,
                    #[inline(always)]
                    |status| {
                        route.entries[INDEX].function::<Both>()(
                            address::<A>(sent),
                            sent_count,
                            its_sent_type,
                            ranks.translate(to),
                            tags.translate(sent_tag),
                            address::<A>(room),
                            room_count,
                            its_room_type,
                            ranks.translate(from),
                            tags.translate(tag),
                            its_comm,
                            status.unwrap_or(0),
                        )
                    },
                ))
            };
        }
        if unless_ignored::<A>(status).is_null() {
            return call_with!(AsItIs(route.passage.ignored_status));
        }
        by_layout!(|layout| route.has_layout(layout), Its => call_with!(Report(status, PhantomData::<Its>)), _ => {
            let code = functions::Sendrecv::<A>(
                sent, sent_count, sent_type, to, sent_tag, room, room_count, room_type, from, tag, comm, status,
            );
            learn_layout(route, code, drop)
        })
    }
}

#[inline(always)]
pub unsafe extern "C" fn wait<A: Abi, const INDEX: usize>(request: *mut A::Handle, status: *mut A::Status) -> c_int {
    type Wait = unsafe extern "C" fn(&mut usize, usize) -> c_int;
    #[inline(never)]
    unsafe extern "C" fn through_the_back<A: Abi>(request: *mut A::Handle, status: *mut A::Status) -> c_int {
        // SAFETY: the program's own arguments.
        unsafe { functions::Wait::<A>(request, status) }
    }
    // SAFETY: the program has passed the place of a request, and the target gets that request as it wants it.
    unsafe {
        if request.is_null() || status != A::sentinels().status_ignore.cast() {
            cold_path();
            return through_the_back::<A>(request, status);
        }
        let Route { passage, entries, null_request, .. } = route();
        let own = A::handle_in(Kind::Request, request.read_unaligned());
        let mut its = passage.numbering.expand_request(own, passage.shift);
        let code = entries[INDEX].function::<Wait>()(&mut its, passage.ignored_status);
        // A wait frees its request or leaves it alone.
        let (is_freed, null) = (read_in_halves(&its) == *null_request, A::handle_out(Kind::Request, REQUEST_NULL));
        request.write_unaligned(select_unpredictable(is_freed, null, request.read_unaligned()));
        route().code::<A>(code)
    }
}
