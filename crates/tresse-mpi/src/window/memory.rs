//! A target's memory, as whoever can touch it sees it: the target's server, or an origin on its host.

use super::{Part, absence::Absence, control::Control};
use crate::{Mpi, OperationId, Result, error, require};
use serde::{Deserialize, Serialize};
use std::cell::{Cell, RefCell};
use std::{collections::BTreeMap, rc::Rc};
use tresse_layout::{Buffer, Datatype, Kernel, Operator};

/// Some data of a target.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub rank: u32,
    pub displacement: isize,
    pub count: usize,
    pub datatype: &'a Rc<Datatype>,
}

/// What an accumulating call does to each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Update {
    Combine(Operator),
    Replace,
    Nothing,
    /// The operand is the new value, and then the one that the old must equal.
    Swap,
}

impl Update {
    #[inline]
    pub(super) fn kernel(self, datatype: &Datatype) -> Result<Option<Kernel>> {
        let Self::Combine(operator) = self else { return Ok(None) };
        let kernel = Kernel::new(operator, datatype);
        kernel.map(Some).ok_or_else(|| error!(OP, "the operation ({operator:?}) is not defined for this datatype"))
    }

    /// Copies `target` to `result` and then updates it. Returns whether it has written there.
    #[inline]
    pub(super) fn apply(
        self,
        kernel: Option<Kernel>,
        target: &Buffer,
        operand: &Buffer,
        result: Option<&Buffer>,
    ) -> Result<bool> {
        let packed = |data: &Buffer| data.address().is_none().then(|| data.packed()).transpose();
        result.inspect(|result| result.copy_from(target));
        match (self, kernel) {
            (_, Some(kernel)) => {
                let (target_copy, operand_copy) = (packed(target)?, packed(operand)?);
                let total = target_copy.as_ref().unwrap_or(target);
                kernel.combine(total, total, operand_copy.as_ref().unwrap_or(operand));
                target_copy.iter().for_each(|copy| target.copy_from(copy));
            }
            (Self::Nothing, _) => return Ok(false),
            (Self::Swap, _) => {
                let (len, [mut old, mut expected]) = (target.len(), [[0; 32]; 2]);
                target.read(0, &mut old[..len]);
                operand.read(len, &mut expected[..len]);
                if old != expected {
                    return Ok(false);
                }
                target.copy_from(&operand.slice(0, len));
            }
            _ => target.copy_from(operand),
        }
        Ok(true)
    }
}

/// This rank's own side of a window.
pub(super) struct Local {
    pub control: Control,
    part: Part,
    is_dynamic: bool,
    /// The length of the memory at each address.
    pub attached: RefCell<BTreeMap<usize, usize>>,
    pub is_closing: Cell<bool>,
    /// The server's latest receive for a request.
    pub listening: Cell<Option<OperationId>>,
    /// How many origins have ended their epochs by a request, and have not been waited for.
    pub completions: Cell<usize>,
    pub absence: Absence,
}

impl Part {
    /// The offset of an access, which must lie within the part.
    #[inline]
    pub(super) fn locate(&self, Access { rank, displacement, count, datatype }: Access) -> Result<isize> {
        let (offset, len) = (displacement as i128 * self.unit as i128, self.len);
        let (lowest, span) = match datatype.contiguous_offset(count) {
            Some(lowest) => (lowest, datatype.bytes(count)?),
            None => datatype.footprint(count)?,
        };
        let start = offset + lowest as i128;
        require!(
            start >= 0 && start + span as i128 <= len as i128,
            RMA_RANGE,
            "{span} bytes at offset {start} are not within the {len} of rank {rank}'s window"
        );
        Ok(offset as isize)
    }
}

/// The caller has checked that the data lies in a window's memory, which stays valid while the window is used.
#[inline]
pub(super) fn view(address: usize, offset: isize, count: usize, datatype: &Rc<Datatype>) -> Buffer {
    // SAFETY: see above, and the promise made to `Window::create`.
    unsafe {
        Buffer::typed(std::ptr::with_exposed_provenance_mut(address.wrapping_add_signed(offset)), count, datatype)
    }
}

/// As `view`, for plain bytes.
#[inline(always)]
pub(super) fn bytes_at(address: usize, len: usize) -> Buffer {
    // SAFETY: as for `view`.
    unsafe { Buffer::contiguous(std::ptr::with_exposed_provenance_mut(address), len) }
}

impl Local {
    pub fn new(mpi: &'static Mpi, control: Control, part: Part, is_dynamic: bool) -> Self {
        let (attached, is_closing, listening, completions) = Default::default();
        Self {
            control,
            part,
            is_dynamic,
            attached,
            is_closing,
            listening,
            completions,
            absence: Absence::new(&mpi.tasks.rounds),
        }
    }

    /// All the memory of a window that is not dynamic.
    pub fn whole(&self) -> Buffer {
        bytes_at(self.part.address.unwrap_or(0), self.part.len)
    }

    pub fn resolve(&self, access: Access) -> Result<Buffer> {
        let Access { rank, displacement, count, datatype } = access;
        if !self.is_dynamic {
            return Ok(view(self.part.address.unwrap_or(0), self.part.locate(access)?, count, datatype));
        }
        let attached = self.attached.borrow();
        let mut is_attached = true;
        datatype.for_each_run(0, datatype.bytes(count)?, |offset, len| {
            // A run may go on from one attached piece into the next.
            let (mut at, end) = (
                displacement.wrapping_add(offset) as usize,
                (displacement.wrapping_add(offset) as usize).saturating_add(len),
            );
            while is_attached && at < end {
                let piece =
                    attached.range(..=at).rev().map(|(start, len)| start + len).find(|piece_end| *piece_end > at);
                (is_attached, at) = (piece.is_some(), piece.unwrap_or(end));
            }
        });
        require!(
            is_attached,
            RMA_RANGE,
            "rank {rank} has not attached all the memory of an access at {displacement:#x}"
        );
        Ok(view(0, displacement, count, datatype))
    }
}
