//! Moves buffers that carry large messages again and again onto huge pages.
//!
//! A direct copy spends about half of its time pinning the other process's pages one by one; on huge pages that cost
//! is gone. `MADV_COLLAPSE` (Linux 6.1) changes nothing that a program can see, and leaves no state to go stale when
//! memory is freed. It costs as much as several copies, so a region must first have paid that much in pinning.

use std::sync::OnceLock;

const HUGE_PAGE: usize = 2 << 20;
const PAGE: usize = 4096;
const MADV_COLLAPSE: libc::c_int = 25;
const REGIONS: usize = 512;
const FIRST_THRESHOLD: usize = 4 * HUGE_PAGE;

#[derive(Clone, Copy, Default)]
struct Region {
    number: usize,
    moved: usize,
    attempts: u32,
}

#[derive(Default)]
pub(super) struct HugePages {
    /// Recently used regions, each at its number modulo the length.
    regions: Vec<Region>,
}

impl HugePages {
    pub fn note_use(&mut self, address: usize, len: usize) {
        self.regions.resize(REGIONS, Region::default());
        let end = address + len.min(REGIONS * HUGE_PAGE);
        for number in address / HUGE_PAGE..end.div_ceil(HUGE_PAGE) {
            let (region, start) = (&mut self.regions[number % REGIONS], number * HUGE_PAGE);
            if region.number != number {
                *region = Region { number, ..Region::default() };
            }
            region.moved += end.min(start + HUGE_PAGE) - address.max(start);
            // The memory may have been mapped anew since, so attempts are repeated, but ever more rarely.
            if region.moved >= FIRST_THRESHOLD << (2 * region.attempts).min(24) {
                (region.moved, region.attempts) = (0, region.attempts + 1);
                collapse(start);
            }
        }
    }
}

fn collapse(start: usize) {
    // The advice ignores the administrator's setting, so that is checked here.
    static WANTED: OnceLock<bool> = OnceLock::new();
    let wanted = WANTED.get_or_init(|| {
        let mode = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
        rustix::param::page_size() == PAGE && mode.is_ok_and(|mode| !mode.contains("[never]"))
    });
    let mut pages = [0_u8; HUGE_PAGE / PAGE];
    // SAFETY: `pages` has a byte for each page. Neither call changes what memory holds; both fail if it is unmapped.
    unsafe {
        let mapped = *wanted && libc::mincore(start as *mut _, HUGE_PAGE, pages.as_mut_ptr()) == 0;
        // A mostly untouched region is left alone, or the process would grow.
        if mapped && pages.iter().filter(|page| **page & 1 == 1).count() >= pages.len() / 2 {
            libc::madvise(start as *mut _, HUGE_PAGE, MADV_COLLAPSE);
        }
    }
}
