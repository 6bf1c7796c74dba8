//! Accesses to a rank of this host whose memory is not mapped here, as that from `malloc` is not.
//!
//! Such a rank keeps its locks on a board, with a list of what it has attached. In its `absence` the kernel copies to and
//! from its memory. Scattered data, and all that the kernel refuses, are requests even then.

use super::control::{CONTROL_BYTES, Control};
use super::memory::{Access, Update};
use super::{Flavor, Window};
use crate::{Mpi, Peer, Result};
use serde::{Deserialize, Serialize};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::*};
use tresse_layout::{Buffer, Kernel};
use tresse_rail::shm::{BOARD_CAPACITY, BoardId, Region, Way};

/// An update copies its data twice.
const LONGEST_UPDATE: usize = 4 << 10;
/// A count, and then starts and ends.
const MOST_LISTED: usize = (BOARD_CAPACITY - CONTROL_BYTES - 8) / 16;

/// How a rank's neighbours find its board and its memory.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Door {
    board: u32,
    /// Where displacements count from, if it lets others copy.
    base: Option<usize>,
}

/// A rank's board for one window, as any rank of its host sees it.
pub(super) struct Neighbor {
    peer: Peer,
    base: Option<usize>,
    board: Rc<Region>,
    pub control: Control,
}

/// The board, as the rank itself holds it.
pub(super) struct Porch {
    mpi: &'static Mpi,
    pub door: Door,
    pub own: Neighbor,
}

impl Neighbor {
    pub fn behind(door: Door, peer: Peer, mpi: &Mpi) -> Self {
        let board = Rc::new(mpi.boards.board(peer, BoardId(door.board)).as_region());
        Self { peer, base: door.base, control: Control::new(board.clone(), 0), board }
    }

    fn listed(&self) -> &AtomicU64 {
        self.board.long_word(CONTROL_BYTES)
    }

    fn ends(&self, index: u64) -> [&AtomicU64; 2] {
        [8, 16].map(|offset| self.board.long_word(CONTROL_BYTES + index as usize * 16 + offset))
    }

    /// While the list changes it may be wrong about other memory, but only an erroneous access is to such.
    fn has_attached(&self, start: usize, len: usize) -> bool {
        let holds = |[from, to]: [u64; 2]| from <= start as u64 && start.saturating_add(len) as u64 <= to;
        (0..self.listed().load(Acquire)).any(|index| holds(self.ends(index).map(|end| end.load(Relaxed))))
    }
}

impl Porch {
    /// `None` if all boards are in use.
    pub fn open(mpi: &'static Mpi, base: usize) -> Option<Self> {
        let door = Door { board: mpi.boards.acquire()?.0, base: mpi.allows_single_copy.then_some(base) };
        let own = Neighbor::behind(door, mpi.me, mpi);
        own.control.clear();
        own.listed().store(0, Relaxed);
        Some(Self { mpi, door, own })
    }

    fn write(&self, index: u64, ends: [u64; 2]) {
        self.own.ends(index).into_iter().zip(ends).for_each(|(place, end)| place.store(end, Relaxed));
    }

    /// What finds no room on the list is reached by requests.
    pub fn list(&self, start: usize, len: usize) {
        self.strike(start);
        let count = self.own.listed().load(Relaxed);
        if count < MOST_LISTED as u64 {
            self.write(count, [start as u64, start.saturating_add(len) as u64]);
            self.own.listed().store(count + 1, Release);
        }
    }

    pub fn strike(&self, start: usize) {
        let (count, ends) =
            (self.own.listed().load(Relaxed), |index| self.own.ends(index).map(|end| end.load(Relaxed)));
        if let Some(index) = (0..count).find(|index| ends(*index)[0] == start as u64) {
            self.write(index, ends(count - 1));
            self.own.listed().store(count - 1, Release);
        }
    }
}

impl Drop for Porch {
    fn drop(&mut self) {
        // Freeing a window ends with a barrier, after which nobody looks here.
        self.mpi.boards.retire(BoardId(self.door.board), false);
    }
}

impl Window {
    /// The target and the address of an access of `len` bytes, if the kernel is to make it.
    #[inline]
    fn aim(&self, access: Access, len: usize, is_requested: bool) -> Result<Option<(&Neighbor, usize)>> {
        let (target, absence) = (&self.targets[access.rank as usize], &self.local.absence);
        let Some((neighbor, base)) = target.neighbor.as_ref().and_then(|it| Some((it, it.base?))) else {
            return Ok(None);
        };
        // A program that waits for requests may never flush, and a wait for what the kernel has done serves nobody.
        if is_requested && target.state.borrow_mut().has_settled() {
            absence.note_flush();
            absence.is_in_stretch().then(|| self.comm.mpi.advance());
        }
        // The kernel must not overtake a request.
        let may_go =
            absence.favors_kernel(len, self.comm.mpi.sleeper.shares_core()) && target.state.borrow_mut().has_settled();
        let Some(skipped) = access.datatype.contiguous_offset(access.count).filter(|_| may_go) else { return Ok(None) };
        let is_dynamic = self.flavor == Flavor::Dynamic;
        let offset = if is_dynamic { access.displacement } else { target.part.locate(access)? };
        let address = base.wrapping_add_signed(offset.wrapping_add(skipped));
        Ok((!is_dynamic || neighbor.has_attached(address, len)).then_some((neighbor, address)))
    }

    fn touch(&self, way: Way, (neighbor, address): (&Neighbor, usize), local: &Buffer) -> bool {
        self.comm.mpi.engine().rail().local.touch(way, neighbor.peer, address, local)
    }

    /// Puts or gets through the kernel, and returns whether it has.
    pub(super) fn copy_at_neighbor(&self, way: Way, access: Access, data: &Buffer, is_requested: bool) -> Result<bool> {
        Ok(self.aim(access, data.len(), is_requested)?.is_some_and(|place| self.touch(way, place, data)))
    }

    /// Reads, updates and writes back through the kernel, and returns whether it has.
    pub(super) fn update_at_neighbor(
        &self,
        (update, kernel): (Update, Option<Kernel>),
        operand: &Buffer,
        result: Option<&Buffer>,
        access: Access,
        is_requested: bool,
    ) -> Result<bool> {
        let len = access.datatype.bytes(access.count)?;
        let Some(place) = self.aim(access, len, is_requested)?.filter(|_| len <= LONGEST_UPDATE) else {
            return Ok(false);
        };
        let copy = self.outbox.slice(0, len);
        place.0.control.atomically(|| {
            Ok(self.touch(Way::Read, place, &copy)
                && (!update.apply(kernel, &copy, operand, result)? || self.touch(Way::Write, place, &copy)))
        })
    }
}
