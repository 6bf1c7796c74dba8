//! Traces, and the commands that read them.

use crate::hangs::{faults, line_of};
use crate::harness::*;
use crate::testbed::Testbed;
use serde_json::{Value, json};
use std::{fs, process::Command};

struct Traced(tempfile::TempDir);

impl Traced {
    fn by(launch: impl FnOnce(&[&str]) -> Command, words: &[&str]) -> Self {
        let traced = Self(directory());
        succeed(&mut launch(&[&["--trace", traced.path()], words].concat()));
        traced
    }

    fn of(ranks: usize, fault: &str) -> Self {
        Self::by(|words| job(ranks, words), &[&faults(Toolchain::Mpich4), fault])
    }

    fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    fn json(&self, command: &str, flags: &[&str]) -> Value {
        serde_json::from_str(&succeed(tresse(&[command, self.path(), "--json"]).args(flags))).unwrap()
    }

    fn report(&self) -> Value {
        self.json("report", &[])
    }
}

#[track_caller]
fn finding(report: &Value, kind: &str) -> String {
    let found = report["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} in {}", report["findings"]))["text"].as_str().unwrap().into()
}

/// What the program's `mixed` does on that many ranks, whatever carried it.
#[track_caller]
fn assert_mixed(report: &Value, ranks: u64) {
    let sizes = json!([{"up_to": 8, "count": 10 * ranks, "bytes": 40 * ranks}, {"up_to": 1 << 21, "count": 10 * ranks, "bytes": (10 << 19) * ranks}]);
    assert_eq!((&report["sizes"], report["ranks"].as_array().unwrap().len() as u64), (&sizes, ranks));
    let calls = report["calls"].as_array().unwrap();
    let reductions = calls.iter().find(|call| call["function"] == "MPI_Allreduce").unwrap();
    assert!(
        reductions["count"] == 10 * ranks && reductions["site"].as_str().unwrap().starts_with("faults.c:"),
        "{reductions}"
    );
}

#[test]
fn every_call_is_recorded_with_its_site_in_each_abi_and_through_the_adapter() {
    for toolchain in ONE_OF_EACH_ABI {
        assert_mixed(&Traced::by(|words| job(3, words), &[&faults(toolchain), "mixed"]).report(), 3);
    }
    for toolchain in [Toolchain::Mpich4, Toolchain::OpenMpi4] {
        let report = Traced::by(|words| adapted("openmpi", 2, words), &[&faults(toolchain), "mixed"]).report();
        assert_mixed(&report, 2);
        assert!(report["library"].as_str().unwrap().starts_with("Open MPI"));
    }
}

#[test]
fn a_trace_changes_no_result() {
    for (ranks, source) in [
        (3, "point_to_point.c"),
        (4, "collectives.c"),
        (3, "objects.c"),
        (2, "threads.c"),
        (2, "bindings.F90"),
        (2, "jobs.c"),
        (3, "windows.c"),
    ] {
        let traced = Traced::by(|words| job(ranks, words), &[&Toolchain::Tresse.build(source)]);
        assert!(traced.json("predict", &["--network", "gigabit"])["seconds"].as_f64().unwrap() > 0.0, "{source}");
        assert!(!traced.report()["calls"].to_string().contains("unknown place"), "{source}");
    }
}

#[test]
fn a_late_sender_and_an_imbalance_are_found() {
    let late = finding(&Traced::of(2, "late").report(), "late-sender");
    assert!(
        late.starts_with("Rank 1 waits")
            && late.contains(&format!("for rank 0, in MPI_Recv at {}", line_of("the late one"))),
        "{late}"
    );
    let uneven = Traced::of(3, "uneven");
    assert!(finding(&uneven.report(), "imbalance").contains("rank 2 computes"));
    assert!(finding(&uneven.report(), "late-to-collective").contains("for rank 2, in MPI_Barrier"));
    let screen = succeed(&mut tresse(&["report", uneven.path()]));
    assert!(screen.lines().count() < 40 && screen.contains("granularity"), "{screen}");
}

