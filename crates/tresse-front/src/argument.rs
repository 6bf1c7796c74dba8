//! Stand-ins for what is passed by pointer. Each is made before a call, lends a pointer to standard values, and
//! translates back what the call has written. A null pointer stays null, for the callee to refuse.

use crate::value::{self, Unset, Value};
use crate::{Abi, Sentinels};
use std::ffi::{CStr, c_char, c_int};
use std::{mem::MaybeUninit, ptr, slice};
use tresse_standard::{self as standard, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    In,
    Out,
    Both,
}

pub struct One<A: Abi, V: Value<A>> {
    outer: *mut V::Outer,
    inner: V::Inner,
    /// What is unchanged is not written back: Fortran passes a constant in memory that cannot be written.
    given: V::Inner,
}

impl<A: Abi, V: Value<A>> One<A, V> {
    #[inline(always)]
    pub unsafe fn new(outer: *mut V::Outer, way: Way) -> Self {
        let inner =
            // SAFETY: the program passes a valid pointer, or null.
            if way == Way::Out || outer.is_null() { V::Inner::UNSET } else { V::inward(unsafe { outer.read_unaligned() }) };
        Self { outer, inner, given: inner }
    }

    #[inline(always)]
    pub fn as_ptr(&mut self) -> *mut V::Inner {
        if self.outer.is_null() { ptr::null_mut() } else { &mut self.inner }
    }

    #[inline(always)]
    pub unsafe fn finish(&mut self, _code: c_int) {
        if self.inner != self.given {
            // SAFETY: as in `new`, and it is not null since something was written.
            unsafe { self.outer.write_unaligned(V::outward(self.inner)) }
        }
    }
}

/// As [`One`], in fewer instructions, for a request that is made if and only if the call succeeds.
pub(crate) struct NewRequest<A: Abi> {
    outer: *mut A::Handle,
    inner: MaybeUninit<standard::Handle>,
}

impl<A: Abi> NewRequest<A> {
    #[inline(always)]
    pub fn new(outer: *mut A::Handle) -> Self {
        Self { outer, inner: MaybeUninit::uninit() }
    }

    #[inline(always)]
    pub fn as_ptr(&mut self) -> *mut standard::Handle {
        if self.outer.is_null() { ptr::null_mut() } else { self.inner.as_mut_ptr() }
    }

    #[inline(always)]
    pub unsafe fn finish(&mut self, code: c_int) {
        if code != standard::SUCCESS {
            return std::hint::cold_path();
        }
        // SAFETY: the call has succeeded, so it had a place for its request, and has written that.
        unsafe { self.outer.write_unaligned(A::new_request(self.inner.assume_init())) }
    }
}

/// Space for an array's stand-in, on the stack unless it is long.
pub struct Room<T> {
    stack: [MaybeUninit<T>; 256],
    heap: Vec<T>,
}

impl<T> Default for Room<T> {
    #[inline(always)]
    fn default() -> Self {
        Self { stack: [const { MaybeUninit::uninit() }; 256], heap: Vec::new() }
    }
}

impl<T> Room<T> {
    #[inline(always)]
    pub fn fill(&mut self, len: usize, value: impl Fn(usize) -> T) -> &mut [T] {
        if len > self.stack.len() {
            self.heap.reserve_exact(len);
        }
        let places =
            if len > self.stack.len() { &mut self.heap.spare_capacity_mut()[..len] } else { &mut self.stack[..len] };
        for (index, place) in places.iter_mut().enumerate() {
            place.write(value(index));
        }
        // SAFETY: each place has just been written.
        unsafe { slice::from_raw_parts_mut(places.as_mut_ptr().cast(), len) }
    }
}

pub struct Many<'a, A: Abi, V: Value<A>> {
    outer: *mut V::Outer,
    inner: &'a mut [V::Inner],
    way: Way,
}

impl<'a, A: Abi, V: Value<A>> Many<'a, A, V> {
    #[inline(always)]
    pub unsafe fn new(outer: *mut V::Outer, len: usize, way: Way, room: &'a mut Room<V::Inner>) -> Self {
        let value =
            // SAFETY: the program passes that many values.
            |index| if way == Way::Out { V::Inner::UNSET } else { V::inward(unsafe { outer.add(index).read_unaligned() }) };
        Self { outer, inner: room.fill(if outer.is_null() { 0 } else { len }, value), way }
    }

    #[inline(always)]
    pub fn as_ptr(&mut self) -> *mut V::Inner {
        if self.outer.is_null() { ptr::null_mut() } else { self.inner.as_mut_ptr() }
    }

    #[inline(always)]
    pub unsafe fn finish(&mut self, _code: c_int) {
        let (outer, way) = (self.outer, self.way);
        for (index, inner) in self.inner.iter().enumerate() {
            if way != Way::Out || *inner != V::Inner::UNSET {
                // SAFETY: as in `new`.
                unsafe { outer.add(index).write_unaligned(V::outward(*inner)) }
            }
        }
    }
}

const UNSET_STATUS: Status =
    Status { source: c_int::MIN, tag: 0, error: c_int::MIN, bytes: 0, cancelled: 0, unused: [0; 2] };

#[inline(always)]
pub(crate) fn is_ignored<A: Abi>(status: *mut A::Status) -> bool {
    let Sentinels { status_ignore, statuses_ignore, .. } = A::sentinels();
    // Fortran has no way to pass null.
    (status.cast() == status_ignore) | (status.cast() == statuses_ignore) | (!A::IS_FORTRAN & status.is_null())
}

