//! Large reductions: each rank reduces its own slice of the data, so that all cores work and each byte moves twice.

use super::call::Batch;
use super::flat::FEW_RANKS;
use super::reduction::packed;
use super::{Call, Reduction};
use crate::{Mpi, Result};
use smallvec::SmallVec;
use std::collections::VecDeque;
use tresse_engine::EAGER_LIMIT;
use tresse_layout::{Buffer, Processor};

const SHORTEST_SLICE: usize = 4 << 10;
/// Over a network, the second round of messages costs more.
const SHORTEST_DISTANT_SLICE: usize = 32 << 10;
/// Longer data goes in several rounds, which bounds the working space and keeps it in the cache.
const LONGEST_SLICE: usize = 256 << 10;
/// Between few hosts, slices grow to fill a round of this length. A longer message is not copied on its way.
const DISTANT_ROUND: usize = 2 << 20;
/// There, rounds of up to this many bytes in all begin ahead of their turn, so that links stay busy through round trips.
const MOST_AHEAD: usize = 8 << 20;
/// On one host, slices shrink as the ranks get more, down to this part of that.
const MOST_SHRUNK: usize = 4;

/// Whether an operand from this host is best reduced straight out of its frames. That spares a copy, but rules out the
/// direct one, which on Intel's processors is the quicker while the operand fits in the cache. Ranks need not agree on
/// this, and may not: under Valgrind one sees another processor.
fn suits_frames(len: usize) -> bool {
    let is_middling = (EAGER_LIMIT + 1..=LONGEST_SLICE).contains(&len);
    len > 0 && !(is_middling && Processor::here() == Processor::Other)
}

/// The `index`th of `count` slices that differ by at most a `unit`.
pub(super) fn even_slice(of: &Buffer, unit: usize, index: u32, count: u32) -> Buffer {
    let edge = |index: u32| of.len() / unit * index as usize / count as usize * unit;
    of.slice(edge(index), edge(index + 1) - edge(index))
}

/// Does the `work` of each of `starts`, and hands it to `then`, in order. So many later rounds post their messages `ahead`.
async fn in_rounds<F: Future<Output = Result<Buffer>>>(
    mpi: &Mpi,
    mut starts: impl Iterator<Item = usize>,
    ahead: usize,
    work: impl Fn(usize) -> F,
    mut then: impl AsyncFnMut(usize, Buffer) -> Result<()>,
) -> Result<()> {
    if ahead == 0 {
        for start in starts {
            then(start, work(start).await?).await?;
        }
        return Ok(());
    }
    let mut under_way = VecDeque::new();
    loop {
        let more = starts.by_ref().take(ahead + 1 - under_way.len());
        under_way.extend(more.map(|start| (start, mpi.begun(work(start)))));
        let Some((start, begun)) = under_way.pop_front() else { return Ok(()) };
        then(start, begun.await?).await?;
    }
}

impl Call {
    pub(super) fn is_worth_slicing(&self, len: usize, reduction: &Reduction) -> bool {
        let slice = len / self.size() as usize;
        self.size() > 1
            && slice >= SHORTEST_SLICE.max(reduction.unit())
            && (slice >= SHORTEST_DISTANT_SLICE || self.shares_memory())
    }

    fn longest_slice(&self, reduction: &Reduction) -> usize {
        let len = match self.shares_memory() {
            true => LONGEST_SLICE / (self.size() as usize / 2).clamp(1, MOST_SHRUNK),
            false => LONGEST_SLICE.max(DISTANT_ROUND / self.size() as usize),
        };
        len.next_multiple_of(64).next_multiple_of(reduction.unit())
    }

    /// How many rounds begin before an earlier one is reduced. Another job may be of a release that begins none.
    fn rounds_ahead(&self, slice: usize) -> usize {
        let overlaps = !self.shares_memory() && self.is_one_job();
        if overlaps { (MOST_AHEAD / (slice * self.size() as usize)).max(1) } else { 0 }
    }

    /// Reduces `own` and an operand from each other of `ranks`, in their order, while the rest of `batch` goes on. The
    /// result goes to `out`, or wherever is cheapest, and is returned.
    pub(super) async fn reduce_operands(
        &self,
        ranks: impl Iterator<Item = u32> + Clone,
        own: &Buffer,
        out: Option<&Buffer>,
        reduction: &Reduction,
        mut batch: Batch<'_>,
    ) -> Result<Buffer> {
        let others: SmallVec<[u32; 8]> = ranks.clone().filter(|rank| *rank != self.rank).collect();
        if let (&[other], Some(kernel)) = (&others[..], reduction.kernel_for_frames())
            && suits_frames(own.len())
            && self.is_local(other)
        {
            let out = out.map_or_else(|| Buffer::scratch(own.len()), |out| Ok(out.clone()))?;
            let is_own_first = ranks.clone().next() == Some(self.rank);
            batch.receive(other, out.combining(kernel, own, is_own_first))?;
            return batch.finish().await.map(|()| out);
        }
        let stride = own.len().next_multiple_of(64);
        let room = Buffer::scratch(stride * others.len())?;
        let (mut operands, mut used) = (SmallVec::<[Buffer; 4]>::new(), 0);
        // A program's function overwrites its second operand, so the last is best received where the result goes.
        let landing = out.filter(|out| matches!(reduction, Reduction::User { .. }) && out.address() != own.address());
        for rank in ranks {
            let mut operand = own.clone();
            if rank != self.rank {
                operand = room.slice(used, own.len());
                used += stride;
                if let Some(out) = landing.filter(|_| used == room.len() && rank > self.rank) {
                    operand = out.clone();
                }
                batch.receive_piece(rank, operand.clone())?;
            }
            operands.push(operand);
        }
        batch.finish().await?;
        // The first that came from another rank may be overwritten.
        let work = if others.is_empty() { own.clone() } else { room.slice(0, own.len()) };
        let out = out.unwrap_or(&work);
        reduction.fold(out, &work, &operands).map(|()| out.clone())
    }

