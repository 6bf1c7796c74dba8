//! Whether an offered message is copied directly, or had better come in frames.

use super::SharedMemory;
use super::distance::Source;
use crate::{Exposed, Peer};
use tresse_layout::{Processor, stalls_kernel_copy};

/// Ranks that share cores and each offer more than this many, longer than this, would fill rings that outgrow the caches.
/// Zen 5 pins small pages so slowly that its rings still win.
const FEW_OFFERS: usize = 2;
const LONGEST_OF_MANY: usize = 256 << 10;
/// From this length on, two far ranks that both have something to read may be quicker to pin small pages than to fill rings.
const SHORTEST_PINNED: usize = 512 << 10;

impl SharedMemory {
    pub(super) fn is_slow_to_copy(&mut self, from: Peer, ends: [Exposed; 2], len: usize, own_offers: usize) -> bool {
        let ([source, target], is_exchange) = (ends, own_offers > 0);
        if from != self.me && stalls_kernel_copy(source.address as usize, target.address as usize) {
            return true;
        }
        if self.is_crowded
            && own_offers > FEW_OFFERS
            && len > LONGEST_OF_MANY
            && Processor::here() != Processor::LateZen
        {
            return false;
        }
        // In an exchange the sender has reading of its own to do. Only its writing would pin the target's pages.
        let pins_small_target = target.has_slow_pages && !is_exchange;
        let may_pin = is_exchange && len >= SHORTEST_PINNED && Processor::here().is_before_zen_5() && !self.is_crowded;
        let Some(incoming) = self.watched_from(from) else { return source.has_slow_pages || pins_small_target };
        let kind = match source {
            Exposed { has_slow_pages: true, .. } if may_pin && incoming.distance.is_surely_far() => Source::SmallPages,
            Exposed { has_slow_pages: true, .. } => return true,
            Exposed { is_cached: true, .. } => Source::Cached,
            _ => Source::Uncached,
        };
        incoming.distance.shuns(incoming.ring.memory().far(), kind, len) || pins_small_target
    }
}
