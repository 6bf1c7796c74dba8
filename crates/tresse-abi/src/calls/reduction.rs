//! Collectives that combine data, and the operations that they use.

use super::collective::{checked_root, is_in_place};
use crate::prelude::*;
use tresse_mpi::{Collective, Reduction, Root};

#[inline(always)]
fn bind(library: &Library, op: &Op, datatype: &Type) -> Result<Reduction> {
    match ***op {
        Operation::Builtin(operator) => Reduction::builtin(operator, &datatype.layout),
        Operation::OneSided => Err(error!(OP, "MPI_REPLACE and MPI_NO_OP are only for one-sided calls")),
        Operation::User { function, commutes } => {
            let function =
                crate::callback::user_reduction(library, function, datatype.handle(), datatype.layout.extent());
            Ok(Reduction::User { function, datatype: datatype.layout.clone(), commutes })
        }
    }
}

/// What goes in, what comes out and how, where both have the count and datatype of `receive`.
#[inline(always)]
fn operands(
    library: &Library,
    send: Address,
    receive: Data,
    op: &Op,
    comm: &Comm,
) -> Result<(Buffer, Buffer, Reduction)> {
    let (datatype, count) = (library.datatypes.get(receive.datatype)?, receive.count()?);
    let send = if is_in_place(send, comm) { receive.address } else { send };
    Ok((send.typed(0, count, &datatype)?, receive.address.typed(0, count, &datatype)?, bind(library, op, &datatype)?))
}

#[inline(always)]
pub fn allreduce(library: &Library, send: Address, receive: Data, op: Op, comm: &Comm) -> Result<Collective<'static>> {
    let (send, receive, reduction) = operands(library, send, receive, &op, comm)?;
    Ok(Collective::AllReduce { send, receive, reduction })
}

pub fn scan(library: &Library, send: Address, receive: Data, op: Op, comm: &Comm) -> Result<Collective<'static>> {
    comm.require_intra()?;
    let (send, receive, reduction) = operands(library, send, receive, &op, comm)?;
    Ok(Collective::Scan { send, receive, reduction, inclusive: true })
}

pub fn exscan(library: &Library, send: Address, mut receive: Data, op: Op, comm: &Comm) -> Result<Collective<'static>> {
    comm.require_intra()?;
    if comm.rank() == 0 && !send.is_in_place() {
        // The first rank gets no result, and need have no buffer for one.
        receive.address = send;
    }
    let (send, receive, reduction) = operands(library, send, receive, &op, comm)?;
    Ok(Collective::Scan { send, receive, reduction, inclusive: false })
}

pub fn reduce(
    library: &Library,
    mut send: Address,
    mut receive: Data,
    op: Op,
    root: i32,
    comm: &Comm,
) -> Result<Collective<'static>> {
    // The buffer that plays no part on this rank may be anything, so the other takes its place.
    let (root, is_root) = checked_root(root, comm)?;
    match root {
        Root::Beside => {
            let reduction = Reduction::builtin(tresse_layout::Operator::Sum, &tresse_layout::Datatype::empty())?;
            return Ok(Collective::Reduce { send: Buffer::EMPTY, receive: Buffer::EMPTY, reduction, root });
        }
        Root::Here => send = receive.address,
        Root::Rank(_) if !is_root => receive.address = send,
        Root::Rank(_) => {}
    }
    let (send, receive, reduction) = operands(library, send, receive, &op, comm)?;
    Ok(Collective::Reduce { send, receive, reduction, root })
}

fn scattered(
    library: &Library,
    send: Address,
    receive: Address,
    mut counts: Vec<usize>,
    datatype: Type,
    op: Op,
    comm: &Comm,
) -> Result<Collective<'static>> {
    let total = counts.iter().fold(0_usize, |total, count| total.saturating_add(*count));
    let send = if is_in_place(send, comm) { receive } else { send }.typed(0, total, &datatype)?;
    let receive = receive.typed(0, counts[comm.rank() as usize], &datatype)?;
    counts.iter_mut().for_each(|count| *count *= datatype.layout.size());
    Ok(Collective::ReduceScatter { send, receive, lens: counts.into(), reduction: bind(library, &op, &datatype)? })
}

pub fn reduce_scatter(
    library: &Library,
    send: Address,
    receive: Address,
    counts: Integers,
    datatype: Type,
    op: Op,
    comm: &Comm,
) -> Result<Collective<'static>> {
    scattered(
        library,
        send,
        receive,
        (0..comm.size()).map(|rank| counts.count(rank)).collect::<Result<_>>()?,
        datatype,
        op,
        comm,
    )
}

pub fn reduce_scatter_block(
    library: &Library,
    send: Address,
    receive: Data,
    op: Op,
    comm: &Comm,
) -> Result<Collective<'static>> {
    scattered(
        library,
        send,
        receive.address,
        vec![receive.count()?; comm.size()],
        library.datatypes.get(receive.datatype)?,
        op,
        comm,
    )
}

pub fn reduce_local(library: &Library, first: Address, second: Data, op: Op) -> Result<()> {
    let datatype = library.datatypes.get(second.datatype)?;
    bind(library, &op, &datatype)?.apply(&first.typed(0, second.count()?, &datatype)?, &second.buffer(library)?)
}

pub(super) fn require_function(function: Callback) -> Result<()> {
    let limit = "a process can have 256 distinct ones as operations and error handlers";
    require!(function != Callback::NOTHING, ARG, "the function is null, or one too many: {limit}");
    Ok(())
}

pub fn op_create(library: &Library, function: Callback, commutes: bool) -> Result<Handle> {
    require_function(function)?;
    library.operations.insert(Operation::User { function, commutes })
}

pub fn op_free(library: &Library, op: &mut Handle) -> Result<()> {
    require!(!library.operations.get(*op)?.is_predefined(), OP, "a predefined operation cannot be freed");
    library.operations.free(op, standard::OP_NULL)
}

pub fn op_commutative(_: &Library, op: Op) -> Result<bool> {
    Ok(matches!(**op, Operation::Builtin(_) | Operation::User { commutes: true, .. }))
}
