//! The faces of the tables. Each function returns the text of one generated file.

mod back;
mod constants;
mod direct;
mod exports;
mod f08;
mod fortran;
mod front;
mod headers;
mod tap;
mod type_tables;
mod waist;

pub use back::{back_functions, is_emulated};
pub use constants::{abi_constants, standard_constants};
pub use direct::direct_functions;
pub use f08::{described_bindings, f08_module};
pub use fortran::fortran_bindings;
pub use front::front_functions;
pub use headers::{c_header, fortran_header, fortran_module};
pub use tap::tap_functions;
pub use waist::waist_entries;

/// Writes a generated file where the crate that is being built can include it.
pub fn write(name: &str, text: &str) {
    let directory = std::env::var_os("OUT_DIR").expect("cargo runs build scripts");
    std::fs::write(std::path::Path::new(&directory).join(name), text).expect("the build directory is writable");
    println!("cargo::rerun-if-changed=build.rs");
}

/// All that the build script of one ABI's library does.
pub fn library(abi: crate::Abi, soname: &str) {
    write("constants.rs", &constants::abi_constants(abi));
    write("exports.rs", &(exports::exports(abi) + &f08::exports(abi) + &type_tables::exports(abi)));
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{soname}");
}

fn join(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(separator)
}

fn lines(items: impl IntoIterator<Item = String>) -> String {
    join(items, "\n") + "\n"
}
