//! How a rank finds its job, and how a launcher follows its ranks.
//!
//! A launcher makes a [`Job`] on its host and starts each rank with that job's variables. A rank calls
//! [`Membership::join`]. All that they share is anonymous memory and a pipe, so nothing outlives them.
//! Under another launcher, a rank finds its job through PMI or PMIx. Nothing here moves a message.

mod foreign;
mod inherited;
mod job;
mod lifeline;
mod membership;
mod roster;

pub use job::{Exchange, Job, Seat};
pub use membership::{JoinError, Membership};
pub use roster::{MAX_RANKS_PER_HOST, Stage};

/// The exit status for an abort's code. A code that is not zero never reads as success.
pub fn exit_status(code: i32) -> u8 {
    if code as u8 == 0 { u8::from(code != 0) } else { code as u8 }
}

pub const JOB_VARIABLE: &str = "TRESSE_JOB";
const RANK_VARIABLE: &str = "TRESSE_RANK";
const SIZE_VARIABLE: &str = "TRESSE_SIZE";
