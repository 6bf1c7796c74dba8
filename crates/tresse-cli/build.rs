//! Builds the libraries that programs load, and lists them with the headers for the command to carry.
//!
//! Cargo cannot yet make a crate depend on another's shared library, so a second cargo builds them.

use std::path::{Path, PathBuf};
use std::{env, fs, process::Command};
use tresse_spec::emit;

/// Each package, and the name under which its library is installed.
const LIBRARIES: [(&str, &str); 7] = [
    ("tresse-tap", "libtresse_tap.so"),
    ("tresse-back", "libtresse_back.so"),
    ("tresse-library", "libtresse.so"),
    ("tresse-front-standard", "libmpi_abi.so.1"),
    ("tresse-front-mpich", "libmpi.so.12"),
    ("tresse-front-openmpi", "libmpi.so.40"),
    ("tresse-redirect", "libtresse_redirect.so"),
];

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

/// Skylake and its successors decode a jump anew each time if it touches the end of a block of 32 bytes. Jumps are moved off
/// by prefixes to the instructions before them, which unlike no-ops take no time. Functions start a line of 64 bytes, so that
/// the time of a short one depends less on where the linker has put it.
fn compiler_flags() -> String {
    const FOR_X86: [&str; 3] = [
        "-Cllvm-args=-x86-branches-within-32B-boundaries",
        "-Cllvm-args=-x86-pad-max-prefix-size=5",
        "-Cllvm-args=-align-all-functions=6",
    ];
    let given = variable("CARGO_ENCODED_RUSTFLAGS");
    let mut flags = Vec::from_iter(Some(given.as_str()).filter(|flags| !flags.is_empty()));
    if variable("CARGO_CFG_TARGET_ARCH") == "x86_64" {
        flags.extend(FOR_X86);
    }
    flags.join("\x1f")
}

fn build_libraries(out: &Path) -> PathBuf {
    // Above the profile's directory, so that all profiles share one build.
    let target_dir = out.ancestors().nth(4).unwrap_or(out).join("runtime");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--locked", "--profile", "runtime", "--target", &variable("TARGET"), "--target-dir"])
        .arg(&target_dir)
        .args(LIBRARIES.iter().flat_map(|(package, _)| ["--package", package]))
        .env("TRESSE_BUILDING_RUNTIME", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", compiler_flags())
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_BUILD_BUILD_DIR")
        .status();
    assert!(status.is_ok_and(|status| status.success()), "the runtime libraries did not build");
    target_dir.join(variable("TARGET")).join("runtime")
}

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    let built = build_libraries(&out);
    let library = |(package, name): (&str, &str)| {
        (format!("lib/{name}"), built.join(format!("lib{}.so", package.replace('-', "_"))))
    };
    let mut files = Vec::from(LIBRARIES.map(library));
    for (name, text) in [
        ("mpi.h", emit::c_header()),
        ("tresse.h", include_str!("../tresse/include/tresse.h").into()),
        ("mpif.h", emit::fortran_header()),
        ("mpi.f90", emit::fortran_module() + &emit::f08_module()),
    ] {
        emit::write(name, &text);
        files.push((format!("include/{name}"), out.join(name)));
    }
    let (mut digest, mut list) = (blake3::Hasher::new(), String::new());
    for (name, path) in &files {
        digest.update(&fs::read(path).expect("it has just been made"));
        list += &format!("({name:?}, include_bytes!({path:?})),\n");
    }
    let (version, digest) = (variable("CARGO_PKG_VERSION"), &digest.finalize().to_hex()[..16]);
    emit::write(
        "carried.rs",
        &format!(
            "/// The version, and a digest of the files.\npub const RELEASE: &str = \"{version}-{digest}\";\nstatic FILES: &[(&str, &[u8])] = &[\n{list}];\n"
        ),
    );

    let siblings = fs::read_dir("..").expect("the other crates lie beside this one").flatten();
    let inputs = siblings
        .filter(|entry| entry.file_name() != "tresse-cli")
        .flat_map(|entry| ["src", "build.rs", "Cargo.toml"].map(|part| entry.path().join(part)));
    for input in inputs.chain(["../../Cargo.toml".into(), "../../Cargo.lock".into()]).filter(|input| input.exists()) {
        println!("cargo::rerun-if-changed={}", input.display());
    }
}
