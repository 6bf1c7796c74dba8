//! Collective access. Where the ranks' data interleaves in the file, each takes one block of it at a time, trades with
//! the others, and reads or writes that block in long runs.
//!
//! All know each other's views and ranges, so only the data itself is sent.

use super::{File, View, access::SIEVED_GAP};
use crate::{Collective, Pieces, Result};
use memchr::memchr;
use std::ops::Range;
use std::rc::Rc;
use tresse_layout::Buffer;

/// Small enough to stay in the cache while it is put together.
const BLOCK: u64 = 1 << 20;
/// Runs of this average length gain nothing from being joined.
const LONG_RUN: usize = 256 << 10;
/// Nor do these, where all ranks share one cache of the file.
const LONG_RUN_ON_ONE_HOST: usize = 32 << 10;
/// There a rank can also read this many times its own data in the time that trading takes.
const MOST_SIEVED: u64 = 4;
/// To pick out a run takes as long as to read this much.
const RUN_COST: u64 = 32;

/// What is left of a rank's access, as a range of its stream.
struct Claim<'a> {
    view: &'a View,
    left: Range<usize>,
}

impl Claim<'_> {
    fn within(&self, offsets: Range<u64>) -> Range<usize> {
        self.view.search(offsets.start, self.left.clone())..self.view.search(offsets.end, self.left.clone())
    }

    fn offsets(&self) -> Option<Range<u64>> {
        (!self.left.is_empty())
            .then(|| self.view.offset_of(self.left.start)..self.view.offset_of(self.left.end - 1) + 1)
    }
}

/// By the start of a rank's access.
fn gains_by_trading(view: &View, from: usize, len: usize, writes: bool, is_one_host: bool) -> bool {
    let (sample, mut runs, mut sieved, mut end) = (len.min(4 * LONG_RUN), 0, 0, None);
    view.for_each_run(from, sample, |offset, len| {
        let gap = end.replace(offset + len as u64).map_or(0, |end| offset.wrapping_sub(end));
        (runs, sieved) = (runs + 1, sieved + len as u64 + gap.min(SIEVED_GAP) + RUN_COST);
    });
    let is_cheap = runs <= sample / LONG_RUN_ON_ONE_HOST + 1 || !writes && sieved <= MOST_SIEVED * sample as u64;
    runs > 5 && !(is_one_host && is_cheap)
}

impl File {
    pub(super) fn move_together(&self, view: &View, from: usize, data: &Buffer, writes: bool) -> Result<usize> {
        // What lies past the end is left out, so that all agree on what is read.
        let end = if writes || !view.is_ascending { Ok(u64::MAX) } else { self.size().map(|size| size as u64) };
        let len = end.as_ref().map_or(0, |end| {
            if *end == u64::MAX { data.len() } else { view.search(*end, from..from + data.len()) - from }
        });
        let is_one_host = self.comm.group().peers().iter().all(|peer| self.comm.mpi().is_local(*peer));
        let gains = gains_by_trading(view, from, len, writes, is_one_host);
        let accesses = self.comm.share(&(from..from + len, view.is_ascending, gains))?;
        if accesses.iter().all(|access| access.1) && accesses.iter().any(|access| access.2) {
            let known = self.views.borrow().clone();
            let views = known.map_or_else(|| self.comm.share(view).map(Rc::from), Ok)?;
            self.views.replace(Some(views.clone()));
            let claims: Vec<Claim> =
                views.iter().zip(accesses).map(|(view, access)| Claim { view, left: access.0 }).collect();
            let mut spans: Vec<Range<u64>> = claims.iter().filter_map(Claim::offsets).collect();
            spans.sort_by_key(|span| span.start);
            if spans.windows(2).any(|pair| pair[1].start < pair[0].end) {
                return self.comm.agree(self.trade(claims, from, data, writes).and(end)).map(|_| len);
            }
        }
        self.move_alone(view, from, data, writes)
    }

