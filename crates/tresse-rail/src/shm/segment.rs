//! The map of the shared file: a header, a mailbox, boards and stages for each rank, then a ring for each pair.
//! A page is real only once it is touched, so memory follows use.

use super::board::{Board, StageMemory};
use super::rivals::{Cores, Record};
use super::{FRAME_CAPACITY, balance::Loads, ring, shuttles};
use crate::Peer;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, Ordering::SeqCst};
use std::{io, os::fd::BorrowedFd, ptr, slice};
use tresse_layout::{Processor, prefetch_for_reading, prefetch_for_writing};

pub(super) const TICKET_COUNTERS: usize = 256;
pub(super) const BOARDS_PER_RANK: usize = 256;
const STAGES_PER_RANK: usize = 16;
pub(super) const MAX_RANKS: usize = 64 * 64;
/// What the rings to one rank may take together, if every peer writes to it.
const RING_BUDGET: usize = 8 << 20;
const LONGEST_RING: usize = 1 << 20;

/// Keeps what is written often away from its neighbours. Processors fetch lines in pairs.
#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct Apart<T>(T);

impl<T> std::ops::Deref for Apart<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

#[repr(C, align(4096))]
pub(super) struct Host {
    /// The sum of the program's bits in each mailbox's `asleep`.
    pub sleepers: AtomicU32,
    pub rivals: Record,
    pub loads: Apart<Loads>,
    /// The nanoseconds that its ranks have spent moving memory onto huge pages.
    pub moving_time: AtomicU64,
    pub cores: Cores,
}

#[repr(C, align(4096))]
pub(super) struct Mailbox {
    pub asleep: Apart<AtomicU32>,
    /// Bit `n` says that `bells[n]` is not zero.
    pub bell_summary: Apart<AtomicU64>,
    /// A bit for each peer that has written to a ring which is not watched.
    pub bells: [AtomicU64; 64],
    pub tickets: Apart<[AtomicU32; TICKET_COUNTERS]>,
    pub process: AtomicU32,
    /// Where the rank keeps a private word that holds `token`, for peers to try direct copies on.
    pub token_address: AtomicU64,
    pub token: AtomicU64,
    pub rivals: Record,
}

impl Mailbox {
    pub fn ring_bell(&self, seat: usize) {
        let (word, bit) = (seat / 64, 1 << (seat % 64));
        if self.bells[word].load(SeqCst) & bit == 0 {
            self.bells[word].fetch_or(bit, SeqCst);
            self.bell_summary.fetch_or(1 << word, SeqCst);
        }
    }
}

#[repr(C, align(64))]
struct Cell {
    stamp: AtomicU32,
    body: std::cell::UnsafeCell<ring::Body>,
}

#[repr(C)]
struct RingControl {
    returned: Apart<AtomicU64>,
    watched: Apart<AtomicBool>,
    far: Apart<AtomicBool>,
    /// Of the writer.
    trades: Apart<shuttles::Trades>,
}

