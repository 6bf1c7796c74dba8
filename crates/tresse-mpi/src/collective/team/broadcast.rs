//! A long broadcast over its root's stage.
//!
//! Against the standard, programs give readers more or less room than the root fills. So the root's length decides between
//! a stage and messages, and a reader that has expected the one also watches for the other.

use super::{Awaited, Team};
use crate::collective::call::COLLECTIVE_LANE;
use crate::{ANY, Comm, Result, Selector};
use tresse_layout::Buffer;
use tresse_rail::shm::STAGE_CAPACITY;

/// Readers with cores of their own cannot start before the first round is written.
const SHORT_ROUND: usize = 64 << 10;

/// What marks the notices of the broadcast with this tag.
fn label(tag: u32) -> u32 {
    tag + 1
}

impl Team {
    /// Whether the root's next step is that broadcast, once it has taken one.
    #[inline]
    fn has_staged(&self, root: usize, tag: u32) -> Option<bool> {
        let step = self.step.get() + 1;
        self.members[root].1.notice(step).read_label(step).map(|found| found == label(tag))
    }

    /// Waits to see which way the root takes.
    pub(super) fn is_staged_by(&self, comm: &Comm, root: usize) -> bool {
        let (context, tag) = (comm.context().lane(COLLECTIVE_LANE), comm.next_collective_tag());
        let has_message = || self.mpi.engine().probe(context, Selector { source: ANY, tag }).is_some();
        self.mpi.wait_until(|| self.has_staged(root, tag).or_else(|| has_message().then_some(false)))
    }

    /// Waits until a broadcast's messages are `ready`. `None` if its root has staged it instead.
    #[inline]
    pub fn wait_unless_staged<T>(&self, root: usize, tag: u32, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
        let is_staged = || !self.stages.is_empty() && self.has_staged(root, tag) == Some(true);
        self.mpi.wait_until(|| ready().map(Some).or_else(|| is_staged().then_some(None)))
    }

    pub fn broadcast(&self, data: &Buffer, root: usize, tag: u32) -> Result<()> {
        let round = if self.is_crowded { STAGE_CAPACITY } else { SHORT_ROUND };
        let (mut start, mut len, mut result) = (0, data.len(), Ok(()));
        while start < len {
            self.begin_step();
            if self.rank == root {
                self.stage(root).copy_from(&data.part(start, round));
            }
            self.announce_as(label(tag), len, Awaited::Any);
            if self.rank != root {
                (result, len) = (self.fetch(root, (0, round), data, start), self.announced(root));
            }
            self.is_ahead.set(true);
            start += round;
        }
        result
    }
}
