//! Virtual topologies. Ranks are never reordered.

use crate::{Collective, Comm, Pieces, Result, error, require};
use smallvec::SmallVec;
use std::rc::Rc;
use tresse_layout::Buffer;

pub enum Topology {
    Cartesian(Cartesian),
    Graph(Graph),
    Distributed(DistributedGraph),
}

/// Each dimension's size, and whether it wraps around. The last varies fastest.
pub struct Cartesian(pub Vec<(u32, bool)>);

/// Each rank's neighbours.
pub struct Graph(pub Vec<Vec<u32>>);

pub struct DistributedGraph {
    pub sources: Vec<Edge>,
    pub destinations: Vec<Edge>,
    pub weighted: bool,
}

#[derive(Clone, Copy)]
pub struct Edge {
    /// `None` is the null process.
    pub rank: Option<u32>,
    pub weight: i32,
}

impl Cartesian {
    pub fn size(&self) -> usize {
        self.0.iter().fold(1, |size, (len, _)| size.saturating_mul(*len as usize))
    }

    pub fn coordinates(&self, rank: u32) -> SmallVec<[i64; 4]> {
        let mut stride = self.size() as u32;
        let coordinate = |(len, _): &(u32, bool)| {
            stride /= len;
            i64::from(rank / stride % len)
        };
        self.0.iter().map(coordinate).collect()
    }

    /// `None` if a coordinate is off the edge of a dimension that does not wrap.
    pub fn rank(&self, coordinates: &[i64]) -> Option<u32> {
        self.0.iter().zip(coordinates).try_fold(0, |rank, (&(len, wraps), at)| {
            let within = if (0..len.into()).contains(at) { *at } else { at.rem_euclid(len.into()) };
            (wraps || within == *at).then_some(rank * len + within as u32)
        })
    }

    pub fn shifted(&self, rank: u32, dimension: usize, by: i64) -> Option<u32> {
        let (len, wraps) = self.0[dimension];
        let stride: u32 = self.0[dimension + 1..].iter().map(|(len, _)| len).product();
        let at = rank / stride % len;
        let moved = i64::from(at) + by;
        let within =
            if (0..len.into()).contains(&moved) { moved } else { wraps.then(|| moved.rem_euclid(len.into()))? };
        Some(rank - at * stride + within as u32 * stride)
    }

    /// The grid of the kept dimensions, and which such grid `rank` lies in.
    pub fn slice(&self, rank: u32, keep: &[bool]) -> (Self, u32) {
        let across: Vec<i64> =
            self.coordinates(rank).iter().zip(keep).map(|(at, keep)| if *keep { 0 } else { *at }).collect();
        let kept = self.0.iter().zip(keep).filter(|(_, keep)| **keep).map(|(dimension, _)| *dimension);
        (Self(kept.collect()), self.rank(&across).unwrap_or(0))
    }
}

impl Topology {
    /// Whom `rank` receives from and sends to in a neighbourhood collective.
    pub fn neighbors(&self, rank: u32) -> [Vec<Option<u32>>; 2] {
        let both: Vec<_> = match self {
            Self::Cartesian(grid) => {
                (0..grid.0.len()).flat_map(|axis| [-1, 1].map(|by| grid.shifted(rank, axis, by))).collect()
            }
            Self::Graph(graph) => graph.0[rank as usize].iter().copied().map(Some).collect(),
            Self::Distributed(graph) => {
                return [&graph.sources, &graph.destinations].map(|edges| edges.iter().map(|edge| edge.rank).collect());
            }
        };
        [both.clone(), both]
    }
}

impl Comm {
    /// A communicator of the first `size` ranks, with a topology.
    pub fn with_topology(&self, size: usize, topology: Topology) -> Result<Option<Rc<Self>>> {
        let ranks = self.size();
        require!(size <= ranks, ARG, "the topology has {size} ranks, but the communicator only {ranks}");
        self.split(((self.rank() as usize) < size).then_some(0), 0, Some(topology))
    }