#[inline(always)]
fn unless_ignored<A: Abi>(status: *mut A::Status) -> *mut A::Status {
    if is_ignored::<A>(status) { ptr::null_mut() } else { status }
}

fn ranks_in<A: Abi>(own: Status) -> Status {
    let (source, tag) = (<value::Rank as Value<A>>::inward(own.source), <value::Tag as Value<A>>::inward(own.tag));
    Status { source, tag, ..own }
}

pub(crate) fn status_in<A: Abi>(outer: A::Status) -> Status {
    let own: Status = outer.into();
    Status { error: <value::Error as Value<A>>::inward(own.error), ..ranks_in::<A>(own) }
}

/// The error field is the program's, unless the call has set it.
#[inline(always)]
pub(crate) unsafe fn write_status<A: Abi>(outer: *mut A::Status, inner: Status) {
    let source = <value::Rank as Value<A>>::outward(standard::undisguised(inner.source));
    let tag = <value::Tag as Value<A>>::outward(standard::undisguised(inner.tag));
    // SAFETY: the caller has a valid status.
    unsafe {
        let Status { error: kept, .. } = outer.read_unaligned().into();
        let error =
            if inner.error == UNSET_STATUS.error { kept } else { <value::Error as Value<A>>::outward(inner.error) };
        outer.write_unaligned(A::Status::from(Status { source, tag, error, ..inner }));
    }
}

pub(crate) struct OneStatus<A: Abi> {
    outer: *mut A::Status,
    inner: MaybeUninit<Status>,
}

impl<A: Abi> OneStatus<A> {
    #[inline(always)]
    pub unsafe fn new(outer: *mut A::Status, way: Way) -> Self {
        let mut this = Self { outer: unless_ignored::<A>(outer), inner: MaybeUninit::uninit() };
        if !this.outer.is_null() {
            // SAFETY: the program passes a valid status.
            let own = || -> Status { unsafe { outer.read_unaligned() }.into() };
            // Most calls leave the error field unset, so it is not looked at.
            let read = || Status { error: UNSET_STATUS.error, ..ranks_in::<A>(own()) };
            this.inner.write(if way == Way::Out { UNSET_STATUS } else { read() });
        }
        this
    }

    #[inline(always)]
    pub fn as_ptr(&mut self) -> *mut Status {
        if self.outer.is_null() { ptr::null_mut() } else { self.inner.as_mut_ptr() }
    }

    #[inline(always)]
    pub unsafe fn finish(&mut self, _code: c_int) {
        // SAFETY: as in `new`, which has also filled `inner` unless the status is ignored.
        unsafe {
            if !self.outer.is_null() && self.inner.assume_init().source != UNSET_STATUS.source {
                write_status::<A>(self.outer, self.inner.assume_init());
            }
        }
    }
}

pub(crate) struct Statuses<'a, A: Abi> {
    outer: *mut A::Status,
    inner: &'a mut [Status],
}

impl<'a, A: Abi> Statuses<'a, A> {
    #[inline(always)]
    pub fn new(outer: *mut A::Status, len: usize, room: &'a mut Room<Status>) -> Self {
        let outer = unless_ignored::<A>(outer);
        Self { outer, inner: room.fill(if outer.is_null() { 0 } else { len }, |_| UNSET_STATUS) }
    }

    #[inline(always)]
    pub fn as_ptr(&mut self) -> *mut Status {
        if self.outer.is_null() { ptr::null_mut() } else { self.inner.as_mut_ptr() }
    }

    #[inline(always)]
    pub unsafe fn finish(&mut self, _code: c_int) {
        for (index, inner) in self.inner.iter().enumerate().filter(|(_, inner)| inner.source != UNSET_STATUS.source) {
            // SAFETY: the program passes that many statuses.
            unsafe { write_status::<A>(self.outer.add(index), *inner) }
        }
    }
}

/// A string that is written, where this ABI may leave less room for it than the standard's.
pub(crate) struct Text {
    outer: *mut c_char,
    capacity: usize,
    inner: Vec<u8>,
}

impl Text {
    pub fn new(outer: *mut c_char, capacity: usize) -> Self {
        Self { outer, capacity, inner: vec![0; standard::MAX_LIBRARY_VERSION_STRING as usize] }
    }

    pub fn as_ptr(&mut self) -> *mut c_char {
        if self.outer.is_null() { ptr::null_mut() } else { self.inner.as_mut_ptr().cast() }
    }

    fn len(&self) -> usize {
        CStr::from_bytes_until_nul(&self.inner).map_or(0, CStr::count_bytes).min(self.capacity - 1)
    }

    pub unsafe fn finish(&mut self, code: c_int) {
        if code == standard::SUCCESS {
            let len = self.len();
            self.inner[len] = 0;
            // SAFETY: the program has room for `capacity` bytes.
            unsafe { self.outer.copy_from(self.inner.as_ptr().cast(), len + 1) }
        }
    }

    pub unsafe fn correct_length(&self, length: *mut c_int, code: c_int) {
        if code == standard::SUCCESS {
            // SAFETY: the call has just written there.
            unsafe { *length = self.len() as c_int }
        }
    }
}

pub(crate) fn is_in_place<A: Abi>(buffer: *mut std::ffi::c_void) -> bool {
    buffer == A::sentinels().in_place
}
