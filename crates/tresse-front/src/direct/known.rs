//! Remembers the target's handles, so that one that the program has made is as quick as a predefined one.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const SLOTS: usize = 1 << 13;

/// A translation holds for ever, even of a freed handle, so a slot is written once and read with no lock. A handle whose
/// slot another has taken is translated anew each time.
///
/// An empty slot has the key 0, which is looked up only in the first. Unless it is added at the start, 0 stays 0.
pub(super) struct Known<const FACTOR: u32> {
    keys: [AtomicUsize; SLOTS],
    targets: [AtomicUsize; SLOTS],
}

impl<const FACTOR: u32> Known<FACTOR> {
    pub const fn empty() -> Self {
        Self { keys: [const { AtomicUsize::new(0) }; _], targets: [const { AtomicUsize::new(0) }; _] }
    }

    #[inline(always)]
    fn slot(own: usize) -> usize {
        ((own as u32).wrapping_mul(FACTOR) >> (u32::BITS - SLOTS.ilog2())) as usize
    }

    #[inline(always)]
    pub fn get(&self, own: usize) -> Option<usize> {
        let slot = Self::slot(own);
        (self.keys[slot].load(Acquire) == own).then(|| self.targets[slot].load(Relaxed))
    }

    /// A `target` of 0 is not kept: what is no handle now may become one.
    pub fn add(&self, own: usize, target: usize) {
        let slot = Self::slot(own);
        let is_free = (slot != 0 || own == 0) && target != 0 && self.targets[slot].load(Relaxed) == 0;
        if is_free && self.targets[slot].compare_exchange(0, target, Relaxed, Relaxed).is_ok() {
            self.keys[slot].store(own, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_overfill_it_find_the_right_handle_or_none() {
        static KNOWN: Known<0x9e37_79b9> = Known::empty();
        let target_of = |own: usize| own * 24 + 8;
        KNOWN.add(0, target_of(0));
        std::thread::scope(|scope| {
            for step in [1, 7, 1 << 32 | 1] {
                scope.spawn(move || {
                    for own in (0..4 * SLOTS).map(|number| number * step) {
                        KNOWN.add(own, target_of(own));
                        assert!(KNOWN.get(own).is_none_or(|found| found == target_of(own)));
                    }
                });
            }
        });
        assert_eq!(KNOWN.get(0), Some(target_of(0)));
    }

    #[test]
    fn what_was_no_handle_may_become_one() {
        static KNOWN: Known<0x9e37_79b9> = Known::empty();
        KNOWN.add(3, 0);
        assert_eq!(KNOWN.get(3), None);
        KNOWN.add(3, 5);
        assert_eq!(KNOWN.get(3), Some(5));
    }
}
