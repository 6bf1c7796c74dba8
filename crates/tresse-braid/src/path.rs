//! One connection: what is in flight on it, and how far writing and reading have come.

use crate::gauge::Gauge;
use crate::intake::Reading;
use crate::packet::{self, Kind, Malformed, Prefix};
use crate::tail::Owner;
use std::{collections::VecDeque, io};
use tresse_layout::Buffer;
use tresse_rail::Header;
use tresse_rail::wire::{PathId, Purpose, Seconds, Wire};

/// Shorter packets say more about a path's latency than about its rate.
pub(crate) const SHORTEST_TIMED: usize = 4 << 10;
/// Once a send has ended the program may leave, and an acknowledgement that is read after a longer absence says nothing of the path.
const LONGEST_ABSENCE: Seconds = 200e-6;

/// What a packet carries. It is kept until it is acknowledged.
pub(crate) enum Load {
    /// The bytes start with room for the prefix.
    Frames { number: u64, bytes: Vec<u8> },
    /// The body is contiguous.
    Chunk { number: u64, header: Header, offset: u64, body: Buffer, owner: Owner },
}

impl Load {
    pub fn len(&self) -> usize {
        match self {
            Self::Frames { bytes, .. } => bytes.len() - packet::PREFIX,
            Self::Chunk { body, .. } => body.len(),
        }
    }

    pub fn frames(&self) -> usize {
        let Self::Frames { bytes, .. } = self else { return 0 };
        let after_first = |rest: &&[u8]| Some(packet::FRAME_PREFIX + packet::first_frame(rest).ok()?.1.len());
        std::iter::successors(Some(&bytes[packet::PREFIX..]), |rest| rest.get(after_first(rest)?..)).count() - 1
    }
}

struct Flight {
    /// `None` for a ping, and once another path has taken the load over.
    load: Option<Load>,
    len: usize,
    sent_at: Seconds,
    is_prompt: bool,
}

pub(crate) struct Path {
    pub id: PathId,
    pub route: usize,
    pub purpose: Purpose,
    pub is_dialled: bool,
    pub gauge: Gauge,
    flights: VecDeque<Flight>,
    pub bytes_in_flight: usize,
    prompts_in_flight: usize,
    acknowledged: u64,
    /// Bytes that have been acknowledged.
    pub carried: u64,
    pub chunks_given: u64,
    /// Since when a prompt acknowledgement has been awaited without one coming.
    awaited_since: Option<Seconds>,
    /// The rest of a packet that the wire had no room for.
    unwritten: Option<(Vec<u8>, Buffer)>,
    pub reading: Reading,
    pub received: u64,
    /// What the other end would choose while bulk data flows both ways.
    pub peer_window: usize,
    pub owes_acknowledgement: bool,
    pub last_heard: Seconds,
    /// Since when it has been silent for too long.
    pub suspected_since: Option<Seconds>,
    /// It takes nothing new, and is closed when it is empty.
    pub is_retiring: bool,
}

impl Path {
    pub fn new(id: PathId, route: usize, purpose: Purpose, is_dialled: bool, gauge: Gauge, now: Seconds) -> Self {
        Self {
            id,
            route,
            purpose,
            is_dialled,
            gauge,
            flights: VecDeque::new(),
            bytes_in_flight: 0,
            prompts_in_flight: 0,
            acknowledged: 0,
            carried: 0,
            chunks_given: 0,
            awaited_since: None,
            unwritten: None,
            reading: Reading::default(),
            received: 0,
            peer_window: 0,
            owes_acknowledgement: false,
            last_heard: now,
            suspected_since: None,
            is_retiring: false,
        }
    }

    /// Whether this end may send data on it.
    pub fn is_usable(&self) -> bool {
        !self.is_retiring && (self.is_dialled || self.purpose == Purpose::Shared)
    }

    pub fn is_writable(&self) -> bool {
        self.unwritten.is_none()
    }

    pub fn is_empty(&self) -> bool {
        self.flights.is_empty()
    }

    pub fn holds_loads(&self) -> bool {
        self.flights.iter().any(|flight| flight.load.is_some())
    }

    pub fn loads(&mut self) -> impl Iterator<Item = &mut Load> {
        self.flights.iter_mut().filter_map(|flight| flight.load.as_mut())
    }

    pub fn oldest_sent_at(&self) -> Option<Seconds> {
        self.flights.front().map(|flight| flight.sent_at)
    }

    /// How long an acknowledgement has been awaited, if one is.
    pub fn silence(&self, now: Seconds) -> Option<Seconds> {
        self.awaited_since.map(|since| now - since)
    }

    /// The bytes that a new packet would wait behind. Those that nobody was asked to acknowledge have likely arrived.
    pub fn queued(&self) -> usize {
        if self.awaited_since.is_some() { self.bytes_in_flight } else { 0 }
    }

