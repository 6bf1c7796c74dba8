//! All that concerns one peer. Other files add sending (`schedule`), receiving (`intake`), dialling and failover
//! (`routes`), and the search for more paths (`spread`).

use crate::gauge::Lag;
use crate::intake::Intake;
use crate::packet::{Kind, Prefix};
use crate::path::{Load, Path};
use crate::routes::Routes;
use crate::schedule::Outflow;
use crate::window::Window;
use crate::{Loom, Report};
use std::collections::VecDeque;
use tresse_rail::wire::{Purpose, Seconds, Wire};
use tresse_rail::{Peer, Sink};

/// How long after a lost route has been reported by one end the other keeps quiet about it.
pub(crate) const REPORT_MEMORY: Seconds = 3.0;

pub(crate) struct Strand {
    pub peer: Peer,
    /// It is in the braid's list of strands that each poll serves.
    pub is_active: bool,
    pub window: Window,
    /// Loads that lost their path. They go before all else.
    pub orphans: VecDeque<Load>,
    pub paths: Vec<Path>,
    pub routes: Routes,
    pub outflow: Outflow,
    pub intake: Intake,
    pub lag: Lag,
    pub peer_lag: Seconds,
    /// When this end, and when the peer, last told the user of a lost route.
    pub loss_reported_at: [Option<Seconds>; 2],
    /// The peer has finished, or the job has been told to end.
    pub is_over: bool,
}

impl Strand {
    pub fn new<W: Wire>(peer: Peer, loom: &mut Loom<W>) -> Self {
        Self {
            peer,
            is_active: false,
            window: Window::default(),
            orphans: VecDeque::new(),
            paths: Vec::new(),
            routes: Routes::new(loom.wire.routes(peer)),
            outflow: Outflow::default(),
            intake: Intake::default(),
            lag: Lag::default(),
            peer_lag: 0.0,
            loss_reported_at: [None; 2],
            is_over: false,
        }
    }

    #[inline]
    pub fn has_waiting(&self) -> bool {
        !self.window.is_empty() || !self.orphans.is_empty()
    }

    /// Whether the peer may still lack something that was sent to it.
    pub fn owes(&self) -> bool {
        !self.is_over && (self.has_waiting() || self.paths.iter().any(Path::holds_loads))
    }

    #[inline]
    pub fn needs_polls(&self) -> bool {
        let is_busy = |path: &Path| path.owes_acknowledgement || !path.is_writable() || path.queued() > 0;
        !self.is_over && self.has_waiting()
            || self.outflow.burst.is_under_way()
            || self.intake.is_holding()
            || self.paths.iter().any(is_busy)
    }

    pub fn needs_ticks(&self) -> bool {
        let is_busy = |path: &Path| !path.is_empty() || path.purpose == Purpose::Extra;
        !self.is_over && (self.has_waiting() || self.routes.is_dialling() || self.paths.iter().any(is_busy))
    }

    /// Does all that can be done without reading, and returns whether that was anything.
    pub fn serve<W: Wire>(&mut self, loom: &mut Loom<W>, sink: &mut impl Sink) -> bool {
        let mut moved = self.intake.is_holding() && self.deliver_held(loom, sink);
        for index in (0..self.paths.len()).rev() {
            match self.paths[index].resume(&mut loom.wire) {
                Ok(went) => moved |= went,
                Err(_) => self.lose(index, loom),
            }
        }
        moved |= self.send(loom);
        if self.paths.len() > 1 && self.rescue(loom) {
            moved |= self.send(loom);
        }
        self.spread(loom);
        for index in (0..self.paths.len()).rev() {
            if self.paths[index].owes_acknowledgement {
                self.signal(index, Kind::Acknowledgement, 0, loom);
            }
        }
        moved
    }

    /// Sends a packet on a writable path, which is dropped if it fails. Returns whether it is still there.
    pub fn transmit<W: Wire>(
        &mut self,
        index: usize,
        prefix: Prefix,
        load: Option<Load>,
        may_lend: bool,
        loom: &mut Loom<W>,
    ) -> bool {
        loom.counters.packets += 1;
        loom.counters.bytes += prefix.len as u64;
        if prefix.kind != Kind::Acknowledgement {
            loom.keep_ticking();
        }
        self.intake.note_told();
        let result = self.paths[index].send(&mut loom.wire, loom.now, prefix, load, may_lend);
        result.inspect_err(|_| self.lose(index, loom)).is_ok()
    }

    pub fn prefix(&self, kind: Kind, len: usize, is_prompt: bool, now: Seconds) -> Prefix {
        let is_loss_reported = self.loss_reported_at[0].is_some_and(|then| now - then < REPORT_MEMORY);
        let (lag, consumed) = (self.lag.get(), self.intake.consumed);
        Prefix { kind, is_prompt, is_loss_reported, lag, len, number: 0, received: 0, consumed }
    }

    /// Sends a packet with no load, if the path can take one now.
    pub fn signal<W: Wire>(&mut self, index: usize, kind: Kind, filler: usize, loom: &mut Loom<W>) {
        if self.paths[index].is_writable() {
            self.transmit(index, self.prefix(kind, filler, kind == Kind::Ping, loom.now), None, false, loom);
        }
    }

    /// Pings each path that is chosen and awaits no acknowledgement yet.
    pub fn ping<W: Wire>(&mut self, loom: &mut Loom<W>, is_chosen: impl Fn(&Path) -> bool) {
        for index in (0..self.paths.len()).rev() {
            if self.paths[index].silence(loom.now).is_none() && is_chosen(&self.paths[index]) {
                self.signal(index, Kind::Ping, 0, loom);
            }
        }
    }

    pub fn ask_for_acknowledgements<W: Wire>(&mut self, loom: &mut Loom<W>) {
        self.send(loom);
        self.ping(loom, Path::holds_loads);
    }

    pub fn say_goodbye<W: Wire>(&mut self, loom: &mut Loom<W>) {
        self.is_over = true;
        (0..self.paths.len()).rev().for_each(|index| self.signal(index, Kind::Goodbye, 0, loom));
        self.end(loom);
    }

    /// Closes all paths for good.
    pub fn end<W: Wire>(&mut self, loom: &mut Loom<W>) {
        self.is_over = true;
        (0..self.paths.len()).rev().for_each(|index| self.lose(index, loom));
        self.routes.cancel_dials(loom);
        // The peer has finished, so it has had every transfer, whatever became of the acknowledgements.
        for load in self.orphans.drain(..) {
            if let Load::Chunk { owner, body, .. } = load {
                loom.forget_chunk(owner, body.len());
            }
        }
    }

    pub fn fail<W: Wire>(&mut self, loom: &mut Loom<W>, message: String) {
        (loom.options.report)(Report::Fatal(message));
        self.paths.drain(..).for_each(|path| loom.close(path.id));
        self.orphans.clear();
        self.end(loom);
    }
}
