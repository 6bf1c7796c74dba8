//! Collectives between the neighbours of a topology.

use super::collective::Spread;
use crate::prelude::*;
use tresse_mpi::{Collective, Pieces};

fn exchange(
    library: &Library,
    send: impl FnOnce(usize) -> Result<Pieces<'static>>,
    receive: impl Spread,
    comm: &Comm,
) -> Result<Collective<'static>> {
    let [sources, destinations] = super::topology::of(comm)?.neighbors(comm.rank());
    Ok(Collective::Neighbors { send: send(destinations.len())?, receive: receive.spread(library, sources.len())? })
}

pub fn neighbor_allgather(library: &Library, send: Data, receive: Data, comm: &Comm) -> Result<Collective<'static>> {
    exchange(library, |_| send.buffer(library).map(Pieces::Same), receive, comm)
}

pub fn neighbor_allgatherv(library: &Library, send: Data, receive: Varied, comm: &Comm) -> Result<Collective<'static>> {
    exchange(library, |_| send.buffer(library).map(Pieces::Same), receive, comm)
}

pub fn neighbor_alltoall(library: &Library, send: Data, receive: Data, comm: &Comm) -> Result<Collective<'static>> {
    exchange(library, |ranks| send.pieces(library, ranks), receive, comm)
}

pub fn neighbor_alltoallv(
    library: &Library,
    send: Varied,
    receive: Varied,
    comm: &Comm,
) -> Result<Collective<'static>> {
    exchange(library, |ranks| send.pieces(library, ranks), receive, comm)
}

pub use neighbor_alltoallv as neighbor_alltoallw;
