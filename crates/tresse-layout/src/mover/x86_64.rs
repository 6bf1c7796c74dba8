//! Vector kernels for short blocks.

use super::STREAM_BYTES_AHEAD;
use crate::processor::{Processor, prefetch_for_reading, prefetch_for_writing};
use std::arch::x86_64::*;

/// The bytes in one of AVX-512.
const VECTOR: usize = 64;

/// Moves as many leading blocks as a vector kernel can, and returns their number.
/// The gaps belong to the program, so unpacking must store block by block, or through a mask.
pub unsafe fn strided<const PACK: bool>(
    memory: *mut u8,
    stream: *mut u8,
    len: usize,
    stride: isize,
    count: usize,
) -> usize {
    if !PACK && count >= 16 && suits_masks(len, stride) {
        // SAFETY: the processor has AVX-512, and the caller vouches for the blocks and the stream.
        return unsafe { unpack_through_mask(memory, stream, len, stride as usize, count) };
    }
    if !PACK || count < 16 || !is_x86_feature_detected!("avx2") {
        return 0;
    }
    // SAFETY: the processor has AVX2, and the caller vouches for the blocks and the stream.
    unsafe {
        match (len, stride) {
            (4, 8) => pack_every_other::<4>(memory, stream, count),
            (8, 16) => pack_every_other::<8>(memory, stream, count),
            (8, _) => pack_words(memory, stream, stride, count),
            _ => 0,
        }
    }
}

/// Whether four blocks of whole lanes lie within a vector. On some of Intel's processors, one so wide would slow the clock.
#[inline]
fn suits_masks(len: usize, stride: isize) -> bool {
    let Ok(stride @ 4..=VECTOR) = usize::try_from(stride) else { return false };
    (4..=stride).contains(&len)
        && 3 * stride + len <= VECTOR
        && (len | stride).is_multiple_of(4)
        && Processor::here() == Processor::LateZen
        && is_x86_feature_detected!("avx512f")
}

#[target_feature(enable = "avx512f")]
unsafe fn unpack_through_mask(memory: *mut u8, stream: *const u8, len: usize, stride: usize, count: usize) -> usize {
    let (blocks, lanes) = ((VECTOR - len) / stride + 1, ((1_u32 << (len / 4)) - 1) as __mmask16);
    let mask = (0..blocks).fold(0, |mask, block| mask | lanes << (block * stride / 4));
    let places =
        _mm512_maskz_expand_epi32(mask, _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
    // The last blocks are left out, so that no load passes the end of the stream. A masked or expanding load would not, but
    // the processor fetches nothing ahead of those.
    let vectors = (count * len).checked_sub(VECTOR).map_or(0, |last| last / (blocks * len) + 1);
    for first in (0..vectors).map(|vector| vector * blocks) {
        // SAFETY: the load is within the stream, and the store touches only the lanes of the mask, which are the caller's blocks.
        unsafe {
            let values = _mm512_permutexvar_epi32(places, _mm512_loadu_si512(stream.add(first * len).cast()));
            _mm512_mask_storeu_epi32(memory.add(first * stride).cast(), mask, values);
        }
    }
    vectors * blocks
}

/// One load serves both stores. The compiler would split it.
#[inline(always)]
pub unsafe fn unpack_two_words(to: *mut u8, from: *const u8, stride: isize) {
    // SAFETY: the caller vouches for both blocks and the stream.
    unsafe {
        std::arch::asm!("movups {pair}, [{from}]", "movlps [{to}], {pair}", "movhps [{to} + {stride}], {pair}",
            pair = out(xmm_reg) _, from = in(reg) from, to = in(reg) to, stride = in(reg) stride,
            options(nostack, preserves_flags))
    }
}

#[target_feature(enable = "avx2")]
unsafe fn pack_every_other<const LEN: usize>(memory: *const u8, stream: *mut u8, count: usize) -> usize {
    // The last block is left out, so that no load passes the end of the data.
    let vectors = (count - 1) * LEN / 32;
    // AMD's processors do better left alone.
    let looks_ahead = count >= 256 && Processor::here() == Processor::Other;
    for index in 0..vectors {
        if looks_ahead {
            prefetch_for_reading(memory.addr() + index * 64 + 4 * STREAM_BYTES_AHEAD);
            // Beyond its end, the stream may be another core's.
            prefetch_for_writing(stream.addr() + (index * 32 + STREAM_BYTES_AHEAD).min((vectors - 1) * 32));
        }
        // SAFETY: a gap is shorter than a page and lies between two blocks, so it is mapped.
        unsafe {
            let low = _mm256_loadu_ps(memory.add(index * 64).cast());
            let high = _mm256_loadu_ps(memory.add(index * 64 + 32).cast());
            let mixed = match LEN {
                4 => _mm256_shuffle_ps::<0b10_00_10_00>(low, high),
                _ => _mm256_shuffle_ps::<0b01_00_01_00>(low, high),
            };
            let ordered = _mm256_permute4x64_pd::<0b11_01_10_00>(_mm256_castps_pd(mixed));
            _mm256_storeu_pd(stream.add(index * 32).cast(), ordered);
        }
    }
    vectors * 32 / LEN
}

#[target_feature(enable = "avx2")]
unsafe fn pack_words(memory: *const u8, stream: *mut u8, stride: isize, count: usize) -> usize {
    for index in 0..count / 4 {
        // SAFETY: only the caller's blocks and stream are touched.
        unsafe {
            let word = |lane: usize| memory.offset((index * 4 + lane) as isize * stride).cast::<i64>().read_unaligned();
            _mm256_storeu_si256(stream.add(index * 32).cast(), _mm256_set_epi64x(word(3), word(2), word(1), word(0)));
        }
    }
    count / 4 * 4
}
