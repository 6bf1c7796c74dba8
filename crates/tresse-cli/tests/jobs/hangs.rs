//! Hangs explain themselves, and jobs that are only slow are left alone.

use crate::harness::*;
use crate::testbed::Testbed;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

pub fn faults(toolchain: Toolchain) -> String {
    toolchain.build_with("faults.c", &["-g"])
}

/// As a report names the line that has this comment.
pub fn line_of(comment: &str) -> String {
    let index =
        include_str!("../programs/faults.c").lines().position(|line| line.contains(&format!("/* {comment} */")));
    format!("faults.c:{} (main)", index.unwrap() + 1)
}

#[track_caller]
fn explains(command: &mut Command, status: i32, words: &[&str]) {
    let ended = run(command);
    assert!(
        ended.status == Some(status) && words.iter().all(|word| ended.errors.contains(word)),
        "{words:?}\n{}",
        ended.errors
    );
}

#[test]
fn a_cycle_of_receives_is_shown_with_its_source_line_in_each_abi() {
    let line = format!(
        "rank 2: waiting in MPI_Recv at {}, for a message from rank 0 with tag 5 on MPI_COMM_WORLD",
        line_of("the cycle")
    );
    for toolchain in ONE_OF_EACH_ABI {
        explains(&mut job(3, &[&faults(toolchain), "cycle"]), 125, &[&line, "cycle: 0 -> 1 -> 2 -> 0"]);
    }
}

#[test]
fn a_stripped_program_is_not_given_the_name_of_another_function() {
    let program = Toolchain::Mpich4.build_with("faults.c", &["-s", "-Wl,--export-dynamic-symbol=_start"]);
    explains(&mut job(2, &[&program, "cycle"]), 125, &["waiting in MPI_Recv at faults.c-Mpich4"]);
}

#[test]
fn a_wrong_tag_a_skipped_collective_and_long_sends_each_get_their_cause() {
    let program = faults(Toolchain::Mpich4);
    explains(
        &mut job(2, &[&program, "tag"]),
        125,
        &["but holds a message from rank 0 with tag 7", "Is the tag wrong?"],
    );
    let skipped = "MPI_Barrier on MPI_COMM_WORLD was called by ranks 0, 2-3, but rank 1 called MPI_Finalize instead";
    explains(&mut job(4, &[&program, "skipped"]), 125, &[skipped]);
    explains(
        &mut job(2, &[&program, "send-cycle"]),
        125,
        &["for rank 1 to receive 1048576 bytes", "waits for its receive"],
    );
}

#[test]
fn a_deadlock_across_hosts_is_found_too() {
    let testbed = Testbed::up("pair");
    explains(
        &mut testbed.job("--hosts a,b -n 4", &[&faults(Toolchain::Mpich4), "send-cycle"]),
        125,
        &["0 -> 1 -> 2 -> 3 -> 0"],
    );
    testbed.expect_no_process();
}

#[test]
fn threads_that_will_send_are_waited_for() {
    passes(&mut job(2, &[&faults(Toolchain::Mpich4), "threaded"]));
}

#[test]
fn a_job_that_waits_for_input_shows_its_state_and_goes_on() {
    let mut launcher =
        job(3, &[&faults(Toolchain::Mpich4), "input"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let expected =
        format!("rank 0: running\n  ranks 1-2: waiting in MPI_Bcast at {}, for rank 0", line_of("the broadcast"));
    let shows_it = |_: &u32| {
        std::thread::sleep(std::time::Duration::from_millis(200));
        run(&mut tresse(&["status", &launcher.id().to_string()])).output.contains(&expected)
    };
    // Twelve sightings take longer than a deadlock does to be found.
    assert_eq!((0..300).filter(shows_it).take(12).count(), 12);
    launcher.stdin.take().unwrap().write_all(b"x").unwrap();
    assert_eq!(Ended::from(launcher.wait_with_output().unwrap()).output, "ok on Tresse\n");
    run(&mut tresse(&["status", "1"])).failed_with(1, &["process 1 is no `tresse run` of yours"]);
}

#[test]
fn a_time_limit_says_what_the_ranks_were_doing() {
    let words = ["--deadlock", "ignore", "--timeout", "4", &faults(Toolchain::Mpich4), "cycle"];
    explains(&mut job(2, &words), 124, &["time limit of 4 s", "rank 1: waiting in MPI_Recv"]);
}

#[test]
fn a_deadlock_can_be_kept_for_a_debugger() {
    let mut launcher =
        job(2, &["--deadlock", "keep", &faults(Toolchain::Mpich4), "cycle"]).stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(launcher.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap)
        .find(|line| line.contains("debugger"));
    let process = line.unwrap().rsplit(' ').next().unwrap().to_owned();
    assert!(std::fs::read_to_string(format!("/proc/{process}/cmdline")).unwrap().contains("cycle"));
    launcher.kill().and_then(|()| launcher.wait()).unwrap();
}
