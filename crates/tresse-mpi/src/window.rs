//! One-sided communication.
//!
//! Where a target's memory is mapped here, as that of an allocated window is within a host, an access is a plain copy.
//! At a `neighbor` that is busy the kernel copies, and across a fabric a plain put or get is `remote` DMA. The rest go as
//! requests to the target's `server`, which its progress runs, in the background if need be.

mod absence;
mod borrowed;
mod control;
mod create;
mod memory;
mod neighbor;
mod origin;
mod paired;
mod remote;
mod server;
mod synchronize;

pub(crate) use borrowed::KeptMappings;
pub use memory::{Access, Update};
pub use synchronize::LockKind;

use crate::{Comm, Peer, Result, error, require};
use control::Control;
use memory::Local;
use neighbor::{Neighbor, Porch};
use serde::{Deserialize, Serialize};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// The program's memory, at this address.
    Create(usize),
    Allocate,
    /// Unless it is `padded`, each rank's memory follows the last one's without a gap.
    Shared {
        padded: bool,
    },
    Dynamic,
}

/// A rank's part of a window.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Part {
    pub len: usize,
    /// The bytes in one unit of displacement.
    pub unit: usize,
    /// Where it is in this process, if it is.
    pub address: Option<usize>,
}

struct Target {
    part: Part,
    /// Its locks, if they and its memory can be touched from here.
    control: Option<Control>,
    /// If it is of this host, but its memory is not mapped here.
    neighbor: Option<Neighbor>,
    state: RefCell<origin::TargetState>,
}

impl Target {
    /// Its locks, if they can be taken from here.
    #[inline]
    fn locks(&self) -> Option<&Control> {
        self.control.as_ref().or(self.neighbor.as_ref().map(|neighbor| &neighbor.control))
    }
}

pub struct Window {
    comm: Rc<Comm>,
    pub flavor: Flavor,
    targets: Box<[Target]>,
    local: Rc<Local>,
    epochs: RefCell<synchronize::Epochs>,
    /// The targets that have been sent something since all were last flushed.
    unflushed: RefCell<Vec<u32>>,
    next_tag: Cell<u32>,
    porch: Option<Porch>,
    /// Where a request is put together, or a neighbour's data updated.
    outbox: tresse_layout::Buffer,
    server: Option<crate::Task>,
    _borrowed: borrowed::Borrowed,
}

impl Window {
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    fn peer(&self, rank: u32) -> Peer {
        self.comm.group().peers()[rank as usize]
    }

    pub fn part(&self, rank: u32) -> Part {
        self.targets[rank as usize].part
    }

    /// # Safety
    /// As for [`Window::create`].
    pub unsafe fn attach(&self, address: usize, len: usize) -> Result<()> {
        require!(self.flavor == Flavor::Dynamic, RMA_FLAVOR, "the window was not made by MPI_Win_create_dynamic");
        self.local.attached.borrow_mut().insert(address, len);
        self.comm.mpi.pin_allocated(address, len);
        self.porch.iter().for_each(|porch| porch.list(address, len));
        Ok(())
    }

    pub fn detach(&self, address: usize) -> Result<()> {
        require!(self.flavor == Flavor::Dynamic, RMA_FLAVOR, "the window was not made by MPI_Win_create_dynamic");
        self.porch.iter().for_each(|porch| porch.strike(address));
        let found = self.local.attached.borrow_mut().remove(&address);
        found.map(drop).ok_or_else(|| error!(RMA_ATTACH, "no memory is attached at {address:#x}"))
    }

    /// Called by all. Nothing may be done with the window afterwards.
    pub fn free(&self) -> Result<()> {
        self.require_no_epoch()?;
        let flushed = self.flush_all(true);
        self.comm.run(&crate::Collective::Barrier)?;
        if let Some(server) = &self.server {
            self.local.is_closing.set(true);
            self.local.listening.get().inspect(|receive| self.comm.mpi.tasks.wake(*receive));
            self.comm.mpi.wait_until(|| server.result().cloned())?;
        }
        flushed
    }
}
