//! Behind the adapter, a plain send or receive goes from the front straight to the target.
//!
//! The way through the back is as much work again, which shows in calls as short as these. A handle that is an `int` in
//! the target is passed in the low half of a register.

use crate::functions::{DIRECT, NAMES};
use crate::numbering::Numbering;
use crate::status::{Layout, MpichStatus, OpenMpiStatus};
use crate::value::{self, Value};
use crate::{Abi, Kind, argument::unless_ignored};
use std::ffi::{c_int, c_void};
use std::{marker::PhantomData, mem::MaybeUninit};
use tresse_standard::{self as standard, Callback, Handle, Status};

/// The translations of -4 to -1.
type Negatives = [c_int; 4];

/// What the back tells a front of the target.
pub struct Passage {
    /// The target's function, by its place in `NAMES`.
    pub entry: fn(usize) -> *mut c_void,
    pub numbering: &'static Numbering,
    pub shift: u32,
    pub ignored_status: usize,
    pub status_layout: Layout,
    /// From the standard's values to the target's.
    pub rank: fn(c_int) -> c_int,
    pub tag: fn(c_int) -> c_int,
    /// From the target's error to the standard's.
    pub failure: fn(c_int) -> c_int,
}

pub(crate) struct Route {
    passage: Passage,
    /// From this ABI to the target.
    ranks: Negatives,
    tags: Negatives,
    /// Copies that take no pointer to reach.
    entries: [Callback; NAMES.len()],
    /// The target's handles, by [`Abi::common_number`].
    common: [usize; (2 * Handle::PREDEFINED_END).next_power_of_two()],
}

/// It stays closed on Tresse's engine and in a traced job. It is not atomic, since a function that loads an atomic first
/// sets up its stack frame, even if it then only jumps on.
static mut IS_OPEN: bool = false;
static mut ROUTE: MaybeUninit<Route> = MaybeUninit::uninit();

fn negatives<A: Abi, V: Value<A, Outer = c_int, Inner = c_int>>(to_target: fn(c_int) -> c_int) -> Negatives {
    [-4, -3, -2, -1].map(|own| to_target(V::inward(own)))
}

/// Only for the library's constructor, which runs before anything can call it.
pub(crate) unsafe fn open<A: Abi>(passage: Passage) {
    let entries = std::array::from_fn(|index| Callback((passage.entry)(index) as usize));
    // The back has the words for a function that the target lacks.
    if DIRECT.iter().all(|index| entries[*index] != Callback::NOTHING) {
        let (ranks, tags) = (negatives::<A, value::Rank>(passage.rank), negatives::<A, value::Tag>(passage.tag));
        let mut common = [0; _];
        for handle in (0..Handle::PREDEFINED_END).map(Handle) {
            common[handle.0] = passage.numbering.expand(handle, passage.shift);
            for (kind, own) in [Kind::Comm, Kind::Datatype].map(|kind| (kind, A::handle_out(kind, handle))) {
                if A::is_common(kind, own) && A::handle_in(kind, own) == handle {
                    common[A::common_number(kind, own)] = common[handle.0];
                }
            }
        }
        // SAFETY: the caller's promise.
        unsafe { (ROUTE, IS_OPEN) = (MaybeUninit::new(Route { passage, ranks, tags, entries, common }), true) };
    }
}

#[inline(always)]
pub(crate) fn is_open() -> bool {
    // SAFETY: it is no longer written.
    unsafe { IS_OPEN }
}

/// It must be open.
#[inline(always)]
pub(crate) unsafe fn route() -> &'static Route {
    // SAFETY: it is no longer written, and the caller's promise.
    unsafe { &*(&raw const ROUTE).cast() }
}

/// Without a branch: at the edges of a grid, the null process and real neighbours take turns.
#[inline(always)]
fn often_negative(table: &Negatives, value: c_int) -> c_int {
    std::hint::select_unpredictable(value as u32 >= -4_i32 as u32, table[value as usize % 4], value)
}

/// What a call takes after its communicator.
pub(crate) trait Last<A: Abi> {
    /// Has `call` call the target with its seventh argument, if it has one, and translates what it writes there.
    unsafe fn around(self, route: &Route, call: impl FnOnce(Option<usize>) -> c_int) -> c_int;
}

pub(crate) struct Nothing;
pub(crate) struct NoStatus;
#[repr(transparent)]
pub(crate) struct Started<Own>(pub *mut Own);
#[repr(transparent)]
pub(crate) struct Report<Own, Its>(*mut Own, PhantomData<Its>);

impl Route {
    /// `None` unless a status is wanted, and the target's has that layout.
    #[inline(always)]
    fn report<A: Abi, Its>(&self, status: *mut A::Status, layout: Layout) -> Option<Report<A::Status, Its>> {
        let fits = self.passage.status_layout == layout && !unless_ignored::<A>(status).is_null();
        fits.then_some(Report(status, PhantomData))
    }

    #[inline(always)]
    pub fn mpich_report<A: Abi>(&self, status: *mut A::Status) -> Option<Report<A::Status, MpichStatus>> {
        self.report::<A, _>(status, Layout::Mpich)
    }

    #[inline(always)]
    pub fn open_mpi_report<A: Abi>(&self, status: *mut A::Status) -> Option<Report<A::Status, OpenMpiStatus>> {
        self.report::<A, _>(status, Layout::OpenMpi)
    }
}

impl<A: Abi> Last<A> for Nothing {
    #[inline(always)]
    unsafe fn around(self, _: &Route, call: impl FnOnce(Option<usize>) -> c_int) -> c_int {
        call(None)
    }
}

