//! Behind the adapter, a send, a receive, a start or a wait goes from the front straight to the target.
//!
//! The way through the back is as much work again, which shows in calls as short as these. It still serves a handle's
//! first use, and whatever is rare or wrong. A handle that is an `int` in the target is passed in the low half of a
//! register, and so is a large count to the plain function that stands in for a twin which the target lacks.

pub mod family;
mod handles;
mod known;
mod negatives;
mod report;

/// With known handles these take no jump but the call of the target: each costs up to a nanosecond.
#[allow(non_snake_case, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
pub(crate) mod calls {
    use super::{address, family::Family, from_stack, handles::*, known, negatives::*, report::*, route};
    use crate::value::{self, Outer};
    use crate::{Abi, Kind, argument::is_ignored, functions};
    use std::ffi::{c_int, c_void};
    use std::hint::cold_path;

    include!(concat!(env!("OUT_DIR"), "/direct.rs"));
}

// A processor caches decoded code by its place in a page, and has room for little at each. The short ways have a section
// that starts a page, so that no change elsewhere can move one onto a place where the target has used that room.
std::arch::global_asm!(".pushsection .text.direct, \"ax\"", ".balign 4096", ".popsection");

pub(crate) use family::by_family;

use crate::fortran::{Dialect, Fortran};
use crate::functions::NAMES;
use crate::numbering::Numbering;
use crate::status::Layout;
use crate::value::{self, Value};
use crate::{Abi, Kind};
use known::{Found, Known};
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering::Relaxed};
use tresse_standard::{Callback, MESSAGE_NULL, REQUEST_NULL};

/// What the back tells a front of the target.
pub struct Passage {
    /// The target's function, by its place in `NAMES`.
    pub entry: fn(usize) -> *mut c_void,
    pub numbering: &'static Numbering,
    pub shift: u32,
    pub ignored_status: usize,
    pub status_layout: fn() -> Layout,
    /// From the target's error to the standard's.
    pub failure: fn(c_int) -> c_int,
}

struct Route {
    passage: Passage,
    /// The latest [`Layout`] that the back has named.
    status_layout: AtomicU8,
    open_ways: fn(&Route),
    null_request: usize,
    null_message: usize,
    /// Copies that take no pointer to reach. Where one is null, the back has the words for what the target lacks.
    entries: [Callback; NAMES.len()],
    largest_counts: [u64; NAMES.len()],
}

/// Its entries stay null on Tresse's engine and in a traced job.
static mut ROUTE: MaybeUninit<Route> = MaybeUninit::zeroed();

/// Where the C symbol of each of these functions jumps, by its place in `NAMES`. Choosing once saves each call a test.
pub static WAYS: [AtomicPtr<c_void>; NAMES.len()] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

/// Only for the library's constructor, which runs before anything can call it.
pub(crate) unsafe fn choose_ways<A: Dialect>(passage: Option<Passage>) {
    calls::TWINS.iter().zip(calls::usual_ways::<A>()).for_each(|((index, _), way)| WAYS[*index].store(way, Relaxed));
    let Some(passage) = passage else { return };
    let route = Route::new::<A>(passage);
    // In C it is no handle, but in Open MPI's Fortran it is `MPI_COMM_WORLD`, or a null one.
    [Kind::Comm, Kind::Datatype, Kind::Message].into_iter().for_each(|kind| route.learn::<Fortran<A>>(kind, 0));
    route.open_ways::<A>();
    // SAFETY: the caller's promise.
    unsafe { ROUTE = MaybeUninit::new(route) };
}

/// Whether the function at `index` in `NAMES` takes the short way.
#[inline(always)]
pub(crate) fn is_open(index: usize) -> bool {
    // SAFETY: it is no longer written, and zeros are valid entries.
    unsafe { (*(&raw const ROUTE).cast::<Route>()).entries[index].0 != 0 }
}

/// Some way must be open.
#[inline(always)]
unsafe fn route() -> &'static Route {
    // SAFETY: it is no longer written, and the caller's promise.
    unsafe { &*(&raw const ROUTE).cast() }
}

