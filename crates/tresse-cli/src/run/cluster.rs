//! A job across hosts. The launcher starts an agent on its own host, which starts others over ssh, and those start
//! more. Each agent runs its host's share, passes messages up and down the tree, and is a gateway for the job.
//!
//! This file is the launcher's part: it decides everything, and holds no rank.

mod agent;
mod branch;
mod census;
mod cord;
mod link;
mod pulse;
mod tree;

pub use agent::agent;

use super::options::Options;
use super::signals::{self, Signals};
use super::{allocation, hosts, output};
use crate::{Status, hang::Watch};
use anyhow::{Context, Result};
use branch::{Branch, RemoteShell};
use census::{Census, Round, Rounds};
use link::{Down, News, NodeId, Order, Plan, Up};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{env, ffi::OsString, thread};
use tree::Tree;
use tresse_config::Settings;

const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// How long the agents have to end their ranks after a failure, and then to leave.
const PARTING_TIME: Duration = Duration::from_secs(2);

enum Event {
    News(Up),
    Signal(i32),
    Input(Vec<u8>),
    /// Output of a node has been written, or its stream is closed.
    Written(NodeId, usize, Option<usize>),
    Survey {
        is_glance: bool,
        answer: Sender<Vec<(String, Vec<tresse_boot::wait::Sighting>)>>,
    },
    OutOfTime(Status),
}

struct Conductor {
    tree: Tree,
    root: Branch,
    options: Options,
    /// The ranks of each of the tree's hosts.
    shares: Vec<Vec<u32>>,
    has_started: bool,
    /// By host: the agents' cards, and the records of the exchange that is under way.
    cards: BTreeMap<usize, Vec<u8>>,
    records: BTreeMap<usize, Vec<Vec<u8>>>,
    has_exchanged: bool,
    uses_mpi: bool,
    outsider: Option<String>,
    /// The hosts whose ranks have not all ended.
    running: BTreeSet<usize>,
    failure: Option<Status>,
    give_up_at: Option<Instant>,
    outputs: Sender<(NodeId, u32, usize, Vec<u8>)>,
    unwritten: usize,
    input_taken: Sender<()>,
    watch: Watch,
    surveys: Rounds,
}

/// The variables that describe a login or a rank, not the user's wishes, stay each host's own.
fn environment() -> Vec<(OsString, OsString)> {
    const OWN: [&str; 14] = [
        "HOSTNAME=",
        "HOST=",
        "SSH_",
        "SLURMD_",
        "SLURM_NODEID=",
        "SLURM_TOPOLOGY_",
        "SLURM_CPUS_ON_NODE=",
        "TRESSE_JOB=",
        "PMI_",
        "PMIX_",
        "OMPI_COMM_WORLD_",
        "MPI_LOCAL",
        "SLURM_STEP_",
        "SLURM_JOB_GPUS=",
    ];
    let own = [&OWN, allocation::variables_of_this_host()].concat();
    let is_own = |name: &OsString| own.iter().any(|own| [name.as_bytes(), b"="].concat().starts_with(own.as_bytes()));
    env::vars_os().filter(|(name, _)| !is_own(name)).collect()
}

/// Returns the job's failure, if it had one.
pub fn conduct(
    mut options: Options,
    settings: &Settings,
    shares: Vec<(String, Vec<u32>)>,
    signals: Signals,
) -> Result<Option<Status>> {
    options.variables.splice(..0, environment());
    let (mut names, mut shares): (Vec<String>, Vec<Vec<u32>>) = shares.into_iter().unzip();
    for name in options.gateways.iter().map(String::as_str).chain([hosts::HERE]) {
        if !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
            shares.push(Vec::new());
        }
    }
    let (events, inbox) = mpsc::channel();
    let shell = RemoteShell::choose(settings.rsh.as_deref(), settings.network_timeout)?;
    let writer = output::Writer::new(&options)?;
    let sender = events.clone();
    let root = Branch::start(tree::ROOT, hosts::HERE, None, move |news| _ = sender.send(Event::News(news)));
    let sender = events.clone();
    thread::spawn(move || {
        while signals.next(Duration::from_secs(60)).is_none_or(|it| sender.send(Event::Signal(it)).is_ok()) {}
    });
    let watch = Watch::start(Census(events.clone()), settings.deadlock, options.title());
    if let Some(timeout) = options.timeout {
        let (sender, failure) = (events.clone(), watch.out_of_time(timeout));
        thread::spawn(move || {
            thread::sleep(timeout);
            sender.send(Event::OutOfTime(failure())).is_ok()
        });
    }
    let conductor = Conductor {
        watch,
        surveys: Rounds::default(),
        tree: Tree::new(names, &options.gateways, shell, settings.network_timeout),
        root: root.context("cannot start the launcher's agent")?,
        running: (0..shares.len()).filter(|host| !shares[*host].is_empty()).collect(),
        outputs: write_output(writer, events.clone()),
        input_taken: read_input(options.input_rank.is_some(), events),
        options,
        shares,
        has_started: false,
        cards: BTreeMap::new(),
        records: BTreeMap::new(),
        has_exchanged: false,
        uses_mpi: false,
        outsider: None,
        failure: None,
        give_up_at: None,
        unwritten: 0,
    };
    conductor.run(&inbox)
}

