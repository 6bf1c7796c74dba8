//! One replay. The rank whose clock is furthest behind goes next, so links are taken in the order of time.

use super::{
    NO_MESSAGE, Part, Program, Step,
    accesses::Accesses,
    collective::Rounds,
    links::{Links, Passage},
};
use crate::{Catalogue, network::Network};
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BinaryHeap};

#[derive(Clone, Copy)]
enum Flight {
    Unstarted,
    Offered(f64),
    Posted(f64),
    Arrives(Passage),
}

#[derive(Clone, Default)]
struct Runner {
    clock: f64,
    step: usize,
    posts: usize,
    is_blocked: bool,
}

/// By seat, as [`Rounds`] has them.
struct Meeting {
    clocks: Vec<f64>,
    bytes: Vec<f64>,
    to_come: u32,
}

pub struct Run<'a> {
    program: &'a Program,
    catalogue: &'a Catalogue,
    links: Links,
    runners: Vec<Runner>,
    /// By rank.
    accesses: Vec<Accesses>,
    /// Clocks are not negative, so their bits order them.
    ready: BinaryHeap<Reverse<(u64, u32)>>,
    flights: Vec<Flight>,
    /// When the receive of each short synchronous message was posted.
    receipts: FxHashMap<u32, f64>,
    meetings: FxHashMap<u32, Meeting>,
    /// When each rank may leave each gathering that has been played out.
    partings: FxHashMap<(u32, u32), f64>,
}

impl<'a> Run<'a> {
    pub fn new(program: &'a Program, network: Network, catalogue: &'a Catalogue) -> Self {
        let ranks = program.scripts.len();
        Self {
            program,
            catalogue,
            links: Links::new(network, ranks as u32),
            runners: vec![Runner::default(); ranks],
            accesses: (0..ranks as u32).map(Accesses::new).collect(),
            ready: (0..ranks as u32).map(|rank| Reverse((0, rank))).collect(),
            flights: vec![Flight::Unstarted; program.messages.len()],
            receipts: FxHashMap::default(),
            meetings: FxHashMap::default(),
            partings: FxHashMap::default(),
        }
    }

    pub fn finish(mut self) -> f64 {
        loop {
            while let Some(Reverse((_, rank))) = self.ready.pop() {
                self.advance(rank);
            }
            // The calls of several threads, put in one row, may wait for each other. The earliest then gives up its wait.
            let blocked = (0..).zip(&mut self.runners).filter(|(_, runner)| runner.is_blocked);
            let Some((rank, runner)) = blocked.min_by(|a, b| a.1.clock.total_cmp(&b.1.clock)) else { break };
            runner.step += 1;
            self.wake(rank);
        }
        let last_stretch = |script: &super::Script| crate::units::seconds(script.unwritten);
        self.runners
            .iter()
            .zip(&self.program.scripts)
            .map(|(runner, script)| runner.clock + last_stretch(script))
            .fold(0.0, f64::max)
    }

    fn wake(&mut self, rank: u32) {
        let runner = &mut self.runners[rank as usize];
        if std::mem::take(&mut runner.is_blocked) {
            self.ready.push(Reverse((runner.clock.to_bits(), rank)));
        }
    }

    fn advance(&mut self, rank: u32) {
        let script = &self.program.scripts[rank as usize];
        while let Runner { clock, step, .. } = self.runners[rank as usize]
            && let Some(step) = script.steps.get(step)
        {
            let takes_links = matches!(step, Step::Send(_) | Step::Post | Step::Join(_) | Step::Access);
            if takes_links && self.ready.peek().is_some_and(|Reverse((other, _))| *other < clock.to_bits()) {
                return self.ready.push(Reverse((clock.to_bits(), rank)));
            }
            let until = match *step {
                Step::Compute(seconds) => Some(clock + f64::from(seconds)),
                Step::Send(message) => Some(self.send(message, clock)),
                Step::Post => {
                    self.runners[rank as usize].posts += 1;
                    self.post(script.posts[self.runners[rank as usize].posts - 1], clock);
                    Some(clock)
                }
                Step::Sent(message) => self.end_of(message, true, clock),
                Step::Received(message) => self.end_of(message, false, clock),
                Step::Join(part) => {
                    self.join(script.parts[part as usize], clock);
                    Some(clock)
                }
                Step::Joined(gathering) if self.meetings.contains_key(&gathering) => None,
                Step::Joined(gathering) => Some(self.partings.remove(&(gathering, rank)).unwrap_or(clock)),
                Step::Access => Some(self.accesses[rank as usize].start_next(&script.accesses, &mut self.links, clock)),
                Step::Accessed(access) => Some(self.accesses[rank as usize].end_of(access)),
                Step::Settle(flush) => {
                    Some(self.accesses[rank as usize].settle(script.flushes[flush as usize], &self.links, clock))
                }
            };
            let runner = &mut self.runners[rank as usize];
            let Some(until) = until else { return runner.is_blocked = true };
            (runner.clock, runner.step) = (clock.max(until), runner.step + 1);
        }
    }

    fn needs_receive(&self, number: u32) -> bool {
        let message = &self.program.messages[number as usize];
        message.has_receive && self.links.is_offered(message.from, message.to, message.bytes.into())
    }

