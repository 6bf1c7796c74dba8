//! What a rank does when it has nothing to do: spin, then yield, then sleep until a peer wakes it.
//!
//! A sender looks at `asleep` with no fence after its frame, because a fence would cost more than the message. It can
//! thus miss a rank that lies down in that very instant. The first nap is short for that reason: by its end the
//! frame is visible, and the flag is visible to every later sender.

use super::balance::Balance;
use super::rivals::Rivals;
use super::segment::{Mailbox, Segment};
use crate::Peer;
use rustix::thread::futex::{self, Timespec};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use std::time::{Duration, Instant};

/// Some tens of microseconds.
const SPINS: u32 = 2000;
/// Waking costs tens of microseconds, which is little beside this.
const YIELD_TIME: Duration = Duration::from_millis(4);
/// Where ranks share cores, one that yields takes turns from those that have work.
const CROWDED_YIELD_TIME: Duration = Duration::from_micros(300);
/// Among hundreds of ranks, one turn for each takes longer than that, and a collective needs a few.
const LEAST_YIELDS: u32 = 16;
/// A yield that takes longer than this has let someone else run.
const LONELY_YIELD: Duration = Duration::from_micros(8);
/// Beside rivals, a rank with no other of its job on the core spins for this long in place of yielding.
const RIVALLED_SPIN_TIME: Duration = Duration::from_micros(300);
/// One that shares its core dozes at every so many polls that find nothing.
const POLLS_AWAKE: u32 = 8;
const DOZE: Duration = Duration::from_micros(30);
const FIRST_NAP: Duration = Duration::from_micros(200);
pub const LONGEST_NAP: Duration = Duration::from_millis(50);

/// The bits of `asleep`: the program sleeps in a wait, and the thread that works while it computes.
const PROGRAM: u32 = 1;
const HELPER: u32 = 2;
/// The program has also slept through a nap. No host has so many ranks that the sums of this and of `PROGRAM` could mix.
const SOUNDLY: u32 = 1 << 16;

fn nap(mailbox: &Mailbox, sleeper: u32, time: Duration) {
    let (state, limit) = (mailbox.asleep.load(Relaxed), Timespec { tv_sec: 0, tv_nsec: time.subsec_nanos().into() });
    if state & sleeper != 0 {
        let _ = futex::wait(&mailbox.asleep, futex::Flags::empty(), state, Some(&limit));
    }
}

