//! `libmpi.so.12`, with its Fortran library: the ABI of MPICH and its family, whose handles are integers.
#![allow(non_upper_case_globals, reason = "the ABI names the symbols")]

#[allow(non_snake_case, reason = "the ABI names the symbols")]
mod cxx;
#[allow(non_snake_case, reason = "the ABI names the symbols")]
mod unbuilt;

use std::ffi::{c_int, c_void};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::atomic::AtomicPtr;
use tresse_front::f08::{Described, Role};
use tresse_front::fortran::{Dialect, member};
use tresse_front::status::MpichStatus;
use tresse_front::{Abi, Constants, Kind, Sentinels, common_blocks, integer_handle};
use tresse_heap as _;
use tresse_standard::Handle;

pub enum Mpich {}

common_blocks!(mpipriv1_: 7, mpipriv2_: 6, mpiprivc_: 1, mpifcmb5_: 1, mpifcmb9_: 1, mpifcmba_: 1);
tresse_front::copied_variables!(
    MPIR_F08_MPI_BOTTOM: c_int = 0,
    MPIR_F08_MPI_IN_PLACE: c_int = 0,
    MPIR_F08_MPI_STATUS_IGNORE_OBJ: [c_int; 5] = [0; 5],
    MPIR_F08_MPI_STATUSES_IGNORE_OBJ: [c_int; 5] = [0; 5],
    __mpi_f08_link_constants_MOD_mpi_argv_null: u8 = 0,
    __mpi_f08_link_constants_MOD_mpi_argvs_null: u8 = 0,
    __mpi_f08_link_constants_MOD_mpi_buffer_automatic: c_int = 0,
    __mpi_f08_link_constants_MOD_mpi_errcodes_ignore: c_int = 0,
    __mpi_f08_link_constants_MOD_mpi_unweighted: c_int = 0,
    __mpi_f08_link_constants_MOD_mpi_weights_empty: c_int = 0,
    mpi_f08_link_constants_mp_mpi_argv_null_: u8 = 0,
    mpi_f08_link_constants_mp_mpi_argvs_null_: u8 = 0,
    mpi_f08_link_constants_mp_mpi_errcodes_ignore_: c_int = 0,
    mpi_f08_link_constants_mp_mpi_unweighted_: c_int = 0,
    mpi_f08_link_constants_mp_mpi_weights_empty_: c_int = 0,
);

#[unsafe(no_mangle)]
pub static MPI_F08_STATUS_IGNORE: AtomicPtr<c_void> =
    AtomicPtr::new(member(&raw mut MPIR_F08_MPI_STATUS_IGNORE_OBJ, 0));
#[unsafe(no_mangle)]
pub static MPI_F08_STATUSES_IGNORE: AtomicPtr<c_void> =
    AtomicPtr::new(member(&raw mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ, 0));

// These constants are variables that programs read.
#[unsafe(no_mangle)]
pub static MPI_UNWEIGHTED: AtomicPtr<c_void> = AtomicPtr::new(member(&raw mut mpifcmb5_, 0));
#[unsafe(no_mangle)]
pub static MPI_WEIGHTS_EMPTY: AtomicPtr<c_void> = AtomicPtr::new(member(&raw mut mpifcmb9_, 0));
#[unsafe(no_mangle)]
pub static MPI_F_STATUS_IGNORE: AtomicPtr<c_void> = AtomicPtr::new(member(&raw mut mpipriv1_, 2));
#[unsafe(no_mangle)]
pub static MPI_F_STATUSES_IGNORE: AtomicPtr<c_void> = AtomicPtr::new(member(&raw mut mpipriv2_, 0));
#[unsafe(no_mangle)]
pub static MPI_T_PVAR_ALL_HANDLES: AtomicPtr<c_void> = AtomicPtr::new(without_provenance_mut(1));

impl Abi for Mpich {
    type Handle = c_int;
    type File = usize;
    type Status = MpichStatus;

    const CONSTANTS: Constants = include!(concat!(env!("OUT_DIR"), "/constants.rs"));

    #[inline(always)]
    fn sentinels() -> Sentinels {
        Sentinels {
            bottom: null_mut(),
            in_place: without_provenance_mut(usize::MAX),
            buffer_automatic: Some(without_provenance_mut(usize::MAX - 1)),
            status_ignore: without_provenance_mut(1),
            statuses_ignore: without_provenance_mut(1),
            unweighted: member(&raw mut mpifcmb5_, 0),
            weights_empty: member(&raw mut mpifcmb9_, 0),
        }
    }

