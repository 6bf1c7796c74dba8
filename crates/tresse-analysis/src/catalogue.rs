//! What the ranks of a trace have in common: sites, rails, communicators, and the messages between them.

use rustc_hash::FxHashMap;
use std::collections::{VecDeque, hash_map::Entry};
use std::hash::Hash;

/// Gives equal things one number.
pub struct Numbered<T> {
    pub all: Vec<T>,
    numbers: FxHashMap<T, u32>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { all: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    pub fn number(&mut self, thing: T) -> u32 {
        *self.numbers.entry(thing).or_insert_with_key(|thing| {
            self.all.push(thing.clone());
            self.all.len() as u32 - 1
        })
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Site {
    pub function: String,
    pub file: String,
    pub address: u64,
}

impl Site {
    pub fn place(&self, describe: crate::Describe) -> String {
        if self.file.is_empty() { "an unknown place".into() } else { describe(&self.file, self.address) }
    }

    /// Time in these is neither computation nor communication.
    pub fn is_init_or_finalize(&self) -> bool {
        matches!(self.function.as_str(), "MPI_Init" | "MPI_Init_thread" | "MPI_Finalize")
    }
}

/// Stands for a process of another job.
pub const STRANGER: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Envelope {
    pub comm: u32,
    pub from: u32,
    pub to: u32,
    pub tag: u32,
}

#[derive(Default)]
pub struct Catalogue {
    pub size: u32,
    pub program: String,
    pub library: String,
    /// By rank. It is empty for one that has no file.
    pub hosts: Vec<String>,
    pub sites: Numbered<Site>,
    pub rails: Numbered<String>,
    pub(crate) groups: Numbered<Vec<u32>>,
    /// Each is its members, and how many with those were made before it, which all members agree on.
    pub(crate) comms: Numbered<(u32, u32)>,
    pub(crate) names: FxHashMap<u32, String>,
    /// What a user should know of the trace itself.
    pub notes: Vec<String>,
    /// The ranks whose trace ends before `MPI_Finalize` has returned, each with the site that it is in.
    pub unfinished: Vec<(u32, Option<u32>)>,
    pub events: u64,
    /// How many windows are on record. Version 1 has none.
    pub(crate) windows: u32,
    pub(crate) messages: u32,
    /// Messages of which one end has been seen, and whether that is the send.
    halves: FxHashMap<Envelope, (bool, VecDeque<u32>)>,
    gatherings: u32,
    /// By communicator and turn, with how many members are still to come.
    open_gatherings: FxHashMap<(u32, u64), (u32, usize)>,
}

impl Catalogue {
    pub fn members(&self, comm: u32) -> &[u32] {
        &self.groups.all[self.comms.all[comm as usize].0 as usize]
    }

    /// The rank of the job at that place in a group, unless it is of another job.
    pub(crate) fn rank_in(&self, group: u32, place: usize) -> Option<u32> {
        self.groups.all[group as usize].get(place).copied().filter(|rank| *rank != STRANGER)
    }

    pub fn comm_name(&self, comm: u32) -> String {
        self.names.get(&comm).cloned().unwrap_or_else(|| format!("communicator {comm}"))
    }

    /// The number of the message that has this end. Those of one envelope match in order.
    pub(crate) fn message(&mut self, envelope: Envelope, is_send: bool) -> u32 {
        match self.halves.entry(envelope) {
            Entry::Occupied(mut others) if others.get().0 != is_send => {
                let message = others.get_mut().1.pop_front().expect("no queue is empty");
                if others.get().1.is_empty() {
                    others.remove();
                }
                message
            }
            entry => {
                entry.or_insert((is_send, VecDeque::new())).1.push_back(self.messages);
                self.messages += 1;
                self.messages - 1
            }
        }
    }

    /// The messages of which only one end has been seen so far.
    pub fn unmatched(&self) -> impl Iterator<Item = u32> {
        self.halves.values().flat_map(|(_, messages)| messages).copied()
    }

    /// The number of a communicator's collective of that turn.
    pub(crate) fn gathering(&mut self, comm: u32, turn: u64) -> u32 {
        let size = self.members(comm).len();
        let (gathering, to_come) = self.open_gatherings.entry((comm, turn)).or_insert_with(|| {
            self.gatherings += 1;
            (self.gatherings - 1, size)
        });
        *to_come -= 1;
        let gathering = *gathering;
        if *to_come == 0 {
            self.open_gatherings.remove(&(comm, turn));
        }
        gathering
    }
}
