//! Vector kernels for blocks of a word or less.

use std::arch::aarch64::*;

/// As on x86-64. Every such processor has NEON, whose loads can take every other, third or fourth element.
pub unsafe fn strided<const PACK: bool>(
    memory: *mut u8,
    stream: *mut u8,
    len: usize,
    stride: isize,
    count: usize,
) -> usize {
    macro_rules! pack {
        ($load:ident, $store:ident) => {{
            // The last block is left out, so that no load passes the end of the data.
            let vectors = (count - 1) * len / 16;
            for index in 0..vectors {
                // SAFETY: the caller vouches for the blocks and the stream. A gap is shorter than a page and lies
                // between two blocks, so it is mapped.
                unsafe {
                    let from = memory.add(index * 16 / len * stride as usize);
                    $store(stream.add(index * 16).cast(), $load(from.cast()).0)
                }
            }
            vectors * 16 / len
        }};
    }
    if !PACK || count < 16 || !(memory.addr() | stream.addr()).is_multiple_of(len) {
        return 0;
    }
    match (len, stride) {
        (4, 8) => pack!(vld2q_u32, vst1q_u32),
        (4, 12) => pack!(vld3q_u32, vst1q_u32),
        (4, 16) => pack!(vld4q_u32, vst1q_u32),
        (8, 16) => pack!(vld2q_u64, vst1q_u64),
        (8, 24) => pack!(vld3q_u64, vst1q_u64),
        (8, 32) => pack!(vld4q_u64, vst1q_u64),
        _ => 0,
    }
}
