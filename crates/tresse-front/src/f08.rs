//! What `mpi_f08` needs beyond the older bindings, whose arguments it mostly shares: a handle is a type that holds the
//! same integer. MPICH's module also has sentinels of its own, and passes buffers by gfortran's array descriptors.

use crate::Kind;
use crate::fortran::Dialect;
use crate::functions::waist;
use std::ffi::{c_int, c_void};
use std::hint::select_unpredictable;
use tresse_standard::{self as standard, Handle};

pub type Word = *mut c_void;

pub trait Described: Dialect {
    /// Each sentinel of this module that may be passed as `role`, beside that of the older bindings.
    fn older_sentinels(role: Role) -> impl Iterator<Item = (Word, Word)>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Of the sentinels, one that is sent or received can only be `MPI_BOTTOM`.
    Message,
    Buffer,
    Status,
    Other,
}

/// The older bindings' address for one of this module's sentinels, and any other address as it is.
#[inline(always)]
pub fn older<A: Described>(role: Role, address: Word) -> Word {
    A::older_sentinels(role).fold(address, |found, (own, older)| select_unpredictable(own == address, older, found))
}

pub extern "C" fn compare<const EQUAL: bool>(first: &c_int, second: &c_int) -> c_int {
    ((first == second) == EQUAL).into()
}

/// The compiler cannot see into it, which is all that `MPI_F_sync_reg` is for.
pub extern "C" fn sync_register(_buffer: Word) {}

pub unsafe extern "C" fn copy_status<A: Dialect>(
    from: *const A::Status,
    to: *mut A::Status,
    error: Option<&mut c_int>,
) {
    // SAFETY: the program passes two statuses.
    let code = unsafe { crate::fortran::copy_status::<A>(from, to) };
    error.into_iter().for_each(|error| *error = code);
}

/// It is followed by each dimension's stride, in spans, and its lower and upper bound.
#[repr(C)]
struct Descriptor {
    address: Word,
    _offset: isize,
    element_len: usize,
    _version: c_int,
    rank: u8,
    span: isize,
}

impl Descriptor {
    /// The stride in bytes, and the length, of each dimension.
    #[inline(always)]
    unsafe fn dimensions(this: *const Self) -> impl Iterator<Item = (isize, isize)> + Clone {
        // SAFETY: the compiler has laid out that many dimensions after the fixed part.
        let (span, dimensions) = unsafe {
            ((*this).span, std::slice::from_raw_parts(this.add(1).cast::<[isize; 3]>(), (*this).rank.into()))
        };
        dimensions.iter().map(move |[stride, lower, upper]| (stride * span, upper - lower + 1))
    }

    #[inline(always)]
    unsafe fn is_contiguous(this: *const Self) -> bool {
        // SAFETY: the caller's promise.
        let (dimensions, mut expected) = unsafe { (Self::dimensions(this), (*this).element_len as isize) };
        // An array of assumed size ends with a negative length.
        dimensions.clone().any(|(_, len)| len == 0)
            || dimensions
                .clone()
                .all(|(stride, len)| std::mem::replace(&mut expected, stride * len) == stride || len == 1)
    }
}

fn refuse_section(function: &str) -> ! {
    eprintln!("tresse: {function}: this buffer cannot be an array section with gaps; pass a contiguous array");
    // SAFETY: it takes only numbers.
    unsafe { waist::Abort(standard::COMM_WORLD, standard::ERR_BUFFER) };
    std::process::abort()
}

/// A buffer that has no count and datatype of its own.
pub unsafe fn contiguous<A: Described>(function: &str, descriptor: Word) -> Word {
    let descriptor = descriptor.cast::<Descriptor>();
    // SAFETY: the compiler passes a descriptor.
    unsafe {
        if Descriptor::is_contiguous(descriptor) {
            older::<A>(Role::Buffer, (*descriptor).address)
        } else {
            refuse_section(function)
        }
    }
}

