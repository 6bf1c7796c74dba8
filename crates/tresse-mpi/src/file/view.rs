//! The part of a file that a rank sees, as a stream of bytes.

use crate::{Result, require};
use serde::{Deserialize, Serialize};
use std::rc::Rc;
use tresse_layout::{Datatype, Primitive};

#[derive(Clone, Serialize, Deserialize)]
pub struct View {
    pub displacement: u64,
    /// The bytes that an elementary type takes in the file.
    pub unit: usize,
    pub is_external: bool,
    layout: Rc<Datatype>,
    pub(super) is_ascending: bool,
}

impl View {
    pub fn bytes() -> Self {
        let layout = Rc::new(Datatype::primitive(Primitive::Unsigned(1)));
        Self { displacement: 0, unit: 1, is_external: false, layout, is_ascending: true }
    }

    pub fn new(displacement: i64, elementary: &Datatype, layout: &Rc<Datatype>, is_external: bool) -> Result<Self> {
        let (size, unit) = (layout.size(), elementary.size());
        require!(displacement >= 0, ARG, "disp is {displacement}, but cannot be negative");
        require!(size.is_multiple_of(unit), TYPE, "a filetype of {size} bytes is not made of etypes of {unit}");
        require!(
            size == 0 || (layout.true_lower_bound() >= 0 && layout.extent() >= 0),
            TYPE,
            "the filetype has a negative displacement"
        );
        let (displacement, unit) =
            (displacement as u64, if is_external { elementary.external_size() } else { unit }.max(1));
        if is_external && layout.external_size() != size {
            require!(
                layout.contiguous_offset(2) == Some(0),
                UNSUPPORTED_DATAREP,
                "in external32, a filetype with gaps needs elements of the same size there as in memory"
            );
            return Ok(Self { displacement, unit, is_external, ..Self::bytes() });
        }
        Ok(Self { displacement, unit, is_external, layout: layout.clone(), is_ascending: layout.is_ascending() })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.layout.size() == 0
    }

    /// Calls `take` with the offset in the file and the length of each run of `len` bytes of the stream, `from` on.
    #[inline]
    pub(super) fn for_each_run(&self, from: usize, len: usize, mut take: impl FnMut(u64, usize)) {
        self.layout
            .for_each_run(from, len, |offset, len| take(self.displacement.wrapping_add_signed(offset as i64), len));
    }

    /// Where a byte of the stream is in the file.
    pub fn offset_of(&self, position: usize) -> u64 {
        let mut found = self.displacement;
        self.for_each_run(position, 1, |offset, _| found = offset);
        found
    }

    /// How many of the stream's bytes in `range` lie before an offset in the file, and those before the range.
    pub(super) fn search(&self, offset: u64, mut range: std::ops::Range<usize>) -> usize {
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            range = if self.offset_of(middle) < offset { middle + 1..range.end } else { range.start..middle };
        }
        range.start
    }

    pub(super) fn position_of(&self, offset: u64) -> usize {
        let tiles = offset.saturating_sub(self.displacement) as usize / self.layout.extent().max(1) as usize + 1;
        self.search(offset, 0..tiles.saturating_mul(self.layout.size()))
    }

    /// Whether `len` bytes of the stream, `from` on, lie at offsets that a file can have.
    pub(super) fn can_hold(&self, from: usize, len: usize) -> bool {
        let tiles = (from as i128 + len as i128) / self.layout.size().max(1) as i128 + 1;
        i128::from(self.displacement) + tiles * self.layout.extent().max(self.layout.size() as isize) as i128
            <= i64::MAX.into()
    }
}
