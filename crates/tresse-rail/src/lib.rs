//! Moves bytes between ranks. It knows nothing of tags or messages.
//!
//! [`Rail`] is what the engine sees: ordered frames, and direct copies where a peer's memory can be reached.
//! [`shm::SharedMemory`] is the rail between the ranks of one host. Between hosts, a rail is braided from the
//! connections of a [`wire::Wire`].

mod helper;
pub mod shm;
pub mod wire;

pub use helper::spawn_helper;

use std::ops::Range;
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

/// Frames of one flow to one peer arrive in order. A rail may reorder different flows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow(pub u32);

impl Flow {
    /// The engine's own words, which go before all others.
    pub const CONTROL: Self = Self(u32::MAX);
}

/// The most payload in a frame that is posted.
pub const LONGEST_POSTED_FRAME: usize = 64 << 10;
/// The longest message that may be posted in several frames before its receive is known.
pub const LONGEST_UNASKED: usize = 256 << 10;
/// One that takes longer than this many round trips loses little by asking first, and is spared two copies.
pub const ROUND_TRIPS_UNASKED: f64 = 8.0;
/// A long send ends early, with copies of what is under way, where the wait for that is for fewer bytes a second than this.
/// Memory is several times as quick.
pub const SLOW_WAIT: f64 = 1e9;

/// Data that a rail sends when it sees fit, and reads until it says otherwise with [`Sink::sent`].
pub struct Parcel {
    pub flow: Flow,
    pub header: Header,
    pub body: Buffer,
    /// Bulk data arrives in pieces of any size and order, through [`Sink::place`]. Anything else is one frame.
    pub is_bulk: bool,
    pub token: u32,
}

/// What the receiver of a frame wants next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The frame is taken; go on.
    Next,
    /// The frame is taken; leave this peer's others for a later poll.
    Enough,
    /// The frame is not taken: offer it again at a later poll.
    Hold,
    /// The frame makes no sense.
    Malformed,
}

/// Short frames that have come in a row.
pub trait Run {
    /// Offers each to the next of `takers`, for as long as `take` takes them. Returns how many that was.
    fn offer<T>(self, takers: &[T], take: impl FnMut(&T, Header, &[u8]) -> bool) -> usize;
}

/// Takes the frames that a poll finds.
pub trait Sink {
    /// Takes frames of a run that starts with the header `first`, for as long as that needs no call and no allocation.
    /// Any other goes to `deliver`.
    fn deliver_run(&mut self, first: Header, run: impl Run) -> Option<Verdict>;

    fn deliver(&mut self, from: Peer, header: Header, payload: &[u8]) -> Verdict;

    /// Where a piece of bulk data goes. `None` if it has no place.
    fn place(&mut self, header: Header, offset: usize, len: usize) -> Option<Buffer>;

    /// A piece has been written in full, for the first time.
    fn placed(&mut self, header: Header, len: usize);

    /// The rail is done with `len` bytes of a parcel.
    fn sent(&mut self, token: u32, len: usize);
}

/// A counter that two peers draw from to divide a direct copy. It belongs to the sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tickets(pub u32);

/// Memory that a peer may copy to or from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exposed {
    pub address: u64,
    /// Pinning them takes longer than frames would, if both ranks were at hand.
    pub has_slow_pages: bool,
    /// Its owner has found it in its own caches.
    pub is_cached: bool,
}

pub trait Rail {
    /// The most payload that a frame may carry. It is at least 64 bytes.
    fn frame_capacity(&self) -> usize;

