//! One host's share of a job, from the start of its ranks to their end.

use super::options::Options;
use super::output::{Relay, Sink};
use super::placement::{self, Machine};
use super::supervise::{self, Coordinator};
use super::{signals::Signals, spawn::Spawner};
use crate::{Status, runtime::Runtime};
use anyhow::{Context, Result};
use std::process::{Child, ChildStdin};
use tresse_boot::{Job, Seat};

pub struct Share {
    pub job: Job,
    children: Vec<Child>,
    /// Follows a rank's number in a message.
    place: String,
}

impl Share {
    /// `host` is given if an agent starts them.
    pub fn start(
        options: &Options,
        ranks: &[u32],
        machine: &Machine,
        runtime: &Runtime,
        host: Option<&str>,
    ) -> Result<Self> {
        let seats: Vec<Seat> =
            ranks.iter().map(|rank| Seat { rank: *rank, application: options.program_of(*rank) }).collect();
        let confined = options.binding.allowed.as_ref().map(|allowed| machine.confine_to(allowed)).transpose()?;
        let machine = confined.as_ref().unwrap_or(machine);
        let places = machine.place(ranks, &options.binding)?;
        let job = Job::create(&seats, options.size() as u32, machine.usable_cores as u32, options.job);
        let job = job.context("cannot make the job's shared memory")?;
        let spawner = Spawner::new(options, &seats, runtime, host.is_some())?;
        let (mut children, place) = (Vec::<Child>::new(), host.map(|host| format!(" on {host}")).unwrap_or_default());
        for (seat, processors) in places.into_iter().enumerate() {
            if options.report_bindings {
                crate::say(format_args!("rank {}{place} {}", ranks[seat], placement::describe(processors.as_deref())));
            }
            children.push(spawner.start(&job, seat, processors, children.first().map(Child::id))?);
        }
        Ok(Self { job, children, place })
    }

    /// The pipe to the rank that reads the input, if it does not read the launcher's own.
    pub fn take_input(&mut self) -> Option<ChildStdin> {
        self.children.iter_mut().find_map(|child| child.stdin.take())
    }

    /// Returns the first failure, once all the ranks have ended and their output has gone to `sink`.
    pub fn follow(
        mut self,
        signals: &Signals,
        coordinator: &dyn Coordinator,
        shows_prompts: bool,
        sink: impl Sink,
    ) -> Result<Option<Status>> {
        let relay = Relay::start(&self.job, &mut self.children, shows_prompts, sink)?;
        let failure = supervise::follow(&self.job, self.children, &self.place, signals, coordinator);
        relay.finish(self.job, matches!(failure, Ok(None)));
        failure
    }
}
