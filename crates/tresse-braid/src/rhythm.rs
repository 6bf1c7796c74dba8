//! Foretells the length of a burst from those before it, where a program's steps come round in the same order.

/// The most bursts in a round.
const PERIODS: usize = 8;

#[derive(Default)]
pub(crate) struct Rhythm {
    /// The latest first.
    lengths: [u32; PERIODS],
    /// For each period from 1 up, how many bursts in a row have been as long as the one that far before them.
    repeats: [u32; PERIODS],
}

impl Rhythm {
    #[inline]
    pub fn note(&mut self, frames: u32) {
        for (repeats, earlier) in self.repeats.iter_mut().zip(self.lengths) {
            *repeats = if earlier == frames { repeats.saturating_add(1) } else { 0 };
        }
        self.lengths.copy_within(..PERIODS - 1, 1);
        self.lengths[0] = frames;
    }

    /// The next length, if the same round has come back for two turns and at least `bursts` bursts.
    #[inline]
    pub fn next(&self, bursts: u32) -> Option<u32> {
        let is_proven = |index: &usize| self.repeats[*index] >= bursts.max(2 * (*index as u32 + 1));
        (0..PERIODS).filter(is_proven).max_by_key(|index| self.repeats[*index]).map(|index| self.lengths[index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_is_foretold_until_it_is_broken() {
        for round in [&[3][..], &[20, 10], &[4, 1, 1, 1, 1, 1, 1, 1], &[2, 2, 5, 2, 1]] {
            let mut rhythm = Rhythm::default();
            round.repeat(5).into_iter().for_each(|frames| rhythm.note(frames));
            for frames in round.repeat(2) {
                assert_eq!((rhythm.next(4), rhythm.next(1000)), (Some(frames), None), "{round:?}");
                rhythm.note(frames);
            }
            rhythm.note(99);
            assert_eq!(rhythm.next(4), None);
        }
    }
}
