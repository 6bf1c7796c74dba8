//! The predefined reductions, as kernels over packed streams, vectorized for the processor at hand.

use crate::signature::Signature;
use crate::wide_float::{Half, LongDouble, Quad};
use crate::{Buffer, Datatype, Primitive};
use std::ops::{Add, Mul, Sub};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Operator {
    Sum,
    Product,
    Minimum,
    Maximum,
    BitAnd,
    BitOr,
    BitXor,
    And,
    Or,
    Xor,
    MinimumLocation,
    MaximumLocation,
}

/// One operator on one kind of element.
#[derive(Clone, Copy)]
pub struct Kernel(unsafe fn(*mut u8, *const u8, *const u8, usize));

/// The kernel that applies a closure to elements of the given type.
macro_rules! kernel {
    ($element:ty, $combine:expr) => {
        // SAFETY: the kernel's caller vouches for the three ranges, and any bits are a valid element.
        Some(Kernel(|out, left, right, bytes| unsafe { apply::<$element>(out, left, right, bytes, $combine) }))
    };
}

impl Datatype {
    /// What a reduction combines, if that is one kind of element and not a value with its index.
    pub fn sole_element(&self) -> Option<Primitive> {
        match self.signature {
            Signature::Uniform(element) if self.pair.is_none() => Some(element),
            _ => None,
        }
    }
}

impl Kernel {
    /// `None` where the operator is not defined for the type's elements, or those are not all alike.
    pub fn new(operator: Operator, datatype: &Datatype) -> Option<Self> {
        match (datatype.pair, &datatype.signature) {
            (Some((value, index)), _) => Self::for_pair(operator, value, index),
            (None, Signature::Uniform(element)) => Self::for_element(operator, *element),
            (None, Signature::Mixed(_)) => None,
        }
    }

    /// Stores `left op right` in `out`, which may be either of them. All are contiguous and equally long.
    #[inline]
    pub fn combine(self, out: &Buffer, left: &Buffer, right: &Buffer) {
        let address =
            |buffer: &Buffer| buffer.address().filter(|_| buffer.len() == out.len()).expect("packed operands");
        // SAFETY: each buffer is valid for the length that they share.
        unsafe { (self.0)(address(out), address(left), address(right), out.len()) }
    }

    /// Replaces `total` with `total op next`.
    #[inline]
    pub fn accumulate(self, total: &mut [u8], next: &[u8]) {
        assert_eq!(total.len(), next.len());
        let out = total.as_mut_ptr();
        // SAFETY: both slices are that long.
        unsafe { (self.0)(out, out, next.as_ptr(), next.len()) }
    }

    pub fn for_element(operator: Operator, element: Primitive) -> Option<Self> {
        macro_rules! integer {
            ($int:ty) => {
                match operator {
                    Operator::Sum => kernel!($int, <$int>::wrapping_add),
                    Operator::Product => kernel!($int, <$int>::wrapping_mul),
                    Operator::BitAnd => kernel!($int, |a, b| a & b),
                    Operator::BitOr => kernel!($int, |a, b| a | b),
                    Operator::BitXor => kernel!($int, |a, b| a ^ b),
                    Operator::And => kernel!($int, |a, b| <$int>::from((a != 0) & (b != 0))),
                    Operator::Or => kernel!($int, |a, b| <$int>::from((a != 0) | (b != 0))),
                    Operator::Xor => kernel!($int, |a, b| <$int>::from((a != 0) ^ (b != 0))),
                    _ => ordered::<$int>(operator),
                }
            };
        }
        match element {
            Primitive::Signed(1) => integer!(i8),
            Primitive::Signed(2) => integer!(i16),
            Primitive::Signed(4) | Primitive::WideCharacter => integer!(i32),
            Primitive::Signed(8) | Primitive::Long => integer!(i64),
            Primitive::Signed(16) => integer!(i128),
            Primitive::Unsigned(1) => integer!(u8),
            Primitive::Unsigned(2) => integer!(u16),
            Primitive::Unsigned(4) => integer!(u32),
            Primitive::Unsigned(8) | Primitive::UnsignedLong => integer!(u64),
            Primitive::Logical(size) if matches!(operator, Operator::And | Operator::Or | Operator::Xor) => {
                Self::for_element(operator, Primitive::Signed(size))
            }
            Primitive::Float(2) => real::<Half>(operator),
            Primitive::Float(4) => real::<f32>(operator),
            Primitive::Float(8) => real::<f64>(operator),
            Primitive::Float(16) => real::<Quad>(operator),
            Primitive::LongDouble => real::<LongDouble>(operator),
            Primitive::Complex(2) => complex::<Half>(operator),
            Primitive::Complex(4) => complex::<f32>(operator),
            Primitive::Complex(8) => complex::<f64>(operator),
            Primitive::Complex(16) => complex::<Quad>(operator),
            Primitive::LongDoubleComplex => complex::<LongDouble>(operator),
            _ => None,
        }
    }

