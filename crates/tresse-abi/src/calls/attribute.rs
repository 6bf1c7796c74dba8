//! Attributes of communicators, datatypes and windows.

use super::window::Win;
use crate::attributes::Owner;
use crate::prelude::*;
use standard::*;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// The address of a predefined attribute's integer.
fn predefined(library: &Library, key: i32) -> Option<Opaque> {
    static VALUES: [AtomicI32; 7] = [const { AtomicI32::new(0) }; 7];
    let member = library.membership.get()?;
    let value = match key {
        TAG_UB => i32::MAX,
        IO => ANY_SOURCE,
        HOST => PROC_NULL,
        WTIME_IS_GLOBAL => (member.locals.len() == member.size as usize).into(),
        APPNUM => member.application as i32,
        LASTUSEDCODE => library.errors.last_used(),
        UNIVERSE_SIZE => member.size as i32,
        _ => return None,
    };
    let place = &VALUES[(key - TAG_UB) as usize];
    place.store(value, Relaxed);
    Some(Opaque(place.as_ptr().expose_provenance()))
}

pub fn comm_get_attr(library: &Library, comm: Comm, key: i32) -> Result<(Option<Opaque>, bool)> {
    predefined(library, key)
        .map_or_else(|| comm.attributes.get(library, key, Owner::Comm), |value| Ok((Some(value), true)))
}

pub fn type_get_attr(library: &Library, datatype: Type, key: i32) -> Result<(Option<Opaque>, bool)> {
    datatype.attributes.get(library, key, Owner::Datatype)
}

pub fn win_get_attr(library: &Library, win: Win, key: i32) -> Result<(Option<Opaque>, bool)> {
    win.predefined_attribute(key)
        .map_or_else(|| win.attributes.get(library, key, Owner::Window), |value| Ok((Some(value), true)))
}

macro_rules! of_owner {
    ($($owner:ident $object:ty: $create:ident $free:ident $set:ident $delete:ident;)*) => {$(
        pub fn $create(library: &Library, copy: Callback, delete: Callback, state: Opaque) -> Result<i32> {
            library.keys.create(Owner::$owner, copy, delete, state.0)
        }

        pub fn $free(library: &Library, key: &mut i32) -> Result<()> {
            library.keys.free(key, Owner::$owner)
        }

        pub fn $set(library: &Library, object: $object, key: i32, value: Opaque) -> Result<()> {
            object.keep().attributes.set(library, object.handle(), key, Owner::$owner, value.0)
        }

        pub fn $delete(library: &Library, object: $object, key: i32) -> Result<()> {
            object.keep().attributes.delete(library, object.handle(), key, Owner::$owner)
        }
    )*};
}

of_owner! {
    Comm Comm: comm_create_keyval comm_free_keyval comm_set_attr comm_delete_attr;
    Datatype Type: type_create_keyval type_free_keyval type_set_attr type_delete_attr;
    Window Win: win_create_keyval win_free_keyval win_set_attr win_delete_attr;
}
