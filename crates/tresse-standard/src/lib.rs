//! The types and constants of the standard MPI ABI: the waist that all other ABIs are translated onto.
//!
//! Read [`Handle`] and [`Status`]. Beside what the standard fixes, they state the little that fronts may assume of the
//! library behind the waist.

pub mod packing;

use std::ffi::{c_int, c_void};

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

/// A handle of any kind. Predefined ones are below [`Handle::PREDEFINED_END`]; all others are below
/// [`Handle::DYNAMIC_END`], so that they fit in an `int` with bits to spare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub usize);

impl Handle {
    pub const PREDEFINED_END: usize = 0x300;
    pub const DYNAMIC_END: usize = 1 << 30;

    /// What a front passes for a value that is no handle in its ABI. It keeps the low bits, for the error message.
    pub const fn invalid(given: u32) -> Self {
        Self(1 << 32 | given as usize)
    }
}

/// A look through so many requests takes as long as hundreds of polls.
pub const MANY_REQUESTS: usize = 2048;

/// What a front passes for a negative integer that means nothing in its ABI, but would in this one.
pub const fn disguised(given: c_int) -> c_int {
    c_int::MIN - given
}

/// The integer that the program gave, for an error message.
pub const fn undisguised(value: c_int) -> c_int {
    if value < c_int::MIN + 16 { c_int::MIN - value } else { value }
}

/// The last three fields are private in the standard.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, packed(4))]
pub struct Status {
    pub source: c_int,
    pub tag: c_int,
    pub error: c_int,
    pub bytes: u64,
    pub cancelled: c_int,
    pub unused: [c_int; 2],
}

/// The address of a function of the program, or one of the small numbers that stand for predefined ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Callback(pub usize);

impl Callback {
    pub const NOTHING: Self = Self(0);
    pub const DUPLICATE: Self = Self(1);

    /// # Safety
    /// It must be a real function, and `F` the type of a pointer to it.
    pub unsafe fn function<F: Copy>(self) -> F {
        // SAFETY: the caller's promise.
        unsafe { std::mem::transmute_copy(&self.0) }
    }
}

/// How long the arrays of a communicator's collectives are. `tresse_peer_counts` returns it, with zeros on any error.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct PeerCounts {
    pub peers: usize,
    pub sources: usize,
    pub destinations: usize,
}

/// A packet that the engine has put on a network, as it tells the function that was given to `tresse_observe`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Departure {
    /// The rail's name, in UTF-8.
    pub rail: *const u8,
    pub rail_len: usize,
    /// Nanoseconds.
    pub waited: u64,
    pub peer: u32,
    pub bytes: u32,
    pub frames: u32,
    pub is_resent: bool,
    pub is_forwarded: bool,
}

/// Names the directory to trace to.
pub const TRACE_VARIABLE: &str = "TRESSE_TRACE";

/// Names the MPI that the adapter stands on, as `openmpi`, `mpich` or `standard`, a colon, and its library's path.
pub const TARGET_VARIABLE: &str = "TRESSE_TARGET";

pub const IN_PLACE: *mut c_void = std::ptr::without_provenance_mut(1);
pub const BUFFER_AUTOMATIC: *mut c_void = std::ptr::without_provenance_mut(2);
pub const T_PVAR_ALL_HANDLES: usize = 1;
pub const UNWEIGHTED: *mut c_int = std::ptr::without_provenance_mut(10);
pub const WEIGHTS_EMPTY: *mut c_int = std::ptr::without_provenance_mut(11);
