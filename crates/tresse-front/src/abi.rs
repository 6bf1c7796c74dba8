//! What tells one ABI from another.

use crate::value::Unset;
use std::ffi::{CStr, c_int, c_void};
use tresse_standard::{Handle, Status};

/// The kinds of handle.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Comm,
    Datatype,
    Errhandler,
    File,
    Group,
    Info,
    Message,
    Op,
    Request,
    Session,
    Win,
}

/// Each value in this ABI, beside the standard's.
pub type Pairs = &'static [(c_int, c_int)];

pub struct Constants {
    pub amode: Pairs,
    pub assert: Pairs,
    pub combiner: Pairs,
    pub comparison: Pairs,
    pub darg: Pairs,
    pub distribution: Pairs,
    pub error: Pairs,
    pub flavor: Pairs,
    pub model: Pairs,
    pub keyval: Pairs,
    pub lock_type: Pairs,
    pub order: Pairs,
    pub rank: Pairs,
    pub split_type: Pairs,
    pub tag: Pairs,
    pub thread_level: Pairs,
    pub topology: Pairs,
    pub typeclass: Pairs,
    pub whence: Pairs,
    pub verbosity: Pairs,
    pub binding: Pairs,
    pub scope: Pairs,
    pub pvar_class: Pairs,
    pub t_cb_safety: Pairs,
    pub t_source_order: Pairs,
    pub limits: &'static [(&'static str, usize)],
    /// By [`Kind`], the predefined handles as Fortran has them.
    pub handles: [Pairs; 11],
}

impl Constants {
    pub const fn limit(&self, name: &str) -> usize {
        let mut index = 0;
        while !self.limits[index].0.eq_ignore_ascii_case(name) {
            index += 1;
        }
        self.limits[index].1
    }
}

/// Addresses that stand for something else.
#[derive(Clone, Copy)]
pub struct Sentinels {
    pub bottom: *mut c_void,
    pub in_place: *mut c_void,
    pub buffer_automatic: Option<*mut c_void>,
    pub status_ignore: *mut c_void,
    pub statuses_ignore: *mut c_void,
    pub unweighted: *mut c_void,
    pub weights_empty: *mut c_void,
}

pub trait Abi: Sized + 'static {
    type Handle: Unset;
    /// MPICH's is a pointer, unlike its other handles.
    type File: Unset;
    /// Converting changes the layout only. The source, tag and error keep this ABI's values.
    type Status: Copy + From<Status> + Into<Status>;

    const CONSTANTS: Constants;
    const IS_STANDARD: bool = false;
    /// Attribute and request callbacks take all by reference, and return their error in a last argument.
    const IS_FORTRAN: bool = false;
    /// Added to the predefined attribute keys in `CONSTANTS`.
    const KEY_OFFSET: c_int = 0;

    /// Error classes of its own, which are never raised, with their names.
    const OWN_ERRORS: &[(c_int, &CStr)] = &[];

    /// `MPI_DISPLACEMENT_CURRENT`, on which both peers agree.
    const CURRENT_VIEW: i64 = -54278278;

    fn sentinels() -> Sentinels;
    fn handle_in(kind: Kind, handle: Self::Handle) -> Handle;
    fn handle_out(kind: Kind, handle: Handle) -> Self::Handle;
    /// The handle as a number, which is no other's of its kind.
    fn bits(handle: Self::Handle) -> usize;
    fn file_in(file: Self::File) -> Handle;
    fn file_out(file: Handle) -> Self::File;

    /// As `handle_out`, for a request that is not the null one.
    #[inline(always)]
    fn new_request(request: Handle) -> Self::Handle {
        Self::handle_out(Kind::Request, request)
    }

    /// As `handle_in`, in fewer instructions, for a request that is likely not the null one. That one, or what is no
    /// request, may come out as `None`.
    #[inline(always)]
    fn live_request(request: Self::Handle) -> Option<Handle> {
        Some(Self::handle_in(Kind::Request, request))
    }

    /// `MPI_T_PVAR_ALL_HANDLES`.
    fn all_pvar_handles() -> usize {
        tresse_standard::T_PVAR_ALL_HANDLES
    }
}
