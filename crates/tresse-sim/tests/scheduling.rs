//! What the strategies achieve, in simulated time.

use tresse_braid::Service;
use tresse_braid::strategy::{built_in, named};
use tresse_engine::{Destination, Selector};
use tresse_layout::Buffer;
use tresse_rail::Peer;
use tresse_sim::workload::{CONTEXTS, Message, Traffic};
use tresse_sim::{Fabric, Fault, Link, World};

const MIB: usize = 1 << 20;

fn on(fabric: Fabric, strategy: &str) -> Traffic {
    Traffic::new(World::new(fabric, 1, built_in, named(strategy).unwrap()))
}

fn rails(megabits: &[f64]) -> Fabric {
    Fabric::rails(2, &megabits.iter().copied().map(Link::megabits).collect::<Vec<_>>())
}

/// In Mbit/s, once the paths have been learnt.
fn throughput(traffic: &mut Traffic) -> f64 {
    let times = traffic.deliver(&[Message::new(0, 1, 0, 8 * MIB); 12]).unwrap();
    (32 * MIB) as f64 * 8e-6 / (times[11] - times[7])
}

#[test]
fn a_small_message_overtakes_bulk_data_unless_the_strategy_keeps_the_order() {
    for (strategy, overtakes) in [("default", true), ("priority", true), ("fifo", false), ("aggregate", false)] {
        let small = Message { moments: [0.01, 0.0], ..Message::new(0, 1, 0, 8) };
        let times = on(rails(&[1000.0]), strategy).deliver(&[Message::new(0, 1, 0, MIB + MIB), small]).unwrap();
        assert_eq!(times[1] < 0.013, overtakes, "{strategy}: {times:?}");
    }
}

#[test]
fn a_burst_of_many_communicators_is_merged_unless_the_strategy_does_not_merge() {
    for (strategy, merges) in [("default", true), ("aggregate", true), ("fifo", false), ("priority", false)] {
        let mut traffic = on(rails(&[1000.0]), strategy);
        traffic.deliver(&(0..600).map(|index| Message::new(0, 1, index % 3, 8)).collect::<Vec<_>>()).unwrap();
        let packets = traffic.world.engines[0].rail().counters().packets;
        assert!(if merges { packets < 20 } else { packets >= 600 }, "{strategy}: {packets}");
    }
}

fn far_and_fast() -> Traffic {
    let mut traffic = on(Fabric::rails(2, &[Link { delay: 0.001, ..Link::megabits(1e4) }]), "default");
    throughput(&mut traffic);
    traffic
}

#[test]
fn a_burst_of_some_kibibytes_each_is_merged_too() {
    let mut traffic = far_and_fast();
    let before = traffic.world.engines[0].rail().counters().packets;
    traffic.deliver(&[Message::new(0, 1, 0, 6000); 90]).unwrap();
    // The first 32 go at once.
    assert!(traffic.world.engines[0].rail().counters().packets - before < 47);
}

#[test]
fn a_long_message_that_would_mostly_wait_for_round_trips_goes_unasked() {
    let mut traffic = far_and_fast();
    for (len, crossings) in [(65 << 10, 1), (256 << 10, 1), (257 << 10, 3)] {
        assert_eq!((traffic.deliver(&[Message::new(0, 1, 0, len)]).unwrap()[0] / 0.002) as u32, crossings, "{len}");
    }
    // Here the window fills, so that some wait while others of other communicators follow.
    traffic.deliver(&(0..300).map(|index| Message::new(0, 1, index % 3, 200_000)).collect::<Vec<_>>()).unwrap();
}

#[test]
fn a_long_send_ends_before_it_has_arrived_unless_the_link_is_quicker_than_a_copy() {
    for (megabits, delay, ends_first) in [(1e3, 5e-3, true), (1e3, 20e-6, true), (1e5, 2e-6, false)] {
        let mut traffic = on(Fabric::rails(2, &[Link { delay, ..Link::megabits(megabits) }]), "default");
        throughput(&mut traffic);
        let (world, selector) = (&mut traffic.world, Selector { source: 0, tag: 0 });
        let [_, context] = [0, 1].map(|rank| world.engines[rank].open_context().unwrap());
        let [data, place] = [7, 0].map(|byte| Buffer::from_bytes(&vec![byte; 4 * MIB]).unwrap());
        let operations = [
            world.engines[0].send(Destination { peer: Peer(1), context }, selector, data.clone(), false).unwrap(),
            world.engines[1].receive(context, selector, place.clone()).unwrap(),
        ];
        let mut ends = [0.0; 2];
        let has_ended = |rank: usize, engine: &mut tresse_sim::Engine, now| {
            ends[rank] = now;
            engine.outcome(operations[rank]).is_ok_and(|outcome| outcome.is_some())
        };
        world.run(world.now() + 1.0, has_ended).unwrap();
        assert_eq!(ends[0] < ends[1], ends_first, "{megabits} Mbit/s: {ends:?}");
        assert!(place.to_vec() == data.to_vec());
    }
}

#[test]
fn shares_divide_a_link_whatever_the_sizes_of_messages() {
    for lens in [[MIB, MIB], [16 << 10, 16 << 10], [16 << 10, MIB], [MIB, 1000]] {
        let mut traffic = on(rails(&[1000.0]), "default");
        traffic.set_service(0, 1, 0, Service { share: 3, ..Service::default() });
        let flow =
            |context: usize| vec![Message::new(0, 1, context, lens[context]); [48, 24][context] * MIB / lens[context]];
        let messages = [flow(0), flow(1)].concat();
        let times = traffic.deliver(&messages).unwrap();
        let (ours, theirs) = times.split_at(flow(0).len());
        let (start, end) = (ours[ours.len() / 4 - 1], ours[ours.len() - 1]);
        let other = theirs.iter().filter(|time| (start..end).contains(time)).count() * lens[1];
        assert!((2.7..3.3).contains(&((36 * MIB) as f64 / other as f64)), "{lens:?}: {other}");
    }
}