/// On a thread of its own, so that a slow reader holds up only the ranks that write.
fn write_output(mut writer: output::Writer, events: Sender<Event>) -> Sender<(NodeId, u32, usize, Vec<u8>)> {
    let (outputs, waiting) = mpsc::channel::<(NodeId, u32, usize, Vec<u8>)>();
    thread::spawn(move || {
        for (node, rank, stream, text) in waiting {
            let closed = (!writer.write(rank, stream, &text)).then_some(stream);
            let _ = events.send(Event::Written(node, text.len(), closed));
        }
    });
    outputs
}

/// Reads a piece each time that the last has been taken.
fn read_input(is_wanted: bool, events: Sender<Event>) -> Sender<()> {
    let (taken, permits) = mpsc::channel();
    thread::spawn(move || {
        while is_wanted && permits.recv().is_ok() {
            let piece = output::read_input();
            if piece.is_empty() | events.send(Event::Input(piece)).is_err() {
                break;
            }
        }
    });
    taken
}

impl Conductor {
    fn tell(&self, node: NodeId, order: Order) {
        self.root.send(&Down { way: Some(self.tree.way_to(node)), order });
    }

    fn tell_all(&self, order: Order) {
        self.root.send(&Down { way: None, order });
    }

    fn spans_hosts(&self) -> bool {
        self.shares.iter().filter(|ranks| !ranks.is_empty()).count() > 1
    }

    fn end(&mut self, failure: Status) {
        self.failure.get_or_insert(failure);
        if self.give_up_at.is_none() {
            self.give_up_at = Some(Instant::now() + if self.has_started { PARTING_TIME } else { Duration::ZERO });
            self.tell_all(Order::End);
        }
    }

    fn run(mut self, inbox: &Receiver<Event>) -> Result<Option<Status>> {
        while self.unwritten > 0
            || (!self.running.is_empty() && self.give_up_at.is_none_or(|time| Instant::now() < time))
        {
            match inbox.recv_timeout(CHECK_INTERVAL) {
                Ok(Event::News(Up { node, news })) => self.hear(node, news),
                Ok(Event::Signal(signal)) => self.pass_on(signal),
                Ok(Event::Input(piece)) => {
                    let has_reader =
                        |ranks: &Vec<u32>| ranks.iter().any(|rank| Some(*rank as usize) == self.options.input_rank);
                    let node = self.shares.iter().position(has_reader).and_then(|host| self.tree.node_of(host));
                    node.into_iter().for_each(|node| self.tell(node, Order::Input(piece.clone())));
                }
                Ok(Event::Written(node, len, closed)) => {
                    self.unwritten -= 1;
                    self.tell(node, Order::OutputTaken { len, closed });
                }
                Ok(Event::Survey { is_glance, answer }) if self.has_started => {
                    let hosts = (0..self.shares.len()).filter(|host| !self.shares[*host].is_empty());
                    let hosts: Vec<usize> = hosts.take(if is_glance { 1 } else { usize::MAX }).collect();
                    let number = self.surveys.open(Round { awaited: hosts.len(), hosts: BTreeMap::new(), answer });
                    let nodes = hosts.into_iter().filter_map(|host| self.tree.node_of(host));
                    nodes.for_each(|node| self.tell(node, Order::Survey(number)));
                }
                Ok(Event::OutOfTime(failure)) => self.end(failure),
                Ok(Event::Survey { .. }) | Err(_) => {}
            }
            if !self.has_started && self.give_up_at.is_none() {
                self.grow()?;
            }
            if let Some(failure) = self.watch.verdict() {
                self.end(failure);
            }
        }
        self.root.dismiss(PARTING_TIME);
        Ok(self.failure)
    }

