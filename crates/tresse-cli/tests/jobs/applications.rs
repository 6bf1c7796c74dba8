//! Packaged programs, unmodified. Each test runs at a few sizes, and at all of 1, 2, 4 and 7 ranks with `--ignored`.

use crate::harness::*;
use std::path::Path;
use std::{fs, process::Command};

/// Starts a job of some ranks.
pub type Launch<'a> = &'a dyn Fn(usize, &[&str]) -> Command;

pub fn on_open_mpi(ranks: usize, words: &[&str]) -> Command {
    isolated(
        &[
            &[
                "mpirun.openmpi",
                "--allow-run-as-root",
                "--oversubscribe",
                "--bind-to",
                "none",
                "-n",
                &ranks.to_string(),
            ],
            words,
        ]
        .concat(),
    )
}

/// The processes of a grid, as near to a square as can be.
fn grid(ranks: usize) -> (usize, usize) {
    let rows = (1..=ranks.isqrt()).rfind(|rows| ranks.is_multiple_of(*rows)).unwrap();
    (rows, ranks / rows)
}

#[track_caller]
pub fn assert_close(ours: &[f64], theirs: &[f64], tolerance: f64) {
    let close = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * b.abs().max(1.0);
    assert!(
        !ours.is_empty() && ours.len() == theirs.len() && ours.iter().zip(theirs).all(close),
        "{ours:?}\n{theirs:?}"
    );
}

fn numbers(line: &str) -> Option<Vec<f64>> {
    line.split_whitespace().map(|word| word.parse().ok()).collect()
}

pub fn hpcc(job: Launch, ranks: usize) {
    let (place, (rows, columns)) = (directory(), grid(ranks));
    let values = format!(
        "\n\nHPL.out\n8\n1\n500\n1\n80\n0\n1\n{rows}\n{columns}\n16.0\n1\n2\n1\n4\n1\n2\n1\n1\n1\n1\n1\n1\n2\n64\n0\n0\n1\n8\n\n0\n1200\n0\n40\n"
    );
    fs::write(place.path().join("hpccinf.txt"), values).unwrap();
    succeed(job(ranks, &["hpcc"]).current_dir(&place));
    let report = fs::read_to_string(place.path().join("hpccoutf.txt")).unwrap();
    assert!(
        report.contains("Success=1")
            && report.contains(&format!("CommWorldProcs={ranks}"))
            && !report.contains("FAILED"),
        "{report}"
    );
}

pub fn lammps(job: Launch, ranks: usize) {
    let words = ["lmp", "-log", "none", "-in", "/usr/share/lammps/examples/melt/in.melt"];
    let table = |output: String| -> Vec<f64> { output.lines().filter_map(numbers).flatten().collect() };
    assert_close(&table(succeed(&mut job(ranks, &words))), &table(succeed(&mut on_open_mpi(ranks, &words))), 1e-6);
}

fn gromacs(job: Launch, ranks: usize) {
    let place = directory();
    let tool = |words: &str| succeed(job(1, &["gmx_mpi"]).args(words.split(' ')).current_dir(&place));
    let topology =
        "#include \"oplsaa.ff/forcefield.itp\"\n#include \"oplsaa.ff/spc.itp\"\n[ system ]\nwater\n[ molecules ]\n";
    fs::write(place.path().join("topol.top"), topology).unwrap();
    fs::write(
        place.path().join("grompp.mdp"),
        "nsteps = 20\nnstenergy = 10\nnstcalcenergy = 10\ncoulombtype = PME\nrcoulomb = 0.8\nrvdw = 0.8\n",
    )
    .unwrap();
    tool("solvate -cs spc216.gro -box 8 2.4 2.4 -o conf.gro -p topol.top");
    tool("grompp -maxwarn 2");
    let energies = |mut command: Command, name: &str| -> Vec<f64> {
        succeed(
            command
                .args([
                    "gmx_mpi",
                    "mdrun",
                    "-ntomp",
                    "1",
                    "-dlb",
                    "no",
                    "-notunepme",
                    "-s",
                    "topol.tpr",
                    "-deffnm",
                    name,
                ])
                .current_dir(&place),
        );
        let log = fs::read_to_string(place.path().join(format!("{name}.log"))).unwrap();
        let rows = log.split("Energies (kJ/mol)").skip(1).filter_map(|table| numbers(table.lines().nth(2)?));
        rows.flatten().collect()
    };
    assert_close(&energies(job(ranks, &[]), "ours"), &energies(on_open_mpi(ranks, &[]), "theirs"), 1e-3);
}

