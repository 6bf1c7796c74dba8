//! `mpi_f08`: Tresse's own module, and the symbols that programs built with each ABI's module import.

use super::exports::{NULL_IN_OPEN_MPI, is_extension_of_open_mpi_4};
use super::fortran::{has_error_argument, is_passed};
use super::headers::{SIZED_TYPES, declaration, integer_constants, size_interface};
use super::{join, lines};
use crate::kind::{HANDLES, camel_case};
use crate::table::Parameter;
use crate::table::declared_handles;
use crate::{Abi, Function, functions};

fn bound_functions() -> Vec<Function> {
    functions().into_iter().filter(|function| function.module != "tool").collect()
}

fn passed(function: &Function) -> Vec<&Parameter> {
    function.parameters.iter().filter(|parameter| is_passed(function, parameter)).collect()
}

fn binding_path(function: &Function) -> String {
    let gives_address = function.parameters.iter().any(|parameter| parameter.is("address"));
    format!("bindings::{}{}", function.name, if gives_address { "_f08" } else { "" })
}

/// For MPICH's module: each takes what the older binding does, but for descriptors and sentinels.
pub fn described_bindings() -> String {
    lines(bound_functions().iter().map(|function| {
        let (passed, name) = (passed(function), &function.name);
        let strings = passed.iter().filter(|it| it.is("string") || it.is("argv") || it.is("argvs")).count();
        let count = passed.len() + usize::from(has_error_argument(function)) + strings;
        let convert = |(at, parameter): (usize, &&Parameter)| match (parameter.kind.name, passed.get(at + 1..at + 3)) {
            // The count of a reduction, or of a buffer with a piece for each rank, is not that buffer's own.
            ("buffer", Some([len, datatype]))
                if len.is("count")
                    && len.length.is_none()
                    && datatype.is("datatype")
                    && (function.form.is_none() || passed.iter().filter(|it| it.is("buffer")).count() == 1)
                    && function.module != "reduction" =>
            {
                let words = format!("[a{at}, a{}, a{}]", at + 1, at + 2);
                Some(format!(
                    "let mut s{at} = Section::new::<A>(\"MPI_{name}\", {words}, {});\nlet {words} = s{at}.parts();",
                    name.ends_with("_c")
                ))
            }
            ("buffer", _) => Some(format!("let a{at} = contiguous::<A>(\"MPI_{name}\", a{at});")),
            ("status", _) => Some(format!("let a{at} = older::<A>(Role::Status, a{at});")),
            ("weights" | "errcodes" | "argv" | "argvs", _) => {
                Some(format!("let a{at} = older::<A>(Role::Other, a{at});"))
            }
            _ => None,
        };
        let words = |each: &str| join((0..count).map(|at| each.replace('#', &at.to_string())), ", ");
        let returns = function.returns().map_or("()", |kind| kind.rust);
        let signature = format!("<A: Described>({}) -> {returns}", words("a#: Word"));
        let call = format!(
            "std::mem::transmute::<*const (), unsafe extern \"C\" fn({}) -> {returns}>({}::<A> as _)({})",
            words("Word"),
            binding_path(function),
            words("a#"),
        );
        let (buffers, others): (Vec<_>, Vec<_>) = passed.iter().enumerate().partition(|(_, it)| it.is("buffer"));
        let in_general = lines(passed.iter().enumerate().filter_map(convert));
        let in_general = format!("{signature} {{\nunsafe {{\n{in_general}{call}\n}}\n}}");
        if !function.has("direct") || buffers.is_empty() {
            return format!("pub unsafe extern \"C\" fn {name}{in_general}");
        }
        // With no section to free, a send or a receive ends in a jump.
        let dense = buffers.iter().map(|(at, _)| format!("let Some(a{at}) = without_gaps::<A>(a{at})"));
        format!(
            "pub unsafe extern \"C\" fn {name}{signature} {{\n\
             #[cold]\n#[inline(never)]\nunsafe extern \"C\" fn in_general{in_general}\n\
             unsafe {{ if {} {{\n{}{call}\n}} else {{ in_general::<A>({}) }} }}\n}}",
            join(dense, " && "),
            lines(others.into_iter().filter_map(convert)),
            words("a#"),
        )
    }))
}

