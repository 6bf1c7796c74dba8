//! Blocking collectives, done in place in shared memory. In a small one each rank posts once and reads the others' boards.
//!
//! That is one cache-line transfer deep, and where ranks share cores each needs to run only once. A rank begins
//! a step only after all ranks have begun the last, which is the rule that boards need.

mod broadcast;
mod staged;
mod tree;

use super::call::{check_fit, mismatch};
use super::{Collective, Pieces, Reduction, flat::FEW_RANKS};
use crate::{Comm, Mpi, Peer, Result};
use std::cell::Cell;
use std::sync::atomic::{Ordering::SeqCst, fence};
use tresse_layout::{Buffer, Kernel};
use tresse_rail::shm::{BOARD_CAPACITY, Board, BoardId, Notice, Stage};

/// Where every rank would read more boards than this, or in a reduction more bytes, a tree does better.
const MOST_BOARDS_READ: usize = 32;
const MOST_BYTES_READ: usize = 32 << 10;
/// With a program's own operation there is no such tree, and more goes as messages.
const MOST_BYTES_FOLDED: usize = 8 << 10;
/// Longer data is quicker by shuttles, whose lines the reader does not touch before they are written.
const LONGEST_BETWEEN_TWO: usize = 512;

/// Which notices of a step a sleeper can go on with. It is woken only when they are there.
#[derive(Clone, Copy)]
enum Awaited {
    Any,
    All,
    /// Only the first member waits, for those of all the others.
    AllByFirst,
}

