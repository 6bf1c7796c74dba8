//! The peers' layouts of a status. Converting changes the layout only, not the values.

use std::{ffi::c_int, mem::MaybeUninit};
use tresse_standard::Status;
use tresse_standard::packing::{PackedStatus, Packing};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Mpich,
    OpenMpi,
    /// The standard's, with its private part as MPICH packs it.
    StandardOfMpich,
    Other,
}

/// Loads a word that has just been stored. Merged with its neighbour's, the load would wait for that to reach the cache.
#[inline(always)]
fn read_alone<Word: Copy>(word: &Word) -> Word {
    // SAFETY: it is a reference.
    unsafe { std::ptr::read_volatile(word) }
}

/// A status of the adapter's target that a front can read by itself.
pub trait KnownStatus: From<Status> {
    fn read(&self) -> Status;
}

impl KnownStatus for MpichStatus {
    #[inline(always)]
    fn read(&self) -> Status {
        Self { bytes_low: read_alone(&self.bytes_low), source: read_alone(&self.source), ..*self }.into()
    }
}

impl KnownStatus for OpenMpiStatus {
    #[inline(always)]
    fn read(&self) -> Status {
        Self { source: read_alone(&self.source), ..*self }.into()
    }
}

#[repr(C)]
pub struct StandardStatusOfMpich {
    public: [c_int; 3],
    packed: [u32; 2],
    unused: MaybeUninit<[u32; 3]>,
}

impl From<Status> for StandardStatusOfMpich {
    #[inline(always)]
    fn from(status: Status) -> Self {
        let PackedStatus { source, tag, error, private: [low, high, ..] } = Packing::MPICH.pack(status);
        Self { public: [source, tag, error], packed: [low, high], unused: MaybeUninit::uninit() }
    }
}

impl KnownStatus for StandardStatusOfMpich {
    #[inline(always)]
    fn read(&self) -> Status {
        let ([_, tag, error], source, [low, high]) = (self.public, read_alone(&self.public[0]), &self.packed);
        Packing::MPICH.unpack(&PackedStatus { source, tag, error, private: [read_alone(low), *high, 0, 0, 0] })
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct MpichStatus {
    bytes_low: u32,
    /// The high bits of the bytes, above a bit that says whether it was cancelled.
    bytes_high_and_cancelled: u32,
    source: c_int,
    tag: c_int,
    error: c_int,
}

impl From<MpichStatus> for Status {
    #[inline]
    fn from(MpichStatus { bytes_low, bytes_high_and_cancelled: high, source, tag, error }: MpichStatus) -> Status {
        let bytes = u64::from(high >> 1) << 32 | u64::from(bytes_low);
        Status { source, tag, error, bytes, cancelled: (high & 1) as c_int, unused: [0; 2] }
    }
}

impl From<Status> for MpichStatus {
    #[inline]
    fn from(Status { source, tag, error, bytes, cancelled, .. }: Status) -> MpichStatus {
        let bytes_high_and_cancelled = ((bytes >> 32) as u32) << 1 | u32::from(cancelled != 0);
        MpichStatus { bytes_low: bytes as u32, bytes_high_and_cancelled, source, tag, error }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct OpenMpiStatus {
    source: c_int,
    tag: c_int,
    error: c_int,
    cancelled: c_int,
    bytes: u64,
}

impl From<OpenMpiStatus> for Status {
    #[inline]
    fn from(OpenMpiStatus { source, tag, error, cancelled, bytes }: OpenMpiStatus) -> Status {
        Status { source, tag, error, bytes, cancelled, unused: [0; 2] }
    }
}

impl From<Status> for OpenMpiStatus {
    #[inline]
    fn from(Status { source, tag, error, bytes, cancelled, .. }: Status) -> OpenMpiStatus {
        OpenMpiStatus { source, tag, error, cancelled, bytes }
    }
}
