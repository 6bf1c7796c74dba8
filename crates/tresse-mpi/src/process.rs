//! The state of one rank, and how it waits.

use crate::allocation::Allocations;
use crate::attendant::Attendant;
use crate::peers::Peers;
use crate::rails::Rails;
use crate::stall::Stall;
use crate::start::Connected;
use crate::task::Tasks;
use crate::{ContextId, Error, Lock, OperationId, Outcome, Peer, Result, Selector, Start, error};
use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tresse_config::Settings;
use tresse_engine::Engine;
use tresse_layout::Buffer;
use tresse_rail::shm::{Boards, Idle, Pause, Sleeper};
use tresse_tcp::{Directory, Tcp};

/// While senders are held back and nothing moves, their allowance grows by this much in each such time. So a program
/// that needs more than the allowance is slowed, never stopped, and one that does not need it stays small.
const RELIEF: (usize, Duration) = (400 << 10, Duration::from_millis(50));

const INTERCEPT_SPINS: u32 = 200;

pub struct Mpi {
    engine: RefCell<Engine<Rails>>,
    pub(crate) tasks: Tasks,
    pub(crate) boards: Boards,
    pub(crate) me: Peer,
    pub(crate) size: u32,
    pub(crate) sleeper: Sleeper,
    pub(crate) lock: &'static Lock,
    pub(crate) peers: Peers,
    pub(crate) stall: Stall,
    pub(crate) allocations: RefCell<Allocations>,
    /// Whether those may be shared with neighbours.
    pub(crate) may_remap: bool,
    /// How many puts and gets have gone by RDMA.
    pub remote_accesses: Cell<u64>,
    /// This rank's own.
    pub(crate) label: u32,
    /// How other jobs reach this rank, once it has a network.
    card: OnceCell<Vec<u8>>,
    /// How many windows take requests from other ranks.
    servers: Cell<i32>,
    /// `None` unless the job's own ranks use the network.
    directory: Option<Arc<Directory>>,
    network_attendant: OnceCell<&'static Attendant>,
    local_attendant: OnceCell<Option<&'static Attendant>>,
    has_neighbors: bool,
    pub(crate) is_finished: Cell<bool>,
    last_relief: Cell<Instant>,
    settings: Settings,
    strategy_names: Vec<&'static str>,
    /// Until there is a network to give them to.
    own_strategies: Cell<Vec<Box<dyn crate::strategy::Strategy>>>,
    fail: fn(Error) -> !,
}

