//! Callbacks that get a handle or a constant, and whose state is passed on as it is: each distinct function of the program is given one of a
//! fixed set of standard functions, which translates and calls it.

use crate::value::{HandleKind, Value};
use crate::{Abi, Kind, classes, proxy};
use std::ffi::{c_int, c_void};
use std::sync::{Mutex, OnceLock};
use tresse_standard::Callback;

pub type Word = *mut c_void;
/// Translates the arguments and calls the program's function. Most callbacks have no result, and it is then ignored.
pub type Caller = unsafe fn(Callback, [Word; 6]) -> c_int;
type Trampoline = unsafe extern "C" fn(Word, Word, Word, Word, Word, Word) -> c_int;

static TARGETS: [OnceLock<(Callback, Caller)>; 256] = [const { OnceLock::new() }; 256];

/// Serves callbacks of fewer arguments too: the C convention lets it pass on registers that hold nothing.
unsafe extern "C" fn trampoline<const ROW: usize, const COLUMN: usize>(
    a: Word,
    b: Word,
    c: Word,
    d: Word,
    e: Word,
    f: Word,
) -> c_int {
    // SAFETY: the two were registered together.
    TARGETS[ROW * 16 + COLUMN].get().map_or(0, |(function, caller)| unsafe { caller(*function, [a, b, c, d, e, f]) })
}

macro_rules! grid {
    ($($index:literal)*) => { grid!(@rows [$($index)*] $($index)*) };
    (@rows $columns:tt $($row:literal)*) => { [$(grid!(@row $row $columns)),*] };
    (@row $row:literal [$($column:literal)*]) => { [$(trampoline::<$row, $column>),*] };
}

static TRAMPOLINES: [[Trampoline; 16]; 16] = grid!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// Null, which the callee refuses with words that name the limit, if all trampolines are taken.
pub fn register(function: Callback, caller: Caller) -> Callback {
    static REGISTERING: Mutex<()> = Mutex::new(());
    if function == Callback::NOTHING {
        return function;
    }
    let _alone = REGISTERING.lock();
    let is_it = |(known, by): &(Callback, Caller)| *known == function && std::ptr::fn_addr_eq(*by, caller);
    let index = TARGETS.iter().position(|target| is_it(target.get_or_init(|| (function, caller))));
    index.map_or(Callback::NOTHING, |index| Callback(TRAMPOLINES.as_flattened()[index] as usize))
}

/// `Type` translates the datatype. The count is passed on as it is.
pub fn user_function<A: Abi, Type: Value<A>>(function: Callback) -> Callback {
    proxy::note([function, Callback::NOTHING]);
    // SAFETY: the standard gives a user function these arguments, and MPICH a proxy those.
    register(function, |function, [first, second, count, datatype, ..]| unsafe {
        let mut datatype = Type::outward(*datatype.cast());
        if let Some(proxy) = proxy::of(function) {
            let proxy = proxy.function::<unsafe extern "C" fn(Word, Word, c_int, Type::Outer, Callback)>();
            proxy(first, second, *count.cast(), datatype, function);
            return 0;
        }
        function.function::<unsafe extern "C" fn(Word, Word, Word, *mut Type::Outer)>()(
            first,
            second,
            count,
            &mut datatype,
        );
        0
    })
}

/// `Owner` translates the object that the error is raised on, and `Code` the error.
pub fn handler<A: Abi, Owner, Code>(function: Callback) -> Callback
where
    Owner: Value<A> + HandleKind,
    Code: Value<A, Outer = c_int, Inner = c_int>,
{
    proxy::note([function, Callback::NOTHING]);
    // SAFETY: the standard gives an error handler these two arguments; the nulls end the peers' optional ones.
    register(function, |function, [owner, code, ..]| unsafe {
        let (mut owner, mut code) = (Owner::outward(*owner.cast()), Code::outward(*code.cast()));
        if let Some(proxy) = proxy::of(function) {
            let kind = match Owner::KIND {
                Kind::File => 1,
                Kind::Win => 2,
                _ => 0,
            };
            let proxy = proxy.function::<unsafe extern "C" fn(c_int, *mut Owner::Outer, *mut c_int, Callback)>();
            proxy(kind, &mut owner, &mut code, function);
            classes::note_handled(code);
            return 0;
        }
        function.function::<unsafe extern "C" fn(*mut Owner::Outer, *mut c_int, ...)>()(
            &mut owner, &mut code, 0_usize, 0_usize,
        );
        0
    })
}

/// For a callback of `COUNT` arguments. `Kind` translates the one at `AT`, and `Code` the result. `BY_VALUE` has a bit for
/// each that Fortran takes by reference, where C takes it by value.
pub fn translating<A: Abi, Kind, Code, const AT: usize, const COUNT: usize, const BY_VALUE: u8>(
    function: Callback,
) -> Callback
where
    Kind: Value<A>,
    Code: Value<A, Outer = c_int, Inner = c_int>,
{
    if A::IS_FORTRAN && crate::fortran::is_no_conversion(function) {
        return Callback::NOTHING;
    }
    // SAFETY: the standard gives the callback these arguments. A value that is shorter than a word lies at its start.
    register(function, |function, mut given| unsafe {
        let place = &raw mut given[AT];
        place.cast::<Kind::Outer>().write(Kind::outward(place.cast::<Kind::Inner>().read()));
        let mut code = 0;
        let [a, b, c, d, e, f, g] = std::array::from_fn(|index| match index {
            _ if index >= COUNT => (&raw mut code).cast(),
            _ if A::IS_FORTRAN && BY_VALUE >> index & 1 == 1 => (&raw mut given[index]).cast(),
            _ => given[index],
        });
        let result = function.function::<unsafe extern "C" fn(Word, Word, Word, Word, Word, Word, Word) -> c_int>()(
            a, b, c, d, e, f, g,
        );
        Code::inward(if A::IS_FORTRAN { code } else { result })
    })
}
