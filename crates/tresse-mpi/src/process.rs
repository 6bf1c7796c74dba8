//! The state of one rank, and how it waits.

use crate::task::Tasks;
use crate::{ContextId, Error, Lock, OperationId, Outcome, Peer, Result, Selector, error};
use std::cell::{Cell, RefCell, RefMut};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};
use tresse_config::Settings;
use tresse_engine::Engine;
use tresse_layout::Buffer;
use tresse_rail::shm::{self, Boards, Idle, Pause, SharedMemory, Sleeper};

/// While senders are held back and nothing moves, their allowance grows by this much in each such time. So a program
/// that needs more than the allowance is slowed, never stopped, and one that does not need it stays small.
const RELIEF: (usize, Duration) = (400 << 10, Duration::from_millis(50));

const INTERCEPT_SPINS: u32 = 200;

pub struct Start<'a> {
    pub rank: u32,
    pub size: u32,
    /// How many cores the ranks may use between them.
    pub cores: u32,
    pub segment: BorrowedFd<'a>,
    pub settings: Settings,
    pub lock: &'static Lock,
    /// Ends the job, for a fault that belongs to no one call.
    pub fail: fn(Error) -> !,
}

pub struct Mpi {
    engine: RefCell<Engine<SharedMemory>>,
    pub(crate) tasks: Tasks,
    pub(crate) boards: Boards,
    pub(crate) me: Peer,
    pub(crate) size: u32,
    sleeper: Sleeper,
    lock: &'static Lock,
    last_relief: Cell<Instant>,
    unexpected_limit: usize,
    fail: fn(Error) -> !,
}

