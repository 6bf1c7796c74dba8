//! What the peers' libraries of C++ classes share: error handlers that go by another handle, and callbacks with a state.
//!
//! The classes left the standard with MPI 3.0. A program that uses them loads the library that it was built with, and that
//! calls the front.

use crate::attribute::intern;
use crate::value::{self, Outer, Value};
use crate::{Abi, Kind, functions, trampoline};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{cell::Cell, ffi::c_int};
use tresse_standard::{self as standard, Callback, Handle};

pub trait Classes: Abi {
    /// `MPI::ERRORS_THROW_EXCEPTIONS`.
    fn throwing() -> Self::Handle;

    /// What that handler does.
    fn throw(code: c_int);

    fn from_bits(bits: usize) -> Self::Handle;

    /// A handle for an operation, if `function` only says that the real one will follow.
    fn defer_operation(_function: Callback, _commutes: c_int) -> Option<Self::Handle> {
        None
    }
}

/// A function, and a word that it needs to be told.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Bound {
    pub function: Callback,
    pub state: usize,
}

impl Bound {
    /// A standard callback that has `caller` call this. Equals share one.
    pub fn register(self, caller: trampoline::Caller) -> Callback {
        static KNOWN: Mutex<BTreeSet<&'static Bound>> = Mutex::new(BTreeSet::new());
        trampoline::register(Callback(std::ptr::from_ref(intern(&KNOWN, self)).expose_provenance()), caller)
    }

    /// `given` must be what such a `caller` gets.
    pub unsafe fn of(given: Callback) -> &'static Self {
        // SAFETY: it is interned for good.
        unsafe { &*std::ptr::with_exposed_provenance(given.0) }
    }
}

/// An error handler for objects of the `owner`'s kind, from a standard callback.
pub fn create_handler<A: Abi>(owner: Kind, function: Callback) -> Result<Handle, c_int> {
    let create = match owner {
        Kind::Win => functions::waist::Win_create_errhandler,
        Kind::File => functions::waist::File_create_errhandler,
        _ => functions::waist::Comm_create_errhandler,
    };
    let mut handler = standard::ERRHANDLER_NULL;
    // SAFETY: the standard's arguments.
    checked::<A>(unsafe { create(function, &mut handler) }).map(|()| handler)
}

/// The same for an operation.
pub fn create_operation<A: Abi>(function: Callback, commutes: c_int) -> Result<Handle, c_int> {
    let mut operation = standard::OP_NULL;
    // SAFETY: the standard's arguments.
    checked::<A>(unsafe { functions::waist::Op_create(function, commutes, &mut operation) }).map(|()| operation)
}

pub unsafe extern "C" fn op_create<A: Classes>(function: Callback, commutes: c_int, op: *mut A::Handle) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        let Some(deferred) = A::defer_operation(function, commutes) else {
            return functions::Op_create::<A>(function, commutes, op);
        };
        op.write_unaligned(deferred);
    }
    standard::SUCCESS
}

fn checked<A: Abi>(code: c_int) -> Result<(), c_int> {
    if code == standard::SUCCESS { Ok(()) } else { Err(<value::Error as Value<A>>::outward(code)) }
}

/// The bits of the handle that the program knows a handler by, by those of its real one.
static ALIASES: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

pub fn alias<A: Abi>(handler: Handle, known_as: A::Handle) {
    let real = A::bits(A::handle_out(Kind::Errhandler, handler));
    ALIASES.lock().unwrap_or_else(PoisonError::into_inner).insert(real, A::bits(known_as));
}

/// A handler serves one kind of object, so the throwing one stands for three.
fn throwing_for<A: Classes>(owner: Kind, made: &OnceLock<Result<Handle, c_int>>) -> Result<A::Handle, c_int> {
    extern "C" fn throw<A: Classes>(_: &Handle, code: &c_int) {
        A::throw(<value::Error as Value<A>>::outward(*code));
    }
    let function = Callback(throw::<A> as *const () as usize);
    let make = || create_handler::<A>(owner, function).inspect(|handler| alias::<A>(*handler, A::throwing()));
    made.get_or_init(make).map(|handler| A::handle_out(Kind::Errhandler, handler))
}

thread_local! {
    static HANDLED: Cell<Option<c_int>> = const { Cell::new(None) };
}

/// Notes that a C++ handler has returned. MPICH's classes raise again any code that a call returns, and it must not run twice.
pub fn note_handled(code: c_int) {
    HANDLED.set(Some(code));
}

macro_rules! of_owner {
    ($($owner:ident: $set:ident $plain_set:ident $get:ident $plain_get:ident $call:ident $plain_call:ident;)*) => {$(
        pub unsafe extern "C" fn $set<A: Classes>(owner: Outer<A, value::$owner>, handler: A::Handle) -> c_int {
            static MADE: OnceLock<Result<Handle, c_int>> = OnceLock::new();
            let real = if handler == A::throwing() { throwing_for::<A>(Kind::$owner, &MADE) } else { Ok(handler) };
            // SAFETY: the caller's arguments.
            real.map_or_else(|code| code, |handler| unsafe { functions::$plain_set::<A>(owner, handler) })
        }

        pub unsafe extern "C" fn $get<A: Classes>(owner: Outer<A, value::$owner>, handler: *mut A::Handle) -> c_int {
            // SAFETY: the caller's arguments; on success the second was valid.
            unsafe {
                let code = functions::$plain_get::<A>(owner, handler);
                if code == standard::SUCCESS {
                    let real = A::bits(handler.read_unaligned());
                    let known_as = ALIASES.lock().unwrap_or_else(PoisonError::into_inner).get(&real).copied();
                    known_as.inspect(|bits| handler.write_unaligned(A::from_bits(*bits)));
                }
                code
            }
        }

        pub unsafe extern "C" fn $call<A: Classes>(owner: Outer<A, value::$owner>, code: c_int) -> c_int {
            if HANDLED.take() == Some(code) {
                return standard::SUCCESS;
            }
            // SAFETY: the caller's arguments.
            let result = unsafe { functions::$plain_call::<A>(owner, code) };
            HANDLED.set(None);
            result
        }
    )*};
}

of_owner! {
    Comm: comm_set_errhandler Comm_set_errhandler comm_get_errhandler Comm_get_errhandler comm_call_errhandler Comm_call_errhandler;
    File: file_set_errhandler File_set_errhandler file_get_errhandler File_get_errhandler file_call_errhandler File_call_errhandler;
    Win: win_set_errhandler Win_set_errhandler win_get_errhandler Win_get_errhandler win_call_errhandler Win_call_errhandler;
}

pub unsafe extern "C" fn errhandler_free<A: Classes>(handler: *mut A::Handle) -> c_int {
    // SAFETY: the caller's argument.
    unsafe {
        if handler.is_null() || handler.read_unaligned() != A::throwing() {
            return functions::Errhandler_free::<A>(handler);
        }
        handler.write_unaligned(A::handle_out(Kind::Errhandler, standard::ERRHANDLER_NULL));
    }
    standard::SUCCESS
}
