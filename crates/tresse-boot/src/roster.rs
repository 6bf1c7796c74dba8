//! The file where ranks tell their launcher how far they have come. After the roster itself, it has a slot for the
//! record that each rank gives to an exchange, and then the records of the whole job.

use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::thread::futex;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, Ordering};
use std::{fs::File, io, os::fd::BorrowedFd, os::unix::fs::FileExt, ptr};

pub const MAX_RANKS_PER_HOST: usize = 4096;

/// Changes whenever the roster or the shared segment changes shape.
pub(crate) const VERSION: u32 = 3;
pub(crate) const LONGEST_RECORD: usize = 64 << 10;

/// Where a seat's record goes. After the last seat come those of the whole job.
pub(crate) fn slot(seat: usize) -> u64 {
    (size_of::<Roster>() + seat * (8 + LONGEST_RECORD)) as u64
}

pub(crate) fn write_slot(file: &File, seat: usize, bytes: &[u8]) -> io::Result<()> {
    file.write_all_at(&[&(bytes.len() as u64).to_le_bytes(), bytes].concat(), slot(seat))
}

pub(crate) fn read_slot(file: &File, seat: usize) -> io::Result<Vec<u8>> {
    let mut len = [0; 8];
    file.read_exact_at(&mut len, slot(seat))?;
    let mut bytes = vec![0; u64::from_le_bytes(len).min(file.metadata()?.len()) as usize];
    file.read_exact_at(&mut bytes, slot(seat) + 8).map(|()| bytes)
}

pub(crate) fn count_up(counter: &AtomicU32) {
    counter.fetch_add(1, Ordering::AcqRel);
    let _ = futex::wake(counter, futex::Flags::empty(), i32::MAX as u32);
}

pub(crate) fn wait_for_count(counter: &AtomicU32, wanted: u32) {
    while let count = counter.load(Ordering::Acquire)
        && count < wanted
    {
        let _ = futex::wait(counter, futex::Flags::empty(), count, None);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// `MPI_Init` has not been called.
    Outside,
    Running {
        process: u32,
    },
    Finalized,
    /// The program called `MPI_Abort`.
    Aborted {
        code: i32,
    },
    /// The library met a fatal error, and has reported it.
    Failed {
        code: i32,
    },
}

#[repr(C)]
pub(crate) struct Roster {
    pub version: AtomicU32,
    /// How many ranks this host has, and the whole job.
    pub ranks: AtomicU32,
    pub size: AtomicU32,
    /// A random number that the whole job has.
    pub job: AtomicU32,
    /// How many records the host's ranks have given, and how many exchanges are complete.
    pub records: AtomicU32,
    pub exchanges: AtomicU32,
    /// How many cores the ranks may use between them.
    pub cores: AtomicU32,
    /// How many ranks have met a fatal error.
    pub failures: AtomicU32,
    pub entries: [Entry; MAX_RANKS_PER_HOST],
}

#[repr(C)]
pub(crate) struct Entry {
    stage: AtomicU32,
    code: AtomicI32,
    pub process: AtomicU32,
    pub application: AtomicU32,
    pub rank: AtomicU32,
    /// When the rank's long wait began, and when it last looked for work in it; see `wait.rs`.
    pub waits_since: AtomicU64,
    pub seen: AtomicU64,
}

impl Roster {
    /// Maps the roster for the rest of the process's life. The file must be as long as a roster.
    pub fn map(file: BorrowedFd) -> io::Result<&'static Self> {
        if (rustix::fs::fstat(file)?.st_size as usize) < size_of::<Self>() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // SAFETY: the mapping is new, long enough and never unmapped, and holds only atomics.
        unsafe {
            let both = ProtFlags::READ | ProtFlags::WRITE;
            Ok(&*mm::mmap(ptr::null_mut(), size_of::<Self>(), both, MapFlags::SHARED, file, 0)?.cast())
        }
    }
}

impl Entry {
    pub fn stage(&self) -> Stage {
        let (stage, code) = (self.stage.load(Ordering::Acquire), self.code.load(Ordering::Relaxed));
        match stage {
            0 => Stage::Outside,
            1 => Stage::Running { process: self.process.load(Ordering::Relaxed) },
            2 => Stage::Finalized,
            3 => Stage::Aborted { code },
            _ => Stage::Failed { code },
        }
    }

    pub fn set_stage(&self, stage: Stage) {
        let (stage, code) = match stage {
            Stage::Outside => (0, 0),
            Stage::Running { .. } => (1, 0),
            Stage::Finalized => (2, 0),
            Stage::Aborted { code } => (3, code),
            Stage::Failed { code } => (4, code),
        };
        self.code.store(code, Ordering::Relaxed);
        self.stage.store(stage, Ordering::Release);
    }
}
