//! Handles, and the tables that turn them into objects.
//!
//! A handle has a kind, a generation and an index, so that one which is freed or of the wrong kind is recognized.

use crate::entry::LOCK;
use crate::prelude::{Cell, Class, Error, Handle, Rc, RefCell, Result, error, standard};
use std::{cell::UnsafeCell, mem::ManuallyDrop, ops::Deref};

const INDEX_BITS: usize = 22;
pub(crate) const KIND_SHIFT: usize = INDEX_BITS + 4;
const CAPACITY: usize = 1 << INDEX_BITS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Comm = 1,
    Datatype,
    Group,
    Handler,
    Info,
    Message,
    Operation,
    Request,
    /// A request that is an operation of the engine, and in no table.
    Transfer,
    /// A request that was complete at birth.
    Finished,
    Window,
    File,
    Session,
}

impl Kind {
    fn describe(self) -> (&'static str, Class) {
        match self {
            Self::Comm => ("communicator", Class::COMM),
            Self::Datatype => ("datatype", Class::TYPE),
            Self::Window => ("window", Class::WIN),
            Self::File => ("file", Class::FILE),
            Self::Session => ("session", Class::SESSION),
            Self::Group => ("group", Class::GROUP),
            Self::Handler => ("error handler", Class::ERRHANDLER),
            Self::Info => ("info object", Class::INFO),
            Self::Message => ("message", Class::REQUEST),
            Self::Operation => ("operation", Class::OP),
            Self::Request | Self::Transfer | Self::Finished => ("request", Class::REQUEST),
        }
    }
}

/// A value that remembers the handle which it was last given.
pub(crate) struct Object<T> {
    handle: Cell<Handle>,
    value: T,
}

pub(crate) type Shared<T> = Rc<Object<T>>;

pub(crate) fn share<T>(value: T) -> Shared<T> {
    Rc::new(Object { handle: Cell::new(Handle(0)), value })
}

impl<T> Object<T> {
    pub fn handle(&self) -> Handle {
        self.handle.get()
    }

    pub fn is_predefined(&self) -> bool {
        (1..Handle::PREDEFINED_END).contains(&self.handle().0)
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

/// An object for the length of a call.
///
/// Only with threads can it be freed meanwhile, so only then is it counted. Otherwise a look-up writes nothing, and
/// the many programs that ask for their rank from several threads without saying so come to no harm. A body that
/// calls back into the program, or frees the object itself, must [`Ref::keep`] it.
pub(crate) struct Ref<T> {
    object: ManuallyDrop<Shared<T>>,
    counted: bool,
}

impl<T> Ref<T> {
    pub fn keep(&self) -> Shared<T> {
        Rc::clone(&self.object)
    }
}

impl<T> Deref for Ref<T> {
    type Target = Object<T>;

    #[inline(always)]
    fn deref(&self) -> &Object<T> {
        &self.object
    }
}

impl<T> Drop for Ref<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.counted {
            // SAFETY: the count was raised for this reference, which is not used again.
            drop(unsafe { ManuallyDrop::take(&mut self.object) });
        }
    }
}

struct Slot<T> {
    handle: u32,
    /// How often the handle was given out and not freed.
    holders: u32,
    object: Option<Shared<T>>,
}

pub(crate) struct Table<T> {
    kind: Kind,
    /// Predefined handles are their own indices.
    slots: UnsafeCell<Vec<Slot<T>>>,
    vacant: RefCell<Vec<u32>>,
}

impl<T> Table<T> {
    pub const fn new(kind: Kind) -> Self {
        Self { kind, slots: UnsafeCell::new(Vec::new()), vacant: RefCell::new(Vec::new()) }
    }

    /// `change` must not reach this table again, so it drops no object.
    fn with_slots<R>(&self, change: impl FnOnce(&mut Vec<Slot<T>>) -> R) -> R {
        // SAFETY: no reference to the slots outlives a method here, and the callers keep to the rule above.
        let slots = unsafe { &mut *self.slots.get() };
        if slots.is_empty() {
            slots.resize_with(Handle::PREDEFINED_END, || Slot { handle: 0, holders: 0, object: None });
        }
        change(slots)
    }

