//! One thread waits, as any other in MPI would, for the requests of all futures that have gone to sleep.
//!
//! Wakers are called and dropped with no lock held, since either may run an executor's code.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{task::Waker, thread};
use tresse_abi::embedded::{self, Handle};

type Sleepers = (u64, BTreeMap<u64, (Handle, Waker)>);

static SLEEPERS: Mutex<Sleepers> = Mutex::new((0, BTreeMap::new()));

fn sleepers() -> MutexGuard<'static, Sleepers> {
    SLEEPERS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn wake_sleepers() {
    loop {
        let ready: Vec<_> = embedded::with(|engine| {
            engine.mpi().wait_until(|| {
                let all = &mut sleepers().1;
                let ready: Vec<_> = all.extract_if(.., |_, (request, _)| !engine.is_pending(*request)).collect();
                (!ready.is_empty() || all.is_empty()).then_some(ready)
            })
        });
        if ready.is_empty() {
            thread::park();
        }
        ready.into_iter().for_each(|(_, (_, waker))| waker.wake());
    }
}

/// While it lives, its waker is called when its request ends.
pub(crate) struct Ticket(u64);

impl Ticket {
    /// `None` if no thread can be had.
    pub fn new(request: Handle, waker: Waker) -> Option<Self> {
        static THREAD: OnceLock<Option<thread::JoinHandle<()>>> = OnceLock::new();
        let helper = THREAD
            .get_or_init(|| thread::Builder::new().name("future-waker".into()).spawn(wake_sleepers).ok())
            .as_ref()?;
        let number = {
            let (last, all) = &mut *sleepers();
            *last += 1;
            all.insert(*last, (request, waker));
            *last
        };
        helper.thread().unpark();
        embedded::with(|engine| engine.mpi().rouse());
        Some(Self(number))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let sleeper = sleepers().1.remove(&self.0);
        drop(sleeper);
    }
}
