//! Puts, gets and updates, as the rank that makes them sees them.

use super::memory::{self, Access, Control, Update};
use super::server::{BODY, FIRST_ANSWER, LONGEST_REQUEST, Place, REQUEST, Request};
use super::{Flavor, LockKind, Window, remote::Remote};
use crate::{OperationId, Result, Selector, Task, require, task};
use std::cell::RefMut;
use tresse_layout::{Buffer, Primitive};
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
    pub is_unflushed: bool,
    /// What must end before the program has its buffers back.
    pub running: Vec<OperationId>,
    pub requests: Vec<Task>,
    pub remote: Remote,
}

impl TargetState {
    pub fn needs_flush(&self) -> bool {
        self.is_unflushed || !self.running.is_empty() || !self.requests.is_empty() || !self.remote.is_idle()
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

    /// Posts the receive for an answer, and returns its tag.
    pub(super) fn expect(&self, rank: u32, into: &Buffer) -> Result<(u32, OperationId)> {
        let tag = FIRST_ANSWER + self.next_tag.replace((self.next_tag.get() + 1) % (1 << 30));
        Ok((tag, self.comm.start_receive(Selector { source: rank, tag }, into.clone())?))
    }

    /// Returns the send of `data`, if that still needs its buffer.
    pub(super) fn ask(&self, rank: u32, request: &Request, data: &Buffer) -> Result<Option<OperationId>> {
        let is_far = || !self.comm.mpi.is_local(self.comm.group().peers()[rank as usize]);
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
        if self.unflushed.borrow().len() > 2 * self.targets.len() {
            self.unflushed.replace((0..self.targets.len() as u32).collect());
        }
        let state = self.targets[rank as usize].state.borrow_mut();
        if !state.needs_flush() {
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
        let request = match (update, tag) {
            (Some((update, element)), _) => Request::Update(place, update, element, tag),
            (None, Some(tag)) => Request::Get(place, tag),
            (None, None) => Request::Put(place),
        };
        let (mpi, send) = (self.comm.mpi, self.ask(rank, &request, data)?);
        // An answer shows that its own access is done, but not whether the target had the memory.
        self.busy_with(rank).is_unflushed |= receive.is_none() || self.flavor == Flavor::Dynamic;
        if send.is_some() || result.is_some_and(|result| result.len() > crate::EAGER_LIMIT) || mpi.has_network() {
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
        let mut operations = self.request(rank, place, update.map(|update| (update, element)), data, result)?;
        let mut state = target.state.borrow_mut();
        if is_requested {
            let task = mpi.spawn(task::until(move || {
                operations.iter_mut().for_each(|operation| _ = operation.take_if(|id| mpi.take_outcome(*id).is_some()));
                (operations == [None; 2]).then_some(Ok(()))
            }));
            state.requests.retain(|task| task.result().is_none());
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
            let TargetState { running, requests, .. } = &mut *state.borrow_mut();
            while running.pop_if(|last| mpi.take_outcome(*last).is_some()).is_some() {}
            while requests.pop_if(|last| last.result().is_some()).is_some() {}
            (running.is_empty() && requests.is_empty()).then_some(())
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
        let Some((target, _)) = self.reach(access)? else {
            return self.send_access(access, None, data, None, is_requested);
        };
        target.copy_from(data);
        Ok(None)
    }

    #[inline]
    pub fn get(&self, into: &Buffer, access: Access, is_requested: bool) -> Result<Option<Task>> {
        let (len, room) = (access.datatype.bytes(access.count)?, into.len());
        require!(len <= room, TYPE, "the target's data has {len} bytes, but the origin has room for {room}");
        match if len > 0 { self.reach(access)? } else { return Ok(None) } {
            Some((target, _)) => into.copy_from(&target),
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
            Some((target, control)) => control.update(&target, update, kernel, operand, result).map(|()| None),
            None => self.send_access(access, Some(update), operand, result, is_requested),
        }
    }
}
