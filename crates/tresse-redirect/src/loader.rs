//! What the loader calls. It holds its own lock meanwhile, so the statics here have one user at a time.

use crate::link_map::{LinkMap, bytes};
use crate::{after, classes, is_unversioned, kernel, replacement, split_path};
use core::ffi::{c_int, c_uint};

const OWN_NAME: &str = "libtresse_redirect.so";
const PATH_CAPACITY: usize = 4096;
const MOST_LINKS: usize = 8;
/// `LA_SER_DEFAULT`: the loader tries the system's directories only when its cache of them has failed too.
const LAST_STAGE: c_uint = 0x40;

/// Where this library and the others lie, then room for a name.
static mut ANSWER: [u8; PATH_CAPACITY] = [0; PATH_CAPACITY];
static mut DIRECTORY_LEN: usize = 0;
/// The adapter's target, as its variable has it, if there is one.
static mut TARGET: &[u8] = &[];
/// The `tresse` command, as a C string.
static mut LAUNCHER: *const u8 = core::ptr::null();
static mut ENVIRONMENT: *const *const u8 = core::ptr::null();
static mut NEEDS_TRANSLATION: Option<bool> = None;
static mut FOLLOWED: [[u8; PATH_CAPACITY]; 2] = [[0; PATH_CAPACITY]; 2];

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
        ENVIRONMENT = environment;
        LAUNCHER = variables
            .clone()
            .find_map(|variable| after(bytes(variable), "TRESSE_LAUNCHER="))
            .map_or(core::ptr::null(), <[u8]>::as_ptr);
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
unsafe extern "C" fn la_objsearch(name: *const u8, asker: &&LinkMap, stage: c_uint) -> *const u8 {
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
    let is_kin = after(target, "openmpi:").is_some() && after(ours.as_bytes(), "libmpi.so.40").is_some();
    if is_kin && !needs_translation(target_path, asker) {
        return own_kin(split_path(target_path).0, split_path(path).1, &mut followed[0]).unwrap_or(name);
    }
    if classes::is_their_library(split_path(path).1) {
        match classes::are_used(asker) {
            // Their library would bring the insides of Open MPI 4, which clash with those of another.
            true if is_kin && !has_classes(split_path(target_path).0, followed) => kernel::complain(
                "tresse: MPI's C++ classes do not run on an Open MPI that lacks them; give --on another MPI, or none\n",
            ),
            true if stage != LAST_STAGE => return name,
            true => kernel::complain(
                "tresse: MPI's C++ classes need the C++ library of the MPI that the program was built with; \
                 install it, or put its directory in LD_LIBRARY_PATH\n",
            ),
            false if let Some(placeholder) = classes::placeholder(asker) => return placeholder.as_ptr(),
            false => {}
        }
    }
    put(answer, directory_len, ours.as_bytes()).map_or(name, |_| answer.as_ptr())
}

/// Whether the program, or the first library to ask for Open MPI, needs something that the target's version lacks. Only
/// `tresse` can read files, and only now is it known which they are: a script may have started the program.
fn needs_translation(target: &[u8], asker: &LinkMap) -> bool {
    // SAFETY: the statics have one user. The words are C strings: the target's path ends its variable.
    unsafe {
        let words = [LAUNCHER, c"lacks".as_ptr().cast(), target.as_ptr(), asker.path().as_ptr(), core::ptr::null()];
        let answer = (&raw mut NEEDS_TRANSLATION).as_mut().unwrap_unchecked();
        *answer.get_or_insert_with(|| kernel::succeeds(&words, ENVIRONMENT))
    }
}

/// Otherwise a binary for Open MPI is given the target's library of the same name, and keeps all of its extensions.
fn own_kin(directory: &[u8], name: &[u8], answer: &mut [u8]) -> Option<*const u8> {
    let stem = name.split(|byte| matches!(byte, b'-' | b'.')).next()?;
    [directory, stem, b".so.40"].into_iter().try_fold(0, |at, part| put(answer, at, part)).map(|_| answer.as_ptr())
}

fn has_classes(directory: &[u8], [path, target]: &mut [[u8; PATH_CAPACITY]; 2]) -> bool {
    own_kin(directory, b"libmpi_cxx", path).is_some() && kernel::read_link(path, target).is_some()
}

fn follow_links(start: &[u8], [path, target]: &mut [[u8; PATH_CAPACITY]; 2]) -> Option<&'static str> {
    let mut len = put(path, 0, start)?;
    for _ in 0..MOST_LINKS {
        let target = kernel::read_link(path, target)?;
        let kept = if target.first() == Some(&b'/') { 0 } else { split_path(path.get(..len)?).0.len() };
        len = put(path, kept, target)?;
        if let Some(ours) = replacement(target) {
            return Some(ours);
        }
    }
    None
}
