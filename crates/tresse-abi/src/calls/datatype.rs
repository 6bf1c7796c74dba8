//! Committing, freeing and asking about datatypes, and addresses.

use crate::predefined::PAIRS;
use crate::prelude::*;
use standard::*;
use std::ffi::{CStr, CString};

pub fn type_commit(library: &Library, datatype: &mut Handle) -> Result<()> {
    library.datatypes.get(*datatype).map(|datatype| datatype.commit())
}

pub fn type_free(library: &Library, handle: &mut Handle) -> Result<()> {
    let datatype = library.datatypes.get(*handle)?.keep();
    require!(!datatype.is_predefined(), TYPE, "a predefined datatype cannot be freed");
    if library.datatypes.is_last_holder(*handle) {
        datatype.attributes.clear(library, *handle)?;
    }
    library.datatypes.free(handle, DATATYPE_NULL)
}

pub fn type_size(_: &Library, datatype: Type) -> Result<usize> {
    Ok(datatype.layout.size())
}

pub fn type_get_extent(_: &Library, datatype: Type) -> Result<(isize, isize)> {
    Ok((datatype.layout.lower_bound(), datatype.layout.extent()))
}

pub fn type_get_true_extent(_: &Library, datatype: Type) -> Result<(isize, isize)> {
    Ok((datatype.layout.true_lower_bound(), datatype.layout.true_extent()))
}

pub(super) fn object_name(name: &CStr) -> CString {
    CString::new(&name.to_bytes()[..name.count_bytes().min(MAX_OBJECT_NAME as usize - 1)]).unwrap_or_default()
}

pub fn type_set_name(_: &Library, datatype: Type, name: &CStr) -> Result<()> {
    datatype.name.replace(Some(object_name(name)));
    Ok(())
}

/// A null handle has no object, but has a name all the same.
pub(super) fn write_name(
    handle: Handle,
    null: Handle,
    mut name: Text,
    of_object: impl FnOnce() -> Result<std::ffi::CString>,
) -> Result<usize> {
    let known = if handle == null { crate::predefined::name_of(handle) } else { of_object()? };
    name.write(known.as_bytes(), MAX_OBJECT_NAME as usize)
}

pub fn type_get_name(library: &Library, datatype: Handle, name: Text) -> Result<usize> {
    let of_object = || Ok(library.datatypes.get(datatype)?.name.borrow().clone().unwrap_or_default());
    write_name(datatype, DATATYPE_NULL, name, of_object)
}

pub fn type_get_envelope_c(_: &Library, datatype: Type) -> Result<(usize, usize, usize, usize, i32)> {
    let Recipe { combiner, ints, addresses, counts, datatypes } = &datatype.recipe;
    Ok((ints.len(), addresses.len(), counts.len(), datatypes.len(), *combiner))
}

fn require_small(datatype: &TypeObject) -> Result<()> {
    let is_small = datatype.recipe.counts.is_empty();
    require!(is_small, TYPE, "the datatype was made with large counts; use this function's _c form");
    Ok(())
}

pub fn type_get_envelope(library: &Library, datatype: Type) -> Result<(usize, usize, usize, i32)> {
    require_small(&datatype)?;
    type_get_envelope_c(library, datatype)
        .map(|(ints, addresses, _, datatypes, combiner)| (ints, addresses, datatypes, combiner))
}

fn write_all<T: Copy>(mut array: Array<T>, room: usize, values: &[T]) -> Result<()> {
    let len = values.len();
    require!(
        len <= room,
        ARG,
        "an array has room for {room} values, but the datatype has {len}; see MPI_Type_get_envelope"
    );
    array.fill(room, values.iter().copied())
}

fn write_contents(
    library: &Library,
    datatype: &TypeObject,
    room: [usize; 3],
    ints: Array<i32>,
    addresses: Array<isize>,
    mut types: Array<Handle>,
) -> Result<()> {
    let (old_types, types_room) = (&datatype.recipe.datatypes, room[2]);
    require!(datatype.recipe.combiner != COMBINER_NAMED, TYPE, "a predefined datatype has no contents");
    require!(
        old_types.len() <= types_room,
        ARG,
        "max_datatypes is {types_room}, which is too few; see MPI_Type_get_envelope"
    );
    write_all(ints, room[0], &datatype.recipe.ints)?;
    write_all(addresses, room[1], &datatype.recipe.addresses)?;
    types.fill(
        types_room,
        old_types.iter().map(|old| library.datatypes.publish(old.clone())).collect::<Result<Vec<_>>>()?,
    )
}

pub fn type_get_contents(
    library: &Library,
    datatype: Type,
    max_ints: usize,
    max_addresses: usize,
    max_types: usize,
    ints: Array<i32>,
    addresses: Array<isize>,
    types: Array<Handle>,
) -> Result<()> {
    require_small(&datatype)?;
    write_contents(library, &datatype, [max_ints, max_addresses, max_types], ints, addresses, types)
}

pub fn type_get_contents_c(
    library: &Library,
    datatype: Type,
    max_ints: usize,
    max_addresses: usize,
    max_counts: usize,
    max_types: usize,
    ints: Array<i32>,
    addresses: Array<isize>,
    counts: Array<i64>,
    types: Array<Handle>,
) -> Result<()> {
    write_all(counts, max_counts, &datatype.recipe.counts)?;
    write_contents(library, &datatype, [max_ints, max_addresses, max_types], ints, addresses, types)
}

pub fn type_get_value_index(_: &Library, value: Type, index: Type) -> Result<Handle> {
    Ok(PAIRS.iter().find(|pair| pair[1..] == [value.handle(), index.handle()]).map_or(DATATYPE_NULL, |pair| pair[0]))
}

pub fn type_match_size(library: &Library, class: i32, size: i32) -> Result<Handle> {
    let candidates: &[Handle] = match class {
        TYPECLASS_INTEGER => &[INTEGER1, INTEGER2, INTEGER4, INTEGER8, INTEGER16],
        TYPECLASS_REAL => &[REAL2, REAL4, REAL8, REAL16],
        TYPECLASS_COMPLEX => &[COMPLEX4, COMPLEX8, COMPLEX16, COMPLEX32],
        _ => return Err(error!(ARG, "{class} is not a type class")),
    };
    let fits = |handle: &&Handle| {
        library.datatypes.get(**handle).is_ok_and(|datatype| datatype.layout.size() == size as usize)
    };
    candidates.iter().find(fits).copied().ok_or_else(|| error!(ARG, "no datatype of that class has the size {size}"))
}

pub fn get_address(_: &Library, location: Address) -> Result<usize> {
    Ok(location.number())
}

pub fn aint_add(base: isize, displacement: isize) -> isize {
    base.wrapping_add(displacement)
}

pub fn aint_diff(first: isize, second: isize) -> isize {
    first.wrapping_sub(second)
}
