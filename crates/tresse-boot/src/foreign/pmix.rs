//! PMIx, through the launcher's own library, which is loaded at run time. Layouts and constants are the standard's.

use super::{Identity, Launcher, Store, garbled};
use libloading::Library;
use std::ffi::{CStr, CString, c_char, c_int};
use std::{env, fs, io, ptr};

const RANK_WILDCARD: u32 = u32::MAX - 1;
const GLOBAL_SCOPE: u8 = 3;
const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;

#[repr(C)]
#[derive(Clone, Copy)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    /// A union, whose members all start at the first word.
    data: [usize; 3],
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

/// It is never unloaded, since it has a thread of its own.
struct Pmix {
    library: &'static Library,
    me: Process,
}

/// Calls a function of the library. The types given must be those of its declaration.
macro_rules! call {
    ($library:expr, $name:literal, $($argument:expr => $type:ty),*) => {{
        // SAFETY: the signature is the standard's, and what the pointers point to outlives the call.
        let status = unsafe {
            $library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name.as_bytes()).map(|it| it($($argument),*))
        };
        match status.map_err(garbled) {
            Ok(0) => Ok(()),
            Ok(code) => Err(garbled(format_args!("{} has failed with code {code}", $name))),
            Err(cause) => Err(cause),
        }
    }};
}

/// The library that the launcher's daemon has loaded, which is sure to suit it.
fn library_of_parent() -> Option<String> {
    let maps = fs::read_to_string(format!("/proc/{}/maps", std::os::unix::process::parent_id())).ok()?;
    maps.lines()
        .filter_map(|line| Some(&line[line.find('/')?..]))
        .find(|path| path.contains("/libpmix.so"))
        .map(Into::into)
}

fn load() -> io::Result<Library> {
    let chosen = env::var("TRESSE_PMIX_LIBRARY").ok().filter(|path| !path.is_empty());
    // SAFETY: libpmix does nothing harmful as it is loaded.
    let open = |path: &str| unsafe { Library::new(path) };
    let found = match chosen {
        Some(path) => open(&path),
        None => library_of_parent().and_then(|path| open(&path).ok()).map_or_else(|| open("libpmix.so.2"), Ok),
    };
    found.map_err(|cause| garbled(format_args!("{cause}; install libpmix, or set TRESSE_PMIX_LIBRARY to its path")))
}

pub(super) fn connect() -> io::Result<Launcher> {
    let (library, mut me) = (&*Box::leak(Box::new(load()?)), Process { namespace: [0; 256], rank: 0 });
    call!(library, "PMIx_Init", &raw mut me => *mut Process, ptr::null() => *const Info, 0 => usize)?;
    let pmix = Pmix { library, me };
    let size = pmix.fetch(RANK_WILDCARD, c"pmix.job.size", UINT32)? as u32;
    let application = pmix.fetch(me.rank, c"pmix.appnum", UINT32).unwrap_or(0) as u32;
    Launcher::new(Identity { rank: me.rank, size, application }, pmix)
}

impl Pmix {
    /// The first word of a value of that kind.
    fn fetch(&self, rank: u32, key: &CStr, kind: u16) -> io::Result<usize> {
        let (owner, mut found) = (Process { rank, ..self.me }, ptr::null_mut::<Value>());
        call!(
            self.library, "PMIx_Get", &raw const owner => *const Process, key.as_ptr() => *const c_char,
            ptr::null() => *const Info, 0 => usize, &raw mut found => *mut *mut Value
        )?;
        // SAFETY: on success the value is the caller's, and comes from malloc.
        let word = unsafe {
            let word = found.as_ref().filter(|value| value.kind == kind).map(|value| value.data[0]);
            libc::free(found.cast());
            word
        };
        word.ok_or_else(|| garbled(format_args!("{key:?} has a value of another type")))
    }
}

impl Store for Pmix {
    fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        // Some releases read a key's whole array.
        let mut padded = [0_u8; 512];
        padded[..key.len()].copy_from_slice(key.as_bytes());
        let text = CString::new(value)?;
        let mut value = Value { kind: STRING, data: [text.as_ptr().expose_provenance(), 0, 0] };
        call!(self.library, "PMIx_Put", GLOBAL_SCOPE => u8, padded.as_ptr() => *const u8, &raw mut value => *mut Value)
    }

    fn fence(&mut self) -> io::Result<()> {
        call!(self.library, "PMIx_Commit",)?;
        let mut collect = Info { key: [0; 512], flags: 0, value: Value { kind: BOOL, data: [1, 0, 0] } };
        collect.key[..12].copy_from_slice(b"pmix.collect");
        let all = Process { rank: RANK_WILDCARD, ..self.me };
        call!(self.library, "PMIx_Fence", &raw const all => *const Process, 1 => usize, &raw const collect => *const Info, 1 => usize)
    }

    fn get(&mut self, rank: u32, key: &str) -> io::Result<String> {
        let text = ptr::with_exposed_provenance_mut::<c_char>(self.fetch(rank, &CString::new(key)?, STRING)?);
        if text.is_null() {
            return Ok(String::new());
        }
        // SAFETY: it is a C string from malloc, which nothing else refers to.
        unsafe {
            let copy = CStr::from_ptr(text).to_string_lossy().into_owned();
            libc::free(text.cast());
            Ok(copy)
        }
    }

    fn finalize(&mut self) -> io::Result<()> {
        call!(self.library, "PMIx_Finalize", ptr::null() => *const Info, 0 => usize)
    }

    fn abort(&mut self, status: u8) -> io::Result<()> {
        call!(
            self.library, "PMIx_Abort", status.into() => c_int, c"a rank has failed".as_ptr() => *const c_char,
            ptr::null() => *const Process, 0 => usize
        )
    }
}
