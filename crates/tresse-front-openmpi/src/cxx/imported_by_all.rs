//! What Open MPI 4's `mpi.h` makes every C++ program import from `libmpi_cxx`, even one that uses only the C calls. With
//! these, such a program needs no such library. `tresse-redirect/src/classes.rs` has their names too.

use super::Wrapper;
use crate::OpenMpi;
use tresse_front::{Abi, Kind, export, functions};
use tresse_standard::COMM_NULL;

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

/// Only its address is used, to tell `MPI_Op_create` that the real function will follow.
extern "C" fn mark_operation() {}

export!(construct_comm => _ZN3MPI4CommC1Ev _ZN3MPI4CommC2Ev);
export!(free_datatype => _ZN3MPI8Datatype4FreeEv);
export!(free_window => _ZN3MPI3Win4FreeEv);
export!(mark_operation => ompi_mpi_cxx_op_intercept);
