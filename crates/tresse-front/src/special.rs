//! Functions whose translation takes more than the kinds of their parameters: callbacks with state, and results whose
//! meaning depends on another argument.

use crate::argument::{status_in, write_status};
use crate::functions::{self, waist};
use crate::value::{self, Outer, Value};
use crate::{Abi, Kind};
use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use tresse_standard::{self as standard, Callback, Handle, Status};

type Word = *mut c_void;

fn error_in<A: Abi>(code: c_int) -> c_int {
    <value::Error as Value<A>>::inward(code)
}

fn intern<T: Ord>(known: &Mutex<BTreeSet<&'static T>>, value: T) -> &'static T {
    let mut known = known.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let interned = known.get(&value).copied().unwrap_or_else(|| Box::leak(Box::new(value)));
    known.insert(interned);
    interned
}

/// What the program gave for one attribute key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub copy: Callback,
    pub delete: Callback,
    pub state: usize,
    pub owner: Kind,
    /// Its Fortran values are default integers.
    pub narrow: bool,
}

impl Key {
    /// Attributes outlive the freeing of their key, so a key's record is kept for good, and shared by its equals.
    pub fn interned(self) -> &'static Self {
        static KEYS: Mutex<BTreeSet<&'static Key>> = Mutex::new(BTreeSet::new());
        intern(&KEYS, self)
    }

    fn owner<A: Abi>(&self, owner: Handle) -> A::Handle {
        A::handle_out(self.owner, owner)
    }
}

unsafe extern "C" fn copy_attribute<A: Abi>(
    owner: Handle,
    keyval: c_int,
    key: &Key,
    value: usize,
    copy: *mut usize,
    flag: *mut c_int,
) -> c_int {
    type InC<H> = unsafe extern "C" fn(H, c_int, usize, usize, *mut usize, *mut c_int) -> c_int;
    type InFortran<H> = unsafe extern "C" fn(&H, &c_int, &usize, &usize, *mut usize, *mut c_int, &mut c_int);
    let (owner, mut code) = (key.owner::<A>(owner), 0);
    // SAFETY: the standard gives the callback these arguments.
    unsafe {
        match A::IS_FORTRAN {
            true => key.copy.function::<InFortran<_>>()(&owner, &keyval, &key.state, &value, copy, flag, &mut code),
            false => code = key.copy.function::<InC<_>>()(owner, keyval, key.state, value, copy, flag),
        }
        if key.narrow {
            *copy = *copy as c_int as usize;
        }
    }
    error_in::<A>(code)
}

unsafe extern "C" fn delete_attribute<A: Abi>(owner: Handle, keyval: c_int, value: usize, key: &Key) -> c_int {
    type InC<H> = unsafe extern "C" fn(H, c_int, usize, usize) -> c_int;
    type InFortran<H> = unsafe extern "C" fn(&H, &c_int, &usize, &usize, &mut c_int);
    let (owner, mut code) = (key.owner::<A>(owner), 0);
    // SAFETY: the standard gives the callback these arguments.
    unsafe {
        match A::IS_FORTRAN {
            true => key.delete.function::<InFortran<_>>()(&owner, &keyval, &value, &key.state, &mut code),
            false => code = key.delete.function::<InC<_>>()(owner, keyval, value, key.state),
        }
    }
    error_in::<A>(code)
}

macro_rules! create_keyval {
    ($($name:ident => $function:ident, $owner:ident, $narrow:literal;)*) => {$(
        pub unsafe extern "C" fn $name<A: Abi>(copy: Callback, delete: Callback, keyval: *mut c_int, state: Word) -> c_int {
            let key = Key { copy, delete, state: state as usize, owner: Kind::$owner, narrow: $narrow }.interned();
            let through = |given: Callback, ours: *const ()| if given > Callback::DUPLICATE { Callback(ours as usize) } else { given };
            let (copy, delete) = (through(copy, copy_attribute::<A> as _), through(delete, delete_attribute::<A> as _));
            // SAFETY: the caller's arguments, with callbacks that expect this very state.
            unsafe { functions::$function::<A>(copy, delete, keyval, std::ptr::from_ref(key) as Word) }
        }
    )*};
}

create_keyval! {
    comm_create_keyval => Comm_create_keyval, Comm, false;
    keyval_create => Keyval_create, Comm, false;
    narrow_keyval_create => Keyval_create, Comm, true;
    type_create_keyval => Type_create_keyval, Datatype, false;
    win_create_keyval => Win_create_keyval, Win, false;
}

/// The predefined attribute callbacks, for ABIs where they are real functions.
pub extern "C" fn duplicate(
    _owner: usize,
    _keyval: c_int,
    _state: Word,
    value: Word,
    copy: &mut Word,
    flag: &mut c_int,
) -> c_int {
    (*copy, *flag) = (value, 1);
    standard::SUCCESS
}

pub extern "C" fn copy_nothing(
    _owner: usize,
    _keyval: c_int,
    _state: Word,
    _value: Word,
    _copy: Word,
    flag: &mut c_int,
) -> c_int {
    *flag = 0;
    standard::SUCCESS
}

pub extern "C" fn delete_nothing() -> c_int {
    standard::SUCCESS
}

pub use comm_get_attr as attr_get;

/// Where a predefined attribute's integer is a code, returns the address of its translation. `inward` is towards the
/// standard ABI.
pub unsafe fn translate_attribute<A: Abi>(key: c_int, value: Word, inward: bool) -> Word {
    fn through<A: Abi, V: Value<A, Outer = c_int, Inner = c_int>>(integer: c_int, inward: bool) -> c_int {
        if inward { V::inward(integer) } else { V::outward(integer) }
    }
    /// Attributes must stay where they are, so each distinct integer gets a place for good.
    static PLACES: Mutex<BTreeSet<&'static c_int>> = Mutex::new(BTreeSet::new());
    let translate = match key {
        standard::HOST | standard::IO => through::<A, value::Rank>,
        standard::LASTUSEDCODE => through::<A, value::Error>,
        standard::WIN_CREATE_FLAVOR => through::<A, value::Flavor>,
        standard::WIN_MODEL => through::<A, value::Model>,
        _ => return value,
    };
    // SAFETY: such an attribute points to an integer.
    std::ptr::from_ref(intern(&PLACES, translate(unsafe { *value.cast() }, inward))) as Word
}

macro_rules! get_attr {
    ($($name:ident => $function:ident),*) => {$(
        /// A predefined attribute is the address of an integer. Fortran gets the integer itself.
        pub unsafe extern "C" fn $name<A: Abi>(owner: A::Handle, keyval: c_int, value: *mut Word, flag: *mut c_int) -> c_int {
            let key = <value::Keyval as Value<A>>::inward(keyval);
            // SAFETY: the caller's arguments; on success with the flag set, both outputs have been written.
            unsafe {
                let code = functions::$function::<A>(owner, keyval, value, flag);
                if code == 0 && *flag != 0 {
                    let found = translate_attribute::<A>(key, *value, false);
                    *value = match key {
                        standard::WIN_SIZE if A::IS_FORTRAN => *found.cast(),
                        standard::TAG_UB..=standard::WIN_MODEL if A::IS_FORTRAN && key != standard::WIN_BASE => *found.cast::<c_int>() as isize as Word,
                        _ => found,
                    };
                }
                code
            }
        }
    )*};
}

get_attr!(comm_get_attr => Comm_get_attr, win_get_attr => Win_get_attr);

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
    let (mut own, mut code) = (A::status_out(Status::default()), 0);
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
