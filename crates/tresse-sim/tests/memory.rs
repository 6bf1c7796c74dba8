//! State follows use. This file has one test, so that nothing else allocates meanwhile.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tresse_sim::workload::{Message, Traffic};
use tresse_sim::{Fabric, Link, World};

struct Counting;

static HELD: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it only counts what it passes on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's own arguments.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's own arguments.
        unsafe { System.dealloc(address, layout) }
    }
}

/// What each engine holds after it has talked to its six neighbours.
fn bytes_per_rank(ranks: usize) -> usize {
    let world = World::new(Fabric::rails(ranks, &[Link::megabits(1000.0)]), 1, tresse_braid::strategy::built_in, 0);
    let mut traffic = Traffic::new(world);
    let to_neighbors = |rank| {
        [1, 5, 25, ranks - 1, ranks - 5, ranks - 25].map(|step| Message::new(rank, (rank + step) % ranks, 0, 2000))
    };
    traffic.deliver(&(0..ranks).flat_map(to_neighbors).collect::<Vec<_>>()).unwrap();
    let with_engines = HELD.load(Relaxed);
    traffic.world.engines.clear();
    (with_engines - HELD.load(Relaxed)) / ranks
}

#[test]
fn a_ranks_memory_does_not_grow_with_the_job() {
    let (small, large) = (bytes_per_rank(100), bytes_per_rank(1000));
    println!("{small} bytes in a job of 100 ranks, and {large} in one of 1,000");
    assert!(large.abs_diff(small) < small / 50);
}
