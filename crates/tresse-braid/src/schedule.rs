//! Sending: whenever a path has room, a strategy composes the next packet from the window.

use crate::burst::Burst;
use crate::intake::CREDIT;
use crate::packet::{self, Kind, Malformed};
use crate::path::{Load, Path, SHORTEST_TIMED};
use crate::strand::Strand;
use crate::strategy::{Composed, NOT_WORTH_SPLITTING, Packet, PathView, Room, Spreading};
use crate::tail::Owner;
use crate::tie::RouteSet;
use crate::{LONGEST_COPIED_FRAME, Loom};
use tresse_rail::wire::{PathId, Seconds, Wire};
use tresse_rail::{Header, ROUND_TRIPS_UNASKED};

/// Small frames may fill a path this far beyond its window, so that they never wait for an acknowledgement.
const HEADROOM: usize = 32 << 10;
/// Bulk data counts as flowing both ways for this long after a chunk has come.
const TWO_WAY_MEMORY: Seconds = 0.004;
/// A gateway may wait a time slice for its core. Neither end sees that in its own polls.
const GATEWAY_LAG: Seconds = 0.004;
/// Busy paths take over from one that stays silent this much longer than its queue explains, while they answer.
const BUSY_PATIENCE: Seconds = 0.005;
/// Where there are several paths, one in this many lone packets is timed.
const TIMING_INTERVAL: u64 = 4;

#[derive(Default)]
pub(crate) struct Outflow {
    next_frames: u64,
    next_chunk: u64,
    frame_bytes: u64,
    /// How many of those the peer's engine has taken.
    consumed: u64,
    /// The path that frames take, unless another is much quicker.
    pub preferred: Option<PathId>,
    pub burst: Burst,
    /// Data has had to wait for a path since this was last cleared.
    pub was_backed_up: bool,
    /// Since when, if it waits now.
    waits_since: Option<Seconds>,
    views: Vec<PathView>,
}

impl Outflow {
    pub fn note_consumed(&mut self, consumed: u64) -> Result<(), Malformed> {
        self.consumed = self.consumed.max(consumed);
        if consumed > self.frame_bytes { Err(Malformed) } else { Ok(()) }
    }

    #[inline]
    fn number_frames(&mut self, bytes: Vec<u8>) -> Load {
        self.next_frames += 1;
        self.frame_bytes += (bytes.len() - packet::PREFIX) as u64;
        Load::Frames { number: self.next_frames - 1, bytes }
    }

    pub fn has_credit(&self) -> bool {
        self.frame_bytes - self.consumed < CREDIT
    }
}

impl Strand {
    #[inline]
    fn preferred_path(&self) -> Option<(usize, &Path)> {
        let (index, path) = self.paths.iter().enumerate().find(|(_, path)| Some(path.id) == self.outflow.preferred)?;
        let is_ready = path.is_usable() && path.is_writable() && path.suspected_since.is_none();
        (is_ready && self.outflow.has_credit()).then_some((index, path))
    }

    /// Whether a frame would have to wait for nothing but the end of its burst.
    pub fn keeps_up(&self) -> bool {
        let has_room = |(_, path): (usize, &Path)| path.queued() + self.window.frame_bytes < self.window_of(path);
        (self.outflow.burst.is_held() || !self.has_waiting()) && self.preferred_path().is_some_and(has_room)
    }

    pub fn takes_unasked(&self, len: usize, wire: &impl Wire) -> bool {
        self.preferred_path().is_some_and(|(_, path)| {
            let time = len as f64 / path.gauge.rate();
            let is_worth_splitting = self.routes.ways.len() > 1 && time > NOT_WORTH_SPLITTING;
            let is_short = time < ROUND_TRIPS_UNASKED * path.gauge.round_trip() && !is_worth_splitting;
            is_short && !self.has_waiting() && !wire.lends(path.id)
        })
    }

    /// The path on which a frame can go straight out, since nothing waits and there is nothing to choose.
    #[inline]
    pub fn clear_path(&self, len: usize) -> Option<usize> {
        let burst = &self.outflow.burst;
        let has_company = burst.is_under_way() || (burst.expects_company() && len <= LONGEST_COPIED_FRAME);
        if has_company || self.has_waiting() || (len > SHORTEST_TIMED && self.routes.ways.len() > 1) {
            return None;
        }
        let (index, path) = self.preferred_path()?;
        let is_light = || self.paths.len() == 1 && !self.is_due_for_timing(path, len);
        (path.queued() == 0 && (path.bytes_in_flight < SHORTEST_TIMED || is_light())).then_some(index)
    }

    #[inline]
    pub fn send_straight<W: Wire>(
        &mut self,
        path: usize,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
        loom: &mut Loom<W>,
    ) {
        let mut bytes = loom.spare_packets.pop().unwrap_or_default();
        fill(packet::make_only_frame(&mut bytes, header, len));
        let load = self.outflow.number_frames(bytes);
        loom.now = loom.wire.now();
        self.dispatch(path, load, loom.is_leaving, false, loom);
        self.outflow.burst.note_lone_frame(loom.wire.now());
        loom.counters.frames += 1;
    }

