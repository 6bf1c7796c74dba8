//! When one rank's one-sided accesses end. Their targets answer at once, and no lock is ever taken already.

use super::links::{Links, Passage};
use crate::{Access, Flush};
use std::collections::BTreeMap;

#[derive(Default)]
struct Unflushed {
    /// When the origin has all its buffers back.
    end: f64,
    /// When the last of those that get no answer arrives.
    arrival: Option<f64>,
}

pub struct Accesses {
    rank: u32,
    /// When each that has been started gives its buffers back.
    ends: Vec<f64>,
    /// By window and target.
    unflushed: BTreeMap<(u32, u32), Unflushed>,
}

/// Long data is offered first, and its receive is there at once. The link is taken from now on even for data that starts
/// later, since whatever is sent meanwhile would otherwise queue behind it.
fn carry(links: &mut Links, from: u32, to: u32, bytes: f64, now: f64) -> (Passage, bool) {
    let (mut passage, is_offered) = (links.carry(from, to, bytes, now), links.is_offered(from, to, bytes));
    passage.arrival += if is_offered { 2.0 * links.latency(from, to) } else { 0.0 };
    (passage, is_offered)
}

impl Accesses {
    pub fn new(rank: u32) -> Self {
        Self { rank, ends: Vec::new(), unflushed: BTreeMap::new() }
    }

    /// Returns when the rank goes on.
    pub fn start_next(&mut self, all: &[Access], links: &mut Links, now: f64) -> f64 {
        let (Access { comm, to, given, taken }, from) = (all[self.ends.len()], self.rank);
        let (latency, unflushed) = (links.latency(from, to), self.unflushed.entry((comm, to)).or_default());
        let mut end = now;
        // A request with no data overtakes whatever waits for the link.
        if given > 0 || taken.is_none() {
            let (passage, is_offered) = carry(links, from, to, given as f64, now);
            match taken {
                Some(_) => end = passage.arrival + latency,
                None if is_offered => end = links.end_of_offer(from, to, passage),
                None => {}
            }
            unflushed.arrival = taken.is_none().then_some(passage.arrival).or(unflushed.arrival);
        }
        if let Some(taken) = taken {
            end = end.max(carry(links, to, from, taken as f64, now).0.arrival + latency);
        }
        unflushed.end = unflushed.end.max(end);
        self.ends.push(end);
        now + links.send_overhead(from, to, given as f64)
    }

    pub fn end_of(&self, access: u32) -> f64 {
        self.ends.get(access as usize).copied().unwrap_or(0.0)
    }

    /// Returns when the flush ends.
    pub fn settle(&mut self, Flush { comm, to, at_target }: Flush, links: &Links, now: f64) -> f64 {
        let (targets, mut end) = ((comm, to.unwrap_or(0))..=(comm, to.unwrap_or(u32::MAX)), now);
        let is_settled = |&(_, to): &(u32, u32), unflushed: &mut Unflushed| {
            let latency = links.latency(self.rank, to);
            let answer = unflushed.arrival.take_if(|_| at_target).map(|it| it.max(now + latency) + latency);
            end = end.max(unflushed.end).max(answer.unwrap_or(0.0));
            unflushed.arrival.is_none()
        };
        self.unflushed.extract_if(targets, is_settled).for_each(drop);
        end
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::{Link, Network};

    /// When each flush ends if it is called at `then`, in latencies of a link that carries 1,000 bytes in one.
    fn ends<const N: usize>(accesses: &[Access], then: f64, flushes: [(Option<u32>, bool); N]) -> [f64; N] {
        let (mut links, mut rank) = (Links::new(Network::uniform(Link::new(1.0, 1e3)), 3), Accesses::new(0));
        accesses.iter().for_each(|_| _ = rank.start_next(accesses, &mut links, 0.0));
        flushes.map(|(to, at_target)| rank.settle(Flush { comm: 0, to, at_target }, &links, then).floor())
    }

    #[test]
    fn a_put_needs_a_flush_at_its_target_once_and_a_get_never() {
        let put = Access { comm: 0, to: 1, given: 5000, taken: None };
        assert_eq!(
            ends(&[put], 0.0, [(None, false), (Some(2), true), (Some(1), true), (None, true)]),
            [0., 0., 7., 0.]
        );
        assert_eq!(ends(&[put], 20.0, [(None, true)]), [22.0]);
        let get = Access { given: 0, taken: Some(5000), ..put };
        assert_eq!(ends(&[get], 0.0, [(None, false)]), [7.0]);
        assert_eq!(ends(&[get], 20.0, [(None, true)]), [20.0]);
        assert_eq!(ends(&[put, get], 0.0, [(None, true)]), [7.0]);
        assert_eq!(ends(&[Access { comm: 1, ..put }], 0.0, [(None, true)]), [0.0]);
    }
}
