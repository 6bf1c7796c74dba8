//! `mpi.h`, `mpif.h` and the `mpi` module, for the standard ABI. The parts that no table gives are in `templates`.

use super::fortran::{has_error_argument, is_passed};
use super::{join, lines};
use crate::kind::{HANDLES, camel_case};
use crate::table::declared_handles;
use crate::table::{Direction, Parameter};
use crate::{Function, constants, functions};

pub fn c_header() -> String {
    let types = HANDLES.map(|(kind, _)| format!("typedef struct MPI_ABI_{0} *MPI_{0};", camel_case(kind)));
    let predefined = declared_handles()
        .map(|handle| format!("#define MPI_{} ((MPI_{}){:#x})", handle.name, camel_case(handle.kind), handle.standard));
    let integers =
        constants().into_iter().map(|constant| format!("#define MPI_{} ({})", constant.name, constant.standard()));
    let conversions = HANDLES.into_iter().flat_map(|(kind, word)| {
        let handle = camel_case(kind);
        let to = ["toint", "c2f"].map(|suffix| format!("int @{word}_{suffix}(MPI_{handle} {kind});"));
        to.into_iter().chain(["fromint", "f2c"].map(|suffix| format!("MPI_{handle} @{word}_{suffix}(int {kind});")))
    });
    let prototypes = lines(functions().iter().map(prototype).chain(conversions));
    include_str!("../../templates/mpi.h")
        .replace("@HANDLES@", &lines(types.into_iter().chain(predefined)))
        .replace("@CONSTANTS@", &lines(integers))
        .replace("@FUNCTIONS@", &(prototypes.replace('@', "MPI_") + &prototypes.replace('@', "PMPI_")))
}

fn prototype(function: &Function) -> String {
    let declare = |parameter: &Parameter| {
        let (value, name) = (parameter.kind.c_type(), parameter.name);
        let read_only = parameter.direction == Direction::In && (parameter.is_indirect() || parameter.kind.is_pointer);
        let declared = match parameter.kind.name {
            "range" => return format!("int {name}[][3]"),
            "pointer" | "address" => format!("void *{name}"),
            _ if parameter.is_indirect() => format!("{value} *{name}"),
            _ => format!("{value} {name}"),
        };
        format!("{}{}", if read_only { "const " } else { "" }, declared.replace("* ", "*"))
    };
    let mut parameters: Vec<String> = function.parameters.iter().map(declare).collect();
    parameters.extend((function.name == "Pcontrol").then(|| "...".to_owned()));
    parameters.extend(parameters.is_empty().then(|| "void".to_owned()));
    format!(
        "{} @{}({});",
        function.returns().map_or("int".to_owned(), |kind| kind.c_type()),
        function.name,
        parameters.join(", ")
    )
}

fn parameter(name: &str, value: impl std::fmt::Display) -> String {
    format!("      integer, parameter :: MPI_{name} = {value}")
}

pub(super) fn integer_constants() -> String {
    let integers =
        constants().into_iter().filter(|constant| !constant.name.starts_with("T_") && !constant.name.starts_with("F_"));
    // A C string's limit counts its terminator.
    lines(
        integers.map(|constant| {
            parameter(constant.name, constant.standard() - i64::from(constant.name.starts_with("MAX_")))
        }),
    )
}

/// Declarations that are valid in fixed and in free form.
fn fortran_constants() -> String {
    let handles = declared_handles().map(|handle| parameter(handle.name, handle.standard));
    let aliases = super::f08::ALIASES.map(|(alias, name)| parameter(alias, format!("MPI_{name}")));
    let statuses = "integer MPI_STATUS_IGNORE(8), MPI_STATUSES_IGNORE(8, 1)";
    integer_constants()
        + &lines(handles.chain(aliases))
        + &include_str!("../../templates/constants.f").replace("@STATUSES@", statuses)
}

pub fn fortran_header() -> String {
    include_str!("../../templates/mpif.h").replace("@CONSTANTS@", &fortran_constants())
}

pub fn fortran_module() -> String {
    let functions = functions();
    let of_prefix = |prefix| {
        functions.iter().filter(|function| function.in_fortran()).map(move |function| interface(function, prefix))
    };
    include_str!("../../templates/mpi.f90")
        .replace("@CONSTANTS@", &fortran_constants())
        .replace("@SIZEOF@", &lines(SIZED_TYPES.map(size_interface)))
        .replace("@INTERFACES@", &lines(of_prefix("MPI").chain(of_prefix("PMPI"))))
}

pub(super) const SIZED_TYPES: [(&str, &str); 10] = [
    ("character", "character"),
    ("logical", "logical"),
    ("int8", "integer(1)"),
    ("int16", "integer(2)"),
    ("int32", "integer(4)"),
    ("int64", "integer(8)"),
    ("real32", "real(4)"),
    ("real64", "real(8)"),
    ("complex32", "complex(4)"),
    ("complex64", "complex(8)"),
];

pub(super) fn size_interface((kind, declared): (&str, &str)) -> String {
    format!(
        "subroutine MPI_Sizeof_{kind}(x, size, ierror)\n{declared} :: x(..)\ninteger :: size, ierror\nend subroutine"
    )
}

fn interface(function: &Function, prefix: &str) -> String {
    let passed: Vec<&Parameter> =
        function.parameters.iter().filter(|parameter| is_passed(function, parameter)).collect();
    let mut names: Vec<String> = passed.iter().map(|parameter| parameter.name.to_owned()).collect();
    let mut declarations: Vec<String> = passed.iter().map(|parameter| declaration(function, parameter)).collect();
    if has_error_argument(function) {
        names.push("ierror".into());
        declarations.push("integer :: ierror".into());
    }
    let (returned, unit) = unit_of(function);
    format!("{returned}{unit} {prefix}_{}({})\n{}end {unit}", function.name, join(names, ", &\n"), lines(declarations))
}

/// What a function returns, and which kind of procedure it is.
pub(super) fn unit_of(function: &Function) -> (&'static str, &'static str) {
    match function.returns() {
        Some(kind) if kind.name == "double" => ("double precision ", "function"),
        Some(_) => ("integer(8) ", "function"),
        None => ("", "subroutine"),
    }
}

pub(super) fn declaration(function: &Function, parameter: &Parameter) -> String {
    let (name, array) = (parameter.name, if parameter.length.is_some() { "(*)" } else { "" });
    match (parameter.kind.name, parameter.kind.rust) {
        ("argv", _) => format!("character(*) :: {name}(*)"),
        ("argvs", _) => format!("character(*) :: {name}(count, *)"),
        ("buffer" | "address", _) | ("pointer", _) if !parameter.is("pointer") || name == "baseptr" => {
            format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n!DIR$ IGNORE_TKR {name}\ninteger :: {name}(*)")
        }
        ("string", _) => format!("character(*) :: {name}"),
        ("bool", _) => format!("logical :: {name}{array}"),
        ("status" | "weights" | "errcodes" | "range", _) => format!("integer :: {name}(*)"),
        ("pointer", _) if function.has("narrow") => format!("integer :: {name}"),
        ("pointer", _) | (_, "i64" | "isize") => format!("integer(8) :: {name}{array}"),
        (_, "Callback") => format!("external :: {name}"),
        _ => format!("integer :: {name}{array}"),
    }
}
