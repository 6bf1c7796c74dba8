//! Translates the calls of any MPI ABI, in C and Fortran, onto the standard ABI. It knows nothing of the engine.
//!
//! Read [`Abi`] first: it is all that tells one ABI from another. `value.rs` translates one value of each kind,
//! `argument.rs` what is passed by pointer, and the generated [`functions`] put those together.
//!
//! Every `unsafe fn` here has the contract that the MPI standard gives to the call which it serves.
#![expect(clippy::missing_safety_doc, reason = "stated once, above")]

mod abi;
pub mod argument;
pub mod attribute;
pub mod classes;
pub mod direct;
pub mod f08;
pub mod fortran;
mod import;
pub mod integer_handle;
mod long_list;
pub mod numbering;
pub mod proxy;
pub mod removed;
mod spawn;
pub mod special;
pub mod status;
mod tool;
pub mod trampoline;
pub mod unbuilt;
pub mod value;

pub use abi::{Abi, Constants, Kind, Pairs, Sentinels};

pub use import::{extension, import_all};

pub const PREDEFINED_END: usize = tresse_standard::Handle::PREDEFINED_END;

#[allow(non_snake_case, unused_unsafe, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
pub mod functions {
    use crate::value::{self, Outer, Value};
    use crate::{Abi, argument::*, import::*, long_list};
    use std::ffi::{c_char, c_int, c_void};
    use tresse_standard::{Callback, Handle, Status};

    include!(concat!(env!("OUT_DIR"), "/functions.rs"));
}

#[allow(non_snake_case, unused_variables, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
pub mod bindings {
    use crate::value::{self, Outer};
    use crate::{Abi, attribute, direct, fortran::*, functions, special};
    use std::ffi::{c_char, c_int, c_void};
    use tresse_standard::Callback;

    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

#[allow(non_snake_case, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
pub mod described {
    use crate::{bindings, f08::*};

    include!(concat!(env!("OUT_DIR"), "/described.rs"));
}

/// Exports a function under each of some names.
#[macro_export]
macro_rules! export {
    ($function:path => $($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("jmp {}", sym $function);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("b {}", sym $function);
        }
    )+};
}

/// Exports under each of some names whatever stands at `index` in [`direct::WAYS`].
#[macro_export]
macro_rules! export_way {
    ($index:literal => $($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(link_section = ".text.direct")]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("jmp qword ptr [rip + {} + {}]", sym $crate::direct::WAYS, const 8 * $index);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "adrp x16, {0} + {1}", "ldr x16, [x16, :lo12:{0} + {1}]", "br x16", sym $crate::direct::WAYS, const 8 * $index
            );
        }
    )+};
}

/// Defines variables that executables copy, each with the very size that they expect.
#[macro_export]
macro_rules! copied_variables {
    ($($name:ident: $type:ty = $zero:expr),+ $(,)?) => {$(
        #[unsafe(no_mangle)]
        pub static mut $name: $type = $zero;
    )+};
}

/// Defines Fortran common blocks, each with its size in integers. A program that has one too lends its own.
#[macro_export]
macro_rules! common_blocks {
    ($($name:ident: $integers:literal),+ $(,)?) => {$(
        #[unsafe(no_mangle)]
        pub static mut $name: $crate::fortran::CommonBlock<$integers> = $crate::fortran::CommonBlock([0; $integers]);
    )+};
}
