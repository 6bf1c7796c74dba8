//! Whether a peer's cache is near or far, which decides how middling messages should travel.
//!
//! Through a near cache, the ring is quickest. From a far one each line comes slowly, so frames are written without
//! fetching their lines, and on Intel's processors longer messages are copied directly. A virtual machine hides and changes
//! where ranks run, so some full frames are *probes*: a few of their lines go through the caches, and the reader times those.

use super::FRAME_CAPACITY;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tresse_layout::{Buffer, Processor};

/// A ring has a probe in each stretch of this many bytes.
const PROBE_SPACING: usize = 32 * FRAME_CAPACITY;
/// In an order that no prefetcher foresees.
const TIMED_BYTES: [usize; 4] = [5184, 1088, 7232, 3136];
/// Direct copies bring no probes. After this many, a far peer is taken for near again, to find out.
const RETRY_AFTER: u32 = 512;

/// For a payload of `len` bytes, `at` this offset of its ring.
#[inline]
pub(super) fn is_probe(at: Option<usize>, len: usize) -> bool {
    // Zen 5 writes its long frames alike at any distance.
    (len == FRAME_CAPACITY || (len > FRAME_CAPACITY && Processor::here() != Processor::LateZen))
        && at.is_some_and(|at| at % PROBE_SPACING < len)
}

/// The reader's side.
#[derive(Default)]
pub(super) struct Distance {
    copies: u32,
}

impl Distance {
    /// Keeps `far` up to date. A probe that has been looked at before counts as near, until the next.
    #[cold]
    pub fn time_probe(&mut self, far: &AtomicBool, probe: &[u8]) {
        let (zero, start) = (black_box(0), Instant::now());
        // Each load waits for the one before it.
        black_box(TIMED_BYTES.iter().fold(0, |byte: u8, at| probe[at + usize::from(byte & zero)]));
        let elapsed = start.elapsed();
        // On AMD's Zen 3 a line takes about 25 ns from near, and 130 from far. Intel's cores share one slower cache, from
        // which it takes about 80; writing past that cache doubles a message's time.
        let is_far = elapsed > Duration::from_nanos(if Processor::here() == Processor::Other { 700 } else { 300 });
        if far.load(Relaxed) != is_far {
            far.store(is_far, Relaxed);
        }
        self.copies = 0;
    }

    pub fn note_direct_copy(&mut self, far: &AtomicBool) {
        self.copies += 1;
        if self.copies == RETRY_AFTER {
            self.copies = 0;
            far.store(false, Relaxed);
        }
    }
}

/// Fills a frame that lies `at` this offset of a far reader's ring, from `start` of `data` on. Unless that is contiguous,
/// the frame must be of [`FRAME_CAPACITY`].
pub(super) fn write_far(data: &Buffer, start: usize, frame: &mut [u8], at: usize) {
    if data.address().is_some() {
        data.with_bytes(|bytes| write_unfetched(&bytes[start..][..frame.len()], frame));
    } else {
        let mut staging = [0; FRAME_CAPACITY];
        data.read(start, &mut staging);
        write_unfetched(&staging, frame);
    }
    if is_probe(Some(at), frame.len()) {
        TIMED_BYTES.into_iter().for_each(|at| frame[at] = black_box(frame[at]));
    }
}

/// Copies without first fetching the lines of `to`, which starts at one.
fn write_unfetched(from: &[u8], to: &mut [u8]) {
    if Processor::here() == Processor::LateZen {
        return tresse_layout::copy_short(from, to);
    }
    #[cfg(target_arch = "x86_64")]
    if to.as_ptr().addr().is_multiple_of(32) && from.len() == to.len() && is_x86_feature_detected!("avx") {
        let lines = to.len() - to.len() % 64;
        to[lines..].copy_from_slice(&from[lines..]);
        // SAFETY: the processor has AVX, and the lengths and the target are as it wants them.
        return unsafe { stream(&from[..lines], &mut to[..lines]) };
    }
    to.copy_from_slice(from);
}

/// Writes past the caches.
///
/// # Safety
/// Both have one length, a multiple of 32, and `to` is aligned to that.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn stream(from: &[u8], to: &mut [u8]) {
    use std::arch::x86_64::{_mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};
    for (from, to) in from.chunks_exact(32).zip(to.chunks_exact_mut(32)) {
        // SAFETY: the caller's promise.
        unsafe { _mm256_stream_si256(to.as_mut_ptr().cast(), _mm256_loadu_si256(from.as_ptr().cast())) }
    }
    // It orders these stores before later ones.
    _mm_sfence();
}
