//! A private copy of `bench/testbed` for each test. It has namespaces of its own, so nothing leads out of it, and all
//! that runs in it ends with it.

use crate::harness::*;
use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};

const TESTBED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../bench/testbed");
pub const RSH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../bench/testbed-rsh");

pub struct Testbed {
    holder: Child,
    first_host: &'static str,
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap())
}

impl Testbed {
    pub fn up(shape: &str) -> Self {
        let script = "mount -t tmpfs tmpfs /run && \"$0\" up \"$1\" && echo up && read -r _";
        let mut command = Command::new("unshare");
        command.args((!is_root()).then_some("--map-root-user")).args([
            "--net",
            "--mount",
            "--pid",
            "--kill-child",
            "--mount-proc",
        ]);
        command.args(["bash", "-c", script, TESTBED, shape]).env("PATH", search_path());
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(line.is_some(), "the testbed did not come up");
        Self { holder, first_host: if shape == "star" { "h1" } else { "a" } }
    }

    /// One of the testbed's own commands.
    fn command(&self, words: &[&str]) -> Command {
        let user = if is_root() { "" } else { "--user --preserve-credentials" };
        let enter = format!(
            "exec nsenter {user} --net --mount --pid=/proc/$0/ns/pid_for_children -t $0 env -C \"$PWD\" \"$@\""
        );
        let mut command = Command::new("sh");
        command.args(["-c", &enter, &self.holder.id().to_string(), TESTBED]).args(words);
        command.env("PATH", search_path()).env("TRESSE_CACHE_DIR", format!("{SCRATCH}/cache")).stdin(Stdio::null());
        command
    }

    /// As in `cut b eth0`.
    pub fn order(&self, line: &str) {
        succeed(&mut self.command(&line.split(' ').collect::<Vec<_>>()));
    }

    pub fn on(&self, host: &str, words: &[&str]) -> Command {
        self.command(&[&["exec", host], words].concat())
    }

    pub fn shell(&self, host: &str, line: &str) -> String {
        succeed(&mut self.on(host, &["bash", "-c", line]))
    }

    /// `tresse run` on the first host. `flags` are split at spaces.
    pub fn job(&self, flags: &str, words: &[&str]) -> Command {
        let flags: Vec<&str> = flags.split_whitespace().collect();
        self.on(self.first_host, &[&[TRESSE, "run", "--timeout", "240", "--rsh", RSH], &flags[..], words].concat())
    }

    pub fn bytes_sent(&self, host: &str, device: &str) -> usize {
        self.shell(host, &format!("cat /sys/class/net/{device}/statistics/tx_bytes")).trim().parse().unwrap()
    }

    /// Waits until only the testbed's own shell runs in it.
    pub fn expect_no_process(&self) {
        let others = "for _ in $(seq 600); do left=$(ps -eo stat=,comm= | grep -Ev '^Z| (bash|ps|grep)$') || exit 0; sleep 0.05; done";
        self.shell(self.first_host, &format!("{others}; echo \"$left\"; exit 1"));
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        let _ = self.holder.kill().and_then(|()| self.holder.wait());
    }
}

/// A job that sends messages until it is told to stop.
pub struct Soak {
    pub launcher: Child,
    lines: Lines<BufReader<ChildStdout>>,
    place: tempfile::TempDir,
}

impl Soak {
    pub fn start(launch: impl FnOnce(&[&str]) -> Command) -> Self {
        Self::of("soak", launch)
    }

    pub fn of(case: &str, launch: impl FnOnce(&[&str]) -> Command) -> Self {
        let (place, program) = (directory(), Toolchain::Mpich4.build("network.c"));
        let mut command = launch(&[&program, case, place.path().join("stop").to_str().unwrap()]);
        let mut launcher = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut soak = Self { lines: BufReader::new(launcher.stdout.take().unwrap()).lines(), launcher, place };
        soak.go_on(2);
        soak
    }

    /// Waits for that many more lines, each of which stands for some megabytes.
    pub fn go_on(&mut self, lines: usize) {
        if self.lines.by_ref().take(lines).count() < lines {
            panic!("the job has ended: {}", std::io::read_to_string(self.launcher.stderr.take().unwrap()).unwrap());
        }
    }

    pub fn end(self) -> Ended {
        let output = self.lines.map(Result::unwrap).last().unwrap_or_default();
        Ended { output, ..self.launcher.wait_with_output().unwrap().into() }
    }

    /// Returns what it wrote as errors.
    pub fn stop(self) -> String {
        std::fs::write(self.place.path().join("stop"), "").unwrap();
        let ended = self.end();
        assert_eq!((ended.status, ended.output.as_str()), (Some(0), "ok on Tresse"), "{}", ended.errors);
        ended.errors
    }
}

pub fn needs_root() -> bool {
    assert!(is_root() || std::env::var_os("CI").is_none(), "sshd and Slurm need root");
    (!is_root()).then(|| eprintln!("skipping a server that needs root")).is_none()
}

/// Starts sshd on each host, and returns the command that logs in.
pub fn start_sshd(testbed: &Testbed, hosts: &[&str], place: &std::path::Path) -> String {
    let place = place.display();
    testbed.shell("a", &format!("mkdir /run/sshd && ssh-keygen -q -t ed25519 -N '' -f {place}/key"));
    let server =
        format!("-o HostKey={place}/key -o AuthorizedKeysFile={place}/key.pub -o StrictModes=no -o PidFile=none");
    for host in hosts {
        testbed.shell(
            host,
            &format!("/usr/sbin/sshd -f /dev/null {server} && until ss -ltn | grep -q :22; do sleep 0.02; done"),
        );
    }
    format!("ssh -F none -i {place}/key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR")
}
