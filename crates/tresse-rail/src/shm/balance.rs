//! Evens out the ranks that are awake over the processors that they share.
//!
//! The kernel takes a task that has just yielded for too hot to move, so it can leave seven such ranks on one processor and
//! one on the other for a second. No rank stays bound: the kernel is still free to move those that compute.

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity, sched_yield};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

/// How many ranks are awake on each processor.
pub(super) type Loads = [AtomicU32; CpuSet::MAX_CPU];

const NOWHERE: usize = usize::MAX;
/// A rank moves once it has seen a better place at this many yields in a row. It waits this many times as long before each
/// further move, since the kernel may have moved it back for the sake of other work.
const PATIENCE: usize = 4;

pub(super) struct Balance {
    loads: &'static Loads,
    processors: Box<[usize]>,
    counted_on: AtomicUsize,
    /// The index of the processor that it compares its own with, and how often that has been better.
    candidate: AtomicUsize,
    sightings: AtomicUsize,
    patience: AtomicUsize,
}

impl Balance {
    /// `None` if this rank is bound, or if a quota and not the number of processors is what crowds the ranks.
    pub fn of_this_rank(loads: &'static Loads, ranks: usize) -> Option<Self> {
        let allowed = sched_getaffinity(None).ok()?;
        let processors: Box<[_]> = (0..CpuSet::MAX_CPU).filter(|number| allowed.is_set(*number)).collect();
        (2..ranks).contains(&processors.len()).then(|| Self::new(loads, processors))
    }

    fn new(loads: &'static Loads, processors: Box<[usize]>) -> Self {
        let [counted_on, candidate, sightings, patience] = [NOWHERE, 0, 0, PATIENCE].map(AtomicUsize::new);
        Self { loads, processors, counted_on, candidate, sightings, patience }
    }

    /// Moves this thread if another processor has had less to do. Returns whether it did.
    #[inline]
    pub fn shift(&self) -> bool {
        self.better_place(sched_getcpu()).is_some_and(|processor| has_company() && move_to(processor))
    }

    pub fn while_asleep(&self, sleep: impl FnOnce()) {
        self.count_on(NOWHERE);
        sleep();
        self.count_on(sched_getcpu());
        self.patience.store(PATIENCE, Relaxed);
    }

    #[inline]
    fn count_on(&self, processor: usize) {
        if self.counted_on.load(Relaxed) != processor {
            self.loads.get(processor).map(|load| load.fetch_add(1, Relaxed));
            self.loads.get(self.counted_on.swap(processor, Relaxed)).map(|load| load.fetch_sub(1, Relaxed));
        }
    }

    /// The rank is counted there at once, so that others do not follow it.
    #[inline]
    fn better_place(&self, here: usize) -> Option<usize> {
        self.count_on(here);
        let candidate = self.candidate.load(Relaxed);
        let there = self.processors[candidate];
        if self.loads.get(here)?.load(Relaxed) <= self.loads[there].load(Relaxed) + 1 {
            self.candidate.store((candidate + 1) % self.processors.len(), Relaxed);
            self.sightings.store(0, Relaxed);
            return None;
        }
        let patience = self.patience.load(Relaxed);
        (self.sightings.fetch_add(1, Relaxed) >= patience).then(|| {
            self.patience.store(patience.saturating_mul(PATIENCE), Relaxed);
            self.count_on(there);
            there
        })
    }
}

/// Whether a yield lets anyone run. A rank that is blocked outside MPI is still counted, but is no reason to move.
#[cold]
fn has_company() -> bool {
    let turns_given = || {
        // SAFETY: zeros are a valid record, and the call only fills it.
        unsafe {
            let mut usage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            usage.ru_nivcsw
        }
    };
    let before = turns_given();
    sched_yield();
    turns_given() > before
}

/// The program may have bound this thread since the start, and that stands.
#[cold]
fn move_to(processor: usize) -> bool {
    let mut only = CpuSet::new();
    only.set(processor);
    let allowed = sched_getaffinity(None).ok().filter(|allowed| allowed.is_set(processor));
    allowed
        .is_some_and(|allowed| sched_setaffinity(None, &only).and_then(|()| sched_setaffinity(None, &allowed)).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks(count: usize, processors: &[usize]) -> Vec<Balance> {
        let loads = Box::leak(Box::new([const { AtomicU32::new(0) }; CpuSet::MAX_CPU]));
        (0..count).map(|_| Balance::new(loads, processors.into())).collect()
    }

    #[test]
    fn ranks_that_start_together_spread_evenly_and_then_stay() {
        let (ranks, mut places, mut moves) = (ranks(10, &[2, 5, 7]), [5; 10], 0);
        for _ in 0..1000 {
            for (rank, place) in ranks.iter().zip(&mut places) {
                if let Some(better) = rank.better_place(*place) {
                    (*place, moves) = (better, moves + 1);
                }
            }
        }
        let mut loads = [2, 5, 7].map(|processor| places.iter().filter(|place| **place == processor).count());
        loads.sort();
        assert_eq!(loads, [3, 3, 4]);
        assert!(moves <= 8, "{moves} moves");
    }

    #[test]
    fn a_rank_that_is_always_put_back_soon_gives_up() {
        let ranks = ranks(3, &[0, 1]);
        ranks.iter().for_each(|rank| rank.count_on(0));
        assert_eq!((0..100_000).filter_map(|_| ranks[0].better_place(0)).count(), 8);
    }

    #[test]
    fn a_sleeping_rank_is_no_load() {
        let ranks = ranks(2, &[0, 1]);
        ranks[1].count_on(0);
        ranks[1].while_asleep(|| assert!((0..100).all(|_| ranks[0].better_place(0).is_none())));
    }

    #[test]
    fn a_move_leaves_the_mask_as_it_was() {
        let allowed = sched_getaffinity(None).unwrap();
        for processor in [0, 1, CpuSet::MAX_CPU - 1] {
            assert_eq!(move_to(processor), allowed.is_set(processor));
            assert_eq!(sched_getaffinity(None).unwrap(), allowed);
        }
    }
}
