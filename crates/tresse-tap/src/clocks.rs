//! Compares each rank's clock with rank 0's, by ping-pongs on a communicator of the tap's own.
//!
//! The first ranks of the different clocks form a binary tree. Each other rank takes the lead of the first of its clock.

use crate::functions::next;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::{fs, hash::BuildHasher, ptr::null_mut};
use tresse_standard::{COMM_NULL, COMM_WORLD, Handle, INT64_T};
use tresse_trace::{Alignment, Identity, monotonic};

/// The quickest of this many counts.
const ROUNDS: usize = 12;

pub struct Clocks {
    pub identity: Identity,
    comm: Handle,
    /// Each with whether it has the same clock as this rank.
    parent: Option<(i32, bool)>,
    children: Vec<i32>,
    alignment: Alignment,
}

impl Clocks {
    /// Called by all ranks, once MPI is initialized.
    pub fn meet() -> Self {
        let clock = (fs::read("/proc/sys/kernel/random/boot_id").ok(), fs::read_link("/proc/self/ns/time").ok());
        let mine = [FxBuildHasher.hash_one(clock), std::hash::RandomState::new().hash_one(monotonic())];
        let (mut comm, mut rank, mut size) = (COMM_NULL, 0, 0);
        // SAFETY: each pointer leads to what the call needs.
        let all = unsafe {
            next::Comm_dup(COMM_WORLD, &mut comm);
            next::Comm_rank(comm, &mut rank);
            next::Comm_size(comm, &mut size);
            let mut all = vec![[0_u64; 2]; size as usize];
            next::Allgather(mine.as_ptr().cast_mut().cast(), 2, INT64_T, all.as_mut_ptr().cast(), 2, INT64_T, comm);
            all
        };
        let (mut firsts, mut numbers) = (Vec::new(), FxHashMap::default());
        for (rank, [clock, _]) in (0..).zip(&all) {
            numbers.entry(*clock).or_insert_with(|| {
                firsts.push(rank);
                firsts.len() - 1
            });
        }
        let parent_of = |rank: i32| match numbers[&all[rank as usize][0]] {
            0 => None,
            number if firsts[number] == rank => Some((firsts[(number - 1) / 2], false)),
            number => Some((firsts[number], true)),
        };
        let children = (0..size).filter(|child| parent_of(*child).is_some_and(|(parent, _)| parent == rank)).collect();
        let identity = Identity { rank: rank as u32, size: size as u32, job: all[0][1] };
        Self { identity, comm, parent: parent_of(rank), children, alignment: Alignment::default() }
    }

    fn send(&self, to: i32, mut words: [i64; 2]) {
        // SAFETY: the buffer is as described.
        unsafe { next::Send(words.as_mut_ptr().cast(), 2, INT64_T, to, 0, self.comm) };
    }

    fn receive(&self, from: i32) -> [i64; 2] {
        let mut words = [0; 2];
        // SAFETY: the buffer is as described.
        unsafe { next::Recv(words.as_mut_ptr().cast(), 2, INT64_T, from, 0, self.comm, null_mut()) };
        words
    }

    /// Called by all ranks. `point` is 0 at the start and 1 at the end.
    pub fn compare(&mut self, point: usize) -> Alignment {
        let ask = |(parent, is_same_clock): (i32, bool)| {
            let asked = monotonic() as i64;
            self.send(parent, [0; 2]);
            let ([theirs, their_lead], answered) = (self.receive(parent), monotonic() as i64);
            (answered - asked, their_lead + if is_same_clock { 0 } else { asked.midpoint(answered) - theirs })
        };
        let lead = (0..ROUNDS).filter_map(|_| self.parent.map(ask)).min().map_or(0, |(_, lead)| lead);
        self.alignment.0[point] = (monotonic(), lead);
        for child in self.children.iter().flat_map(|child| [*child; ROUNDS]) {
            self.receive(child);
            self.send(child, [monotonic() as i64, lead]);
        }
        self.alignment
    }

    pub fn part(mut self) {
        // SAFETY: the communicator is this object's own.
        unsafe { next::Comm_free(&mut self.comm) };
    }
}
