//! Where the time went. [`Tally`] adds up a trace's events, and gives the [`Report`], which is also its JSON.

mod findings;
mod tally;
mod text;
mod waits;

pub use tally::Tally;

use serde::Serialize;

/// All times are seconds.
#[derive(Serialize)]
pub struct Report {
    /// Of this format.
    pub version: u32,
    pub program: String,
    pub library: String,
    /// From the first rank's return from `MPI_Init` to the last one's call of `MPI_Finalize`.
    pub seconds: f64,
    pub events: u64,
    /// How much longer the busiest rank computes than the average one, as a part of the average.
    pub imbalance: f64,
    pub ranks: Vec<RankTimes>,
    /// The costliest first.
    pub calls: Vec<CallTimes>,
    pub sizes: Vec<SizeClass>,
    pub communicators: Vec<CommunicatorUse>,
    pub rails: Vec<RailUse>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Default, Serialize)]
pub struct RankTimes {
    pub rank: u32,
    pub host: String,
    pub seconds: f64,
    pub computation: f64,
    /// All time in MPI, which the next six divide.
    pub communication: f64,
    pub late_senders: f64,
    pub late_receivers: f64,
    pub late_to_collectives: f64,
    /// In probes, and in tests that found nothing.
    pub polling: f64,
    pub transfer: f64,
    /// In calls that move nothing between ranks, such as those on files.
    pub other: f64,
    /// Computation over communication.
    pub granularity: Option<f64>,
    pub bytes_sent: u64,
}

#[derive(Serialize)]
pub struct CallTimes {
    pub function: String,
    pub site: String,
    pub count: u64,
    pub seconds: f64,
    /// The part of that in which another rank had not come yet.
    pub waiting: f64,
    pub bytes: u64,
}

/// The point-to-point messages that are longer than those of the class before.
#[derive(Clone, Copy, Default, Serialize)]
pub struct SizeClass {
    pub up_to: u64,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Clone, Default, Serialize)]
pub struct CommunicatorUse {
    pub name: String,
    pub ranks: usize,
    pub messages: u64,
    pub collectives: u64,
    pub bytes: u64,
}

#[derive(Clone, Default, Serialize)]
pub struct RailUse {
    pub name: String,
    pub bytes: u64,
    pub packets: u64,
    /// Messages that shared a packet with others, and chunks that long ones were split into.
    pub merged: u64,
    pub chunks: u64,
    pub resent: u64,
    pub forwarded: u64,
    /// How long data waited for room.
    pub waited: f64,
}

#[derive(Serialize)]
pub struct Finding {
    /// A word for scripts, such as `late-sender`.
    pub kind: &'static str,
    pub text: String,
}