    fn for_pair(operator: Operator, value: Primitive, index: Primitive) -> Option<Self> {
        match (value, index) {
            (Primitive::Signed(2), Primitive::Signed(4)) => located::<i16, i32>(operator),
            (Primitive::Signed(4), Primitive::Signed(4)) => located::<i32, i32>(operator),
            (Primitive::Long, Primitive::Signed(4)) => located::<i64, i32>(operator),
            (Primitive::Float(4), Primitive::Signed(4)) => located::<f32, i32>(operator),
            (Primitive::Float(8), Primitive::Signed(4)) => located::<f64, i32>(operator),
            (Primitive::LongDouble, Primitive::Signed(4)) => located::<LongDouble, i32>(operator),
            (Primitive::Float(4), Primitive::Float(4)) => located::<f32, f32>(operator),
            (Primitive::Float(8), Primitive::Float(8)) => located::<f64, f64>(operator),
            _ => None,
        }
    }
}

trait Real: Copy + PartialOrd + From<bool> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {}
impl<T: Copy + PartialOrd + From<bool> + Add<Output = T> + Sub<Output = T> + Mul<Output = T>> Real for T {}

fn ordered<T: Copy + PartialOrd>(operator: Operator) -> Option<Kernel> {
    match operator {
        Operator::Minimum => kernel!(T, |a, b| if a < b { a } else { b }),
        Operator::Maximum => kernel!(T, |a, b| if a > b { a } else { b }),
        _ => None,
    }
}

/// The logical operators are not the standard's on these, but MPICH has them.
fn real<T: Real>(operator: Operator) -> Option<Kernel> {
    match operator {
        Operator::And => kernel!(T, |a, b| T::from((a != T::from(false)) & (b != T::from(false)))),
        Operator::Or => kernel!(T, |a, b| T::from((a != T::from(false)) | (b != T::from(false)))),
        Operator::Xor => kernel!(T, |a, b| T::from((a != T::from(false)) ^ (b != T::from(false)))),
        Operator::Sum => kernel!(T, |a, b| a + b),
        Operator::Product => kernel!(T, |a, b| a * b),
        _ => ordered::<T>(operator),
    }
}

fn complex<T: Real>(operator: Operator) -> Option<Kernel> {
    match operator {
        Operator::Sum => real::<T>(operator),
        Operator::Product => kernel!([T; 2], |[a, b], [c, d]| [a * c - b * d, a * d + b * c]),
        _ => None,
    }
}

/// A value and its index as they lie in a packed stream.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Located<V: Copy, I: Copy>(V, I);

fn located<V: Copy + PartialOrd, I: Copy + PartialOrd>(operator: Operator) -> Option<Kernel> {
    fn pick<V: Copy + PartialOrd, I: Copy + PartialOrd>(
        a: Located<V, I>,
        b: Located<V, I>,
        a_wins: bool,
    ) -> Located<V, I> {
        if a_wins || ({ a.0 } == { b.0 } && { a.1 } < { b.1 }) { a } else { b }
    }
    match operator {
        Operator::MinimumLocation => kernel!(Located<V, I>, |a, b| pick(a, b, { a.0 } < { b.0 })),
        Operator::MaximumLocation => kernel!(Located<V, I>, |a, b| pick(a, b, { a.0 } > { b.0 })),
        _ => None,
    }
}

/// Elements that are loaded together before any is stored, which lets `out` be an operand and still vectorize.
const LANES: usize = 16;

#[inline(always)]
unsafe fn apply<T: Copy>(out: *mut u8, left: *const u8, right: *const u8, bytes: usize, combine: impl Fn(T, T) -> T) {
    let (out, left, right, count) = (out.cast::<T>(), left.cast::<T>(), right.cast::<T>(), bytes / size_of::<T>());
    if count == 1 {
        // SAFETY: all three hold one element.
        return unsafe { out.write_unaligned(combine(left.read_unaligned(), right.read_unaligned())) };
    }
    let mut done = 0;
    // SAFETY: all three hold `count` elements, and the wide form runs only where the processor has it.
    unsafe {
        if count >= LANES && size_of::<T>() <= 8 {
            done = count / LANES * LANES;
            match () {
                #[cfg(target_arch = "x86_64")]
                () if is_x86_feature_detected!("avx2") => blocks_avx2(out, left, right, done, &combine),
                () => blocks(out, left, right, done, &combine),
            }
        }
        for at in done..count {
            out.add(at).write_unaligned(combine(left.add(at).read_unaligned(), right.add(at).read_unaligned()));
        }
    }
}

#[inline(always)]
unsafe fn blocks<T: Copy>(out: *mut T, left: *const T, right: *const T, count: usize, combine: &impl Fn(T, T) -> T) {
    for block in 0..count / LANES {
        // SAFETY: the block is within the `count` elements of each.
        unsafe {
            let mut values = left.cast::<[T; LANES]>().add(block).read_unaligned();
            let others = right.cast::<[T; LANES]>().add(block).read_unaligned();
            for lane in 0..LANES {
                values[lane] = combine(values[lane], others[lane]);
            }
            out.cast::<[T; LANES]>().add(block).write_unaligned(values);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn blocks_avx2<T: Copy>(
    out: *mut T,
    left: *const T,
    right: *const T,
    count: usize,
    combine: &impl Fn(T, T) -> T,
) {
    // SAFETY: the caller's promise is passed on.
    unsafe { blocks(out, left, right, count, combine) }
}
