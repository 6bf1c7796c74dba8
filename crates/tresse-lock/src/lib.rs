//! The lock that makes a rank's state safe for threads, and costs next to nothing in a program that has none in MPI.
//!
//! Such a program only stores where it is and loads one flag. The library's own threads pay for both sides: they set
//! that flag, have the kernel put a barrier in every other thread (membarrier(2)), and then look where the program is.
//!
//! A program that may have threads there, but has none yet, can have one thread *favoured*. That one enters in the same
//! way, until the first other thread comes and ends the favour for good.

use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;
use rustix::thread::{MembarrierCommand, membarrier};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::*, compiler_fence};
use std::{cell::RefCell, marker::PhantomData};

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
    /// [`this_thread`] of the favoured one, or 0. It changes only under the mutex.
    favoured: AtomicUsize,
    /// There is no second favour, since a thread that had the first may still write `presence`.
    has_favoured: AtomicBool,
    /// The program's thread that is in has come by the mutex.
    is_mutex_taken: AtomicBool,
}

/// A number other than 0 that no other living thread has.
#[inline(always)]
pub fn this_thread() -> usize {
    let pointer: usize;
    // SAFETY: it only reads the thread pointer. A thread-local variable would cost a call in a shared library.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(pure, readonly, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
    }
    pointer
}

/// A value that a [`Lock`] guards.
pub struct Guarded<T> {
    lock: Lock,
    value: RefCell<T>,
}

// SAFETY: the value is reached only with the lock held, and nothing can waive this lock.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub const fn new(value: T) -> Self {
        Self { lock: Lock::new(), value: RefCell::new(value) }
    }

    pub fn favour_this_thread(&self) {
        self.lock.favour_this_thread();
    }

    /// `work` must not come here again.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        self.lock.take(true);
        let _held = Held { lock: &self.lock, is_locked: true, _stays_on_its_thread: PhantomData };
        work(&mut self.value.borrow_mut())
    }
}

/// Proof that this thread may touch the rank's state.
pub struct Held<'a> {
    lock: &'a Lock,
    is_locked: bool,
    _stays_on_its_thread: PhantomData<*const ()>,
}

/// What a helper found the program doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Found {
    /// It has called MPI since the last visit.
    Active,
    Away,
    Napping,
}

impl Lock {
    pub const fn new() -> Self {
        let (presence, has_guest) = (AtomicU8::new(presence::OUTSIDE), AtomicBool::new(false));
        let (favoured, has_favoured) = (AtomicUsize::new(0), AtomicBool::new(false));
        let (needed, is_mutex_taken) = (AtomicBool::new(true), AtomicBool::new(false));
        Self { mutex: RawMutex::INIT, needed, presence, has_guest, favoured, has_favoured, is_mutex_taken }
    }

    /// Spares this thread the mutex until another wants it. The caller does not hold the lock.
    pub fn favour_this_thread(&self) {
        if self.is_needed() && !self.has_favoured.swap(true, Relaxed) && Self::prepare_for_visits() {
            self.take_mutex();
            self.favoured.store(this_thread(), Relaxed);
            self.leave(true, presence::OUTSIDE);
        }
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
        if is_locked {
            if !self.enter_by_favour() {
                self.take_mutex();
            }
        } else if !self.announce() {
            self.wait_for_guest();
        }
    }

    #[inline(always)]
    fn enter_by_favour(&self) -> bool {
        let favoured = self.favoured.load(Relaxed);
        if favoured != this_thread() {
            return false;
        }
        if self.announce() && self.favoured.load(Acquire) == favoured {
            return true;
        }
        // Whoever ends the favour waits for this, with the mutex held.
        self.presence.store(presence::OUTSIDE, Release);
        false
    }

    #[inline(never)]
    fn take_mutex(&self) {
        self.mutex.lock();
        let favoured = self.favoured.load(Relaxed);
        if favoured != 0 && favoured != this_thread() {
            self.end_favour();
        }
        self.is_mutex_taken.store(true, Relaxed);
    }

    #[cold]
    fn end_favour(&self) {
        self.favoured.store(0, SeqCst);
        // A child of fork has lost the registration, and may make it anew.
        let barrier = || membarrier(MembarrierCommand::PrivateExpedited).is_ok();
        assert!(barrier() || Self::prepare_for_visits() && barrier(), "the kernel has allowed membarrier before");
        while self.presence.load(Acquire) == presence::INSIDE {
            std::thread::yield_now();
        }
    }

    #[inline(never)]
    fn wait_for_guest(&self) {
        self.mutex.lock();
        self.unlock();
    }

    #[inline(always)]
    fn leave(&self, is_locked: bool, presence: u8) {
        let unlocks = is_locked && self.is_mutex_taken.load(Relaxed);
        self.presence.store(presence, Release);
        if unlocks {
            self.is_mutex_taken.store(false, Relaxed);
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
    pub fn let_go<T>(&self, is_nap: bool, pause: impl FnOnce() -> T) -> T {
        let is_locked = self.is_needed();
        self.leave(is_locked, if is_nap { presence::NAPPING } else { presence::OUTSIDE });
        let result = pause();
        self.take(is_locked);
        result
    }

    /// Lets the program's other threads in, if it has any in MPI.
    #[inline]
    pub fn give_way(&self, pause: impl FnOnce()) {
        if self.is_needed() { self.let_go(false, pause) } else { pause() }
    }

    /// Returns whether helpers can visit a lock that is waived. The first call may take milliseconds.
    pub fn prepare_for_visits() -> bool {
        membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
    }

    /// For a helper: does `work` with the lock held, unless the program is in MPI.
    pub fn visit<T>(&self, work: impl FnOnce(Found) -> T) -> Option<T> {
        if self.presence.load(Relaxed) == presence::INSIDE || !self.mutex.try_lock() {
            return None;
        }
        self.has_guest.store(true, SeqCst);
        let is_excluded = self.is_needed() && self.favoured.load(Relaxed) == 0;
        let is_safe = is_excluded || membarrier(MembarrierCommand::PrivateExpedited).is_ok();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_favoured_thread_a_newcomer_and_a_helper_exclude_each_other() {
        for _ in 0..200 {
            let (lock, count, visits) = (Lock::new(), AtomicUsize::new(0), AtomicUsize::new(0));
            let add = || count.store(count.load(Relaxed) + 1, Relaxed);
            let work = || {
                for _ in 0..2000 {
                    let _held = lock.hold();
                    add();
                    lock.give_way(std::hint::spin_loop);
                    add();
                }
            };
            lock.favour_this_thread();
            std::thread::scope(|scope| {
                scope.spawn(|| visits.store((0..50).filter_map(|_| lock.visit(|_| add())).count(), Relaxed));
                scope.spawn(work);
                work();
            });
            assert_eq!((count.into_inner(), lock.favoured.into_inner()), (8000 + visits.into_inner(), 0));
        }
    }
}
