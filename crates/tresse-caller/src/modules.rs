//! The files that are loaded in this process.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

struct Module<'a> {
    /// Empty for the program itself.
    path: &'a str,
    base: usize,
    headers: &'a [libc::Elf64_Phdr],
}

impl Module<'_> {
    fn segments(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        let range = |header: &libc::Elf64_Phdr| {
            let start = self.base + header.p_vaddr as usize;
            start..start + header.p_memsz as usize
        };
        self.headers.iter().filter(move |header| header.p_type == kind).map(range)
    }
}

fn each(mut look: impl FnMut(Module)) {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, look: *mut c_void) -> c_int {
        // SAFETY: the loader describes a module that stays loaded during the call, and `look` is the closure below.
        unsafe {
            let (info, look) = (&*info, &mut *look.cast::<&mut dyn FnMut(Module)>());
            let path = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) }.to_string_lossy();
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            look(Module { path: &path, base: info.dlpi_addr as usize, headers });
        }
        0
    }
    let mut look: &mut dyn FnMut(Module) = &mut look;
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut look).cast()) };
}

/// Where Tresse's libraries are, and the MPI libraries that they stand in for.
pub(crate) fn own_code() -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    each(|module| {
        let name = module.path.rsplit('/').next().unwrap_or_default();
        if ["libtresse", "libmpi.", "libmpi_", "libmpich", "libmpifort"].iter().any(|start| name.starts_with(start)) {
            ranges.extend(module.segments(libc::PT_LOAD).reduce(|all, next| all.start..next.end));
        }
    });
    ranges
}

/// The file that holds the call which returns to `address`, and the address within that call as the file has it.
pub fn locate(address: usize) -> Option<(String, u64)> {
    let mut found = None;
    each(|module| {
        if module.segments(libc::PT_LOAD).any(|range| range.contains(&address)) {
            found = Some((module.path.to_owned(), (address - module.base - 1) as u64));
        }
    });
    let (path, offset) = found?;
    let path = std::fs::canonicalize(if path.is_empty() { "/proc/self/exe" } else { &path }).ok()?;
    Some((path.to_string_lossy().into_owned(), offset))
}

/// The segments of notes in the program itself.
pub fn own_notes() -> Vec<&'static [u8]> {
    let mut notes = Vec::new();
    each(|module| {
        for range in module.segments(libc::PT_NOTE).filter(|_| module.path.is_empty()) {
            // SAFETY: the program's notes are mapped for as long as it runs, and never change.
            notes.push(unsafe {
                std::slice::from_raw_parts(std::ptr::with_exposed_provenance(range.start), range.len())
            });
        }
    });
    notes
}
