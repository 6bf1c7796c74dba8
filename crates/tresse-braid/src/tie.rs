//! Flows that keep to some of their peer's routes, for as long as one of those works.

use crate::path::Path;
use crate::strand::Strand;
use crate::{Braid, Loom};
use tresse_rail::wire::{Route, Wire};
use tresse_rail::{Flow, Peer};

/// A bit for each route. The last stands for all from there on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RouteSet(u64);

impl RouteSet {
    pub const ALL: Self = Self(u64::MAX);

    fn bit(route: usize) -> u64 {
        1 << route.min(63)
    }

    /// Whether a path is on one of them, and can be sent on.
    #[inline]
    pub fn has(self, path: &Path) -> bool {
        path.is_usable() && self.0 & Self::bit(path.route) != 0
    }
}

impl<W: Wire> Braid<W> {
    /// Ties a flow to the routes that have one of these names, or with no name frees it.
    pub fn tie(&mut self, peer: Peer, flow: Flow, names: &[String]) -> Result<(), String> {
        self.loom.ties.remove(&(peer, flow));
        if names.is_empty() {
            return Ok(());
        }
        let routes = self.loom.wire.routes(peer);
        let is_chosen = |route: &Route| names.iter().any(|name| route.is_called(name));
        let chosen = routes.iter().enumerate().filter(|(_, route)| is_chosen(route));
        let Some(set) = chosen.map(|(route, _)| RouteSet::bit(route)).reduce(|all, bit| all | bit) else {
            let known: Vec<&str> = routes.iter().map(|route| route.name.as_str()).collect();
            let (names, peer) = (names.join(" or "), self.loom.wire.describe(peer));
            return Err(format!("no rail called {names} leads to {peer}; there are {}", known.join(", ")));
        };
        self.loom.ties.insert((peer, flow), RouteSet(set));
        Ok(())
    }
}

impl Strand {
    /// Sends one packet, of flows that may all take the same routes. Returns whether it did.
    #[inline]
    pub fn send_by_ties<W: Wire>(&mut self, loom: &mut Loom<W>) -> bool {
        self.window.rotate();
        if loom.ties.is_empty() { self.send_packet(RouteSet::ALL, loom) } else { self.send_tied(loom) }
    }

    fn send_tied<W: Wire>(&mut self, loom: &mut Loom<W>) -> bool {
        let promising = self.routes.ways.iter().enumerate().filter(|(_, way)| way.is_promising());
        let promising = promising.fold(0, |all, (route, _)| all | RouteSet::bit(route));
        let set_of = |flow| {
            loom.ties.get(&(self.peer, flow)).copied().filter(|set| set.0 & promising != 0).unwrap_or(RouteSet::ALL)
        };
        let sets: Vec<RouteSet> = self.window.flows.iter().map(|queues| set_of(queues.flow)).collect();
        // The flow that has waited longest has the first try. The engine's own words go with any.
        let mut turns: Vec<_> =
            self.window.flows.iter().map(|queues| queues.last_turns.into_iter().max()).zip(sets.clone()).collect();
        turns.sort_unstable();
        let has_sent = turns.into_iter().map(|(_, set)| set).chain([RouteSet::ALL]).any(|set| {
            self.window.flows.iter_mut().zip(&sets).for_each(|(queues, own)| queues.is_hidden = *own != set);
            self.send_packet(set, loom)
        });
        self.window.flows.iter_mut().for_each(|queues| queues.is_hidden = false);
        if sets.iter().any(|set| !self.paths.iter().any(|path| set.has(path))) {
            self.routes.is_tied = true;
            self.dial_missing(loom);
        }
        has_sent
    }
}
