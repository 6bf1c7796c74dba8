//! Boards: places where a rank posts a little data for all members of a group to read in place.
//!
//! Each member of a group has a board with two notices, used in turn. A member posts for step `n + 2` only after it
//! has seen proof that all reached step `n + 1`, and so have finished reading step `n`. Keeping to that is the duty of
//! the algorithm; if it does not, data is wrong but memory stays safe, as any bytes are valid. A pair may instead
//! swap the notices of one board: each member then writes what it alone had to read in the step before.
//!
//! A notice that is not yet published is a *draft*. It belongs to the board's owner until that arrives at some board, and
//! then to the member that arrives there last.

use super::segment::{Apart, BOARDS_PER_RANK, MAX_RANKS, Segment};
use super::{Region, idle};
use crate::Peer;
use std::cell::{Cell, RefCell, UnsafeCell};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};
use tresse_layout::Buffer;

pub const BOARD_CAPACITY: usize = 4096 - 128 - 16;
pub const STAGE_CAPACITY: usize = 512 << 10;
/// Enough for a binary tree over all the ranks of a host.
const LEVELS: usize = MAX_RANKS.ilog2() as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoardId(pub u32);

#[repr(C)]
pub struct Board {
    counts: Apart<Counts>,
    notices: [Notice; 2],
}

#[repr(C)]
struct Counts {
    arrivals: [AtomicU32; LEVELS],
    /// On a group's first board, how many members have left the group.
    departures: AtomicU32,
    is_deserted: AtomicBool,
}

/// Whether the caller is the last of `members` to be counted. The count then starts again.
#[inline]
fn is_last(count: &AtomicU32, members: usize) -> bool {
    let is_last = count.fetch_add(1, AcqRel) as usize + 1 == members;
    if is_last {
        count.store(0, Relaxed);
    }
    is_last
}

#[repr(C, align(128))]
pub struct Notice {
    step: AtomicU64,
    /// The upper half is the label, so that one store sets both.
    len: AtomicU64,
    data: UnsafeCell<[u8; BOARD_CAPACITY]>,
}

impl Notice {
    #[inline(always)]
    pub fn draft(&self, len: usize, fill: impl FnOnce(&mut [u8])) {
        self.draft_as(0, len, fill);
    }

    /// The same with a label: a word that no data can be taken for.
    #[inline(always)]
    pub fn draft_as(&self, label: u32, len: usize, fill: impl FnOnce(&mut [u8])) {
        // SAFETY: by the rules above, nobody reads this notice now.
        fill(unsafe { &mut (&mut *self.data.get())[..len] });
        self.len.store(u64::from(label) << 32 | len as u64, Relaxed);
    }

    /// For whoever the draft belongs to.
    #[inline]
    pub fn drafted(&self) -> &[u8] {
        // SAFETY: by the rules above, nobody writes this notice now.
        unsafe { &(&*self.data.get())[..self.len.load(Relaxed) as u32 as usize] }
    }

    /// Steps count from 1.
    #[inline]
    pub fn publish(&self, step: u64) {
        self.step.store(step, Release);
    }

    /// What was published for `step`, if it has been. It stays until the reader has taken its next step.
    #[inline]
    pub fn read(&self, step: u64) -> Option<&[u8]> {
        (self.step.load(Acquire) == step).then(|| self.drafted())
    }

    /// As `read`, for the label, which is 0 unless one was given.
    #[inline]
    pub fn read_label(&self, step: u64) -> Option<u32> {
        self.read(step).map(|_| (self.len.load(Relaxed) >> 32) as u32)
    }
}

impl Board {
    #[inline]
    pub fn notice(&self, turn: u64) -> &Notice {
        &self.notices[turn as usize % 2]
    }

