//! How C reaches this copy of the engine: the MPI functions, and those of `tresse.h`, by their names.
//!
//! A program exports no symbols, so it carries a note that leads to [`find`]. A front that sees the note uses this
//! engine in place of `libtresse.so`.

mod functions;

use std::ffi::{CStr, c_char, c_void};

std::arch::global_asm!(
    ".pushsection .note.tresse, \"a\", %note",
    ".balign 4",
    ".globl tresse_note",
    ".hidden tresse_note",
    "tresse_note:",
    ".long 7, 4, 1",
    ".asciz \"Tresse\"",
    ".balign 4",
    ".long {find} - .",
    ".popsection",
    find = sym find,
);

/// Makes the linker take the note.
pub(crate) fn keep_note() {
    unsafe extern "C" {
        static tresse_note: u8;
    }
    std::hint::black_box(&raw const tresse_note);
}

/// The function of that name, or null.
///
/// # Safety
/// `name` is a C string.
pub unsafe extern "C" fn find(name: *const c_char) -> *mut c_void {
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) };
    functions::named(name.to_bytes()).unwrap_or_else(|| tresse_abi::find(name))
}
