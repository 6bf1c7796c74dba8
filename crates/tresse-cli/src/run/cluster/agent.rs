//! `tresse agent`: runs one host's share of a job, as the launcher orders.
//!
//! The main thread follows the ranks. Another passes messages up and down the tree, and ends the process, and with it
//! the ranks, when the way to the launcher is gone.

use super::branch::Branch;
use super::cord::Cord;
use super::link::{self, Down, News, NodeId, Order, Plan, Up};
use super::pulse::{Neighbor, Pulses};
use crate::run::signals::{self, Signals};
use crate::run::{placement::Machine, share::Share, supervise::Coordinator};
use crate::{Status, runtime::Runtime};
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{env, thread};
use tresse_config::Settings;
use tresse_tcp::{Directory, Gateway, Hotline, Post, Reach, Role};

/// Ranks wait when the launcher has this much of a host's output still to write.
const OUTPUT_CREDIT: usize = 1 << 20;
const PARTING_TIME: Duration = Duration::from_secs(1);

/// What the threads share.
struct Agent {
    parent: Cord,
    must_end: AtomicBool,
    uses_mpi: AtomicBool,
    /// How much output the launcher has not written, and which of its streams are closed.
    output: Mutex<(usize, [bool; 2])>,
    output_taken: Condvar,
    gateway: OnceLock<Gateway>,
    lookout: OnceLock<tresse_boot::wait::Lookout>,
}

enum Event {
    Order(Down),
    /// From the branch of that number.
    News(NodeId, Up),
    /// Whether a silent neighbour has answered by another way.
    Probed(Neighbor, bool),
    Called(Box<Hotline>),
    Orphaned,
}

struct Postman {
    agent: Arc<Agent>,
    events: Sender<Event>,
    branches: BTreeMap<NodeId, Branch>,
    pulses: Pulses,
    station: Option<usize>,
    post: Option<Post>,
    plans: Sender<Box<Plan>>,
    records: Sender<Vec<Vec<u8>>>,
    input: Sender<Vec<u8>>,
}

impl Agent {
    fn tell(&self, news: News) {
        self.parent.send(&Up { node: link::OWN, news });
    }

    fn fail(&self, error: &anyhow::Error) {
        let status = error.downcast_ref().map_or(2, |Status(status, _)| *status);
        self.report(&Status(status, format!("on {}: {error:#}", own_name())), true);
    }

    fn dial(&self, station: usize, limit: Duration) -> Option<Hotline> {
        Hotline::dial(self.gateway.get()?, station, limit)
    }

    fn send_output(&self, rank: u32, stream: usize, text: &[u8]) -> bool {
        let output =
            self.output.lock().and_then(|it| self.output_taken.wait_while(it, |(owed, _)| *owed > OUTPUT_CREDIT));
        let Ok(mut output) = output else { return false };
        if !text.is_empty() {
            output.0 += text.len();
            self.tell(News::Output { rank, stream, text: text.to_vec() });
        }
        !output.1[stream]
    }
}

impl Coordinator for Agent {
    fn report(&self, Status(status, message): &Status, ends_job: bool) {
        self.tell(News::Failure { status: *status, message: message.clone(), ends_job });
    }

    fn note_outsider(&self, Status(_, message): Status) {
        self.tell(News::Outsider(message));
    }

    fn must_end(&self) -> Option<Status> {
        self.must_end.load(Relaxed).then(|| Status(1, String::new()))
    }

    fn uses_mpi(&self, here: bool) -> bool {
        if here && !self.uses_mpi.swap(true, Relaxed) {
            self.tell(News::UsesMpi);
        }
        self.uses_mpi.load(Relaxed)
    }
}

fn own_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn agent() -> Result<u8> {
    let signals = Signals::catch()?;
    let ((events, inbox), (plans, plan), (records, exchanged), (input, pieces)) =
        (mpsc::channel(), mpsc::channel(), mpsc::channel(), mpsc::channel());
    let (orders, ending) = (events.clone(), events.clone());
    let parent =
        Cord::new(io::stdout(), |_| Ok(()), move |it| _ = orders.send(it.map_or(Event::Orphaned, Event::Order)));
    let (must_end, uses_mpi, output, output_taken, gateway, lookout) = Default::default();
    let agent = Arc::new(Agent { parent: parent.clone(), must_end, uses_mpi, output, output_taken, gateway, lookout });
    let mut networks: Vec<_> = tresse_tcp::networks_of_this_host().into_iter().map(|(_, network)| network).collect();
    networks.sort_unstable();
    agent.tell(News::Here { release: crate::runtime::RELEASE.into(), networks });

    thread::spawn(move || parent.listen_to_shell(io::stdin(), || ()) && ending.send(Event::Orphaned).is_ok());
    let ((branches, station, post), pulses) = (Default::default(), Pulses::new(Settings::default().network_timeout));
    let postman = Postman { agent: agent.clone(), events, branches, pulses, station, post, plans, records, input };
    let postman = thread::spawn(move || postman.run(&inbox));
    if let Some(plan) = plan.recv().ok().filter(|plan| !plan.ranks.is_empty()) {
        let _ = run_share(&agent, &plan, &signals, exchanged, pieces).inspect_err(|error| agent.fail(error));
        agent.tell(News::Done);
    }
    let _ = postman.join();
    Ok(0)
}

