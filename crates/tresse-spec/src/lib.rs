//! The MPI standard and its three ABIs as tables, and the code that is generated from them at build time.
//!
//! Read `tables/functions.txt` first. Each module in [`emit`] writes one face of it. Nothing here runs in a program.

pub mod emit;
mod kind;
mod table;

pub use table::{Abi, Constant, Function, Predefined, constants, functions, handles};
