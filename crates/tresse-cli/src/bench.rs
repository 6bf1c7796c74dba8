//! `tresse bench`: the latency and the bandwidth of whatever joins two hosts, as a program gets them.

use anyhow::Result;
use std::ffi::OsString;
use std::time::Instant;
use tresse::Communicator;
use tresse_analysis::units::{rate, size, time};

const LONGEST: usize = 16 << 20;
const SECONDS_EACH: f64 = 0.3;

pub fn bench(arguments: &[OsString]) -> Result<u8> {
    crate::run::run_on_each_host(arguments, &["bench-rank"])
}

/// The seconds one way, over that many rounds.
fn ping_pong(pair: &Communicator, ball: &mut [u8], rounds: usize) -> Result<f64> {
    let (other, start) = (1 - pair.rank(), Instant::now());
    for turn in 0..2 * rounds {
        if turn % 2 == pair.rank() { pair.send(ball, other, 0) } else { pair.receive(ball, other, 0).map(drop) }?;
    }
    let mut seconds = [start.elapsed().as_secs_f64() / (2 * rounds) as f64];
    pair.broadcast(&mut seconds, 0).map(|()| Ok(seconds[0]))?
}

/// The first two ranks play, and any others only forward.
pub fn play() -> Result<u8> {
    let world = tresse::init()?;
    let pair = world.split(u16::from(world.rank() > 1), 0)?;
    let say = |line: String| if world.rank() == 0 { crate::print(&line) } else { Ok(0) };
    say(format!("{:>9} {:>10} {:>13}", "message", "one way", "bandwidth"))?;
    let pattern = |len: usize| (0..len).map(|at| (at % 251) as u8);
    for len in std::iter::successors(Some(8), |len| Some(len * 8)).take_while(|len| *len <= LONGEST && world.rank() < 2)
    {
        let mut ball: Vec<u8> = if world.rank() == 0 { pattern(len).collect() } else { vec![0; len] };
        // The first rounds open connections and measure the rails.
        let first = ping_pong(&pair, &mut ball, 2).and_then(|_| ping_pong(&pair, &mut ball, 2))?;
        let seconds = ping_pong(&pair, &mut ball, ((SECONDS_EACH / 2.0 / first) as usize).max(2))?;
        anyhow::ensure!(ball.into_iter().eq(pattern(len)), "a message of {len} bytes has arrived changed");
        say(format!("{:>9} {:>10} {:>13}", size(len as u64), time(seconds), rate(len as f64 / seconds)))?;
    }
    Ok(world.barrier().map(|()| 0)?)
}
