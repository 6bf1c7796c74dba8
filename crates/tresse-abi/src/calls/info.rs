//! Info objects.

use crate::prelude::*;
use standard::{MAX_INFO_KEY, MAX_INFO_VAL};
use std::ffi::{CStr, CString};

pub(crate) fn environment() -> Hints {
    let mut arguments = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    let directory = std::env::current_dir().unwrap_or_default().display().to_string();
    let (command, rest) = (arguments.next().unwrap_or_default(), arguments.collect::<Vec<_>>().join(" "));
    let ranks = tresse_boot::announced_size().to_string();
    let hints = Hints::of([("command", command), ("argv", rest), ("wdir", directory), ("maxprocs", ranks)]);
    hints.0.borrow_mut().retain(|(_, value)| (1..MAX_INFO_VAL as usize).contains(&value.count_bytes()));
    hints
}

pub(crate) fn value(info: &Hints, key: &CStr) -> Option<CString> {
    info.0.borrow().iter().find(|(known, _)| **known == *key).map(|(_, value)| value.clone())
}

fn checked(key: &CStr) -> Result<&CStr> {
    let len = key.count_bytes();
    require!(
        (1..MAX_INFO_KEY as usize).contains(&len),
        INFO_KEY,
        "the key has {len} bytes, but must have 1 to {}",
        MAX_INFO_KEY - 1
    );
    Ok(key)
}

pub fn info_create(_: &Library) -> Result<Hints> {
    Ok(Hints::default())
}

pub fn info_create_env(library: &Library, _argc: i32, _argv: Opaque) -> Result<Hints> {
    info_dup(library, library.infos.get(standard::INFO_ENV)?)
}

pub fn info_dup(_: &Library, info: Info) -> Result<Hints> {
    Ok(Hints::clone(&info))
}

pub fn info_free(library: &Library, info: &mut Handle) -> Result<()> {
    require!(*info != standard::INFO_ENV, INFO, "MPI_INFO_ENV cannot be freed");
    library.infos.free(info, standard::INFO_NULL)
}

pub fn info_set(_: &Library, info: Info, key: &CStr, value: &CStr) -> Result<()> {
    let len = value.count_bytes();
    require!(
        len <= MAX_INFO_VAL as usize,
        INFO_VALUE,
        "the value has {len} bytes, but can have at most {MAX_INFO_VAL}"
    );
    info.set(checked(key)?.into(), value.into());
    Ok(())
}

pub fn info_delete(_: &Library, info: Info, key: &CStr) -> Result<()> {
    require!(value(&info, checked(key)?).is_some(), INFO_NOKEY, "the info object has no key {key:?}");
    info.0.borrow_mut().retain(|(known, _)| **known != *key);
    Ok(())
}

pub fn info_get(_: &Library, info: Info, key: &CStr, Size(room): Size, mut text: Text) -> Result<bool> {
    value(&info, checked(key)?)
        .map(|value| text.write(value.as_bytes(), room + 1))
        .transpose()
        .map(|written| written.is_some())
}

pub fn info_get_string(_: &Library, info: Info, key: &CStr, len: &mut i32, mut text: Text) -> Result<bool> {
    let (Some(value), room) = (value(&info, checked(key)?), *len) else { return Ok(false) };
    require!(room >= 0, ARG, "buflen is {room}, but cannot be negative");
    text.write(value.as_bytes(), room as usize)?;
    *len = value.as_bytes_with_nul().len() as i32;
    Ok(true)
}

pub fn info_get_valuelen(_: &Library, info: Info, key: &CStr) -> Result<(Option<usize>, bool)> {
    let len = value(&info, checked(key)?).map(|value| value.count_bytes());
    Ok((len, len.is_some()))
}

pub fn info_get_nkeys(_: &Library, info: Info) -> Result<usize> {
    Ok(info.0.borrow().len())
}

pub fn info_get_nthkey(_: &Library, info: Info, n: i32, mut text: Text) -> Result<()> {
    let (entries, count) = (info.0.borrow(), info.0.borrow().len());
    let (key, _) =
        entries.get(n as usize).ok_or_else(|| error!(ARG, "n is {n}, but the info object has {count} keys"))?;
    text.write(key.as_bytes(), MAX_INFO_KEY as usize).map(drop)
}