    /// Sends a frame whose `len` bytes `fill` writes, or returns `false` if there is no room now.
    /// Frames to one peer arrive in order.
    fn try_send(&mut self, to: Peer, header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> bool;

    /// As `try_send`, with as much of the start of a range of `data` as suits one frame, and returns how much that was.
    /// It is all of a range of up to [`Rail::frame_capacity`]. Not for a peer that it schedules.
    fn try_send_part(&mut self, to: Peer, header: Header, data: &Buffer, range: Range<usize>) -> Option<usize> {
        let len = range.len().min(self.frame_capacity());
        self.try_send(to, header, len, |bytes| data.read(range.start, bytes)).then_some(len)
    }

    /// As `try_send`, but in order only within `flow`, and it may also refuse because sending would take some work.
    fn try_send_quickly(
        &mut self,
        to: Peer,
        flow: Flow,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool;

    /// As `try_send_quickly`, but it also refuses all that would take more than a few instructions.
    fn try_send_short(&mut self, _to: Peer, _header: Header, _payload: &Buffer) -> bool {
        false
    }

    /// Whether the rail schedules what goes to `peer`. It then takes parcels, and `try_send` is for [`Flow::CONTROL`]
    /// and never refuses.
    fn schedules(&self, _peer: Peer) -> bool {
        false
    }

    /// Takes a parcel for a peer that it schedules.
    fn post(&mut self, _to: Peer, _parcel: Parcel) {
        unreachable!("this rail schedules no peer")
    }

    /// Whether `len` bytes for a peer that it schedules are better posted now, in several frames, than offered. It says so
    /// only while no other frame waits, so those of two such messages never mix.
    fn takes_unasked(&mut self, _peer: Peer, _len: usize) -> bool {
        false
    }

    /// Sends what `try_send` may have kept back to go together.
    fn flush(&mut self) {}

    /// Offers `take` one frame that has arrived. `None` if there is none; `Some(false)` if a poll is needed, because
    /// the frame was not taken or for any other reason.
    fn offer_one(&mut self, _take: impl FnOnce(Header, &[u8]) -> bool) -> Option<bool> {
        Some(false)
    }

    /// Whether a poll would do nothing. It may say no to save looking.
    fn is_still(&self) -> bool {
        false
    }

    /// Offers what has arrived, and returns whether any of it was taken.
    fn poll(&mut self, sink: &mut impl Sink) -> bool;

    /// Lets the peer copy to or from `buffer`, if it can.
    fn expose(&mut self, _to: Peer, _buffer: &Buffer) -> Option<Exposed> {
        None
    }

    /// Whether frames would be quicker than a direct copy of `len` bytes between a peer's source and this rank's target,
    /// while so many of this rank's own offers are open.
    fn finds_slow(&mut self, _from: Peer, ends: [Exposed; 2], _len: usize, _own_offers: usize) -> bool {
        ends.iter().any(|end| end.has_slow_pages)
    }

    /// Whether a message of some tens of KiB would reach `peer` sooner in frames than by a direct copy. In an exchange,
    /// this rank expects such a message too.
    fn prefers_frames(&self, _peer: Peer, _is_exchange: bool) -> bool {
        true
    }

    /// Whether an offer costs so much that a few messages of some hundreds of KiB are better sent in frames too.
    fn finds_offers_dear(&self) -> bool {
        false
    }

    /// Whether `peer` is this rank itself, with which a direct copy takes no system call.
    fn is_self(&self, _peer: Peer) -> bool {
        false
    }

    /// Whether a frame that this rank has sent to itself may not be taken yet.
    fn has_own_frames(&mut self) -> bool {
        true
    }

    /// Wakes this rank's threads that sleep in a wait, as a frame for it would.
    fn wake_self(&self) {}

    /// Whether a peer may need this rank's core in order to answer.
    fn is_crowded(&self) -> bool {
        false
    }

    /// Whether direct copies with `peer` can work.
    fn reaches(&mut self, _peer: Peer) -> bool {
        false
    }

    /// Fills `into` from an exposed address. A copy may fail, and must then be made with frames.
    fn read(&mut self, _from: Peer, _address: u64, _into: &Buffer) -> bool {
        false
    }

    /// Copies `from` to an exposed address. A copy may fail, and must then be made with frames.
    fn write(&mut self, _to: Peer, _address: u64, _from: &Buffer) -> bool {
        false
    }

    /// A counter at zero, if one is free.
    fn open_tickets(&mut self) -> Option<Tickets> {
        None
    }

    fn close_tickets(&mut self, _tickets: Tickets) {}

    /// Draws `count` numbers from a counter of `owner`, or from one's own, and returns what it stood at.
    fn draw(&mut self, _owner: Option<Peer>, _tickets: Tickets, _count: u32) -> u32 {
        unreachable!("this rail opens no tickets")
    }
}
