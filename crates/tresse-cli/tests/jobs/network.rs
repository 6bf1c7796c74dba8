//! Messages between hosts.

use crate::harness::*;
use crate::testbed::{RSH, Soak, Testbed};

const MIB: usize = 1 << 20;

fn program() -> String {
    Toolchain::Mpich4.build("network.c")
}

fn first_number(output: &str) -> usize {
    output.lines().find_map(|line| line.parse().ok()).unwrap()
}

#[test]
fn semantics_hold_across_hosts_under_every_strategy() {
    let testbed = Testbed::up("pair");
    let strategies = ["default", "fifo", "aggregate", "priority", "even", "single"].into_iter().cycle();
    let mut strategies = strategies.map(|name| format!("--hosts a,b --strategy {name}"));
    for source in ["point_to_point.c", "collectives.c", "objects.c", "threads.c"] {
        for layout in ["-n 2", "-n 5", "-n 5 --map-by node"] {
            passes(
                &mut testbed
                    .job(&format!("{} {layout}", strategies.next().unwrap()), &[&Toolchain::Mpich4.build(source)]),
            );
        }
    }
}

#[test]
fn a_rank_file_gives_each_rank_its_host() {
    let (testbed, place) = (Testbed::up("pair"), directory());
    std::fs::write(place.path().join("ranks"), "rank 0=b slot=0\nrank 2=+n1 slot=0:*\nrank 1=a slot=0\n").unwrap();
    let run_with = |flags: &str, words: &[&str]| run(testbed.job(flags, words).current_dir(&place));
    for flags in ["--hosts a,b -rf ranks", "--map-by rankfile:file=ranks --hosts a,b"] {
        assert_eq!(
            sorted_lines(&run_with(flags, &["sh", "-c", "echo $TRESSE_RANK $(uname -n)"]).output),
            ["0 b", "1 a", "2 b"]
        );
    }
    assert_eq!(run_with("--hosts a,b -rf ranks", &[&Toolchain::Mpich4.build("objects.c")]).output, "ok on Tresse\n");
    run_with("--hosts a,b -rf ranks -n 4", &["true"]).failed_with(2, &["no line for rank 3"]);
}

#[test]
fn collectives_hold_on_equally_filled_hosts() {
    let (testbed, program) = (Testbed::up("pair"), Toolchain::Mpich4.build("collectives.c"));
    for layout in ["--hosts a:2,b:2", "--hosts a,b -n 6 --map-by node"] {
        passes(&mut testbed.job(layout, &[&program]));
    }
}

#[test]
fn semantics_hold_with_every_message_over_tcp_on_one_host() {
    for source in ["point_to_point.c", "collectives.c", "objects.c"] {
        passes(&mut isolated(&[TRESSE, "run", "--rails", "tcp", "-n", "3", &Toolchain::OpenMpi4.build(source)]));
    }
}

#[test]
fn windows_files_and_spawned_jobs_work_across_hosts() {
    let (testbed, place) = (Testbed::up("pair"), directory());
    for words in [["windows.c", "done"].as_slice(), &["neighbors.c", "running"], &["files.c"], &["jobs.c"]] {
        let mut job = testbed.job("--hosts a,b -n 4", &[&Toolchain::Mpich4.build(words[0])]);
        passes(job.args(&words[1..]).current_dir(&place).env("TRESSE_NAME_DIR", place.path()));
    }
}

#[test]
fn ranks_share_memory_only_within_a_host() {
    assert_eq!(first_number(&succeed(&mut Testbed::up("pair").job("--hosts a:3,b:2", &[&program(), "neighbors"]))), 3);
}

#[test]
fn decoys_second_addresses_and_ipv6_need_no_setting() {
    let testbed = Testbed::up("decoy");
    testbed.shell("b", "ip addr add 198.18.0.9/24 dev eth0 && ip addr add 203.0.113.5/24 dev eth0");
    for testbed in [testbed, Testbed::up("ipv6")] {
        let ended = run(&mut testbed.job("--hosts a,b", &[&program(), "all-to-all"]));
        assert_eq!((ended.output.as_str(), ended.errors.as_str()), ("ok on Tresse\n", ""));
    }
}

