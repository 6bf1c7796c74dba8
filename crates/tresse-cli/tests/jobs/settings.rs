//! Flags, variables and `tresse.toml`.

use crate::harness::*;

#[test]
fn info_says_where_each_value_came_from() {
    let place = directory();
    std::fs::write(place.path().join("tresse.toml"), "unexpected-limit = '64 KiB'\nstrategy = 'fifo'\nports = '1-2'")
        .unwrap();
    let info = succeed(
        tresse(&["info", "--ports=7-9"]).env("TRESSE_STRATEGY", "even").env("TRESSE_PORTS", "3-4").current_dir(&place),
    );
    let lines: Vec<String> = info.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for start in [
        "unexpected-limit 64 KiB tresse.toml",
        "strategy even TRESSE_STRATEGY",
        "ports 7-9 --ports",
        "huge-pages on default",
    ] {
        assert!(lines.iter().any(|line| line.starts_with(start)), "{start}\n{info}");
    }
}

#[test]
fn the_launchers_file_reaches_ranks_that_start_elsewhere() {
    let place = directory();
    std::fs::write(place.path().join("tresse.toml"), "huge_pages = false").unwrap();
    let words = ["--single-copy", "no", "-wdir", "/", "printenv", "TRESSE_HUGE_PAGES", "TRESSE_SINGLE_COPY"];
    assert_eq!(succeed(job(1, &words).current_dir(&place)), "off\nno\n");
}

#[test]
fn a_misspelt_name_gets_the_nearest_right_one() {
    run(&mut job(1, &["--stratgy", "fifo", "true"])).failed_with(2, &["did you mean --strategy?"]);
    run(&mut tresse(&["info", "--hugepages", "on"])).failed_with(2, &["did you mean --huge-pages?"]);
    run(job(1, &["true"]).env("TRESSE_RAIL", "tcp").env("TRESSE_BUILD_NUMBER", "7"))
        .failed_with(0, &["did you mean TRESSE_RAILS?"]);
}
