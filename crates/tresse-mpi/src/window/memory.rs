//! A target's memory and locks, as whoever can touch them sees them: the target's server, or an origin on its host.

use super::Part;
use crate::{Result, error, require};
use serde::{Deserialize, Serialize};
use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::*;
use std::{collections::BTreeMap, rc::Rc};
use tresse_layout::{Buffer, Datatype, Kernel, Operator};
use tresse_rail::shm::Region;

const EXCLUSIVE: u32 = 1 << 31;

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
}

/// The lock of `MPI_Win_lock`, and the one that makes updates atomic.
#[derive(Clone)]
pub(super) struct Control {
    region: Rc<Region>,
    offset: usize,
}

impl Control {
    pub fn new(region: Rc<Region>, offset: usize) -> Self {
        Self { region, offset }
    }

    pub fn try_lock(&self, is_exclusive: bool) -> bool {
        let take = |holders: u32| {
            if is_exclusive { (holders == 0).then_some(EXCLUSIVE) } else { (holders < EXCLUSIVE).then(|| holders + 1) }
        };
        self.region.word(self.offset).fetch_update(Acquire, Relaxed, take).is_ok()
    }

    pub fn unlock(&self, is_exclusive: bool) {
        self.region.word(self.offset).fetch_sub(if is_exclusive { EXCLUSIVE } else { 1 }, SeqCst);
    }

    /// Copies `target` to `result` and then updates it, with no other update in between.
    #[inline]
    pub fn update(
        &self,
        target: &Buffer,
        update: Update,
        kernel: Option<Kernel>,
        operand: &Buffer,
        result: Option<&Buffer>,
    ) -> Result<()> {
        let packed = |data: &Buffer| (kernel.is_some() && data.address().is_none()).then(|| data.packed()).transpose();
        let (operand_copy, word) = (packed(operand)?, self.region.word(self.offset + 128));
        let operand = operand_copy.as_ref().unwrap_or(operand);
        while word.swap(1, Acquire) != 0 {
            let mut spins = 0..200;
            while word.load(Relaxed) != 0 {
                if spins.next().is_some() { std::hint::spin_loop() } else { std::thread::yield_now() }
            }
        }
        result.inspect(|result| result.copy_from(target));
        let done = match (update, kernel) {
            (_, Some(kernel)) => packed(target).map(|copy| {
                let total = copy.as_ref().unwrap_or(target);
                kernel.combine(total, total, operand);
                copy.iter().for_each(|copy| target.copy_from(copy));
            }),
            (Update::Nothing, _) => Ok(()),
            (Update::Swap, _) => {
                let (len, [mut old, mut expected]) = (target.len(), [[0; 32]; 2]);
                target.read(0, &mut old[..len]);
                operand.read(len, &mut expected[..len]);
                (old == expected).then(|| target.copy_from(&operand.slice(0, len)));
                Ok(())
            }
            _ => {
                target.copy_from(operand);
                Ok(())
            }
        };
        word.store(0, Release);
        Ok(done?)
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

impl Local {
    pub fn new(control: Control, part: Part, is_dynamic: bool) -> Self {
        Self { control, part, is_dynamic, attached: RefCell::default(), is_closing: Cell::new(false) }
    }

    /// All the memory of a window that is not dynamic.
    pub fn whole(&self, byte: &Rc<Datatype>) -> Buffer {
        view(self.part.address.unwrap_or(0), 0, self.part.len, byte)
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
