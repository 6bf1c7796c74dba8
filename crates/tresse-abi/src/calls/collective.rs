//! Collectives that move data. A body describes the operation; its entry point runs it in one of the three forms.

use crate::prelude::*;
use tresse_mpi::{Collective, Pieces, Root};

/// An argument that has a piece for each rank.
pub(super) trait Spread {
    fn address(&self) -> Address;
    fn spread(&self, library: &Library, ranks: usize) -> Result<Pieces<'static>>;
}

impl Spread for Data {
    fn address(&self) -> Address {
        self.address
    }

    fn spread(&self, library: &Library, ranks: usize) -> Result<Pieces<'static>> {
        self.pieces(library, ranks)
    }
}

impl Spread for Varied {
    fn address(&self) -> Address {
        self.address
    }

    fn spread(&self, library: &Library, ranks: usize) -> Result<Pieces<'static>> {
        self.pieces(library, ranks)
    }
}

/// The root, and whether it is this rank.
pub(super) fn checked_root(root: i32, comm: &Comm) -> Result<(Root, bool)> {
    match (root, comm.remote_group()) {
        (standard::ROOT, Some(_)) => Ok((Root::Here, true)),
        (standard::PROC_NULL, Some(_)) => Ok((Root::Beside, false)),
        (_, remote) => {
            let rank = comm.target(root, "root").map_err(|error| error.reclassed(Class::ROOT))?;
            Ok((Root::Rank(rank), remote.is_none() && rank == comm.rank()))
        }
    }
}

/// Whether the buffer stands for data that is in place, which an intercommunicator never has.
#[inline(always)]
pub(super) fn is_in_place(address: Address, comm: &Comm) -> bool {
    address.is_in_place() && comm.remote_group().is_none()
}

/// The two sides of a gather or a scatter: this rank's own piece, and at the root, everyone's.
fn rooted(
    library: &Library,
    own: Data,
    all: impl Spread,
    root: i32,
    comm: &Comm,
) -> Result<(Option<Buffer>, Option<Pieces<'static>>, Root)> {
    let (root, is_root) = checked_root(root, comm)?;
    let has_own = matches!(root, Root::Rank(_)) && !(is_root && own.address.is_in_place());
    let own = has_own.then(|| own.buffer(library)).transpose()?;
    Ok((own, is_root.then(|| all.spread(library, comm.target_count())).transpose()?, root))
}

#[inline(always)]
pub fn barrier(_: &Library, _: &Comm) -> Result<Collective<'static>> {
    Ok(Collective::Barrier)
}

pub fn bcast(library: &Library, data: Data, root: i32, comm: &Comm) -> Result<Collective<'static>> {
    let (root, _) = checked_root(root, comm)?;
    Ok(Collective::Broadcast { data: if root == Root::Beside { Buffer::EMPTY } else { data.buffer(library)? }, root })
}

pub fn gather(library: &Library, send: Data, receive: Data, root: i32, comm: &Comm) -> Result<Collective<'static>> {
    rooted(library, send, receive, root, comm).map(|(send, receive, root)| Collective::Gather { send, receive, root })
}

pub fn gatherv(library: &Library, send: Data, receive: Varied, root: i32, comm: &Comm) -> Result<Collective<'static>> {
    rooted(library, send, receive, root, comm).map(|(send, receive, root)| Collective::Gather { send, receive, root })
}

pub fn scatter(library: &Library, send: Data, receive: Data, root: i32, comm: &Comm) -> Result<Collective<'static>> {
    rooted(library, receive, send, root, comm).map(|(receive, send, root)| Collective::Scatter { send, receive, root })
}

pub fn scatterv(library: &Library, send: Varied, receive: Data, root: i32, comm: &Comm) -> Result<Collective<'static>> {
    rooted(library, receive, send, root, comm).map(|(receive, send, root)| Collective::Scatter { send, receive, root })
}

fn all_gather(library: &Library, send: Data, receive: impl Spread, comm: &Comm) -> Result<Collective<'static>> {
    let send = (!is_in_place(send.address, comm)).then(|| send.buffer(library)).transpose()?;
    Ok(Collective::AllGather { send, receive: receive.spread(library, comm.target_count())? })
}

pub fn allgather(library: &Library, send: Data, receive: Data, comm: &Comm) -> Result<Collective<'static>> {
    all_gather(library, send, receive, comm)
}

pub fn allgatherv(library: &Library, send: Data, receive: Varied, comm: &Comm) -> Result<Collective<'static>> {
    all_gather(library, send, receive, comm)
}

fn all_to_all<S: Spread>(library: &Library, send: S, receive: S, comm: &Comm) -> Result<Collective<'static>> {
    let send = (!is_in_place(send.address(), comm)).then(|| send.spread(library, comm.target_count())).transpose()?;
    Ok(Collective::AllToAll { send, receive: receive.spread(library, comm.target_count())? })
}

pub fn alltoall(library: &Library, send: Data, receive: Data, comm: &Comm) -> Result<Collective<'static>> {
    let mut work = all_to_all(library, send, receive, comm)?;
    // Against the standard, programs give more room than is sent. The algorithms for equal pieces would misplace the data.
    if let Collective::AllToAll { send: Some(send), receive } = &mut work
        && comm.remote_group().is_none()
        && (1..receive.longest()).contains(&send.longest())
    {
        *receive = receive.listed(comm.target_count());
    }
    Ok(work)
}

pub fn alltoallv(library: &Library, send: Varied, receive: Varied, comm: &Comm) -> Result<Collective<'static>> {
    all_to_all(library, send, receive, comm)
}

pub use alltoallv as alltoallw;
