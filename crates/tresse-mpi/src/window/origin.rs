//! Puts, gets and updates, as the rank that makes them sees them.

use super::memory::{self, Access, Control, Update};
use super::server::{BODY, FIRST_ANSWER, LONGEST_REQUEST, Place, REQUEST, Request};
use super::{Flavor, LockKind, Window};
use crate::{OperationId, Result, Selector, Task, require, task};
use tresse_layout::Buffer;

/// An origin with this many operations under way to one target waits for them.
const MOST_RUNNING: usize = 4096;

#[derive(Default)]
pub(super) struct TargetState {
    pub lock: Option<LockKind>,
    /// The lock has really been taken.
    pub holds_lock: bool,
    pub is_unflushed: bool,
    /// What must end before the program has its buffers back.
    pub running: Vec<OperationId>,
    pub requests: Vec<Task>,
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
        let send = |tag, bytes: &[u8]| -> Result<()> {
            let send = self.comm.start_send(rank, tag, &Buffer::from_bytes(bytes)?, false)?;
            send.into_iter().for_each(|send| self.comm.mpi.release(send));
            Ok(())
        };
        let encode = |request| postcard::to_extend(request, Vec::with_capacity(64)).expect("a request is plain data");
        let mut bytes = encode(request);
        let (head, is_inline) = (bytes.len(), bytes.len() + data.len() <= LONGEST_REQUEST);
        if is_inline {
            bytes.resize(head + data.len(), 0);
            data.read(0, &mut bytes[head..]);
        }
        if head > LONGEST_REQUEST {
            send(REQUEST, &encode(&Request::Long(head)))?;
        }
        send(if head > LONGEST_REQUEST { BODY } else { REQUEST }, &bytes)?;
        if is_inline || data.is_empty() { Ok(None) } else { self.comm.start_send(rank, BODY, data, false) }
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
        let place = match datatype.contiguous_offset(count).filter(|_| update.is_none()) {
            Some(skipped) => Place { displacement, skipped, count: datatype.bytes(count)?, datatype: None },
            None => Place { displacement, skipped: 0, count, datatype: Some(datatype.clone()) },
        };
        let (tag, receive) = result.map(|result| self.expect(rank, result)).transpose()?.unzip();
        let request = match (update, tag) {
            (Some(update), _) => Request::Update(place, update, tag),
            (None, Some(tag)) => Request::Get(place, tag),
            (None, None) => Request::Put(place),
        };
        let (mpi, mut operations) = (self.comm.mpi, [self.ask(rank, &request, data)?, receive]);
        if self.unflushed.borrow().len() > 2 * self.targets.len() {
            self.unflushed.replace((0..self.targets.len() as u32).collect());
        }
        let mut state = self.targets[rank as usize].state.borrow_mut();
        // An answer shows that its own access is done, but not whether the target had the memory.
        if !state.is_unflushed && state.running.is_empty() && state.requests.is_empty() {
            self.unflushed.borrow_mut().push(rank);
        }
        state.is_unflushed |= receive.is_none() || self.flavor == Flavor::Dynamic;
        mpi.expect_absence();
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
