//! A random program against its model, while ranks are paused and links are cut; and what a job does when it runs out.
//! `ABUSE_SECONDS` and `ABUSE_SEED` set the length and the seed of the random runs.

use crate::harness::*;
use crate::testbed::Testbed;
use std::process::{Command, Stdio};
use std::time::Duration;

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

/// Runs it with one thread and with three, and calls `meanwhile` with a count for as long as it runs.
fn survives(launch: impl Fn(&[&str]) -> Command, meanwhile: impl Fn(usize)) {
    let (program, seconds) = (Toolchain::Tresse.build("random.c"), number("ABUSE_SECONDS", 6));
    let [seed, half, limit] = [number("ABUSE_SEED", 1), seconds / 2, seconds + 240].map(|it| it.to_string());
    for threads in ["1", "3"] {
        let mut command = launch(&["--timeout", &limit, &program, &seed, &half, threads]);
        let launcher = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let waiter = std::thread::spawn(|| Ended::from(launcher.wait_with_output().unwrap()));
        (0..).take_while(|_| !waiter.is_finished()).for_each(&meanwhile);
        let ended = waiter.join().unwrap();
        ended.errors.lines().filter(|line| !line.contains("has lost")).for_each(|line| println!("{line}"));
        assert_eq!((ended.status, ended.output.trim()), (Some(0), "ok on Tresse"));
    }
}

fn survives_cuts(rails: &str) {
    let testbed = Testbed::up("two-rails");
    let flags = format!("--hosts a,b -n 4 --rails {rails}");
    survives(
        |words| testbed.job(&flags, words),
        |turn| {
            let link = ["a eth0", "b eth1", "b eth0", "a eth1"][turn * turn / 3 % 4];
            for (order, pause) in [("cut", turn * 379 % 700), ("mend", 300 + turn * 617 % 900)] {
                testbed.order(&format!("{order} {link}"));
                std::thread::sleep(Duration::from_millis(pause as u64));
            }
        },
    );
}

#[test]
fn a_random_program_is_right_on_shared_memory() {
    survives(|words| job(4, words), |_| std::thread::sleep(Duration::from_millis(50)));
}

/// A pair has collectives of its own, and on a small machine only it has a core for each rank.
#[test]
fn a_random_program_is_right_between_two_ranks() {
    survives(|words| job(2, words), |_| std::thread::sleep(Duration::from_millis(50)));
}

#[test]
fn a_random_program_is_right_on_tcp_while_links_are_cut() {
    survives_cuts("shm,tcp");
}

#[test]
fn a_random_program_is_right_on_libfabric_while_links_are_cut() {
    survives_cuts("shm,ofi:tcp");
}

#[test]
fn valgrind_finds_nothing() {
    let place = directory();
    for source in ["objects.c", "windows.c", "files.c"] {
        // Valgrind takes a live hash table, or a thread that still runs, for possibly lost.
        let flags = ["-q", "--leak-check=full", "--show-leak-kinds=definite"];
        let ended = run(job(2, &["valgrind"]).args(flags).arg(Toolchain::Tresse.build(source)).current_dir(&place));
        let is_clean = ["libtresse", "libmpi", "Invalid", "uninitialised"].iter().all(|it| !ended.errors.contains(it));
        assert!(is_clean && ended.status == Some(0), "{}", ended.errors);
    }
}

/// Valgrind shows its rank another processor, which must not change the messages of a collective.
#[test]
fn one_rank_alone_can_run_under_valgrind() {
    let program = Toolchain::Tresse.build("long_reductions.c");
    let words = ["valgrind", "-q", "--tool=none", &program, ":", "-n", "1", &program];
    assert_eq!(succeed(&mut job(1, &words)).trim(), "ok on Tresse");
}

#[test]
fn running_out_of_descriptors_or_memory_gives_a_clear_error() {
    let program = Toolchain::Tresse.build("objects.c");
    let cases =
        [4, 7, 9, 12, 15, 18].map(|count| format!("-n {count}")).into_iter().chain(["-f 64".into(), "-v 30000".into()]);
    for limit in cases {
        let line = format!("ulimit {limit}; exec \"$0\"");
        for rails in ["shm", "tcp"] {
            let words =
                [TRESSE, "run", "--network-timeout", "2", "--rails", rails, "-n", "3", "bash", "-c", &line, &program];
            let ended = run(&mut isolated(&words));
            let is_explained = ["ulimit", "memory"].iter().any(|cause| ended.errors.contains(cause))
                && !ended.errors.contains("panicked");
            let has_hung = ended.status == Some(124);
            assert!(
                ended.status == Some(0) || is_explained && !has_hung,
                "{limit} on {rails}: {:?} {}",
                ended.status,
                ended.errors
            );
        }
    }
}
