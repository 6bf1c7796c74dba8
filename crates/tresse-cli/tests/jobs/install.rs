//! Each way to install, and the build systems that must then find Tresse.

use crate::harness::*;
use crate::testbed::Testbed;
use std::path::Path;
use std::{fs, process::Command};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/project");

/// A line for a shell in `place`, with `bin` first on the path. `$1` is the project, and `$2` a binary for Open MPI.
fn shell(place: &Path, bin: &str, line: &str) -> String {
    let mut command = Command::new("bash");
    command.args(["-ec", line, ROOT, PROJECT, &Toolchain::OpenMpi4.build("point_to_point.c")]).current_dir(place);
    command.env("PATH", format!("{}:{}", place.join(bin).display(), std::env::var("PATH").unwrap()));
    succeed(command.env("TRESSE_CACHE_DIR", place.join("cache")).env("TRESSE", TRESSE))
}

#[track_caller]
fn runs_and_compiles(place: &Path, bin: &str) {
    let output =
        shell(place, bin, "tresse run -n 2 \"$2\"; tresse cc \"$1/hello.c\" -o hello; tresse run -n 2 ./hello");
    assert_eq!(output, "ok on Tresse\nTresse\nTresse\n");
}

#[test]
fn a_prefix_that_has_moved_serves_cmake_meson_autoconf_and_pkg_config() {
    let place = directory();
    shell(place.path(), "", "$TRESSE install first; $TRESSE install first; mv first moved");
    runs_and_compiles(place.path(), "moved/bin");
    for build in [
        "cmake -S \"$1\" -B built; make -C built",
        "MPICC=mpicc MPICXX=mpicxx MPIFC=mpifort meson setup built \"$1\"; ninja -C built",
        "cp -r \"$1\" built; cd built; autoreconf -i; ./configure; make",
        "export PKG_CONFIG_PATH=moved/lib/pkgconfig; mkdir built; flags=$(pkg-config --cflags --libs mpi-fort); \
         gfortran -w \"$1/hello.f90\" $flags -o built/hello_f; flags=$(pkg-config --cflags --libs tresse); \
         cc \"$1/hello.c\" $flags -o built/hello_c; c++ \"$1/hello.cpp\" $flags -o built/hello_cxx",
    ] {
        let line = format!(
            "rm -rf built; ({build}) >&2; for program in built/hello_{{c,cxx,f}}; do $program; done; mpiexec -n 1 $program"
        );
        assert_eq!(shell(place.path(), "moved/bin", &line), "Tresse\n".repeat(4), "{build}");
    }
    assert!(!place.path().join("cache").exists());
}

#[test]
fn the_modulefile_the_manual_and_the_completion_work_and_another_mpi_is_not_replaced() {
    let place = directory();
    let line = "$TRESSE install prefix >&2; source /usr/share/modules/init/bash; module use prefix/share/modulefiles; \
                module load tresse; command -v mpicc; man mpiexec | grep -c TRESSE_RAILS; \
                source prefix/share/bash-completion/completions/tresse; COMP_WORDS=(tresse pre) COMP_CWORD=1; _tresse; echo $COMPREPLY";
    assert_eq!(shell(place.path(), "", line), format!("{}/prefix/bin/mpicc\n1\npredict\n", place.path().display()));
    fs::remove_file(place.path().join("prefix/lib/tresse/release")).unwrap();
    run(tresse(&["install", "prefix"]).current_dir(&place)).failed_with(2, &["is not Tresse's", "--force"]);
}

#[test]
fn a_host_with_no_tresse_gets_it_from_the_launcher() {
    let (testbed, place, program) = (Testbed::up("pair"), directory(), Toolchain::OpenMpi4.build("point_to_point.c"));
    let home = place.path().display();
    // Only a's own /dev/shm has the command.
    let line = format!(
        "cp {TRESSE} /dev/shm; unset TRESSE_CACHE_DIR XDG_CACHE_HOME; export HOME={home} TRESSE_RSH={}; \
         /dev/shm/tresse run --hosts a,b {program} && /dev/shm/tresse doctor --hosts a,b | tail -1",
        crate::testbed::RSH
    );
    assert_eq!(testbed.shell("a", &line), "ok on Tresse\nNothing is wrong.\n");
}

#[test]
#[ignore = "long"]
fn cargo_pip_and_a_new_crate_need_no_checkout_afterwards() {
    let place = tempfile::tempdir().unwrap();
    let build = "export CARGO_TARGET_DIR=$PWD/target; git clone -q \"$0\" checkout; \
                 cargo install --locked --git file://$PWD/checkout tresse-cli --root cargo; \
                 /usr/bin/python3 -m venv python; python/bin/pip wheel ./checkout; \
                 cargo new --vcs none user; cp checkout/crates/tresse/examples/workers.rs user/src/main.rs; \
                 (cd user; cargo add tresse --git file://$PWD/../checkout; cargo build); mv target/debug/user workers; \
                 rm -rf checkout target; python/bin/pip install tresse-*.whl; python/bin/pip install --only-binary :all: mpi4py";
    shell(place.path(), "", build);
    ["cargo/bin", "python/bin"].into_iter().for_each(|bin| runs_and_compiles(place.path(), bin));
    assert_eq!(shell(place.path(), "cargo/bin", "tresse run -n 3 ./workers"), "2 workers did 60 jobs\n");
    let ask = "python -c 'from mpi4py import MPI; print(MPI.Get_library_version()[:6], MPI.COMM_WORLD.allreduce(1))'";
    assert_eq!(
        shell(place.path(), "python/bin", &format!("{ask}; mpiexec -n 2 {ask}")),
        "Tresse 1\nTresse 2\nTresse 2\n"
    );
}
