//! The launcher's side of a job on one host.

use crate::roster::{self, Roster, Stage};
use crate::{JOB_VARIABLE, RANK_VARIABLE, SIZE_VARIABLE, inherited::Inherited, lifeline};
use rustix::fs::{self, MemfdFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use std::os::fd::{AsFd, OwnedFd};
use std::{io, sync::atomic::Ordering::Relaxed};

/// While it lives, children of this process inherit what a rank needs. When it is dropped, the ranks are killed.
pub struct Job {
    roster: &'static Roster,
    description: String,
    lifeline: OwnedFd,
    _held_open: [OwnedFd; 3],
}

impl Job {
    /// `applications` gives, for each rank, the number of the program that it runs.
    pub fn create(applications: &[u32], cores: u32) -> io::Result<Self> {
        let roster_file = fs::memfd_create("tresse-roster", MemfdFlags::empty())?;
        fs::ftruncate(&roster_file, size_of::<Roster>() as u64)?;
        let roster = Roster::map(roster_file.as_fd())?;
        roster.version.store(roster::VERSION, Relaxed);
        roster.ranks.store(applications.len() as u32, Relaxed);
        roster.cores.store(cores, Relaxed);
        for (entry, application) in roster.entries.iter().zip(applications) {
            entry.application.store(*application, Relaxed);
        }
        let segment = fs::memfd_create("tresse-segment", MemfdFlags::empty())?;
        let (lifeline, writing_end) = rustix::pipe::pipe()?;
        fcntl_setfd(&writing_end, FdFlags::CLOEXEC)?;
        let shared = [&roster_file, &segment, &lifeline].map(|fd| Inherited::describe(fd.as_fd()));
        let description = shared.into_iter().collect::<io::Result<Vec<_>>>()?.join(",");
        Ok(Self { roster, description, lifeline, _held_open: [writing_end, roster_file, segment] })
    }

    /// The variables that `rank` must be started with.
    pub fn variables(&self, rank: usize) -> [(&'static str, String); 3] {
        let size = self.roster.ranks.load(Relaxed);
        [(JOB_VARIABLE, self.description.clone()), (RANK_VARIABLE, rank.to_string()), (SIZE_VARIABLE, size.to_string())]
    }

    /// Makes a whole process group end with this process, MPI programs or not.
    pub fn tie_group(&self, group: u32) -> io::Result<()> {
        lifeline::tie(self.lifeline.as_fd(), -(group as i32))
    }

    pub fn stage(&self, rank: usize) -> Stage {
        self.roster.entries[rank].stage()
    }
}
