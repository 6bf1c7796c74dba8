//! Stand-ins that only this direction needs: statuses in the target's layout, and arrays that outlive their call.

use crate::{target::Target, value};
use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::{mem::MaybeUninit, slice, sync::Mutex};
use tresse_front::argument::{Room, Way};
use tresse_front::value::{Unset, Value};
use tresse_standard::{self as standard, Handle, Status};

#[expect(clippy::extra_unused_type_parameters, reason = "generated code calls it as it calls the front's")]
pub fn is_in_place<A>(buffer: *mut c_void) -> bool {
    buffer == standard::IN_PLACE
}

/// The error field is marked, to show whether the target sets it.
#[inline(always)]
pub fn status_to_target<A: Target>(status: Status) -> A::Status {
    let (source, tag) =
        (<value::Rank as Value<A>>::inward(status.source), <value::Tag as Value<A>>::inward(status.tag));
    A::Status::from(Status { source, tag, error: c_int::UNSET, ..status })
}

#[inline(always)]
pub fn status_from_target<A: Target>(own: A::Status, status: &mut Status) {
    let own: Status = own.into();
    let (source, tag) = (<value::Rank as Value<A>>::outward(own.source), <value::Tag as Value<A>>::outward(own.tag));
    let error = if own.error == c_int::UNSET { status.error } else { <value::Failure as Value<A>>::outward(own.error) };
    *status = Status { source, tag, error, ..own };
}

/// A target may fill in only part of a status, so an output starts as the empty one.
const EMPTY: Status =
    Status { source: standard::ANY_SOURCE, tag: standard::ANY_TAG, error: 0, bytes: 0, cancelled: 0, unused: [0; 2] };

pub struct OneStatus<'a, A: Target> {
    outer: Option<&'a mut Status>,
    inner: MaybeUninit<A::Status>,
}

impl<A: Target> OneStatus<'_, A> {
    #[inline(always)]
    pub unsafe fn new(outer: *mut Status, way: Way) -> Self {
        // SAFETY: the front passes a status, or null.
        let mut this = Self { outer: unsafe { outer.as_mut() }, inner: MaybeUninit::uninit() };
        if let Some(given) = &this.outer {
            this.inner.write(status_to_target::<A>(if way == Way::Out { EMPTY } else { **given }));
        }
        this
    }

    #[inline(always)]
    pub fn as_ptr(&mut self) -> *mut A::Status {
        if self.outer.is_none() { A::IGNORED_STATUS as _ } else { self.inner.as_mut_ptr() }
    }

    #[inline(always)]
    pub fn finish(&mut self, _code: c_int) {
        if let Some(status) = &mut self.outer {
            // SAFETY: `new` has filled it, since the status is not ignored.
            status_from_target::<A>(unsafe { self.inner.assume_init() }, status);
        }
    }
}

pub struct Statuses<'a, A: Target> {
    outer: *mut Status,
    inner: &'a mut [A::Status],
}

impl<'a, A: Target> Statuses<'a, A> {
    #[inline(always)]
    pub fn new(outer: *mut Status, len: usize, room: &'a mut Room<A::Status>) -> Self {
        Self { outer, inner: room.fill(if outer.is_null() { 0 } else { len }, |_| status_to_target::<A>(EMPTY)) }
    }

    #[inline(always)]
    pub fn as_ptr(&mut self) -> *mut A::Status {
        if self.outer.is_null() { A::IGNORED_STATUS as _ } else { self.inner.as_mut_ptr() }
    }

    #[inline(always)]
    pub unsafe fn finish(&mut self, _code: c_int) {
        for (index, own) in self.inner.iter().enumerate() {
            // SAFETY: the front passes that many statuses.
            status_from_target::<A>(*own, unsafe { &mut *self.outer.add(index) });
        }
    }
}

/// A translated array on the heap.
pub unsafe fn lasting<A: Target, V: Value<A>>(outer: *const V::Outer, len: usize) -> Vec<V::Inner> {
    // SAFETY: the front passes that many values, or null.
    let given = if outer.is_null() { &[] } else { unsafe { slice::from_raw_parts(outer, len) } };
    given.iter().map(|value| V::inward(*value)).collect()
}

/// Keeps what a target may read until `request` completes. It is dropped when the target gives out the same request for
/// such a call again, so completing a request costs nothing, and no more is kept than the target has requests.
pub fn keep_while_pending<T: 'static>(request: Handle, arrays: T) {
    struct Kept(#[expect(dead_code, reason = "only held")] Box<dyn Any>);
    // SAFETY: the arrays hold plain numbers.
    unsafe impl Send for Kept {}
    static KEPT: Mutex<BTreeMap<usize, Kept>> = Mutex::new(BTreeMap::new());
    KEPT.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).insert(request.0, Kept(Box::new(arrays)));
}
