//! The memory of `MPI_Alloc_mem`. It comes from the C library's heap, but in whole pages, so that when it is first put in
//! a window it can be shared with the other ranks of the host, who then load and store there.

use crate::{Mpi, Result, Status, error};
use std::collections::{BTreeMap, VecDeque};
use tresse_rail::shm::{Adopted, Offer};

/// A shorter block is rounded up to pages only while few are.
const SHORTEST_PAGED: usize = 64 << 10;
const FEW: usize = 256;
/// Each takes a descriptor.
const MOST_SHARED: usize = 64;
/// The C library maps each long block of whole pages anew, and every page then costs a fault. So a few are kept when freed.
const SPARES: usize = 4;
const LONGEST_SPARE: usize = 4 << 20;

enum Sharing {
    Untried,
    Shared(Adopted),
    /// It has been in a window as it is, and a fabric or a neighbour may write to its pages.
    Barred,
}

#[derive(Default)]
pub(crate) struct Allocations {
    /// The blocks of whole pages, each with its length, by their addresses.
    blocks: BTreeMap<usize, (usize, Sharing)>,
    /// Addresses and lengths, the oldest first.
    spares: VecDeque<(usize, usize)>,
}

fn allocate_aligned(len: usize, alignment: usize) -> Option<usize> {
    let mut memory = std::ptr::null_mut();
    // SAFETY: the address is written to a local.
    (unsafe { libc::posix_memalign(&mut memory, alignment, len) } == 0).then(|| memory.expose_provenance())
}

impl Mpi {
    /// `alignment` is a power of two.
    pub fn allocate(&self, len: usize, alignment: usize) -> Result<usize> {
        let (Allocations { blocks, spares }, page) = (&mut *self.allocations.borrow_mut(), rustix::param::page_size());
        let is_paged = len > 0 && (len >= SHORTEST_PAGED || blocks.len() < FEW);
        let (room, least) = if is_paged { (len.next_multiple_of(page), page) } else { (len, 64) };
        let spare = spares.iter().rposition(|(address, len)| *len == room && address.is_multiple_of(alignment));
        let spare = spare.and_then(|index| spares.remove(index)).map(|(address, _)| address);
        let address = spare.or_else(|| allocate_aligned(room, alignment.max(least)));
        let address = address.ok_or_else(|| error!(NO_MEM, "no memory is left for {len} bytes"))?;
        // A program may have given an earlier block at this address to `free`.
        blocks.remove(&address);
        blocks.extend(is_paged.then_some((address, (room, Sharing::Untried))));
        Ok(address)
    }

    /// # Safety
    /// The memory has come from [`Mpi::allocate`], and is no longer used.
    pub unsafe fn deallocate(&self, address: usize) {
        let Allocations { blocks, spares } = &mut *self.allocations.borrow_mut();
        // SAFETY: the caller's promise.
        let room = || unsafe { libc::malloc_usable_size(std::ptr::with_exposed_provenance_mut(address)) };
        let unused = match blocks.remove(&address) {
            Some((_, Sharing::Shared(pages))) => {
                // SAFETY: the caller's promise.
                unsafe { pages.discard() };
                address
            }
            // A program that mixes these calls with `malloc` and `free` may have a shorter block there by now.
            Some((len @ SHORTEST_PAGED..=LONGEST_SPARE, _)) if len <= room() => {
                spares.push_back((address, len));
                let is_full = spares.len() > SPARES;
                let Some((oldest, _)) = spares.pop_front_if(|_| is_full) else { return };
                oldest
            }
            _ => address,
        };
        // SAFETY: the caller's promise, or that of an earlier one.
        unsafe { libc::free(std::ptr::with_exposed_provenance_mut(unused)) }
    }

    /// For memory that others are to reach where it lies. Its pages are then never exchanged.
    pub(crate) fn pin_allocated(&self, address: usize, len: usize) {
        let blocks = &mut self.allocations.borrow_mut().blocks;
        let below_end = blocks.range_mut(..address.saturating_add(len)).rev();
        for (_, (_, sharing)) in below_end.take_while(|(start, (room, _))| *start + room > address) {
            if let Sharing::Untried = sharing {
                *sharing = Sharing::Barred;
            }
        }
    }

    /// For memory that goes into a window: how neighbours can map it, if it `is_wanted` and they can.
    pub(crate) fn offer_allocated(&self, address: usize, len: usize, is_wanted: bool) -> Option<Offer> {
        let blocks = &mut self.allocations.borrow_mut().blocks;
        let shared = blocks.values().filter(|(_, sharing)| matches!(sharing, Sharing::Shared(_))).count();
        let (&start, (room, sharing)) = blocks.range_mut(..=address).next_back()?;
        (address.checked_add(len)? <= start + *room).then_some(())?;
        if let Sharing::Untried = sharing {
            // A neighbour or a fabric writes to a receive that is matched, which is when that has a length.
            let is_receiving = self.engine().pending().any(|(_, it, _)| it.status == Status::Received && it.len > 0);
            let may_move = is_wanted && self.allows_single_copy && shared < MOST_SHARED && !is_receiving;
            // SAFETY: the pages are the program's, which has been promised nothing but their contents.
            let adopted = may_move.then(|| unsafe { Adopted::new(start, *room) }).flatten();
            *sharing = adopted.map_or(Sharing::Barred, Sharing::Shared);
        }
        let Sharing::Shared(pages) = sharing else { return None };
        pages.offer(address)
    }
}
