//! Functions whose translation takes more than the kinds of their parameters.

use crate::argument::{status_from_target, status_to_target};
use crate::target::Target;
use crate::{failure, functions, library, value};
use std::ffi::{c_char, c_int};
use std::{collections::BTreeSet, sync::Mutex};
use tresse_front::Kind;
use tresse_front::special::{Generalized, Key, translate_attribute, translate_integers};
use tresse_front::trampoline::Word;
use tresse_front::value::Value;
use tresse_standard::{self as standard, Callback, Handle, PeerCounts, Status};

pub use functions::Op_create as op_create_c;

/// A target may keep the address of a bound object's handle, so each distinct one gets a place for good.
fn lasting_place<A: Target>(object: Handle) -> Word {
    static PLACES: Mutex<BTreeSet<Box<usize>>> = Mutex::new(BTreeSet::new());
    let own = crate::NUMBERING.expand(object, A::SHIFT);
    let mut places = PLACES.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    places.insert(Box::new(own));
    places.get(&own).map_or(std::ptr::null_mut(), |place| (&raw const **place).cast_mut().cast())
}

/// The fronts have made `object` null, or the address of a standard handle.
unsafe fn bound<A: Target>(object: Word) -> Word {
    // SAFETY: as just said.
    unsafe { object.cast::<Handle>().as_ref() }.map_or(object, |handle| lasting_place::<A>(*handle))
}

pub unsafe extern "C" fn t_cvar_handle_alloc<A: Target>(
    index: c_int,
    object: Word,
    handle: *mut Word,
    count: *mut c_int,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe { functions::T_cvar_handle_alloc::<A>(index, bound::<A>(object), handle, count) }
}

pub unsafe extern "C" fn t_pvar_handle_alloc<A: Target>(
    session: Word,
    index: c_int,
    object: Word,
    handle: *mut Word,
    count: *mut c_int,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe { functions::T_pvar_handle_alloc::<A>(session, index, bound::<A>(object), handle, count) }
}

pub unsafe extern "C" fn t_event_handle_alloc<A: Target>(
    index: c_int,
    object: Word,
    info: Handle,
    registration: *mut Word,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe { functions::T_event_handle_alloc::<A>(index, bound::<A>(object), info, registration) }
}

// These are macros in some MPIs.
pub fn aint_add(base: isize, displacement: isize) -> isize {
    base.wrapping_add(displacement)
}

pub fn aint_diff(first: isize, second: isize) -> isize {
    first.wrapping_sub(second)
}

pub fn wtime() -> f64 {
    library::give_up("the MPI to run on has no MPI_Wtime or MPI_Wtick")
}

pub use wtime as wtick;

/// The ABI that a program gets is the adapter's own, whatever the target's.
#[expect(clippy::extra_unused_type_parameters, reason = "every entry point has it")]
pub extern "C" fn abi_get_version<A>(major: &mut c_int, minor: &mut c_int) -> c_int {
    (*major, *minor) = (1, 0);
    standard::SUCCESS
}

pub unsafe extern "C" fn error_string<A: Target>(code: c_int, text: *mut c_char, len: *mut c_int) -> c_int {
    // SAFETY: the caller's arguments, with room for the standard's longest string.
    unsafe {
        let Some(words) = failure::words(code).filter(|_| !text.is_null() && !len.is_null()) else {
            return functions::Error_string::<A>(code, text, len);
        };
        *len = words.count_bytes().min(standard::MAX_ERROR_STRING as usize - 1) as c_int;
        text.copy_from(words.as_ptr(), *len as usize);
        *text.add(*len as usize) = 0;
    }
    standard::SUCCESS
}

pub extern "C" fn peer_counts<A: Target>(comm: Handle) -> PeerCounts {
    let (mut inter, mut peers, mut topology, mut rank, mut sources, mut destinations) = (0, 0, 0, 0, 0, 0);
    // SAFETY: these take only a handle and locals.
    unsafe {
        functions::Comm_test_inter::<A>(comm, &mut inter);
        (if inter != 0 { functions::Comm_remote_size::<A> } else { functions::Comm_size::<A> })(comm, &mut peers);
        functions::Comm_rank::<A>(comm, &mut rank);
        functions::Topo_test::<A>(comm, &mut topology);
        match topology {
            standard::CART => functions::Cartdim_get::<A>(comm, &mut sources),
            standard::GRAPH => functions::Graph_neighbors_count::<A>(comm, rank, &mut sources),
            standard::DIST_GRAPH => {
                functions::Dist_graph_neighbors_count::<A>(comm, &mut sources, &mut destinations, &mut 0)
            }
            _ => standard::SUCCESS,
        };
    }
    sources *= if topology == standard::CART { 2 } else { 1 };
    let destinations = if topology == standard::DIST_GRAPH { destinations } else { sources };
    PeerCounts { peers: peers as usize, sources: sources as usize, destinations: destinations as usize }
}

