//! Prefix reductions. Short ones double the reach of each rank's partial result. Long ones go down the line of ranks in
//! segments, so that each rank combines its data once, and all do so at the same time.

use super::call::Batch;
use super::reduction::{packed, room_for};
use super::{Call, Reduction};
use crate::Result;
use tresse_layout::Buffer;

const SHORTEST_SEGMENT: usize = 16 << 10;
const LONGEST_SEGMENT: usize = 128 << 10;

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
        let (len, size) = (send.len(), self.size() as usize);
        let segment = (len / (2 * size)).clamp(SHORTEST_SEGMENT, LONGEST_SEGMENT);
        let segment = segment.next_multiple_of(64).next_multiple_of(reduction.unit());
        // The segments' times that the line takes to fill and to pass all, against those of doubling.
        let (count, rounds) = (len.div_ceil(segment), size.next_power_of_two().ilog2() as usize);
        if size + count > count * rounds + 2 {
            return self.scan_by_doubling(send, receive, reduction, inclusive).await;
        }
        let mut passing = self.batch();
        for start in (0..len).step_by(segment) {
            let [own, place] = [send, receive].map(|whole| whole.slice(start, segment.min(len - start)));
            let through = self.scan_segment(&own, &place, reduction, inclusive, passing).await?;
            passing = self.batch();
            if self.rank + 1 < self.size() {
                passing.send(self.rank + 1, &through)?;
            }
            if inclusive && self.rank == 0 {
                place.copy_from(&own);
            }
        }
        passing.finish().await
    }

    /// Returns what the next rank needs, while the last segment is `passing` to it. Rank 0 leaves its `place` as it is.
    async fn scan_segment(
        &self,
        own: &Buffer,
        place: &Buffer,
        reduction: &Reduction,
        inclusive: bool,
        mut passing: Batch<'_>,
    ) -> Result<Buffer> {
        let Some(previous) = self.rank.checked_sub(1) else { return passing.finish().await.map(|()| own.clone()) };
        let result = room_for(place)?;
        let through = if inclusive {
            self.reduce_operands(previous..=self.rank, &packed(own)?, Some(&result), reduction, passing).await?
        } else {
            // In place, the result overwrites this rank's own data.
            let through = if self.rank + 1 < self.size() { own.packed()? } else { Buffer::EMPTY };
            passing.receive(previous, result.clone())?;
            passing.finish().await?;
            reduction.combine(&through, &result.slice(0, through.len()), &through).map(|()| through)?
        };
        place.copy_from(&result);
        Ok(through)
    }

    async fn scan_by_doubling(
        &self,
        send: &Buffer,
        receive: &Buffer,
        reduction: &Reduction,
        inclusive: bool,
    ) -> Result<()> {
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
