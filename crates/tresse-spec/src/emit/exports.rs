//! The symbols of one ABI's library. `This` must name the ABI where they are included.

use super::front::{entry_path, outer_signature};
use super::{join, lines};
use crate::kind::{HANDLES, camel_case};
use crate::table::Form;
use crate::{Abi, Function, functions, handles};

/// What `MPI_SIZEOF` takes: each kind's name in Open MPI's symbols, its names in those of MPICH 4 and 5, and its size.
const SIZED_KINDS: [(&str, &[&str], u8); 12] = [
    ("character", &["ch", "ch1"], 1),
    ("logical", &["l", "l4"], 4),
    ("int8", &["i1"], 1),
    ("int16", &["i2"], 2),
    ("int32", &["i", "i4"], 4),
    ("int64", &["i8"], 8),
    ("real32", &["r", "r4"], 4),
    ("real64", &["d", "r8"], 8),
    ("real128", &[], 16),
    ("complex32", &["cx", "cx8"], 8),
    ("complex64", &["cx16"], 16),
    ("complex128", &[], 32),
];

/// Open MPI's headers name these datatypes, each here with its object. They are null, so a binary that has one loads.
pub(super) const NULL_IN_OPEN_MPI: [(&str, &str); 5] = [
    ("2complex", "2cplex"),
    ("2double_complex", "2dblcplex"),
    ("complex4", "complex4"),
    ("integer16", "integer16"),
    ("real2", "real2"),
];

/// What MPI 3.0 removed, and what serves each in C and in Fortran.
const REMOVED: [(&str, &str, &str); 10] = [
    ("Address", "special::get_address::<This>", "removed::narrow_address::<This>"),
    ("Errhandler_create", "functions::Comm_create_errhandler::<This>", "bindings::Comm_create_errhandler::<This>"),
    ("Errhandler_get", "functions::Comm_get_errhandler::<This>", "bindings::Comm_get_errhandler::<This>"),
    ("Errhandler_set", "functions::Comm_set_errhandler::<This>", "bindings::Comm_set_errhandler::<This>"),
    ("Type_extent", "removed::bound::<This, 0, 1>", "removed::narrow_bound::<This, 0, 1>"),
    ("Type_lb", "removed::bound::<This, 1, 0>", "removed::narrow_bound::<This, 1, 0>"),
    ("Type_ub", "removed::bound::<This, 1, 1>", "removed::narrow_bound::<This, 1, 1>"),
    ("Type_hvector", "functions::Type_create_hvector::<This>", "removed::narrow_hvector::<This>"),
    ("Type_hindexed", "functions::Type_create_hindexed::<This>", "removed::narrow_hindexed::<This>"),
    ("Type_struct", "functions::Type_create_struct::<This>", "removed::narrow_struct::<This>"),
];

const CONSTRUCTOR: &str = "#[used]\n#[unsafe(link_section = \".init_array\")]\n\
                           static CONSTRUCTOR: extern \"C\" fn() = tresse_front::import_all::<This>;";

