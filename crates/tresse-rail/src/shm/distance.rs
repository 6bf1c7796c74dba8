//! Whether a peer's cache is near or far, which decides how middling messages should travel.
//!
//! Through a near cache, the ring is quickest. From a far one each line comes slowly, so frames are written without
//! fetching their lines, and on Intel's processors longer messages are copied directly. A virtual machine hides and changes
//! where ranks run, so some full frames are *probes*: a few of their lines go through the caches, and the reader times those.
//!
//! On AMD's processors, data that a far sender has just written is best not copied directly either: it comes slowly, and
//! the sender must then take each line back to write it again. That shows as slow reads of what its sender has cached.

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
/// A lone probe may have been disturbed. So many in a row are not.
const SURELY_FAR: u32 = 8;
/// Data that does not change is slow only at first. So only after this many slow bytes in a row do so many go in frames.
const SLOW_BYTES: usize = 8 << 20;
const SHUNNED_BYTES: usize = 1 << 30;

/// For a payload of `len` bytes, `at` this offset of its ring.
#[inline]
pub(super) fn is_probe(at: Option<usize>, len: usize) -> bool {
    // Zen 5 writes its frames alike at any distance.
    len >= FRAME_CAPACITY && Processor::here() != Processor::LateZen && at.is_some_and(|at| at % PROBE_SPACING < len)
}

/// Loads these bytes, each after the one before it.
fn time_loads(bytes: &[u8], places: [usize; 4]) -> Duration {
    let (zero, start) = (black_box(0), Instant::now());
    black_box(places.iter().fold(0, |byte: u8, at| bytes[at + usize::from(byte & zero)]));
    start.elapsed()
}

/// For a contiguous buffer, on the processors where that matters. A line takes Zen 3 about 15 ns, or 110 from memory.
/// The copies of many `open_offers` would evict it before its own turn.
pub(super) fn is_cached(buffer: &Buffer, open_offers: usize) -> bool {
    let places = [5, 1, 7, 3].map(|eighths| buffer.len() / 8 * eighths);
    Processor::here().is_before_zen_5()
        && !buffer.is_empty()
        && buffer.len().saturating_mul(open_offers) < SLOW_BYTES
        && buffer.with_bytes(|bytes| time_loads(bytes, places)) < Duration::from_nanos(300)
}

/// What an offered message would be read from.
#[derive(Clone, Copy, Default)]
pub(super) enum Source {
    #[default]
    Uncached,
    /// Huge pages, in their owner's cache.
    Cached,
    SmallPages,
}

impl Source {
    /// The bytes in a nanosecond below which frames do better. Zen 3 reads 20 from a near cache, and 10 from a far one.
    /// From small pages that is 8 and 3.
    fn least_rate(self) -> u128 {
        if matches!(self, Self::SmallPages) { 5 } else { 13 }
    }
}

/// The reader's side.
#[derive(Default)]
pub(super) struct Distance {
    copies: u32,
    /// In a row.
    far_probes: u32,
    last_source: Source,
    /// Bytes in a row that frames might have suited, and that were read slowly. Many offers may come before their reads.
    doubtful_bytes: usize,
    slow_bytes: usize,
    /// How many more bytes are to come in frames.
    shunned_bytes: usize,
}

impl Distance {
    /// Keeps `far` up to date. A probe that has been looked at before counts as near, until the next.
    #[cold]
    pub fn time_probe(&mut self, far: &AtomicBool, probe: &[u8]) {
        let elapsed = time_loads(probe, TIMED_BYTES);
        // On AMD's Zen 3 a line takes about 25 ns from near, and 130 from far. Intel's cores share one slower cache, from
        // which it takes about 80; writing past that cache doubles a message's time.
        let is_far = elapsed > Duration::from_nanos(if Processor::here() == Processor::Other { 700 } else { 300 });
        if far.load(Relaxed) != is_far {
            far.store(is_far, Relaxed);
        }
        (self.copies, self.far_probes) = (0, if is_far { self.far_probes.saturating_add(1) } else { 0 });
    }

    pub fn is_surely_far(&self) -> bool {
        self.far_probes >= SURELY_FAR
    }

