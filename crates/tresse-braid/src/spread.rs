//! Hot-spot avoidance: looks for more paths through a fabric, on each route that data has to wait for.
//!
//! More paths are opened on trial. If together they carry no more than one did, they share a bottleneck and are closed.
//! Otherwise the slowest is replaced again and again: it is on a hot link, or on one that another path has too.

use crate::Loom;
use crate::path::Path;
use crate::strand::Strand;
use crate::strategy::Spreading;
use tresse_rail::wire::{Purpose, Seconds, Wire};

const PATHS_PER_ROUTE: usize = 8;
const MOST_EXTRA_PATHS: usize = 128;
/// Time with data in flight between two decisions.
const EPOCH: Seconds = 0.015;
const TRIAL_EPOCHS: u32 = 3;
const WORTHWHILE_GAIN: f64 = 1.2;
/// A single path that falls to this part of its rate starts a trial at once.
const CROWDED_OUT: f64 = 0.4;
/// A gain may have been noise, or taken from others who have since answered. It is checked after this many steady epochs.
const REVIEW_EPOCHS: u32 = 3;
/// After a trial has failed, the next comes this many epochs later, and each time four times as late, up to a limit.
const REST_EPOCHS: u32 = 4;
const LONGEST_REST: u32 = 1024;
/// Replacements come in each epoch until this many have changed nothing, and then seldom.
const EAGER_REPLACEMENTS: u32 = 24;
const SELDOM: u32 = 32;
/// After this long without a backlog, a peer keeps one path on each route.
const IDLE: Seconds = 20.0;

#[derive(Clone, Copy)]
enum Phase {
    /// One path, whose best rate so far is known, for some more epochs.
    Narrow {
        rate: f64,
        epochs: u32,
    },
    Trial {
        narrow_rate: f64,
        epochs: u32,
    },
    /// `epochs` have passed since the total was last far from `rate`.
    Wide {
        rate: f64,
        epochs: u32,
    },
}

pub(crate) struct Search {
    phase: Phase,
    rest: u32,
    /// What one path carried before the last trial, and before anything crowded it out.
    alone: f64,
    busy_time: Seconds,
    /// When it was last looked at, if it was busy then, and what its paths had carried.
    busy_at: Option<(Seconds, u64)>,
    last_epoch: Seconds,
    /// In this epoch's busy time.
    carried: u64,
}

impl Default for Search {
    fn default() -> Self {
        // The first epoch alone is a poor measure, as the window is still opening.
        let phase = Phase::Narrow { rate: 0.0, epochs: 2 };
        Self { phase, rest: REST_EPOCHS, alone: 0.0, busy_time: 0.0, busy_at: None, last_epoch: 0.0, carried: 0 }
    }
}

fn is_own_extra(path: &Path) -> bool {
    path.purpose == Purpose::Extra && path.is_usable()
}

impl Strand {
    fn paths_on(&self, route: usize) -> impl Iterator<Item = &Path> {
        self.paths.iter().filter(move |path| path.route == route)
    }

    pub fn spread<W: Wire>(&mut self, loom: &mut Loom<W>) {
        if !self.outflow.was_backed_up {
            return;
        }

        for route in 0..self.routes.ways.len() {
            // Only while data waits does a route show what it can carry.
            let is_busy = self.has_waiting() && self.paths_on(route).any(|path| path.queued() > 0);
            let carried = self.paths_on(route).map(|path| path.carried).sum::<u64>();
            let round_trip = self.paths_on(route).map(|path| path.gauge.round_trip()).fold(0.0, f64::max);
            self.share_round_trip(route);
            let search = &mut self.routes.ways[route].search;
            if let Some((since, before)) =
                std::mem::replace(&mut search.busy_at, is_busy.then_some((loom.now, carried)))
            {
                search.busy_time += loom.now - since;
                search.carried += carried.saturating_sub(before);
            }
            if search.busy_time >= EPOCH.max(4.0 * round_trip) {
                let rate = std::mem::take(&mut search.carried) as f64 / std::mem::take(&mut search.busy_time);
                search.last_epoch = loom.now;
                self.decide(route, rate, loom);
            }
        }
        self.outflow.was_backed_up = self.has_waiting();
    }

    /// A path that opens on a busy link takes its queue for distance, and would crowd other ranks out with its window.
    fn share_round_trip(&mut self, route: usize) {
        let shortest = self.paths_on(route).filter_map(|path| path.gauge.measured_round_trip()).reduce(f64::min);
        for path in self.paths.iter_mut().filter(|path| path.route == route) {
            shortest.into_iter().for_each(|time| path.gauge.note_round_trip(time));
        }
    }

