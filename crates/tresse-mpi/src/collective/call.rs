//! The messages of one collective call.

use super::{Root, Sites, flat::FEW_RANKS};
use crate::{Comm, ContextId, Error, Mpi, OperationId, Result, Selector, error, task};
use smallvec::SmallVec;
use std::{cell::Cell, rc::Rc};
use tresse_engine::Destination;
use tresse_layout::Buffer;
use tresse_rail::Rail;

pub(super) const COLLECTIVE_LANE: u32 = 1;
const SUBGROUP_LANE: u32 = 2;

/// Whether it is the lane of a communicator's collectives.
pub(crate) fn carries_labels(context: ContextId) -> bool {
    matches!(context.lane_number(), COLLECTIVE_LANE | SUBGROUP_LANE)
}

/// Messages carry the sender's label, not its rank, so one context serves any view of its members.
pub(crate) struct Call {
    pub(super) mpi: &'static Mpi,
    pub(super) rank: u32,
    targets: Rc<[Destination]>,
    /// This rank's own group, if the targets are another.
    local: Option<Rc<[Destination]>>,
    /// How the targets divide between hosts, and how this rank's own group does if that is another.
    pub(super) sites: Option<Rc<Sites>>,
    local_sites: Option<Rc<Sites>>,
    context: ContextId,
    lane: u32,
    tag: u32,
    /// A fault that must not stop the algorithm, because other ranks wait for it.
    fault: Cell<Option<Error>>,
}

/// Messages that move side by side.
pub(super) struct Batch<'a> {
    call: &'a Call,
    pending: SmallVec<[OperationId; 8]>,
}

impl Call {
    /// The next collective of a communicator.
    pub fn next(comm: &Comm) -> Result<Self> {
        Self::tagged(comm, comm.count_collective())
    }

    pub(super) fn tagged(comm: &Comm, tag: u32) -> Result<Self> {
        let routes = comm.routes()?;
        let local = comm.remote_group().map(|_| routes.local.clone());
        let (sites, local_sites) =
            if local.is_some() { (None, routes.sites.clone()) } else { (routes.sites.clone(), None) };
        Ok(Self {
            local,
            sites,
            local_sites,
            lane: COLLECTIVE_LANE,
            ..Self::among(comm, routes.targets.clone(), comm.rank(), tag)
        })
    }

    /// A call that only some members take part in.
    pub fn among(comm: &Comm, targets: Rc<[Destination]>, rank: u32, tag: u32) -> Self {
        let (context, fault) = (comm.context(), Cell::default());
        Self {
            mpi: comm.mpi,
            rank,
            targets,
            local: None,
            sites: None,
            local_sites: None,
            context,
            lane: SUBGROUP_LANE,
            tag,
            fault,
        }
    }

    /// The same call within this rank's own group.
    pub fn local(&self) -> Self {
        let targets = self.local.as_ref().unwrap_or(&self.targets).clone();
        self.part(targets, self.rank, self.local_sites.as_ref().or(self.sites.as_ref()).cloned())
    }

    /// The same call among some of its members.
    pub(super) fn part(&self, targets: Rc<[Destination]>, rank: u32, sites: Option<Rc<Sites>>) -> Self {
        Self { targets, rank, sites, local: None, local_sites: None, fault: Cell::default(), ..*self }
    }

    pub(super) fn target(&self, rank: u32) -> Destination {
        self.targets[rank as usize]
    }

    /// Ends at rank 0 once all have called it.
    pub(super) async fn gather_signals(&self) -> Result<()> {
        if self.rank != 0 {
            return self.send(0, &Buffer::EMPTY).await;
        }
        let mut batch = self.batch();
        self.others().try_for_each(|from| batch.receive(from, Buffer::EMPTY))?;
        batch.finish().await
    }

    pub fn is_inter(&self) -> bool {
        self.local.is_some()
    }

    pub(super) fn is_local(&self, rank: u32) -> bool {
        self.mpi.is_local(self.target(rank).peer)
    }

    /// All members find the same.
    pub(super) fn shares_memory(&self) -> bool {
        self.targets.iter().all(|target| self.mpi.is_local(target.peer))
    }

    /// All members find the same.
    pub(super) fn is_one_job(&self) -> bool {
        self.targets.iter().all(|target| self.mpi.peers.is_own(target.peer))
    }

    /// Whether this host has more ranks than cores. All of its ranks find the same.
    pub(super) fn is_crowded(&self) -> bool {
        self.mpi.engine().rail().is_crowded()
    }

    /// Whether many members take turns on few cores. Then the number of messages counts, and not that of their rounds.
    pub(super) fn is_a_crowd(&self) -> bool {
        self.targets.len() > FEW_RANKS && self.is_crowded() && self.shares_memory()
    }

    pub(super) fn size(&self) -> u32 {
        self.targets.len() as u32
    }

    /// The targets other than this rank, starting after it, so that the ranks do not all turn to the same one.
    pub(super) fn others(&self) -> impl DoubleEndedIterator<Item = u32> + Clone + use<> {
        let (rank, size) = (self.rank, self.size());
        (u32::from(!self.is_inter())..size).map(move |step| (rank + step) % size)
    }

    pub(super) fn own_root(&self, root: Root) -> u32 {
        match root {
            Root::Rank(rank) => rank,
            Root::Here | Root::Beside => self.rank,
        }
    }

