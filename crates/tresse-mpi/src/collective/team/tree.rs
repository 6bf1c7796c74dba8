//! The steps of a team that is too large for each member to read every board.
//!
//! Each member drafts a notice. The last of some neighbours to do so merges their drafts on the first one's board, and goes
//! on to the next level. So nobody waits within the tree, and where ranks share cores each still needs to run only once.

use super::{Awaited, Team};
use crate::Result;
use crate::collective::call::mismatch;
use std::ops::Range;
use tresse_layout::{Buffer, Kernel};
use tresse_rail::shm::BOARD_CAPACITY;

const FAN_IN: usize = 8;

impl Team {
    /// Fills `receive` from `offset` of the result on. With no kernel, it is a barrier.
    pub(super) fn reduce_by_tree(
        &self,
        send: &Buffer,
        kernel: Option<Kernel>,
        receive: &Buffer,
        offset: usize,
    ) -> Result<()> {
        let len = send.len();
        self.notice_of(self.rank).draft(len, |notice| send.read(0, notice));
        let merged = self.climb(
            self.members.len(),
            |_| len,
            |total, place, part| match kernel {
                Some(kernel) if place > 0 => kernel.accumulate(total, part),
                _ => total.copy_from_slice(part),
            },
        );
        merged.and(of_length(self.read(0), len).map(|total| receive.write(0, &total[offset..][..receive.len()])))
    }

    /// Shows `take` the records of all members, run by run and in order. Each is `len` bytes, and `fill` makes this rank's.
    pub(super) fn gather_by_tree(
        &self,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
        mut take: impl FnMut(Range<usize>, &[u8]),
    ) -> Result<()> {
        let (size, mut span) = (self.members.len(), 1);
        while span < size && size.min(span * FAN_IN) * len <= BOARD_CAPACITY {
            span *= FAN_IN;
        }
        self.notice_of(self.rank).draft(len, fill);
        let join = |run: &mut [u8], place: usize, part: &[u8]| run[place * len..][..part.len()].copy_from_slice(part);
        let mut result = self.climb(span, |members| members * len, join);
        for ranks in runs(0..size, span) {
            let run = of_length(self.read(ranks.start), ranks.len() * len);
            result = result.and(run.map(|run| take(ranks, run)));
        }
        result
    }

    /// Merges drafts for as long as this rank comes last, and posts one that stands for `top_span` members.
    /// `len_for` is the length of a draft of so many, and `merge` is told a part's place among them.
    fn climb(
        &self,
        top_span: usize,
        len_for: impl Fn(usize) -> usize,
        merge: impl Fn(&mut [u8], usize, &[u8]),
    ) -> Result<()> {
        let (mut merged, mut result) = (self.notice_of(self.rank), Ok(()));
        let spans = std::iter::successors(Some(1), |span| Some(span * FAN_IN)).take_while(|span| *span < top_span);
        for (level, span) in spans.enumerate() {
            let first = self.rank - self.rank % (span * FAN_IN);
            let ranks = first..self.members.len().min(first + span * FAN_IN);
            merged = self.notice_of(first);
            if !self.members[first].1.arrives_last(level, ranks.len().div_ceil(span)) {
                return result;
            }
            let whole = &mut [0; BOARD_CAPACITY][..len_for(ranks.len())];
            for part in runs(ranks, span) {
                let draft = of_length(self.notice_of(part.start).drafted(), len_for(part.len()));
                result = result.and(draft.map(|draft| merge(whole, part.start - first, draft)));
            }
            merged.draft(whole.len(), |notice| notice.copy_from_slice(whole));
        }
        merged.publish(self.step.get());
        self.wake(Awaited::Any);
        result
    }
}

fn runs(ranks: Range<usize>, span: usize) -> impl Iterator<Item = Range<usize>> {
    ranks.clone().step_by(span).map(move |first| first..ranks.end.min(first + span))
}

fn of_length(notice: &[u8], len: usize) -> Result<&[u8]> {
    if notice.len() == len { Ok(notice) } else { Err(mismatch(notice.len(), len)) }
}
