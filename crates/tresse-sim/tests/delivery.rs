//! Whatever the strategy and the network do, each message comes once, whole and in order.
//! `SEED=n cargo test -p tresse-sim --test delivery random` replays one run.

use tresse_braid::{Report, strategy::built_in};
use tresse_sim::workload::{Message, Traffic, random_traffic, survive};
use tresse_sim::{Fabric, Fault, Link, World};

fn survive_all(seeds: std::ops::Range<u64>) {
    let seeds = std::env::var("SEED").map_or(seeds, |seed| seed.parse().map(|seed| seed..seed + 1).unwrap());
    let attempt =
        |seed| std::panic::catch_unwind(|| survive(seed, built_in)).unwrap_or(Err(format!("seed {seed}: a panic")));
    let failures: Vec<String> = seeds.filter_map(|seed| attempt(seed).err()).take(10).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn random_traffic_survives_random_faults() {
    survive_all(0..300);
}

#[test]
#[ignore = "long"]
fn ten_thousand_runs_survive_too() {
    survive_all(300..10_300);
}

#[test]
fn fuzzed_packets_are_refused_and_never_pass_a_buffers_end() {
    let refusals = (0..300).filter(|seed| {
        let (mut traffic, messages) = random_traffic(*seed, built_in);
        traffic.world.schedule(0.0, Fault::Corrupt(if seed % 2 == 0 { 10 } else { 100 }));
        traffic.deliver(&messages).is_err_and(|error| error.contains("makes no sense"))
    });
    assert!(refusals.count() > 100);
}

fn two_rails() -> Traffic {
    Traffic::new(World::new(Fabric::rails(2, &[Link::megabits(800.0), Link::megabits(200.0)]), 1, built_in, 0))
}

const BULK: usize = 8 << 20;

#[test]
fn a_rail_that_dies_costs_under_a_second_and_one_line_and_is_used_again() {
    for fault in [Fault::Cut(0), Fault::Break(0), Fault::Cut(1), Fault::Break(3)] {
        let (mut traffic, messages) = (two_rails(), [Message::new(0, 1, 0, BULK); 40]);
        let start = traffic.world.now();
        traffic.world.schedule(start + 0.2, fault);
        (0..4).for_each(|link| traffic.world.schedule(start + 2.0, Fault::Mend(link)));
        let times = traffic.deliver(&messages).unwrap();
        assert!(times.windows(2).all(|pair| pair[1] - pair[0] < 1.0), "{times:?}");
        assert!(times[39] - times[35] < 4.0 * 1.1 * BULK as f64 / 125e6, "{fault:?}: {times:?}");
        assert!(matches!(traffic.world.reports.borrow()[..], [Report::Note(_)]), "{:?}", traffic.world.reports);
    }
}

#[test]
fn what_a_dead_rail_held_does_not_wait_for_a_busy_one_to_fall_idle() {
    let mut traffic = two_rails();
    traffic.world.schedule(traffic.world.now() + 0.2, Fault::Cut(0));
    let mut times = traffic.deliver(&[Message::new(0, 1, 0, 1 << 20); 40]).unwrap();
    // A program takes them in order. One takes 42 ms on the rail that is left.
    (1..40).for_each(|index| times[index] = times[index].max(times[index - 1]));
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] < 0.06), "{times:?}");
}

/// The program may have unmapped its buffer by then, if only the acknowledgement was lost.
#[test]
fn a_chunk_that_goes_again_is_not_written_from_the_programs_buffer() {
    for fault in [Fault::Cut(0), Fault::Break(0), Fault::Cut(1)] {
        let mut traffic = two_rails();
        traffic.world.engines[0].rail().wire().forbid_second_reads();
        traffic.world.schedule(traffic.world.now() + 0.02, fault);
        traffic.deliver(&[Message::new(0, 1, 0, BULK)]).unwrap();
        assert!(traffic.world.engines[0].rail().counters().resent > 0, "{fault:?}");
    }
}

#[test]
fn with_no_rail_left_the_job_ends_after_the_timeout() {
    let mut traffic = two_rails();
    let start = traffic.world.now();
    (0..2).for_each(|link| traffic.world.schedule(start + 0.01, Fault::Cut(link)));
    let error = traffic.deliver(&[Message::new(0, 1, 0, BULK)]).unwrap_err();
    assert!(error.contains("cannot reach rank") && error.contains("rail 0") && error.contains("rail 1"), "{error}");
    assert!((30.0..31.0).contains(&(traffic.world.now() - start)));
}

#[test]
fn a_rank_that_is_away_for_longer_than_the_timeout_is_not_dead() {
    let mut traffic = two_rails();
    traffic.world.schedule(traffic.world.now() + 0.01, Fault::Pause(1, 50.0));
    assert!(traffic.deliver(&[Message::new(0, 1, 0, BULK)]).unwrap()[0] > 50.0);
    assert_eq!(traffic.world.reports.borrow()[..], []);
}

#[test]
fn a_flood_waits_at_its_sender() {
    let mut traffic = two_rails();
    let late = Message { moments: [0.0, 2.0], ..Message::new(0, 1, 0, 32 << 10) };
    assert!(traffic.deliver(&[late; 1500]).unwrap()[1499] > 2.2, "all had been taken in before the first receive");
}

#[test]
fn a_short_synchronous_message_crosses_the_network_once() {
    let link = Link { delay: 0.005, ..Link::megabits(1e4) };
    let mut traffic = Traffic::new(World::new(Fabric::rails(2, &[link]), 1, built_in, 0));
    traffic.deliver(&[Message::new(0, 1, 0, 8)]).unwrap();
    for len in [0, 8, 3000, 60_000] {
        let plain = Message::new(0, 1, 0, len);
        let [standard, synchronous] =
            [plain, Message { is_synchronous: true, ..plain }].map(|message| traffic.deliver(&[message]).unwrap()[0]);
        assert!(synchronous < 1.1 * standard, "{len} bytes took {synchronous} s, against {standard}");
    }
}
