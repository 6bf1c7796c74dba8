//! Behind the adapter, a plain send, receive or wait goes from the front straight to the target.
//!
//! The way through the back is as much work again, which shows in calls as short as these. A handle that is an `int` in
//! the target is passed in the low half of a register.

mod calls;
mod known;
mod last;

pub use calls::{receive, receive_way, send, send_receive, start, wait};

use crate::fortran::{Dialect, Fortran};
use crate::functions::{self, NAMES};
use crate::numbering::Numbering;
use crate::status::Layout;
use crate::value::{self, Value};
use crate::{Abi, Kind};
use known::Known;
use std::ffi::{c_int, c_void};
use std::hint::select_unpredictable;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering::Relaxed};
use tresse_standard::{Callback, REQUEST_NULL};

/// What the back tells a front of the target.
pub struct Passage {
    /// The target's function, by its place in `NAMES`.
    pub entry: fn(usize) -> *mut c_void,
    pub numbering: &'static Numbering,
    pub shift: u32,
    pub ignored_status: usize,
    pub status_layout: fn() -> Layout,
    /// From the standard's values to the target's.
    pub rank: fn(c_int) -> c_int,
    pub tag: fn(c_int) -> c_int,
    /// From the target's error to the standard's.
    pub failure: fn(c_int) -> c_int,
}

/// The target's values for this ABI's -4 to -1.
struct Negatives([c_int; 4]);

impl Negatives {
    fn new<A: Abi, V: Value<A, Outer = c_int, Inner = c_int>>(to_target: fn(c_int) -> c_int) -> Self {
        Self([-4, -3, -2, -1].map(|own| to_target(V::inward(own))))
    }

    /// Without a branch: at the edges of a grid, the null process and real neighbours take turns.
    #[inline(always)]
    fn translate(&self, value: c_int) -> c_int {
        select_unpredictable(value as u32 >= -4_i32 as u32, self.0[value as usize % 4], value)
    }
}

struct Route {
    passage: Passage,
    /// The latest [`Layout`] that the back has named.
    status_layout: AtomicU8,
    ranks: Negatives,
    tags: Negatives,
    null_request: usize,
    /// Copies that take no pointer to reach.
    entries: [Callback; NAMES.len()],
}

/// It stays closed on Tresse's engine and in a traced job.
static mut IS_OPEN: bool = false;
static mut ROUTE: MaybeUninit<Route> = MaybeUninit::uninit();

/// Where the C symbol of each of these functions jumps, by its place in `NAMES`. Choosing once saves each call a test.
pub static WAYS: [AtomicPtr<c_void>; NAMES.len()] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

/// Only for the library's constructor, which runs before anything can call it.
pub(crate) unsafe fn choose_ways<A: Dialect>(passage: Option<Passage>) {
    let usual = functions::usual_ways::<A>();
    // The back has the words for a function that the target lacks.
    let passage = passage.filter(|passage| usual.iter().all(|(index, _)| !(passage.entry)(*index).is_null()));
    let ways = passage.map_or(usual, |passage| {
        let layout = (passage.status_layout)();
        let route = Route {
            status_layout: AtomicU8::new(layout as u8),
            ranks: Negatives::new::<A, value::Rank>(passage.rank),
            tags: Negatives::new::<A, value::Tag>(passage.tag),
            null_request: passage.numbering.expand(REQUEST_NULL, passage.shift),
            entries: std::array::from_fn(|index| Callback((passage.entry)(index) as usize)),
            passage,
        };
        // In C it is no handle, but in Open MPI's Fortran it is `MPI_COMM_WORLD`.
        route.learn::<Fortran<A>>(Kind::Comm, 0);
        route.learn::<Fortran<A>>(Kind::Datatype, 0);
        // SAFETY: the caller's promise.
        unsafe { (ROUTE, IS_OPEN) = (MaybeUninit::new(route), true) };
        functions::direct_ways::<A>(layout)
    });
    ways.into_iter().for_each(|(index, way)| WAYS[index].store(way, Relaxed));
}

/// Fortran's bindings ask, since to go by a table would take them one call more.
#[inline(always)]
pub(crate) fn is_open() -> bool {
    // SAFETY: it is no longer written.
    unsafe { IS_OPEN }
}

/// It must be open.
#[inline(always)]
unsafe fn route() -> &'static Route {
    // SAFETY: it is no longer written, and the caller's promise.
    unsafe { &*(&raw const ROUTE).cast() }
}

/// The communicators and datatypes that the program has used, in C and in Fortran. With one factor for both kinds, the
/// compiler would spend a register on it.
static KNOWN: [(Known<0x9e37_79b9>, Known<0x61c8_8647>); 2] = [const { (Known::empty(), Known::empty()) }; _];

#[inline(always)]
fn known<A: Abi>(kind: Kind, handle: A::Handle) -> Option<usize> {
    let (comms, datatypes) = &KNOWN[usize::from(A::IS_FORTRAN)];
    if kind == Kind::Comm { comms.get(A::bits(handle)) } else { datatypes.get(A::bits(handle)) }
}

impl Route {
    #[inline(always)]
    fn has_layout(&self, layout: Layout) -> bool {
        self.status_layout.load(Relaxed) == layout as u8
    }

    /// The target's handle for one that is not yet known.
    #[cold]
    #[inline(never)]
    fn learn<A: Abi>(&self, kind: Kind, handle: A::Handle) -> usize {
        let its = self.passage.numbering.expand(A::handle_in(kind, handle), self.passage.shift);
        let (comms, datatypes) = &KNOWN[usize::from(A::IS_FORTRAN)];
        if kind == Kind::Comm {
            comms.add(A::bits(handle), its)
        } else {
            datatypes.add(A::bits(handle), its)
        };
        its
    }

    #[inline(always)]
    fn handle<A: Abi>(&self, kind: Kind, handle: A::Handle) -> usize {
        known::<A>(kind, handle).unwrap_or_else(|| self.learn::<A>(kind, handle))
    }

    /// The target's code, as this ABI has it.
    #[inline(always)]
    fn code<A: Abi>(&self, code: c_int) -> c_int {
        #[cold]
        #[inline(never)]
        fn failure<A: Abi>(code: c_int, route: &Route) -> c_int {
            <value::Error as Value<A>>::outward((route.passage.failure)(code))
        }
        if code == 0 { 0 } else { failure::<A>(code, self) }
    }
}
