//! The commonest calls, with the commonest arguments, in as few instructions as can be.
//!
//! An entry point tries its shortcut first. One that finds anything unusual, such as a second thread, a derived datatype or a
//! bad argument, returns `None` having done nothing, and the call's body then does it all.
#![allow(clippy::too_many_arguments, reason = "the standard sets the parameters")]

mod collective;
mod one_sided;

pub use collective::*;
pub use one_sided::*;

use crate::argument::plain_buffer;
use crate::entry::Favour;
use crate::prelude::*;
use crate::requests;
use std::ffi::{c_int, c_void};
use tresse_mpi::{ANY, Selector};

const ANY_LENGTH: usize = isize::MAX as usize;

/// The shortcuts of a blocking and an immediate send, for a message of at most so many bytes.
macro_rules! sends {
    ($($blocking:ident $immediate:ident $attempt:ident $most:ident;)*) => {$(
        #[inline(always)]
        pub unsafe fn $blocking(
            address: *mut c_void,
            count: c_int,
            datatype: Handle,
            dest: c_int,
            tag: c_int,
            comm: Handle,
        ) -> Option<c_int> {
            // SAFETY: the program's own arguments.
            let buffer = unsafe { plain_buffer(address, count, datatype, tresse_mpi::$most) }?;
            (tag >= 0 && Favour::take()?.comm(comm)?.$attempt(dest as u32, tag as u32, &buffer)).then_some(standard::SUCCESS)
        }

        #[inline(always)]
        pub unsafe fn $immediate(
            address: *mut c_void,
            count: c_int,
            datatype: Handle,
            dest: c_int,
            tag: c_int,
            comm: Handle,
            request: *mut Handle,
        ) -> Option<c_int> {
            // SAFETY: the program's own arguments.
            unsafe {
                let request = request.as_mut()?;
                $blocking(address, count, datatype, dest, tag, comm).inspect(|_| *request = requests::SENT)
            }
        }
    )*};
}

sends! {
    send isend try_send_short INLINE_CAPACITY;
    send_frame isend_frame try_send_frame FRAME_CAPACITY;
}

#[inline(always)]
fn selector(source: c_int, tag: c_int, comm: &tresse_mpi::Comm) -> Option<Selector> {
    let wild = |given, wildcard| {
        std::hint::cold_path();
        (given == wildcard).then_some(ANY)
    };
    let source = if (source as u32 as usize) < comm.target_count() {
        source as u32
    } else {
        wild(source, standard::ANY_SOURCE)?
    };
    Some(Selector { source, tag: if tag >= 0 { tag as u32 } else { wild(tag, standard::ANY_TAG)? } })
}

#[inline(always)]
pub unsafe fn irecv(
    address: *mut c_void,
    count: c_int,
    datatype: Handle,
    source: c_int,
    tag: c_int,
    comm: Handle,
    request: *mut Handle,
) -> Option<c_int> {
    // SAFETY: the program's own arguments.
    let (request, buffer) =
        unsafe { (request.as_mut()?, plain_buffer(address, count, datatype, tresse_mpi::EAGER_LIMIT)?) };
    let favour = Favour::take()?;
    let comm = favour.comm(comm)?;
    *request = requests::of_transfer(Some(comm.try_post(selector(source, tag, comm)?, buffer)?));
    Some(standard::SUCCESS)
}

#[inline(always)]
pub unsafe fn recv(
    address: *mut c_void,
    count: c_int,
    datatype: Handle,
    source: c_int,
    tag: c_int,
    comm: Handle,
    status: *mut Status,
) -> Option<c_int> {
    // SAFETY: the program's own arguments.
    let (buffer, status) = unsafe { (plain_buffer(address, count, datatype, ANY_LENGTH)?, status.as_mut()) };
    let favour = Favour::take()?;
    let comm = favour.comm(comm)?;
    let (Selector { source, tag }, len) = comm.try_receive(selector(source, tag, comm)?, &buffer)?;
    requests::describe(status, source as i32, tag as i32, len);
    Some(standard::SUCCESS)
}

/// A test that finds nothing, as most do.
#[inline(always)]
pub unsafe fn test(request: *mut Handle, flag: *mut c_int, _: *mut Status) -> Option<c_int> {
    // SAFETY: the program's own arguments.
    let (transfer, flag) = unsafe { (requests::as_transfer(*request.as_ref()?)?, flag.as_mut()?) };
    Favour::take()?.library()?.mpi().would_test_in_vain(transfer).then(|| *flag = 0)?;
    Some(standard::SUCCESS)
}

#[inline(always)]
pub unsafe fn testany(
    count: c_int,
    requests: *mut Handle,
    index: *mut c_int,
    flag: *mut c_int,
    status: *mut Status,
) -> Option<c_int> {
    // SAFETY: the program's own arguments.
    unsafe {
        let index = index.as_mut().filter(|_| count == 1)?;
        test(requests, flag, status).inspect(|_| *index = standard::UNDEFINED)
    }
}

/// The next `len` bytes of a packed buffer, past which the position moves.
///
/// # Safety
/// The others must be a call's own arguments.
#[inline(always)]
unsafe fn advance(packed: *mut c_void, size: c_int, position: *mut c_int, len: usize) -> Option<Buffer> {
    // SAFETY: the caller's promise.
    let (whole, position) = unsafe { (plain_buffer(packed, size, standard::BYTE, ANY_LENGTH)?, position.as_mut()?) };
    let at = usize::try_from(*position).ok().filter(|at| at + len <= whole.len())?;
    *position += len as c_int;
    Some(whole.slice(at, len))
}

#[inline(always)]
pub unsafe fn pack(
    address: *mut c_void,
    count: c_int,
    datatype: Handle,
    packed: *mut c_void,
    size: c_int,
    position: *mut c_int,
    comm: Handle,
) -> Option<c_int> {
    Favour::take()?.comm(comm)?;
    // SAFETY: the program's own arguments.
    unsafe {
        let data = plain_buffer(address, count, datatype, ANY_LENGTH)?;
        advance(packed, size, position, data.len())?.copy_from(&data);
    }
    Some(standard::SUCCESS)
}

#[inline(always)]
pub unsafe fn unpack(
    packed: *mut c_void,
    size: c_int,
    position: *mut c_int,
    address: *mut c_void,
    count: c_int,
    datatype: Handle,
    comm: Handle,
) -> Option<c_int> {
    Favour::take()?.comm(comm)?;
    // SAFETY: the program's own arguments.
    unsafe {
        let data = plain_buffer(address, count, datatype, ANY_LENGTH)?;
        data.copy_from(&advance(packed, size, position, data.len())?);
    }
    Some(standard::SUCCESS)
}
