//! Moves bytes between ranks. It knows nothing of tags or messages.
//!
//! [`Rail`] is what the engine sees: ordered frames, and direct copies where a peer's memory can be reached.
//! [`shm::SharedMemory`] is the rail between the ranks of one host.

pub mod shm;

use tresse_layout::Buffer;

/// A process of the job, by its rank in the world.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

impl Peer {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The words that go with each frame. Their meaning is the engine's.
pub type Header = [u32; 4];

/// What the receiver of a frame wants next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The frame is taken; go on.
    Next,
    /// The frame is taken; leave this peer's others for a later poll.
    Enough,
    /// The frame is not taken: offer it again at a later poll.
    Hold,
}

/// Takes the frames that a poll finds.
pub trait Sink {
    /// Takes a short frame if that needs no call and no allocation. Any other goes to `deliver`.
    fn deliver_quickly(&mut self, header: Header, payload: &[u8]) -> Option<Verdict>;

    fn deliver(&mut self, from: Peer, header: Header, payload: &[u8]) -> Verdict;
}

/// A counter that two peers draw from to divide a direct copy. It belongs to the sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tickets(pub u32);

pub trait Rail {
    /// The most payload that a frame may carry. It is at least 64 bytes.
    fn frame_capacity(&self) -> usize;

    /// Sends a frame whose `len` bytes `fill` writes, or returns `false` if there is no room now.
    /// Frames to one peer arrive in order.
    fn try_send(&mut self, to: Peer, header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> bool;

    /// As `try_send`, but it may also refuse because sending would take some setting up.
    fn try_send_quickly(&mut self, to: Peer, header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        self.try_send(to, header, len, fill)
    }

    /// Offers `take` one frame that has arrived. `None` if there is none; `Some(false)` if a poll is needed, because
    /// the frame was not taken or for any other reason.
    fn offer_one(&mut self, _take: impl FnOnce(Header, &[u8]) -> bool) -> Option<bool> {
        Some(false)
    }

    /// Offers what has arrived, and returns whether any of it was taken.
    fn poll(&mut self, sink: &mut impl Sink) -> bool;

    /// The address by which a peer may copy to or from `buffer`, if it can have one.
    fn expose(&mut self, buffer: &Buffer) -> Option<u64>;

    /// Whether a message of some tens of KiB would reach `peer` sooner in frames than by a direct copy.
    fn prefers_frames(&self, peer: Peer) -> bool;

    /// Whether direct copies with `peer` can work.
    fn reaches(&mut self, peer: Peer) -> bool;

    /// Fills `into` from an exposed address. A copy may fail, and must then be made with frames.
    fn read(&mut self, from: Peer, address: u64, into: &Buffer) -> bool;

    /// Copies `from` to an exposed address. A copy may fail, and must then be made with frames.
    fn write(&mut self, to: Peer, address: u64, from: &Buffer) -> bool;

    /// A counter at zero, if one is free.
    fn open_tickets(&mut self) -> Option<Tickets>;

    fn close_tickets(&mut self, tickets: Tickets);

    /// Draws the next number from a counter of `owner`, or from one's own.
    fn draw(&mut self, owner: Option<Peer>, tickets: Tickets) -> u32;
}