/// Some way must be open.
#[inline(always)]
pub(crate) unsafe fn layout() -> u8 {
    // SAFETY: the caller's promise.
    unsafe { route() }.status_layout.load(Relaxed)
}

/// Reads an argument where the caller has left it. The compiler would load them all first, into registers that it must save.
#[inline(always)]
fn from_stack<A: Abi, T: Copy>(argument: &T) -> T {
    // SAFETY: it is a reference.
    if A::IS_FORTRAN { *argument } else { unsafe { std::ptr::read_volatile(argument) } }
}

/// Of the sentinels only `MPI_BOTTOM` means anything here, and in C that is null in every ABI.
#[inline(always)]
fn address<A: Abi>(buffer: *mut c_void) -> *mut c_void {
    if buffer == A::sentinels().bottom { std::ptr::null_mut() } else { buffer }
}

/// The communicators, datatypes and messages that the program has used, in C and in Fortran. With one factor for two
/// kinds, the compiler would spend a register on it.
static KNOWN: [(Known<0x9e37_79b9>, Known<0x61c8_8647>, Known<0x9e37_79b9>); 2] =
    [const { (Known::empty(), Known::empty(), Known::empty()) }; _];

#[inline(always)]
fn known<A: Abi>(kind: Kind, handle: A::Handle) -> Option<Found<'static>> {
    #[inline(always)]
    fn find<A: Abi>(kind: Kind, own: impl family::Word) -> Option<Found<'static>> {
        let (comms, datatypes, messages) = &KNOWN[usize::from(A::IS_FORTRAN)];
        match kind {
            Kind::Comm => comms.get(own),
            Kind::Datatype => datatypes.get(own),
            _ => messages.get(own),
        }
    }
    let own = A::bits(handle);
    if size_of::<A::Handle>() == size_of::<c_int>() { find::<A>(kind, own as c_int) } else { find::<A>(kind, own) }
}

impl Route {
    fn new<A: Dialect>(passage: Passage) -> Self {
        let (mut entries, mut largest_counts) = ([Callback::NOTHING; _], [0; _]);
        for (index, plain) in calls::TWINS {
            let (stand_in, largest) =
                if (passage.entry)(index).is_null() { (plain, c_int::MAX as u64) } else { (index, i64::MAX as u64) };
            (entries[index], largest_counts[index]) = (Callback((passage.entry)(stand_in) as usize), largest);
        }
        Self {
            status_layout: AtomicU8::new((passage.status_layout)() as u8),
            open_ways: Self::open_ways::<A>,
            null_request: passage.numbering.expand(REQUEST_NULL, passage.shift),
            null_message: passage.numbering.expand(MESSAGE_NULL, passage.shift),
            entries,
            largest_counts,
            passage,
        }
    }

    fn open_ways<A: Abi>(&self) {
        let ways = by_family!(self.status_layout.load(Relaxed), F => calls::direct_ways::<A, F>());
        let open = calls::TWINS.iter().zip(ways).filter(|((index, _), _)| self.entries[*index].0 != 0);
        open.for_each(|((index, _), way)| WAYS[*index].store(way, Relaxed));
    }

    /// The back may have learnt it from the status of a call that has just returned.
    fn learn_layout(&self) {
        let learnt = (self.passage.status_layout)() as u8;
        if learnt != Layout::Other as u8 && learnt != self.status_layout.load(Relaxed) {
            self.status_layout.store(learnt, Relaxed);
            (self.open_ways)(self);
        }
    }

    fn learn<A: Abi>(&self, kind: Kind, handle: A::Handle) {
        let ((comms, datatypes, messages), own) = (&KNOWN[usize::from(A::IS_FORTRAN)], A::bits(handle));
        let its = self.passage.numbering.expand(A::handle_in(kind, handle), self.passage.shift);
        match kind {
            Kind::Comm => comms.add(own, its),
            Kind::Datatype => datatypes.add(own, its),
            _ => messages.add(own, its),
        }
    }

    #[inline(always)]
    fn can_count(&self, index: usize, count: i64) -> bool {
        count as u64 <= self.largest_counts[index]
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