fn run_share(
    agent: &Arc<Agent>,
    plan: &Plan,
    signals: &Signals,
    exchanged: Receiver<Vec<Vec<u8>>>,
    pieces: Receiver<Vec<u8>>,
) -> Result<()> {
    env::set_current_dir(&plan.directory).with_context(|| format!("cannot start in {}", plan.directory.display()))?;
    let runtime = Runtime::locate_with(&|name| plan.options.variable(name))?;
    let mut share = Share::start(&plan.options, &plan.ranks, &Machine::inspect()?, &runtime, Some(&own_name()))?;
    let _ = agent.lookout.set(share.job.lookout()?);
    let (exchange, exchanger) = (share.job.exchange()?, agent.clone());
    thread::spawn(move || {
        let result = (0..).try_for_each(|round| {
            exchanger.tell(News::Records(exchange.collect(round)?));
            exchanger.uses_mpi(true);
            anyhow::Ok(exchange.publish(&exchanged.recv()?)?)
        });
        result.inspect_err(|error| exchanger.fail(error))
    });
    if let Some((mut pipe, feeder)) = share.take_input().map(|pipe| (pipe, agent.clone())) {
        let mut feed = move |piece: Vec<u8>| pipe.write_all(&piece).map(|()| feeder.tell(News::InputTaken));
        thread::spawn(move || pieces.iter().take_while(|piece| !piece.is_empty()).try_for_each(&mut feed));
    }
    let writer = agent.clone();
    let sink = move |rank, stream, text: &[u8]| writer.send_output(rank, stream, text);
    share.follow(signals, &**agent, plan.shows_prompts, sink).map(drop)
}

impl Postman {
    fn run(mut self, inbox: &Receiver<Event>) {
        let mut last_beat = Instant::now();
        loop {
            let interval = self.pulses.interval();
            match inbox.recv_timeout(interval) {
                Ok(Event::Order(message)) => self.pass_down(message),
                Ok(Event::News(branch, message)) => self.pass_up(branch, message),
                Ok(Event::Probed(neighbor, answers)) => self.judge(neighbor, answers),
                Ok(Event::Called(hotline)) => self.answer(*hotline),
                Ok(Event::Orphaned) => self.leave(),
                Err(_) => {}
            }
            if last_beat.elapsed() >= interval {
                if last_beat.elapsed() > 4 * interval {
                    self.pulses.excuse_all();
                }
                last_beat = Instant::now();
                self.beat();
            }
        }
    }

    fn leave(&mut self) -> ! {
        thread::scope(|scope| {
            std::mem::take(&mut self.branches)
                .into_values()
                .for_each(|branch| _ = scope.spawn(|| branch.dismiss(PARTING_TIME)));
        });
        std::process::exit(0)
    }

    fn beat(&mut self) {
        self.agent.tell(News::Beat(self.station));
        let beat = Down { way: Some(Vec::new()), order: Order::Beat(self.station) };
        self.branches.values().for_each(|branch| branch.send(&beat));
        if let Some((station, limit)) = self.pulses.due_dial() {
            let agent = self.agent.clone();
            thread::spawn(move || agent.dial(station, limit).map(|hotline| agent.parent.resume(hotline)));
        }
        for (neighbor, station, limit) in self.pulses.due_probes() {
            let (agent, events, start) = (self.agent.clone(), self.events.clone(), Instant::now());
            thread::spawn(move || {
                let answers = station.and_then(|station| agent.dial(station, limit)).is_some();
                thread::sleep(limit.saturating_sub(start.elapsed()));
                events.send(Event::Probed(neighbor, answers)).is_ok()
            });
        }
    }

    fn answer(&self, hotline: Hotline) {
        if let Some(Neighbor::Branch(node)) = self.pulses.neighbor_at(hotline.station) {
            self.branches.get(&node).inspect(|branch| branch.cord.answer(hotline));
        }
    }

    fn judge(&mut self, neighbor: Neighbor, answers: bool) {
        let Some(silence) = self.pulses.judge(neighbor, answers) else { return };
        let Neighbor::Branch(node) = neighbor else { self.leave() };
        let cause = format!(
            "it has been silent for {:.0} s, and none of its addresses answers; --network-timeout sets the wait",
            silence.as_secs_f64()
        );
        self.pass_up(node, Up { node, news: News::Gone(cause) });
    }

