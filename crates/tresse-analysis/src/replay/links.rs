//! When bytes arrive. Each link serves what it is given in turn, so ranks that share one slow each other.

use crate::network::{Link, Network};
use tresse_rail::{LONGEST_POSTED_FRAME, LONGEST_UNASKED, ROUND_TRIPS_UNASKED, SLOW_WAIT};

/// Between the ranks of one host.
const SHARED_MEMORY: Link = Link::new(0.3e-6, 8e9);
/// The bytes a second at which a host hands a burst to a shaped link.
const BURST_RATE: f64 = 2.5e9;
/// What goes with each message: Tresse's headers, and those of TCP, IP and Ethernet.
const HEADERS: f64 = 118.0;

pub struct Links {
    network: Network,
    hosts_per_island: u32,
    /// Until when each host's link is taken, outwards and inwards, and each island's.
    hosts: Vec<[f64; 2]>,
    islands: Vec<[f64; 2]>,
    /// To whom each rank has last sent, and how that went.
    last_sent: Vec<Option<(u32, Passage)>>,
}

#[derive(Clone, Copy)]
pub struct Passage {
    start: f64,
    bytes: f64,
    pub arrival: f64,
}

/// Returns when the last byte is through.
fn queue(link: Link, ends: &mut [[f64; 2]], from: u32, to: u32, bytes: f64, now: f64) -> f64 {
    let mut through = if link.burst > 0.0 { now + bytes / BURST_RATE.max(link.bandwidth) } else { now };
    for (end, direction) in [(from, 0), (to, 1)] {
        let taken_until = &mut ends[end as usize][direction];
        *taken_until = taken_until.max(now - link.burst / link.bandwidth) + bytes / link.bandwidth;
        through = through.max(*taken_until);
    }
    through
}

impl Links {
    pub fn new(network: Network, ranks: u32) -> Self {
        let hosts = ranks.div_ceil(network.ranks_per_host);
        let idle = vec![[f64::MIN; 2]; hosts as usize];
        let (hosts_per_island, last_sent) = (hosts.div_ceil(network.islands).max(1), vec![None; ranks as usize]);
        Self { network, hosts_per_island, islands: idle.clone(), hosts: idle, last_sent }
    }

    fn places(&self, from: u32, to: u32) -> ([u32; 2], [u32; 2]) {
        let hosts = [from, to].map(|rank| rank / self.network.ranks_per_host);
        (hosts, hosts.map(|host| host / self.hosts_per_island))
    }

    /// The slowest link between two ranks.
    fn link(&self, from: u32, to: u32) -> &Link {
        let Network { link, between, .. } = &self.network;
        match self.places(from, to) {
            ([here, there], _) if here == there && SHARED_MEMORY.latency < link.latency => &SHARED_MEMORY,
            (_, [here, there]) if here != there && between.latency > link.latency => between,
            _ => link,
        }
    }

    pub fn latency(&self, from: u32, to: u32) -> f64 {
        self.link(from, to).latency
    }

    /// Whether a message moves only once its receive is posted.
    /// The rule is that of a TCP link, since a profile does not say what a link is made of.
    pub fn is_offered(&self, from: u32, to: u32, bytes: f64) -> bool {
        let Link { latency, bandwidth, .. } = self.link(from, to);
        let is_quick = bytes <= LONGEST_UNASKED as f64 && bytes / bandwidth < ROUND_TRIPS_UNASKED * 2.0 * latency;
        bytes > LONGEST_POSTED_FRAME as f64 && !is_quick
    }

    /// When the send of an offered message ends: once it has left, or if no copy is kept, once it is acknowledged.
    pub fn end_of_offer(&self, from: u32, to: u32, Passage { bytes, arrival, .. }: Passage) -> f64 {
        let Link { latency, bandwidth, .. } = self.link(from, to);
        let is_copied = bytes <= (bytes / bandwidth + 2.0 * latency) * SLOW_WAIT;
        if is_copied { arrival - latency } else { arrival + latency }
    }

    pub fn send_overhead(&self, from: u32, to: u32, bytes: f64) -> f64 {
        self.link(from, to).overheads_of(bytes)[0]
    }

    /// When a receiver that has been free since `free` is done with a message. If it was waiting, that is its arrival.
    pub fn taken(&self, from: u32, to: u32, passage: Passage, free: f64) -> f64 {
        let (link, Passage { start, bytes, arrival }) = (self.link(from, to), passage);
        let crossed = self.last_sent[to as usize]
            .filter(|(partner, own)| *partner == from && own.start < arrival && start < own.arrival)
            .map_or(0.0, |(_, own)| own.start.max(start) + link.exchange_time(own.bytes.min(bytes)));
        arrival.max(free + link.overheads_of(bytes)[1]).max(crossed)
    }

    /// The way of a message that starts now.
    pub fn carry(&mut self, from: u32, to: u32, len: f64, now: f64) -> Passage {
        let ((hosts, islands), bytes) = (self.places(from, to), len + HEADERS);
        let mut through = match hosts[0] == hosts[1] {
            true => now + bytes / SHARED_MEMORY.bandwidth,
            false => queue(self.network.link, &mut self.hosts, hosts[0], hosts[1], bytes, now),
        };
        if islands[0] != islands[1] {
            through = through.max(queue(self.network.between, &mut self.islands, islands[0], islands[1], bytes, now));
        }
        let passage = Passage { start: now, bytes: len, arrival: through + self.latency(from, to) };
        self.last_sent[from as usize] = Some((to, passage));
        passage
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINK: Link = Link::new(1.0, 20.0);

    #[test]
    fn messages_that_cross_take_longer_and_an_answer_does_not() {
        let mut links = Links::new(Network::uniform(Link { exchanges: [1.5; 3], ..Link::new(1.0, f64::INFINITY) }), 2);
        let [there, back] = [(0, 1), (1, 0)].map(|(from, to)| links.carry(from, to, 8.0, 0.0));
        assert_eq!([links.taken(0, 1, there, 0.0), links.taken(1, 0, back, 0.0)], [1.5; 2]);
        let answer = links.carry(1, 0, 8.0, there.arrival);
        assert_eq!(links.taken(1, 0, answer, 0.0), 2.0);
    }

    #[test]
    fn ranks_that_share_a_link_take_turns_and_others_do_not() {
        let both = |network| {
            let mut links = Links::new(network, 4);
            [(0, 2), (1, 3), (2, 0)].map(|(from, to)| links.carry(from, to, 200.0 - HEADERS, 0.0).arrival)
        };
        let apart = Network::uniform(LINK);
        assert_eq!(both(apart), [11.0, 11.0, 11.0]);
        assert_eq!(both(Network { ranks_per_host: 2, ..apart }), [11.0, 21.0, 11.0]);
        assert_eq!(both(Network { islands: 2, between: LINK.times(0.5), ..apart }), [22.0, 42.0, 22.0]);
    }
}
