//! Collectives between the two groups of an intercommunicator: rank 0 of each speaks for its group.

use super::{Call, Collective, Pieces, Reduction, Root};
use crate::{Result, error};
use tresse_layout::Buffer;

impl Call {
    pub(super) async fn between_groups(&self, collective: &Collective<'_>) -> Result<()> {
        use Collective::*;
        let (local, speaks) = (self.local(), self.rank == 0);
        match collective {
            Broadcast { root: Root::Beside, .. } | Reduce { root: Root::Beside, .. } => {}
            Broadcast { data, root: Root::Here } => self.send(0, data).await?,
            Broadcast { data, root: Root::Rank(root) } => {
                self.exchange(None, speaks.then_some((*root, data))).await?;
                local.broadcast(data, 0).await?;
            }
            Reduce { receive, root: Root::Here, .. } => self.receive(0, receive).await?,
            Reduce { send, reduction, root: Root::Rank(root), .. } => {
                let total = local.total_at_first(send, reduction).await?;
                self.exchange(speaks.then_some((*root, &total)), None).await?;
            }
            Barrier => {
                local.barrier().await?;
                self.swap(&Buffer::EMPTY, &Buffer::EMPTY).await?;
                local.broadcast(&Buffer::EMPTY, 0).await?;
            }
            AllReduce { send, receive, reduction } => {
                self.swap(&local.total_at_first(send, reduction).await?, receive).await?;
                local.broadcast(receive, 0).await?;
            }
            ReduceScatter { send, receive, lens, reduction } => {
                let theirs = Buffer::scratch(send.len())?;
                self.swap(&local.total_at_first(send, reduction).await?, &theirs).await?;
                let slices =
                    lens.iter().scan(0, |end, len| Some(theirs.slice(std::mem::replace(end, *end + len), *len)));
                local
                    .scatter(speaks.then(|| Pieces::Listed(slices.collect())).as_ref(), Some(receive), Root::Rank(0))
                    .await?;
            }
            _ => return Err(error!(COMM, "the operation is not defined on an intercommunicator")),
        }
        local.verdict()
    }

    async fn total_at_first(&self, send: &Buffer, reduction: &Reduction) -> Result<Buffer> {
        let total = Buffer::scratch(if self.rank == 0 { send.len() } else { 0 })?;
        self.reduce(send, &total, reduction, 0).await.map(|()| total)
    }

    async fn swap(&self, ours: &Buffer, theirs: &Buffer) -> Result<()> {
        if self.rank == 0 { self.exchange(Some((0, ours)), Some((0, theirs))).await } else { Ok(()) }
    }
}
