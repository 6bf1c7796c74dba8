//! `libmpi.so.40`, with its Fortran and C++ libraries: the ABI of Open MPI 4 and 5, whose handles are pointers.
//!
//! A predefined handle is the address of an exported object, which here holds the standard handle. Any other is the
//! standard handle itself, shifted and made odd so that it is no object's address.
#![allow(non_upper_case_globals, reason = "the ABI names the symbols")]

#[allow(non_snake_case, reason = "the ABI names the symbols")]
mod cxx;

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null_mut, without_provenance, without_provenance_mut};
use std::sync::atomic::AtomicPtr;
use tresse_front::fortran::{Dialect, member};
use tresse_front::status::OpenMpiStatus;
use tresse_front::{Abi, Constants, Kind, PREDEFINED_END, Sentinels, copied_variables};
use tresse_heap as _;
use tresse_standard::{self as standard, Handle};

pub enum OpenMpi {}

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Pointer(*const Handle);

impl tresse_front::value::Unset for Pointer {
    const UNSET: Self = Self(std::ptr::null());
}

#[repr(C, align(32))]
pub struct Object<const WORDS: usize>([usize; WORDS]);

impl<const WORDS: usize> Object<WORDS> {
    const fn new(handle: usize) -> Self {
        let mut words = [0; WORDS];
        words[0] = handle;
        Self(words)
    }
}

/// Each object's address, by standard handle. The loader fills it in, so it points to an executable's own copies.
pub struct Objects([*const Handle; PREDEFINED_END]);

// SAFETY: neither the table nor the objects are ever written.
unsafe impl Sync for Objects {}

// Only their addresses matter. Each is as small as either version has it: the loader warns of a copy that is too short.
copied_variables!(
    mpi_fortran_bottom_: c_int = 0,
    mpi_fortran_in_place_: c_int = 0,
    mpi_fortran_argv_null_: u8 = 0,
    mpi_fortran_argvs_null_: u8 = 0,
    mpi_fortran_errcodes_ignore_: c_int = 0,
    mpi_fortran_status_ignore_: u64 = 0,
    mpi_fortran_statuses_ignore_: u64 = 0,
    mpi_fortran_unweighted_: c_int = 0,
    mpi_fortran_weights_empty_: c_int = 0,
);

#[unsafe(no_mangle)]
pub static MPI_F_STATUS_IGNORE: AtomicPtr<c_void> = AtomicPtr::new(member(&raw mut mpi_fortran_status_ignore_, 0));
#[unsafe(no_mangle)]
pub static MPI_F_STATUSES_IGNORE: AtomicPtr<c_void> = AtomicPtr::new(member(&raw mut mpi_fortran_statuses_ignore_, 0));

#[unsafe(no_mangle)]
pub static MPI_F08_STATUS_IGNORE: AtomicPtr<c_void> = AtomicPtr::new(member(&raw mut mpi_fortran_status_ignore_, 0));
#[unsafe(no_mangle)]
pub static MPI_F08_STATUSES_IGNORE: AtomicPtr<c_void> =
    AtomicPtr::new(member(&raw mut mpi_fortran_statuses_ignore_, 0));

tresse_front::unbuilt!(OpenMpi: OMPI_Affinity_str);

impl Abi for OpenMpi {
    type Handle = Pointer;
    type File = Pointer;
    type Status = OpenMpiStatus;

    const CONSTANTS: Constants = include!(concat!(env!("OUT_DIR"), "/constants.rs"));
    const OWN_ERRORS: &[(c_int, &CStr)] =
        &[(75, c"MPI_ERR_PROC_FAILED"), (76, c"MPI_ERR_PROC_FAILED_PENDING"), (77, c"MPI_ERR_REVOKED")];

    #[inline(always)]
    fn sentinels() -> Sentinels {
        Sentinels {
            bottom: null_mut(),
            in_place: without_provenance_mut(1),
            buffer_automatic: None,
            status_ignore: null_mut(),
            statuses_ignore: null_mut(),
            unweighted: without_provenance_mut(2),
            weights_empty: without_provenance_mut(3),
        }
    }

