//! Arrays and strings, whose lengths only the body knows.

use super::take;
use crate::prelude::*;
use smallvec::SmallVec;
use std::ffi::{c_char, c_int, c_void};
use std::slice;

/// A pointer to as many values as the standard says. A body must ask for no more than that.
pub(crate) struct Array<T> {
    pointer: *mut T,
    name: &'static str,
}

impl<T> Array<T> {
    pub fn is_null(&self) -> bool {
        self.pointer.is_null()
    }

    pub fn is_at(&self, sentinel: *mut T) -> bool {
        self.pointer == sentinel
    }

    #[inline]
    pub fn read(&self, len: usize) -> Result<&[T]> {
        // SAFETY: the array is that long.
        self.check(len).map(|start| unsafe { slice::from_raw_parts(start, len) })
    }

    /// Only for an array that the call may write.
    #[inline]
    pub fn change(&mut self, len: usize) -> Result<&mut [T]> {
        // SAFETY: the array is that long, and the program leaves it alone during the call.
        self.check(len).map(|start| unsafe { slice::from_raw_parts_mut(start, len) })
    }

    /// Writes as many values as there are, or as there is `room` for.
    pub fn fill(&mut self, room: usize, values: impl IntoIterator<Item = T>) -> Result<()> {
        let values: Vec<T> = values.into_iter().take(room).collect();
        self.change(values.len())?.iter_mut().zip(values).for_each(|(place, value)| *place = value);
        Ok(())
    }

    #[inline]
    fn check(&self, len: usize) -> Result<*mut T> {
        match len {
            0 => Ok(std::ptr::dangling_mut()),
            _ if self.is_null() => Err(null_error(self.name)),
            _ => Ok(self.pointer),
        }
    }
}

/// The C type that some numbers were given in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Width {
    Int,
    Address,
    Count,
}

/// Numbers, with the C type that they came in.
#[derive(Clone)]
pub(crate) struct Numbers {
    pub width: Width,
    pub values: SmallVec<[i64; 1]>,
    name: &'static str,
}

impl Numbers {
    pub fn ints(values: &[i32]) -> Self {
        Self { width: Width::Int, values: values.iter().map(|value| (*value).into()).collect(), name: "" }
    }

    pub fn first(&self) -> i64 {
        self.values[0]
    }

    /// The number at `index`, or the only one, which must not be negative.
    pub fn count(&self, index: usize) -> Result<usize> {
        count(self.values[index.min(self.values.len() - 1)], self.name)
    }
}

/// An array of numbers, or one that is read and written, in any of the C types.
#[derive(Clone, Copy)]
pub(crate) struct Integers {
    pointer: *mut c_void,
    width: Width,
    name: &'static str,
}

impl Integers {
    pub fn read(self, len: usize) -> Result<Numbers> {
        let Self { pointer, width, name } = self;
        let values = match width {
            Width::Int => Array { pointer: pointer.cast::<c_int>(), name }
                .read(len)?
                .iter()
                .map(|value| (*value).into())
                .collect(),
            Width::Address | Width::Count => Array { pointer: pointer.cast::<i64>(), name }.read(len)?.into(),
        };
        Ok(Numbers { width, values, name })
    }

    #[inline]
    pub fn get(self, index: usize) -> Result<i64> {
        let Self { pointer, width, name } = self;
        Ok(match width {
            Width::Int => Array { pointer: pointer.cast::<c_int>(), name }.read(index + 1)?[index].into(),
            Width::Address | Width::Count => Array { pointer: pointer.cast::<i64>(), name }.read(index + 1)?[index],
        })
    }

    /// The number at `index`, which must not be negative.
    #[inline]
    pub fn count(self, index: usize) -> Result<usize> {
        count(self.get(index)?, self.name)
    }

    pub fn set(self, value: usize) -> Result<()> {
        let Self { pointer, width, name } = self;
        match width {
            Width::Int => Array { pointer: pointer.cast::<c_int>(), name }.change(1)?[0] = value as c_int,
            Width::Address | Width::Count => {
                Array { pointer: pointer.cast::<i64>(), name }.change(1)?[0] = value as i64
            }
        }
        Ok(())
    }
}

/// Room for a string.
pub(crate) struct Text(Array<u8>);

impl Text {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }
    /// Writes as much as fits in `capacity` bytes with a terminator, and returns its length.
    pub fn write(&mut self, text: &[u8], capacity: usize) -> Result<usize> {
        let len = text.len().min(capacity.saturating_sub(1));
        self.0.fill(capacity, text[..len].iter().copied().chain([0])).map(|()| len)
    }
}

take! {
    <T> (*const T) => Array<T>: |pointer, name, _| Ok(Array { pointer: pointer.cast_mut(), name });
    <T> (*mut T) => Array<T>: |pointer, name, _| Ok(Array { pointer, name });
    (*mut c_char) => Text: |pointer, name, _| Ok(Text(Array { pointer: pointer.cast(), name }));
}

macro_rules! widths {
    ($($raw:ty => $width:ident),*) => {$(take! {
        ($raw) => Numbers: |value, name, _| Ok(Numbers { width: Width::$width, values: [value as _].into(), name });
        (*const $raw) => Integers: |pointer, name, _| Ok(Integers { pointer: pointer.cast_mut().cast(), width: Width::$width, name });
        (*mut $raw) => Integers: |pointer, name, _| Ok(Integers { pointer: pointer.cast(), width: Width::$width, name });
    })*};
}

widths!(c_int => Int, isize => Address, i64 => Count);
