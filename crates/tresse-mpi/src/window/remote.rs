//! Puts and gets by RDMA, which take nothing of the target's processor.
//!
//! An origin asks for a grant along with its first access, and sends requests until it has one, and whenever its link has
//! no room. An access whose link dies is done again as a request.

use super::Window;
use super::server::{Place, Request};
use crate::{Mpi, Result};
use std::time::{Duration, Instant};
use tresse_layout::Buffer;
use tresse_tcp::{Fate, Grant, Streams, Way};

/// Longer data is better spread over all the rails, as a message.
const LONGEST: usize = 1 << 20;
/// A put of up to this many bytes is kept as a copy, so that its buffer is free at once.
const LONGEST_COPIED: usize = 8 << 10;
/// A link on which no access ends for this long is given up.
const PATIENCE: Duration = Duration::from_secs(1);
/// Room for an encoded `Option<Grant>`, which zeros make `None`.
const ANSWER_BYTES: usize = 80;

struct Running {
    grant: Grant,
    ticket: u64,
    way: Way,
    offset: usize,
    data: Buffer,
}

/// An origin's dealings with one target.
#[derive(Default)]
pub(super) struct Remote {
    /// Where the target's answer comes.
    answer: Option<Buffer>,
    /// Accesses since a grant was last of use. Another is asked for at each power of two.
    misses: u64,
    running: Vec<Running>,
}

impl Remote {
    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    fn grant(&self) -> Option<Grant> {
        self.answer.as_ref()?.with_bytes(|bytes| postcard::from_bytes(bytes).ok())?
    }

    /// Forgets those that are done, and returns how many they were.
    fn reap(&mut self, mpi: &Mpi) -> usize {
        self.running.extract_if(.., |access| access.fate(mpi) == Fate::Done).count()
    }
}

impl Running {
    fn fate(&self, mpi: &Mpi) -> Fate {
        mpi.on_link(&self.grant, |streams| streams.fate(self.grant.link, self.ticket)).unwrap_or(Fate::Lost)
    }

    fn needs_buffer(&self) -> bool {
        self.way == Way::Read || self.data.len() > LONGEST_COPIED
    }
}

impl Mpi {
    fn on_link<T>(&self, grant: &Grant, work: impl FnOnce(&mut Streams) -> T) -> Option<T> {
        self.with_wire(|wire| wire.streams_of(tresse_rail::wire::PathId(grant.link)).map(work))?
    }

    /// Exposes memory to a peer, if a fabric joins the two.
    pub(super) fn grant(&self, peer: crate::Peer, name: usize, memory: &Buffer) -> Option<Grant> {
        let mut engine = self.engine();
        let braid = &mut engine.rail().network.as_mut()?.braid;
        let paths: Vec<_> = braid.lasting_paths(peer).collect();
        paths.into_iter().find_map(|path| braid.wire().streams_of(path)?.expose(path.0, name, memory))
    }
}

impl Window {
    /// Starts an access to the bytes at `offset` of a target's memory, and returns whether it could.
    pub(super) fn start_remote(&self, rank: u32, way: Way, offset: usize, data: &Buffer) -> Result<bool> {
        let mpi = self.comm.mpi;
        if data.len() > LONGEST || mpi.with_wire(|wire| wire.all_streams().next().is_some()) != Some(true) {
            return Ok(false);
        }
        let is_held = |grant: &Grant| mpi.on_link(grant, |streams| streams.holds(grant)) == Some(true);
        let state = &self.targets[rank as usize].state;
        let grant = state.borrow().remote.grant().filter(is_held);
        let Some(grant) = grant else { return self.ask_for_grant(rank).map(|()| false) };
        let Some(ticket) = mpi.on_link(&grant, |streams| streams.access(&grant, way, offset, data)).flatten() else {
            return Ok(false);
        };
        let mut access = Running { grant, ticket, way, offset, data: data.clone() };
        if !access.needs_buffer() {
            access.data = data.packed()?;
        }
        let remote = &mut self.busy_with(rank).remote;
        remote.reap(mpi);
        remote.running.push(access);
        remote.misses = 0;
        mpi.remote_accesses.set(mpi.remote_accesses.get() + 1);
        mpi.expect_absence();
        Ok(true)
    }

    fn ask_for_grant(&self, rank: u32) -> Result<()> {
        let mut state = self.busy_with(rank);
        state.remote.misses += 1;
        if state.remote.misses.is_power_of_two() {
            let (tag, receive) =
                self.expect(rank, state.remote.answer.insert(Buffer::from_bytes(&[0; ANSWER_BYTES])?))?;
            state.running.push(receive);
            self.ask(rank, &Request::Expose(tag), &Buffer::EMPTY)?;
        }
        Ok(())
    }

    /// Waits for the accesses to a target; unless `at_target`, only for those that hold a buffer of the program's.
    #[inline]
    pub(super) fn finish_remote(&self, rank: u32, at_target: bool) -> Result<()> {
        if self.targets[rank as usize].state.borrow().remote.is_idle() {
            Ok(())
        } else {
            self.await_remote(rank, at_target)
        }
    }

    fn await_remote(&self, rank: u32, at_target: bool) -> Result<()> {
        let (mpi, state, mut last_end) = (self.comm.mpi, &self.targets[rank as usize].state, Instant::now());
        let lost: Vec<Running> = mpi.wait_until(|| {
            let remote = &mut state.borrow_mut().remote;
            if remote.reap(mpi) > 0 {
                last_end = Instant::now();
            }
            let is_awaited = |access: &&Running| (at_target || access.needs_buffer()) && access.fate(mpi) != Fate::Lost;
            let Some(Running { grant, .. }) = remote.running.iter().find(is_awaited) else {
                return Some(remote.running.extract_if(.., |access| access.fate(mpi) == Fate::Lost).collect());
            };
            if last_end.elapsed() > PATIENCE {
                mpi.on_link(grant, |streams| streams.abandon(grant));
            }
            None
        });
        for Running { grant, way, offset, data, .. } in lost {
            self.ask(rank, &Request::Revoke(grant), &Buffer::EMPTY)?;
            let place = Place { displacement: 0, skipped: offset as isize, count: data.len(), datatype: None };
            let operations = match way {
                Way::Read => self.request(rank, place, None, &Buffer::EMPTY, Some(&data))?,
                Way::Write => self.request(rank, place, None, &data, None)?,
            };
            state.borrow_mut().running.extend(operations.into_iter().flatten());
        }
        Ok(())
    }
}
