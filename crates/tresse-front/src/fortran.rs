//! Fortran as one more ABI: integer handles, and sentinels that are the addresses of common blocks.

use crate::value::{HandleKind, Outer, Value};
use crate::{Abi, Constants, Kind, Sentinels, integer_handle};
use std::ffi::{c_char, c_int, c_void};
use std::{marker::PhantomData, slice};
use tresse_standard::{self as standard, Handle};

/// What an ABI's Fortran side has that its C side does not.
pub trait Dialect: Abi {
    const FORTRAN_KEY_OFFSET: c_int = 0;

    fn fortran_sentinels() -> Sentinels;

    /// `MPI_ARGV_NULL`, `MPI_ARGVS_NULL` and `MPI_ERRCODES_IGNORE`.
    fn spawn_sentinels() -> [*mut c_void; 3];

    #[inline(always)]
    fn integer_in(kind: Kind, handle: c_int) -> Handle {
        integer_handle::inward::<Self>(kind, handle)
    }

    fn integer_out(kind: Kind, handle: Handle) -> c_int {
        integer_handle::outward::<Self>(kind, handle)
    }
}

pub struct Fortran<A>(PhantomData<A>);

impl<A: Dialect> Abi for Fortran<A> {
    type Handle = c_int;
    type File = c_int;
    type Status = A::Status;

    const CONSTANTS: Constants = A::CONSTANTS;
    const CURRENT_VIEW: i64 = A::CURRENT_VIEW;
    const IS_STANDARD: bool = A::IS_STANDARD;
    const OWN_ERRORS: &[(c_int, &std::ffi::CStr)] = A::OWN_ERRORS;
    const IS_FORTRAN: bool = true;
    const KEY_OFFSET: c_int = A::FORTRAN_KEY_OFFSET;

    fn sentinels() -> Sentinels {
        A::fortran_sentinels()
    }

    fn handle_in(kind: Kind, handle: c_int) -> Handle {
        A::integer_in(kind, handle)
    }

    #[inline(always)]
    fn bits(handle: c_int) -> usize {
        handle as u32 as usize
    }

    fn handle_out(kind: Kind, handle: Handle) -> c_int {
        A::integer_out(kind, handle)
    }

    #[inline(always)]
    fn live_request(request: c_int) -> Option<Handle> {
        if A::IS_STANDARD { Some(A::integer_in(Kind::Request, request)) } else { integer_handle::if_dynamic(request) }
    }

    fn file_in(file: c_int) -> Handle {
        A::integer_in(Kind::File, file)
    }

    fn file_out(file: Handle) -> c_int {
        A::integer_out(Kind::File, file)
    }
}

#[repr(C, align(32))]
pub struct CommonBlock<const INTEGERS: usize>(pub [c_int; INTEGERS]);

/// The address of one integer of a common block or a variable.
pub const fn member<Block>(block: *mut Block, index: usize) -> *mut c_void {
    block.cast::<c_int>().wrapping_add(index).cast()
}

pub extern "C" fn to_integer<A: Dialect, V: Value<A, Inner = Handle> + HandleKind>(handle: Outer<A, V>) -> c_int {
    A::integer_out(V::KIND, V::inward(handle))
}

pub extern "C" fn from_integer<A: Dialect, V: Value<A, Inner = Handle> + HandleKind>(handle: c_int) -> Outer<A, V> {
    V::outward(A::integer_in(V::KIND, handle))
}

/// A status has the same bytes in both languages.
pub unsafe extern "C" fn copy_status<A: Abi>(from: *const A::Status, to: *mut A::Status) -> c_int {
    // SAFETY: the program passes two statuses.
    unsafe { to.write_unaligned(from.read_unaligned()) };
    standard::SUCCESS
}

pub extern "C" fn size_of_kind<const BYTES: c_int>(_: Ignored, size: &mut c_int, error: Option<&mut c_int>) {
    *size = BYTES;
    error.into_iter().for_each(|error| *error = standard::SUCCESS);
}

type Ignored = *const c_void;

pub extern "C" fn duplicate<T: Copy>(
    _: Ignored,
    _: Ignored,
    _: Ignored,
    value: &T,
    copy: &mut T,
    flag: &mut c_int,
    error: &mut c_int,
) {
    (*copy, *flag, *error) = (*value, 1, standard::SUCCESS);
}