#[test]
fn interfaces_and_ports_narrow_the_choice() {
    let testbed = Testbed::up("two-rails");
    let firewall = "nft add table inet wall && nft add chain inet wall in '{ type filter hook input priority 0; }' && \
                    nft add rule inet wall in tcp flags == syn tcp dport != 7000-7003 drop";
    ["a", "b"].into_iter().for_each(|host| _ = testbed.shell(host, firewall));
    passes(&mut testbed.job("--hosts a,b --interfaces 198.18.1.0/24 --ports 7000-7003", &[&program(), "broadcast"]));
    assert!(testbed.bytes_sent("b", "eth0") < 10_000 && testbed.bytes_sent("b", "eth1") > 4 * MIB);
    let failure = |flags: &str| run(&mut testbed.job(flags, &[&program(), "broadcast"]));
    failure("--hosts a,b --interfaces ib0").failed_with(2, &["none of the interfaces ib0", "eth0"]);
    let ended = failure("--hosts a,b --network-timeout 1");
    assert!(
        ended.status == Some(16)
            && ["cannot reach rank", "eth0 of", "eth1 of", "--ports"].iter().all(|words| ended.errors.contains(words)),
        "{}",
        ended.errors
    );
}

#[test]
fn transfers_and_collectives_go_on_while_a_rank_computes() {
    let (place, testbed) = (directory(), Testbed::up("pair"));
    let file = place.path().join("done");
    let words = [&program(), "background", file.to_str().unwrap()];
    for ranks in [2, 4] {
        passes(&mut testbed.job(&format!("--hosts a,b -n {ranks}"), &words));
        passes(&mut job(ranks, &words));
    }
}

#[test]
fn a_rank_that_stays_away_is_not_dead() {
    let testbed = Testbed::up("pair");
    for progress in ["on", "off"] {
        passes(
            testbed
                .job("--hosts a,b --network-timeout 2", &[&program(), "absence"])
                .env("TRESSE_BACKGROUND_PROGRESS", progress),
        );
    }
}

#[test]
fn info_keys_divide_a_saturated_link() {
    let testbed = Testbed::up("gigabit");
    let others_share = |case| first_number(&succeed(&mut testbed.job("--hosts a,b", &[&program(), case])));
    let count = others_share("shares");
    assert!((2.7..=3.3).contains(&(96.0 / count as f64)), "{count}");
    assert!((1..16).contains(&others_share("priority")));
    let ended = run(&mut testbed.job("--hosts a,b", &[&program(), "bad-hint"]));
    assert!(ended.status == Some(33) && ended.errors.contains("\"fastest\" is not a strategy"), "{}", ended.errors);
}

#[test]
fn a_collectives_data_crosses_once_to_each_host_and_to_each_cluster() {
    let testbed = Testbed::up("pair");
    for (case, layout) in [("broadcast", ""), ("all-reduce", ""), ("all-reduce", "--map-by node")] {
        let before = testbed.bytes_sent("a", "eth0");
        passes(&mut testbed.job(&format!("--hosts a,b -n 8 {layout}"), &[&program(), case]));
        assert!((4 * MIB..5 * MIB).contains(&(testbed.bytes_sent("a", "eth0") - before)), "{case}");
    }
    // Two clusters of four hosts, with the last of the first as their gateway.
    let testbed = Testbed::up("star");
    (5..9).for_each(|host| {
        _ = testbed
            .shell(&format!("h{host}"), &format!("ip addr flush eth0 && ip addr add 198.18.1.{host}/24 dev eth0"))
    });
    testbed.shell("h9", "ip addr add 198.18.1.9/24 dev eth0");
    passes(&mut testbed.job("--hosts h1,h5,h2,h6,h3,h7,h4,h8 --via h9", &[&program(), "broadcast"]));
    assert!((4 * MIB..5 * MIB).contains(&testbed.bytes_sent("h9", "eth0")));
}

#[test]
fn among_many_hosts_collectives_hold_and_a_long_broadcast_leaves_its_root_once() {
    let (testbed, hosts) = (Testbed::up("star"), "--hosts h1,h2,h3,h4,h5,h6,h7,h8,h9");
    passes(&mut testbed.job(hosts, &[&program(), "long-broadcast"]));
    assert!((68 * MIB..76 * MIB).contains(&testbed.bytes_sent("h2", "eth0")));
    passes(&mut testbed.job(hosts, &[&Toolchain::Mpich4.build("collectives.c")]));
}

#[test]
fn sixty_four_ranks_on_sixteen_hosts_finish_an_all_to_all() {
    let hosts: Vec<String> = (1..=16).map(|host| format!("h{host}")).collect();
    passes(&mut Testbed::up("star").job(&format!("--hosts {} -n 64", hosts.join(",")), &[&program(), "all-to-all"]));
}