    /// Whether a message that could be read directly had better come in frames.
    pub fn shuns(&mut self, far: &AtomicBool, source: Source, len: usize) -> bool {
        let is_doubtful = !matches!(source, Source::Uncached);
        self.last_source = source;
        self.doubtful_bytes = if is_doubtful { self.doubtful_bytes.saturating_add(len) } else { 0 };
        let is_shunned = is_doubtful && self.shunned_bytes > 0;
        self.shunned_bytes = if far.load(Relaxed) { self.shunned_bytes.saturating_sub(len) } else { 0 };
        is_shunned
    }

    pub fn note_direct_copy(&mut self, far: &AtomicBool, len: usize, time: Duration) {
        let is_slow = (len as u128) < time.as_nanos() * self.last_source.least_rate();
        self.slow_bytes = if is_slow { self.slow_bytes.saturating_add(len) } else { 0 };
        if self.slow_bytes.min(self.doubtful_bytes) >= SLOW_BYTES {
            (self.slow_bytes, self.shunned_bytes) = (0, SHUNNED_BYTES);
            far.store(true, Relaxed);
        }
        self.copies += 1;
        if self.copies == RETRY_AFTER {
            (self.copies, self.far_probes) = (0, 0);
            far.store(false, Relaxed);
        }
    }
}

/// Fills a frame `at` this offset of a ring, from `start` of `data` on, without fetching its lines from the reader.
pub(super) fn fill_unfetched(data: &Buffer, start: usize, frame: &mut [u8], at: usize) {
    if data.address().is_some() {
        data.with_bytes(|bytes| write_unfetched(&bytes[start..][..frame.len()], frame));
    } else {
        let mut staging = [0; FRAME_CAPACITY];
        for (piece, start) in frame.chunks_mut(FRAME_CAPACITY).zip((start..).step_by(FRAME_CAPACITY)) {
            let packed = &mut staging[..piece.len()];
            data.read(start, packed);
            write_unfetched(packed, piece);
        }
    }
    if is_probe(Some(at), frame.len()) {
        TIMED_BYTES.into_iter().for_each(|at| frame[at] = black_box(frame[at]));
    }
}

/// Copies without first fetching the lines of `to`.
fn write_unfetched(from: &[u8], to: &mut [u8]) {
    match Processor::here() {
        Processor::LateZen => tresse_layout::copy_short(from, to),
        _ => tresse_layout::copy_past_caches(from, to),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// How many of these messages are read directly, if that takes so many microseconds.
    fn reads(distance: &mut Distance, far: &AtomicBool, source: Source, times: &[u64]) -> usize {
        let is_read = |time: &&u64| {
            let is_read = !distance.shuns(far, source, MIB);
            is_read.then(|| distance.note_direct_copy(far, MIB, Duration::from_micros(**time))).is_some()
        };
        times.iter().filter(is_read).count()
    }

    #[test]
    fn only_data_that_keeps_coming_slowly_from_its_senders_cache_goes_in_frames_and_not_for_ever() {
        let (distance, far) = (&mut Distance::default(), &AtomicBool::new(false));
        assert_eq!(reads(distance, far, Source::Cached, &[105, 105, 105, 45].repeat(25)), 100);
        assert_eq!(reads(distance, far, Source::Uncached, &[150; 100]), 100);
        assert!(!distance.shuns(far, Source::Cached, MIB));
        (0..64).for_each(|_| distance.note_direct_copy(far, MIB, Duration::from_micros(150)));
        assert_eq!(reads(distance, far, Source::Cached, &[105; 1031]), 7);
        assert_eq!(reads(distance, far, Source::Cached, &[105; 20]), 8);
        far.store(false, Relaxed);
        assert_eq!(reads(distance, far, Source::Cached, &[45; 20]), 19);
    }

    #[test]
    fn small_pages_are_allowed_longer() {
        let (distance, far) = (&mut Distance::default(), &AtomicBool::new(true));
        assert_eq!([130, 350].map(|time| reads(distance, far, Source::SmallPages, &[time; 100])), [100, 8]);
    }
}
