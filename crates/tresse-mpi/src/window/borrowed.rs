//! The memory of a created window, as the ranks of a host map it from each other.

use crate::{Comm, Result};
use rustc_hash::FxHashMap;
use std::{cell::RefCell, rc::Rc};
use tresse_rail::shm::{Offer, Region, Whereabouts};

/// How many mappings are kept, and how many bytes. One keeps its memory even after the owner has freed that.
const MOST_KEPT: (usize, usize) = (256, 64 << 20);

/// For each rank of the host, its own memory as it is mapped here, and the offset of its part in that.
pub(super) type Borrowed = Vec<Option<(Rc<Region>, usize)>>;

/// Programs put the same memory in one window after another, and a new mapping costs a fault for each page.
#[derive(Default)]
pub(crate) struct KeptMappings(RefCell<FxHashMap<(Whereabouts, usize), Rc<Region>>>);

impl KeptMappings {
    fn open(&self, whereabouts: Whereabouts, len: usize) -> Option<Rc<Region>> {
        let kept = &mut *self.0.borrow_mut();
        if let Some(region) = kept.get(&(whereabouts, len)) {
            return Some(region.clone());
        }
        // An owner that has used a descriptor again has closed the file that it was for.
        kept.retain(|([process, descriptor, _], _), _| [*process, *descriptor] != whereabouts[..2]);
        if kept.len() >= MOST_KEPT.0 || kept.keys().map(|(_, len)| len).sum::<usize>() + len > MOST_KEPT.1 {
            kept.clear();
        }
        let region = Rc::new(Region::open(whereabouts, len).ok()?);
        kept.extend((len <= MOST_KEPT.1).then(|| ((whereabouts, len), region.clone())));
        Some(region)
    }
}

/// How this rank's neighbours can map its part. All ranks call it, since one's offer is of no use without the others'.
pub(super) fn offer(comm: &Comm, address: usize, len: usize, has_neighbors: bool) -> Result<Option<Offer>> {
    let is_willing = !has_neighbors || len == 0 || comm.mpi.may_offer_allocated(address, len);
    // Another job may be of a release that does not ask.
    let are_all =
        if comm.routes()?.is_one_job { comm.share(&is_willing)?.into_iter().all(|is| is) } else { is_willing };
    Ok((are_all && has_neighbors && len > 0).then(|| comm.mpi.offer_allocated(address, len)).flatten())
}

/// Maps what each of `members` has offered, unless its part has no length. All ranks call it, and get `None` if any has failed.
pub(super) fn map(comm: &Comm, members: &[usize], offers: &[(usize, Option<Offer>)]) -> Result<Option<Borrowed>> {
    if offers.iter().all(|(_, offer)| offer.is_none()) {
        return Ok(None);
    }
    let map = |rank: &usize| match offers[*rank] {
        (len, _) if *rank == comm.rank() as usize || len == 0 => Some(None),
        (_, offer) => {
            let (whereabouts, len, offset) = offer?;
            Some(Some((comm.mpi.kept_mappings.open(whereabouts, len)?, offset)))
        }
    };
    let mapped: Option<Vec<_>> = members.iter().map(map).collect();
    let have_all = comm.share(&mapped.is_some())?.into_iter().all(|has| has);
    Ok(mapped.filter(|_| have_all))
}
