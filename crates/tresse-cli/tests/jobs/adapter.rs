//! Binaries of each ABI on other MPIs.

use crate::harness::*;
use std::{fs, process::Command};

/// Each target as `--on` names it, and how its library's version begins.
fn targets() -> Vec<(String, &'static str)> {
    let from_conda =
        [("openmpi5", "Open M"), ("mpich5", "MPICH "), ("intel", "Intel("), ("mpich5/lib/libmpi_abi.so.1", "MPICH ")];
    let from_conda =
        from_conda.into_iter().filter_map(|(path, words)| Some((conda(path)?.display().to_string(), words)));
    [("openmpi".to_owned(), "Open M"), ("mpich".to_owned(), "MPICH ")].into_iter().chain(from_conda).collect()
}

#[track_caller]
fn passes_on((target, words): &(String, &str), ranks: usize, program: &[&str]) {
    let place = directory();
    let output = succeed(adapted(target, ranks, program).current_dir(&place));
    assert!(output.contains(&format!("ok on {words}")), "{program:?} on {target}: {output}");
}

#[test]
fn each_abi_runs_on_each_target() {
    for target in targets() {
        for (toolchain, source) in ONE_OF_EACH_ABI.into_iter().flat_map(|it| [(it, "adapted.c"), (it, "direct.c")]) {
            passes_on(&target, 2, &[&toolchain.build(source)]);
        }
    }
}

#[test]
fn fortran_and_a_profiler_run_on_another_family() {
    for (toolchain, target) in [Toolchain::Mpich4, Toolchain::OpenMpi4].into_iter().zip(targets()) {
        passes_on(&target, 2, &[&toolchain.build_with("bindings.F90", &["-DWITH_MODULE"])]);
        passes_on(&target, 2, &[&toolchain.build_with("modern.F90", &["-DWITHOUT_DATAREP"])]);
        passes_on(&target, 2, &[&toolchain.build_with("profiled.cpp", &["-Wl,--no-as-needed"])]);
    }
}

#[test]
fn a_plug_in_that_calls_mpi_as_it_is_loaded_reaches_its_own() {
    let (program, place) = (Toolchain::Mpich4.build("adapted.c"), directory());
    let output = succeed(adapted("openmpi", 2, &[&program]).env("OMPI_MCA_io", "romio321").current_dir(&place));
    assert!(output.contains("ok on Open M"), "{output}");
}

#[test]
#[ignore = "long"]
fn the_full_matrix_passes() {
    let passes_all = |toolchain: Toolchain, flags: &[&str], target: &(String, &str)| {
        for source in ["adapted.c", "direct.c", "point_to_point.c", "collectives.c", "objects.c", "threads.c"] {
            passes_on(target, 2, &[&toolchain.build_with(source, flags)]);
        }
        // The module of Open MPI 5 needs a later gfortran.
        for form in
            &["-fallow-argument-mismatch", "-DWITH_MODULE"][..if toolchain == Toolchain::OpenMpi5 { 1 } else { 2 }]
        {
            passes_on(target, 2, &[&toolchain.build_with("bindings.F90", &[flags, &[form]].concat())]);
        }
    };
    for target in targets() {
        ONE_OF_EACH_ABI.into_iter().for_each(|toolchain| passes_all(toolchain, &[], &target));
    }
    // Each is made to import something that the other version lacks, and so is translated.
    if let [fourth, _, fifth, ..] = &targets()[..] {
        passes_all(Toolchain::OpenMpi5, &["-Wl,-u,MPI_Isendrecv"], fourth);
        passes_all(Toolchain::OpenMpi4, &["-Wl,-u,MPIX_Barrier_init"], fifth);
    }
}

#[test]
fn the_target_does_the_work_and_the_original_is_not_loaded() {
    for (toolchain, target, present, absent) in [
        (Toolchain::Mpich4, "openmpi", "libopen-pal", "libmpich"),
        (Toolchain::OpenMpi4, "mpich", "libmpich.so", "libopen-pal"),
    ] {
        let mappings = succeed(&mut adapted(target, 1, &[&toolchain.build("endings.c"), "mappings"]));
        assert!(
            mappings.contains(present) && !mappings.contains(absent) && !mappings.contains("libtresse.so"),
            "{mappings}"
        );
    }
}

#[test]
fn a_program_with_the_cxx_classes_runs_on_the_other_family_but_not_on_open_mpi_5() {
    passes_on(&("mpich".into(), "MPICH"), 2, &[&Toolchain::OpenMpi4.build("classes.cpp")]);
    passes_on(&("openmpi".into(), "Open"), 2, &[&Toolchain::Mpich4.build("classes.cpp")]);
    let Some(fifth) = conda("openmpi5") else { return };
    let refused = run(&mut adapted(fifth.to_str().unwrap(), 1, &[&Toolchain::OpenMpi4.build("classes.cpp")]));
    assert!(refused.status != Some(0) && refused.errors.contains("an Open MPI that lacks them"), "{}", refused.errors);
}

