//! Reads a run of frames that lie whole in their cells, and fetches their lines ahead.
//!
//! Fetching a line that is yet to be written takes it from the writer. A reader that keeps doing so holds a distant writer
//! to a tenth of its pace. So it looks at one cell some way ahead, and fetches those before it only if that is written.

use super::{Consumer, Memory};
use crate::{Header, Run};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

/// So few frames likely come all at once, and are fetched unseen.
const HANDFUL: u32 = 6;
const LOOK_AHEAD: u32 = 16;
const LOOK_EVERY: u32 = 8;

impl<M: Memory> Run for &mut Consumer<M> {
    #[inline(always)]
    fn offer<T>(self, takers: &[T], mut take: impl FnMut(&T, Header, &[u8]) -> bool) -> usize {
        let (memory, first, last) = (self.memory.clone(), self.read.cells, (takers.len() as u32).saturating_sub(1));
        let fetch = |index: u32| memory.expect_read(first.wrapping_add(index), 0);
        let is_written = |cell: u32, order| memory.load_stamp(cell, order) == cell.wrapping_add(1);
        let mut fetched = if last < HANDFUL { last } else { 1 };
        (1..fetched + 1).for_each(fetch);
        if fetched < last {
            fetch(last.min(1 + LOOK_AHEAD));
        }
        let mut taken = 0;
        for taker in takers {
            let cell = first.wrapping_add(taken);
            if !is_written(cell, Acquire) {
                break;
            }
            // SAFETY: the stamp says that the frame is written, and it is not returned before `take` ends.
            let body = unsafe { memory.body(cell) };
            if !body.inline.get(..body.len as usize).is_some_and(|payload| take(taker, body.header, payload)) {
                break;
            }
            // Not after the first frame, whose receive may be all that the program waits for.
            if taken % LOOK_EVERY == 1 {
                let farthest = last.min(taken + LOOK_AHEAD);
                if farthest > fetched && is_written(first.wrapping_add(farthest), Relaxed) {
                    (fetched.max(taken) + 1..farthest).for_each(fetch);
                    fetch(last.min(farthest + LOOK_EVERY));
                    fetched = farthest;
                }
            }
            taken += 1;
        }
        self.read.cells = first.wrapping_add(taken);
        taken as usize
    }
}
