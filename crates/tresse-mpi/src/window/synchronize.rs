//! Epochs of fences and of locks, and the flushes that end their accesses.

use super::control::Claim;
use super::origin::TargetState;
use super::paired::Exposure;
use super::server::Request;
use super::{Flavor, Window};
use crate::{Collective, Result, error, require};
use smallvec::SmallVec;
use std::sync::atomic::{Ordering::SeqCst, fence};
use tresse_layout::Buffer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    Shared,
    Exclusive,
    /// The program says that no other lock conflicts.
    Unchecked,
}

/// A rank gives way to others once in this many flushes, by whether each takes a round of progress.
const SERVING_FLUSHES: u32 = 16;
const QUIET_FLUSHES: u32 = 64;

pub(super) type Ranks = SmallVec<[u32; 8]>;

#[derive(Default)]
pub(super) struct Epochs {
    is_fenced: bool,
    /// Something has been accessed since the last fence.
    is_fence_used: bool,
    /// The targets of `MPI_Win_start`, in ascending order.
    pub started: Option<Ranks>,
    pub posted: Option<Exposure>,
    locked_all: Option<LockKind>,
    locks: usize,
    flushes: u32,
}

impl Window {
    /// Whether the target may be accessed now. If that is by a fence, the access is noted.
    #[inline(always)]
    pub(super) fn is_open_to(&self, rank: u32) -> bool {
        let (mut epochs, state) = (self.epochs.borrow_mut(), self.targets[rank as usize].state.borrow());
        if let Some(kind) = state.lock.or(epochs.locked_all) {
            return state.holds_lock || kind == LockKind::Unchecked;
        }
        let is_started = epochs.started.as_ref().is_some_and(|ranks| ranks.binary_search(&rank).is_ok());
        epochs.is_fence_used |= !is_started && epochs.is_fenced;
        is_started || epochs.is_fenced
    }

    /// Checks that the target may be accessed. A lock on all targets is taken here, as each is first used.
    #[inline]
    pub(super) fn enter_epoch(&self, rank: u32) -> Result<()> {
        if self.is_open_to(rank) { Ok(()) } else { self.take_lock(rank) }
    }