/// The mapping is never undone: peers may write to it for as long as they live.
#[derive(Clone, Copy)]
pub(super) struct Segment(&'static Geometry);

struct Geometry {
    base: usize,
    ranks: usize,
    /// The peer in each seat of the host, and the seat of each peer up to the last that has one.
    peers: Box<[Peer]>,
    seats: Box<[Option<u16>]>,
    ring_cells: usize,
    ring_bytes: usize,
    frame_capacity: usize,
}

impl Geometry {
    fn boards(&self) -> usize {
        size_of::<Host>() + self.ranks * size_of::<Mailbox>()
    }

    fn stages(&self) -> usize {
        self.boards() + self.ranks * BOARDS_PER_RANK * size_of::<Board>()
    }

    fn rings(&self) -> usize {
        self.stages() + self.ranks * STAGES_PER_RANK * size_of::<StageMemory>()
    }

    fn ring_size(&self) -> usize {
        self.ring_head() + self.ring_bytes + self.shuttles() * FRAME_CAPACITY
    }

    /// A pair's hold no more than its two rings, and lie after the bytes of the first.
    fn shuttles(&self) -> usize {
        if self.frame_capacity == FRAME_CAPACITY { shuttles::MOST.min(2 * self.ring_bytes / FRAME_CAPACITY) } else { 0 }
    }

    /// The control lines and the cells. The bytes start on a page, as copies are quickest so.
    fn ring_head(&self) -> usize {
        (size_of::<RingControl>() + self.ring_cells * size_of::<Cell>()).next_multiple_of(4096)
    }
}

impl Segment {
    pub fn map(file: BorrowedFd, peers: &[Peer]) -> io::Result<Self> {
        let ranks = peers.len();
        if ranks > MAX_RANKS {
            return Err(io::Error::other(format!("a host takes at most {MAX_RANKS} ranks")));
        }
        let ring_bytes = (RING_BUDGET / ranks.next_power_of_two()).clamp(16 << 10, LONGEST_RING);
        let (ring_cells, frame_capacity) = ((ring_bytes / 1024).max(32), FRAME_CAPACITY.min(ring_bytes / 4));
        let mut seats: Box<[_]> = vec![None; peers.last().map_or(0, |last| last.index() + 1)].into();
        peers.iter().zip(0..).for_each(|(peer, seat)| seats[peer.index()] = Some(seat));
        let mut geometry =
            Geometry { base: 0, ranks, peers: peers.into(), seats, ring_cells, ring_bytes, frame_capacity };
        let len = geometry.rings() + ranks * ranks * geometry.ring_size();
        super::region::set_len(file, len)?;
        // SAFETY: the mapping is new, and the advice only keeps its untouched pages out of core dumps.
        geometry.base = unsafe {
            let flags = MapFlags::SHARED | MapFlags::NORESERVE;
            let base = mm::mmap(ptr::null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, flags, file, 0)?;
            let _ = mm::madvise(base, len, Advice::LinuxDontDump);
            base.expose_provenance()
        };
        Ok(Self(Box::leak(Box::new(geometry))))
    }

    /// # Safety
    /// The map must have a `T` at `offset`.
    #[inline]
    unsafe fn at<T>(self, offset: usize) -> &'static T {
        // SAFETY: all that is mapped is valid as zeros, may be shared, and is never unmapped.
        unsafe { &*ptr::with_exposed_provenance(self.0.base + offset) }
    }

    #[inline]
    pub fn seat_of(self, peer: Peer) -> Option<usize> {
        self.0.seats.get(peer.index()).copied().flatten().map(usize::from)
    }

    #[inline]
    pub fn index(self, peer: Peer) -> usize {
        self.seat_of(peer).expect("the peer is on this host")
    }

    pub fn peer_at(self, seat: usize) -> Peer {
        self.0.peers[seat]
    }

    /// Every peer of the host is below this.
    pub fn peer_bound(self) -> usize {
        self.0.seats.len()
    }

    pub fn ranks(self) -> usize {
        self.0.ranks
    }

    #[inline]
    pub fn frame_capacity(self) -> usize {
        self.0.frame_capacity
    }

    #[inline]
    pub fn longest_frame(self) -> usize {
        self.0.ring_bytes / 4
    }

    #[inline]
    pub fn host(self) -> &'static Host {
        // SAFETY: the header comes first.
        unsafe { self.at(0) }
    }

    #[inline]
    pub fn mailbox(self, rank: Peer) -> &'static Mailbox {
        // SAFETY: the mailboxes follow the header.
        unsafe { self.at(size_of::<Host>() + self.index(rank) * size_of::<Mailbox>()) }
    }

    pub fn has_shuttles(self) -> bool {
        // On AMD's processors, reading a line that another core has written takes it from that core altogether.
        self.0.shuttles() > 0 && Processor::here() != Processor::Other
    }

    pub fn board(self, rank: Peer, board: usize) -> &'static Board {
        assert!(board < BOARDS_PER_RANK);
        // SAFETY: both indices are in range.
        unsafe { self.at(self.0.boards() + (board * self.0.ranks + self.index(rank)) * size_of::<Board>()) }
    }

    pub fn stage(self, rank: Peer, board: usize) -> Option<&'static StageMemory> {
        let place = board * self.0.ranks + self.index(rank);
        // SAFETY: both indices are in range.
        (board < STAGES_PER_RANK).then(|| unsafe { self.at(self.0.stages() + place * size_of::<StageMemory>()) })
    }

    pub fn ring(self, from: Peer, to: Peer) -> RingMemory {
        let map = self.0;
        let place = |from, to| map.rings() + (self.index(to) * map.ranks + self.index(from)) * map.ring_size();
        let (offset, back) = (place(from, to), place(to, from));
        let half = map.shuttles() as u32 / 2;
        let cells = ptr::with_exposed_provenance::<Cell>(map.base + offset + size_of::<RingControl>());
        RingMemory {
            // SAFETY: a ring starts with its control lines.
            control: unsafe { self.at(offset) },
            // SAFETY: so does the ring of the other direction.
            back: unsafe { self.at(back) },
            shuttles: ptr::with_exposed_provenance_mut(map.base + offset.min(back) + map.ring_head() + map.ring_bytes),
            shuttle_bytes: (map.shuttles() * FRAME_CAPACITY) as u32,
            dealt: shuttles::Set::row(if offset > back { half } else { 0 }, half),
            cells,
            bytes: ptr::with_exposed_provenance_mut(map.base + offset + map.ring_head()),
            cell_count: map.ring_cells as u32,
            cell_mask: map.ring_cells as u32 - 1,
            byte_count: map.ring_bytes as u32,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct RingMemory {
    control: &'static RingControl,
    back: &'static RingControl,
    shuttles: *mut u8,
    shuttle_bytes: u32,
    dealt: shuttles::Set,
    cells: *const Cell,
    bytes: *mut u8,
    cell_count: u32,
    cell_mask: u32,
    byte_count: u32,
}

impl RingMemory {
    /// Set for good once the reader polls this ring without being rung.
    pub fn watched(&self) -> &AtomicBool {
        &self.control.watched
    }

    /// Where among the ring's bytes a payload lies, if it does.
    #[inline]
    pub fn offset_of(&self, payload: &[u8]) -> Option<usize> {
        Some(payload.as_ptr().addr().wrapping_sub(self.bytes.addr())).filter(|at| *at < self.byte_count as usize)
    }

    /// The reader's finding that the writer's cache is far from its own.
    pub fn far(&self) -> &'static AtomicBool {
        &self.control.far
    }

    /// By the writer.
    #[inline]
    pub fn held_shuttles(&self) -> shuttles::Set {
        self.control.trades.applied_to(self.dealt)
    }

    #[inline]
    fn shuttle_at(&self, number: u32, len: usize) -> *mut u8 {
        let exists = number as usize * FRAME_CAPACITY + len <= self.shuttle_bytes as usize;
        assert!(exists, "shared memory names a shuttle that does not exist");
        self.shuttles.wrapping_add(number as usize * FRAME_CAPACITY)
    }

    #[inline]
    fn cell(&self, cell: u32) -> &Cell {
        // SAFETY: the mask keeps the index among the ring's cells.
        unsafe { &*self.cells.add((cell & self.cell_mask) as usize) }
    }
}

impl ring::Memory for RingMemory {
    #[inline]
    fn cells(&self) -> u32 {
        self.cell_count
    }

    #[inline]
    fn bytes(&self) -> u32 {
        self.byte_count
    }

    #[inline]
    fn load_stamp(&self, cell: u32, order: Ordering) -> u32 {
        self.cell(cell).stamp.load(order)
    }

    #[inline]
    fn store_stamp(&self, cell: u32, stamp: u32, order: Ordering) {
        self.cell(cell).stamp.store(stamp, order);
    }

    #[inline]
    fn load_returned(&self, order: Ordering) -> u64 {
        self.control.returned.load(order)
    }

    #[inline]
    fn store_returned(&self, position: u64, order: Ordering) {
        self.control.returned.store(position, order);
    }

    /// Faulting the pages in one by one would slow each message of the first lap several times over. The shorter rings of
    /// a large job are left alone, since most of them carry little.
    #[cold]
    #[inline(never)]
    fn expect_first_payload(&self) {
        if self.byte_count as usize == LONGEST_RING {
            // SAFETY: the range is the ring's, and the advice changes nothing that it holds.
            let _ = unsafe { mm::madvise(self.bytes.cast(), LONGEST_RING, Advice::LinuxPopulateWrite) };
        }
    }

    #[inline(always)]
    fn expect_write(&self, cell: u32, ahead: u32) {
        prefetch_for_writing(ptr::from_ref(self.cell(cell)).addr() + ahead as usize * size_of::<Cell>());
    }

    #[inline(always)]
    fn expect_read(&self, cell: u32, ahead: u32) {
        prefetch_for_reading(ptr::from_ref(self.cell(cell)).addr() + ahead as usize * size_of::<Cell>());
    }

    #[inline(always)]
    fn expect_payload(&self, at: u32) {
        prefetch_for_writing(self.bytes.addr() + (at & (self.byte_count - 1)) as usize);
    }

    #[inline(always)]
    unsafe fn write(&self, cell: u32, at: u32, len: usize, fill: impl FnOnce(&mut ring::Body, &mut [u8])) {
        // SAFETY: the caller has both to itself.
        unsafe { fill(&mut *self.cell(cell).body.get(), slice::from_raw_parts_mut(self.bytes.add(at as usize), len)) }
    }

    #[inline]
    unsafe fn body(&self, cell: u32) -> &ring::Body {
        // SAFETY: the caller knows that the writer is done with it.
        unsafe { &*self.cell(cell).body.get() }
    }

    #[inline]
    unsafe fn payload(&self, at: u32, len: usize) -> &[u8] {
        // SAFETY: the caller knows that the range is in the ring, and that the writer is done with it.
        unsafe { slice::from_raw_parts(self.bytes.add(at as usize), len) }
    }

    #[inline]
    fn take_shuttle(&self, first: Option<u32>, len: usize) -> Option<u32> {
        let held = self.held_shuttles();
        let number = match first {
            Some(first) => held.has_row(first, shuttles::count_for(len)).then_some(first),
            None => held.lowest().filter(|_| len <= FRAME_CAPACITY),
        }?;
        self.control.trades.add(number, len);
        Some(number)
    }

    #[inline]
    fn keep_shuttle(&self, number: u32, len: usize) {
        self.back.trades.add(number, len);
    }

    #[inline]
    unsafe fn fill_shuttle(&self, number: u32, len: usize, fill: impl FnOnce(&mut [u8])) {
        // SAFETY: it is in the map, and the caller holds it.
        fill(unsafe { slice::from_raw_parts_mut(self.shuttle_at(number, len), len) })
    }

    #[inline]
    unsafe fn shuttle(&self, number: u32, len: usize) -> &[u8] {
        // SAFETY: it is in the map, and the caller knows that the writer is done with it.
        unsafe { slice::from_raw_parts(self.shuttle_at(number, len), len) }
    }
}
