//! The rail between the ranks of one host: a ring for each pair that talks, all in one sparse shared file.

mod adopted;
mod balance;
mod board;
mod choice;
mod direct;
mod distance;
mod huge_pages;
mod idle;
mod incoming;
mod mappings;
mod outgoing;
mod parts;
mod region;
pub mod ring;
mod rivals;
mod segment;
mod shuttles;

pub use adopted::{Adopted, Offer};
pub use board::{BOARD_CAPACITY, Board, BoardId, Boards, Notice, STAGE_CAPACITY, Stage};
pub use direct::Way;
pub use huge_pages::{HUGE_PAGE, are_huge_pages_allowed};
pub use idle::{HelperBed, Idle, LONGEST_NAP, Pause, Sleeper};
pub use region::{Region, Whereabouts};

use crate::{Exposed, Flow, Header, Peer, Rail, Sink, Tickets, Verdict};
use direct::Direct;
use incoming::Incoming;
use outgoing::{Outgoing, Warming};
use ring::Consumer;
use segment::{Mailbox, Segment, TICKET_COUNTERS};
use std::sync::atomic::Ordering::*;
use std::{io, ops::Range, os::fd::BorrowedFd, time::Instant};
use tresse_layout::{Buffer, Processor};

/// A rank polls the rings of the first peers that write to it. Later ones ring a bell, so that a poll stays short.
const WATCHED_RINGS: usize = 16;
/// Short enough that the reader of a message starts while its writer is still at work.
pub const FRAME_CAPACITY: usize = 8 << 10;

#[derive(Clone, Copy)]
pub struct Options {
    pub single_copy: bool,
    pub huge_pages: bool,
    /// The ranks outnumber their cores.
    pub is_crowded: bool,
}

pub struct SharedMemory {
    segment: Segment,
    me: Peer,
    mailbox: &'static Mailbox,
    outgoing: Vec<Option<Box<Outgoing>>>,
    watched: Vec<Incoming>,
    next_turn: usize,
    warming: Warming,
    unwatched: Vec<Option<Box<Incoming>>>,
    direct: Direct,
    is_crowded: bool,
    /// How many messages of several frames have begun since this rank last polled, or waited in vain for one frame.
    burst_len: u32,
    free_tickets: Vec<Tickets>,
}

impl SharedMemory {
    /// Maps `file`, which is shared by `locals`, in ascending order, and was empty before the first of them came.
    pub fn open(file: BorrowedFd, me: Peer, locals: &[Peer], options: Options) -> io::Result<Self> {
        let segment = Segment::map(file, locals)?;
        let ranks = segment.peer_bound();

        Ok(Self {
            segment,
            me,
            mailbox: segment.mailbox(me),
            outgoing: (0..ranks).map(|_| None).collect(),
            watched: Vec::new(),
            next_turn: 0,
            warming: Warming { peer: me, done: 0, wanted: 0, bursting: None },
            unwatched: (0..ranks).map(|_| None).collect(),
            direct: Direct::new(segment, me, options),
            is_crowded: options.is_crowded,
            burst_len: 0,
            free_tickets: (0..TICKET_COUNTERS as u32).rev().map(Tickets).collect(),
        })
    }

    /// Whether `peer` shares this memory.
    #[inline]
    pub fn has(&self, peer: Peer) -> bool {
        self.segment.seat_of(peer).is_some()
    }

    /// Whether something has been sent to `peer` before.
    #[inline(always)]
    pub fn is_open_to(&self, peer: Peer) -> bool {
        matches!(self.outgoing.get(peer.index()), Some(Some(_)))
    }

    pub fn boards(&self) -> Boards {
        Boards::new(self.segment, self.me)
    }

    pub fn sleeper(&self) -> Sleeper {
        Sleeper::new(self.segment, self.me, self.is_crowded)
    }

    /// Copies to or from a peer's memory with no part taken by the peer, unless that cannot be done, or only slowly.
    pub fn touch(&mut self, way: Way, peer: Peer, address: usize, local: &Buffer) -> bool {
        self.direct.touch(way, peer, address, local)
    }

    /// Has new memory for messages come on huge pages.
    ///
    /// # Safety
    /// The range is of whole [`HUGE_PAGE`]s, and its contents are not needed.
    pub unsafe fn prepare_for_messages(&mut self, range: std::ops::Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe { self.direct.huge_pages.prepare(range) }
    }

