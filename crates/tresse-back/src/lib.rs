//! The standard MPI ABI on another MPI, the *target*. With a front before it, it is the adapter.
//!
//! It mirrors `tresse-front` and reuses its translations the other way round. Read `target.rs` for the three ABIs as
//! targets. It knows nothing of the engine.
//!
//! Every `unsafe fn` here has the contract that the MPI standard gives to the call which it serves.

mod argument;
mod failure;
mod library;
mod private_status;
mod rebind;
mod special;
mod target;
mod value;

#[allow(non_snake_case, unused, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod functions {
    use crate::failure::{missing, too_large};
    use crate::special::{self, aint_add, aint_diff, peer_counts, wtick, wtime};
    use crate::{argument::*, library::target_entry, target::Target, value};
    use std::ffi::{CStr, c_char, c_int, c_void};
    use tresse_front::argument::{Many, One, Room, Way};
    use tresse_front::value::{Inner, Value};
    use tresse_standard::{COMM_WORLD, Callback, Handle, Status};

    include!(concat!(env!("OUT_DIR"), "/functions.rs"));
}

use std::{ffi::c_void, sync::OnceLock};
use target::{Mpich, OpenMpi, Standard, Target};
use tresse_front::{direct::Passage, numbering::Numbering};
use tresse_heap as _;

static NUMBERING: Numbering = Numbering::empty();

fn entries<A: Target>(path: &[u8]) -> Vec<usize> {
    library::open(path, A::HAS_PLUGINS);
    A::find_constants();
    let others = [special::peer_counts::<A> as _, passage::<A> as _];
    functions::entries::<A>().into_iter().chain(others).map(|entry| entry as usize).collect()
}

fn passage<A: Target>() -> Passage {
    Passage {
        entry: library::target_entry,
        numbering: &NUMBERING,
        shift: A::SHIFT,
        ignored_status: A::IGNORED_STATUS,
        status_layout: A::status_layout,
        failure: failure::classify::<A>,
    }
}

/// The function at `index` in the order of the table, and after those `tresse_peer_counts` and [`passage`].
/// The first call loads the target.
#[unsafe(no_mangle)]
extern "C" fn tresse_back_entry(index: usize) -> *mut c_void {
    static ENTRIES: OnceLock<Vec<usize>> = OnceLock::new();
    let entries = ENTRIES.get_or_init(|| {
        let target = std::env::var_os(tresse_standard::TARGET_VARIABLE).unwrap_or_default().into_encoded_bytes();
        match target.splitn(2, |byte| *byte == b':').collect::<Vec<_>>()[..] {
            [b"standard", path] => entries::<Standard>(path),
            [b"mpich", path] => entries::<Mpich>(path),
            [b"openmpi", path] => entries::<OpenMpi>(path),
            _ => library::give_up("TRESSE_TARGET was changed after `tresse` set it; choose an MPI with --on"),
        }
    });
    entries[index] as *mut c_void
}
