//! The tables against the peers' own headers and libraries, and the ways in which a binary can come by its MPI.

use crate::harness::*;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::{fs, process::Command};
use tresse_spec::{Abi, constants, functions, handles};

fn abi_of(toolchain: Toolchain) -> Abi {
    match toolchain {
        Toolchain::Tresse | Toolchain::MpichAbi => Abi::Standard,
        Toolchain::Mpich4 | Toolchain::Mpich5 => Abi::Mpich,
        Toolchain::OpenMpi4 | Toolchain::OpenMpi5 => Abi::OpenMpi,
    }
}

fn preprocessed_header(toolchain: Toolchain) -> String {
    let source = format!("{}/tests/programs/check.h", env!("CARGO_MANIFEST_DIR"));
    succeed(toolchain.compiler("c").unwrap().args(["-E", "-dD", "-xc", &source]))
}

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect()
}

fn own_library(name: &str) -> String {
    let flags = succeed(&mut tresse(&["cc", "-showme:link"]));
    format!("{}/{name}", flags.split_whitespace().next().unwrap().trim_start_matches("-L"))
}

/// Each exported name, with its size.
fn symbols(library: &str) -> Vec<(String, String)> {
    let listing = succeed(Command::new("nm").args(["-D", "--defined-only", "--format=posix", library]));
    let symbol = |line: &str| {
        (line.split(' ').next().unwrap().to_owned(), line.split(' ').nth(3).unwrap_or_default().to_owned())
    };
    listing.lines().map(symbol).collect()
}

#[test]
fn constants_and_handles_have_the_values_of_the_peers_headers() {
    for toolchain in Toolchain::installed() {
        let (abi, header) = (abi_of(toolchain), preprocessed_header(toolchain));
        let known = words(&header);
        let mut checks = String::new();
        let mut expect = |name: &str, condition: String| {
            if known.contains(format!("MPI_{name}").as_str()) {
                writeln!(checks, "CHECK({condition}); count++;").unwrap();
            }
        };
        for constant in constants() {
            constant.value(abi).inspect(|value| expect(constant.name, format!("MPI_{} == {value}", constant.name)));
        }
        // Open MPI's headers turn the two that MPI 3.0 removed into errors.
        for handle in handles().into_iter().filter(|handle| abi != Abi::OpenMpi || !["LB", "UB"].contains(&handle.name))
        {
            let name = handle.name;
            match (abi, handle.open_mpi) {
                // MPICH makes a type that it was built without equal to the null one.
                (Abi::Mpich, _) => expect(
                    name,
                    format!("(unsigned)(long)MPI_{name} == {}u || (long)MPI_{name} == MPI_DATATYPE_NULL", handle.mpich),
                ),
                (Abi::Standard, _) => expect(name, format!("(long)MPI_{name} == {}", handle.standard)),
                (Abi::OpenMpi, Some((symbol, _))) => expect(name, format!("(void *)MPI_{name} == &{symbol}")),
                (Abi::OpenMpi, None) => {}
            }
        }
        let source = format!("{SCRATCH}/constants-{toolchain:?}.c");
        let header = format!("{}/tests/programs/check.h", env!("CARGO_MANIFEST_DIR"));
        fs::write(&source, format!("#include \"{header}\"\nint main(void) {{ int count = 0; start(); {checks} CHECK(count > 250); return finish(); }}")).unwrap();
        passes(&mut job(1, &[&toolchain.build(&source)]));
    }
}

#[test]
fn prototypes_agree_with_an_independent_header_of_the_standard_abi() {
    let Some(mut compiler) = Toolchain::MpichAbi.compiler("c") else { return };
    let ours = preprocessed_header(Toolchain::Tresse);
    let prototypes: Vec<&str> = ours
        .lines()
        .filter(|line| {
            line.contains(" MPI_")
                && line.ends_with(");")
                && !line.starts_with("typedef")
                && !line.starts_with(' ')
                && !line.contains("*,")
                && !line.contains("*)")
        })
        .collect();
    let source = format!("{SCRATCH}/prototypes.c");
    let standard = prototypes.iter().filter(|line| {
        !line.contains("_c2f") && !line.contains("_f2") && !line.contains("_f08") && !line.contains("MPI_T_")
    });
    fs::write(&source, standard.fold("#include <mpi.h>\n".to_owned(), |text, line| text + line + "\n")).unwrap();
    succeed(compiler.args(["-fsyntax-only", &source]));

    let theirs = preprocessed_header(Toolchain::MpichAbi);
    let profiled = |header| words(header).into_iter().filter(|word| word.starts_with("PMPI_")).collect::<BTreeSet<_>>();
    assert!(profiled(&theirs).len() > 600);
    assert_eq!(profiled(&theirs).difference(&profiled(&ours)).count(), 0);
}

