//! Puts, gets and accumulations.

use super::window::Win;
use crate::prelude::*;
use crate::requests;
use tresse_mpi::{Access, Task, Update};

/// A target's rank, displacement, count and datatype.
type Target = (i32, i64, usize, Handle);

#[inline(always)]
fn access(
    library: &Library,
    win: &Win,
    (rank, displacement, count, datatype): Target,
    work: impl FnOnce(Access) -> Result<Option<Task>>,
) -> Result<Option<Task>> {
    let Some(rank) = win.target(rank)? else { return Ok(None) };
    let datatype = library.datatypes.get(datatype)?;
    require!(datatype.committed.get(), TYPE, "the target's datatype has not been committed");
    require!(
        displacement >= 0 || win.window.flavor == tresse_mpi::Flavor::Dynamic,
        DISP,
        "target_disp is {displacement}, but cannot be negative"
    );
    work(Access { rank, displacement: displacement as isize, count, datatype: &datatype.layout })
}

#[inline(always)]
fn update_of(op: &Op) -> Result<Update> {
    match ***op {
        Operation::Builtin(operator) => Ok(Update::Combine(operator)),
        Operation::OneSided => Ok(if op.handle() == standard::REPLACE { Update::Replace } else { Update::Nothing }),
        Operation::User { .. } => Err(error!(OP, "a one-sided call takes only predefined operations")),
    }
}

/// With `MPI_NO_OP` the origin's arguments mean nothing.
#[inline(always)]
fn operand(update: Update, read: impl FnOnce() -> Result<Buffer>) -> Result<Buffer> {
    if update == Update::Nothing { Ok(Buffer::EMPTY) } else { read() }
}

/// A call, and its twin that gives a request. `$work` is the access, with the window's `$win` and `$is_requested`.
macro_rules! accesses {
    ($($plain:ident $requested:ident ($($data:ident),*; $($op:ident)?) |$library:ident, $win:ident, $place:ident, $is_requested:ident| $work:expr;)*) => {$(
        #[inline(always)]
        pub fn $plain($library: &Library, $($data: Data,)* rank: i32, displacement: i64, count: usize, datatype: Handle, $($op: Op,)? $win: Win) -> Result<()> {
            let $is_requested = false;
            access($library, &$win, (rank, displacement, count, datatype), |$place| $work).map(drop)
        }

        pub fn $requested($library: &Library, $($data: Data,)* rank: i32, displacement: i64, count: usize, datatype: Handle, $($op: Op,)? $win: Win) -> Result<Handle> {
            let $is_requested = true;
            let task = access($library, &$win, (rank, displacement, count, datatype), |$place| $work)?;
            task.map_or(Ok(requests::SENT), |task| requests::of_task($library, task))
        }
    )*};
}

accesses! {
    put rput (origin;) |library, win, place, is_requested| win.window.put(&origin.buffer(library)?, place, is_requested);
    get rget (origin;) |library, win, place, is_requested| win.window.get(&origin.buffer(library)?, place, is_requested);
    accumulate raccumulate (origin; op) |library, win, place, is_requested| {
        let update = update_of(&op)?;
        require!(update != Update::Nothing, OP, "MPI_NO_OP is only for calls that fetch");
        win.window.update(update, &origin.buffer(library)?, None, place, is_requested)
    };
    get_accumulate rget_accumulate (origin, result; op) |library, win, place, is_requested| {
        let update = update_of(&op)?;
        win.window.update(update, &operand(update, || origin.buffer(library))?, Some(&result.buffer(library)?), place, is_requested)
    };
}

#[inline(always)]
fn require_element(datatype: &Type) -> Result<()> {
    require!(datatype.is_predefined(), TYPE, "the call takes only a predefined datatype");
    Ok(())
}

pub fn fetch_and_op(
    library: &Library,
    origin: Address,
    result: Address,
    datatype: Type,
    rank: i32,
    displacement: i64,
    op: Op,
    win: Win,
) -> Result<()> {
    let update = require_element(&datatype).and_then(|()| update_of(&op))?;
    let work = |place: Access| {
        win.window.update(
            update,
            &operand(update, || origin.typed(0, 1, &datatype))?,
            Some(&result.typed(0, 1, &datatype)?),
            place,
            false,
        )
    };
    access(library, &win, (rank, displacement, 1, datatype.handle()), work).map(drop)
}

pub fn compare_and_swap(
    library: &Library,
    origin: Address,
    compare: Address,
    result: Address,
    datatype: Type,
    rank: i32,
    displacement: i64,
    win: Win,
) -> Result<()> {
    // Integers and bytes have bitwise operations. Logicals and floats both have logical ones, but only floats have sums.
    let has = |op| library.kernel(op, datatype.handle()).is_some();
    let is_integer = has(standard::BOR) || (has(standard::LOR) && !has(standard::SUM));
    require!(is_integer, TYPE, "the call takes only an integer, a logical or a byte");
    let work = |place: Access| {
        let (size, mut both) = (datatype.layout.size(), [0; 64]);
        origin.typed(0, 1, &datatype)?.read(0, &mut both[..size]);
        compare.typed(0, 1, &datatype)?.read(0, &mut both[size..2 * size]);
        // SAFETY: so short an operand is copied before the call returns.
        let operand = unsafe { Buffer::contiguous(both.as_mut_ptr(), 2 * size) };
        win.window.update(Update::Swap, &operand, Some(&result.typed(0, 1, &datatype)?), place, false)
    };
    access(library, &win, (rank, displacement, 1, datatype.handle()), work).map(drop)
}
