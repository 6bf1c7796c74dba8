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
pub mod wait;

pub use job::{Exchange, Job, Seat};
pub use membership::{JoinError, Membership, announced_size};
pub use roster::{MAX_RANKS_PER_HOST, Stage};

/// The exit status for an abort's code. A code that is not zero never reads as success.
pub fn exit_status(code: i32) -> u8 {
    if code as u8 == 0 { u8::from(code != 0) } else { code as u8 }
}

/// A number by which other jobs can tell this one.
pub fn draw_job() -> u32 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id()) as u32
}

/// The path of `tresse`, by which a rank starts further jobs.
pub const LAUNCHER_VARIABLE: &str = "TRESSE_LAUNCHER";
/// For a job that a rank has started, the name of the port where that waits.
pub const PARENT_VARIABLE: &str = "TRESSE_PARENT_PORT";
/// The second of the host's monotonic clock in which the job was started.
pub const START_VARIABLE: &str = "TRESSE_JOB_START";
pub const JOB_VARIABLE: &str = "TRESSE_JOB";
pub const RANK_VARIABLE: &str = "TRESSE_RANK";
pub const SIZE_VARIABLE: &str = "TRESSE_SIZE";
