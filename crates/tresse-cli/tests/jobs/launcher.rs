//! `tresse run`: its flags, its streams and where it puts ranks.

use crate::harness::*;
use std::{fs, process::Command};

fn shell(ranks: usize, flags: &[&str], line: &str) -> Command {
    job(ranks, &[flags, &["sh", "-c", line]].concat())
}

#[test]
fn flags_of_both_families_set_variables_and_directories_for_each_program() {
    let show = ["sh", "-c", "echo $TRESSE_RANK $A $B $C $D $(pwd)"];
    let global = [
        "run",
        "--allow-run-as-root",
        "--oversubscribe",
        "--map-by",
        "core",
        "-x",
        "A=a=1",
        "-x",
        "D",
        "-genv",
        "B",
        "b c",
    ];
    let words =
        [&global[..], &["-np", "2", "-env", "C", "c", "-wdir", "/usr"], &show, &[":", "-n", "1", "--wdir=/"], &show]
            .concat();
    let output = succeed(tresse(&words).env("D", "d"));
    assert_eq!(sorted_lines(&output), ["0 a=1 b c c d /usr", "1 a=1 b c c d /usr", "2 a=1 b c d /"]);
}

#[test]
fn a_file_lists_programs_however_it_was_saved() {
    let place = directory();
    let lines = "\u{feff}# Two programs\r\n-np 2 sh -c 'echo $TRESSE_RANK $A' :\r\n\r\n  -n 1 -wdir /usr pwd # last\r\n-n 1 pwd";
    fs::write(place.path().join("programs"), lines).unwrap();
    for flag in ["--app", "-configfile"] {
        run(tresse(&["run", flag, "programs", "-n", "2", "true"]).current_dir(&place))
            .failed_with(2, &["none may follow it"]);
        let output =
            succeed(tresse(&["run", flag, "programs", "-genv", "A", "a b", "-gwdir", "/"]).current_dir(&place));
        assert_eq!(sorted_lines(&output), ["/", "/usr", "0 a b", "1 a b"]);
    }
    fs::write(place.path().join("programs"), "--app programs").unwrap();
    run(tresse(&["run", "--app", "programs"]).current_dir(&place)).failed_with(2, &["only once"]);
}

#[test]
fn each_ranks_output_goes_to_files_of_its_own() {
    let (place, line) = (directory(), "echo out $TRESSE_RANK; echo error >&2");
    let output = |ranks, flags: &[&str]| succeed(shell(ranks, flags, line).current_dir(&place));
    let text = |name| fs::read_to_string(place.path().join(name)).unwrap();
    for rails in ["shm", "tcp"] {
        assert_eq!(output(2, &["--rails", rails, "-outfile-pattern", "o/%r%%", "-errfile-pattern", "errors"]), "");
        assert_eq!(["o/0%", "o/1%", "errors"].map(text), ["out 0\n", "out 1\n", "error\nerror\n"]);
    }
    assert_eq!(output(11, &["--output-filename", "copy"]).lines().count(), 11);
    assert_eq!(["copy/1/rank.03/stdout", "copy/1/rank.10/stderr"].map(text), ["out 3\n", "error\n"]);
    let full = run(&mut shell(2, &["-outfile-pattern", "/dev/full"], line));
    assert_eq!((full.output.lines().count(), full.errors.matches("cannot write to /dev/full").count()), (2, 1));
    assert_eq!(sorted_lines(&output(1, &["--merge-stderr-to-stdout"])), ["error", "out 0"]);
}

#[test]
fn a_peers_tuning_flags_are_ignored_with_one_line() {
    run(&mut job(2, &["--mca", "btl", "self,vader", "-mca", "pml", "ob1", "true"]))
        .failed_with(0, &["ignoring", "btl self,vader", "pml ob1"]);
}

