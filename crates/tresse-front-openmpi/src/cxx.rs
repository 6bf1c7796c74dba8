//! What Open MPI 4's `mpi.h` makes every C++ program import from `libmpi_cxx`, even one that uses only the C calls.
//!
//! The C++ classes left the standard with MPI 3.0. A program that really uses them needs more symbols than these, and
//! the loader names the first that is missing.

use crate::{OpenMpi, Pointer};
use tresse_front::{Abi, Kind, export, functions};
use tresse_standard::COMM_NULL;

/// An object of any of the classes.
#[repr(C)]
struct Wrapper {
    virtual_table: *const (),
    handle: Pointer,
}

/// The constructor of the derived class, which is in the program, sets the virtual table.
unsafe extern "C" fn construct_comm(this: *mut Wrapper) {
    // SAFETY: C++ passes the object.
    unsafe { (*this).handle = OpenMpi::handle_out(Kind::Comm, COMM_NULL) }
}

unsafe extern "C" fn free_datatype(this: &mut Wrapper) {
    // SAFETY: the object holds a handle.
    unsafe { functions::Type_free::<OpenMpi>(&mut this.handle) };
}

unsafe extern "C" fn free_window(this: &mut Wrapper) {
    // SAFETY: the object holds a handle.
    unsafe { functions::Win_free::<OpenMpi>(&mut this.handle) };
}

extern "C" fn refuse_operation() {
    eprintln!("tresse: MPI::Op::Init, of the removed C++ classes, is not supported; use MPI_Op_create");
    std::process::exit(1);
}

export!(construct_comm => _ZN3MPI4CommC1Ev _ZN3MPI4CommC2Ev);
export!(free_datatype => _ZN3MPI8Datatype4FreeEv);
export!(free_window => _ZN3MPI3Win4FreeEv);
export!(refuse_operation => ompi_mpi_cxx_op_intercept ompi_op_set_cxx_callback);