    fn launch(&mut self, number: u32, now: f64) {
        let message = self.program.messages[number as usize];
        self.flights[number as usize] =
            Flight::Arrives(self.links.carry(message.from, message.to, message.bytes.into(), now));
        [message.from, message.to].into_iter().for_each(|rank| self.wake(rank));
    }

    /// Returns when the rank goes on.
    fn send(&mut self, number: u32, now: f64) -> f64 {
        let message = self.program.messages[number as usize];
        let latency = self.links.latency(message.from, message.to);
        match self.flights[number as usize] {
            _ if !self.needs_receive(number) => self.launch(number, now),
            Flight::Posted(posted) => self.launch(number, posted.max(now + latency) + latency),
            _ => self.flights[number as usize] = Flight::Offered(now + latency),
        }
        now + self.links.send_overhead(message.from, message.to, message.bytes.into())
    }

    fn post(&mut self, number: u32, now: f64) {
        if number == NO_MESSAGE {
            return;
        }
        let message = self.program.messages[number as usize];
        if message.is_synchronous && !self.needs_receive(number) {
            self.receipts.insert(number, now);
            self.wake(message.from);
        }
        match self.flights[number as usize] {
            Flight::Offered(offered) => {
                self.launch(number, offered.max(now) + self.links.latency(message.from, message.to))
            }
            Flight::Unstarted => self.flights[number as usize] = Flight::Posted(now),
            Flight::Posted(_) | Flight::Arrives(_) => {}
        }
    }

    /// `None` if that is not known yet. What has no other end in the trace takes no time.
    fn end_of(&self, number: u32, is_send: bool, now: f64) -> Option<f64> {
        let Some(message) = self.program.messages.get(number as usize).filter(|message| message.has_send) else {
            return Some(0.0);
        };
        match self.flights[number as usize] {
            _ if is_send && !self.needs_receive(number) && !(message.is_synchronous && message.has_receive) => {
                Some(0.0)
            }
            Flight::Arrives(passage) if is_send && self.needs_receive(number) => {
                Some(self.links.end_of_offer(message.from, message.to, passage))
            }
            Flight::Arrives(Passage { arrival, .. }) if is_send => {
                Some(arrival.max(*self.receipts.get(&number)?) + self.links.latency(message.to, message.from))
            }
            Flight::Arrives(passage) => Some(self.links.taken(message.from, message.to, passage, now)),
            _ => None,
        }
    }

    fn join(&mut self, Part { gathering: number, seat, bytes }: Part, now: f64) {
        let Some(gathering) = self.program.gatherings[number as usize] else { return };
        let members = self.catalogue.members(gathering.comm);
        if gathering.joined as usize != members.len() {
            return;
        }
        let new =
            || Meeting { clocks: vec![0.0; members.len()], bytes: vec![0.0; members.len()], to_come: gathering.joined };
        let meeting = self.meetings.entry(number).or_insert_with(new);
        (meeting.clocks[seat as usize], meeting.bytes[seat as usize]) = (now, bytes.into());
        meeting.to_come -= 1;
        if let Some(mut meeting) = (meeting.to_come == 0).then(|| self.meetings.remove(&number)).flatten() {
            let mut rounds =
                Rounds { links: &mut self.links, members, clocks: &mut meeting.clocks, bytes: &meeting.bytes };
            rounds.run(gathering.pattern, gathering.root as usize);
            for (rank, clock) in members.iter().zip(meeting.clocks) {
                self.partings.insert((number, *rank), clock);
                self.wake(*rank);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Message, Script};
    use super::*;
    use crate::network::Link;

    /// When the sender and the receiver of one message are done, in whole latencies of the link.
    fn ends(bytes: f32, is_synchronous: bool, posted: f32) -> Vec<f64> {
        let sender = Script { steps: vec![Step::Send(0), Step::Sent(0)], ..Script::default() };
        let steps = vec![Step::Compute(posted), Step::Post, Step::Received(0)];
        let message = Message { from: 0, to: 1, bytes, is_synchronous, has_send: true, has_receive: true };
        let scripts = vec![sender, Script { steps, posts: vec![0], ..Script::default() }];
        let (program, catalogue) =
            (Program { scripts, messages: vec![message], ..Program::default() }, Catalogue::default());
        let mut run = Run::new(&program, Network::uniform(Link::new(1.0, f64::INFINITY)), &catalogue);
        while let Some(Reverse((_, rank))) = run.ready.pop() {
            run.advance(rank);
        }
        run.runners.iter().map(|runner| runner.clock.round()).collect()
    }

    #[test]
    fn a_short_synchronous_message_goes_at_once_and_its_send_waits_for_the_receive() {
        assert_eq!(ends(8.0, false, 5.0), [0.0, 5.0]);
        assert_eq!(ends(8.0, true, 0.0), [2.0, 1.0]);
        assert_eq!(ends(8.0, true, 5.0), [6.0, 5.0]);
    }

    #[test]
    fn a_long_send_ends_as_it_leaves_unless_a_copy_would_outlast_the_acknowledgement() {
        assert_eq!(ends(1e6, true, 0.0), [2.0, 3.0]);
        assert_eq!(ends(1e10, false, 0.0), [4.0, 3.0]);
    }
}
