use super::{Packet, Strategy};

/// One message for each packet, in the order in which they were sent.
pub struct Fifo;

impl Strategy for Fifo {
    fn name(&self) -> &'static str {
        "fifo"
    }

    fn compose(&mut self, packet: &mut Packet) {
        if let Some(oldest) = packet.queues().min_by_key(|queue| queue.arrival) {
            packet.take(oldest);
        }
    }

    fn merges(&self) -> bool {
        false
    }
}
