//! A rank's side of its job.

use crate::roster::{self, Roster, Stage};
use crate::{JOB_VARIABLE, RANK_VARIABLE, inherited::Inherited, lifeline};
use rustix::fs::{self, MemfdFlags, OFlags};
use rustix::process::{self, PTracer, Pid};
use std::os::fd::{AsFd, OwnedFd};
use std::{env, io, sync::atomic::Ordering::Relaxed};

/// Variables in which other launchers give the size of their job.
const FOREIGN_SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("cannot reach the job's shared memory: {0}")]
    Unreachable(#[from] io::Error),
    #[error("{JOB_VARIABLE} or {RANK_VARIABLE} was changed after `tresse run` set it; leave both as they are")]
    Garbled,
    #[error(
        "the launcher and the library are different releases of Tresse; start the job with this library's `tresse`"
    )]
    OtherVersion,
    #[error("rank {0} has already run an MPI program in this job; give each program its own `tresse run`")]
    AlreadyRan(u32),
    #[error("another launcher started {size} ranks ({variable}), and Tresse cannot join them; use `tresse run`")]
    ForeignLauncher { variable: &'static str, size: u32 },
}

pub struct Membership {
    pub rank: u32,
    pub size: u32,
    /// The number of this rank's program on the launcher's command line.
    pub application: u32,
    /// How many cores the ranks of this host may use between them.
    pub cores: u32,
    /// Memory that the ranks of this host share. It starts empty.
    pub segment: OwnedFd,
    roster: Option<&'static Roster>,
    _lifeline: Option<OwnedFd>,
}

impl Membership {
    /// Joins the job that started this process, or makes a job of one rank if none did.
    pub fn join() -> Result<Self, JoinError> {
        match env::var(JOB_VARIABLE) {
            Ok(description) => Self::join_described(&description),
            Err(_) => {
                let size_in =
                    |variable| Some((variable, env::var(variable).ok()?.parse().ok().filter(|size| *size > 1)?));
                match FOREIGN_SIZES.into_iter().find_map(size_in) {
                    Some((variable, size)) => Err(JoinError::ForeignLauncher { variable, size }),
                    None => Self::alone(),
                }
            }
        }
    }

    fn alone() -> Result<Self, JoinError> {
        let segment = fs::memfd_create("tresse-segment", MemfdFlags::CLOEXEC).map_err(io::Error::from)?;
        Ok(Self { rank: 0, size: 1, application: 0, cores: 1, segment, roster: None, _lifeline: None })
    }

    fn join_described(description: &str) -> Result<Self, JoinError> {
        let shared: Vec<Inherited> = description.split(',').filter_map(|part| part.parse().ok()).collect();
        let [roster, segment, lifeline] = shared[..] else { return Err(JoinError::Garbled) };
        let launcher = roster.launcher;
        let roster = Roster::map(roster.open()?.as_fd())?;
        if roster.version.load(Relaxed) != roster::VERSION {
            return Err(JoinError::OtherVersion);
        }
        let size = roster.ranks.load(Relaxed);
        let rank = env::var(RANK_VARIABLE).ok().and_then(|rank| rank.parse().ok()).filter(|rank| *rank < size);
        let rank: u32 = rank.ok_or(JoinError::Garbled)?;
        let entry = &roster.entries[rank as usize];
        let me = std::process::id();
        if let Err(holder) = entry.process.compare_exchange(0, me, Relaxed, Relaxed) {
            // A program that a living rank starts inherits its variables, but is a job of its own.
            let holder_lives = Pid::from_raw(holder as i32).is_some_and(|pid| process::test_kill_process(pid).is_ok());
            return if holder_lives { Self::alone() } else { Err(JoinError::AlreadyRan(rank)) };
        }
        // Without /proc there is no reading end of its own to be had; the launcher has tied the process group anyway.
        let lifeline = lifeline.reopen(OFlags::RDONLY | OFlags::NONBLOCK).ok();
        lifeline.iter().try_for_each(|end| lifeline::tie(end.as_fd(), me as i32))?;
        if let Some(launcher) = Pid::from_raw(launcher as i32) {
            // Lets the other ranks copy to and from this one under Yama. Kernels without Yama refuse, and need nothing.
            let _ = process::set_ptracer(PTracer::ProcessID(launcher));
        }
        let segment = segment.open()?;
        entry.set_stage(Stage::Running { process: me });
        let (application, cores) = (entry.application.load(Relaxed), roster.cores.load(Relaxed));
        Ok(Self { rank, size, application, cores, segment, roster: Some(roster), _lifeline: lifeline })
    }

    /// Whether `tresse run` follows this rank, and so reports how it ends.
    pub fn is_supervised(&self) -> bool {
        self.roster.is_some()
    }

    pub fn report(&self, stage: Stage) {
        self.roster.inspect(|roster| roster.entries[self.rank as usize].set_stage(stage));
    }

    /// Notes a fatal error, and returns whether it is the job's first, and so the one to be explained.
    pub fn is_first_to_fail(&self) -> bool {
        self.roster.is_none_or(|roster| roster.failures.fetch_add(1, Relaxed) == 0)
    }
}
