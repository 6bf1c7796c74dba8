//! Notices other work that wants a rank's core and does not give it back, such as a compiler beside the job.
//!
//! Each yield hands such a rival a whole time slice, of milliseconds. A rank that sleeps instead gets the core back as
//! soon as it is woken. So after yields that went to rivals comes a *spell* without any, and then they are tried again.
//!
//! A yield also takes long while the job's own ranks compute. To tell the two apart, ranks note when they leave and
//! take a core. That slows a short turn by a tenth, so they do it only on *alert*: for a while after a long yield.

use super::segment::Apart;
use rustix::thread::{CpuSet, sched_getcpu, sched_yield};
use rustix::time::{ClockId, clock_gettime};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::{cell::Cell, ops::Range};

/// Times are in nanoseconds. This one is under the kernel's shortest slice, and over the turn of a task that only looks in.
const ROBBERY: u64 = 500_000;
/// A yield may take this much longer for each rank that may share the core, and raise no alert.
const TURN: u64 = 10_000;
/// A robbery goes on with a series if the last one, or the last spell, has ended less than this before it.
const RECENT: u64 = 12_000_000;
/// What a series must have cost to bring a spell. A rank that was at work before the alert is taken for a rival.
const GRAVE_LOSS: u64 = 7_000_000;
const SHORTEST_SPELL: u64 = 16_000_000;
const LONGEST_SPELL: u64 = 256_000_000;
const ALERT: u64 = 64_000_000;
/// Without an alert, one yield in this many is timed.
const SAMPLED: u32 = 8;

/// What a job's ranks do on one processor.
#[derive(Default)]
pub(super) struct Core {
    /// How many of their threads have come back from a pause, and not begun another.
    at_work: AtomicU32,
    last_left: AtomicU64,
}

pub(super) type Cores = [Apart<Core>; CpuSet::MAX_CPU];

