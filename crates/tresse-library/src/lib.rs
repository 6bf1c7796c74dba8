//! `libtresse.so`: the engine, for programs that do not have it linked in. It has this one way in.

use std::ffi::{c_char, c_void};
use tresse_heap as _;

/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn tresse_find(name: *const c_char) -> *mut c_void {
    // SAFETY: the caller's promise.
    unsafe { tresse::c::find(name) }
}
