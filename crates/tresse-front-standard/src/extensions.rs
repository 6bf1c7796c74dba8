//! The functions of `tresse.h`. Each takes at most six words and returns one, so all are passed on alike.

use std::{ffi::CString, sync::LazyLock};

type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

macro_rules! passed_on {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
            static ADDRESS: LazyLock<usize> =
                LazyLock::new(|| tresse_front::extension(&CString::new(stringify!($name)).unwrap_or_default()) as usize);
            // SAFETY: the C convention lets registers that hold nothing be passed on.
            unsafe { std::mem::transmute::<usize, Function>(*ADDRESS)(a, b, c, d, e, f) }
        }
    )*};
}

passed_on! {
    tresse_init tresse_finalize tresse_rank tresse_size tresse_last_error
    tresse_channel_open tresse_channel_close
    tresse_begin_packing tresse_pack tresse_end_packing tresse_begin_unpacking tresse_unpack tresse_end_unpacking
    tresse_register tresse_serve tresse_call
}