    pub(super) fn batch(&self) -> Batch<'_> {
        Batch { call: self, pending: SmallVec::new() }
    }

    pub(super) async fn send(&self, to: u32, data: &Buffer) -> Result<()> {
        self.exchange(Some((to, data)), None).await
    }

    pub(super) async fn receive(&self, from: u32, into: &Buffer) -> Result<()> {
        self.exchange(None, Some((from, into))).await
    }

    pub(super) async fn exchange(&self, send: Option<(u32, &Buffer)>, receive: Option<(u32, &Buffer)>) -> Result<()> {
        let mut batch = self.batch();
        let (early, late) =
            if receive.is_some_and(|(_, into)| crate::goes_first(into)) { (receive, None) } else { (None, receive) };
        early.map(|(from, into)| batch.receive(from, into.clone())).transpose()?;
        send.map(|(to, data)| batch.send(to, data)).transpose()?;
        late.map(|(from, into)| batch.receive(from, into.clone())).transpose()?;
        batch.finish().await
    }

    /// What a rank gives to itself.
    pub(super) fn copy(&self, from: &Buffer, into: &Buffer) {
        self.note(copy_what_fits(from, into));
    }

    pub(super) fn note(&self, result: Result<()>) {
        if let Err(error) = result {
            self.fault.set(Some(error.in_context(self.context)));
        }
    }

    pub(super) fn verdict(&self) -> Result<()> {
        self.fault.take().map_or(Ok(()), Err)
    }

    /// Dissemination: in round `k` each rank signals the one `2^k` after it.
    pub(super) async fn barrier(&self) -> Result<()> {
        if let Some(levels) = self.levels(0) {
            return Box::pin(levels.barrier()).await;
        }
        if self.is_a_crowd() {
            self.gather_signals().await?;
            return Box::pin(self.broadcast(&Buffer::EMPTY, 0)).await;
        }
        let (rank, size) = (self.rank, self.size());
        for distance in (0..size.next_power_of_two().ilog2()).map(|round| 1 << round) {
            let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
            self.exchange(Some((to, &Buffer::EMPTY)), Some((from, &Buffer::EMPTY))).await?;
        }
        Ok(())
    }
}

#[inline]
pub(super) fn check_fit(len: usize, room: usize) -> Result<()> {
    if len <= room { Ok(()) } else { Err(mismatch(len, room)) }
}

pub(super) fn copy_what_fits(from: &Buffer, into: &Buffer) -> Result<()> {
    into.copy_from(&from.slice(0, from.len().min(into.len())));
    check_fit(from.len(), into.len())
}

/// Returns the send, unless it has ended already.
#[inline(always)]
pub(super) fn start_send(
    mpi: &Mpi,
    to: Destination,
    lane: u32,
    tag: u32,
    data: &Buffer,
    synchronous: bool,
) -> Result<Option<OperationId>> {
    let to = Destination { context: to.context.lane(lane), ..to };
    let (selector, mut engine) = (Selector { source: mpi.label, tag }, mpi.engine());
    let has_gone = !synchronous && engine.try_send(to, selector, data);
    Ok(if has_gone { None } else { Some(engine.send(to, selector, data.clone(), synchronous)?) })
}

pub(super) fn mismatch(len: usize, room: usize) -> Error {
    error!(TRUNCATE, "a rank gave {len} bytes where this one expected {room}; do the counts and datatypes agree?")
}

impl Batch<'_> {
    pub fn send(&mut self, to: u32, data: &Buffer) -> Result<()> {
        self.start(to, data, false)
    }

    /// As `send`, but the data waits here for its receive.
    pub fn offer(&mut self, to: u32, data: &Buffer) -> Result<()> {
        self.start(to, data, true)
    }

    #[inline(always)]
    fn start(&mut self, to: u32, data: &Buffer, synchronous: bool) -> Result<()> {
        let Call { mpi, lane, tag, .. } = *self.call;
        if let Some(send) = start_send(mpi, self.call.target(to), lane, tag, data, synchronous)? {
            self.pending.push(send);
        }
        Ok(())
    }

    pub fn receive(&mut self, from: u32, into: Buffer) -> Result<()> {
        let Call { mpi, context, lane, tag, .. } = *self.call;
        let selector = Selector { source: mpi.peers.label(self.call.targets[from as usize].peer), tag };
        self.pending.push(mpi.engine().receive(context.lane(lane), selector, into)?);
        Ok(())
    }

    /// As `send`, for a piece of the program's data. An empty one needs no message, and its receiver knows that too.
    pub fn send_piece(&mut self, to: u32, data: &Buffer) -> Result<()> {
        if data.is_empty() { Ok(()) } else { self.send(to, data) }
    }

    pub fn receive_piece(&mut self, from: u32, into: Buffer) -> Result<()> {
        if into.is_empty() { Ok(()) } else { self.receive(from, into) }
    }

    pub async fn finish(mut self) -> Result<()> {
        task::until(|| {
            while let Some(operation) = self.pending.last() {
                let outcome = self.call.mpi.take_or_await(*operation)?;
                self.pending.pop();
                self.call.note(check_fit(outcome.len, outcome.room));
            }
            Some(Ok(()))
        })
        .await
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        self.pending.iter().for_each(|operation| self.call.mpi.abandon(*operation));
    }
}
