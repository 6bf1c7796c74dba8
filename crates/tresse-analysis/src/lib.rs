//! Reports on a trace, exports it, and replays it on other networks.
//!
//! Read [`Trace`] first: it gives the calls of all ranks in the order of time, with sends matched to receives. All else
//! takes those one at a time, so no trace is ever held whole. Nothing here knows the engine.

mod catalogue;
mod event;
pub mod export;
pub mod network;
pub mod page;
mod rank;
pub mod replay;
pub mod report;
mod trace;
pub mod units;

pub use catalogue::Catalogue;
pub use event::{Access, Action, Call, Event, Flush};
pub use trace::Trace;

/// Turns a file and an address in it into words.
pub type Describe<'a> = &'a mut dyn FnMut(&str, u64) -> String;
