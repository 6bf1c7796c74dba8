//! Behind the adapter, a blocking send, or a receive that ignores its status, goes from the front straight to the target.
//!
//! The way through the back is as much work again, which shows in calls as short as these.

use crate::value::{self, Value};
use crate::{Abi, Kind};
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tresse_standard::Handle;

pub const OFFSET_BITS: u32 = 17;
pub const PLACES: usize = Handle::DYNAMIC_END >> OFFSET_BITS;

/// Which of the target's handles each standard one stands for. The back fills it.
pub struct Numbering {
    pub predefined: [AtomicUsize; Handle::PREDEFINED_END],
    /// Each region's number plus one. The first and last places stay empty: fronts keep those handles for themselves.
    pub regions: [AtomicUsize; PLACES],
}

impl Numbering {
    /// `shift` is how many low bits are zero in each of the target's handles.
    #[inline(always)]
    pub fn expand(&self, handle: Handle, shift: u32) -> usize {
        match self.predefined.get(handle.0) {
            Some(own) => own.load(Relaxed),
            None => {
                std::hint::cold_path();
                let region = self.regions[(handle.0 >> OFFSET_BITS) % PLACES].load(Relaxed);
                let offset = handle.0 % (1 << OFFSET_BITS);
                // What is no handle becomes null, for the target to refuse.
                if region == 0 { 0 } else { (((region - 1) << OFFSET_BITS) + offset) << shift }
            }
        }
    }
}

/// What the back tells a front of the target. A handle that is an `int` is passed in the low half of a register.
pub struct Passage {
    pub send: unsafe extern "C" fn(*mut c_void, c_int, usize, c_int, c_int, usize) -> c_int,
    pub receive: unsafe extern "C" fn(*mut c_void, c_int, usize, c_int, c_int, usize, usize) -> c_int,
    pub numbering: &'static Numbering,
    pub shift: u32,
    pub ignored_status: usize,
    /// From the standard's values to the target's.
    pub rank: fn(c_int) -> c_int,
    pub tag: fn(c_int) -> c_int,
    /// From the target's error to the standard's.
    pub failure: fn(c_int) -> c_int,
}

struct Route {
    passage: Passage,
    /// The target's values for this ABI's -4 to -1.
    ranks: [c_int; 4],
    tags: [c_int; 4],
    /// A copy that takes no pointer to reach.
    predefined: [usize; Handle::PREDEFINED_END.next_power_of_two()],
}

/// Unset on Tresse's engine and in a traced job.
static ROUTE: OnceLock<Route> = OnceLock::new();

pub(crate) fn open<A: Abi>(passage: Passage) {
    let ranks = [-4, -3, -2, -1].map(|own| (passage.rank)(<value::Rank as Value<A>>::inward(own)));
    let tags = [-4, -3, -2, -1].map(|own| (passage.tag)(<value::Tag as Value<A>>::inward(own)));
    let predefined = std::array::from_fn(|handle| passage.numbering.expand(Handle(handle), passage.shift));
    let _ = ROUTE.set(Route { passage, ranks, tags, predefined });
}

#[inline(always)]
pub(crate) fn is_open() -> bool {
    ROUTE.get().is_some()
}

/// The route must be open. Predefined handles, with a tag that is no wildcard, take no jump: each costs about a nanosecond.
#[inline(always)]
pub(crate) unsafe fn call<A: Abi, const IS_RECEIVE: bool>(
    buffer: *mut c_void,
    count: c_int,
    datatype: A::Handle,
    rank: c_int,
    tag: c_int,
    comm: A::Handle,
) -> c_int {
    // SAFETY: the caller's promise, and the program's own arguments.
    unsafe {
        if tag < 0 || !A::is_common(Kind::Datatype, datatype) || !A::is_common(Kind::Comm, comm) {
            std::hint::cold_path();
            return call_in_general::<A, IS_RECEIVE>(buffer, count, datatype, rank, tag, comm);
        }
        let route = ROUTE.get().unwrap_unchecked();
        let expand = |kind, handle| route.predefined[A::handle_in(kind, handle).0 % route.predefined.len()];
        let envelope = (rank, tag, expand(Kind::Comm, comm));
        call_target::<A, IS_RECEIVE>(route, (buffer, count, expand(Kind::Datatype, datatype)), envelope)
    }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn call_in_general<A: Abi, const IS_RECEIVE: bool>(
    buffer: *mut c_void,
    count: c_int,
    datatype: A::Handle,
    rank: c_int,
    tag: c_int,
    comm: A::Handle,
) -> c_int {
    // SAFETY: as in `call`.
    unsafe {
        let route = ROUTE.get().unwrap_unchecked();
        let expand = |kind, handle| route.passage.numbering.expand(A::handle_in(kind, handle), route.passage.shift);
        let envelope = (rank, value::seldom_negative(&route.tags, tag), expand(Kind::Comm, comm));
        call_target::<A, IS_RECEIVE>(route, (buffer, count, expand(Kind::Datatype, datatype)), envelope)
    }
}

/// The handles and the tag are already the target's.
#[inline(always)]
unsafe fn call_target<A: Abi, const IS_RECEIVE: bool>(
    Route { passage, ranks, .. }: &Route,
    (buffer, count, datatype): (*mut c_void, c_int, usize),
    (rank, tag, comm): (c_int, c_int, usize),
) -> c_int {
    // Of the sentinels only `MPI_BOTTOM` means anything here, and in C that is null in every ABI.
    let buffer = if A::IS_FORTRAN { <value::Buffer as Value<A>>::inward(buffer) } else { buffer };
    let rank = value::often_negative(ranks, rank);
    // SAFETY: these are the program's own arguments, as the target wants them.
    let code = unsafe {
        match IS_RECEIVE {
            true => (passage.receive)(buffer, count, datatype, rank, tag, comm, passage.ignored_status),
            false => (passage.send)(buffer, count, datatype, rank, tag, comm),
        }
    };
    if code == 0 { 0 } else { failure::<A>(code) }
}

#[cold]
#[inline(never)]
extern "C" fn failure<A: Abi>(code: c_int) -> c_int {
    <value::Error as Value<A>>::outward(ROUTE.get().map_or(code, |route| (route.passage.failure)(code)))
}
