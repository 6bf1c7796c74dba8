//! The tool interface: the settings as control variables that are read only, and the network's counters as
//! performance variables. It has no enumerations, events or sources.

mod absent;
mod control;
mod performance;

pub use absent::*;
pub use control::*;
pub use performance::*;

use crate::prelude::*;
use std::ffi::CStr;

#[derive(Default)]
pub(crate) struct Tools {
    users: Cell<u32>,
    sessions: RefCell<performance::Sessions>,
}

/// Each has its description. The first holds the control variables, and the second the performance variables.
const CATEGORIES: [(&str, &str); 2] =
    [("settings", "What the TRESSE_ variables set"), ("network", "What has gone to other hosts")];

fn ready(library: &Library) -> Result<&Tools> {
    require!(library.tools().users.get() > 0, T_NOT_INITIALIZED, "MPI_T_init_thread has not been called");
    Ok(library.tools())
}

fn entry<'a, T>(library: &Library, table: &'a [T], index: i32) -> Result<&'a T> {
    ready(library)?;
    table.get(index as usize).ok_or_else(|| error!(T_INVALID_INDEX, "nothing has the index {index}"))
}

fn index_of<'a>(library: &Library, mut names: impl Iterator<Item = &'a str>, name: &CStr) -> Result<usize> {
    ready(library)?;
    names
        .position(|known| known.as_bytes() == name.to_bytes())
        .ok_or_else(|| error!(T_INVALID_NAME, "nothing has that name"))
}

/// An output that may be null.
fn put<T>(mut place: Array<T>, value: T) -> Result<()> {
    place.fill(usize::from(!place.is_null()), [value])
}

/// Writes as much as `len` has room for, and sets that to what all would take.
fn put_text(mut place: Text, mut len: Array<i32>, text: &str) -> Result<()> {
    let Ok([len]) = len.change(1) else { return Ok(()) };
    let written = if *len > 0 && !place.is_null() { place.write(text.as_bytes(), *len as usize)? } else { text.len() };
    *len = written as i32 + 1;
    Ok(())
}

pub fn t_init_thread(library: &Library, required: i32, provided: Array<i32>) -> Result<()> {
    library.tools().users.set(library.tools().users.get() + 1);
    put(
        provided,
        if crate::entry::LOCK.expects_threads() { required } else { required.min(standard::THREAD_SERIALIZED) },
    )
}

pub fn t_finalize(library: &Library) -> Result<()> {
    ready(library).map(|tools| tools.users.set(tools.users.get() - 1))
}

pub fn t_category_changed(library: &Library, number: Array<i32>) -> Result<()> {
    ready(library).and_then(|_| put(number, 0))
}

pub fn t_category_get_num(library: &Library, count: Array<i32>) -> Result<()> {
    ready(library).and_then(|_| put(count, CATEGORIES.len() as i32))
}

pub fn t_category_get_index(library: &Library, name: &CStr, index: Array<i32>) -> Result<()> {
    put(index, index_of(library, CATEGORIES.iter().map(|category| category.0), name)? as i32)
}

/// How many control variables, and how many performance variables.
fn members(library: &Library, index: i32) -> Result<[i32; 2]> {
    entry(library, &[[control::VARIABLES.len() as i32, 0], [0, performance::VARIABLES.len() as i32]], index).copied()
}

pub fn t_category_get_info(
    library: &Library,
    index: i32,
    name: Text,
    name_len: Array<i32>,
    words: Text,
    words_len: Array<i32>,
    controls: Array<i32>,
    counters: Array<i32>,
    categories: Array<i32>,
) -> Result<()> {
    let (category, counts) = (entry(library, &CATEGORIES, index)?, members(library, index)?);
    put_text(name, name_len, category.0).and(put_text(words, words_len, category.1))?;
    put(controls, counts[0]).and(put(counters, counts[1])).and(put(categories, 0))
}

pub fn t_category_get_cvars(library: &Library, index: i32, Size(len): Size, mut indices: Array<i32>) -> Result<()> {
    indices.fill(len, 0..members(library, index)?[0])
}

pub fn t_category_get_pvars(library: &Library, index: i32, Size(len): Size, mut indices: Array<i32>) -> Result<()> {
    indices.fill(len, 0..members(library, index)?[1])
}

pub fn t_category_get_categories(library: &Library, index: i32, _: Size, _: Array<i32>) -> Result<()> {
    members(library, index).map(drop)
}

pub use t_category_get_categories as t_category_get_events;

pub fn t_category_get_num_events(library: &Library, index: i32, count: Array<i32>) -> Result<()> {
    members(library, index).and_then(|_| put(count, 0))
}