pub(crate) struct Team {
    mpi: &'static Mpi,
    rank: usize,
    members: Box<[(Peer, &'static Board)]>,
    /// One for each member, or none.
    stages: Box<[Stage]>,
    is_crowded: bool,
    step: Cell<u64>,
    /// This rank has left that step without seeing that all have begun it.
    is_ahead: Cell<bool>,
    /// The most that is worth posting.
    longest: usize,
}

impl Team {
    pub fn new(mpi: &'static Mpi, rank: u32, members: impl Iterator<Item = (Peer, BoardId)> + Clone) -> Self {
        let stages: Option<Box<[_]>> = members.clone().map(|(peer, board)| mpi.boards.stage(peer, board)).collect();
        let stages = stages.filter(|stages| stages.len() >= staged::FEWEST_MEMBERS).unwrap_or_default();
        let members: Box<[_]> = members.map(|(peer, board)| (peer, mpi.boards.board(peer, board))).collect();
        let longest = if members.len() == 2 { LONGEST_BETWEEN_TWO } else { BOARD_CAPACITY };
        let (is_crowded, (step, is_ahead)) = (mpi.sleeper.is_crowded(), Default::default());
        Self { mpi, rank: rank as usize, members, stages, is_crowded, step, is_ahead, longest }
    }

    /// Leaves for good.
    pub fn depart(self) {
        Board::depart(self.members.iter().map(|(_, board)| *board));
    }

    /// `None` if the collective is not one for boards or stages. All members decide alike.
    #[inline(always)]
    pub fn run(&self, comm: &Comm, collective: &Collective) -> Option<Result<()>> {
        self.run_on_boards(comm, collective)
            .or_else(|| (!self.stages.is_empty()).then(|| self.run_on_stages(comm, collective))?)
    }

    #[inline(always)]
    fn run_on_boards(&self, comm: &Comm, collective: &Collective) -> Option<Result<()>> {
        match collective {
            Collective::Barrier => self.barrier(),
            Collective::AllReduce { send, receive, reduction: Reduction::Builtin { kernel, .. } } => {
                self.try_all_reduce(send, receive, Some(*kernel))
            }
            Collective::AllReduce { send, receive, reduction } => {
                self.try_gather_and_fold(comm, send, receive, reduction)
            }
            Collective::ReduceScatter { send, receive, lens, reduction: Reduction::Builtin { kernel, .. } }
                if self.members.len() > FEW_RANKS && send.len() <= BOARD_CAPACITY =>
            {
                self.begin_step();
                Some(self.reduce_by_tree(send, Some(*kernel), receive, lens[..self.rank].iter().sum()))
            }
            Collective::AllGather { send, receive } if self.members.len() > MOST_BOARDS_READ => {
                let longest = receive.longest();
                (longest <= BOARD_CAPACITY).then(|| self.all_gather_by_tree(send.as_ref(), receive, longest))
            }
            Collective::AllGather { send, receive: Pieces::Regular { whole, each } } if *each <= self.longest => {
                let mine = send.clone().unwrap_or_else(|| whole.slice(self.rank * each, *each));
                Some(self.share(&mine, *each, whole, *each, 0))
            }
            Collective::AllToAll { send, receive: Pieces::Regular { whole, each } } if whole.len() <= self.longest => {
                let mine = if let Some(Pieces::Regular { whole, .. }) = send { whole } else { whole };
                Some(self.share(mine, whole.len(), whole, *each, self.rank * each))
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn begin_step(&self) {
        if self.is_ahead.get() {
            self.let_others_catch_up();
        }
        self.step.set(self.step.get() + 1);
    }

    #[cold]
    fn let_others_catch_up(&self) {
        (0..self.members.len()).for_each(|member| _ = self.read(member));
        self.is_ahead.set(false);
    }

    /// Where a member posts in this step. A pair swaps the two notices of one board, so that each overwrites the line that it
    /// has just fetched. Neither can then read its own.
    #[inline(always)]
    fn notice_of(&self, member: usize) -> &'static Notice {
        match *self.members {
            [(_, board), _] => board.notice(self.step.get() + member as u64),
            _ => self.members[member].1.notice(self.step.get()),
        }
    }

    /// For a step in which every member needs every notice.
    #[inline(always)]
    fn post(&self, len: usize, fill: impl FnOnce(&mut [u8])) {
        self.post_as(0, len, fill, Awaited::All);
    }

    #[inline(always)]
    fn post_as(&self, label: u32, len: usize, fill: impl FnOnce(&mut [u8]), awaited: Awaited) {
        let notice = self.notice_of(self.rank);
        notice.draft_as(label, len, fill);
        notice.publish(self.step.get());
        self.wake(awaited);
    }

    #[inline(always)]
    fn wake(&self, awaited: Awaited) {
        if self.mpi.boards.has_sleepers() {
            self.wake_sleepers(awaited);
        }
    }

    #[cold]
    fn wake_sleepers(&self, awaited: Awaited) {
        let size = self.members.len();
        let (woken, mut posters) = match awaited {
            Awaited::Any => (&self.members[..], 0..0),
            Awaited::All => (&self.members[..], 0..size),
            Awaited::AllByFirst => (&self.members[..1], 1..size),
        };
        // Of two that post last, one must see the other's notice.
        fence(SeqCst);
        if posters.all(|member| member == self.rank || self.notice_of(member).read(self.step.get()).is_some()) {
            self.mpi.boards.wake(woken.iter().map(|(peer, _)| *peer));
        }
    }

    #[inline(always)]
    fn read(&self, member: usize) -> &'static [u8] {
        let (notice, step) = (self.notice_of(member), self.step.get());
        notice.read(step).unwrap_or_else(|| self.wait_for(notice, step))
    }

    #[inline(never)]
    fn wait_for(&self, notice: &'static Notice, step: u64) -> &'static [u8] {
        self.mpi.wait_until(|| notice.read(step))
    }

    /// One record, all of a length, from each member.
    pub fn gather_records(&self, mine: &[u8]) -> Result<Vec<u8>> {
        self.begin_step();
        let (size, fill) = (self.members.len(), |notice: &mut [u8]| notice.copy_from_slice(mine));
        let mut all = Vec::with_capacity(size * mine.len());
        if size > MOST_BOARDS_READ {
            self.gather_by_tree(mine.len(), fill, |_, run| all.extend(run))?;
        } else {
            self.post(mine.len(), fill);
            (0..size).for_each(|member| all.extend(if member == self.rank { mine } else { self.read(member) }));
        }
        Ok(all)
    }

    /// Posts `mine`, which should be `len` bytes, and fills `whole` with `each` bytes from `offset` of every notice.
    fn share(&self, mine: &Buffer, len: usize, whole: &Buffer, each: usize, offset: usize) -> Result<()> {
        self.begin_step();
        self.post(mine.len().min(len), |notice| mine.read(0, notice));
        let mut result = check_fit(mine.len(), len);
        // A reader may have taken away the lines of this rank's own board.
        let own = mine.part(offset, each);
        whole.slice(self.rank * each, own.len()).copy_from(&own);
        for member in (0..self.members.len()).filter(|member| *member != self.rank) {
            let notice = self.read(member);
            result = result.and(check_fit(notice.len(), len));
            let piece = notice.get(offset..).unwrap_or_default();
            whole.write(member * each, &piece[..piece.len().min(each)]);
        }
        result
    }

    /// The pieces, which may differ in length, are at most `longest` bytes.
    fn all_gather_by_tree(&self, send: Option<&Buffer>, receive: &Pieces, longest: usize) -> Result<()> {
        self.begin_step();
        let place = receive.get(self.rank);
        let mine = send.unwrap_or(&place);
        let fill = |record: &mut [u8]| mine.read(0, &mut record[..mine.len().min(place.len())]);
        let gathered = self.gather_by_tree(longest, fill, |ranks, run| match receive {
            Pieces::Regular { whole, .. } => whole.write(ranks.start * longest, run),
            _ => {
                let pieces = ranks.map(|rank| receive.get(rank));
                pieces.zip(run.chunks(longest)).for_each(|(piece, record)| piece.write(0, &record[..piece.len()]))
            }
        });
        check_fit(mine.len(), place.len()).and(gathered)
    }

    #[inline(always)]
    pub fn barrier(&self) -> Option<Result<()>> {
        if self.is_crowded && self.members.len() <= MOST_BOARDS_READ {
            self.meet_at_first();
            return Some(Ok(()));
        }
        self.try_all_reduce(&Buffer::EMPTY, &Buffer::EMPTY, None)
    }

    /// A barrier that the first rank leaves first. It is the likeliest to have something for the others next, and where
    /// ranks take turns on a core, one that left before it would only have to wait again.
    #[inline(never)]
    fn meet_at_first(&self) {
        self.begin_step();
        if self.rank == 0 {
            (1..self.members.len()).for_each(|member| _ = self.read(member));
        }
        self.post_as(0, 0, |_| (), if self.rank == 0 { Awaited::Any } else { Awaited::AllByFirst });
        if self.rank != 0 {
            self.read(0);
        }
    }

    /// With no kernel, it is a barrier.
    #[inline(always)]
    pub fn try_all_reduce(&self, send: &Buffer, receive: &Buffer, kernel: Option<Kernel>) -> Option<Result<()>> {
        let len = send.len();
        if len > self.longest {
            return None;
        }
        self.begin_step();
        Some(match self.members.len() <= MOST_BOARDS_READ {
            true if len <= 64 => {
                let (own, total) = (&mut [0; 64][..len], &mut [0; 64][..len]);
                send.read(0, own);
                let result = self.all_reduce(own, kernel, total);
                receive.write(0, total);
                result
            }
            _ => self.all_reduce_more(send.clone(), receive.clone(), kernel),
        })
    }

    #[inline(never)]
    fn all_reduce_more(&self, send: Buffer, receive: Buffer, kernel: Option<Kernel>) -> Result<()> {
        let (size, len) = (self.members.len(), send.len());
        if size > MOST_BOARDS_READ || size * len > MOST_BYTES_READ {
            return self.reduce_by_tree(&send, kernel, &receive, 0);
        }
        let total = &mut [0; BOARD_CAPACITY][..len];
        let result = send.with_bytes(|own| self.all_reduce(own, kernel, total));
        receive.write(0, total);
        result
    }

    /// An allreduce by a program's own operation. That may write to its operands, so it gets copies.
    #[inline(never)]
    fn try_gather_and_fold(
        &self,
        comm: &Comm,
        send: &Buffer,
        receive: &Buffer,
        reduction: &Reduction,
    ) -> Option<Result<()>> {
        let (size, len) = (self.members.len(), send.len());
        ((3..=MOST_BOARDS_READ).contains(&size) && len <= self.longest && size * len <= MOST_BYTES_FOLDED).then(|| {
            let all = comm.working_space()?;
            self.share(send, len, all, len, 0)?;
            let operand = |member: usize| all.slice(member * len, len);
            (1..size)
                .try_for_each(|member| reduction.combine(&operand(member), &operand(member - 1), &operand(member)))?;
            receive.copy_from(&operand(size - 1));
            Ok(())
        })
    }

    /// This rank's own part is not read back from its notice, whose line a reader may have taken away.
    #[inline(always)]
    fn all_reduce(&self, own: &[u8], kernel: Option<Kernel>, total: &mut [u8]) -> Result<()> {
        let (len, mut result) = (total.len(), Ok(()));
        self.post(
            len,
            #[inline(always)]
            |notice| tresse_layout::copy_short(own, notice),
        );
        for member in 0..self.members.len() {
            match (if member == self.rank { own } else { self.read(member) }, kernel) {
                (notice, _) if notice.len() != len => result = Err(mismatch(notice.len(), len)),
                (notice, Some(_)) if member == 0 => tresse_layout::copy_short(notice, total),
                (notice, Some(kernel)) => kernel.accumulate(total, notice),
                (_, None) => {}
            }
        }
        result
    }
}