/// The core on which a thread counts as at work. One that ends, or blocks outside MPI, goes on counting, and so hides rivals.
#[derive(Default)]
struct Seat(Cell<Option<&'static Core>>);

thread_local! {
    static SEAT: Seat = const { Seat(Cell::new(None)) };
}

impl Seat {
    fn leave(&self, now: impl FnOnce() -> u64) {
        if let Some(core) = self.0.take() {
            core.at_work.fetch_sub(1, Relaxed);
            core.last_left.store(now(), Relaxed);
        }
    }
}

/// A time to come, or 0, which is seen without reading the clock.
#[derive(Default)]
struct Deadline(AtomicU64);

impl Deadline {
    #[inline]
    fn is_set(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    fn is_after(&self, now: u64) -> bool {
        let time = self.0.load(Relaxed);
        // Ranks in different time namespaces may disagree by any amount.
        let is_after = time.wrapping_sub(now) <= LONGEST_SPELL + ALERT;
        if !is_after && time != 0 {
            let _ = self.0.compare_exchange(time, 0, Relaxed, Relaxed);
        }
        is_after
    }
}

/// What has been seen of rivals. Ranks that share cores share one, so that they try yielding again all at once.
#[derive(Default)]
pub(super) struct Record {
    alert: Deadline,
    spell: Deadline,
    /// These two are of the series.
    loss: AtomicU64,
    spell_len: AtomicU64,
    /// Of the last robbery or spell.
    last_end: AtomicU64,
}

impl Record {
    fn note_robbery(&self, start: u64, end: u64) {
        if self.spell.is_after(end) {
            return;
        }
        let goes_on = start.saturating_sub(self.last_end.load(Relaxed)) < RECENT;
        let [loss, len] = [&self.loss, &self.spell_len].map(|so_far| if goes_on { so_far.load(Relaxed) } else { 0 });
        let loss = loss + (end - start);
        let len = if goes_on && loss >= GRAVE_LOSS { (4 * len).clamp(SHORTEST_SPELL, LONGEST_SPELL) } else { 0 };
        self.loss.store(loss, Relaxed);
        self.spell_len.store(len, Relaxed);
        self.last_end.store(end + len, Relaxed);
        self.spell.0.store(if len > 0 { end + len } else { 0 }, Relaxed);
        self.alert.0.store(end + len + ALERT, Relaxed);
    }
}

pub(super) struct Rivals {
    cores: &'static Cores,
    record: &'static Record,
    long_yield: u64,
    untimed_yields: AtomicU32,
}

fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Rivals {
    /// `company` ranks keep that record.
    pub fn new(cores: &'static Cores, record: &'static Record, company: u32) -> Self {
        let long_yield = ROBBERY + TURN * u64::from(company);
        Self { cores, record, long_yield, untimed_yields: 0.into() }
    }

    /// For a rank whose company keeps no record with it, and so would be taken for rivals.
    pub fn unheeded(self) -> Self {
        Self { long_yield: u64::MAX, ..self }
    }

    /// Whether a spell is on.
    #[inline]
    pub fn are_about(&self) -> bool {
        self.record.spell.is_set() && self.record.spell.is_after(now())
    }

    #[inline]
    pub fn yield_core(&self) {
        let untimed = self.untimed_yields.load(Relaxed);
        if untimed == 0 || self.record.alert.is_set() {
            self.time_yield();
            return;
        }
        self.untimed_yields.store(untimed - 1, Relaxed);
        sched_yield();
    }

    /// Yields, and returns how many nanoseconds that took.
    #[inline(never)]
    pub fn time_yield(&self) -> u64 {
        SEAT.with(|seat| {
            let (start, before) = (now(), sched_getcpu());
            seat.leave(|| start);
            sched_yield();
            let end = now();
            self.come_back(seat, start..end, [before, sched_getcpu()]);
            end - start
        })
    }

    pub fn while_asleep(&self, sleep: impl FnOnce()) {
        SEAT.with(|seat| {
            seat.leave(now);
            sleep();
            if self.record.alert.is_set() {
                self.take(seat, sched_getcpu());
            }
        })
    }

    /// Returns since when no rank has been at work there, if none is.
    fn take(&self, seat: &Seat, processor: usize) -> Option<u64> {
        let core = self.cores.get(processor)?;
        let others = core.at_work.fetch_add(1, Relaxed);
        seat.0.set(Some(core));
        // The next yield is timed, since it must end the count.
        self.untimed_yields.store(0, Relaxed);
        (others == 0).then(|| core.last_left.load(Relaxed))
    }

    /// After a yield, which the kernel may have begun on one processor and ended on another.
    fn come_back(&self, seat: &Seat, Range { start, end }: Range<u64>, [before, after]: [usize; 2]) {
        let Record { alert, spell, .. } = self.record;
        let was_alert = alert.is_after(end);
        let is_long = end - start > self.long_yield;
        if is_long && !spell.is_set() {
            alert.0.store(end + ALERT, Relaxed);
        }
        if !was_alert && !is_long {
            return self.untimed_yields.store(SAMPLED - 1, Relaxed);
        }
        let unused_since = self.take(seat, after).filter(|_| was_alert && before == after).map(|time| time.max(start));
        if let Some(since) = unused_since.filter(|since| end.saturating_sub(*since) > ROBBERY) {
            self.record.note_robbery(since, end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    type Rank = (Rivals, Seat);

    fn ranks<const N: usize>() -> [Rank; N] {
        let cores = Box::leak(Box::new(std::array::from_fn(|_| Apart::default())));
        let record = Box::leak(Box::default());
        std::array::from_fn(|_| (Rivals::new(cores, record, N as u32), Seat::default()))
    }

    fn spell_at((rank, _): &Rank, now: u64) -> u64 {
        if rank.record.spell.is_after(now) { rank.record.spell_len.load(Relaxed) / MS } else { 0 }
    }

    /// Yields for a slice, and returns the milliseconds of the spell that is then on.
    fn lose_a_slice(rank @ (rivals, seat): &Rank, now: &mut u64) -> u64 {
        seat.leave(|| *now);
        rivals.come_back(seat, *now..*now + 4 * MS, [0, 0]);
        *now += 4 * MS;
        spell_at(rank, *now)
    }

    #[test]
    fn spells_grow_while_a_rival_stays_and_start_anew_once_it_has_been_away() {
        let ([rank], mut now) = (ranks(), 1000 * MS);
        for _ in 0..2 {
            let spells = [(); 6].map(|()| {
                let spell = lose_a_slice(&rank, &mut now);
                now += spell * MS + 1;
                spell
            });
            assert_eq!(spells, [0, 0, 16, 64, 256, 256]);
            now += 1000 * MS;
            assert_eq!(spell_at(&rank, now), 0);
        }
    }

    #[test]
    fn a_rare_robbery_starts_no_spell() {
        let ([rank], mut now) = (ranks(), 1000 * MS);
        for _ in 0..100 {
            assert_eq!(lose_a_slice(&rank, &mut now), 0);
            now += 20 * MS;
        }
    }

    #[test]
    fn ranks_that_compute_in_turn_are_no_rivals() {
        let (ranks, mut left) = (ranks::<3>(), [1000 * MS; 3]);
        for turn in 0..100 {
            let (index, now) = (turn % 3, (1000 + 2 * turn as u64) * MS);
            let (rivals, seat) = &ranks[index];
            rivals.come_back(seat, left[index]..now, [0, 0]);
            assert_eq!(spell_at(&ranks[index], now), 0);
            left[index] = now + 2 * MS;
            seat.leave(|| left[index]);
        }
    }

    #[test]
    fn a_rank_that_computes_for_many_slices_is_no_rival() {
        let ([busy, waiting], mut now) = (ranks(), 1000 * MS);
        lose_a_slice(&busy, &mut now);
        assert!((0..100).all(|_| lose_a_slice(&waiting, &mut now) == 0));
    }

    #[test]
    fn a_spell_by_a_clock_that_is_far_ahead_is_over() {
        let ([rank], mut now) = (ranks(), 9000 * MS);
        assert_eq!([(); 3].map(|()| lose_a_slice(&rank, &mut now)), [0, 0, 16]);
        assert_eq!(spell_at(&rank, 1000 * MS), 0);
    }
}