impl<A: Abi> Last<A> for NoStatus {
    #[inline(always)]
    unsafe fn around(self, route: &Route, call: impl FnOnce(Option<usize>) -> c_int) -> c_int {
        call(Some(route.passage.ignored_status))
    }
}

impl<A: Abi> Last<A> for Started<A::Handle> {
    #[inline(always)]
    unsafe fn around(self, route: &Route, call: impl FnOnce(Option<usize>) -> c_int) -> c_int {
        let mut its = 0_usize;
        let code = call(Some((&raw mut its).expose_provenance()));
        if code != 0 {
            std::hint::cold_path();
            return code;
        }
        // SAFETY: the halves are of a local, and the program has passed the place of a request.
        unsafe {
            // The target may have stored only the first, and a wider load would wait for that to reach the cache.
            let [low, high] = [0, 1].map(|half| (&raw const its).cast::<u32>().add(half).read_volatile() as usize);
            let request = route.passage.numbering.compress(high << 32 | low, route.passage.shift);
            self.0.write_unaligned(A::new_request(request));
        }
        0
    }
}

impl<A: Abi, Its: Default + Into<Status>> Last<A> for Report<A::Status, Its> {
    #[inline(always)]
    unsafe fn around(self, _: &Route, call: impl FnOnce(Option<usize>) -> c_int) -> c_int {
        let mut its = Its::default();
        let code = call(Some((&raw mut its).expose_provenance()));
        // A blocking receive cannot be cancelled.
        let its = Status { cancelled: 0, ..its.into() };
        // Only a receive from the null process has anything negative to report.
        let nobody = (
            <value::Rank as Value<A>>::outward(standard::PROC_NULL),
            <value::Tag as Value<A>>::outward(standard::ANY_TAG),
        );
        let (source, tag) = std::hint::select_unpredictable(its.source < 0, nobody, (its.source, its.tag));
        // SAFETY: the program has passed a status. A receive leaves its error field alone.
        unsafe {
            let error = A::status_in(self.0.read_unaligned()).error;
            self.0.write_unaligned(A::status_out(Status { source, tag, error, ..its }));
        }
        code
    }
}

/// Calls the function at `INDEX`. Predefined handles, with a tag that is no wildcard, take no jump: each costs up to a
/// nanosecond.
#[inline(always)]
#[expect(clippy::too_many_arguments, reason = "they are MPI's")]
pub(crate) unsafe fn call<A: Abi, const INDEX: usize>(
    route: &Route,
    buffer: *mut c_void,
    count: c_int,
    datatype: A::Handle,
    rank: c_int,
    tag: c_int,
    comm: A::Handle,
    last: impl Last<A>,
) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        if tag < 0 || !A::is_common(Kind::Datatype, datatype) || !A::is_common(Kind::Comm, comm) {
            std::hint::cold_path();
            return call_in_general::<A, INDEX>(buffer, count, datatype, rank, tag, comm, last);
        }
        let expand = |kind, handle| route.common[A::common_number(kind, handle) % route.common.len()];
        let envelope = (rank, tag, expand(Kind::Comm, comm));
        call_target::<A, INDEX>(route, (buffer, count, expand(Kind::Datatype, datatype)), envelope, last)
    }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn call_in_general<A: Abi, const INDEX: usize>(
    buffer: *mut c_void,
    count: c_int,
    datatype: A::Handle,
    rank: c_int,
    tag: c_int,
    comm: A::Handle,
    last: impl Last<A>,
) -> c_int {
    // SAFETY: as in `call`.
    unsafe {
        let route = route();
        let expand = |kind, handle| route.passage.numbering.expand(A::handle_in(kind, handle), route.passage.shift);
        let envelope = (rank, value::seldom_negative(&route.tags, tag), expand(Kind::Comm, comm));
        call_target::<A, INDEX>(route, (buffer, count, expand(Kind::Datatype, datatype)), envelope, last)
    }
}

/// The handles and the tag are already the target's.
#[inline(always)]
unsafe fn call_target<A: Abi, const INDEX: usize>(
    route: &Route,
    (buffer, count, datatype): (*mut c_void, c_int, usize),
    (rank, tag, comm): (c_int, c_int, usize),
    last: impl Last<A>,
) -> c_int {
    type Six = unsafe extern "C" fn(*mut c_void, c_int, usize, c_int, c_int, usize) -> c_int;
    type Seven = unsafe extern "C" fn(*mut c_void, c_int, usize, c_int, c_int, usize, usize) -> c_int;
    // Of the sentinels only `MPI_BOTTOM` means anything here, and in C that is null in every ABI.
    let buffer = if A::IS_FORTRAN { <value::Buffer as Value<A>>::inward(buffer) } else { buffer };
    let (rank, entry) = (often_negative(&route.ranks, rank), route.entries[INDEX]);
    // SAFETY: these are the program's own arguments, as the target wants them.
    let code = unsafe {
        last.around(
            route,
            #[inline(always)]
            |last| match last {
                None => entry.function::<Six>()(buffer, count, datatype, rank, tag, comm),
                Some(last) => entry.function::<Seven>()(buffer, count, datatype, rank, tag, comm, last),
            },
        )
    };
    if code == 0 { 0 } else { failure::<A>(route.passage.failure, code) }
}

#[cold]
#[inline(never)]
fn failure<A: Abi>(classify: fn(c_int) -> c_int, code: c_int) -> c_int {
    <value::Error as Value<A>>::outward(classify(code))
}
