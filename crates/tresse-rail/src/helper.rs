//! Threads of the library's own, inside somebody else's process.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{io, mem::MaybeUninit, ptr};

static RUNNING: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn running_helpers() -> usize {
    RUNNING.load(SeqCst)
}

/// Starts a thread that takes none of the program's signals, and asks to run promptly when it wakes.
pub fn spawn_helper(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read. The new thread inherits the mask, so it has no unmasked moment.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    RUNNING.fetch_add(1, SeqCst);
    let spawned = std::thread::Builder::new().name(name.into()).spawn(|| {
        ask_for_short_slices();
        work();
        RUNNING.fetch_sub(1, SeqCst);
    });
    // SAFETY: it was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    spawned.map(drop).inspect_err(|_| _ = RUNNING.fetch_sub(1, SeqCst))
}

/// Since Linux 6.12, a thread with a shorter slice preempts one that computes; see sched_setattr(2). Older kernels
/// ignore the field, and favour a thread that has slept anyway.
fn ask_for_short_slices() {
    #[repr(C)]
    #[derive(Default)]
    struct Attributes {
        size: u32,
        policy: u32,
        flags: u64,
        nice: i32,
        priority: u32,
        runtime: u64,
        deadline: u64,
        period: u64,
    }
    let mut attributes = Attributes::default();
    // SAFETY: both calls take a structure of this layout and size, for the calling thread.
    unsafe {
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of::<Attributes>(), 0) == 0;
        if is_known && attributes.policy == libc::SCHED_OTHER as u32 {
            attributes.runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