#[test]
fn a_higher_priority_goes_first_but_starves_nobody() {
    let mut traffic = on(rails(&[1000.0]), "default");
    traffic.set_service(0, 1, 1, Service { priority: 1, ..Service::default() });
    let messages = [Message::new(0, 1, 0, 100 << 10), Message::new(0, 1, 0, 4 * MIB), Message::new(0, 1, 1, 16 * MIB)];
    let times = traffic.deliver(&messages).unwrap();
    assert!(times[0] < times[2] && times[2] < times[1], "{times:?}");
}

#[test]
fn more_communicators_than_seats_take_turns_and_a_higher_priority_passes_them_all() {
    let mut traffic = on(rails(&[1000.0]), "default");
    traffic.set_service(0, 1, 0, Service { priority: 1, ..Service::default() });
    let mut messages: Vec<_> = (2..CONTEXTS).map(|context| Message::new(0, 1, context, MIB / 2)).collect();
    messages.extend([0, 1].map(|context| Message { moments: [0.01, 0.0], ..Message::new(0, 1, context, 8) }));
    let [ref bulk @ .., urgent, ordinary] = traffic.deliver(&messages).unwrap()[..] else { unreachable!() };
    let (first, last) = (bulk.iter().copied().fold(f64::MAX, f64::min), bulk.iter().copied().fold(0.0, f64::max));
    assert!(urgent < 0.013 && ordinary < 0.2 * last, "{urgent} and {ordinary} of {last}");
    assert!(first > 0.5 * last, "the first ended at {first} of {last}");
}

#[test]
fn a_higher_priority_has_most_of_a_link_that_takes_long_chunks() {
    let mut traffic = on(rails(&[40_000.0]), "default");
    throughput(&mut traffic);
    traffic.set_service(0, 1, 1, Service { priority: 1, ..Service::default() });
    let times = traffic.deliver(&[Message::new(0, 1, 0, 48 * MIB), Message::new(0, 1, 1, 48 * MIB)]).unwrap();
    assert!(times[1] < 0.58 * times[0], "{times:?}");
}

#[test]
fn unequal_rails_add_up_and_a_change_is_followed() {
    let mut traffic = on(rails(&[800.0, 200.0]), "default");
    assert!(throughput(&mut traffic) > 950.0);
    traffic.world.schedule(0.0, Fault::Throttle(0, 12.5e6));
    let time = traffic.deliver(&[Message::new(0, 1, 0, 8 * MIB)]).unwrap()[0];
    assert!((8 * MIB) as f64 * 8e-6 / time > 0.9 * 300.0);
    assert!(throughput(&mut on(rails(&[800.0, 200.0]), "single")) < 800.0);
}

#[test]
fn a_slow_rail_makes_no_size_slower() {
    for len in (3..24).step_by(2).map(|power| 1 << power) {
        let time = |megabits: &[f64]| {
            let mut traffic = on(rails(megabits), "default");
            throughput(&mut traffic);
            (0..10)
                .map(|turn| traffic.deliver(&[Message::new(turn % 2, 1 - turn % 2, 0, len)]).unwrap()[0])
                .sum::<f64>()
        };
        for slow in [[1000.0, 10.0], [100.0, 1000.0]] {
            assert!(
                time(&slow) <= 1.03 * time(&[1000.0]),
                "{len} bytes on {slow:?}: {} against {}",
                time(&slow),
                time(&[1000.0])
            );
        }
    }
}

#[test]
fn paths_spread_over_a_fabric_and_round_a_hot_spot() {
    let fabric = || Fabric::hashed(2, &[25.0, 250.0, 250.0, 250.0].map(Link::megabits));
    let [adaptive, even, single] =
        ["default", "even", "single"].map(|strategy| throughput(&mut on(fabric(), strategy)));
    assert!(adaptive > 700.0 && adaptive > even && single < 250.0, "{adaptive} {even} {single}");
}

#[test]
fn only_a_busy_peer_behind_a_fabric_gets_more_paths() {
    let paths_after = |fabric, len| {
        let mut traffic = on(fabric, "default");
        traffic
            .deliver(&[
                Message::new(0, 1, 0, len),
                Message::new(1, 0, 0, 8),
                Message { moments: [0.5; 2], ..Message::new(0, 1, 0, 8) },
            ])
            .unwrap();
        traffic.world.engines[0].rail().path_count(Peer(1))
    };
    let hashed = || Fabric::hashed(2, &[Link::megabits(250.0); 4]);
    assert_eq!(
        [paths_after(hashed(), 100), paths_after(rails(&[800.0, 200.0]), 100), paths_after(rails(&[1000.0]), 32 * MIB)],
        [1; 3]
    );
    assert!(paths_after(hashed(), 32 * MIB) >= 4);
}

#[test]
fn several_ranks_share_a_link_fairly() {
    let mut traffic = on(Fabric::rails(4, &[Link::megabits(800.0), Link::megabits(200.0)]), "default");
    let times = traffic.deliver(&[1, 2, 3].map(|from| Message::new(from, 0, 0, 32 * MIB))).unwrap();
    assert!(times.iter().all(|time| *time > 0.7 * (96 * MIB) as f64 / 125e6), "{times:?}");
}
