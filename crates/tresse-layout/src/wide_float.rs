//! Floating-point formats that Rust has no type for. They are computed in software, but for x86's long double.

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
    ($($trait:ident $method:ident $x87:literal),*) => {$(
        arithmetic!(in software: $trait $method, Half Quad);

        #[cfg(target_arch = "x86_64")]
        impl ops::$trait for LongDouble {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                let mut stored = self.0;
                let (significand, exponent): (u64, u64);
                // SAFETY: both places hold ten bytes, and the stack of registers is left empty, as it is found. The result is
                // loaded in the two parts in which it is stored, since a wider load would wait for them to reach the cache.
                unsafe {
                    std::arch::asm!("fld tbyte ptr [{own}]", "fld tbyte ptr [{other}]", $x87, "fstp tbyte ptr [{own}]",
                        "mov {other}, [{own}]", "movzx {own:e}, word ptr [{own} + 8]",
                        own = inout(reg) stored.as_mut_ptr().expose_provenance() as u64 => exponent,
                        other = inout(reg) other.0.as_ptr().expose_provenance() as u64 => significand,
                        out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                        out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _, options(nostack))
                }
                Self((u128::from(exponent) << 64 | u128::from(significand)).to_le_bytes(), PhantomData)
            }
        }
    )*};
    (in software: $trait:ident $method:ident, $($format:ident)*) => {$(
        impl ops::$trait for $format {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::new(ops::$trait::$method(self.value(), other.value()).value)
            }
        }
    )*};
}
arithmetic!(Add add "faddp st(1), st", Sub sub "fsubp st(1), st", Mul mul "fmulp st(1), st");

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_doubles_round_as_software_does() {
        let numbers = ["1", "-0", "0.1", "-3.333333333333333333333", "1e-4940", "7e4931", "12345678901234567890123"];
        let numbers = numbers.map(|text| LongDouble::new(text.parse().unwrap()));
        for (a, b) in numbers.into_iter().flat_map(|a| numbers.map(|b| (a, b))) {
            let expected = [a.value() + b.value(), a.value() - b.value(), a.value() * b.value()];
            assert_eq!([a + b, a - b, a * b].map(|it| it.0), expected.map(|it| LongDouble::new(it.value).0));
        }
    }
}
