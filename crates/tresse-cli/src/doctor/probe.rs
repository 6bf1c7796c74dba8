//! Measures routes with bare connections. The far end answers each byte that is not zero, with a message of the length that
//! it numbers in `EXCHANGED_BYTES`, from 1.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use std::{io, sync::Arc, thread};
use tresse_analysis::network::EXCHANGED_BYTES;
use tresse_layout::Buffer;
use tresse_rail::Peer;
use tresse_rail::wire::{Event, PathId, Purpose, Wire};
use tresse_tcp::{Directory, Tcp, Watch};

const PATIENCE: Duration = Duration::from_secs(2);
const LATENCY_TIME: Duration = Duration::from_millis(30);
const BANDWIDTH_TIME: Duration = Duration::from_millis(200);
/// Bandwidth is measured in blocks that each end in a question, with a bounded number unanswered.
const BLOCK: usize = 64 << 10;
const QUEUE_TIME: f64 = 0.004;
const BURST_BLOCK: usize = 384 << 10;
const BURST_TRIES: usize = 3;
/// So few in a row that a shaped link lets them all through at once.
const EXCHANGES: usize = 5;
/// How long a rank keeps its core after it last had something to do.
const SPIN: Duration = Duration::from_millis(2);

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub from: String,
    pub to: String,
    pub rail: String,
    pub route: String,
    /// The name of the far host's interface, unless the route goes through gateways.
    pub interface: Option<String>,
    pub is_detour: bool,
    /// One way.
    pub latency_microseconds: Option<f64>,
    pub megabits_per_second: Option<f64>,
    /// What an idle route lets through ahead of that rate, as links that software shapes do.
    pub burst_bytes: Option<f64>,
    /// How long a short message keeps the processor that sends it, and the one that receives it.
    pub overhead_microseconds: Option<[f64; 2]>,
    /// How long it takes the two ends to send each other a message at the same moment, for each of `EXCHANGED_BYTES`.
    pub exchange_microseconds: Option<[f64; 3]>,
    pub error: Option<String>,
}

pub struct Prober {
    wire: Tcp,
    watch: Watch,
    directory: Arc<Directory>,
    me: u32,
    bytes: Vec<u8>,
    /// The path being measured: whether it is open, and how many answers have come.
    own: Option<(PathId, io::Result<bool>, usize)>,
    last_busy: Instant,
    /// How long the last step took.
    step_time: Duration,
}

impl Prober {
    pub fn new(wire: Tcp, directory: Arc<Directory>, me: u32) -> io::Result<Self> {
        Ok(Self {
            watch: wire.watch()?,
            wire,
            directory,
            me,
            bytes: vec![0; 1 << 20],
            own: None,
            last_busy: Instant::now(),
            step_time: Duration::ZERO,
        })
    }

    fn step(&mut self) {
        let (mut events, start) = (Vec::new(), Instant::now());
        self.wire.poll(self.wire.now(), &mut events);
        for event in events {
            match (event, &mut self.own) {
                (Event::Opened(path), Some((own, state, _))) if path == *own => *state = Ok(true),
                (Event::Failed(path, cause), Some((own, state, _))) if path == *own => *state = Err(cause),
                (Event::Readable(path), own) => match (self.wire.read(path, &mut self.bytes), own) {
                    (Ok(0), _) => continue,
                    (Ok(len), Some((own, _, answers))) if path == *own => *answers += len,
                    (Err(cause), Some((own, state, _))) if path == *own => *state = Err(cause),
                    (Ok(len), _) => {
                        let questions = self.bytes[..len]
                            .chunks(64)
                            .filter(|line| line.iter().fold(0, |all, byte| all | byte) != 0);
                        for len in questions
                            .flatten()
                            .filter_map(|byte| EXCHANGED_BYTES.get(usize::from(*byte).checked_sub(1)?))
                        {
                            let _ = self.wire.write(path, &self.bytes[..*len], &Buffer::EMPTY);
                        }
                    }
                    (Err(_), _) => self.wire.close(path),
                },
                _ => {}
            }
            self.last_busy = Instant::now();
        }
        self.step_time = start.elapsed();
        if self.last_busy.elapsed() > SPIN {
            self.wire.prepare_for_sleep();
            let _ =
                poll(&mut [PollFd::new(&self.watch.arrivals, PollFlags::IN)], Timespec::try_from(SPIN).ok().as_ref());
        } else {
            thread::yield_now();
        }
    }

