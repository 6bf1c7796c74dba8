//! The memory of `MPI_Alloc_mem`. It comes from the C library's heap, but in whole pages, so that when it is first put in
//! a window it can be shared with the other ranks of the host, who then load and store there.
//! Long blocks come on huge pages, from which a direct copy takes half the time.

use crate::{Mpi, Result, Status, error};
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};
use tresse_rail::shm::{Adopted, HUGE_PAGE, Offer, are_huge_pages_allowed};

/// A shorter block is rounded up to pages only while few are.
const SHORTEST_PAGED: usize = 64 << 10;
const FEW: usize = 256;
/// Blocks of these lengths come on huge pages. A shorter message is seldom copied directly, and a longer block may be sparse.
const HUGE_LENS: RangeInclusive<usize> = (256 << 10) + 1..=256 << 20;
/// Only so many are rounded up to whole huge pages.
const FEW_HUGE: usize = 8;
/// Each takes a descriptor.
const MOST_SHARED: usize = 64;
/// The C library maps each long block of whole pages anew, and every page then costs a fault. So a few are kept when freed.
const SPARES: usize = 16;
/// In all. The C library keeps as much at the top of its heap.
const SPARE_BYTES: usize = 64 << 20;
/// Sharing a block has not paid if it is freed within this many times the time that took.
const SHORT_LIFE: u32 = 4;
/// After so many of those in a row, each is followed by this many times its cost in which no block is shared.
const THRIFT: (u32, u32) = (8, 32);

enum Sharing {
    Untried,
    Shared(Adopted, Outlay),
    /// It has been in a window as it is, and a fabric or a neighbour may write to its pages.
    Barred,
}

/// When a block was shared, and how long its first window then took to make.
#[derive(Clone, Copy)]
struct Outlay {
    start: Instant,
    cost: Option<Duration>,
}

/// Keeps a program that makes window after window, each on a new block, from spending its time on sharing them.
#[derive(Default)]
struct Thrift {
    short_lives: u32,
    pause_end: Option<Instant>,
}

impl Thrift {
    fn allows(&self, now: Instant) -> bool {
        self.pause_end.is_none_or(|end| now >= end)
    }

    fn note_freed(&mut self, Outlay { start, cost }: Outlay, now: Instant) {
        let cost = cost.unwrap_or_default();
        self.short_lives = if now - start < cost * SHORT_LIFE { self.short_lives.saturating_add(1) } else { 0 };
        self.pause_end = (self.short_lives >= THRIFT.0).then(|| start + cost * THRIFT.1);
    }
}

#[derive(Default)]
pub(crate) struct Allocations {
    /// The blocks of whole pages, each with its length, by their addresses.
    blocks: BTreeMap<usize, (usize, Sharing)>,
    /// Addresses and lengths, the oldest first.
    spares: VecDeque<(usize, usize)>,
    /// Freed blocks of one page. The heap would shrink and grow for these far more than for the bytes that were asked for.
    spare_pages: Vec<usize>,
    thrift: Thrift,
}

fn allocate_aligned(len: usize, alignment: usize) -> Option<usize> {
    let mut memory = std::ptr::null_mut();
    // SAFETY: the address is written to a local.
    (unsafe { libc::posix_memalign(&mut memory, alignment, len) } == 0).then(|| memory.expose_provenance())
}

impl Allocations {
    /// The room for a new block, and the size of its pages if it is of whole ones.
    fn shape(&self, len: usize, may_be_huge: bool) -> (usize, Option<usize>) {
        let (page, are_few) = (rustix::param::page_size(), self.blocks.len() < FEW);
        let huge_blocks = || self.blocks.values().filter(|(room, _)| *room >= HUGE_PAGE).count();
        match may_be_huge && HUGE_LENS.contains(&len) {
            true if are_few && huge_blocks() < FEW_HUGE => (len.next_multiple_of(HUGE_PAGE), Some(HUGE_PAGE)),
            true if len >= HUGE_PAGE => (len.next_multiple_of(page), Some(HUGE_PAGE)),
            _ if len >= SHORTEST_PAGED || (len > 0 && are_few) => (len.next_multiple_of(page), Some(page)),
            _ => (len, None),
        }
    }

