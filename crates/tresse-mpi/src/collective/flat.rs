//! Short blocking collectives of a few ranks on one host, as plain sends and receives with no task around them.
//!
//! The messages are the very ones that the `async` algorithms pass at these sizes, so each rank chooses for itself. Those of
//! an allreduce and a scan are not, but there all ranks have the same length, and so choose alike.

use super::call::{COLLECTIVE_LANE, check_fit, copy_what_fits, start_send};
use super::{Collective, Pieces, Reduction, Root, Team};
use crate::{Comm, Error, OperationId, Result, Selector};
use smallvec::SmallVec;
use tresse_engine::{Destination, EAGER_LIMIT};
use tresse_layout::Buffer;

/// Up to this many ranks, the trees have one level and the exchanges are direct.
pub(super) const FEW_RANKS: usize = 8;
/// A longer message takes several frames, and is better received beside the others than after them, if there are others.
const LONGEST: usize = tresse_rail::shm::FRAME_CAPACITY - 1;

pub(super) struct Flat<'a> {
    comm: &'a Comm,
    team: &'a Team,
    targets: &'a [Destination],
    rank: usize,
    tag: u32,
    sends: SmallVec<[OperationId; 4]>,
    /// It must not stop the algorithm, because other ranks wait.
    fault: Option<Error>,
}

impl<'a> Flat<'a> {
    /// `None`, with nothing done, if the collective is not one of these. The ranks must be few and share a host.
    #[inline(always)]
    pub fn run(
        comm: &'a Comm,
        team: &'a Team,
        targets: &'a [Destination],
        collective: &Collective,
    ) -> Option<Result<()>> {
        use Collective::*;
        let (rank, size) = (comm.rank() as usize, targets.len());
        let is_short = |buffer: &Buffer| buffer.len() <= LONGEST;
        let longest_moved = if size == 2 { EAGER_LIMIT } else { LONGEST };
        let are_short = |pieces: &Pieces| pieces.longest() <= longest_moved;
        let begin =
            || Self { comm, team, targets, rank, tag: comm.take_tag(collective), sends: SmallVec::new(), fault: None };
        Some(match collective {
            Broadcast { data, root: Root::Rank(root) } if data.len() <= longest_moved => {
                begin().with(|flat| match *root as usize {
                    root if root == rank => flat.send_to_all(|_| data.clone()),
                    root => flat.receive_broadcast(root, data),
                })
            }
            Gather { send: Some(mine), receive: None, root: Root::Rank(root) } => {
                begin().with(|flat| flat.send(*root as usize, mine))
            }
            Gather { send, receive: Some(all), .. } if are_short(all) => {
                begin().with(|flat| flat.receive_from_all(send.as_ref(), all))
            }
            Scatter { send: None, receive: Some(mine), root: Root::Rank(root) } => {
                begin().with(|flat| flat.receive(*root as usize, mine))
            }
            Scatter { send: Some(all), receive, .. } => begin().with(|flat| {
                flat.send_to_all(|to| all.get(to))?;
                receive.iter().for_each(|mine| flat.note(copy_what_fits(&all.get(rank), mine)));
                Ok(())
            }),
            AllGather { send, receive } if are_short(receive) => begin().with(|flat| {
                flat.send_to_all(|_| send.clone().unwrap_or_else(|| receive.get(rank)))?;
                flat.receive_from_all(send.as_ref(), receive)
            }),
            AllToAll { send: Some(send), receive } if are_short(receive) => begin().with(|flat| {
                flat.send_to_all(|to| send.get(to))?;
                flat.receive_from_all(Some(&send.get(rank)), receive)
            }),
            Reduce { send, receive, reduction, root: Root::Rank(root) } if is_short(send) => {
                begin().with(|flat| match *root as usize {
                    root if root == rank => flat.fold(size, send, receive, reduction),
                    root => flat.send(root, send),
                })
            }
            ReduceScatter { send, receive, lens, reduction } if send.len() <= LONGEST * size && is_short(receive) => {
                let slice = |rank: usize| send.slice(lens[..rank].iter().sum(), lens[rank]);
                begin().with(|flat| {
                    flat.send_to_all(slice)?;
                    flat.fold(size, &slice(rank), receive, reduction)
                })
            }
            AllReduce { send, receive, reduction } if send.len() <= LONGEST / size => begin().with(|flat| {
                flat.send_to_all(|_| send.clone())?;
                flat.fold(size, send, receive, reduction)
            }),
            Scan { send, receive, reduction, inclusive } if send.len() <= LONGEST / size => begin().with(|flat| {
                (rank + 1..size).try_for_each(|to| flat.send(to, send))?;
                match rank + usize::from(*inclusive) {
                    0 => Ok(()),
                    ranks => flat.fold(ranks, send, receive, reduction),
                }
            }),
            _ => return None,
        })
    }