    /// Answers other hosts until `work` is done.
    pub fn serve_while<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let worker = scope.spawn(work);
            while !worker.is_finished() {
                self.step();
            }
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Waits until the path is open and has brought `wanted` answers in all, and returns how many it has.
    fn wait_for(&mut self, wanted: usize) -> io::Result<usize> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            match &mut self.own {
                Some((_, Ok(true), answers)) if *answers >= wanted => return Ok(*answers),
                Some((_, state @ Err(_), _)) => return std::mem::replace(state, Ok(false)).map(|_| 0),
                _ => self.step(),
            }
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "no answer"))
    }

    fn send(&mut self, path: PathId, mut bytes: &[u8]) -> io::Result<()> {
        let start = Instant::now();
        while !bytes.is_empty() {
            bytes = &bytes[self.wire.write(path, bytes, &Buffer::EMPTY)?..];
            // A fabric has room again only after a poll.
            (!bytes.is_empty()).then(|| self.step());
            if start.elapsed() > PATIENCE {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "large packets get no answer; do the MTUs agree?"));
            }
        }
        Ok(())
    }

    /// How many bytes of a block go by sooner than the rate allows, after a rest.
    fn burst(&mut self, path: PathId, round_trip: f64, rate: f64) -> io::Result<f64> {
        let (answers, block) = (self.wait_for(0)?, [&vec![0; BURST_BLOCK - 1][..], &[1]].concat());
        let (rest, mut most) = (Duration::from_secs_f64(BURST_BLOCK as f64 / rate), 0.0_f64);
        for tried in (0..BURST_TRIES).filter(|_| rest < BANDWIDTH_TIME / 2) {
            let rested = self.wait_for(answers + tried).map(|_| Instant::now())?;
            while rested.elapsed() < rest {
                self.step();
            }
            let start = Instant::now();
            self.send(path, &block).and_then(|()| self.wait_for(answers + tried + 1))?;
            most = most.max(BURST_BLOCK as f64 - rate * (start.elapsed().as_secs_f64() - round_trip));
        }
        Ok(most)
    }

    /// The seconds of an exchange on an idle route. With two questions under way, the ends send at the same moments.
    fn exchange(&mut self, path: PathId, kind: usize, rate: f64) -> io::Result<f64> {
        let len = EXCHANGED_BYTES[kind];
        let question = [&vec![0; len - 1][..], &[kind as u8 + 1]].concat();
        let (rest, mut times, first) = (2.0 * (EXCHANGES * (len + 100)) as f64 / rate, Vec::new(), Instant::now());
        while times.len() < 3 || first.elapsed() < LATENCY_TIME {
            let (before, rested) = (self.wait_for(0)?, Instant::now());
            while rested.elapsed().as_secs_f64() < rest {
                self.step();
            }
            let start = Instant::now();
            for asked in 0..EXCHANGES {
                self.send(path, &question).and_then(|()| self.wait_for(before + asked * len))?;
            }
            times.push(self.wait_for(before + EXCHANGES * len).map(|_| start.elapsed())?);
        }
        times.sort();
        Ok(times[times.len() / 2].as_secs_f64() / EXCHANGES as f64)
    }

    /// The seconds of a round trip, of its send and of its receive. No answer may be owed.
    fn round_trip(&mut self, path: PathId) -> io::Result<[f64; 3]> {
        let (before, mut times, start) = (self.wait_for(0)?, Vec::new(), Instant::now());
        while times.len() < 3 || start.elapsed() < LATENCY_TIME {
            let asked = Instant::now();
            let sending = self.send(path, &[1]).map(|()| asked.elapsed())?;
            self.wait_for(before + times.len() + 1)?;
            times.push([asked.elapsed(), sending, self.step_time]);
        }
        let middle = times.len() / 2;
        Ok([0, 1, 2].map(|part| times.select_nth_unstable_by_key(middle, |it| it[part]).1[part].as_secs_f64()))
    }

    /// In bytes a second.
    fn rate(&mut self, path: PathId, round_trip: f64) -> io::Result<f64> {
        let (before, block) = (self.wait_for(0)?, [&[0; BLOCK - 1][..], &[1]].concat());
        let (start, mut sent, mut answered, mut halfway) = (Instant::now(), 0, 0, None);
        while start.elapsed() < BANDWIDTH_TIME || halfway.is_none_or(|(_, then)| answered < then + 2) {
            self.send(path, &block)?;
            sent += 1;
            let window = 2
                + (answered as f64 / start.elapsed().as_secs_f64().max(0.01) * (QUEUE_TIME + 2.0 * round_trip))
                    as usize;
            answered = self.wait_for(before + sent - window.min(sent))? - before;
            halfway =
                halfway.or((start.elapsed() > BANDWIDTH_TIME / 4 && answered > 0).then(|| (Instant::now(), answered)));
        }
        // The start is left out, since a shaped link lets a burst through.
        let (since, then) = halfway.unwrap_or((start, 0));
        let rate = ((answered - then) * BLOCK) as f64 / since.elapsed().as_secs_f64();
        self.wait_for(before + sent).map(|_| rate)
    }

    /// Seconds one way, bytes a second, the bytes of a burst, and the seconds of a send, a receive and the exchanges.
    fn time(&mut self, path: PathId) -> io::Result<[f64; 8]> {
        // Another process may have the core for all of one measure, as when a script has just started.
        let quicker = |one: [f64; 3], other: [f64; 3]| if one[0] < other[0] { one } else { other };
        let first = self.round_trip(path)?;
        let rate = self.rate(path, first[0])?;
        let second = quicker(first, self.round_trip(path)?);
        let burst = self.burst(path, second[0], rate)?;
        let [short, medium, long] = [0, 1, 2].map(|kind| self.exchange(path, kind, rate));
        let [round_trip, sending, receiving] = quicker(second, self.round_trip(path)?);
        Ok([round_trip / 2.0, rate, burst, sending, receiving, short?, medium?, long?])
    }

    pub fn measure(&mut self, to: u32) -> Vec<Finding> {
        let [from, far] = [self.me, to].map(|rank| self.directory.host_name(rank as usize).to_owned());
        let blank = |route: String, is_detour: bool| Finding {
            from: from.clone(),
            to: far.clone(),
            rail: route.split(' ').next().and_then(|name| name.split_once(':')).map_or("tcp", |(kind, _)| kind).into(),
            interface: route.split(' ').next().filter(|_| !is_detour).map(Into::into),
            route,
            is_detour,
            latency_microseconds: None,
            megabits_per_second: None,
            burst_bytes: None,
            overhead_microseconds: None,
            exchange_microseconds: None,
            error: None,
        };
        let mut findings = Vec::new();
        for (index, route) in self.wire.routes(Peer(to)).into_iter().enumerate() {
            let (path, mut finding) =
                (self.wire.dial(Peer(to), index, Purpose::Extra), blank(route.name, route.is_detour));
            self.own = Some((path, Ok(false), 0));
            match self.time(path) {
                Ok([latency, rate, burst, sending, receiving, exchanges @ ..]) => {
                    finding.exchange_microseconds = Some(exchanges.map(|time| time * 1e6));
                    finding.overhead_microseconds = Some([sending * 1e6, receiving * 1e6]);
                    finding.burst_bytes = Some(burst.round());
                    (finding.latency_microseconds, finding.megabits_per_second) =
                        (Some(latency * 1e6), Some(rate * 8e-6))
                }
                Err(cause) => finding.error = Some(cause.to_string()),
            }
            self.wire.close(path);
            findings.push(finding);
        }
        if findings.is_empty() {
            findings.push(Finding {
                error: Some("it has no address of its own".into()),
                interface: None,
                ..blank("none".into(), false)
            });
        }
        findings
    }
}
