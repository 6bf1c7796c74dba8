//! Allreduce over messages: recursive doubling, on halves of longer data, or slices when there is enough for each rank.

use super::reduction::{packed, room_for};
use super::{Call, Reduction, sliced::even_slice};
use crate::Result;
use smallvec::SmallVec;
use tresse_layout::Buffer;

/// Shorter slices gain less than their further messages between hosts cost.
const SHORTEST_IN_A_COLUMN: usize = 128 << 10;
/// Halving the data costs one more round of messages, which is worth this many bytes.
const ROUND: usize = 32 << 10;

impl Call {
    pub(super) async fn all_reduce(&self, send: &Buffer, receive: &Buffer, reduction: &Reduction) -> Result<()> {
        if let Some(levels) = self.levels_for(reduction, 0) {
            return match levels.has_columns() && send.len() / levels.site_size() >= SHORTEST_IN_A_COLUMN {
                true => Box::pin(levels.all_reduce_by_columns(send, receive, reduction)).await,
                false => Box::pin(levels.all_reduce(send, receive, reduction)).await,
            };
        }
        let (send, result) = (packed(send)?, room_for(receive)?);
        if self.is_worth_slicing(send.len(), reduction) {
            Box::pin(self.reduce_in_slices(&send, &result, reduction, None)).await?;
        } else if self.is_a_crowd() {
            Box::pin(self.reduce(&send, &result, reduction, 0)).await?;
            Box::pin(self.broadcast(&result, 0)).await?;
        } else {
            result.copy_from(&send);
            self.double_recursively(&result, reduction).await?;
        }
        receive.copy_from(&result);
        Ok(())
    }

    /// The first ranks pair up, one playing for both, until a power of two of players is left. While that saves more
    /// than it costs, two partners each go on with one half of what they have, and at the end they trade their results.
    async fn double_recursively(&self, total: &Buffer, reduction: &Reduction) -> Result<()> {
        let (rank, players) = (self.rank, 1 << self.size().ilog2());
        let pairs = self.size() - players;
        let paired = rank < 2 * pairs;
        if paired && rank % 2 == 1 {
            self.send(rank - 1, total).await?;
            return self.receive(rank - 1, total).await;
        }
        let other = Buffer::scratch(total.len())?;
        if paired {
            self.receive(rank + 1, &other).await?;
            reduction.combine(total, total, &other)?;
        }
        let player = if paired { rank / 2 } else { rank - pairs };
        let (rounds, unit) = (players.ilog2() as usize, reduction.unit());
        let (mut part, mut halvings) = (total.clone(), SmallVec::<[_; 4]>::new());
        for round in 0..rounds {
            let partner = player ^ (1 << round);
            let partner = partner + partner.min(pairs);
            let (front, mut given) = (even_slice(&part, unit, 0, 2), part.clone());
            if front.len() * (rounds - round - 1) >= ROUND {
                let back = even_slice(&part, unit, 1, 2);
                (part, given) = if partner < rank { (back, front) } else { (front, back) };
                halvings.push((partner, part.clone(), given.clone()));
            }
            let other = other.slice(0, part.len());
            self.exchange(Some((partner, &given)), Some((partner, &other))).await?;
            let (left, right) = if partner < rank { (&other, &part) } else { (&part, &other) };
            reduction.combine(&part, left, right)?;
        }
        for (partner, kept, given) in halvings.iter().rev() {
            self.exchange(Some((*partner, kept)), Some((*partner, given))).await?;
        }
        if paired { self.send(rank + 1, total).await } else { Ok(()) }
    }
}
