//! Finds a complete request in a long list, a stretch at a time, from where the last was found.
//!
//! `MPI_Waitany` then needs only that request. Translating the whole list for each would take quadratic time.

use crate::Abi;
use crate::import::first_complete;
use crate::value::{Outer, Request, Value};
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tresse_standard::{Handle, MANY_REQUESTS, REQUEST_NULL};

const STRETCH: usize = 64;

/// Only a guess, which all lists and threads share.
static LAST_FOUND: AtomicUsize = AtomicUsize::new(0);

/// The part of a list that a call needs, and how many come before it. Programs spin on a test, so that looks no further
/// than the next stretch.
#[inline(always)]
pub(crate) unsafe fn narrow<A: Abi>(
    count: c_int,
    list: *mut Outer<A, Request>,
    is_test: bool,
) -> (c_int, *mut Outer<A, Request>, usize) {
    // SAFETY: the program passes that many.
    let request_at = move |index| <Request as Value<A>>::inward(unsafe { list.add(index).read_unaligned() });
    let is_long = count >= MANY_REQUESTS as c_int && !list.is_null();
    match is_long.then(|| search(count as usize, is_test, request_at)).flatten() {
        Some(found) => (1, list.wrapping_add(found), found),
        None => (count, list, 0),
    }
}

/// Has the index that a call has found in such a part count from the start of the list.
#[inline(always)]
pub(crate) fn finish(count: c_int, skipped: usize, index: Option<&mut c_int>) {
    match index {
        Some(index) if skipped > 0 => *index = skipped as c_int,
        Some(index @ 0..) if count >= MANY_REQUESTS as c_int => LAST_FOUND.store(*index as usize, Relaxed),
        _ => {}
    }
}

#[inline(never)]
fn search(count: usize, is_test: bool, request_at: impl Fn(usize) -> Handle) -> Option<usize> {
    let (first_complete, stretches) = (first_complete()?, count.div_ceil(STRETCH));
    let (first, mut stretch) = (LAST_FOUND.load(Relaxed) / STRETCH, [REQUEST_NULL; STRETCH]);
    let found = (first..first + if is_test { 2 } else { stretches }).find_map(|number| {
        let start = number % stretches * STRETCH;
        let stretch = &mut stretch[..STRETCH.min(count - start)];
        stretch.iter_mut().zip(start..).for_each(|(request, index)| *request = request_at(index));
        // SAFETY: it reads that many.
        let index = unsafe { first_complete(stretch.as_ptr(), stretch.len()) };
        (index < stretch.len()).then_some(start + index)
    })?;
    LAST_FOUND.store(found, Relaxed);
    Some(found)
}
