//! An `Rc` whose holder can stay in registers.
//!
//! `Rc` passes its own address to the function that frees. Whatever holds one then lives on the stack, and each move of
//! it is a wide load that waits for the narrow stores before it: a third of the time of an `MPI_Irecv`.

use std::{mem::ManuallyDrop, ops::Deref, rc::Rc};

pub(crate) struct Shared<T>(ManuallyDrop<Rc<T>>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(ManuallyDrop::new(Rc::new(value)))
    }
}

impl<T> Clone for Shared<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for Shared<T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn release<T>(_: Rc<T>) {}
        // SAFETY: it is not used again.
        release(unsafe { ManuallyDrop::take(&mut self.0) })
    }
}
