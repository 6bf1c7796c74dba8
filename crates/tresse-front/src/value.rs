//! Translates one value. There is a type here for each kind of parameter that differs between ABIs.

use crate::abi::Pairs;
use crate::{Abi, Kind, trampoline};
use std::ffi::{c_int, c_void};
use std::hint::cold_path;
use tresse_standard::{self as standard, Callback, Handle};

pub trait Unset: Copy + PartialEq {
    /// No call ever writes this, so it shows that an output was left alone.
    const UNSET: Self;
}

macro_rules! unset {
    ($($type:ty = $value:expr),*) => {$(
        impl Unset for $type {
            const UNSET: Self = $value;
        }
    )*};
}

unset!(c_int = c_int::MIN, i64 = i64::MIN, usize = usize::MAX, Handle = Handle(0), Callback = Callback::NOTHING);

impl<T> Unset for *mut T {
    const UNSET: Self = usize::MAX as _;
}

pub trait Value<A: Abi> {
    type Outer: Unset;
    type Inner: Unset;

    fn inward(outer: Self::Outer) -> Self::Inner;
    fn outward(inner: Self::Inner) -> Self::Outer;
}

pub type Outer<A, V> = <V as Value<A>>::Outer;

/// A kind translated the other way: from the standard ABI outside to `A` inside.
pub struct Reversed<V>(std::marker::PhantomData<V>);

impl<A: Abi, V: Value<A>> Value<A> for Reversed<V> {
    type Outer = V::Inner;
    type Inner = V::Outer;

    #[inline(always)]
    fn inward(outer: V::Inner) -> V::Outer {
        V::outward(outer)
    }

    #[inline(always)]
    fn outward(inner: V::Outer) -> V::Inner {
        V::inward(inner)
    }
}

pub type Inner<A, V> = <V as Value<A>>::Inner;

pub trait HandleKind {
    const KIND: Kind;
}

impl<V: HandleKind> HandleKind for Reversed<V> {
    const KIND: Kind = V::KIND;
}

/// Defines a kind: its type on each side, and its translation each way.
#[macro_export]
macro_rules! value {
    ($name:ident<$a:ident: $bound:path>: $outer:ty => $inner:ty, $inward:expr, $outward:expr) => {
        pub enum $name {}

        impl<$a: $bound> $crate::value::Value<$a> for $name {
            type Outer = $outer;
            type Inner = $inner;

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
        value!($name<A: Abi>: A::Handle => Handle, |own| A::handle_in(Kind::$name, own), |handle| A::handle_out(Kind::$name, handle));

        impl HandleKind for $name {
            const KIND: Kind = Kind::$name;
        }
    )*};
}

macro_rules! integers {
    ($inward:ident, $outward:ident: $($name:ident $field:ident),*) => {$(
        value!($name<A: Abi>: c_int => c_int, |own| $inward(A::CONSTANTS.$field, own), |value| $outward(A::CONSTANTS.$field, value));
    )*};
}

handles!(Comm Datatype Errhandler Group Info Message Op Request Session Win);
value!(File<A: Abi>: A::File => Handle, A::file_in, A::file_out);

impl HandleKind for File {
    const KIND: Kind = Kind::File;
}

integers!(code_in, code_out: Combiner combiner, Comparison comparison, Distribution distribution, Flavor flavor, Model model, LockType lock_type,
    Order order, SplitType split_type, ThreadLevel thread_level, Topology topology, Typeclass typeclass, Whence whence,
    Verbosity verbosity, Binding binding, Scope scope, PvarClass pvar_class, TCbSafety t_cb_safety, TSourceOrder t_source_order);
macro_rules! small_negatives {
    ($($name:ident $field:ident),*) => {$(
        value!($name<A: Abi>: c_int => c_int,
            |own| seldom_negative(const { &negatives(A::CONSTANTS.$field, true) }, own),
            |value| seldom_negative(const { &negatives(A::CONSTANTS.$field, false) }, value));
    )*};
}

