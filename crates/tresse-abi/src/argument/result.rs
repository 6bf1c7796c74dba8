//! From what a body returns to the program's output arguments.

use crate::prelude::*;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

/// A place for one result. It is checked before the body runs, so that nothing is done in vain.
pub(crate) struct Output<T> {
    place: NonNull<T>,
    /// What is written if the call fails.
    fallback: Option<T>,
}

impl<T> Output<T> {
    /// # Safety
    /// The pointer must be null or valid for a write.
    #[inline(always)]
    pub unsafe fn new(pointer: *mut T, name: &'static str) -> Result<Self> {
        NonNull::new(pointer).map(|place| Self { place, fallback: None }).ok_or_else(|| null_error(name))
    }

    #[inline(always)]
    pub fn or(mut self, fallback: T) -> Self {
        self.fallback = Some(fallback);
        self
    }

    #[inline(always)]
    fn set(self, value: T) -> Result<()> {
        drop(self.or(value));
        Ok(())
    }
}

impl<T> Drop for Output<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(value) = self.fallback.take() {
            // SAFETY: the promise made to `new`.
            unsafe { self.place.write_unaligned(value) }
        }
    }
}

/// A type that a body may return, where C expects a `Raw`.
pub(crate) trait Give<Raw> {
    fn give(self, output: Output<Raw>, library: &Library) -> Result<()>;
}

macro_rules! give {
    ($($source:ty => $raw:ty: |$value:ident, $library:pat_param| $body:expr;)*) => {$(
        impl Give<$raw> for $source {
            #[inline(always)]
            fn give(self, output: Output<$raw>, $library: &Library) -> Result<()> {
                let $value = self;
                output.set($body)
            }
        }
    )*};
}

give! {
    i32 => c_int: |value, _| value;
    i32 => i64: |value, _| value.into();
    u32 => c_int: |value, _| value as c_int;
    bool => c_int: |value, _| value.into();
    usize => c_int: |value, _| value.try_into().unwrap_or(UNDEFINED);
    usize => isize: |value, _| value as isize;
    usize => i64: |value, _| value as i64;
    i64 => c_int: |value, _| value.try_into().unwrap_or(UNDEFINED);
    i64 => i64: |value, _| value;
    isize => isize: |value, _| value;
    isize => i64: |value, _| value as i64;
    Opaque => *mut c_void: |value, _| std::ptr::with_exposed_provenance_mut(value.0);
    Handle => Handle: |handle, _| handle;
    Shared<CommObject> => Handle: |comm, library| library.comms.publish(comm)?;
    Shared<TypeObject> => Handle: |datatype, library| library.datatypes.publish(datatype)?;
    Hints => Handle: |hints, library| library.infos.insert(hints)?;
    tresse_mpi::Group => Handle: |group, library| if group.size() == 0 { standard::GROUP_EMPTY } else { library.groups.insert(group)? };
}

/// A result that is written only if there is one.
impl<Raw, T: Give<Raw>> Give<Raw> for Option<T> {
    fn give(self, output: Output<Raw>, library: &Library) -> Result<()> {
        self.map_or(Ok(()), |value| value.give(output, library))
    }
}
