//! Knows which buffers lie on huge pages, and moves there those that carry large messages again and again.
//!
//! A direct copy spends half of its time or more pinning the other process's pages one by one; on huge pages that cost
//! is gone. `MADV_COLLAPSE` (Linux 6.1) changes nothing that a program can see, and leaves no state to go stale when
//! memory is freed. It costs as much as a dozen copies, so a region must first have carried that much at a good pace.

use super::mappings::has_pages;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub const HUGE_PAGE: usize = 2 << 20;
const PAGE: usize = 4096;
const MADV_COLLAPSE: libc::c_int = 25;
const REGIONS: usize = 512;
/// A region is moved once it has carried `STRETCH` bytes this many times in a row, each within this time of the last.
const STREAK: (u32, Duration) = (3, Duration::from_millis(200));
const STRETCH: usize = 4 * HUGE_PAGE;
/// The streak must also have lasted this long. A move takes up to 8 ms in a virtual machine, which a burst never repays.
const SEASON: Duration = Duration::from_millis(100);
/// Where a region was freed before its move had paid, the next must carry this many times as much.
const WARINESS: u32 = 32;
/// Asking the kernel takes microseconds. It is asked again about a huge region, in case that is mapped anew, after a
/// stretch, and then after twice as much each time, up to this. By then a move has paid.
const MOST_TRUSTED: usize = 64 * HUGE_PAGE;

/// The administrator's setting, which the advice itself ignores.
static MODE: LazyLock<String> =
    LazyLock::new(|| std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default());

/// A time, with how much of the past the host's ranks have spent on moves. A rank waits for its peer's, and that is no
/// pause of the program's.
#[derive(Clone, Copy)]
struct Moment(Instant, Duration);

impl Moment {
    fn now(moving_time: &AtomicU64) -> Self {
        Self(Instant::now(), Duration::from_nanos(moving_time.load(Relaxed)))
    }

    fn since(self, then: Self) -> Duration {
        (self.0 - then.0).saturating_sub(self.1.saturating_sub(then.1))
    }
}

#[derive(Clone, Copy)]
struct Region {
    number: usize,
    is_huge: bool,
    moved: usize,
    /// How much it may carry before the next look.
    stretch: usize,
    stretch_start: Moment,
    streak: u32,
    streak_start: Instant,
    /// Since it was last seen to be huge.
    attempts: u32,
}

pub(super) struct HugePages {
    pub may_move: bool,
    is_wary: bool,
    moving_time: &'static AtomicU64,
    /// Recently used regions, each at its number modulo the length.
    regions: Vec<Option<Region>>,
}

impl HugePages {
    pub fn new(may_move: bool, moving_time: &'static AtomicU64) -> Self {
        Self { may_move, is_wary: false, moving_time, regions: Vec::new() }
    }

    /// Has a new block come on huge pages, which spares it a move.
    ///
    /// # Safety
    /// The range is of whole huge pages, and its contents are not needed.
    pub unsafe fn prepare(&mut self, range: Range<usize>) {
        // SAFETY: the caller's promise.
        let advise = |advice| unsafe { libc::madvise(range.start as *mut _, range.len(), advice) == 0 };
        if !advise(libc::MADV_HUGEPAGE) {
            return;
        }
        // Small pages that the heap has used before would stay.
        if has_pages(range.clone(), false) == Some(true) {
            advise(libc::MADV_DONTNEED);
        }
        for start in range.step_by(HUGE_PAGE) {
            self.regions.get_mut(start / HUGE_PAGE % REGIONS).map(Option::take);
        }
    }

    /// Returns whether most of the range is on huge pages.
    pub fn note_use(&mut self, address: usize, len: usize) -> bool {
        self.regions.resize(REGIONS, None);
        let (end, mut huge) = (address + len.min(REGIONS * HUGE_PAGE), 0);
        for number in address / HUGE_PAGE..end.div_ceil(HUGE_PAGE) {
            let used = address.max(number * HUGE_PAGE)..end.min((number + 1) * HUGE_PAGE);
            let slot = &mut self.regions[number % REGIONS];
            slot.take_if(|region| region.number != number);
            let region = slot.get_or_insert_with(|| {
                Region::new(
                    number,
                    is_huge(used.start).unwrap_or_else(|| MODE.contains("[always]")),
                    Moment::now(self.moving_time),
                )
            });
            region.moved += used.len();
            if region.moved >= region.stretch {
                let now = Moment::now(self.moving_time);
                let move_it = || {
                    let is_moved = self.may_move && collapse(number * HUGE_PAGE);
                    self.moving_time.fetch_add(now.0.elapsed().as_nanos() as u64, Relaxed);
                    is_moved
                };
                region.end_stretch(now, &mut self.is_wary, || is_huge(used.start), move_it);
            }
            huge += if region.is_huge { used.len() } else { 0 };
        }
        2 * huge >= end - address
    }
}

