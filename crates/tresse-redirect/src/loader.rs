//! What the loader calls. It holds its own lock meanwhile, so the statics here have one user at a time.

use crate::{after, is_unversioned, replacement, split_path};
use core::ffi::{c_int, c_uint};

const OWN_NAME: &str = "libtresse_redirect.so";
const PATH_CAPACITY: usize = 4096;
const MOST_LINKS: usize = 8;

/// Where this library and the others lie, then room for a name.
static mut ANSWER: [u8; PATH_CAPACITY] = [0; PATH_CAPACITY];
static mut DIRECTORY_LEN: usize = 0;
/// The adapter's target, as its variable has it, if there is one.
static mut TARGET: &[u8] = &[];
static mut FOLLOWED: [[u8; PATH_CAPACITY]; 2] = [[0; PATH_CAPACITY]; 2];

/// # Safety
/// `text` must be a C string that outlives the result.
unsafe fn bytes<'a>(text: *const u8) -> &'a [u8] {
    // SAFETY: nothing past the terminator is read.
    unsafe {
        core::slice::from_raw_parts(text, (0..).take_while(|index| text.add(*index).read_volatile() != 0).count())
    }
}

/// Writes `text` and a terminator at `at`, if they fit.
fn put(path: &mut [u8], at: usize, text: &[u8]) -> Option<usize> {
    let room = path.get_mut(at..=at + text.len())?;
    room.iter_mut().zip(text.iter().chain(&[0])).for_each(|(place, byte)| *place = *byte);
    Some(at + text.len())
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const u8, *const *const u8) = find_directory;

unsafe extern "C" fn find_directory(_: c_int, _: *const *const u8, environment: *const *const u8) {
    // SAFETY: glibc gives constructors the environment, a list of C strings that ends with null.
    unsafe {
        let variables = (0..).map(|index| *environment.add(index)).take_while(|variable| !variable.is_null());
        TARGET = variables.clone().find_map(|variable| after(bytes(variable), "TRESSE_TARGET=")).unwrap_or_default();
        for list in variables.filter_map(|variable| after(bytes(variable), "LD_AUDIT=")) {
            for (directory, name) in list.split(|byte| *byte == b':').map(split_path) {
                if after(name, OWN_NAME).is_some() {
                    DIRECTORY_LEN = put((&raw mut ANSWER).as_mut().unwrap_unchecked(), 0, directory).unwrap_or(0);
                }
            }
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn la_version(version: c_uint) -> c_uint {
    version
}

/// Sees the name that was asked for, and then each path that the loader is about to try.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(name: *const u8, _cookie: *mut usize, _stage: c_uint) -> *const u8 {
    // SAFETY: the name is a C string, and the statics have one user.
    let (path, answer, followed, directory_len) = unsafe {
        (
            bytes(name),
            (&raw mut ANSWER).as_mut().unwrap_unchecked(),
            (&raw mut FOLLOWED).as_mut().unwrap_unchecked(),
            DIRECTORY_LEN,
        )
    };
    // SAFETY: it is written only before the loader calls.
    let target = unsafe { TARGET };
    let target_path = target.splitn(2, |byte| *byte == b':').nth(1).unwrap_or_default();
    if path.iter().eq(target_path) {
        return name;
    }
    let Some(ours) = replacement(path).or_else(|| is_unversioned(path).then(|| follow_links(path, followed))?) else {
        return name;
    };
    if after(target, "openmpi:").is_some() && after(ours.as_bytes(), "libmpi.so.40").is_some() {
        return own_kin(split_path(target_path).0, split_path(path).1, &mut followed[0]).unwrap_or(name);
    }
    put(answer, directory_len, ours.as_bytes()).map_or(name, |_| answer.as_ptr())
}

/// A binary for Open MPI needs no translation to run on another Open MPI, only that one's library of the same name.
fn own_kin(directory: &[u8], name: &[u8], answer: &mut [u8]) -> Option<*const u8> {
    let stem = name.split(|byte| matches!(byte, b'-' | b'.')).next()?;
    [directory, stem, b".so.40"].into_iter().try_fold(0, |at, part| put(answer, at, part)).map(|_| answer.as_ptr())
}

fn follow_links(start: &[u8], [path, target]: &mut [[u8; PATH_CAPACITY]; 2]) -> Option<&'static str> {
    let mut len = put(path, 0, start)?;
    for _ in 0..MOST_LINKS {
        let target = read_link(path, target)?;
        let kept = if target.first() == Some(&b'/') { 0 } else { split_path(path.get(..len)?).0.len() };
        len = put(path, kept, target)?;
        if let Some(ours) = replacement(target) {
            return Some(ours);
        }
    }
    None
}

/// `readlinkat`, relative to the working directory. `path` holds a terminator.
fn read_link<'a>(path: &[u8], target: &'a mut [u8]) -> Option<&'a [u8]> {
    const WORKING_DIRECTORY: isize = -100;
    let (from, to, room) = (path.as_ptr(), target.as_mut_ptr(), target.len());
    let len: isize;
    // SAFETY: the kernel reads a C string and writes at most `room` bytes.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("syscall", inout("rax") 267_isize => len, in("rdi") WORKING_DIRECTORY, in("rsi") from, in("rdx") to,
            in("r10") room, out("rcx") _, out("r11") _);
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("svc 0", in("x8") 78, inout("x0") WORKING_DIRECTORY => len, in("x1") from, in("x2") to, in("x3") room);
    }
    target.get(..usize::try_from(len).ok()?)
}