#[test]
fn a_mistake_on_the_command_line_gets_one_clear_line() {
    let cases: [(&[&str], i32, &str); 16] = [
        (&["--cpu-set", "first", "true"], 2, "must list processors"),
        (&["--cpu-set", "1023", "true"], 2, "names processor 1023"),
        (&["-outfile-pattern", "out.%q", "true"], 2, "only %r"),
        (&["--output-filename", "/proc/none", "true"], 2, "cannot make /proc/none/1/rank."),
        (&["--app", "/no/such"], 2, "cannot use the file of programs /no/such"),
        (&["--app", "/dev/null"], 2, "it names no program"),
        (&["--map-by", "ppr:few:node", "true"], 2, "a number from 1 up after ppr:"),
        (&["-n", "0", "true"], 2, "-n is \"0\""),
        (&["-n", "two", "true"], 2, "whole number"),
        (&["-n", "99999", "true"], 2, "at most 4096"),
        (&["-n"], 2, "-n needs a value"),
        (&["-n", "2"], 2, "no program"),
        (&["--frobnicate", "true"], 2, "--frobnicate is not a flag"),
        (&["-wdir", "/no/such", "true"], 2, "cannot start in /no/such"),
        (&["-n", "2", "./no-such-program"], 127, "./no-such-program"),
        (&["-n", "2", "/etc/passwd"], 126, "not an executable"),
    ];
    for (words, status, message) in cases {
        run(&mut tresse(&[&["run"], words].concat())).failed_with(status, &[message]);
    }
    run(job(2, &["true"]).env("TRESSE_SINGLE_COPY", "maybe")).failed_with(2, &["TRESSE_SINGLE_COPY", "on or off"]);
}

#[test]
fn input_goes_to_rank_zero_only() {
    let place = directory();
    fs::write(place.path().join("input"), "one\ntwo").unwrap();
    let output = succeed(shell(3, &["--tag-output"], "cat").stdin(fs::File::open(place.path().join("input")).unwrap()));
    assert_eq!(output, "[0] one\n[0] two");
}

#[test]
fn lines_never_mix_however_they_are_written() {
    let line = "for line in 1 2 3; do for part in $(seq 40); do printf \"%05000d\" 0 | tr 0 $TRESSE_RANK; done; echo; done; printf $TRESSE_RANK";
    let output = succeed(&mut shell(4, &[], line));
    let expected: Vec<String> =
        (0..4).flat_map(|rank| [1, 200_000, 200_000, 200_000].map(|len| rank.to_string().repeat(len))).collect();
    assert!(sorted_lines(&output) == expected);
}

#[test]
fn ranks_divide_the_affinity_mask_unless_told_otherwise() {
    let masks =
        |command: &mut Command| -> Vec<usize> { succeed(command).lines().map(|line| line.parse().unwrap()).collect() };
    let cores = std::thread::available_parallelism().unwrap().get();
    assert_eq!(masks(&mut job(1, &["nproc"])), [cores]);
    assert_eq!(masks(&mut job(cores, &["nproc"])), vec![1; cores]);
    assert_eq!(masks(&mut job(cores + 1, &["nproc"])), vec![cores; cores + 1]);
    assert_eq!(masks(&mut job(2, &["--bind-to", "none", "nproc"])), [cores; 2]);
    assert_eq!(masks(&mut job(2, &["--bind-to", "hwthread:9999", "nproc"])), [cores; 2]);
    let last = (cores - 1).to_string();
    let listed = ["--bind-to", &format!("user:{last},0"), "-l", "grep", "Cpus_allowed_list", "/proc/self/status"];
    let listed = succeed(&mut job(2, &listed));
    assert_eq!(
        Vec::from_iter(sorted_lines(&listed).iter().flat_map(|line| line.split('\t').next_back())),
        [&last, "0"]
    );
    let mask = succeed(&mut tresse(&["run", "--cpu-set", &last, "grep", "Cpus_allowed_list", "/proc/self/status"]));
    assert_eq!(mask.trim(), format!("Cpus_allowed_list:\t{last}"));
    let confined = succeed(&mut job(
        1,
        &["taskset", "-c", &last, TRESSE, "run", "-n", "2", "grep", "Cpus_allowed_list", "/proc/self/status"],
    ));
    assert!(
        confined.lines().count() == 2 && confined.lines().all(|line| line.ends_with(&format!("\t{last}"))),
        "{confined}"
    );
}

#[test]
fn damaged_libraries_are_unpacked_again() {
    let (cache, program) = (directory(), Toolchain::Mpich4.build("objects.c"));
    passes(job(2, &[&program]).env("TRESSE_CACHE_DIR", cache.path()));
    let release = fs::read_dir(&cache).unwrap().next().unwrap().unwrap().path();
    fs::write(release.join("lib/libtresse.so"), "cut short").unwrap();
    passes(job(2, &[&program]).env("TRESSE_CACHE_DIR", cache.path()));
    passes(
        job(2, &[&program])
            .env_remove("TRESSE_CACHE_DIR")
            .env_remove("XDG_CACHE_HOME")
            .env("HOME", "/proc")
            .env("TMPDIR", cache.path()),
    );
}
