//! Epochs: fences, post and start, and locks.

use super::Window;
use super::server::{COMPLETED, POSTED, Request};
use crate::{Collective, Group, OperationId, Result, Selector, error, require};
use std::sync::atomic::{Ordering::SeqCst, fence};
use tresse_layout::Buffer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    Shared,
    Exclusive,
    /// The program says that no other lock conflicts.
    Unchecked,
}

#[derive(Default)]
pub(super) struct Epochs {
    is_fenced: bool,
    /// Something has been accessed since the last fence.
    is_fence_used: bool,
    /// The targets of `MPI_Win_start`, in ascending order.
    started: Option<Vec<u32>>,
    /// After `MPI_Win_post`, the receives for its origins' last words.
    posted: Option<Vec<OperationId>>,
    locked_all: Option<LockKind>,
    locks: usize,
    flushes: u32,
}

impl Window {
    /// Checks that the target may be accessed. A lock on all targets is taken here, as each is first used.
    #[inline]
    pub(super) fn enter_epoch(&self, rank: u32) -> Result<()> {
        let (mut epochs, state) = (self.epochs.borrow_mut(), self.targets[rank as usize].state.borrow());
        if let Some(kind) = state.lock.or(epochs.locked_all) {
            let is_ready = state.holds_lock || kind == LockKind::Unchecked;
            drop((epochs, state));
            return if is_ready { Ok(()) } else { self.take_lock(rank, kind) };
        }
        if epochs.started.as_ref().is_none_or(|ranks| ranks.binary_search(&rank).is_err()) {
            require!(
                epochs.is_fenced,
                RMA_SYNC,
                "rank {rank} is accessed outside an epoch; fence, lock or start first"
            );
            epochs.is_fence_used = true;
        }
        Ok(())
    }

    #[inline(never)]
    fn take_lock(&self, rank: u32, kind: LockKind) -> Result<()> {
        let (target, is_exclusive, mpi) = (&self.targets[rank as usize], kind == LockKind::Exclusive, self.comm.mpi);
        match &target.control {
            Some(control) => mpi.wait_until(|| control.try_lock(is_exclusive).then_some(())),
            None => {
                let (answer, receive) = self.expect(rank, &Buffer::EMPTY)?;
                self.ask(rank, &Request::Lock { is_exclusive, answer }, &Buffer::EMPTY)?;
                mpi.complete(receive);
            }
        }
        if std::mem::replace(&mut target.state.borrow_mut().holds_lock, true) {
            // Another thread has taken the same shared lock meanwhile.
            return self.settle(&[rank], Some(is_exclusive));
        }
        Ok(())
    }

    /// Completes the accesses to some targets, here and there, and then gives up a lock on each if it `unlocks`.
    fn settle(&self, ranks: &[u32], unlocks_exclusive: Option<bool>) -> Result<()> {
        let mut answers = smallvec::SmallVec::<[_; 4]>::new();
        for &rank in ranks {
            let target = &self.targets[rank as usize];
            if let Some(control) = &target.control {
                unlocks_exclusive
                    .inspect(|is_exclusive| control.unlock(*is_exclusive))
                    .inspect(|_| self.comm.wake_neighbors());
                continue;
            }
            self.finish_remote(rank, true)?;
            // A get must have read its data before the lock is given up.
            unlocks_exclusive.inspect(|_| self.finish_locally(rank));
            if target.state.borrow().is_unflushed || unlocks_exclusive.is_some() {
                let (answer, receive) = self.expect(rank, &Buffer::EMPTY)?;
                self.ask(rank, &Request::Flush { unlocks_exclusive, answer }, &Buffer::EMPTY)?;
                answers.push((rank, receive));
                // With threads, another may flush meanwhile, and must then wait for an answer of its own.
                target.state.borrow_mut().is_unflushed &= self.comm.mpi.lock.is_needed();
            }
        }
        ranks
            .iter()
            .filter(|rank| self.targets[**rank as usize].control.is_none())
            .for_each(|rank| self.finish_locally(*rank));
        let mut result = Ok(());
        for (rank, receive) in answers {
            if self.comm.mpi.complete(receive).len > 0 {
                result = Err(error!(RMA_RANGE, "an access has named memory that rank {rank} has not attached"));
            }
        }
        result
    }

