//! What Open MPI 4's library of C++ classes needs beyond MPI.
//!
//! It reaches into the objects that handles point to, and most of Tresse's point to none. So C++ callbacks are called from
//! here, and an object that it must write to is given a block of memory that starts with the standard handle.

mod imported_by_all;

use crate::{Object, OpenMpi, Pointer};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{Mutex, OnceLock, PoisonError, atomic::AtomicPtr};
use tresse_front::classes::{self, Classes};
use tresse_front::trampoline::Word;
use tresse_front::value::{self, HandleKind, Value};
use tresse_front::{Abi, Kind, attribute, copied_variables, export, functions};
use tresse_standard::{self as standard, Callback, Handle};

copied_variables!(
    ompi_mpi_errors_throw_exceptions: Object<128> = Object::new(standard::ERRORS_RETURN.0),
    // An empty table of internal error codes.
    ompi_errcode_intern_lastused: c_int = 0,
    ompi_errcodes_intern: Object<32> = Object::new(0),
);

/// A list that is only ever added to. Wherever its links lie, they lead to itself.
#[unsafe(no_mangle)]
pub static ompi_registered_datareps: [AtomicPtr<c_void>; 32] =
    [const { AtomicPtr::new((&raw const ompi_registered_datareps).cast_mut().cast()) }; _];

/// One of the C++ library's, which may be outside the global scope.
fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the names are C strings.
    unsafe {
        libc::dlsym(libc::dlopen(c"libmpi_cxx.so.40".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD), name.as_ptr())
    }
}

/// Whether it is what `MPI::Op::Init` gives in place of the real function. Both that library and this one define it.
fn is_mark(function: Callback) -> bool {
    static KNOWN: Mutex<BTreeMap<Callback, bool>> = Mutex::new(BTreeMap::new());
    // SAFETY: `dladdr` takes any address, and gives a C string or null.
    let look_up = || unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(function.0 as *const c_void, &mut found);
        !found.dli_sname.is_null() && CStr::from_ptr(found.dli_sname) == c"ompi_mpi_cxx_op_intercept"
    };
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    // The loader has a lock of its own, under which a constructor may come here.
    let remembered = known().get(&function).copied();
    remembered.unwrap_or_else(|| {
        let is_mark = look_up();
        known().insert(function, is_mark);
        is_mark
    })
}

impl Classes for OpenMpi {
    fn throwing() -> Pointer {
        Pointer((&raw const ompi_mpi_errors_throw_exceptions).cast())
    }

    /// The exception passes through the library's frames, which hold no lock while a handler runs.
    fn throw(code: c_int) {
        let throw = Callback(symbol(c"ompi_mpi_cxx_throw_exception").addr());
        if throw != Callback::NOTHING {
            // SAFETY: that is its type.
            unsafe { throw.function::<unsafe extern "C" fn(&c_int)>()(&code) }
        }
    }

    fn from_bits(bits: usize) -> Pointer {
        Pointer(std::ptr::with_exposed_provenance(bits))
    }

    fn defer_operation(function: Callback, commutes: c_int) -> Option<Pointer> {
        is_mark(function)
            .then(|| Pointer(Box::into_raw(Box::new(Operation { handle: standard::OP_NULL, commutes })).cast()))
    }
}

/// An object of any of the classes.
#[repr(C)]
struct Wrapper {
    virtual_table: *const usize,
    handle: Pointer,
}

impl Wrapper {
    fn new(kind: Kind, handle: Pointer) -> Self {
        static DATATYPE: OnceLock<usize> = OnceLock::new();
        let table = match kind {
            Kind::Datatype => *DATATYPE.get_or_init(|| symbol(c"_ZTVN3MPI8DatatypeE").expose_provenance()),
            Kind::File => symbol(c"_ZTVN3MPI4FileE").expose_provenance(),
            Kind::Win => symbol(c"_ZTVN3MPI3WinE").expose_provenance(),
            _ => symbol(table_of_comm(handle)).expose_provenance(),
        };
        // An object points past the table's offset and type.
        Self { virtual_table: std::ptr::with_exposed_provenance::<usize>(table).wrapping_add(2), handle }
    }
}

fn table_of_comm(comm: Pointer) -> &'static CStr {
    let (comm, mut is_inter, mut topology) = (OpenMpi::handle_in(Kind::Comm, comm), 0, standard::UNDEFINED);
    // SAFETY: the standard's arguments.
    unsafe {
        functions::waist::Comm_test_inter(comm, &mut is_inter);
        functions::waist::Topo_test(comm, &mut topology);
    }
    match topology {
        standard::CART => c"_ZTVN3MPI8CartcommE",
        standard::GRAPH => c"_ZTVN3MPI9GraphcommE",
        _ if is_inter != 0 => c"_ZTVN3MPI9IntercommE",
        _ => c"_ZTVN3MPI9IntracommE",
    }
}

/// An operation whose function comes only after its handle has been given out.
#[repr(C)]
struct Operation {
    handle: Handle,
    commutes: c_int,
}