pub fn exports(abi: Abi) -> String {
    let c_names = |name: &str| format!("MPI_{name} PMPI_{name}");
    let mut exports = vec![CONSTRUCTOR.to_owned()];
    for (index, function) in functions().into_iter().enumerate() {
        exports.push(match function.has("shortcut") {
            _ if function.has("direct") => {
                format!("tresse_front::export_way!({index} => {});", c_names(&function.name))
            }
            _ if function.has("classes") && abi != Abi::Standard && !function.name.ends_with("_c") => {
                format!(
                    "export!(tresse_front::classes::{}::<This> => {});",
                    function.name.to_lowercase(),
                    c_names(&function.name)
                )
            }
            true => in_place(&function),
            false => {
                format!("export!(tresse_front::{}::<This> => {});", entry_path(&function), c_names(&function.name))
            }
        });
        if function.in_fortran() {
            exports.push(format!(
                "export!(tresse_front::bindings::{}::<This> => {});",
                function.name,
                fortran_names(&function.name)
            ));
        }
        if abi == Abi::OpenMpi && is_extension_of_open_mpi_4(&function) {
            let (name, extended) =
                (&function.name, |names: String| names.replace("mpi_", "mpix_").replace("MPI_", "MPIX_"));
            exports.push(format!(
                "export!(tresse_front::{}::<This> => {});",
                entry_path(&function),
                extended(c_names(name))
            ));
            exports
                .push(format!("export!(tresse_front::bindings::{name}::<This> => {});", extended(fortran_names(name))));
        }
    }
    exports.push(format!("export!(tresse_front::f08::sync_register => {});", fortran_names("F_sync_reg")));
    for way in ["Status_f2f08", "Status_f082f"] {
        exports.push(format!("export!(tresse_front::f08::copy_status::<This> => {});", fortran_names(way)));
    }
    exports.push(format!("export!(tresse_front::fortran::no_conversion => {});", fortran_names("Conversion_fn_null")));
    for (kind, word) in HANDLES {
        for (function, suffixes) in [("to_integer", ["toint", "c2f"]), ("from_integer", ["fromint", "f2c"])] {
            let names = join(suffixes.map(|suffix| c_names(&format!("{word}_{suffix}"))), " ");
            exports.push(format!(
                "export!(tresse_front::fortran::{function}::<This, tresse_front::value::{}> => {names});",
                camel_case(kind)
            ));
        }
    }
    exports.push(format!(
        "export!(tresse_front::fortran::copy_status::<This> => {});",
        join(["c2f", "f2c", "c2f08", "f082c", "f2f08", "f082f"].map(|way| c_names(&format!("Status_{way}"))), " ")
    ));
    for name in ["Alloc_mem", "Win_allocate", "Win_allocate_shared", "Win_shared_query"] {
        exports.push(format!(
            "export!(tresse_front::bindings::{name}::<This> => {});",
            fortran_names(&format!("{name}_cptr"))
        ));
    }
    for (name, in_c, in_fortran) in REMOVED {
        exports.push(format!("export!(tresse_front::{in_c} => {});", c_names(name)));
        exports.push(format!("export!(tresse_front::{in_fortran} => {});", fortran_names(name)));
    }
    for part in ["class", "code", "string"] {
        exports.push(format!(
            "export!(tresse_front::functions::Remove_error_{part}::<This> => MPIX_Delete_error_{part});"
        ));
    }
    let queries = join(["cuda", "hip", "rocm", "ze"].map(|kind| format!("MPIX_Query_{kind}_support")), " ");
    exports.push(format!("export!(tresse_front::removed::has_no_gpu_support => {queries});"));
    exports.push("export!(tresse_front::removed::query_gpu_support => MPIX_GPU_query_support);".into());
    for (function, suffix) in
        [("duplicate", "dup_fn"), ("copy_nothing", "null_copy_fn"), ("delete_nothing", "null_delete_fn")]
    {
        let names = join(["comm", "type", "win"].map(|owner| fortran_names(&format!("{owner}_{suffix}"))), " ");
        exports.push(format!("export!(tresse_front::fortran::{function}::<isize> => {names});"));
        exports.push(format!("export!(tresse_front::fortran::{function}::<i32> => {});", fortran_names(suffix)));
    }
    for (kind, in_mpich, bytes) in SIZED_KINDS {
        let ranks = std::iter::once("scalar".to_owned()).chain((1..=15).map(|rank| format!("r{rank}")));
        let names = match abi {
            Abi::Standard => format!("mpi_sizeof_{kind}_"),
            Abi::OpenMpi => {
                join(ranks.map(|rank| format!("mpi_sizeof_{kind}_{rank}_ pmpi_sizeof_{kind}_{rank}_")), " ")
            }
            Abi::Mpich if in_mpich.is_empty() => continue,
            Abi::Mpich => {
                let scalars = in_mpich.iter().map(|kind| format!("__mpi_sizeofs_MOD_mpi_sizeof_{kind}"));
                super::f08::for_both_compilers(abi, &join(scalars.map(|name| format!("{name} {name}v")), " "))
            }
        };
        exports.push(format!("export!(tresse_front::fortran::size_of_kind::<{bytes}> => {names});"));
    }
    if abi == Abi::OpenMpi {
        exports.push(open_mpi_objects());
    }
    lines(exports)
}

/// Open MPI 4 had the persistent collectives before the standard did, as `MPIX_`.
pub(super) fn is_extension_of_open_mpi_4(function: &Function) -> bool {
    matches!(function.form, Some(Form::Persistent)) && function.in_fortran()
}

/// A hot function is compiled under each of its names, which saves a jump.
fn in_place(function: &Function) -> String {
    let (name, signature) = (&function.name, outer_signature(function, "This"));
    let passed = function.arguments();
    let copy = |prefix| {
        format!(
            "#[unsafe(no_mangle)]\npub unsafe extern \"C\" fn {prefix}_{name}{signature} {{\n\
             unsafe {{ tresse_front::functions::{name}::<This>({passed}) }}\n}}"
        )
    };
    let imports = "use std::ffi::{c_int, c_void};\nuse tresse_front::{Abi, value::{self, Outer}};";
    format!(
        "#[allow(unused_imports, clippy::all, clippy::undocumented_unsafe_blocks)]\nmod {name} {{\nuse super::This;\n{imports}\n{}}}",
        lines(["MPI", "PMPI"].map(copy))
    )
}

/// The spellings that Fortran compilers give to a name, and to its profiling twin.
fn fortran_names(name: &str) -> String {
    let lower = name.to_lowercase();
    join(
        ["mpi", "pmpi"].map(|prefix| {
            format!(
                "{prefix}_{lower}_ {prefix}_{lower}__ {prefix}_{lower} {}_{}",
                prefix.to_uppercase(),
                name.to_uppercase()
            )
        }),
        " ",
    )
}

/// Executables copy these objects, so each has the size that Open MPI gives to its kind. It holds its standard handle.
fn open_mpi_objects() -> String {
    let mut objects = Vec::new();
    let mut addresses = Vec::new();
    for handle in handles() {
        let Some((symbol, _)) = handle.open_mpi else { continue };
        let bytes = match handle.kind {
            "op" => 2048,
            "file" => 1536,
            "errhandler" => 1024,
            "comm" | "datatype" | "win" | "session" => 512,
            _ => 256,
        };
        objects.push(format!(
            "#[unsafe(no_mangle)]\npub static mut {symbol}: Object<{}> = Object::new({});",
            bytes / 8,
            handle.standard
        ));
        addresses.push(format!("addresses[{}] = (&raw const {symbol}).cast();", handle.standard));
    }
    let null = handles().into_iter().find(|handle| handle.name == "DATATYPE_NULL").map_or(0, |handle| handle.standard);
    objects.extend(NULL_IN_OPEN_MPI.map(|(_, object)| {
        format!("#[unsafe(no_mangle)]\npub static mut ompi_mpi_{object}: Object<64> = Object::new({null});")
    }));
    format!(
        "{}pub static OBJECTS: Objects = {{\nlet mut addresses = [std::ptr::null(); tresse_front::PREDEFINED_END];\n{}Objects(addresses)\n}};",
        lines(objects),
        lines(addresses)
    )
}