small_negatives!(Rank rank, Tag tag);
integers!(bits_in, bits_out: Amode amode, Assert assert);
value!(Darg<A: Abi>: c_int => c_int, darg_in::<A>, darg_out::<A>);
value!(Error<A: Abi>: c_int => c_int, error_in::<A>, |code| if code == 0 { 0 } else { error_out::<A>(code) });
value!(Keyval<A: Abi>: c_int => c_int, keyval_in::<A>, |key| code_out(A::CONSTANTS.keyval, key));
value!(Buffer<A: Abi>: *mut c_void => *mut c_void, buffer_in::<A>, buffer_out::<A>);
value!(Weights<A: Abi>: *mut c_int => *mut c_int, weights_in::<A>, weights_out::<A>);
value!(UserFunction<A: Abi>: Callback => Callback, trampoline::user_function::<A, Datatype>, |function| function);
value!(ViewStart<A: Abi>: i64 => i64, |own| if own == A::CURRENT_VIEW { -1 } else { own }, |at| if at == -1 { A::CURRENT_VIEW } else { at });

value!(TPvarHandle<A: Abi>: *mut c_void => *mut c_void,
    |own| swap_address(own, A::all_pvar_handles(), standard::T_PVAR_ALL_HANDLES),
    |handle| swap_address(handle, standard::T_PVAR_ALL_HANDLES, A::all_pvar_handles()));

fn swap_address(address: *mut c_void, from: usize, to: usize) -> *mut c_void {
    if address.addr() == from { std::ptr::with_exposed_provenance_mut(to) } else { address }
}

/// Defines the kinds of callback that have one argument to translate. The numbers are those of [`trampoline::translating`].
#[macro_export]
macro_rules! callbacks_by_value {
    ($bound:path) => {
        $crate::callbacks_by_value!(@each $bound: DatarepConversion Datatype 1 6 0b110110, DatarepExtent Datatype 0 3 0b101,
            TEventCallback TCbSafety 2 4 0, TEventFree TCbSafety 1 3 0, TEventDropped TCbSafety 3 5 0);
    };
    (@each $bound:path: $($name:ident $kind:ident $at:literal $count:literal $by_value:literal),*) => {$(
        $crate::value!($name<A: $bound>: Callback => Callback,
            trampoline::translating::<A, $kind, Error, $at, $count, $by_value>, |function| function);
    )*};
}

callbacks_by_value!(Abi);

macro_rules! handlers {
    ($($name:ident $owner:ident),*) => {$(
        value!($name<A: Abi>: Callback => Callback, trampoline::handler::<A, $owner, Error>, |function| function);
    )*};
}

handlers!(CommHandler Comm, FileHandler File, SessionHandler Session, WinHandler Win);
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

/// The translations of -4 to -1, for kinds whose codes are all among those.
const fn negatives(mut pairs: Pairs, inward: bool) -> [c_int; 4] {
    use standard::disguised;
    let mut table =
        if inward { [disguised(-4), disguised(-3), disguised(-2), disguised(-1)] } else { [-4, -3, -2, -1] };
    while let [(own, value), rest @ ..] = pairs {
        let (from, to) = if inward { (*own, *value) } else { (*value, *own) };
        (table[(from + 4) as usize], pairs) = (to, rest);
    }
    table
}

#[inline(always)]
fn seldom_negative(table: &[c_int; 4], value: c_int) -> c_int {
    if (value as u32) < -4_i32 as u32 {
        return value;
    }
    cold_path();
    table[value as usize % 4]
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

#[inline(always)]
fn buffer_out<A: Abi>(buffer: *mut c_void) -> *mut c_void {
    if buffer.addr().wrapping_sub(1) > 1 {
        return buffer;
    }
    cold_path();
    if buffer == standard::IN_PLACE {
        A::sentinels().in_place
    } else {
        A::sentinels().buffer_automatic.unwrap_or(buffer)
    }
}

fn weights_out<A: Abi>(weights: *mut c_int) -> *mut c_int {
    match weights {
        standard::UNWEIGHTED => A::sentinels().unweighted.cast(),
        standard::WEIGHTS_EMPTY => A::sentinels().weights_empty.cast(),
        _ => weights,
    }
}

fn weights_in<A: Abi>(weights: *mut c_int) -> *mut c_int {
    match A::sentinels() {
        sentinels if weights.cast() == sentinels.unweighted => standard::UNWEIGHTED,
        sentinels if weights.cast() == sentinels.weights_empty => standard::WEIGHTS_EMPTY,
        _ => weights,
    }
}
