//! Finds the functions of the library behind the waist.

use crate::functions::NAMES;
use crate::{Abi, Kind, direct, fortran::Dialect};
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use tresse_standard::{Handle, PeerCounts};

const ENGINE: &str = "libtresse.so";
const BACK: &str = "libtresse_back.so";
const TAP: &str = "libtresse_tap.so";
const PEER_COUNTS: usize = NAMES.len();
const OBSERVE: usize = NAMES.len() + 1;
/// The head of the note that a Rust program with an engine of its own carries. The distance to its `find` follows.
const NOTE: &[u8] = b"\x07\0\0\0\x04\0\0\0\x01\0\0\0Tresse\0\0";

type Find = unsafe extern "C" fn(*const c_char) -> *mut c_void;

/// Filled as the library is loaded, before anything can call it.
static ENTRIES: [AtomicPtr<c_void>; OBSERVE + 1] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];
/// Unset behind the adapter.
static ENGINE_FIND: std::sync::OnceLock<Find> = std::sync::OnceLock::new();

#[inline(always)]
pub(crate) fn entry(index: usize) -> *mut c_void {
    ENTRIES[index].load(Relaxed)
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// The constructor of each front's library.
pub extern "C" fn import_all<A: Dialect>() {
    // SAFETY: those are the types of the ways in. All of Tresse's libraries come from one build.
    unsafe {
        let mut passage = None;
        if is_set(tresse_standard::TARGET_VARIABLE) {
            let back: extern "C" fn(usize) -> *mut c_void = std::mem::transmute(way_in(BACK, c"tresse_back_entry"));
            (0..=PEER_COUNTS).for_each(|index| ENTRIES[index].store(back(index), Relaxed));
            let describe: fn() -> direct::Passage = std::mem::transmute(back(PEER_COUNTS + 1));
            passage = (!is_set(tresse_standard::TRACE_VARIABLE)).then(describe);
        } else {
            let find = engine_of_the_program().unwrap_or_else(|| way_in(ENGINE, c"tresse_find"));
            let find = *ENGINE_FIND.get_or_init(|| std::mem::transmute::<*mut c_void, Find>(find));
            let names = NAMES.iter().chain(&[c"tresse_peer_counts", c"tresse_observe"]);
            ENTRIES.iter().zip(names).for_each(|(entry, name)| entry.store(find(name.as_ptr()), Relaxed));
        }
        direct::choose_ways::<A>(passage);
        if is_set(tresse_standard::TRACE_VARIABLE) {
            let tap: extern "C" fn(usize, *mut c_void) -> *mut c_void = std::mem::transmute(way_in(TAP, c"tresse_tap"));
            (0..=OBSERVE).for_each(|index| ENTRIES[index].store(tap(index, entry(index)), Relaxed));
        }
    }
}

fn engine_of_the_program() -> Option<*mut c_void> {
    tresse_caller::own_notes().into_iter().find_map(|notes| {
        let distance =
            notes[notes.windows(NOTE.len()).position(|window| window == NOTE)? + NOTE.len()..].first_chunk()?;
        Some(distance.as_ptr().wrapping_offset(i32::from_ne_bytes(*distance) as isize).cast_mut().cast())
    })
}

/// A function of one of Tresse's other libraries. They lie beside this one, or in an installation one directory down.
fn way_in(library: &str, function: &CStr) -> *mut c_void {
    // SAFETY: `dladdr` fills the zeroed struct for an address of this library, whose name outlives the call. When the
    // loader has failed, it has a message.
    unsafe {
        let mut this: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(way_in as *const c_void, &mut this);
        let own_path = CStr::from_ptr(this.dli_fname).to_bytes();
        let directory = &own_path[..own_path.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1)];
        let open = |below: &str| {
            let path = CString::new([directory, below.as_bytes(), library.as_bytes()].concat()).unwrap_or_default();
            libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL | libc::RTLD_NODELETE)
        };
        let opened = ["", "tresse/"].into_iter().map(open).find(|opened| !opened.is_null());
        let found = opened.map(|opened| libc::dlsym(opened, function.as_ptr())).filter(|found| !found.is_null());
        found.unwrap_or_else(|| {
            let cause = CStr::from_ptr(libc::dlerror()).to_string_lossy();
            eprintln!("tresse: cannot load the engine: {cause}; starting the job with `tresse run` puts it back");
            std::process::exit(127)
        })
    }
}

/// A function of `tresse.h`.
pub fn extension(name: &CStr) -> *mut c_void {
    let Some(find) = ENGINE_FIND.get() else {
        eprintln!("tresse: {} needs Tresse's own engine; run the program without --on", name.to_string_lossy());
        std::process::exit(127)
    };
    // SAFETY: the name is a C string.
    unsafe { find(name.as_ptr()) }
}

type FirstComplete = unsafe extern "C" fn(*const Handle, usize) -> usize;

/// `None` behind the adapter.
pub(crate) fn first_complete() -> Option<FirstComplete> {
    static FUNCTION: std::sync::LazyLock<Option<FirstComplete>> = std::sync::LazyLock::new(|| {
        // SAFETY: the name is a C string, and that is its function's type.
        ENGINE_FIND.get().and_then(|find| unsafe { std::mem::transmute(find(c"tresse_first_complete".as_ptr())) })
    });
    *FUNCTION
}

pub(crate) fn peer_counts<A: Abi>(comm: A::Handle) -> PeerCounts {
    // SAFETY: that is the function's type, and it accepts any handle.
    unsafe {
        std::mem::transmute::<*mut c_void, extern "C" fn(Handle) -> PeerCounts>(entry(PEER_COUNTS))(A::handle_in(
            Kind::Comm,
            comm,
        ))
    }
}
