//! Datatypes: bounds as the MPI standard defines them, with the compiled shape and the signature.

use crate::{Primitive, shape::Shape, signature::Signature};

/// A size or a bound does not fit in an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Datatype {
    pub(crate) shape: Shape,
    pub(crate) signature: Signature,
    /// The value and index of a type that `MINLOC` and `MAXLOC` work on.
    pub(crate) pair: Option<(Primitive, Primitive)>,
    bounds: Span,
    /// The lower and the upper bound were set by resizing or by a marker, and so outrank those of plain data.
    marked: [bool; 2],
    pub(crate) data: Span,
    alignment: usize,
}

/// `count` adjacent copies of `datatype`, starting `displacement` bytes in.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub displacement: isize,
    pub count: usize,
    pub datatype: &'a Datatype,
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Span {
    pub lower: isize,
    pub upper: isize,
}

impl Span {
    fn new(lower: i128, upper: i128) -> Result<Self, TooLarge> {
        let fit = |value: i128| isize::try_from(value).map_err(|_| TooLarge);
        fit(upper - lower)?;
        Ok(Self { lower: fit(lower)?, upper: fit(upper)? })
    }

    /// What `count` copies cover, the first at `start` and each next one `stride` further.
    pub fn swept(self, start: isize, count: usize, stride: isize) -> Result<Self, TooLarge> {
        let (start, reach) = (start as i128, (count as i128 - 1) * stride as i128);
        Self::new(start + self.lower as i128 + reach.min(0), start + self.upper as i128 + reach.max(0))
    }

    fn join(self, other: Option<Self>) -> Result<Option<Self>, TooLarge> {
        let other = other.unwrap_or(self);
        Self::new(self.lower.min(other.lower) as i128, self.upper.max(other.upper) as i128).map(Some)
    }
}

impl Datatype {
    pub fn primitive(element: Primitive) -> Self {
        let span = Span { lower: 0, upper: element.size() as isize };
        let (shape, signature) = (Shape::run(0, element.size()), Signature::Uniform(element));
        Self {
            shape,
            signature,
            pair: None,
            bounds: span,
            marked: [false; 2],
            data: span,
            alignment: element.part_size(),
        }
    }

    /// A C struct of a value and an index.
    pub fn pair(value: Primitive, index: Primitive) -> Self {
        let (first, second) = (Self::primitive(value), Self::primitive(index));
        let displacement = value.size().next_multiple_of(index.part_size()) as isize;
        let fields = [
            Block { displacement: 0, count: 1, datatype: &first },
            Block { displacement, count: 1, datatype: &second },
        ];
        Self { pair: Some((value, index)), ..Self::structure(&fields).expect("two elements fit") }
    }

    pub fn empty() -> Self {
        let nothing = Span::default();
        Self { shape: Shape::run(0, 0), bounds: nothing, data: nothing, ..Self::primitive(Primitive::Unsigned(1)) }
    }

    /// `MPI_LB` or `MPI_UB`.
    pub fn marker(is_upper: bool) -> Self {
        Self { marked: [!is_upper, is_upper], ..Self::empty() }
    }

    #[inline]
    pub fn contiguous(&self, count: usize) -> Result<Self, TooLarge> {
        self.repeated(count, self.extent())
    }

    /// `count` copies, `stride` bytes apart.
    #[inline(always)]
    pub fn repeated(&self, count: usize, stride: isize) -> Result<Self, TooLarge> {
        self.placed(0, count, stride)
    }

    #[inline(always)]
    pub(crate) fn placed(&self, start: isize, count: usize, stride: isize) -> Result<Self, TooLarge> {
        if count == 0 || (self.size() == 0 && self.marked == [false; 2]) {
            return Ok(Self::empty());
        }
        Ok(Self {
            data: if self.bytes(count)? == 0 { Span::default() } else { self.data.swept(start, count, stride)? },
            bounds: self.bounds.swept(start, count, stride)?,
            shape: self.shape.repeated(count, stride).shifted(start),
            signature: self.signature.clone(),
            ..*self
        })
    }

