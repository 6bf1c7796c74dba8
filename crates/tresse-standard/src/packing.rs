//! Where a library of the standard ABI keeps what is private in a status.
//!
//! Only its own functions are promised to know, and asking them takes 40 ns for each status. So they fill a few once,
//! and the layout is learnt from those.

use crate::Status;
use std::ffi::c_int;

/// A status of the standard ABI, as any library has it.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct PackedStatus {
    pub source: c_int,
    pub tag: c_int,
    pub error: c_int,
    pub private: Private,
}

type Private = [u32; 5];

/// A private word, and how far up in it a value lies.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    word: Word,
    shift: u32,
}

/// An index that needs no check.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
enum Word {
    First,
    Second,
    Third,
    Fourth,
    Fifth,
}

impl Place {
    /// The place in which a value of 1 has appeared.
    fn of_one(private: Private) -> Option<Self> {
        let words = [Word::First, Word::Second, Word::Third, Word::Fourth, Word::Fifth];
        let word = words.into_iter().find(|word| private[*word as usize] != 0)?;
        Some(Self { word, shift: private[word as usize].trailing_zeros() })
    }

    #[inline(always)]
    fn read(self, private: &Private) -> u32 {
        private[self.word as usize].wrapping_shr(self.shift)
    }

    #[inline(always)]
    fn add(self, private: &mut Private, value: u32) {
        private[self.word as usize] |= value.wrapping_shl(self.shift);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Packing {
    /// The two halves of the bytes.
    low: Word,
    high: Place,
    cancelled: Place,
}

impl Packing {
    pub const MPICH: Self = Self {
        low: Word::First,
        high: Place { word: Word::Second, shift: 1 },
        cancelled: Place { word: Word::Second, shift: 0 },
    };

    /// `fill` has the library set the bytes and the cancellation in a status of zeros. `None` unless what is learnt
    /// agrees with the library both ways, on every bit of a count.
    pub fn learn(fill: impl Fn(u64, bool) -> Private) -> Option<Self> {
        let (low, high) = (Place::of_one(fill(1, false))?.word, Place::of_one(fill(1 << 32, false))?);
        let learnt = Self { low, high, cancelled: Place::of_one(fill(0, true))? };
        let agrees = |bytes: u64, cancelled: bool| {
            let private = fill(bytes, cancelled);
            let read = learnt.unpack(&PackedStatus { private, ..PackedStatus::default() });
            (read.bytes, read.cancelled) == (bytes, cancelled.into()) && learnt.pack(read).private == private
        };
        (0..=62).map(|bits| (1 << bits) - 1).all(|bytes| agrees(bytes, false) && agrees(bytes, true)).then_some(learnt)
    }

    #[inline(always)]
    pub fn unpack(&self, PackedStatus { source, tag, error, private }: &PackedStatus) -> Status {
        let bytes = u64::from(self.high.read(private)) << 32 | u64::from(private[self.low as usize]);
        let cancelled = (self.cancelled.read(private) & 1) as c_int;
        Status { source: *source, tag: *tag, error: *error, bytes, cancelled, unused: [0; 2] }
    }

    #[inline(always)]
    pub fn pack(&self, Status { source, tag, error, bytes, cancelled, .. }: Status) -> PackedStatus {
        let mut private = Private::default();
        private[self.low as usize] = bytes as u32;
        self.high.add(&mut private, (bytes >> 32) as u32);
        self.cancelled.add(&mut private, (cancelled != 0).into());
        PackedStatus { source, tag, error, private }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn halves(bytes: u64) -> (u32, u32) {
        (bytes as u32, (bytes >> 32) as u32)
    }

    #[test]
    fn a_count_in_two_words_is_found_wherever_it_lies() {
        type Layout = fn((u32, u32), u32) -> Private;
        let layouts: [Layout; 3] = [
            |(low, high), cancelled| [low, high << 1 | cancelled, 0, 0, 0],
            |(low, high), cancelled| [cancelled, low, high, 0, 0],
            |(low, high), cancelled| [0, 0, cancelled << 7, high, low],
        ];
        for (index, layout) in layouts.into_iter().enumerate() {
            let packing = Packing::learn(|bytes, cancelled| layout(halves(bytes), cancelled.into())).unwrap();
            let private = layout(halves(5_000_000_001), 1);
            let read = packing.unpack(&PackedStatus { source: 3, tag: 4, error: 5, private });
            assert_eq!((read.source, read.tag, read.error, read.bytes, read.cancelled), (3, 4, 5, 5_000_000_001, 1));
            assert_eq!(packing.pack(read).private, private);
            assert_eq!(packing == Packing::MPICH, index == 0);
        }
    }

    #[test]
    fn any_other_layout_is_left_to_the_library() {
        let layouts: [fn(u64, u32) -> Private; 5] = [
            |_, _| [0; 5],
            |bytes, cancelled| [bytes as u32, cancelled, 0, 0, 0],
            |bytes, cancelled| [halves(bytes << 1).0, halves(bytes << 1).1, cancelled, 0, 0],
            |bytes, cancelled| [halves(bytes).0, halves(bytes).1, cancelled, 0, 0xfeed],
            |bytes, cancelled| [halves(bytes).0, halves(bytes).1 | cancelled << 31, 0, 0, 0],
        ];
        for layout in layouts {
            assert!(Packing::learn(|bytes, cancelled| layout(bytes, cancelled.into())).is_none());
        }
    }
}
