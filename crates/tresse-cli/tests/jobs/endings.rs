//! How jobs end when something goes wrong. The other ranks wait for ever, so each test hangs if the job is not ended.

use crate::harness::*;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::Duration;

fn ending(mode: &str) -> Ended {
    run(&mut job(3, &[&Toolchain::Mpich4.build("endings.c"), mode]))
}

#[test]
fn a_failing_rank_ends_the_job_with_one_line_and_its_status() {
    ending("crash").failed_with(139, &["rank 1", "signal 11"]);
    ending("abort").failed_with(42, &["rank 1", "MPI_Abort", "42"]);
    ending("exit").failed_with(7, &["rank 1", "status 7"]);
    ending("leave").failed_with(1, &["rank 1", "without calling MPI_Finalize"]);
    ending("absent").failed_with(1, &["rank 1", "without calling MPI_Init"]);
    ending("bad-rank").failed_with(6, &["MPI_Send", "dest is 99", "MPI_ERR_RANK"]);
    ending("early").failed_with(16, &["MPI_Barrier", "before MPI_Init"]);
}

#[test]
fn output_before_a_crash_is_not_lost() {
    assert_eq!(ending("crash").output, "last words\n");
}

#[test]
fn a_status_after_finalize_lets_the_others_finish() {
    let ended = ending("late");
    ended.failed_with(5, &["rank 1"]);
    assert_eq!(ended.output, "finished\n");
}

#[test]
fn a_crash_is_noticed_behind_a_script_that_goes_on() {
    let program = Toolchain::Mpich4.build("endings.c");
    run(&mut job(2, &["sh", "-c", "exec 2>/dev/null; \"$0\" crash; sleep 1000", &program])).failed_with(1, &["rank 1"]);
}

#[test]
fn a_time_limit_ends_ranks_that_ignore_signals() {
    run(&mut job(2, &["--timeout", "0.3", "sh", "-c", "trap '' TERM; sleep 1000"])).failed_with(124, &["time limit"]);
}

/// Starts a job whose ranks each print a line when they are ready, and returns those lines.
fn started(ranks: usize, words: &[&str]) -> (Child, Vec<String>) {
    let mut launcher = job(ranks, words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(launcher.stdout.as_mut().unwrap()).lines().take(ranks).map(Result::unwrap).collect();
    (launcher, lines)
}

#[test]
fn signals_reach_every_rank() {
    for (signal, name) in [(Signal::USR1, "USR1"), (Signal::TERM, "TERM"), (Signal::INT, "INT")] {
        let line =
            format!("exec 2>/dev/null; trap 'echo got it; exit' {name}; echo ready; while :; do sleep 0.05; done");
        let (launcher, _) = started(2, &["sh", "-c", &line.replace("exit", "exit 0")]);
        kill_process(Pid::from_child(&launcher), signal).unwrap();
        assert_eq!(Ended::from(launcher.wait_with_output().unwrap()).output, "got it\ngot it\n");
    }
}

#[test]
fn killing_the_launcher_leaves_no_process() {
    let program = Toolchain::Mpich4.build("endings.c");
    for line in ["exec \"$0\" hang", "\"$0\" hang; true", "setsid \"$0\" hang; true", "sleep 1000 & echo $!; wait"] {
        let (mut launcher, processes) = started(3, &["sh", "-c", line, &program]);
        launcher.kill().unwrap();
        launcher.wait().unwrap();
        for process in processes {
            let is_gone = || {
                std::fs::read_to_string(format!("/proc/{process}/stat")).map_or(true, |status| status.contains(") Z"))
            };
            assert!((0..1000).any(|_| is_gone() || (std::thread::sleep(Duration::from_millis(10)), false).1), "{line}");
        }
    }
}