    fn pass_up(&mut self, branch: NodeId, message: Up) {
        self.pulses.note_word(Neighbor::Branch(branch));
        match message.news {
            _ if !self.branches.contains_key(&branch) => return,
            News::Beat(station) => return self.pulses.note_beat(Neighbor::Branch(branch), station),
            News::Gone(_) if message.node == branch => {
                self.pulses.forget(Neighbor::Branch(branch));
                self.branches.remove(&branch).into_iter().for_each(|gone| gone.dismiss(Duration::ZERO));
            }
            _ => {}
        }
        self.agent.parent.send(&message);
    }

    fn pass_down(&mut self, message: Down) {
        self.pulses.note_word(Neighbor::Parent);
        match message.way.as_deref() {
            Some([next, rest @ ..]) => {
                let onward = Down { way: Some(rest.to_vec()), order: message.order };
                self.branches.get(next).inspect(|branch| branch.send(&onward));
                return;
            }
            Some([]) => {}
            None => self.branches.values().for_each(|branch| branch.send(&message)),
        }
        let _ = self.obey(message.order).inspect_err(|error| self.agent.fail(error));
    }

    fn obey(&mut self, order: Order) -> Result<()> {
        match order {
            Order::Launch { node, host, shell } => {
                let events = self.events.clone();
                match Branch::start(node, &host, Some(&shell), move |news| _ = events.send(Event::News(node, news))) {
                    Ok(branch) => _ = self.branches.insert(node, branch),
                    Err(cause) => {
                        self.agent.parent.send(&Up { node, news: News::Gone(format!("cannot run it: {cause}")) })
                    }
                }
            }
            Order::Start(plan) => {
                self.open_post(&plan).inspect_err(|_| self.agent.tell(News::Done))?;
                // Neighbours watch this agent only from its first beat, and a network may fail as soon as ranks run.
                self.beat();
                let _ = self.plans.send(plan);
            }
            Order::Records(records) => {
                self.start_gateway(&records)?;
                let _ = self.records.send(records);
            }
            Order::Cards(cards) => self.start_gateway(&cards)?,
            Order::Input(piece) => _ = self.input.send(piece),
            Order::OutputTaken { len, closed } => {
                if let Ok(mut output) = self.agent.output.lock() {
                    output.0 -= len;
                    closed.inspect(|stream| output.1[*stream] = true);
                }
                self.agent.output_taken.notify_all();
            }
            Order::Signal(signal) => signals::send(std::process::id() as i32, signal),
            Order::UsesMpi => self.agent.uses_mpi.store(true, Relaxed),
            Order::Survey(number) => {
                self.agent.lookout.get().inspect(|lookout| self.agent.tell(News::Sightings(number, lookout.survey())));
            }
            Order::End => self.agent.must_end.store(true, Relaxed),
            Order::Leave => self.leave(),
            Order::Beat(station) => self.pulses.note_beat(Neighbor::Parent, station),
        }
        Ok(())
    }

    fn start_gateway(&mut self, cards: &[Vec<u8>]) -> Result<()> {
        let (Some(post), events) = (self.post.take(), self.events.clone()) else { return Ok(()) };
        let on_call = move |hotline| _ = events.send(Event::Called(Box::new(hotline)));
        let gateway = Gateway::start(post, Arc::new(Directory::new(cards)?), on_call)?;
        self.agent.gateway.get_or_init(|| gateway);
        // A rail may fail as soon as the ranks start, and the neighbours must know by then whom to ask.
        self.beat();
        Ok(())
    }

    fn open_post(&mut self, plan: &Plan) -> Result<()> {
        let settings = plan.options.settings()?;
        let reach = match (plan.spans_hosts, plan.has_other_agents) {
            (_, false) => Reach::OwnHost,
            (false, true) => Reach::Agents,
            (true, true) => Reach::Hosts,
        };
        (self.station, self.pulses.timeout) = (Some(plan.station), settings.network_timeout);
        let role = if plan.is_named_gateway { Role::NamedGateway } else { Role::Agent };
        let post = Post::open(&settings, role, reach).or_else(|cause| {
            // The launcher's own host need not be on the job's network, and a job on one host needs none.
            let is_bystander = !plan.spans_hosts || (plan.ranks.is_empty() && !plan.is_named_gateway);
            if is_bystander { Post::open(&settings, role, Reach::OwnHost) } else { Err(cause) }
        })?;
        self.agent.tell(News::Card(post.card()));
        self.post = Some(post);
        Ok(())
    }
}
