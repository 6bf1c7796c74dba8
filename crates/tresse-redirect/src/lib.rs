//! Makes the dynamic loader pick Tresse whenever a program asks for an MPI library.
//!
//! `tresse run` names this library in `LD_AUDIT` (see rtld-audit(7)). The loader then shows it every library name before
//! searching, so it outranks an `RPATH` and an absolute path, and sees `dlopen` too. For a program that asks for no MPI
//! it does nothing. It uses no C library, not even `memcpy`, which keeps it cheap and fit for any process.
#![cfg_attr(panic = "abort", no_std, no_builtins)]

mod classes;
mod kernel;
mod link_map;
mod loader;

/// Each of Tresse's libraries, its version as file names have it, and the libraries that it stands in for.
const LIBRARIES: [(&str, &str, &[&str]); 3] = [
    ("libmpi_abi.so.1", ".so.1", &["libmpi_abi"]),
    ("libmpi.so.12", ".so.12", &["libmpi", "libmpich", "libmpifort", "libmpichfort", "libmpicxx", "libmpichcxx"]),
    (
        "libmpi.so.40",
        ".so.40",
        &["libmpi", "libmpi_cxx", "libmpi_mpifh", "libmpi_usempi", "libmpi_usempi_ignore_tkr", "libmpi_usempif08"],
    ),
];

const BEHIND_FRONTS: [&str; 3] = ["libtresse.so", "libtresse_back.so", "libtresse_tap.so"];

fn after<'a>(text: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.iter().zip(prefix.bytes()).all(|(a, b)| *a == b).then_some(rest)
}

/// A path's directory, with its last slash, and its file name.
fn split_path(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at_checked(path.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1)).unwrap_or_default()
}

/// The library of Tresse's that stands in for the one at `path`. A name may have a tag before its version, as in
/// Debian's `libmpi_mpifh-gfortran.so.40`, and more numbers after it.
fn replacement(path: &[u8]) -> Option<&'static str> {
    let name = split_path(path).1;
    // A library that was found through a link believes itself to be there, and looks for the engine beside it.
    if let Some(inner) = BEHIND_FRONTS.into_iter().find(|inner| after(name, inner).is_some()) {
        return Some(inner);
    }
    let (stem, version) = name.split_at_checked(name.iter().position(|byte| *byte == b'.')?)?;
    let fits = |text, prefix, next| {
        after(text, prefix).is_some_and(|rest: &[u8]| rest.first().is_none_or(|byte| *byte == next))
    };
    let found = LIBRARIES
        .iter()
        .find(|(_, wanted, stems)| fits(version, wanted, b'.') && stems.iter().any(|known| fits(stem, known, b'-')));
    found.map(|(ours, ..)| *ours)
}

/// Whether the name, such as `libmpi.so`, is of an MPI whose ABI shows only in the file that it links to.
fn is_unversioned(path: &[u8]) -> bool {
    after(split_path(path).1, "libmpi").is_some_and(|rest| matches!(rest, [.., b'.', b's', b'o']))
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
