//! Spawning from Fortran, where a list of strings is an array of padded ones that ends with a blank one.
#![allow(non_snake_case, clippy::too_many_arguments, reason = "named and shaped as the generated bindings are")]

use crate::fortran::{Dialect, Fortran};
use crate::functions;
use std::ffi::{CString, c_int};
use std::ptr::{null, null_mut};

/// Strings, and the null-ended array of pointers to them.
struct List(#[expect(dead_code, reason = "reached through the pointers")] Vec<CString>, Vec<*const std::ffi::c_char>);

impl List {
    /// Reads up to `most` strings of `len` bytes, `step` strings apart, and stops at a blank one.
    unsafe fn read(first: *const u8, len: usize, step: usize, most: usize) -> Self {
        // SAFETY: the program's array goes on to a blank string, or has `most`.
        let text =
            |index: usize| unsafe { std::slice::from_raw_parts(first.add(index * step * len), len) }.trim_ascii();
        let strings: Vec<CString> =
            (0..most).map(text).take_while(|text| !text.is_empty()).flat_map(CString::new).collect();
        let pointers = strings.iter().map(|string| string.as_ptr()).chain([null()]).collect();
        Self(strings, pointers)
    }
}

pub unsafe extern "C" fn Comm_spawn<A: Dialect>(
    command: *const u8,
    arguments: *const u8,
    ranks: *const c_int,
    info: *const c_int,
    root: &c_int,
    comm: &c_int,
    children: *mut c_int,
    codes: *mut c_int,
    error: *mut c_int,
    command_len: usize,
    argument_len: usize,
) {
    // SAFETY: one program is a list of one.
    unsafe {
        Comm_spawn_multiple::<A>(
            &1,
            command,
            arguments,
            ranks,
            info,
            root,
            comm,
            children,
            codes,
            error,
            command_len,
            argument_len,
        )
    }
}

pub unsafe extern "C" fn Comm_spawn_multiple<A: Dialect>(
    count: &c_int,
    commands: *const u8,
    arguments: *const u8,
    ranks: *const c_int,
    infos: *const c_int,
    root: &c_int,
    comm: &c_int,
    children: *mut c_int,
    codes: *mut c_int,
    error: *mut c_int,
    command_len: usize,
    argument_len: usize,
) {
    let ([no_arguments @ .., no_codes], mut rank) = (A::spawn_sentinels(), 0);
    // SAFETY: the program's own arguments, of which only the root's are read.
    unsafe {
        functions::Comm_rank::<Fortran<A>>(*comm, &mut rank);
        let count = if rank == *root { *count } else { 0 };
        let (len, most) =
            (count.max(0) as usize, if no_arguments.contains(&(arguments as _)) { 0 } else { usize::MAX });
        let commands = List::read(commands, command_len, 1, len);
        let lists: Vec<List> =
            (0..len).map(|index| List::read(arguments.add(index * argument_len), argument_len, len, most)).collect();
        let lists: Vec<_> = lists.iter().map(|list| list.1.as_ptr()).collect();
        let codes = if codes.cast() == no_codes { null_mut() } else { codes };
        let code = functions::Comm_spawn_multiple::<Fortran<A>>(
            count,
            commands.1.as_ptr() as _,
            lists.as_ptr() as _,
            ranks,
            infos,
            *root,
            *comm,
            children,
            codes,
        );
        error.as_mut().into_iter().for_each(|error| *error = code);
    }
}
