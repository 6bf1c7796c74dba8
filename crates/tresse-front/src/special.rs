//! Functions whose translation takes more than the kinds of their parameters: callbacks with state, and results whose
//! meaning depends on another argument.

use crate::argument::{status_in, write_status};
use crate::functions::{self, waist};
use crate::value::{self, Outer, Value};
use crate::{Abi, Kind};
use std::ffi::{CStr, c_char, c_int, c_void};
use tresse_standard::{self as standard, Callback, Status};

pub use crate::attribute::*;
pub use crate::tool::{t_cvar_handle_alloc, t_event_handle_alloc, t_pvar_handle_alloc};

pub(crate) type Word = *mut c_void;

pub(crate) fn error_in<A: Abi>(code: c_int) -> c_int {
    <value::Error as Value<A>>::inward(code)
}

/// Programs that load an MPI by name ask this to learn its ABI. Any but the standard one answers -1.
pub unsafe extern "C" fn abi_get_version<A: Abi>(major: *mut c_int, minor: *mut c_int) -> c_int {
    // SAFETY: the caller's arguments; on success both were valid.
    unsafe {
        let code = functions::Abi_get_version::<A>(major, minor);
        if code == 0 && !A::IS_STANDARD {
            (*major, *minor) = (-1, -1);
        }
        code
    }
}

/// In C a sentinel's address is its value in this ABI. Fortran's are variables that stand for such values.
pub unsafe extern "C" fn get_address<A: Abi>(location: Word, address: *mut isize) -> c_int {
    // SAFETY: the caller's arguments; on success the second was valid.
    unsafe {
        let code = functions::Get_address::<A>(location, address);
        if code == 0 && !A::IS_FORTRAN {
            address.write_unaligned(location.addr() as isize);
        }
        code
    }
}

/// An ABI that has no handles for the rarer Fortran types says nothing of any, as the standard allows.
pub unsafe extern "C" fn abi_get_fortran_info<A: Abi>(info: *mut A::Handle) -> c_int {
    let has_all = A::CONSTANTS.handles[Kind::Datatype as usize].iter().any(|pair| pair.1 as usize == standard::REAL2.0);
    // SAFETY: the caller's argument.
    unsafe {
        if has_all || info.is_null() {
            return functions::Abi_get_fortran_info::<A>(info);
        }
        info.write_unaligned(A::handle_out(Kind::Info, standard::INFO_NULL));
    }
    standard::SUCCESS
}

fn own_error<A: Abi>(code: c_int) -> Option<&'static CStr> {
    A::OWN_ERRORS.iter().find(|(own, _)| *own == code).map(|(_, name)| *name)
}

pub unsafe extern "C" fn error_class<A: Abi>(code: c_int, class: *mut c_int) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        if own_error::<A>(code).is_none() || class.is_null() {
            return functions::Error_class::<A>(code, class);
        }
        *class = code;
    }
    standard::SUCCESS
}

pub unsafe extern "C" fn error_string<A: Abi>(code: c_int, text: *mut c_char, len: *mut c_int) -> c_int {
    // SAFETY: the caller's arguments, with room for the ABI's longest string.
    unsafe {
        let Some(name) = own_error::<A>(code).filter(|_| !text.is_null() && !len.is_null()) else {
            return functions::Error_string::<A>(code, text, len);
        };
        text.copy_from(name.as_ptr(), name.count_bytes() + 1);
        *len = name.count_bytes() as c_int;
    }
    standard::SUCCESS
}

/// No other call reads a status's error field, so the usual translation leaves it out.
pub unsafe extern "C" fn status_get_error<A: Abi>(status: *const A::Status, error: *mut c_int) -> c_int {
    // SAFETY: the caller's arguments; on success both were valid.
    unsafe {
        let code = functions::Status_get_error::<A>(status, error);
        if code == 0 {
            Status { error: *error, .. } = status.read_unaligned().into();
        }
        code
    }
}

/// Translates the constants among the `integers` that a subarray or a distributed array was made from.
pub fn translate_integers<A: Abi, Order, Distribution, Darg>(
    combiner: c_int,
    integers: &mut [c_int],
    has_large_counts: bool,
) where
    Order: Value<A, Outer = c_int, Inner = c_int>,
    Distribution: Value<A, Outer = c_int, Inner = c_int>,
    Darg: Value<A, Outer = c_int, Inner = c_int>,
{
    let (standard::COMBINER_SUBARRAY | standard::COMBINER_DARRAY, [others @ .., order]) = (combiner, integers) else {
        return;
    };
    *order = Order::outward(*order);
    if combiner == standard::COMBINER_DARRAY {
        let axes = others[2] as usize;
        let (distributions, rest) = others[3 + if has_large_counts { 0 } else { axes }..].split_at_mut(axes);
        distributions.iter_mut().for_each(|code| *code = Distribution::outward(*code));
        rest[..axes].iter_mut().for_each(|code| *code = Darg::outward(*code));
    }
}

