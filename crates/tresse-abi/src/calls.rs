//! The bodies of the functions, in the order and under the headings of `tresse-spec/tables/functions.txt`.
//!
//! A body gets the library and then the function's inputs, and returns its scalar outputs.
#![allow(clippy::too_many_arguments, reason = "the standard sets the parameters")]

pub mod abi;
pub mod attribute;
pub mod buffered;
pub mod collective;
pub mod communicator;
pub mod datatype;
pub mod environment;
pub mod error;
pub mod file;
pub mod file_access;
pub mod group;
pub mod handler;
pub mod info;
pub mod name;
pub mod neighbor;
pub mod one_sided;
pub mod pack;
pub mod partitioned;
pub mod point_to_point;
pub mod process;
pub mod reduction;
pub mod request;
pub mod session;
pub mod status;
pub mod tool;
pub mod topology;
pub mod type_constructor;
pub mod window;
