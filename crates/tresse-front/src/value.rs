//! Translates one value. There is a type here for each kind of parameter that differs between ABIs.

use crate::abi::Pairs;
use crate::{Abi, Kind, trampoline};
use std::ffi::{c_int, c_void};
use std::hint::cold_path;
use tresse_standard::{self as standard, Callback, Handle};

pub trait Value<A: Abi> {
    type Outer: Copy;
    type Inner: Copy + PartialEq;
    /// No call ever writes this, so it shows that an output was left alone.
    const UNSET: Self::Inner;

    fn inward(outer: Self::Outer) -> Self::Inner;
    fn outward(inner: Self::Inner) -> Self::Outer;
}

pub type Outer<A, V> = <V as Value<A>>::Outer;

pub trait HandleKind {
    const KIND: Kind;
}

macro_rules! value {
    ($name:ident: $outer:ty => $inner:ty = $unset:expr, $inward:expr, $outward:expr) => {
        pub enum $name {}

        impl<A: Abi> Value<A> for $name {
            type Outer = $outer;
            type Inner = $inner;
            const UNSET: $inner = $unset;

            #[inline(always)]
            fn inward(outer: $outer) -> $inner {
                $inward(outer)
            }

            #[inline(always)]
            fn outward(inner: $inner) -> $outer {
                $outward(inner)
            }
        }
    };
}

macro_rules! handles {
    ($($name:ident)*) => {$(
        value!($name: A::Handle => Handle = Handle(0), |own| A::handle_in(Kind::$name, own), |handle| A::handle_out(Kind::$name, handle));

        impl HandleKind for $name {
            const KIND: Kind = Kind::$name;
        }
    )*};
}

macro_rules! integers {
    ($inward:ident, $outward:ident: $($name:ident $field:ident),*) => {$(
        value!($name: c_int => c_int = c_int::MIN, |own| $inward(A::CONSTANTS.$field, own), |value| $outward(A::CONSTANTS.$field, value));
    )*};
}

handles!(Comm Datatype Errhandler Group Info Message Op Request Session Win);
value!(File: A::File => Handle = Handle(0), A::file_in, A::file_out);

impl HandleKind for File {
    const KIND: Kind = Kind::File;
}

integers!(code_in, code_out: Combiner combiner, Comparison comparison, Distribution distribution, LockType lock_type,
    Order order, SplitType split_type, ThreadLevel thread_level, Topology topology, Typeclass typeclass, Whence whence);
integers!(negative_in, negative_out: Rank rank, Tag tag);
integers!(bits_in, bits_out: Amode amode, Assert assert);
value!(Darg: c_int => c_int = c_int::MIN, darg_in::<A>, darg_out::<A>);
value!(Error: c_int => c_int = c_int::MIN, error_in::<A>, |code| if code == 0 { 0 } else { error_out::<A>(code) });
value!(Keyval: c_int => c_int = c_int::MIN, keyval_in::<A>, |key| code_out(A::CONSTANTS.keyval, key));
value!(Buffer: *mut c_void => *mut c_void = usize::MAX as _, buffer_in::<A>, buffer_out::<A>);
value!(Weights: *mut c_int => *mut c_int = usize::MAX as _, weights_in::<A>, |weights| weights);
value!(UserFunction: Callback => Callback = Callback::NOTHING, trampoline::user_function::<A>, |function| function);
value!(CommHandler: Callback => Callback = Callback::NOTHING, trampoline::comm_handler::<A>, |function| function);
pub type Address = Buffer;

#[inline(always)]
fn find_in(pairs: Pairs, own: c_int) -> Option<c_int> {
    pairs.iter().find(|pair| pair.0 == own).map(|pair| pair.1)
}

#[inline(always)]
fn find_out(pairs: Pairs, value: c_int) -> Option<c_int> {
    pairs.iter().find(|pair| pair.1 == value).map(|pair| pair.0)
}

fn code_in(pairs: Pairs, own: c_int) -> c_int {
    find_in(pairs, own).unwrap_or(own)
}

