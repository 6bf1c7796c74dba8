//! Asks the agents what their ranks are doing, from any thread.

use super::Event;
use crate::hang::{Survey, View};
use std::collections::BTreeMap;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use tresse_boot::wait::Sighting;

const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Census(pub Sender<Event>);

impl Survey for Census {
    fn survey(&self, is_glance: bool) -> View {
        let (answer, answered) = mpsc::channel();
        self.0.send(Event::Survey { is_glance, answer }).ok()?;
        answered.recv_timeout(PATIENCE).ok()
    }
}

/// A survey that is under way.
pub(super) struct Round {
    pub awaited: usize,
    pub hosts: BTreeMap<usize, (String, Vec<Sighting>)>,
    pub answer: Sender<Vec<(String, Vec<Sighting>)>>,
}

#[derive(Default)]
pub(super) struct Rounds {
    open: BTreeMap<u64, Round>,
    next: u64,
}

impl Rounds {
    /// Returns its number. Rounds that a silent host keeps open are forgotten in time.
    pub fn open(&mut self, round: Round) -> u64 {
        self.next += 1;
        self.open.retain(|number, _| number + 8 > self.next);
        self.open.insert(self.next, round);
        self.next
    }

    pub fn hear(&mut self, number: u64, host: usize, name: String, ranks: Vec<Sighting>) {
        let Some(mut round) = self.open.remove(&number) else { return };
        round.hosts.insert(host, (name, ranks));
        if round.hosts.len() < round.awaited {
            self.open.insert(number, round);
        } else {
            let _ = round.answer.send(round.hosts.into_values().collect());
        }
    }
}
