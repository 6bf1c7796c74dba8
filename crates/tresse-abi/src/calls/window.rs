//! Making windows, asking about them, and their epochs.

use super::handler::Slot;
use crate::attributes::Attributes;
use crate::prelude::*;
use std::ffi::{CStr, CString};
use tresse_mpi::{Flavor, LockKind, Window};

pub(crate) type Win = Ref<WindowObject>;

pub(crate) struct WindowObject {
    pub window: Rc<Window>,
    pub handler: Slot,
    pub attributes: Attributes,
    name: RefCell<CString>,
    hints: Hints,
    /// The predefined attributes point to these: its size, and its unit, flavor and model.
    size: isize,
    integers: [i32; 3],
}

/// The standard's hints, with their defaults. Tresse is as quick without them.
const HINTS: [(&str, &str); 6] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    ("mpi_memory_alloc_kinds", "mpi,system"),
];

impl WindowObject {
    pub fn predefined_attribute(&self, key: i32) -> Option<Opaque> {
        let integer = |index: usize| std::ptr::from_ref(&self.integers[index]).expose_provenance();
        Some(Opaque(match key {
            standard::WIN_BASE => self.window.part(self.window.comm().rank()).address.unwrap_or(0),
            standard::WIN_SIZE => std::ptr::from_ref(&self.size).expose_provenance(),
            standard::WIN_DISP_UNIT => integer(0),
            standard::WIN_CREATE_FLAVOR => integer(1),
            standard::WIN_MODEL => integer(2),
            _ => return None,
        }))
    }

    /// `None` for the null process.
    #[inline(always)]
    pub fn target(&self, rank: i32) -> Result<Option<u32>> {
        let size = self.window.comm().size();
        require!(
            (rank as usize) < size || rank == standard::PROC_NULL,
            RANK,
            "the rank is {}, but the window has {size}",
            undisguised(rank)
        );
        Ok(u32::try_from(rank).ok())
    }
}

fn create(
    library: &Library,
    flavor: Flavor,
    size: i64,
    unit: i64,
    info: Option<Info>,
    comm: Comm,
) -> Result<(Opaque, Handle)> {
    comm.require_intra()?;
    require!(size >= 0, SIZE, "size is {size}, but cannot be negative");
    require!(unit > 0, DISP, "disp_unit is {unit}, but must be from 1 up");
    // SAFETY: the program vouches for its memory until it frees the window.
    let window = unsafe { Window::create(&comm, flavor, size as usize, unit as usize) }?;
    let (hints, base) =
        (Hints::of(HINTS.map(|(key, value)| (key, value.to_owned()))), window.part(comm.rank()).address);
    let code = match flavor {
        Flavor::Create(_) => standard::WIN_FLAVOR_CREATE,
        Flavor::Allocate => standard::WIN_FLAVOR_ALLOCATE,
        Flavor::Dynamic => standard::WIN_FLAVOR_DYNAMIC,
        Flavor::Shared { padded } => {
            hints.set(c"alloc_shared_noncontig".into(), if padded { c"true" } else { c"false" }.into());
            standard::WIN_FLAVOR_SHARED
        }
    };
    hints.update_known(info);
    let (handler, (attributes, name)) =
        (library.handlers.get(standard::ERRORS_ARE_FATAL)?.keep().into(), Default::default());
    let integers = [unit as i32, code, standard::WIN_UNIFIED];
    let handle = library.windows.insert(WindowObject {
        window,
        handler,
        attributes,
        name,
        hints,
        size: size as isize,
        integers,
    })?;
    Ok((Opaque(base.unwrap_or(0)), handle))
}

pub fn win_create(
    library: &Library,
    Opaque(base): Opaque,
    size: i64,
    unit: i64,
    info: Option<Info>,
    comm: Comm,
) -> Result<Handle> {
    require!(base != 0 || size <= 0, ARG, "base is a null pointer, but size is {size}");
    create(library, Flavor::Create(base), size, unit, info, comm).map(|(_, handle)| handle)
}

pub fn win_create_dynamic(library: &Library, info: Option<Info>, comm: Comm) -> Result<Handle> {
    create(library, Flavor::Dynamic, 0, 1, info, comm).map(|(_, handle)| handle)
}

pub fn win_allocate(
    library: &Library,
    size: i64,
    unit: i64,
    info: Option<Info>,
    comm: Comm,
) -> Result<(Opaque, Handle)> {
    create(library, Flavor::Allocate, size, unit, info, comm)
}

pub fn win_allocate_shared(
    library: &Library,
    size: i64,
    unit: i64,
    info: Option<Info>,
    comm: Comm,
) -> Result<(Opaque, Handle)> {
    comm.require_intra()?;
    let padded = info
        .as_ref()
        .and_then(|info| super::info::value(info, c"alloc_shared_noncontig"))
        .is_some_and(|it| *it == *c"true");
    let padded = comm.share(&padded)?.into_iter().all(|padded| padded);
    create(library, Flavor::Shared { padded }, size, unit, info, comm)
}

