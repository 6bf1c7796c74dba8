//! The `tresse` crate's examples and checks as jobs, and `tresse.h`.

use crate::harness::*;
use crate::testbed::Testbed;
use std::{collections::BTreeMap, process::Command, sync::LazyLock};

/// An example or a test program of that crate.
pub fn program(name: &str) -> &'static str {
    static BUILT: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
        // As the tests' own command has it, so that nothing is built twice.
        let messages =
            succeed(Command::new(env!("CARGO")).args(["test", "--workspace", "--no-run", "--message-format", "json"]));
        let messages = messages.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        messages
            .filter_map(|it| Some((it["target"]["name"].as_str()?.into(), it["executable"].as_str()?.into())))
            .collect()
    });
    &BUILT[name]
}

#[test]
fn the_examples_run_alone_and_as_jobs() {
    assert!(succeed(&mut Command::new(program("stencil"))).starts_with("1000 cells hold 496509 of heat"));
    for rails in ["shm", "tcp"] {
        let output =
            |ranks, name| succeed(&mut isolated(&[TRESSE, "run", "--rails", rails, "-n", ranks, program(name)]));
        assert!(output("3", "stencil").starts_with("3000 cells"));
        assert_eq!(output("4", "workers"), "3 workers did 60 jobs\n");
        assert_eq!(output("3", "store"), "3 shards hold 300 keys\n");
        assert_eq!(output("2", "strategy") == "the strategy composed 0 packets\n", rails == "shm");
    }
}

#[test]
fn an_example_runs_under_another_launcher() {
    assert_eq!(succeed(&mut isolated(&["mpiexec.mpich", "-n", "3", program("workers")])), "2 workers did 60 jobs\n");
}

#[test]
fn the_crates_checks_hold_on_one_host_and_across_two() {
    let (testbed, words) = (Testbed::up("pair"), [program("alone"), "--test-threads", "1"]);
    for mut command in [job(3, &words), testbed.job("--hosts a,b -n 3", &words)] {
        assert_eq!(succeed(&mut command).matches("test result: ok").count(), 3);
    }
}

#[test]
fn a_tied_channel_keeps_to_its_rail() {
    let (testbed, words) = (Testbed::up("two-rails"), [program("alone"), "--ignored", "a_channel_tied_to_eth1"]);
    assert_eq!(succeed(&mut testbed.job("--hosts a,b", &words)).matches("1 passed").count(), 2);
    let [fast, slow] = ["eth0", "eth1"].map(|device| testbed.bytes_sent("a", device));
    assert!(slow > 4 << 20 && fast < slow / 10, "{fast} {slow}");
}

#[test]
fn a_c_library_of_any_abi_shares_the_programs_engine() {
    for toolchain in ONE_OF_EACH_ABI {
        let library = toolchain.build_with("../../../tresse/examples/solver.c", &["-shared", "-fPIC"]);
        assert_eq!(
            succeed(&mut job(3, &[program("coupled"), &library])),
            "the solver found 6 on this program's engine\n"
        );
    }
}

#[test]
fn c_has_channels_and_remote_calls() {
    [1, 3].into_iter().for_each(|ranks| passes(&mut job(ranks, &[&Toolchain::Tresse.build("extensions.c")])));
}