    #[inline(always)]
    fn bits(Pointer(pointer): Pointer) -> usize {
        pointer.addr()
    }

    #[inline(always)]
    fn handle_in(kind: Kind, handle: Pointer) -> Handle {
        let address = handle.0.addr();
        // A jump costs as much as several instructions, so the way of the likelier handle is laid out straight.
        if kind == Kind::Request {
            if address % 2 == 1 {
                return Handle(address >> 1);
            }
            std::hint::cold_path();
        }
        // One comparison finds it odd, or among the addresses that are never mapped.
        if (address.rotate_right(1) as isize) < 0x8000 {
            std::hint::cold_path();
            return if address % 2 == 1 { Handle(address >> 1) } else { Handle::invalid(address as u32) };
        }
        // SAFETY: the program passes a handle, and an even one is the address of an object.
        unsafe { handle.0.read_unaligned() }
    }

    #[inline(always)]
    fn handle_out(_: Kind, handle: Handle) -> Pointer {
        Pointer(match exports::OBJECTS.0.get(handle.0) {
            Some(object) if object.is_null() => exports::OBJECTS.0[standard::DATATYPE_NULL.0],
            Some(object) => *object,
            None => return Self::new_request(handle),
        })
    }

    #[inline(always)]
    fn new_request(handle: Handle) -> Pointer {
        Pointer(without_provenance(handle.0 << 1 | 1))
    }

    #[inline(always)]
    fn live_request(Pointer(request): Pointer) -> Option<Handle> {
        (request.addr() % 2 == 1).then_some(Handle(request.addr() >> 1))
    }

    fn all_pvar_handles() -> usize {
        usize::MAX
    }

    fn file_in(file: Pointer) -> Handle {
        Self::handle_in(Kind::File, file)
    }

    fn file_out(file: Handle) -> Pointer {
        Self::handle_out(Kind::File, file)
    }
}

impl Dialect for OpenMpi {
    fn spawn_sentinels() -> [*mut c_void; 3] {
        [
            &raw mut mpi_fortran_argv_null_,
            &raw mut mpi_fortran_argvs_null_,
            (&raw mut mpi_fortran_errcodes_ignore_).cast(),
        ]
        .map(|block| member(block, 0))
    }
    fn fortran_sentinels() -> Sentinels {
        Sentinels {
            bottom: member(&raw mut mpi_fortran_bottom_, 0),
            in_place: member(&raw mut mpi_fortran_in_place_, 0),
            buffer_automatic: None,
            status_ignore: member(&raw mut mpi_fortran_status_ignore_, 0),
            statuses_ignore: member(&raw mut mpi_fortran_statuses_ignore_, 0),
            unweighted: member(&raw mut mpi_fortran_unweighted_, 0),
            weights_empty: member(&raw mut mpi_fortran_weights_empty_, 0),
        }
    }
}

#[allow(non_snake_case, clippy::missing_safety_doc, reason = "generated")]
mod exports {
    use super::{Object, Objects, OpenMpi as This};
    use tresse_front::{export, special};

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
    export!(special::duplicate => OMPI_C_MPI_DUP_FN OMPI_C_MPI_COMM_DUP_FN OMPI_C_MPI_TYPE_DUP_FN OMPI_C_MPI_WIN_DUP_FN);
    export!(special::copy_nothing => OMPI_C_MPI_NULL_COPY_FN OMPI_C_MPI_COMM_NULL_COPY_FN);
    export!(special::copy_nothing => OMPI_C_MPI_TYPE_NULL_COPY_FN OMPI_C_MPI_WIN_NULL_COPY_FN);
    export!(special::delete_nothing => OMPI_C_MPI_NULL_DELETE_FN OMPI_C_MPI_COMM_NULL_DELETE_FN);
    export!(special::delete_nothing => OMPI_C_MPI_TYPE_NULL_DELETE_FN OMPI_C_MPI_WIN_NULL_DELETE_FN);
}
