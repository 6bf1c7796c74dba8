//! Points the target's own uses of MPI's names back at itself.
//!
//! The loader has bound them to the front, which comes first in the process. `RTLD_DEEPBIND` would avoid that, but it
//! also splits `environ` and `malloc` between the program and the target, and misses plug-ins. So the relocations are
//! done again here.

use crate::library;
use libc::{Elf64_Sym, dl_phdr_info};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::{slice, sync::Mutex};

/// How the names begin, in any case, that a front may have too.
const SHARED_WITH_FRONTS: [&str; 6] = ["mpi_", "pmpi_", "mpix_", "pmpix_", "mpii_", "ompi_"];
/// How the names begin of the files that Open MPI has beside its library.
const PARTS_OF_OPEN_MPI: [&str; 3] = ["mca_", "libmca_", "libopen-pal."];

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

/// Stands in for `dlopen` in Open MPI, which calls a plug-in as soon as it has loaded it.
///
/// # Safety
/// As for `dlopen`.
unsafe extern "C" fn open_plugin(path: *const c_char, flags: c_int) -> *mut c_void {
    let known: Vec<_> = objects_of_target().iter().map(|object| object.dlpi_addr).collect();
    // SAFETY: the caller's arguments.
    let plugin = unsafe { libc::dlopen(path, flags) };
    if !plugin.is_null() {
        rebind_all_but(&known);
    }
    plugin
}

/// `known` has the addresses of the objects that are done.
pub fn rebind_all_but(known: &[u64]) {
    static UNSEALING: Mutex<()> = Mutex::new(());
    let _alone = UNSEALING.lock();
    for object in objects_of_target().iter().filter(|object| !known.contains(&object.dlpi_addr)) {
        // SAFETY: it has just been loaded, and whoever asked for that still holds it.
        unsafe { rebind(object) }
    }
}

fn definition(name: &CStr) -> Option<*mut c_void> {
    let begins = |prefix: &str| {
        name.to_bytes().get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
    };
    match name == c"dlopen" && library::has(c"ompi_mpi_comm_world") {
        true => Some(open_plugin as *mut c_void),
        false => SHARED_WITH_FRONTS.into_iter().any(begins).then(|| library::symbol(name)).filter(|own| !own.is_null()),
    }
}

pub fn is_loaded(file: &str) -> bool {
    !objects(&|_, name| name == file.as_bytes()).is_empty()
}

fn objects_of_target() -> Vec<dl_phdr_info> {
    objects(&|path, name| {
        path == library::path() || PARTS_OF_OPEN_MPI.iter().any(|start| name.starts_with(start.as_bytes()))
    })
}

/// The loaded objects that are wanted, by their paths and file names.
fn objects(is_wanted: &dyn Fn(&CStr, &[u8]) -> bool) -> Vec<dl_phdr_info> {
    unsafe extern "C" fn visit(object: *mut dl_phdr_info, _: usize, note: *mut c_void) -> c_int {
        // SAFETY: the loader describes a loaded object, and `note` is the closure below.
        unsafe {
            (*note.cast::<&mut dyn FnMut(&dl_phdr_info, &CStr)>())(&*object, CStr::from_ptr((*object).dlpi_name))
        };
        0
    }
    let mut objects = Vec::new();
    let mut note: &mut dyn FnMut(&dl_phdr_info, &CStr) = &mut |object, path| {
        let name = path.to_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        objects.extend(is_wanted(path, name).then_some(*object));
    };
    // SAFETY: the callback gets the closure that it expects.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut note).cast()) };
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
                if let Some(own) = definition(name) {
                    *((base + relocation.offset) as *mut *mut c_void) = own.wrapping_byte_offset(relocation.addend);
                }
            }
        }
        libc::mprotect(sealed.start as *mut c_void, sealed.len(), libc::PROT_READ);
    }
}
