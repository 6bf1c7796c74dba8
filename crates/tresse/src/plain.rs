//! Data that can be sent as its bytes, and the engine's view of a slice of it.

use std::marker::PhantomData;
use tresse_layout::Buffer;

/// Data that can be sent as its bytes: numbers, arrays of them, and structs that derive it.
///
/// Ranks that are different programs should give such a struct `#[repr(C)]`.
///
/// ```
/// #[derive(Clone, Copy, tresse::Plain)]
/// struct Particle { position: [f64; 3], charge: f32, kind: u32 }
/// ```
///
/// The derive refuses padding, and fields for which some bytes are no value:
///
/// ```compile_fail,E0080
/// #[derive(Clone, Copy, tresse::Plain)]
/// struct Padded { mass: f64, kind: u8 }
/// ```
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, tresse::Plain)]
/// struct Flagged { is_fixed: bool }
/// ```
///
/// # Safety
/// The type has no padding, and any bytes are a value of it.
pub unsafe trait Plain: Copy + Send + Sync + 'static {}

macro_rules! plain {
    ($($number:ty)*) => {$(
        // SAFETY: it is a number.
        unsafe impl Plain for $number {}
    )*};
}

plain!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

// SAFETY: an array adds no padding.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

pub(crate) fn zeroed<T: Plain>(len: usize) -> Vec<T> {
    // SAFETY: any bytes are a value.
    vec![unsafe { std::mem::zeroed() }; len]
}

/// Memory that the engine may use for as long as it is borrowed. A function that makes a [`Buffer`] of it waits, before
/// it returns, for all that it has started on that; or else it owns the memory, and keeps it until then.
#[derive(Clone, Copy)]
pub(crate) struct Loan<'a> {
    address: *mut u8,
    pub len: usize,
    /// The size of an element, or 0 if that is not known.
    pub unit: usize,
    _borrowed: PhantomData<&'a [u8]>,
}

impl<'a> Loan<'a> {
    /// # Safety
    /// The memory must stay valid during `'a`, for whatever is done with it.
    #[inline(always)]
    pub unsafe fn raw(address: *const u8, len: usize, unit: usize) -> Self {
        Self { address: address.cast_mut(), len, unit, _borrowed: PhantomData }
    }

    /// The engine may only read it.
    #[inline(always)]
    pub fn shared<T: Plain>(data: &'a [T]) -> Self {
        // SAFETY: it is borrowed for as long.
        unsafe { Self::raw(data.as_ptr().cast(), size_of_val(data), size_of::<T>()) }
    }

    /// The engine may only read it, and only while this thread waits.
    pub fn cells<T: Plain>(data: &'a [std::cell::Cell<T>]) -> Self {
        // SAFETY: it is borrowed for as long, and a cell has the layout of its value.
        unsafe { Self::raw(data.as_ptr().cast(), size_of_val(data), size_of::<T>()) }
    }

    #[inline(always)]
    pub fn exclusive<T: Plain>(data: &'a mut [T]) -> Self {
        // SAFETY: it is borrowed for as long, and any bytes are a value.
        unsafe { Self::raw(data.as_mut_ptr().cast(), size_of_val(data), size_of::<T>()) }
    }

    #[inline(always)]
    pub fn buffer(self) -> Buffer {
        // SAFETY: see the rule above.
        unsafe { Buffer::contiguous(self.address, self.len) }
    }
}