    pub fn predefine(&self, handle: Handle, value: T) {
        let object = Some(Rc::new(Object { handle: Cell::new(handle), value }));
        self.with_slots(|slots| slots[handle.0] = Slot { handle: handle.0 as u32, holders: 1, object });
    }

    #[inline(always)]
    fn shared(&self, handle: Handle) -> Option<&Shared<T>> {
        // SAFETY: the callers use the result before anything can change the slots.
        let slot = unsafe { &*self.slots.get() }.get(handle.0 % CAPACITY)?;
        slot.object.as_ref().filter(|_| slot.handle as usize == handle.0)
    }

    /// For a shortcut, during which nothing is freed.
    #[inline(always)]
    pub fn peek(&self, handle: Handle) -> Option<&Object<T>> {
        self.shared(handle).map(|object| &**object)
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Result<Ref<T>> {
        let Some(object) = self.shared(handle) else { return Err(refuse(self.kind, handle)) };
        let counted = LOCK.expects_threads();
        // SAFETY: the uncounted copy is never dropped, and the table holds the object for as long as `Ref` requires.
        let uncounted = || unsafe { std::ptr::read(object) };
        Ok(Ref { object: ManuallyDrop::new(if counted { object.clone() } else { uncounted() }), counted })
    }

    pub fn find(&self, wanted: impl Fn(&T) -> bool) -> Option<Shared<T>> {
        let all: Vec<_> = self.with_slots(|slots| slots.iter().filter_map(|slot| slot.object.clone()).collect());
        all.into_iter().find(|object| wanted(object))
    }

    pub fn insert(&self, value: T) -> Result<Handle> {
        self.publish(share(value))
    }

    /// The object's handle, given out once more, or a new one if it has none now.
    pub fn publish(&self, object: Shared<T>) -> Result<Handle> {
        let (kind, last) = (self.kind, object.handle());
        self.with_slots(|slots| {
            if let Some(slot) = slots
                .get_mut(last.0 % CAPACITY)
                .filter(|slot| slot.object.as_ref().is_some_and(|held| Rc::ptr_eq(held, &object)))
            {
                slot.holders = slot.holders.saturating_add(1);
                return Ok(last);
            }
            let index = self.vacant.borrow_mut().pop().map_or(slots.len(), |index| index as usize);
            if index == CAPACITY {
                return Err(error!(NO_MEM, "{CAPACITY} {}s exist, which is the limit; free some", kind.describe().0));
            }
            if index == slots.len() {
                slots.push(Slot { handle: index as u32, holders: 0, object: None });
            }
            let handle =
                (slots[index].handle as usize + CAPACITY) % (1 << KIND_SHIFT) + ((kind as usize) << KIND_SHIFT);
            object.handle.set(Handle(handle));
            slots[index] = Slot { handle: handle as u32, holders: 1, object: Some(object.clone()) };
            Ok(Handle(handle))
        })
    }

    pub fn is_last_holder(&self, handle: Handle) -> bool {
        self.with_slots(|slots| slots.get(handle.0 % CAPACITY).is_some_and(|slot| slot.holders == 1))
    }

    /// Takes back one copy of a handle, and sets the program's to `null`. Predefined objects stay.
    pub fn free(&self, handle: &mut Handle, null: Handle) -> Result<()> {
        let (object, index) = (self.get(*handle)?.keep(), handle.0 % CAPACITY);
        if !object.is_predefined() {
            self.with_slots(|slots| {
                slots[index].holders -= 1;
                if slots[index].holders == 0 {
                    slots[index].object = None;
                    self.vacant.borrow_mut().push(index as u32);
                }
            });
        }
        *handle = null;
        Ok(())
    }
}

pub(crate) fn predefined_name(handle: Handle) -> Option<&'static str> {
    standard::HANDLE_NAMES.iter().find(|(known, _)| *known == handle).map(|(_, name)| *name)
}

#[cold]
pub(crate) fn refuse(kind: Kind, handle: Handle) -> Error {
    let (noun, class) = kind.describe();
    Error::lazily(class, || match predefined_name(handle) {
        Some(name) => format!("{name} is not a valid {noun} here"),
        None if handle.0 >> KIND_SHIFT == kind as usize => format!("the {noun} {:#x} has been freed", handle.0),
        None => format!("{:#x} is not the handle of any {noun}", handle.0 as u32),
    })
}
