//! Every station of the job, and the ways from host to host.
//!
//! Two hosts are taken to be neighbours if they have addresses in one network. That decides only which gateways are
//! tried: a direct connection is always tried too, since a router may join any two networks.

use crate::card::{Address, Card, Interface, Role};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// How many gateways share the traffic between two stations.
const MOST_GATEWAYS: usize = 4;

/// The first bytes of a station's public key.
pub(crate) type StationId = [u8; 8];

#[derive(Clone)]
pub(crate) struct Station {
    pub host: usize,
    pub port: u16,
    pub key: [u8; 32],
    pub has_tcp: bool,
    pub role: Role,
    adapters: Vec<tresse_fabric::Label>,
}

#[derive(Clone)]
struct Host {
    name: String,
    stack: [u8; 16],
    interfaces: Vec<Interface>,
    /// Those in which it has an address that no other host has.
    networks: Vec<Address>,
    /// The station that forwards for others.
    gateway: usize,
}

/// One way from a station to another: the station to dial, and its addresses.
pub(crate) struct Way {
    pub name: String,
    pub station: usize,
    pub addresses: Vec<SocketAddr>,
    /// The fabric to move to: the dialler's adapter, and the station's.
    pub adapters: Option<[u8; 2]>,
    /// It may stay on TCP, if that fabric has failed before.
    pub is_fabric_optional: bool,
}

/// Stations are numbered as the ranks are. The agents follow, and then the ranks of any other job that is joined.
#[derive(Clone, Default)]
pub struct Directory {
    stations: Vec<Station>,
    by_id: FxHashMap<StationId, usize>,
    hosts: Vec<Host>,
    members: FxHashMap<Address, Vec<usize>>,
}

impl Way {
    fn plain(name: String, station: usize, addresses: Vec<SocketAddr>) -> Self {
        Self { name, station, addresses, adapters: None, is_fabric_optional: false }
    }

    pub fn on_tcp(self) -> Self {
        Self { adapters: None, ..self }
    }
}

pub(crate) fn id_of(key: &[u8; 32]) -> StationId {
    std::array::from_fn(|index| key[index])
}

impl Directory {
    pub fn new(cards: &[Vec<u8>]) -> io::Result<Self> {
        Self::default().with(cards)
    }

    /// The same stations, and these after them.
    pub fn with(self, cards: &[Vec<u8>]) -> io::Result<Self> {
        let cards = cards.iter().map(|card| postcard::from_bytes(card)).collect::<Result<Vec<Card>, _>>();
        Ok(self.with_cards(cards.map_err(|_| io::Error::other("the ranks run different releases of Tresse"))?))
    }

    fn with_cards(self, cards: Vec<Card>) -> Self {
        let Self { mut hosts, mut stations, mut by_id, .. } = self;
        let mut by_stack: FxHashMap<_, usize> = hosts.iter().map(|host| host.stack).zip(0..).collect();
        for Card { role, host: name, stack, interfaces, port, key, has_tcp, adapters } in cards {
            let index = stations.len();
            let host = *by_stack.entry(stack).or_insert_with(|| {
                hosts.push(Host { name, stack, interfaces: Vec::new(), networks: Vec::new(), gateway: index });
                hosts.len() - 1
            });
            if hosts[host].interfaces.is_empty() {
                hosts[host].interfaces = interfaces;
            }
            by_id.insert(id_of(&key), index);
            stations.push(Station { host, port, key, has_tcp, role, adapters });
            if role > stations[hosts[host].gateway].role {
                hosts[host].gateway = index;
            }
        }
        let addresses = |host: &Host| host.interfaces.iter().flat_map(|it| it.addresses.clone()).collect::<Vec<_>>();
        let mut owners = FxHashMap::<IpAddr, usize>::default();
        hosts.iter().flat_map(addresses).for_each(|address| *owners.entry(address.0).or_default() += 1);
        let mut members = FxHashMap::<Address, Vec<usize>>::default();
        for (index, host) in hosts.iter_mut().enumerate() {
            host.networks = addresses(host).into_iter().filter(|it| owners[&it.0] == 1).map(Address::network).collect();
            host.networks.sort_unstable();
            host.networks.dedup();
            host.networks.iter().for_each(|network| members.entry(*network).or_default().push(index));
        }
        Self { stations, by_id, hosts, members }
    }

