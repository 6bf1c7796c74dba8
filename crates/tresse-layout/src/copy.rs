//! The innermost copy loops between scattered memory and a packed stream.

use crate::processor::{Processor, prefetch_for_reading, prefetch_for_writing};
use crate::shape::Visitor;

/// How far ahead the loops over short blocks ask for lines. The processor's own guesses stop at the end of each page.
const BLOCKS_AHEAD: isize = 64;
const STREAM_BYTES_AHEAD: usize = 512;

/// Moves bytes between `memory` and the next bytes of `stream`: into the stream if `PACK`, else out of it.
pub(crate) struct Mover<const PACK: bool> {
    memory: *mut u8,
    stream: *mut u8,
}

impl<const PACK: bool> Mover<PACK> {
    /// # Safety
    /// Every run that is visited must be valid at `memory`, and the stream must hold all of them.
    pub unsafe fn new(memory: *mut u8, stream: *mut u8) -> Self {
        Self { memory, stream }
    }

    #[inline(always)]
    fn pair<const LEN: usize>(&mut self, offset: isize, stride: isize) {
        #[cfg(target_arch = "x86_64")]
        if !PACK && LEN == 8 {
            // SAFETY: the contract of `new`.
            unsafe { vector::unpack_two_words(self.memory.wrapping_offset(offset), self.stream, stride) };
            self.stream = self.stream.wrapping_add(2 * LEN);
            return;
        }
        self.run(offset, LEN);
        self.run(offset.wrapping_add(stride), LEN);
    }

    #[inline(always)]
    fn fixed<const LEN: usize>(&mut self, mut offset: isize, stride: isize, count: usize) {
        let looks_ahead = !PACK && count >= 4 * BLOCKS_AHEAD as usize && stride.unsigned_abs() <= 16;
        for _ in 0..count / 8 {
            if looks_ahead {
                for block in [BLOCKS_AHEAD, BLOCKS_AHEAD + 4] {
                    prefetch_for_writing(self.memory.addr().wrapping_add_signed(offset.wrapping_add(block * stride)));
                }
                prefetch_for_reading(self.stream.addr() + STREAM_BYTES_AHEAD);
            }
            for _ in 0..4 {
                self.pair::<LEN>(offset, stride);
                offset = offset.wrapping_add(stride.wrapping_mul(2));
            }
        }
        for _ in 0..count % 8 {
            self.run(offset, LEN);
            offset = offset.wrapping_add(stride);
        }
    }
}

impl<const PACK: bool> Visitor for Mover<PACK> {
    #[inline(always)]
    fn run(&mut self, offset: isize, len: usize) {
        let memory = self.memory.wrapping_offset(offset);
        let (from, to) = if PACK { (memory, self.stream) } else { (self.stream, memory) };
        // SAFETY: the contract of `new`.
        unsafe { copy(from, to, len) };
        self.stream = self.stream.wrapping_add(len);
    }

    fn strided(&mut self, mut offset: isize, len: usize, stride: isize, mut count: usize) {
        // SAFETY: the contract of `new`.
        let done =
            unsafe { vector::strided::<PACK>(self.memory.wrapping_offset(offset), self.stream, len, stride, count) };
        self.stream = self.stream.wrapping_add(done * len);
        offset = offset.wrapping_add(done as isize * stride);
        count -= done;
        match len {
            1 => self.fixed::<1>(offset, stride, count),
            2 => self.fixed::<2>(offset, stride, count),
            4 => self.fixed::<4>(offset, stride, count),
            8 => self.fixed::<8>(offset, stride, count),
            12 => self.fixed::<12>(offset, stride, count),
            16 => self.fixed::<16>(offset, stride, count),
            24 => self.fixed::<24>(offset, stride, count),
            32 => self.fixed::<32>(offset, stride, count),
            64 => self.fixed::<64>(offset, stride, count),
            _ => (0..count as isize).for_each(|block| self.run(offset.wrapping_add(block * stride), len)),
        }
    }
}

const SHORT: usize = 64;

/// Whether a copy of this length overwrites its target's lines without fetching them, so that a prefetch would only hinder it.
#[inline(always)]
pub fn is_copied_unfetched(len: usize) -> bool {
    (4 << 10..=64 << 10).contains(&len) && Processor::here() == Processor::LateZen
}

