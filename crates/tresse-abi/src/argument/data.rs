//! The program's data buffers. They are checked when a body asks, since many matter on some ranks only.

use super::take;
use crate::prelude::*;
use std::ffi::{c_int, c_void};
use tresse_mpi::Pieces;

/// No program's data lies below this address.
const NULL_PAGE: usize = 4096;

/// The buffer, if it is of a predefined datatype without gaps, has up to `most` bytes, and nothing is wrong with it.
///
/// # Safety
/// The three must be a call's own arguments.
#[inline(always)]
pub(crate) unsafe fn plain_buffer(address: *mut c_void, count: c_int, datatype: Handle, most: usize) -> Option<Buffer> {
    if datatype.0 >= Handle::PREDEFINED_END {
        std::hint::cold_path();
        return None;
    }
    let size = crate::predefined::element_size(datatype);
    let len = i64::from(count) * size as i64;
    if (len as usize).wrapping_sub(1) >= most || address.addr() < NULL_PAGE {
        std::hint::cold_path();
        return (count == 0 && size > 0).then_some(Buffer::EMPTY);
    }
    // SAFETY: the program vouches for its buffer until the operation that uses it has completed.
    Some(unsafe { Buffer::contiguous(address.cast(), len as usize) })
}

#[derive(Clone, Copy)]
pub(crate) struct Address {
    pointer: *mut u8,
    name: &'static str,
}

impl Address {
    #[inline(always)]
    pub fn is_in_place(self) -> bool {
        self.pointer == standard::IN_PLACE.cast()
    }

    pub fn number(self) -> usize {
        self.pointer.expose_provenance()
    }

    /// `count` copies of a datatype, `offset` bytes on.
    #[inline(always)]
    pub fn typed(self, offset: isize, count: usize, datatype: &TypeObject) -> Result<Buffer> {
        match datatype.dense_size.get() {
            Some(size) if self.pointer.addr() >= NULL_PAGE && count <= c_int::MAX as usize => {
                // SAFETY: the program vouches for its buffer until the operation that uses it has completed.
                Ok(unsafe { Buffer::contiguous(self.pointer.wrapping_offset(offset), count * size as usize) })
            }
            _ => self.typed_with_care(offset, count, datatype),
        }
    }

    #[inline(never)]
    fn typed_with_care(self, offset: isize, count: usize, datatype: &TypeObject) -> Result<Buffer> {
        let (Self { pointer, name }, layout) = (self, &datatype.layout);
        require!(datatype.committed.get() || count == 0, TYPE, "the datatype of {name} has not been committed");
        if layout.bytes(count)? == 0 {
            return Ok(Buffer::EMPTY);
        }
        require!(!self.is_in_place(), BUFFER, "{name} cannot be MPI_IN_PLACE here");
        let start = pointer.wrapping_offset(offset);
        let is_somewhere = start.wrapping_offset(layout.true_lower_bound()).addr() >= NULL_PAGE;
        require!(is_somewhere, BUFFER, "{name} is a null pointer, but its count is {count}");
        // SAFETY: the program vouches for its buffer until the operation that uses it has completed.
        Ok(unsafe { Buffer::typed(start, count, layout) })
    }

    /// Plain bytes.
    pub fn bytes(self, library: &Library, len: usize) -> Result<Buffer> {
        self.typed(0, len, &*library.datatypes.get(standard::BYTE)?)
    }
}

/// A buffer with its count and datatype.
#[derive(Clone, Copy)]
pub(crate) struct Data {
    pub address: Address,
    count: i64,
    pub datatype: Handle,
}

impl Data {
    #[inline(always)]
    pub fn count(self) -> Result<usize> {
        let Self { count, address: Address { name, .. }, .. } = self;
        require!(count >= 0, COUNT, "the count of {name} is {count}, but cannot be negative");
        Ok(count as usize)
    }

    #[inline(always)]
    pub fn buffer(self, library: &Library) -> Result<Buffer> {
        // MPICH lets an empty message go without a datatype, and programs count on it.
        let is_untyped = self.count == 0 && self.datatype == standard::DATATYPE_NULL;
        let datatype = library.datatypes.get(if is_untyped { standard::BYTE } else { self.datatype })?;
        self.address.typed(0, self.count()?, &datatype)
    }

    /// One such buffer after another, for each of `ranks`.
    pub fn pieces(self, library: &Library, ranks: usize) -> Result<Pieces<'static>> {
        let (datatype, count) = (library.datatypes.get(self.datatype)?, self.count()?);
        let whole = self.address.typed(0, count.saturating_mul(ranks), &datatype)?;
        Ok(Pieces::Regular { each: whole.len() / ranks.max(1), whole })
    }
}

/// A buffer with a count and a displacement for each rank, and with one datatype or one for each.
pub(crate) struct Varied {
    pub address: Address,
    counts: Integers,
    displacements: Integers,
    datatypes: Datatypes,
}

enum Datatypes {
    /// Displacements count its extents.
    One(Handle),
    /// Displacements are in bytes.
    Each(Array<Handle>),
}

impl Varied {
    pub fn pieces(&self, library: &Library, ranks: usize) -> Result<Pieces<'static>> {
        let (mut pieces, mut common) = (Vec::with_capacity(ranks), None);
        for rank in 0..ranks {
            let (count, displacement) = (self.counts.count(rank)?, self.displacements.get(rank)? as isize);
            pieces.push(match &self.datatypes {
                Datatypes::One(datatype) => {
                    let datatype = match &common {
                        Some(known) => known,
                        None => common.insert(library.datatypes.get(*datatype)?),
                    };
                    self.address.typed(displacement.wrapping_mul(datatype.layout.extent()), count, datatype)?
                }
                Datatypes::Each(_) if count == 0 => Buffer::EMPTY,
                Datatypes::Each(datatypes) => {
                    self.address.typed(displacement, count, &*library.datatypes.get(datatypes.read(ranks)?[rank])?)?
                }
            });
        }
        Ok(Pieces::Listed(pieces))
    }
}

take! {
    (*mut c_void) => Address: |pointer, name, _| Ok(Address { pointer: pointer.cast(), name });
    ((*mut c_void, c_int, Handle)) => Data: |(pointer, count, datatype), name, _| {
        Ok(Data { address: Address { pointer: pointer.cast(), name }, count: count.into(), datatype })
    };
    ((*mut c_void, i64, Handle)) => Data: |(pointer, count, datatype), name, _| {
        Ok(Data { address: Address { pointer: pointer.cast(), name }, count, datatype })
    };
}

take! {
    (Handle) => Datatypes: |datatype, _, _| Ok(Datatypes::One(datatype));
    // SAFETY: the caller's promise is passed on.
    (*const Handle) => Datatypes: |datatypes, name, library| unsafe { Take::take(datatypes, name, library) }.map(Datatypes::Each);
}

impl<Counts, Displacements, Types> Take<(*mut c_void, Counts, Displacements, Types)> for Varied
where
    Integers: Take<Counts> + Take<Displacements>,
    Datatypes: Take<Types>,
{
    unsafe fn take(
        raw: (*mut c_void, Counts, Displacements, Types),
        name: &'static str,
        library: &'static Library,
    ) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            Ok(Self {
                address: Address { pointer: raw.0.cast(), name },
                counts: Take::take(raw.1, "a count", library)?,
                displacements: Take::take(raw.2, "the array of displacements", library)?,
                datatypes: Take::take(raw.3, "the array of datatypes", library)?,
            })
        }
    }
}
