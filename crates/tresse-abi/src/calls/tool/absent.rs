//! The standard lets a library have no events, sources or enumerations. No index, name or handle of one is then valid.

use super::{put, ready};
use crate::prelude::*;

pub fn t_event_get_num(library: &Library, count: Array<i32>) -> Result<()> {
    ready(library).and_then(|_| put(count, 0))
}

pub use t_event_get_num as t_source_get_num;

pub fn invalid_index(library: &Library) -> Result<()> {
    ready(library).and(Err(error!(T_INVALID_INDEX, "Tresse has no events or sources")))
}

pub fn invalid_name(library: &Library) -> Result<()> {
    ready(library).and(Err(error!(T_INVALID_NAME, "Tresse has no events")))
}

pub fn invalid_handle(library: &Library) -> Result<()> {
    ready(library).and(Err(error!(T_INVALID_HANDLE, "Tresse has no events or enumerations")))
}
