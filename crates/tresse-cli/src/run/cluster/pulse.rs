//! What an agent makes of a silent neighbour in the tree. The remote shell may have been on a network that has failed, so
//! the child soon dials a hotline, and a host counts as lost only if it answers by no way at all.

use super::link::NodeId;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const LONGEST_BEAT: Duration = Duration::from_secs(1);
/// A child dials once it has missed this many beats, and again after as many more.
const MISSED_BEATS: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Neighbor {
    Parent,
    Branch(NodeId),
}

struct Pulse {
    last: Instant,
    last_dial: Instant,
    station: Option<usize>,
    is_probed: bool,
}

pub struct Pulses {
    /// The launcher has none: it may be stopped for any time.
    of: BTreeMap<Neighbor, Pulse>,
    pub timeout: Duration,
}

impl Pulses {
    pub fn new(timeout: Duration) -> Self {
        Self { of: BTreeMap::new(), timeout }
    }

    pub fn interval(&self) -> Duration {
        LONGEST_BEAT.min(self.timeout / 10)
    }

    pub fn note_beat(&mut self, neighbor: Neighbor, station: Option<usize>) {
        let now = Instant::now();
        self.of.insert(neighbor, Pulse { last: now, last_dial: now, station, is_probed: false });
    }

    pub fn note_word(&mut self, neighbor: Neighbor) {
        self.of.entry(neighbor).and_modify(|pulse| pulse.last = Instant::now());
    }

    /// For when this process itself has been stopped, so that the silence of others says nothing.
    pub fn excuse_all(&mut self) {
        self.of.values_mut().for_each(|pulse| pulse.last = Instant::now());
    }

    pub fn forget(&mut self, neighbor: Neighbor) {
        self.of.remove(&neighbor);
    }

    pub fn neighbor_at(&self, station: usize) -> Option<Neighbor> {
        self.of.iter().find(|(_, pulse)| pulse.station == Some(station)).map(|(neighbor, _)| *neighbor)
    }

    /// The parent's station and a time limit, if it is to be dialled now.
    pub fn due_dial(&mut self) -> Option<(usize, Duration)> {
        let patience = MISSED_BEATS * self.interval();
        let pulse = self.of.get_mut(&Neighbor::Parent).filter(|it| it.last.max(it.last_dial).elapsed() > patience)?;
        pulse.last_dial = Instant::now();
        Some((pulse.station?, patience))
    }

    /// Those that are to be asked now whether they live, each with its station and a time limit.
    pub fn due_probes(&mut self) -> impl Iterator<Item = (Neighbor, Option<usize>, Duration)> {
        let patience = self.timeout * 2 / 5;
        self.of.iter_mut().filter_map(move |(neighbor, pulse)| {
            let is_due = pulse.last.elapsed() > patience && !std::mem::replace(&mut pulse.is_probed, true);
            is_due.then_some((*neighbor, pulse.station, patience))
        })
    }

    /// Once a probe's time is up: for how long the neighbour has been silent, if it is lost.
    pub fn judge(&mut self, neighbor: Neighbor, has_answered: bool) -> Option<Duration> {
        let pulse = self.of.get_mut(&neighbor)?;
        if !has_answered && pulse.last.elapsed() >= self.timeout * 3 / 5 {
            return Some(pulse.last.elapsed());
        }
        (pulse.last, pulse.is_probed) = (Instant::now(), false);
        None
    }
}
