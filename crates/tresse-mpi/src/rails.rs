//! The rails of a rank as one: shared memory for the peers of its host, and the braid of networks for the others.

use crate::floats::FloatsAside;
use std::ops::Range;
use tresse_braid::Braid;
use tresse_layout::Buffer;
use tresse_rail::shm::SharedMemory;
use tresse_rail::{Exposed, Flow, Header, Parcel, Peer, Rail, Sink, Tickets};
use tresse_tcp::Tcp;

/// A poll of the network takes a system call. When this many have found nothing, a wait makes only one in `SPARSE`.
const COLD: u32 = 256;
const SPARSE: u32 = 16;
/// A rank that is alone on its host starts a wait with polls that each try a read many times, in a shorter loop.
const LINGERING_POLLS: u32 = 8;
const LINGER: u32 = 48;

pub(crate) struct Rails {
    pub local: SharedMemory,
    pub network: Option<Box<Network>>,
}

pub(crate) struct Network {
    pub braid: Braid<Tcp>,
    /// Other ranks share the host, and should not be kept waiting by system calls.
    has_neighbors: bool,
    vain_polls: u32,
    turns: u32,
    /// The next poll is one of many in a wait.
    is_spinning: bool,
}

impl Network {
    pub fn new(braid: Braid<Tcp>, has_neighbors: bool) -> Box<Self> {
        Box::new(Self { braid, has_neighbors, vain_polls: 0, turns: 0, is_spinning: false })
    }

    /// Whether the network can go without a poll this once.
    pub fn can_wait(&mut self) -> bool {
        self.has_neighbors && self.can_skip_turn()
    }

    fn can_skip_turn(&mut self) -> bool {
        self.turns = self.turns.wrapping_add(1);
        self.braid.is_quiet() && !self.turns.is_multiple_of(SPARSE)
    }

    pub fn note_spin(&mut self) {
        self.is_spinning = true;
    }

    /// For all that may compute with times or rates.
    #[inline(always)]
    pub fn drive<T>(&mut self, work: impl FnOnce(&mut Braid<Tcp>) -> T) -> T {
        let _aside = FloatsAside::new();
        work(&mut self.braid)
    }

    #[inline(never)]
    fn poll(&mut self, sink: &mut impl Sink, has_local_news: bool) -> bool {
        let is_spinning = std::mem::take(&mut self.is_spinning);
        // What has come from this host may be all that the caller waits for.
        if has_local_news && self.can_skip_turn() {
            return false;
        }
        if is_spinning && !has_local_news {
            if self.vain_polls >= COLD && self.can_wait() {
                return false;
            }
            self.braid.linger(if self.has_neighbors || self.vain_polls > LINGERING_POLLS { 1 } else { LINGER });
        }
        let moved = self.drive(|braid| braid.poll(sink))
            | self.braid.wire().all_streams().fold(false, |any, it| any | it.take_news());
        self.vain_polls = if moved { 0 } else { self.vain_polls.saturating_add(1) };
        moved
    }
}

impl Rails {
    pub fn new(local: SharedMemory) -> Self {
        Self { local, network: None }
    }

    pub fn is_local(&self, peer: Peer) -> bool {
        self.local.has(peer)
    }

    #[inline]
    fn network_for(&mut self, peer: Peer) -> Option<&mut Network> {
        self.network.as_deref_mut().filter(|_| !self.local.has(peer))
    }
}

impl Rail for Rails {
    #[inline]
    fn frame_capacity(&self) -> usize {
        self.local.frame_capacity()
    }

    #[inline(always)]
    fn try_send(&mut self, to: Peer, header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        match self.network_for(to) {
            Some(network) => network.drive(|braid| braid.try_send(to, header, len, fill)),
            None => self.local.try_send(to, header, len, fill),
        }
    }

    fn try_send_part(&mut self, to: Peer, header: Header, data: &Buffer, range: Range<usize>) -> Option<usize> {
        self.local.try_send_part(to, header, data, range)
    }

    #[inline(always)]
    fn try_send_quickly(
        &mut self,
        to: Peer,
        flow: Flow,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        if self.local.is_open_to(to) {
            return self.local.try_send_quickly(to, flow, header, len, fill);
        }
        std::hint::cold_path();
        self.network_for(to).is_some_and(|it| it.drive(|braid| braid.try_send_quickly(to, flow, header, len, fill)))
    }

    #[inline(always)]
    fn try_send_short(&mut self, to: Peer, header: Header, payload: &Buffer) -> bool {
        self.local.try_send_short(to, header, payload)
    }

    #[inline]
    fn schedules(&self, peer: Peer) -> bool {
        self.network.is_some() && !self.local.has(peer)
    }

    fn post(&mut self, to: Peer, parcel: Parcel) {
        self.network_for(to).expect("only the network schedules").drive(|braid| braid.post(to, parcel));
    }

    fn takes_unasked(&mut self, peer: Peer, len: usize) -> bool {
        self.network_for(peer).is_some_and(|network| network.drive(|braid| braid.takes_unasked(peer, len)))
    }

    fn flush(&mut self) {
        self.network.iter_mut().for_each(|network| network.drive(Braid::flush));
    }

    #[inline(always)]
    fn offer_one(&mut self, take: impl FnOnce(Header, &[u8]) -> bool) -> Option<bool> {
        self.local.offer_one(take)
    }

    #[inline(always)]
    fn is_still(&self) -> bool {
        self.network.is_none() && self.local.is_still()
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let moved = self.local.poll(sink);
        moved | self.network.as_mut().is_some_and(|network| network.poll(sink, moved))
    }

    fn expose(&mut self, to: Peer, buffer: &Buffer) -> Option<Exposed> {
        self.local.expose(to, buffer)
    }

    fn finds_slow(&mut self, from: Peer, ends: [Exposed; 2], len: usize, own_offers: usize) -> bool {
        self.local.finds_slow(from, ends, len, own_offers)
    }

    fn prefers_frames(&self, peer: Peer, is_exchange: bool) -> bool {
        self.local.prefers_frames(peer, is_exchange)
    }

    fn finds_offers_dear(&self) -> bool {
        self.local.finds_offers_dear()
    }

    fn is_self(&self, peer: Peer) -> bool {
        self.local.is_self(peer)
    }

    fn has_own_frames(&mut self) -> bool {
        self.local.has_own_frames()
    }

    fn wake_self(&self) {
        self.local.wake_self();
    }

    fn is_crowded(&self) -> bool {
        self.local.is_crowded()
    }

    fn reaches(&mut self, peer: Peer) -> bool {
        self.local.has(peer) && self.local.reaches(peer)
    }

    fn read(&mut self, from: Peer, address: u64, into: &Buffer) -> bool {
        self.local.read(from, address, into)
    }

    fn write(&mut self, to: Peer, address: u64, from: &Buffer) -> bool {
        self.local.write(to, address, from)
    }

    fn open_tickets(&mut self) -> Option<Tickets> {
        self.local.open_tickets()
    }

    fn close_tickets(&mut self, tickets: Tickets) {
        self.local.close_tickets(tickets);
    }

    fn draw(&mut self, owner: Option<Peer>, tickets: Tickets, count: u32) -> u32 {
        self.local.draw(owner, tickets, count)
    }
}
