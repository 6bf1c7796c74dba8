//! The launcher's side of a job on one host.

use crate::roster::{self, Roster, Stage};
use crate::{JOB_VARIABLE, RANK_VARIABLE, SIZE_VARIABLE, inherited::Inherited, lifeline};
use rustix::fs::{self, MemfdFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use std::os::fd::{AsFd, OwnedFd};
use std::{fs::File, io, sync::atomic::Ordering::Relaxed};

/// While it lives, children of this process inherit what a rank needs. When it is dropped, the ranks are killed.
pub struct Job {
    roster: &'static Roster,
    description: String,
    lifeline: OwnedFd,
    roster_file: File,
    _held_open: [OwnedFd; 2],
}

/// One rank of this host.
#[derive(Clone, Copy, Debug)]
pub struct Seat {
    pub rank: u32,
    /// The number of the program that it runs.
    pub application: u32,
}

/// The launcher's side of [`crate::Membership::all_gather`].
pub struct Exchange {
    roster: &'static Roster,
    file: File,
}

impl Exchange {
    /// Waits until each rank of the host has given a record to exchange number `round`, counted from 0.
    pub fn collect(&self, round: u32) -> io::Result<Vec<Vec<u8>>> {
        let ranks = self.roster.ranks.load(Relaxed);
        roster::wait_for_count(&self.roster.records, (round + 1) * ranks);
        (0..ranks as usize).map(|seat| roster::read_slot(&self.file, seat)).collect()
    }

    /// Gives the ranks the records of the whole job.
    pub fn publish(&self, records: &[Vec<u8>]) -> io::Result<()> {
        let bytes = postcard::to_stdvec(records).map_err(io::Error::other)?;
        roster::write_slot(&self.file, self.roster.ranks.load(Relaxed) as usize, &bytes)?;
        roster::count_up(&self.roster.exchanges);
        Ok(())
    }
}

impl Job {
    /// `seats` are this host's part of a job of `size` ranks, in ascending order. `job` is from [`crate::draw_job`].
    pub fn create(seats: &[Seat], size: u32, cores: u32, job: u32) -> io::Result<Self> {
        let roster_file = fs::memfd_create("tresse-roster", MemfdFlags::empty())?;
        fs::ftruncate(&roster_file, size_of::<Roster>() as u64)?;
        let roster = Roster::map(roster_file.as_fd())?;
        roster.version.store(roster::VERSION, Relaxed);
        roster.ranks.store(seats.len() as u32, Relaxed);
        roster.size.store(size, Relaxed);
        roster.job.store(job, Relaxed);
        roster.cores.store(cores, Relaxed);
        for (entry, seat) in roster.entries.iter().zip(seats) {
            entry.application.store(seat.application, Relaxed);
            entry.rank.store(seat.rank, Relaxed);
        }
        let segment = fs::memfd_create("tresse-segment", MemfdFlags::empty())?;
        let (lifeline, writing_end) = rustix::pipe::pipe()?;
        fcntl_setfd(&writing_end, FdFlags::CLOEXEC)?;
        let shared = [&roster_file, &segment, &lifeline].map(|fd| Inherited::describe(fd.as_fd()));
        let description = shared.into_iter().collect::<io::Result<Vec<_>>>()?.join(",");
        Ok(Self { roster, description, lifeline, roster_file: roster_file.into(), _held_open: [writing_end, segment] })
    }

    pub fn exchange(&self) -> io::Result<Exchange> {
        Ok(Exchange { roster: self.roster, file: self.roster_file.try_clone()? })
    }

    pub fn lookout(&self) -> io::Result<crate::wait::Lookout> {
        Ok(crate::wait::Lookout { roster: self.roster, file: self.roster_file.try_clone()? })
    }

    /// The rank in a seat.
    pub fn rank(&self, seat: usize) -> u32 {
        self.roster.entries[seat].rank.load(Relaxed)
    }

    /// The variables that the rank in `seat` must be started with.
    pub fn variables(&self, seat: usize) -> [(&'static str, String); 3] {
        let (rank, size) = (self.rank(seat), self.roster.size.load(Relaxed));
        [(JOB_VARIABLE, self.description.clone()), (RANK_VARIABLE, rank.to_string()), (SIZE_VARIABLE, size.to_string())]
    }

    /// Makes a whole process group end with this process, MPI programs or not.
    pub fn tie_group(&self, group: u32) -> io::Result<()> {
        lifeline::tie(self.lifeline.as_fd(), -(group as i32))
    }

    pub fn stage(&self, seat: usize) -> Stage {
        self.roster.entries[seat].stage()
    }
}