    #[inline(always)]
    fn send_frame(
        &mut self,
        to: Peer,
        header: Header,
        len: usize,
        shuttle: Option<u32>,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let outgoing = self.outgoing[to.index()].get_or_insert_with(|| Outgoing::open(self.segment, self.me, to));
        if !outgoing.try_send(header, len, shuttle, fill, &mut self.warming) {
            return false;
        }
        if !outgoing.watched {
            outgoing.announce(self.segment.index(self.me));
        }
        idle::wake(self.segment, outgoing.mailbox);
        true
    }

    fn watched_from(&mut self, from: Peer) -> Option<&mut Incoming> {
        self.watched.iter_mut().find(|incoming| incoming.from == from)
    }

    #[inline(always)]
    fn use_idle_time(&mut self) {
        #[inline(never)]
        fn warm(Warming { peer, done, wanted, .. }: &mut Warming, outgoing: &[Option<Box<Outgoing>>]) {
            let step = *done..(*done + Warming::STEP).min(*wanted);
            *done = step.end;
            outgoing[peer.index()].iter().for_each(|outgoing| outgoing.ring.expect_payload(step.clone()));
        }

        if self.warming.done < self.warming.wanted {
            warm(&mut self.warming, &self.outgoing);
        }
        if let Some(peer) = self.warming.bursting {
            std::hint::cold_path();
            self.warming.bursting = None;
            self.outgoing[peer.index()].iter_mut().for_each(|outgoing| outgoing.expect_burst());
        }
    }

    #[cold]
    fn answer_bells(&mut self, sink: &mut impl Sink) -> bool {
        let mut taken = false;
        for word in set_bits(self.mailbox.bell_summary.swap(0, SeqCst)) {
            for bit in set_bits(self.mailbox.bells[word].swap(0, SeqCst)) {
                let from = self.segment.peer_at(word * 64 + bit);
                let memory = self.segment.ring(from, self.me);
                let fresh = || Incoming { ring: Consumer::new(memory), from, next: 0, distance: Default::default() };
                let turn = if self.watched.len() < WATCHED_RINGS || memory.watched().load(Relaxed) {
                    if !memory.watched().swap(true, Relaxed) {
                        let index = self.watched.len();
                        self.watched.last_mut().into_iter().for_each(|last| last.next = index);
                        self.watched.push(fresh());
                    }
                    continue;
                } else {
                    self.unwatched[from.index()].get_or_insert_with(|| Box::new(fresh())).take_turn(self.segment, sink)
                };
                if !turn.emptied {
                    self.mailbox.ring_bell(word * 64 + bit);
                }
                taken |= turn.taken;
            }
        }
        taken
    }
}

#[inline(always)]
fn expect_reply(outgoing: &mut [Option<Box<Outgoing>>], to: Peer, warming: &mut Warming) {
    if let Some(Some(outgoing)) = outgoing.get_mut(to.index()) {
        outgoing.expect_reply(warming);
    }
}

fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

impl Rail for SharedMemory {
    #[inline]
    fn frame_capacity(&self) -> usize {
        self.segment.frame_capacity()
    }

    #[inline(always)]
    fn try_send(&mut self, to: Peer, header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        self.send_frame(to, header, len, None, fill)
    }

    fn try_send_part(&mut self, to: Peer, header: Header, data: &Buffer, range: Range<usize>) -> Option<usize> {
        self.send_part(to, header, data, range)
    }

    #[inline(always)]
    fn try_send_quickly(
        &mut self,
        to: Peer,
        _: Flow,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Some(Some(outgoing)) = self.outgoing.get_mut(to.index()) else { return false };
        let mailbox = outgoing.mailbox;
        let sent = outgoing.watched && outgoing.try_send(header, len, None, fill, &mut self.warming);
        if sent {
            idle::wake(self.segment, mailbox);
        }
        sent
    }

    #[inline(always)]
    fn try_send_short(&mut self, to: Peer, header: Header, payload: &Buffer) -> bool {
        let Some(Some(outgoing)) = self.outgoing.get_mut(to.index()) else { return false };
        let mailbox = outgoing.mailbox;
        let sent = outgoing.watched
            && outgoing.ring.try_send_inline(
                header,
                payload.len(),
                #[inline(always)]
                |bytes| payload.read(0, bytes),
            );
        if sent {
            idle::wake(self.segment, mailbox);
        }
        sent
    }

