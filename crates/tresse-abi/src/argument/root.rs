//! Arguments of the calls that start and join jobs. Most of them matter at the root alone.

use super::take;
use crate::prelude::*;
use std::ffi::{CStr, c_char, c_int, c_void};

/// An argument whose mistakes count only if it is used.
pub(crate) struct Later<T>(pub Result<T>);

impl<Raw, T: Take<Raw>> Take<Raw> for Later<T> {
    unsafe fn take(raw: Raw, name: &'static str, library: &'static Library) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        Ok(Self(unsafe { T::take(raw, name, library) }))
    }
}

/// An array of C strings, or of such arrays. It is read only at the root.
#[derive(Clone, Copy)]
pub(crate) struct Strings(*const *const c_void);

impl Strings {
    fn at(self, index: usize) -> *const c_void {
        // SAFETY: bodies read only as far as the standard says that the array goes.
        if self.0.is_null() { std::ptr::null() } else { unsafe { *self.0.add(index) } }
    }

    pub fn get(self, index: usize) -> Result<&'static CStr> {
        let text = self.at(index).cast::<c_char>();
        // SAFETY: it is a C string, which is not used after the call.
        if text.is_null() { Err(null_error("a command")) } else { Ok(unsafe { CStr::from_ptr(text) }) }
    }

    pub fn list(self, index: usize) -> Self {
        Self(self.at(index).cast())
    }

    pub fn until_null(self) -> Vec<&'static CStr> {
        (0..).map_while(|index| self.get(index).ok()).collect()
    }
}

/// One for each new rank, unless they are ignored.
pub(crate) struct ErrorCodes(Array<c_int>);

impl ErrorCodes {
    pub fn succeed(mut self, ranks: usize) -> Result<()> {
        self.0.fill(if self.0.is_null() { 0 } else { ranks }, std::iter::repeat(standard::SUCCESS))
    }
}

take! {
    (*mut c_void) => Strings: |pointer, _, _| Ok(Strings(pointer.cast_const().cast()));
    // SAFETY: the caller's promise is passed on.
    (*mut c_int) => ErrorCodes: |pointer, name, library| unsafe { Take::take(pointer, name, library) }.map(ErrorCodes);
}
