//! Remembers the target's handles, so that one that the program has made is as quick as a predefined one.

use super::family::Word;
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

/// Read only when all of a call's handles are found: until then the program's own must stay in their registers.
pub(super) struct Found<'a>(&'a AtomicUsize);

impl Found<'_> {
    #[inline(always)]
    pub fn target(&self) -> usize {
        self.0.load(Relaxed)
    }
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
    pub fn get<Own: Word>(&self, own: Own) -> Option<Found<'_>> {
        let slot = Self::slot(own.bits());
        if Own::from_bits(self.keys[slot].load(Acquire)) != own {
            std::hint::cold_path();
            return None;
        }
        Some(Found(&self.targets[slot]))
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
                        assert!(KNOWN.get(own).is_none_or(|found| found.target() == target_of(own)));
                    }
                });
            }
        });
        assert_eq!(KNOWN.get(0_usize).map(|found| found.target()), Some(target_of(0)));
    }

    #[test]
    fn what_was_no_handle_may_become_one() {
        static KNOWN: Known<0x9e37_79b9> = Known::empty();
        KNOWN.add(3, 0);
        assert!(KNOWN.get(3_usize).is_none());
        KNOWN.add(3, 5);
        assert_eq!(KNOWN.get(3_usize).map(|found| found.target()), Some(5));
    }
}
