//! A memory barrier that one thread has the kernel put in all the others.

use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

pub(crate) fn is_available() -> bool {
    // To register takes a microsecond while the process has one thread. Later it takes 10 ms, and so waits until it is needed.
    let is_alone = rustix::fs::stat("/proc/self/task").is_ok_and(|threads| threads.st_nlink == 3);
    if is_alone { register() } else { membarrier_query().contains_command(MembarrierCommand::PrivateExpedited) }
}

/// Returns whether it has been done.
pub(crate) fn in_all_threads() -> bool {
    let barrier = || membarrier(MembarrierCommand::PrivateExpedited).is_ok();
    barrier() || register() && barrier()
}

pub(crate) fn register() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}