impl Mpi {
    /// Joins the job's shared memory. It waits for nobody, and the state lasts as long as the process.
    pub fn start(start: Start) -> Result<&'static Self> {
        let Start { rank, size, settings, lock, fail, .. } = start;
        let options = shm::Options { single_copy: settings.single_copy, huge_pages: settings.huge_pages };
        let rail = SharedMemory::open(start.segment, Peer(rank), size as usize, options).map_err(|cause| {
            error!(NO_MEM, "cannot map shared memory for {size} ranks: {cause}; is `ulimit -v` or `ulimit -f` low?")
        })?;
        Ok(Box::leak(Box::new(Self {
            tasks: Tasks::default(),
            boards: rail.boards(),
            sleeper: rail.sleeper(size > start.cores),
            engine: RefCell::new(Engine::new(rail, size as usize)),
            me: Peer(rank),
            size,
            lock,
            last_relief: Cell::new(Instant::now()),
            unexpected_limit: settings.unexpected_limit,
            fail,
        })))
    }

    #[inline]
    pub(crate) fn engine(&self) -> RefMut<'_, Engine<SharedMemory>> {
        self.engine.borrow_mut()
    }

    /// Runs a callback of the program, which may call MPI itself.
    pub fn call_out<T>(&self, callback: impl FnOnce() -> T) -> T {
        self.lock.let_go(callback)
    }

    /// Wakes threads of this rank that sleep in a wait, because what they wait for may have happened.
    #[inline]
    pub fn rouse(&self) {
        self.sleeper.rise();
    }

    /// Moves all that can move now, and returns whether anything did.
    #[inline(always)]
    fn progress(&self) -> bool {
        let mut engine = self.engine();
        let mut moved = engine.progress();
        if !moved && engine.is_holding_back() {
            self.relieve(&mut engine);
        }
        drop(engine);
        moved |= !self.tasks.is_empty() && self.tasks.run();
        if moved {
            self.rouse();
        }
        moved
    }

    #[cold]
    fn relieve(&self, engine: &mut Engine<SharedMemory>) {
        let (allowance, limit) = (engine.allowance(), self.unexpected_limit);
        let deadlocked = self.sleeper.all_asleep();
        if deadlocked && allowance >= limit {
            (self.fail)(error!(
                NO_MEM,
                "every rank waits, and this one holds {} MiB of messages that it has not received; receive them \
                 sooner, or raise TRESSE_UNEXPECTED_LIMIT",
                allowance >> 20
            ));
        }
        if deadlocked || self.last_relief.get().elapsed() >= RELIEF.1 {
            self.last_relief.set(Instant::now());
            engine.set_allowance((allowance + if deadlocked { allowance } else { RELIEF.0 }).min(limit));
        }
    }

    /// One round of progress.
    pub fn advance(&self) {
        self.progress();
    }

    /// One round of progress, for a call that must not block. Programs spin on such calls, so it gives way to others.
    pub fn poll(&self) {
        if !self.progress() && self.sleeper.shares_core() {
            self.lock.let_go(|| self.sleeper.pause(Pause::Yield));
        }
    }

    /// Makes progress until `ready` has an answer.
    #[inline(always)]
    pub fn wait_until<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        let mut idle = Idle::default();
        loop {
            if let Some(answer) = ready() {
                if idle.has_lain_down() {
                    self.rouse();
                }
                return answer;
            }
            self.step(&mut idle);
        }
    }

    #[inline(always)]
    fn step(&self, idle: &mut Idle) {
        if self.progress() {
            *idle = Idle::default();
        } else {
            let pause = self.sleeper.next(idle);
            self.lock.let_go(|| self.sleeper.pause(pause));
        }
    }

    /// A blocking receive of a message that comes within microseconds, while nothing else is going on.
    #[inline(always)]
    pub(crate) fn intercept(&self, context: ContextId, wanted: Selector, buffer: &Buffer) -> Option<(Selector, usize)> {
        let mut engine = self.engine();
        if !engine.is_clear(context) || !self.tasks.is_empty() {
            return None;
        }
        for _ in 0..if self.sleeper.shares_core() { 1 } else { INTERCEPT_SPINS } {
            if let Some(received) = engine.intercept(context, wanted, buffer) {
                return received;
            }
            std::hint::spin_loop();
        }
        None
    }

    /// How an operation ended, if it has.
    #[inline]
    pub fn outcome(&self, id: OperationId) -> Result<Option<Outcome>> {
        self.engine().outcome(id).map(Option::<&Outcome>::copied).map_err(|_| unknown_operation())
    }

    /// Forgets an operation. One that has not ended goes on.
    #[inline]
    pub fn release(&self, id: OperationId) {
        self.engine().release(id);
    }

    /// Waits for an operation of this library's own, and forgets it.
    #[inline]
    pub fn complete(&self, id: OperationId) -> Outcome {
        self.wait_until(|| self.take_outcome(id))
    }

    /// Waits for an operation that the program names, shows `ended` how it ended, and forgets it.
    #[inline(always)]
    pub fn complete_with(&self, id: OperationId, ended: impl FnOnce(&Outcome) -> Result<()>) -> Result<()> {
        let mut engine = self.engine();
        if !matches!(engine.outcome(id), Ok(Some(_))) {
            drop(engine);
            self.wait_for(id);
            engine = self.engine();
        }
        let Ok(Some(outcome)) = engine.outcome(id) else { return Err(unknown_operation()) };
        let result = ended(outcome);
        engine.release(id);
        result
    }

    #[inline(never)]
    fn wait_for(&self, id: OperationId) {
        self.wait_until(|| (!matches!(self.engine().outcome(id), Ok(None))).then_some(()));
    }

    #[inline]
    pub(crate) fn take_outcome(&self, id: OperationId) -> Option<Outcome> {
        let mut engine = self.engine();
        let outcome = *engine.outcome(id).expect("nobody else releases it")?;
        engine.release(id);
        Some(outcome)
    }

    #[inline(always)]
    pub fn harvest(&self) -> Harvest<'_> {
        Harvest(self.engine())
    }

    pub fn cancel(&self, id: OperationId) {
        self.engine().cancel(id);
        self.rouse();
    }

    /// An error if the operation was a receive whose message did not fit.
    #[inline(always)]
    pub fn check_fit(outcome: &Outcome) -> Result<()> {
        if outcome.len <= outcome.room { Ok(()) } else { Err(truncated(outcome)) }
    }
}

/// Takes many operations that have ended, in a row. Nothing else may be done while it lives.
pub struct Harvest<'a>(RefMut<'a, Engine<SharedMemory>>);

impl Harvest<'_> {
    /// If the operation has ended without error, shows `ended` how, forgets it, and returns `true`.
    #[inline(always)]
    pub fn take(&mut self, id: OperationId, ended: impl FnOnce(&Outcome)) -> bool {
        self.0.take_if(id, |outcome| (outcome.len <= outcome.room).then(|| ended(outcome)).is_some())
    }
}

#[cold]
fn truncated(&Outcome { len, room, selector: Selector { source, tag }, context, .. }: &Outcome) -> Error {
    error!(
        TRUNCATE,
        "a message of {len} bytes from rank {source} with tag {tag} does not fit in the buffer of {room} bytes"
    )
    .in_context(context)
}

fn unknown_operation() -> Error {
    error!(REQUEST, "the request has already been completed or freed")
}
