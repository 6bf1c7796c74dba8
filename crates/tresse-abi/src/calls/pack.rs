//! Packing into the program's own buffers. The native form is the same stream that a message carries.

use crate::prelude::*;
use std::ffi::CStr;

/// The next `len` bytes of a buffer of `size`, past which the position moves.
fn advance(library: &Library, packed: Address, size: usize, position: Integers, len: usize) -> Result<Buffer> {
    let at = position.read(1)?.count(0).map_err(|error| error.reclassed(Class::ARG))?;
    require!(
        at.saturating_add(len) <= size,
        TRUNCATE,
        "{len} bytes from position {at} on pass the end of the buffer of {size}"
    );
    let part = if len == 0 { Buffer::EMPTY } else { packed.bytes(library, size)?.slice(at, len) };
    position.set(at + len).map(|()| part)
}

pub fn pack(library: &Library, data: Data, packed: Address, size: usize, position: Integers, _: Comm) -> Result<()> {
    let data = data.buffer(library)?;
    advance(library, packed, size, position, data.len()).map(|part| part.copy_from(&data))
}

pub fn unpack(library: &Library, packed: Address, size: usize, position: Integers, data: Data, _: Comm) -> Result<()> {
    let data = data.buffer(library)?;
    advance(library, packed, size, position, data.len()).map(|part| data.copy_from(&part))
}

pub fn pack_size(_: &Library, count: usize, datatype: Type, _: Comm) -> Result<usize> {
    Ok(datatype.layout.bytes(count)?)
}

fn check_representation(name: &CStr) -> Result<()> {
    require!(
        name == c"external32",
        UNSUPPORTED_DATAREP,
        "the representation is {name:?}, but only \"external32\" exists"
    );
    Ok(())
}

pub fn pack_external(
    library: &Library,
    representation: &CStr,
    data: Data,
    packed: Address,
    size: usize,
    position: Integers,
) -> Result<()> {
    check_representation(representation)?;
    let (buffer, datatype, count) = (data.buffer(library)?, library.datatypes.get(data.datatype)?, data.count()?);
    let external = advance(library, packed, size, position, count * datatype.layout.external_size())?;
    datatype.layout.to_external(&buffer, &external);
    Ok(())
}

pub fn unpack_external(
    library: &Library,
    representation: &CStr,
    packed: Address,
    size: usize,
    position: Integers,
    data: Data,
) -> Result<()> {
    check_representation(representation)?;
    let (buffer, datatype, count) = (data.buffer(library)?, library.datatypes.get(data.datatype)?, data.count()?);
    let external = advance(library, packed, size, position, count * datatype.layout.external_size())?;
    datatype.layout.from_external(&external, &buffer);
    Ok(())
}

pub fn pack_external_size(_: &Library, representation: &CStr, count: usize, datatype: Type) -> Result<usize> {
    check_representation(representation)?;
    datatype.layout.bytes(count)?;
    Ok(count * datatype.layout.external_size())
}