    /// The start and the length of the block that holds all of a range.
    fn block_around(&mut self, address: usize, len: usize) -> Option<(usize, usize, &mut Sharing)> {
        let (&start, (room, sharing)) = self.blocks.range_mut(..=address).next_back()?;
        (address.checked_add(len)? <= start + *room).then_some((start, *room, sharing))
    }

    fn may_share_another(&self) -> bool {
        let shared = self.blocks.values().filter(|(_, sharing)| matches!(sharing, Sharing::Shared(..)));
        self.thrift.allows(Instant::now()) && shared.count() < MOST_SHARED
    }

    /// The shortest that has enough room, and no more than twice as much.
    fn take_spare(&mut self, room: usize, alignment: usize) -> Option<(usize, usize)> {
        let page = rustix::param::page_size();
        if room == page && alignment == page {
            return self.spare_pages.pop().map(|address| (address, page));
        }
        let fits =
            |(address, len): &(usize, usize)| *len >= room && len / 2 <= room && address.is_multiple_of(alignment);
        let newest_first = self.spares.iter().enumerate().rev();
        let (index, _) = newest_first.filter(|(_, spare)| fits(spare)).min_by_key(|(_, (_, len))| *len)?;
        self.spares.remove(index)
    }
}

impl Mpi {
    /// `alignment` is a power of two.
    pub fn allocate(&self, len: usize, alignment: usize) -> Result<usize> {
        let allocations = &mut *self.allocations.borrow_mut();
        let (room, page) = allocations.shape(len, self.settings().huge_pages && are_huge_pages_allowed());
        let alignment = alignment.max(page.unwrap_or(64));
        let allocate_anew = || {
            let address = allocate_aligned(room, alignment)?;
            if page == Some(HUGE_PAGE) {
                // SAFETY: the block is new, and starts a huge page.
                unsafe { self.engine().rail().local.prepare_for_messages(address..address + room - room % HUGE_PAGE) };
            }
            Some((address, room))
        };
        let block = page.and_then(|_| allocations.take_spare(room, alignment)).or_else(allocate_anew);
        let (address, room) = block.ok_or_else(|| error!(NO_MEM, "no memory is left for {len} bytes"))?;
        // A program may have given an earlier block at this address to `free`.
        match page {
            Some(_) => allocations.blocks.insert(address, (room, Sharing::Untried)),
            None => allocations.blocks.remove(&address),
        };
        Ok(address)
    }

