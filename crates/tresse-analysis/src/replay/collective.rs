//! Collectives as the rounds of messages that their usual algorithms make.

use super::links::Links;
use tresse_trace::Pattern;

/// A longer vector is reduced in slices.
const SHORT_VECTOR: f64 = (32 << 10) as f64;
/// A longer broadcast is relayed: each rank passes on its start while the rest is still coming.
const SHORT_BROADCAST: f64 = (64 << 10) as f64;
/// An all-to-all among more ranks than this is sampled, with longer messages.
const MOST_DISTANCES: usize = 64;

pub struct Rounds<'a> {
    pub links: &'a mut Links,
    pub members: &'a [u32],
    /// By seat: when each has come, and afterwards when it leaves; and the bytes of its part.
    pub clocks: &'a mut [f64],
    pub bytes: &'a [f64],
}

impl Rounds<'_> {
    /// All of these messages start together.
    fn round(&mut self, messages: impl Iterator<Item = (usize, usize, f64)>) {
        let (starts, mut arrivals) = (self.clocks.to_vec(), Vec::new());
        for (from, to, bytes) in messages {
            let (sender, receiver) = (self.members[from], self.members[to]);
            let is_long = self.links.is_offered(sender, receiver, bytes);
            let latency = self.links.latency(sender, receiver);
            let start = if is_long { (starts[from] + latency).max(starts[to]) + latency } else { starts[from] };
            let passage = self.links.carry(sender, receiver, bytes, start);
            let free = self.clocks[from] + self.links.send_overhead(sender, receiver, bytes);
            self.clocks[from] = if is_long { self.clocks[from].max(passage.arrival + latency) } else { free };
            arrivals.push((sender, to, passage));
        }
        for (sender, to, passage) in arrivals {
            self.clocks[to] = self.links.taken(sender, self.members[to], passage, self.clocks[to]);
        }
    }

    /// Each gets `part` of its bytes from each other.
    fn exchange(&mut self, part: f64) {
        let (size, bytes) = (self.members.len(), self.bytes);
        let stride = (size - 1).div_ceil(MOST_DISTANCES).max(1);
        let from_each =
            |distance| (0..size).map(move |to| ((to + distance) % size, to, bytes[to] * part * stride as f64));
        self.round((1..size).step_by(stride).flat_map(from_each));
    }

    pub fn run(&mut self, pattern: Pattern, root: usize) {
        let (size, bytes) = (self.members.len(), self.bytes);
        let (longest, share) = (bytes.iter().copied().fold(0.0, f64::max), 1.0 / size as f64);
        let distances = (0..size.next_power_of_two().ilog2()).map(|round| 1_usize << round);
        let around = |distance: usize, bytes: f64| (0..size).map(move |from| (from, (from + distance) % size, bytes));
        let level = |distance: usize| {
            (0..distance.min(size - distance)).map(move |near| ((root + near) % size, (root + near + distance) % size))
        };
        let others = (0..size).filter(|seat| *seat != root);
        match pattern {
            Pattern::AllReduce if longest > SHORT_VECTOR => (0..2).for_each(|_| self.exchange(share)),
            Pattern::Barrier | Pattern::AllReduce | Pattern::Scan => {
                distances.for_each(|it| self.round(around(it, longest)))
            }
            Pattern::AllGather => distances.for_each(|it| self.round(around(it, longest * it.min(size - it) as f64))),
            Pattern::AllToAll | Pattern::ReduceScatter => self.exchange(share),
            // Who the neighbours are is not on record.
            Pattern::Neighbors => self.round((0..size).map(|to| ((to + 1) % size, to, bytes[to]))),
            Pattern::Broadcast => {
                let start = if size > 2 { longest.min(SHORT_BROADCAST) } else { longest };
                distances.for_each(|it| self.round(level(it).map(|(near, far)| (near, far, start))));
                self.round(others.filter(|_| longest > start).map(|to| ((to + size - 1) % size, to, longest - start)))
            }
            Pattern::Reduce => {
                distances.rev().for_each(|it| self.round(level(it).map(|(near, far)| (far, near, longest))))
            }
            Pattern::Gather => self.round(others.map(|seat| (seat, root, bytes[seat]))),
            Pattern::Scatter => self.round(others.map(|seat| (root, seat, bytes[seat]))),
        }
    }
}
