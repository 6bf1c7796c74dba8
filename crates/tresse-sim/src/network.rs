//! Segments on their way over links, one event at a time.

use crate::fabric::{Fabric, Hop};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use tresse_rail::Peer;
use tresse_rail::wire::{Event, PathId, Purpose, Seconds};

const LONGEST_SEGMENT: usize = 16 << 10;
/// As in TCP, a write waits for some room, so that a stream does not crumble into ever smaller segments.
pub(crate) const LEAST_WRITE: usize = 2 << 10;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The link carries nothing until it is mended. Connections over it then go on, if they are still wanted.
    Cut(usize),
    /// As `Cut`, and every connection over it fails at once.
    Break(usize),
    Mend(usize),
    /// The link's new rate, in bytes a second.
    Throttle(usize, f64),
    /// The rank does nothing for that long, though its host answers.
    Pause(usize, Seconds),
    /// From now on, one in this many segments has a wrong byte near its start.
    Corrupt(u32),
}

pub(crate) enum Content {
    Dial(usize, Purpose),
    Reached,
    Refused,
    Opened,
    Bytes(Vec<u8>),
    Closed,
}

/// It goes to one end of a connection, and has crossed `hops` links so far.
struct Segment {
    to: PathId,
    hops: usize,
    content: Content,
}

enum Happening {
    Segment(Segment),
    Fault(Fault),
    Wake(usize),
}

/// An end's number is even for the one that dialled, and the next for the other.
pub(crate) struct End {
    rank: usize,
    /// The links that lead to it.
    way: Vec<Hop>,
    pub arrived: VecDeque<u8>,
    /// How many more bytes may be written to it before it has read some.
    pub room: usize,
    pub has_failed: bool,
    is_closed: bool,
}

#[derive(Default)]
struct LinkState {
    free_at: [Seconds; 2],
    /// While it is cut, what waits to cross it.
    held: Option<Vec<Segment>>,
}

#[derive(Default)]
pub(crate) struct Rank {
    pub events: Vec<Event>,
    paused_until: Seconds,
    next_poll: Seconds,
    is_awake: bool,
    pub has_left: bool,
}

pub(crate) struct Network {
    pub now: Seconds,
    pub fabric: Fabric,
    pub ends: FxHashMap<PathId, End>,
    pub ranks: Vec<Rank>,
    links: Vec<LinkState>,
    /// By the bits of their moments, which sort as positive numbers do, and then in the order of their making.
    agenda: BTreeMap<(u64, u64), Happening>,
    count: u64,
    awake: VecDeque<usize>,
    corruption: u32,
    random: fastrand::Rng,
}

pub(crate) fn other_end(path: PathId) -> PathId {
    PathId(path.0 ^ 1)
}