    /// The rate, lowered if the path is later than its measure allows.
    pub fn present_rate(&self, now: Seconds) -> f64 {
        let overdue = self.silence(now).unwrap_or(0.0) - 2.0 * self.gauge.round_trip() - 0.001;
        let bound = self.bytes_in_flight.max(SHORTEST_TIMED) as f64 / overdue;
        if overdue > 0.0 { self.gauge.rate().min(bound) } else { self.gauge.rate() }
    }

    /// Sends a load, or with none the packet that `prefix` describes. The path must be writable.
    pub fn send(
        &mut self,
        wire: &mut impl Wire,
        now: Seconds,
        prefix: Prefix,
        mut load: Option<Load>,
        may_lend: bool,
    ) -> io::Result<()> {
        let mut prefix = Prefix { received: self.received, ..prefix };
        let (mut own, mut filler) = ([0; packet::LONGEST_PREFIX], Vec::new());
        let (head, body): (&mut [u8], &Buffer) = match &mut load {
            Some(Load::Frames { number, bytes }) => {
                (prefix.kind, prefix.number) = (Kind::Frames, *number);
                (bytes, &Buffer::EMPTY)
            }
            Some(Load::Chunk { number, header, offset, body, .. }) => {
                let window = self.gauge.two_way_window() as u32;
                (prefix.kind, prefix.number) = (Kind::Chunk { header: *header, offset: *offset, window }, *number);
                self.chunks_given += 1;
                (&mut own, body)
            }
            None if prefix.len == 0 => (&mut own[..packet::PREFIX], &Buffer::EMPTY),
            None => {
                filler.resize(packet::PREFIX + prefix.len, 0);
                (&mut filler, &Buffer::EMPTY)
            }
        };
        prefix.encode(head);
        let result = if may_lend { wire.lend(self.id, head, body) } else { wire.write(self.id, head, body) };
        let result = result.map(|written| self.unwritten = rest_of(head, body, written));
        self.owes_acknowledgement = false;
        if !matches!(prefix.kind, Kind::Acknowledgement | Kind::Goodbye) {
            self.flights.push_back(Flight { load, len: prefix.len, sent_at: now, is_prompt: prefix.is_prompt });
            self.bytes_in_flight += prefix.len;
            if prefix.is_prompt {
                self.prompts_in_flight += 1;
                self.awaited_since.get_or_insert(now);
            }
        }
        result
    }

    /// Goes on with a packet that did not fit, and returns whether any of it went.
    pub fn resume(&mut self, wire: &mut impl Wire) -> io::Result<bool> {
        let Some((head, body)) = &self.unwritten else { return Ok(false) };
        let written = wire.write(self.id, head, body)?;
        if written > 0 {
            self.unwritten = rest_of(head, body, written);
        }
        Ok(written > 0)
    }

    /// The peer has received `count` packets in all, as a poll has found after an `absence`. Returns the bytes that this has timed.
    pub fn acknowledge(
        &mut self,
        count: u64,
        now: Seconds,
        absence: Seconds,
        mut done: impl FnMut(Load),
    ) -> Result<usize, Malformed> {
        let fresh = count.checked_sub(self.acknowledged).ok_or(Malformed)?;
        if fresh > self.flights.len() as u64 {
            return Err(Malformed);
        }
        self.acknowledged = count;
        let mut timed = 0;
        for flight in self.flights.drain(..fresh as usize) {
            self.bytes_in_flight -= flight.len;
            self.carried += flight.len as u64;
            if flight.is_prompt {
                self.prompts_in_flight -= 1;
                self.gauge.note_round_trip(now - flight.sent_at);
                let is_copy = matches!(flight.load, Some(Load::Chunk { owner: Owner::Tail(_), .. }));
                timed += if is_copy && absence > LONGEST_ABSENCE { 0 } else { flight.len };
            }
            flight.load.map(&mut done);
        }
        if let Some(since) = self.awaited_since.filter(|_| fresh > 0) {
            if timed >= SHORTEST_TIMED {
                self.gauge.note_delivery(timed, (now - since).max(1e-6));
            }
            self.awaited_since = (self.prompts_in_flight > 0).then_some(now);
        }
        Ok(timed)
    }

    /// Gives up the loads in flight for another path to carry. They may still arrive by this one too.
    pub fn surrender(&mut self, wire: &impl Wire) -> impl Iterator<Item = Load> {
        // The program may have its buffer back before this path has room again.
        if let Some((head, body)) = &mut self.unwritten {
            head.extend(std::mem::take(body).to_vec());
        }
        self.flights.iter_mut().filter_map(|flight| flight.load.take()).map(|mut load| {
            if let Load::Chunk { body, .. } = &mut load {
                *body = wire.salvage(body);
            }
            load
        })
    }
}

fn rest_of(head: &[u8], body: &Buffer, written: usize) -> Option<(Vec<u8>, Buffer)> {
    let of_body = written.saturating_sub(head.len());
    (written < head.len() + body.len())
        .then(|| (head[written - of_body..].to_vec(), body.slice(of_body, body.len() - of_body)))
}
