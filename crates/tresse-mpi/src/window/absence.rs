//! Whether a neighbour is asked for an access, or the kernel.
//!
//! A neighbour that is in MPI answers in a fraction of the time of a system call, but one that computes takes tens of
//! microseconds, or milliseconds. So a late answer leaves a stretch of accesses to the kernel, longer each time.

use std::cell::Cell;

/// Work is counted in bytes, of which this many take about as long as a poll, and so many as a request's own handling.
const POLL: usize = 256;
const REQUEST: usize = 2 << 10;
/// An answer is late after this many polls beside those of the work. They must outlast some system calls, or two ranks
/// that use the kernel would keep each other at it.
const PATIENCE: usize = 400;
/// In a flood, short requests share one wait for the target, and so cost less than system calls.
const FLOOD: usize = 16 << 10;
const STRETCHES: [u32; 2] = [16, 1 << 16];

pub(super) struct Absence {
    /// A clock that costs nothing to read, and stands still while this rank is away itself.
    polls: &'static Cell<usize>,
    /// Since the last flush: all of it, and that of short accesses.
    work: Cell<usize>,
    short_work: Cell<usize>,
    /// Before the last flush.
    was_flood: Cell<bool>,
    stretch: Cell<u32>,
    left_of_stretch: Cell<u32>,
}

impl Absence {
    pub fn new(polls: &'static Cell<usize>) -> Self {
        let (work, short_work, was_flood, stretch, left_of_stretch) = Default::default();
        Self { polls, work, short_work, was_flood, stretch, left_of_stretch }
    }

    #[inline]
    pub fn note_flush(&self) {
        if self.work.take() > 0 {
            self.was_flood.set(self.short_work.take() >= 2 * FLOOD);
        }
    }

    /// Counts an access of `len` bytes, and returns whether it is for the kernel. On a shared core any answer is late.
    #[inline]
    pub fn favors_kernel(&self, len: usize, shares_core: bool) -> bool {
        let add_to = |work: &Cell<usize>| work.replace(work.get().saturating_add(len + REQUEST));
        add_to(&self.work);
        let is_flood = len < FLOOD && (add_to(&self.short_work) >= FLOOD || self.was_flood.get());
        !is_flood && (shares_core || self.left_of_stretch.replace(self.left_of_stretch.get().saturating_sub(1)) > 0)
    }

    #[inline]
    pub fn is_in_stretch(&self) -> bool {
        self.left_of_stretch.get() > 0
    }

    /// The poll after which an answer to all that has been asked is late.
    #[inline]
    pub fn deadline(&self) -> usize {
        self.polls.get().wrapping_add(PATIENCE + self.work.get() / POLL)
    }

    #[inline]
    pub fn note_answer(&self, deadline: usize) {
        let stretch = self.stretch.get();
        if self.polls.get() > deadline {
            self.stretch.set((2 * stretch).clamp(STRETCHES[0], STRETCHES[1]));
            self.left_of_stretch.set(self.stretch.get());
        } else {
            self.stretch.set(stretch - stretch.div_ceil(16));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes flushed accesses until one is a request, has that answered after `polls`, and returns how many came before.
    fn accesses_by_kernel(absence: &Absence, len: usize, polls: usize) -> usize {
        let access = || (absence.note_flush(), absence.favors_kernel(len, false)).1;
        let count = std::iter::repeat_with(access).take_while(|by_kernel| *by_kernel).count();
        let deadline = absence.deadline();
        absence.polls.set(absence.polls.get() + polls);
        absence.note_answer(deadline);
        count
    }

    #[test]
    fn late_answers_leave_ever_more_to_the_kernel_and_prompt_ones_nothing() {
        let absence = Absence::new(Box::leak(Box::default()));
        let stretches = [10, 900, 900, 900, 10, 10].map(|polls| accesses_by_kernel(&absence, 8, polls));
        assert_eq!(stretches, [0, 0, 16, 32, 64, 0]);
        assert_eq!([900, 10].map(|polls| accesses_by_kernel(&absence, 1 << 20, polls)), [0, 0]);
    }

    #[test]
    fn a_flood_is_requests_but_for_its_start_and_its_long_accesses() {
        let absence = Absence::new(Box::leak(Box::default()));
        assert_eq!((0..100).filter(|_| absence.favors_kernel(8, true)).count(), 8);
        assert!(absence.favors_kernel(FLOOD, true));
        let first_of_burst = || (absence.note_flush(), absence.favors_kernel(8, true)).1;
        assert_eq!([first_of_burst(), first_of_burst()], [false, true]);
        assert!(absence.favors_kernel(1 << 20, true) && first_of_burst());
    }
}