pub extern "C" fn copy_nothing<T>(
    _: Ignored,
    _: Ignored,
    _: Ignored,
    _: *const T,
    _: Ignored,
    flag: &mut c_int,
    error: &mut c_int,
) {
    (*flag, *error) = (0, standard::SUCCESS);
}

pub extern "C" fn delete_nothing<T>(_: Ignored, _: Ignored, _: *const T, _: Ignored, error: &mut c_int) {
    *error = standard::SUCCESS;
}

/// `MPI_CONVERSION_FN_NULL`, which is never called: only its address means something.
pub extern "C" fn no_conversion() {}

/// Asks the loader for the name, since it has several, and an executable may have an address of its own for each.
pub(crate) fn is_no_conversion(function: standard::Callback) -> bool {
    // SAFETY: `dladdr` takes any address and fills the zeroed struct, whose name is null or lives with its library.
    let name = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(function.0 as *const c_void, &mut found);
        (found.dli_saddr.addr() == function.0 && !found.dli_sname.is_null())
            .then(|| std::ffi::CStr::from_ptr(found.dli_sname).to_string_lossy().to_lowercase())
    };
    name.is_some_and(|name| name.contains("mpi_conversion_fn_null"))
}

/// Stands in for a string that is padded with blanks.
pub(crate) struct Padded<'a> {
    outer: &'a mut [u8],
    inner: Vec<u8>,
}

impl Padded<'_> {
    /// No C string holds this byte first and nothing after it, so it shows that the output was left alone.
    const UNSET: u8 = 0xff;

    pub unsafe fn input(text: *const c_char, len: usize) -> Self {
        // SAFETY: the compiler passes the string's length.
        let text = if len == 0 { &[] } else { unsafe { slice::from_raw_parts(text.cast::<u8>(), len) } };
        Self { outer: &mut [], inner: [text.trim_ascii(), &[0]].concat() }
    }

    pub unsafe fn output(text: *mut c_char, len: usize) -> Self {
        let mut inner = vec![0; len.max(standard::MAX_LIBRARY_VERSION_STRING as usize) + 1];
        inner[0] = Self::UNSET;
        // SAFETY: the compiler passes the string's length.
        Self { outer: if len == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(text.cast(), len) } }, inner }
    }

    pub fn as_ptr(&mut self) -> *mut c_char {
        self.inner.as_mut_ptr().cast()
    }

    pub fn finish(self) {
        if self.inner[..2] != [Self::UNSET, 0] {
            let text = self.inner.iter().take_while(|byte| **byte != 0).chain(std::iter::repeat(&b' '));
            self.outer.iter_mut().zip(text).for_each(|(place, byte)| *place = *byte);
        }
    }
}

/// Stands in for a string's length, which in C counts the terminator.
pub(crate) struct WithoutNul<'a>(&'a mut c_int, c_int);

impl WithoutNul<'_> {
    pub unsafe fn new(length: *mut c_int) -> Self {
        // SAFETY: Fortran always passes a variable.
        let outer = unsafe { &mut *length };
        let inner = if *outer > 0 { outer.saturating_add(1) } else { *outer };
        Self(outer, inner)
    }

    pub fn as_ptr(&mut self) -> *mut c_int {
        &mut self.1
    }

    pub fn finish(self) {
        *self.0 = (self.1 - 1).max(0);
    }
}

/// Stands in for an attribute value that is a default integer.
pub(crate) struct Narrow<'a>(&'a mut c_int, *mut c_void);

impl Narrow<'_> {
    pub unsafe fn new(value: *mut c_int) -> Self {
        // SAFETY: Fortran always passes a variable.
        let outer = unsafe { &mut *value };
        let inner = *outer as isize as *mut c_void;
        Self(outer, inner)
    }

    pub fn as_ptr(&mut self) -> *mut *mut c_void {
        &mut self.1
    }

    pub fn finish(self) {
        *self.0 = self.1 as c_int;
    }
}

/// A negative count, or a negative index, is `MPI_UNDEFINED`.
pub(crate) unsafe fn count_from_one(indices: *mut c_int, count: c_int) {
    // SAFETY: the call has just written that many.
    let indices = unsafe { slice::from_raw_parts_mut(indices, count.max(0) as usize) };
    indices.iter_mut().filter(|index| **index >= 0).for_each(|index| *index += 1);
}
