//! Background progress: threads that attend to a rank's messages while the program computes.
//!
//! One sleeps on the network, and one, started when first needed, on shared memory. While the program keeps calling
//! MPI they only look in, less and less often. Once it stays away, they wake for each thing that arrives.

use crate::{Lock, Mpi};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::{io, time::Duration};
use tresse_lock::Found;
use tresse_tcp::Watch;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(128);
/// A look costs some microseconds, so where more ranks than this share a core, each looks less often.
const FEW_ON_A_CORE: u32 = 4;
/// Between tries, while the network's alarm rings and the program is in MPI without polling. That takes as much longer as there
/// are ranks on its core, and so many tries would keep them all from it.
const RETRY: Duration = Duration::from_micros(100);
const FIRST_NAP: Duration = Duration::from_micros(200);

pub(crate) struct Attendant {
    /// The program has left more to do since the thread last looked.
    is_summoned: AtomicBool,
    /// The thread will not look soon unless the bell rings.
    is_dozing: AtomicBool,
    /// Other ranks may ask for something at any time.
    is_on_call: AtomicBool,
    on_call_pause: Duration,
    summoned_pause: Duration,
    bell: OwnedFd,
}

/// The state of a rank, which a helper touches only within [`Lock::visit`].
#[derive(Clone, Copy)]
struct Guarded(&'static Mpi, &'static Lock);

// SAFETY: see above.
unsafe impl Send for Guarded {}

impl Guarded {
    fn visit<T>(self, work: impl FnOnce(&Mpi, Found) -> T) -> Option<T> {
        self.1.visit(|found| work(self.0, found))
    }
}

fn affordable_pause(mpi: &Mpi) -> Duration {
    (SHORTEST_PAUSE * mpi.ranks_per_core.div_ceil(FEW_ON_A_CORE)).min(LONGEST_PAUSE / 2)
}

impl Attendant {
    fn start(
        name: &str,
        mpi: &'static Mpi,
        summoned_pause: Duration,
        work: impl FnOnce(&Self, Guarded) + Send + 'static,
    ) -> io::Result<&'static Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let attendant = &*Box::leak(Box::new(Self {
            is_summoned: true.into(),
            is_dozing: false.into(),
            is_on_call: false.into(),
            on_call_pause: 2 * affordable_pause(mpi),
            summoned_pause,
            bell,
        }));
        let guarded = Guarded(mpi, mpi.lock);
        let attend = move || {
            Lock::prepare_for_visits();
            work(attendant, guarded)
        };
        tresse_rail::spawn_helper(name, attend).map(|()| attendant)
    }

    pub fn set_on_call(&self, is_on_call: bool) {
        self.is_on_call.store(is_on_call, Relaxed);
    }

    /// Has the thread look soon.
    #[inline]
    pub fn summon(&self) {
        if !self.is_summoned.load(Relaxed) {
            self.is_summoned.store(true, SeqCst);
            if self.is_dozing.load(SeqCst) {
                let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
            }
        }
    }

    /// Sleeps until one of `watched` is readable, and returns which are. With no limit it waits to be summoned.
    fn sleep<const N: usize>(&self, limit: Option<Duration>, watched: [BorrowedFd; N]) -> [bool; N] {
        self.is_dozing.store(limit.is_none_or(|limit| limit > self.summoned_pause), SeqCst);
        let limit = if self.is_summoned.load(SeqCst) {
            Some(limit.map_or(self.summoned_pause, |it| it.min(self.summoned_pause)))
        } else {
            limit
        };
        let descriptors = watched.into_iter().chain([self.bell.as_fd()]);
        let mut polled: smallvec::SmallVec<[_; 3]> =
            descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let _ = poll(&mut polled, limit.and_then(|limit| Timespec::try_from(limit).ok()).as_ref());
        self.is_dozing.store(false, SeqCst);
        if !polled[N].revents().is_empty() {
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        }
        std::array::from_fn(|index| !polled[index].revents().is_empty())
    }

    fn next_pause(&self, last: Duration) -> Duration {
        let longest = if self.is_on_call.load(Relaxed) { self.on_call_pause } else { LONGEST_PAUSE };
        if self.is_summoned.swap(false, SeqCst) {
            self.summoned_pause
        } else {
            (last * 2).clamp(self.summoned_pause, longest)
        }
    }

    /// Unless it works `in_background`, it only stands in for a program that sleeps in a wait.
    pub fn for_network(mpi: &'static Mpi, watch: Watch, in_background: bool) -> io::Result<&'static Self> {
        let ranks_per_core = mpi.ranks_per_core;
        // However crowded the host is, a program that sleeps hears of the network only through this thread.
        Self::start("tresse-network", mpi, SHORTEST_PAUSE, move |attendant, rank| {
            let (mut pause, retry) = (SHORTEST_PAUSE, LONGEST_PAUSE.min(RETRY * ranks_per_core));
            loop {
                let mut is_over = false;
                let work = |mpi: &Mpi, found| {
                    // A fabric's library takes itself apart as the process exits, and must not be called then.
                    is_over = mpi.is_finished.get();
                    (!is_over && (in_background || found == Found::Napping)).then(|| (found, mpi.attend()))
                };
                let visit = rank.visit(work).flatten();
                if is_over {
                    return;
                }
                pause = attendant.next_pause(if matches!(visit, Some((Found::Active, _)) | None) {
                    pause
                } else {
                    Duration::ZERO
                });
                match visit {
                    Some((Found::Away | Found::Napping, true)) => {}
                    Some((Found::Away | Found::Napping, false)) | Some((Found::Active, true)) => {
                        attendant.sleep(None, [watch.arrivals.as_fd(), watch.alarm.as_fd()]);
                    }
                    None if !in_background => _ = attendant.sleep((pause < LONGEST_PAUSE).then_some(pause), []),
                    _ => {
                        if attendant.sleep(Some(pause), [watch.alarm.as_fd()]) == [true] && visit.is_none() {
                            std::thread::sleep(retry);
                        }
                    }
                }
            }
        })
    }

    pub fn for_shared_memory(mpi: &'static Mpi) -> io::Result<&'static Self> {
        let bed = mpi.sleeper.helper_bed();
        Self::start("tresse-progress", mpi, affordable_pause(mpi), move |attendant, rank| {
            let (mut pause, mut nap) = (Some(attendant.summoned_pause), FIRST_NAP);
            loop {
                if pause != Some(Duration::ZERO) {
                    attendant.sleep(pause, []);
                }
                let next = attendant.next_pause(pause.unwrap_or(LONGEST_PAUSE));
                let visit = rank.visit(|mpi, found| {
                    if found == Found::Away {
                        bed.lie_down();
                    }
                    // A program that waits is woken by its peers, and needs no help.
                    let is_needed = !mpi.is_finished.get();
                    (
                        found,
                        is_needed && found != Found::Napping && mpi.attend(),
                        is_needed && mpi.has_unfinished_work(),
                    )
                });
                pause = match visit {
                    Some((_, _, false)) => None,
                    Some((_, true, _)) => {
                        nap = FIRST_NAP;
                        Some(Duration::ZERO)
                    }
                    Some((Found::Away, false, _)) => {
                        bed.nap(nap);
                        nap = LONGEST_PAUSE.min(nap * 4);
                        Some(Duration::ZERO)
                    }
                    _ => Some(next),
                };
            }
        })
    }
}
