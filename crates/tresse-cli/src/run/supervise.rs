//! Follows the ranks until all have ended, and ends them all when one fails.

use super::signals::{self, Signals};
use crate::{Status, hang::Watch};
use anyhow::Result;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};
use tresse_boot::{Job, Stage, exit_status};

/// How often the roster is read, for what no exit of a child reveals.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// From asking the others to end after a failure, to killing them.
const GRACE_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// From passing on a signal that should end them, to killing them: time to write a checkpoint.
const GRACE_AFTER_SIGNAL: Duration = Duration::from_secs(10);

struct Rank {
    child: Child,
    exit: Option<ExitStatus>,
    /// Its MPI program was found dead at the last check, inside a script that is still running.
    suspected: bool,
}

/// The rest of a job that has other hosts.
pub trait Coordinator {
    /// Tells of this host's failure.
    fn report(&self, failure: &Status, ends_job: bool);

    /// Why the job must end, if it must. It is asked only until it has said so.
    fn must_end(&self) -> Option<Status>;

    /// Whether any rank has called `MPI_Init`, given whether one has `here`.
    fn uses_mpi(&self, here: bool) -> bool;

    /// All ranks here have ended, and one never called `MPI_Init`. That is this failure if a rank elsewhere does.
    fn note_outsider(&self, _failure: Status) {}

    /// Whether this process stops with its ranks.
    fn is_foreground(&self) -> bool {
        false
    }
}

/// A job with no other host.
pub struct Alone {
    pub watch: Watch,
    pub timeout: Option<Duration>,
    pub start: Instant,
}

impl Coordinator for Alone {
    fn report(&self, _: &Status, _: bool) {}

    fn must_end(&self) -> Option<Status> {
        let timeout = self.timeout.filter(|timeout| self.start.elapsed() >= *timeout);
        self.watch.verdict().or_else(|| Some(self.watch.out_of_time(timeout?)()))
    }

    fn uses_mpi(&self, here: bool) -> bool {
        here
    }

    fn is_foreground(&self) -> bool {
        true
    }
}

struct Supervisor<'a> {
    job: &'a Job,
    coordinator: &'a dyn Coordinator,
    /// Follows a rank's number in a message.
    place: &'a str,
    ranks: Vec<Rank>,
    /// The first one. Its message is empty if the rank has explained itself.
    failure: Option<Status>,
    /// Set once the job is ending.
    kill_at: Option<Instant>,
}

/// Returns the job's failure, if it had one.
pub fn follow(
    job: &Job,
    children: Vec<Child>,
    place: &str,
    signals: &Signals,
    coordinator: &dyn Coordinator,
) -> Result<Option<Status>> {
    let ranks = children.into_iter().map(|child| Rank { child, exit: None, suspected: false }).collect();
    let mut supervisor = Supervisor { job, coordinator, place, ranks, failure: None, kill_at: None };
    let mut checked = Instant::now();
    while supervisor.ranks.iter().any(|rank| rank.exit.is_none()) {
        if let Some(failure) = supervisor.kill_at.is_none().then(|| coordinator.must_end()).flatten() {
            supervisor.end(failure);
        }
        match signals.next(CHECK_INTERVAL) {
            Some(libc::SIGCHLD) => supervisor.reap()?,
            Some(signal) => supervisor.pass_on(signal),
            None => {}
        }
        if checked.elapsed() >= CHECK_INTERVAL {
            checked = Instant::now();
            supervisor.check_roster();
        }
        if supervisor.kill_at.is_some_and(|time| Instant::now() >= time) {
            supervisor.send(libc::SIGKILL);
        }
    }
    // A script may have hidden how its MPI program ended.
    (0..supervisor.ranks.len()).for_each(|rank| supervisor.judge_program(rank));
    let outside = (0..supervisor.ranks.len()).find(|seat| job.stage(*seat) == Stage::Outside);
    outside
        .filter(|_| supervisor.failure.is_none())
        .inspect(|seat| coordinator.note_outsider(supervisor.outsider(*seat)));
    Ok(supervisor.failure)
}

fn is_running(process: u32) -> bool {
    let Some(pid) = rustix::process::Pid::from_raw(process as i32) else { return false };
    let is_zombie = || {
        std::fs::read_to_string(format!("/proc/{process}/stat"))
            .is_ok_and(|status| status.rsplit(") ").next().is_some_and(|rest| rest.starts_with('Z')))
    };
    rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH) && !is_zombie()
}