extern "C" fn complete_operation(operation: &mut Operation, function: Callback) {
    // SAFETY: the standard gives a user function these arguments, and the classes give theirs the others.
    let standard =
        tresse_front::trampoline::register(function, |function, [first, second, count, datatype, ..]| unsafe {
            let datatype = Wrapper::new(Kind::Datatype, OpenMpi::handle_out(Kind::Datatype, *datatype.cast()));
            function.function::<unsafe extern "C" fn(Word, Word, c_int, &Wrapper)>()(
                first,
                second,
                *count.cast(),
                &datatype,
            );
            0
        });
    operation.handle = classes::create_operation::<OpenMpi>(standard, operation.commutes).unwrap_or(standard::OP_NULL);
}

/// Open MPI numbers the kinds of a handler's owner from 1: communicator, window, file.
extern "C" fn create_handler(kind: c_int, function: Callback) -> Pointer {
    let owner = [Kind::Win, Kind::File].get((kind as usize).wrapping_sub(2)).copied().unwrap_or(Kind::Comm);
    let caller = match owner {
        Kind::Win => call_handler::<value::Win>,
        Kind::File => call_handler::<value::File>,
        _ => call_handler::<value::Comm>,
    };
    let made = classes::create_handler::<OpenMpi>(owner, tresse_front::trampoline::register(function, caller));
    let object = Object::<128>::new(made.unwrap_or(standard::ERRHANDLER_NULL).0);
    let object = Pointer(Box::into_raw(Box::new(object)).cast());
    made.into_iter().for_each(|handler| classes::alias::<OpenMpi>(handler, object));
    object
}

unsafe fn call_handler<Owner: HandleKind>(function: Callback, [owner, code, ..]: [Word; 6]) -> c_int {
    // SAFETY: the standard gives an error handler these arguments, and the classes give theirs the others.
    unsafe {
        let mut owner = Wrapper::new(Owner::KIND, OpenMpi::handle_out(Owner::KIND, *owner.cast()));
        let mut code = <value::Error as Value<OpenMpi>>::outward(*code.cast());
        let function = function.function::<unsafe extern "C" fn(&mut Wrapper, &mut c_int, ...)>();
        function(&mut owner, &mut code, c"".as_ptr());
    }
    0
}

/// It follows a call that has failed, and so has already raised its error.
extern "C" fn raise_again(_handler: Word, _owner: Word, _kind: c_int, code: c_int, _message: *const c_char) -> c_int {
    code
}

/// The state of a communicator's key. Each callback is of one language or the other.
#[repr(C)]
struct Key {
    copy_in_c: Option<unsafe extern "C" fn(Pointer, c_int, Word, Word, Word, &mut c_int) -> c_int>,
    delete_in_c: Option<unsafe extern "C" fn(Pointer, c_int, Word, Word) -> c_int>,
    copy: Option<unsafe extern "C" fn(&Wrapper, c_int, Word, Word, Word, &mut bool) -> c_int>,
    delete: Option<unsafe extern "C" fn(&mut Wrapper, c_int, Word, Word) -> c_int>,
    state: Word,
}

unsafe extern "C" fn copy(comm: Pointer, number: c_int, key: &Key, value: Word, copy: Word, flag: &mut c_int) -> c_int {
    // SAFETY: those are the callbacks' arguments.
    unsafe {
        let Some(function) = key.copy else {
            return key
                .copy_in_c
                .map_or(standard::SUCCESS, |function| function(comm, number, key.state, value, copy, flag));
        };
        let mut is_copied = false;
        let code = function(&Wrapper::new(Kind::Comm, comm), number, key.state, value, copy, &mut is_copied);
        *flag = is_copied.into();
        code
    }
}

unsafe extern "C" fn delete(comm: Pointer, number: c_int, value: Word, key: &Key) -> c_int {
    // SAFETY: those are the callbacks' arguments.
    unsafe {
        match (key.delete, key.delete_in_c) {
            (Some(function), _) => function(&mut Wrapper::new(Kind::Comm, comm), number, value, key.state),
            (None, in_c) => in_c.map_or(standard::SUCCESS, |function| function(comm, number, value, key.state)),
        }
    }
}

/// The kinds of a key's owner are, from 1: communicator, datatype, window.
unsafe extern "C" fn create_key(
    kind: c_int,
    given_copy: Callback,
    given_delete: Callback,
    number: *mut c_int,
    state: Word,
    _flags: c_int,
    key: *const Key,
) -> c_int {
    let (copy, delete) = (Callback(copy as *const () as usize), Callback(delete as *const () as usize));
    // SAFETY: the caller's arguments. Where there is a `key`, it is also the state.
    unsafe {
        match kind {
            2 => attribute::type_create_keyval::<OpenMpi>(given_copy, given_delete, number, state),
            3 => attribute::win_create_keyval::<OpenMpi>(given_copy, given_delete, number, state),
            _ if key.is_null() => attribute::comm_create_keyval::<OpenMpi>(given_copy, given_delete, number, state),
            _ => attribute::comm_create_keyval::<OpenMpi>(copy, delete, number, state),
        }
    }
}

export!(complete_operation => ompi_op_set_cxx_callback);
export!(create_handler => ompi_errhandler_create);
export!(raise_again => ompi_errhandler_invoke);
export!(create_key => ompi_attr_create_keyval);
