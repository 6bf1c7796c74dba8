//! The wire between hosts: TCP connections that prove they belong to the job, and gateways that splice them.
//! A connection may then move to a fabric.
//! It knows nothing of packets.
//!
//! Each rank, and each of the launcher's agents, is a *station*: it opens a [`Post`], and gives its card to the others
//! through the launcher. From all the cards comes the [`Directory`]. Read [`Tcp`] next.

mod card;
mod directory;
mod gateway;
mod handshake;
mod hotline;
mod line;
pub mod meeting;
mod salvage;
mod socket;
mod switchboard;
mod wire;

pub use card::{Post, Reach, Role, networks_of_this_host, survey_fabrics};
pub use directory::Directory;
pub use gateway::Gateway;
pub use hotline::Hotline;
pub use tresse_fabric::{Fate, Grant, Streams, Way};
pub use wire::{Tcp, Watch};