pub fn win_shared_query(_: &Library, win: Win, rank: i32) -> Result<(usize, usize, Opaque)> {
    require!(win.window.flavor != Flavor::Dynamic, RMA_FLAVOR, "a dynamic window has no memory to share");
    let mut parts = (0..win.window.comm().size() as u32).map(|rank| win.window.part(rank));
    let first = || parts.find(|part| part.len > 0).unwrap_or(win.window.part(0));
    let part = win.target(rank)?.map_or_else(first, |rank| win.window.part(rank));
    let address = part.address.filter(|_| part.len > 0);
    Ok((address.map_or(0, |_| part.len), part.unit, Opaque(address.unwrap_or(0))))
}

pub fn win_attach(_: &Library, win: Win, Opaque(base): Opaque, size: i64) -> Result<()> {
    require!(size >= 0, SIZE, "size is {size}, but cannot be negative");
    // SAFETY: the program vouches for its memory until it detaches it.
    unsafe { win.window.attach(base, size as usize) }
}

pub fn win_detach(_: &Library, win: Win, Opaque(base): Opaque) -> Result<()> {
    win.window.detach(base)
}

pub fn win_free(library: &Library, handle: &mut Handle) -> Result<()> {
    let win = library.windows.get(*handle)?.keep();
    win.attributes.clear(library, *handle)?;
    win.window.free()?;
    library.windows.free(handle, standard::WIN_NULL)
}

pub fn win_get_group(_: &Library, win: Win) -> Result<tresse_mpi::Group> {
    Ok(win.window.comm().group().clone())
}

pub fn win_get_info(_: &Library, win: Win) -> Result<Hints> {
    Ok(win.hints.clone())
}

pub fn win_set_info(_: &Library, win: Win, info: Option<Info>) -> Result<()> {
    win.hints.update_known(info);
    Ok(())
}

pub fn win_get_name(library: &Library, win: Handle, name: Text) -> Result<usize> {
    super::datatype::write_name(win, standard::WIN_NULL, name, || Ok(library.windows.get(win)?.name.borrow().clone()))
}

pub fn win_set_name(_: &Library, win: Win, name: &CStr) -> Result<()> {
    win.name.replace(super::datatype::object_name(name));
    Ok(())
}

pub fn win_fence(_: &Library, assertions: i32, win: Win) -> Result<()> {
    win.window.fence(assertions & standard::MODE_NOSUCCEED == 0)
}

fn is_checked(assertions: i32) -> bool {
    assertions & standard::MODE_NOCHECK == 0
}

pub fn win_post(_: &Library, group: Group, assertions: i32, win: Win) -> Result<()> {
    win.window.post(&group, is_checked(assertions))
}

pub fn win_start(_: &Library, group: Group, assertions: i32, win: Win) -> Result<()> {
    win.window.start(&group, is_checked(assertions))
}

pub fn win_complete(_: &Library, win: Win) -> Result<()> {
    win.window.complete()
}

fn has_ended(library: &Library, win: &Win, blocking: bool) -> Result<bool> {
    super::point_to_point::look(library, blocking, || Some(win.window.test()).filter(|it| !matches!(it, Ok(false))))
        .unwrap_or(Ok(false))
}

pub fn win_wait(library: &Library, win: Win) -> Result<()> {
    has_ended(library, &win, true).map(drop)
}

pub fn win_test(library: &Library, win: Win) -> Result<bool> {
    has_ended(library, &win, false)
}

pub fn win_lock(_: &Library, kind: i32, rank: i32, assertions: i32, win: Win) -> Result<()> {
    let kind = match kind {
        standard::LOCK_SHARED | standard::LOCK_EXCLUSIVE if !is_checked(assertions) => LockKind::Unchecked,
        standard::LOCK_SHARED => LockKind::Shared,
        standard::LOCK_EXCLUSIVE => LockKind::Exclusive,
        _ => return Err(error!(LOCKTYPE, "lock_type is {kind}, but must be MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE")),
    };
    win.target(rank)?.map_or(Ok(()), |rank| win.window.lock(rank, kind))
}

pub fn win_unlock(_: &Library, rank: i32, win: Win) -> Result<()> {
    win.target(rank)?.map_or(Ok(()), |rank| win.window.unlock(rank))
}

pub fn win_lock_all(_: &Library, assertions: i32, win: Win) -> Result<()> {
    win.window.lock_all(if is_checked(assertions) { LockKind::Shared } else { LockKind::Unchecked })
}

pub fn win_unlock_all(_: &Library, win: Win) -> Result<()> {
    win.window.unlock_all()
}

#[inline(always)]
fn flush(win: &Win, rank: i32, at_target: bool) -> Result<()> {
    let Some(rank) = win.target(rank)? else { return Ok(()) };
    win.window.require_passive(Some(rank)).and_then(|()| win.window.flush(rank, at_target))
}

pub fn win_flush(_: &Library, rank: i32, win: Win) -> Result<()> {
    flush(&win, rank, true)
}

pub fn win_flush_local(_: &Library, rank: i32, win: Win) -> Result<()> {
    flush(&win, rank, false)
}

pub fn win_flush_all(_: &Library, win: Win) -> Result<()> {
    win.window.require_passive(None).and_then(|()| win.window.flush_all(true))
}

pub fn win_flush_local_all(_: &Library, win: Win) -> Result<()> {
    win.window.require_passive(None).and_then(|()| win.window.flush_all(false))
}

pub fn win_sync(_: &Library, win: Win) -> Result<()> {
    win.window.sync();
    Ok(())
}
