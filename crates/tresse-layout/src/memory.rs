//! Working memory. The C library hands a large block back to the kernel when it is freed, and each page of the next one
//! then costs a fault, which takes ten times as long as filling it. So a few such blocks are kept.

use std::collections::{TryReserveError, VecDeque};
use std::sync::Mutex;

const SMALLEST_KEPT: usize = 64 << 10;
const MOST_KEPT: usize = 16 << 20;
const MOST_BLOCKS: usize = 16;

/// It is only ever tried: a thread that finds it taken, or a forked child that does, uses the C library.
static SPARES: Mutex<Spares> = Mutex::new(Spares(VecDeque::new()));

/// Only its spare capacity is used, through pointers.
pub(crate) struct Memory(Vec<u8>);

/// The oldest first.
struct Spares(VecDeque<Vec<u8>>);

impl Spares {
    /// The newest that would not be mostly wasted.
    fn take(&mut self, len: usize) -> Option<Vec<u8>> {
        let index = self.0.iter().rposition(|block| (len..=2 * len).contains(&block.capacity()))?;
        self.0.remove(index)
    }

    fn keep(&mut self, block: Vec<u8>) {
        self.0.push_back(block);
        while self.0.len() > MOST_BLOCKS || self.0.iter().map(Vec::capacity).sum::<usize>() > MOST_KEPT {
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
    pub fn new(len: usize) -> Result<Self, TryReserveError> {
        let mut block = is_worth_keeping(len).then(|| SPARES.try_lock().ok()?.take(len)).flatten().unwrap_or_default();
        block.try_reserve_exact(len)?;
        Ok(Self(block))
    }

    #[inline]
    pub fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if is_worth_keeping(self.0.capacity())
            && let Ok(mut spares) = SPARES.try_lock()
        {
            spares.keep(std::mem::take(&mut self.0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_serves_what_nearly_fills_it_and_the_oldest_make_room() {
        let mut spares = Spares(VecDeque::new());
        [5, 1, 6, 8].into_iter().for_each(|mebibytes| spares.keep(Vec::with_capacity(mebibytes << 20)));
        let taken =
            [9, 2, 4, 4, 4, 1].map(|mebibytes| spares.take(mebibytes << 20).map(|block| block.capacity() >> 20));
        assert_eq!(taken, [None, None, Some(8), Some(6), None, Some(1)]);
        (0..100).for_each(|_| spares.keep(Vec::with_capacity(SMALLEST_KEPT)));
        assert_eq!(spares.0.len(), MOST_BLOCKS);
    }
}
