//! What the family's library of C++ classes needs beyond MPI. MPICH 4.0 and Intel MPI name proxies; MPICH 5 passes states.

use crate::Mpich;
use std::ffi::c_int;
use tresse_front::classes::{self, Bound, Classes};
use tresse_front::trampoline::Word;
use tresse_front::value::{self, HandleKind, Value};
use tresse_front::{Abi, Kind, export, proxy};
use tresse_standard::{self as standard, Callback, Handle};

impl Classes for Mpich {
    fn throwing() -> c_int {
        0x5400_0002
    }

    /// The classes see the code that is returned, and throw it themselves.
    fn throw(_: c_int) {}

    fn from_bits(bits: usize) -> c_int {
        bits as c_int
    }
}

extern "C" fn name_proxy(_object: c_int, proxy: Callback) {
    proxy::assign([proxy, Callback::NOTHING]);
}

extern "C" fn name_proxies(_key: c_int, copy: Callback, delete: Callback) {
    proxy::assign([copy, delete]);
}

fn deliver(kind: Kind, made: Result<Handle, c_int>, place: &mut c_int) -> c_int {
    made.map(|handle| *place = Mpich::handle_out(kind, handle)).err().unwrap_or(standard::SUCCESS)
}

/// MPI does not tell when an object's last use has ended, so neither this nor the next ever destroys a state.
extern "C" fn create_operation(
    function: Callback,
    _: Callback,
    commutes: c_int,
    state: usize,
    op: &mut c_int,
) -> c_int {
    // SAFETY: the standard gives a user function these arguments, and MPICH gives its own kind the others.
    let standard = Bound { function, state }.register(|bound, [first, second, count, datatype, ..]| unsafe {
        let (bound, datatype) = (Bound::of(bound), Mpich::handle_out(Kind::Datatype, *datatype.cast()));
        let function = bound.function.function::<unsafe extern "C" fn(Word, Word, i64, c_int, usize)>();
        function(first, second, (*count.cast::<c_int>()).into(), datatype, bound.state);
        0
    });
    deliver(Kind::Op, classes::create_operation::<Mpich>(standard, commutes), op)
}

extern "C" fn create_handler<Owner>(function: Callback, _: Callback, state: usize, handler: &mut c_int) -> c_int
where
    Owner: Value<Mpich, Inner = Handle> + HandleKind,
{
    // SAFETY: as above, for an error handler.
    let standard = Bound { function, state }.register(|bound, [owner, code, ..]| unsafe {
        let (bound, code) = (Bound::of(bound), <value::Error as Value<Mpich>>::outward(*code.cast()));
        let function = bound.function.function::<unsafe extern "C" fn(Owner::Outer, c_int, usize)>();
        function(Owner::outward(*owner.cast()), code, bound.state);
        classes::note_handled(code);
        0
    });
    deliver(Kind::Errhandler, classes::create_handler::<Mpich>(Owner::KIND, standard), handler)
}

export!(name_proxy => MPII_Op_set_cxx MPII_Errhandler_set_cxx);
export!(name_proxies => MPII_Keyval_set_proxy);
export!(create_operation => MPIX_Op_create_x);
export!(create_handler::<value::Comm> => MPIX_Comm_create_errhandler_x);
export!(create_handler::<value::File> => MPIX_File_create_errhandler_x);
export!(create_handler::<value::Win> => MPIX_Win_create_errhandler_x);
