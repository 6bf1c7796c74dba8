//! Tresse as users meet it: real programs, built by the peers' compilers and by its own, under `tresse run`.
//! `scripts/setup` installs what these need.

mod abi;
mod abuse;
mod adapter;
mod applications;
mod cluster;
mod endings;
mod fabrics;
mod hangs;
mod harness;
mod install;
mod launcher;
mod limits;
mod lost_shell;
mod network;
mod rust_api;
mod science;
mod semantics;
mod settings;
mod site_launchers;
mod testbed;
mod traces;