/// Adds Intel Fortran's name for each that gfortran gives to a part of a module, in the ABI that Intel MPI has.
pub(super) fn for_both_compilers(abi: Abi, names: &str) -> String {
    let parts = names.split(' ').filter_map(|name| name.strip_prefix("__")?.split_once("_MOD_"));
    let added = parts.filter(|_| abi == Abi::Mpich).map(|(module, part)| format!(" {module}_mp_{part}_"));
    names.to_owned() + &added.collect::<String>()
}

pub(super) fn exports(abi: Abi) -> String {
    let export =
        |path: &str, names: String| format!("export!(tresse_front::{path} => {});", for_both_compilers(abi, &names));
    let spelt = |pattern: &str, parts: &[&str]| join(parts.iter().map(|part| pattern.replace('#', part)), " ");
    let mut exports = Vec::new();
    for function in bound_functions() {
        let (lower, path) = (function.name.to_lowercase(), binding_path(&function));
        let (stem, large) = lower.strip_suffix("_c").map_or((&*lower, ""), |stem| (stem, "large_"));
        exports.extend(match abi {
            Abi::Mpich => {
                let has_buffer = function.parameters.iter().any(|parameter| parameter.is("buffer"));
                let suffix = if has_buffer { "f08ts" } else { "f08" };
                // MPICH 4 marks a large-count form at the end of its name, and MPICH 5 as C does.
                let in_mpich_5 = if large.is_empty() { String::new() } else { format!(" #_{lower}_{suffix}_") };
                let names = spelt(&format!("#_{stem}_{suffix}_{large}{in_mpich_5}"), &["mpi", "pmpi", "pmpir"]);
                let path = match stem {
                    "op_create" => format!("f08::op_create::<This, {}>", !large.is_empty()),
                    _ => format!("described::{}::<This>", function.name),
                };
                Some(export(&path, names))
            }
            Abi::OpenMpi if !large.is_empty() => None,
            Abi::OpenMpi if is_extension_of_open_mpi_4(&function) => {
                let names = spelt(&format!("#_{lower}_f08_"), &["mpi", "pmpi", "mpix", "pmpix"]);
                Some(export(&format!("{path}::<This>"), names))
            }
            _ => Some(export(&format!("{path}::<This>"), spelt(&format!("#_{lower}_f08_"), &["mpi", "pmpi"]))),
        });
        // MPICH passes these logicals as they are, with no descriptor.
        if abi == Abi::Mpich && lower.ends_with("_fortran_booleans") {
            exports.push(export(&format!("{path}::<This>"), spelt(&format!("#_{lower}_f08_"), &["mpi", "pmpir"])));
        }
    }
    exports
        .push(export("f08::sync_register", spelt("#_f_sync_reg_f08_ #_f_sync_reg_f08ts_", &["mpi", "pmpi", "pmpir"])));
    for way in ["f2f08", "f082f"] {
        let names = spelt(&format!("#_status_{way}_f08_ __mpi_f08_types_MOD_#_status_{way}"), &["mpi", "pmpi"]);
        exports.push(export("f08::copy_status::<This>", names));
    }
    exports
        .push(export("fortran::no_conversion", spelt("__mpi_f08_callbacks_MOD_mpi_conversion_fn_null#", &["", "_c"])));
    exports.push(export("fortran::no_conversion", "mpi_conversion_fn_null_c_".into()));
    for (function, suffix) in
        [("duplicate", "dup_fn"), ("copy_nothing", "null_copy_fn"), ("delete_nothing", "null_delete_fn")]
    {
        exports.push(export(
            &format!("fortran::{function}::<isize>"),
            spelt(&format!("__mpi_f08_callbacks_MOD_mpi_#_{suffix}"), &["comm", "type", "win"]),
        ));
    }
    for ((kind, _), (is_equal, ours, theirs)) in
        HANDLES.iter().flat_map(|kind| [(kind, (true, "eq", "eq")), (kind, (false, "ne", "neq"))])
    {
        let names = match abi {
            Abi::Standard => format!("tresse_{kind}_{ours}_"),
            Abi::OpenMpi => spelt(&format!("__#_MOD_ompi_{kind}_op_{ours}"), &["mpi_f08_types", "mpi_types"]),
            Abi::Mpich => {
                // Intel MPI has the shorter word where a handle meets an integer.
                let words = if is_equal { &[ours][..] } else { &[ours, theirs] };
                let mixed = spelt(
                    &format!("__mpi_f08_types_MOD_mpi_{kind}_f08_#_f __mpi_f08_types_MOD_mpi_{kind}_f_#_f08"),
                    words,
                );
                format!("{mixed} __mpi_f08_types_MOD_mpi_{kind}_{theirs} __mpi_constants_MOD_{kind}{theirs}")
            }
        };
        exports.push(export(&format!("f08::compare::<{is_equal}>"), names));
    }
    if abi == Abi::OpenMpi {
        // Open MPI 5's module misspells it.
        exports.push(export("bindings::Neighbor_alltoallv_init::<This>", "pmpi_ineighbor_alltoallv_init_f08_".into()));
    }
    if abi == Abi::Mpich {
        for part in ["class", "code", "string"] {
            let names = spelt(&format!("#_delete_error_{part}_f08_"), &["mpi", "pmpir"]);
            exports.push(export(&format!("described::Remove_error_{part}::<This>"), names));
        }
        // Intel MPI's name does not say that it takes a descriptor.
        exports.push(export("described::Free_mem::<This>", spelt("#_free_mem_f08_", &["mpi", "pmpir"])));
        let kinds =
            "character logical xint8 xint16 xint32 xint64 xreal32 xreal64 xreal128 xcomplex32 xcomplex64 xcomplex128";
        exports.push(export(
            "f08::size_of_element",
            spelt("__mpi_f08_types_MOD_mpi_sizeof_#", &kinds.split(' ').collect::<Vec<_>>()),
        ));
    }
    // The peers' modules have a variable for each predefined handle.
    for handle in declared_handles() {
        let (value, prefixes): (_, &[&str]) = match abi {
            Abi::Standard => break,
            Abi::Mpich => (Some(handle.mpich), &["__mpi_f08_compile_constants_MOD_mpi"]),
            Abi::OpenMpi => (handle.open_mpi.map(|it| it.1), &["__mpi_f08_types_MOD_mpi", "ompi_f08_mpi"]),
        };
        let mut names = vec![handle.name];
        names.extend(ALIASES.iter().filter(|(_, name)| *name == handle.name).map(|(alias, _)| *alias));
        match (abi, handle.name) {
            (Abi::OpenMpi, "DATATYPE_NULL") => names.extend(NULL_IN_OPEN_MPI.map(|(name, _)| name)),
            (Abi::OpenMpi, "CXX_FLOAT_COMPLEX") => names.push("CXX_COMPLEX"),
            _ => {}
        }
        for (name, value) in names.into_iter().filter_map(|name| Some((name.to_lowercase(), value? as i32))) {
            let names = for_both_compilers(abi, &spelt(&format!("#_{name}"), prefixes));
            exports.extend(
                names.split(' ').map(|name| format!("#[unsafe(no_mangle)]\npub static {name}: i32 = {value};")),
            );
        }
    }
    lines(exports)
}

