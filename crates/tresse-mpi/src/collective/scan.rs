//! Prefix reductions, by doubling the reach of each rank's partial result.

use super::{Call, Reduction};
use crate::Result;
use tresse_layout::Buffer;

impl Call {
    pub(super) async fn scan(
        &self,
        send: &Buffer,
        receive: &Buffer,
        reduction: &Reduction,
        inclusive: bool,
    ) -> Result<()> {
        if let Some(levels) = self.levels_in_order() {
            return Box::pin(levels.scan(send, receive, reduction, inclusive)).await;
        }
        // `through` covers a run of ranks that ends with this one, and `before` the same run without it.
        let (through, incoming) = (send.packed()?, Buffer::scratch(send.len())?);
        let mut before: Option<Buffer> = None;
        for distance in (0..self.size().next_power_of_two().ilog2()).map(|round| 1 << round) {
            let (to, from) =
                (Some(self.rank + distance).filter(|to| *to < self.size()), self.rank.checked_sub(distance));
            self.exchange(to.map(|to| (to, &through)), from.map(|from| (from, &incoming))).await?;
            if from.is_some() {
                reduction.combine(&through, &incoming, &through)?;
                match &before {
                    Some(before) => reduction.combine(before, &incoming, before)?,
                    None if !inclusive => before = Some(incoming.packed()?),
                    None => {}
                }
            }
        }
        if inclusive { Some(through) } else { before }.inspect(|result| receive.copy_from(result));
        Ok(())
    }
}
