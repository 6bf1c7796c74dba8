//! Whether a peer's cache is near or far, which decides how middling messages should travel.
//!
//! Through a near cache, the ring is quickest. From a far one each line comes slowly, so frames are written past the
//! caches, and longer messages copied directly. A virtual machine hides and changes where ranks run, so the reader
//! times its frames.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// On AMD's Zen 3 a KiB takes about 45 ns from near, and 180 from far. Intel's cores share one slower cache, from which it
/// takes about 100. There, writing past the cache doubles a message's time, and in an exchange, which keeps both cores
/// busy anyway, one direct copy each beats the ring's two.
pub(super) static NEAR_IS_QUICK: LazyLock<bool> = LazyLock::new(is_amd);
/// A far peer is taken for near again after this many frames or direct copies, to find out.
const RETRY_AFTER: u32 = 512;
/// This many slow frames in a row make a peer far. A single one may just have been interrupted.
const PATIENCE: u32 = 4;
/// While frames are quick, one in this many is timed.
const SAMPLING: u32 = 7;

/// The time for a KiB that divides the two cases.
fn near_per_kib() -> Duration {
    Duration::from_nanos(if *NEAR_IS_QUICK { 90 } else { 300 })
}

fn is_amd() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth";
    #[cfg(not(target_arch = "x86_64"))]
    false
}

#[derive(Default)]
pub(super) struct Distance {
    slow_frames: u32,
    uses: u32,
}

impl Distance {
    /// Reads a full frame, and keeps `far` up to date.
    pub fn read<T>(&mut self, far: &AtomicBool, len: usize, read: impl FnOnce() -> T) -> T {
        self.note_use(far);
        if self.slow_frames == PATIENCE || (self.slow_frames == 0 && !self.uses.is_multiple_of(SAMPLING)) {
            return read();
        }
        let start = Instant::now();
        let result = read();
        self.slow_frames = if start.elapsed() > near_per_kib() * (len >> 10) as u32 { self.slow_frames + 1 } else { 0 };
        if self.slow_frames == PATIENCE {
            self.uses = 0;
            far.store(true, Relaxed);
        }
        result
    }

    pub fn note_use(&mut self, far: &AtomicBool) {
        self.uses = self.uses.wrapping_add(1);
        if self.slow_frames == PATIENCE && self.uses == RETRY_AFTER {
            self.slow_frames = 0;
            far.store(false, Relaxed);
        }
    }
}

/// Copies to memory without going through the caches. `to` starts at a cache line.
pub(super) fn write_past_caches(from: &[u8], to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if to.as_ptr().addr().is_multiple_of(16) && from.len() == to.len() && to.len().is_multiple_of(16) {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        // SAFETY: each chunk is 16 bytes and the targets are aligned. The fence orders these stores before later ones.
        return unsafe {
            let chunks = from.chunks_exact(16).zip(to.chunks_exact_mut(16));
            chunks
                .for_each(|(from, to)| _mm_stream_si128(to.as_mut_ptr().cast(), _mm_loadu_si128(from.as_ptr().cast())));
            _mm_sfence();
        };
    }
    to.copy_from_slice(from);
}
