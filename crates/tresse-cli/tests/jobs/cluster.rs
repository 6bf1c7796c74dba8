//! The launcher across hosts.

use crate::harness::*;
use crate::testbed::{Soak, Testbed};
use std::fs;

#[test]
fn the_directory_environment_arguments_and_input_arrive_intact() {
    let (testbed, place) = (Testbed::up("pair"), directory());
    let (inner, text) = (place.path().join("it's a \"place\""), "a 'b' \"c\" $HOME `d`;\n\\e");
    fs::create_dir(&inner).unwrap();
    fs::write(inner.join("input"), "line\n".repeat(100_000)).unwrap();
    let line = r#"printf '%s|' "$(hostname)" "${PWD##*/}" "$WORDS" "$1" "$2" "$(wc -l)""#;
    let mut job = testbed.job("--hosts b", &["sh", "-c", line, "sh", text, ""]);
    let output =
        succeed(job.current_dir(&inner).env("WORDS", text).stdin(fs::File::open(inner.join("input")).unwrap()));
    assert_eq!(output, format!("b|it's a \"place\"|{text}|{text}||100000|"));
}

#[test]
fn hosts_are_given_in_each_familys_spelling() {
    let (testbed, place) = (Testbed::up("pair"), directory());
    for (name, text) in [
        ("openmpi", "\u{feff}b slots=2\r\n\r\na # here\r\n"),
        ("mpich", "b:2\na\n"),
        ("pbs", "b\nb\na\n"),
        ("bad", "a\nb slots=x\n"),
    ] {
        fs::write(place.path().join(name), text).unwrap();
    }
    let places =
        |flags: &str| run(testbed.job(flags, &["sh", "-c", "echo $TRESSE_RANK$(hostname)"]).current_dir(&place));
    for flags in [
        "--hostfile openmpi",
        "-f mpich",
        "-machinefile pbs",
        "-H b,b,a",
        "-host b:2,a",
        "--hosts b,a -n 3",
        "-hosts b,a -ppn 2 -n 3",
    ] {
        assert_eq!(sorted_lines(&places(flags).output), ["0b", "1b", "2a"], "{flags}");
    }
    places("-f bad").failed_with(2, &["bad", "line 2", "\"x\""]);
    places("--hosts a,b --strategy quick").failed_with(2, &["\"quick\" is not a strategy", "fifo"]);
    places("--hosts a,b --ports many").failed_with(2, &["--ports", "range"]);
}

#[test]
fn a_batch_systems_hosts_are_the_default() {
    let (testbed, place) = (Testbed::up("pair"), directory());
    fs::write(place.path().join("pbs"), "b\nb\na\n").unwrap();
    fs::write(place.path().join("grid"), "b 1 long@b UNDEFINED\nb 1 short@b 0,1\na 1 long@a <NULL>\n").unwrap();
    let places = |flags, variable, value| {
        let mut job = testbed.job(flags, &["sh", "-c", "echo $TRESSE_RANK$(hostname)${TMPDIR:+, with its directory}"]);
        run(job.current_dir(&place).env(variable, value).env("TMPDIR", place.path()))
    };
    assert_eq!(places("", "PBS_NODEFILE", "pbs").output.matches("b, with its directory").count(), 2);
    for (variable, value) in [("PE_HOSTFILE", "grid"), ("LSB_MCPU_HOSTS", "b 2 a 1 ")] {
        assert_eq!(sorted_lines(&places("", variable, value).output), ["0b", "1b", "2a, with its directory"]);
        assert_eq!(places("--hosts localhost", variable, value).output, "0a, with its directory\n");
    }
    places("", "PE_HOSTFILE", "pbs").failed_with(2, &["Grid Engine", "line 1", "slots", "--hosts"]);
    places("", "LSB_MCPU_HOSTS", "b 2 a").failed_with(2, &["LSF", "\"a\"", "slots", "--hosts"]);
}

#[test]
fn much_output_arrives_in_whole_lines() {
    let output = succeed(
        &mut Testbed::up("pair")
            .job("--hosts a,b -n 4", &["sh", "-c", "yes \"rank $TRESSE_RANK says a line\" | head -n 200000"]),
    );
    assert!(output.lines().count() == 800_000 && output.lines().all(|line| line.len() == 18));
}

/// Both ranks dial at once, and on a crowded machine the second connection often arrives that late.
#[test]
fn a_connection_that_arrives_after_finalize_is_harmless() {
    let (testbed, program) = (Testbed::up("pair"), Toolchain::Mpich4.build("endings.c"));
    std::thread::scope(|scope| {
        for _ in 0..6 {
            let jobs = [(); 5].map(|()| testbed.job("--hosts a,b", &[&program, "late"]));
            scope.spawn(|| jobs.map(|mut job| run(&mut job).failed_with(5, &["rank 1 on b exited"])));
        }
    });
}

#[test]
fn a_failure_on_one_host_ends_the_job_on_all() {
    let (testbed, program) = (Testbed::up("pair"), Toolchain::Mpich4.build("endings.c"));
    let ending = |mode| run(&mut testbed.job("--hosts a,b", &[&program, mode]));
    ending("crash").failed_with(139, &["rank 1 on b", "signal 11"]);
    ending("abort").failed_with(42, &["rank 1 on b", "MPI_Abort"]);
    ending("absent").failed_with(1, &["rank 1 on b", "without calling MPI_Init"]);
    ending("late").failed_with(5, &["rank 1 on b"]);
    run(&mut testbed.job("--hosts a,b --timeout 1", &["sleep", "1000"])).failed_with(124, &["time limit"]);
    run(&mut testbed.job("--hosts b", &["./missing"])).failed_with(127, &["on b", "no such program"]);
    run(&mut testbed.job("--hosts a,b,nowhere", &["true"]))
        .failed_with(1, &["nowhere", "testbed-rsh from a", "no host named"]);
    run(&mut testbed.job("--hosts a,b --rsh /missing", &["true"])).failed_with(1, &["host b", "No such file"]);
    let mute = testbed.job("--hosts a,b --network-timeout 1", &["--rsh", "sh -c 'exec sleep 1000'", "true"]);
    run(&mut { mute }).failed_with(1, &["host b", "no answer in 1 s"]);
    testbed.expect_no_process();
}

#[test]
fn signals_reach_other_hosts_and_nothing_outlives_the_launcher() {
    let testbed = Testbed::up("pair");
    for (signal, status) in [("TERM", Some(143)), ("KILL", None)] {
        let soak = Soak::start(|words| testbed.job("--hosts a,b -n 3", words));
        testbed.shell("a", &format!("kill -{signal} $(pgrep -f '^{TRESSE} run')"));
        assert_eq!(soak.end().status.filter(|status| *status != 137), status);
        testbed.expect_no_process();
    }
}

#[test]
fn a_host_that_dies_ends_the_job() {
    let testbed = Testbed::up("pair");
    let soak = Soak::start(|words| testbed.job("--hosts a,b", words));
    testbed.shell("a", "kill -KILL $(ip netns pids testbed-b)");
    soak.end().failed_with(1, &["b"]);
    testbed.expect_no_process();
}