impl Mpi {
    /// Joins the job. On one host it waits for nobody. The state lasts as long as the process.
    pub fn start(start: Start) -> Result<&'static Self> {
        let (local, connected, may_remap) = (start.open_shared_memory()?, start.connect()?, start.allows_single_copy());
        let Start { rank, size, job, locals, settings, lock, fail, on_stall, own_strategies, .. } = start;
        let strategy_names = crate::strategy::built_in().iter().chain(&own_strategies).map(|it| it.name()).collect();
        let peers = Peers::new(job, size);
        let mpi: &Self = Box::leak(Box::new(Self {
            tasks: Tasks::default(),
            boards: local.boards(),
            sleeper: local.sleeper(),
            engine: RefCell::new(Engine::new(Rails::new(local))),
            label: peers.label(Peer(rank)),
            peers,
            stall: Stall::new(on_stall),
            allocations: RefCell::default(),
            may_remap,
            remote_accesses: Cell::new(0),
            card: OnceCell::new(),
            servers: Cell::new(0),
            me: Peer(rank),
            size,
            lock,
            directory: connected.as_ref().map(|connected| connected.directory.clone()),
            network_attendant: OnceCell::new(),
            local_attendant: OnceCell::new(),
            has_neighbors: locals.len() > 1 && settings.rails.shared_memory,
            is_finished: Cell::new(false),
            last_relief: Cell::new(Instant::now()),
            settings,
            strategy_names,
            own_strategies: own_strategies.into(),
            fail,
        }));
        connected.map_or(Ok(()), |connected| mpi.adopt_network(connected)).map(|()| mpi)
    }

    fn adopt_network(&'static self, Connected { mut network, watch, card, .. }: Connected) -> Result<()> {
        network.braid.add_strategies(self.own_strategies.take());
        // It is quick only while the process has one thread.
        Lock::prepare_for_visits();
        self.engine().rail().network = Some(network);
        self.card.get_or_init(|| card);
        let attendant = Attendant::for_network(self, watch, self.settings.background_progress);
        let attendant =
            attendant.map_err(|cause| error!(OTHER, "cannot start a thread: {cause}; is `ulimit -u` low?"))?;
        self.network_attendant.get_or_init(|| attendant);
        Ok(())
    }

    /// How other jobs reach this rank. A job of one host opens the network only now.
    pub(crate) fn network_card(&'static self) -> Result<Vec<u8>> {
        if !self.has_network() {
            self.adopt_network(Connected::open(&self.settings, self.me, None, true, self.has_neighbors, self.fail)?)?;
        }
        Ok(self.card.get().cloned().unwrap_or_default())
    }

    pub(crate) fn introduce(&self, label: u32, job: u32, card: &[u8]) -> Result<()> {
        let is_of_this_job = job == self.peers.job();
        let Some(peer) = self.peers.introduce(label, is_of_this_job, card)? else { return Ok(()) };
        self.with_wire(|wire| wire.introduce(peer, card)).unwrap_or(Ok(())).map_err(|cause| error!(OTHER, "{cause}"))
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The index by which a [`crate::Service`] names a strategy.
    pub fn strategy_named(&self, name: &str) -> Result<usize> {
        crate::strategy::among(&self.strategy_names, name).map_err(|cause| error!(ARG, "{cause}"))
    }

    /// Waits until nothing is left to be written for a rank of this host.
    pub fn flush(&self) {
        self.wait_until(|| self.engine().is_quiet().then_some(()));
    }

    /// What the network has done so far.
    pub fn counters(&self) -> crate::Counters {
        self.engine().rail().network.as_ref().map(|network| network.braid.counters()).unwrap_or_default()
    }

    /// Has `observer` told of each packet that leaves, if the job uses the network.
    pub fn observe(&self, observer: tresse_braid::Observer) {
        if let Some(network) = &mut self.engine().rail().network {
            network.braid.observe(observer);
        }
    }

    pub(crate) fn fail(&self, error: Error) -> ! {
        (self.fail)(error)
    }

    pub(crate) fn count_server(&'static self, change: i32) {
        self.servers.set(self.servers.get() + change);
        if change > 0 {
            self.expect_absence();
        }
        let attendants =
            self.network_attendant.get().into_iter().chain(self.local_attendant.get().into_iter().flatten());
        attendants.for_each(|attendant| attendant.set_on_call(self.servers.get() > 0));
    }

    pub(crate) fn is_on_this_host(&self, peer: Peer) -> bool {
        self.is_local(peer) || self.with_wire(|wire| wire.is_on_this_host(peer)) == Some(true)
    }

    /// `None` unless there is a network.
    #[inline]
    pub(crate) fn with_wire<T>(&self, work: impl FnOnce(&mut Tcp) -> T) -> Option<T> {
        self.engine().rail().network.as_mut().map(|network| network.drive(|braid| work(braid.wire())))
    }

    /// Whether a program that keeps to one thread may do without the lock. The network needs its attendant.
    pub fn can_waive_lock(&self) -> bool {
        !self.has_network() || Lock::prepare_for_visits()
    }

    /// Waits until the other hosts have all that this rank has sent. It must need nothing more from them.
    pub fn drain(&self) {
        self.wait_until(|| {
            self.engine().rail().network.as_mut().is_none_or(|it| it.drive(|braid| braid.leave())).then_some(())
        });
    }

    /// For a wait on something outside MPI. The network is attended to meanwhile.
    pub fn sleep_while(&self, wait: impl FnOnce()) {
        self.summon_network_attendant();
        self.lock.let_go(true, wait);
    }

    /// Closes the network for good, after `last_words`.
    pub fn finish(&self, last_words: impl FnOnce()) {
        self.drain();
        self.sleep_while(last_words);
        self.engine().rail().network.iter_mut().for_each(|network| network.drive(|braid| braid.close()));
        self.is_finished.set(true);
    }

    #[inline]
    pub(crate) fn engine(&self) -> RefMut<'_, Engine<Rails>> {
        self.engine.borrow_mut()
    }

    /// Spares the stores that mark the engine as borrowed.
    ///
    /// # Safety
    /// `work` must reach the engine in no other way.
    #[inline(always)]
    pub(crate) unsafe fn with_engine_unmarked<T>(&self, work: impl FnOnce(&mut Engine<Rails>) -> T) -> T {
        drop(self.engine());
        // SAFETY: nothing has borrowed it, and by the caller's promise nothing will.
        work(unsafe { &mut *self.engine.as_ptr() })
    }

    #[inline(always)]
    pub fn has_network(&self) -> bool {
        self.card.get().is_some()
    }

    /// Whether `peer` shares memory with this rank.
    pub fn is_local(&self, peer: Peer) -> bool {
        self.engine().rail().is_local(peer)
    }

    /// The numbers of a peer's cluster and of its host, if the job uses the network.
    pub(crate) fn place_of(&self, peer: Peer) -> Option<[usize; 2]> {
        self.directory
            .as_ref()
            .filter(|_| self.peers.is_own(peer))
            .map(|directory| [directory.cluster(peer.index()), directory.host(peer.index())])
    }

    /// Says that the program may now go away, and that what it has started should go on meanwhile.
    #[inline]
    pub fn expect_absence(&'static self) {
        if self.settings.background_progress {
            self.summon_network_attendant();
            if self.has_neighbors {
                // Without a thread, messages still move whenever the program calls.
                let attendant = self.local_attendant.get_or_init(|| Attendant::for_shared_memory(self).ok());
                attendant.inspect(|attendant| attendant.summon());
                self.rouse();
            }
        }
    }

    #[inline]
    fn summon_network_attendant(&self) {
        self.network_attendant.get().inspect(|attendant| attendant.summon());
    }

    /// One round of progress by an attendant. It calls nothing of the program's, and gives no sender more room.
    pub(crate) fn attend(&self) -> bool {
        let moved = self.engine().progress();
        let moved = moved | (!self.tasks.is_empty() && (self.tasks.run(false) | self.engine().progress()));
        self.with_wire(Tcp::prepare_for_sleep);
        if moved {
            self.rouse();
        }
        moved
    }

    pub(crate) fn has_unfinished_work(&self) -> bool {
        let engine = self.engine();
        !self.tasks.is_empty() || !engine.is_quiet() || engine.has_active_operations()
    }

    /// Runs a callback of the program, which may call MPI itself.
    pub fn call_out<T>(&self, callback: impl FnOnce() -> T) -> T {
        self.lock.let_go(false, callback)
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
        moved |= !self.tasks.is_empty() && self.tasks.run(true);
        if moved {
            self.rouse();
        }
        moved
    }

    #[cold]
    fn relieve(&self, engine: &mut Engine<Rails>) {
        let (allowance, limit) = (engine.allowance(), self.settings.unexpected_limit);
        let deadlocked = !self.has_network() && self.sleeper.all_asleep();
        // Whether the ranks of other hosts wait is not known, so there time decides.
        let is_stuck = self.has_network() && self.last_relief.get().elapsed() >= self.settings.network_timeout;
        if allowance >= limit {
            if deadlocked || is_stuck {
                let (who, held) = (
                    if deadlocked { "every rank waits, and this one" } else { "this rank waits, and" },
                    allowance >> 20,
                );
                (self.fail)(error!(
                    NO_MEM,
                    "{who} holds {held} MiB of messages that it has not received; receive them sooner, or raise \
                     TRESSE_UNEXPECTED_LIMIT"
                ));
            }
        } else if deadlocked || self.last_relief.get().elapsed() >= RELIEF.1 {
            self.last_relief.set(Instant::now());
            engine.set_allowance((allowance + if deadlocked { allowance } else { RELIEF.0 }).min(limit));
        }
    }

    /// One round of progress.
    pub fn advance(&self) {
        self.progress();
    }

    /// One round of progress, for a call that must not block. Programs spin on such calls, so it gives way to others.
    /// Returns whether anything moved.
    #[inline]
    pub fn poll(&self) -> bool {
        let moved = self.progress();
        if !moved && self.sleeper.shares_core() {
            self.pause(Pause::Yield);
        }
        moved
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
            match self.sleeper.next(idle) {
                Pause::Spin if !self.has_network() => self.lock.give_way(std::hint::spin_loop),
                pause => self.pause(pause),
            }
        }
    }

    #[inline(never)]
    fn pause(&self, pause: Pause) {
        if let Pause::Nap(time) = pause {
            self.stall.note_nap(time);
            // Only the attendant hears the network while this thread sleeps.
            self.summon_network_attendant();
            return self.lock.let_go(true, || self.sleeper.pause(pause));
        }
        if let Some(network) = self.engine().rail().network.as_mut().filter(|_| pause == Pause::Spin) {
            network.note_spin();
        }
        self.lock.give_way(|| self.sleeper.pause(pause));
    }

    /// A blocking receive of a message that comes within microseconds, while nothing else is going on.
    #[inline(always)]
    pub(crate) fn intercept(&self, context: ContextId, wanted: Selector, buffer: &Buffer) -> Option<(Selector, usize)> {
        let mut engine = self.engine();
        if !engine.is_clear(context) || !self.tasks.is_empty() || engine.expects_frames(buffer) {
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

    #[inline(always)]
    pub fn has_ended(&self, id: OperationId) -> Result<bool> {
        self.engine().outcome(id).map(|outcome| outcome.is_some()).map_err(|_| unknown_operation())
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
        self.stall.awaited.set(Some(id));
        self.wait_until(|| (!matches!(self.engine().outcome(id), Ok(None))).then_some(()));
        self.stall.awaited.set(None);
    }

    #[inline]
    pub fn take_outcome(&self, id: OperationId) -> Option<Outcome> {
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
pub struct Harvest<'a>(RefMut<'a, Engine<Rails>>);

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

#[cold]
fn unknown_operation() -> Error {
    error!(REQUEST, "the request has already been completed or freed")
}