    #[inline]
    fn dispatch<W: Wire>(&mut self, path: usize, load: Load, is_prompt: bool, is_resent: bool, loom: &mut Loom<W>) {
        if let Some(observer) = &loom.observer {
            let waited = self.outflow.waits_since.take().map_or(0.0, |since| loom.now - since);
            let route = &self.routes.ways[self.paths[path].route].route;
            observer(crate::Departure {
                peer: self.peer,
                route,
                bytes: load.len(),
                frames: load.frames(),
                waited,
                is_resent,
            });
        }
        // What goes again is a short-lived copy, which is not worth lending.
        let may_lend = !is_resent && matches!(load, Load::Chunk { .. });
        self.transmit(path, self.prefix(Kind::Frames, load.len(), is_prompt, loom.now), Some(load), may_lend, loom);
    }

    /// For a frame that has just been copied into the window.
    #[inline]
    pub fn send_or_hold<W: Wire>(&mut self, loom: &mut Loom<W>) {
        loom.counters.frames += 1;
        if !self.outflow.burst.takes_quickly(self.window.frame_bytes) {
            self.send_in_burst(loom);
        }
    }

    #[inline(never)]
    fn send_in_burst<W: Wire>(&mut self, loom: &mut Loom<W>) {
        loom.now = loom.wire.now();
        let merges = loom.options.is_attended && loom.options.strategies[loom.options.default_strategy].merges();
        if let Some(time) = self.outflow.burst.hold(loom.now, self.window.frame_bytes, merges) {
            self.outflow.waits_since.get_or_insert(loom.now);
            return loom.poll_by(loom.now + time);
        }
        self.send(loom);
        self.outflow.burst.note_sent(loom.wire.now());
    }

    /// Ends a burst, since the program has gone on to something else. Returns whether anything was sent.
    pub fn release_burst<W: Wire>(&mut self, loom: &mut Loom<W>) -> bool {
        self.outflow.burst.end(loom.now) && self.send(loom)
    }

    /// Sends for as long as there is room, and returns whether anything went.
    pub fn send<W: Wire>(&mut self, loom: &mut Loom<W>) -> bool {
        let (mut moved, had_bulk) = (false, self.window.bulk_bytes > 0);
        while self.has_waiting() && !self.is_over {
            if !self.send_orphan(loom) && !self.send_by_ties(loom) {
                self.outflow.was_backed_up = true;
                self.outflow.waits_since.get_or_insert(loom.now);
                loom.keep_ticking();
                if !self.paths.iter().any(Path::is_usable) {
                    self.dial_missing(loom);
                }
                break;
            }
            moved = true;
        }
        if moved {
            self.note_traffic(loom);
        }
        if had_bulk && self.window.bulk_bytes == 0 {
            self.copy_tails(loom);
        }
        moved
    }

    fn both_lags(&self) -> Seconds {
        self.lag.get() + self.peer_lag
    }

    pub fn window_of(&self, path: &Path) -> usize {
        let is_two_way = path.last_heard < self.intake.last_chunk_at + TWO_WAY_MEMORY;
        let gateway_lag = if self.routes.ways[path.route].route.is_detour { GATEWAY_LAG } else { 0.0 };
        let usual = path.gauge.window(self.both_lags() + gateway_lag);
        if !is_two_way {
            return usual;
        }
        // Acknowledgements wait behind the other end's data, so the end with the narrower window would starve.
        let own = path.gauge.two_way_window();
        usual.max(path.peer_window.clamp(own, 4 * own))
    }

    /// The path on which `len` bytes would arrive soonest.
    fn quickest(&self, len: usize, routes: RouteSet, now: Seconds) -> Option<usize> {
        let cost = |path: &Path| {
            let time = path.gauge.round_trip() / 2.0 + (path.queued() + len) as f64 / path.present_rate(now);
            if Some(path.id) == self.outflow.preferred { time * 0.7 - 30e-6 } else { time }
        };
        let usable = self.paths.iter().enumerate().filter(|(_, path)| routes.has(path));
        usable.min_by(|(_, a), (_, b)| cost(a).total_cmp(&cost(b))).map(|(index, _)| index)
    }

    fn send_orphan<W: Wire>(&mut self, loom: &mut Loom<W>) -> bool {
        let Some(index) = self.orphans.front().and_then(|load| self.quickest(load.len(), RouteSet::ALL, loom.now))
        else {
            return false;
        };
        let path = &self.paths[index];
        if !path.is_writable() || path.queued() >= self.window_of(path) + HEADROOM {
            return false;
        }
        let Some(load) = self.orphans.pop_front() else { return false };
        loom.counters.resent += 1;
        self.dispatch(index, load, true, true, loom);
        true
    }