#[test]
fn time_in_a_window_is_a_finding_and_that_in_a_probe_is_waiting() {
    let report = Traced::of(2, "fenced").report();
    assert!(finding(&report, "windows").contains("most to MPI_Win_fence at faults.c:"));
    assert!(finding(&report, "late-to-collective").contains("for rank 0, in MPI_Win_fence"));
    let probe = report["calls"].as_array().unwrap().iter().find(|call| call["function"] == "MPI_Probe").unwrap();
    assert_eq!(probe["waiting"], probe["seconds"]);
}

#[test]
fn accesses_and_files_are_recorded_with_their_bytes_and_windows_are_predicted() {
    let (place, program) = (directory(), faults(Toolchain::Mpich4));
    let words = [&program, "one-sided", &format!("{}/file", place.path().display())];
    for traced in [Traced::by(|words| job(2, words), &words), Traced::by(|words| adapted("openmpi", 2, words), &words)]
    {
        let report = traced.report();
        let bytes = |function: &str| -> u64 {
            let calls = report["calls"].as_array().unwrap().iter().filter(|call| call["function"] == function);
            calls.map(|call| call["bytes"].as_u64().unwrap()).sum()
        };
        let functions =
            ["MPI_Put", "MPI_Get", "MPI_Rget", "MPI_Fetch_and_op", "MPI_Accumulate", "MPI_File_write_at_all"];
        assert_eq!(functions.map(bytes), [20_000, 20_000, 40_000, 16, 80_000, 14_000]);
        assert_eq!(
            (&report["ranks"][1]["bytes_sent"], &report["communicators"][0]["name"]),
            (&json!(80_008), &json!("halo"))
        );
        let predicted = |latency, rate| traced.json("predict", &["--latency", latency, "--bandwidth", rate]);
        let seconds = |latency, rate| predicted(latency, rate)["seconds"].as_f64().unwrap();
        assert!((8000.0..8300.0).contains(&seconds("0", "10B/s")));
        assert_eq!((seconds("100s", "100GB/s") / 100.0).round(), 23.0);
        assert_eq!(
            predicted("0", "1GB/s")["notes"],
            json!(["Calls on files keep the time that they took in the trace."])
        );
    }
}

#[test]
fn a_killed_job_keeps_its_last_events_and_is_not_overwritten() {
    let (traced, program) = (Traced(directory()), faults(Toolchain::Mpich4));
    assert_eq!(run(&mut job(1, &["--trace", traced.path(), &program, "killed"])).status, Some(137));
    assert_mixed(&traced.report(), 1);
    assert!(finding(&traced.report(), "unfinished").contains("1 of 1 ranks"));
    run(&mut job(1, &["--trace", traced.path(), &program, "mixed"])).failed_with(2, &["holds a trace already"]);
}

#[test]
fn a_full_disk_stops_the_trace_and_not_the_job() {
    let (place, program) = (directory(), faults(Toolchain::Mpich4));
    let script = "mount -t tmpfs -o size=512k tmpfs \"$1\" && \"$0\" run -n 2 --trace \"$1\" \"$2\" many && \"$0\" report \"$1\"";
    let ended = run(&mut isolated(&[
        "unshare",
        "--mount",
        "sh",
        "-c",
        script,
        TRESSE,
        place.path().to_str().unwrap(),
        &program,
    ]));
    assert!(
        ended.status == Some(0) && ended.errors.contains("stops its trace, and goes on: No space left"),
        "{}",
        ended.errors
    );
    assert!(
        ended.output.starts_with("ok on Tresse") && ended.output.contains("had to stop its trace early"),
        "{}",
        ended.output
    );
}

