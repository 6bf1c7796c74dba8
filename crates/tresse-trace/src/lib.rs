//! The format of a trace, its writer and its reader. `docs/traces.md` describes the format. Read [`Record`] first.
//!
//! It knows nothing of how calls are caught, or of what they mean together.

mod batch;
mod clock;
mod reader;
mod record;
mod writer;

pub use batch::Batch;
pub use clock::{Alignment, Clock, monotonic};
pub use reader::{ReadError, Reader};
pub use record::{Mode, Packet, Pattern, Record, Synchronization};
pub use writer::Writer;

/// Each only adds records to the one before.
pub const VERSION: u32 = 2;
const MAGIC: &[u8; 12] = b"TRESSE-TRACE";

/// The head of a file is an array of little-endian words. These are their places, after the magic and the version.
mod word {
    pub const RANK: usize = 2;
    pub const SIZE: usize = 3;
    pub const JOB: usize = 4;
    /// How many bytes of records there are, and how many of those have been moved from the stage to the end.
    pub const WRITTEN: usize = 5;
    pub const MOVED: usize = 6;
    /// The error number that stopped the trace, if one did.
    pub const STOPPED: usize = 7;
    /// The rank's clock and its lead on rank 0's, at the start and at the end.
    pub const CLOCKS: usize = 8;
}

const HEAD: usize = 128;
/// The newest records lie here, after the head.
const STAGE: usize = (64 << 10) - HEAD;

/// Whose file it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub rank: u32,
    pub size: u32,
    /// A number that the files of one job share.
    pub job: u64,
}

pub fn file_name(rank: u32) -> String {
    format!("rank-{rank}.trace")
}

/// The ranks that have a file in a directory, in ascending order.
pub fn ranks_in(directory: &std::path::Path) -> std::io::Result<Vec<u32>> {
    let rank = |name: String| {
        name.strip_prefix("rank-")?.strip_suffix(".trace")?.parse().ok().filter(|rank| file_name(*rank) == name)
    };
    let names = std::fs::read_dir(directory)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut ranks: Vec<u32> = names.filter_map(rank).collect();
    ranks.sort_unstable();
    Ok(ranks)
}
