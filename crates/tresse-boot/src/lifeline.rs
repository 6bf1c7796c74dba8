//! Ends ranks when their launcher is gone, with no thread and no signal handler.
//!
//! The launcher holds the only writing end of a pipe. When that closes, even by `kill -9`, the kernel signals the
//! owner of each reading end that asked for it (`O_ASYNC`, see fcntl(2)), and the signal chosen is `SIGKILL`.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

const F_SETSIG: libc::c_int = 10;

/// `owner` is a process, or a process group if negative.
pub(crate) fn tie(reading_end: BorrowedFd, owner: i32) -> io::Result<()> {
    for (command, value) in
        [(F_SETSIG, libc::SIGKILL), (libc::F_SETOWN, owner), (libc::F_SETFL, libc::O_ASYNC | libc::O_NONBLOCK)]
    {
        // SAFETY: each of these commands takes an integer.
        if unsafe { libc::fcntl(reading_end.as_raw_fd(), command, value) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    match rustix::io::read(reading_end, &mut [0]) {
        Ok(0) => Err(io::Error::other("the launcher has ended")),
        _ => Ok(()),
    }
}
