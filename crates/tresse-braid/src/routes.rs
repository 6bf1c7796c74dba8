//! Dialling, and failover: which routes to a peer work, and what becomes of a path that falls silent.
//!
//! Silence alone proves nothing, since the peer may be stopped. A path is given up only when the peer has been heard
//! on another, and the peer only when its host has answered no dial for the whole timeout.

use crate::gauge::{FIRST_RATE, Gauge, SHORTEST_CHUNK};
use crate::packet::Kind;
use crate::path::Path;
use crate::spread::Search;
use crate::strand::{REPORT_MEMORY, Strand};
use crate::strategy::Spreading;
use crate::{Loom, Report};
use std::io;
use tresse_rail::wire::{Event, PathId, Purpose, Route, Seconds, Wire};

/// A peer that has been sent this much is worth a path on every route.
const BUSY_BYTES: u64 = 256 << 10;
/// What a further route is measured with before it gets data.
const PROBE_BYTES: usize = 32 << 10;
/// How long an acknowledgement may wait for an answer to ride on.
const LAZIEST: Seconds = 0.04;
/// Beyond what its queue explains. It is longer than TCP's shortest wait before it sends again.
const PATIENCE: Seconds = 0.25;
/// How long a dial waits for the host to answer at first, and at most after failures.
const DIAL_TIME: Seconds = 0.4;
const LONGEST_DIAL_TIME: Seconds = 3.0;
const REDIAL_PAUSE: Seconds = 0.1;
/// How long routes without gateways are tried alone.
const HEAD_START: Seconds = 0.2;
/// How long fabrics are tried alone.
const FABRIC_HEAD_START: Seconds = 1.0;

struct Dial {
    path: PathId,
    purpose: Purpose,
    since: Seconds,
    is_reached: bool,
}

pub(crate) struct Way {
    pub route: Route,
    dials: Vec<Dial>,
    has_worked: bool,
    /// Dials that have failed in a row, and why the last did.
    failures: u32,
    cause: String,
    next_dial: Seconds,
    /// Since when it has had no path, after it had one.
    lost_since: Option<Seconds>,
    pub search: Search,
}

pub(crate) struct Routes {
    pub ways: Vec<Way>,
    /// Since when there has been no sound path.
    needed_since: Option<Seconds>,
    /// Since when there has been no sign of life either.
    unreachable_since: Option<Seconds>,
    is_busy: bool,
    /// A flow needs a path on a route of its own.
    pub is_tied: bool,
}

impl Way {
    /// Whether it has a path, or may soon.
    pub fn is_promising(&self) -> bool {
        self.lost_since.is_none() && self.failures < 2
    }
    pub fn extra_dials(&self) -> usize {
        self.dials.iter().filter(|dial| dial.purpose == Purpose::Extra).count()
    }
}

impl Routes {
    pub fn new(routes: Vec<Route>) -> Self {
        let way = |route| {
            let (dials, has_worked, failures, cause, next_dial, lost_since, search) = Default::default();
            Way { route, dials, has_worked, failures, cause, next_dial, lost_since, search }
        };
        Self {
            ways: routes.into_iter().map(way).collect(),
            needed_since: None,
            unreachable_since: None,
            is_busy: false,
            is_tied: false,
        }
    }

    pub fn is_dialling(&self) -> bool {
        self.ways.iter().any(|way| !way.dials.is_empty())
    }

    pub fn cancel_dials<W: Wire>(&mut self, loom: &mut Loom<W>) {
        self.ways.iter_mut().flat_map(|way| way.dials.drain(..)).for_each(|dial| loom.close(dial.path));
    }

    fn find(&mut self, path: PathId) -> Option<(usize, usize)> {
        let position = |way: &Way| way.dials.iter().position(|dial| dial.path == path);
        self.ways.iter().enumerate().find_map(|(route, way)| Some((route, position(way)?)))
    }
}

fn is_sound(path: &Path) -> bool {
    path.is_usable() && path.suspected_since.is_none()
}

