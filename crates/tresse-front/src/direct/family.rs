//! What the short way must know of the target when it is compiled. Asking at each call would take jumps.

use crate::Constants;
use crate::status::{KnownStatus, MpichStatus, OpenMpiStatus, StandardStatusOfMpich};
use std::ffi::c_int;

pub trait Family {
    type Handle: Word;
    type Status: KnownStatus;
    const CONSTANTS: Constants;
    /// How many low bits are zero in each of its handles.
    const SHIFT: u32 = 0;
    /// Whether `Status` is truly its layout.
    const HAS_KNOWN_STATUS: bool = true;
}

pub enum Mpich {}
pub enum OpenMpi {}
/// The standard ABI, and whether what is private in a status is packed as MPICH does it.
pub enum Standard<const IS_MPICHS: bool> {}

impl Family for Mpich {
    type Handle = c_int;
    type Status = MpichStatus;
    const CONSTANTS: Constants = include!(concat!(env!("OUT_DIR"), "/mpich.rs"));
}

impl Family for OpenMpi {
    type Handle = usize;
    type Status = OpenMpiStatus;
    const CONSTANTS: Constants = include!(concat!(env!("OUT_DIR"), "/open_mpi.rs"));
    const SHIFT: u32 = 3;
}

impl<const IS_MPICHS: bool> Family for Standard<IS_MPICHS> {
    type Handle = usize;
    type Status = StandardStatusOfMpich;
    const CONSTANTS: Constants = include!(concat!(env!("OUT_DIR"), "/standard.rs"));
    const HAS_KNOWN_STATUS: bool = IS_MPICHS;
}

/// A handle of the target, and the same as [`Numbering`](crate::numbering::Numbering) has it.
pub trait Word: Copy + PartialEq {
    fn from_bits(bits: usize) -> Self;
    fn bits(self) -> usize;
}

impl Word for c_int {
    #[inline(always)]
    fn from_bits(bits: usize) -> Self {
        bits as Self
    }

    #[inline(always)]
    fn bits(self) -> usize {
        self as u32 as usize
    }
}

impl Word for usize {
    #[inline(always)]
    fn from_bits(bits: usize) -> Self {
        bits
    }

    #[inline(always)]
    fn bits(self) -> usize {
        self
    }
}

/// Evaluates `work` with `F` as the family whose status has this layout.
macro_rules! by_family {
    ($layout:expr, $F:ident => $work:expr) => {{
        use $crate::{direct::family, status::Layout};
        let layout: u8 = $layout;
        if layout == Layout::Mpich as u8 {
            type $F = family::Mpich;
            $work
        } else if layout == Layout::OpenMpi as u8 {
            type $F = family::OpenMpi;
            $work
        } else if layout == Layout::StandardOfMpich as u8 {
            type $F = family::Standard<true>;
            $work
        } else {
            type $F = family::Standard<false>;
            $work
        }
    }};
}

pub(crate) use by_family;
