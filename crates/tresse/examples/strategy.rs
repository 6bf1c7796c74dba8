//! A strategy of the program's own, which sends the shortest thing first. It has work only between hosts, or with
//! `tresse run --rails tcp`.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tresse::strategy::{Packet, Strategy};

static COMPOSED: AtomicU64 = AtomicU64::new(0);

struct ShortestFirst;

impl Strategy for ShortestFirst {
    fn name(&self) -> &'static str {
        "shortest"
    }

    fn compose(&mut self, packet: &mut Packet) {
        while let Some(shortest) = packet.queues().min_by_key(|queue| queue.len) {
            if !packet.take(shortest) {
                break;
            }
        }
        COMPOSED.fetch_add(u64::from(!packet.is_empty()), Relaxed);
    }
}

fn main() -> tresse::Result<()> {
    let world = tresse::init_with_strategy(ShortestFirst)?;
    let (next, flows) = ((world.rank() + 1) % world.size(), [world.duplicate()?, world.duplicate()?]);
    let sends = (0..20).map(|power| flows[power % 2].start_send(vec![power as u8; 1 << power], next, 0));
    let sends = sends.collect::<tresse::Result<Vec<_>>>()?;
    for power in 0..20 {
        assert_eq!(flows[power % 2].receive_vec::<u8>(None, 0)?.0, vec![power as u8; 1 << power]);
    }
    sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
    if world.rank() == 0 {
        println!("the strategy composed {} packets", COMPOSED.load(Relaxed));
    }
    Ok(())
}
