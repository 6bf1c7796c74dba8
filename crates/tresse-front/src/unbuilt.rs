//! Extensions of the peers that Tresse lacks. Libraries import them for features that a program may never use, as PETSc does
//! for GPUs, and the loader would refuse the whole library if they were not there.

use crate::Abi;
use crate::functions::waist;
use crate::value::{self, Value};
use std::ffi::c_int;
use tresse_standard::{COMM_WORLD, ERR_UNSUPPORTED_OPERATION};

/// The handler would not know the cause, so the words go to the error stream as well.
pub fn refuse<A: Abi>(function: &str) -> c_int {
    eprintln!(
        "tresse: {function} is an extension of another MPI, which Tresse lacks; turn off the feature that uses it"
    );
    let (mut has_begun, mut has_ended) = (0, 0);
    // SAFETY: these take only numbers and locals.
    unsafe {
        waist::Initialized(&mut has_begun);
        waist::Finalized(&mut has_ended);
        if has_begun != 0 && has_ended == 0 {
            waist::Comm_call_errhandler(COMM_WORLD, ERR_UNSUPPORTED_OPERATION);
        }
    }
    <value::Error as Value<A>>::outward(ERR_UNSUPPORTED_OPERATION)
}

/// Exports functions that raise an error, whatever their arguments.
#[macro_export]
macro_rules! unbuilt {
    ($abi:ty: $($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> std::ffi::c_int {
            $crate::unbuilt::refuse::<$abi>(stringify!($name))
        }
    )+};
}
