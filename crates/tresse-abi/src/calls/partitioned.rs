//! Partitioned sends and receives.

use super::point_to_point::checked_tag;
use crate::prelude::*;
use crate::requests::{self, Request, State};
use tresse_mpi::Partitioned;

fn make(
    library: &'static Library,
    is_send: bool,
    address: Address,
    counts: [usize; 2],
    datatype: Type,
    to: (i32, i32),
    comm: Comm,
) -> Result<Handle> {
    let (rank, tag) =
        ((to.0 != standard::PROC_NULL).then(|| comm.target(to.0, "the rank")).transpose()?, checked_tag(to.1)?);
    let buffer = address.typed(0, counts[0].saturating_mul(counts[1]), &datatype)?;
    let partitioned = Partitioned::new(&comm.inner, rank, tag, is_send, buffer, counts[0]);
    let running = partitioned.clone();
    let start = Box::new(move || requests::of_task(library, running.start()?));
    library.requests.insert(Request::Persistent {
        start,
        active: Cell::new(standard::REQUEST_NULL),
        partitioned: Some((partitioned, tag)),
    })
}

pub fn psend_init(
    library: &'static Library,
    buffer: Address,
    Size(partitions): Size,
    count: usize,
    datatype: Type,
    dest: i32,
    tag: i32,
    comm: Comm,
    _: Option<Info>,
) -> Result<Handle> {
    make(library, true, buffer, [partitions, count], datatype, (dest, tag), comm)
}

pub fn precv_init(
    library: &'static Library,
    buffer: Address,
    Size(partitions): Size,
    count: usize,
    datatype: Type,
    source: i32,
    tag: i32,
    comm: Comm,
    _: Option<Info>,
) -> Result<Handle> {
    make(library, false, buffer, [partitions, count], datatype, (source, tag), comm)
}

fn partitioned(library: &Library, request: Handle, is_send: bool) -> Result<Rc<Partitioned>> {
    match &**library.requests.get(request)? {
        Request::Persistent { partitioned: Some((partitioned, _)), .. } if partitioned.is_send == is_send => {
            Ok(partitioned.clone())
        }
        _ => Err(error!(
            REQUEST,
            "the request is not that of a partitioned {}",
            if is_send { "send" } else { "receive" }
        )),
    }
}

pub fn pready(library: &Library, partition: i32, request: Handle) -> Result<()> {
    pready_range(library, partition, partition, request)
}

pub fn pready_range(library: &Library, first: i32, last: i32, request: Handle) -> Result<()> {
    let send = partitioned(library, request, true)?;
    (first..=last).try_for_each(|partition| send.mark_ready(partition))
}

pub fn pready_list(library: &Library, Size(len): Size, partitions: Array<i32>, request: Handle) -> Result<()> {
    let send = partitioned(library, request, true)?;
    partitions.read(len)?.iter().try_for_each(|partition| send.mark_ready(*partition))
}

pub fn parrived(library: &Library, request: Handle, partition: i32) -> Result<bool> {
    if request != standard::REQUEST_NULL {
        let count = partitioned(library, request, false)?.partitions();
        require!((partition as usize) < count, ARG, "the partition is {partition}, but the request has {count}");
        library.mpi().poll();
    }
    Ok(requests::state(library, request)? != State::Pending)
}
