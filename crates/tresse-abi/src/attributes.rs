//! Values that the program caches on communicators, datatypes and windows, and the keys that they go by.

use crate::callback;
use crate::prelude::*;
use std::collections::BTreeMap;

/// Above every predefined key of every ABI that has small ones.
const FIRST_KEY: i32 = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Owner {
    Comm,
    Datatype,
    Window,
}

/// Attributes hold a copy of their key, and so outlive its freeing.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub number: i32,
    pub owner: Owner,
    pub copy: Callback,
    pub delete: Callback,
    pub state: usize,
}

pub(crate) struct Keys {
    live: RefCell<BTreeMap<i32, Key>>,
    next: Cell<i32>,
}

impl Keys {
    pub const fn new() -> Self {
        Self { live: RefCell::new(BTreeMap::new()), next: Cell::new(FIRST_KEY) }
    }

    pub fn create(&self, owner: Owner, copy: Callback, delete: Callback, state: usize) -> Result<i32> {
        let number = self.next.get();
        require!(number < 1 << 29, NO_MEM, "{number} attribute keys have been made, which is the limit");
        self.next.set(number + 1);
        self.live.borrow_mut().insert(number, Key { number, owner, copy, delete, state });
        Ok(number)
    }

    pub fn get(&self, number: i32, owner: Owner) -> Result<Key> {
        let key = self.live.borrow().get(&number).copied().filter(|key| key.owner == owner);
        key.ok_or_else(|| error!(KEYVAL, "{number} is not a key that the program has made for this kind of object"))
    }

    pub fn free(&self, number: &mut i32, owner: Owner) -> Result<()> {
        self.get(*number, owner)?;
        self.live.borrow_mut().remove(&std::mem::replace(number, standard::KEYVAL_INVALID));
        Ok(())
    }
}

/// Oldest first. A callback may change them, so nothing stays borrowed across one.
#[derive(Default)]
pub(crate) struct Attributes(RefCell<Vec<(Key, usize)>>);

impl Attributes {
    fn entry(&self, number: i32) -> Option<(Key, usize)> {
        self.0.borrow().iter().find(|(key, _)| key.number == number).copied()
    }

    /// A key that was freed still works for an attribute that it has.
    fn key(&self, library: &Library, number: i32, owner: Owner) -> Result<Key> {
        self.entry(number).map_or_else(|| library.keys.get(number, owner), |(key, _)| Ok(key))
    }

    pub fn get(&self, library: &Library, number: i32, owner: Owner) -> Result<(Option<Opaque>, bool)> {
        self.key(library, number, owner)?;
        let value = self.entry(number).map(|(_, value)| Opaque(value));
        Ok((value, value.is_some()))
    }

    pub fn set(&self, library: &Library, handle: Handle, number: i32, owner: Owner, value: usize) -> Result<()> {
        let key = self.key(library, number, owner)?;
        self.delete(library, handle, number, owner)?;
        self.0.borrow_mut().push((key, value));
        Ok(())
    }

    pub fn delete(&self, library: &Library, handle: Handle, number: i32, owner: Owner) -> Result<()> {
        self.key(library, number, owner)?;
        if let Some((key, value)) = self.entry(number) {
            callback::delete_attribute(library, key.delete, handle, number, key.state, value)?;
            self.0.borrow_mut().retain(|(key, _)| key.number != number);
        }
        Ok(())
    }

    /// Deletes all, newest first.
    pub fn clear(&self, library: &Library, handle: Handle) -> Result<()> {
        let newest = || self.0.borrow().last().map(|(key, _)| *key);
        std::iter::from_fn(newest).try_for_each(|key| self.delete(library, handle, key.number, key.owner))
    }

    pub fn copy_to(&self, library: &Library, handle: Handle, copy: &Self) -> Result<()> {
        let entries = self.0.borrow().clone();
        for (key, value) in entries {
            let value = callback::copy_attribute(library, key.copy, handle, key.number, key.state, value)?;
            copy.0.borrow_mut().extend(value.map(|value| (key, value)));
        }
        Ok(())
    }
}
