//! Which shuttles a payload rides. A set of them is a word, with a bit for each.
//!
//! Both ends take the lowest that will do, so that the same few go to and fro.

use super::FRAME_CAPACITY;

pub(super) const ANY: u64 = u64::MAX;

/// The set that `len` bytes fill, from this number on.
#[inline]
pub(super) fn filled_by(number: u32, len: usize) -> u64 {
    ((1 << len.div_ceil(FRAME_CAPACITY)) - 1) << number
}

/// Those that begin a row of `held` ones with room for `len` bytes.
#[inline]
pub(super) fn starts(held: u64, len: usize) -> u64 {
    (1..len.div_ceil(FRAME_CAPACITY)).fold(held, |starts, _| starts & starts >> 1)
}

/// The first of the lowest row with room for `len` bytes, or else of the longest. The frames of a message should follow each
/// other there: the reader's processor then fetches on from one into the next, which saves a fifth of its time.
pub(super) fn best_start(held: u64, len: usize) -> u64 {
    let longer = |starts: &u64| Some(starts & starts >> 1).filter(|starts| *starts != 0);
    let starts = std::iter::successors(Some(held), longer).take(len.div_ceil(FRAME_CAPACITY)).last().unwrap_or(held);
    starts & starts.wrapping_neg()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_starts_in_the_lowest_row_that_takes_all_of_it_or_else_in_the_longest() {
        let held = 0b1111_0011_1101_1100_1000;
        let firsts = [1, 2, 3, 4, 5, 900].map(|count| best_start(held, count * FRAME_CAPACITY - 9).trailing_zeros());
        assert_eq!(firsts, [3, 6, 6, 10, 10, 10]);
        assert_eq!(starts(held, 3 * FRAME_CAPACITY + 1), 1 << 10 | 1 << 16);
        assert_eq!([best_start(0, 1), best_start(ANY, 1 << 30), filled_by(6, FRAME_CAPACITY + 1)], [0, 1, 0b11 << 6]);
    }
}