    fn decide<W: Wire>(&mut self, route: usize, measured: f64, loom: &mut Loom<W>) {
        let spreading = loom.options.strategies[loom.options.default_strategy].spreading();
        let search = &mut self.routes.ways[route].search;
        if let Phase::Narrow { rate, .. } = search.phase {
            search.alone = rate.max(measured);
        }
        let alone = search.alone;
        let phase = match search.phase {
            _ if spreading == Spreading::None => return,
            _ if spreading == Spreading::Fixed => Phase::Wide { rate: measured, epochs: 0 },
            Phase::Narrow { rate, epochs: 0 } => Phase::Trial { narrow_rate: rate.max(measured), epochs: TRIAL_EPOCHS },
            // Others may have widened on a link that this route shares, and it gets its part only by doing as they do.
            Phase::Narrow { rate, .. } if measured < rate * CROWDED_OUT => {
                Phase::Trial { narrow_rate: measured, epochs: TRIAL_EPOCHS }
            }
            Phase::Narrow { rate, epochs } => Phase::Narrow { rate: (rate * 0.98).max(measured), epochs: epochs - 1 },
            Phase::Trial { narrow_rate, .. } if measured > narrow_rate * WORTHWHILE_GAIN => {
                Phase::Wide { rate: measured, epochs: 0 }
            }
            Phase::Trial { epochs: 0, .. } => self.narrow(route),
            Phase::Wide { rate, epochs: REVIEW_EPOCHS.. } if rate < alone * WORTHWHILE_GAIN => self.narrow(route),
            Phase::Trial { narrow_rate, epochs } => Phase::Trial { narrow_rate, epochs: epochs - 1 },
            Phase::Wide { rate, epochs } => {
                if epochs < EAGER_REPLACEMENTS || epochs.is_multiple_of(SELDOM) {
                    let extras = self.paths.iter_mut().filter(|path| path.route == route && is_own_extra(path));
                    let slowest = extras.min_by(|a, b| a.gauge.rate().total_cmp(&b.gauge.rate()));
                    slowest.into_iter().for_each(|path| path.is_retiring = true);
                }
                let has_changed = measured.max(rate) > measured.min(rate) * WORTHWHILE_GAIN;
                Phase::Wide { rate: (rate + measured) / 2.0, epochs: if has_changed { 0 } else { epochs + 1 } }
            }
        };
        self.routes.ways[route].search.phase = phase;
        if !matches!(phase, Phase::Narrow { .. }) {
            let open = self.paths_on(route).filter(|path| path.is_usable()).count();
            let wanted = PATHS_PER_ROUTE.saturating_sub(open + self.routes.ways[route].extra_dials());
            for _ in 0..wanted.min(MOST_EXTRA_PATHS.saturating_sub(loom.extra_paths)) {
                self.dial(route, Purpose::Extra, loom);
            }
        }
    }

    fn narrow(&mut self, route: usize) -> Phase {
        self.retire_extras(route);
        let search = &mut self.routes.ways[route].search;
        let epochs = search.rest;
        search.rest = LONGEST_REST.min(epochs * 4);
        Phase::Narrow { rate: search.alone, epochs }
    }

    fn retire_extras(&mut self, route: usize) {
        let extras = self.paths.iter_mut().filter(|path| path.route == route && is_own_extra(path));
        extras.for_each(|path| path.is_retiring = true);
    }

    /// Closes paths that are of no more use.
    pub fn retire_paths<W: Wire>(&mut self, loom: &mut Loom<W>) {
        for route in 0..self.routes.ways.len() {
            let search = &mut self.routes.ways[route].search;
            if !matches!(search.phase, Phase::Narrow { .. }) && loom.now - search.last_epoch > IDLE {
                *search = Search::default();
                self.retire_extras(route);
            }
        }
        for index in (0..self.paths.len()).rev() {
            let path = &self.paths[index];
            // The dialler's close is lost if the route is down.
            let is_forsaken = path.purpose == Purpose::Extra && loom.now - path.last_heard > 4.0 * IDLE;
            if (path.is_retiring || is_forsaken) && path.is_empty() {
                let search = &mut self.routes.ways[path.route].search;
                search.busy_at = None;
                self.lose(index, loom);
            }
        }
    }
}
