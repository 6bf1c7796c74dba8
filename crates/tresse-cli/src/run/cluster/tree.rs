//! Which agent starts which. A host that one agent cannot reach is tried from others that are on other networks.

use super::branch::RemoteShell;
use super::link::{NodeId, Order};
use crate::run::hosts::HERE;
use std::net::IpAddr;
use std::time::{Duration, Instant};

pub const ROOT: NodeId = 0;
const FAN_OUT: usize = 12;
/// After this long without an answer, a host is tried from elsewhere too.
const PATIENCE: Duration = Duration::from_secs(2);

enum State {
    Launching(Instant),
    Up(Vec<IpAddr>),
    Failed(String),
    /// Another attempt came first.
    Spare,
}

struct Node {
    host: usize,
    parent: Option<NodeId>,
    state: State,
    children: usize,
}

struct Host {
    name: String,
    is_gateway: bool,
    attempts: Vec<NodeId>,
}

pub struct Tree {
    hosts: Vec<Host>,
    nodes: Vec<Node>,
    shell: RemoteShell,
    timeout: Duration,
    last_arrival: Instant,
}

impl Tree {
    /// One of `names` is this host, whose agent is being started.
    pub fn new(names: Vec<String>, gateways: &[String], shell: RemoteShell, timeout: Duration) -> Self {
        let here = names.iter().position(|name| name == HERE).unwrap_or(0);
        let host = |name: String| Host {
            is_gateway: gateways.contains(&name),
            attempts: Vec::from_iter((name == HERE).then_some(ROOT)),
            name,
        };
        let root = Node { host: here, parent: None, state: State::Launching(Instant::now()), children: 0 };
        Self {
            hosts: names.into_iter().map(host).collect(),
            nodes: vec![root],
            shell,
            timeout,
            last_arrival: Instant::now(),
        }
    }

    pub fn host_of(&self, node: NodeId) -> Option<usize> {
        self.nodes.get(node).map(|node| node.host)
    }

    pub fn is_gateway(&self, host: usize) -> bool {
        self.hosts[host].is_gateway
    }

    fn lineage(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |node| self.nodes[*node].parent)
    }

    fn networks(&self, node: NodeId) -> Option<&[IpAddr]> {
        if let State::Up(networks) = &self.nodes[node].state { Some(networks) } else { None }
    }

    /// The host's agent, if it has one that messages reach.
    pub fn node_of(&self, host: usize) -> Option<NodeId> {
        self.hosts[host]
            .attempts
            .iter()
            .copied()
            .find(|node| self.lineage(*node).all(|node| self.networks(node).is_some()))
    }

    /// The nodes below the root, down to this one.
    pub fn way_to(&self, node: NodeId) -> Vec<NodeId> {
        let mut way: Vec<NodeId> = self.lineage(node).filter(|node| *node != ROOT).collect();
        way.reverse();
        way
    }

    pub fn name(&self, node: NodeId) -> String {
        let name = &self.hosts[self.nodes[node].host].name;
        if name == HERE { rustix::system::uname().nodename().to_string_lossy().into_owned() } else { name.clone() }
    }

    /// Returns whether the node is needed.
    pub fn note_arrival(&mut self, node: NodeId, release: &str, networks: Vec<IpAddr>) -> Result<bool, String> {
        if release != crate::runtime::RELEASE {
            let (host, own) = (self.name(node), crate::runtime::RELEASE);
            return Err(format!(
                "{host} has Tresse {release}, but this host has {own}; put the same file at the same path on both"
            ));
        }
        let is_needed = self.node_of(self.nodes[node].host).is_none();
        self.nodes[node].state = if is_needed { State::Up(networks) } else { State::Spare };
        self.last_arrival = Instant::now();
        Ok(is_needed)
    }

    /// Returns why the job must end, if it must.
    pub fn note_loss(&mut self, node: NodeId, cause: String) -> Option<String> {
        let is_fatal = self.networks(node).is_some() || node == ROOT;
        let message = is_fatal.then(|| format!("lost the host {}: {cause}", self.name(node)));
        self.nodes[node].state = State::Failed(cause);
        message
    }

    fn parent_for(&self, host: usize) -> Option<NodeId> {
        let tried: Vec<NodeId> = self.hosts[host].attempts.iter().filter_map(|node| self.nodes[*node].parent).collect();
        let mut up = (0..self.nodes.len()).filter(|node| self.networks(*node).is_some() && !tried.contains(node));
        if matches!(self.shell, RemoteShell::Srun) {
            return up.find(|node| *node == ROOT);
        }
        if tried.is_empty() {
            return up.find(|node| self.nodes[*node].children < FAN_OUT);
        }
        // Compute nodes may not be allowed to log in to each other, so the root is always worth a try.
        let is_named = |node: &NodeId| self.hosts[self.nodes[*node].host].is_gateway;
        let is_different = |node: &NodeId| tried.iter().all(|other| self.networks(*other) != self.networks(*node));
        up.filter(|node| *node == ROOT || is_named(node) || is_different(node)).min_by_key(|node| !is_named(node))
    }

    fn launching_since(&self, node: NodeId) -> Option<Instant> {
        if let State::Launching(since) = self.nodes[node].state { Some(since) } else { None }
    }

    /// The orders to give, each with the node that is to get it, or why some host cannot be had.
    pub fn next_launches(&mut self) -> Result<Vec<(NodeId, Order)>, String> {
        let mut missing: Vec<usize> = (0..self.hosts.len()).filter(|host| self.node_of(*host).is_none()).collect();
        missing.sort_by_key(|host| !self.hosts[*host].is_gateway);
        let mut orders = Vec::new();
        for &host in &missing {
            let latest = self.hosts[host].attempts.iter().filter_map(|node| self.launching_since(*node)).max();
            let is_due = latest.is_none_or(|since| since.elapsed() > PATIENCE.min(self.timeout / 4));
            if let Some(parent) = is_due.then(|| self.parent_for(host)).flatten() {
                let node = self.nodes.len();
                self.nodes.push(Node {
                    host,
                    parent: Some(parent),
                    state: State::Launching(Instant::now()),
                    children: 0,
                });
                self.nodes[parent].children += 1;
                self.hosts[host].attempts.push(node);
                orders.push((
                    parent,
                    Order::Launch { node, host: self.hosts[host].name.clone(), shell: self.shell.clone() },
                ));
            }
        }
        let attempts = missing.iter().flat_map(|host| &self.hosts[*host].attempts);
        let has_hope = attempts.filter_map(|node| self.launching_since(*node)).count() > 0
            && self.last_arrival.elapsed() < self.timeout;
        match missing.iter().find(|host| !self.hosts[**host].attempts.is_empty()) {
            Some(host) if !has_hope => Err(self.explain(*host, missing.len() - 1)),
            _ => Ok(orders),
        }
    }

    fn explain(&self, host: usize, others: usize) -> String {
        let attempt = |node: &NodeId| {
            let cause = match &self.nodes[*node].state {
                State::Failed(cause) => cause.clone(),
                _ => format!("no answer in {} s", self.timeout.as_secs_f64()),
            };
            format!("{} from {} ({cause})", self.shell.name(), self.name(self.nodes[*node].parent.unwrap_or(ROOT)))
        };
        let tried: Vec<String> = self.hosts[host].attempts.iter().map(attempt).collect();
        let others = if others > 0 { format!(" or {others} more") } else { String::new() };
        format!(
            "cannot start on the host {}{others}: tried {}; it needs a login without a password",
            self.hosts[host].name,
            tried.join(", ")
        )
    }
}
