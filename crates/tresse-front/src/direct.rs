//! Behind the adapter, a plain send, receive or wait goes from the front straight to the target.
//!
//! The way through the back is as much work again, which shows in calls as short as these. A handle that is an `int` in
//! the target is passed in the low half of a register.

use crate::functions::{DIRECT, NAMES};
use crate::numbering::Numbering;
use crate::status::{KnownStatus, Layout, MpichStatus, OpenMpiStatus, StandardStatusOfMpich, read_alone};
use crate::value::{self, Value};
use crate::{Abi, Kind, argument::unless_ignored};
use std::ffi::{c_int, c_void};
use std::hint::{cold_path, select_unpredictable};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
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
    pub status_layout: fn() -> Layout,
    /// From the standard's values to the target's.
    pub rank: fn(c_int) -> c_int,
    pub tag: fn(c_int) -> c_int,
    /// From the target's error to the standard's.
    pub failure: fn(c_int) -> c_int,
}

pub(crate) struct Route {
    passage: Passage,
    /// The latest [`Layout`] that the back has named.
    status_layout: AtomicU8,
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
        let status_layout = AtomicU8::new((passage.status_layout)() as u8);
        let route = Route { passage, status_layout, ranks, tags, entries, common };
        // SAFETY: the caller's promise.
        unsafe { (ROUTE, IS_OPEN) = (MaybeUninit::new(route), true) };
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

impl Route {
    /// The number of one of the four [`Layout`]s.
    #[inline(always)]
    pub fn status_layout(&self) -> usize {
        usize::from(self.status_layout.load(Relaxed)) % 4
    }
}

/// Without a branch: at the edges of a grid, the null process and real neighbours take turns.
#[inline(always)]
fn often_negative(table: &Negatives, value: c_int) -> c_int {
    select_unpredictable(value as u32 >= -4_i32 as u32, table[value as usize % 4], value)
}

/// What a call takes after its communicator.
pub(crate) trait Last<A: Abi> {
    /// Has `call` call the target with its seventh argument, if it has one, and translates what it writes there.
    unsafe fn around(self, route: &Route, call: impl FnOnce(Option<usize>) -> c_int) -> c_int;
}

pub(crate) struct Nothing;
struct NoStatus;
#[repr(transparent)]
pub(crate) struct Started<Own>(pub *mut Own);
#[repr(transparent)]
struct Report<Own, Its>(*mut Own, PhantomData<Its>);

/// A request as the target has left it, which may have stored only the first half.
#[inline(always)]
fn read_in_halves(request: &usize) -> usize {
    // SAFETY: it is as long as two halves, and aligned for them.
    let [low, high] = unsafe { &*(&raw const *request).cast::<[u32; 2]>() }.each_ref().map(read_alone);
    (high as usize) << 32 | low as usize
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
            cold_path();
            return code;
        }
        let request = route.passage.numbering.compress(read_in_halves(&its), route.passage.shift);
        // SAFETY: the program has passed the place of a request.
        unsafe { self.0.write_unaligned(A::new_request(request)) };
        0
    }
}

impl<A: Abi, Its: KnownStatus> Last<A> for Report<A::Status, Its> {
    #[inline(always)]
    unsafe fn around(self, _: &Route, call: impl FnOnce(Option<usize>) -> c_int) -> c_int {
        let mut its = Its::default();
        let code = call(Some((&raw mut its).expose_provenance()));
        // A blocking receive cannot be cancelled.
        let its = Status { cancelled: 0, ..its.read() };
        // Only a receive from the null process has anything negative to report.
        let nobody = (
            <value::Rank as Value<A>>::outward(standard::PROC_NULL),
            <value::Tag as Value<A>>::outward(standard::ANY_TAG),
        );
        let (source, tag) = select_unpredictable(its.source < 0, nobody, (its.source, its.tag));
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
            cold_path();
            return call_in_general::<A, INDEX>(buffer, count, datatype, rank, tag, comm, last);
        }
        let expand = |kind, handle| route.common[A::common_number(kind, handle) % route.common.len()];
        let envelope = (rank, tag, expand(Kind::Comm, comm));
        call_target::<A, INDEX>(route, (buffer, count, expand(Kind::Datatype, datatype)), envelope, last)
    }
}

