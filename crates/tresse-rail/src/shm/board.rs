//! Boards: places where a rank posts a little data for all members of a group to read in place.
//!
//! Each member of a group has a board with two notices, used in turn. A member posts for step `n + 2` only after it
//! has seen proof that all reached step `n + 1`, and so have finished reading step `n`. Keeping to that is the duty of
//! the algorithm; if it does not, data is wrong but memory stays safe, as any bytes are valid.

use super::idle;
use super::segment::{Apart, BOARDS_PER_RANK, Segment};
use crate::Peer;
use std::cell::{Cell, RefCell, UnsafeCell};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

pub const BOARD_CAPACITY: usize = 4096 - 128 - 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoardId(pub u32);

#[repr(C)]
pub struct Board {
    /// How many members will never read this board again.
    departed: Apart<AtomicU32>,
    notices: [Notice; 2],
}

#[repr(C, align(128))]
struct Notice {
    step: AtomicU64,
    len: AtomicU64,
    data: UnsafeCell<[u8; BOARD_CAPACITY]>,
}

impl Board {
    /// Posts `len` bytes for `step`, which counts from 1. Only the board's owner may.
    #[inline]
    pub fn post(&self, step: u64, len: usize, fill: impl FnOnce(&mut [u8])) {
        let notice = &self.notices[step as usize % 2];
        // SAFETY: by the rule above, nobody reads this notice now.
        fill(unsafe { &mut (&mut *notice.data.get())[..len] });
        notice.len.store(len as u64, Relaxed);
        notice.step.store(step, Release);
    }

    /// What was posted for `step`, if it has been.
    #[inline]
    pub fn read(&self, step: u64) -> Option<&[u8]> {
        let notice = &self.notices[step as usize % 2];
        // SAFETY: by the rule above, the owner leaves this notice alone until the reader has taken its next step.
        (notice.step.load(Acquire) == step)
            .then(|| unsafe { &(&*notice.data.get())[..notice.len.load(Relaxed) as usize] })
    }

    /// Says that this member is done with the board for good.
    pub fn depart(&self) {
        self.departed.fetch_add(1, Release);
    }
}

/// A rank's own boards, and the way to those of others.
pub struct Boards {
    segment: Segment,
    me: Peer,
    never_used: Cell<u32>,
    /// Boards given back, each with the number of members that must depart before it is used again.
    retired: RefCell<Vec<(BoardId, u32)>>,
}

impl Boards {
    pub(super) fn new(segment: Segment, me: Peer) -> Self {
        Self { segment, me, never_used: Cell::new(0), retired: RefCell::default() }
    }

    pub fn board(&self, owner: Peer, id: BoardId) -> &'static Board {
        self.segment.board(owner, id.0 as usize)
    }

    /// A blank board, unless all are in use.
    pub fn acquire(&self) -> Option<BoardId> {
        let mut retired = self.retired.borrow_mut();
        let deserted = |(id, members): &(BoardId, u32)| self.board(self.me, *id).departed.load(Acquire) == *members;
        let Some(index) = retired.iter().position(deserted) else {
            let id = self.never_used.get();
            return ((id as usize) < BOARDS_PER_RANK).then(|| BoardId(self.never_used.replace(id + 1)));
        };
        let id = retired.swap_remove(index).0;
        let board = self.board(self.me, id);
        board.departed.store(0, Relaxed);
        board.notices.iter().for_each(|notice| notice.step.store(0, Relaxed));
        Some(id)
    }

    pub fn retire(&self, id: BoardId, members: u32) {
        self.retired.borrow_mut().push((id, members));
    }

    /// Wakes those of `members` that sleep. A poster calls it after each post.
    #[inline]
    pub fn wake(&self, members: impl Iterator<Item = Peer>) {
        if self.segment.host().sleepers.load(Relaxed) != 0 {
            members.for_each(|member| idle::wake(self.segment, self.segment.mailbox(member)));
        }
    }
}