#[test]
fn each_library_has_every_function_in_c_and_fortran() {
    for library in ["libmpi_abi.so.1", "libmpi.so.12", "libmpi.so.40"] {
        let exported: BTreeSet<String> = symbols(&own_library(library)).into_iter().map(|(name, _)| name).collect();
        for function in functions() {
            let fortran = function.in_fortran().then(|| format!("mpi_{}_", function.name.to_lowercase()));
            for name in [format!("MPI_{}", function.name), format!("PMPI_{}", function.name)].iter().chain(&fortran) {
                assert!(exported.contains(name), "{library} lacks {name}");
            }
        }
    }
}

/// Whether a program can import the name by the standard's interface, or in C by an extension's other than fault tolerance.
fn is_public(name: &str, in_headers: &BTreeSet<&str>) -> bool {
    let lower = name.to_lowercase();
    let in_fortran = (name == lower || name == name.to_uppercase()) && !name.starts_with("MPI_F_");
    let is_routine = ["mpi_", "pmpi_", "pmpir_"].iter().any(|prefix| lower.starts_with(prefix));
    let is_inner = ["mpix_", "_f90", "_c_interface", "_assign_", "_mod_stream"].iter().any(|part| lower.contains(part))
        || ["_f", "_cdesc", "c2f", "f2c", "c2f08", "f082c"].iter().any(|end| lower.ends_with(end));
    let is_variable = name.starts_with("ompi_f08_mpi_") && !name.contains("int") || name.contains("_MOD_");
    let in_c = (name.starts_with("MPI_") || name.starts_with("ompi_mpi_")) && in_headers.contains(name);
    let tolerates_faults = ["agree", "fail", "revoke", "shrink"].iter().any(|part| name.contains(part));
    let is_extension = name.starts_with("MPIX_") && !in_fortran && !tolerates_faults && in_headers.contains(name);
    // A draft of the standard had this one.
    is_extension || in_c && name != "MPI_Session_set_info" || !is_inner && (is_variable || is_routine && in_fortran)
}

#[test]
fn mpichs_library_has_the_modules_of_intel_fortran() {
    let Some(theirs) = conda("intel/lib/libmpifort.so.12") else { return };
    let ours: BTreeMap<_, _> = symbols(&own_library("libmpi.so.12")).into_iter().collect();
    let is_inner = |name: &str| ["_c2f_", "_f2c_", "_assgn_", "_glue_"].iter().any(|part| name.contains(part));
    let names = symbols(theirs.to_str().unwrap()).into_iter().map(|(name, _)| name);
    let public = Vec::from_iter(names.filter(|name| {
        name.starts_with("mpi_")
            && (name.contains("_mp_") || name.contains("_f08"))
            && !name.contains('.')
            && !is_inner(name)
    }));
    assert!(public.len() > 600);
    assert_eq!(Vec::from_iter(public.iter().filter(|name| !ours.contains_key(*name))), [""; 0]);
}

