//! Blocking collectives of predefined datatypes. Their bodies would describe them alike, but through memory, which takes
//! some tens of nanoseconds.

use super::ANY_LENGTH;
use crate::argument::plain_buffer;
use crate::entry::{self, Favour};
use crate::predefined::element_size;
use crate::prelude::{Buffer, Handle, standard};
use crate::table::Kind;
use smallvec::SmallVec;
use std::ffi::{c_int, c_void};
use std::{borrow::Cow, mem::ManuallyDrop, slice};
use tresse_layout::Kernel;
use tresse_mpi::{Collective, Comm, Pieces, Reduction, Root};

#[inline(always)]
pub unsafe fn barrier(comm: Handle) -> Option<c_int> {
    Call::on(comm, "MPI_Barrier")?.attempt(Comm::try_barrier)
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
    let call = Call::on(comm, "MPI_Allreduce")?;
    let kernel = call.kernel(op, datatype)?;
    let send = Side(if send == standard::IN_PLACE { receive } else { send }, count, datatype).buffer()?;
    let receive = Side(receive, count, datatype).buffer()?;
    call.attempt(
        #[inline(always)]
        |comm| comm.try_all_reduce(&send, &receive, kernel),
    )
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
    fn pieces(self, comm: &Comm) -> Option<Pieces<'static>> {
        let all = Self(self.0, self.1.checked_mul(comm.target_count() as c_int)?, self.2);
        Some(Pieces::Regular { each: self.buffer()?.len(), whole: all.buffer()? })
    }
}

/// A call's own buffer, counts, displacements and datatype.
#[derive(Clone, Copy)]
struct Sides(*mut c_void, *const c_int, *const c_int, Handle);

impl Sides {
    #[inline(always)]
    fn pieces<'call>(self, comm: &Comm) -> Option<Pieces<'call>> {
        let Self(start, counts, displacements, datatype) = self;
        let (counts, starts) = (for_each_rank(counts, comm)?, for_each_rank(displacements, comm)?);
        let mut end = 0;
        for (&count, &start) in counts.iter().zip(starts).filter(|(count, _)| **count != 0) {
            end = start.checked_add(count).filter(|_| count > 0 && start >= 0)?.max(end);
        }
        let whole = Side(start, end, datatype).buffer()?;
        Some(Pieces::Counted { whole, counts, starts, unit: element_size(datatype) })
    }
}

#[inline(always)]
fn for_each_rank<'call>(numbers: *const c_int, comm: &Comm) -> Option<&'call [c_int]> {
    // SAFETY: the program has passed that many.
    (!numbers.is_null() && numbers.is_aligned()).then(|| unsafe { slice::from_raw_parts(numbers, comm.target_count()) })
}

/// A call on an intracommunicator.
struct Call {
    name: &'static str,
    handle: Handle,
    comm: &'static Comm,
    favour: Favour,
}

impl Call {
    #[inline(always)]
    fn on(handle: Handle, name: &'static str) -> Option<Self> {
        let favour = Favour::take()?;
        let comm = favour.comm(handle).filter(|comm| comm.remote_group().is_none())?;
        Some(Self { name, handle, comm, favour })
    }

    #[inline(always)]
    fn kernel(&self, op: Handle, datatype: Handle) -> Option<Kernel> {
        self.favour.library()?.kernel(op, datatype)
    }

    /// The root, and whether it is this rank.
    #[inline(always)]
    fn root(&self, root: c_int) -> Option<(Root, bool)> {
        let root = root as u32;
        ((root as usize) < self.comm.target_count()).then(|| (Root::Rank(root), root == self.comm.rank()))
    }

    #[inline(always)]
    fn attempt(self, work: impl FnOnce(&Comm) -> Option<tresse_mpi::Result<()>>) -> Option<c_int> {
        let Self { name, handle, comm, favour } = self;
        favour.note_call((name, (Kind::Comm, handle)));
        let result = work(comm)?;
        comm.catch_up();
        drop(favour);
        Some(entry::conclude(name, (Kind::Comm, handle), result))
    }

    #[inline(always)]
    fn run(self, work: Collective) -> Option<c_int> {
        // Plain buffers and borrowed lists own nothing.
        let work = ManuallyDrop::new(work);
        self.attempt(
            #[inline(always)]
            |comm| Some(comm.run(&work)),
        )
    }

    #[inline(always)]
    fn reduce_scatter(
        self,
        [send, receive]: [*mut c_void; 2],
        count_of: impl Fn(usize) -> c_int,
        datatype: Handle,
        op: Handle,
    ) -> Option<c_int> {
        let (kernel, counts) = (self.kernel(op, datatype)?, (0..self.comm.target_count()).map(&count_of));
        let total =
            counts.clone().try_fold(0, |total: c_int, count| total.checked_add(count).filter(|_| count >= 0))?;
        let send = Side(send, total, datatype).buffer()?;
        let receive = Side(receive, count_of(self.comm.rank() as usize), datatype).buffer()?;
        if total == 0 {
            return Some(standard::SUCCESS);
        }
        let unit = element_size(datatype);
        let lens: SmallVec<[usize; 16]> = counts.map(|count| count as usize * unit).collect();
        let (lens, reduction) = (Cow::Borrowed(&lens[..]), Reduction::Builtin { kernel, unit });
        self.run(Collective::ReduceScatter { send, receive, lens, reduction })
    }
}

