//! What the library knows of Fortran. Tresse has its own bindings, so nobody else need tell it.

use crate::prelude::*;

pub fn abi_get_fortran_info(_: &Library) -> Result<Hints> {
    let sizes = [("logical", 4), ("integer", 4), ("real", 4), ("double_precision", 8)];
    let kinds = "logical1 logical2 logical4 logical8 logical16 integer1 integer2 integer4 integer8 integer16 real2 real4 \
                 real8 real16 complex4 complex8 complex16 complex32 double_complex";
    let hints = Hints::default();
    let entries = sizes.map(|(name, size)| (format!("mpi_{name}_size"), size.to_string()));
    for (key, value) in
        entries.into_iter().chain(kinds.split(' ').map(|kind| (format!("mpi_{kind}_supported"), "true".into())))
    {
        hints.0.borrow_mut().extend(Hints::of([(&key, value)]).0.take());
    }
    Ok(hints)
}

pub fn abi_get_fortran_booleans(library: &Library, size: i32, truth: Address, falsehood: Address) -> Result<bool> {
    require!([1, 2, 4, 8, 16].contains(&size), ARG, "no logical type has the size {size}");
    for (place, value) in [(truth, 1_u128), (falsehood, 0)] {
        place.bytes(library, size as usize)?.write(0, &value.to_le_bytes()[..size as usize]);
    }
    Ok(true)
}

pub fn abi_set_fortran_info(_: &Library, _: Info) -> Result<()> {
    Err(error!(ABI, "the library has its own Fortran bindings, whose sizes are set"))
}

pub fn abi_set_fortran_booleans(_: &Library, _size: i32, _truth: Address, _falsehood: Address) -> Result<()> {
    Err(error!(ABI, "the library has its own Fortran bindings, whose logical values are set"))
}
