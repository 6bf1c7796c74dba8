use super::{Packet, Queue, SMALL, Strategy};

/// How far ahead of its share a communicator may get by sending small messages.
const SMALL_LEAD: f64 = (2 << 20) as f64;
/// How many messages of one queue are merged before the choice is made again.
const RUN: usize = 32;

/// The default: priorities first, then small messages, then shares; and as many messages as fit in each packet.
pub struct Balanced;

pub(super) fn most_deserving(queues: impl Iterator<Item = Queue>) -> Option<Queue> {
    let lead = |queue: &Queue| if queue.len <= SMALL && !queue.is_bulk { SMALL_LEAD } else { 0.0 };
    queues.min_by(|a, b| {
        let by_share = || (a.served - lead(a)).total_cmp(&(b.served - lead(b)));
        b.service.priority.cmp(&a.service.priority).then_with(by_share).then(a.is_bulk.cmp(&b.is_bulk))
    })
}

impl Strategy for Balanced {
    fn name(&self) -> &'static str {
        "default"
    }

    fn compose(&mut self, packet: &mut Packet) {
        while let Some(first) = most_deserving(packet.queues())
            && packet.take(first)
        {
            let mut run = if first.len <= SMALL { 1..RUN } else { 0..0 };
            while run.next().is_some() && packet.take(first) {}
        }
    }
}
