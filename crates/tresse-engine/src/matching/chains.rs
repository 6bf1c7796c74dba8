//! Queues by selector, in which one entry can stand in several queues and leave them all at once.

use super::Selector;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;

const NONE: u32 = u32::MAX;

/// A message stands in the queue of each of the four selectors that accept it.
pub(super) struct Chains<T> {
    nodes: Vec<Node<T>>,
    vacant: Vec<u32>,
    /// The first and last node of each queue that has any.
    ends: FxHashMap<Selector, (u32, u32)>,
}

struct Node<T> {
    value: Option<T>,
    links: [Link; 4],
}

#[derive(Clone, Copy)]
struct Link {
    key: Selector,
    previous: u32,
    next: u32,
}

impl<T> Default for Chains<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), vacant: Vec::new(), ends: FxHashMap::default() }
    }
}

impl<T> Chains<T> {
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn reserve(&mut self, entries: usize) {
        self.nodes.reserve(entries.saturating_sub(self.vacant.len()));
        self.ends.reserve(entries);
    }

    pub fn push(&mut self, message: Selector, value: T) {
        let node = self.vacant.pop().unwrap_or(self.nodes.len() as u32);
        let links = std::array::from_fn(|way| {
            let key = message.acceptors()[way];
            let previous = match self.ends.entry(key) {
                Entry::Occupied(mut ends) => {
                    let last = std::mem::replace(&mut ends.get_mut().1, node);
                    self.nodes[last as usize].links[way].next = node;
                    last
                }
                Entry::Vacant(ends) => {
                    ends.insert((node, node));
                    NONE
                }
            };
            Link { key, previous, next: NONE }
        });
        match self.nodes.get_mut(node as usize) {
            Some(place) => *place = Node { value: Some(value), links },
            None => self.nodes.push(Node { value: Some(value), links }),
        }
    }

    pub fn get(&self, node: u32) -> &T {
        self.nodes[node as usize].value.as_ref().expect("a linked node has a value")
    }

    /// The queue of one selector, oldest first.
    pub fn iter(&self, selector: Selector) -> impl Iterator<Item = (u32, &T)> {
        let first = self.ends.get(&selector).map(|ends| ends.0);
        let next = move |node: &u32| {
            Some(self.nodes[*node as usize].links[selector.class()].next).filter(|next| *next != NONE)
        };
        std::iter::successors(first, next).map(|node| (node, self.get(node)))
    }

    pub fn remove(&mut self, node: u32) -> T {
        for (way, Link { key, previous, next }) in self.nodes[node as usize].links.into_iter().enumerate() {
            if previous == NONE && next == NONE {
                self.ends.remove(&key);
                continue;
            }
            match self.nodes.get_mut(previous as usize) {
                Some(before) => before.links[way].next = next,
                None => self.ends.entry(key).or_default().0 = next,
            }
            match self.nodes.get_mut(next as usize) {
                Some(after) => after.links[way].previous = previous,
                None => self.ends.entry(key).or_default().1 = previous,
            }
        }
        self.vacant.push(node);
        self.nodes[node as usize].value.take().expect("a linked node has a value")
    }
}