#[test]
fn hosts_whose_clocks_differ_are_aligned_and_their_rails_recorded() {
    let (testbed, program) = (Testbed::up("gateway"), faults(Toolchain::Mpich4));
    let words = [
        "-n",
        "1",
        &program,
        "mixed",
        ":",
        "-n",
        "1",
        "unshare",
        "--time",
        "--monotonic",
        "9000",
        "--fork",
        &program,
        "mixed",
    ];
    let report = Traced::by(|words| testbed.job("--hosts a,b --via g", words), &words).report();
    assert!(report["seconds"].as_f64().unwrap() < 300.0);
    let rail = &report["rails"][0];
    assert!(
        rail["name"] == "the way through g"
            && rail["forwarded"] == rail["packets"]
            && rail["chunks"].as_u64() >= Some(20),
        "{rail}"
    );
}

#[test]
fn a_slow_network_is_predicted_from_the_bytes_that_must_cross_it() {
    // Each of two ranks sends 10 messages of 512 KiB, one after the other, over its own link.
    let seconds = |flags: &[&str]| Traced::of(2, "mixed").json("predict", flags)["seconds"].as_f64().unwrap();
    assert!((5242.0..5260.0).contains(&seconds(&["--latency", "0", "--bandwidth", "1kB/s"])));
    assert!((5242.0..5260.0).contains(&seconds(&["--network", "infiniband", "--between", "1us,1kB/s"])));
    assert!(seconds(&["--latency", "0", "--bandwidth", "1kB/s", "--ranks-per-host", "2"]) < 20.0);
    let ended = run(&mut tresse(&["predict", ".", "--network", "gigabyte"]));
    assert!(ended.status == Some(2) && ended.errors.contains("did you mean gigabit?"), "{}", ended.errors);
}

#[test]
fn a_profile_is_read_as_editors_save_it() {
    let (traced, text) = (Traced::of(2, "mixed"), include_str!("../../../tresse-analysis/tests/profile-1.json"));
    let (file, marked) = (traced.0.path().join("profile.json"), format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let seconds = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        traced.json("predict", &["--network", file.to_str().unwrap()])["seconds"].as_f64().unwrap()
    };
    let wide: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!([seconds(marked.as_bytes()), seconds(&wide)], [seconds(text.as_bytes()); 2]);
}

#[test]
fn the_page_draws_itself_zooms_and_keeps_names_as_text() {
    let traced = Traced::of(3, "mixed");
    let page = format!("{}/page.html", traced.path());
    succeed(&mut tresse(&["report", traced.path(), "--html", &page]));
    let click = "<script type=module>document.getElementById('zoom-in').click()</script>";
    fs::write(&page, fs::read_to_string(&page).unwrap() + click).unwrap();
    let profile = format!("--user-data-dir={}/profile", traced.path());
    let shown = succeed(&mut isolated(&[
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        &profile,
        "--dump-dom",
        &page,
    ]));
    assert!(
        shown.contains("<td>&lt;/script&gt;&lt;img src=x onerror") && shown.contains("<title>Tresse report</title>")
    );
    let (part, whole) = shown.split_once(">Showing ").unwrap().1.split_once('<').unwrap().0.split_once(" of ").unwrap();
    assert!(part != whole && shown.contains("On an ideal one the run takes "));
}

#[test]
fn exports_are_read_by_their_own_readers() {
    let traced = Traced::of(3, "mixed");
    let [paje, perfetto] = ["trace.paje", "trace.pftrace"].map(|name| format!("{}/{name}", traced.path()));
    [&paje, &perfetto].into_iter().for_each(|file| _ = succeed(&mut tresse(&["export", traced.path(), "-o", file])));
    let dump = succeed(Command::new("pj_dump").arg(&paje));
    let count =
        |start: &str, end: &str| dump.lines().filter(|line| line.starts_with(start) && line.contains(end)).count();
    assert_eq!((count("State", "MPI_Allreduce"), count("Link", "")), (30, 60));

    let Some(python) = conda("perfetto/bin/python") else { return };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/read_perfetto.py");
    assert_eq!(succeed(Command::new(python).args([script, &perfetto])), "3 tracks, 30 reductions, 60 flows\n");
}
