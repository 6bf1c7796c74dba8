//! The C++ library of the MPICH family makes an operation, an error handler or an attribute key from functions that C cannot
//! call, and only afterwards names the *proxies* that can.

use std::sync::{OnceLock, PoisonError, RwLock};
use std::{cell::Cell, collections::BTreeMap};
use tresse_standard::Callback;

thread_local! {
    /// The functions of the object that this thread has made last.
    static LATEST: Cell<[Callback; 2]> = const { Cell::new([Callback::NOTHING; 2]) };
}

static PROXIES: OnceLock<RwLock<BTreeMap<Callback, Callback>>> = OnceLock::new();

pub(crate) fn note(functions: [Callback; 2]) {
    LATEST.set(functions);
}

/// Gives proxies to the functions of the object that this thread has just made.
pub fn assign(proxies: [Callback; 2]) {
    let mut known = PROXIES.get_or_init(RwLock::default).write().unwrap_or_else(PoisonError::into_inner);
    known.extend(LATEST.get().into_iter().zip(proxies));
}

#[inline]
pub(crate) fn of(function: Callback) -> Option<Callback> {
    PROXIES.get()?.read().unwrap_or_else(PoisonError::into_inner).get(&function).copied()
}
