//! Allreduce over messages: recursive doubling, or slices when the data is large.

use super::reduction::{packed, room_for};
use super::{Call, Reduction};
use crate::Result;
use tresse_layout::Buffer;

/// Shorter slices gain less than their further messages between hosts cost.
const SHORTEST_IN_A_COLUMN: usize = 128 << 10;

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
            self.reduce_in_slices(&send, &result, reduction, None).await?;
        } else {
            result.copy_from(&send);
            self.double_recursively(&result, reduction).await?;
        }
        receive.copy_from(&result);
        Ok(())
    }

    /// The first ranks pair up, one playing for both, until a power of two of players is left.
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
        for partner in (0..players.ilog2()).map(|round| player ^ (1 << round)) {
            let partner = partner + partner.min(pairs);
            self.exchange(Some((partner, total)), Some((partner, &other))).await?;
            let (left, right) = if partner < rank { (&other, total) } else { (total, &other) };
            reduction.combine(total, left, right)?;
        }
        if paired { self.send(rank + 1, total).await } else { Ok(()) }
    }
}
