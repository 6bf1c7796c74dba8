//! What waits to go to one peer: for each flow, its frames in order and its bulk transfers.

use crate::packet::{self, FRAME_PREFIX};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use tresse_layout::Buffer;
use tresse_rail::{Flow, Header, Parcel};

/// Beyond this many bytes of copies in a flow, its sender has to wait.
const MOST_COPIED: usize = 256 << 10;
/// Up to this many flows are remembered while they are idle, with their memory and their credit.
const IDLE_FLOWS: usize = 16;
/// A strategy looks at each flow for each message. So only this many are seated, and further ones with the default service
/// stand in line for a turn.
const SEATS: usize = 32;
/// How much a flow that pauses may catch up on the others, in bytes for each unit of its share.
const CREDIT: f64 = (1 << 20) as f64;

/// How a flow is served, where it competes with others to the same peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Service {
    /// Higher goes first.
    pub priority: i32,
    /// Flows of one priority divide the bandwidth in the ratio of their shares.
    pub share: u32,
    /// An index into the braid's strategies, if the flow does not use the default one.
    pub strategy: Option<usize>,
}

impl Default for Service {
    fn default() -> Self {
        Self { priority: 0, share: 1, strategy: None }
    }
}

pub(crate) struct Frame {
    pub arrival: u64,
    pub len: usize,
    /// `None` if it is the next in the flow's copies.
    parcel: Option<Parcel>,
}

pub(crate) struct Transfer {
    pub arrival: u64,
    pub parcel: Parcel,
    pub done: usize,
}

pub(crate) struct Queues {
    pub flow: Flow,
    /// It is not offered for the packet that is being composed, since it is tied to other routes.
    pub is_hidden: bool,
    pub service: Service,
    pub frames: VecDeque<Frame>,
    /// Frames as a packet holds them, of which the first `copies_taken` bytes have gone.
    copies: Vec<u8>,
    copies_taken: usize,
    pub transfers: VecDeque<Transfer>,
    /// The bytes that it has sent, over its share.
    pub served: f64,
    /// What the window had sent when the frames, and the transfers, last had a turn.
    pub last_turns: [u64; 2],
    pub last_chunk_len: usize,
    /// Since it was seated.
    has_had_turn: bool,
}

#[derive(Default)]
pub(crate) struct Window {
    /// The engine's own frames, as a packet holds them.
    control: VecDeque<Vec<u8>>,
    /// The seated ones.
    pub flows: Vec<Queues>,
    /// The others, none of which is idle, and their order.
    standing: FxHashMap<Flow, Queues>,
    line: VecDeque<Flow>,
    arrivals: u64,
    /// How many frames and transfers wait.
    waiting: usize,
    pub frame_bytes: usize,
    pub bulk_bytes: usize,
    pub bytes_sent: u64,
    /// The last packet was of a starved queue, not of a strategy's choice.
    pub was_turn_forced: bool,
    /// How far the last flow that had a turn had been served.
    clock: f64,
}

impl Queues {
    fn new(flow: Flow, service: Service, served: f64) -> Self {
        let (frames, copies, copies_taken, transfers, last_turns, last_chunk_len) = Default::default();
        let (is_hidden, has_had_turn) = (false, false);
        Self {
            flow,
            is_hidden,
            service,
            frames,
            copies,
            copies_taken,
            transfers,
            served,
            last_turns,
            last_chunk_len,
            has_had_turn,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.frames.is_empty() && self.transfers.is_empty()
    }
}

impl Window {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting == 0 && self.control.is_empty()
    }

    pub fn has_control(&self) -> bool {
        !self.control.is_empty()
    }

    pub fn add_control(&mut self, header: Header, len: usize, fill: impl FnOnce(&mut [u8])) {
        if self.control.back().is_none_or(|batch| batch.len() > 2 << 10) {
            self.control.push_back(Vec::new());
        }
        if let Some(batch) = self.control.back_mut() {
            fill(packet::add_frame(batch, header, len));
        }
    }

    pub fn take_control(&mut self) -> Option<Vec<u8>> {
        self.control.pop_front()
    }

    /// The caller must add to them.
    #[inline]
    fn queues(&mut self, flow: Flow, service: impl FnOnce() -> Option<Service>) -> &mut Queues {
        let Some(index) = self.flows.iter().position(|queues| queues.flow == flow) else {
            return self.unseated_queues(flow, service().unwrap_or_default());
        };
        let queues = &mut self.flows[index];
        if queues.is_idle() {
            queues.service = service().unwrap_or_default();
            queues.served = queues.served.max(self.clock - CREDIT);
        }
        if queues.frames.is_empty() {
            queues.last_turns[0] = self.bytes_sent;
        }
        if queues.transfers.is_empty() {
            queues.last_turns[1] = self.bytes_sent;
        }
        queues
    }

    #[cold]
    fn unseated_queues(&mut self, flow: Flow, service: Service) -> &mut Queues {
        if !self.standing.contains_key(&flow) {
            let idle = self.flows.iter().filter(|queues| queues.is_idle()).count();
            if idle >= IDLE_FLOWS || self.flows.len() >= SEATS {
                self.flows.retain(|queues| !queues.is_idle());
            }
            if service != Service::default() || (self.flows.len() < SEATS && self.line.is_empty()) {
                return self.seat(Queues::new(flow, service, self.clock));
            }
            self.line.push_back(flow);
        }
        self.standing.entry(flow).or_insert_with(|| Queues::new(flow, service, self.clock))
    }