    #[inline(never)]
    fn take_lock(&self, rank: u32) -> Result<()> {
        let (target, mpi) = (&self.targets[rank as usize], self.comm.mpi);
        let kind = target.state.borrow().lock.or(self.epochs.borrow().locked_all);
        require!(kind.is_some(), RMA_SYNC, "rank {rank} is accessed outside an epoch; fence, lock or start first");
        let is_exclusive = kind == Some(LockKind::Exclusive);
        let mut claim = Claim::new(is_exclusive);
        match target.locks() {
            Some(control) => mpi.wait_until(|| control.try_lock(&mut claim).then_some(())),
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
    pub(super) fn settle(&self, ranks: &[u32], unlocks_exclusive: Option<bool>) -> Result<()> {
        let is_busy = |rank: &u32| {
            let target = &self.targets[*rank as usize];
            target.state.borrow().needs_flush() || (unlocks_exclusive.is_some() && target.locks().is_none())
        };
        let ask = || self.ask_to_settle(ranks, unlocks_exclusive);
        let result = if ranks.iter().any(is_busy) { self.timed(ranks, ask) } else { Ok(()) };
        for &rank in ranks {
            if let Some((control, is_exclusive)) = self.targets[rank as usize].locks().zip(unlocks_exclusive) {
                control.unlock(is_exclusive);
                self.comm.wake_neighbors();
                // Its server may have other hosts waiting for the lock.
                if self.comm.team().is_none() && self.server.is_some() {
                    self.comm.mpi.boards.wake_one(self.peer(rank));
                }
            }
        }
        result
    }

    /// Learns from a wait for some targets whether neighbours are at hand.
    #[inline]
    pub(super) fn timed(&self, ranks: &[u32], wait: impl FnOnce() -> Result<()>) -> Result<()> {
        let (deadline, result) = (self.local.absence.deadline(), wait());
        if ranks.iter().all(|rank| self.targets[*rank as usize].neighbor.is_some()) {
            self.local.absence.note_answer(deadline);
        }
        self.local.absence.note_flush();
        result
    }

    /// The part of [`Window::settle`] that takes messages.
    fn ask_to_settle(&self, ranks: &[u32], unlocks_exclusive: Option<bool>) -> Result<()> {
        let mut answers = SmallVec::<[_; 4]>::new();
        for &rank in ranks {
            let target = &self.targets[rank as usize];
            let unlocks_exclusive = unlocks_exclusive.filter(|_| target.locks().is_none());
            self.finish_remote(rank, true)?;
            // A get must have read its data before the lock is given up. At a dynamic window it may also have failed.
            let is_dynamic = self.flavor == Flavor::Dynamic;
            let is_due = |state: &TargetState| match unlocks_exclusive {
                Some(_) => state.reads_late || is_dynamic,
                None => is_dynamic && state.is_flushed(),
            };
            if is_due(&target.state.borrow()) {
                self.finish_locally(rank);
            }
            let mut state = target.state.borrow_mut();
            let (sent, mut flushed) = (state.sent, state.flushed);
            if flushed < sent {
                state.flushes_each = flushed + 1 == sent && unlocks_exclusive.is_none();
            }
            if let Some(receive) = state.early_flush.take() {
                flushed += 1;
                answers.push((rank, flushed, receive));
            }
            drop(state);
            if flushed < sent || unlocks_exclusive.is_some() {
                let (answer, receive) = self.expect(rank, &Buffer::EMPTY)?;
                self.ask(rank, &Request::Flush { unlocks_exclusive, answer }, &Buffer::EMPTY)?;
                answers.push((rank, sent, receive));
            }
        }
        ranks.iter().for_each(|rank| self.finish_locally(*rank));
        let mut result = Ok(());
        for (rank, sent, receive) in answers {
            if self.comm.mpi.complete(receive).len > 0 {
                result = Err(error!(RMA_RANGE, "an access has named memory that rank {rank} has not attached"));
            }
            // Another thread may have sent and flushed more meanwhile.
            let state = &mut self.targets[rank as usize].state.borrow_mut();
            state.flushed = state.flushed.max(sent);
        }
        result
    }

    /// Makes this rank's stores visible. Programs spin on this, so it serves others, and now and then gives way to them.
    #[inline]
    pub fn sync(&self) {
        fence(SeqCst);
        self.local.absence.note_flush();
        let mut epochs = self.epochs.borrow_mut();
        epochs.flushes = epochs.flushes.wrapping_add(1);
        let flushes = epochs.flushes;
        drop(epochs);
        if flushes.is_multiple_of(if self.server.is_some() { SERVING_FLUSHES } else { QUIET_FLUSHES }) {
            self.comm.mpi.poll();
        } else if self.server.is_some() {
            self.comm.mpi.advance();
        }
    }

    pub fn require_passive(&self, rank: Option<u32>) -> Result<()> {
        let epochs = self.epochs.borrow();
        let is_locked = rank.map_or(epochs.locks > 0, |rank| self.targets[rank as usize].state.borrow().lock.is_some());
        require!(is_locked || epochs.locked_all.is_some(), RMA_SYNC, "the call needs a lock, and none is held");
        Ok(())
    }

    /// Flushes a target, if that is in order and takes no more than a fence.
    #[inline(always)]
    pub fn try_flush(&self, rank: u32) -> bool {
        let (Some(target), mut epochs) = (self.targets.get(rank as usize), self.epochs.borrow_mut()) else {
            return false;
        };
        let (is_locked, flushes) =
            (target.state.borrow().lock.or(epochs.locked_all).is_some(), epochs.flushes.wrapping_add(1));
        let is_quiet = is_locked && self.server.is_none() && !flushes.is_multiple_of(QUIET_FLUSHES);
        if is_quiet {
            epochs.flushes = flushes;
            fence(SeqCst);
        }
        is_quiet
    }

    /// Unless `at_target`, it only gives the program its buffers back.
    #[inline]
    pub fn flush(&self, rank: u32, at_target: bool) -> Result<()> {
        let target = &self.targets[rank as usize];
        if target.control.is_some() || (target.neighbor.is_some() && !target.state.borrow().needs_flush()) {
            self.sync();
            return Ok(());
        }
        self.timed(&[rank], || match at_target {
            true => self.ask_to_settle(&[rank], None),
            false => self.finish_remote(rank, false).map(|()| self.finish_locally(rank)),
        })
    }

    pub fn flush_all(&self, at_target: bool) -> Result<()> {
        let result = if self.unflushed.borrow().is_empty() { Ok(()) } else { self.flush_unflushed(at_target) };
        self.sync();
        result
    }

    fn flush_unflushed(&self, at_target: bool) -> Result<()> {
        let ranks = Ranks::from_slice(&self.unflushed.borrow());
        if !at_target {
            return ranks.into_iter().try_for_each(|rank| self.flush(rank, false));
        }
        let result = self.settle(&ranks, None);
        self.unflushed.borrow_mut().retain(|rank| {
            let mut state = self.targets[*rank as usize].state.borrow_mut();
            state.is_listed = state.needs_flush();
            state.is_listed
        });
        result
    }

    pub(super) fn require_no_access_epoch(&self) -> Result<()> {
        let epochs = self.epochs.borrow();
        require!(epochs.locked_all.is_none() && epochs.locks == 0, RMA_SYNC, "a lock is still held; unlock first");
        require!(epochs.started.is_none(), RMA_SYNC, "an epoch has been started; call MPI_Win_complete first");
        Ok(())
    }

    pub(super) fn require_no_epoch(&self) -> Result<()> {
        require!(self.epochs.borrow().posted.is_none(), RMA_SYNC, "an epoch has been posted; call MPI_Win_wait first");
        self.require_no_access_epoch()
    }

    pub(super) fn leave_fence(&self) -> Result<()> {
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
        self.settle(&held.map(|(rank, _)| rank).collect::<Ranks>(), Some(false)).and(self.flush_all(true))
    }
}
