use super::{Packet, Strategy};

/// One message for each packet, in the default strategy's order.
pub struct Priority;

impl Strategy for Priority {
    fn name(&self) -> &'static str {
        "priority"
    }

    fn compose(&mut self, packet: &mut Packet) {
        if let Some(first) = super::balanced::most_deserving(packet.queues()) {
            packet.take(first);
        }
    }

    fn merges(&self) -> bool {
        false
    }
}
