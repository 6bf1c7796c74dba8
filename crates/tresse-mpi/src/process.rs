//! The state of one rank, and the networks and threads that it keeps.

mod outcomes;
mod relief;
mod waiting;

pub use outcomes::Harvest;

use crate::allocation::Allocations;
use crate::attendant::Attendant;
use crate::peers::Peers;
use crate::rails::Rails;
use crate::stall::Stall;
use crate::start::Connected;
use crate::task::Tasks;
use crate::{Error, Lock, Peer, Result, Start, error};
use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::sync::Arc;
use std::time::Instant;
use tresse_config::Settings;
use tresse_engine::Engine;
use tresse_rail::shm::{Boards, Sleeper};
use tresse_tcp::{Directory, Tcp};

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
    pub(crate) senders: relief::Senders,
    pub(crate) allocations: RefCell<Allocations>,
    pub(crate) kept_mappings: crate::window::KeptMappings,
    /// Whether neighbours may write to this rank's memory.
    pub(crate) allows_single_copy: bool,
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
    pub(crate) ranks_per_core: u32,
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
        let (local, connected, allows_single_copy) =
            (start.open_shared_memory()?, start.connect()?, start.allows_single_copy());
        let Start { rank, size, job, locals, cores, settings, lock, fail, on_stall, own_strategies, .. } = start;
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
            senders: Default::default(),
            allocations: RefCell::default(),
            kept_mappings: Default::default(),
            allows_single_copy,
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
            ranks_per_core: (locals.len() as u32).div_ceil(cores.max(1)),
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
        let moved = moved | (!self.tasks.is_empty() && (self.run_tasks(false) | self.engine().progress()));
        self.with_wire(Tcp::prepare_for_sleep);
        if moved {
            self.rouse();
        }
        moved
    }

    pub(crate) fn has_unfinished_work(&self) -> bool {
        let engine = self.engine();
        !self.tasks.is_empty() || !engine.is_quiet() || engine.operations_under_way() > 0
    }

    /// Runs a callback of the program, which may call MPI itself.
    pub fn call_out<T>(&self, callback: impl FnOnce() -> T) -> T {
        self.lock.let_go(false, callback)
    }
}