    pub fn send_packet<W: Wire>(&mut self, routes: RouteSet, loom: &mut Loom<W>) -> bool {
        let (now, lag) = (loom.now, self.both_lags());
        let is_single = loom.options.strategies[loom.options.default_strategy].spreading() == Spreading::None;
        let len = self.window.frame_bytes.min(packet::LONGEST_FRAMES);
        let first = self.paths.iter().position(|path| routes.has(path));
        let Some(quickest) = (if is_single { first } else { self.quickest(len, routes, now) }) else { return false };
        let (path, window) = (&self.paths[quickest], self.window_of(&self.paths[quickest]));
        let room = match path.queued() {
            _ if !path.is_writable() || !self.outflow.has_credit() => Room::None,
            queued if queued < window => Room::Any { bytes: path.gauge.chunk(lag) },
            queued if queued < window + HEADROOM => Room::Small,
            _ => Room::None,
        };
        let mut views = std::mem::take(&mut self.outflow.views);
        views.clear();
        if self.window.bulk_bytes > 0 {
            let usable = self.paths.iter().enumerate().filter(|(_, path)| routes.has(path));
            views.extend(usable.map(|(index, path)| PathView::of(index, path, self.window_of(path), lag, now)));
        }
        let mut bytes = loom.spare_packets.pop().unwrap_or_default();
        bytes.resize(packet::PREFIX, 0);
        let composed =
            Packet::new(&mut self.window, &views, room, &mut bytes, &mut loom.sent).compose(&mut loom.options);
        self.outflow.views = views;
        let (index, load) = match composed {
            Composed::Frames => {
                self.outflow.preferred = Some(self.paths[quickest].id);
                (quickest, self.outflow.number_frames(bytes))
            }
            Composed::Chunk { path, header, offset, body, token } => {
                loom.spare_packets.push(bytes);
                let number = self.outflow.next_chunk;
                self.outflow.next_chunk += 1;
                let body = if body.address().is_some() { Ok(body) } else { body.packed() };
                let body = body.expect("there is memory for a chunk");
                (path, Load::Chunk { number, header, offset: offset as u64, body, owner: Owner::Send(token) })
            }
            Composed::Nothing => {
                loom.spare_packets.push(bytes);
                return false;
            }
        };
        let is_prompt = loom.is_leaving || self.should_be_prompt(index, &load);
        self.dispatch(index, load, is_prompt, false, loom);
        true
    }

    /// An acknowledgement costs as much as a message, so that of a few packets of frames waits for an answer to ride on.
    /// Once half a window is out, each is timed.
    fn should_be_prompt(&self, index: usize, load: &Load) -> bool {
        let (path, len) = (&self.paths[index], load.len());
        let is_sampled = self.paths.len() > 1 && self.outflow.next_frames.is_multiple_of(TIMING_INTERVAL);
        matches!(load, Load::Chunk { .. })
            || (len >= SHORTEST_TIMED && (path.queued() > 0 || is_sampled))
            || (path.queued() == 0 && self.is_due_for_timing(path, len))
    }

    fn is_due_for_timing(&self, path: &Path, len: usize) -> bool {
        path.bytes_in_flight + len > (self.window_of(path) / 2).max(len)
    }

    /// Takes loads off a path that is late with them, if another has nothing to do, or keeps answering. Returns whether it did.
    pub fn rescue<W: Wire>(&mut self, loom: &Loom<W>) -> bool {
        let usable = || self.paths.iter().filter(|path| path.is_usable());
        let idle = usable().filter(|path| path.silence(loom.now).is_none());
        let idle = idle.map(|path| (path.gauge.rate(), path.gauge.round_trip())).max_by(|a, b| a.0.total_cmp(&b.0));
        let last_heard = usable().map(|path| path.last_heard).fold(0.0, f64::max);
        // A load does not say whose it is, and a tied flow's must not leave its routes for being slow.
        let has_ties = loom.ties.keys().any(|(peer, _)| *peer == self.peer);
        if has_ties || loom.options.strategies[loom.options.default_strategy].spreading() != Spreading::Adaptive {
            return false;
        }
        let before = self.orphans.len();
        // What is lent can go elsewhere only once its path is closed.
        for path in self.paths.iter_mut().filter(|path| !loom.wire.lends(path.id)) {
            let Some(silence) = path.silence(loom.now) else { continue };
            let here = path.bytes_in_flight as f64 / path.gauge.rate() + path.gauge.round_trip();
            let patience = match idle.map(|(rate, round_trip)| round_trip + path.bytes_in_flight as f64 / rate) {
                // A path that is known to be slow is relieved early, and one that should be quick once it is overdue.
                Some(elsewhere) if here > 4.0 * elsewhere => elsewhere,
                Some(elsewhere) => 2.0 * here.max(elsewhere) + 0.001,
                None => 4.0 * here + BUSY_PATIENCE + (loom.now - last_heard),
            };
            if silence > patience + self.peer_lag {
                self.orphans.extend(path.surrender(&loom.wire));
            }
        }
        self.orphans.len() > before
    }
}
