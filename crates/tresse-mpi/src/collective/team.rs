//! Small blocking collectives, done in place in shared memory: each rank posts once and reads the others' boards.
//!
//! That is one cache-line transfer deep, and where ranks share cores each needs to run only once. Every step here
//! ends on a rank only after all ranks have begun it, which is the rule that boards need.

use super::call::{check_fit, mismatch};
use super::{Collective, Pieces, Reduction};
use crate::{Mpi, Peer, Result};
use smallvec::SmallVec;
use std::cell::Cell;
use tresse_layout::{Buffer, Kernel};
use tresse_rail::shm::{BOARD_CAPACITY, Board, BoardId};

/// In a reduction, no rank reads more boards than this at one level.
const FAN_IN: usize = 32;
/// Where every rank would read more bytes than this in a reduction, a tree or slices do better.
const MOST_READ: usize = 32 << 10;

pub(crate) struct Team {
    mpi: &'static Mpi,
    rank: usize,
    members: Box<[(Peer, &'static Board)]>,
    step: Cell<u64>,
}

impl Team {
    pub fn new(mpi: &'static Mpi, rank: u32, members: impl Iterator<Item = (Peer, BoardId)>) -> Self {
        let members = members.map(|(peer, board)| (peer, mpi.boards.board(peer, board))).collect();
        Self { mpi, rank: rank as usize, members, step: Cell::new(0) }
    }

    /// Leaves for good, and returns how many members there were.
    pub fn depart(self) -> u32 {
        self.members.iter().for_each(|(_, board)| board.depart());
        self.members.len() as u32
    }

    /// `None` if the collective is not one for boards. All members decide alike.
    #[inline(always)]
    pub fn run(&self, collective: &Collective) -> Option<Result<()>> {
        match collective {
            Collective::Barrier => Some(self.all_reduce(&Buffer::EMPTY, &Buffer::EMPTY, None)),
            Collective::AllReduce { send, receive, reduction: Reduction::Builtin { kernel, .. } }
                if send.len() <= BOARD_CAPACITY && send.len() * self.members.len().min(FAN_IN) <= MOST_READ =>
            {
                Some(self.all_reduce(send, receive, Some(*kernel)))
            }
            Collective::AllGather { send, receive: Pieces::Regular { whole, each } } if *each <= BOARD_CAPACITY => {
                let mine = send.clone().unwrap_or_else(|| whole.slice(self.rank * each, *each));
                Some(self.share(&mine, *each, whole, *each, 0))
            }
            Collective::AllToAll { send, receive: Pieces::Regular { whole, each } }
                if whole.len() <= BOARD_CAPACITY =>
            {
                let mine = if let Some(Pieces::Regular { whole, .. }) = send { whole } else { whole };
                Some(self.share(mine, whole.len(), whole, *each, self.rank * each))
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn post(&self, len: usize, fill: impl FnOnce(&mut [u8])) {
        self.members[self.rank].1.post(self.step.get(), len, fill);
        self.mpi.boards.wake(self.members.iter().map(|(peer, _)| *peer));
    }

    #[inline(always)]
    fn read(&self, member: usize) -> &'static [u8] {
        let (board, step) = (self.members[member].1, self.step.get());
        self.mpi.wait_until(|| board.read(step))
    }

    pub fn gather_records(&self, mine: &[u8], all: &mut Vec<u8>) {
        self.step.set(self.step.get() + 1);
        self.post(mine.len(), |notice| notice.copy_from_slice(mine));
        (0..self.members.len()).for_each(|member| all.extend(self.read(member)));
    }

    /// Posts `mine`, which should be `len` bytes, and fills `whole` with `each` bytes from `offset` of every notice.
    fn share(&self, mine: &Buffer, len: usize, whole: &Buffer, each: usize, offset: usize) -> Result<()> {
        self.step.set(self.step.get() + 1);
        self.post(mine.len().min(len), |notice| mine.read(0, notice));
        let mut result = check_fit(mine.len(), len);
        for member in 0..self.members.len() {
            let notice = self.read(member);
            result = result.and(check_fit(notice.len(), len));
            let piece = notice.get(offset..).unwrap_or_default();
            whole.write(member * each, &piece[..piece.len().min(each)]);
        }
        result
    }

    #[inline(always)]
    fn all_reduce(&self, send: &Buffer, receive: &Buffer, kernel: Option<Kernel>) -> Result<()> {
        self.step.set(self.step.get() + 1);
        let (size, len) = (self.members.len(), send.len());
        if size > FAN_IN {
            return self.all_reduce_by_tree(send, receive, kernel);
        }
        self.post(len, |notice| send.read(0, notice));
        let (mut small, mut large);
        let total: &mut [u8] = if len <= 64 {
            small = [0; 64];
            &mut small[..len]
        } else {
            large = [0; BOARD_CAPACITY];
            &mut large[..len]
        };
        let mut result = Ok(());
        for member in 0..size {
            match (self.read(member), kernel) {
                (notice, _) if notice.len() != len => result = Err(mismatch(notice.len(), len)),
                (notice, Some(_)) if member == 0 => tresse_layout::copy_short(notice, total),
                (notice, Some(kernel)) => kernel.accumulate(total, notice),
                (_, None) => {}
            }
        }
        receive.write(0, total);
        result
    }

    /// Each rank adds up the ranges that it leads and posts that; all then read the post of rank 0.
    #[inline(never)]
    fn all_reduce_by_tree(&self, send: &Buffer, receive: &Buffer, kernel: Option<Kernel>) -> Result<()> {
        let (size, len) = (self.members.len(), send.len());
        let (mut total, mut result) = (SmallVec::<[u8; 64]>::from_elem(0, len), Ok(()));
        send.read(0, &mut total);
        let mut fitting = |notice: &'static [u8]| {
            if notice.len() != len {
                result = Err(mismatch(notice.len(), len));
            }
            (notice.len() == len).then_some(notice)
        };
        let spans = std::iter::successors(Some(1), |span| Some(span * FAN_IN));
        for span in spans.take_while(|span| *span < size && self.rank.is_multiple_of(span * FAN_IN)) {
            for child in (self.rank + span..size.min(self.rank + span * FAN_IN)).step_by(span) {
                fitting(self.read(child)).zip(kernel).inspect(|(notice, kernel)| kernel.accumulate(&mut total, notice));
            }
        }
        self.post(len, |notice| notice.copy_from_slice(&total));
        fitting(self.read(0)).inspect(|notice| receive.write(0, notice));
        result
    }
}
