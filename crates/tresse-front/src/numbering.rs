//! The handles of the adapter's target, which may be pointers, as the small integers of the standard ABI.
//!
//! The high bits of a handle are replaced by their place in a table of the regions seen so far. That is arithmetic in
//! both directions; equal handles stay equal, nothing is ever freed, and no lock is needed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tresse_standard::Handle;

const OFFSET_BITS: u32 = 17;
const PLACES: usize = Handle::DYNAMIC_END >> OFFSET_BITS;
/// Regions that share an entry are at least 2³² apart, so that with the other's no handle falls in range.
const DISTANCES: usize = 1 << (32 - OFFSET_BITS);

/// The back owns it. Each `shift` is how many low bits are zero in all of the target's handles.
pub struct Numbering {
    predefined: [AtomicUsize; Handle::PREDEFINED_END],
    /// Each region's number plus one. The first and last places stay empty: fronts keep those handles for themselves.
    regions: [AtomicUsize; PLACES],
    /// By the low bits of a region that was used lately, how far its handles are from their numbers; or 0.
    distances: [AtomicUsize; DISTANCES],
}

impl Numbering {
    pub const fn empty() -> Self {
        Self {
            predefined: [const { AtomicUsize::new(0) }; _],
            regions: [const { AtomicUsize::new(0) }; _],
            distances: [const { AtomicUsize::new(0) }; _],
        }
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
                // What is no handle becomes null, for the target to refuse.
                self.expand_dynamic(handle, shift).unwrap_or(0)
            }
        }
    }

    /// `None` for a predefined handle, and for what is no handle.
    #[inline(always)]
    pub fn expand_dynamic(&self, handle: Handle, shift: u32) -> Option<usize> {
        let region = self.regions[(handle.0 >> OFFSET_BITS) % PLACES].load(Relaxed).checked_sub(1)?;
        Some(((region << OFFSET_BITS) + handle.0 % (1 << OFFSET_BITS)) << shift)
    }

    /// For a handle that is not predefined.
    #[inline(always)]
    pub fn compress(&self, own: usize, shift: u32) -> Handle {
        let own = own >> shift;
        let distance = self.distances[(own >> OFFSET_BITS) % DISTANCES].load(Relaxed);
        if distance != 0 && own.wrapping_add(distance) < Handle::DYNAMIC_END {
            return Handle(own.wrapping_add(distance));
        }
        self.compress_by_search(own)
    }

    #[cold]
    #[inline(never)]
    fn compress_by_search(&self, own: usize) -> Handle {
        let region = (own >> OFFSET_BITS) + 1;
        let takes = |place: &usize| match self.regions[*place].load(Relaxed) {
            0 => self.regions[*place]
                .compare_exchange(0, region, Relaxed, Relaxed)
                .err()
                .is_none_or(|held| held == region),
            held => held == region,
        };
        let place = (1..PLACES - 1).find(takes).unwrap_or_else(|| {
            eprintln!("tresse: the MPI's objects are spread over more memory than the adapter can number");
            std::process::exit(127)
        });
        let number = (place << OFFSET_BITS) + own % (1 << OFFSET_BITS);
        self.distances[(own >> OFFSET_BITS) % DISTANCES].store(number.wrapping_sub(own), Relaxed);
        Handle(number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_that_take_turns_at_one_distance_keep_their_numbers() {
        static NUMBERING: Numbering = Numbering::empty();
        for shift in [0, 3] {
            let handles = [0x8400_0000, 0x1_8400_0000, 0x7fff_8400_0000, 0x8401_ffff, 0x8402_0000, 0x400, !0xff];
            let handles = handles.map(|own: usize| own << shift);
            let numbers = handles.map(|own| NUMBERING.compress(own, shift));
            assert!(numbers.iter().all(|number| (Handle::PREDEFINED_END..Handle::DYNAMIC_END).contains(&number.0)));
            assert_eq!(numbers.map(|number| NUMBERING.expand(number, shift)), handles);
            assert_eq!(handles.map(|own| NUMBERING.compress(own, shift)), numbers);
        }
    }
}