    /// Blocks one after another, with no padding at the end.
    pub fn indexed(blocks: &[Block]) -> Result<Self, TooLarge> {
        if let [Block { datatype, .. }, rest @ ..] = blocks
            && datatype.is_plain()
            && rest.iter().all(|block| std::ptr::eq(block.datatype, *datatype))
            && blocks.iter().any(|block| block.count > 0)
        {
            return datatype.in_runs(blocks);
        }
        let (mut plain, mut marks, mut data) = (None, [None; 2], None);
        let (mut size, mut alignment) = (0_usize, 1);
        let mut shapes = Vec::with_capacity(blocks.len());
        for block in blocks {
            let part = block.datatype.placed(block.displacement, block.count, block.datatype.extent())?;
            for side in (0..2).filter(|side| part.marked[*side]) {
                (marks[side], plain) = (part.bounds.join(marks[side])?, part.bounds.join(plain)?);
            }
            if part.size() > 0 {
                (plain, data) = (part.bounds.join(plain)?, part.data.join(data)?);
                size = size.checked_add(part.size()).filter(|size| *size <= isize::MAX as usize).ok_or(TooLarge)?;
                alignment = alignment.max(part.alignment);
                shapes.push(part.shape);
            }
        }
        let signatures =
            blocks.iter().map(|block| (block.datatype.signature.clone(), block.count * block.datatype.size()));
        let [lower, upper] = marks.map(|mark| mark.or(plain).unwrap_or_default());
        let pair = blocks.first().and_then(|first| first.datatype.pair);
        Ok(Self {
            shape: Shape::sequence(shapes),
            signature: Signature::sequence(signatures),
            pair: pair.filter(|_| blocks.iter().all(|block| block.datatype.pair == pair)),
            bounds: Span::new(lower.lower as i128, upper.upper as i128)?,
            marked: marks.map(|mark| mark.is_some()),
            data: data.unwrap_or_default(),
            alignment,
        })
    }

    /// Whether it is data from its address to the end of its extent, and nothing else.
    fn is_plain(&self) -> bool {
        self.size() > 0 && self.contiguous_offset(2) == Some(0) && self.bounds.lower == 0 && self.marked == [false; 2]
    }

    /// As `indexed`, but quicker, for blocks of this plain type that are not all empty.
    fn in_runs(&self, blocks: &[Block]) -> Result<Self, TooLarge> {
        let (mut lower, mut upper, mut size) = (isize::MAX, isize::MIN, 0_isize);
        let (mut runs, mut last_end) = (Vec::with_capacity(blocks.len()), None);
        for &Block { displacement, count, .. } in blocks.iter().filter(|block| block.count > 0) {
            let len = self.bytes(count)? as isize;
            let end = displacement.checked_add(len).ok_or(TooLarge)?;
            (lower, upper, size) = (lower.min(displacement), upper.max(end), size.checked_add(len).ok_or(TooLarge)?);
            match runs.last_mut().filter(|_| last_end == Some(displacement)) {
                Some((_, through)) => *through = size as usize,
                None => runs.push((displacement, size as usize)),
            }
            last_end = Some(end);
        }
        let span = Span::new(lower as i128, upper as i128)?;
        Ok(Self { shape: Shape::of_runs(&runs), signature: self.signature.clone(), bounds: span, data: span, ..*self })
    }

    /// Blocks one after another, padded at the end as a C compiler pads a struct.
    pub fn structure(blocks: &[Block]) -> Result<Self, TooLarge> {
        let mut whole = Self::indexed(blocks)?;
        if !whole.marked[1] && whole.extent() >= 0 {
            let (lower, padded) =
                (whole.bounds.lower as i128, (whole.extent() as usize).next_multiple_of(whole.alignment));
            whole.bounds = Span::new(lower, lower + padded as i128)?;
        }
        Ok(whole)
    }

    pub fn resized(&self, lower: isize, extent: isize) -> Result<Self, TooLarge> {
        Ok(Self {
            bounds: Span::new(lower as i128, lower as i128 + extent as i128)?,
            marked: [true; 2],
            ..self.clone()
        })
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.shape.size
    }

    /// The bytes of data in `count` copies.
    #[inline]
    pub fn bytes(&self, count: usize) -> Result<usize, TooLarge> {
        self.size().checked_mul(count).filter(|bytes| *bytes <= isize::MAX as usize).ok_or(TooLarge)
    }

    pub fn lower_bound(&self) -> isize {
        self.bounds.lower
    }

    #[inline]
    pub fn extent(&self) -> isize {
        self.bounds.upper - self.bounds.lower
    }

    pub fn true_lower_bound(&self) -> isize {
        self.data.lower
    }

    pub fn true_extent(&self) -> isize {
        self.data.upper - self.data.lower
    }

    /// The offset of the data of `count` copies, if that data is one run in stream order.
    #[inline]
    pub fn contiguous_offset(&self, count: usize) -> Option<isize> {
        let adjacent = count <= 1 || self.extent() == self.size() as isize || self.size() == 0;
        (self.shape.is_run() && adjacent).then_some(self.shape.offset)
    }

    /// The number of basic elements in the first `bytes` of a stream of this type, unless those end inside one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.signature.weigh(bytes, &|_| 1)
    }

    /// The bytes that the first `elements` basic elements of a stream of this type take.
    pub fn bytes_of_elements(&self, elements: usize) -> Result<usize, TooLarge> {
        let per_copy = self.elements_in(self.size()).unwrap_or(0).max(1);
        let (mut bytes, mut rest) = (self.bytes(elements / per_copy)?, elements % per_copy);
        self.signature.stretches(self.size(), &mut |element, stretch| {
            let taken = rest.min(stretch / element.size());
            rest -= taken;
            bytes += taken * element.size();
        });
        Ok(bytes)
    }
}
