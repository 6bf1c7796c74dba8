//! `libmpi_abi.so.1`: the MPI 5.0 standard ABI, which needs no translation, and Tresse's own Fortran bindings.
#![allow(non_upper_case_globals, reason = "the ABI names the symbols")]

mod extensions;

use std::{ffi::c_int, ptr::null_mut};
use tresse_front::fortran::{Dialect, member};
use tresse_front::{Abi, Constants, Kind, Sentinels, common_blocks};
use tresse_heap as _;
use tresse_standard::{self as standard, Handle, Status};

pub enum Standard {}

common_blocks!(tresse_sentinels_: 22, tresse_no_arguments_: 1);

impl Abi for Standard {
    type Handle = Handle;
    type File = Handle;
    type Status = Status;

    const IS_STANDARD: bool = true;
    const CURRENT_VIEW: i64 = -1;
    const CONSTANTS: Constants = include!(concat!(env!("OUT_DIR"), "/constants.rs"));

    #[inline(always)]
    fn sentinels() -> Sentinels {
        Sentinels {
            bottom: null_mut(),
            in_place: standard::IN_PLACE,
            buffer_automatic: Some(standard::BUFFER_AUTOMATIC),
            status_ignore: null_mut(),
            statuses_ignore: null_mut(),
            unweighted: standard::UNWEIGHTED.cast(),
            weights_empty: standard::WEIGHTS_EMPTY.cast(),
        }
    }

    fn handle_in(_: Kind, handle: Handle) -> Handle {
        handle
    }

    fn handle_out(_: Kind, handle: Handle) -> Handle {
        handle
    }

    #[inline(always)]
    fn bits(handle: Handle) -> usize {
        handle.0
    }

    fn file_in(file: Handle) -> Handle {
        file
    }

    fn file_out(file: Handle) -> Handle {
        file
    }
}

impl Dialect for Standard {
    fn fortran_sentinels() -> Sentinels {
        let at = |index| member(&raw mut tresse_sentinels_, index);
        Sentinels {
            bottom: at(0),
            in_place: at(1),
            buffer_automatic: Some(at(2)),
            unweighted: at(3),
            weights_empty: at(4),
            status_ignore: at(5),
            statuses_ignore: at(13),
        }
    }

    fn spawn_sentinels() -> [*mut std::ffi::c_void; 3] {
        let first = member(&raw mut tresse_no_arguments_, 0);
        [first, first.wrapping_byte_add(1), member(&raw mut tresse_sentinels_, 21)]
    }

    fn integer_in(_: Kind, handle: c_int) -> Handle {
        Handle(handle as u32 as usize)
    }

    fn integer_out(_: Kind, handle: Handle) -> c_int {
        handle.0 as c_int
    }
}

#[allow(non_snake_case, clippy::missing_safety_doc, reason = "generated")]
mod exports {
    use super::Standard as This;
    use tresse_front::export;

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}
