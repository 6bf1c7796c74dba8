//! The launcher's signals, read from a descriptor instead of handled.

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::os::fd::{FromRawFd, OwnedFd};
use std::{ffi::CStr, io, mem::MaybeUninit, ptr, time::Duration};

/// Passed on to the ranks, and expected to end them.
pub const ENDING: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
/// Only passed on.
const PASSING: [i32; 4] = [libc::SIGUSR1, libc::SIGUSR2, libc::SIGTSTP, libc::SIGCONT];

pub struct Signals(OwnedFd);

fn set_of(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: the set is emptied before anything else is done with it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(set.as_mut_ptr(), signal));
        set.assume_init()
    }
}

fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: the call only fills in the action.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr()) == 0
            && action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

impl Signals {
    /// Must come before any thread is started. Under `nohup`, a hang-up stays ignored.
    pub fn catch() -> Result<Self> {
        let wanted = || {
            ENDING
                .into_iter()
                .chain(PASSING)
                .chain([libc::SIGCHLD])
                .filter(|signal| *signal != libc::SIGHUP || !is_ignored(*signal))
        };
        // SAFETY: the sets are valid, and the new descriptor has no other owner. Exits must not be discarded, whatever
        // was inherited. With SIGTTIN blocked, reading a terminal from the background fails instead of stopping the job.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_BLOCK, &set_of(wanted().chain([libc::SIGTTIN])), ptr::null_mut());
            match libc::signalfd(-1, &set_of(wanted()), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()).context("cannot watch for signals"),
                descriptor => Ok(Self(OwnedFd::from_raw_fd(descriptor))),
            }
        }
    }

    /// The next signal, if one comes in time.
    pub fn next(&self, limit: Duration) -> Option<i32> {
        let _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Timespec::try_from(limit).ok().as_ref());
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut record).ok()?;
        record.first_chunk().map(|number| i32::from_ne_bytes(*number))
    }
}

/// For a new process, between `fork` and `exec`. A shell starts background jobs with interrupts ignored, but a rank
/// should feel those that the launcher passes on.
pub fn restore() {
    // SAFETY: these calls are safe after `fork`, and the set is valid.
    unsafe {
        libc::signal(libc::SIGINT, libc::SIG_DFL);
        libc::signal(libc::SIGQUIT, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_SETMASK, &set_of([]), ptr::null_mut());
    }
}

/// `target` is a process, or a process group if negative.
pub fn send(target: i32, signal: i32) {
    // SAFETY: it takes only numbers.
    unsafe { libc::kill(target, signal) };
}

pub fn describe(signal: i32) -> String {
    // SAFETY: it returns a C string for any number, which is copied at once.
    format!("signal {signal} ({})", unsafe { CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy())
}