fn code_to_target<A: Target>(code: c_int) -> c_int {
    <value::Error as Value<A>>::inward(code)
}

unsafe extern "C" fn copy_attribute<A: Target>(
    owner: A::Handle,
    keyval: c_int,
    key: &Key,
    value: usize,
    copy: &mut usize,
    flag: &mut c_int,
) -> c_int {
    type Copy = unsafe extern "C" fn(Handle, c_int, usize, usize, &mut usize, &mut c_int) -> c_int;
    if key.copy <= Callback::DUPLICATE {
        (*copy, *flag) = (value, (key.copy == Callback::DUPLICATE).into());
        return standard::SUCCESS;
    }
    let (owner, keyval) = (A::handle_in(key.owner, owner), <value::Keyval as Value<A>>::outward(keyval));
    // SAFETY: the standard gives the callback these arguments.
    code_to_target::<A>(unsafe { key.copy.function::<Copy>()(owner, keyval, key.state, value, copy, flag) })
}

unsafe extern "C" fn delete_attribute<A: Target>(owner: A::Handle, keyval: c_int, value: usize, key: &Key) -> c_int {
    type Delete = unsafe extern "C" fn(Handle, c_int, usize, usize) -> c_int;
    if key.delete == Callback::NOTHING {
        return standard::SUCCESS;
    }
    let (owner, keyval) = (A::handle_in(key.owner, owner), <value::Keyval as Value<A>>::outward(keyval));
    // SAFETY: the standard gives the callback these arguments.
    code_to_target::<A>(unsafe { key.delete.function::<Delete>()(owner, keyval, value, key.state) })
}

fn callback(function: *const ()) -> Callback {
    Callback(function as usize)
}

macro_rules! keyed {
    ($($owner:ident: $create:ident => $function:ident;)*) => {$(
        pub unsafe extern "C" fn $create<A: Target>(copy: Callback, delete: Callback, keyval: *mut c_int, state: Word) -> c_int {
            let key = Key { copy, delete, state: state as usize, owner: Kind::$owner, narrow: false }.interned();
            let (copy, delete) = (callback(copy_attribute::<A> as _), callback(delete_attribute::<A> as _));
            // SAFETY: the caller's arguments, with callbacks that expect this very state.
            unsafe { functions::$function::<A>(copy, delete, keyval, std::ptr::from_ref(key) as Word) }
        }
    )*};
}

keyed! {
    Comm: comm_create_keyval => Comm_create_keyval;
    Datatype: type_create_keyval => Type_create_keyval;
    Win: win_create_keyval => Win_create_keyval;
}

macro_rules! get_attr {
    ($($name:ident => $function:ident),*) => {$(
        pub unsafe extern "C" fn $name<A: Target>(owner: Handle, key: c_int, value: *mut Word, flag: *mut c_int) -> c_int {
            // SAFETY: the caller's arguments; on success with the flag set, both outputs have been written.
            unsafe {
                let code = functions::$function::<A>(owner, key, value, flag);
                if code == 0 && *flag != 0 {
                    *value = translate_attribute::<A>(key, *value, true);
                }
                code
            }
        }
    )*};
}

get_attr!(comm_get_attr => Comm_get_attr, type_get_attr => Type_get_attr, win_get_attr => Win_get_attr);
pub use {comm_create_keyval as keyval_create, comm_get_attr as attr_get};

pub use functions::{
    Abi_get_fortran_info as abi_get_fortran_info, Error_class as error_class, Get_address as get_address,
    Status_get_error as status_get_error,
};

fn has_large_contents() -> bool {
    library::has(c"PMPI_Type_get_envelope_c")
}

