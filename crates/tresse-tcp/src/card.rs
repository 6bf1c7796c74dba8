//! What a station tells the others about itself. Nothing in it is secret.

use crate::socket;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::{fs, io, os::fd::OwnedFd};
use tresse_config::{InterfaceChoice, Settings};
use tresse_fabric::{Adapter, Label, Survey};
use x25519_dalek::{PublicKey, StaticSecret};

const MOST_ADAPTERS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Rank,
    /// The launcher's agent, which forwards for other hosts if it can.
    Agent,
    /// The agent of a host that the user has named as a gateway.
    NamedGateway,
}

/// Who must be able to call a station.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Only loopback is listened on.
    OwnHost,
    /// Other hosts do, but none of them has a message to pass, so no fabric is looked for.
    Agents,
    Hosts,
}

/// An address, and the length of its network's prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Address(pub IpAddr, pub u8);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Interface {
    pub name: String,
    pub addresses: Vec<Address>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Card {
    pub role: Role,
    pub host: String,
    /// Equal for stations that share a network stack, and so reach each other by loopback.
    pub stack: [u8; 16],
    /// The fastest first.
    pub interfaces: Vec<Interface>,
    pub port: u16,
    pub key: [u8; 32],
    /// Whether messages may go over TCP itself, and the fabrics that they may take, the nearest first.
    pub has_tcp: bool,
    pub adapters: Vec<Label>,
}

impl Address {
    /// The address with all but its first `bits` bits cleared.
    fn masked(self, bits: u8) -> IpAddr {
        let mask = |width: u32| u128::MAX.checked_shl(width.saturating_sub(bits.into())).unwrap_or(0);
        match self.0 {
            IpAddr::V4(address) => IpAddr::V4((address.to_bits() & mask(32) as u32).into()),
            IpAddr::V6(address) => IpAddr::V6((address.to_bits() & mask(128)).into()),
        }
    }

    pub fn network(self) -> Self {
        Self(self.masked(self.1), self.1)
    }
}

fn is_chosen(choices: &[InterfaceChoice], name: &str, address: Address) -> bool {
    choices.is_empty()
        || choices.iter().any(|choice| match *choice {
            InterfaceChoice::Name(ref chosen) => chosen == name,
            InterfaceChoice::Subnet(subnet, bits) => Address(subnet, bits).masked(bits) == address.masked(bits),
        })
}

/// Loopback is left out, and so are link-local IPv6 addresses, which mean nothing without an interface.
pub(crate) fn interfaces(choices: &[InterfaceChoice]) -> io::Result<Vec<Interface>> {
    let mut found: Vec<Interface> = Vec::new();
    for entry in if_addrs::get_if_addrs()? {
        let (name, address) = match &entry.addr {
            if_addrs::IfAddr::V4(it) => (&entry.name, Address(it.ip.into(), it.prefixlen)),
            if_addrs::IfAddr::V6(it) if it.ip.is_unicast_link_local() => continue,
            if_addrs::IfAddr::V6(it) => (&entry.name, Address(it.ip.into(), it.prefixlen)),
        };
        // A second address may carry a label, as in eth0:1.
        let name = name.split(':').next().unwrap_or_default();
        if !address.0.is_loopback() && is_chosen(choices, name, address) {
            match found.iter_mut().find(|known| known.name == name) {
                Some(known) => known.addresses.push(address),
                None => found.push(Interface { name: name.to_owned(), addresses: vec![address] }),
            }
        }
    }
    let speed =
        |name: &str| fs::read_to_string(format!("/sys/class/net/{name}/speed")).ok()?.trim().parse::<i64>().ok();
    found.sort_by_cached_key(|interface| std::cmp::Reverse(speed(&interface.name)));
    Ok(found)
}

/// The addresses of this host, each with its network.
pub fn networks_of_this_host() -> Vec<(IpAddr, IpAddr)> {
    let addresses = interfaces(&[]).into_iter().flatten().flat_map(|interface| interface.addresses);
    addresses.map(|address| (address.0, address.network().0)).collect()
}

/// The fabrics of this host that the settings allow. Those that run on IP keep to loopback unless the job `spans_hosts`.
pub fn survey_fabrics(settings: &Settings, spans_hosts: bool) -> io::Result<Survey> {
    let names = if spans_hosts {
        interfaces(&settings.interfaces)?.into_iter().map(|it| it.name).collect()
    } else {
        vec!["lo".into()]
    };
    tresse_fabric::survey(settings, &names).map_err(io::Error::other)
}

/// A station that listens, but does not know the others yet.
pub struct Post {
    pub(crate) card: Card,
    pub(crate) secret: StaticSecret,
    pub(crate) listener: OwnedFd,
    pub(crate) adapters: Vec<Adapter>,
}

impl Post {
    pub fn open(settings: &Settings, role: Role, reach: Reach) -> io::Result<Self> {
        Self::open_in_seat(settings, role, reach, 0)
    }

    /// `seat` is a rank's place on its host. The first says which fabrics cannot be used.
    pub fn open_in_seat(settings: &Settings, role: Role, reach: Reach, seat: usize) -> io::Result<Self> {
        let spans_hosts = reach != Reach::OwnHost;
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let interfaces = if spans_hosts { interfaces(&settings.interfaces)? } else { Vec::new() };
        if spans_hosts && interfaces.is_empty() && !settings.interfaces.is_empty() {
            let list = |names: Vec<String>| names.join(", ");
            let chosen = list(settings.interfaces.iter().map(ToString::to_string).collect());
            let present = list(self::interfaces(&[])?.into_iter().map(|interface| interface.name).collect());
            return Err(io::Error::other(format!("{host} has none of the interfaces {chosen}; it has {present}")));
        }
        let Survey { adapters, passed_over } = match role {
            Role::Rank => survey_fabrics(settings, spans_hosts)
                .map_err(|cause| io::Error::other(format!("on {host}, {cause}")))?,
            // An agent only forwards, with whatever it has.
            _ if reach != Reach::Hosts => Survey::default(),
            Role::Agent if interfaces.len() < 2 => Survey::default(),
            Role::Agent | Role::NamedGateway => survey_fabrics(settings, spans_hosts).unwrap_or_default(),
        };
        if role == Role::Rank && adapters.is_empty() && !settings.rails.tcp {
            return Err(io::Error::other(format!("{host} has no rail left: {}", passed_over.join("; "))));
        }
        for cause in passed_over.iter().filter(|_| role == Role::Rank && seat == 0) {
            let _ =
                io::Write::write_all(&mut io::stderr(), format!("tresse: {host} goes on without {cause}\n").as_bytes());
        }
        let node = (adapters.len() > 1).then(tresse_fabric::own_node).flatten();
        let adapters: Vec<Adapter> =
            tresse_fabric::choose(adapters, node, seat).into_iter().take(MOST_ADAPTERS).collect();
        let (listener, port) = socket::listen(settings.ports.clone(), spans_hosts)?;
        let secret = StaticSecret::from(socket::random::<32>());
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host.clone());
        let stack = blake3::hash(format!("{boot}{:?}", fs::read_link("/proc/self/ns/net").ok()).as_bytes());
        let stack = std::array::from_fn(|index| stack.as_bytes()[index]);
        let (key, labels) = (PublicKey::from(&secret).to_bytes(), adapters.iter().map(|it| it.label.clone()).collect());
        let card = Card { role, host, stack, interfaces, port, key, has_tcp: settings.rails.tcp, adapters: labels };
        Ok(Self { card, secret, listener, adapters })
    }

    pub fn card(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.card).expect("a card is plain data")
    }
}
