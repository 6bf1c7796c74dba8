//! A long broadcast between hosts. Each passes a segment on while it receives the next, so all links work at once.

use super::Call;
use crate::Result;
use tresse_layout::Buffer;

/// A shorter segment spends more of its time on being a message than on the link.
const SHORTEST_SEGMENT: usize = 32 << 10;
const LONGEST_SEGMENT: usize = 256 << 10;
/// So many are under way at a time, which fills even a link between distant clusters.
const SEGMENTS_IN_A_ROUND: usize = 256;

/// The length of a segment, and to how many each rank passes it. In a chain each link carries the data once, and in a
/// binary tree twice, but a chain takes longer to fill.
fn shape(len: usize, ranks: usize) -> (usize, usize) {
    let segment = (len / (4 * ranks)).clamp(SHORTEST_SEGMENT, LONGEST_SEGMENT).next_multiple_of(4096);
    (segment, if (ranks - 2) * segment <= len { 1 } else { 2 })
}

impl Call {
    pub(super) fn is_worth_relaying(&self, len: usize) -> bool {
        self.size() > 2 && len > 2 * SHORTEST_SEGMENT && !self.shares_memory()
    }

    pub(super) async fn relay(&self, data: &Buffer, root: u32) -> Result<()> {
        let size = self.size() as usize;
        let ((segment, fan_out), place) = (shape(data.len(), size), (self.rank as usize + size - root as usize) % size);
        let rank_at = |place: usize| ((root as usize + place) % size) as u32;
        let parent = place.checked_sub(1).map(|before| rank_at(before / fan_out));
        let children = (place * fan_out + 1..size).take(fan_out).map(rank_at);
        for round in (0..data.len()).step_by(segment * SEGMENTS_IN_A_ROUND) {
            let mut arrivals = Vec::new();
            for start in (round..data.len()).step_by(segment).take(SEGMENTS_IN_A_ROUND) {
                let (part, mut arrival) = (data.slice(start, segment.min(data.len() - start)), self.batch());
                parent.map(|parent| arrival.receive(parent, part.clone())).transpose()?;
                arrivals.push((part, arrival));
            }
            let mut sends = self.batch();
            for (part, arrival) in arrivals {
                arrival.finish().await?;
                children.clone().try_for_each(|child| sends.send(child, &part))?;
            }
            sends.finish().await?;
        }
        Ok(())
    }
}
