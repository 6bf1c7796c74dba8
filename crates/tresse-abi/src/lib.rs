//! The standard MPI ABI on Tresse's engine: it checks arguments and turns handles into objects. It has no algorithms.
//!
//! A call comes in at a generated entry point, which goes through [`entry::enter`], converts each argument with
//! [`argument::Take`] to the type that its body in [`calls`] asks for, and stores the results. So raw pointers end in
//! `argument`, and the bodies are safe code. Read [`library::Library`] next: it holds all that handles name.

mod argument;
mod attributes;
mod callback;
mod calls;
pub mod embedded;
mod entry;
mod library;
mod life;
mod objects;
mod predefined;
mod requests;
mod shortcut;
mod stall;
mod table;

#[allow(non_snake_case, unused_parens, unused_unsafe, unused_variables, reason = "generated")]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod entries {
    use crate::argument::{Give, Output, Take};
    use crate::entry::{enter, enter_tool, query};
    use crate::table::Kind;
    use crate::{calls, requests, shortcut};
    use std::ffi::{c_char, c_int, c_void};
    use tresse_standard::{COMM_NULL, Callback, FILE_NULL, Handle, Status};

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}

/// The function of that name, for a front. Null if there is none.
pub fn find(name: &std::ffi::CStr) -> *mut std::ffi::c_void {
    static TABLE: std::sync::LazyLock<std::collections::BTreeMap<&std::ffi::CStr, usize>> =
        std::sync::LazyLock::new(|| {
            let own = [
                (c"tresse_peer_counts", entry::peer_counts as _),
                (c"tresse_observe", entry::observe as _),
                (c"tresse_first_complete", entry::first_complete as _),
            ];
            entries::NAMES
                .into_iter()
                .zip(entries::table())
                .chain(own)
                .map(|(name, entry)| (name, entry as usize))
                .collect()
        });
    TABLE.get(name).map_or(std::ptr::null_mut(), |entry| *entry as _)
}

/// What nearly every file here needs.
mod prelude {
    pub(crate) use crate::argument::*;
    pub(crate) use crate::library::Library;
    pub(crate) use crate::objects::*;
    pub(crate) use crate::table::{Ref, Shared};
    pub(crate) use std::cell::{Cell, RefCell};
    pub(crate) use std::rc::Rc;
    pub(crate) use tresse_layout::Buffer;
    pub(crate) use tresse_mpi::{Class, Error, Result, error, require};
    pub(crate) use tresse_standard::{self as standard, Callback, Handle, Status, UNDEFINED, undisguised};
}
