//! How the ranks of a new window agree on whose memory and locks each can touch.

use super::borrowed::{self, Borrowed};
use super::control::{CONTROL_BYTES, Control};
use super::memory::Local;
use super::neighbor::{Door, Neighbor, Porch};
use super::{Flavor, Part, Target, Window, server};
use crate::{Comm, Result, require};
use std::{cell::RefCell, rc::Rc};
use tresse_rail::shm::{Offer, Region, Whereabouts};

/// What each rank tells the others of its part.
type Introduction = (Part, Option<Offer>, Option<Door>);

/// The ranks whose memory is mapped here, which always include this one.
struct Mapped {
    ranks: Vec<usize>,
    /// Their locks, and then any memory that is allocated. Where there is none, the locks are on their boards.
    region: Option<Rc<Region>>,
    /// The region is the other ranks' too.
    is_shared: bool,
    borrowed: Borrowed,
}

impl Flavor {
    fn is_allocated(self) -> bool {
        matches!(self, Self::Allocate | Self::Shared { .. })
    }

    /// Where the part of each of `ranks` lies in their region, and the region's length.
    fn lay_out(self, ranks: &[usize], all: &[Introduction]) -> (Vec<usize>, usize) {
        let alignment = if self == (Self::Shared { padded: false }) { 1 } else { 4096 };
        let mut end = (ranks.len() * CONTROL_BYTES).next_multiple_of(4096);
        let place = |rank: &usize| {
            let next = end.saturating_add(if self.is_allocated() { all[*rank].0.len } else { 0 });
            std::mem::replace(&mut end, next.checked_next_multiple_of(alignment).unwrap_or(next))
        };
        (ranks.iter().map(place).collect(), end)
    }
}

/// The ranks that this one may share memory with, itself among them.
fn near_ranks(comm: &Comm, flavor: Flavor) -> Result<Vec<usize>> {
    let (must_share, peers) = (matches!(flavor, Flavor::Shared { .. }), comm.group().peers());
    let is_near = |rank: &usize| match must_share {
        true => comm.mpi.is_on_this_host(peers[*rank]),
        false => comm.mpi.is_local(peers[*rank]),
    };
    let near: Vec<usize> = (0..peers.len()).filter(is_near).collect();
    require!(
        !must_share || near.len() == peers.len(),
        RMA_SHARED,
        "the ranks are not all on one host; split the communicator with MPI_COMM_TYPE_SHARED"
    );
    Ok(near)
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

impl Mapped {
    /// All ranks call it. They map all that are `near`, or if any fails, each only itself.
    fn agree(comm: &Comm, flavor: Flavor, near: Vec<usize>, all: &[Introduction]) -> Result<Self> {
        let offers: Vec<_> = all.iter().map(|(part, offer, _)| (part.len, *offer)).collect();
        let (borrowed, alone) = (borrowed::map(comm, &near, &offers)?, vec![comm.rank() as usize]);
        if near.len() == all.len() && all.iter().all(|(.., door)| door.is_some()) {
            let ranks = if borrowed.is_some() { near } else { alone };
            return Ok(Self { ranks, region: None, is_shared: false, borrowed: borrowed.unwrap_or_default() });
        }
        if (flavor.is_allocated() || borrowed.is_some())
            && let Some(region) = share_region(comm, &near, flavor.lay_out(&near, all).1)?
        {
            let borrowed = borrowed.unwrap_or_default();
            return Ok(Self { ranks: near, region: Some(Rc::new(region)), is_shared: true, borrowed });
        }
        let may_be_private = !matches!(flavor, Flavor::Shared { .. }) || all.len() == 1;
        let region = Region::private(flavor.lay_out(&alone, all).1).ok().filter(|_| may_be_private);
        require!(
            comm.share(&region.is_some())?.into_iter().all(|has| has),
            NO_MEM,
            "a rank cannot map the window's memory; free some windows, or raise `ulimit -v` or `vm.max_map_count`"
        );
        Ok(Self { ranks: alone, region: region.map(Rc::new), is_shared: false, borrowed: Borrowed::new() })
    }

    fn targets(&self, comm: &Comm, flavor: Flavor, all: &[Introduction]) -> Box<[Target]> {
        let (mpi, me) = (comm.mpi, comm.rank() as usize);
        let target = |((part, _, door), peer): (&Introduction, _)| {
            let door = door.filter(|_| !self.is_shared && mpi.is_local(peer));
            let neighbor = door.map(|door| Neighbor::behind(door, peer, mpi));
            Target { part: *part, control: None, neighbor, state: RefCell::default() }
        };
        let mut targets: Box<[Target]> = all.iter().zip(comm.group().peers().iter().copied()).map(target).collect();
        for (index, (rank, offset)) in self.ranks.iter().zip(flavor.lay_out(&self.ranks, all).0).enumerate() {
            let (target, region) = (&mut targets[*rank], self.region.as_ref());
            let in_region = || region.map(|region| Control::new(region.clone(), index * CONTROL_BYTES));
            target.control = target.neighbor.take().map(|neighbor| neighbor.control).or_else(in_region);
            target.part.address = Some(match flavor {
                Flavor::Create(address) if *rank == me => address,
                Flavor::Create(_) => {
                    self.borrowed[index].as_ref().map_or(0, |(region, offset)| region.address(*offset))
                }
                Flavor::Dynamic => 0,
                Flavor::Allocate | Flavor::Shared { .. } => region.map_or(0, |region| region.address(offset)),
            });
        }
        targets
    }
}

impl Window {
    /// # Safety
    /// Memory that the program gives, here or to [`Window::attach`], must stay valid until it is taken back.
    pub unsafe fn create(comm: &Comm, flavor: Flavor, len: usize, unit: usize) -> Result<Rc<Self>> {
        let (comm, mpi) = (comm.duplicate()?, comm.mpi);
        let near = near_ranks(&comm, flavor)?;
        let (base, offer) = match flavor {
            Flavor::Create(address) => (address, borrowed::offer(&comm, address, len, near.len() > 1)?),
            _ => (0, None),
        };
        mpi.pin_allocated(base, if flavor.is_allocated() { 0 } else { len });
        let porch = (!flavor.is_allocated() && near.len() > 1).then(|| Porch::open(mpi, base)).flatten();
        let all = comm.share(&(Part { len, unit, address: None }, offer, porch.as_ref().map(|porch| porch.door)))?;

        let mapped = Mapped::agree(&comm, flavor, near, &all)?;
        offer.inspect(|_| mpi.note_offer_answered(base, len));
        let targets = mapped.targets(&comm, flavor, &all);
        let Target { control, part, .. } = &targets[comm.rank() as usize];
        let control = control.clone().expect("a rank is near itself");
        let local = Rc::new(Local::new(mpi, control, *part, flavor == Flavor::Dynamic));
        let outbox = tresse_layout::Buffer::scratch(server::LONGEST_REQUEST)?;
        let server = (mapped.ranks.len() < all.len()).then(|| server::start(comm.clone(), local.clone()));
        let (porch, (epochs, unflushed, next_tag)) = (porch.filter(|_| !mapped.is_shared), Default::default());
        let _borrowed = mapped.borrowed;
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
            _borrowed,
        }))
    }
}
