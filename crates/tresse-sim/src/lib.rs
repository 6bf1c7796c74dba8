//! Runs the real engine and scheduler on a simulated network, in simulated time. A seed decides everything, so a run
//! can be replayed. It models rates, delays, queues and faults, and nothing of TCP's own behaviour.
//!
//! Build a [`Fabric`], make a [`World`] on it, and run a program there. [`workload`] has a ready-made one.
//!
#![doc = include_str!("../../../docs/strategies.md")]

mod fabric;
mod network;
mod wire;
pub mod workload;

pub use fabric::{Fabric, Link};
pub use network::Fault;
pub use wire::SimulatedWire;

use network::Network;
use std::{cell::RefCell, rc::Rc};
use tresse_braid::strategy::Strategy;
use tresse_braid::{Braid, Options, Report};
use tresse_rail::Peer;
use tresse_rail::wire::Seconds;

pub type Engine = tresse_engine::Engine<Braid<SimulatedWire>>;
pub type Strategies = fn() -> Vec<Box<dyn Strategy>>;

/// How often a rank polls while it has something in flight, beyond when something arrives.
const POLL_INTERVAL: Seconds = 500e-6;

pub struct World {
    network: Rc<RefCell<Network>>,
    pub engines: Vec<Engine>,
    /// What users would have been told.
    pub reports: Rc<RefCell<Vec<Report>>>,
}

impl World {
    pub fn new(fabric: Fabric, seed: u64, strategies: Strategies, default_strategy: usize) -> Self {
        let (ranks, reports) = (fabric.ranks as u32, Rc::<RefCell<Vec<Report>>>::default());
        let network = Rc::new(RefCell::new(Network::new(fabric, seed)));
        let engine = |rank| {
            let reports = reports.clone();
            let report = Box::new(move |report| reports.borrow_mut().push(report));
            let options =
                Options { strategies: strategies(), default_strategy, timeout: 30.0, is_attended: true, report };
            Engine::new(Braid::new(SimulatedWire::new(network.clone(), Peer(rank)), Peer(rank), options))
        };
        Self { engines: (0..ranks).map(engine).collect(), network: network.clone(), reports }
    }

    pub fn now(&self) -> Seconds {
        self.network.borrow().now
    }

    pub fn schedule(&mut self, moment: Seconds, fault: Fault) {
        self.network.borrow_mut().schedule(moment, fault);
    }

    /// Has a rank's program run at that moment, whatever else happens.
    pub fn wake(&mut self, rank: usize, moment: Seconds) {
        self.network.borrow_mut().wake_at(rank, moment);
    }

    /// Calls `program` for a rank whenever that may have something to do, until it has returned `true` for each.
    /// It is an error if that has not happened by `limit`, or a rank has given up.
    pub fn run(
        &mut self,
        limit: Seconds,
        mut program: impl FnMut(usize, &mut Engine, Seconds) -> bool,
    ) -> Result<(), String> {
        let (mut is_done, mut left) = (vec![false; self.engines.len()], self.engines.len());
        (0..left).for_each(|rank| self.wake(rank, self.now()));
        while left > 0 {
            let next = self.network.borrow_mut().next_awake();
            let (Some(rank), now) = (next, self.now()) else {
                return Err(format!("{left} ranks hang at {} s", self.now()));
            };
            if now > limit {
                return Err(format!("{left} ranks have not finished after {limit} s"));
            }
            let engine = &mut self.engines[rank];
            loop {
                if !is_done[rank] && program(rank, engine, now) {
                    (is_done[rank], left) = (true, left - 1);
                }
                if !engine.progress() {
                    break;
                }
            }
            if !engine.rail().is_quiet() {
                self.network.borrow_mut().poll_again(rank, now + POLL_INTERVAL);
            }
            if let Some(Report::Fatal(message)) = self.reports.borrow().last() {
                return Err(message.clone());
            }
        }
        Ok(())
    }
}
