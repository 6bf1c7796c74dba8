//! What a trace is made of. The order of variants and fields is the format: add to the end, and change nothing.

use serde::{Deserialize, Serialize};

/// A `delay` is the nanoseconds since the last record that has a time. A `comm` or a `request` is a handle; the request
/// 0 is that of a blocking call. What a call has done comes just before its `Leave`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// The first. `time` is on the rank's monotonic clock.
    Begin {
        time: u64,
        host: String,
        program: String,
        library: String,
    },
    /// Describes the next site, counting from 0: a function, and the place in a file that calls it.
    Site {
        function: String,
        file: String,
        address: u64,
    },
    Enter {
        delay: u64,
        site: u32,
    },
    Leave {
        delay: u64,
    },
    /// Calls from here on are those of that thread.
    Thread(u64),
    /// A new communicator. Its members are ranks of the job, as the first and the length of each run.
    Comm {
        comm: u32,
        local: Vec<(i32, u32)>,
        remote: Vec<(i32, u32)>,
    },
    Name {
        comm: u32,
        name: String,
    },
    Send {
        comm: u32,
        rank: u32,
        tag: u32,
        bytes: u64,
        mode: Mode,
        request: u32,
    },
    Receive {
        comm: u32,
        request: u32,
    },
    Collective {
        comm: u32,
        pattern: Pattern,
        root: i32,
        bytes: u64,
        request: u32,
    },
    /// A request has ended. The source is negative unless a message was received.
    Done {
        request: u32,
        source: i32,
        tag: i32,
        bytes: u64,
    },
    /// The next send, receive or collective is only prepared, and happens at each `Start`.
    Persistent,
    Start {
        request: u32,
    },
    Free {
        request: u32,
    },
    /// The call has only probed, or has tested in vain.
    Idle,
    /// Names the next rail, counting from 0.
    Rail(String),
    Packet {
        delay: u64,
        packet: Packet,
    },
    /// A new window on that communicator. From here on its handle may stand for a `comm`. It and the rest are of version 2.
    Window {
        window: u32,
        comm: u32,
    },
    /// A one-sided call, with the bytes that go to its target and those that come back.
    Access {
        window: u32,
        rank: u32,
        given: u64,
        taken: u64,
        request: u32,
    },
    /// A negative `rank` stands for all.
    Synchronize {
        window: u32,
        rank: i32,
        how: Synchronization,
    },
    /// Opens an epoch with these ranks of the job, in runs. Unless it `is_checked`, origins do not wait for their targets.
    Epoch {
        window: u32,
        is_target: bool,
        is_checked: bool,
        partners: Vec<(i32, u32)>,
    },
    /// The call reads or writes so many bytes of a file.
    File(u64),
}

/// The most bytes that [`Record::encode_quickly`] writes.
pub(crate) const LONGEST_QUICK: usize = 32;

#[inline(always)]
fn put<const N: usize>(bytes: &mut [u8; LONGEST_QUICK], numbers: [u64; N]) -> Option<usize> {
    let mut len = 0;
    for mut number in numbers {
        while number >= 0x80 {
            bytes[len % LONGEST_QUICK] = number as u8 | 0x80;
            (number, len) = (number >> 7, len + 1);
        }
        bytes[len % LONGEST_QUICK] = number as u8;
        len += 1;
    }
    Some(len)
}

impl Record {
    pub(crate) fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("every record has an encoding")
    }

    /// The commonest records as postcard would write them, in a fifth of the time. Returns the length.
    #[inline(always)]
    pub(crate) fn encode_quickly(&self, out: &mut [u8; LONGEST_QUICK]) -> Option<usize> {
        let signed = |number: i32| u64::from(((number << 1) ^ (number >> 31)) as u32);
        match *self {
            Self::Enter { delay, site } => put(out, [2, delay, site.into()]),
            Self::Leave { delay } => put(out, [3, delay]),
            Self::Send { comm, rank, tag, bytes, mode, request } => {
                put(out, [7, comm.into(), rank.into(), tag.into(), bytes, mode as u64, request.into()])
            }
            Self::Receive { comm, request } => put(out, [8, comm.into(), request.into()]),
            Self::Collective { comm, pattern, root, bytes, request } => {
                put(out, [9, comm.into(), pattern as u64, signed(root), bytes, request.into()])
            }
            Self::Done { request, source, tag, bytes } => {
                put(out, [10, request.into(), signed(source), signed(tag), bytes])
            }
            Self::Idle => put(out, [14]),
            Self::Access { window, rank, given, taken, request } if (given | taken) >> 49 == 0 => {
                put(out, [18, window.into(), rank.into(), given, taken, request.into()])
            }
            Self::Synchronize { window, rank, how } => put(out, [19, window.into(), signed(rank), how as u64]),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Standard,
    Synchronous,
    /// Nothing waits for it to end.
    Buffered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Synchronization {
    /// One that the program has not asserted to be free.
    Lock,
    Unlock,
    Flush,
    FlushLocal,
    /// These end an epoch with chosen partners, at an origin and at a target.
    Complete,
    Wait,
}

/// How a collective moves its `bytes`: the whole vector in the first five, this rank's piece in the next three, and all
/// that it receives in the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pattern {
    Broadcast,
    Reduce,
    AllReduce,
    ReduceScatter,
    Scan,
    Gather,
    Scatter,
    AllGather,
    AllToAll,
    Neighbors,
    Barrier,
}

/// What the engine has put on a network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packet {
    pub peer: u32,
    pub rail: u32,
    pub bytes: u32,
    /// How many messages and control words were merged in it. With none, it is a chunk split off a long message.
    pub frames: u32,
    /// The nanoseconds for which its data had waited for a path, since the packet before.
    pub waited: u64,
    pub is_resent: bool,
    pub is_forwarded: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_encoding_is_postcards() {
        for (long, short) in [(0, 0), (127, -1), (128, 64), (1 << 40, i32::MIN), (u64::MAX, i32::MAX)] {
            let (word, mut bytes) = (long as u32, [0; LONGEST_QUICK]);
            for record in [
                Record::Enter { delay: long, site: word },
                Record::Leave { delay: long },
                Record::Send { comm: word, rank: word, tag: word, bytes: long, mode: Mode::Buffered, request: word },
                Record::Receive { comm: word, request: 1 },
                Record::Collective { comm: 1, pattern: Pattern::Barrier, root: short, bytes: long, request: word },
                Record::Done { request: word, source: short, tag: -2, bytes: long },
                Record::Idle,
                Record::Access { window: word, rank: word, given: long >> 15, taken: long >> 15, request: word },
                Record::Synchronize { window: word, rank: short, how: Synchronization::Wait },
            ] {
                let len = record.encode_quickly(&mut bytes).unwrap();
                assert_eq!(bytes[..len], postcard::to_stdvec(&record).unwrap(), "{record:?}");
            }
        }
    }
}