    /// Hands each of the edges `(from, to, weight)` that any rank knows to the ranks at its two ends.
    pub fn distribute_edges(self: &Rc<Self>, edges: &[(u32, u32, i32)], weighted: bool) -> Result<DistributedGraph> {
        let mut lists = vec![Vec::new(); self.size()];
        for &(from, to, weight) in edges {
            lists[from as usize].extend([0, to, weight as u32].map(u32::to_le_bytes).as_flattened());
            lists[to as usize].extend([1, from, weight as u32].map(u32::to_le_bytes).as_flattened());
        }
        let lens: Vec<u8> = lists.iter().flat_map(|list: &Vec<u8>| list.len().to_le_bytes()).collect();
        let lens = Buffer::from_bytes(&lens)?;
        self.run(&Collective::AllToAll { send: None, receive: Pieces::Regular { whole: lens.clone(), each: 8 } })?;
        let send = lists.iter().map(|list| Ok(Buffer::from_bytes(list)?)).collect::<Result<_>>()?;
        let room = |len: &[u8; 8]| Ok(Buffer::scratch(usize::from_le_bytes(*len))?);
        let received: Vec<Buffer> = lens.to_vec().as_chunks().0.iter().map(room).collect::<Result<_>>()?;
        self.run(&Collective::AllToAll {
            send: Some(Pieces::Listed(send)),
            receive: Pieces::Listed(received.clone()),
        })?;

        let mut graph = DistributedGraph { sources: Vec::new(), destinations: Vec::new(), weighted };
        let bytes: Vec<u8> = received.iter().flat_map(Buffer::to_vec).collect();
        for record in bytes.as_chunks().0.as_chunks::<3>().0 {
            let [incoming, rank, weight] = record.map(u32::from_le_bytes);
            let side = if incoming == 1 { &mut graph.sources } else { &mut graph.destinations };
            side.push(Edge { rank: Some(rank), weight: weight as i32 });
        }
        Ok(graph)
    }
}

/// Fills the zeros of `dimensions` so that their product is `ranks`, as evenly as can be, largest first.
pub fn balanced_dimensions(ranks: u32, dimensions: &mut [u32]) -> Result<()> {
    let fixed =
        dimensions.iter().filter(|len| **len > 0).fold(1_u64, |product, len| product.saturating_mul((*len).into()));
    let free = dimensions.iter().filter(|len| **len == 0).count();
    let rest = (u64::from(ranks) / fixed) as u32;
    let divisors: Vec<u32> =
        (1..=rest.isqrt()).filter(|n| rest.is_multiple_of(*n)).flat_map(|n| [n, rest / n]).collect();
    let mut best = None;
    if u64::from(ranks).is_multiple_of(fixed) {
        factorize(rest, free, &divisors, &mut Vec::new(), &mut best);
    }
    let best = best
        .ok_or_else(|| error!(DIMS, "{ranks} ranks cannot fill a grid whose given dimensions multiply to {fixed}"))?;
    dimensions.iter_mut().filter(|len| **len == 0).zip(best).for_each(|(len, factor)| *len = factor);
    Ok(())
}

/// Tries every falling list of `count` more factors of `rest`, and keeps the one of least spread. Among equals, as in
/// MPICH, that is the one whose small factors are largest.
fn factorize(rest: u32, count: usize, divisors: &[u32], chosen: &mut Vec<u32>, best: &mut Option<Vec<u32>>) {
    let spread = |factors: &[u32]| factors.first().zip(factors.last()).map(|(first, last)| first - last);
    if rest == 1 {
        let factors = [&chosen[..], &vec![1; count]].concat();
        let against =
            |best: &Vec<u32>| spread(&factors).cmp(&spread(best)).then(best.iter().rev().cmp(factors.iter().rev()));
        if best.as_ref().is_none_or(|best| against(best).is_lt()) {
            *best = Some(factors);
        }
        return;
    }
    let ceiling = chosen.last().copied().unwrap_or(rest);
    for &factor in divisors.iter().filter(|factor| **factor <= ceiling && rest.is_multiple_of(**factor)) {
        if count > 0 && u64::from(factor).saturating_pow(count as u32) >= rest.into() {
            chosen.push(factor);
            factorize(rest / factor, count - 1, divisors, chosen, best);
            chosen.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn dimensions_are_as_even_as_can_be() {
        for (ranks, mut given, expected) in
            [(72, [0, 0, 1], [9, 8, 1]), (6, [0, 3, 0], [2, 3, 1]), (360, [0; 3], [10, 6, 6]), (7, [0; 3], [7, 1, 1])]
        {
            super::balanced_dimensions(ranks, &mut given).unwrap();
            assert_eq!(given, expected);
        }
        assert!(super::balanced_dimensions(7, &mut [0, 3]).is_err());
    }
}