pub(super) const ALIASES: [(&str, &str); 2] = [("LONG_LONG_INT", "LONG_LONG"), ("C_COMPLEX", "C_FLOAT_COMPLEX")];

fn declarations(function: &Function) -> Vec<String> {
    let declare = |parameter: &&Parameter| {
        let (name, array) = (parameter.name, if parameter.length.is_some() { "(*)" } else { "" });
        match parameter.kind.name {
            "address" => format!("type(C_PTR) :: {name}"),
            "pointer" if name == "baseptr" => format!("type(C_PTR) :: {name}"),
            "buffer" => {
                format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n!DIR$ IGNORE_TKR {name}\ntype(*) :: {name}(*)")
            }
            "range" => format!("integer :: {name}(3, *)"),
            kind if parameter.kind.is_handle() || kind == "status" => {
                format!("type(MPI_{}) :: {name}{array}", camel_case(kind))
            }
            _ => declaration(function, parameter),
        }
    };
    passed(function)
        .iter()
        .map(declare)
        .chain(has_error_argument(function).then(|| "integer, optional :: ierror".into()))
        .collect()
}

fn specific(function: &Function, prefix: &str) -> String {
    let names = passed(function)
        .into_iter()
        .map(|it| it.name.to_owned())
        .chain(has_error_argument(function).then(|| "ierror".into()));
    let (returned, unit) = super::headers::unit_of(function);
    format!(
        "{returned}{unit} {prefix}_{}_f08({})\nimport\n{}end {unit}",
        function.name,
        join(names, ", &\n"),
        lines(declarations(function))
    )
}

