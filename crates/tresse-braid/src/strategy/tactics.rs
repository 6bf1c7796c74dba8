//! What a strategy can see and do.

use super::{PathView, Stripe};
use crate::packet::{FRAME_PREFIX, LONGEST_CHUNK, LONGEST_FRAMES, PREFIX};
use crate::window::{Queues, Window};
use crate::{Options, Service};
use tresse_layout::Buffer;
use tresse_rail::Header;

/// A message of up to this many bytes may be sent on a path whose window is full.
pub const SMALL: usize = 1 << 10;
/// A queue that has seen this many bytes of others go before it has the next turn.
const PATIENCE: u64 = 1 << 20;
/// Chunks are long on a quick link, so a queue of them also waits for this many times its last, or it would take half the link.
const CHUNKS_OF_PATIENCE: usize = 16;

/// The first thing that waits in a queue. Each communicator has one queue of messages and one of bulk data.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    flow: usize,
    /// Bulk data is the body of a long message whose receive is known. It is split into chunks.
    pub is_bulk: bool,
    /// The length of the message, or of what is left of the bulk data.
    pub len: usize,
    /// Rises with each thing that joins the window.
    pub arrival: u64,
    pub service: Service,
    /// The bytes that its communicator has sent, over its share. To be fair, serve the lowest.
    pub served: f64,
}

/// What the quickest path can take of frames.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    None,
    Small,
    /// Any one frame, and more up to this many bytes.
    Any {
        bytes: usize,
    },
}

pub(crate) enum Composed {
    Nothing,
    Frames,
    Chunk { path: usize, header: Header, offset: usize, body: Buffer, token: u32 },
}

/// A packet in the making. It carries either whole messages, or one chunk of bulk data.
pub struct Packet<'a> {
    window: &'a mut Window,
    paths: &'a [PathView],
    room: Room,
    bytes: &'a mut Vec<u8>,
    sent: &'a mut Vec<(u32, usize)>,
    /// The strategy whose turn it is, and the one of flows that name none.
    strategy: usize,
    default_strategy: usize,
    stripe: Option<Stripe>,
    composed: Composed,
}

fn heads(flow: usize, queues: &Queues) -> [Option<Queue>; 2] {
    let Queues { service, served, .. } = *queues;
    let queue = |is_bulk, len, arrival| Queue { flow, is_bulk, len, arrival, service, served };
    [
        queues.frames.front().map(|frame| queue(false, frame.len, frame.arrival)),
        queues.transfers.front().map(|bulk| queue(true, bulk.parcel.body.len() - bulk.done, bulk.arrival)),
    ]
}

impl<'a> Packet<'a> {
    pub(crate) fn new(
        window: &'a mut Window,
        paths: &'a [PathView],
        room: Room,
        bytes: &'a mut Vec<u8>,
        sent: &'a mut Vec<(u32, usize)>,
    ) -> Self {
        let composed = Composed::Nothing;
        Self { window, paths, room, bytes, sent, strategy: 0, default_strategy: 0, stripe: None, composed }
    }

    /// The queues of the communicators that use this strategy.
    #[inline]
    pub fn queues(&self) -> impl Iterator<Item = Queue> {
        self.all_queues().filter(|queue| self.strategy_of(queue) == self.strategy)
    }

    /// Merges a queue's first message into the packet, or makes the packet a chunk split off its bulk data, on the
    /// path that the strategy chose. Returns `false` if that does not fit, or no path has room for it now.
    #[inline]
    pub fn take(&mut self, queue: Queue) -> bool {
        if queue.is_bulk { self.split(queue.flow) } else { self.merge(queue.flow) }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.composed, Composed::Nothing)
    }

    #[inline]
    fn all_queues(&self) -> impl Iterator<Item = Queue> {
        self.window
            .flows
            .iter()
            .enumerate()
            .filter(|(_, queues)| !queues.is_hidden)
            .flat_map(|(flow, queues)| heads(flow, queues))
            .flatten()
    }

    #[inline]
    fn strategy_of(&self, queue: &Queue) -> usize {
        queue.service.strategy.unwrap_or(self.default_strategy)
    }

    #[inline]
    fn merge(&mut self, flow: usize) -> bool {
        let Some(len) = self.window.flows[flow].frames.front().map(|frame| frame.len) else { return false };
        let filled = self.bytes.len() - PREFIX + FRAME_PREFIX + len;
        let fits = match self.room {
            _ if matches!(self.composed, Composed::Chunk { .. }) => false,
            Room::None => false,
            Room::Small => len <= SMALL && filled <= 16 * SMALL,
            Room::Any { bytes } => self.is_empty() || filled <= bytes.min(LONGEST_FRAMES),
        };
        if fits {
            self.sent.extend(self.window.take_frame(flow, self.bytes));
            self.composed = Composed::Frames;
        }
        fits
    }

    fn split(&mut self, flow: usize) -> bool {
        let Some(Stripe { path, len }) = self.stripe.filter(|_| self.is_empty()) else { return false };
        let Some(path) = self.paths.get(path).filter(|path| path.has_room) else { return false };
        let Some((header, offset, body, token)) = self.window.take_chunk(flow, len.clamp(1, LONGEST_CHUNK)) else {
            return false;
        };
        self.composed = Composed::Chunk { path: path.index, header, offset, body, token };
        true
    }

    fn give_turn(&mut self, queue: &Queue, options: &Options) {
        self.strategy = self.strategy_of(queue);
        let waiting = self.window.bulk_bytes;
        self.stripe = (waiting > 0).then(|| options.strategies[self.strategy].stripe(self.paths, waiting)).flatten();
    }

    pub(crate) fn compose(mut self, options: &mut Options) -> Composed {
        self.default_strategy = options.default_strategy;
        if let Some(control) = (self.room != Room::None).then(|| self.window.take_control()).flatten() {
            self.bytes.extend(control);
            return Composed::Frames;
        }
        let overdue = |queue: &Queue| {
            let queues = &self.window.flows[queue.flow];
            let patience = PATIENCE.max(u64::from(queue.is_bulk) * (CHUNKS_OF_PATIENCE * queues.last_chunk_len) as u64);
            (self.window.bytes_sent - queues.last_turns[usize::from(queue.is_bulk)]).saturating_sub(patience)
        };
        let starved = self.all_queues().max_by_key(overdue).filter(|queue| overdue(queue) > 0);
        // Among many queues one is always starved, so those have no more than every other turn.
        if starved.is_none() || self.window.was_turn_forced {
            self.ask_strategies(options);
            self.window.was_turn_forced &= self.is_empty();
        }
        if let Some(starved) = starved.filter(|_| self.is_empty()) {
            self.give_turn(&starved, options);
            self.window.was_turn_forced |= self.take(starved);
        }
        self.composed
    }

    #[inline]
    fn ask_strategies(&mut self, options: &mut Options) {
        // Between strategies, the turn goes as the default one would give it.
        let mut tried = 0_u64;
        while self.is_empty() {
            let untried = self.all_queues().filter(|queue| tried & 1 << (self.strategy_of(queue) % 64) == 0);
            let Some(first) = super::balanced::most_deserving(untried) else { break };
            self.give_turn(&first, options);
            tried |= 1 << (self.strategy % 64);
            options.strategies[self.strategy].compose(self);
        }
    }
}
