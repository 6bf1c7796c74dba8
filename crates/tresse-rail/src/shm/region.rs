//! Memory that some processes of a host share, beside their rings. It has no name, and goes with its last mapping.

use rustix::fs::{self, MemfdFlags, Mode, OFlags};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{io, ptr};

/// How another process finds a region: its maker's number, descriptor and inode.
pub type Whereabouts = [u64; 3];

pub struct Region {
    base: *mut u8,
    len: usize,
    /// It is not a piece of another mapping.
    is_own: bool,
}

/// Shared memory counts as a file, and past the limit of a file's size the kernel would end the process.
pub(super) fn set_len(file: BorrowedFd, len: usize) -> io::Result<()> {
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len as u64) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(fs::ftruncate(file, len as u64)?)
}

impl Region {
    fn map(file: Option<&OwnedFd>, len: usize) -> io::Result<Self> {
        let (len, both) = (len.max(1), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the mapping is new.
        let base = unsafe {
            match file {
                Some(file) => mm::mmap(ptr::null_mut(), len, both, MapFlags::SHARED, file, 0),
                None => mm::mmap_anonymous(ptr::null_mut(), len, both, MapFlags::PRIVATE),
            }
        };
        Ok(Self { base: base?.cast(), len, is_own: true })
    }

    /// # Safety
    /// The memory is aligned to 8 bytes, stays mapped for good, and may be changed through a shared reference.
    pub(super) unsafe fn lent(base: *mut u8, len: usize) -> Self {
        Self { base, len, is_own: false }
    }

    /// Zeros, for this process alone.
    pub fn private(len: usize) -> io::Result<Self> {
        Self::map(None, len)
    }

    /// Zeros, which others can open for as long as the descriptor is kept.
    pub fn create(len: usize) -> io::Result<(Self, OwnedFd, Whereabouts)> {
        // The kernel would promise any amount of shared memory, but not of private.
        drop(Self::private(len)?);
        let file = fs::memfd_create("tresse-window", MemfdFlags::CLOEXEC)?;
        set_len(file.as_fd(), len.max(1))?;
        let whereabouts = [std::process::id().into(), file.as_raw_fd() as u64, fs::fstat(&file)?.st_ino];
        Ok((Self::map(Some(&file), len)?, file, whereabouts))
    }

    pub fn open([process, descriptor, inode]: Whereabouts, len: usize) -> io::Result<Self> {
        let path = format!("/proc/{process}/fd/{descriptor}");
        let is_it = fs::stat(&path).map(|found| found.st_ino == inode && found.st_size as usize == len.max(1))?;
        if !is_it {
            return Err(io::ErrorKind::NotFound.into());
        }
        Self::map(Some(&fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?), len)
    }

    pub fn address(&self, offset: usize) -> usize {
        assert!(offset <= self.len);
        self.base.expose_provenance() + offset
    }

    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4) && offset + 4 <= self.len);
        // SAFETY: it is aligned and inside the mapping, and any bits are a valid number.
        unsafe { AtomicU32::from_ptr(self.base.add(offset).cast()) }
    }

    #[inline]
    pub fn long_word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset + 8 <= self.len);
        // SAFETY: as for a word.
        unsafe { AtomicU64::from_ptr(self.base.add(offset).cast()) }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.is_own {
            // SAFETY: no word is borrowed any more, and addresses were given out only for as long as this lived.
            let _ = unsafe { mm::munmap(self.base.cast(), self.len) };
        }
    }
}
