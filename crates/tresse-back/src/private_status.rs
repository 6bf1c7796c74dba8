//! The status of a target with the standard ABI, whose count and cancellation lie wherever that library likes.

use crate::library;
use std::ffi::{CStr, c_int};
use std::sync::{LazyLock, OnceLock};
use tresse_standard::packing::{PackedStatus, Packing};
use tresse_standard::{self as standard, Callback, Status};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct PrivateStatus(PackedStatus);

/// Calls one of the target's functions on a status.
macro_rules! on_status {
    ($name:literal, $($argument:expr),*) => {{
        static FUNCTION: OnceLock<usize> = OnceLock::new();
        let name: &CStr = $name;
        let function = Callback(*FUNCTION.get_or_init(|| library::symbol(name) as usize));
        // SAFETY: every library of this ABI has the function, with these parameters.
        unsafe { function.function::<unsafe extern "C" fn($(on_status!(@any $argument)),*) -> c_int>()($($argument),*) };
    }};
    (@any $argument:expr) => { _ };
}

#[cold]
fn read_by_target(own: PackedStatus) -> Status {
    let (mut bytes, mut cancelled): (u64, c_int) = (0, 0);
    on_status!(c"PMPI_Get_elements_x", &raw const own, standard::BYTE, &raw mut bytes);
    on_status!(c"PMPI_Test_cancelled", &raw const own, &raw mut cancelled);
    Status { source: own.source, tag: own.tag, error: own.error, bytes, cancelled, unused: [0; 2] }
}

#[cold]
fn filled_by_target(Status { source, tag, error, bytes, cancelled, .. }: Status) -> PackedStatus {
    let mut own = PackedStatus { source, tag, error, ..PackedStatus::default() };
    on_status!(c"PMPI_Status_set_elements_x", &raw mut own, standard::BYTE, bytes);
    on_status!(c"PMPI_Status_set_cancelled", &raw mut own, c_int::from(cancelled != 0));
    own
}

/// It is learnt at the first status, since those functions may want MPI to be initialized.
static PACKING: LazyLock<Option<Packing>> = LazyLock::new(|| {
    let status = |bytes, cancelled| Status { bytes, cancelled: c_int::from(cancelled), ..Status::default() };
    Packing::learn(|bytes, cancelled| filled_by_target(status(bytes, cancelled)).private)
});

impl PrivateStatus {
    pub fn is_known_to_be_mpichs() -> bool {
        LazyLock::get(&PACKING) == Some(&Some(Packing::MPICH))
    }
}

impl From<PrivateStatus> for Status {
    #[inline(always)]
    fn from(PrivateStatus(own): PrivateStatus) -> Status {
        PACKING.as_ref().map_or_else(|| read_by_target(own), |packing| packing.unpack(&own))
    }
}

impl From<Status> for PrivateStatus {
    #[inline(always)]
    fn from(status: Status) -> PrivateStatus {
        // A status that the program is about to fill may hold anything.
        let status = Status { bytes: status.bytes % (1 << 62), ..status };
        Self(PACKING.as_ref().map_or_else(|| filled_by_target(status), |packing| packing.pack(status)))
    }
}
