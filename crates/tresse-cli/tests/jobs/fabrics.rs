//! The contract that every rail keeps, and libfabric's providers across hosts. `suites/verbs` holds verbs to the same.

use crate::applications::{hpcc, intel_benchmarks};
use crate::harness::*;
use crate::testbed::{Soak, Testbed};
use std::process::Command;

/// Each program of the contract, with its number of ranks.
fn contract() -> impl Iterator<Item = (usize, String)> {
    let rows = include_str!("../programs/contract.txt").lines().filter(|line| !line.starts_with('#'));
    rows.map(|row| row.split_once(' ').unwrap())
        .map(|(ranks, source)| (ranks.parse().unwrap(), Toolchain::Mpich4.build(source)))
}

/// Debian's libfabric, and conda-forge's.
fn libraries() -> impl Iterator<Item = String> {
    // By its name alone, a program's RPATH could lead to another, as that of Intel's benchmarks does.
    [format!("/usr/lib/{}-linux-gnu/libfabric.so.1", std::env::consts::ARCH)]
        .into_iter()
        .chain(conda("libfabric/lib/libfabric.so.1").map(|path| path.display().to_string()))
}

fn across<'a>(testbed: &'a Testbed, rails: &'a str, library: &'a str) -> impl Fn(usize, &[&str]) -> Command + 'a {
    move |ranks, words| testbed.job(&format!("--hosts a,b -n {ranks} --rails {rails} --ofi-library {library}"), words)
}

#[test]
fn every_rail_keeps_the_contract() {
    for rails in ["shm", "tcp", "ofi:tcp"] {
        for (ranks, program) in contract() {
            passes(&mut isolated(&[TRESSE, "run", "--rails", rails, "-n", &ranks.to_string(), &program]));
        }
    }
}

#[test]
fn each_libfabric_and_provider_carries_messages_across_hosts() {
    let (testbed, program) = (Testbed::up("pair"), Toolchain::Mpich4.build("point_to_point.c"));
    for library in libraries() {
        ["ofi:tcp", "shm,ofi:sockets"]
            .into_iter()
            .for_each(|rails| passes(&mut across(&testbed, rails, &library)(2, &[&program])));
    }
}

#[test]
#[ignore = "long"]
fn the_contract_hpcc_and_imb_hold_on_each_libfabric_and_provider() {
    let testbed = Testbed::up("pair");
    for (library, rails) in
        libraries().flat_map(|library| ["shm,ofi:tcp", "shm,ofi:sockets"].map(|rails| (library.clone(), rails)))
    {
        let launch = across(&testbed, rails, &library);
        contract().for_each(|(ranks, program)| passes(&mut launch(ranks, &[&program])));
        hpcc(&launch, 2);
        intel_benchmarks(&launch, 2);
    }
}

#[test]
fn a_fabric_fails_over_to_another_and_is_braided_with_tcp() {
    for rails in ["ofi:tcp", "tcp,ofi:tcp"] {
        let testbed = Testbed::up("two-rails");
        let mut soak = Soak::start(|words| testbed.job(&format!("--hosts a,b --rails {rails}"), words));
        for order in ["cut b eth1", "mend b eth1", "cut b eth0", "mend b eth0"] {
            testbed.order(order);
            soak.go_on(3);
        }
        soak.stop();
    }
}

#[test]
fn puts_and_gets_go_by_rdma_and_outlive_its_links() {
    for library in libraries() {
        let testbed = Testbed::up("two-rails");
        let mut soak = Soak::of("remote-memory", |words| across(&testbed, "ofi:tcp", &library)(2, words));
        for (device, rate) in [("eth0", "800mbit"), ("eth1", "200mbit")] {
            // On a link so slow, the cut often finds a get half way.
            testbed.order(&format!("rate b {device} 2mbit"));
            std::thread::sleep(std::time::Duration::from_millis(200));
            for order in [format!("cut b {device}"), format!("rate b {device} {rate}")] {
                testbed.order(&order);
            }
            soak.go_on(6);
            testbed.order(&format!("mend b {device}"));
            soak.go_on(6);
        }
        soak.stop();
    }
}

#[test]
fn a_gateway_joins_a_fabric_to_tcp() {
    let (testbed, program) = (Testbed::up("gateway"), Toolchain::Mpich4.build("point_to_point.c"));
    let words = ["-n", "1", &program, ":", "-n", "1", "-env", "TRESSE_RAILS", "tcp", &program];
    passes(&mut testbed.job("--hosts a,b --via g --rails ofi:tcp", &words));
}

#[test]
fn info_bench_and_doctor_name_the_fabric_and_a_missing_rail_is_an_error() {
    let (testbed, rsh) = (Testbed::up("pair"), crate::testbed::RSH);
    let output = |command: &str| testbed.shell("a", &format!("TRESSE_RSH={rsh} {TRESSE} {command} --rails ofi:tcp"));
    let info = output("info");
    assert!(info.contains("\nofi:tcp:eth0: tcp 198.18.0.0/24") && info.contains("\ntcp: passed over"), "{info}");
    assert!(output("doctor --hosts a,b").contains("ofi:tcp:eth0 of b"));
    assert!(output("bench --hosts a,b").lines().last().unwrap().trim().starts_with("16 MiB"));
    run(&mut job(2, &["--rails", "shm,ofi:absent", "true"]))
        .failed_with(2, &["asks for ofi:absent", "no such provider"]);
}
