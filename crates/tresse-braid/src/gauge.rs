//! Learns a path's speed from its own traffic, and from that how much it should be given.

use crate::packet::LONGEST_CHUNK;
use tresse_rail::wire::Seconds;

/// How long a measure of the rate counts, in time that the path is busy.
const MEMORY: Seconds = 0.005;
/// How much data is queued in the network beyond what fills it: what a small message may have to wait for.
const DEPTH: Seconds = 0.0012;
/// While bulk data flows both ways, acknowledgements come in bunches, which a window must bridge.
const TWO_WAY_DEPTH: Seconds = 0.004;
const CHUNK_TIME: Seconds = 0.0004;
pub(crate) const SHORTEST_CHUNK: usize = 8 << 10;
const WIDEST_WINDOW: usize = 64 << 20;
/// Taken for a path that has not been measured: 1 Gbit/s, and a round trip of a local network.
pub(crate) const FIRST_RATE: f64 = 125e6;
const FIRST_ROUND_TRIP: Seconds = 100e-6;

pub(crate) struct Gauge {
    bytes: f64,
    time: Seconds,
    /// The shortest that was seen.
    round_trip: Option<Seconds>,
    /// Bounds the window by what the path has carried, since a shaped link lets a first burst through at any speed.
    trust: usize,
}

impl Gauge {
    pub fn new(rate: f64, trust: usize) -> Self {
        let time = MEMORY / 50.0;
        Self { bytes: rate * time, time, round_trip: None, trust }
    }

    /// In bytes a second.
    pub fn rate(&self) -> f64 {
        self.bytes / self.time
    }

    pub fn round_trip(&self) -> Seconds {
        self.round_trip.unwrap_or(FIRST_ROUND_TRIP)
    }

    pub fn measured_round_trip(&self) -> Option<Seconds> {
        self.round_trip
    }

    pub fn note_round_trip(&mut self, time: Seconds) {
        self.round_trip = Some(self.round_trip.map_or(time, |shortest| shortest.min(time)));
    }

    pub fn note_delivery(&mut self, bytes: usize, time: Seconds) {
        self.trust = WIDEST_WINDOW.min(self.trust + bytes / 3);
        // One long pause must not outweigh all that follows it.
        let weight = (MEMORY / time).min(1.0);
        let kept = MEMORY / (MEMORY + time * weight);
        self.bytes = self.bytes * kept + bytes as f64 * weight;
        self.time = self.time * kept + time * weight;
    }

    /// How many bytes may be unacknowledged, if the two ends poll up to `lag` late.
    pub fn window(&self, lag: Seconds) -> usize {
        let wanted = self.rate() * (1.5 * self.round_trip() + DEPTH + lag);
        (wanted as usize).min(self.trust).max(2 * SHORTEST_CHUNK)
    }

    pub fn two_way_window(&self) -> usize {
        self.window(TWO_WAY_DEPTH)
    }

    /// Ranks that are late for want of a core measure a low rate, and shorter chunks would only take more of their time.
    /// A small message waits out that `lag` anyway.
    pub fn chunk(&self, lag: Seconds) -> usize {
        let wanted = (self.rate() * (CHUNK_TIME + lag / 2.0)) as usize;
        wanted.min(self.trust / 2).clamp(SHORTEST_CHUNK, LONGEST_CHUNK) / 4096 * 4096
    }
}

/// How late polls have lately been while data flowed. Windows grow by it, so that a rank which shares its core still
/// fills the network.
#[derive(Default)]
pub(crate) struct Lag {
    worst: Seconds,
    last_data: Seconds,
}

impl Lag {
    const MOST: Seconds = 0.012;
    const MEMORY: Seconds = 0.01;

    pub fn get(&self) -> Seconds {
        self.worst
    }

    /// A poll that came `absence` after the last one has found bulk data, or its acknowledgement.
    pub fn note(&mut self, now: Seconds, absence: Seconds) {
        let gap = now - std::mem::replace(&mut self.last_data, now);
        self.worst *= Self::MEMORY / (Self::MEMORY + gap);
        if gap < 2.0 * Self::MOST {
            self.worst = self.worst.max(absence.min(Self::MOST));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_low_rate_shortens_chunks_only_while_polls_are_prompt() {
        let gauge = Gauge::new(30e6, WIDEST_WINDOW);
        assert_eq!([0.0, 0.004].map(|lag| gauge.chunk(lag)), [SHORTEST_CHUNK, 68 << 10]);
    }
}
