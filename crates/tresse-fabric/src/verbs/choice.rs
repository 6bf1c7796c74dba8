//! Which ports can be used, and with which GID, MTU and way through the fabric.

use super::device::{self, Context};
use super::sys::{self, AddressVector, GidEntry, GlobalRoute};
use crate::{Adapter, Kind, Label, Survey, slots};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv6Addr};

/// What the other end needs to reach a port.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Address {
    gid: [u8; 16],
    lid: u16,
    /// The port answers to 2 to the power of this many LIDs.
    lmc: u8,
    /// As verbs numbers them, from 1 for 256 bytes.
    pub mtu: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub device: String,
    pub port: u8,
    pub address: Address,
    gid_index: u8,
    is_ethernet: bool,
}

impl Choice {
    /// On InfiniBand each of a port's LIDs has its own route. On RoCE v2 the flow label sets the UDP port that switches hash.
    pub fn way_to(&self, remote: &Address, variant: u32) -> AddressVector {
        let offset = |lmc: u8| variant % (1 << lmc.min(7));
        let is_global = self.is_ethernet || remote.gid[..8] != self.address.gid[..8];
        let flow_label = if self.is_ethernet { 1 + variant % 0xfffff } else { 0 };
        AddressVector {
            route: GlobalRoute {
                gid: remote.gid,
                flow_label,
                gid_index: self.gid_index,
                hop_limit: 64,
                traffic_class: 0,
            },
            lid: remote.lid.wrapping_add(offset(remote.lmc) as u16),
            // Every subnet manager maps this one to a lane.
            service_level: 0,
            source_bits: offset(self.address.lmc) as u8,
            rate: 0,
            is_global: is_global.into(),
            port: self.port,
        }
    }
}

/// RoCE v2 before v1, since it is routed; then IPv4, then IPv6 that is not link-local.
fn best_gid(entries: impl Iterator<Item = GidEntry>) -> Option<GidEntry> {
    entries.filter(|entry| entry.gid[8..] != [0; 8]).min_by_key(|entry| {
        let address = Ipv6Addr::from(entry.gid);
        (
            entry.kind == sys::GID_ROCE_V1,
            address.to_ipv4_mapped().is_none(),
            address.is_unicast_link_local(),
            entry.index,
        )
    })
}

fn network_of(gid: &GidEntry) -> String {
    let address = Ipv6Addr::from(gid.gid).to_canonical();
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    match (address, interfaces.into_iter().find(|it| it.ip() == address).map(|it| it.addr)) {
        (IpAddr::V4(address), Some(if_addrs::IfAddr::V4(own))) => {
            format!("RoCE {}/{}", address & own.netmask, own.prefixlen)
        }
        _ => format!(
            "{} {}/64",
            if gid.kind == sys::GID_IB { "InfiniBand" } else { "RoCE" },
            Ipv6Addr::from(u128::from_be_bytes(gid.gid) >> 64 << 64)
        ),
    }
}

fn examine(context: &Context, device: &str, port: u8) -> Result<Adapter, String> {
    let state = context.port(port).map_err(|cause| format!("it cannot be queried ({cause})"))?;
    let is_ethernet = state.link_layer == sys::LINK_ETHERNET;
    if state.state != sys::PORT_ACTIVE {
        return Err(format!(
            "the port is down; check its cable{}",
            if is_ethernet { " and its interface" } else { " and the subnet manager" }
        ));
    }
    let gid = best_gid((0..state.gids.clamp(0, 256) as u32).filter_map(|index| context.gid(port, index)));
    let gid = gid.ok_or("it has no GID; give its interface an IP address")?;
    let address = Address { gid: gid.gid, lid: state.lid, lmc: state.lmc, mtu: state.active_mtu };
    let choice = Choice { device: device.into(), port, address, gid_index: gid.index as u8, is_ethernet };
    // Only a trial shows whether the limit binds, since a privileged process has none.
    if let Some(limit) = getrlimit(Resource::Memlock).current.filter(|limit| *limit < 8 * slots::BYTES as u64) {
        super::Verbs::open(&choice)
            .map_err(|cause| format!("{cause}, with `ulimit -l` at {} KiB; make that unlimited", limit >> 10))?;
    }
    let ways =
        if is_ethernet { String::new() } else { format!(", LID {} and {} more", state.lid, (1 << state.lmc) - 1) };
    Ok(Adapter {
        label: Label { name: format!("verbs:{device}:{port}"), network: network_of(&gid) },
        node: crate::node_of("infiniband", device),
        details: format!(
            "GID {} ({}), MTU {}{ways}",
            gid.index,
            Ipv6Addr::from(gid.gid).to_canonical(),
            128 << state.active_mtu
        ),
        kind: Kind::Verbs(choice),
    })
}

/// Fails if there is no device at all.
pub fn survey(survey: &mut Survey) -> Result<(), String> {
    let devices = device::names()?;
    if devices.is_empty() {
        return Err("libibverbs finds no device; is its driver loaded, and ibverbs-providers installed?".into());
    }
    for device in devices.iter().filter(|device| crate::provider_for(device).is_none()) {
        let ports = crate::names_in(format!("/sys/class/infiniband/{device}/ports"));
        let context = Context::open(device)
            .map_err(|cause| format!("it cannot be opened ({cause}); check the rights to /dev/infiniband"));
        for port in ports.iter().filter_map(|port| port.parse().ok()) {
            match context.as_ref().map_err(String::clone).and_then(|context| examine(context, device, port)) {
                Ok(adapter) => survey.adapters.push(adapter),
                Err(cause) => survey.passed_over.push(format!("verbs:{device}:{port}: {cause}")),
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_lmc_of_2_gives_four_ways_whose_ends_agree() {
        let port = |lid| Choice { address: Address { lid, lmc: 2, ..Address::default() }, ..Choice::default() };
        let (here, there) = (port(8), port(40));
        let lids = |variant| {
            let (out, back) = (here.way_to(&there.address, variant), there.way_to(&here.address, variant));
            assert_eq!(
                (out.lid, back.lid, out.is_global),
                (40 + u16::from(back.source_bits), 8 + u16::from(out.source_bits), 0)
            );
            out.lid
        };
        assert_eq!([4, 5, 6, 7, 8].map(lids), [40, 41, 42, 43, 40]);
    }

    #[test]
    fn roce_takes_the_routed_ipv4_gid_and_a_flow_label_for_each_way() {
        let entry = |index, address: &str, kind| GidEntry {
            gid: address.parse::<Ipv6Addr>().unwrap().octets(),
            index,
            kind,
            ..Default::default()
        };
        let table = [
            entry(0, "fe80::1", 1),
            entry(1, "fe80::1", 2),
            entry(2, "::ffff:10.0.0.1", 1),
            entry(3, "::ffff:10.0.0.1", 2),
            entry(4, "::", 2),
        ];
        assert_eq!(best_gid(table.into_iter()).unwrap().index, 3);
        let port = Choice { is_ethernet: true, ..Choice::default() };
        assert_eq!([0, 1].map(|variant| port.way_to(&port.address, variant).route.flow_label), [1, 2]);
    }
}
