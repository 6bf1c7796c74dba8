//! The innermost copy loops between scattered memory and a packed stream.

#[cfg_attr(target_arch = "x86_64", path = "mover/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "mover/aarch64.rs")]
mod vector;

use crate::copy::{both_ends, copy};
use crate::processor::{prefetch_for_reading, prefetch_for_writing};
use crate::shape::{Visitor, with_ranges};

/// How far ahead the loops over short blocks ask for lines. The processor's own guesses stop at the end of each page.
const BLOCKS_AHEAD: isize = 64;
const STREAM_BYTES_AHEAD: usize = 512;
/// Records are moved field by field, so many at a time that they stay in the nearest cache.
const RECORDS_IN_A_TILE: usize = 32;

/// Moves bytes between `memory` and the next bytes of `stream`: into the stream if `PACK`, else out of it.
#[derive(Clone, Copy)]
pub(crate) struct Mover<const PACK: bool> {
    memory: *mut u8,
    stream: *mut u8,
}

/// A loop over blocks, which is compiled once for each way of copying one.
trait Blocks: Sized {
    fn each(self, len: usize, copy: impl Fn(*const u8, *mut u8, usize));

    /// # Safety
    /// All the blocks must be valid in memory and in the stream.
    #[inline(never)]
    unsafe fn transfer(self, len: usize) {
        // SAFETY: the caller's promise, and each word is no longer than a block.
        unsafe {
            match len {
                1 => self.each(1, |from, to, _| *to = *from),
                2..4 => self.each(len, |from, to, len| both_ends::<u16>(from, to, len)),
                4 => self.each(4, |from, to, len| both_ends::<u32>(from, to, len)),
                5..8 => self.each(len, |from, to, len| both_ends::<u32>(from, to, len)),
                8 => self.each(8, |from, to, len| both_ends::<u64>(from, to, len)),
                9..16 => self.each(len, |from, to, len| both_ends::<u64>(from, to, len)),
                16 => self.each(16, |from, to, len| both_ends::<u128>(from, to, len)),
                17..=32 => self.each(len, |from, to, len| both_ends::<u128>(from, to, len)),
                33..=48 => self.each(len, |from, to, len| {
                    both_ends::<u128>(from, to, 16);
                    both_ends::<u128>(from.add(16), to.add(16), len - 16)
                }),
                49..=64 => self.each(len, |from, to, len| both_ends::<[u128; 2]>(from, to, len)),
                65..=128 => self.each(len, |from, to, len| both_ends::<[u128; 4]>(from, to, len)),
                _ => self.each(len, |from, to, len| copy(from, to, len)),
            }
        }
    }
}

/// `count` blocks, `stride` bytes apart in memory and `step` in the stream.
struct Spaced<const PACK: bool> {
    first: Mover<PACK>,
    stride: isize,
    step: usize,
    count: usize,
}

impl<const PACK: bool> Blocks for Spaced<PACK> {
    #[inline(always)]
    fn each(self, len: usize, copy: impl Fn(*const u8, *mut u8, usize)) {
        let mut place = self.first;
        for _ in 0..self.count {
            let (from, to) = place.ends();
            copy(from, to, len);
            place = place.further(self.stride, self.step);
        }
    }
}

/// Runs that are all as long.
struct Listed<'a, const PACK: bool>(Mover<PACK>, &'a [(isize, usize)]);

impl<const PACK: bool> Blocks for Listed<'_, PACK> {
    #[inline(always)]
    fn each(self, len: usize, copy: impl Fn(*const u8, *mut u8, usize)) {
        for (index, (offset, _)) in self.1.iter().enumerate() {
            let (from, to) = self.0.further(*offset, index * len).ends();
            copy(from, to, len);
        }
    }
}

impl<const PACK: bool> Mover<PACK> {
    /// # Safety
    /// Every run that is visited must be valid at `memory`, and the stream must hold all of them.
    pub unsafe fn new(memory: *mut u8, stream: *mut u8) -> Self {
        Self { memory, stream }
    }

    #[inline(always)]
    fn further(self, in_memory: isize, in_stream: usize) -> Self {
        Self { memory: self.memory.wrapping_offset(in_memory), stream: self.stream.wrapping_add(in_stream) }
    }

    /// Where a copy is from, and where it goes.
    #[inline(always)]
    fn ends(self) -> (*const u8, *mut u8) {
        if PACK { (self.memory, self.stream) } else { (self.stream, self.memory) }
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
        let (from, to) = self.further(offset, 0).ends();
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
            _ => {
                // SAFETY: the contract of `new`.
                unsafe { Spaced { first: self.further(offset, 0), stride, step: len, count }.transfer(len) };
                *self = self.further(0, len * count);
            }
        }
    }

    #[inline]
    fn equal_runs(&mut self, base: isize, runs: &[(isize, usize)], len: usize) {
        // SAFETY: the contract of `new`.
        unsafe { Listed(self.further(base, 0), runs).transfer(len) };
        *self = self.further(0, len * runs.len());
    }

    /// The order of the stores does not matter, since a receive's blocks may not overlap.
    fn records(&mut self, base: isize, runs: &[(isize, usize)], stride: isize, count: usize) {
        let step = runs.last().map_or(0, |(_, end)| *end);
        for first in (0..count).step_by(RECORDS_IN_A_TILE) {
            let (base, count) = (base.wrapping_add(first as isize * stride), RECORDS_IN_A_TILE.min(count - first));
            for (offset, range) in with_ranges(runs, 0) {
                let first = self.further(base.wrapping_add(offset), range.start);
                // SAFETY: the contract of `new`.
                unsafe { Spaced { first, stride, step, count }.transfer(range.len()) };
            }
            *self = self.further(0, step * count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_runs_of_short_blocks_move_whole_and_spare_their_gaps() {
        let vectorized = [(4, 8, 1001), (8, 16, 1001), (8, 24, 257), (4, 12, 300), (8, 32, 64), (1, 2, 999)];
        let masked = (16..24).flat_map(|count| [(4, 8, count), (4, 20, count), (8, 16, count), (12, 16, count)]);
        for (len, stride, count) in vectorized.into_iter().chain(masked).chain((1..140).map(|len| (len, len + 3, 21))) {
            let mut memory: Vec<u8> = (0..stride * count).map(|at| (at % 251) as u8).collect();
            let (mut stream, mut unpacked) = (vec![0; len * count], vec![0xff; memory.len()]);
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
