//! A layout compiled into nested loops, which can be entered at any byte of its packed stream.

use std::rc::Rc;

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
    Runs(Rc<[(isize, usize)]>),
    /// Any shapes, each with where it ends in the stream.
    Parts(Rc<[(Shape, usize)]>),
}

/// Receives the innermost loops of a walk, in stream order.
pub(crate) trait Visitor {
    fn run(&mut self, offset: isize, len: usize);
    fn strided(&mut self, offset: isize, len: usize, stride: isize, count: usize);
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
        for shape in shapes.into_iter().filter(|shape| shape.size > 0) {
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
        Self { offset: 0, size, form: Form::Runs(runs.into()) }
    }

    /// Visits bytes `from..to` of the stream of this shape placed at `base`.
    fn walk(&self, base: isize, mut from: usize, to: usize, visitor: &mut impl Visitor) {
        let base = base.wrapping_add(self.offset);
        match &self.form {
            Form::Run => visitor.run(base.wrapping_add_unsigned(from), to - from),
            Form::Repeat { stride, inner } => inner.walk_repeats(base, *stride, from, to, visitor),
            Form::Runs(runs) => {
                let (first, mut start) = seek(runs, from);
                for &(offset, end) in &runs[first..] {
                    visitor.run(base.wrapping_add(offset).wrapping_add_unsigned(from - start), end.min(to) - from);
                    if end >= to {
                        break;
                    }
                    (from, start) = (end, end);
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
        } else {
            (0..whole as isize).for_each(|copy| self.walk(at.wrapping_add(copy * stride), 0, self.size, visitor));
        }
        if left % self.size > 0 {
            self.walk(at.wrapping_add(stride.wrapping_mul(whole as isize)), 0, left % self.size, visitor);
        }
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