/// Where a rank's helper thread sleeps until a peer sends something.
pub struct HelperBed(&'static Mailbox);

impl HelperBed {
    /// The helper must look for work once more between this and its nap.
    pub fn lie_down(&self) {
        self.0.asleep.fetch_or(HELPER, SeqCst);
    }

    pub fn nap(&self, time: Duration) {
        nap(self.0, HELPER, time);
    }
}

#[inline]
pub(super) fn wake(segment: Segment, mailbox: &Mailbox) {
    #[cold]
    fn rouse(segment: Segment, mailbox: &Mailbox) {
        let sleepers = mailbox.asleep.swap(0, SeqCst);
        if sleepers != 0 {
            segment.host().sleepers.fetch_sub(sleepers & !HELPER, Relaxed);
            let _ = futex::wake(&mailbox.asleep, futex::Flags::empty(), i32::MAX as u32);
        }
    }
    if mailbox.asleep.load(Relaxed) != 0 {
        rouse(segment, mailbox);
    }
}

/// How long one wait has gone without progress.
#[derive(Default)]
pub struct Idle {
    spins: u32,
    since: Option<Instant>,
    /// The last one, which is zero just after lying down.
    nap: Option<Duration>,
}

impl Idle {
    /// Whether the rank may be marked as asleep because of this wait.
    #[inline]
    pub fn has_lain_down(&self) -> bool {
        self.spins >= SPINS
    }

    /// True at one pause of each wait that is not short.
    #[inline]
    pub fn has_just_stopped_spinning(&self) -> bool {
        self.spins == SPINS + 1
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    Spin,
    Yield,
    /// The rank has just said that it is asleep, and must look for work once more.
    LookAgain,
    /// A nap so short that nobody need watch the network meanwhile.
    Doze,
    Nap(Duration),
}

pub struct Sleeper {
    segment: Segment,
    mailbox: &'static Mailbox,
    crowded: bool,
    /// Another job or thread was seen to want this core.
    contended: AtomicBool,
    balance: Option<Balance>,
    rivals: Rivals,
    vain_polls: AtomicU32,
}

impl Sleeper {
    pub(super) fn new(segment: Segment, me: Peer, crowded: bool) -> Self {
        let balance = crowded.then(|| Balance::of_this_rank(&segment.host().loads, segment.ranks())).flatten();
        let (host, mailbox) = (segment.host(), segment.mailbox(me));
        let (record, company) = if crowded { (&host.rivals, segment.ranks()) } else { (&mailbox.rivals, 1) };
        let rivals = Rivals::new(&host.cores, record, company as u32);
        // The job's settings may leave shared memory out.
        let rivals = if crowded && company == 1 { rivals.unheeded() } else { rivals };
        Self { segment, mailbox, crowded, contended: crowded.into(), balance, rivals, vain_polls: 0.into() }
    }

    pub fn helper_bed(&self) -> HelperBed {
        HelperBed(self.mailbox)
    }

    /// Whether the host has more ranks than cores. All of its ranks find the same.
    pub fn is_crowded(&self) -> bool {
        self.crowded
    }

    /// Whether others wait for this rank's core, so that spinning would hold them up.
    #[inline]
    pub fn shares_core(&self) -> bool {
        self.contended.load(Relaxed)
    }

    /// Chooses the next pause. The caller must have looked for work since the last one. Peers on a network cannot wake it.
    #[inline]
    pub fn next(&self, idle: &mut Idle, has_network: bool) -> Pause {
        if idle.spins < SPINS && !self.shares_core() {
            idle.spins += 1;
            return Pause::Spin;
        }
        self.next_long(idle, has_network)
    }

    fn next_long(&self, idle: &mut Idle, has_network: bool) -> Pause {
        idle.spins = idle.spins.max(SPINS).saturating_add(1);
        if let Some(pause) = idle.nap.is_none().then(|| self.next_awake(idle, has_network)).flatten() {
            return pause;
        }
        if self.lie_down() {
            idle.nap = Some(Duration::ZERO);
            return Pause::LookAgain;
        }
        let last = idle.nap.unwrap_or_default();
        if !last.is_zero() {
            self.count_as_sound();
        }
        Pause::Nap(*idle.nap.insert((last * 4).clamp(FIRST_NAP, LONGEST_NAP)))
    }

    /// `None` if it is time for long naps.
    fn next_awake(&self, idle: &mut Idle, has_network: bool) -> Option<Pause> {
        let has_yielded_enough = idle.spins > SPINS + LEAST_YIELDS;
        let mut has_waited = |time| idle.since.get_or_insert_with(Instant::now).elapsed() >= time;
        if !self.rivals.are_about() {
            let patience = if self.crowded { CROWDED_YIELD_TIME } else { YIELD_TIME };
            return (!has_yielded_enough || !has_waited(patience)).then_some(Pause::Yield);
        }
        if !self.crowded && !has_waited(RIVALLED_SPIN_TIME) {
            return Some(Pause::Spin);
        }
        // Being woken by the thread that watches the network takes about a millisecond on so busy a core.
        let dozes = has_network && !has_waited(YIELD_TIME);
        dozes.then(|| if self.lie_down() { Pause::LookAgain } else { Pause::Doze })
    }

    /// Chooses the pause after a call that must not block has found nothing, on a core that is shared.
    #[inline]
    pub fn next_between_polls(&self) -> Pause {
        if !self.rivals.are_about() {
            return Pause::Yield;
        }
        match self.vain_polls.fetch_add(1, Relaxed) % POLLS_AWAKE {
            0 => Pause::Doze,
            _ if self.lie_down() => Pause::LookAgain,
            _ => Pause::Spin,
        }
    }

    /// Returns whether the rank was not marked as asleep before.
    fn lie_down(&self) -> bool {
        let (asleep, sleepers) = (&self.mailbox.asleep, &self.segment.host().sleepers);
        if asleep.load(SeqCst) & PROGRAM != 0 {
            return false;
        }
        // Counted first: a waker takes one off at once, and the count must not hide another sleeper meanwhile.
        sleepers.fetch_add(PROGRAM, SeqCst);
        let is_new = asleep.fetch_or(PROGRAM, SeqCst) & PROGRAM == 0;
        if !is_new {
            sleepers.fetch_sub(PROGRAM, Relaxed);
        }
        is_new
    }

    fn count_as_sound(&self) {
        let deepen = |state| (state & !HELPER == PROGRAM).then_some(state | SOUNDLY);
        if self.mailbox.asleep.fetch_update(SeqCst, Relaxed, deepen).is_ok() {
            self.segment.host().sleepers.fetch_add(SOUNDLY, SeqCst);
        }
    }

    #[inline]
    pub fn pause(&self, pause: Pause) {
        match pause {
            Pause::Spin => std::hint::spin_loop(),
            Pause::Yield => self.yield_core(),
            Pause::LookAgain => {}
            Pause::Doze => self.nap(DOZE),
            Pause::Nap(time) => self.nap(time),
        }
    }

    fn nap(&self, time: Duration) {
        let sleep = || self.rivals.while_asleep(|| nap(self.mailbox, PROGRAM, time));
        self.balance.as_ref().map_or_else(sleep, |balance| balance.while_asleep(sleep));
    }

    fn yield_core(&self) {
        if self.balance.as_ref().is_some_and(Balance::shift) {
            return;
        }
        if self.crowded {
            return self.rivals.yield_core();
        }
        let is_lonely = Duration::from_nanos(self.rivals.time_yield()) <= LONELY_YIELD;
        self.contended.store(!is_lonely && !self.rivals.are_about(), Relaxed);
    }

    /// Marks this rank as awake, and wakes those of its threads that sleep.
    #[inline]
    pub fn rise(&self) {
        wake(self.segment, self.mailbox);
    }

    /// Whether every rank of the host has slept through a nap, and has not been woken since.
    pub fn all_asleep(&self) -> bool {
        (self.segment.host().sleepers.load(Relaxed) / SOUNDLY) as usize == self.segment.ranks()
    }
}
