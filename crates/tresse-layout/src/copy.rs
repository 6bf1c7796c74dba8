//! Copies of contiguous bytes, each in the way that suits its length and the processor.

use crate::processor::Processor;
#[cfg(target_arch = "aarch64")]
use std::ptr::{copy as copy_long, copy_nonoverlapping as copy_unkept};
#[cfg(target_arch = "x86_64")]
use vector::{copy as copy_long, copy_past_caches as copy_unkept};

const SHORT: usize = 64;
/// A copy of this length would only crowd the caches.
const VAST: usize = 8 << 20;

/// Whether a copy of this length overwrites its target's lines without fetching them, so that a prefetch would only hinder it.
#[inline(always)]
pub fn is_copied_unfetched(len: usize) -> bool {
    (4 << 10..=64 << 10).contains(&len) && Processor::here() == Processor::LateZen
}

/// Whether a message of this length is best written past the caches, piece by piece. From Zen 5 on, only a copy in one go is.
#[inline]
pub fn outgrows_caches(len: usize) -> bool {
    len >= VAST && Processor::here().is_before_zen_5()
}

/// `copy_from_slice` that neither fetches the lines of `to` nor keeps them, where the processor can.
pub fn copy_past_caches(from: &[u8], to: &mut [u8]) {
    assert_eq!(from.len(), to.len());
    // SAFETY: both slices are that long, and they do not overlap.
    unsafe { copy_unkept(from.as_ptr(), to.as_mut_ptr(), to.len()) }
}

/// `copy_from_slice`, for lengths that are mostly short.
#[inline(always)]
pub fn copy_short(from: &[u8], to: &mut [u8]) {
    assert_eq!(from.len(), to.len());
    // SAFETY: both slices are that long.
    unsafe { copy(from.as_ptr(), to.as_mut_ptr(), to.len()) }
}

/// `extend_from_slice`, by the copy that suits the processor.
#[inline]
pub fn append(to: &mut Vec<u8>, from: &[u8]) {
    to.reserve(from.len());
    // SAFETY: there is room, and the copy fills all that the length then takes in.
    unsafe {
        copy(from.as_ptr(), to.as_mut_ptr().add(to.len()), from.len());
        to.set_len(to.len() + from.len());
    }
}

/// `memmove` of one to two words' worth.
///
/// # Safety
/// Both ranges must be valid for `len` bytes, and a word must be no longer.
#[inline(always)]
pub(crate) unsafe fn both_ends<Word>(from: *const u8, to: *mut u8, len: usize) {
    let last = len - size_of::<Word>();
    // SAFETY: every access is within `len` bytes, and all loads come before the stores.
    unsafe {
        let words = (from.cast::<Word>().read_unaligned(), from.add(last).cast::<Word>().read_unaligned());
        to.cast::<Word>().write_unaligned(words.0);
        to.add(last).cast::<Word>().write_unaligned(words.1);
    }
}

