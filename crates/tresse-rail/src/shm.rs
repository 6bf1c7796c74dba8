//! The rail between the ranks of one host: a ring for each pair that talks, all in one sparse shared file.

mod board;
mod direct;
mod huge_pages;
mod idle;
pub mod ring;
mod segment;

pub use board::{BOARD_CAPACITY, Board, BoardId, Boards};
pub use idle::{Idle, Pause, Sleeper};

use crate::{Header, Peer, Rail, Sink, Tickets, Verdict};
use direct::Direct;
use ring::{Consumer, Producer};
use segment::{Mailbox, RingMemory, Segment, TICKET_COUNTERS};
use std::sync::atomic::{Ordering::*, fence};
use std::{io, os::fd::BorrowedFd};
use tresse_layout::Buffer;

/// A rank polls the rings of the first peers that write to it. Later ones ring a bell, so that a poll stays short.
const WATCHED_RINGS: usize = 16;
/// Frames taken from one ring before the next has its turn.
const FRAMES_PER_TURN: usize = 64;
/// Short enough that the reader of a message starts while its writer is still at work.
const FRAME_CAPACITY: usize = 8 << 10;

#[derive(Clone, Copy)]
pub struct Options {
    pub single_copy: bool,
    pub huge_pages: bool,
}

pub struct SharedMemory {
    segment: Segment,
    me: Peer,
    mailbox: &'static Mailbox,
    outgoing: Vec<Option<Box<Outgoing>>>,
    watched: Vec<Incoming>,
    unwatched: Vec<Option<Box<Incoming>>>,
    direct: Direct,
    free_tickets: Vec<Tickets>,
}

struct Outgoing {
    ring: Producer<RingMemory>,
    mailbox: &'static Mailbox,
    watched: bool,
}

struct Incoming {
    ring: Consumer<RingMemory>,
    from: Peer,
}

impl SharedMemory {
    /// Maps `file`, which is shared by `ranks` ranks and was empty before the first came.
    pub fn open(file: BorrowedFd, me: Peer, ranks: usize, options: Options) -> io::Result<Self> {
        let segment = Segment::map(file, ranks)?;
        Ok(Self {
            segment,
            me,
            mailbox: segment.mailbox(me),
            outgoing: (0..ranks).map(|_| None).collect(),
            watched: Vec::new(),
            unwatched: (0..ranks).map(|_| None).collect(),
            direct: Direct::new(segment, me, options),
            free_tickets: (0..TICKET_COUNTERS as u32).rev().map(Tickets).collect(),
        })
    }

    pub fn boards(&self) -> Boards {
        Boards::new(self.segment, self.me)
    }

    /// `crowded` says that the ranks outnumber their cores.
    pub fn sleeper(&self, crowded: bool) -> Sleeper {
        Sleeper::new(self.segment, self.me, crowded)
    }

    #[cold]
    fn answer_bells(&mut self, sink: &mut impl Sink) -> bool {
        let mut taken = false;
        for word in set_bits(self.mailbox.bell_summary.swap(0, SeqCst)) {
            for bit in set_bits(self.mailbox.bells[word].swap(0, SeqCst)) {
                let from = Peer((word * 64 + bit) as u32);
                let memory = self.segment.ring(from, self.me);
                let fresh = || Incoming { ring: Consumer::new(memory), from };
                let turn = if self.watched.len() < WATCHED_RINGS || memory.watched().load(Relaxed) {
                    if !memory.watched().swap(true, Relaxed) {
                        self.watched.push(fresh());
                    }
                    continue;
                } else {
                    self.unwatched[from.index()].get_or_insert_with(|| Box::new(fresh())).take_turn(self.segment, sink)
                };
                if !turn.emptied {
                    self.mailbox.ring_bell(from);
                }
                taken |= turn.taken;
            }
        }
        taken
    }
}

fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

struct Turn {
    taken: bool,
    emptied: bool,
}

impl Incoming {
    #[inline(always)]
    fn take_turn(&mut self, segment: Segment, sink: &mut impl Sink) -> Turn {
        let mut turn = Turn { taken: false, emptied: false };
        for _ in 0..FRAMES_PER_TURN {
            let from = self.from;
            let verdict = self.ring.receive(|header, payload| sink.deliver(from, header, payload));
            turn.emptied = verdict.is_none();
            turn.taken |= matches!(verdict, Some(Verdict::Next | Verdict::Enough));
            if verdict != Some(Verdict::Next) {
                break;
            }
        }
        if turn.taken && self.ring.return_room() {
            idle::wake(segment, segment.mailbox(self.from));
        }
        turn
    }
}

impl Outgoing {
    #[cold]
    fn open(segment: Segment, me: Peer, to: Peer) -> Box<Self> {
        Box::new(Self { ring: Producer::new(segment.ring(me, to)), mailbox: segment.mailbox(to), watched: false })
    }

    #[cold]
    fn announce(&mut self, me: Peer) {
        self.watched = self.ring.memory().watched().load(Relaxed);
        if !self.watched {
            // The frame must be visible before the bell is found to be ringing already.
            fence(SeqCst);
            self.mailbox.ring_bell(me);
        }
    }
}

impl Rail for SharedMemory {
    #[inline]
    fn frame_capacity(&self) -> usize {
        self.segment.frame_capacity()
    }

    #[inline(always)]
    fn try_send(&mut self, to: Peer, header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let outgoing = self.outgoing[to.index()].get_or_insert_with(|| Outgoing::open(self.segment, self.me, to));
        if !outgoing.ring.try_send(header, len, fill) {
            return false;
        }
        if !outgoing.watched {
            outgoing.announce(self.me);
        }
        idle::wake(self.segment, outgoing.mailbox);
        true
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut taken = self.mailbox.bell_summary.load(Relaxed) != 0 && self.answer_bells(sink);
        for incoming in &mut self.watched {
            taken |= incoming.take_turn(self.segment, sink).taken;
        }
        taken
    }

    fn expose(&mut self, buffer: &Buffer) -> Option<u64> {
        self.direct.expose(buffer)
    }

    fn reaches(&mut self, peer: Peer) -> bool {
        self.direct.reaches(peer)
    }

    fn read(&mut self, from: Peer, address: u64, into: &Buffer) -> bool {
        self.direct.copy(direct::Way::Read, from, address, into)
    }

    fn write(&mut self, to: Peer, address: u64, from: &Buffer) -> bool {
        self.direct.copy(direct::Way::Write, to, address, from)
    }

    fn open_tickets(&mut self) -> Option<Tickets> {
        self.free_tickets.pop().inspect(|tickets| self.mailbox.tickets[tickets.0 as usize].store(0, Relaxed))
    }

    fn close_tickets(&mut self, tickets: Tickets) {
        self.free_tickets.push(tickets);
    }

    fn draw(&mut self, owner: Option<Peer>, tickets: Tickets) -> u32 {
        self.segment.mailbox(owner.unwrap_or(self.me)).tickets[tickets.0 as usize].fetch_add(1, Relaxed)
    }
}
