//! Alltoall over messages: straight to everyone, or when the pieces are small, site by site or by Bruck's algorithm.

use super::{Call, Pieces};
use crate::{Result, goes_first};
use tresse_layout::Buffer;

const FEW_RANKS: u32 = 32;
const SMALL_PIECE: usize = 256;
/// Ranks that take turns on a core get ahead of each other. A longer piece then costs more to copy aside than to wait for.
const LONGEST_IN_A_CROWD: usize = 64 << 10;
const ENOUGH_ASIDE: usize = 256 << 10;

impl Call {
    pub(super) async fn all_to_all(&self, send: Option<&Pieces<'_>>, receive: &Pieces<'_>) -> Result<()> {
        if let (Pieces::Regular { whole: from, .. }, Pieces::Regular { whole, each }) =
            (send.unwrap_or(receive), receive)
            && let Some(levels) = self.levels_for_pieces(*each)
        {
            return Box::pin(levels.all_to_all(from, whole, *each)).await;
        }
        match (send, receive) {
            (_, Pieces::Regular { each, .. })
                if !self.is_inter() && self.size() > FEW_RANKS && *each <= SMALL_PIECE =>
            {
                self.bruck(send.unwrap_or(receive), receive, *each).await
            }
            (Some(send), _) => self.exchange_with_all(send, receive).await,
            (None, _) => self.swap_in_place(receive).await,
        }
    }

    pub(super) async fn exchange_with_all(&self, send: &Pieces<'_>, receive: &Pieces<'_>) -> Result<()> {
        let mut batch = self.batch();
        let mut senders = self.others().rev();
        if senders.clone().next().is_some_and(|from| goes_first(&receive.get(from as usize))) {
            senders.next().map(|from| batch.receive_piece(from, receive.get(from as usize))).transpose()?;
        }
        self.others().try_for_each(|to| match send.get(to as usize) {
            piece if piece.len() > LONGEST_IN_A_CROWD && self.size() > 3 && self.is_crowded() => {
                batch.offer(to, &piece)
            }
            piece => batch.send_piece(to, &piece),
        })?;
        senders.try_for_each(|from| batch.receive_piece(from, receive.get(from as usize)))?;
        if !self.is_inter() {
            self.copy(&send.get(self.rank as usize), &receive.get(self.rank as usize));
        }
        batch.finish().await
    }

    /// With only as many partners at a time as keeps what is copied aside small.
    async fn swap_in_place(&self, pieces: &Pieces<'_>) -> Result<()> {
        let partners = (0..self.size()).map(|round| (round + self.size() - self.rank) % self.size());
        let mut partners = partners.filter(|partner| *partner != self.rank).peekable();
        while partners.peek().is_some() {
            let (mut batch, mut aside) = (self.batch(), 0);
            while let Some(partner) = partners.next_if(|_| aside < ENOUGH_ASIDE) {
                let piece = pieces.get(partner as usize);
                let copy = piece.packed()?;
                aside += copy.len();
                batch.receive(partner, piece)?;
                batch.send(partner, &copy)?;
            }
            batch.finish().await?;
        }
        Ok(())
    }

    /// A piece that has `n` ranks to travel hops once for each bit of `n`.
    async fn bruck(&self, send: &Pieces<'_>, receive: &Pieces<'_>, each: usize) -> Result<()> {
        let (rank, size) = (self.rank as usize, self.size() as usize);
        let scratch = |pieces: usize| Buffer::scratch(pieces * each).map(|whole| Pieces::Regular { whole, each });
        let by_distance = scratch(size)?;
        (0..size).for_each(|distance| self.copy(&send.get((rank + distance) % size), &by_distance.get(distance)));
        for hop in (0..size.next_power_of_two().ilog2()).map(|round| 1 << round) {
            let hopping = (0..size).filter(|distance| distance & hop != 0).map(|distance| by_distance.get(distance));
            let hopping: Vec<Buffer> = hopping.collect();
            let (outgoing, incoming) = (Buffer::scratch(hopping.len() * each)?, Buffer::scratch(hopping.len() * each)?);
            hopping.iter().enumerate().for_each(|(index, piece)| outgoing.slice(index * each, each).copy_from(piece));
            let (to, from) = (((rank + hop) % size) as u32, ((rank + size - hop) % size) as u32);
            self.exchange(Some((to, &outgoing)), Some((from, &incoming))).await?;
            hopping.iter().enumerate().for_each(|(index, piece)| piece.copy_from(&incoming.slice(index * each, each)));
        }
        (0..size)
            .for_each(|distance| receive.get((rank + size - distance) % size).copy_from(&by_distance.get(distance)));
        Ok(())
    }
}
