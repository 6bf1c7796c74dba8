//! Large reductions: each rank reduces its own slice of the data, so that all cores work and each byte moves twice.

use super::call::Batch;
use super::flat::FEW_RANKS;
use super::reduction::packed;
use super::{Call, Reduction};
use crate::Result;
use smallvec::SmallVec;
use tresse_layout::{Buffer, Processor};

const SHORTEST_SLICE: usize = 4 << 10;
/// Over a network, the second round of messages costs more.
const SHORTEST_DISTANT_SLICE: usize = 32 << 10;
/// Longer data goes in several rounds, which bounds the working space and keeps it in the cache.
const LONGEST_SLICE: usize = 256 << 10;

/// One operand from each of some ranks, in their order.
pub(super) struct Operands {
    all: SmallVec<[Buffer; 4]>,
    /// The first that came from another rank, and so may be overwritten.
    work: Option<Buffer>,
}

impl Operands {
    /// Reduces them into `out`, or wherever is cheapest, and returns where.
    pub fn fold(&self, reduction: &Reduction, out: Option<&Buffer>) -> Result<Buffer> {
        let work = self.work.as_ref().unwrap_or(&self.all[0]);
        let out = out.unwrap_or(work);
        reduction.fold(out, work, &self.all).map(|()| out.clone())
    }
}

impl Call {
    pub(super) fn is_worth_slicing(&self, len: usize, reduction: &Reduction) -> bool {
        let slice = len / self.size() as usize;
        self.size() > 1
            && slice >= SHORTEST_SLICE.max(reduction.unit())
            && (slice >= SHORTEST_DISTANT_SLICE || self.shares_memory())
    }

    /// Receives from each of `ranks` an operand as long as `own`, while the rest of `batch` goes on.
    pub(super) async fn collect_operands(
        &self,
        ranks: impl Iterator<Item = u32> + Clone,
        own: &Buffer,
        mut batch: Batch<'_>,
    ) -> Result<Operands> {
        let stride = own.len().next_multiple_of(64);
        let room = Buffer::scratch(stride * (ranks.clone().count() - 1))?;
        let (mut operands, mut used) = (Operands { all: SmallVec::new(), work: None }, 0);
        for rank in ranks {
            let mut operand = own.clone();
            if rank != self.rank {
                operand = room.slice(used, own.len());
                used += stride;
                batch.receive_piece(rank, operand.clone())?;
                operands.work.get_or_insert_with(|| operand.clone());
            }
            operands.all.push(operand);
        }
        batch.finish().await.map(|()| operands)
    }

    /// Sends each rank its slice of this rank's data, and gets this rank's slice from each.
    async fn deal(&self, slice: impl Fn(u32) -> Buffer) -> Result<Operands> {
        let mut batch = self.batch();
        self.others().try_for_each(|to| batch.send_piece(to, &slice(to)))?;
        self.collect_operands(0..self.size(), &slice(self.rank), batch).await
    }

    /// The result goes to `root`, or to all if there is none. Both buffers are contiguous.
    pub(super) async fn reduce_in_slices(
        &self,
        send: &Buffer,
        result: &Buffer,
        reduction: &Reduction,
        root: Option<u32>,
    ) -> Result<()> {
        let (size, unit) = (self.size() as usize, reduction.unit());
        let round = LONGEST_SLICE.next_multiple_of(unit) * size;
        let gets_result = |rank: u32| root.is_none_or(|root| root == rank);
        for start in (0..send.len()).step_by(round) {
            let units = round.min(send.len() - start) / unit;
            let edge = |rank: u32| start + units * rank as usize / size * unit;
            let slice = |of: &Buffer, rank: u32| of.slice(edge(rank), edge(rank + 1) - edge(rank));
            let operands = self.deal(|rank| slice(send, rank)).await?;
            let place = gets_result(self.rank).then(|| slice(result, self.rank));
            let mine = match place {
                // The others have copied from there before. A kernel's stores would fetch each line back from them, which
                // this processor's string copy does not.
                Some(place)
                    if root.is_none() && place.len() >= LONGEST_SLICE && Processor::here() == Processor::LateZen =>
                {
                    place.copy_from(&operands.fold(reduction, None)?);
                    place
                }
                place => operands.fold(reduction, place.as_ref())?,
            };
            let mut batch = self.batch();
            for other in self.others() {
                if gets_result(other) {
                    batch.send(other, &mine)?;
                }
                if gets_result(self.rank) {
                    batch.receive(other, slice(result, other))?;
                }
            }
            batch.finish().await?;
        }
        Ok(())
    }

    pub(super) async fn reduce_scatter(
        &self,
        send: &Buffer,
        receive: &Buffer,
        lens: &[usize],
        reduction: &Reduction,
    ) -> Result<()> {
        let starts: Vec<usize> = lens.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len))).collect();
        let slice = |of: &Buffer, rank: u32| of.slice(starts[rank as usize], lens[rank as usize]);
        if let Some(levels) = self.levels_for(reduction, 0) {
            return Box::pin(levels.reduce_scatter(send, receive, reduction, &slice)).await;
        }
        let mine = if self.size() as usize <= FEW_RANKS || self.is_worth_slicing(send.len(), reduction) {
            let send = packed(send)?;
            self.deal(|rank| slice(&send, rank)).await?.fold(reduction, None)?
        } else {
            let whole = Buffer::scratch(send.len())?;
            self.all_reduce(send, &whole, reduction).await?;
            slice(&whole, self.rank)
        };
        receive.copy_from(&mine);
        Ok(())
    }
}
