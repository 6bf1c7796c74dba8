//! Puts, gets and updates, as the rank that makes them sees them.

use super::control::Control;
use super::memory::{self, Access, Update};
use super::server::{BODY, FIRST_ANSWER, LONGEST_READ_AT_ONCE, LONGEST_REQUEST, Place, REQUEST, Request};
use super::{Flavor, LockKind, Part, Window, remote::Remote};
use crate::{EAGER_LIMIT, OperationId, Result, Selector, Status, Task, require};
use std::cell::RefMut;
use tresse_layout::{Buffer, Primitive};
use tresse_rail::shm;
use tresse_tcp::Way;

/// An origin with this many operations under way to one target waits for them.
const MOST_RUNNING: usize = 4096;
/// Within a host, a second message costs less than copying more data than this into a request and out of it.
const MOST_INLINE_NEARBY: usize = 512;

#[derive(Default)]
pub(super) struct TargetState {
    pub lock: Option<LockKind>,
    /// The lock has really been taken.
    pub holds_lock: bool,
    /// It is among the window's unflushed targets.
    pub is_listed: bool,
    /// How many requests have needed a flush to show that they are done, and how many have had it.
    pub sent: u64,
    pub flushed: u64,
    /// The last flush was for just one of them, as the next will likely be.
    pub flushes_each: bool,
    /// The answer to a flush that went along with the first of the others.
    pub early_flush: Option<OperationId>,
    /// The target may still be reading for one of the accesses below when it obeys the next request.
    pub reads_late: bool,
    /// What must end before the program has its buffers back.
    pub running: Vec<OperationId>,
    pub requests: Vec<Task>,
    pub remote: Remote,
}

impl TargetState {
    pub fn is_flushed(&self) -> bool {
        self.flushed == self.sent
    }

    pub fn needs_flush(&self) -> bool {
        !self.is_flushed() || !self.running.is_empty() || !self.requests.is_empty() || !self.remote.is_idle()
    }

    /// It looks only when the list is full, and then leaves as much room again, so that many take no quadratic time.
    fn forget_ended_requests(&mut self) {
        if self.requests.len() == self.requests.capacity() {
            self.requests.retain(|task| task.result().is_none());
            self.requests.reserve(self.requests.len());
        }
    }

    /// Whether all that has been asked of the target is known to be done.
    pub fn has_settled(&mut self) -> bool {
        while self.requests.pop_if(|last| last.result().is_some()).is_some() {}
        !self.needs_flush()
    }
}

impl Window {
    /// The target's memory and locks, if they can be touched from here.
    #[inline]
    fn reach(&self, access: Access) -> Result<Option<(Buffer, &Control)>> {
        let target = &self.targets[access.rank as usize];
        self.enter_epoch(access.rank)?;
        if self.flavor == Flavor::Dynamic {
            return target.control.as_ref().map(|control| Ok((self.local.resolve(access)?, control))).transpose();
        }
        let offset = target.part.locate(access)?;
        let view = |address| memory::view(address, offset, access.count, access.datatype);
        Ok(target.part.address.map(view).zip(target.control.as_ref()))
    }

    /// The bytes of a plain access, if they are mapped here and need no lock first.
    #[inline(always)]
    pub fn try_reach(&self, rank: u32, displacement: isize, len: usize) -> Option<Buffer> {
        let Part { address, unit, len: room } = self.targets.get(rank as usize)?.part;
        let offset = usize::try_from(displacement).ok()?.checked_mul(unit)?;
        let address = address.filter(|_| len > 0 && offset <= room && len <= room - offset)?;
        self.is_open_to(rank).then(|| memory::bytes_at(address + offset, len))
    }

    /// Posts the receive for an answer, and returns its tag.
    pub(super) fn expect(&self, rank: u32, into: &Buffer) -> Result<(u32, OperationId)> {
        let tag = FIRST_ANSWER + self.next_tag.replace((self.next_tag.get() + 1) % (1 << 30));
        Ok((tag, self.comm.start_receive(Selector { source: rank, tag }, into.clone())?))
    }