    fn seat(&mut self, queues: Queues) -> &mut Queues {
        let (served, last_turns) = (queues.served.max(self.clock - CREDIT), [self.bytes_sent; 2]);
        self.flows.push_mut(Queues { served, last_turns, has_had_turn: false, ..queues })
    }

    /// Between packets: those that have had a turn give their seats to those that stand in line.
    #[inline]
    pub fn rotate(&mut self) {
        if !self.line.is_empty() {
            self.change_seats();
        }
    }

    #[cold]
    fn change_seats(&mut self) {
        let is_ordinary = |queues: &Queues| queues.service == Service::default();
        let leaves = |queues: &mut Queues| queues.is_idle() || (queues.has_had_turn && is_ordinary(queues));
        for queues in self.flows.extract_if(.., leaves).filter(|queues| !queues.is_idle()) {
            self.line.push_back(queues.flow);
            self.standing.insert(queues.flow, queues);
        }
        for _ in self.flows.iter().filter(|queues| is_ordinary(queues)).count()..SEATS {
            let Some(queues) = self.line.pop_front().and_then(|flow| self.standing.remove(&flow)) else { return };
            self.seat(queues);
        }
    }

    /// Room for the payload of a frame, unless the flow holds too many copies.
    #[inline]
    pub fn add_copy(
        &mut self,
        flow: Flow,
        service: impl FnOnce() -> Option<Service>,
        header: Header,
        len: usize,
    ) -> Option<&mut [u8]> {
        let is_full = |queues: &Queues| queues.flow == flow && queues.copies.len() - queues.copies_taken > MOST_COPIED;
        if self.frame_bytes > MOST_COPIED && self.flows.iter().chain(self.standing.get(&flow)).any(is_full) {
            return None;
        }
        let arrival = self.arrive();
        self.frame_bytes += FRAME_PREFIX + len;
        let queues = self.queues(flow, service);
        queues.frames.push_back(Frame { arrival, len, parcel: None });
        Some(packet::add_frame(&mut queues.copies, header, len))
    }

    pub fn add_parcel(&mut self, parcel: Parcel, service: Option<Service>) {
        let (arrival, len) = (self.arrive(), parcel.body.len());
        if parcel.is_bulk {
            self.bulk_bytes += len;
            self.queues(parcel.flow, || service).transfers.push_back(Transfer { arrival, parcel, done: 0 });
        } else {
            self.frame_bytes += FRAME_PREFIX + len;
            self.queues(parcel.flow, || service).frames.push_back(Frame { arrival, len, parcel: Some(parcel) });
        }
    }

    #[inline]
    fn arrive(&mut self) -> u64 {
        self.waiting += 1;
        self.arrivals += 1;
        self.arrivals
    }

    #[inline]
    fn charge(&mut self, flow: usize, queue: usize, len: usize) {
        let queues = &mut self.flows[flow];
        self.bytes_sent += len as u64;
        self.clock = queues.served.max(self.clock - CREDIT);
        queues.served += len as f64 / f64::from(queues.service.share);
        (queues.last_turns[queue], queues.has_had_turn) = (self.bytes_sent, true);
    }

    /// Moves a flow's first frame to a packet. Returns its token and length if it was a parcel.
    #[inline]
    pub fn take_frame(&mut self, flow: usize, packet: &mut Vec<u8>) -> Option<(u32, usize)> {
        let Frame { len, parcel, .. } = self.flows[flow].frames.pop_front()?;
        self.waiting -= 1;
        self.frame_bytes -= FRAME_PREFIX + len;
        self.charge(flow, 0, FRAME_PREFIX + len);
        if let Some(parcel) = parcel {
            packet::add_frame_of(packet, parcel.header, &parcel.body);
            return Some((parcel.token, len));
        }
        let Queues { copies, copies_taken, .. } = &mut self.flows[flow];
        tresse_layout::append(packet, &copies[*copies_taken..][..FRAME_PREFIX + len]);
        *copies_taken += FRAME_PREFIX + len;
        if *copies_taken == copies.len() || *copies_taken > MOST_COPIED {
            copies.drain(..std::mem::take(copies_taken));
        }
        None
    }

    /// Splits up to `most` bytes off a flow's first transfer: its header, the offset, the bytes and its token.
    pub fn take_chunk(&mut self, flow: usize, most: usize) -> Option<(Header, usize, Buffer, u32)> {
        let transfers = &mut self.flows[flow].transfers;
        let Transfer { parcel, done, .. } = transfers.front_mut()?;
        let len = most.min(parcel.body.len() - *done);
        let chunk = (parcel.header, *done, parcel.body.slice(*done, len), parcel.token);
        *done += len;
        if *done == parcel.body.len() {
            transfers.pop_front();
            self.waiting -= 1;
        }
        self.bulk_bytes -= len;
        self.flows[flow].last_chunk_len = len;
        self.charge(flow, 1, len);
        Some(chunk)
    }
}