impl Network {
    pub fn new(fabric: Fabric, seed: u64) -> Self {
        let (ends, agenda, awake) = Default::default();
        let ranks = (0..fabric.ranks).map(|_| Rank::default()).collect();
        let links = fabric.links.iter().map(|_| LinkState::default()).collect();
        Self {
            now: 1.0,
            fabric,
            ends,
            ranks,
            links,
            agenda,
            count: 0,
            awake,
            corruption: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    fn plan(&mut self, moment: Seconds, happening: Happening) {
        self.count += 1;
        self.agenda.insert((moment.max(self.now).to_bits(), self.count), happening);
    }

    pub fn schedule(&mut self, moment: Seconds, fault: Fault) {
        self.plan(moment, Happening::Fault(fault));
    }

    pub fn wake_at(&mut self, rank: usize, moment: Seconds) {
        self.plan(moment, Happening::Wake(rank));
    }

    pub fn poll_again(&mut self, rank: usize, moment: Seconds) {
        if self.ranks[rank].next_poll <= self.now {
            self.ranks[rank].next_poll = moment;
            self.wake_at(rank, moment);
        }
    }

    fn wake(&mut self, rank: usize) {
        if self.now >= self.ranks[rank].paused_until && !std::mem::replace(&mut self.ranks[rank].is_awake, true) {
            self.awake.push_back(rank);
        }
    }

    /// Lets time pass until some rank has something to do.
    pub fn next_awake(&mut self) -> Option<usize> {
        while self.awake.is_empty() {
            let ((moment, _), happening) = self.agenda.pop_first()?;
            self.now = f64::from_bits(moment);
            match happening {
                Happening::Segment(segment) => self.forward(segment),
                Happening::Fault(fault) => self.suffer(fault),
                Happening::Wake(rank) => self.wake(rank),
            }
        }
        self.awake.pop_front().inspect(|rank| self.ranks[*rank].is_awake = false)
    }

    fn suffer(&mut self, fault: Fault) {
        match fault {
            Fault::Cut(link) => _ = self.links[link].held.get_or_insert_default(),
            Fault::Break(link) => {
                self.suffer(Fault::Cut(link));
                let crosses = |end: &End| end.way.iter().any(|(crossed, _)| *crossed == link);
                let mut broken: Vec<PathId> =
                    self.ends.iter().filter(|(_, end)| crosses(end)).map(|(path, _)| *path).collect();
                broken.sort_by_key(|path| path.0);
                for path in broken {
                    self.ends.entry(path).and_modify(|end| end.arrived.clear());
                    self.arrive(path, Content::Closed);
                }
            }
            Fault::Mend(link) => {
                self.links[link].held.take().into_iter().flatten().for_each(|segment| self.forward(segment))
            }
            Fault::Throttle(link, rate) => self.fabric.links[link].rate = rate,
            Fault::Pause(rank, time) => {
                self.ranks[rank].paused_until = self.now + time;
                self.wake_at(rank, self.now + time);
            }
            Fault::Corrupt(rarity) => self.corruption = rarity,
        }
    }

    pub fn dial(&mut self, from: usize, to: usize, route: usize, purpose: Purpose) -> PathId {
        self.count += 1;
        let (path, way) = (PathId(2 * self.count), (self.fabric.way)(from, to, route, self.random.u64(..)));
        let back = way.iter().rev().map(|(link, direction)| (*link, !direction)).collect();
        // Some connections have so little room that most writes are cut short.
        let room = if self.fabric.links[0].jitter > 0.0 { 1 << self.random.u32(12..22) } else { 4 << 20 };
        let end = |rank, way| End { rank, way, arrived: VecDeque::new(), room, has_failed: false, is_closed: false };
        self.ends.extend([(path, end(from, back)), (other_end(path), end(to, way))]);
        self.send(other_end(path), Content::Dial(route, purpose));
        path
    }

    pub fn send(&mut self, to: PathId, content: Content) {
        self.forward(Segment { to, hops: 0, content });
    }

    pub fn send_bytes(&mut self, to: PathId, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            // Cuts fall anywhere, and often within a prefix.
            let longest = if self.random.u8(..8) == 0 { self.random.usize(1..80) } else { LONGEST_SEGMENT };
            let mut piece = bytes.split_off(..longest.min(bytes.len())).unwrap_or_default().to_vec();
            if self.corruption > 0 && self.random.u32(..self.corruption) == 0 {
                let at = self.random.usize(..piece.len().min(100));
                piece[at] = if self.random.bool() { self.random.u8(..) } else { self.random.u8(..12) };
            }
            self.send(to, Content::Bytes(piece));
        }
    }

    pub fn close(&mut self, path: PathId) {
        self.send(other_end(path), Content::Closed);
        self.ends.entry(path).and_modify(|end| (end.is_closed, end.arrived) = (true, VecDeque::new()));
        if self.ends.get(&other_end(path)).is_some_and(|other| other.is_closed) {
            self.ends.remove(&path).zip(self.ends.remove(&other_end(path)));
        }
    }

    /// The reader of `path` has made room.
    pub fn note_read(&mut self, path: PathId, len: usize) {
        let Some(end) = self.ends.get_mut(&path) else { return };
        let (rank, was_full, has_more) = (end.rank, end.room < LEAST_WRITE, !end.arrived.is_empty() || end.has_failed);
        end.room += len;
        self.ranks[rank].events.extend(has_more.then_some(Event::Readable(path)));
        if let Some(writer) = self.ends.get(&other_end(path)).filter(|_| was_full) {
            self.wake(writer.rank);
        }
    }

    fn forward(&mut self, mut segment: Segment) {
        let Some(end) = self.ends.get(&segment.to) else { return };
        let Some(&(index, direction)) = end.way.get(segment.hops) else {
            return self.arrive(segment.to, segment.content);
        };
        let (link, state) = (self.fabric.links[index], &mut self.links[index]);
        if let Some(held) = &mut state.held {
            return held.push(segment);
        }
        let len = 66 + if let Content::Bytes(bytes) = &segment.content { bytes.len() } else { 0 };
        let free_at = &mut state.free_at[usize::from(direction)];
        *free_at = free_at.max(self.now) + len as f64 / link.rate + link.jitter * self.random.f64().powi(8);
        segment.hops += 1;
        let moment = *free_at + link.delay;
        self.plan(moment, Happening::Segment(segment));
    }

    fn arrive(&mut self, path: PathId, content: Content) {
        let peer = self.ends.get(&other_end(path)).map(|other| Peer(other.rank as u32));
        let Some(end) = self.ends.get_mut(&path).filter(|end| !end.is_closed && !end.has_failed) else { return };
        let rank = end.rank;
        let event = match content {
            Content::Dial(..) if self.ranks[rank].has_left => return self.send(other_end(path), Content::Refused),
            Content::Dial(route, purpose) => {
                self.send(other_end(path), Content::Reached);
                peer.map(|peer| Event::Accepted { path, peer, route, purpose })
            }
            Content::Reached => Some(Event::Reached(path)),
            Content::Opened => Some(Event::Opened(path)),
            Content::Refused => Some(Event::Failed(path, io::ErrorKind::ConnectionRefused.into())),
            Content::Bytes(bytes) => {
                let was_empty = end.arrived.is_empty();
                end.arrived.extend(bytes);
                was_empty.then_some(Event::Readable(path))
            }
            Content::Closed => {
                end.has_failed = true;
                // Whichever suits the state that the rank knows it in.
                self.ranks[rank].events.push(Event::Failed(path, io::ErrorKind::ConnectionReset.into()));
                Some(Event::Readable(path))
            }
        };
        self.ranks[rank].events.extend(event);
        self.wake(rank);
    }
}