#[inline(always)]
fn code_out(pairs: Pairs, value: c_int) -> c_int {
    find_out(pairs, value).unwrap_or(value)
}

/// For kinds whose codes are all small negative numbers.
#[inline(always)]
fn negative_in(pairs: Pairs, own: c_int) -> c_int {
    if own >= 0 {
        return own;
    }
    cold_path();
    find_in(pairs, own).unwrap_or(if own >= standard::ROOT { standard::disguised(own) } else { own })
}

#[inline(always)]
fn negative_out(pairs: Pairs, value: c_int) -> c_int {
    if value >= 0 { value } else { code_out(pairs, value) }
}

fn bits_in(pairs: Pairs, own: c_int) -> c_int {
    pairs.iter().filter(|pair| own & pair.0 != 0).fold(0, |bits, pair| bits | pair.1)
}

fn bits_out(pairs: Pairs, value: c_int) -> c_int {
    pairs.iter().filter(|pair| value & pair.1 != 0).fold(0, |bits, pair| bits | pair.0)
}

/// The standard's code for the default is 19, which other ABIs mean as a block size. That one goes as its negative.
fn darg_in<A: Abi>(own: c_int) -> c_int {
    find_in(A::CONSTANTS.darg, own).unwrap_or(if own == standard::DISTRIBUTE_DFLT_DARG { -own } else { own })
}

fn darg_out<A: Abi>(value: c_int) -> c_int {
    if value == -standard::DISTRIBUTE_DFLT_DARG { -value } else { code_out(A::CONSTANTS.darg, value) }
}

fn keyval_in<A: Abi>(own: c_int) -> c_int {
    let predefined =
        find_in(A::CONSTANTS.keyval, own.wrapping_sub(A::KEY_OFFSET)).filter(|key| *key != standard::KEYVAL_INVALID);
    predefined.unwrap_or_else(|| code_in(A::CONSTANTS.keyval, own))
}

/// The program's own error codes keep their distance from the last predefined one.
fn user_code_offset<A: Abi>() -> c_int {
    code_out(A::CONSTANTS.error, standard::ERR_LASTCODE) - standard::ERR_LASTCODE
}

fn error_in<A: Abi>(own: c_int) -> c_int {
    let added = own.saturating_sub(user_code_offset::<A>());
    find_in(A::CONSTANTS.error, own).unwrap_or(if added > standard::ERR_LASTCODE { added } else { own })
}

#[cold]
#[inline(never)]
fn error_out<A: Abi>(code: c_int) -> c_int {
    find_out(A::CONSTANTS.error, code).unwrap_or_else(|| match code {
        standard::ERR_ERRHANDLER | standard::ERR_ABI => code_out(A::CONSTANTS.error, standard::ERR_ARG),
        _ if code > standard::ERR_LASTCODE => code.saturating_add(user_code_offset::<A>()),
        _ => code,
    })
}

#[inline(always)]
fn buffer_in<A: Abi>(buffer: *mut c_void) -> *mut c_void {
    let sentinels = A::sentinels();
    // In C all sentinels are within two of null.
    if !A::IS_FORTRAN && buffer.addr().wrapping_add(2) > 4 {
        return buffer;
    }
    cold_path();
    match buffer {
        _ if buffer == sentinels.in_place => standard::IN_PLACE,
        _ if buffer == sentinels.bottom => std::ptr::null_mut(),
        _ if Some(buffer) == sentinels.buffer_automatic => standard::BUFFER_AUTOMATIC,
        _ => buffer,
    }
}

fn buffer_out<A: Abi>(buffer: *mut c_void) -> *mut c_void {
    A::sentinels().buffer_automatic.filter(|_| buffer == standard::BUFFER_AUTOMATIC).unwrap_or(buffer)
}

fn weights_in<A: Abi>(weights: *mut c_int) -> *mut c_int {
    match A::sentinels() {
        sentinels if weights.cast() == sentinels.unweighted => standard::UNWEIGHTED,
        sentinels if weights.cast() == sentinels.weights_empty => standard::WEIGHTS_EMPTY,
        _ => weights,
    }
}