/// A target without the large-count form has no datatype with large counts either.
pub unsafe extern "C" fn type_get_envelope_c<A: Target>(
    datatype: Handle,
    integers: &mut i64,
    addresses: &mut i64,
    large: &mut i64,
    types: &mut i64,
    combiner: *mut c_int,
) -> c_int {
    let [mut a, mut b, mut c] = [0; 3];
    // SAFETY: the caller's arguments, or locals.
    unsafe {
        if has_large_contents() {
            return functions::Type_get_envelope_c::<A>(datatype, integers, addresses, large, types, combiner);
        }
        let code = functions::Type_get_envelope::<A>(datatype, &mut a, &mut b, &mut c, combiner);
        (*integers, *addresses, *large, *types) = (a.into(), b.into(), 0, c.into());
        code
    }
}

unsafe fn translate_contents<A: Target>(code: c_int, datatype: Handle, integers: *mut c_int) -> c_int {
    let (mut count, mut large, mut combiner) = (0, 0, 0);
    // SAFETY: on success, the contents of this datatype have just been written to `integers`.
    unsafe {
        if code == 0
            && type_get_envelope_c::<A>(datatype, &mut count, &mut 0, &mut large, &mut 0, &mut combiner) == 0
            && count > 0
        {
            let integers = std::slice::from_raw_parts_mut(integers, count as usize);
            translate_integers::<A, value::Order, value::Distribution, value::Darg>(combiner, integers, large > 0);
        }
    }
    code
}

pub unsafe extern "C" fn type_get_contents<A: Target>(
    datatype: Handle,
    a: c_int,
    b: c_int,
    c: c_int,
    integers: *mut c_int,
    addresses: *mut isize,
    types: *mut Handle,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        translate_contents::<A>(
            functions::Type_get_contents::<A>(datatype, a, b, c, integers, addresses, types),
            datatype,
            integers,
        )
    }
}

#[allow(clippy::too_many_arguments, reason = "the standard sets the parameters")]
pub unsafe extern "C" fn type_get_contents_c<A: Target>(
    datatype: Handle,
    a: i64,
    b: i64,
    c: i64,
    d: i64,
    integers: *mut c_int,
    addresses: *mut isize,
    counts: *mut i64,
    types: *mut Handle,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        if !has_large_contents() {
            let [a, b, d] = [a, b, d].map(|room| room.min(c_int::MAX.into()) as c_int);
            return type_get_contents::<A>(datatype, a, b, d, integers, addresses, types);
        }
        translate_contents::<A>(
            functions::Type_get_contents_c::<A>(datatype, a, b, c, d, integers, addresses, counts, types),
            datatype,
            integers,
        )
    }
}

unsafe extern "C" fn query_request<A: Target>(request: &Generalized, own: *mut A::Status) -> c_int {
    let mut status = Status::default();
    // SAFETY: the target passes a status, and the standard gives the callback these arguments.
    unsafe {
        let Status { error, .. } = own.read_unaligned().into();
        status_from_target::<A>(A::Status::from(Status { error: 0, ..own.read_unaligned().into() }), &mut status);
        let query = (request.query != Callback::NOTHING)
            .then(|| request.query.function::<unsafe extern "C" fn(usize, &mut Status) -> c_int>());
        let code = query.map_or(0, |query| query(request.state, &mut status));
        own.write_unaligned(A::Status::from(Status { error, ..status_to_target::<A>(status).into() }));
        code_to_target::<A>(code)
    }
}

unsafe extern "C" fn free_request<A: Target>(request: Box<Generalized>) -> c_int {
    // SAFETY: the standard gives the callback this argument, and a front always has one.
    code_to_target::<A>(unsafe { request.free.function::<unsafe extern "C" fn(usize) -> c_int>()(request.state) })
}

unsafe extern "C" fn cancel_request<A: Target>(request: &Generalized, complete: c_int) -> c_int {
    if request.cancel == Callback::NOTHING {
        return standard::SUCCESS;
    }
    // SAFETY: the standard gives the callback these arguments.
    code_to_target::<A>(unsafe {
        request.cancel.function::<unsafe extern "C" fn(usize, c_int) -> c_int>()(request.state, complete)
    })
}

pub unsafe extern "C" fn grequest_start<A: Target>(
    query: Callback,
    free: Callback,
    cancel: Callback,
    state: Word,
    request: *mut Handle,
) -> c_int {
    let record = Box::into_raw(Box::new(Generalized { query, free, cancel, state: state as usize }));
    let [query, free, cancel] =
        [query_request::<A> as _, free_request::<A> as _, cancel_request::<A> as _].map(callback);
    // SAFETY: the caller's arguments, with callbacks that expect this very state; the last of them frees it.
    unsafe { functions::Grequest_start::<A>(query, free, cancel, record.cast(), request) }
}