/// `MPI_Recv`, which is at `INDEX`. `through_the_back` serves a status that cannot be read here.
#[inline(always)]
pub(crate) unsafe fn receive<A: Abi, const INDEX: usize>(
    route: &Route,
    layout: usize,
    (buffer, count, datatype, rank, tag, comm): (*mut c_void, c_int, A::Handle, c_int, c_int, A::Handle),
    status: *mut A::Status,
    through_the_back: impl FnOnce() -> c_int,
) -> c_int {
    macro_rules! call_with {
        ($last:expr) => {
            // SAFETY: the program's own arguments.
            return unsafe { call::<A, INDEX>(route, buffer, count, datatype, rank, tag, comm, $last) }
        };
    }
    if unless_ignored::<A>(status).is_null() {
        cold_path();
        // SAFETY: the program's own arguments.
        return unsafe { receive_unreported::<A, INDEX>(buffer, count, datatype, rank, tag, comm) };
    }
    if layout == Layout::Mpich as usize {
        call_with!(Report(status, PhantomData::<MpichStatus>));
    } else if layout == Layout::OpenMpi as usize {
        call_with!(Report(status, PhantomData::<OpenMpiStatus>));
    } else if layout == Layout::StandardOfMpich as usize {
        call_with!(Report(status, PhantomData::<StandardStatusOfMpich>));
    }
    cold_path();
    let code = through_the_back();
    // The back may have learnt the layout from this status.
    let learnt = (route.passage.status_layout)();
    if learnt as usize != layout {
        route.status_layout.store(learnt as u8, Relaxed);
    }
    code
}

/// In line, its checks would be merged with those of the longer way, and slow that.
#[inline(never)]
unsafe extern "C" fn receive_unreported<A: Abi, const INDEX: usize>(
    buffer: *mut c_void,
    count: c_int,
    datatype: A::Handle,
    rank: c_int,
    tag: c_int,
    comm: A::Handle,
) -> c_int {
    // SAFETY: as in `call`.
    unsafe { call::<A, INDEX>(route(), buffer, count, datatype, rank, tag, comm, NoStatus) }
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
    let buffer = if buffer == A::sentinels().bottom { std::ptr::null_mut() } else { buffer };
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

/// `MPI_Wait`, which is at `INDEX`, with no status. `request` is not null.
#[inline(always)]
pub(crate) unsafe fn wait<A: Abi, const INDEX: usize>(route: &Route, request: *mut A::Handle) -> c_int {
    type Wait = unsafe extern "C" fn(&mut usize, usize) -> c_int;
    let Passage { numbering, shift, ignored_status, .. } = route.passage;
    // SAFETY: the program has passed the place of a request, and the target gets that request as it wants it.
    unsafe {
        let mut its = numbering.expand_request(A::handle_in(Kind::Request, request.read_unaligned()), shift);
        let code = route.entries[INDEX].function::<Wait>()(&mut its, ignored_status);
        // A wait frees its request or leaves it alone.
        let is_freed = read_in_halves(&its) == route.common[standard::REQUEST_NULL.0];
        let null = A::handle_out(Kind::Request, standard::REQUEST_NULL);
        request.write_unaligned(select_unpredictable(is_freed, null, request.read_unaligned()));
        if code == 0 { 0 } else { failure::<A>(route.passage.failure, code) }
    }
}

#[cold]
#[inline(never)]
fn failure<A: Abi>(classify: fn(c_int) -> c_int, code: c_int) -> c_int {
    <value::Error as Value<A>>::outward(classify(code))
}
