//! Small blocking collectives, done in place in shared memory: each rank posts once and reads the others' boards.
//!
//! That is one cache-line transfer deep, and where ranks share cores each needs to run only once. Every step here
//! ends on a rank only after all ranks have begun it, which is the rule that boards need.

use super::call::{check_fit, mismatch};
use super::{Collective, Pieces, Reduction};
use crate::{Mpi, Peer, Result};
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

/// The rank that adds up the post of `rank`, which is not 0.
fn leader_of(rank: usize) -> usize {
    let mut spans = std::iter::successors(Some(FAN_IN), |span| Some(span * FAN_IN));
    spans.find(|span| !rank.is_multiple_of(*span)).map_or(0, |span| rank - rank % span)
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
            Collective::Barrier => self.try_all_reduce(&Buffer::EMPTY, &Buffer::EMPTY, None),
            Collective::AllReduce { send, receive, reduction: Reduction::Builtin { kernel, .. } } => {
                self.try_all_reduce(send, receive, Some(*kernel))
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
        board.read(step).unwrap_or_else(|| self.wait_for(board, step))
    }

    #[inline(never)]
    fn wait_for(&self, board: &'static Board, step: u64) -> &'static [u8] {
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

    /// With no kernel, it is a barrier.
    #[inline(always)]
    pub fn try_all_reduce(&self, send: &Buffer, receive: &Buffer, kernel: Option<Kernel>) -> Option<Result<()>> {
        let (size, len) = (self.members.len(), send.len());
        if len > BOARD_CAPACITY || len * size.min(FAN_IN) > MOST_READ {
            return None;
        }
        self.step.set(self.step.get() + 1);
        Some(match size <= FAN_IN {
            true if len <= 64 => self.all_reduce(send, receive, kernel, &mut [0; 64][..len]),
            _ => self.all_reduce_more(send.clone(), receive.clone(), kernel),
        })
    }

    #[inline(never)]
    fn all_reduce_more(&self, send: Buffer, receive: Buffer, kernel: Option<Kernel>) -> Result<()> {
        let total = &mut [0; BOARD_CAPACITY][..send.len()];
        let algorithm = if self.members.len() <= FAN_IN { Self::all_reduce } else { Self::all_reduce_by_tree };
        algorithm(self, &send, &receive, kernel, total)
    }

    /// This rank's own part is not read back from its board, whose line a reader may have taken away.
    #[inline(always)]
    fn all_reduce(&self, send: &Buffer, receive: &Buffer, kernel: Option<Kernel>, total: &mut [u8]) -> Result<()> {
        let (len, mut result) = (total.len(), Ok(()));
        self.post(
            len,
            #[inline(always)]
            |notice| send.read(0, notice),
        );
        let own = send.address().map(|_| send);
        for member in 0..self.members.len() {
            if let Some(own) = own.filter(|_| member == self.rank) {
                match kernel {
                    Some(_) if member == 0 => own.read(0, total),
                    Some(kernel) => kernel.accumulate_buffer(total, own),
                    None => {}
                }
                continue;
            }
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
    fn all_reduce_by_tree(
        &self,
        send: &Buffer,
        receive: &Buffer,
        kernel: Option<Kernel>,
        total: &mut [u8],
    ) -> Result<()> {
        let (size, len, mut result) = (self.members.len(), send.len(), Ok(()));
        send.read(0, total);
        let mut fitting = |notice: &'static [u8]| {
            if notice.len() != len {
                result = Err(mismatch(notice.len(), len));
            }
            (notice.len() == len).then_some(notice)
        };
        let spans = std::iter::successors(Some(1), |span| Some(span * FAN_IN));
        for span in spans.take_while(|span| *span < size && self.rank.is_multiple_of(span * FAN_IN)) {
            for child in (self.rank + span..size.min(self.rank + span * FAN_IN)).step_by(span) {
                fitting(self.read(child)).zip(kernel).inspect(|(notice, kernel)| kernel.accumulate(total, notice));
            }
        }
        self.members[self.rank].1.post(self.step.get(), len, |notice| notice.copy_from_slice(total));
        // If each post woke every rank, the work would grow with the square of their number.
        let readers = match self.rank {
            0 => &self.members[..],
            rank => std::slice::from_ref(&self.members[leader_of(rank)]),
        };
        self.mpi.boards.wake(readers.iter().map(|(peer, _)| *peer));
        fitting(self.read(0)).inspect(|notice| receive.write(0, notice));
        result
    }
}
