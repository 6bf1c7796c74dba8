//! The one lock that makes a rank's state safe for threads, and costs next to nothing in a program that has none in MPI.
//!
//! Such a program only stores where it is and loads one flag. The library's own threads pay for both sides: they set
//! that flag, have the kernel put a barrier in every other thread (membarrier(2)), and then look where the program is.

use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;
use rustix::thread::{MembarrierCommand, membarrier};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::*, compiler_fence};

/// Where the program is.
mod presence {
    pub const OUTSIDE: u8 = 0;
    pub const INSIDE: u8 = 1;
    /// Outside, as it was when a helper last looked.
    pub const AWAY: u8 = 2;
    /// Asleep in a wait.
    pub const NAPPING: u8 = 3;
}

pub struct Lock {
    mutex: RawMutex,
    needed: AtomicBool,
    presence: AtomicU8,
    has_guest: AtomicBool,
}

/// Proof that this thread may touch the rank's state.
pub struct Held<'a> {
    lock: &'a Lock,
    is_locked: bool,
    _stays_on_its_thread: PhantomData<*const ()>,
}

/// What a helper found the program doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Found {
    /// It has called MPI since the last visit.
    Active,
    Away,
    Napping,
}

impl Lock {
    pub const fn new() -> Self {
        let (presence, has_guest) = (AtomicU8::new(presence::OUTSIDE), AtomicBool::new(false));
        Self { mutex: RawMutex::INIT, needed: AtomicBool::new(true), presence, has_guest }
    }

    /// Stops the program's threads from locking.
    ///
    /// # Safety
    /// From now on no two of them may use what the lock guards at the same time. The caller holds the lock.
    pub unsafe fn waive(&self) {
        self.needed.store(false, Relaxed);
    }

    /// Undoes [`Lock::waive`]. For the program's one thread, while it does not hold the lock.
    pub fn restore(&self) {
        self.needed.store(true, SeqCst);
    }

    #[inline]
    pub fn is_needed(&self) -> bool {
        self.needed.load(Relaxed)
    }

    #[inline]
    pub fn hold(&self) -> Held<'_> {
        let is_locked = self.is_needed();
        self.take(is_locked);
        Held { lock: self, is_locked, _stays_on_its_thread: PhantomData }
    }

    /// For a lock that is waived. `None` if a helper is in; [`Lock::hold`] must then follow.
    #[inline(always)]
    pub fn try_hold_waived(&self) -> Option<Held<'_>> {
        self.announce().then(|| Held { lock: self, is_locked: false, _stays_on_its_thread: PhantomData })
    }

    /// Returns whether no helper is in.
    #[inline(always)]
    fn announce(&self) -> bool {
        self.presence.store(presence::INSIDE, Relaxed);
        compiler_fence(SeqCst);
        !self.has_guest.load(Acquire)
    }

    #[inline(always)]
    fn take(&self, is_locked: bool) {
        if is_locked || !self.announce() {
            self.wait_for_mutex(is_locked);
        }
    }

    #[inline(never)]
    fn wait_for_mutex(&self, keep: bool) {
        self.mutex.lock();
        if !keep {
            self.unlock();
        }
    }

    #[inline(always)]
    fn leave(&self, is_locked: bool, presence: u8) {
        self.presence.store(presence, Release);
        if is_locked {
            self.unlock();
        }
    }

    #[inline(never)]
    fn unlock(&self) {
        // SAFETY: only a thread that has locked it comes here.
        unsafe { self.mutex.unlock() }
    }

    /// Lets other threads in during `pause`. The caller holds the lock, and has nothing borrowed from a `RefCell`.
    /// Naps and the program's own callbacks run so, which also lets a callback call MPI.
    #[inline]
    pub(crate) fn let_go<T>(&self, is_nap: bool, pause: impl FnOnce() -> T) -> T {
        let is_locked = self.is_needed();
        self.leave(is_locked, if is_nap { presence::NAPPING } else { presence::OUTSIDE });
        let result = pause();
        self.take(is_locked);
        result
    }

    /// Lets the program's other threads in, if it has any in MPI.
    #[inline]
    pub(crate) fn give_way(&self, pause: impl FnOnce()) {
        if self.is_needed() { self.let_go(false, pause) } else { pause() }
    }

    /// Returns whether helpers can visit a lock that is waived. The first call may take milliseconds.
    pub(crate) fn prepare_for_visits() -> bool {
        membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
    }

    /// For a helper: does `work` with the lock held, unless the program is in MPI.
    pub(crate) fn visit<T>(&self, work: impl FnOnce(Found) -> T) -> Option<T> {
        if self.presence.load(Relaxed) == presence::INSIDE || !self.mutex.try_lock() {
            return None;
        }
        self.has_guest.store(true, SeqCst);
        let is_safe = self.is_needed() || membarrier(MembarrierCommand::PrivateExpedited).is_ok();
        let found = match self.presence.compare_exchange(presence::OUTSIDE, presence::AWAY, AcqRel, Acquire) {
            Ok(_) => Some(Found::Active),
            Err(presence::AWAY) => Some(Found::Away),
            Err(presence::NAPPING) => Some(Found::Napping),
            Err(_) => None,
        };
        let result = found.filter(|_| is_safe).map(work);
        self.has_guest.store(false, Release);
        self.unlock();
        result
    }
}

impl Default for Lock {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.leave(self.is_locked, presence::OUTSIDE);
    }
}