    pub(crate) fn station_count(&self) -> usize {
        self.stations.len()
    }

    pub(crate) fn station(&self, index: usize) -> &Station {
        &self.stations[index]
    }

    pub(crate) fn id(&self, station: usize) -> StationId {
        id_of(&self.stations[station].key)
    }

    pub(crate) fn find(&self, id: StationId) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    pub fn host_name(&self, station: usize) -> &str {
        &self.hosts[self.stations[station].host].name
    }

    /// A number that the stations of one cluster share: those whose hosts have the same largest network.
    pub fn cluster(&self, station: usize) -> usize {
        let host = self.stations[station].host;
        let members = self.hosts[host].networks.iter().map(|network| &self.members[network]);
        members.max_by_key(|hosts| (hosts.len(), hosts[0])).map_or(host, |hosts| hosts[hosts.len() / 2])
    }

    pub fn host(&self, station: usize) -> usize {
        self.stations[station].host
    }

    /// Whether an address is in one of the networks of a station's host.
    pub(crate) fn is_nearby(&self, station: usize, address: IpAddr) -> bool {
        let (address, networks) = (address.to_canonical(), &self.hosts[self.stations[station].host].networks);
        address.is_loopback() || networks.iter().any(|network| Address(address, network.1).network() == *network)
    }

    fn owns(&self, host: usize, address: IpAddr) -> bool {
        self.hosts[host].interfaces.iter().flat_map(|it| &it.addresses).any(|own| own.0 == address)
    }

    /// One for each interface of `to` that has an address which `from` does not have too.
    pub(crate) fn direct_ways(&self, from: usize, to: usize) -> Vec<Way> {
        let (here, Station { host, port, .. }) = (self.stations[from].host, &self.stations[to]);
        if here == *host {
            let addresses = vec![SocketAddr::new(Ipv4Addr::LOCALHOST.into(), *port)];
            return vec![Way::plain(format!("loopback at {}", addresses[0]), to, addresses)];
        }
        let way = |interface: &Interface| {
            let foreign = interface.addresses.iter().filter(|address| !self.owns(here, address.0));
            let addresses: Vec<SocketAddr> = foreign.map(|address| SocketAddr::new(address.0, *port)).collect();
            let name = format!("{} of {} at {}", interface.name, self.hosts[*host].name, addresses.first()?.ip());
            Some(Way::plain(name, to, addresses))
        };
        self.hosts[*host].interfaces.iter().filter_map(way).collect()
    }

    fn addresses(&self, from: usize, to: usize) -> Vec<SocketAddr> {
        self.direct_ways(from, to).into_iter().flat_map(|way| way.addresses).collect()
    }

    /// One for each pair of their adapters. Any network that joins the two serves to set it up.
    pub(crate) fn fabric_ways(&self, from: usize, to: usize) -> Vec<Way> {
        let (theirs, host) = (&self.stations[to].adapters, self.host_name(to));
        let way = |(own, other): (usize, usize)| Way {
            adapters: Some([own as u8, other as u8]),
            ..Way::plain(format!("{} of {host}", theirs[other].name), to, self.addresses(from, to))
        };
        tresse_fabric::pair(&self.stations[from].adapters, theirs).into_iter().map(way).collect()
    }

    /// One step of a chain, on a fabric if the two share one.
    pub(crate) fn leg(&self, from: usize, to: usize) -> Way {
        let plain = || Way::plain(String::new(), to, self.addresses(from, to));
        let way = self.fabric_ways(from, to).into_iter().next().unwrap_or_else(plain);
        Way {
            name: format!("the way through {}", self.host_name(to)),
            is_fabric_optional: self.stations[from].has_tcp,
            ..way
        }
    }

    /// How many hops each host is from `to`, if they do not pass through `avoided`.
    fn distances(&self, to: usize, avoided: usize) -> Vec<Option<u32>> {
        let (mut distances, mut seen) = (vec![None; self.hosts.len()], rustc_hash::FxHashSet::default());
        distances[to] = Some(0);
        let mut frontier = VecDeque::from([(to, 0)]);
        while let Some((host, distance)) = frontier.pop_front() {
            let networks = self.hosts[host].networks.iter().filter(|network| seen.insert(**network));
            for next in networks.flat_map(|network| &self.members[network]) {
                if distances[*next].is_none() {
                    distances[*next] = Some(distance + 1);
                    frontier.extend((*next != avoided).then_some((*next, distance + 1)));
                }
            }
        }
        distances
    }