    #[inline(always)]
    fn offer_one(&mut self, take: impl FnOnce(Header, &[u8]) -> bool) -> Option<bool> {
        if self.mailbox.bell_summary.load(Relaxed) != 0 {
            return Some(false);
        }
        // A busy ring cannot starve the others, since the look starts after the ring that was served last.
        let first = self.next_turn;
        let mut index = first;
        let incoming = loop {
            let Some(incoming) = self.watched.get_mut(index) else { return Some(false) };
            let has_frame = incoming.ring.has_frame();
            index = incoming.next;
            if has_frame {
                break incoming;
            }
            if index == first {
                self.burst_len = 0;
                self.use_idle_time();
                return None;
            }
        };
        self.next_turn = index;
        expect_reply(&mut self.outgoing, incoming.from, &mut self.warming);
        let taken = incoming.receive(
            #[inline(always)]
            |header, payload| if take(header, payload) { Verdict::Enough } else { Verdict::Hold },
        );
        if incoming.ring.return_room() {
            idle::wake(self.segment, self.segment.mailbox(incoming.from));
        }
        Some(taken == Some(Verdict::Enough))
    }

    #[inline(always)]
    fn is_still(&self) -> bool {
        let Warming { done, wanted, bursting, .. } = self.warming;
        let has_news = self.mailbox.bell_summary.load(Relaxed) != 0;
        !has_news && done >= wanted && bursting.is_none() && !self.watched.iter().any(|it| it.ring.has_frame())
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.burst_len = 0;
        let mut taken = self.mailbox.bell_summary.load(Relaxed) != 0 && self.answer_bells(sink);
        for incoming in &mut self.watched {
            if incoming.take_turn(self.segment, sink).taken {
                expect_reply(&mut self.outgoing, incoming.from, &mut self.warming);
                taken = true;
            }
        }
        if !taken {
            self.use_idle_time();
        }
        taken
    }

    fn expose(&mut self, to: Peer, buffer: &Buffer) -> Option<Exposed> {
        self.direct.expose(to, buffer, TICKET_COUNTERS - self.free_tickets.len())
    }

    fn finds_slow(&mut self, from: Peer, ends: [Exposed; 2], len: usize, own_offers: usize) -> bool {
        self.is_slow_to_copy(from, ends, len, own_offers)
    }

    fn prefers_frames(&self, peer: Peer, is_exchange: bool) -> bool {
        // An exchange keeps both cores busy anyway. Through a slow cache, one direct copy each beats the ring's two.
        Processor::here() != Processor::Other || (!is_exchange && self.ring_if_far(peer).is_none())
    }

    fn finds_offers_dear(&self) -> bool {
        // On a shared core it costs each side some turns. Zen 5 copies so fast that it is a tenth of the message's time.
        self.is_crowded || Processor::here() == Processor::LateZen
    }

    fn is_self(&self, peer: Peer) -> bool {
        peer == self.me
    }

    fn has_own_frames(&mut self) -> bool {
        let watched = self.watched_from(self.me).map(|incoming| incoming.ring.has_frame());
        let unwatched = || self.unwatched[self.me.index()].as_ref().map(|incoming| incoming.ring.has_frame());
        self.is_open_to(self.me) && watched.or_else(unwatched).unwrap_or(true)
    }

    fn wake_self(&self) {
        idle::wake(self.segment, self.mailbox);
    }

    fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    fn reaches(&mut self, peer: Peer) -> bool {
        self.direct.reaches(peer)
    }

    fn read(&mut self, from: Peer, address: u64, into: &Buffer) -> bool {
        let start = Instant::now();
        let is_read = self.direct.copy(Way::Read, from, address, into);
        if let Some(incoming) = self.watched_from(from) {
            incoming.distance.note_direct_copy(incoming.ring.memory().far(), into.len(), start.elapsed());
        }
        is_read
    }

    fn write(&mut self, to: Peer, address: u64, from: &Buffer) -> bool {
        self.direct.copy(Way::Write, to, address, from)
    }

    fn open_tickets(&mut self) -> Option<Tickets> {
        self.free_tickets.pop().inspect(|tickets| self.mailbox.tickets[tickets.0 as usize].store(0, Relaxed))
    }

    fn close_tickets(&mut self, tickets: Tickets) {
        self.free_tickets.push(tickets);
    }

    fn draw(&mut self, owner: Option<Peer>, tickets: Tickets, count: u32) -> u32 {
        let counter = &self.segment.mailbox(owner.unwrap_or(self.me)).tickets[tickets.0 as usize];
        if count == 0 { counter.load(Relaxed) } else { counter.fetch_add(count, Relaxed) }
    }
}