pub fn f08_module() -> String {
    let functions = bound_functions();
    // A large-count twin shares its function's name, unless only a callback tells the two apart.
    let generic = |(prefix, function): (&str, &Function)| {
        let plain = function.name.strip_suffix("_c").and_then(|name| functions.iter().find(|plain| plain.name == name));
        let name = match plain.map(|plain| (plain, declarations(plain) == declarations(function))) {
            Some((_, true)) if !function.parameters.iter().any(|parameter| parameter.kind.is_callback()) => {
                return None;
            }
            Some((plain, false)) => &plain.name,
            _ => &function.name,
        };
        Some(format!("interface {prefix}_{name}\n{}\nend interface", specific(function, prefix)))
    };
    let generics = ["MPI", "PMPI"]
        .into_iter()
        .flat_map(|prefix| functions.iter().map(move |function| (prefix, function)))
        .filter_map(generic);
    let types = HANDLES.map(|(kind, _)| {
        let name = format!("MPI_{}", camel_case(kind));
        let operator = |(sign, word)| {
            format!("interface operator({sign})\npure logical function tresse_{kind}_{word}(a, b)\nimport\ntype({name}), intent(in) :: a, b\nend function\nend interface")
        };
        format!("type, bind(C) :: {name}\ninteger(C_INT) :: MPI_VAL\nend type\n{}", lines([("==", "eq"), ("/=", "ne")].map(operator)))
    });
    let predefined = declared_handles().flat_map(|handle| {
        let alias = ALIASES.iter().find(|(_, name)| *name == handle.name).map(|(alias, _)| *alias);
        let kind = camel_case(handle.kind);
        [handle.name]
            .into_iter()
            .chain(alias)
            .map(move |name| format!("type(MPI_{kind}), parameter :: MPI_{name} = MPI_{kind}({})", handle.standard))
    });
    include_str!("../../templates/mpi_f08.f90")
        .replace("@HANDLES@", &lines(types.into_iter().chain(predefined)))
        .replace(
            "@CONSTANTS@",
            &(integer_constants()
                + &include_str!("../../templates/constants.f")
                    .replace("@STATUSES@", "type(MPI_Status) :: MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE(1)")),
        )
        .replace(
            "@SIZEOF@",
            &lines(SIZED_TYPES.map(size_interface))
                .replace("integer :: size, ierror", "integer :: size\ninteger, optional :: ierror"),
        )
        .replace("@INTERFACES@", &lines(generics))
        .replace("@CALLBACKS@", &callback_interfaces())
}

/// Those that come in families, whose members differ in one argument.
fn callback_interfaces() -> String {
    let handlers = ["Comm", "Win", "File", "Session"].map(|kind| {
        format!("subroutine MPI_{kind}_errhandler_function(object, code)\nimport\ntype(MPI_{kind}) :: object\ninteger :: code\nend subroutine")
    });
    let attributes = [("Comm", "Comm"), ("Type", "Datatype"), ("Win", "Win")].map(|(word, kind)| {
        let common = format!("import\ntype(MPI_{kind}) :: object\ninteger :: keyval, ierror\ninteger(8) :: state, value");
        format!(
            "subroutine MPI_{word}_copy_attr_function(object, keyval, state, value, copy, flag, ierror)\n{common}, copy\n\
             logical :: flag\nend subroutine\n\
             subroutine MPI_{word}_delete_attr_function(object, keyval, value, state, ierror)\n{common}\nend subroutine"
        )
    });
    let conversions = [("", "integer"), ("_c", "integer(8)")].map(|(suffix, count)| {
        format!(
            "subroutine MPI_Datarep_conversion_function{suffix}(userbuf, datatype, count, filebuf, position, state, ierror)\n\
             import\ntype(C_PTR), value :: userbuf, filebuf\ntype(MPI_Datatype) :: datatype\n{count} :: count\n\
             integer(8) :: position, state\ninteger :: ierror\nend subroutine"
        )
    });
    lines(handlers.into_iter().chain(attributes).chain(conversions))
}
