//! A datatype's layout as runs of bytes, for places that are not this process's memory, such as a file.

use crate::shape::Visitor;
use crate::{Datatype, TooLarge};

/// Joins runs that touch.
struct Joining<F> {
    pending: (isize, usize),
    take: F,
}

impl<F: FnMut(isize, usize)> Visitor for Joining<F> {
    #[inline]
    fn run(&mut self, offset: isize, len: usize) {
        let (start, held) = self.pending;
        if start.wrapping_add_unsigned(held) == offset {
            self.pending.1 += len;
        } else if len > 0 {
            self.pending = (offset, len);
            if held > 0 {
                (self.take)(start, held);
            }
        }
    }

    #[inline]
    fn strided(&mut self, offset: isize, len: usize, stride: isize, count: usize) {
        if stride == len as isize {
            return self.run(offset, len * count);
        }
        (0..count as isize).for_each(|copy| self.run(offset.wrapping_add(copy * stride), len));
    }
}

/// Where the last run ended, unless some run has started before that.
struct Ascent(Option<isize>);

impl Visitor for Ascent {
    fn run(&mut self, offset: isize, len: usize) {
        self.strided(offset, len, 0, 1);
    }

    fn strided(&mut self, offset: isize, len: usize, stride: isize, count: usize) {
        if count > 0 {
            let is_in_order = self.0.is_some_and(|end| end <= offset) && (count == 1 || stride >= len as isize);
            self.0 = is_in_order.then(|| offset + (count as isize - 1) * stride + len as isize);
        }
    }
}

impl Datatype {
    /// Calls `take` with the offset and length of each run that holds `len` bytes of a stream of this type, `from` on.
    #[inline]
    pub fn for_each_run(&self, from: usize, len: usize, take: impl FnMut(isize, usize)) {
        if len > 0 && self.size() > 0 {
            let mut joining = Joining { pending: (0, 0), take };
            self.shape.walk_repeats(0, self.extent(), from, from + len, &mut joining);
            (joining.take)(joining.pending.0, joining.pending.1);
        }
    }

    /// Whether each byte of a stream of this type lies after the one before.
    pub fn is_ascending(&self) -> bool {
        let mut ascent = Ascent(Some(isize::MIN));
        if self.size() > 0 {
            self.shape.walk_repeats(0, self.extent(), 0, self.size(), &mut ascent);
        }
        ascent.0.is_some() && self.true_extent() <= self.extent()
    }

    /// The lowest offset that `count` copies touch, and how many bytes they span from there.
    pub fn footprint(&self, count: usize) -> Result<(isize, usize), TooLarge> {
        let span = self.data.swept(0, count.max(1), self.extent())?;
        Ok((span.lower, (span.upper - span.lower) as usize))
    }
}