/// The address of what is sent or received, unless that is an array section with gaps.
#[inline(always)]
pub unsafe fn without_gaps<A: Described>(descriptor: Word) -> Option<Word> {
    let descriptor = descriptor.cast::<Descriptor>();
    // SAFETY: the compiler passes a descriptor.
    unsafe { Descriptor::is_contiguous(descriptor).then(|| older::<A>(Role::Message, (*descriptor).address)) }
}

/// Stands in for a buffer, its count and its datatype. A section with gaps becomes one of a datatype that has them.
pub struct Section {
    given: [Word; 3],
    /// The datatype, its Fortran handle, and a count of one in either width.
    made: Option<(Handle, c_int, i64)>,
}

impl Section {
    pub unsafe fn new<A: Described>(function: &str, [descriptor, count, datatype]: [Word; 3], is_large: bool) -> Self {
        let descriptor = descriptor.cast::<Descriptor>();
        // SAFETY: the compiler passes a descriptor, a count and a datatype.
        unsafe {
            let given = [older::<A>(Role::Buffer, (*descriptor).address), count, datatype];
            if Descriptor::is_contiguous(descriptor) {
                return Self { given, made: None };
            }
            let count = if is_large { *count.cast::<i64>() } else { (*count.cast::<c_int>()).into() };
            let (old, element_len, mut size, mut made) =
                (A::integer_in(Kind::Datatype, *datatype.cast()), (*descriptor).element_len as i64, 0, Handle(0));
            waist::Type_size_c(old, &mut size);
            let elements: isize = Descriptor::dimensions(descriptor).map(|(_, len)| len).product();
            if size == 0
                || element_len % size != 0
                || count * size % element_len != 0
                || count * size > element_len * elements as i64
            {
                refuse_section(function);
            }
            let place = |index: i64| {
                let step = |(rest, offset), (stride, len): (isize, isize)| (rest / len, offset + rest % len * stride);
                Descriptor::dimensions(descriptor).fold((index as isize, 0), step).1
            };
            let places: Vec<isize> = (0..count * size / element_len).map(place).collect();
            let len = c_int::try_from(places.len()).unwrap_or_else(|_| refuse_section(function));
            waist::Type_create_hindexed_block(len, (element_len / size) as c_int, places.as_ptr(), old, &mut made);
            waist::Type_commit(&mut made);
            Self { given, made: Some((made, A::integer_out(Kind::Datatype, made), 1)) }
        }
    }

    pub fn parts(&mut self) -> [Word; 3] {
        match &mut self.made {
            Some((_, datatype, one)) => {
                [self.given[0], std::ptr::from_mut(one).cast(), std::ptr::from_mut(datatype).cast()]
            }
            None => self.given,
        }
    }
}

impl Drop for Section {
    fn drop(&mut self) {
        // SAFETY: it is this one's own datatype, which lives on in any operation that uses it.
        self.made.iter_mut().for_each(|(datatype, ..)| _ = unsafe { waist::Type_free(datatype) });
    }
}

pub unsafe extern "C" fn size_of_element(descriptor: Word, size: &mut c_int, error: Option<&mut c_int>) {
    // SAFETY: the compiler passes a descriptor.
    *size = unsafe { (*descriptor.cast::<Descriptor>()).element_len } as c_int;
    error.into_iter().for_each(|error| *error = standard::SUCCESS);
}

/// What gfortran knows of a type that extends no other and needs no finalizing.
#[repr(C)]
pub struct TypeTable {
    hash: u32,
    size: usize,
    _parent: usize,
    default: &'static c_int,
    copy: unsafe extern "C" fn(),
    _finalize_and_deallocate: [usize; 2],
}

impl TypeTable {
    pub const fn new(hash: u32, default: &'static [c_int], copy: unsafe extern "C" fn()) -> Self {
        let size = size_of_val(default);
        Self { hash, size, _parent: 0, default: &default[0], copy, _finalize_and_deallocate: [0; 2] }
    }
}

pub unsafe extern "C" fn copy_value<const WORDS: usize>(from: *const [c_int; WORDS], to: *mut [c_int; WORDS]) {
    // SAFETY: the compiler passes two values of the type.
    unsafe { *to = *from }
}