    /// Makes this rank's stores visible. Programs spin on this, so now and then it lets others get on.
    #[inline]
    pub fn sync(&self) {
        fence(SeqCst);
        let mut epochs = self.epochs.borrow_mut();
        epochs.flushes = epochs.flushes.wrapping_add(1);
        let is_due = self.server.is_some() || epochs.flushes.is_multiple_of(64);
        drop(epochs);
        if is_due {
            self.comm.mpi.poll();
        }
    }

    pub fn require_passive(&self, rank: Option<u32>) -> Result<()> {
        let epochs = self.epochs.borrow();
        let is_locked = rank.map_or(epochs.locks > 0, |rank| self.targets[rank as usize].state.borrow().lock.is_some());
        require!(is_locked || epochs.locked_all.is_some(), RMA_SYNC, "the call needs a lock, and none is held");
        Ok(())
    }

    /// Unless `at_target`, it only gives the program its buffers back.
    #[inline]
    pub fn flush(&self, rank: u32, at_target: bool) -> Result<()> {
        match self.targets[rank as usize].control {
            Some(_) => self.sync(),
            None if at_target => return self.settle(&[rank], None),
            None => self.finish_remote(rank, false).map(|()| self.finish_locally(rank))?,
        }
        Ok(())
    }

    pub fn flush_all(&self, at_target: bool) -> Result<()> {
        self.sync();
        if self.unflushed.borrow().is_empty() {
            return Ok(());
        }
        let mut ranks = self.unflushed.take();
        ranks.sort_unstable();
        ranks.dedup();
        self.unflushed.replace(ranks.clone());
        if !at_target {
            return ranks.into_iter().try_for_each(|rank| self.flush(rank, false));
        }
        let result = self.settle(&ranks, None);
        self.unflushed.borrow_mut().retain(|rank| self.targets[*rank as usize].state.borrow().needs_flush());
        result
    }

    fn require_no_access_epoch(&self) -> Result<()> {
        let epochs = self.epochs.borrow();
        require!(epochs.locked_all.is_none() && epochs.locks == 0, RMA_SYNC, "a lock is still held; unlock first");
        require!(epochs.started.is_none(), RMA_SYNC, "an epoch has been started; call MPI_Win_complete first");
        Ok(())
    }

    pub(super) fn require_no_epoch(&self) -> Result<()> {
        require!(self.epochs.borrow().posted.is_none(), RMA_SYNC, "an epoch has been posted; call MPI_Win_wait first");
        self.require_no_access_epoch()
    }

    fn leave_fence(&self) -> Result<()> {
        let mut epochs = self.epochs.borrow_mut();
        require!(!epochs.is_fence_used, RMA_SYNC, "accesses since the last fence need another fence first");
        epochs.is_fenced = false;
        Ok(())
    }

