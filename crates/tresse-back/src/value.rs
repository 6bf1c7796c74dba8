//! Translates one value from the standard ABI, outside, to the target, inside.

use crate::target::Target;
use std::ffi::c_int;
use tresse_front::trampoline::{self, Word};
use tresse_front::value;
use tresse_front::value::{self as front, Reversed, Value};
use tresse_standard::Callback;

macro_rules! reversed {
    ($($name:ident)*) => {$(pub type $name = Reversed<front::$name>;)*};
}

reversed!(Address Amode Assert Buffer Combiner Comm Comparison Darg Datatype Distribution Errhandler Error File Group Info
    LockType Message Op Order Rank Request Session SplitType Tag ThreadLevel Topology Typeclass ViewStart Weights Whence Verbosity Binding Scope PvarClass Win
    TCbSafety TPvarHandle TSourceOrder);
tresse_front::callbacks_by_value!(Target);

/// Keeps the keys that the target makes apart from the predefined ones of every ABI.
const OWN_KEY: c_int = 1 << 28;

value!(Keyval<A: Target>: c_int => c_int,
    |key| A::CONSTANTS.keyval.iter().find(|pair| pair.1 == key).map_or(key ^ OWN_KEY, |pair| pair.0),
    |own| A::CONSTANTS.keyval.iter().find(|pair| pair.0 == own).map_or(own ^ OWN_KEY, |pair| pair.1));

// An error that has happened, as against a code that the program names.
value!(Failure<A: Target>: c_int => c_int, <Error as Value<A>>::inward, |own| if own == 0 { 0 } else { crate::failure::classify::<A>(own) });

value!(UserFunction<A: Target>: Callback => Callback, user_function::<A>, |function| function);

/// The target's count is an `int`. Widened, it serves the program's function in either form.
fn user_function<A: Target>(function: Callback) -> Callback {
    // SAFETY: the standard gives a user function these arguments.
    trampoline::register(function, |function, [first, second, count, datatype, ..]| unsafe {
        let (mut count, mut datatype) =
            (i64::from(*count.cast::<c_int>()), <Datatype as Value<A>>::outward(*datatype.cast()));
        function.function::<unsafe extern "C" fn(Word, Word, &mut i64, &mut tresse_standard::Handle)>()(
            first,
            second,
            &mut count,
            &mut datatype,
        );
        0
    })
}

macro_rules! handlers {
    ($($name:ident $owner:ident),*) => {$(
        value!($name<A: Target>: Callback => Callback, trampoline::handler::<A, $owner, Failure>, |function| function);
    )*};
}

handlers!(CommHandler Comm, FileHandler File, SessionHandler Session, WinHandler Win);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::Mpich;
    use tresse_standard::{self as standard, Handle};

    /// No MPI at hand ever calls these two.
    #[test]
    fn callbacks_get_the_standards_values_and_answer_in_the_targets() {
        extern "C" fn dropped(count: i64, _: usize, source: c_int, safety: c_int, seen: &mut (i64, c_int, c_int)) {
            *seen = (count, source, safety);
        }
        extern "C" fn extent(datatype: Handle, bytes: &mut isize, state: isize) -> c_int {
            *bytes = if datatype == standard::INT { state } else { 0 };
            standard::ERR_CONVERSION
        }
        Mpich::find_constants();
        let dropped = <TEventDropped as Value<Mpich>>::inward(Callback(dropped as *const () as usize));
        let extent = <DatarepExtent as Value<Mpich>>::inward(Callback(extent as *const () as usize));
        let (mut seen, mut bytes) = ((0, 0, 0), 0);
        // SAFETY: these are their types in MPICH.
        let code = unsafe {
            dropped.function::<extern "C" fn(i64, usize, c_int, c_int, &mut (i64, c_int, c_int))>()(
                1 << 40,
                0,
                7,
                2,
                &mut seen,
            );
            extent.function::<extern "C" fn(c_int, &mut isize, isize) -> c_int>()(0x4c00_0405, &mut bytes, 12)
        };
        assert_eq!((seen, bytes, code), ((1 << 40, 7, standard::T_CB_REQUIRE_THREAD_SAFE), 12, 23));
    }
}
