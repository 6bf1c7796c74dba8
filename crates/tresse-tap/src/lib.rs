//! `libtresse_tap.so`: records the calls that pass between a front and the engine or the adapter's back.
//!
//! A front loads it only for a traced job, so others pay nothing. Each generated function has `recorder.rs` note its entry,
//! makes the call, and describes what that did with `notes.rs`.
//!
//! Every `unsafe fn` here has the contract that the MPI standard gives to the call which it serves.

mod clocks;
mod life;
mod notes;
mod recorder;

#[allow(non_snake_case, unused, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod functions {
    use crate::{entry, life, notes::*, recorder};
    use std::ffi::{c_char, c_int, c_void};
    use tresse_standard::{Callback, Handle, IN_PLACE, MODE_NOCHECK, NO_OP, Status};
    use tresse_trace::{Mode, Pattern, Synchronization};

    include!(concat!(env!("OUT_DIR"), "/functions.rs"));
}

use functions::NAMES;
use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use tresse_heap as _;

const PEER_COUNTS: usize = NAMES.len();
/// Null behind the adapter.
const OBSERVE: usize = NAMES.len() + 1;

static ENTRIES: [AtomicPtr<c_void>; OBSERVE + 1] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

#[inline(always)]
fn entry(index: usize) -> *mut c_void {
    ENTRIES[index].load(Relaxed)
}

/// Takes the function at `index` of a front's table, and returns the one that is to stand there instead.
#[unsafe(no_mangle)]
extern "C" fn tresse_tap(index: usize, function: *mut c_void) -> *mut c_void {
    static WRAPPERS: std::sync::LazyLock<[usize; NAMES.len()]> =
        std::sync::LazyLock::new(|| functions::wrappers().map(|it| it as usize));
    ENTRIES.get(index).inspect(|entry| entry.store(function, Relaxed));
    WRAPPERS.get(index).map_or(function, |wrapper| *wrapper as *mut c_void)
}
