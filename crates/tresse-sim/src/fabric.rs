//! The shapes of simulated networks.

use tresse_rail::wire::Seconds;

/// The same in both directions.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// In bytes a second.
    pub rate: f64,
    pub delay: Seconds,
    /// The most that a segment is held up beyond that.
    pub jitter: Seconds,
}

impl Link {
    pub fn megabits(rate: f64) -> Self {
        Self { rate: rate * 125e3, delay: 5e-6, jitter: 0.0 }
    }
}

/// A link, and which way it is crossed.
pub(crate) type Hop = (usize, bool);
/// From two ranks, a route, and a number that stands for the ports.
type Way = dyn Fn(usize, usize, usize, u64) -> Vec<Hop>;

/// Each rank is a host.
pub struct Fabric {
    pub ranks: usize,
    pub links: Vec<Link>,
    /// For each route between any two ranks, whether it goes through gateways.
    pub(crate) routes: Vec<bool>,
    pub(crate) way: Box<Way>,
}

impl Fabric {
    /// Each rank has one of each of `rails`, to a switch for that rail. Link `rank * rails.len() + rail` is that rank's.
    pub fn rails(ranks: usize, rails: &[Link]) -> Self {
        let count = rails.len();
        let way = move |from, to, route, _| vec![(from * count + route, true), (to * count + route, false)];
        Self { ranks, links: rails.repeat(ranks), routes: vec![false; count], way: Box::new(way) }
    }

    /// Adds a route through gateways in a row, whose links all ranks share.
    pub fn with_gateways(mut self, chain: &[Link]) -> Self {
        let (own, links, others) = (self.routes.len(), self.links.len()..self.links.len() + chain.len(), self.way);
        self.links.extend(chain);
        self.routes.push(true);
        self.way = Box::new(move |from, to, route, ports| {
            if route == own {
                links.clone().map(|link| (link, from < to)).collect()
            } else {
                others(from, to, route, ports)
            }
        });
        self
    }

    /// Any two ranks are joined by one of `links`, which a hash of the ports picks.
    pub fn hashed(ranks: usize, links: &[Link]) -> Self {
        let count = links.len() as u64;
        let way = move |from, to, _, ports| vec![((ports % count) as usize, from < to)];
        Self { ranks, links: links.to_vec(), routes: vec![false], way: Box::new(way) }
    }

    /// Three levels of switches with `2 * half` ports each, for `2 * half³` ranks. A hash picks the way up.
    pub fn fat_tree(half: usize, link: Link) -> Self {
        let ranks = 2 * half.pow(3);
        let way = move |from: usize, to: usize, _, ports: u64| {
            let (first, second) = (ports as usize % half, (ports >> 32) as usize % half);
            let climb = |rank: usize| {
                [
                    rank,
                    ranks + rank / half * half + first,
                    2 * ranks + (rank / half / half * half + first) * half + second,
                ]
            };
            let height =
                1 + usize::from(from / half != to / half) + usize::from(from / half / half != to / half / half);
            let up = climb(from).into_iter().take(height).map(|link| (link, true));
            up.chain(climb(to).into_iter().take(height).rev().map(|link| (link, false))).collect()
        };
        Self { ranks, links: vec![link; 3 * ranks], routes: vec![false], way: Box::new(way) }
    }
}
