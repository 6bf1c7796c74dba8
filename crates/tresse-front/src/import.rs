//! Finds the functions of the library behind the waist.

use crate::{Abi, Kind};
use std::ffi::{CStr, CString, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::*};
use tresse_standard::{Handle, PeerCounts};

const ENGINE: &str = "libtresse.so";

pub(crate) struct Import {
    address: AtomicPtr<c_void>,
    name: &'static CStr,
}

impl Import {
    pub const fn new(name: &'static CStr) -> Self {
        Self { address: AtomicPtr::new(std::ptr::null_mut()), name }
    }

    #[inline(always)]
    pub fn address(&self) -> *mut c_void {
        let address = self.address.load(Acquire);
        if address.is_null() { self.look_up() } else { address }
    }

    #[cold]
    #[inline(never)]
    fn look_up(&self) -> *mut c_void {
        static LIBRARY: OnceLock<usize> = OnceLock::new();
        // SAFETY: the library is open, and the name is a C string.
        let address = unsafe { libc::dlsym(*LIBRARY.get_or_init(open_engine) as *mut c_void, self.name.as_ptr()) };
        self.address.store(or_exit(address), Release);
        address
    }
}

/// The engine lies beside this library. It is opened privately, since both have the same names for their functions.
fn open_engine() -> usize {
    // SAFETY: `dladdr` fills the zeroed struct for an address of this library, whose name outlives the call.
    unsafe {
        let mut this: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(open_engine as *const c_void, &mut this);
        let own_path = CStr::from_ptr(this.dli_fname).to_bytes();
        let directory = &own_path[..own_path.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1)];
        let path = CString::new([directory, ENGINE.as_bytes()].concat()).unwrap_or_default();
        or_exit(libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL | libc::RTLD_NODELETE)) as usize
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
    static ENTRY: Import = Import::new(c"tresse_peer_counts");
    // SAFETY: that is the function's type, and it accepts any handle.
    unsafe {
        std::mem::transmute::<*mut c_void, extern "C" fn(Handle) -> PeerCounts>(ENTRY.address())(A::handle_in(
            Kind::Comm,
            comm,
        ))
    }
}