impl Strand {
    pub fn dial<W: Wire>(&mut self, route: usize, purpose: Purpose, loom: &mut Loom<W>) {
        let path = loom.wire.dial(self.peer, route, purpose);
        loom.owners.insert(path, self.peer);
        loom.keep_ticking();
        self.routes.ways[route].dials.push(Dial { path, purpose, since: loom.now, is_reached: false });
    }

    fn wants_every_route<W: Wire>(&self, loom: &Loom<W>) -> bool {
        let spreads = || loom.options.strategies[loom.options.default_strategy].spreading() != Spreading::None;
        self.routes.is_tied || (self.routes.is_busy && spreads())
    }

    /// Dials each route that should have a path and has none.
    pub fn dial_missing<W: Wire>(&mut self, loom: &mut Loom<W>) {
        let (now, is_cut_off) = (loom.now, !self.paths.iter().any(is_sound));
        let needed_since = is_cut_off.then(|| self.routes.needed_since.unwrap_or(now));
        self.routes.needed_since = needed_since;
        let direct = || self.routes.ways.iter().filter(|way| !way.route.is_detour);
        let takes_detours = match needed_since {
            Some(since) => {
                let is_reached = direct().flat_map(|way| &way.dials).any(|dial| dial.is_reached);
                !is_reached && (now - since > HEAD_START || direct().all(|way| way.failures > 0))
            }
            None => self.paths.iter().all(|path| self.routes.ways[path.route].route.is_detour),
        };
        let takes_second_choices = needed_since.is_none_or(|since| {
            now - since > FABRIC_HEAD_START || direct().all(|way| way.route.is_second_choice || way.failures > 0)
        });
        for route in 0..self.routes.ways.len() {
            let way = &self.routes.ways[route];
            let has_path = |path: &Path| path.route == route && path.purpose == Purpose::Shared && is_sound(path);
            let is_hopeful = way.has_worked || way.failures < 2;
            let is_wanted = is_cut_off || way.lost_since.is_some() || (is_hopeful && self.wants_every_route(loom));
            if is_wanted
                && (takes_detours || !way.route.is_detour)
                && (takes_second_choices || !way.route.is_second_choice)
                && now >= way.next_dial
                && way.dials.len() == way.extra_dials()
                && !self.paths.iter().any(has_path)
            {
                self.dial(route, Purpose::Shared, loom);
            }
        }
    }

    pub fn note_traffic<W: Wire>(&mut self, loom: &mut Loom<W>) {
        if !self.routes.is_busy && self.window.bytes_sent + self.window.bulk_bytes as u64 >= BUSY_BYTES {
            self.routes.is_busy = true;
            self.dial_missing(loom);
        }
    }

    pub fn note_connection<W: Wire>(&mut self, event: Event, loom: &mut Loom<W>) {
        match event {
            Event::Accepted { path, route, .. } if self.is_over || route >= self.routes.ways.len() => loom.close(path),
            Event::Accepted { path, route, purpose, .. } => {
                loom.owners.insert(path, self.peer);
                self.add_path(path, route, purpose, false, loom);
            }
            Event::Reached(path) => {
                if let Some((route, dial)) = self.routes.find(path) {
                    self.routes.ways[route].dials[dial].is_reached = true;
                }
            }
            Event::Opened(path) => {
                if let Some((route, dial)) = self.routes.find(path) {
                    let purpose = self.routes.ways[route].dials.swap_remove(dial).purpose;
                    self.add_path(path, route, purpose, true, loom);
                }
            }
            Event::Failed(path, cause) => self.note_failure(path, &cause, loom),
            Event::Readable(_) | Event::Starved(_) => {}
        }
    }

    fn note_failure<W: Wire>(&mut self, path: PathId, cause: &io::Error, loom: &mut Loom<W>) {
        let Some((route, dial)) = self.routes.find(path) else { return };
        loom.close(path);
        let way = &mut self.routes.ways[route];
        if way.dials.swap_remove(dial).purpose == Purpose::Shared {
            (way.failures, way.cause) = (way.failures + 1, cause.to_string());
            way.next_dial = loom.now + REDIAL_PAUSE;
            if loom.is_leaving && way.has_worked && cause.kind() == io::ErrorKind::ConnectionRefused {
                // The peer has finished, and its goodbye was lost.
                return self.end(loom);
            }
            self.dial_missing(loom);
        }
    }

