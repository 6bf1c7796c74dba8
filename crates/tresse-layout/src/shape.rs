//! A layout compiled into nested loops, which can be entered at any byte of its packed stream.

use smallvec::SmallVec;
use std::{ops::Range, rc::Rc};

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Shape {
    pub offset: isize,
    /// Bytes of data.
    pub size: usize,
    form: Form,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
enum Form {
    Run,
    Repeat {
        stride: isize,
        inner: Rc<Shape>,
    },
    /// Contiguous runs, each as its offset and where it ends in the stream.
    Runs {
        runs: Rc<[(isize, usize)]>,
        /// They are known to be many, and all as long.
        #[serde(skip)]
        are_equal: bool,
    },
    /// Any shapes, each with where it ends in the stream.
    Parts(Rc<[(Shape, usize)]>),
}

/// Receives the innermost loops of a walk, in stream order.
pub(crate) trait Visitor: Sized {
    fn run(&mut self, offset: isize, len: usize);
    fn strided(&mut self, offset: isize, len: usize, stride: isize, count: usize);

    /// Runs as [`Form::Runs`] holds them, all of `len` bytes.
    #[inline]
    fn equal_runs(&mut self, base: isize, runs: &[(isize, usize)], len: usize) {
        runs.iter().for_each(|(offset, _)| self.run(base.wrapping_add(*offset), len));
    }

    /// `count` copies of all the runs of a shape.
    fn records(&mut self, base: isize, runs: &[(isize, usize)], stride: isize, count: usize) {
        (0..count as isize).for_each(|copy| visit_each(base.wrapping_add(copy * stride), runs, 0, self));
    }
}

/// Each run's offset, and its part of the stream. The first begins at `start`.
#[inline(always)]
pub(crate) fn with_ranges(runs: &[(isize, usize)], mut start: usize) -> impl Iterator<Item = (isize, Range<usize>)> {
    runs.iter().map(move |&(offset, end)| (offset, std::mem::replace(&mut start, end)..end))
}

#[inline(always)]
fn visit_each(base: isize, runs: &[(isize, usize)], start: usize, visitor: &mut impl Visitor) {
    with_ranges(runs, start).for_each(|(offset, range)| visitor.run(base.wrapping_add(offset), range.len()));
}

/// A record is a shape so small that its copies are best visited as one list of runs, whatever its own loops are.
const LONGEST_RECORD: usize = 512;
const FEWEST_RECORDS: usize = 8;
/// So many runs take hardly more memory than a part that refers to them, and are quicker to visit.
const MOST_UNFOLDED: usize = 4;

/// Lists runs as [`Form::Runs`] holds them.
#[derive(Default)]
struct Listing(SmallVec<[(isize, usize); 32]>);

impl Visitor for Listing {
    fn run(&mut self, offset: isize, len: usize) {
        self.0.push((offset, self.0.last().map_or(0, |(_, end)| *end) + len));
    }

    fn strided(&mut self, offset: isize, len: usize, stride: isize, count: usize) {
        (0..count as isize).for_each(|copy| self.run(offset.wrapping_add(copy * stride), len));
    }
}

impl Shape {
    pub fn run(offset: isize, size: usize) -> Self {
        Self { offset, size, form: Form::Run }
    }

    pub fn is_run(&self) -> bool {
        matches!(self.form, Form::Run)
    }

    pub fn shifted(mut self, by: isize) -> Self {
        self.offset = self.offset.wrapping_add(by);
        self
    }

    /// `count` copies, `stride` bytes apart. Loops that continue one another are fused.
    #[inline(always)]
    pub fn repeated(&self, count: usize, stride: isize) -> Self {
        let size = self.size * count;
        let form = match &self.form {
            _ if size == 0 => return Self::run(0, 0),
            _ if count == 1 => return self.clone(),
            Form::Run if stride == self.size as isize => Form::Run,
            Form::Repeat { stride: step, inner }
                if step.checked_mul((self.size / inner.size) as isize) == Some(stride) =>
            {
                self.form.clone()
            }
            _ => Form::Repeat { stride, inner: Rc::new(Self { offset: 0, ..self.clone() }) },
        };
        Self { offset: self.offset, size, form }
    }

    /// One shape after another. Touching runs are merged, and evenly spaced ones become a loop.
    pub fn sequence(shapes: impl IntoIterator<Item = Self>) -> Self {
        let mut parts: Vec<(Self, usize)> = Vec::new();
        let mut size = 0;
        let mut add = |shape: Self| {
            size += shape.size;
            match parts.last_mut() {
                Some((last, end))
                    if last.is_run()
                        && shape.is_run()
                        && last.offset.wrapping_add_unsigned(last.size) == shape.offset =>
                {
                    last.size += shape.size;
                    *end = size;
                }
                _ => parts.push((shape, size)),
            }
        };
        for shape in shapes.into_iter().filter(|shape| shape.size > 0) {
            match &shape.form {
                Form::Runs { runs, .. } if runs.len() <= MOST_UNFOLDED => with_ranges(runs, 0)
                    .for_each(|(offset, range)| add(Self::run(shape.offset.wrapping_add(offset), range.len()))),
                _ => add(shape),
            }
        }
        let form = match &parts[..] {
            [] => Form::Run,
            [(only, _)] => return only.clone(),
            _ if parts.iter().all(|(part, _)| part.is_run()) => {
                return Self::of_runs(&parts.iter().map(|(run, end)| (run.offset, *end)).collect::<Vec<_>>());
            }
            _ => Form::Parts(parts.into()),
        };
        Self { offset: 0, size, form }
    }

    /// At least one run, each as its offset and where it ends in the stream. None is empty or continues the one before.
    pub fn of_runs(runs: &[(isize, usize)]) -> Self {
        let ((offset, len), size) = (runs[0], runs[runs.len() - 1].1);
        let stride = runs.get(1).map_or(0, |(second, _)| second.wrapping_sub(offset));
        if runs.windows(2).all(|pair| pair[1] == (pair[0].0.wrapping_add(stride), pair[0].1 + len)) {
            return Self::run(offset, len).repeated(runs.len(), stride);
        }
        let are_equal = runs.len() >= FEWEST_RECORDS && with_ranges(runs, 0).all(|(_, range)| range.len() == len);
        Self { offset: 0, size, form: Form::Runs { runs: runs.into(), are_equal } }
    }

    /// Visits bytes `from..to` of the stream of this shape placed at `base`.
    fn walk(&self, base: isize, mut from: usize, to: usize, visitor: &mut impl Visitor) {
        let base = base.wrapping_add(self.offset);
        match &self.form {
            Form::Run => visitor.run(base.wrapping_add_unsigned(from), to - from),
            Form::Repeat { stride, inner } => inner.walk_repeats(base, *stride, from, to, visitor),
            Form::Runs { runs, are_equal } => {
                let ((first, start), (last, last_start)) = (seek(runs, from), seek_end(runs, to));
                let (offset, end) = runs[first];
                visitor.run(base.wrapping_add(offset).wrapping_add_unsigned(from - start), end.min(to) - from);
                if last > first {
                    match are_equal {
                        true => visitor.equal_runs(base, &runs[first + 1..last], end - start),
                        false => visit_each(base, &runs[first + 1..last], end, visitor),
                    }
                    visitor.run(base.wrapping_add(runs[last].0), to - last_start);
                }
            }
            Form::Parts(parts) => {
                let (first, mut start) = seek(parts, from);
                for (part, end) in &parts[first..] {
                    part.walk(base, from - start, to.min(*end) - start, visitor);
                    if *end >= to {
                        break;
                    }
                    (from, start) = (*end, *end);
                }
            }
        }
    }

    /// Visits bytes `from..to` of the stream of endless copies of this shape, `stride` bytes apart.
    pub fn walk_repeats(&self, base: isize, stride: isize, from: usize, to: usize, visitor: &mut impl Visitor) {
        let mut at = base.wrapping_add(stride.wrapping_mul((from / self.size) as isize));
        let (head, mut left) = (from % self.size, to - from);
        if head > 0 {
            let len = left.min(self.size - head);
            self.walk(at, head, head + len, visitor);
            left -= len;
            at = at.wrapping_add(stride);
        }
        let whole = left / self.size;
        if self.is_run() {
            visitor.strided(at.wrapping_add(self.offset), self.size, stride, whole);
        } else if whole >= FEWEST_RECORDS && self.is_record() {
            self.walk_records(at, stride, whole, visitor);
        } else {
            (0..whole as isize).for_each(|copy| self.walk(at.wrapping_add(copy * stride), 0, self.size, visitor));
        }
        if left % self.size > 0 {
            self.walk(at.wrapping_add(stride.wrapping_mul(whole as isize)), 0, left % self.size, visitor);
        }
    }

    /// A long loop is better left to the kernels for strides.
    fn is_record(&self) -> bool {
        let is_loop = matches!(&self.form, Form::Repeat { inner, .. } if inner.size * FEWEST_RECORDS <= self.size);
        self.size <= LONGEST_RECORD && !is_loop
    }

    #[inline(never)]
    fn walk_records(&self, base: isize, stride: isize, count: usize, visitor: &mut impl Visitor) {
        let mut listing = Listing::default();
        self.walk(0, 0, self.size, &mut listing);
        visitor.records(base, &listing.0, stride, count);
    }
}

/// As `seek`, for the last byte before `end`.
#[inline]
fn seek_end<T>(entries: &[(T, usize)], end: usize) -> (usize, usize) {
    match entries {
        [.., (_, start), _] if *start < end => (entries.len() - 1, *start),
        _ => seek(entries, end - 1),
    }
}

/// The entry that holds stream byte `position`, and where that entry starts.
#[inline]
fn seek<T>(entries: &[(T, usize)], position: usize) -> (usize, usize) {
    if position < entries[0].1 {
        return (0, 0);
    }
    let index = entries.partition_point(|(_, end)| *end <= position);
    (index, entries[index - 1].1)
}
