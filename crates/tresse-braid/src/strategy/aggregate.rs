use super::{Packet, Strategy};

/// As many messages as fit in each packet, in the order in which they were sent.
pub struct Aggregate;

impl Strategy for Aggregate {
    fn name(&self) -> &'static str {
        "aggregate"
    }

    fn compose(&mut self, packet: &mut Packet) {
        while let Some(oldest) = packet.queues().min_by_key(|queue| queue.arrival)
            && packet.take(oldest)
        {}
    }
}
