//! Stand-ins for a status that the program does not ignore. Each `new` refuses if a front cannot read the target's,
//! and each `finish` gives the call's code as this ABI has it.

use super::Route;
use super::family::Family;
use super::negatives::{its_rank, its_tag, own_rank, own_tag};
use crate::Abi;
use crate::status::KnownStatus;
use crate::value::{self, Unset, Value};
use std::ffi::c_int;
use std::hint::select_unpredictable;
use std::marker::PhantomData;
use tresse_standard::{self as standard, Status};

/// The standard's rank, and `MPI_ANY_TAG`, as this ABI has them.
#[inline(always)]
fn envelope<A: Abi>(rank: c_int) -> (c_int, c_int) {
    (<value::Rank as Value<A>>::outward(rank), <value::Tag as Value<A>>::outward(standard::ANY_TAG))
}

/// Writes all but the error field, which is the program's.
#[inline(always)]
unsafe fn report<A: Abi>(own: *mut A::Status, status: Status) {
    // SAFETY: the program has passed a status.
    unsafe {
        let Status { error, unused, .. } = own.read_unaligned().into();
        own.write_unaligned(Status { error, unused, ..status }.into());
    }
}

/// That of a blocking receive, which cannot be cancelled, and has nothing negative to report but the null process.
pub(super) struct ReceiveStatus<A: Abi, F: Family>(F::Status, PhantomData<A>);

impl<A: Abi, F: Family> ReceiveStatus<A, F> {
    /// MPICH's `MPI_Sendrecv_replace` leaves the status of the null process unset.
    #[inline(always)]
    pub fn new() -> Option<Self> {
        F::HAS_KNOWN_STATUS.then(|| Self(Status { source: -1, ..Status::default() }.into(), PhantomData))
    }

    #[inline(always)]
    pub fn as_ptr(&mut self) -> *mut F::Status {
        &mut self.0
    }

    #[inline(always)]
    pub unsafe fn finish(&self, route: &Route, own: *mut A::Status, code: c_int) -> c_int {
        let (its, nobody) = (self.0.read(), envelope::<A>(standard::PROC_NULL));
        let (source, tag) = select_unpredictable(its.source < 0, nobody, (its.source, its.tag));
        // SAFETY: the program has passed a status.
        unsafe { report::<A>(own, Status { source, tag, cancelled: 0, ..its }) };
        route.code::<A>(code)
    }
}

/// That of any request. A target fills in only part of it for some, so it starts as the empty one.
pub(super) struct AnyStatus<A: Abi, F: Family>(F::Status, PhantomData<A>);

impl<A: Abi, F: Family> AnyStatus<A, F> {
    #[inline(always)]
    pub fn new() -> Option<Self> {
        let (source, tag) = envelope::<A>(standard::ANY_SOURCE);
        let (source, tag) = (its_rank::<A, F>(source), its_tag::<A, F>(tag));
        let empty = Status { source, tag, error: c_int::UNSET, ..Status::default() };
        F::HAS_KNOWN_STATUS.then(|| Self(empty.into(), PhantomData))
    }

    #[inline(always)]
    pub fn as_ptr(&mut self) -> *mut F::Status {
        &mut self.0
    }

    #[inline(always)]
    pub unsafe fn finish(&self, route: &Route, own: *mut A::Status, code: c_int) -> c_int {
        let its = self.0.read();
        // SAFETY: the program has passed a status.
        unsafe {
            if (its.error ^ c_int::UNSET) | its.cancelled | code != 0 {
                return self.finish_in_general(route, own, code);
            }
            report::<A>(own, Self::translated(Status { cancelled: 0, ..its }));
        }
        0
    }

    #[cold]
    #[inline(never)]
    unsafe fn finish_in_general(&self, route: &Route, own: *mut A::Status, code: c_int) -> c_int {
        let status = Self::translated(self.0.read());
        // SAFETY: the program has passed a status.
        unsafe {
            match status.error {
                c_int::UNSET => report::<A>(own, status),
                error => own.write_unaligned(Status { error: route.code::<A>(error), ..status }.into()),
            }
        }
        route.code::<A>(code)
    }

    #[inline(always)]
    fn translated(its: Status) -> Status {
        Status { source: own_rank::<A, F>(its.source), tag: own_tag::<A, F>(its.tag), ..its }
    }
}
