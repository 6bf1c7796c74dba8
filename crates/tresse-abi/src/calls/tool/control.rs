//! Control variables. A handle is one more than its variable's index.

use super::{entry, index_of, put, put_text, ready};
use crate::prelude::*;
use std::ffi::{CStr, c_void};
use tresse_config::Settings;

pub(super) enum Value {
    Flag(bool),
    Bytes(usize),
    Seconds(f64),
    Words(String),
}

type Variable = (&'static str, &'static str, fn(&Settings) -> Value);

pub(super) const VARIABLES: [Variable; 6] = [
    ("TRESSE_SINGLE_COPY", "Copy large messages straight between processes", |it| Value::Flag(it.single_copy)),
    ("TRESSE_HUGE_PAGES", "Move busy buffers onto huge pages", |it| Value::Flag(it.huge_pages)),
    ("TRESSE_BACKGROUND_PROGRESS", "Move messages while the program computes", |it| {
        Value::Flag(it.background_progress)
    }),
    ("TRESSE_UNEXPECTED_LIMIT", "The most bytes that a rank holds of unreceived messages", |it| {
        Value::Bytes(it.unexpected_limit)
    }),
    ("TRESSE_NETWORK_TIMEOUT", "The seconds that a host may be out of reach", |it| {
        Value::Seconds(it.network_timeout.as_secs_f64())
    }),
    ("TRESSE_STRATEGY", "The strategy of the network's scheduler", |it| Value::Words(it.strategy.clone())),
];

/// The datatype, the count and the bytes of a variable's value.
fn value(library: &Library, index: i32) -> Result<(Handle, usize, Vec<u8>)> {
    let settings = library
        .mpi
        .get()
        .map_or_else(|| Settings::from_environment().unwrap_or_default(), |mpi| mpi.settings().clone());
    Ok(match entry(library, &VARIABLES, index)?.2(&settings) {
        Value::Flag(flag) => (standard::INT, 1, i32::from(flag).to_ne_bytes().into()),
        Value::Bytes(bytes) => (standard::UNSIGNED_LONG_LONG, 1, bytes.to_ne_bytes().into()),
        Value::Seconds(seconds) => (standard::DOUBLE, 1, seconds.to_ne_bytes().into()),
        Value::Words(words) => (standard::CHAR, words.len() + 1, (words + "\0").into()),
    })
}

fn index_in(library: &Library, Opaque(handle): Opaque) -> Result<i32> {
    ready(library)?;
    require!((1..=VARIABLES.len()).contains(&handle), T_INVALID_HANDLE, "it is not the handle of a control variable");
    Ok(handle as i32 - 1)
}

pub fn t_cvar_get_num(library: &Library, count: Array<i32>) -> Result<()> {
    ready(library).and_then(|_| put(count, VARIABLES.len() as i32))
}

pub fn t_cvar_get_index(library: &Library, name: &CStr, index: Array<i32>) -> Result<()> {
    put(index, index_of(library, VARIABLES.iter().map(|variable| variable.0), name)? as i32)
}

pub fn t_cvar_get_info(
    library: &Library,
    index: i32,
    name: Text,
    name_len: Array<i32>,
    verbosity: Array<i32>,
    datatype: Array<Handle>,
    enumeration: Array<*mut c_void>,
    words: Text,
    words_len: Array<i32>,
    binding: Array<i32>,
    scope: Array<i32>,
) -> Result<()> {
    let variable = entry(library, &VARIABLES, index)?;
    put_text(name, name_len, variable.0).and(put_text(words, words_len, variable.1))?;
    put(datatype, value(library, index)?.0).and(put(enumeration, std::ptr::null_mut()))?;
    put(verbosity, standard::T_VERBOSITY_USER_BASIC)
        .and(put(binding, standard::T_BIND_NO_OBJECT))
        .and(put(scope, standard::T_SCOPE_READONLY))
}

pub fn t_cvar_handle_alloc(
    library: &Library,
    index: i32,
    _object: Opaque,
    handle: Array<*mut c_void>,
    count: Array<i32>,
) -> Result<()> {
    put(count, value(library, index)?.1 as i32).and(put(handle, std::ptr::without_provenance_mut(index as usize + 1)))
}

pub fn t_cvar_handle_free(library: &Library, handle: &mut *mut c_void) -> Result<()> {
    index_in(library, Opaque(handle.addr())).map(|_| *handle = std::ptr::null_mut())
}

pub fn t_cvar_read(library: &Library, handle: Opaque, buffer: Address) -> Result<()> {
    let bytes = value(library, index_in(library, handle)?)?.2;
    buffer.bytes(library, bytes.len()).map(|buffer| buffer.write(0, &bytes))
}

pub fn t_cvar_write(library: &Library, handle: Opaque, _buffer: Address) -> Result<()> {
    index_in(library, handle)
        .and(Err(error!(T_CVAR_SET_NEVER, "a setting is read from its variable when the job starts")))
}
