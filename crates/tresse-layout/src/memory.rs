//! Working memory. The C library hands a large block back to the kernel when it is freed, and each page of the next one
//! then costs a fault, which takes ten times as long as filling it. So a few such blocks are kept.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Mutex;

const SMALLEST_KEPT: usize = 64 << 10;
const MOST_KEPT: usize = 16 << 20;
const MOST_BLOCKS: usize = 16;

/// It is only ever tried: a thread that finds it taken, or a forked child that does, uses the C library.
static SPARES: Mutex<Spares> = Mutex::new(Spares(VecDeque::new()));

/// It has its block until it is dropped.
pub(crate) struct Memory(Option<Block>);

/// From the system's allocator itself: the library's own would end the rank for a lack that a call can report.
struct Block {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns its bytes.
unsafe impl Send for Block {}

/// The oldest first.
struct Spares(VecDeque<Block>);

impl Block {
    #[inline]
    fn new(len: usize) -> Option<Self> {
        let layout = Layout::array::<u8>(len.max(1)).ok()?;
        // SAFETY: the layout is not empty.
        NonNull::new(unsafe { System.alloc(layout) }).map(|start| Self { start, layout })
    }

    #[inline]
    fn len(&self) -> usize {
        self.layout.size()
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it has come from there, with this layout.
        unsafe { System.dealloc(self.start.as_ptr(), self.layout) }
    }
}

impl Spares {
    /// The newest that would not be mostly wasted.
    fn take(&mut self, len: usize) -> Option<Block> {
        let index = self.0.iter().rposition(|block| (len..=2 * len).contains(&block.len()))?;
        self.0.remove(index)
    }

    fn keep(&mut self, block: Block) {
        self.0.push_back(block);
        while self.0.len() > MOST_BLOCKS || self.0.iter().map(Block::len).sum::<usize>() > MOST_KEPT {
            self.0.pop_front();
        }
    }
}

#[inline]
fn is_worth_keeping(len: usize) -> bool {
    (SMALLEST_KEPT..MOST_KEPT).contains(&len)
}

impl Memory {
    #[inline]
    pub fn new(len: usize) -> Option<Self> {
        let spare = is_worth_keeping(len).then(|| SPARES.try_lock().ok()?.take(len)).flatten();
        spare.or_else(|| Block::new(len)).map(|block| Self(Some(block)))
    }

    #[inline]
    pub fn start(&mut self) -> *mut u8 {
        self.0.as_ref().map_or(std::ptr::null_mut(), |block| block.start.as_ptr())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(block) = self.0.take().filter(|block| is_worth_keeping(block.len()))
            && let Ok(mut spares) = SPARES.try_lock()
        {
            spares.keep(block);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_serves_what_nearly_fills_it_and_the_oldest_make_room() {
        let mut spares = Spares(VecDeque::new());
        [5, 1, 6, 8].into_iter().for_each(|mebibytes| spares.keep(Block::new(mebibytes << 20).unwrap()));
        let taken = [9, 2, 4, 4, 4, 1].map(|mebibytes| spares.take(mebibytes << 20).map(|block| block.len() >> 20));
        assert_eq!(taken, [None, None, Some(8), Some(6), None, Some(1)]);
        (0..100).for_each(|_| spares.keep(Block::new(SMALLEST_KEPT).unwrap()));
        assert_eq!(spares.0.len(), MOST_BLOCKS);
    }
}
