//! Dividing bulk data between paths.

use super::{Balanced, Packet, Spreading, Strategy};
use crate::gauge::SHORTEST_CHUNK;
use crate::path::Path;
use tresse_rail::wire::Seconds;

/// What one path can finish within this time is not worth splitting.
pub(crate) const NOT_WORTH_SPLITTING: Seconds = 100e-6;

/// A path as it has been measured.
#[derive(Clone, Copy, Debug)]
pub struct PathView {
    pub(crate) index: usize,
    /// In bytes a second.
    pub rate: f64,
    /// One way, when it is empty.
    pub latency: Seconds,
    /// The bytes that are on their way.
    pub queued: usize,
    /// How many chunks it has been given.
    pub given: u64,
    /// A length that keeps it for a fraction of a millisecond.
    pub chunk: usize,
    pub has_room: bool,
}

/// The next chunk: an index into the paths, and the most that it is to carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stripe {
    pub path: usize,
    pub len: usize,
}

impl PathView {
    pub(crate) fn of(index: usize, path: &Path, window: usize, lag: Seconds, now: Seconds) -> Self {
        Self {
            index,
            rate: path.present_rate(now),
            latency: path.gauge.round_trip() / 2.0,
            queued: path.queued(),
            given: path.chunks_given,
            chunk: path.gauge.chunk(lag),
            has_room: path.is_writable() && path.queued() < window,
        }
    }

    /// When `len` more bytes would have arrived.
    pub fn time_for(&self, len: usize) -> Seconds {
        self.latency + (self.queued + len) as f64 / self.rate
    }
}

/// Each path takes chunks as it has room, unless it would then finish after the others had carried all the rest.
pub fn adaptive_stripe(paths: &[PathView], waiting: usize) -> Option<Stripe> {
    let soonest =
        |len: usize| (0..paths.len()).min_by(|a, b| paths[*a].time_for(len).total_cmp(&paths[*b].time_for(len)));
    let alone = soonest(waiting)?;
    if paths.len() == 1 || paths[alone].time_for(waiting) < NOT_WORTH_SPLITTING {
        return paths[alone].has_room.then_some(Stripe { path: alone, len: paths[alone].chunk });
    }
    let ahead: f64 = paths.iter().map(|path| path.time_for(0) * path.rate).sum();
    let end = (waiting as f64 + ahead) / paths.iter().map(|path| path.rate).sum::<f64>();
    let least = waiting.min(SHORTEST_CHUNK);
    let first = soonest(least)?;
    let share = |path: &PathView| ((end - path.time_for(0)) * path.rate) as usize;
    let willing =
        paths.iter().enumerate().filter(|(index, path)| path.has_room && (*index == first || share(path) >= least));
    let (path, view) = willing.max_by_key(|(_, path)| share(path))?;
    Some(Stripe { path, len: share(view).clamp(SHORTEST_CHUNK, view.chunk) })
}

/// The default strategy, but every path carries the same number of bytes. It is there for comparison.
pub struct EvenStriping;

impl Strategy for EvenStriping {
    fn name(&self) -> &'static str {
        "even"
    }

    fn compose(&mut self, packet: &mut Packet) {
        Balanced.compose(packet);
    }

    fn stripe(&self, paths: &[PathView], _: usize) -> Option<Stripe> {
        const LEN: usize = 32 << 10;
        let turn = paths.iter().map(|path| path.given).sum::<u64>() as usize % paths.len().max(1);
        paths.get(turn)?.has_room.then_some(Stripe { path: turn, len: LEN })
    }

    fn spreading(&self) -> Spreading {
        Spreading::Fixed
    }
}

/// The default strategy on one path, as other libraries run. It is there for comparison.
pub struct SinglePath;

impl Strategy for SinglePath {
    fn name(&self) -> &'static str {
        "single"
    }

    fn compose(&mut self, packet: &mut Packet) {
        Balanced.compose(packet);
    }

    fn stripe(&self, paths: &[PathView], waiting: usize) -> Option<Stripe> {
        adaptive_stripe(paths.get(..1)?, waiting)
    }

    fn spreading(&self) -> Spreading {
        Spreading::None
    }
}
