//! The networks that a trace can be replayed on.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// The lengths at which a profile has the time of an exchange: in one packet, in two, and in many.
pub const EXCHANGED_BYTES: [usize; 3] = [1, 2 << 10, 16 << 10];

/// Each host's link, the same in both directions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Link {
    /// One way, from program to program, in seconds.
    pub latency: f64,
    /// In bytes a second.
    pub bandwidth: f64,
    /// How many bytes an idle link lets through at once. Only links that software shapes have any.
    pub burst: f64,
    /// How long a short message keeps its sender's processor, and its receiver's.
    pub overheads: [f64; 2],
    /// How long two messages of each of those lengths take if they cross, and their ends get in each other's way.
    pub exchanges: [f64; 3],
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Network {
    pub link: Link,
    pub ranks_per_host: u32,
    /// The hosts divide evenly into this many islands, and all of an island share one link to the others.
    pub islands: u32,
    pub between: Link,
}

pub struct Preset {
    pub name: &'static str,
    pub link: Link,
    pub source: &'static str,
}

/// What TCP carries of Ethernet's line rate: 1,448 bytes in each frame of 1,538.
const fn ethernet(microseconds: f64, gigabits: f64) -> Link {
    Link::new(microseconds * 1e-6, gigabits * 125e6 * 1448.0 / 1538.0)
}

pub const PRESETS: [Preset; 7] = [
    Preset { name: "fast-ethernet", link: ethernet(70.0, 0.1), source: "IEEE 802.3u's rate; a latency typical of TCP" },
    Preset { name: "gigabit", link: ethernet(45.0, 1.0), source: "IEEE 802.3ab's rate; a latency typical of TCP" },
    Preset { name: "10g", link: ethernet(15.0, 10.0), source: "IEEE 802.3ae's rate; a latency typical of TCP" },
    Preset { name: "25g", link: ethernet(12.0, 25.0), source: "IEEE 802.3by's rate; a latency typical of TCP" },
    Preset { name: "100g", link: ethernet(10.0, 100.0), source: "IEEE 802.3ba's rate; a latency typical of TCP" },
    Preset {
        name: "infiniband",
        link: Link::new(1e-6, 24.5e9),
        source: "the IBTA's rate for 4x HDR, less headers; a latency typical of MPI",
    },
    Preset {
        name: "myrinet",
        link: Link::new(5e-6, 250e6),
        source: "Myricom's own figures for programs on its links of 2 Gbit/s",
    },
];

impl Link {
    pub const IDEAL: Self = Self::new(0.0, f64::INFINITY);

    /// Each end is taken to be busy for a quarter of the latency, and at most for a system call's time.
    pub const fn new(latency: f64, bandwidth: f64) -> Self {
        Self { latency, bandwidth, burst: 0.0, overheads: [(latency / 4.0).min(2.5e-6); 2], exchanges: [0.0; 3] }
    }

    pub fn times(self, factor: f64) -> Self {
        let quicker = |time: f64| time / factor.max(1.0);
        let (overheads, exchanges) = (self.overheads.map(quicker), self.exchanges.map(quicker));
        Self { latency: self.latency / factor, bandwidth: self.bandwidth * factor, overheads, exchanges, ..self }
    }

    /// The least time that two messages take which cross.
    pub fn exchange_time(&self, bytes: f64) -> f64 {
        const PACKET: f64 = 1400.0;
        let ([short, medium, long], [_, from, to]) = (self.exchanges, EXCHANGED_BYTES.map(|bytes| bytes as f64));
        let each_byte = (long - medium).max(0.0) / (to - from);
        // Past the burst, the link's own rate decides.
        if bytes < PACKET {
            short + each_byte * bytes
        } else {
            medium + each_byte * (bytes.min(self.burst.max(to)) - from)
        }
    }

    /// How long a message keeps its sender's processor, and its receiver's. What a longer exchange takes more is their work.
    pub fn overheads_of(&self, bytes: f64) -> [f64; 2] {
        let (more, both) =
            ((self.exchange_time(bytes) - self.exchanges[0]).max(0.0), self.overheads[0] + self.overheads[1]);
        self.overheads.map(|own| if both > 0.0 { own + more * own / both } else { own })
    }

    /// From what `tresse doctor --json` has printed: the median pair of hosts, with all its working routes together.
    pub fn measured(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Route {
            from: String,
            to: String,
            latency_microseconds: Option<f64>,
            megabits_per_second: Option<f64>,
            burst_bytes: Option<f64>,
            overhead_microseconds: Option<[f64; 2]>,
            exchange_microseconds: Option<[f64; 3]>,
        }
        const FOREIGN: &str = "it is not what `tresse doctor --json` prints";
        let profile: serde_json::Value = serde_json::from_slice(json).context(FOREIGN)?;
        let version = profile["version"].as_u64().context(FOREIGN)?;
        ensure!(version == 1, "it has format {version}, but this release reads only format 1; upgrade Tresse");
        let mut pairs = std::collections::BTreeMap::<_, Self>::new();
        for route in Vec::<Route>::deserialize(&profile["routes"]).context(FOREIGN)? {
            let figures = route.latency_microseconds.zip(route.megabits_per_second);
            let Some((latency, rate)) = figures.filter(|(latency, rate)| *latency >= 0.0 && *rate > 0.0) else {
                continue;
            };
            let link = pairs.entry((route.from, route.to)).or_insert(Self::new(f64::MAX, 0.0));
            if latency * 1e-6 < link.latency {
                let measured = route.overhead_microseconds.map(|times| times.map(|time| time.max(0.0) * 1e-6));
                (link.latency, link.overheads) =
                    (latency * 1e-6, measured.unwrap_or(Self::new(latency * 1e-6, 0.0).overheads));
                link.exchanges = route.exchange_microseconds.unwrap_or_default().map(|time| time.max(0.0) * 1e-6);
            }
            link.bandwidth += rate * 125e3;
            link.burst += route.burst_bytes.unwrap_or(0.0).max(0.0);
        }
        let mut links: Vec<Self> = pairs.into_values().collect();
        links.sort_by(|a, b| a.bandwidth.total_cmp(&b.bandwidth));
        links.get(links.len() / 2).copied().context("it has no route that works")
    }
}

impl Network {
    pub fn uniform(link: Link) -> Self {
        Self { link, ranks_per_host: 1, islands: 1, between: link }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_ends_share_what_a_longer_message_costs() {
        let link = Link { overheads: [3.0, 1.0], exchanges: [5.0, 9.0, 13.0], ..Link::new(1.0, 1.0) };
        assert_eq!([0.0, 2048.0, 16384.0].map(|bytes| link.overheads_of(bytes)), [[3.0, 1.0], [6.0, 2.0], [9.0, 3.0]]);
        assert_eq!(Link::IDEAL.overheads_of(16384.0), [0.0; 2]);
    }

    #[test]
    fn a_profile_of_format_1_gives_the_sum_of_its_working_routes() {
        let link = Link::measured(include_bytes!("../tests/profile-1.json")).unwrap();
        assert_eq!(link, Link::new(8e-6, 950.0 * 125e3));
        assert!(Link::measured(br#"{"version": 2}"#).unwrap_err().to_string().contains("upgrade"));
    }
}
