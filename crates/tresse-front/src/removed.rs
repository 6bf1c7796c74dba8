//! The calls that MPI 3.0 removed, where they are more than another name, and the peers' extensions.
//! In Fortran their addresses are default integers.

use crate::fortran::{Dialect, Fortran};
use crate::{Abi, functions};
use std::ffi::{c_int, c_void};

/// Gives the lower bound times `LOWER`, plus the extent times `EXTENT`.
pub unsafe extern "C" fn bound<A: Abi, const LOWER: isize, const EXTENT: isize>(
    datatype: A::Handle,
    result: *mut isize,
) -> c_int {
    let mut lower = 0;
    // SAFETY: the program's own arguments; on success the extent has been written to the result.
    unsafe {
        let code = functions::Type_get_extent::<A>(datatype, &mut lower, result);
        if code == 0 {
            *result = LOWER * lower + EXTENT * *result;
        }
        code
    }
}

pub unsafe extern "C" fn narrow_bound<A: Dialect, const LOWER: isize, const EXTENT: isize>(
    datatype: &c_int,
    result: &mut c_int,
    error: &mut c_int,
) {
    let mut wide = 0;
    // SAFETY: the program's own datatype.
    *error = unsafe { bound::<Fortran<A>, LOWER, EXTENT>(*datatype, &mut wide) };
    *result = wide as c_int;
}

/// The address is cut short, as by the peers, so only differences between near ones mean anything.
pub extern "C" fn narrow_address<A: Dialect>(location: *mut c_void, address: &mut c_int, error: &mut c_int) {
    (*address, *error) = (if location == A::fortran_sentinels().bottom { 0 } else { location.addr() as c_int }, 0);
}

unsafe fn widened(values: *const c_int, count: c_int) -> Vec<isize> {
    // SAFETY: the program passes that many.
    (0..count.max(0) as usize).map(|index| unsafe { *values.add(index) } as isize).collect()
}

pub unsafe extern "C" fn narrow_hvector<A: Dialect>(
    count: &c_int,
    length: &c_int,
    stride: &c_int,
    old: &c_int,
    new: *mut c_int,
    error: &mut c_int,
) {
    // SAFETY: the program's own arguments.
    *error = unsafe { functions::Type_create_hvector::<Fortran<A>>(*count, *length, *stride as isize, *old, new) };
}

pub unsafe extern "C" fn narrow_hindexed<A: Dialect>(
    count: &c_int,
    lengths: *const c_int,
    places: *const c_int,
    old: &c_int,
    new: *mut c_int,
    error: &mut c_int,
) {
    // SAFETY: the program's own arguments.
    *error = unsafe {
        functions::Type_create_hindexed::<Fortran<A>>(*count, lengths, widened(places, *count).as_ptr(), *old, new)
    };
}

pub unsafe extern "C" fn narrow_struct<A: Dialect>(
    count: &c_int,
    lengths: *const c_int,
    places: *const c_int,
    old: *const c_int,
    new: *mut c_int,
    error: &mut c_int,
) {
    // SAFETY: the program's own arguments.
    *error = unsafe {
        functions::Type_create_struct::<Fortran<A>>(*count, lengths, widened(places, *count).as_ptr(), old, new)
    };
}

/// Tresse takes no buffer that is in a GPU's memory.
pub extern "C" fn has_no_gpu_support() -> c_int {
    0
}

pub extern "C" fn query_gpu_support(_kind: c_int, is_supported: Option<&mut c_int>) -> c_int {
    is_supported.into_iter().for_each(|answer| *answer = has_no_gpu_support());
    tresse_standard::SUCCESS
}
