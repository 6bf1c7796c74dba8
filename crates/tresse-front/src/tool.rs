//! The calls of the tool interface that take the address of a handle, whose kind only the variable or event tells.

use crate::functions::{self, waist};
use crate::special::Word;
use crate::{Abi, Kind};
use std::{ffi::c_int, ptr::null_mut as no};
use tresse_standard::{self as standard, Handle};

const BINDINGS: [(c_int, Kind); 11] = [
    (standard::T_BIND_MPI_COMM, Kind::Comm),
    (standard::T_BIND_MPI_DATATYPE, Kind::Datatype),
    (standard::T_BIND_MPI_ERRHANDLER, Kind::Errhandler),
    (standard::T_BIND_MPI_FILE, Kind::File),
    (standard::T_BIND_MPI_GROUP, Kind::Group),
    (standard::T_BIND_MPI_INFO, Kind::Info),
    (standard::T_BIND_MPI_MESSAGE, Kind::Message),
    (standard::T_BIND_MPI_OP, Kind::Op),
    (standard::T_BIND_MPI_REQUEST, Kind::Request),
    (standard::T_BIND_MPI_SESSION, Kind::Session),
    (standard::T_BIND_MPI_WIN, Kind::Win),
];

/// Has `describe` store the binding, and gives `allocate` the address of a standard handle, or null if none is bound.
unsafe fn with_bound<A: Abi>(
    object: Word,
    describe: impl FnOnce(&mut c_int) -> c_int,
    allocate: impl FnOnce(Word) -> c_int,
) -> c_int {
    let mut binding = standard::T_BIND_NO_OBJECT;
    // If it fails, so does the allocation.
    let is_described = !object.is_null() && describe(&mut binding) == standard::SUCCESS;
    let kind = BINDINGS.iter().find(|(known, _)| is_described && *known == binding);
    // SAFETY: the program passes the address of a handle of that kind.
    let mut handle = kind.map(|(_, kind)| unsafe {
        match kind {
            Kind::File => A::file_in(*object.cast()),
            _ => A::handle_in(*kind, *object.cast()),
        }
    });
    allocate(handle.as_mut().map_or(no(), |handle: &mut Handle| std::ptr::from_mut(handle).cast()))
}

pub unsafe extern "C" fn t_cvar_handle_alloc<A: Abi>(
    index: c_int,
    object: Word,
    handle: *mut Word,
    count: *mut c_int,
) -> c_int {
    // SAFETY: the caller's arguments. Any output of a description may be null.
    unsafe {
        with_bound::<A>(
            object,
            |binding| waist::T_cvar_get_info(index, no(), no(), no(), no(), no(), no(), no(), binding, no()),
            |object| functions::T_cvar_handle_alloc::<A>(index, object, handle, count),
        )
    }
}

pub unsafe extern "C" fn t_pvar_handle_alloc<A: Abi>(
    session: Word,
    index: c_int,
    object: Word,
    handle: *mut Word,
    count: *mut c_int,
) -> c_int {
    // SAFETY: as above.
    unsafe {
        with_bound::<A>(
            object,
            |binding| {
                waist::T_pvar_get_info(index, no(), no(), no(), no(), no(), no(), no(), no(), binding, no(), no(), no())
            },
            |object| functions::T_pvar_handle_alloc::<A>(session, index, object, handle, count),
        )
    }
}

pub unsafe extern "C" fn t_event_handle_alloc<A: Abi>(
    index: c_int,
    object: Word,
    info: A::Handle,
    registration: *mut Word,
) -> c_int {
    // SAFETY: as above.
    unsafe {
        with_bound::<A>(
            object,
            |binding| {
                waist::T_event_get_info(index, no(), no(), no(), no(), no(), no(), no(), no(), no(), no(), binding)
            },
            |object| functions::T_event_handle_alloc::<A>(index, object, info, registration),
        )
    }
}
