//! The one lock that makes a rank's state safe for threads, and costs nothing in a program that has none in MPI.

use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Lock {
    mutex: RawMutex,
    needed: AtomicBool,
}

/// Proof that this thread may touch the rank's state.
pub struct Held<'a> {
    locked: Option<&'a Lock>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Lock {
    pub const fn new() -> Self {
        Self { mutex: RawMutex::INIT, needed: AtomicBool::new(true) }
    }

    /// Stops locking.
    ///
    /// # Safety
    /// From now on no two threads may use what the lock guards at the same time.
    pub unsafe fn waive(&self) {
        self.needed.store(false, Relaxed);
    }

    #[inline]
    pub fn is_needed(&self) -> bool {
        self.needed.load(Relaxed)
    }

    #[inline]
    pub fn hold(&self) -> Held<'_> {
        Held { locked: self.is_needed().then(|| self.lock()), _stays_on_its_thread: PhantomData }
    }

    #[inline(never)]
    fn lock(&self) -> &Self {
        self.mutex.lock();
        self
    }

    #[inline(never)]
    fn unlock(&self) {
        // SAFETY: only a holder comes here: a `Held` as it ends, or `let_go` within one.
        unsafe { self.mutex.unlock() }
    }

    /// Lets other threads in during `pause`. The caller holds the lock, and has nothing borrowed from a `RefCell`.
    /// Waits and the program's own callbacks run so, which also lets a callback call MPI.
    #[inline]
    pub(crate) fn let_go<T>(&self, pause: impl FnOnce() -> T) -> T {
        if !self.is_needed() {
            return pause();
        }
        self.unlock();
        let result = pause();
        self.lock();
        result
    }
}

impl Default for Lock {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        self.locked.inspect(|lock| lock.unlock());
    }
}