    /// # Safety
    /// The memory has come from [`Mpi::allocate`], and is no longer used.
    pub unsafe fn deallocate(&self, address: usize) {
        let Allocations { blocks, spares, spare_pages, thrift } = &mut *self.allocations.borrow_mut();
        // SAFETY: the caller's promise.
        let room = || unsafe { libc::malloc_usable_size(std::ptr::with_exposed_provenance_mut(address)) };
        // SAFETY: the caller's promise, or that of an earlier one.
        let free = |unused| unsafe { libc::free(std::ptr::with_exposed_provenance_mut(unused)) };
        match blocks.remove(&address) {
            Some((_, Sharing::Shared(pages, outlay))) => {
                thrift.note_freed(outlay, Instant::now());
                // SAFETY: the caller's promise.
                unsafe { pages.discard() }
            }
            // A program that mixes these calls with `malloc` and `free` may have a shorter block there by now.
            Some((len, _)) if len > room() => {}
            Some((len, _)) if len == rustix::param::page_size() && spare_pages.len() < FEW => {
                return spare_pages.push(address);
            }
            Some((len @ SHORTEST_PAGED..=SPARE_BYTES, _)) => {
                spares.push_back((address, len));
                while spares.len() > SPARES || spares.iter().map(|(_, len)| len).sum::<usize>() > SPARE_BYTES {
                    spares.pop_front().into_iter().for_each(|(oldest, _)| free(oldest));
                }
                return;
            }
            _ => {}
        }
        free(address)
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

    /// For memory that goes into a window: whether [`Mpi::offer_allocated`] is worth a try.
    pub(crate) fn may_offer_allocated(&self, address: usize, len: usize) -> bool {
        let allocations = &mut *self.allocations.borrow_mut();
        match allocations.block_around(address, len) {
            Some((.., Sharing::Shared(..))) => true,
            Some((.., Sharing::Untried)) => self.allows_single_copy && allocations.may_share_another(),
            _ => false,
        }
    }

    /// How neighbours can map it, if they can.
    pub(crate) fn offer_allocated(&self, address: usize, len: usize) -> Option<Offer> {
        let allocations = &mut *self.allocations.borrow_mut();
        let (start, room, sharing) = allocations.block_around(address, len)?;
        if let Sharing::Untried = sharing {
            // A neighbour or a fabric writes to a receive that is matched, which is when that has a length.
            let is_receiving = self.engine().pending().any(|(_, it, _)| it.status == Status::Received && it.len > 0);
            let outlay = Outlay { start: Instant::now(), cost: None };
            // SAFETY: the pages are the program's, which has been promised nothing but their contents.
            let adopted = (!is_receiving).then(|| unsafe { Adopted::new(start, room) }).flatten();
            *sharing = adopted.map_or(Sharing::Barred, |pages| Sharing::Shared(pages, outlay));
        }
        let Sharing::Shared(pages, _) = sharing else { return None };
        pages.offer(address)
    }

    /// All neighbours have mapped it, or given up.
    pub(crate) fn note_offer_answered(&self, address: usize, len: usize) {
        if let Some((.., Sharing::Shared(_, outlay))) = self.allocations.borrow_mut().block_around(address, len) {
            outlay.cost.get_or_insert_with(|| outlay.start.elapsed());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn sharing_pauses_after_many_short_lives_and_until_a_long_one() {
        let (mut thrift, start, cost) = (Thrift::default(), Instant::now(), Duration::from_millis(1));
        let mut allows_after = |life: u32, later: u32| {
            thrift.note_freed(Outlay { start, cost: Some(cost) }, start + cost * life);
            thrift.allows(start + cost * later)
        };
        assert!((0..7).all(|_| allows_after(2, 2)));
        let lives = [(2, 2), (2, 31), (2, 32), (4, 4), (2, 2)];
        assert_eq!(lives.map(|(life, later)| allows_after(life, later)), [false, false, true, true, true]);
    }

    #[test]
    fn the_closest_spare_serves_unless_it_is_twice_too_long_or_misaligned() {
        let spares = [(8 * MIB, 4 * MIB), (16 * MIB, 3 * MIB), (21 * MIB, 2 * MIB), (32 * MIB, 5 * MIB)];
        let mut allocations = Allocations { spares: spares.into(), ..Default::default() };
        let taken = [(); 3].map(|()| allocations.take_spare(2 * MIB, HUGE_PAGE));
        assert_eq!(taken, [Some(spares[1]), Some(spares[0]), None]);
    }

    #[test]
    fn only_a_few_blocks_are_rounded_up_to_huge_pages() {
        let (mut allocations, page) = (Allocations::default(), Some(rustix::param::page_size()));
        let shapes =
            |allocations: &Allocations| [MIB / 4, MIB, 3 * MIB, 257 * MIB].map(|len| allocations.shape(len, true));
        let huge = Some(HUGE_PAGE);
        assert_eq!(shapes(&allocations), [(MIB / 4, page), (2 * MIB, huge), (4 * MIB, huge), (257 * MIB, page)]);
        assert_eq!(allocations.shape(3 * MIB, false), (3 * MIB, page));
        allocations.blocks.extend((0..FEW_HUGE).map(|index| (index * HUGE_PAGE, (HUGE_PAGE, Sharing::Untried))));
        assert_eq!(shapes(&allocations), [(MIB / 4, page), (MIB, page), (3 * MIB, huge), (257 * MIB, page)]);
    }
}
