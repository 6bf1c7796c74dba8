//! Large packaged codes give on four ranks what they give on Debian's Open MPI. `scripts/test --ignored` installs them.

use crate::applications::{assert_close, on_open_mpi};
use crate::harness::*;
use std::{fs, path::Path, process::Command};

const INPUTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/science");

/// Compares the numbers of the lines that have `mark`.
fn agrees(words: &[&str], mark: &str, prepare: impl Fn(&Path)) {
    let results = |mut command: Command| -> Vec<f64> {
        let place = directory();
        prepare(place.path());
        let output = succeed(command.current_dir(&place).envs(variables()));
        let lines = output.lines().filter(|line| line.contains(mark));
        lines.flat_map(|line| line.split([' ', ',']).filter_map(|word| word.parse().ok())).collect()
    };
    assert_close(&results(job(4, words)), &results(on_open_mpi(4, words)), 1e-7);
}

fn variables() -> [(&'static str, &'static str); 2] {
    [("OMP_NUM_THREADS", "1"), ("WM_PROJECT_DIR", "/usr/share/openfoam")]
}

fn agrees_when_built(source: &str, flags: &str) {
    let (place, line) = (directory(), format!("mpicc.openmpi {INPUTS}/{source} -o program {flags}"));
    succeed(Command::new("sh").args(["-c", &line]).current_dir(&place));
    agrees(&[place.path().join("program").to_str().unwrap()], "result", |_| ());
}

#[test]
#[ignore = "long"]
fn hdf5() {
    agrees(&["/usr/bin/python3", &format!("{INPUTS}/columns.py")], "result", |_| ());
}

#[test]
#[ignore = "long"]
fn petsc() {
    agrees_when_built("poisson.c", "$(pkg-config --cflags --libs petsc)");
}

#[test]
#[ignore = "long"]
fn fftw() {
    agrees_when_built("transform.c", "-lfftw3_mpi -lfftw3");
}

#[test]
#[ignore = "long"]
fn quantum_espresso() {
    agrees(&["pw.x", "-npool", "2", "-in", &format!("{INPUTS}/silicon.in")], "!    total energy", |_| ());
}

#[test]
#[ignore = "long"]
fn nwchem() {
    agrees(&["nwchem.openmpi", &format!("{INPUTS}/water.nw")], "Total MP2 energy", |_| ());
}

#[test]
#[ignore = "long"]
fn openfoam() {
    agrees(&["icoFoam", "-parallel"], "Courant Number", |place| {
        let shell = |line: &str| succeed(isolated(&["sh", "-c", line]).current_dir(place).envs(variables()));
        shell("cp -r /usr/share/doc/openfoam-examples/examples/incompressible/icoFoam/cavity/cavity/. .");
        let parts = "FoamFile { version 2.0; format ascii; class dictionary; object decomposeParDict; }\n\
                     numberOfSubdomains 4; method simple; coeffs { n (2 2 1); }\n";
        fs::write(place.join("system/decomposeParDict"), parts).unwrap();
        shell("blockMesh && decomposePar");
    });
}

/// On more than two ranks, PT-Scotch calls MPI from threads that the program has not announced. Open MPI then hangs at times.
#[test]
#[ignore = "long"]
fn fenicsx() {
    let words = ["dolfinx-scaling-test", "--scaling_type", "strong", "--ndofs", "30000", "-ksp_rtol", "1e-10"];
    let norm = |mut command: Command| -> Vec<f64> {
        let output = succeed(command.envs(variables()));
        output.lines().filter_map(|line| line.split_once("Solution norm:")?.1.trim().parse().ok()).collect()
    };
    assert_close(&norm(job(8, &words)), &norm(on_open_mpi(2, &words)), 1e-5);
}

/// Its runtime is made of one-sided calls. Some of its tests kill an image, or want another number of them.
/// Its authors have turned `increment_my_neighbor` off for a possible error of logic, and it fails at random on any MPI.
#[test]
#[ignore = "long"]
fn opencoarrays_passes_the_tests_that_it_passes_on_open_mpi() {
    let files = succeed(Command::new("dpkg").args(["--listfiles", "libcoarrays-openmpi-dev"]));
    let is_sound_test = |file: &&str| file.contains("-tests/") && !file.ends_with("/increment_my_neighbor");
    let programs: Vec<&str> = files.lines().filter(is_sound_test).collect();
    let passes = |mut command: Command| command.output().unwrap().status.success();
    let failures: Vec<_> = programs.iter().filter(|program| !passes(job(4, &[program]))).collect();
    assert!(programs.len() - failures.len() >= 79, "{failures:?}");
    failures.iter().for_each(|program| assert!(!passes(on_open_mpi(4, &[program])), "{program}"));
}
