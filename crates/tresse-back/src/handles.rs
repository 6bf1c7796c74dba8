//! The target's handles, which may be pointers, as the small integers that fronts expect.
//!
//! The high bits of a handle are replaced by their place in a table of the regions seen so far. That is arithmetic in
//! one direction and a short search in the other; equal handles stay equal, nothing is ever freed, and no lock is needed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tresse_front::direct::{Numbering, OFFSET_BITS, PLACES};
use tresse_standard::Handle;

pub static NUMBERING: Numbering =
    Numbering { predefined: [const { AtomicUsize::new(0) }; _], regions: [const { AtomicUsize::new(0) }; _] };

pub fn predefine(handle: Handle, own: usize) {
    NUMBERING.predefined[handle.0].store(own, Relaxed);
}

#[inline(always)]
pub fn expand(handle: Handle, shift: u32) -> usize {
    NUMBERING.expand(handle, shift)
}

#[inline(always)]
pub fn compress(own: usize, shift: u32) -> Handle {
    let (region, offset) = ((own >> shift >> OFFSET_BITS) + 1, (own >> shift) % (1 << OFFSET_BITS));
    let first = region.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - PLACES.ilog2());
    let place = if NUMBERING.regions[first].load(Relaxed) == region { first } else { find_place(region, first) };
    Handle((place << OFFSET_BITS) + offset)
}

#[cold]
fn find_place(region: usize, first: usize) -> usize {
    let takes = |place: &usize| {
        NUMBERING.regions[*place].compare_exchange(0, region, Relaxed, Relaxed).err().is_none_or(|held| held == region)
    };
    let place = (first..PLACES).chain(0..first).filter(|place| (1..PLACES - 1).contains(place)).find(takes);
    place.unwrap_or_else(|| {
        crate::library::give_up("the MPI's objects are spread over more memory than the adapter can number")
    })
}
