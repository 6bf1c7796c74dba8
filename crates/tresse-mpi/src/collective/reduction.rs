//! An operator bound to a datatype. Algorithms apply it to packed, contiguous data only.

use crate::{Result, error};
use std::rc::Rc;
use tresse_layout::{Buffer, Datatype, Kernel, Operator};

/// Called with two addresses and a count of elements; it replaces the second operand with `first op second`.
pub type UserFunction = dyn Fn(*mut u8, *mut u8, usize);

#[derive(Clone)]
pub enum Reduction {
    /// `unit` is the packed size of what the operator takes as one.
    Builtin {
        kernel: Kernel,
        unit: usize,
    },
    User {
        function: Rc<UserFunction>,
        datatype: Rc<Datatype>,
        commutes: bool,
    },
}

impl Reduction {
    #[inline]
    pub fn builtin(operator: Operator, datatype: &Datatype) -> Result<Self> {
        let kernel = Kernel::new(operator, datatype);
        let kernel =
            kernel.ok_or_else(|| error!(OP, "the operation ({operator:?}) is not defined for this datatype"))?;
        Ok(Self::Builtin { kernel, unit: datatype.size() })
    }

    pub(super) fn commutes(&self) -> bool {
        !matches!(self, Self::User { commutes: false, .. })
    }

    pub(super) fn unit(&self) -> usize {
        match self {
            Self::Builtin { unit, .. } => *unit,
            Self::User { datatype, .. } => datatype.size(),
        }
        .max(1)
    }

    /// The kernel, if it can work on a message frame by frame: a frame ends with a cache line, and must not split an element.
    pub(super) fn kernel_for_frames(&self) -> Option<Kernel> {
        let Self::Builtin { kernel, unit } = *self else { return None };
        64_usize.is_multiple_of(unit).then_some(kernel)
    }

    /// Stores `left op right` in `out`, which may be either. All three are contiguous and equally long.
    pub(super) fn combine(&self, out: &Buffer, left: &Buffer, right: &Buffer) -> Result<()> {
        let (function, datatype) = match self {
            Self::User { function, datatype, .. } if !out.is_empty() => (function, datatype),
            Self::User { .. } => return Ok(()),
            Self::Builtin { kernel, .. } => {
                kernel.combine(out, left, right);
                return Ok(());
            }
        };
        let count = out.len() / datatype.size();
        // The program's function wants operands laid out as its datatype says. It may assign whole structs, so even a
        // single one needs room for its padding.
        let offset = datatype.contiguous_offset(count.max(2));
        let laid_out = |operand: &Buffer, usable: bool| -> Result<(Buffer, *mut u8)> {
            match operand.address().zip(offset).filter(|_| usable) {
                Some((address, offset)) => Ok((operand.clone(), address.wrapping_offset(offset.wrapping_neg()))),
                None => Ok(Buffer::typed_scratch(count, datatype).inspect(|(copy, _)| copy.copy_from(operand))?),
            }
        };
        let is_in_place = right.address() == out.address();
        let works_in_out = is_in_place || (left.address() != out.address() && offset.is_some());
        if works_in_out {
            out.copy_from(right);
        }
        let (first, second) = (laid_out(left, true)?, laid_out(if works_in_out { out } else { right }, works_in_out)?);
        function(first.1, second.1, count);
        out.copy_from(&second.0);
        Ok(())
    }

    /// Combines all `operands` in order into `out`. `work` may be overwritten, and may be one of the first two.
    pub(super) fn fold(&self, out: &Buffer, work: &Buffer, operands: &[Buffer]) -> Result<()> {
        let mut total = &operands[0];
        for (index, next) in operands.iter().enumerate().skip(1) {
            let into = if index + 1 == operands.len() { out } else { work };
            self.combine(into, total, next)?;
            total = into;
        }
        out.copy_from(total);
        Ok(())
    }

    /// Replaces `second` with `first op second`, in any layout.
    pub fn apply(&self, first: &Buffer, second: &Buffer) -> Result<()> {
        let total = packed(second)?;
        self.combine(&total, &packed(first)?, &total)?;
        second.copy_from(&total);
        Ok(())
    }
}

/// The data, contiguous: itself if it is so already.
pub(super) fn packed(data: &Buffer) -> Result<Buffer> {
    Ok(if data.address().is_some() { data.clone() } else { data.packed()? })
}

/// Contiguous room for a result: `receive` itself if it is so already.
pub(super) fn room_for(receive: &Buffer) -> Result<Buffer> {
    Ok(if receive.address().is_some() { receive.clone() } else { Buffer::scratch(receive.len())? })
}

#[cfg(test)]
mod tests {
    use super::*;
    use tresse_layout::Primitive;

    #[test]
    fn a_function_that_assigns_one_padded_struct_writes_nothing_past_its_operand() {
        let datatype = Rc::new(Datatype::primitive(Primitive::Unsigned(4)).resized(0, 8).unwrap());
        // SAFETY: each operand has the datatype's extent.
        let function = Rc::new(|first: *mut u8, second: *mut u8, _| unsafe { first.copy_to(second, 8) });
        let reduction = Reduction::User { function, datatype, commutes: true };
        let [left, right] = [1, 2].map(|byte| Buffer::from_bytes(&[byte; 8]).unwrap());
        reduction.combine(&right.slice(0, 4), &left.slice(0, 4), &right.slice(0, 4)).unwrap();
        assert_eq!(right.to_vec(), [1, 1, 1, 1, 2, 2, 2, 2]);
    }
}
