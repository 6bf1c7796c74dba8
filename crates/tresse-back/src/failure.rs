//! Errors of the target, and of functions that it lacks.
//!
//! Programs built for Open MPI compare codes with classes, so an error is returned as its class. The words for the
//! latest error of each class are kept for `MPI_Error_string`.

use crate::target::Target;
use crate::{functions, library, value};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int};
use std::sync::Mutex;
use tresse_front::value::Value;
use tresse_standard::{self as standard, Callback, Handle};

static WORDS: Mutex<BTreeMap<c_int, CString>> = Mutex::new(BTreeMap::new());

pub fn words(class: c_int) -> Option<CString> {
    WORDS.lock().ok()?.get(&class).cloned()
}

fn remember(class: c_int, words: CString) {
    WORDS.lock().into_iter().for_each(|mut known| _ = known.insert(class, words.clone()));
}

#[cold]
#[inline(never)]
pub fn classify<A: Target>(own: c_int) -> c_int {
    let is_predefined = |code| A::CONSTANTS.error.iter().any(|pair| pair.0 == code);
    if is_predefined(own) {
        return <value::Error as Value<A>>::outward(own);
    }
    let function = |name| Callback(library::symbol(name) as usize);
    let (mut class, mut text) = (own, [0_u8; 2 * standard::MAX_ERROR_STRING as usize]);
    // SAFETY: every MPI has both functions, and the text has room for any MPI's longest.
    unsafe {
        function(c"PMPI_Error_class").function::<unsafe extern "C" fn(c_int, &mut c_int)>()(own, &mut class);
        function(c"PMPI_Error_string").function::<unsafe extern "C" fn(c_int, *mut u8, &mut c_int)>()(
            own,
            text.as_mut_ptr(),
            &mut 0,
        );
    }
    if !is_predefined(class) {
        return <value::Error as Value<A>>::outward(own);
    }
    let class = <value::Error as Value<A>>::outward(class);
    remember(class, CStr::from_bytes_until_nul(&text).unwrap_or_default().into());
    class
}

/// The tool interface calls no handler.
fn is_tool(function: &str) -> bool {
    function.starts_with("MPI_T_")
}

/// The target's own handler would not know the cause, so the words go to the error stream as well.
unsafe fn raise<A: Target>(function: &str, comm: Handle, class: c_int, cause: &str) -> c_int {
    let words = format!("{function}: {cause} {}", library::path().to_string_lossy());
    eprintln!("tresse: {words}");
    remember(class, CString::new(words).unwrap_or_default());
    let (mut begun, mut ended) = (0, 0);
    // SAFETY: these take only numbers and locals.
    unsafe {
        functions::Initialized::<A>(&mut begun);
        functions::Finalized::<A>(&mut ended);
        if begun != 0 && ended == 0 && !is_tool(function) {
            functions::Comm_call_errhandler::<A>(comm, class);
        }
    }
    class
}

pub unsafe fn missing<A: Target>(function: &str, comm: Handle) -> c_int {
    let class = if is_tool(function) { standard::T_ERR_NOT_SUPPORTED } else { standard::ERR_UNSUPPORTED_OPERATION };
    // SAFETY: the caller's communicator.
    unsafe { raise::<A>(function, comm, class, "this function is not available on") }
}

pub unsafe fn too_large<A: Target>(function: &str, comm: Handle) -> c_int {
    // SAFETY: the caller's communicator.
    unsafe {
        raise::<A>(
            function,
            comm,
            standard::ERR_COUNT,
            "a count does not fit in an int, and there is no large-count form in",
        )
    }
}
