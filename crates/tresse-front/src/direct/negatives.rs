//! Ranks and tags between two ABIs, whose special values all lie from -4 to -1.

use super::family::Family;
use crate::{Abi, Pairs};
use std::ffi::c_int;
use std::hint::select_unpredictable;
use tresse_standard::disguised;

enum Negatives {
    Alike,
    /// -1 changes places with -2, and -3 with -4, which takes no table.
    Swapped,
    /// The other side's values for those four.
    Table([c_int; 4]),
}

impl Negatives {
    /// What means nothing on this side may be disguised, so that it means nothing on the other.
    const fn between(from: Pairs, to: Pairs, disguises: bool) -> Self {
        let mut table =
            if disguises { [disguised(-4), disguised(-3), disguised(-2), disguised(-1)] } else { [-4, -3, -2, -1] };
        let (mut index, mut alike, mut swapped) = (0, true, disguises);
        while index < from.len() {
            let ((this, standard), other) = (from[index], to[index]);
            assert!(standard == other.1, "every ABI has the same special ranks and tags");
            table[(this + 4) as usize] = other.0;
            alike &= this == other.0;
            swapped &= this ^ 1 == other.0;
            index += 1;
        }
        // MPICH's library of the standard ABI takes a tag of -1 for any, so nothing meaningless may become that.
        match (alike, swapped && table[2] != disguised(-2)) {
            (true, _) => Self::Alike,
            (_, true) => Self::Swapped,
            _ => Self::Table(table),
        }
    }

    /// Without a branch: at the edges of a grid, the null process and real neighbours take turns.
    #[inline(always)]
    fn translate(&self, value: c_int) -> c_int {
        let is_special = value as u32 >= -4_i32 as u32;
        match self {
            Self::Alike => value,
            Self::Swapped => value ^ c_int::from(is_special),
            Self::Table(table) => select_unpredictable(is_special, table[value as usize % 4], value),
        }
    }
}

macro_rules! translations {
    ($($name:ident: $kind:ident $from:ident => $to:ident, $disguises:literal;)*) => {$(
        #[inline(always)]
        pub(super) fn $name<A: Abi, F: Family>(value: c_int) -> c_int {
            const { &Negatives::between($from::CONSTANTS.$kind, $to::CONSTANTS.$kind, $disguises) }.translate(value)
        }
    )*};
}

translations! {
    its_rank: rank A => F, true;
    its_tag: tag A => F, true;
    own_rank: rank F => A, false;
    own_tag: tag F => A, false;
}
