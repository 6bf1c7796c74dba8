//! The handles of the adapter's target, which may be pointers, as the small integers of the standard ABI.
//!
//! The high bits of a handle are replaced by their place in a table of the regions seen so far. That is arithmetic in
//! one direction and a short search in the other; equal handles stay equal, nothing is ever freed, and no lock is needed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tresse_standard::Handle;

const OFFSET_BITS: u32 = 17;
const PLACES: usize = Handle::DYNAMIC_END >> OFFSET_BITS;

/// The back owns it. Each `shift` is how many low bits are zero in all of the target's handles.
pub struct Numbering {
    predefined: [AtomicUsize; Handle::PREDEFINED_END],
    /// Each region's number plus one. The first and last places stay empty: fronts keep those handles for themselves.
    regions: [AtomicUsize; PLACES],
}

impl Numbering {
    pub const fn empty() -> Self {
        Self { predefined: [const { AtomicUsize::new(0) }; _], regions: [const { AtomicUsize::new(0) }; _] }
    }

    pub fn predefine(&self, handle: Handle, own: usize) {
        self.predefined[handle.0].store(own, Relaxed);
    }

    #[inline(always)]
    pub fn expand(&self, handle: Handle, shift: u32) -> usize {
        match self.predefined.get(handle.0) {
            Some(own) => own.load(Relaxed),
            None => {
                std::hint::cold_path();
                self.expand_dynamic(handle, shift)
            }
        }
    }

    /// As `expand`, laid out for a handle that is seldom predefined.
    #[inline(always)]
    pub fn expand_request(&self, handle: Handle, shift: u32) -> usize {
        if handle.0 < Handle::PREDEFINED_END {
            std::hint::cold_path();
            return self.expand(handle, shift);
        }
        self.expand_dynamic(handle, shift)
    }

    #[inline(always)]
    fn expand_dynamic(&self, handle: Handle, shift: u32) -> usize {
        let region = self.regions[(handle.0 >> OFFSET_BITS) % PLACES].load(Relaxed);
        let offset = handle.0 % (1 << OFFSET_BITS);
        if region == 0 {
            // What is no handle becomes null, for the target to refuse.
            std::hint::cold_path();
            return 0;
        }
        (((region - 1) << OFFSET_BITS) + offset) << shift
    }

    /// For a handle that is not predefined.
    #[inline(always)]
    pub fn compress(&self, own: usize, shift: u32) -> Handle {
        let (region, offset) = ((own >> shift >> OFFSET_BITS) + 1, (own >> shift) % (1 << OFFSET_BITS));
        let first = region.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - PLACES.ilog2());
        let place = if self.regions[first].load(Relaxed) == region { first } else { self.find_place(region, first) };
        Handle((place << OFFSET_BITS) + offset)
    }

    #[cold]
    fn find_place(&self, region: usize, first: usize) -> usize {
        let takes = |place: &usize| {
            self.regions[*place].compare_exchange(0, region, Relaxed, Relaxed).err().is_none_or(|held| held == region)
        };
        let place = (first..PLACES).chain(0..first).filter(|place| (1..PLACES - 1).contains(place)).find(takes);
        place.unwrap_or_else(|| {
            eprintln!("tresse: the MPI's objects are spread over more memory than the adapter can number");
            std::process::exit(127)
        })
    }
}
