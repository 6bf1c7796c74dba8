//! What `mpi_f08` needs beyond the older bindings, whose arguments it mostly shares: a handle is a type that holds the
//! same integer. MPICH's module also has sentinels of its own, and passes buffers by the compiler's array descriptors.

mod descriptor;

use crate::fortran::Dialect;
use crate::functions::waist;
use crate::value::{self, Value};
use crate::{Kind, trampoline};
use descriptor::Descriptor;
use std::ffi::{c_int, c_void};
use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tresse_standard::{self as standard, Callback, Handle};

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

fn refuse_section(function: &str) -> ! {
    eprintln!("tresse: {function}: this buffer cannot be an array section with gaps; pass a contiguous array");
    // SAFETY: it takes only numbers.
    unsafe { waist::Abort(standard::COMM_WORLD, standard::ERR_BUFFER) };
    std::process::abort()
}

/// Intel Fortran has compiled the calls of this module. Only a descriptor shows that, and each reduction has one.
static IS_INTELS: AtomicBool = AtomicBool::new(false);

/// The function takes its operands' addresses by `value`, which Intel Fortran passes by reference all the same.
pub unsafe extern "C" fn op_create<A: Described, const IS_LARGE: bool>(
    function: Callback,
    commutes: &c_int,
    op: &mut c_int,
    error: Option<&mut c_int>,
) {
    // SAFETY: the standard gives a user function these arguments.
    let function = trampoline::register(function, |function, [first, second, count, datatype, ..]| unsafe {
        let (mut operands, mut datatype) = ([first, second], A::integer_out(Kind::Datatype, *datatype.cast()));
        let [first, second] = if IS_INTELS.load(Relaxed) {
            operands.each_mut().map(|it| std::ptr::from_mut(it).cast())
        } else {
            operands
        };
        function.function::<unsafe extern "C" fn(Word, Word, Word, &mut c_int)>()(first, second, count, &mut datatype);
        0
    });
    let (create, mut made) = (if IS_LARGE { waist::Op_create_c } else { waist::Op_create }, standard::OP_NULL);
    // SAFETY: the standard's arguments.
    let code = unsafe { create(function, (*commutes != 0).into(), &mut made) };
    *op = A::integer_out(Kind::Op, made);
    error.into_iter().for_each(|error| *error = <value::Error as Value<A>>::outward(code));
}

/// A buffer that has no count and datatype of its own.
pub unsafe fn contiguous<A: Described>(function: &str, descriptor: Word) -> Word {
    let descriptor = descriptor.cast::<Descriptor>();
    // SAFETY: the compiler passes a descriptor.
    unsafe {
        if Descriptor::is_intels(descriptor) {
            IS_INTELS.store(true, Relaxed);
        }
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
            let (old, element_len, mut size, mut made) = (
                A::integer_in(Kind::Datatype, *datatype.cast()),
                Descriptor::element_len(descriptor) as i64,
                0,
                Handle(0),
            );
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
    *size = unsafe { Descriptor::element_len(descriptor.cast()) } as c_int;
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
