//! 1,024 ranks on a fat tree of 1 Gbit/s links each send 32 MiB to one other, chosen at random, under each way of
//! using paths. It prints when the last has arrived, in simulated time.

use tresse_braid::strategy::{built_in, named};
use tresse_sim::workload::{Message, Traffic};
use tresse_sim::{Fabric, Link, World};

fn main() -> Result<(), String> {
    let mut order: Vec<usize> = (0..1024).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let messages: Vec<Message> =
        (0..1024).map(|at| Message::new(order[at], order[(at + 1) % 1024], 0, 32 << 20)).collect();
    for strategy in ["default", "even", "single"] {
        let mut traffic =
            Traffic::new(World::new(Fabric::fat_tree(8, Link::megabits(1000.0)), 1, built_in, named(strategy)?));
        traffic.checks_bytes = false;
        let last = traffic.deliver(&messages)?.into_iter().fold(0.0, f64::max);
        println!("{strategy:8} {:6.0} ms", last * 1e3);
    }
    Ok(())
}
