//! A rank's side of its job.

use crate::foreign::{self, Launcher};
use crate::roster::{self, Roster, Stage};
use crate::{JOB_VARIABLE, RANK_VARIABLE, inherited::Inherited, lifeline, wait};
use rustix::fs::{self, MemfdFlags, OFlags};
use rustix::process::{self, PTracer, Pid};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, atomic::Ordering::Relaxed};
use std::{env, fs::File, io};

/// Variables in which other launchers give the size of their job.
const FOREIGN_SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// The size of the job as its launcher's variables give it, which needs no joining. `tresse run` sets them too.
pub fn announced_size() -> u32 {
    FOREIGN_SIZES.into_iter().find_map(|variable| env::var(variable).ok()?.parse().ok()).unwrap_or(1)
}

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
    #[error(
        "another launcher started {size} ranks ({variable}), but offers neither PMI nor PMIx; give srun --mpi=pmi2 or --mpi=pmix, or use `tresse run`"
    )]
    ForeignLauncher { variable: &'static str, size: u32 },
    #[error("cannot join the job of another launcher through {0}: {1}; `tresse run` needs no such help")]
    Foreign(&'static str, io::Error),
}

pub struct Membership {
    pub rank: u32,
    pub size: u32,
    /// A random number that all ranks of the job have.
    pub job: u32,
    /// The number of this rank's program on the launcher's command line.
    pub application: u32,
    /// How many cores the ranks of this host may use between them.
    pub cores: u32,
    /// The ranks of this host, in ascending order.
    pub locals: Vec<u32>,
    /// Memory that they share. It starts empty.
    pub segment: OwnedFd,
    overseer: Overseer,
}

enum Overseer {
    Nobody,
    Tresse { roster: &'static Roster, file: File, seat: usize, _lifeline: Option<OwnedFd> },
    Foreign(Mutex<Launcher>),
}

fn locked(launcher: &Mutex<Launcher>) -> MutexGuard<'_, Launcher> {
    launcher.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn new_segment() -> io::Result<OwnedFd> {
    Ok(fs::memfd_create("tresse-segment", MemfdFlags::CLOEXEC)?)
}

impl Membership {
    /// Joins the job that started this process, or makes a job of one rank if none did.
    pub fn join() -> Result<Self, JoinError> {
        match env::var(JOB_VARIABLE) {
            Ok(description) => Self::join_described(&description),
            Err(_) => {
                if let Some((protocol, connect)) = foreign::offered() {
                    return connect().and_then(Self::join_foreign).map_err(|cause| JoinError::Foreign(protocol, cause));
                }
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
        let segment = new_segment()?;
        Ok(Self {
            rank: 0,
            size: 1,
            job: crate::draw_job(),
            application: 0,
            cores: 1,
            locals: vec![0],
            segment,
            overseer: Overseer::Nobody,
        })
    }

    fn join_foreign(mut launcher: Launcher) -> io::Result<Self> {
        let foreign::Host { locals, job, cores, segment } = launcher.find_host(new_segment()?)?;
        let foreign::Identity { rank, size, application } = launcher.identity;
        // The launcher's daemon is the parent of all its ranks here.
        let _ = process::getppid().map(|parent| process::set_ptracer(PTracer::ProcessID(parent)));
        Ok(Self { rank, size, job, application, cores, locals, segment, overseer: Overseer::Foreign(launcher.into()) })
    }

    fn join_described(description: &str) -> Result<Self, JoinError> {
        let shared: Vec<Inherited> = description.split(',').filter_map(|part| part.parse().ok()).collect();
        let [roster, segment, lifeline] = shared[..] else { return Err(JoinError::Garbled) };
        let launcher = roster.launcher;
        let file = File::from(roster.open()?);
        let roster = Roster::map(file.as_fd()).map_err(|_| JoinError::OtherVersion)?;
        if roster.version.load(Relaxed) != roster::VERSION {
            return Err(JoinError::OtherVersion);
        }
        let entries = roster.entries.iter().take(roster.ranks.load(Relaxed) as usize);
        let locals: Vec<u32> = entries.map(|entry| entry.rank.load(Relaxed)).collect();
        let rank: u32 = env::var(RANK_VARIABLE).ok().and_then(|rank| rank.parse().ok()).ok_or(JoinError::Garbled)?;
        let seat = locals.binary_search(&rank).map_err(|_| JoinError::Garbled)?;
        let (entry, size) = (&roster.entries[seat], roster.size.load(Relaxed));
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
        let overseer = Overseer::Tresse { roster, file, seat, _lifeline: lifeline };
        Ok(Self { rank, size, job: roster.job.load(Relaxed), application, cores, locals, segment, overseer })
    }

    /// Whether `tresse run` follows this rank, and so reports how it ends.
    pub fn is_supervised(&self) -> bool {
        matches!(self.overseer, Overseer::Tresse { .. })
    }

    pub fn is_under_foreign_launcher(&self) -> bool {
        matches!(self.overseer, Overseer::Foreign(_))
    }

    /// Gives a record, and waits for that of every rank. `tresse run` adds one for each of its agents after them.
    pub fn all_gather(&self, mine: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        match &self.overseer {
            Overseer::Nobody => Ok(vec![mine.to_vec()]),
            Overseer::Foreign(launcher) => locked(launcher).all_gather(mine),
            Overseer::Tresse { .. } if mine.len() > roster::LONGEST_RECORD => {
                Err(io::Error::other("this host has too many addresses; choose some with --interfaces"))
            }
            Overseer::Tresse { roster, file, seat, .. } => {
                let round = roster.exchanges.load(Relaxed);
                roster::write_slot(file, *seat, mine)?;
                roster::count_up(&roster.records);
                roster::wait_for_count(&roster.exchanges, round + 1);
                postcard::from_bytes(&roster::read_slot(file, self.locals.len())?).map_err(io::Error::other)
            }
        }
    }

    /// Under another launcher, [`Stage::Finalized`] waits for all ranks, since any may be a gateway for the others.
    pub fn report(&self, stage: Stage) {
        match &self.overseer {
            Overseer::Nobody => {}
            Overseer::Tresse { roster, seat, .. } => roster.entries[*seat].set_stage(stage),
            Overseer::Foreign(launcher) => launcher.try_lock().into_iter().for_each(|mut it| it.report(stage)),
        }
    }

    /// Tells `tresse run` of a wait that has gone on for long.
    pub fn announce(&self, wait: &wait::Wait) {
        if let Overseer::Tresse { roster, file, seat, .. } = &self.overseer {
            // Unheard, the wait only goes unexplained.
            let _ = wait::announce(roster, file, *seat, wait);
        }
    }

    /// Says that the wait which was announced goes on.
    pub fn confirm_wait(&self, is_at_rest: bool) {
        if let Overseer::Tresse { roster, seat, .. } = &self.overseer {
            wait::confirm(roster, *seat, is_at_rest);
        }
    }

    /// Notes a fatal error, and returns whether it is the host's first, and so the one to be explained.
    pub fn is_first_to_fail(&self) -> bool {
        !matches!(&self.overseer, Overseer::Tresse { roster, .. } if roster.failures.fetch_add(1, Relaxed) > 0)
    }
}