    pub fn fence(&self, opens: bool) -> Result<()> {
        self.require_no_epoch()?;
        let flushed = self.flush_all(true);
        self.comm.run(&Collective::Barrier)?;
        let mut epochs = self.epochs.borrow_mut();
        (epochs.is_fenced, epochs.is_fence_used) = (opens, false);
        flushed
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<u32>> {
        let ranks: Option<Vec<u32>> = group.peers().iter().map(|peer| self.comm.group().rank_of(*peer)).collect();
        let mut ranks = ranks.ok_or_else(|| error!(GROUP, "the group has a member that the window lacks"))?;
        ranks.sort_unstable();
        Ok(ranks)
    }

    fn signal(&self, ranks: &[u32], tag: u32) -> Result<()> {
        for rank in ranks {
            self.comm.start_send(*rank, tag, &Buffer::EMPTY, false)?.map(|send| self.comm.mpi.complete(send));
        }
        Ok(())
    }

    fn await_signals(&self, ranks: &[u32], tag: u32) -> Result<Vec<OperationId>> {
        ranks.iter().map(|rank| self.comm.start_receive(Selector { source: *rank, tag }, Buffer::EMPTY)).collect()
    }

    /// Unless it `is_checked`, the origins know by other means that it has been called.
    pub fn post(&self, group: &Group, is_checked: bool) -> Result<()> {
        require!(self.epochs.borrow().posted.is_none(), RMA_SYNC, "an epoch has been posted; call MPI_Win_wait first");
        let ranks = self.ranks_of(group)?;
        self.epochs.borrow_mut().posted = Some(self.await_signals(&ranks, COMPLETED)?);
        if is_checked { self.signal(&ranks, POSTED) } else { Ok(()) }
    }

    pub fn start(&self, group: &Group, is_checked: bool) -> Result<()> {
        self.require_no_access_epoch().and_then(|()| self.leave_fence())?;
        let ranks = self.ranks_of(group)?;
        let signals = self.await_signals(if is_checked { &ranks } else { &[] }, POSTED)?;
        signals.into_iter().for_each(|receive| _ = self.comm.mpi.complete(receive));
        self.epochs.borrow_mut().started = Some(ranks);
        Ok(())
    }

    pub fn complete(&self) -> Result<()> {
        let ranks =
            self.epochs.borrow_mut().started.take().ok_or_else(|| error!(RMA_SYNC, "no epoch has been started"))?;
        self.flush_all(true).and(self.signal(&ranks, COMPLETED))
    }

    /// Returns whether the posted epoch has ended.
    pub fn test(&self) -> Result<bool> {
        let posted = &mut self.epochs.borrow_mut().posted;
        let receives = posted.as_mut().ok_or_else(|| error!(RMA_SYNC, "no epoch has been posted"))?;
        receives.retain(|receive| self.comm.mpi.take_outcome(*receive).is_none());
        Ok(posted.take_if(|receives| receives.is_empty()).is_some())
    }

    pub fn lock(&self, rank: u32, kind: LockKind) -> Result<()> {
        let (state, epochs) = (&self.targets[rank as usize].state, self.epochs.borrow());
        require!(
            state.borrow().lock.is_none() && epochs.locked_all.is_none(),
            RMA_SYNC,
            "rank {rank} is locked already"
        );
        require!(epochs.started.is_none(), RMA_SYNC, "an epoch has been started; call MPI_Win_complete first");
        drop(epochs);
        self.leave_fence()?;
        self.epochs.borrow_mut().locks += 1;
        state.borrow_mut().lock = Some(kind);
        self.enter_epoch(rank)
    }

    pub fn unlock(&self, rank: u32) -> Result<()> {
        let mut state = self.targets[rank as usize].state.borrow_mut();
        let kind = state.lock.take().ok_or_else(|| error!(RMA_SYNC, "rank {rank} is not locked"))?;
        let is_held = std::mem::take(&mut state.holds_lock);
        drop(state);
        self.epochs.borrow_mut().locks -= 1;
        self.settle(&[rank], is_held.then_some(kind == LockKind::Exclusive)).inspect(|()| self.sync())
    }

    pub fn lock_all(&self, kind: LockKind) -> Result<()> {
        self.require_no_access_epoch().and_then(|()| self.leave_fence())?;
        self.epochs.borrow_mut().locked_all = Some(kind);
        // The program may load and store there with no further call.
        let mapped = (0..).zip(&self.targets).filter(|(_, target)| target.control.is_some());
        mapped.map(|(rank, _)| rank).try_for_each(|rank| self.enter_epoch(rank))
    }

    pub fn unlock_all(&self) -> Result<()> {
        self.epochs
            .borrow_mut()
            .locked_all
            .take()
            .ok_or_else(|| error!(RMA_SYNC, "MPI_Win_lock_all has not been called"))?;
        let held =
            (0..).zip(&self.targets).filter(|(_, target)| std::mem::take(&mut target.state.borrow_mut().holds_lock));
        self.settle(&held.map(|(rank, _)| rank).collect::<Vec<u32>>(), Some(false)).and(self.flush_all(true))
    }
}
