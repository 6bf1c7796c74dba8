//! Which adapters a rank uses, and which of a peer's each talks to.

use crate::{Adapter, Label, names_in, node_of};
use rustix::thread::{CpuSet, sched_getaffinity};
use std::collections::BTreeSet;

/// The NUMA node that this process is bound to, if it is to one.
pub fn own_node() -> Option<usize> {
    let mask = sched_getaffinity(None).ok()?;
    let node = |processor| {
        names_in(format!("/sys/devices/system/cpu/cpu{processor}"))
            .iter()
            .find_map(|it| it.strip_prefix("node")?.parse().ok())
    };
    let mut nodes = (0..CpuSet::MAX_CPU).filter(|processor| mask.is_set(*processor)).map(node);
    nodes.next()?.filter(|first| nodes.all(|other| other == Some(*first)))
}

/// The NUMA nodes that have an adapter. It loads no library.
pub fn adapter_nodes() -> BTreeSet<usize> {
    let of_class =
        |class| names_in(format!("/sys/class/{class}")).into_iter().filter_map(move |device| node_of(class, &device));
    ["infiniband", "cxi"].into_iter().flat_map(of_class).collect()
}

/// On each network, the adapters of the rank's own node, or all if that has none. The ranks of a host each put another first.
pub fn choose(mut adapters: Vec<Adapter>, node: Option<usize>, seat: usize) -> Vec<Adapter> {
    let is_near = |adapter: &Adapter| node.is_some() && adapter.node == node;
    let near: Vec<String> = adapters.iter().filter(|it| is_near(it)).map(|it| it.label.network.clone()).collect();
    adapters.retain(|adapter| is_near(adapter) || !near.contains(&adapter.label.network));
    let turn = seat % adapters.len().max(1);
    adapters.rotate_left(turn);
    adapters.sort_by_key(|adapter| !is_near(adapter));
    adapters
}

/// One's own adapter and the peer's, for each route. Both ends find the same pairs, and every adapter of a network that
/// they share is in one. Adapters of a kind with no such network are paired too, since a router may join them.
pub fn pair(own: &[Label], theirs: &[Label]) -> Vec<(usize, usize)> {
    let is_shared = |label: &Label| {
        own.iter().any(|it| it.network == label.network) && theirs.iter().any(|it| it.network == label.network)
    };
    let group_of = |label: &Label| match own.iter().any(|other| other.kind() == label.kind() && is_shared(other)) {
        true => label.network.clone(),
        false => label.kind().to_owned(),
    };
    let members = |labels: &[Label], group: &String| -> Vec<usize> {
        (0..labels.len()).filter(|at| group_of(&labels[*at]) == *group).collect()
    };
    let mut pairs = Vec::new();
    for group in own.iter().map(group_of).collect::<BTreeSet<_>>() {
        let (here, there) = (members(own, &group), members(theirs, &group));
        let count = if there.is_empty() { 0 } else { here.len().max(there.len()) };
        pairs.extend(here.into_iter().cycle().zip(there.into_iter().cycle()).take(count));
    }
    pairs.sort_unstable();
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kind, verbs};

    fn label(number: usize, network: &str) -> Label {
        Label { name: format!("verbs:mlx5_{number}:1"), network: network.into() }
    }

    /// The numbers of those that a rank gets, of adapters that each have a node and a network.
    fn chosen(described: &[(usize, &str)], node: Option<usize>, seat: usize) -> String {
        let adapter = |(number, (node, network)): (usize, &(usize, &str))| Adapter {
            label: label(number, network),
            node: Some(*node),
            details: String::new(),
            kind: Kind::Verbs(verbs::Choice::default()),
        };
        let adapters = choose(described.iter().enumerate().map(adapter).collect(), node, seat);
        adapters.iter().map(|adapter| &adapter.label.name[11..12]).collect()
    }

    #[test]
    fn with_two_sockets_a_rank_takes_its_own_adapter_unless_the_other_is_on_another_network() {
        let (alike, apart) = ([(0, "ib"), (1, "ib")], [(0, "ib"), (1, "roce")]);
        assert_eq!([Some(0), Some(1), Some(2), None].map(|node| chosen(&alike, node, 0)), ["0", "1", "01", "01"]);
        assert_eq!(chosen(&apart, Some(1), 0), "10");
    }

    #[test]
    fn with_eight_adapters_the_ranks_of_a_socket_each_start_on_another_of_its_four() {
        let eight: Vec<_> = (0..8).map(|number| (number / 4, "ib")).collect();
        assert_eq!([4, 5, 6, 7].map(|seat| chosen(&eight, Some(1), seat)), ["4567", "5674", "6745", "7456"]);
    }

    #[test]
    fn both_ends_pair_alike_by_network_and_else_by_order() {
        let labels = |networks: &[&str]| {
            networks.iter().enumerate().map(|(number, network)| label(number, network)).collect::<Vec<_>>()
        };
        for (own, theirs, pairs) in [
            (&["a", "b", "c"][..], &["b", "a"][..], &[(0, 1), (1, 0)][..]),
            (&["a"], &["a", "a"], &[(0, 0), (0, 1)]),
            (&["a", "b"], &["c", "d"], &[(0, 0), (1, 1)]),
            (&["a"], &[], &[]),
        ] {
            assert_eq!(pair(&labels(own), &labels(theirs)), pairs);
            assert_eq!(
                pair(&labels(theirs), &labels(own)).into_iter().map(|(a, b)| (b, a)).collect::<BTreeSet<_>>(),
                pairs.iter().copied().collect()
            );
        }
    }
}