#[test]
fn a_sites_launcher_starts_it_through_exec() {
    let words =
        ["mpiexec.mpich", "-n", "2", TRESSE, "exec", "--on", "mpich", &Toolchain::OpenMpi4.build("profiled.cpp")];
    assert_eq!(succeed(&mut isolated(&words)).trim(), "ok on MPICH");
}

#[test]
fn a_flag_reaches_the_targets_launcher_or_is_said_to_be_ignored() {
    let place = directory();
    fs::write(place.path().join("input"), "word\n").unwrap();
    let reading = |target: &str, flags: &[&str]| {
        let script = "[ \"$OMPI_COMM_WORLD_RANK$PMI_RANK\" != $0 ] || cat";
        let reader = if flags[1] == "1" { "1" } else { "0" };
        let mut command = adapted(target, 2, &[flags, &["sh", "-c", script, reader]].concat());
        run(command.stdin(fs::File::open(place.path().join("input")).unwrap()))
    };
    assert_eq!(reading("openmpi", &["--stdin", "1"]).output, "word\n");
    assert_eq!(reading("mpich", &["--stdin", "0"]).output, "word\n");
    assert_eq!(reading("mpich", &["--stdin", "none"]).output, "");
    run(&mut adapted("mpich", 2, &["--report-bindings", "--stdin", "1", "true"]))
        .failed_with(0, &["ignoring", "--report-bindings, --stdin"]);
}

#[test]
fn large_counts_are_emulated_and_what_the_target_lacks_is_named() {
    let ended = run(&mut adapted("openmpi", 1, &[&Toolchain::Tresse.build("lacking.c")]));
    assert_eq!(ended.output.trim(), "ok on Open M", "{}", ended.errors);
}

#[test]
fn a_binary_of_one_open_mpi_runs_on_another_that_lacks_some_of_its_needs() {
    let Some(fifth) = conda("openmpi5") else { return };
    let program = Toolchain::OpenMpi5.build_with("lacking.c", &["-DPLAIN_COUNTS"]);
    let module = Toolchain::OpenMpi5.build_with("lacking.c", &["-DPLAIN_COUNTS", "-shared", "-fPIC"]);
    let loading = ["/usr/bin/python3", "-c", "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).main())", &module];
    for words in [&[program.as_str()][..], &["sh", "-c", "\"$0\"; exit", &program], &loading] {
        passes_on(&targets()[0], 2, words);
    }
    // With this flag it names the library of the C++ classes, which version 5 has not.
    let profiled = Toolchain::OpenMpi4.build_with("profiled.cpp", &["-Wl,--no-as-needed"]);
    passes_on(&(fifth.display().to_string(), "Open M"), 2, &[&profiled]);

    let plain = Toolchain::OpenMpi5.build("endings.c");
    let mappings = succeed(&mut adapted("openmpi", 1, &[&plain, "mappings"]));
    assert!(mappings.contains("libopen-pal.so.40") && !mappings.contains("libtresse_back"), "{mappings}");
}

#[test]
fn what_cannot_be_adapted_gets_one_line_before_anything_starts() {
    let (place, program) = (directory(), Toolchain::Mpich4.build("endings.c"));
    let refused = |bytes: &[u8], words: &str| {
        let path = place.path().join(words.replace(' ', "-"));
        fs::copy(&program, &path).and_then(|_| fs::write(&path, bytes)).unwrap();
        run(&mut tresse(&["run", "--on", "mpich", "-n", "2", path.to_str().unwrap()]))
            .failed_with(2, &[&format!(" {words}")]);
    };
    let mut bytes = fs::read(&program).unwrap();
    refused(&bytes[..bytes.len() / 3], "is damaged");
    bytes[18] = 21;
    refused(&bytes, "another architecture");
    let source = place.path().join("static.c");
    fs::write(&source, "int PMPI_Init(void) { return 0; }\nint main(void) { return PMPI_Init(); }\n").unwrap();
    succeed(Command::new("gcc").arg(&source).current_dir(&place));
    refused(&fs::read(place.path().join("a.out")).unwrap(), "linked in statically");
    run(&mut tresse(&["run", "--on", "lam", &program])).failed_with(2, &["\"lam\"", "prefix"]);
    run(&mut tresse(&["run", "--on", "/etc", &program])).failed_with(2, &["no MPI library"]);
}

#[test]
fn inspect_follows_libraries_and_compares_with_each_mpi() {
    let report = succeed(&mut tresse(&["inspect", "lmp"]));
    assert!(
        report.contains("Open MPI's ABI (libmpi.so.40, through") && report.contains("libmpich.so.12): has them all"),
        "{report}"
    );
    let report = succeed(&mut tresse(&["inspect", &Toolchain::Tresse.build("lacking.c")]));
    assert!(
        report.contains("the standard MPI ABI") && report.contains("libmpi.so.40): lacks MPI_Isendrecv\n"),
        "{report}"
    );
}
