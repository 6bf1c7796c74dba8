//! Performance variables. All count for as long as the process lives; a reset moves one handle's zero.

use super::{entry, index_of, put, put_text, ready};
use crate::prelude::*;
use standard::T_PVAR_ALL_HANDLES as ALL_HANDLES;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_void};
use tresse_mpi::Mpi;

type Variable = (&'static str, &'static str, fn(&Mpi) -> u64);

pub(super) const VARIABLES: [Variable; 5] = [
    ("network_frames", "Short messages and words of the protocol sent to other hosts", |it| it.counters().frames),
    ("network_packets", "Packets sent to other hosts", |it| it.counters().packets),
    ("network_bytes", "Bytes sent to other hosts", |it| it.counters().bytes),
    ("network_packets_resent", "Packets that went again on another path", |it| it.counters().resent),
    ("remote_accesses", "Puts and gets that went by RDMA, without the target's help", |it| it.remote_accesses.get()),
];

#[derive(Default)]
pub(super) struct Sessions {
    issued: usize,
    open: BTreeSet<usize>,
    /// By session and handle: the variable's index, and its value at the last reset.
    handles: BTreeMap<(usize, usize), (usize, u64)>,
}

impl Sessions {
    fn issue(&mut self) -> usize {
        self.issued += 1;
        self.issued + ALL_HANDLES
    }
}

fn in_session<T>(
    library: &Library,
    Opaque(session): Opaque,
    work: impl FnOnce(&mut Sessions) -> Result<T>,
) -> Result<T> {
    let mut sessions = ready(library)?.sessions.borrow_mut();
    require!(sessions.open.contains(&session), T_INVALID_SESSION, "it is not an open session");
    work(&mut sessions)
}

/// Shows `work` the count since the last reset, and resets it if that returns `true`.
fn visit(
    library: &Library,
    session: Opaque,
    Opaque(handle): Opaque,
    mut work: impl FnMut(u64) -> Result<bool>,
) -> Result<()> {
    in_session(library, session, |sessions| {
        let is_all = handle == ALL_HANDLES;
        require!(
            is_all || sessions.handles.contains_key(&(session.0, handle)),
            T_INVALID_HANDLE,
            "the session has no such handle"
        );
        for (_, (index, zero)) in
            sessions.handles.iter_mut().filter(|(key, _)| key.0 == session.0 && (is_all || key.1 == handle))
        {
            let count = library.mpi.get().map_or(0, |mpi| VARIABLES[*index].2(mpi));
            *zero = if work(count - *zero)? { count } else { *zero };
        }
        Ok(())
    })
}

fn read(library: &Library, session: Opaque, handle: Opaque, buffer: Address, resets: bool) -> Result<()> {
    require!(handle.0 != ALL_HANDLES, T_INVALID_HANDLE, "only one variable can be read at a time");
    visit(library, session, handle, |count| {
        buffer.bytes(library, 8).map(|buffer| buffer.write(0, &count.to_ne_bytes())).map(|()| resets)
    })
}

pub fn t_pvar_get_num(library: &Library, count: Array<i32>) -> Result<()> {
    ready(library).and_then(|_| put(count, VARIABLES.len() as i32))
}

pub fn t_pvar_get_index(library: &Library, name: &CStr, class: i32, index: Array<i32>) -> Result<()> {
    let names = VARIABLES.iter().map(|variable| variable.0).filter(|_| class == standard::T_PVAR_CLASS_COUNTER);
    put(index, index_of(library, names, name)? as i32)
}

pub fn t_pvar_get_info(
    library: &Library,
    index: i32,
    name: Text,
    name_len: Array<i32>,
    verbosity: Array<i32>,
    class: Array<i32>,
    datatype: Array<Handle>,
    enumeration: Array<*mut c_void>,
    words: Text,
    words_len: Array<i32>,
    binding: Array<i32>,
    is_read_only: Array<i32>,
    is_continuous: Array<i32>,
    is_atomic: Array<i32>,
) -> Result<()> {
    let variable = entry(library, &VARIABLES, index)?;
    put_text(name, name_len, variable.0).and(put_text(words, words_len, variable.1))?;
    put(datatype, standard::UNSIGNED_LONG_LONG).and(put(enumeration, std::ptr::null_mut()))?;
    put(verbosity, standard::T_VERBOSITY_USER_BASIC)
        .and(put(class, standard::T_PVAR_CLASS_COUNTER))
        .and(put(binding, standard::T_BIND_NO_OBJECT))?;
    put(is_read_only, 0).and(put(is_continuous, 1)).and(put(is_atomic, 1))
}

pub fn t_pvar_session_create(library: &Library, session: Array<*mut c_void>) -> Result<()> {
    let mut sessions = ready(library)?.sessions.borrow_mut();
    let number = sessions.issue();
    sessions.open.insert(number);
    put(session, std::ptr::without_provenance_mut(number))
}

pub fn t_pvar_session_free(library: &Library, session: &mut *mut c_void) -> Result<()> {
    let number = session.addr();
    in_session(library, Opaque(number), |sessions| {
        sessions.open.remove(&number);
        sessions.handles.retain(|key, _| key.0 != number);
        *session = std::ptr::null_mut();
        Ok(())
    })
}

pub fn t_pvar_handle_alloc(
    library: &Library,
    session: Opaque,
    index: i32,
    _object: Opaque,
    handle: Array<*mut c_void>,
    count: Array<i32>,
) -> Result<()> {
    in_session(library, session, |sessions| {
        let number = entry(library, &VARIABLES, index).map(|_| sessions.issue())?;
        sessions.handles.insert((session.0, number), (index as usize, 0));
        put(count, 1).and(put(handle, std::ptr::without_provenance_mut(number)))
    })
}

pub fn t_pvar_handle_free(library: &Library, session: Opaque, handle: &mut *mut c_void) -> Result<()> {
    let removed = in_session(library, session, |sessions| Ok(sessions.handles.remove(&(session.0, handle.addr()))))?;
    removed
        .map(|_| *handle = std::ptr::null_mut())
        .ok_or_else(|| error!(T_INVALID_HANDLE, "the session has no such handle"))
}

pub fn t_pvar_read(library: &Library, session: Opaque, handle: Opaque, buffer: Address) -> Result<()> {
    read(library, session, handle, buffer, false)
}

pub fn t_pvar_readreset(library: &Library, session: Opaque, handle: Opaque, buffer: Address) -> Result<()> {
    read(library, session, handle, buffer, true)
}

pub fn t_pvar_reset(library: &Library, session: Opaque, handle: Opaque) -> Result<()> {
    visit(library, session, handle, |_| Ok(true))
}

pub fn t_pvar_write(library: &Library, session: Opaque, handle: Opaque, _buffer: Address) -> Result<()> {
    visit(library, session, handle, |_| Err(error!(T_PVAR_NO_WRITE, "a counter can be reset, but not set")))
}

/// With all handles, those that cannot be started or stopped are passed over.
pub fn t_pvar_start(library: &Library, session: Opaque, handle: Opaque) -> Result<()> {
    let is_all = handle.0 == ALL_HANDLES;
    visit(library, session, handle, |_| {
        if is_all { Ok(false) } else { Err(error!(T_PVAR_NO_STARTSTOP, "a counter always runs")) }
    })
}

pub use t_pvar_start as t_pvar_stop;