    /// Sends each rank its slice of this rank's data, and reduces this rank's slice from each.
    async fn deal(&self, slice: impl Fn(u32) -> Buffer, out: Option<&Buffer>, reduction: &Reduction) -> Result<Buffer> {
        let mut batch = self.batch();
        self.others().try_for_each(|to| batch.send_piece(to, &slice(to)))?;
        self.reduce_operands(0..self.size(), &slice(self.rank), out, reduction, batch).await
    }

    /// The result goes to `root`, or to all if there is none. Both buffers are contiguous.
    pub(super) async fn reduce_in_slices(
        &self,
        send: &Buffer,
        result: &Buffer,
        reduction: &Reduction,
        root: Option<u32>,
    ) -> Result<()> {
        let (longest, unit) = (self.longest_slice(reduction), reduction.unit());
        let (round, ahead) = (longest * self.size() as usize, self.rounds_ahead(longest));
        let gets_result = |rank: u32| root.is_none_or(|root| root == rank);
        let slice = |of: &Buffer, start, rank| even_slice(&of.part(start, round), unit, rank, self.size());
        let reduce_own_slice = async |start: usize| {
            let place = gets_result(self.rank).then(|| slice(result, start, self.rank));
            self.deal(|rank| slice(send, start, rank), place.as_ref(), reduction).await
        };
        let mut trades = VecDeque::new();
        let trade_slices = async |start: usize, mine: Buffer| {
            let mut trade = self.batch();
            for other in self.others() {
                if gets_result(other) {
                    trade.send(other, &mine)?;
                }
                if gets_result(self.rank) {
                    trade.receive(other, slice(result, start, other))?;
                }
            }
            if ahead == 0 {
                return trade.finish().await;
            }
            trades.push_back(trade);
            let is_full = trades.len() > ahead;
            match trades.pop_front_if(|_| is_full) {
                Some(oldest) => oldest.finish().await,
                None => Ok(()),
            }
        };
        in_rounds(self.mpi, (0..send.len()).step_by(round), ahead, reduce_own_slice, trade_slices).await?;
        for trade in trades {
            trade.finish().await?;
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
            return match levels.has_columns() && self.is_worth_slicing(send.len(), reduction) {
                true => Box::pin(levels.reduce_scatter_by_columns(send, receive, reduction, &slice)).await,
                false => Box::pin(levels.reduce_scatter(send, receive, reduction, &slice)).await,
            };
        }
        if self.size() as usize > FEW_RANKS && !self.is_worth_slicing(send.len(), reduction) {
            let whole = Buffer::scratch(send.len())?;
            self.all_reduce(send, &whole, reduction).await?;
            receive.copy_from(&slice(&whole, self.rank));
            return Ok(());
        }
        let send = packed(send)?;
        let is_in_place = receive.address() == send.address();
        self.deal_in_rounds(|rank| slice(&send, rank), receive, is_in_place, reduction).await
    }

    /// Reduces into `receive` the piece that each rank has for this one. The pieces are contiguous.
    pub(super) async fn deal_in_rounds(
        &self,
        piece: impl Fn(u32) -> Buffer,
        receive: &Buffer,
        is_in_place: bool,
        reduction: &Reduction,
    ) -> Result<()> {
        let (round, longest) = (self.longest_slice(reduction), (0..self.size()).map(|rank| piece(rank).len()).max());
        // In place, the result would overwrite what a send has yet to take. Once its round is over, it overwrites nothing.
        let is_apart = receive.address().is_some() && !is_in_place;
        let reduce_part = async |start: usize| {
            let place = is_apart.then(|| receive.part(start, round));
            self.deal(|rank| piece(rank).part(start, round), place.as_ref(), reduction).await
        };
        let starts = (0..longest.unwrap_or(0)).step_by(round);
        let deliver = async |start: usize, part: Buffer| {
            receive.part(start, round).copy_from(&part);
            Ok(())
        };
        in_rounds(self.mpi, starts, self.rounds_ahead(round), reduce_part, deliver).await
    }
}