    fn add_path<W: Wire>(&mut self, id: PathId, route: usize, purpose: Purpose, is_dialled: bool, loom: &mut Loom<W>) {
        let is_first = !self.paths.iter().any(is_sound);
        let siblings = || self.paths.iter().filter(|path| path.route == route && is_sound(path));
        let rate = siblings().map(|path| path.gauge.rate()).reduce(f64::min);
        let gauge = match rate {
            Some(rate) => Gauge::new(rate / 2.0, 4 * SHORTEST_CHUNK),
            None if is_first => Gauge::new(FIRST_RATE, 128 << 10),
            None => Gauge::new(FIRST_RATE / 16.0, 4 * SHORTEST_CHUNK),
        };
        if purpose == Purpose::Shared {
            // If both ends have dialled at once, both keep the connection that the lower rank made.
            let is_kept = |path: &Path| path.is_dialled == (loom.me < self.peer);
            let mut new = Path::new(id, route, purpose, is_dialled, gauge, loom.now);
            for old in self.paths.iter_mut().filter(|path| path.route == route && path.purpose == purpose) {
                let is_stale = !is_sound(old) || old.is_dialled == is_dialled;
                if is_stale || is_kept(&new) {
                    old.is_retiring |= old.suspected_since.is_none();
                } else {
                    new.is_retiring |= loom.now - old.last_heard < PATIENCE;
                }
            }
            self.paths.push(new);
            let way = &mut self.routes.ways[route];
            (way.has_worked, way.failures, way.lost_since) = (true, 0, None);
            loom.lost_routes.remove(&way.route.name);
            if !self.wants_every_route(loom) && is_dialled {
                self.routes.cancel_dials(loom);
            }
        } else {
            loom.extra_paths += usize::from(is_dialled);
            self.paths.push(Path::new(id, route, purpose, is_dialled, gauge, loom.now));
        }
        (self.routes.needed_since, self.routes.unreachable_since) = (None, None);
        loom.keep_ticking();
        if self.paths.last().is_some_and(Path::is_usable) {
            let filler = if is_first || rate.is_some() { 0 } else { PROBE_BYTES };
            self.signal(self.paths.len() - 1, Kind::Ping, filler, loom);
        }
    }

    /// Closes a path. What it held goes again on the others.
    pub fn lose<W: Wire>(&mut self, index: usize, loom: &mut Loom<W>) {
        let mut path = self.paths.remove(index);
        loom.close(path.id);
        loom.extra_paths -= usize::from(path.is_dialled && path.purpose == Purpose::Extra);
        self.orphans.extend(path.surrender(&loom.wire));
        let is_replaced = self.paths.iter().any(|other| other.route == path.route && other.purpose == Purpose::Shared);
        if !is_replaced
            && !path.is_retiring
            && path.purpose == Purpose::Shared
            && (path.is_dialled || path.received > 0)
        {
            self.routes.ways[path.route].lost_since.get_or_insert(loom.now);
        }
    }

    pub fn tick<W: Wire>(&mut self, loom: &mut Loom<W>) {
        let now = loom.now;
        self.expire_dials(loom);
        // A grant of credit may have been lost with a path, and the answer to a ping repeats it.
        let lacks_credit = !self.outflow.has_credit();
        self.ping(loom, |path| {
            path.oldest_sent_at().is_some_and(|sent| now - sent > LAZIEST) || (lacks_credit && path.is_usable())
        });
        self.check_paths(loom);
        self.retire_paths(loom);
        if self.owes() || self.paths.iter().any(|path| !path.is_empty()) {
            self.dial_missing(loom);
        }
        self.report_losses(loom);
        self.check_reach(loom);
        if self.needs_ticks() {
            loom.keep_ticking();
        }
    }

