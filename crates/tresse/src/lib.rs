//! Tresse's engine for Rust programs, with no C library and no `unsafe`.
//!
//! Start with [`init`] and its [`Communicator`], which has typed messages and collectives. A [`Channel`] sends messages
//! that are built from pieces, and a [`Remote`] calls functions on other ranks. All of these may be shared between threads.
//!
//! A program runs under `tresse run`, under a site's launcher, or alone as a job of one rank. MPI calls that a C library
//! makes in the same process go through the same engine.
//!
//! ```
//! use tresse::Operator;
//!
//! let world = tresse::init()?;
//! let next = (world.rank() + 1) % world.size();
//! let sending = world.start_send(vec![world.rank() as f64], next, 0)?;
//! let mut number = [0.0];
//! world.receive(&mut number, None, 0)?;
//! sending.wait()?;
//! world.all_reduce(&mut number, Operator::Sum)?;
//! assert_eq!(number[0] as usize, (0..world.size()).sum());
//! # Ok::<(), tresse::Error>(())
//! ```
#![deny(missing_docs)]

#[doc(hidden)]
pub mod c;
mod channel;
mod collective;
mod communicator;
mod error;
mod plain;
mod remote;
mod request;
mod session;
mod waker;

pub use channel::{Channel, Packing, Unpacking};
pub use collective::{Number, Operator};
pub use communicator::{Communicator, Envelope, Service};
pub use error::{Error, ErrorKind, Result};
pub use plain::Plain;
pub use remote::{Context, Handlers, Object, Procedure, Remote};
pub use request::Request;
pub use session::{init, init_with_strategy};
pub use tresse_derive::Plain;

/// How packets are composed between hosts. [`init_with_strategy`] takes one of your own.
pub mod strategy {
    pub use tresse_braid::strategy::{Packet, PathView, Queue, Spreading, Strategy, Stripe};
}