    /// Starts agents, and once every host has one, the ranks.
    fn grow(&mut self) -> Result<()> {
        match self.tree.next_launches() {
            Ok(launches) => launches.into_iter().for_each(|(parent, order)| self.tell(parent, order)),
            Err(message) => self.end(Status(1, message)),
        }
        let Some(nodes) = (0..self.shares.len()).map(|host| self.tree.node_of(host)).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        let directory = env::current_dir().context("cannot find the current directory")?;
        let spans_hosts = self.spans_hosts();
        for (host, node) in nodes.into_iter().enumerate() {
            let plan = Plan {
                options: self.options.clone(),
                directory: directory.clone().into(),
                ranks: self.shares[host].clone(),
                station: host + if spans_hosts { self.options.size() } else { 0 },
                is_named_gateway: self.tree.is_gateway(host),
                has_other_agents: self.shares.len() > 1,
                spans_hosts,
                shows_prompts: output::shows_prompts(self.options.size()),
            };
            self.tell(node, Order::Start(Box::new(plan)));
        }
        self.has_started = true;
        let _ = self.input_taken.send(());
        Ok(())
    }

    fn pass_on(&mut self, signal: i32) {
        match signal {
            libc::SIGCHLD => {}
            _ if !self.has_started && signals::ENDING.contains(&signal) => {
                self.end(Status(128 + signal as u8, String::new()))
            }
            _ => self.tell_all(Order::Signal(signal)),
        }
        if signal == libc::SIGTSTP {
            thread::sleep(CHECK_INTERVAL);
            signals::send(std::process::id() as i32, libc::SIGSTOP);
        }
    }

    fn hear(&mut self, node: NodeId, news: News) {
        let Some(host) = self.tree.host_of(node) else { return };
        match news {
            News::Here { release, networks } => match self.tree.note_arrival(node, &release, networks) {
                Ok(true) => {}
                Ok(false) => self.tell(node, Order::Leave),
                Err(message) => self.end(Status(1, message)),
            },
            News::Gone(cause) => {
                if let Some(message) = self.tree.note_loss(node, cause) {
                    self.running.retain(|host| self.tree.node_of(*host).is_some());
                    self.end(Status(1, message));
                }
            }
            News::Card(card) => {
                self.cards.insert(host, card);
                if self.cards.len() == self.shares.len() && !self.spans_hosts() {
                    self.tell_all(Order::Cards(self.cards.values().cloned().collect()));
                }
            }
            News::Records(records) => _ = self.records.insert(host, records),
            News::Output { rank, stream, text } => {
                self.unwritten += usize::from(self.outputs.send((node, rank, stream, text)).is_ok());
            }
            News::Said(line) => _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes()),
            News::InputTaken => _ = self.input_taken.send(()),
            News::UsesMpi if std::mem::replace(&mut self.uses_mpi, true) => {}
            News::UsesMpi => self.tell_all(Order::UsesMpi),
            News::Outsider(message) => _ = self.outsider.get_or_insert(message),
            News::Failure { status, message, ends_job: true } => self.end(Status(status, message)),
            News::Failure { status, message, .. } => _ = self.failure.get_or_insert(Status(status, message)),
            News::Sightings(number, ranks) => self.surveys.hear(number, host, self.tree.name(node), ranks),
            News::Done => _ = self.running.remove(&host),
            News::Beat(_) => {}
        }
        if let Some(message) = self.outsider.take_if(|_| self.uses_mpi) {
            self.end(Status(1, message));
        }
        self.exchange();
    }

    /// Once every rank has given a record, all get them all.
    fn exchange(&mut self) {
        let given = self.records.values().map(Vec::len).sum::<usize>();
        if given < self.options.size() || (self.cards.len() < self.shares.len() && !self.has_exchanged) {
            return;
        }
        let mut all = vec![Vec::new(); given];
        for (host, records) in std::mem::take(&mut self.records) {
            self.shares[host].iter().zip(records).for_each(|(rank, record)| all[*rank as usize] = record);
        }
        all.extend(std::mem::take(&mut self.cards).into_values());
        self.has_exchanged = true;
        self.tell_all(Order::Records(all));
    }
}
