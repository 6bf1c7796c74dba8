//! What becomes of a job when the network under its ssh connections fails.

use crate::harness::*;
use crate::testbed::{Soak, Testbed, needs_root, start_sshd};
use std::io::{BufRead, BufReader, BufWriter, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{sync::Arc, thread::JoinHandle};

#[test]
fn a_host_that_falls_silent_ends_the_job_but_one_lost_rail_does_not() {
    if !needs_root() {
        return;
    }
    let (testbed, place) = (Testbed::up("two-rails"), directory());
    let ssh = start_sshd(&testbed, &["b"], place.path());
    let mut soak =
        Soak::start(|words| testbed.job("--hosts a,b --network-timeout 3", &[&["--rsh", &ssh], words].concat()));
    testbed.order("cut b eth0");
    std::thread::sleep(std::time::Duration::from_secs(5));
    testbed.order("mend b eth0");
    soak.go_on(1);
    soak.stop();

    let sleeper = "echo ready; echo ready; exec sleep 1000";
    let soak = Soak::start(|_| testbed.job("--hosts b --network-timeout 3", &["--rsh", &ssh, "sh", "-c", sleeper]));
    ["cut b eth0", "cut b eth1"].into_iter().for_each(|order| testbed.order(order));
    soak.end().failed_with(1, &["lost the host b", "silent"]);
    testbed.shell("a", "timeout 30 sh -c 'while pgrep -x sleep; do :; done'");
}

/// A job that copies its input to its output, on a host that ssh has reached.
struct Echo {
    launcher: Child,
    lines: Lines<BufReader<ChildStdout>>,
    count: usize,
    is_fed: Arc<AtomicBool>,
    feeder: JoinHandle<usize>,
}

impl Echo {
    fn start(testbed: &Testbed, flags: &str, ssh: &str) -> Self {
        // Ranks on several hosts learn each other's addresses when an MPI program starts.
        let (program, line) =
            (Toolchain::Mpich4.build("network.c"), r#""$0" neighbors </dev/null >/dev/null && exec cat"#);
        let mut job = testbed.job(&format!("{flags} --network-timeout 4"), &["--rsh", ssh, "sh", "-c", line, &program]);
        let mut launcher = job.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut input, is_fed) = (BufWriter::new(launcher.stdin.take().unwrap()), Arc::new(AtomicBool::new(true)));
        let goes_on = is_fed.clone();
        let feed = move |number: &usize| goes_on.load(Relaxed) && writeln!(input, "{number:099}").is_ok();
        let feeder = std::thread::spawn(move || (0..).take_while(feed).count());
        let lines = BufReader::new(launcher.stdout.take().unwrap()).lines();
        let mut echo = Self { launcher, lines, count: 0, is_fed, feeder };
        echo.go_on();
        echo
    }

    fn check(&mut self, most: usize) -> usize {
        let before = self.count;
        for line in self.lines.by_ref().take(most) {
            assert_eq!(line.unwrap().parse(), Ok(self.count));
            self.count += 1;
        }
        self.count - before
    }

    /// Reads more than all the buffers on the way hold.
    fn go_on(&mut self) {
        if self.check(30_000) < 30_000 {
            panic!("the job has ended: {}", std::io::read_to_string(self.launcher.stderr.take().unwrap()).unwrap());
        }
    }

    fn stop(mut self) {
        self.is_fed.store(false, Relaxed);
        self.check(usize::MAX);
        let ended = Ended::from(self.launcher.wait_with_output().unwrap());
        assert_eq!((ended.status, self.count), (Some(0), self.feeder.join().unwrap()), "{}", ended.errors);
    }
}

#[test]
fn input_output_and_the_end_of_a_job_outlive_the_network_under_ssh() {
    if !needs_root() {
        return;
    }
    let (testbed, place) = (Testbed::up("two-rails"), directory());
    let (ssh, id) = (start_sshd(&testbed, &["b"], place.path()), place.path().join("ssh"));
    let noted = format!(r#"sh -c 'echo $$ >{}; exec "$@"' sh {ssh}"#, id.display());
    let mut echo = Echo::start(&testbed, "--hosts b:2", &noted);
    testbed.order("cut b eth0");
    echo.go_on();
    // As it does by itself once TCP gives up.
    testbed.shell("a", &format!("kill $(cat {})", id.display()));
    for (back, lost) in [("eth0", "eth1"), ("eth1", "eth0")] {
        [format!("mend b {back}"), format!("cut b {lost}")].iter().for_each(|order| testbed.order(order));
        echo.go_on();
    }
    echo.stop();
}

#[test]
fn a_host_whose_ssh_has_lost_its_network_is_reached_through_gateways() {
    if !needs_root() {
        return;
    }
    let (testbed, place) = (Testbed::up("chain"), directory());
    let ssh = start_sshd(&testbed, &["g1", "g2", "h"], place.path());
    testbed.shell("g1", "ip route add 198.18.4.1 via 198.18.2.2");
    let mut echo = Echo::start(&testbed, "--hosts g1,h --via g2", &ssh);
    testbed.order("cut g1 eth0");
    echo.go_on();
    echo.stop();
}
