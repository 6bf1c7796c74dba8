//! Real servers and other launchers, all inside the testbed.

use crate::applications::{Launch, hpcc, intel_benchmarks, lammps};
use crate::harness::*;
use crate::testbed::{RSH, Testbed, needs_root, start_sshd};
use std::{fs, process::Command};

/// The quick checks of a launcher, or else the packaged applications.
fn check(launch: Launch, is_long: bool) {
    if is_long {
        return [hpcc, lammps, intel_benchmarks].into_iter().for_each(|application| application(launch, 4));
    }
    passes(&mut launch(4, &[&Toolchain::OpenMpi4.build("collectives.c")]));
    let output = succeed(&mut launch(4, &[&Toolchain::Mpich4.build("network.c"), "neighbors"]));
    assert_eq!(sorted_lines(&output), ["2", "ok on Tresse"]);
    let ended = run(&mut launch(4, &[&Toolchain::Mpich4.build("endings.c"), "abort"]));
    assert!(ended.status != Some(0) && ended.errors.contains("MPI_Abort"), "{}", ended.errors);
    lammps(launch, 4);
}

fn over_sshd(is_long: bool) {
    let (testbed, place) = (Testbed::up("pair"), directory());
    let ssh = start_sshd(&testbed, &["b"], place.path());
    check(
        &|ranks, words| testbed.job(&format!("--hosts a,b -n {ranks}"), &[&["--rsh", &ssh], words].concat()),
        is_long,
    );
}

fn under(testbed: &Testbed, launcher: &str, ranks: usize, words: &[&str]) -> Command {
    let line = format!("timeout 240 {launcher} -n {ranks} {TRESSE} exec");
    testbed.on("a", &[&line.split_whitespace().collect::<Vec<_>>(), words].concat())
}

fn under_hydra(is_long: bool) {
    let (testbed, launcher) =
        (Testbed::up("pair"), format!("mpiexec.mpich -launcher ssh -launcher-exec {RSH} -hosts a:2,b:2"));
    check(&|ranks, words| under(&testbed, &launcher, ranks, words), is_long);
    passes(&mut under(&testbed, &format!("{launcher} -pmi-port"), 4, &[&Toolchain::Mpich4.build("objects.c")]));
}

fn under_open_mpi(is_long: bool) {
    let testbed = Testbed::up("pair");
    let newer = conda("openmpi5/bin/mpirun").map(|path| path.display().to_string());
    for mpirun in ["mpirun.openmpi".to_owned()].into_iter().chain(newer) {
        let flags = "--allow-run-as-root --bind-to none -x TRESSE_CACHE_DIR --host a:2,b:2";
        check(
            &|ranks, words| under(&testbed, &format!("{mpirun} {flags} --mca plm_rsh_agent {RSH}"), ranks, words),
            is_long,
        );
    }
}

fn under_slurm(is_long: bool) {
    let (testbed, place) = (Testbed::up("pair"), directory());
    let file = place.path().join("slurm.conf");
    let settings = "ClusterName=test SlurmctldHost=a SlurmUser=root ProctrackType=proctrack/pgid TaskPlugin=task/none \
                    StateSaveLocation=/run/slurm SlurmdSpoolDir=/run/slurm/%n SlurmdPidFile=/run/slurm/%n.pid TmpFS=/dev/shm \
                    SlurmctldPidFile=/run/slurm/pid SlurmdParameters=config_overrides SelectType=select/cons_tres MailProg=/bin/true";
    let nodes = "NodeName=a,b CPUs=2\nPartitionName=all Nodes=ALL Default=YES State=UP\n";
    fs::write(&file, settings.replace(' ', "\n") + "\n" + nodes).unwrap();
    // The other plugin wants systemd.
    fs::write(place.path().join("cgroup.conf"), "CgroupPlugin=cgroup/v1\n").unwrap();
    let configured = format!("env SLURM_CONF={}", file.display());
    let munge = "mkdir -p /run/munge /run/slurm && cd /run/munge && head -c 128 /dev/urandom >key && chmod 600 key && \
                 munged --force --key-file=$PWD/key --log-file=$PWD/log --seed-file=$PWD/seed";
    testbed.shell("a", &format!("{munge} && {configured} slurmctld -L /run/slurm/log"));
    ["a", "b"]
        .into_iter()
        .for_each(|host| _ = testbed.shell(host, &format!("{configured} slurmd -L /run/slurm/{host}.log")));
    let idle = format!("until [ \"$({configured} sinfo -h -t idle -o %D)\" = 2 ]; do sleep 0.2; done");
    succeed(&mut testbed.on("a", &["timeout", "60", "sh", "-c", &idle]));
    for protocol in ["pmi2", "pmix"] {
        check(
            &|ranks, words| under(&testbed, &format!("{configured} srun --mpi={protocol} -N 2"), ranks, words),
            is_long,
        );
    }
    let allocated = |ranks: usize, words: &[&str]| {
        let line = format!("{configured} salloc --quiet -N 2 -n {ranks} {TRESSE} run --timeout 240");
        testbed.on("a", &[&line.split_whitespace().collect::<Vec<_>>(), words].concat())
    };
    check(&allocated, is_long);
    let ended = run(&mut under(
        &testbed,
        &format!("{configured} srun --mpi=none"),
        2,
        &[&Toolchain::Mpich4.build("objects.c")],
    ));
    assert!(
        ended.status != Some(0) && ended.output.is_empty() && ended.errors.contains("--mpi=pmi2"),
        "{}",
        ended.errors
    );
}

macro_rules! launchers {
    ($($name:ident if $can_run:expr;)*) => {$(
        mod $name {
            #[test]
            fn jobs_run() {
                $can_run.then(|| super::$name(false));
            }

            #[test]
            #[ignore = "long"]
            fn applications_give_their_own_results() {
                $can_run.then(|| super::$name(true));
            }
        }
    )*};
}

launchers! {
    over_sshd if super::needs_root();
    under_hydra if true;
    under_open_mpi if true;
    under_slurm if super::needs_root();
}

#[test]
fn launching_goes_through_a_gateway() {
    if !needs_root() {
        return;
    }
    let (testbed, place) = (Testbed::up("gateway"), directory());
    let (ssh, program) = (start_sshd(&testbed, &["g", "b"], place.path()), Toolchain::Mpich4.build("point_to_point.c"));
    for hosts in ["--hosts a,b --via g", "--hosts a,b,g"] {
        passes(&mut testbed.job(hosts, &["--rsh", &ssh, &program]));
    }
    run(&mut testbed.job("--hosts a,b", &["--rsh", &ssh, &program]))
        .failed_with(1, &["host b", "ssh from a", "unreachable"]);
}

#[test]
fn a_rank_is_a_gateway_under_another_launcher() {
    let (testbed, launcher) = (Testbed::up("gateway"), format!("mpiexec.mpich -launcher ssh -launcher-exec {RSH}"));
    let line = format!(
        "timeout 240 {launcher} -localhost g -hosts a,g,b -n 3 {TRESSE} exec {}",
        Toolchain::Mpich4.build("collectives.c")
    );
    // Hydra's own daemons must reach it, so it runs on the gateway, which the far host knows by another address.
    testbed.shell("b", "ip route add 198.18.0.2 dev eth0");
    passes(&mut testbed.on("g", &line.split_whitespace().collect::<Vec<_>>()));
}