#[test]
fn each_library_has_all_that_a_program_can_import_from_its_peers() {
    let debian = |name: &str| succeed(Command::new("gcc").arg(format!("-print-file-name={name}"))).trim().into();
    let open_mpi = ["libmpi", "libmpi_mpifh", "libmpi_usempi_ignore_tkr", "libmpi_usempif08"];
    let mut lacking = BTreeSet::new();
    for toolchain in Toolchain::installed() {
        let in_conda = |path: String| conda(&path).unwrap();
        let (own, peers): (_, Vec<std::path::PathBuf>) = match toolchain {
            Toolchain::Tresse => continue,
            Toolchain::MpichAbi => ("libmpi_abi.so.1", vec![in_conda("mpich5/lib/libmpi_abi.so.1".into())]),
            Toolchain::Mpich4 => ("libmpi.so.12", ["libmpich.so.12", "libmpichfort.so.12"].map(debian).into()),
            Toolchain::Mpich5 => {
                ("libmpi.so.12", ["libmpi", "libmpifort"].map(|it| in_conda(format!("mpich5/lib/{it}.so.12"))).into())
            }
            Toolchain::OpenMpi4 => ("libmpi.so.40", open_mpi.map(|it| debian(&format!("{it}.so.40"))).into()),
            Toolchain::OpenMpi5 => {
                ("libmpi.so.40", open_mpi.map(|it| in_conda(format!("openmpi5/lib/{it}.so.40"))).into())
            }
        };
        let ours: BTreeMap<_, _> = symbols(&own_library(own)).into_iter().collect();
        // Open MPI declares more objects than its macros name.
        let header = preprocessed_header(toolchain);
        let used = header.lines().filter(|line| !line.contains("extern struct ompi_predefined"));
        let in_headers = used.flat_map(words).collect();
        let theirs = peers.iter().flat_map(|peer| symbols(peer.to_str().unwrap()));
        let public: Vec<_> = theirs.filter(|(name, _)| is_public(name, &in_headers)).collect();
        assert!(public.len() > 400, "{toolchain:?}");
        for (name, size) in public {
            let bytes = |size: &str| u64::from_str_radix(size, 16).unwrap_or(0);
            // The loader warns of an executable's copy that is shorter than the library's variable.
            let is_copied = ["mpi_fortran_", "ompi_", "___vtab", "___def_init"].iter().any(|part| name.contains(part))
                && !name.contains("_op_");
            if ours.get(&name).is_none_or(|own| is_copied && bytes(own) > bytes(&size)) {
                lacking.insert(name);
            }
        }
    }
    assert!(lacking.is_empty(), "{lacking:?}");
}

#[test]
fn open_mpi_objects_have_the_sizes_that_executables_copy() {
    let ours = symbols(&own_library("libmpi.so.40"));
    let theirs = symbols(succeed(Command::new("gcc").arg("-print-file-name=libmpi.so.40")).trim());
    let objects: Vec<_> = theirs
        .iter()
        .filter(|(name, _)| handles().iter().any(|handle| handle.open_mpi.is_some_and(|(symbol, _)| symbol == name)))
        .collect();
    assert!(objects.len() > 80);
    objects.into_iter().for_each(|object| assert!(ours.contains(object), "{object:?}"));
}

#[test]
fn a_binary_of_each_toolchain_runs_with_no_other_mpi_in_its_memory() {
    for toolchain in Toolchain::installed() {
        passes(&mut job(3, &[&toolchain.build("objects.c")]));
        let mappings = succeed(&mut job(1, &[&toolchain.build("endings.c"), "mappings"]));
        let foreign: Vec<_> =
            mappings.lines().filter(|line| line.contains("libmpi") && !line.contains(SCRATCH)).collect();
        assert!(mappings.contains("libtresse.so") && foreign.is_empty(), "{toolchain:?}: {foreign:?}");
    }
}

#[test]
fn fortran_runs_with_the_header_and_with_the_module() {
    for toolchain in ONE_OF_EACH_ABI {
        passes(&mut job(3, &[&toolchain.build_with("bindings.F90", &["-fallow-argument-mismatch"])]));
        passes(&mut job(3, &[&toolchain.build_with("bindings.F90", &["-DWITH_MODULE"])]));
    }
}

#[test]
fn a_cxx_program_finds_its_side_library() {
    for toolchain in ONE_OF_EACH_ABI {
        passes(&mut job(2, &[&toolchain.build_with("profiled.cpp", &["-Wl,--no-as-needed"])]));
    }
}

#[test]
fn a_program_with_the_cxx_classes_keeps_their_library() {
    for toolchain in [Toolchain::OpenMpi4, Toolchain::Mpich4] {
        passes(&mut job(3, &[&toolchain.build("classes.cpp")]));
        passes(&mut job(2, &[&toolchain.build_with("classes.cpp", &["-no-pie", "-fno-pie"])]));
        let [without, with] = ["profiled.cpp", "classes.cpp"]
            .map(|source| toolchain.build_with(source, &["-shared", "-fPIC", "-Wl,--no-as-needed"]));
        let script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); ctypes.CDLL(sys.argv[2]).main()";
        passes(&mut job(2, &["/usr/bin/python3", "-c", script, &without, &with]));
    }
    let Some(libraries) = conda("mpich5/lib") else { return };
    let program = Toolchain::Mpich5.build("classes.cpp");
    passes(job(3, &[&program]).env("LD_LIBRARY_PATH", libraries));
    let without = run(job(1, &[&program]).env_remove("LD_LIBRARY_PATH"));
    assert!(
        without.status == Some(127) && without.errors.contains("C++ classes need the C++ library"),
        "{}",
        without.errors
    );
}

