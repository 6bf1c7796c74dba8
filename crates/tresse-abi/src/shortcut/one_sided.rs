//! Puts, gets and flushes where the target's memory is mapped here, and both sides have the same predefined datatype.

use super::ANY_LENGTH;
use crate::argument::plain_buffer;
use crate::entry::Favour;
use crate::prelude::{Handle, standard};
use crate::requests;
use std::ffi::{c_int, c_void};

/// A call, and its twin that gives a request.
macro_rules! copies {
    ($($plain:ident $requested:ident |$origin:ident, $target:ident| $copy:expr;)*) => {$(
        #[inline(always)]
        pub unsafe fn $plain(
            address: *mut c_void,
            count: c_int,
            datatype: Handle,
            rank: c_int,
            displacement: isize,
            target_count: c_int,
            target_datatype: Handle,
            win: Handle,
        ) -> Option<c_int> {
            ((count, datatype) == (target_count, target_datatype)).then_some(())?;
            // SAFETY: the program's own arguments.
            let $origin = unsafe { plain_buffer(address, count, datatype, ANY_LENGTH) }?;
            let favour = Favour::take()?;
            let win = favour.library()?.windows.peek(win)?;
            let $target = win.window.try_reach(rank as u32, displacement, $origin.len())?;
            $copy;
            Some(standard::SUCCESS)
        }

        #[inline(always)]
        pub unsafe fn $requested(
            address: *mut c_void,
            count: c_int,
            datatype: Handle,
            rank: c_int,
            displacement: isize,
            target_count: c_int,
            target_datatype: Handle,
            win: Handle,
            request: *mut Handle,
        ) -> Option<c_int> {
            // SAFETY: the program's own arguments.
            unsafe {
                let request = request.as_mut()?;
                $plain(address, count, datatype, rank, displacement, target_count, target_datatype, win)
                    .inspect(|_| *request = requests::SENT)
            }
        }
    )*};
}

copies! {
    put rput |origin, target| target.copy_from(&origin);
    get rget |origin, target| origin.copy_from(&target);
}

#[inline(always)]
pub unsafe fn win_flush(rank: c_int, win: Handle) -> Option<c_int> {
    Favour::take()?.library()?.windows.peek(win)?.window.try_flush(rank as u32).then_some(standard::SUCCESS)
}

pub use win_flush as win_flush_local;