impl Region {
    fn new(number: usize, is_huge: bool, now: Moment) -> Self {
        Self {
            number,
            is_huge,
            moved: 0,
            stretch: STRETCH,
            stretch_start: now,
            streak: 0,
            streak_start: now.0,
            attempts: 0,
        }
    }

    #[cold]
    fn end_stretch(
        &mut self,
        now: Moment,
        is_wary: &mut bool,
        look: impl FnOnce() -> Option<bool>,
        move_it: impl FnOnce() -> bool,
    ) {
        self.streak = if now.since(self.stretch_start) < STREAK.1 { self.streak + 1 } else { 0 };
        if self.streak <= 1 {
            self.streak_start = now.0;
        }
        (self.moved, self.stretch_start) = (0, now);
        let is_due = self.streak >= (STREAK.0 * if *is_wary { WARINESS } else { 1 }) << (2 * self.attempts).min(20)
            && now.0 - self.streak_start >= SEASON;
        if self.is_huge || is_due {
            let seen = look();
            (self.streak, self.attempts) = (0, if seen == Some(true) { 0 } else { self.attempts + u32::from(is_due) });
            let stays_huge = self.is_huge && seen != Some(false);
            if self.is_huge && stays_huge == (self.stretch == MOST_TRUSTED) {
                *is_wary = !stays_huge;
            }
            self.stretch = if stays_huge { MOST_TRUSTED.min(2 * self.stretch) } else { STRETCH };
            self.is_huge = seen.unwrap_or(self.is_huge);
            if is_due && seen != Some(true) {
                self.is_huge |= move_it();
            }
        }
    }
}

fn is_huge(address: usize) -> Option<bool> {
    let page = rustix::param::page_size();
    let start = address - address % page;
    has_pages(start..start + page, true)
}

pub fn are_huge_pages_allowed() -> bool {
    static ARE_ALLOWED: LazyLock<bool> =
        LazyLock::new(|| rustix::param::page_size() == PAGE && !MODE.is_empty() && !MODE.contains("[never]"));
    *ARE_ALLOWED
}

fn collapse(start: usize) -> bool {
    let mut pages = [0_u8; HUGE_PAGE / PAGE];
    // SAFETY: `pages` has a byte for each page. Neither call changes what memory holds; both fail if it is unmapped.
    unsafe {
        are_huge_pages_allowed()
            && libc::mincore(start as *mut _, HUGE_PAGE, pages.as_mut_ptr()) == 0
            // A mostly untouched region is left alone, or the process would grow.
            && pages.iter().filter(|page| **page & 1 == 1).count() >= pages.len() / 2
            && libc::madvise(start as *mut _, HUGE_PAGE, MADV_COLLAPSE) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    fn small_region() -> Region {
        Region::new(0, false, Moment(Instant::now(), Duration::ZERO))
    }

    fn after(Moment(time, moving_time): Moment, pause: Duration, of_moves: Duration) -> Moment {
        Moment(time + pause + of_moves, moving_time + of_moves)
    }

    #[test]
    fn waiting_for_a_peers_moves_does_not_end_a_streak() {
        let mut region = small_region();
        let is_moved = |_: &u32| {
            region.end_stretch(
                after(region.stretch_start, SEASON / 10, 2 * STREAK.1),
                &mut false,
                || Some(false),
                || true,
            );
            region.is_huge
        };
        assert_eq!((1..1000).find(is_moved), Some(STREAK.0));
    }

    #[test]
    fn a_move_that_did_not_pay_puts_off_the_next_until_one_has() {
        let (mut region, mut is_wary, is_huge) = (small_region(), false, Cell::new(false));
        // Each buffer is mapped anew, and is used for so many stretches after its move.
        let stretches_until_moved = [1, 1, 10, 1, 1].map(|later| {
            let mut stretch = || {
                region.end_stretch(
                    after(region.stretch_start, SEASON, Duration::ZERO),
                    &mut is_wary,
                    || Some(is_huge.get()),
                    || !is_huge.replace(true),
                );
                is_huge.get()
            };
            is_huge.set(false);
            let count = (1..1000).find(|_| stretch());
            assert!((0..later).all(|_| stretch()));
            count
        });
        assert_eq!(stretches_until_moved, [3, 97, 97, 4, 97].map(Some));
    }

    #[test]
    fn a_burst_moves_nothing_however_much_it_carries() {
        let (mut region, pace) = (small_region(), SEASON / 100);
        let mut is_moved_after = |pause| {
            region.end_stretch(after(region.stretch_start, pause, Duration::ZERO), &mut false, || Some(false), || true);
            region.is_huge
        };
        assert!(!(0..99).any(|_| is_moved_after(pace)) && !is_moved_after(STREAK.1));
        assert_eq!((1..1000).find(|_| is_moved_after(pace)), Some(101));
    }
}
