//! One-sided communication.
//!
//! Where a target's memory is mapped here, as that of an allocated window is within a host, an access is a plain copy.
//! At a `neighbor` that is busy the kernel copies, and across a fabric a plain put or get is `remote` DMA. The rest go as
//! requests to the target's `server`, which its progress runs, in the background if need be.

mod absence;
mod control;
mod memory;
mod neighbor;
mod origin;
mod paired;
mod remote;
mod server;
mod synchronize;

pub use memory::{Access, Update};
pub use synchronize::LockKind;

use crate::{Comm, Peer, Result, error, require};
use control::{CONTROL_BYTES, Control};
use memory::Local;
use neighbor::{Door, Neighbor, Porch};
use serde::{Deserialize, Serialize};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use tresse_rail::shm::{Offer, Region, Whereabouts};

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
    _borrowed: Borrowed,
}

/// For each rank of the host, its own memory as it is mapped here, and the offset of its part in that.
type Borrowed = Vec<Option<(Region, usize)>>;

/// What each rank tells the others of its part.
type Introduction = (Part, Option<Offer>, Option<Door>);

/// Maps what each of `members` has offered. All ranks call it, and get `None` if any has failed.
fn borrow_memory(comm: &Comm, members: &[usize], offers: &[Introduction]) -> Result<Option<Borrowed>> {
    if offers.iter().all(|(_, offer, _)| offer.is_none()) {
        return Ok(None);
    }
    let map = |rank: &usize| match offers[*rank] {
        (part, ..) if *rank == comm.rank() as usize || part.len == 0 => Some(None),
        (_, offer, _) => {
            offer.and_then(|(whereabouts, len, offset)| Some(Some((Region::open(whereabouts, len).ok()?, offset))))
        }
    };
    let mapped: Option<Vec<_>> = members.iter().map(map).collect();
    let have_all = comm.share(&mapped.is_some())?.into_iter().all(|has| has);
    Ok(mapped.filter(|_| have_all))
}

/// Maps one region for all of `members`, who are on this host. All ranks call it, and get `None` if any has failed.
fn share_region(comm: &Comm, members: &[usize], len: usize) -> Result<Option<Region>> {
    let made = (members[0] == comm.rank() as usize).then(|| Region::create(len).ok()).flatten();
    let offers = comm.share::<Option<Whereabouts>>(&made.as_ref().map(|made| made.2))?;
    let (region, _open) = match made {
        Some((region, file, _)) => (Some(region), Some(file)),
        None => (offers[members[0]].and_then(|whereabouts| Region::open(whereabouts, len).ok()), None),
    };
    let have_all = comm.share(&region.is_some())?.into_iter().all(|has| has);
    Ok(region.filter(|_| have_all))
}

impl Window {
    /// # Safety
    /// Memory that the program gives, here or to [`Window::attach`], must stay valid until it is taken back.
    pub unsafe fn create(comm: &Comm, flavor: Flavor, len: usize, unit: usize) -> Result<Rc<Self>> {
        let (comm, mpi, me) = (comm.duplicate()?, comm.mpi, comm.rank() as usize);

        let (is_shared, peers) = (matches!(flavor, Flavor::Shared { .. }), comm.group().peers());
        let is_allocated = is_shared || flavor == Flavor::Allocate;
        let is_near =
            |rank: &usize| if is_shared { mpi.is_on_this_host(peers[*rank]) } else { mpi.is_local(peers[*rank]) };
        let mut members: Vec<usize> = (0..peers.len()).filter(is_near).collect();
        require!(
            !is_shared || members.len() == peers.len(),
            RMA_SHARED,
            "the ranks are not all on one host; split the communicator with MPI_COMM_TYPE_SHARED"
        );
        let offer = match flavor {
            Flavor::Create(address) if len > 0 => mpi.offer_allocated(address, len, members.len() > 1),
            _ => None,
        };
        let base = if let Flavor::Create(address) = flavor { address } else { 0 };
        mpi.pin_allocated(base, if is_allocated { 0 } else { len });
        let porch = (!is_allocated && members.len() > 1).then(|| Porch::open(mpi, base)).flatten();
        let offers = comm.share(&(Part { len, unit, address: None }, offer, porch.as_ref().map(|porch| porch.door)))?;
        let borrowed = borrow_memory(&comm, &members, &offers)?;
        let mut parts: Vec<Part> = offers.iter().map(|(part, ..)| *part).collect();
        let alignment = if flavor == (Flavor::Shared { padded: false }) { 1 } else { 4096 };
        let lay_out = |members: &[usize]| {
            let mut end = (members.len() * CONTROL_BYTES).next_multiple_of(4096);
            let mut place = |rank: &usize| {
                let next = end.saturating_add(if is_allocated { parts[*rank].len } else { 0 });
                std::mem::replace(&mut end, next.checked_next_multiple_of(alignment).unwrap_or(next))
            };
            (members.iter().map(&mut place).collect::<Vec<usize>>(), end)
        };
        let is_mapped = is_allocated || borrowed.is_some();
        let mut region = if is_mapped { share_region(&comm, &members, lay_out(&members).1)? } else { None };
        let borrowed = borrowed.filter(|_| region.is_some()).unwrap_or_default();
        let porch = porch.filter(|_| region.is_none());
        if region.is_none() {
            members = vec![me];
            region = Region::private(lay_out(&members).1).ok().filter(|_| !is_shared || peers.len() == 1);
            require!(
                comm.share(&region.is_some())?.into_iter().all(|has| has),
                NO_MEM,
                "a rank cannot map the window's memory; free some windows, or raise `ulimit -v` or `vm.max_map_count`"
            );
        }
        let (region, offsets) = (Rc::new(region.expect("every rank has one")), lay_out(&members).0);
        let mut controls: Vec<Option<Control>> = vec![None; peers.len()];
        for (index, (rank, offset)) in members.iter().zip(offsets).enumerate() {
            controls[*rank] = Some(Control::new(region.clone(), index * CONTROL_BYTES));
            parts[*rank].address = Some(match flavor {
                Flavor::Create(address) if *rank == me => address,
                Flavor::Create(_) => borrowed[index].as_ref().map_or(0, |(region, offset)| region.address(*offset)),
                Flavor::Dynamic => 0,
                Flavor::Allocate | Flavor::Shared { .. } => region.address(offset),
            });
        }
        porch.iter().for_each(|porch| controls[me] = Some(porch.own.control.clone()));
        let own = controls[me].clone().expect("a rank is near itself");
        let local = Rc::new(Local::new(mpi, own, parts[me], flavor == Flavor::Dynamic));
        let server = (members.len() < peers.len()).then(|| server::start(comm.clone(), local.clone()));
        let target = |(rank, control): (usize, Option<Control>)| {
            let door = offers[rank].2.filter(|_| control.is_none() && mpi.is_local(peers[rank]));
            let neighbor = door.map(|door| Neighbor::behind(door, peers[rank], mpi));
            Target { part: parts[rank], control, neighbor, state: RefCell::default() }
        };
        let (targets, (epochs, unflushed, next_tag)) =
            (controls.into_iter().enumerate().map(target).collect(), Default::default());
        let outbox = tresse_layout::Buffer::scratch(server::LONGEST_REQUEST)?;
        Ok(Rc::new(Self {
            comm,
            flavor,
            targets,
            local,
            epochs,
            unflushed,
            next_tag,
            porch,
            outbox,
            server,
            _borrowed: borrowed,
        }))
    }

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