    /// A failure of the file system does not stop the rounds, since the others wait for them.
    fn trade(&self, mut claims: Vec<Claim>, from: usize, data: &Buffer, writes: bool) -> Result<()> {
        let (me, mut result) = (self.comm.rank() as usize, Ok(()));
        let ([mut block, mut covered], mut room) = (self.workbench.take(), Buffer::EMPTY);
        while let Some(first) = claims.iter().filter_map(|claim| Some(claim.offsets()?.start / BLOCK)).min() {
            let block_of = |rank: usize| (first + rank as u64) * BLOCK..(first + rank as u64 + 1) * BLOCK;
            let own_part = |rank| claims[me].within(block_of(rank));
            let mine = Pieces::Listed(
                (0..claims.len()).map(own_part).map(|part| data.slice(part.start - from, part.len())).collect(),
            );
            let (start, parts) =
                (block_of(me).start, claims.iter().map(|claim| claim.within(block_of(me))).collect::<Vec<_>>());
            let total = parts.iter().map(Range::len).sum();
            if room.len() < total {
                room = Buffer::scratch(total)?;
            }
            let pieces = parts
                .iter()
                .scan(0, |end, part| Some(room.slice(std::mem::replace(end, *end + part.len()), part.len())));
            let pieces: Vec<Buffer> = pieces.collect();
            let theirs = || claims.iter().zip(&parts).zip(&pieces).filter(|(_, piece)| !piece.is_empty());
            let spans =
                theirs().filter_map(|((claim, part), _)| Claim { view: claim.view, left: part.clone() }.offsets());
            let span = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(start..start);
            let start = span.start;
            block.resize((span.end - start) as usize, 0);
            if writes {
                self.comm.run(&Collective::AllToAll { send: Some(mine), receive: Pieces::Listed(pieces.clone()) })?;
                covered.clear();
                covered.resize(block.len(), 0);
                for ((claim, part), piece) in theirs() {
                    piece.with_bytes(|mut bytes| {
                        claim.view.for_each_run(part.start, part.len(), |offset, len| {
                            let run = (offset - start) as usize..(offset - start) as usize + len;
                            tresse_layout::copy_short(
                                bytes.split_off(..len).unwrap_or_default(),
                                &mut block[run.clone()],
                            );
                            mark(&mut covered[run]);
                        })
                    });
                }
                result = result.and_then(|()| self.write_covered(start, &mut block, &covered));
            } else {
                result = result.and_then(|()| self.read_run(start, &mut block).map(drop));
                for ((claim, part), piece) in theirs() {
                    let mut done = 0;
                    claim.view.for_each_run(part.start, part.len(), |offset, len| {
                        piece.write(done, &block[(offset - start) as usize..][..len]);
                        done += len;
                    });
                }
                self.comm.run(&Collective::AllToAll { send: Some(Pieces::Listed(pieces)), receive: mine })?;
            }
            let end = block_of(claims.len()).start;
            claims.iter_mut().for_each(|claim| claim.left.start = claim.view.search(end, claim.left.clone()));
        }
        self.workbench.set([block, covered]);
        result
    }

    /// Gaps are never written, not even with what they held, since another process may be writing there.
    fn write_covered(&self, offset: u64, bytes: &mut [u8], covered: &[u8]) -> Result<()> {
        let (mut runs, mut end, mut packed) = (Vec::new(), 0, 0);
        let find = |mark: u8, from: usize| memchr(mark, &covered[from..]).map(|at| from + at);
        while let Some(start) = find(1, end) {
            end = find(0, start).unwrap_or(covered.len());
            if packed < start {
                bytes.copy_within(start..end, packed);
            }
            runs.push((offset + start as u64, end - start));
            packed += end - start;
        }
        self.write_runs(&runs, &bytes[..packed])
    }
}

#[inline]
fn mark(covered: &mut [u8]) {
    const ONES: [u8; 64] = [1; 64];
    if covered.len() <= ONES.len() {
        tresse_layout::copy_short(&ONES[..covered.len()], covered)
    } else {
        covered.fill(1)
    }
}
