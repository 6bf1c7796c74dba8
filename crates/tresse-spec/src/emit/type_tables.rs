//! gfortran's table for each type that a module defines. A program imports it when it puts a handle in a `class(*)`.

use super::lines;
use crate::Abi;
use crate::kind::{HANDLES, camel_case};

/// What gfortran gives to `same_type_as` to compare: the SDBM hash of the type's full name, in eight digits.
fn hash(full_name: &str) -> u32 {
    full_name.bytes().fold(0_u32, |hash, byte| hash.wrapping_mul(65599).wrapping_add(byte.into())) % 100_000_000
}

fn table(module: &str, full_name: &str, bytes: usize) -> String {
    let symbol = |part: &str| format!("__{module}_MOD___{part}_{full_name}");
    let (table, default, copy, words) = (symbol("vtab"), symbol("def_init"), symbol("copy"), bytes / 4);
    format!(
        "export!(tresse_front::f08::copy_value::<{words}> => {copy});\n\
         #[unsafe(no_mangle)]\npub static {default}: [i32; {words}] = [0; {words}];\n\
         #[unsafe(no_mangle)]\npub static {table}: tresse_front::f08::TypeTable =\n\
         tresse_front::f08::TypeTable::new({}, &{default}, {copy});",
        hash(full_name)
    )
}

pub(super) fn exports(abi: Abi) -> String {
    let (modules, status_bytes): (&[&str], _) = match abi {
        Abi::Standard => (&["mpi_f08"], 32),
        Abi::Mpich => (&["mpi_f08_types", "mpi_constants"], 20),
        Abi::OpenMpi => (&["mpi_f08_types", "mpi_types"], 24),
    };
    let handles = HANDLES.iter().map(|(kind, _)| (camel_case(kind).to_lowercase(), 4));
    let types: Vec<_> = handles.chain([("status".into(), status_bytes)]).collect();
    lines(modules.iter().flat_map(|module| {
        let own = types.iter().map(move |(name, bytes)| table(module, &format!("{module}_Mpi_{name}"), *bytes));
        // A module that uses the intrinsic pointers is taken to define them.
        own.chain(["ptr", "funptr"].map(|name| table(module, &format!("__iso_c_binding_C_{name}"), 8)))
    }))
}
