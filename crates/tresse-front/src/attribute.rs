//! Attributes: their callbacks, the predefined ones, and what each language sees of a value that the other has set.

use crate::special::{Word, error_in};
use crate::value::{self, Value};
use crate::{Abi, Kind, functions, proxy};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::sync::{Mutex, PoisonError};
use tresse_standard::{self as standard, Callback, Handle};

pub(crate) fn intern<T: Ord>(known: &Mutex<BTreeSet<&'static T>>, value: T) -> &'static T {
    let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
    let interned = known.get(&value).copied().unwrap_or_else(|| Box::leak(Box::new(value)));
    known.insert(interned);
    interned
}

/// The values that Fortran has set. In C such an attribute is the address of its value, so that is what is stored.
static FORTRAN_VALUES: Mutex<BTreeSet<&'static usize>> = Mutex::new(BTreeSet::new());
static FORTRAN_PLACES: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

pub fn from_fortran(value: usize) -> usize {
    let place = std::ptr::from_ref(intern(&FORTRAN_VALUES, value)).expose_provenance();
    FORTRAN_PLACES.lock().unwrap_or_else(PoisonError::into_inner).insert(place, value);
    place
}

fn to_fortran(stored: usize) -> usize {
    FORTRAN_PLACES.lock().unwrap_or_else(PoisonError::into_inner).get(&stored).copied().unwrap_or(stored)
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

/// What a proxy is told of a value's type.
const IS_ADDRESS: c_int = 0;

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
    type Proxy<H> = unsafe extern "C" fn(Callback, H, c_int, usize, c_int, usize, *mut usize, *mut c_int) -> c_int;
    let (owner, mut code) = (key.owner::<A>(owner), 0);
    // SAFETY: the standard gives the callback these arguments.
    unsafe {
        match proxy::of(key.copy) {
            _ if A::IS_FORTRAN => {
                key.copy.function::<InFortran<_>>()(
                    &owner,
                    &keyval,
                    &key.state,
                    &to_fortran(value),
                    copy,
                    flag,
                    &mut code,
                );
                if *flag != 0 {
                    *copy = from_fortran(if key.narrow { *copy as c_int as usize } else { *copy });
                }
            }
            Some(proxy) => {
                code = proxy.function::<Proxy<_>>()(key.copy, owner, keyval, key.state, IS_ADDRESS, value, copy, flag)
            }
            None => code = key.copy.function::<InC<_>>()(owner, keyval, key.state, value, copy, flag),
        }
    }
    error_in::<A>(code)
}

unsafe extern "C" fn delete_attribute<A: Abi>(owner: Handle, keyval: c_int, value: usize, key: &Key) -> c_int {
    type InC<H> = unsafe extern "C" fn(H, c_int, usize, usize) -> c_int;
    type InFortran<H> = unsafe extern "C" fn(&H, &c_int, &usize, &usize, &mut c_int);
    type Proxy<H> = unsafe extern "C" fn(Callback, H, c_int, c_int, usize, usize) -> c_int;
    let (owner, mut code) = (key.owner::<A>(owner), 0);
    // SAFETY: the standard gives the callback these arguments.
    unsafe {
        match proxy::of(key.delete) {
            _ if A::IS_FORTRAN => {
                key.delete.function::<InFortran<_>>()(&owner, &keyval, &to_fortran(value), &key.state, &mut code)
            }
            Some(proxy) => code = proxy.function::<Proxy<_>>()(key.delete, owner, keyval, IS_ADDRESS, value, key.state),
            None => code = key.delete.function::<InC<_>>()(owner, keyval, value, key.state),
        }
    }
    error_in::<A>(code)
}

macro_rules! create_keyval {
    ($($name:ident => $function:ident, $owner:ident, $narrow:literal;)*) => {$(
        pub unsafe extern "C" fn $name<A: Abi>(copy: Callback, delete: Callback, keyval: *mut c_int, state: Word) -> c_int {
            let key = Key { copy, delete, state: state as usize, owner: Kind::$owner, narrow: $narrow }.interned();
            proxy::note([copy, delete]);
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
                        _ if A::IS_FORTRAN => to_fortran(found as usize) as Word,
                        _ => found,
                    };
                }
                code
            }
        }
    )*};
}

get_attr!(comm_get_attr => Comm_get_attr, type_get_attr => Type_get_attr, win_get_attr => Win_get_attr);
