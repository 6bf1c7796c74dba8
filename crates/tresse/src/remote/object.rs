//! Values that stay on their rank, and the handles by which others name them.

use super::Remote;
use crate::error::require;
use crate::{Error, ErrorKind, Plain, Result};
use serde::{Deserialize, Serialize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{any::Any, collections::HashMap, fmt, marker::PhantomData};

/// Names a `T` that lives on some rank. It can be sent in any message, or be part of a procedure's argument or reply.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
#[repr(C)]
pub struct Object<T> {
    owner: u64,
    number: u64,
    _type: PhantomData<fn() -> T>,
}

// SAFETY: it is two numbers, which are checked where they are used.
unsafe impl<T: 'static> Plain for Object<T> {}

impl<T> Object<T> {
    /// The rank that has the value, and so the one to call.
    pub fn owner(self) -> usize {
        self.owner as usize
    }
}

impl<T> Clone for Object<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Object<T> {}

impl<T> fmt::Debug for Object<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "object {} of rank {}", self.number, self.owner)
    }
}

/// The last number that was given, and the values by theirs.
type Table = (u64, HashMap<u64, Arc<dyn Any + Send + Sync>>);

#[derive(Default)]
pub(super) struct Objects(Mutex<Table>);

impl Remote {
    fn objects(&self) -> MutexGuard<'_, Table> {
        self.shared.objects.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps `value` on this rank until it is [released](Self::release), and returns its handle.
    pub fn export<T: Send + Sync + 'static>(&self, value: T) -> Object<T> {
        let (last, values) = &mut *self.objects();
        *last += 1;
        values.insert(*last, Arc::new(value));
        Object { owner: self.shared.comm.rank() as u64, number: *last, _type: PhantomData }
    }

    /// The value of a handle, on the rank that owns it.
    pub fn resolve<T: Send + Sync + 'static>(&self, object: Object<T>) -> Result<Arc<T>> {
        let rank = self.shared.comm.rank();
        require!(object.owner() == rank, Argument, "{object:?} is not on rank {rank}; call its owner");
        let value = self.objects().1.get(&object.number).cloned().and_then(|value| value.downcast().ok());
        value.ok_or_else(|| {
            Error::new(ErrorKind::Argument, format_args!("{object:?} has been released, or is of another type"))
        })
    }

    /// As [`resolve`](Self::resolve), after which the handle names nothing.
    pub fn release<T: Send + Sync + 'static>(&self, object: Object<T>) -> Result<Arc<T>> {
        self.resolve(object).inspect(|_| _ = self.objects().1.remove(&object.number))
    }
}