    /// [`BOARD_CAPACITY`] bytes of a board that serves no group, for any other use. They hold what they last did.
    pub fn as_region(&'static self) -> Region {
        // SAFETY: the data follows two long words, is in a cell, and is part of the segment.
        unsafe { Region::lent(self.notices[0].data.get().cast(), BOARD_CAPACITY) }
    }

    /// Whether the caller is the last of the `members` that meet here at this level of a tree.
    #[inline]
    pub fn arrives_last(&self, level: usize, members: usize) -> bool {
        is_last(&self.counts.arrivals[level], members)
    }

    /// Says that this member is done with a group's boards for good. Only the last to do so touches them all.
    pub fn depart<'a>(mut group: impl ExactSizeIterator<Item = &'a Self>) {
        let members = group.len();
        if let Some(first) = group.next().filter(|first| is_last(&first.counts.departures, members)) {
            group.chain([first]).for_each(|board| board.counts.is_deserted.store(true, Release));
        }
    }
}

/// Room for long data beside a board. It has a half for each notice, and by the same rules.
#[repr(C, align(4096))]
pub(super) struct StageMemory([UnsafeCell<[u8; STAGE_CAPACITY]>; 2]);

#[derive(Clone, Copy)]
pub struct Stage(&'static StageMemory);

impl Stage {
    #[inline]
    pub fn half(self, step: u64) -> Buffer {
        // SAFETY: it is in a cell, and is never unmapped.
        unsafe { Buffer::contiguous(self.0.0[step as usize % 2].get().cast(), STAGE_CAPACITY) }
    }
}

/// A rank's own boards, and the way to those of others.
pub struct Boards {
    segment: Segment,
    me: Peer,
    never_used: Cell<u32>,
    /// Boards given back, in order, each with whether a group must desert it before it is used again.
    retired: RefCell<Vec<(BoardId, bool)>>,
}

impl Boards {
    pub(super) fn new(segment: Segment, me: Peer) -> Self {
        Self { segment, me, never_used: Cell::new(0), retired: RefCell::default() }
    }

    pub fn board(&self, owner: Peer, id: BoardId) -> &'static Board {
        self.segment.board(owner, id.0 as usize)
    }

    /// Only a rank's first few boards have one.
    pub fn stage(&self, owner: Peer, id: BoardId) -> Option<Stage> {
        self.segment.stage(owner, id.0 as usize).map(Stage)
    }

    /// The first blank board, unless all are in use.
    pub fn acquire(&self) -> Option<BoardId> {
        let mut retired = self.retired.borrow_mut();
        let deserted =
            |&(id, is_read): &(BoardId, bool)| !is_read || self.board(self.me, id).counts.is_deserted.load(Acquire);
        let Some(index) = retired.iter().position(deserted) else {
            let id = self.never_used.get();
            return ((id as usize) < BOARDS_PER_RANK).then(|| BoardId(self.never_used.replace(id + 1)));
        };
        let id = retired.remove(index).0;
        let board = self.board(self.me, id);
        board.counts.is_deserted.store(false, Relaxed);
        board.notices.iter().for_each(|notice| notice.step.store(0, Relaxed));
        Some(id)
    }

    pub fn retire(&self, id: BoardId, is_read: bool) {
        let mut retired = self.retired.borrow_mut();
        let place = retired.partition_point(|(other, _)| other.0 < id.0);
        retired.insert(place, (id, is_read));
    }

    /// Wakes `peer`, or the thread that stands in for it.
    #[inline]
    pub fn wake_one(&self, peer: Peer) {
        idle::wake(self.segment, self.segment.mailbox(peer));
    }

    /// Wakes those of `members` that sleep.
    pub fn wake(&self, members: impl Iterator<Item = Peer>) {
        if self.has_sleepers() {
            members.for_each(|member| self.wake_one(member));
        }
    }

    /// Whether a poster may have anyone to wake.
    #[inline]
    pub fn has_sleepers(&self) -> bool {
        self.segment.host().sleepers.load(Relaxed) != 0
    }
}
