//! The three ABIs as targets.

use crate::private_status::PrivateStatus;
use crate::{NUMBERING, functions, library};
use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use tresse_front::direct::family::{self, Family};
use tresse_front::status::{Layout, MpichStatus, OpenMpiStatus};
use tresse_front::{Abi, Constants, Kind, Sentinels};
use tresse_standard::{self as standard, Handle};

pub trait Target: Abi {
    /// Notes the predefined handles, once the library is open.
    fn find_constants() {
        predefine_integers::<Self>();
    }

    /// Whether it loads parts of itself as it runs.
    const HAS_PLUGINS: bool = false;
    /// How many low bits are zero in each of its handles.
    const SHIFT: u32 = 0;
    /// What this ABI passes for a status that is ignored.
    const IGNORED_STATUS: usize = 0;

    /// As far as it is known yet.
    fn status_layout() -> Layout;
}

fn predefine_integers<A: Abi>() {
    let pairs = A::CONSTANTS.handles.into_iter().flatten();
    pairs.for_each(|(own, handle)| NUMBERING.predefine(Handle(*handle as usize), *own as u32 as usize));
}

#[inline(always)]
fn to_standard<A: Abi>(kind: Kind, own: usize, shift: u32) -> Handle {
    let mut predefined = A::CONSTANTS.handles[kind as usize].iter().map(|(_, handle)| Handle(*handle as usize));
    predefined.find(|handle| NUMBERING.expand(*handle, shift) == own).unwrap_or_else(|| NUMBERING.compress(own, shift))
}

/// The parts of [`Abi`] that differ only in the handle's type.
macro_rules! translate_handles {
    ($handle:ty as $unsigned:ty) => {
        type Handle = $handle;
        type File = usize;

        #[inline(always)]
        fn handle_in(kind: Kind, own: $handle) -> Handle {
            to_standard::<Self>(kind, own as $unsigned as usize, <Self as Target>::SHIFT)
        }

        #[inline(always)]
        fn handle_out(_: Kind, handle: Handle) -> $handle {
            NUMBERING.expand(handle, <Self as Target>::SHIFT) as $handle
        }

        fn bits(own: $handle) -> usize {
            own as $unsigned as usize
        }

        fn file_in(own: usize) -> Handle {
            to_standard::<Self>(Kind::File, own, <Self as Target>::SHIFT)
        }

        fn file_out(file: Handle) -> usize {
            NUMBERING.expand(file, <Self as Target>::SHIFT)
        }
    };
}

fn sentinels(in_place: isize, automatic: Option<isize>, [unweighted, weights_empty]: [*mut c_void; 2]) -> Sentinels {
    let address = |number: isize| without_provenance_mut(number as usize);
    let (in_place, buffer_automatic, null) = (address(in_place), automatic.map(address), null_mut());
    Sentinels {
        bottom: null,
        in_place,
        buffer_automatic,
        status_ignore: null,
        statuses_ignore: null,
        unweighted,
        weights_empty,
    }
}

pub enum Mpich {}

static MPICH_WEIGHTS: [AtomicPtr<c_void>; 2] = [const { AtomicPtr::new(null_mut()) }; 2];

/// For the constants that in this ABI are variables.
fn value_of_variable(name: &CStr) -> *mut c_void {
    // SAFETY: each of them holds a pointer.
    unsafe { library::symbol(name).cast::<*mut c_void>().as_ref() }.map_or(null_mut(), |value| *value)
}

impl Abi for Mpich {
    type Status = MpichStatus;
    const CONSTANTS: Constants = family::Mpich::CONSTANTS;
    translate_handles!(c_int as u32);

    fn sentinels() -> Sentinels {
        sentinels(-1, Some(-2), MPICH_WEIGHTS.each_ref().map(|address| address.load(Relaxed)))
    }

    fn all_pvar_handles() -> usize {
        value_of_variable(c"MPI_T_PVAR_ALL_HANDLES").expose_provenance()
    }
}

impl Target for Mpich {
    const IGNORED_STATUS: usize = 1;

    fn status_layout() -> Layout {
        Layout::Mpich
    }

    fn find_constants() {
        predefine_integers::<Self>();
        for (address, name) in MPICH_WEIGHTS.iter().zip([c"MPI_UNWEIGHTED", c"MPI_WEIGHTS_EMPTY"]) {
            address.store(value_of_variable(name), Relaxed);
        }
    }
}

pub enum OpenMpi {}

impl Abi for OpenMpi {
    type Status = OpenMpiStatus;
    const CONSTANTS: Constants = family::OpenMpi::CONSTANTS;
    translate_handles!(usize as usize);

    fn sentinels() -> Sentinels {
        sentinels(1, None, [2, 3].map(without_provenance_mut))
    }

    fn all_pvar_handles() -> usize {
        usize::MAX
    }
}

impl Target for OpenMpi {
    const HAS_PLUGINS: bool = true;
    const SHIFT: u32 = family::OpenMpi::SHIFT;

    fn status_layout() -> Layout {
        Layout::OpenMpi
    }

    fn find_constants() {
        let datatypes = standard::DATATYPE_NULL.0..Handle::PREDEFINED_END;
        datatypes.for_each(|lacking| {
            NUMBERING.predefine(Handle(lacking), library::symbol(c"ompi_mpi_datatype_null") as usize)
        });
        for (handle, object) in functions::OPEN_MPI_OBJECTS.iter().filter(|(_, object)| library::has(object)) {
            NUMBERING.predefine(Handle(*handle), library::symbol(object) as usize);
        }
        if !library::has(c"ompi_mpi_errors_abort") {
            NUMBERING.predefine(standard::ERRORS_ABORT, NUMBERING.expand(standard::ERRORS_ARE_FATAL, 0));
        }
    }
}

/// Any library of the standard ABI.
pub enum Standard {}

impl Abi for Standard {
    type Status = PrivateStatus;
    const CONSTANTS: Constants = family::Standard::<false>::CONSTANTS;
    const CURRENT_VIEW: i64 = -1;
    translate_handles!(usize as usize);

    fn sentinels() -> Sentinels {
        sentinels(1, Some(2), [standard::UNWEIGHTED.cast(), standard::WEIGHTS_EMPTY.cast()])
    }
}

impl Target for Standard {
    fn status_layout() -> Layout {
        if PrivateStatus::is_known_to_be_mpichs() { Layout::StandardOfMpich } else { Layout::Other }
    }
}
