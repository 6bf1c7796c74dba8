//! Communicators, and point-to-point messages on them.

mod create;
mod join;

use crate::Service;
use crate::collective::{Sites, Team};
use crate::{Arrival, ContextId, Group, Mpi, OperationId, Peer, Result, Selector, Topology, error};
use create::Seat;
use rustc_hash::FxHashMap;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use tresse_engine::Destination;
use tresse_layout::Buffer;

pub struct Comm {
    pub(crate) mpi: &'static Mpi,
    rank: u32,
    seat: Seat,
    group: Group,
    remote_group: Option<Group>,
    topology: Option<Rc<Topology>>,
    /// Empty only while a non-blocking duplication is under way.
    routes: OnceCell<Routes>,
    /// How many collectives have been called, which tells their messages apart.
    collectives: Cell<u32>,
    /// For the short reductions, of which it has one at a time.
    working_space: OnceCell<Buffer>,
    /// How many partitioned operations have been made.
    pub(crate) partitioned: RefCell<FxHashMap<PartitionedKey, u32>>,
    /// How the network serves its messages, if not as it does any.
    service: Cell<Option<Service>>,
    is_tied: Cell<bool>,
}

pub(crate) struct Routes {
    /// Where point-to-point ranks lead: to the remote group, if there is one.
    pub targets: Rc<[Destination]>,
    pub local: Rc<[Destination]>,
    pub team: Option<Team>,
    /// How the local group divides between hosts.
    pub sites: Option<Rc<Sites>>,
    /// Otherwise a member may be of an older release. All members find the same.
    pub is_one_job: bool,
}

