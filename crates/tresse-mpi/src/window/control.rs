//! The locks of a rank's part of a window. They lie in memory that its neighbours share, if it has any.

use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::time::{Duration, Instant};
use tresse_rail::shm::Region;

/// Each lock has lines of its own.
pub(super) const CONTROL_BYTES: usize = 256;
const HOLDERS: usize = 0;
/// Whether someone waits to hold it alone.
const WANTED: usize = 4;
const UPDATING: usize = 128;

const EXCLUSIVE: u32 = 1 << 31;
/// Shared locks that overlap would keep an exclusive one out for ever, so new ones wait for it. Only this long, since
/// a holder may be waiting for them.
const DEFERENCE: Duration = Duration::from_millis(2);

/// The lock of `MPI_Win_lock`, and the one that makes updates atomic.
#[derive(Clone)]
pub(super) struct Control {
    region: Rc<Region>,
    offset: usize,
}

/// One wait for a lock.
pub(super) struct Claim {
    is_exclusive: bool,
    deferring_since: Option<Instant>,
}

impl Claim {
    pub fn new(is_exclusive: bool) -> Self {
        Self { is_exclusive, deferring_since: None }
    }
}

impl Control {
    pub fn new(region: Rc<Region>, offset: usize) -> Self {
        Self { region, offset }
    }

    #[inline]
    fn word(&self, which: usize) -> &AtomicU32 {
        self.region.word(self.offset + which)
    }

    /// For memory that is used again, before anyone else knows of it.
    pub fn clear(&self) {
        [HOLDERS, WANTED, UPDATING].into_iter().for_each(|which| self.word(which).store(0, Relaxed));
    }

    pub fn try_lock(&self, claim: &mut Claim) -> bool {
        let (holders, wanted) = (self.word(HOLDERS), self.word(WANTED));
        let is_wanted = wanted.load(Relaxed) != 0;
        if claim.is_exclusive {
            let is_taken = holders.fetch_update(Acquire, Relaxed, |count| (count == 0).then_some(EXCLUSIVE)).is_ok();
            if is_taken == is_wanted {
                wanted.store((!is_taken).into(), Relaxed);
            }
            return is_taken;
        }
        let defers = is_wanted && claim.deferring_since.get_or_insert_with(Instant::now).elapsed() < DEFERENCE;
        !defers && holders.fetch_update(Acquire, Relaxed, |count| (count < EXCLUSIVE).then(|| count + 1)).is_ok()
    }

    pub fn unlock(&self, is_exclusive: bool) {
        self.word(HOLDERS).fetch_sub(if is_exclusive { EXCLUSIVE } else { 1 }, SeqCst);
    }

    /// Runs an update with no other beside it.
    #[inline]
    pub fn atomically<T>(&self, update: impl FnOnce() -> T) -> T {
        let word = self.word(UPDATING);
        while word.swap(1, Acquire) != 0 {
            let mut spins = 0..200;
            while word.load(Relaxed) != 0 {
                if spins.next().is_some() { std::hint::spin_loop() } else { std::thread::yield_now() }
            }
        }
        let done = update();
        word.store(0, Release);
        done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_shared_lock_gives_way_to_an_exclusive_one_but_not_for_ever() {
        let control = Control::new(Rc::new(Region::private(CONTROL_BYTES).unwrap()), 0);
        let ahead = Instant::now() + Duration::from_secs(3600);
        let (mut writer, mut late) = (Claim::new(true), Claim { is_exclusive: false, deferring_since: Some(ahead) });
        assert!(control.try_lock(&mut Claim::new(false)));
        assert!(!control.try_lock(&mut writer));
        assert!(!control.try_lock(&mut late));

        late.deferring_since = Some(Instant::now() - DEFERENCE);
        assert!(control.try_lock(&mut late));
        (0..2).for_each(|_| control.unlock(false));
        assert!(control.try_lock(&mut writer));
        assert!(!control.try_lock(&mut late));

        control.unlock(true);
        assert!(control.try_lock(&mut Claim::new(false)));
    }
}