/// Whether this much data would only crowd the caches, on a processor that gains by writing past them.
#[inline]
pub fn outgrows_caches(len: usize) -> bool {
    len >= 8 << 20 && Processor::here().is_before_zen_5()
}

/// `copy_from_slice` that neither fetches the lines of `to` nor keeps them, where the processor can.
pub fn copy_past_caches(from: &[u8], to: &mut [u8]) {
    assert_eq!(from.len(), to.len());
    // SAFETY: both slices are that long, and they do not overlap.
    unsafe { vector::copy_past_caches(from.as_ptr(), to.as_mut_ptr(), to.len()) }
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

/// `memmove`, with short lengths done in line.
///
/// # Safety
/// Both ranges must be valid for `len` bytes.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    macro_rules! both_ends {
        ($word:ty) => {{
            let last = len - size_of::<$word>();
            let words = (from.cast::<$word>().read_unaligned(), from.add(last).cast::<$word>().read_unaligned());
            to.cast::<$word>().write_unaligned(words.0);
            to.add(last).cast::<$word>().write_unaligned(words.1);
        }};
    }
    // SAFETY: every access is within `len` bytes, and all loads come before the stores.
    unsafe {
        if (8..=16).contains(&len) {
            return both_ends!(u64);
        }
        // The others are not rare, but this way of the commonest is laid out straight.
        std::hint::cold_path();
        if len > SHORT {
            vector::copy(from, to, len)
        } else if len > 32 {
            both_ends!([u128; 2])
        } else if len > 16 {
            both_ends!(u128)
        } else if len >= 4 {
            both_ends!(u32)
        } else if len >= 2 {
            both_ends!(u16)
        } else if len == 1 {
            *to = *from
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod vector {
    use super::{Processor, STREAM_BYTES_AHEAD, is_copied_unfetched, outgrows_caches};
    use super::{prefetch_for_reading, prefetch_for_writing};
    use std::arch::x86_64::*;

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
            _ if outgrows_caches(len) => Way::PastCaches,
            // Zen 3's string copy, which the C library uses, is also 20 times slower if the target is just ahead in its page.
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
            prefetch_for_reading(from.addr() + (at + 4 * STREAM_BYTES_AHEAD).min(len - 1));
            for half in [at, at + 32] {
                // SAFETY: the caller passes whole lines of `to`.
                unsafe { _mm256_stream_si256(to.add(half).cast(), _mm256_loadu_si256(from.add(half).cast())) }
            }
        }
        // It orders these stores before later ones.
        _mm_sfence();
    }

    /// Moves as many leading blocks as a vector kernel can, and returns their number.
    /// The gaps belong to the program, so unpacking must store block by block.
    pub unsafe fn strided<const PACK: bool>(
        memory: *mut u8,
        stream: *mut u8,
        len: usize,
        stride: isize,
        count: usize,
    ) -> usize {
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
                let word =
                    |lane: usize| memory.offset((index * 4 + lane) as isize * stride).cast::<i64>().read_unaligned();
                _mm256_storeu_si256(
                    stream.add(index * 32).cast(),
                    _mm256_set_epi64x(word(3), word(2), word(1), word(0)),
                );
            }
        }
        count / 4 * 4
    }
}

#[cfg(target_arch = "aarch64")]
mod vector {
    use std::arch::aarch64::*;
    pub use std::ptr::{copy, copy_nonoverlapping as copy_past_caches};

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

    #[test]
    fn long_runs_of_short_blocks_move_whole_and_spare_their_gaps() {
        for (len, stride, count) in [(4, 8, 1001), (8, 16, 1001), (8, 24, 257), (4, 12, 300), (8, 32, 64), (1, 2, 999)]
        {
            let (mut memory, mut stream) = (numbered(stride * count), vec![0; len * count]);
            let mut unpacked = vec![0xff; memory.len()];
            // SAFETY: each vector holds its blocks.
            unsafe {
                Mover::<true>::new(memory.as_mut_ptr(), stream.as_mut_ptr()).strided(0, len, stride as isize, count);
                Mover::<false>::new(unpacked.as_mut_ptr(), stream.as_mut_ptr()).strided(0, len, stride as isize, count);
            }
            assert!(stream.iter().eq(memory.chunks(stride).flat_map(|block| &block[..len])));
            memory.chunks_mut(stride).for_each(|block| block[len..].fill(0xff));
            assert!(unpacked == memory, "blocks of {len} every {stride}");
        }
    }
}
