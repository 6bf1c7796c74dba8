//! Points the target's own uses of `MPI_` and `PMPI_` names back at itself.
//!
//! The loader has bound them to the front, which comes first in the process. `RTLD_DEEPBIND` would avoid that, but it
//! also splits `environ` and `malloc` between the program and the target, and misses plug-ins. So the relocations are
//! done again here.

use crate::library;
use libc::{Elf64_Sym, dl_phdr_info};
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::{collections::BTreeSet, path::Path, slice, sync::Once};

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    addend: isize,
}

/// Covers the target and the plug-ins that it has loaded so far. Doing it twice does no harm.
pub fn rebind_target() {
    // SAFETY: they are loaded, and the target unloads nothing meanwhile.
    objects_of_target().iter().for_each(|object| unsafe { rebind(object) });
}

/// Open MPI 4 loads ROMIO within the first call that needs it, and ROMIO calls MPI at once. So it is loaded here first.
pub fn load_file_plugins() {
    static LOADED: Once = Once::new();
    LOADED.call_once(|| {
        let path = |object: &dl_phdr_info| {
            // SAFETY: a loaded object's name is a C string.
            Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(object.dlpi_name) }.to_bytes()))
        };
        let directories: BTreeSet<_> = objects_of_target().iter().filter_map(|object| path(object).parent()).collect();
        for entry in directories.into_iter().flat_map(std::fs::read_dir).flatten().flatten() {
            let name = entry.file_name();
            if name.as_bytes().starts_with(b"mca_io_romio") && name.as_bytes().ends_with(b".so") {
                let path = CString::new(entry.path().as_os_str().as_bytes()).unwrap_or_default();
                // SAFETY: the path is a C string. A plug-in that cannot be loaded is the target's to report.
                unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NODELETE) };
            }
        }
        rebind_target();
    });
}

fn objects_of_target() -> Vec<dl_phdr_info> {
    unsafe extern "C" fn note(object: *mut dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader describes a loaded object, and `found` is the vector below.
        unsafe {
            let path = CStr::from_ptr((*object).dlpi_name);
            let name = path.to_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
            if path == library::path() || name.starts_with(b"mca_") || name.starts_with(b"libmca_") {
                (*found.cast::<Vec<dl_phdr_info>>()).push(*object);
            }
        }
        0
    }
    let mut objects = Vec::<dl_phdr_info>::new();
    // SAFETY: the callback gets the vector that it expects.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut objects).cast()) };
    objects
}

/// # Safety
/// The object must be loaded.
unsafe fn rebind(object: &dl_phdr_info) {
    let base = object.dlpi_addr as usize;
    // SAFETY: all addresses come from the object's own headers, in which glibc has made the dynamic ones absolute.
    unsafe {
        let headers = slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        let segment = |kind| {
            headers
                .iter()
                .find(|header| header.p_type == kind)
                .map(|header| (base + header.p_vaddr as usize, header.p_memsz as usize))
        };
        let Some((dynamic, len)) = segment(libc::PT_DYNAMIC) else { return };
        let dynamic = slice::from_raw_parts(dynamic as *const [usize; 2], len / 16);
        let value = |tag| {
            dynamic.iter().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map_or(0, |entry| entry[1])
        };
        let (symbols, names) = (value(DT_SYMTAB) as *const Elf64_Sym, value(DT_STRTAB) as *const c_char);
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let sealed =
            segment(libc::PT_GNU_RELRO).map_or(0..0, |(start, len)| start / page * page..(start + len) / page * page);
        libc::mprotect(sealed.start as *mut c_void, sealed.len(), libc::PROT_READ | libc::PROT_WRITE);
        for (table, len) in [(value(DT_RELA), value(DT_RELASZ)), (value(DT_JMPREL), value(DT_PLTRELSZ))] {
            for relocation in (0..len / size_of::<Relocation>()).map(|index| &*(table as *const Relocation).add(index))
            {
                let name = CStr::from_ptr(names.add((*symbols.add((relocation.info >> 32) as usize)).st_name as usize));
                let is_shared_with_front =
                    [&b"MPI_"[..], b"PMPI_"].iter().any(|prefix| name.to_bytes().starts_with(prefix));
                if let Some(own) = is_shared_with_front.then(|| library::symbol(name)).filter(|own| !own.is_null()) {
                    *((base + relocation.offset) as *mut *mut c_void) = own.wrapping_byte_offset(relocation.addend);
                }
            }
        }
        libc::mprotect(sealed.start as *mut c_void, sealed.len(), libc::PROT_READ);
    }
}