    /// One for each gateway that `from` should try. The first station of a chain also tries those that the user named,
    /// and those that lead round a network which it shares with `to`.
    pub(crate) fn detours(&self, from: usize, to: usize, is_first: bool) -> Vec<Way> {
        let (here, there) = (self.stations[from].host, self.stations[to].host);
        if here == there {
            return Vec::new();
        }
        let distances = self.distances(there, here);
        let (mine, theirs) = (&self.hosts[here].networks, &self.hosts[there].networks);
        let others = mine.iter().filter(|network| !theirs.contains(network)).flat_map(|network| &self.members[network]);
        // On its way it must come nearer, so that a chain cannot loop.
        let is_of_use = |host: &usize| distances[*host].is_some() && (is_first || distances[*host] < distances[here]);
        let bridges =
            |host: &usize| self.hosts[*host].networks.iter().any(|it| !mine.contains(it) || theirs.contains(it));
        let mut hosts: Vec<usize> =
            others.copied().filter(|host| *host != here).filter(is_of_use).filter(bridges).collect();
        let nearest = hosts.iter().map(|host| distances[*host]).min().flatten();
        hosts.retain(|host| distances[*host] == nearest);
        let is_named = |host: &usize| self.stations[self.hosts[*host].gateway].role == Role::NamedGateway;
        hosts.extend((0..self.hosts.len()).filter(|host| is_first && is_named(host) && ![here, there].contains(host)));
        // Both ends choose alike, and different pairs differently.
        hosts.sort_by_key(|host| (!is_named(host), (host + from + to) % self.hosts.len()));
        hosts.dedup();
        hosts.into_iter().take(MOST_GATEWAYS).map(|host| self.leg(from, self.hosts[host].gateway)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One station on each host, whose addresses are given as `network.host`. All have the same container bridge.
    fn directory(hosts: &[(&str, &[&str])]) -> Directory {
        let card = |(number, (name, addresses)): (u8, &(&str, &[&str]))| {
            let addresses = addresses.iter().map(|address| format!("10.0.{address}")).chain(["172.17.0.1".to_owned()]);
            let interface = |(index, address): (usize, String)| Interface {
                name: format!("eth{index}"),
                addresses: vec![Address(address.parse().unwrap(), 24)],
            };
            let interfaces = addresses.enumerate().map(interface).collect();
            Card {
                role: Role::Rank,
                host: (*name).into(),
                stack: [number; 16],
                interfaces,
                port: 1,
                key: [number; 32],
                has_tcp: true,
                adapters: Vec::new(),
            }
        };
        Directory::default().with_cards((0..).zip(hosts).map(card).collect())
    }

    fn gateways(directory: &Directory, from: usize, to: usize, is_first: bool) -> Vec<usize> {
        let mut stations: Vec<usize> = directory.detours(from, to, is_first).iter().map(|way| way.station).collect();
        stations.sort_unstable();
        stations
    }

    #[test]
    fn an_address_that_both_hosts_have_is_not_dialled() {
        let directory = directory(&[("a", &["0.1"]), ("b", &["0.2"])]);
        let names: Vec<String> = directory.direct_ways(0, 1).into_iter().map(|way| way.name).collect();
        assert_eq!(names, ["eth0 of b at 10.0.0.2"]);
        assert!(gateways(&directory, 0, 1, true).is_empty());
    }

    #[test]
    fn chains_of_gateways_are_found_hop_by_hop() {
        let directory = directory(&[
            ("a", &["0.1"]),
            ("beside", &["0.2"]),
            ("g1", &["0.3", "1.1"]),
            ("g2", &["0.4", "1.2"]),
            ("h", &["1.3", "2.1"]),
            ("b", &["2.2"]),
        ]);
        assert_eq!(gateways(&directory, 0, 5, true), [2, 3]);
        assert_eq!(gateways(&directory, 2, 5, false), [4]);
        assert!(gateways(&directory, 4, 5, false).is_empty() && gateways(&directory, 0, 1, true).is_empty());
        assert!(directory.cluster(0) == directory.cluster(1) && directory.cluster(0) != directory.cluster(5));
    }
}
