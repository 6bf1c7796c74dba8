//! What a trace says happened. Times are nanoseconds from the start of the job, and ranks are those of the whole job.

use smallvec::SmallVec;
use tresse_trace::{Mode, Packet, Pattern};

pub enum Event {
    Call(Call),
    /// Its rail is an index into the catalogue's.
    Packet {
        rank: u32,
        time: u64,
        packet: Packet,
    },
}

/// Calls that a callback makes within another count as part of that.
pub struct Call {
    pub rank: u32,
    /// Counted from 0 on each rank.
    pub thread: u32,
    /// An index into the catalogue's.
    pub site: u32,
    pub start: u64,
    pub end: u64,
    pub actions: SmallVec<[Action; 2]>,
    /// It has only probed, or has tested in vain.
    pub is_idle: bool,
    /// What it has read or written of a file.
    pub file_bytes: u64,
}

/// Messages and gatherings are numbered from 0 over the whole job, and posts and accesses on each rank. A window
/// counts as a communicator.
#[derive(Clone, Copy)]
pub enum Action {
    Send {
        message: u32,
        comm: u32,
        to: u32,
        bytes: u64,
        mode: Mode,
    },
    /// The sender has waited for it to end.
    Sent {
        message: u32,
    },
    /// A receive is started.
    Post,
    Received {
        message: u32,
        from: u32,
        post: u32,
        posted_at: u64,
    },
    /// `seat` and `root` are places among the communicator's members.
    Join {
        gathering: u32,
        comm: u32,
        seat: u32,
        pattern: Pattern,
        root: u32,
        bytes: u64,
    },
    /// The rank has waited for the gathering to end.
    Joined {
        gathering: u32,
    },
    Access(Access),
    /// The rank has waited for that access alone, until it had its buffers back.
    Accessed {
        access: u32,
    },
    Settle(Flush),
}

/// A wait for all of a rank's accesses to a window, or to one rank's part: for their buffers, and if `at_target` until they are done there.
#[derive(Clone, Copy)]
pub struct Flush {
    pub comm: u32,
    pub to: Option<u32>,
    pub at_target: bool,
}

/// A one-sided call, or the taking or the giving up of a lock.
#[derive(Clone, Copy)]
pub struct Access {
    pub comm: u32,
    pub to: u32,
    /// The bytes that go to the target, and those of its answer if it gives one.
    pub given: u64,
    pub taken: Option<u64>,
}

impl Action {
    /// The communicator and the bytes, if it starts to move any.
    pub fn data(&self) -> Option<(u32, u64)> {
        match *self {
            Self::Send { comm, bytes, .. } | Self::Join { comm, bytes, .. } => Some((comm, bytes)),
            Self::Access(Access { comm, given, taken, .. }) => {
                Some((comm, given + taken.unwrap_or(0))).filter(|(_, bytes)| *bytes > 0)
            }
            _ => None,
        }
    }
}

impl Event {
    pub fn time(&self) -> u64 {
        match self {
            Self::Call(call) => call.start,
            Self::Packet { time, .. } => *time,
        }
    }
}
