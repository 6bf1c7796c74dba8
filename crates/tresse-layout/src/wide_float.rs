//! Floating-point formats that Rust has no type for, computed in software.

use rustc_apfloat::{Float, FloatConvert, ieee};
use std::{cmp::Ordering, marker::PhantomData, ops};

/// A number of format `F` as it lies in `SIZE` bytes of memory.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Soft<F, const SIZE: usize>(pub [u8; SIZE], PhantomData<F>);

pub(crate) type Half = Soft<ieee::Half, 2>;
pub(crate) type Quad = Soft<ieee::Quad, 16>;
#[cfg(target_arch = "x86_64")]
pub(crate) type LongDouble = Soft<ieee::X87DoubleExtended, 16>;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) type LongDouble = Quad;

impl<F: Float, const SIZE: usize> Soft<F, SIZE> {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(std::array::from_fn(|index| bytes[index]), PhantomData)
    }

    fn new(value: F) -> Self {
        Self::from_bytes(&value.to_bits().to_le_bytes())
    }

    fn value(self) -> F {
        let mut bytes = [0; 16];
        bytes[..F::BITS / 8].copy_from_slice(&self.0[..F::BITS / 8]);
        F::from_bits(u128::from_le_bytes(bytes))
    }

    pub fn convert<G: Float>(self) -> Soft<G, SIZE>
    where
        F: FloatConvert<G>,
    {
        Soft::new(self.value().convert(&mut false).value)
    }
}

impl<F: Float, const SIZE: usize> From<bool> for Soft<F, SIZE> {
    fn from(truth: bool) -> Self {
        Self::new(F::from_u128(truth.into()).value)
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident),*) => {$(
        impl<F: Float, const SIZE: usize> ops::$trait for Soft<F, SIZE> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::new(ops::$trait::$method(self.value(), other.value()).value)
            }
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul);

impl<F: Float, const SIZE: usize> PartialEq for Soft<F, SIZE> {
    fn eq(&self, other: &Self) -> bool {
        self.value() == other.value()
    }
}

impl<F: Float, const SIZE: usize> PartialOrd for Soft<F, SIZE> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.value().partial_cmp(&other.value())
    }
}