#[inline(always)]
pub unsafe fn bcast(address: *mut c_void, count: c_int, datatype: Handle, root: c_int, comm: Handle) -> Option<c_int> {
    let call = Call::on(comm, "MPI_Bcast")?;
    let (root, _) = call.root(root)?;
    call.run(Collective::Broadcast { root, data: Side(address, count, datatype).buffer()? })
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
    let call = Call::on(comm, "MPI_Reduce")?;
    let (kernel, (root, is_root)) = (call.kernel(op, datatype)?, call.root(root)?);
    let receive = if is_root { receive } else { send };
    let send = Side(if send == standard::IN_PLACE { receive } else { send }, count, datatype).buffer()?;
    let reduction = Reduction::Builtin { kernel, unit: element_size(datatype) };
    call.run(Collective::Reduce { send, receive: Side(receive, count, datatype).buffer()?, reduction, root })
}

#[inline(always)]
pub unsafe fn gatherv(
    send: *mut c_void,
    send_count: c_int,
    send_type: Handle,
    receive: *mut c_void,
    counts: *const c_int,
    displacements: *const c_int,
    receive_type: Handle,
    root: c_int,
    comm: Handle,
) -> Option<c_int> {
    let call = Call::on(comm, "MPI_Gatherv")?;
    let ((root, is_root), send) = (call.root(root)?, Some(Side(send, send_count, send_type).buffer()?));
    if !is_root {
        return call.run(Collective::Gather { send, receive: None, root });
    }
    let receive = Some(Sides(receive, counts, displacements, receive_type).pieces(call.comm)?);
    call.run(Collective::Gather { send, receive, root })
}

#[inline(always)]
pub unsafe fn scatterv(
    send: *mut c_void,
    counts: *const c_int,
    displacements: *const c_int,
    send_type: Handle,
    receive: *mut c_void,
    receive_count: c_int,
    receive_type: Handle,
    root: c_int,
    comm: Handle,
) -> Option<c_int> {
    let call = Call::on(comm, "MPI_Scatterv")?;
    let ((root, is_root), receive) = (call.root(root)?, Some(Side(receive, receive_count, receive_type).buffer()?));
    if !is_root {
        return call.run(Collective::Scatter { send: None, receive, root });
    }
    let send = Some(Sides(send, counts, displacements, send_type).pieces(call.comm)?);
    call.run(Collective::Scatter { send, receive, root })
}

#[inline(always)]
pub unsafe fn allgatherv(
    send: *mut c_void,
    send_count: c_int,
    send_type: Handle,
    receive: *mut c_void,
    counts: *const c_int,
    displacements: *const c_int,
    receive_type: Handle,
    comm: Handle,
) -> Option<c_int> {
    let (call, send) = (Call::on(comm, "MPI_Allgatherv")?, Some(Side(send, send_count, send_type).buffer()?));
    let receive = Sides(receive, counts, displacements, receive_type).pieces(call.comm)?;
    call.run(Collective::AllGather { send, receive })
}

#[inline(always)]
pub unsafe fn alltoallv(
    send: *mut c_void,
    send_counts: *const c_int,
    send_displacements: *const c_int,
    send_type: Handle,
    receive: *mut c_void,
    counts: *const c_int,
    displacements: *const c_int,
    receive_type: Handle,
    comm: Handle,
) -> Option<c_int> {
    let call = Call::on(comm, "MPI_Alltoallv")?;
    let send = Some(Sides(send, send_counts, send_displacements, send_type).pieces(call.comm)?);
    let receive = Sides(receive, counts, displacements, receive_type).pieces(call.comm)?;
    call.run(Collective::AllToAll { send, receive })
}

#[inline(always)]
pub unsafe fn reduce_scatter(
    send: *mut c_void,
    receive: *mut c_void,
    counts: *const c_int,
    datatype: Handle,
    op: Handle,
    comm: Handle,
) -> Option<c_int> {
    let call = Call::on(comm, "MPI_Reduce_scatter")?;
    let counts = for_each_rank(counts, call.comm)?;
    call.reduce_scatter([send, receive], |rank| counts[rank], datatype, op)
}

#[inline(always)]
pub unsafe fn reduce_scatter_block(
    send: *mut c_void,
    receive: *mut c_void,
    count: c_int,
    datatype: Handle,
    op: Handle,
    comm: Handle,
) -> Option<c_int> {
    Call::on(comm, "MPI_Reduce_scatter_block")?.reduce_scatter([send, receive], |_| count, datatype, op)
}

#[inline(always)]
pub unsafe fn reduce_local(
    first: *mut c_void,
    second: *mut c_void,
    count: c_int,
    datatype: Handle,
    op: Handle,
) -> Option<c_int> {
    let kernel = Favour::take()?.library()?.kernel(op, datatype)?;
    let (first, second) = (Side(first, count, datatype).buffer()?, Side(second, count, datatype).buffer()?);
    kernel.combine(&second, &first, &second);
    Some(standard::SUCCESS)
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
        if !is_root {
            return call.run(Collective::Gather { send, receive: None, root });
        }
        let receive = Some(receive.pieces(call.comm)?);
        call.run(Collective::Gather { send, receive, root })
    }
    scatter "MPI_Scatter" |call, send, receive, root| {
        let ((root, is_root), receive) = (call.root(root)?, Some(receive.buffer()?));
        if !is_root {
            return call.run(Collective::Scatter { send: None, receive, root });
        }
        let send = Some(send.pieces(call.comm)?);
        call.run(Collective::Scatter { send, receive, root })
    }
    allgather "MPI_Allgather" |call, send, receive| {
        let (send, receive) = (Some(send.buffer()?), receive.pieces(call.comm)?);
        call.run(Collective::AllGather { send, receive })
    }
    alltoall "MPI_Alltoall" |call, send, receive| {
        let (send, receive) = (send.pieces(call.comm)?, receive.pieces(call.comm)?);
        (send.longest() == receive.longest()).then_some(())?;
        call.run(Collective::AllToAll { send: Some(send), receive })
    }
}