#[test]
fn strangers_are_dropped_and_the_job_does_not_notice() {
    let testbed = Testbed::up("gigabit");
    let mut soak = Soak::start(|words| testbed.job("--hosts a,b --ports 7000-7001", words));
    let visits = r#"
        trap '' PIPE
        for port in 7000 7001; do
          to=/dev/tcp/198.18.0.2/$port
          for _ in $(seq 300); do exec {silent}<>$to; done
          for words in 'GET / HTTP/1.0\r\n\r\n' 'tresse\002\000%056d' 'tresse\001\000%056d'; do
            exec 3<>$to && printf "$words" >&3 && { cat <&3 2>/dev/null; } | wc -c
          done
          head -c 1000000 /dev/urandom 2>/dev/null >$to
        done; true"#;
    assert_eq!(testbed.shell("a", visits), "0\n".repeat(6));
    soak.go_on(2);
    assert_eq!(soak.stop(), "");
}

/// Waits until a device of `a` has sent that much more.
fn carries_more(testbed: &Testbed, soak: &mut Soak, device: &str) {
    let before = testbed.bytes_sent("a", device);
    while testbed.bytes_sent("a", device) < before + 4 * MIB {
        soak.go_on(1);
    }
}

#[test]
fn either_rail_may_die_and_come_back() {
    let testbed = Testbed::up("two-rails");
    let mut soak = Soak::start(|words| testbed.job("--hosts a,b", words));
    for (lost, other) in [("eth0", "eth1"), ("eth1", "eth0")] {
        carries_more(&testbed, &mut soak, lost);
        testbed.order(&format!("cut b {lost}"));
        std::thread::sleep(std::time::Duration::from_secs(2));
        carries_more(&testbed, &mut soak, other);
        testbed.order(&format!("mend b {lost}"));
        carries_more(&testbed, &mut soak, lost);
    }
    let errors = soak.stop();
    let lines: Vec<&str> = errors.lines().collect();
    assert!(lines.len() == 2 && lines[0].contains("lost eth0") && lines[1].contains("lost eth1"), "{errors}");
}

#[test]
fn with_no_rail_left_the_job_waits_for_one_and_then_ends() {
    let testbed = Testbed::up("gigabit");
    let mut soak = Soak::start(|words| testbed.job("--hosts a,b --network-timeout 5", words));
    testbed.order("cut b eth0");
    std::thread::sleep(std::time::Duration::from_secs(1));
    testbed.order("mend b eth0");
    carries_more(&testbed, &mut soak, "eth0");
    testbed.order("cut b eth0");
    let ended = soak.end();
    assert!(
        ended.status == Some(16) && ended.errors.contains("cannot reach rank") && ended.errors.contains("after 5 s"),
        "{}",
        ended.errors
    );
    testbed.expect_no_process();
}

#[test]
fn gateways_in_a_row_share_the_load_and_cover_for_each_other() {
    let testbed = Testbed::up("chain");
    let mut soak = Soak::start(|words| testbed.job("--hosts a,b --via g1,g2,h", words));
    ["eth0", "eth1"].into_iter().for_each(|device| carries_more(&testbed, &mut soak, device));
    testbed.order("cut g1 eth0");
    (0..8).for_each(|_| carries_more(&testbed, &mut soak, "eth1"));
    soak.stop();
    passes(&mut testbed.job("--hosts a:2,g2,h,b:2", &[&Toolchain::Mpich4.build("collectives.c")]));
}

#[test]
fn the_doctor_shows_routes_and_what_is_wrong() {
    let doctor = |testbed: &Testbed, words: &[&str]| {
        run(&mut testbed.on("a", &[&[TRESSE, "doctor", "--rsh", RSH, "--hosts"], words].concat()))
    };
    let testbed = Testbed::up("two-rails");
    testbed.order("cut b eth1");
    let ended = doctor(&testbed, &["a,b"]);
    let has_line = |words: [&str; 2]| ended.output.lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(
        ended.status == Some(0) && has_line(["eth0 of b", "Mbit/s"]) && has_line(["cannot use", "eth1 of b"]),
        "{}",
        ended.output
    );
    testbed.order("cut b eth0");
    doctor(&testbed, &["a,b"]).failed_with(1, &["cannot reach each other"]);

    let report: serde_json::Value =
        serde_json::from_str(&doctor(&Testbed::up("gateway"), &["a,b", "--via", "g", "--json"]).output).unwrap();
    let detour =
        report["routes"].as_array().unwrap().iter().find(|route| route["route"] == "the way through g").unwrap();
    assert!(
        detour["megabits_per_second"].as_f64().unwrap() > 0.0 && report["problems"] == serde_json::json!([]),
        "{report}"
    );
}