    #[inline(always)]
    fn with(mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let result = work(&mut self);
        self.complete_sends();
        result.and(self.fault.map_or(Ok(()), |fault| Err(fault.in_context(self.comm.context()))))
    }

    #[inline(always)]
    fn complete_sends(&mut self) {
        while let Some(send) = self.sends.pop() {
            self.comm.mpi.complete(send);
        }
    }

    #[inline(always)]
    fn note(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.fault = Some(error);
        }
    }

    #[inline(always)]
    fn others(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (self.rank + 1..self.targets.len()).chain(0..self.rank)
    }

    fn send(&mut self, to: usize, data: &Buffer) -> Result<()> {
        if !data.is_empty()
            && let Some(send) = start_send(self.comm.mpi, self.targets[to], COLLECTIVE_LANE, self.tag, data, false)?
        {
            self.sends.push(send);
        }
        Ok(())
    }

    /// Returns the receive, unless it has ended already.
    #[inline(always)]
    fn start_receive(&self, from: usize, into: &Buffer) -> Result<Option<OperationId>> {
        let (mpi, context) = (self.comm.mpi, self.comm.context().lane(COLLECTIVE_LANE));
        let selector = Selector { source: mpi.peers.label(self.targets[from].peer), tag: self.tag };
        let has_come = into.is_empty() || mpi.intercept(context, selector, into).is_some();
        Ok(if has_come { None } else { Some(mpi.engine().receive(context, selector, into.clone())?) })
    }

    fn receive(&mut self, from: usize, into: &Buffer) -> Result<()> {
        if let Some(receive) = self.start_receive(from, into)? {
            let outcome = self.comm.mpi.complete(receive);
            self.note(check_fit(outcome.len, outcome.room));
        }
        Ok(())
    }

    fn receive_broadcast(&mut self, root: usize, into: &Buffer) -> Result<()> {
        let (mpi, team) = (self.comm.mpi, self.team);
        let Some(receive) = self.start_receive(root, into)? else { return Ok(()) };
        let result = match team.wait_unless_staged(root, self.tag, || mpi.take_outcome(receive)) {
            Some(outcome) => check_fit(outcome.len, outcome.room),
            None => {
                mpi.abandon(receive);
                team.broadcast(into, root, self.tag)
            }
        };
        self.note(result);
        Ok(())
    }

    #[inline(always)]
    fn send_to_all(&mut self, piece: impl Fn(usize) -> Buffer) -> Result<()> {
        self.others().try_for_each(|to| self.send(to, &piece(to)))
    }

    #[inline(always)]
    fn receive_from_all(&mut self, own: Option<&Buffer>, all: &Pieces) -> Result<()> {
        own.into_iter().for_each(|own| self.note(copy_what_fits(own, &all.get(self.rank))));
        self.others().rev().try_for_each(|from| self.receive(from, &all.get(from)))
    }

    /// Reduces the operands of the first `ranks`, in their order. This rank's is `own`.
    fn fold(&mut self, ranks: usize, own: &Buffer, result: &Buffer, reduction: &Reduction) -> Result<()> {
        let room = self.comm.working_space()?;
        let halves = [0, LONGEST + 1].map(|start| room.slice(start, own.len()));
        let [mut total, mut next] = halves.each_ref();
        for from in 0..ranks {
            if from == self.rank {
                next.copy_from(own)
            } else {
                self.receive(from, next)?
            }
            if from > 0 {
                // A program's own function leaves its result in the second operand.
                reduction.combine(next, total, next)?;
            }
            (total, next) = (next, total);
        }
        // In place, the result would overwrite what a send has yet to take.
        self.complete_sends();
        result.copy_from(total);
        Ok(())
    }
}
