//! The page where ranks tell their launcher how far they have come.

use rustix::mm::{self, MapFlags, ProtFlags};
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};
use std::{io, os::fd::BorrowedFd, ptr};

pub const MAX_RANKS_PER_HOST: usize = 4096;

/// Changes whenever the roster or the shared segment changes shape.
pub(crate) const VERSION: u32 = 1;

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
    pub ranks: AtomicU32,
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
