//! Descriptors that pass from the launcher to a rank, even through a script that closes what it inherits.

use rustix::fs::{self, Mode, OFlags};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::{io, str::FromStr};

/// Names one of the launcher's descriptors.
#[derive(Clone, Copy)]
pub(crate) struct Inherited {
    pub launcher: u32,
    number: RawFd,
    inode: u64,
}

impl Inherited {
    pub fn describe(fd: BorrowedFd) -> io::Result<String> {
        Ok(format!("{}:{}:{}", std::process::id(), fd.as_raw_fd(), fs::fstat(fd)?.st_ino))
    }

    /// Opens the same file anew, with flags and an owner of its own.
    pub fn reopen(self, flags: OFlags) -> io::Result<OwnedFd> {
        let through = |process: String| -> io::Result<OwnedFd> {
            let path = format!("/proc/{process}/fd/{}", self.number);
            if fs::stat(&path)?.st_ino != self.inode {
                return Err(io::ErrorKind::NotFound.into());
            }
            Ok(fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())?)
        };
        through("self".into()).or_else(|_| through(self.launcher.to_string()))
    }

    pub fn open(self) -> io::Result<OwnedFd> {
        // SAFETY: the number is used only for the two calls below, which fail cleanly if it is closed.
        let inherited = unsafe { BorrowedFd::borrow_raw(self.number) };
        match fs::fstat(inherited) {
            Ok(status) if status.st_ino == self.inode => inherited.try_clone_to_owned(),
            _ => self.reopen(OFlags::RDWR),
        }
    }
}

impl FromStr for Inherited {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let fields: Vec<u64> = text.split(':').map(str::parse).collect::<Result<_, _>>().map_err(drop)?;
        let [launcher, number, inode] = fields[..] else { return Err(()) };
        Ok(Self { launcher: launcher.try_into().map_err(drop)?, number: number.try_into().map_err(drop)?, inode })
    }
}
