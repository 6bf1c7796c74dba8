//! Calls out of the library: the program's callbacks, and its C streams.
//!
//! A [`Callback`] comes from a call whose signature gave its type, and each function here is for one such type.

use crate::prelude::*;
use std::ffi::c_int;

/// Calls a function of the program, with the lock let go, and turns its code into a result.
macro_rules! call {
    ($library:expr, $what:literal, $function:expr, ($($argument:expr),*)) => {{
        // SAFETY: the standard gives a callback of this kind these arguments.
        let code = $library.mpi().call_out(|| unsafe { $function.function::<unsafe extern "C" fn($(call!(@any $argument)),*) -> c_int>()($($argument),*) });
        if code == standard::SUCCESS { Ok(()) } else { Err(error!(OTHER, "the program's {} callback failed", $what).reclassed(Class(code))) }
    }};
    (@any $argument:expr) => { _ };
}

/// The copy's value, if it is to have one.
pub(crate) fn copy_attribute(
    library: &Library,
    function: Callback,
    owner: Handle,
    key: i32,
    state: usize,
    value: usize,
) -> Result<Option<usize>> {
    let (mut copy, mut flag): (usize, c_int) = (0, 0);
    match function {
        Callback::NOTHING => Ok(None),
        Callback::DUPLICATE => Ok(Some(value)),
        _ => call!(library, "attribute copy", function, (owner, key, state, value, &raw mut copy, &raw mut flag))
            .map(|()| (flag != 0).then_some(copy)),
    }
}

pub(crate) fn delete_attribute(
    library: &Library,
    function: Callback,
    owner: Handle,
    key: i32,
    state: usize,
    value: usize,
) -> Result<()> {
    if function == Callback::NOTHING {
        Ok(())
    } else {
        call!(library, "attribute delete", function, (owner, key, value, state))
    }
}

pub(crate) fn query_request(library: &Library, function: Callback, state: usize, status: &mut Status) -> Result<()> {
    if function == Callback::NOTHING {
        Ok(())
    } else {
        call!(library, "request query", function, (state, std::ptr::from_mut(status)))
    }
}

pub(crate) fn free_request(library: &Library, function: Callback, state: usize) -> Result<()> {
    if function == Callback::NOTHING { Ok(()) } else { call!(library, "request free", function, (state)) }
}

pub(crate) fn cancel_request(library: &Library, function: Callback, state: usize, complete: bool) -> Result<()> {
    if function == Callback::NOTHING {
        Ok(())
    } else {
        call!(library, "request cancel", function, (state, c_int::from(complete)))
    }
}

/// The caller has let go of the lock.
pub(crate) fn handle_error(function: Callback, mut comm: Handle, mut code: c_int) {
    // SAFETY: the standard gives an error handler these arguments.
    unsafe { function.function::<unsafe extern "C" fn(*mut Handle, *mut c_int, ...)>()(&mut comm, &mut code) }
}

/// Applies the program's reduction, as many elements at a time as an `int` can count. Such a count has the same
/// first bytes as a large one on the little-endian processors that Tresse runs on, so this serves both forms.
pub(crate) fn user_reduction(
    library: &Library,
    function: Callback,
    datatype: Handle,
    extent: isize,
) -> Rc<tresse_mpi::UserFunction> {
    let mpi = library.mpi();
    Rc::new(move |first, second, count| {
        for done in (0..count).step_by(c_int::MAX as usize) {
            let (mut len, mut datatype, offset) =
                ((count - done).min(c_int::MAX as usize) as i64, datatype, done as isize * extent);
            // SAFETY: the standard gives a user function these arguments, and both operands hold `count` elements.
            mpi.call_out(|| unsafe {
                let function = function.function::<unsafe extern "C" fn(*mut u8, *mut u8, *mut i64, *mut Handle)>();
                function(first.wrapping_offset(offset), second.wrapping_offset(offset), &mut len, &mut datatype)
            });
        }
    })
}

pub(crate) fn flush_c_output() {
    // SAFETY: null asks for all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// The launcher's pipe would make C hold output back until a buffer is full, and lose it if the job is ended.
pub(crate) fn flush_c_output_by_line() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn __fbufsize(stream: *mut libc::FILE) -> usize;
    }
    // SAFETY: `stdout` is C's own stream, and glibc lets its mode change at any time. A buffer of one byte is that of
    // a stream which the program has made unbuffered.
    unsafe {
        if __fbufsize(stdout) != 1 {
            libc::fflush(stdout);
            libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0);
        }
    }
}
