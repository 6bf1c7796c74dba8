//! Finds the functions of the library behind the waist.

use crate::functions::NAMES;
use crate::{Abi, Kind};
use std::ffi::{CStr, CString, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use tresse_standard::{Handle, PeerCounts};

const ENGINE: &str = "libtresse.so";
const BACK: &str = "libtresse_back.so";
const PEER_COUNTS: usize = NAMES.len();

/// Filled as the library is loaded, before anything can call it.
static ENTRIES: [AtomicPtr<c_void>; NAMES.len() + 1] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

#[inline(always)]
pub(crate) fn entry(index: usize) -> *mut c_void {
    ENTRIES[index].load(Relaxed)
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = import_all;

extern "C" fn import_all() {
    // The adapter's back has one way in, which gives the functions for the MPI that it is to stand on.
    let adapted = std::env::var_os(tresse_standard::TARGET_VARIABLE).is_some_and(|target| !target.is_empty());
    let library = open_beside(if adapted { BACK } else { ENGINE });
    // SAFETY: the library is open, and the names are C strings.
    let symbol = |name: &CStr| or_exit(unsafe { libc::dlsym(library, name.as_ptr()) });
    // SAFETY: that is the function's type.
    let back = adapted.then(|| unsafe {
        std::mem::transmute::<*mut c_void, extern "C" fn(usize) -> *mut c_void>(symbol(c"tresse_back_entry"))
    });
    for (index, name) in NAMES.iter().chain(&[c"tresse_peer_counts"]).enumerate() {
        ENTRIES[index].store(back.map_or_else(|| symbol(name), |entry| entry(index)), Relaxed);
    }
}

/// The engine lies beside this library. It is opened privately, since both have the same names for their functions.
fn open_beside(name: &str) -> *mut c_void {
    // SAFETY: `dladdr` fills the zeroed struct for an address of this library, whose name outlives the call.
    unsafe {
        let mut this: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(open_beside as *const c_void, &mut this);
        let own_path = CStr::from_ptr(this.dli_fname).to_bytes();
        let directory = &own_path[..own_path.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1)];
        let path = CString::new([directory, name.as_bytes()].concat()).unwrap_or_default();
        or_exit(libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL | libc::RTLD_NODELETE))
    }
}

fn or_exit(found: *mut c_void) -> *mut c_void {
    if found.is_null() {
        // SAFETY: the loader has just failed on this thread, so it has a message.
        let cause = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
        eprintln!("tresse: cannot load the engine: {cause}; starting the job with `tresse run` puts it back");
        std::process::exit(127);
    }
    found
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
