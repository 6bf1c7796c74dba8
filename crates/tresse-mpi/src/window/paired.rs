//! Epochs between chosen origins and targets: post, start, complete and wait.
//!
//! An origin's last word to a target that serves its requests is one more request. It is obeyed after the others, so
//! the origin needs no flush, and does not wait for the target.

use super::server::{COMPLETED, POSTED, Request};
use super::synchronize::Ranks;
use super::{Flavor, Window};
use crate::{Group, OperationId, Result, Selector, error, require};
use smallvec::SmallVec;
use std::sync::atomic::{Ordering::SeqCst, fence};
use tresse_layout::Buffer;

/// The last words that a posted epoch waits for.
pub(super) struct Exposure {
    receives: SmallVec<[OperationId; 8]>,
    requests: usize,
}

impl Window {
    fn ranks_of(&self, group: &Group) -> Result<Ranks> {
        let mut ranks = Ranks::new();
        for peer in group.peers() {
            let rank = self.comm.group().rank_of(*peer);
            ranks.push(rank.ok_or_else(|| error!(GROUP, "the group has a member that the window lacks"))?);
        }
        ranks.sort_unstable();
        Ok(ranks)
    }

    /// Both ends find the same. Another job may be of a release that has no such request.
    fn ends_by_request(&self, rank: u32) -> bool {
        self.targets[rank as usize].control.is_none() && self.comm.mpi.peers.is_own(self.peer(rank))
    }

    fn signal(&self, rank: u32, tag: u32) -> Result<()> {
        self.comm.start_send(rank, tag, &Buffer::EMPTY, false)?.map(|send| self.comm.mpi.complete(send));
        Ok(())
    }

    fn expect_signal(&self, source: u32, tag: u32) -> Result<OperationId> {
        self.comm.start_receive(Selector { source, tag }, Buffer::EMPTY)
    }

    /// Unless it `is_checked`, the origins know by other means that it has been called.
    pub fn post(&self, group: &Group, is_checked: bool) -> Result<()> {
        require!(self.epochs.borrow().posted.is_none(), RMA_SYNC, "an epoch has been posted; call MPI_Win_wait first");
        let (ranks, mut exposure) = (self.ranks_of(group)?, Exposure { receives: SmallVec::new(), requests: 0 });
        for &rank in &ranks {
            match self.ends_by_request(rank) {
                true => exposure.requests += 1,
                false => exposure.receives.push(self.expect_signal(rank, COMPLETED)?),
            }
        }
        self.epochs.borrow_mut().posted = Some(exposure);
        ranks.iter().filter(|_| is_checked).try_for_each(|rank| self.signal(*rank, POSTED))?;
        self.comm.mpi.end_bursts();
        Ok(())
    }

    pub fn start(&self, group: &Group, is_checked: bool) -> Result<()> {
        self.require_no_access_epoch().and_then(|()| self.leave_fence())?;
        let ranks = self.ranks_of(group)?;
        for &rank in &ranks {
            if is_checked {
                self.comm.mpi.complete(self.expect_signal(rank, POSTED)?);
            }
            // A target that has posted again has done all that the last epoch asked.
            let state = &mut self.targets[rank as usize].state.borrow_mut();
            state.flushed = state.sent;
        }
        self.epochs.borrow_mut().started = Some(ranks);
        Ok(())
    }

    pub fn complete(&self) -> Result<()> {
        let ranks =
            self.epochs.borrow_mut().started.take().ok_or_else(|| error!(RMA_SYNC, "no epoch has been started"))?;
        // At a dynamic window only a flush tells whether the target had the memory.
        let needs_flush = |rank: &u32| {
            let state = self.targets[*rank as usize].state.borrow();
            let is_out_of_line = state.early_flush.is_some() || !state.remote.is_idle();
            is_out_of_line || self.flavor == Flavor::Dynamic || !self.ends_by_request(*rank)
        };
        let (flushed, others): (Ranks, Ranks) = ranks.iter().copied().partition(needs_flush);
        let mut result = self.settle(&flushed, None);
        if !others.is_empty() {
            self.timed(&others, || {
                others.iter().for_each(|rank| self.finish_locally(*rank));
                Ok(())
            })?;
        }
        fence(SeqCst);
        for &rank in &ranks {
            self.targets[rank as usize].state.borrow_mut().flushes_each = false;
            result = result.and(match self.ends_by_request(rank) {
                true => self.ask(rank, &Request::Complete, &Buffer::EMPTY).map(drop),
                false => self.signal(rank, COMPLETED),
            });
        }
        // What is held back for company, or for want of room, must not wait for the program's next call.
        if self.server.is_some() {
            self.comm.mpi.advance();
            self.comm.mpi.expect_absence();
        }
        result
    }

    /// Returns whether the posted epoch has ended.
    pub fn test(&self) -> Result<bool> {
        let (posted, completions) = (&mut self.epochs.borrow_mut().posted, &self.local.completions);
        let exposure = posted.as_mut().ok_or_else(|| error!(RMA_SYNC, "no epoch has been posted"))?;
        exposure.receives.retain(|receive| self.comm.mpi.take_outcome(*receive).is_none());
        let ended = posted.take_if(|it| it.receives.is_empty() && it.requests <= completions.get());
        Ok(ended.inspect(|it| completions.set(completions.get() - it.requests)).is_some())
    }
}