    #[inline(always)]
    fn handle_in(kind: Kind, handle: c_int) -> Handle {
        integer_handle::inward::<Self>(kind, handle)
    }

    #[inline(always)]
    fn bits(handle: c_int) -> usize {
        handle as u32 as usize
    }

    #[inline(always)]
    fn handle_out(kind: Kind, handle: Handle) -> c_int {
        integer_handle::outward::<Self>(kind, handle)
    }

    #[inline(always)]
    fn new_request(request: Handle) -> c_int {
        integer_handle::dynamic(request)
    }

    #[inline(always)]
    fn live_request(request: c_int) -> Option<Handle> {
        integer_handle::if_dynamic(request)
    }

    fn file_in(file: usize) -> Handle {
        Self::handle_in(Kind::File, file as c_int)
    }

    fn file_out(file: Handle) -> usize {
        Self::handle_out(Kind::File, file) as u32 as usize
    }
}

impl Described for Mpich {
    #[inline(always)]
    fn older_sentinels(role: Role) -> impl Iterator<Item = (*mut c_void, *mut c_void)> {
        let (older, [no_arguments, no_lists, no_codes]) = (Self::fortran_sentinels(), Self::spawn_sentinels());
        let pairs = [
            (member(&raw mut MPIR_F08_MPI_BOTTOM, 0), older.bottom),
            (member(&raw mut MPIR_F08_MPI_IN_PLACE, 0), older.in_place),
            (member(&raw mut __mpi_f08_link_constants_MOD_mpi_buffer_automatic, 0), member(&raw mut mpifcmba_, 0)),
            (member(&raw mut MPIR_F08_MPI_STATUS_IGNORE_OBJ, 0), older.status_ignore),
            (member(&raw mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ, 0), older.statuses_ignore),
            (member(&raw mut __mpi_f08_link_constants_MOD_mpi_argv_null, 0), no_arguments),
            (member(&raw mut __mpi_f08_link_constants_MOD_mpi_argvs_null, 0), no_lists),
            (member(&raw mut __mpi_f08_link_constants_MOD_mpi_errcodes_ignore, 0), no_codes),
            (member(&raw mut __mpi_f08_link_constants_MOD_mpi_unweighted, 0), older.unweighted),
            (member(&raw mut __mpi_f08_link_constants_MOD_mpi_weights_empty, 0), older.weights_empty),
            (member(&raw mut mpi_f08_link_constants_mp_mpi_argv_null_, 0), no_arguments),
            (member(&raw mut mpi_f08_link_constants_mp_mpi_argvs_null_, 0), no_lists),
            (member(&raw mut mpi_f08_link_constants_mp_mpi_errcodes_ignore_, 0), no_codes),
            (member(&raw mut mpi_f08_link_constants_mp_mpi_unweighted_, 0), older.unweighted),
            (member(&raw mut mpi_f08_link_constants_mp_mpi_weights_empty_, 0), older.weights_empty),
        ];
        let among = match role {
            Role::Message => 0..1,
            Role::Buffer => 0..3,
            Role::Status => 3..5,
            Role::Other => 5..15,
        };
        among.map(move |index| pairs[index])
    }
}

impl Dialect for Mpich {
    const FORTRAN_KEY_OFFSET: c_int = 1;

    fn spawn_sentinels() -> [*mut c_void; 3] {
        let first = member(&raw mut mpiprivc_, 0);
        [first.wrapping_byte_add(1), first, member(&raw mut mpipriv2_, 5)]
    }

    #[inline(always)]
    fn fortran_sentinels() -> Sentinels {
        Sentinels {
            bottom: member(&raw mut mpipriv1_, 0),
            in_place: member(&raw mut mpipriv1_, 1),
            buffer_automatic: Some(member(&raw mut mpifcmba_, 0)),
            status_ignore: member(&raw mut mpipriv1_, 2),
            statuses_ignore: member(&raw mut mpipriv2_, 0),
            ..Self::sentinels()
        }
    }
}

#[allow(non_snake_case, clippy::missing_safety_doc, reason = "generated")]
mod exports {
    use super::Mpich as This;
    use tresse_front::export;

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
    export!(tresse_front::special::duplicate => MPIR_Dup_fn);
}