impl Comm {
    #[inline]
    pub fn mpi(&self) -> &'static Mpi {
        self.mpi
    }

    #[inline]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    pub fn me(&self) -> Peer {
        self.mpi.me
    }

    #[inline]
    pub fn context(&self) -> ContextId {
        self.seat.context
    }

    /// A number that all members have for it, and no other communicator of theirs.
    pub fn identity(&self) -> u64 {
        let firsts = self.routes.get().into_iter().flat_map(|routes| [routes.local[0], routes.targets[0]]);
        firsts
            .map(|first| u64::from(self.mpi.peers.label(first.peer)) << 32 | u64::from(first.context.0))
            .min()
            .unwrap_or(0)
    }

    /// Whether its messages to `peer` go to that context of the peer's.
    pub fn leads_to(&self, peer: Peer, context: ContextId) -> bool {
        self.routes.get().is_some_and(|routes| routes.targets.iter().any(|to| (to.peer, to.context) == (peer, context)))
    }

    pub fn group(&self) -> &Group {
        &self.group
    }

    /// `Some` for an intercommunicator.
    #[inline]
    pub fn remote_group(&self) -> Option<&Group> {
        self.remote_group.as_ref()
    }

    /// How many ranks a message can go to: none, until the communicator is complete.
    #[inline]
    pub fn target_count(&self) -> usize {
        self.routes.get().map_or(0, |routes| routes.targets.len())
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref()
    }

    #[inline(always)]
    pub(crate) fn team(&self) -> Option<&Team> {
        self.routes.get()?.team.as_ref()
    }

    pub(crate) fn next_collective_tag(&self) -> u32 {
        self.collectives.get()
    }

    /// Gives the next collective its tag.
    #[inline(always)]
    pub(crate) fn count_collective(&self) -> u32 {
        self.collectives.replace((self.collectives.get() + 1) % (1 << 31))
    }

    /// Room for two frames.
    pub(crate) fn working_space(&self) -> Result<&Buffer> {
        match self.working_space.get() {
            Some(space) => Ok(space),
            None => Ok(Buffer::scratch(2 * tresse_rail::shm::FRAME_CAPACITY)
                .map(|space| self.working_space.get_or_init(|| space))?),
        }
    }

    #[inline]
    pub(crate) fn routes(&self) -> Result<&Routes> {
        self.routes.get().ok_or_else(|| error!(COMM, "the communicator is used before its MPI_Comm_idup has completed"))
    }

    /// Sends at once, if the message is of a few words and for a rank of this host that has room for it.
    #[inline(always)]
    pub fn try_send_short(&self, rank: u32, tag: u32, buffer: &Buffer) -> bool {
        let Some(to) = self.routes.get().and_then(|routes| routes.targets.get(rank as usize)) else { return false };
        let (to, selector) = (*to, Selector { source: self.rank, tag });
        // SAFETY: the engine calls nothing above it.
        unsafe {
            self.mpi.with_engine_unmarked(
                #[inline(always)]
                |engine| engine.try_send_short(to, selector, buffer),
            )
        }
    }

    /// The same for a message of one frame.
    #[inline(always)]
    pub fn try_send_frame(&self, rank: u32, tag: u32, buffer: &Buffer) -> bool {
        let Some(to) = self.routes.get().and_then(|routes| routes.targets.get(rank as usize)) else { return false };
        let mut engine = self.mpi.engine();
        engine.rail().local.is_open_to(to.peer) && engine.try_send(*to, Selector { source: self.rank, tag }, buffer)
    }

    /// Receives a short message that is about to come, and returns its sender, tag and length. Only for one thread.
    #[inline(always)]
    pub fn try_receive(&self, selector: Selector, buffer: &Buffer) -> Option<(Selector, usize)> {
        if self.mpi.has_network() && !self.expects_neighbor(selector.source) {
            return None;
        }
        self.mpi.intercept(self.context(), selector, buffer)
    }

    /// Whether a message from `source` would come through shared memory, and the network can wait meanwhile.
    #[cold]
    fn expects_neighbor(&self, source: u32) -> bool {
        let mut engine = self.mpi.engine();
        let (rails, target) = (engine.rail(), self.routes.get().and_then(|routes| routes.targets.get(source as usize)));
        target.is_some_and(|target| rails.is_local(target.peer))
            && rails.network.as_mut().is_some_and(|it| it.can_wait())
    }

    /// Wakes the members on this host that sleep, since something has changed in memory that they share.
    pub(crate) fn wake_neighbors(&self) {
        self.mpi.boards.wake(self.group.peers().iter().copied().filter(|peer| self.mpi.is_local(*peer)));
    }

    pub fn service(&self) -> Service {
        self.service.get().unwrap_or_default()
    }

    /// Sets how the network serves what this rank sends on the communicator.
    pub fn set_service(&self, service: Option<Service>) {
        if self.service.replace(service).is_some() || service.is_some() {
            self.tell_service();
        }
    }

    /// Keeps what this rank sends to other hosts on those rails, while one of them works. With none, it takes any.
    pub fn tie(&self, rails: &[String]) -> Result<()> {
        let (targets, mut engine) = (&self.routes()?.targets, self.mpi.engine());
        self.is_tied.set(!rails.is_empty());
        let rail = engine.rail();
        let distant: Vec<_> = targets.iter().filter(|target| !rail.is_local(target.peer)).collect();
        let Some(network) = &mut rail.network else { return Ok(()) };
        let tied =
            distant.into_iter().try_for_each(|target| network.braid.tie(target.peer, target.context.flow(), rails));
        tied.map_err(|cause| error!(ARG, "{cause}"))
    }

    fn tell_service(&self) {
        let mut engine = self.mpi.engine();
        let Some((routes, network)) = self.routes.get().zip(engine.rail().network.as_mut()) else { return };
        for target in routes.targets.iter() {
            network.braid.set_service(target.peer, target.context.flow(), self.service.get());
        }
    }

    /// Starts a receive, if no message waits and there is room for it.
    #[inline(always)]
    pub fn try_post(&self, selector: Selector, buffer: Buffer) -> Option<OperationId> {
        // SAFETY: the engine calls nothing above it.
        unsafe {
            self.mpi.with_engine_unmarked(
                #[inline(always)]
                |engine| engine.try_post(self.context(), selector, buffer),
            )
        }
    }

    /// Starts a send. `None` says that it is already done.
    #[inline(always)]
    pub fn start_send(&self, rank: u32, tag: u32, buffer: &Buffer, synchronous: bool) -> Result<Option<OperationId>> {
        let (to, selector) = (self.routes()?.targets[rank as usize], Selector { source: self.rank, tag });
        let mut engine = self.mpi.engine();
        if !synchronous && engine.try_send(to, selector, buffer) {
            return Ok(None);
        }
        // Programs that wait twice for a short send work with other libraries, whose request for it stands for nothing.
        let send = engine.send(to, selector, buffer.clone(), synchronous)?;
        Ok((!engine.take_if(send, |_| true)).then_some(send))
    }

    /// Sends what `buffer` holds now. The caller may change it at once, and need not wait for anything.
    pub(crate) fn send_copy(&self, rank: u32, tag: u32, buffer: &Buffer) -> Result<()> {
        let (to, selector) = (self.routes()?.targets[rank as usize], Selector { source: self.rank, tag });
        let has_gone = self.mpi.engine().try_send(to, selector, buffer);
        if has_gone { Ok(()) } else { self.send_and_forget(rank, tag, &buffer.packed()?) }
    }

    pub(crate) fn send_and_forget(&self, rank: u32, tag: u32, buffer: &Buffer) -> Result<()> {
        self.start_send(rank, tag, buffer, false).map(|send| send.into_iter().for_each(|send| self.mpi.release(send)))
    }

    #[inline(always)]
    pub fn start_receive(&self, selector: Selector, buffer: Buffer) -> Result<OperationId> {
        Ok(self.mpi.engine().receive(self.context(), selector, buffer)?)
    }

    /// The sender, tag and length of the message that a receive would get.
    pub fn probe(&self, selector: Selector) -> Option<(Selector, usize)> {
        self.mpi.engine().probe(self.context(), selector).map(|arrival| (arrival.selector, arrival.size()))
    }

    /// Takes that message out of matching.
    pub fn claim(&self, selector: Selector) -> Option<Arrival> {
        self.mpi.engine().claim(self.context(), selector)
    }

    pub fn receive_claimed(&self, arrival: Arrival, buffer: Buffer) -> Result<OperationId> {
        Ok(self.mpi.engine().receive_claimed(self.context(), arrival, buffer)?)
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        self.set_service(None);
        let _ = self.is_tied.get().then(|| self.tie(&[]));
        self.seat.is_board_read = self.routes.take().and_then(|routes| routes.team).map(Team::depart).is_some();
    }
}

/// The other rank, the tag, and whether the operation sends.
type PartitionedKey = (Option<u32>, u32, bool);
