//! Handles that are integers: MPICH's, and those of Fortran in every ABI.

use crate::{Abi, Kind};
use std::hint::select_unpredictable;
use std::{ffi::c_int, marker::PhantomData};
use tresse_standard::{Handle, REQUEST_NULL};

/// Marks a handle that is not predefined. No ABI's predefined handles have both bits.
const DYNAMIC: u32 = 0xc000_0000;
const SLOTS: usize = 256;

/// Where a predefined handle stands in the table of its kind. Building the tables checks that no two collide.
/// Open MPI's, which are small, and MPICH's commonest, whose top bits are 01, stand at their low byte.
#[inline]
const fn slot(handle: c_int) -> usize {
    let moved = if (handle as usize) < SLOTS { 0 } else { (handle as u32 >> 30 ^ 1) * 80 };
    (handle as u32).wrapping_add(moved) as usize % SLOTS
}

/// A handle of no kind.
const INVALID_REQUEST: u32 = Handle::DYNAMIC_END as u32 - 1;

const fn null_request<A: Abi>() -> c_int {
    const { A::CONSTANTS.handles[Kind::Request as usize][0].0 }
}

struct Tables<A>(PhantomData<A>);

impl<A: Abi> Tables<A> {
    /// By kind and slot, each handle and its standard value.
    const INWARD: &'static [[(c_int, c_int); SLOTS]; 11] = &{
        let mut tables = [[(-1, 0); SLOTS]; 11];
        let mut kind = 0;
        while kind < tables.len() {
            let mut pairs = A::CONSTANTS.handles[kind];
            while let [pair, rest @ ..] = pairs {
                assert!(tables[kind][slot(pair.0)].1 == 0, "two predefined handles share a slot");
                tables[kind][slot(pair.0)] = *pair;
                pairs = rest;
            }
            kind += 1;
        }
        tables
    };

    /// By standard value. One that this ABI lacks is a datatype, and becomes the null one.
    const OUTWARD: &'static [c_int; Handle::PREDEFINED_END] = &{
        let mut table = [A::CONSTANTS.handles[Kind::Datatype as usize][0].0; Handle::PREDEFINED_END];
        let mut kinds: &[_] = &A::CONSTANTS.handles;
        while let [pairs, other_kinds @ ..] = kinds {
            let mut pairs = *pairs;
            while let [(own, standard), rest @ ..] = pairs {
                table[*standard as usize] = *own;
                pairs = rest;
            }
            kinds = other_kinds;
        }
        table
    };
}

#[inline(always)]
pub fn inward<A: Abi>(kind: Kind, handle: c_int) -> Handle {
    if kind == Kind::Request {
        // Requests come in arrays, and without branches those are translated a vector at a time.
        let is_dynamic = handle as u32 >= DYNAMIC + Handle::PREDEFINED_END as u32;
        let other = select_unpredictable(handle == null_request::<A>(), REQUEST_NULL.0 as u32, INVALID_REQUEST);
        return Handle(select_unpredictable(is_dynamic, handle as u32 & !DYNAMIC, other) as usize);
    }

    let (own, standard) = Tables::<A>::INWARD[kind as usize][handle as usize % SLOTS];
    if own == handle {
        return Handle(standard as u32 as usize);
    }
    std::hint::cold_path();
    if handle as u32 >= DYNAMIC + Handle::PREDEFINED_END as u32 {
        return Handle((handle as u32 - DYNAMIC) as usize);
    }
    std::hint::cold_path();
    match Tables::<A>::INWARD[kind as usize][slot(handle)] {
        (own, standard) if own == handle => Handle(standard as usize),
        _ => Handle::invalid(handle as u32),
    }
}

#[inline(always)]
pub fn if_dynamic(handle: c_int) -> Option<Handle> {
    (handle as u32).checked_sub(DYNAMIC).map(|number| Handle(number as usize))
}

#[inline(always)]
pub fn dynamic(handle: Handle) -> c_int {
    (handle.0 as u32 | DYNAMIC) as c_int
}

#[inline(always)]
pub fn outward<A: Abi>(kind: Kind, handle: Handle) -> c_int {
    if kind == Kind::Request {
        return select_unpredictable(handle.0 as u32 == REQUEST_NULL.0 as u32, null_request::<A>(), dynamic(handle));
    }
    match Tables::<A>::OUTWARD.get(handle.0) {
        Some(own) => *own,
        None if handle.0 < Handle::DYNAMIC_END => dynamic(handle),
        None => {
            std::hint::cold_path();
            handle.0 as c_int
        }
    }
}