impl Supervisor<'_> {
    /// Reaches the ranks' process group, and any rank that has left it.
    fn send(&self, signal: i32) {
        let group = self.ranks[0].child.id() as i32;
        signals::send(-group, signal);
        for rank in self.ranks.iter().filter(|rank| rank.exit.is_none()) {
            let pid = rustix::process::Pid::from_child(&rank.child);
            if rustix::process::getpgid(Some(pid)).is_ok_and(|own| own.as_raw_nonzero().get() != group) {
                signals::send(rank.child.id() as i32, signal);
            }
        }
    }

    fn pass_on(&mut self, signal: i32) {
        self.send(signal);
        if signal == libc::SIGTSTP && self.coordinator.is_foreground() {
            signals::send(std::process::id() as i32, libc::SIGSTOP);
        } else if signals::ENDING.contains(&signal) {
            // A second signal does not wait.
            self.kill_at =
                Some(Instant::now() + if self.kill_at.is_some() { Duration::ZERO } else { GRACE_AFTER_SIGNAL });
        }
    }

    fn name(&self, seat: usize) -> String {
        format!("rank {}{}", self.job.rank(seat), self.place)
    }

    fn outsider(&self, seat: usize) -> Status {
        Status(1, format!("{} exited without calling MPI_Init, and the others wait for it", self.name(seat)))
    }

    fn note(&mut self, failure: Status, ends_job: bool) {
        if self.failure.is_none() || (ends_job && self.kill_at.is_none()) {
            // After a signal, the ranks of every host have their time to end.
            self.coordinator.report(&failure, ends_job && self.kill_at.is_none());
        }
        self.failure.get_or_insert(failure);
    }

    fn end(&mut self, failure: Status) {
        self.note(failure, true);
        if self.kill_at.is_none() {
            self.kill_at = Some(Instant::now() + GRACE_AFTER_FAILURE);
            self.send(libc::SIGTERM);
        }
    }

    fn reap(&mut self) -> Result<()> {
        for rank in 0..self.ranks.len() {
            if self.ranks[rank].exit.is_none()
                && let Some(exit) = self.ranks[rank].child.try_wait()?
            {
                self.ranks[rank].exit = Some(exit);
                self.judge_exit(rank, exit);
            }
        }
        Ok(())
    }

    fn judge_exit(&mut self, rank: usize, exit: ExitStatus) {
        let failure = match (exit.signal(), exit.code().unwrap_or(0)) {
            (Some(signal), _) => {
                Status(128 + signal as u8, format!("{} was killed by {}", self.name(rank), signals::describe(signal)))
            }
            (None, 0) => return self.judge_program(rank),
            (None, code) => Status(code as u8, format!("{} exited with status {code}", self.name(rank))),
        };
        match self.job.stage(rank) {
            Stage::Aborted { .. } | Stage::Failed { .. } => self.judge_program(rank),
            // Nobody waits for it any more, so the others may finish their work.
            Stage::Finalized if exit.signal().is_none() => self.note(failure, false),
            _ => self.end(failure),
        }
    }

    /// Judges by what the rank's MPI program last said.
    fn judge_program(&mut self, rank: usize) {
        match self.job.stage(rank) {
            Stage::Aborted { code } => {
                self.end(Status(exit_status(code), format!("{} called MPI_Abort with code {code}", self.name(rank))))
            }
            Stage::Failed { code } => self.end(Status(exit_status(code), String::new())),
            Stage::Running { process } if !is_running(process) => {
                self.end(Status(1, format!("{} ended without calling MPI_Finalize", self.name(rank))))
            }
            _ => {}
        }
    }

    fn check_roster(&mut self) {
        let uses_mpi =
            self.coordinator.uses_mpi((0..self.ranks.len()).any(|rank| self.job.stage(rank) != Stage::Outside));
        for rank in 0..self.ranks.len() {
            let Rank { child, exit, suspected } = &mut self.ranks[rank];
            match self.job.stage(rank) {
                Stage::Outside if uses_mpi && exit.is_some() => self.end(self.outsider(rank)),
                Stage::Running { process } if process == child.id() => {}
                // The script gets one more interval in which to exit with the program's own status.
                Stage::Running { process } if !*suspected => *suspected = !is_running(process),
                _ => self.judge_program(rank),
            }
        }
    }
}
