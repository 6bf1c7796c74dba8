//! Replays a trace's dependencies on another network. Computation takes as long as it did; messages take what the
//! network makes of them.

mod accesses;
mod collective;
mod links;
mod run;

use crate::network::{Link, Network};
use crate::{Access, Action, Call, Catalogue, Event, Flush, units::seconds};
use serde::Serialize;
use tresse_trace::{Mode, Pattern};

const NO_MESSAGE: u32 = u32::MAX;
/// A faster network has stopped paying when the run is within this factor of that on an ideal one.
const GOOD_ENOUGH: f64 = 1.05;

#[derive(Clone, Copy)]
enum Step {
    /// Seconds.
    Compute(f32),
    Send(u32),
    Sent(u32),
    Post,
    Received(u32),
    /// An index into the rank's parts.
    Join(u32),
    Joined(u32),
    /// The rank's next one.
    Access,
    Accessed(u32),
    /// An index into the rank's flushes.
    Settle(u32),
}

#[derive(Clone, Copy, Default)]
struct Message {
    from: u32,
    to: u32,
    bytes: f32,
    is_synchronous: bool,
    has_send: bool,
    has_receive: bool,
}

/// A rank's part in a collective.
#[derive(Clone, Copy)]
struct Part {
    gathering: u32,
    seat: u32,
    bytes: f32,
}

#[derive(Clone, Copy)]
struct Gathering {
    comm: u32,
    root: u32,
    joined: u32,
    pattern: Pattern,
}

#[derive(Clone, Default)]
struct Script {
    steps: Vec<Step>,
    /// The message that each of its receives got.
    posts: Vec<u32>,
    parts: Vec<Part>,
    accesses: Vec<Access>,
    flushes: Vec<Flush>,
    /// Up to when its time has been put into steps, and the computation that has not.
    until: u64,
    unwritten: u64,
    has_ended: bool,
}

/// What each rank did, without the time that its messages took.
#[derive(Default)]
pub struct Program {
    scripts: Vec<Script>,
    messages: Vec<Message>,
    gatherings: Vec<Option<Gathering>>,
}

#[derive(Serialize)]
pub struct Point {
    pub latency: f64,
    pub bandwidth: f64,
    pub seconds: f64,
}

/// The run on networks that are some times slower and faster than a given one, in latency and bandwidth alike.
#[derive(Serialize)]
pub struct Sweep {
    pub points: Vec<Point>,
    pub ideal_seconds: f64,
    /// The first point beyond which a faster network gains under 5%.
    pub enough: Option<usize>,
}

/// The kinds of call in a trace that keep the time that they took, whatever the network.
pub fn unmodelled_calls(catalogue: &Catalogue) -> impl Iterator<Item = &'static str> {
    let uses = |prefix: &str| catalogue.sites.all.iter().any(|site| site.function.starts_with(prefix));
    let kinds = [("windows", catalogue.windows == 0 && uses("MPI_Win_")), ("files", uses("MPI_File_"))];
    kinds.into_iter().filter_map(|(kind, is_kept)| is_kept.then_some(kind))
}

impl Program {
    pub fn take(&mut self, event: &Event, catalogue: &Catalogue) {
        let Event::Call(call) = event else { return };
        self.scripts.resize_with(catalogue.size as usize, Script::default);
        let (script, site) = (&mut self.scripts[call.rank as usize], &catalogue.sites.all[call.site as usize]);
        let is_finalize = site.function == "MPI_Finalize";
        if script.has_ended || (site.is_init_or_finalize() && !is_finalize) {
            script.until = call.end;
            return;
        }
        let is_local = call.actions.is_empty() && !call.is_idle && !is_finalize;
        script.unwritten += if is_local { call.end } else { call.start }.saturating_sub(script.until);
        (script.until, script.has_ended) = (script.until.max(call.end), is_finalize);
        if script.unwritten > 0 && (is_finalize || !call.actions.is_empty()) {
            script.steps.push(Step::Compute(seconds(std::mem::take(&mut script.unwritten)) as f32));
        }
        // In a call that both starts and waits, such as MPI_Sendrecv, all starts come first.
        let is_end =
            |action: &&Action| matches!(action, Action::Sent { .. } | Action::Received { .. } | Action::Joined { .. });
        let (starts, ends) = (call.actions.iter().filter(|action| !is_end(action)), call.actions.iter().filter(is_end));
        starts.chain(ends).for_each(|action| self.add(call, *action));
    }

    fn message(&mut self, number: u32) -> &mut Message {
        self.messages.resize(self.messages.len().max(number as usize + 1), Message::default());
        &mut self.messages[number as usize]
    }

    fn add(&mut self, call: &Call, action: Action) {
        let rank = call.rank as usize;
        let step = match action {
            Action::Send { message, to, bytes, mode, .. } => {
                let known = self.message(message);
                let is_synchronous = mode == Mode::Synchronous;
                *known = Message { from: call.rank, to, bytes: bytes as f32, is_synchronous, has_send: true, ..*known };
                Step::Send(message)
            }
            Action::Sent { message } => Step::Sent(message),
            Action::Post => {
                self.scripts[rank].posts.push(NO_MESSAGE);
                Step::Post
            }
            Action::Received { message, post, .. } => {
                self.message(message).has_receive = true;
                self.scripts[rank].posts.get_mut(post as usize).into_iter().for_each(|known| *known = message);
                Step::Received(message)
            }
            Action::Join { gathering, comm, seat, pattern, root, bytes } => {
                self.gatherings.resize(self.gatherings.len().max(gathering as usize + 1), None);
                let known =
                    self.gatherings[gathering as usize].get_or_insert(Gathering { comm, root, joined: 0, pattern });
                (known.joined, known.root) = (known.joined + 1, known.root.max(root));
                let parts = &mut self.scripts[rank].parts;
                parts.push(Part { gathering, seat, bytes: bytes as f32 });
                Step::Join(parts.len() as u32 - 1)
            }
            Action::Joined { gathering } => Step::Joined(gathering),
            Action::Access(access) => {
                self.scripts[rank].accesses.push(access);
                Step::Access
            }
            Action::Accessed { access } => Step::Accessed(access),
            Action::Settle(flush) => {
                let flushes = &mut self.scripts[rank].flushes;
                flushes.push(flush);
                Step::Settle(flushes.len() as u32 - 1)
            }
        };
        self.scripts[rank].steps.push(step);
    }

    /// The seconds from `MPI_Init` to `MPI_Finalize` on that network.
    pub fn run(&self, network: Network, catalogue: &Catalogue) -> f64 {
        run::Run::new(self, network, catalogue).finish()
    }

    pub fn sweep(&self, network: Network, catalogue: &Catalogue) -> Sweep {
        let ideal_seconds = self.run(Network { link: Link::IDEAL, between: Link::IDEAL, ..network }, catalogue);
        let point = |factor: f64| {
            let (link, between) = (network.link.times(factor), network.between.times(factor));
            Point {
                latency: link.latency,
                bandwidth: link.bandwidth,
                seconds: self.run(Network { link, between, ..network }, catalogue),
            }
        };
        let points = Vec::from([1.0 / 16.0, 0.25, 1.0, 4.0, 16.0, 64.0, 256.0].map(point));
        Sweep {
            enough: points.iter().position(|point| point.seconds <= GOOD_ENOUGH * ideal_seconds),
            points,
            ideal_seconds,
        }
    }
}
