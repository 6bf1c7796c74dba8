//! Collectives with a root: trees for broadcast and reduce, straight lines for gather and scatter.

use super::flat::FEW_RANKS;
use super::reduction::{packed, room_for};
use super::{Call, Pieces, Reduction, Root};
use crate::Result;
use smallvec::SmallVec;
use tresse_engine::EAGER_LIMIT;
use tresse_layout::Buffer;

/// Below this, slicing a reduce costs more in messages than it saves in arithmetic.
const SHORTEST_SLICED: usize = 128 << 10;

/// A tree over ranges of ranks, so that it keeps their order. A range is led by the root if that is in it, and
/// otherwise by its first rank.
struct Tree {
    /// For each level that this rank leads, from the leaves up: the leaders of its parts, this rank among them.
    levels: SmallVec<[SmallVec<[u32; 8]>; 2]>,
    parent: Option<u32>,
}

impl Tree {
    fn new(call: &Call, root: u32, len: usize) -> Self {
        // Small messages cost their sender little, so a wide tree is quickest.
        let radix = if len <= EAGER_LIMIT / 4 { FEW_RANKS as u32 } else { 2 };
        let leader = |start: u32, span: u32| if (start..start + span).contains(&root) { root } else { start };
        let (mut levels, mut span) = (SmallVec::new(), 1);
        while span < call.size() {
            let start = call.rank - call.rank % (span * radix);
            let parent = leader(start, span * radix);
            if parent != call.rank {
                return Self { levels, parent: Some(parent) };
            }
            levels.push(
                (start..call.size().min(start + span * radix))
                    .step_by(span as usize)
                    .map(|part| leader(part, span))
                    .collect(),
            );
            span *= radix;
        }
        Self { levels, parent: None }
    }
}

impl Call {
    pub async fn broadcast(&self, data: &Buffer, root: u32) -> Result<()> {
        if let Some(levels) = self.levels(root) {
            return Box::pin(levels.broadcast(data)).await;
        }
        if self.is_worth_relaying(data.len()) {
            return Box::pin(self.relay(data, root)).await;
        }
        let tree = Tree::new(self, root, data.len());
        if let Some(parent) = tree.parent {
            self.receive(parent, data).await?;
        }
        let mut batch = self.batch();
        for child in tree.levels.iter().rev().flatten().filter(|child| **child != self.rank) {
            batch.send(*child, data)?;
        }
        batch.finish().await
    }

    /// `receive` is used at the root only.
    pub(super) async fn reduce(&self, send: &Buffer, receive: &Buffer, reduction: &Reduction, root: u32) -> Result<()> {
        if let Some(levels) = self.levels_for(reduction, root) {
            return Box::pin(levels.reduce(send, receive, reduction)).await;
        }
        let (mut partial, len) = (packed(send)?, send.len());
        let result = if self.rank == root { room_for(receive)? } else { Buffer::EMPTY };
        // Between two ranks, slices move half as much again. They pay only if the root would have to copy and then reduce.
        let has_use_for_slices =
            || self.size() > 2 || (self.shares_memory() && reduction.kernel_for_frames().is_none());
        if len > SHORTEST_SLICED && self.is_worth_slicing(len, reduction) && has_use_for_slices() {
            Box::pin(self.reduce_in_slices(&partial, &result, reduction, Some(root))).await?;
            partial = result;
        } else {
            let tree = Tree::new(self, root, len);
            for (level, parts) in tree.levels.iter().enumerate() {
                let out = (tree.parent.is_none() && level + 1 == tree.levels.len()).then_some(&result);
                partial = self.reduce_operands(parts.iter().copied(), &partial, out, reduction, self.batch()).await?;
            }
            if let Some(parent) = tree.parent.filter(|_| len > 0) {
                self.send(parent, &partial).await?;
            }
        }
        if self.rank == root {
            receive.copy_from(&partial);
        }
        Ok(())
    }

    pub(super) async fn gather(&self, send: Option<&Buffer>, receive: Option<&Pieces<'_>>, root: Root) -> Result<()> {
        let mut batch = self.batch();
        match (send, receive, root) {
            (_, Some(pieces), _) => {
                self.others().try_for_each(|from| batch.receive_piece(from, pieces.get(from as usize)))?;
                send.inspect(|mine| self.copy(mine, &pieces.get(self.rank as usize)));
            }
            (Some(mine), None, Root::Rank(root)) => batch.send_piece(root, mine)?,
            _ => {}
        }
        batch.finish().await
    }

    pub(super) async fn scatter(&self, send: Option<&Pieces<'_>>, receive: Option<&Buffer>, root: Root) -> Result<()> {
        let mut batch = self.batch();
        match (send, receive, root) {
            (Some(pieces), _, _) => {
                self.others().try_for_each(|to| batch.send_piece(to, &pieces.get(to as usize)))?;
                receive.inspect(|mine| self.copy(&pieces.get(self.rank as usize), mine));
            }
            (None, Some(mine), Root::Rank(root)) => batch.receive_piece(root, mine.clone())?,
            _ => {}
        }
        batch.finish().await
    }
}
