//! Which shuttles a payload rides. Both ends take the lowest that will do, so that the same few go to and fro.

use super::FRAME_CAPACITY;
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The most that a pair of ranks has. Each starts with half of them.
pub(super) const MOST: usize = u128::BITS as usize;

/// A bit for each shuttle.
#[derive(Clone, Copy)]
pub(super) struct Set(u128);

/// How many `len` bytes fill.
#[inline]
pub(super) fn count_for(len: usize) -> u32 {
    len.div_ceil(FRAME_CAPACITY) as u32
}

impl Set {
    /// A row of fewer than [`MOST`], which must end among them.
    #[inline]
    pub fn row(first: u32, count: u32) -> Self {
        Self(((1 << count) - 1) << first)
    }

    #[inline]
    pub fn has_row(self, first: u32, count: u32) -> bool {
        self.0.checked_shr(first).is_some_and(|rest| rest.trailing_ones() >= count)
    }

    #[inline]
    pub fn lowest(self) -> Option<u32> {
        Some(NonZero::new(self.0)?.trailing_zeros())
    }

    /// The first of the lowest row of at least `count`, or else of the longest.
    pub fn best_row(mut self, count: u32) -> u32 {
        let (mut best, mut longest) = (0, 0);
        while let Some(first) = self.lowest().filter(|_| longest < count) {
            let len = (self.0 >> first).trailing_ones();
            if len > longest {
                (best, longest) = (first, len);
            }
            // The carry runs through the row, and clears it.
            self.0 &= self.0.wrapping_add(1 << first);
        }
        best
    }
}

/// How the set that one end holds differs from what it was dealt. Only its own process touches this.
#[derive(Default)]
pub(super) struct Trades([AtomicU64; 2]);

impl Trades {
    #[inline]
    pub fn applied_to(&self, set: Set) -> Set {
        let [low, high] = self.0.each_ref().map(|half| u128::from(half.load(Relaxed)));
        Set(set.0 ^ (high << 64 | low))
    }

    /// Those that `len` bytes fill, from `first` on.
    #[inline]
    pub fn add(&self, first: u32, len: usize) {
        let flip = |half: &AtomicU64, bits: u64| half.store(half.load(Relaxed) ^ bits, Relaxed);
        if len <= FRAME_CAPACITY {
            return flip(&self.0[first as usize / 64 % 2], 1 << (first % 64));
        }
        let Set(row) = Set::row(first, count_for(len));
        flip(&self.0[0], row as u64);
        flip(&self.0[1], (row >> 64) as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_starts_in_the_lowest_row_that_takes_all_of_it_or_else_in_the_longest() {
        let held = Set(0b1111_0011_1101_1100_1000 << 50);
        assert_eq!([1, 2, 3, 4, 5, 900].map(|count| held.best_row(count) - 50), [3, 6, 6, 10, 10, 10]);
        assert_eq!([0, u128::MAX, 3 << 126].map(|set| Set(set).best_row(200)), [0, 0, 126]);
    }

    #[test]
    fn a_row_is_held_until_it_is_traded_and_again_once_it_is_back() {
        let (trades, dealt) = (Trades::default(), Set::row(0, 64));
        trades.add(64, 63 * FRAME_CAPACITY);
        trades.add(127, 41);
        trades.add(62, 3 * FRAME_CAPACITY + 1);
        let rows = [(0, 62), (0, 63), (65, 1), (66, 62), (66, 63), (128, 1)];
        let held = rows.map(|(first, count)| trades.applied_to(dealt).has_row(first, count));
        assert_eq!(held, [true, false, false, true, false, false]);
        (62..66).for_each(|number| trades.add(number, FRAME_CAPACITY));
        assert!(trades.applied_to(dealt).has_row(0, 128));
    }
}
