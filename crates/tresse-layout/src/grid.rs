//! Parts of multi-dimensional arrays: subarrays and block-cyclic distributions.

use crate::{Block, Datatype, TooLarge};

/// Which indices of one dimension are taken.
#[derive(Clone, Copy, Debug)]
pub enum Distribution {
    Range {
        start: usize,
        len: usize,
    },
    /// Blocks of `block` indices are dealt to `owners` in turn; those of `owner` are taken.
    Cyclic {
        block: usize,
        owners: usize,
        owner: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub size: usize,
    pub taken: Distribution,
}

impl Datatype {
    /// A part of an array of this type, with the extent of the whole array. The axis that varies fastest comes first.
    pub fn array_part(&self, axes: &[Axis]) -> Result<Self, TooLarge> {
        axes.iter().try_fold(self.clone(), |row, axis| row.along(axis))
    }

    fn along(&self, axis: &Axis) -> Result<Self, TooLarge> {
        let at = |index: usize| {
            isize::try_from(index).ok().and_then(|index| index.checked_mul(self.extent())).ok_or(TooLarge)
        };
        let part = match axis.taken {
            Distribution::Range { start, len } => self.placed(at(start)?, len, self.extent())?,
            Distribution::Cyclic { block, owners, owner } => {
                let period = block.checked_mul(owners).ok_or(TooLarge)?.max(1);
                let (first, rounds) = (block * owner, axis.size / period);
                let last = first + rounds * period;
                let whole_rounds = self.contiguous(block)?.repeated(rounds, at(period)?)?;
                Self::indexed(&[
                    Block { displacement: at(first)?, count: 1, datatype: &whole_rounds },
                    Block { displacement: at(last)?, count: axis.size.saturating_sub(last).min(block), datatype: self },
                ])?
            }
        };
        part.resized(0, at(axis.size)?)
    }
}