    /// Returns the send of `data`, if that still needs its buffer.
    pub(super) fn ask(&self, rank: u32, request: &Request, data: &Buffer) -> Result<Option<OperationId>> {
        let is_far = || !self.comm.mpi.is_local(self.peer(rank));
        let encode = |request| self.outbox.fill_with(|bytes| postcard::to_slice(request, bytes).map(|used| used.len()));
        let send = |len| self.comm.send_copy(rank, REQUEST, &self.outbox.slice(0, len));
        match encode(request) {
            Ok(head) if head + data.len() <= LONGEST_REQUEST && (data.len() <= MOST_INLINE_NEARBY || is_far()) => {
                self.outbox.slice(head, data.len()).copy_from(data);
                return send(head + data.len()).map(|()| None);
            }
            Ok(head) => send(head)?,
            Err(_) => {
                let whole = postcard::to_extend(request, Vec::new()).expect("a request is plain data");
                send(encode(&Request::Long(whole.len())).expect("a number fits"))?;
                self.comm.send_and_forget(rank, BODY, &Buffer::from_bytes(&whole)?)?;
            }
        }
        if data.is_empty() { Ok(None) } else { self.comm.start_send(rank, BODY, data, false) }
    }

    /// The state of a target that is about to need a flush.
    pub(super) fn busy_with(&self, rank: u32) -> RefMut<'_, TargetState> {
        let mut state = self.targets[rank as usize].state.borrow_mut();
        if !std::mem::replace(&mut state.is_listed, true) {
            self.unflushed.borrow_mut().push(rank);
        }
        state
    }

    /// Sends an access as a request. Returns the send and the receive that must end before its buffers are free.
    #[inline(always)]
    pub(super) fn request(
        &self,
        rank: u32,
        place: Place,
        update: Option<(Update, Option<Primitive>)>,
        data: &Buffer,
        result: Option<&Buffer>,
    ) -> Result<[Option<OperationId>; 2]> {
        let (tag, receive) = result.map(|result| self.expect(rank, result)).transpose()?.unzip();
        let (mpi, state) = (self.comm.mpi, &self.targets[rank as usize].state);
        // A lone put is then one round trip of two messages. Another job may be of a release that has no such request.
        let is_lone = state.borrow().flushes_each && state.borrow().is_flushed();
        let flushes = is_lone && tag.is_none() && data.len() <= EAGER_LIMIT && mpi.peers.is_own(self.peer(rank));
        let flush = flushes.then(|| self.expect(rank, &Buffer::EMPTY)).transpose()?;
        let request = match flush {
            Some((answer, _)) => Request::Flushed(place, update, answer),
            None => Request::of_access(place, update, tag),
        };
        let (send, mut state) = (self.ask(rank, &request, data)?, self.busy_with(rank));
        // An answer shows that its own access is done.
        state.sent += u64::from(receive.is_none());
        // Another job may be of a release that never reads at once.
        state.reads_late |=
            result.is_some_and(|it| it.len() > LONGEST_READ_AT_ONCE || !mpi.peers.is_own(self.peer(rank)));
        state.early_flush = state.early_flush.or(flush.map(|(_, receive)| receive));
        if send.is_some() || result.is_some_and(|result| result.len() > EAGER_LIMIT) || mpi.has_network() {
            mpi.expect_absence();
        }
        Ok([send, receive])
    }

    /// Returns a task for the operation's local end, if one `is_requested` and that has not come yet.
    #[inline(never)]
    fn send_access(
        &self,
        access: Access,
        update: Option<Update>,
        data: &Buffer,
        result: Option<&Buffer>,
        is_requested: bool,
    ) -> Result<Option<Task>> {
        let Access { rank, displacement, count, datatype } = access;
        let element = datatype.sole_element();
        let is_just_bytes = element.is_some() || !matches!(update, Some(Update::Combine(_)));
        let place = match datatype.contiguous_offset(count).filter(|_| is_just_bytes) {
            Some(skipped) => Place { displacement, skipped, count: datatype.bytes(count)?, datatype: None },
            None => Place { displacement, skipped: 0, count, datatype: Some(datatype.clone()) },
        };
        let (mpi, target) = (self.comm.mpi, &self.targets[rank as usize]);
        if mpi.has_network()
            && update.is_none()
            && place.datatype.is_none()
            && !is_requested
            && self.flavor != Flavor::Dynamic
        {
            let (way, local) = result.map_or((Way::Write, data), |into| (Way::Read, into));
            let offset = (target.part.locate(access)? + place.skipped) as usize;
            if self.start_remote(rank, way, offset, &local.slice(0, place.count))? {
                return Ok(None);
            }
        }
        let operations = self.request(rank, place, update.map(|update| (update, element)), data, result)?;
        let mut state = target.state.borrow_mut();
        if is_requested {
            // Only a flush will tell whether the target had the memory.
            state.sent += u64::from(self.flavor == Flavor::Dynamic);
            let timing = target.neighbor.as_ref().map(|_| (self.local.clone(), self.local.absence.deadline()));
            let task = mpi.spawn(async move {
                for operation in operations.into_iter().flatten() {
                    mpi.completion(operation).await;
                }
                timing.iter().for_each(|(local, deadline)| local.absence.note_answer(*deadline));
                Ok(())
            });
            state.forget_ended_requests();
            state.requests.push(task.clone());
            return Ok(Some(task));
        }
        state.running.extend(operations.into_iter().flatten());
        if state.running.len() >= MOST_RUNNING {
            drop(state);
            self.finish_locally(rank);
        }
        Ok(None)
    }

    pub(super) fn finish_locally(&self, rank: u32) {
        let (mpi, state) = (self.comm.mpi, &self.targets[rank as usize].state);
        // Other threads may wait for the same operations, so each is taken only once it has ended.
        mpi.wait_until(|| {
            let TargetState { running, requests, sent, reads_late, .. } = &mut *state.borrow_mut();
            while let Some(outcome) = running.last().and_then(|last| mpi.take_outcome(*last)) {
                running.pop();
                // An empty answer is from a target that lacks the memory, as a flush will report.
                *sent += u64::from(outcome.status == Status::Received && outcome.len == 0);
            }
            while requests.pop_if(|last| last.result().is_some()).is_some() {}
            (running.is_empty() && requests.is_empty()).then(|| *reads_late = false)
        });
    }

    /// The access, cut down to the `len` bytes that move.
    #[inline]
    fn fitted<'a>(access: Access<'a>, len: usize) -> Result<Option<Access<'a>>> {
        let (size, room) = (access.datatype.size(), access.datatype.bytes(access.count)?);
        require!(
            len == room || (len < room && len.is_multiple_of(size)),
            TYPE,
            "the origin's data has {len} bytes, but the target's has {room}"
        );
        Ok((len > 0).then(|| if len == room { access } else { Access { count: len / size, ..access } }))
    }

    #[inline]
    pub fn put(&self, data: &Buffer, access: Access, is_requested: bool) -> Result<Option<Task>> {
        let Some(access) = Self::fitted(access, data.len())? else { return Ok(None) };
        match self.reach(access)? {
            Some((target, _)) => target.copy_from(data),
            None if self.copy_at_neighbor(shm::Way::Write, access, data, is_requested)? => {}
            None => return self.send_access(access, None, data, None, is_requested),
        }
        Ok(None)
    }

    #[inline]
    pub fn get(&self, into: &Buffer, access: Access, is_requested: bool) -> Result<Option<Task>> {
        let (len, room) = (access.datatype.bytes(access.count)?, into.len());
        require!(len <= room, TYPE, "the target's data has {len} bytes, but the origin has room for {room}");
        match if len > 0 { self.reach(access)? } else { return Ok(None) } {
            Some((target, _)) => into.copy_from(&target),
            None if self.copy_at_neighbor(shm::Way::Read, access, &into.slice(0, len), is_requested)? => {}
            None => return self.send_access(access, None, &Buffer::EMPTY, Some(into), is_requested),
        }
        Ok(None)
    }

    #[inline]
    pub fn update(
        &self,
        update: Update,
        operand: &Buffer,
        result: Option<&Buffer>,
        access: Access,
        is_requested: bool,
    ) -> Result<Option<Task>> {
        let len = if matches!(update, Update::Nothing | Update::Swap) {
            access.datatype.bytes(access.count)?
        } else {
            operand.len()
        };
        let Some(access) = Self::fitted(access, len)? else { return Ok(None) };
        let (kernel, room) = (update.kernel(access.datatype)?, result.map_or(len, Buffer::len));
        require!(len <= room, TYPE, "the target's data has {len} bytes, but the result has room for {room}");
        match self.reach(access)? {
            Some((target, control)) => {
                control.atomically(|| update.apply(kernel, &target, operand, result)).map(|_| None)
            }
            None if self.update_at_neighbor((update, kernel), operand, result, access, is_requested)? => Ok(None),
            None => self.send_access(access, Some(update), operand, result, is_requested),
        }
    }
}
