//! From C arguments to checked Rust values, and back. This is where the program's pointers are trusted: each must be
//! null or valid as the standard says for its call.

mod array;
mod data;
mod result;
mod root;

pub(crate) use array::{Array, Integers, Numbers, Text, Width};
pub(crate) use data::{Address, Data, Varied, plain_buffer};
pub(crate) use result::{Give, Output};
pub(crate) use root::{ErrorCodes, Later, Strings};

use crate::prelude::*;
use std::ffi::{CStr, c_char, c_int, c_void};

/// A type that a body may ask for, where C passes a `Raw`.
pub(crate) trait Take<Raw>: Sized {
    /// # Safety
    /// `raw` must be what the standard requires of the parameter `name`, but for the mistakes that are checked.
    unsafe fn take(raw: Raw, name: &'static str, library: &'static Library) -> Result<Self>;
}

macro_rules! take {
    ($($(<$generic:ident>)? ($raw:ty) => $target:ty: |$value:pat_param, $name:pat_param, $library:pat_param| $body:expr;)*) => {$(
        impl$(<$generic>)? Take<$raw> for $target {
            #[inline(always)]
            unsafe fn take($value: $raw, $name: &'static str, $library: &'static Library) -> Result<Self> {
                $body
            }
        }
    )*};
}
use take;

#[inline(always)]
pub(crate) fn null_error(name: &'static str) -> Error {
    error!(ARG, "{name} is a null pointer")
}

#[inline(always)]
pub(crate) fn count(value: i64, name: &'static str) -> Result<usize> {
    require!(value >= 0, COUNT, "{name} is {value}, but cannot be negative");
    Ok(value as usize)
}

/// A number that must not be negative, though it is no count of data.
pub(crate) struct Size(pub usize);

/// A pointer that is only carried.
#[derive(Clone, Copy)]
pub(crate) struct Opaque(pub usize);

take! {
    (c_int) => i32: |value, _, _| Ok(value);
    (c_int) => i64: |value, _, _| Ok(value.into());
    (isize) => i64: |value, _, _| Ok(value as i64);
    (i64) => i64: |value, _, _| Ok(value);
    (c_int) => bool: |value, _, _| Ok(value != 0);
    (c_int) => usize: |value, name, _| count(value.into(), name);
    (isize) => usize: |value, name, _| count(value as i64, name);
    (i64) => usize: |value, name, _| count(value, name);
    (c_int) => Size: |value, name, _| count(value.into(), name).map(Size).map_err(|error| error.reclassed(Class::ARG));
    (Callback) => Callback: |value, _, _| Ok(value);
    (*mut c_void) => Opaque: |value, _, _| Ok(Opaque(value.expose_provenance()));
    (Handle) => Handle: |handle, _, _| Ok(handle);
    (Handle) => Comm: |handle, _, library| library.comms.get(handle);
    (Handle) => Type: |handle, _, library| library.datatypes.get(handle);
    (Handle) => Group: |handle, _, library| library.groups.get(handle);
    (Handle) => Op: |handle, _, library| library.operations.get(handle);
    (Handle) => Ref<Handler>: |handle, _, library| library.handlers.get(handle);
    (Handle) => crate::calls::window::Win: |handle, _, library| library.windows.get(handle);
    (Handle) => crate::calls::file::File: |handle, _, library| library.files.get(handle);
    (Handle) => crate::calls::session::Session: |handle, _, library| library.sessions.get(handle);
    (Handle) => Info: |handle, _, library| library.infos.get(handle);
    (Handle) => Option<Info>: |handle, _, library| (handle != standard::INFO_NULL).then(|| library.infos.get(handle)).transpose();
    // SAFETY: the pointer is valid unless null.
    <T> (*mut T) => &mut T: |pointer, name, _| unsafe { pointer.as_mut() }.ok_or_else(|| null_error(name));
    // SAFETY: the pointer is valid unless null, which says that the status is ignored.
    (*mut Status) => Option<&mut Status>: |pointer, _, _| Ok(unsafe { pointer.as_mut() });
    // SAFETY: the pointer is valid unless null.
    (*const Status) => &Status: |pointer, name, _| unsafe { pointer.as_ref() }.ok_or_else(|| null_error(name));
    // SAFETY: the pointer is to a C string unless null.
    (*mut c_char) => &CStr: |text, name, _| if text.is_null() { Err(null_error(name)) } else { Ok(unsafe { CStr::from_ptr(text) }) };
}
