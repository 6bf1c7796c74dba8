//! The monotonic clock, read more quickly where the kernel keeps it by the processor's counter.

use rustix::time::{ClockId, clock_gettime};

/// The counter is compared with the clock again after this many ticks, or after as many as its rate is known from.
const LONGEST_STRETCH: u64 = 1 << 22;

pub fn monotonic() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

#[inline(always)]
fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

pub struct Clock {
    is_counted: bool,
    /// Ticks and nanoseconds, at the start and at the last comparison.
    first: (u64, u64),
    last: (u64, u64),
    stretch: u64,
    /// Nanoseconds in 2³² ticks.
    rate: u64,
}

impl Default for Clock {
    fn default() -> Self {
        let sources = std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/available_clocksource");
        // The kernel offers the counter only while it finds it steady and alike on all cores.
        let is_counted =
            cfg!(target_arch = "x86_64") && sources.is_ok_and(|all| all.split_whitespace().any(|it| it == "tsc"));
        let first = (ticks(), monotonic());
        Self { is_counted, first, last: first, stretch: 0, rate: 0 }
    }
}

impl Clock {
    /// It may step back by some nanoseconds.
    #[inline(always)]
    pub fn now(&mut self) -> u64 {
        let passed = ticks().wrapping_sub(self.last.0);
        if passed < self.stretch { self.last.1 + ((passed * self.rate) >> 32) } else { self.compare() }
    }

    #[cold]
    fn compare(&mut self) -> u64 {
        self.last = (ticks(), monotonic());
        let (ticks, time) = (self.last.0.saturating_sub(self.first.0), self.last.1 - self.first.1);
        if self.is_counted && ticks > 0 {
            self.rate = ((u128::from(time) << 32) / u128::from(ticks)).min(1 << 40) as u64;
            self.stretch = LONGEST_STRETCH.min(ticks / 4);
        }
        self.last.1
    }
}

/// A rank's clock against rank 0's: a time, and its lead then, at the start of the job and at its end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Alignment(pub [(u64, i64); 2]);

impl Alignment {
    /// What rank 0's clock showed at that time. A job that did not end has no drift on record.
    #[inline]
    pub fn align(&self, time: u64) -> u64 {
        let [(start, first_lead), (end, last_lead)] = self.0;
        let drift = match end > start && first_lead != last_lead {
            true => (last_lead as f64 - first_lead as f64) * (time as f64 - start as f64) / (end - start) as f64,
            false => 0.0,
        };
        time.saturating_sub_signed(first_lead.saturating_add(drift as i64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lead_that_drifts_is_taken_off_in_proportion() {
        assert_eq!(Alignment([(1000, 100), (2000, 200)]).align(1500), 1350);
        assert_eq!(Alignment([(1000, -100), (0, 0)]).align(1500), 1600);
    }
}