#[test]
fn an_extension_that_is_not_built_raises_an_error_that_names_it() {
    let script = "import ctypes, sys; mpi = ctypes.CDLL('libmpi.so.12'); mpi.MPI_Init(None, None)
mpi.MPI_Comm_set_errhandler(0x44000000, int(sys.argv[1], 16)); print(mpi.MPIX_Waitall_enqueue(), mpi.MPIX_Request_is_complete(0x2c000000)); mpi.MPI_Finalize()";
    let [returned, fatal] =
        ["54000001", "54000000"].map(|handler| run(&mut job(1, &["/usr/bin/python3", "-c", script, handler])));
    returned.failed_with(0, &["MPIX_Waitall_enqueue is an extension"]);
    assert_eq!(returned.output, "44 1\n");
    assert!(
        fatal.status == Some(55) && fatal.errors.contains("MPIX_Waitall_enqueue"),
        "{:?} {}",
        fatal.status,
        fatal.errors
    );
}

#[test]
fn a_binary_runs_behind_a_script_that_closes_its_descriptors() {
    let program = Toolchain::OpenMpi4.build("objects.c");
    passes(&mut job(2, &["sh", "-c", "ls / >/dev/null && \"$0\"; true", &program]));
    passes(&mut job(
        2,
        &["/usr/bin/python3", "-c", "import subprocess, sys; subprocess.run(sys.argv[1], check=True)", &program],
    ));
}

#[test]
fn only_the_library_of_the_standard_abi_says_that_it_has_it() {
    let script = "import ctypes, sys; major, minor = ctypes.c_int(), ctypes.c_int()
ctypes.CDLL(sys.argv[1]).MPI_Abi_get_version(ctypes.byref(major), ctypes.byref(minor)); print(major.value, minor.value)";
    for (name, version) in [("libmpi.so.40", "-1 -1\n"), ("libmpi.so.12", "-1 -1\n"), ("libmpi_abi.so.1", "1 0\n")] {
        assert_eq!(succeed(&mut job(1, &["/usr/bin/python3", "-c", script, name])), version);
    }
}

#[test]
fn a_library_loaded_by_any_of_its_names_is_tresse() {
    let script = "import ctypes, sys; text = ctypes.create_string_buffer(8192)
ctypes.CDLL(sys.argv[1]).MPI_Get_library_version(text, ctypes.byref(ctypes.c_int())); print(text.value.decode())";
    let by_path = succeed(Command::new("gcc").arg("-print-file-name=libmpich.so"));
    for name in ["libmpi.so.40", "libmpi.so.12", "libmpi_abi.so.1", "libmpi.so", by_path.trim()] {
        assert!(succeed(&mut job(1, &["/usr/bin/python3", "-c", script, name])).starts_with("Tresse "), "{name}");
    }
}

#[test]
fn a_program_with_no_launcher_is_a_job_of_one_rank() {
    let program = Toolchain::Tresse.build("objects.c");
    passes(&mut Command::new(&program));
    run(Command::new(&program).env("OMPI_COMM_WORLD_SIZE", "4")).failed_with(16, &["another launcher started 4 ranks"]);
}

#[test]
fn a_wrapper_shows_its_command_under_either_name() {
    let place = directory();
    let link = place.path().join("mpicxx");
    std::os::unix::fs::symlink(TRESSE, &link).unwrap();
    let shown = succeed(
        Command::new(link)
            .args(["-show", "a b.cpp"])
            .env("TRESSE_CACHE_DIR", place.path())
            .env("TRESSE_CXX", "ccache g++"),
    );
    assert!(
        shown.starts_with("ccache g++ -I") && shown.contains(" 'a b.cpp' ") && shown.ends_with(" -lmpi_abi\n"),
        "{shown}"
    );
    assert!(!succeed(&mut tresse(&["cc", "-show", "-c", "a.c"])).contains("-lmpi_abi"));
    run(tresse(&["cc", "a.c"]).env("TRESSE_CC", "no-such-cc")).failed_with(127, &["no-such-cc", "TRESSE_CC"]);
}
