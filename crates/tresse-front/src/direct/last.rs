//! What a call takes after its communicator: nothing, a request or a status.

use super::Route;
use crate::Abi;
use crate::status::{KnownStatus, read_alone};
use crate::value::{self, Value};
use std::ffi::c_int;
use std::hint::{cold_path, select_unpredictable};
use std::marker::PhantomData;
use tresse_standard::{self as standard, Status};

pub(super) trait Last<A: Abi> {
    /// Has `call` call the target with this argument, if it is one, and translates what the target writes there.
    unsafe fn around(self, route: &Route, call: impl FnOnce(Option<usize>) -> c_int) -> c_int;
}

pub(super) struct Nothing;
/// An address that is already the target's.
#[repr(transparent)]
pub(super) struct AsItIs(pub usize);
#[repr(transparent)]
pub(super) struct Started<Own>(pub *mut Own);
#[repr(transparent)]
pub(super) struct Report<Own, Its>(pub *mut Own, pub PhantomData<Its>);

/// A request as the target has left it, which may have stored only the first half.
#[inline(always)]
pub(super) fn read_in_halves(request: &usize) -> usize {
    // SAFETY: it is as long as two halves, and aligned for them.
    let [low, high] = unsafe { &*(&raw const *request).cast::<[u32; 2]>() }.each_ref().map(read_alone);
    (high as usize) << 32 | low as usize
}

impl<A: Abi> Last<A> for Nothing {
    #[inline(always)]
    unsafe fn around(self, _: &Route, call: impl FnOnce(Option<usize>) -> c_int) -> c_int {
        call(None)
    }
}

impl<A: Abi> Last<A> for AsItIs {
    #[inline(always)]
    unsafe fn around(self, _: &Route, call: impl FnOnce(Option<usize>) -> c_int) -> c_int {
        call(Some(self.0))
    }
}

impl<A: Abi> Last<A> for Started<A::Handle> {
    #[inline(always)]
    unsafe fn around(self, route: &Route, call: impl FnOnce(Option<usize>) -> c_int) -> c_int {
        let mut its = 0_usize;
        let code = call(Some((&raw mut its).expose_provenance()));
        if code != 0 {
            cold_path();
            return code;
        }
        let request = route.passage.numbering.compress(read_in_halves(&its), route.passage.shift);
        // SAFETY: the program has passed the place of a request.
        unsafe { self.0.write_unaligned(A::new_request(request)) };
        0
    }
}

impl<A: Abi, Its: KnownStatus> Last<A> for Report<A::Status, Its> {
    #[inline(always)]
    unsafe fn around(self, _: &Route, call: impl FnOnce(Option<usize>) -> c_int) -> c_int {
        let mut its = Its::default();
        let code = call(Some((&raw mut its).expose_provenance()));
        // A blocking receive cannot be cancelled.
        let its = Status { cancelled: 0, ..its.read() };
        // Only a receive from the null process has anything negative to report.
        let nobody = (
            <value::Rank as Value<A>>::outward(standard::PROC_NULL),
            <value::Tag as Value<A>>::outward(standard::ANY_TAG),
        );
        let (source, tag) = select_unpredictable(its.source < 0, nobody, (its.source, its.tag));
        // SAFETY: the program has passed a status. A receive leaves its error field alone.
        unsafe {
            let Status { error, .. } = self.0.read_unaligned().into();
            self.0.write_unaligned(Status { source, tag, error, ..its }.into());
        }
        code
    }
}
