//! Blocking collectives of predefined datatypes. Their bodies would describe them alike, but through memory, which takes
//! some tens of nanoseconds.

use super::{ANY_LENGTH, recent};
use crate::argument::plain_buffer;
use crate::entry::{self, keep_helpers_out, unguarded};
use crate::prelude::{Buffer, Handle, standard};
use crate::table::Kind;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use tresse_mpi::{Collective, Comm, Pieces, Reduction, Root};

#[inline(always)]
pub unsafe fn barrier(comm: Handle) -> Option<c_int> {
    let library = unguarded()?;
    let object = library.comms.peek(comm)?;
    library.call.set(("MPI_Barrier", (Kind::Comm, comm)));
    keep_helpers_out()
        .and_then(|_held| object.try_barrier())
        .map(|result| entry::conclude("MPI_Barrier", (Kind::Comm, comm), result))
}

#[inline(always)]
pub unsafe fn allreduce(
    send: *mut c_void,
    receive: *mut c_void,
    count: c_int,
    datatype: Handle,
    op: Handle,
    comm: Handle,
) -> Option<c_int> {
    let library = unguarded()?;
    let (kernel, send) = (library.kernel(op, datatype)?, if send == standard::IN_PLACE { receive } else { send });
    // SAFETY: the program's own arguments.
    let (send, receive) = unsafe {
        (plain_buffer(send, count, datatype, ANY_LENGTH)?, plain_buffer(receive, count, datatype, ANY_LENGTH)?)
    };
    let (object, held) = (library.comms.peek(comm)?, keep_helpers_out()?);
    library.call.set(("MPI_Allreduce", (Kind::Comm, comm)));
    let result = object.try_all_reduce(&send, &receive, kernel)?;
    drop(held);
    Some(entry::conclude("MPI_Allreduce", (Kind::Comm, comm), result))
}

/// A call's own buffer, count and datatype.
#[derive(Clone, Copy)]
struct Side(*mut c_void, c_int, Handle);

impl Side {
    /// `None` for data that is in place, whatever its count.
    #[inline(always)]
    fn buffer(self) -> Option<Buffer> {
        // SAFETY: the program's own arguments.
        unsafe {
            plain_buffer(Some(self.0).filter(|address| *address != standard::IN_PLACE)?, self.1, self.2, ANY_LENGTH)
        }
    }

    /// One such buffer after another, for each rank.
    #[inline(always)]
    fn pieces(self, comm: &Comm) -> Option<Pieces> {
        let all = Self(self.0, self.1.checked_mul(comm.target_count() as c_int)?, self.2);
        Some(Pieces::Regular { each: self.buffer()?.len(), whole: all.buffer()? })
    }
}

/// A call on an intracommunicator.
#[derive(Clone, Copy)]
struct Call {
    name: &'static str,
    handle: Handle,
    comm: &'static Comm,
}

impl Call {
    #[inline(always)]
    fn on(handle: Handle, name: &'static str) -> Option<Self> {
        recent(handle).filter(|comm| comm.remote_group().is_none()).map(|comm| Self { name, handle, comm })
    }

    /// The root, and whether it is this rank.
    #[inline(always)]
    fn root(self, root: c_int) -> Option<(Root, bool)> {
        let root = root as u32;
        ((root as usize) < self.comm.target_count()).then(|| (Root::Rank(root), root == self.comm.rank()))
    }

    #[inline(always)]
    fn run(self, work: Collective) -> Option<c_int> {
        // Plain buffers own nothing.
        let (Self { name, handle, comm }, work) = (self, ManuallyDrop::new(work));
        let (library, held) = (unguarded()?, keep_helpers_out()?);
        library.call.set((name, (Kind::Comm, handle)));
        let result = comm.run(&work);
        drop(held);
        Some(entry::conclude(name, (Kind::Comm, handle), result))
    }
}

#[inline(always)]
pub unsafe fn bcast(address: *mut c_void, count: c_int, datatype: Handle, root: c_int, comm: Handle) -> Option<c_int> {
    let call = Call::on(comm, "MPI_Bcast")?;
    call.run(Collective::Broadcast { root: call.root(root)?.0, data: Side(address, count, datatype).buffer()? })
}

#[inline(always)]
pub unsafe fn reduce(
    send: *mut c_void,
    receive: *mut c_void,
    count: c_int,
    datatype: Handle,
    op: Handle,
    root: c_int,
    comm: Handle,
) -> Option<c_int> {
    let (call, kernel) = (Call::on(comm, "MPI_Reduce")?, unguarded()?.kernel(op, datatype)?);
    let (root, is_root) = call.root(root)?;
    let receive = if is_root { receive } else { send };
    let send = Side(if send == standard::IN_PLACE { receive } else { send }, count, datatype).buffer()?;
    let reduction = Reduction::Builtin { kernel, unit: crate::predefined::element_size(datatype) };
    call.run(Collective::Reduce { send, receive: Side(receive, count, datatype).buffer()?, reduction, root })
}

macro_rules! with_two_sides {
    ($($function:ident $name:literal |$call:ident, $send:ident, $receive:ident $(, $root:ident)?| $body:block)*) => {$(
        #[inline(always)]
        pub unsafe fn $function(
            send: *mut c_void,
            send_count: c_int,
            send_type: Handle,
            receive: *mut c_void,
            receive_count: c_int,
            receive_type: Handle,
            $($root: c_int,)?
            comm: Handle,
        ) -> Option<c_int> {
            let ($send, $receive) = (Side(send, send_count, send_type), Side(receive, receive_count, receive_type));
            let $call = Call::on(comm, $name)?;
            $body
        }
    )*};
}

with_two_sides! {
    gather "MPI_Gather" |call, send, receive, root| {
        let ((root, is_root), send) = (call.root(root)?, Some(send.buffer()?));
        match is_root {
            true => call.run(Collective::Gather { send, receive: Some(receive.pieces(call.comm)?), root }),
            false => call.run(Collective::Gather { send, receive: None, root }),
        }
    }
    scatter "MPI_Scatter" |call, send, receive, root| {
        let ((root, is_root), receive) = (call.root(root)?, Some(receive.buffer()?));
        match is_root {
            true => call.run(Collective::Scatter { send: Some(send.pieces(call.comm)?), receive, root }),
            false => call.run(Collective::Scatter { send: None, receive, root }),
        }
    }
    allgather "MPI_Allgather" |call, send, receive| {
        call.run(Collective::AllGather { send: Some(send.buffer()?), receive: receive.pieces(call.comm)? })
    }
    alltoall "MPI_Alltoall" |call, send, receive| {
        call.run(Collective::AllToAll { send: Some(send.pieces(call.comm)?), receive: receive.pieces(call.comm)? })
    }
}
