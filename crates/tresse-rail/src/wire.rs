//! What a network offers: ordered streams of bytes to peers, by one route or several, any of which may fail.

use crate::Peer;
use std::io;
use tresse_layout::Buffer;

/// A length of time, or a moment on a wire's own clock.
pub type Seconds = f64;

/// One connection. A number is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PathId(pub u64);

/// One way to a peer: one of its interfaces, or a chain of gateways. Routes are numbered from 0 for each peer.
#[derive(Clone, Debug)]
pub struct Route {
    /// As a user would know it, such as `eth1 of b`.
    pub name: String,
    /// It goes through gateways, and is tried only where no other works.
    pub is_detour: bool,
    /// A fabric joins the same hosts, and is given time to make the first connection.
    pub is_second_choice: bool,
}

impl Route {
    /// A name starts with that of its interface or port, and that of a fabric with its kind, as in `verbs:mlx5_0:1`.
    pub fn is_called(&self, name: &str) -> bool {
        let own = self.name.split(' ').next().unwrap_or_default();
        let is_kind = own.strip_prefix(name).is_some_and(|rest| rest.starts_with(':'));
        own == name || is_kind || (name == "tcp" && !own.contains(':'))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A route's first connection, which both ends send on.
    Shared,
    /// A further one, for the data of the end that dialled.
    Extra,
}

#[derive(Debug)]
pub enum Event {
    /// The peer's host has answered a dial, so it lives. The peer itself may be busy for any length of time.
    Reached(PathId),
    /// A dial has succeeded.
    Opened(PathId),
    /// A dial has failed.
    Failed(PathId, io::Error),
    /// A peer has dialled.
    Accepted { path: PathId, peer: Peer, route: usize, purpose: Purpose },
    /// A read may find something.
    Readable(PathId),
    /// Someone has dialled, and this process has nothing left to accept with. The dialler would wait for ever.
    Starved(io::Error),
}

pub trait Wire {
    fn now(&self) -> Seconds;

    fn routes(&mut self, peer: Peer) -> Vec<Route>;

    /// Names a peer in a message, as in `rank 3 on b`.
    fn describe(&self, peer: Peer) -> String;

    /// Starts to connect. Dials of one route may take different ways through a fabric.
    fn dial(&mut self, peer: Peer, route: usize, purpose: Purpose) -> PathId;

    /// Adds what has happened to `events`, without waiting.
    fn poll(&mut self, now: Seconds, events: &mut Vec<Event>);

    /// Writes as much of `head` and then of the contiguous `body` as there is room for, and returns how much.
    fn write(&mut self, path: PathId, head: &[u8], body: &Buffer) -> io::Result<usize>;

    /// A copy of a contiguous body that has been written once. If it has arrived, the program may have learnt so from a
    /// reply, and unmapped it. The copy may then hold anything, since the peer drops what it has already.
    fn salvage(&self, body: &Buffer) -> Buffer {
        body.packed().expect("there is memory for a chunk")
    }

    /// Whether `lend` may go on reading a body on this path after it has returned.
    fn lends(&self, _path: PathId) -> bool {
        false
    }

    /// As `write`, but the body must stay as it is until the peer has it, or the path is closed.
    fn lend(&mut self, path: PathId, head: &[u8], body: &Buffer) -> io::Result<usize> {
        self.write(path, head, body)
    }

    /// Whether the last `read_in_place` goes on writing to its buffer. Only a further one, or a close, ends that.
    fn is_placing(&mut self, _path: PathId) -> bool {
        false
    }

    /// Reads what has come, and returns how much. The end of the stream is an error.
    fn read(&mut self, path: PathId, into: &mut [u8]) -> io::Result<usize>;

    /// As `read`, into a contiguous buffer.
    fn read_in_place(&mut self, path: PathId, into: &Buffer) -> io::Result<usize>;

    /// Ends a connection or a dial. What was written may be lost.
    fn close(&mut self, path: PathId);

    /// Asks to be polled at that moment even if nothing arrives. It replaces the last such request.
    fn poll_at(&mut self, moment: Option<Seconds>);
}