/// The integers of a subarray and of a distributed array hold constants.
unsafe fn translate_contents<A: Abi>(datatype: A::Handle, integers: *mut c_int) {
    let (mut count, mut large, mut unused, mut combiner) = (0, 0, [0; 2], 0);
    // SAFETY: the contents of this datatype have just been written to `integers`, so it is valid and they fit.
    unsafe {
        let datatype = A::handle_in(Kind::Datatype, datatype);
        waist::Type_get_envelope_c(datatype, &mut count, &mut unused[0], &mut large, &mut unused[1], &mut combiner);
        if count > 0 {
            let integers = std::slice::from_raw_parts_mut(integers, count as usize);
            translate_integers::<A, value::Order, value::Distribution, value::Darg>(combiner, integers, large > 0);
        }
    }
}

macro_rules! get_contents {
    ($name:ident => $function:ident, ($($limit:ident: $limit_type:ty),*), ($($array:ident: $array_type:ty),*)) => {
        #[allow(clippy::too_many_arguments)]
        pub unsafe extern "C" fn $name<A: Abi>(datatype: A::Handle, $($limit: $limit_type,)* integers: *mut c_int, $($array: *mut $array_type),*) -> c_int {
            // SAFETY: the caller's arguments.
            unsafe {
                let code = functions::$function::<A>(datatype, $($limit,)* integers, $($array),*);
                if code == 0 {
                    translate_contents::<A>(datatype, integers);
                }
                code
            }
        }
    };
}

get_contents!(type_get_contents => Type_get_contents, (a: c_int, b: c_int, c: c_int), (addresses: isize, types: A::Handle));
get_contents!(type_get_contents_c => Type_get_contents_c, (a: i64, b: i64, c: i64, d: i64), (addresses: isize, counts: i64, types: A::Handle));

/// What the program gave for one generalized request.
pub struct Generalized {
    pub query: Callback,
    pub free: Callback,
    pub cancel: Callback,
    pub state: usize,
}

unsafe extern "C" fn query_request<A: Abi>(request: &Generalized, status: &mut Status) -> c_int {
    let (mut own, mut code) = (A::Status::from(Status::default()), 0);
    // SAFETY: the standard gives the callback these arguments.
    unsafe {
        write_status::<A>(&mut own, *status);
        match A::IS_FORTRAN {
            true => request.query.function::<unsafe extern "C" fn(usize, &mut A::Status, &mut c_int)>()(
                request.state,
                &mut own,
                &mut code,
            ),
            false => {
                code = request.query.function::<unsafe extern "C" fn(usize, &mut A::Status) -> c_int>()(
                    request.state,
                    &mut own,
                )
            }
        }
    }
    *status = status_in::<A>(own);
    error_in::<A>(code)
}

unsafe extern "C" fn free_request<A: Abi>(request: Box<Generalized>) -> c_int {
    let mut code = 0;
    // SAFETY: the standard gives the callback these arguments.
    unsafe {
        match A::IS_FORTRAN {
            _ if request.free == Callback::NOTHING => {}
            true => request.free.function::<unsafe extern "C" fn(usize, &mut c_int)>()(request.state, &mut code),
            false => code = request.free.function::<unsafe extern "C" fn(usize) -> c_int>()(request.state),
        }
    }
    error_in::<A>(code)
}

unsafe extern "C" fn cancel_request<A: Abi>(request: &Generalized, complete: c_int) -> c_int {
    let mut code = 0;
    // SAFETY: the standard gives the callback these arguments.
    unsafe {
        match A::IS_FORTRAN {
            true => request.cancel.function::<unsafe extern "C" fn(usize, &c_int, &mut c_int)>()(
                request.state,
                &complete,
                &mut code,
            ),
            false => {
                code = request.cancel.function::<unsafe extern "C" fn(usize, c_int) -> c_int>()(request.state, complete)
            }
        }
    }
    error_in::<A>(code)
}

pub unsafe extern "C" fn grequest_start<A: Abi>(
    query: Callback,
    free: Callback,
    cancel: Callback,
    state: Word,
    request: *mut Outer<A, value::Request>,
) -> c_int {
    let record = Box::into_raw(Box::new(Generalized { query, free, cancel, state: state as usize }));
    let through =
        |given: Callback, ours: *const ()| if given == Callback::NOTHING { given } else { Callback(ours as usize) };
    let (query, cancel) = (through(query, query_request::<A> as _), through(cancel, cancel_request::<A> as _));
    // SAFETY: the caller's arguments, with callbacks that expect this very state; the last of them frees it.
    unsafe {
        functions::Grequest_start::<A>(
            query,
            Callback(free_request::<A> as *const () as usize),
            cancel,
            record.cast(),
            request,
        )
    }
}
