//! Tells whether a program uses MPI's C++ classes. Tresse has none, so such a program keeps the library that has them.

use crate::link_map::{LinkMap, bytes};
use crate::{after, replacement, split_path};
use core::iter::successors;

const LIBRARIES: [&str; 3] = ["libmpi_cxx", "libmpicxx", "libmpichcxx"];
/// How the names of members, constant members, virtual tables and types begin.
const PREFIXES: [&str; 4] = ["_ZN3MPI", "_ZNK3MPI", "_ZTVN3MPI", "_ZTIN3MPI"];
/// Open MPI's header makes every C++ program import these, and so its front has them.
const IMPORTED_BY_ALL: [&str; 3] = ["_ZN3MPI4CommC", "_ZN3MPI8Datatype4FreeEv", "_ZN3MPI3Win4FreeEv"];

const DT_NEEDED: usize = 1;
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const COPY: u32 = if cfg!(target_arch = "x86_64") { 5 } else { 1024 };

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

#[repr(C)]
struct Symbol {
    name: u32,
    info: [u8; 2],
    /// Zero if it is not defined here.
    section: u16,
    value_and_size: [usize; 2],
}

pub fn is_their_library(name: &[u8]) -> bool {
    LIBRARIES.iter().any(|library| after(name, library).is_some())
}

fn loaded(asker: &LinkMap) -> impl Iterator<Item = &LinkMap> {
    successors(successors(Some(asker), |object| object.previous).last(), |object| object.next)
}

/// By any of the objects that are loaded so far.
pub fn are_used(asker: &LinkMap) -> bool {
    loaded(asker).any(imports_them)
}

/// A library that is loaded, and that `asker` needs anyway, to give it in place of theirs. The loader would know a new one
/// by their library's name from then on, and not ask again for an object that does use the classes.
pub fn placeholder(asker: &LinkMap) -> Option<&[u8]> {
    let names = asker.address(DT_STRTAB) as *const u8;
    // SAFETY: such an entry has the offset of a C string.
    let mut needed =
        asker.entries().filter(|[tag, _]| *tag == DT_NEEDED).map(|[_, at]| unsafe { bytes(names.add(at)) });
    let gets_front = needed.any(|name| replacement(name).is_some() && !is_their_library(name));
    let named =
        |start| loaded(asker).map(LinkMap::path).filter(|path| after(split_path(path).1, start).is_some()).last();
    // All that is loaded before the C library is the program's own choice.
    named("libc.so.").or_else(|| named("lib").filter(|_| asker.previous.is_none())).filter(|_| gets_front)
}

fn imports_them(object: &LinkMap) -> bool {
    let (symbols, names) = (object.address(DT_SYMTAB) as *const Symbol, object.address(DT_STRTAB) as *const u8);
    [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].into_iter().any(|(table, size)| {
        let table = object.address(table) as *const Relocation;
        // SAFETY: all addresses and lengths are the object's own.
        (0..object.value(size) / size_of::<Relocation>()).any(|index| unsafe {
            let relocation = &*table.add(index);
            let symbol = &*symbols.add(relocation.symbol as usize);
            let is_imported = relocation.symbol != 0 && (symbol.section == 0 || relocation.kind == COPY);
            is_imported && is_theirs(bytes(names.add(symbol.name as usize)))
        })
    })
}

fn is_theirs(name: &[u8]) -> bool {
    let begins = |prefix: &&str| after(name, prefix).is_some();
    PREFIXES.iter().any(begins) && !IMPORTED_BY_ALL.iter().any(begins)
}
