//! The lock that makes a rank's state safe for threads, and costs next to nothing while only one of them takes it.
//!
//! That thread is *favoured*: it only stores where it is, and checks that it still has the favour. Whoever else comes pays
//! for both sides. It withdraws the favour, has the kernel put a barrier in every other thread (membarrier(2)), and then looks
//! where the favoured one is. A helper of the library's gives the favour back. Another thread of the program ends it for good.

mod barrier;

use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;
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
    presence: AtomicU8,
    /// [`this_thread`] of the favoured one, or 0. It changes only under the mutex.
    favoured: AtomicUsize,
    /// There is no second favour, since a thread that had the first may still write `presence`.
    has_favoured: AtomicBool,
    /// The program's thread that is in has come by the mutex.
    is_mutex_taken: AtomicBool,
    expects_threads: AtomicBool,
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

// SAFETY: the value is reached only with the lock held.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub const fn new(value: T) -> Self {
        Self { lock: Lock::new(), value: RefCell::new(value) }
    }

    pub fn favour_this_thread(&self) {
        self.with(|_| self.lock.favour_this_thread());
    }

    /// `work` must not come here again.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _held = self.lock.hold();
        work(&mut self.value.borrow_mut())
    }
}

/// Proof that this thread may touch the rank's state.
pub struct Held<'a> {
    lock: &'a Lock,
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
        Self {
            mutex: RawMutex::INIT,
            presence: AtomicU8::new(presence::OUTSIDE),
            favoured: AtomicUsize::new(0),
            has_favoured: AtomicBool::new(false),
            is_mutex_taken: AtomicBool::new(false),
            expects_threads: AtomicBool::new(true),
        }
    }

    /// Spares this thread the mutex until another wants it, if the kernel allows. The caller holds the lock.
    pub fn favour_this_thread(&self) {
        if !self.has_favoured.swap(true, Relaxed) && barrier::is_available() {
            self.favoured.store(this_thread(), Relaxed);
        }
    }

    /// Notes the program's word that only the favoured thread will come, until another does. The caller holds the lock.
    pub fn expect_one_thread(&self) {
        self.expects_threads.store(self.favoured.load(Relaxed) == 0, Relaxed);
    }

    /// Undoes that. The caller holds the lock.
    pub fn expect_threads(&self) {
        self.expects_threads.store(true, Relaxed);
    }

    /// Whether two threads of the program may be in calls at once.
    #[inline]
    pub fn expects_threads(&self) -> bool {
        self.expects_threads.load(Relaxed)
    }

    /// For the holder.
    #[inline(always)]
    pub fn is_held_by_favour(&self) -> bool {
        !self.is_mutex_taken.load(Relaxed)
    }

    #[inline(always)]
    pub fn hold(&self) -> Held<'_> {
        self.take();
        Held { lock: self, _stays_on_its_thread: PhantomData }
    }

    /// `None` unless this thread is favoured and no helper is in.
    #[inline(always)]
    pub fn hold_by_favour(&self) -> Option<Held<'_>> {
        self.enter_by_favour().then(|| Held { lock: self, _stays_on_its_thread: PhantomData })
    }

    #[inline(always)]
    fn take(&self) {
        if !self.enter_by_favour() {
            self.enter_by_mutex();
        }
    }

    #[inline(always)]
    fn enter_by_favour(&self) -> bool {
        let caller = this_thread();
        if self.favoured.load(Relaxed) != caller {
            std::hint::cold_path();
            return false;
        }
        self.presence.store(presence::INSIDE, Relaxed);
        compiler_fence(SeqCst);
        if self.favoured.load(Acquire) != caller {
            std::hint::cold_path();
            // Whoever ends the favour waits for this, with the mutex held.
            self.presence.store(presence::OUTSIDE, Release);
            return false;
        }
        true
    }

    #[inline(never)]
    fn enter_by_mutex(&self) {
        self.mutex.lock();
        match self.favoured.load(Relaxed) {
            0 => {}
            favoured if favoured == this_thread() => {
                // It has only waited for a helper.
                self.presence.store(presence::INSIDE, Relaxed);
                return self.unlock();
            }
            _ => self.end_favour(),
        }
        self.is_mutex_taken.store(true, Relaxed);
    }

    #[cold]
    fn end_favour(&self) {
        self.favoured.store(0, SeqCst);
        if !barrier::in_all_threads() {
            // A filter on system calls has come since. No store stays unseen for this long.
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        while self.presence.load(Acquire) == presence::INSIDE {
            std::thread::yield_now();
        }
        self.expects_threads.store(true, Relaxed);
    }

    #[inline(always)]
    fn leave(&self, presence: u8) {
        let unlocks = self.is_mutex_taken.load(Relaxed);
        self.presence.store(presence, Release);
        if unlocks {
            std::hint::cold_path();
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
        self.leave(if is_nap { presence::NAPPING } else { presence::OUTSIDE });
        let result = pause();
        self.take();
        result
    }

    /// Lets the program's other threads in, if it has any in MPI.
    #[inline]
    pub fn give_way(&self, pause: impl FnOnce()) {
        let is_alone = self.favoured.load(Relaxed) != 0 && self.is_held_by_favour();
        if is_alone { pause() } else { self.let_go(false, pause) }
    }

    /// For a helper that has just started. It may take milliseconds, which its first visit would make the program wait.
    pub fn prepare_for_visits() {
        barrier::register();
    }

    /// For a helper: does `work` with the lock held, unless the program is in MPI.
    pub fn visit<T>(&self, work: impl FnOnce(Found) -> T) -> Option<T> {
        if self.presence.load(Relaxed) == presence::INSIDE || !self.mutex.try_lock() {
            return None;
        }
        let favoured = self.favoured.swap(0, SeqCst);
        let is_safe = favoured == 0 || barrier::in_all_threads();
        let found = match self.presence.compare_exchange(presence::OUTSIDE, presence::AWAY, AcqRel, Acquire) {
            Ok(_) => Some(Found::Active),
            Err(presence::AWAY) => Some(Found::Away),
            Err(presence::NAPPING) => Some(Found::Napping),
            Err(_) => None,
        };
        let result = found.filter(|_| is_safe).map(work);
        self.favoured.store(favoured, Release);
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
        self.lock.leave(presence::OUTSIDE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_lock(lock: &Lock, work: impl FnOnce(&Lock)) {
        let _held = lock.hold();
        work(lock);
    }

    #[test]
    fn a_newcomer_gets_in_while_the_favoured_thread_waits_for_it_whatever_was_promised() {
        let (lock, has_come) = (Lock::new(), AtomicBool::new(false));
        with_lock(&lock, |lock| (lock.favour_this_thread(), lock.expect_one_thread()).1);
        assert!(!lock.expects_threads());
        let held = lock.hold_by_favour().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| assert!(lock.hold_by_favour().is_none()));
            scope.spawn(|| with_lock(&lock, |_| has_come.store(true, Relaxed)));
            while !has_come.load(Relaxed) {
                lock.give_way(std::thread::yield_now);
            }
        });
        drop(held);
        assert!(lock.expects_threads() && lock.hold_by_favour().is_none() && !lock.mutex.is_locked());
    }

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
            with_lock(&lock, Lock::favour_this_thread);
            std::thread::scope(|scope| {
                scope.spawn(|| visits.store((0..50).filter_map(|_| lock.visit(|_| add())).count(), Relaxed));
                scope.spawn(work);
                work();
            });
            assert_eq!((count.into_inner(), lock.favoured.into_inner()), (8000 + visits.into_inner(), 0));
        }
    }
}
