//! The target's library.

use crate::functions::NAMES;
use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

static PATH: OnceLock<CString> = OnceLock::new();
static LIBRARY: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
/// Null where the target lacks the function. Filled as the front is loaded, before anything can call it.
static ENTRIES: [AtomicPtr<c_void>; NAMES.len()] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

#[inline(always)]
pub fn target_entry(index: usize) -> *mut c_void {
    ENTRIES[index].load(Relaxed)
}

pub fn has(function: &CStr) -> bool {
    !symbol(function).is_null()
}

pub fn path() -> &'static CStr {
    PATH.get().map_or(c"", CString::as_c_str)
}

/// The target's own definition, whatever else in the process has that name; null if it has none.
pub fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the library is open, and the name is a C string.
    unsafe { libc::dlsym(LIBRARY.load(Relaxed), name.as_ptr()) }
}

pub fn give_up(message: &str) -> ! {
    eprintln!("tresse: {message}");
    std::process::exit(127)
}

/// The target is opened privately, since its names are also the front's. But Open MPI's plug-ins ask for their library by
/// name. If the front has that name, they find the target only among what is global, where the front must then be first.
fn scope() -> c_int {
    if !crate::rebind::is_loaded("libmpi.so.40") {
        return libc::RTLD_LOCAL;
    }
    // SAFETY: the name is a C string, and nothing is loaded.
    unsafe { libc::dlopen(c"libmpi.so.40".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL) };
    libc::RTLD_GLOBAL
}

pub fn open(path: &[u8], has_plugins: bool) {
    let scope = if has_plugins { scope() } else { libc::RTLD_LOCAL };
    let path = PATH.get_or_init(|| CString::new(path).unwrap_or_default());
    // SAFETY: the path is a C string, and if the loader fails it has a message.
    let library = unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | scope | libc::RTLD_NODELETE);
        if library.is_null() {
            give_up(&format!("cannot load the MPI to run on: {}", CStr::from_ptr(libc::dlerror()).to_string_lossy()));
        }
        library
    };
    LIBRARY.store(library, Relaxed);
    for (entry, name) in ENTRIES.iter().zip(NAMES) {
        // Not every library has the profiling twin of every function.
        entry.store(Some(symbol(name)).filter(|found| !found.is_null()).unwrap_or_else(|| symbol(&name[1..])), Relaxed);
    }
    crate::rebind::rebind_all_but(&[]);
}