/// `memmove`, with short lengths done in line.
///
/// # Safety
/// Both ranges must be valid for `len` bytes.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise, and each word is no longer than `len`.
    unsafe {
        if (8..=16).contains(&len) {
            return both_ends::<u64>(from, to, len);
        }
        // The others are not rare, but this way of the commonest is laid out straight.
        std::hint::cold_path();
        if len > SHORT {
            copy_long(from, to, len)
        } else if len > 32 {
            both_ends::<[u128; 2]>(from, to, len)
        } else if len > 16 {
            both_ends::<u128>(from, to, len)
        } else if len >= 4 {
            both_ends::<u32>(from, to, len)
        } else if len >= 2 {
            both_ends::<u16>(from, to, len)
        } else if len == 1 {
            *to = *from
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod vector {
    use super::{Processor, VAST, is_copied_unfetched};
    use crate::processor::prefetch_for_reading;
    use std::arch::x86_64::*;

    const BYTES_AHEAD: usize = 2 << 10;

    enum Way {
        Library,
        Loop,
        /// A loop over both halves at once, which has twice as many lines on their way.
        Halves,
        String,
        PastCaches,
    }

    /// For a frame's worth of bytes that another core has or will read, a plain loop beats the C library's copy, or on
    /// some processors the string copy does.
    #[inline(always)]
    fn way(from: usize, to: usize, len: usize) -> Way {
        match len {
            _ if len < 1 << 10 || from.abs_diff(to) < len => Way::Library,
            _ if is_copied_unfetched(len) => Way::String,
            VAST.. if Processor::here() != Processor::Other => Way::PastCaches,
            // The C library would use the string copy, which can also stall as the kernel's does.
            0x1800.. if Processor::here().is_before_zen_5() => Way::Halves,
            ..=0x2000 => Way::Loop,
            _ => Way::Library,
        }
    }

    #[inline]
    pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller vouches for both ranges. They overlap only in the last way, and the loop has its AVX2.
        unsafe {
            match way(from.addr(), to.addr(), len) {
                Way::String => {
                    std::arch::asm!("rep movsb", inout("rsi") from => _, inout("rdi") to => _, inout("rcx") len => _,
                        options(nostack, preserves_flags))
                }
                Way::PastCaches => copy_past_caches(from, to, len),
                Way::Loop if is_x86_feature_detected!("avx2") => copy_lines::<1>(from, to, len),
                Way::Halves if is_x86_feature_detected!("avx2") => copy_lines::<2>(from, to, len),
                _ => std::ptr::copy(from, to, len),
            }
        }
    }

    /// Of at least one line. A store that straddles two lines costs two, so all but the first and last are aligned.
    #[target_feature(enable = "avx2")]
    unsafe fn copy_lines<const PARTS: usize>(from: *const u8, to: *mut u8, len: usize) {
        let copy_line = |at: usize| {
            // SAFETY: the line is within both ranges. The fence only keeps the compiler from calling `memcpy` instead.
            unsafe {
                let halves = [at, at + 32].map(|half| _mm256_loadu_si256(from.add(half).cast()));
                _mm256_storeu_si256(to.add(at).cast(), halves[0]);
                _mm256_storeu_si256(to.add(at + 32).cast(), halves[1]);
                std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
            }
        };
        let start = to.addr().wrapping_neg() % 64;
        let part_len = (len - start) / (64 * PARTS) * 64;
        if start > 0 {
            copy_line(0);
        }
        for at in (start..start + part_len).step_by(64) {
            (0..PARTS).for_each(|part| copy_line(at + part * part_len));
        }
        (start + PARTS * part_len..len).step_by(64).for_each(|at| copy_line(at.min(len - 64)));
    }

    /// The ranges must not overlap.
    pub unsafe fn copy_past_caches(from: *const u8, to: *mut u8, len: usize) {
        let start = len.min(to.addr().wrapping_neg() % 64);
        let end = if is_x86_feature_detected!("avx") { len - (len - start) % 64 } else { start };
        // SAFETY: the three parts lie within both ranges. The middle one is of whole lines of `to`, or empty without AVX.
        unsafe {
            std::ptr::copy_nonoverlapping(from, to, start);
            std::ptr::copy_nonoverlapping(from.add(end), to.add(end), len - end);
            if end > start {
                stream_lines(from.add(start), to.add(start), end - start);
            }
        }
    }

    #[target_feature(enable = "avx")]
    unsafe fn stream_lines(from: *const u8, to: *mut u8, len: usize) {
        for at in (0..len).step_by(64) {
            // Beyond its end, the source may be another core's.
            prefetch_for_reading(from.addr() + (at + BYTES_AHEAD).min(len - 1));
            for half in [at, at + 32] {
                // SAFETY: the caller passes whole lines of `to`.
                unsafe { _mm256_stream_si256(to.add(half).cast(), _mm256_loadu_si256(from.add(half).cast())) }
            }
        }
        // It orders these stores before later ones.
        _mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(len: usize) -> Vec<u8> {
        (0..len).map(|at| (at % 251) as u8).collect()
    }

    #[test]
    fn every_way_of_copying_acts_like_memmove() {
        for len in (0..70).chain(1023..1090).chain([4095, 4096, 4097]).chain(8190..8330) {
            for (from, to) in [(0, 9000), (9003, 1), (0, 5), (5, 0), (0, len), (len, 1), (3, 3 * 4096 + 16)] {
                let (mut bytes, mut expected) = (numbered(21_000), numbered(21_000));
                expected.copy_within(from..from + len, to);
                let start = bytes.as_mut_ptr();
                // SAFETY: both ranges are within the vector.
                unsafe { copy(start.add(from), start.add(to), len) };
                assert!(bytes == expected, "{len} bytes from {from} to {to}");
            }
        }
    }

    #[test]
    fn a_copy_past_the_caches_is_whole_at_any_alignment_and_spares_its_neighbours() {
        for (len, at) in [0, 1, 63, 64, 65, 200, 8192].into_iter().flat_map(|len| (0..66).map(move |at| (len, at))) {
            let (from, mut to) = (numbered(len + 3), vec![0xff; len + 130]);
            copy_past_caches(&from[3..], &mut to[at..][..len]);
            assert!(to == [&vec![0xff; at], &from[3..], &vec![0xff; 130 - at]].concat(), "{len} bytes to {at}");
        }
        let (from, mut to) = (numbered((8 << 20) + 77), vec![0; (8 << 20) + 78]);
        copy_short(&from, &mut to[1..]);
        assert!(to[0] == 0 && to[1..] == from);
    }
}