    fn expire_dials<W: Wire>(&mut self, loom: &mut Loom<W>) {
        let is_overdue = |way: &Way, dial: &Dial| {
            let failures = if way.has_worked { way.failures / 8 } else { way.failures };
            !dial.is_reached && loom.now - dial.since > LONGEST_DIAL_TIME.min(DIAL_TIME * f64::from(failures + 1))
        };
        let dials = self.routes.ways.iter().flat_map(|way| way.dials.iter().map(move |dial| (way, dial)));
        let overdue: Vec<PathId> =
            dials.filter(|(way, dial)| is_overdue(way, dial)).map(|(_, dial)| dial.path).collect();
        for path in overdue {
            self.note_failure(path, &io::Error::new(io::ErrorKind::TimedOut, "no answer"), loom);
        }
    }

    fn check_paths<W: Wire>(&mut self, loom: &mut Loom<W>) {
        let now = loom.now;
        for path in &mut self.paths {
            let patience = PATIENCE + 4.0 * path.gauge.round_trip() + path.bytes_in_flight as f64 / path.gauge.rate();
            if path.silence(now).is_some_and(|silence| silence.min(now - path.last_heard) > patience.min(5.0)) {
                path.suspected_since.get_or_insert(now);
            }
        }
        let Some(latest) = self.paths.iter().filter_map(|path| path.suspected_since).reduce(f64::max) else { return };
        // A peer that has just woken answers on all its paths within a tick.
        let heard = self.paths.iter().map(|path| path.last_heard).fold(0.0, f64::max);
        for index in (0..self.paths.len()).rev() {
            if self.paths[index].suspected_since.is_some_and(|since| heard > since && now - since > crate::TICK) {
                self.lose(index, loom);
            }
        }
        self.ping(loom, |path| path.last_heard <= latest);
    }

    fn report_losses<W: Wire>(&mut self, loom: &mut Loom<W>) {
        // The higher rank waits a little, to hear whether the lower has reported it.
        let delay = if loom.me < self.peer { 0.0 } else { 2.0 * DIAL_TIME };
        let is_told = self.loss_reported_at[1].is_some_and(|then| loom.now - then < REPORT_MEMORY);
        for way in self.routes.ways.iter().filter(|way| way.failures > 0) {
            let is_news = way.lost_since.is_some_and(|since| loom.now - since >= delay) && !loom.is_leaving;
            if is_news && self.paths.iter().any(is_sound) && loom.lost_routes.insert(way.route.name.clone()) && !is_told
            {
                let (me, name, cause) = (loom.wire.describe(loom.me), &way.route.name, &way.cause);
                let note = format!("{me} has lost {name} ({cause}), and uses the other paths until it is back");
                (loom.options.report)(Report::Note(note));
                self.loss_reported_at[0] = Some(loom.now);
            }
        }
    }

    fn check_reach<W: Wire>(&mut self, loom: &mut Loom<W>) {
        let is_reached = self.routes.ways.iter().flat_map(|way| &way.dials).any(|dial| dial.is_reached);
        if is_reached || !self.owes() || self.paths.iter().any(is_sound) {
            self.routes.unreachable_since = None;
            return;
        }
        let timeout = loom.options.timeout;
        if loom.now - *self.routes.unreachable_since.get_or_insert(loom.now) < timeout {
            return;
        }
        let outcome =
            |way: &Way| format!("{} ({})", way.route.name, if way.failures > 0 { &way.cause } else { "no answer" });
        let tried: Vec<String> = self.routes.ways.iter().map(outcome).collect();
        let tried =
            if tried.is_empty() { "it has no address".to_owned() } else { format!("tried {}", tried.join(", ")) };
        let message = format!(
            "cannot reach {} after {timeout} s: {tried}; is the host down, or a firewall in the way? --interfaces and \
             --ports choose what is tried, and --network-timeout how long",
            loom.wire.describe(self.peer)
        );
        self.fail(loom, message);
    }
}
