//! Allgather over messages: straight to everyone, or through one rank when there are many and the pieces are small.

use super::{Call, Pieces, Root, flat::FEW_RANKS};
use crate::Result;
use tresse_layout::Buffer;

const SMALL_PIECE: usize = 1 << 10;

impl Call {
    pub(super) async fn all_gather(&self, send: Option<&Buffer>, receive: &Pieces<'_>) -> Result<()> {
        let (size, own_place) = (self.size() as usize, || receive.get(self.rank as usize));
        let mine = send.cloned().unwrap_or_else(own_place);
        if let Some(levels) = self.levels(0) {
            return Box::pin(levels.all_gather(&mine, receive)).await;
        }
        let total = || receive.iter(size).map(|piece| piece.len()).sum::<usize>();
        if self.is_inter() || size <= FEW_RANKS || total() > size * SMALL_PIECE {
            return self.exchange_with_all(&Pieces::Same(mine), receive).await;
        }
        let (whole, mut end) = (Buffer::scratch(total())?, 0);
        let mut next_part = |piece: Buffer| {
            end += piece.len();
            whole.slice(end - piece.len(), piece.len())
        };
        let parts = Pieces::Listed(receive.iter(size).map(&mut next_part).collect());
        self.gather(Some(&mine), (self.rank == 0).then_some(&parts), Root::Rank(0)).await?;
        self.broadcast(&whole, 0).await?;
        receive.iter(size).zip(parts.iter(size)).for_each(|(piece, part)| piece.copy_from(&part));
        Ok(())
    }

    /// One record, all of a length, from each target.
    pub async fn gather_records(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let whole = Buffer::scratch(mine.len() * self.size() as usize)?;
        let pieces = Pieces::Regular { whole: whole.clone(), each: mine.len() };
        self.all_gather(Some(&Buffer::from_bytes(mine)?), &pieces).await?;
        Ok(whole.to_vec())
    }
}