fn netpipe(job: Launch, _: usize) {
    for program in ["NPopenmpi", "NPmpich2"] {
        let place = directory();
        let ended = run(job(2, &[program, "-i", "-n", "20", "-u", "4194304"]).current_dir(&place));
        let report = ended.output + &ended.errors;
        assert!(
            ended.status == Some(0)
                && report.matches("Integrity check passed").count() > 30
                && !report.contains("failed"),
            "{report}"
        );
    }
}

fn scalapack(job: Launch, ranks: usize) {
    let library = succeed(Command::new("gcc").arg("-print-file-name=scalapack"));
    for flavour in ["mpich", "openmpi"] {
        let (place, tests) = (directory(), Path::new(library.trim()).join(format!("{flavour}-tests")));
        for (program, input) in [("xdlu", "LU.dat"), ("xzllt", "LLT.dat"), ("xsqr", "QR.dat")] {
            fs::copy(tests.join(input), place.path().join(input)).unwrap();
            let report = succeed(job(ranks, &[tests.join(program).to_str().unwrap()]).current_dir(&place));
            let counts = |words: &str| -> Vec<f64> {
                report.lines().filter_map(|line| line.split_once(words)?.0.trim().parse().ok()).collect()
            };
            let (passed, failed) = (counts("tests completed and passed"), counts("tests completed and failed"));
            assert!(passed.iter().sum::<f64>() > 0.0 && failed.iter().all(|count| *count == 0.0), "{report}");
        }
    }
}

fn mpi4py(job: Launch, ranks: usize) {
    let words = ["/usr/bin/python3", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/exchange.py")];
    let (ours, theirs) = (succeed(&mut job(ranks, &words)), succeed(&mut on_open_mpi(ranks, &words)));
    let ((our_name, ours), (their_name, theirs)) = (ours.split_once('\n').unwrap(), theirs.split_once('\n').unwrap());
    assert_ne!(our_name, their_name);
    assert_eq!(ours, theirs);
}

pub fn intel_benchmarks(job: Launch, ranks: usize) {
    for (name, least) in [("IMB-MPI1", 15), ("IMB-NBC", 12)] {
        let Some(program) = conda(&format!("intel/bin/{name}")) else { return };
        let report = succeed(&mut job(
            ranks,
            &[program.to_str().unwrap(), "-npmin", &ranks.to_string(), "-msglog", "0:19", "-iter", "3"],
        ));
        assert!(
            report.matches("# Benchmarking").count() >= least && report.contains("All processes entering MPI_Finalize"),
            "{report}"
        );
    }
}

/// Each application, the sizes of its quick test, and the MPI that the adapter puts it on.
macro_rules! applications {
    ($($name:ident at $quick:expr, on $target:literal;)*) => {$(
        mod $name {
            use crate::harness::{adapted, job};

            #[test]
            fn gives_its_own_results() {
                $quick.into_iter().for_each(|ranks| super::$name(&job, ranks));
            }

            #[test]
            #[ignore = "long"]
            fn gives_its_own_results_at_every_size() {
                [1, 2, 4, 7].into_iter().for_each(|ranks| super::$name(&job, ranks));
            }

            #[test]
            #[ignore = "long"]
            fn gives_its_own_results_on_another_mpi() {
                super::$name(&|ranks, words| adapted($target, ranks, words), 2);
            }
        }
    )*};
}

applications! {
    hpcc at [4], on "mpich";
    lammps at [2, 7], on "mpich";
    gromacs at [4], on "mpich";
    netpipe at [2], on "openmpi";
    scalapack at [4], on "openmpi";
    mpi4py at [1, 4], on "mpich";
    intel_benchmarks at [2], on "openmpi";
}
