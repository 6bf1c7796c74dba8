//! What a station tells the others about itself. Nothing in it is secret.

use crate::socket;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::{fs, io, os::fd::OwnedFd};
use tresse_config::{InterfaceChoice, Settings};
use x25519_dalek::{PublicKey, StaticSecret};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Rank,
    /// The launcher's agent, which forwards for other hosts if it can.
    Agent,
    /// The agent of a host that the user has named as a gateway.
    NamedGateway,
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

/// A station that listens, but does not know the others yet.
pub struct Post {
    pub(crate) card: Card,
    pub(crate) secret: StaticSecret,
    pub(crate) listener: OwnedFd,
}

impl Post {
    /// Unless the job `spans_hosts`, only loopback is listened on.
    pub fn open(settings: &Settings, role: Role, spans_hosts: bool) -> io::Result<Self> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let interfaces = if spans_hosts { interfaces(&settings.interfaces)? } else { Vec::new() };
        if spans_hosts && interfaces.is_empty() && !settings.interfaces.is_empty() {
            let list = |names: Vec<String>| names.join(", ");
            let chosen = list(settings.interfaces.iter().map(ToString::to_string).collect());
            let present = list(self::interfaces(&[])?.into_iter().map(|interface| interface.name).collect());
            return Err(io::Error::other(format!("{host} has none of the interfaces {chosen}; it has {present}")));
        }
        let (listener, port) = socket::listen(settings.ports.clone(), spans_hosts)?;
        let secret = StaticSecret::from(socket::random::<32>());
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host.clone());
        let stack = blake3::hash(format!("{boot}{:?}", fs::read_link("/proc/self/ns/net").ok()).as_bytes());
        let stack = std::array::from_fn(|index| stack.as_bytes()[index]);
        let card = Card { role, host, stack, interfaces, port, key: PublicKey::from(&secret).to_bytes() };
        Ok(Self { card, secret, listener })
    }

    pub fn card(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.card).expect("a card is plain data")
    }
}
