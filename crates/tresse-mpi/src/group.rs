//! Ordered sets of processes.

use crate::Peer;
use rustc_hash::FxHashMap;
use std::{cell::OnceCell, rc::Rc};

#[derive(Clone, Default)]
pub struct Group(Rc<Members>);

#[derive(Default)]
struct Members {
    peers: Vec<Peer>,
    ranks: OnceCell<FxHashMap<Peer, u32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Comparison {
    SameOrder,
    SameMembers,
    Unequal,
}

impl FromIterator<Peer> for Group {
    fn from_iter<I: IntoIterator<Item = Peer>>(peers: I) -> Self {
        Self(Rc::new(Members { peers: peers.into_iter().collect(), ranks: OnceCell::new() }))
    }
}

impl Group {
    #[inline]
    pub fn peers(&self) -> &[Peer] {
        &self.0.peers
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.0.peers.len()
    }

    pub fn rank_of(&self, peer: Peer) -> Option<u32> {
        self.0.ranks.get_or_init(|| self.peers().iter().copied().zip(0..).collect()).get(&peer).copied()
    }

    /// The members that are in `other`, or those that are not.
    fn filtered<'a>(&'a self, other: &'a Self, in_other: bool) -> impl Iterator<Item = Peer> + 'a {
        self.peers().iter().copied().filter(move |peer| other.rank_of(*peer).is_some() == in_other)
    }

    pub fn union(&self, other: &Self) -> Self {
        self.peers().iter().copied().chain(other.filtered(self, false)).collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.filtered(other, true).collect()
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.filtered(other, false).collect()
    }

    pub fn compare(&self, other: &Self) -> Comparison {
        if self.peers() == other.peers() {
            Comparison::SameOrder
        } else if self.size() == other.size() && self.filtered(other, false).next().is_none() {
            Comparison::SameMembers
        } else {
            Comparison::Unequal
        }
    }
}
