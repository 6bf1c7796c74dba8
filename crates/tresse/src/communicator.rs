//! Communicators, and messages between two of their ranks.

use crate::error::require;
use crate::plain::{Loan, zeroed};
use crate::{Plain, Request, Result, session::Session};
use std::{rc::Rc, sync::Arc};
use tresse_abi::embedded::{self, Engine, Handle};
use tresse_mpi::{ANY, Comm, Mpi, OperationId, Selector};

/// The highest tag.
pub(crate) const LAST_TAG: u32 = i32::MAX as u32;

/// A group of ranks, and a space of their own in which messages are matched. Clones are the same communicator.
///
/// Messages from one rank with one tag are received in the order in which they were sent. Tags go up to 2³¹ − 1. Where a
/// call takes a source or a tag, `None` accepts any.
#[derive(Clone)]
pub struct Communicator(Arc<Shared>);

struct Shared {
    handle: Handle,
    rank: usize,
    size: usize,
    session: Arc<Session>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        embedded::with(|engine| engine.free(self.handle));
    }
}

/// What is known of a message that has been received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The rank that sent it.
    pub source: usize,
    /// The tag that it was sent with.
    pub tag: u32,
    /// How many elements it has.
    pub len: usize,
}

impl Envelope {
    #[inline]
    pub(crate) fn of<T>(Selector { source, tag }: Selector, bytes: usize) -> Result<Self> {
        let (unit, name) = (size_of::<T>().max(1), std::any::type_name::<T>());
        require!(
            bytes.is_multiple_of(unit),
            Mismatch,
            "the {bytes} bytes from rank {source} are no whole number of {name}"
        );
        Ok(Self { source: source as usize, tag, len: bytes / unit })
    }
}

/// How the network serves what this rank sends on a communicator or a channel. Ranks of one host are not affected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    /// Higher goes first. The default is 0.
    pub priority: i32,
    /// Those of one priority divide the bandwidth in the ratio of their shares. The default is 1.
    pub share: u32,
    /// The name of a strategy, if not the job's.
    pub strategy: Option<String>,
    /// If any are named, as the far host's interface (`eth1`) or as a kind (`tcp`), only these are used while one works.
    pub rails: Vec<String>,
}

impl Default for Service {
    fn default() -> Self {
        Self { priority: 0, share: 1, strategy: None, rails: Vec::new() }
    }
}

/// Waits for a send or a receive.
pub(crate) fn complete(mpi: &Mpi, operation: OperationId) -> Result<(Selector, usize)> {
    let mut message = (Selector::ANY, 0);
    mpi.complete_with(operation, |outcome| {
        Mpi::check_fit(outcome).map(|()| message = (outcome.selector, outcome.len))
    })?;
    Ok(message)
}

impl Communicator {
    pub(crate) fn new(handle: Handle, session: Arc<Session>) -> Self {
        let (rank, size) =
            embedded::with(|engine| (engine.comm(handle, "").rank() as usize, engine.comm(handle, "").size()));
        Self(Arc::new(Shared { handle, rank, size, session }))
    }

    /// `call` is the name that a report of a deadlock gives it.
    #[inline(always)]
    pub(crate) fn with<T>(&self, call: &'static str, work: impl FnOnce(Engine, &Rc<Comm>) -> Result<T>) -> Result<T> {
        embedded::with(|engine| work(engine, engine.comm(self.0.handle, call)))
    }

    /// This process's rank, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// How many ranks there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }

    #[inline]
    pub(crate) fn check_rank(&self, rank: usize) -> Result<u32> {
        require!(rank < self.size(), Argument, "the rank is {rank}, but there are only {}, from 0 on", self.size());
        Ok(rank as u32)
    }

    #[inline]
    pub(crate) fn selector(&self, rank: Option<usize>, tag: Option<u32>) -> Result<Selector> {
        require!(tag <= Some(LAST_TAG), Argument, "the tag is {}, but must be at most {LAST_TAG}", tag.unwrap_or(0));
        Ok(Selector { source: rank.map_or(Ok(ANY), |rank| self.check_rank(rank))?, tag: tag.unwrap_or(ANY) })
    }

    /// Another communicator of the same ranks, which must all call it.
    pub fn duplicate(&self) -> Result<Self> {
        let handle = self.with("Communicator::duplicate", |engine, comm| Ok(engine.adopt(comm.duplicate()?)?))?;
        Ok(Self::new(handle, self.0.session.clone()))
    }

    /// A communicator of the ranks that give the same color, in the order of their keys. All ranks must call it.
    pub fn split(&self, color: u16, key: i32) -> Result<Self> {
        let handle = self.with("Communicator::split", |engine, comm| {
            Ok(engine.adopt(comm.split(Some(color.into()), key, None)?.expect("a rank with a color is a member"))?)
        })?;
        Ok(Self::new(handle, self.0.session.clone()))
    }

    /// Sets how the network serves what this rank sends here.
    pub fn set_service(&self, Service { priority, share, strategy, rails }: &Service) -> Result<()> {
        require!(*share > 0, Argument, "the share is 0, but must be from 1 up");
        self.with("", |engine, comm| {
            let strategy = strategy.as_ref().map(|name| engine.mpi().strategy_named(name)).transpose()?;
            comm.tie(rails)?;
            comm.set_service(Some(tresse_mpi::Service { priority: *priority, share: *share, strategy }));
            Ok(())
        })
    }

    /// Sends `data`. Up to 48 KiB, that does not wait for the receive.
    #[inline(always)]
    pub fn send<T: Plain>(&self, data: &[T], to: usize, tag: u32) -> Result<()> {
        let has_gone = to < self.size()
            && tag <= LAST_TAG
            && embedded::with(
                #[inline(always)]
                |engine| {
                    engine.comm_briefly(self.0.handle).try_send_short(to as u32, tag, &Loan::shared(data).buffer())
                },
            );
        if has_gone { Ok(()) } else { self.send_in_full(data, to, tag) }
    }

    #[inline(never)]
    fn send_in_full<T: Plain>(&self, data: &[T], to: usize, tag: u32) -> Result<()> {
        let (to, data) = (self.selector(Some(to), Some(tag))?.source, Loan::shared(data).buffer());
        self.with("Communicator::send", |engine, comm| {
            comm.start_send(to, tag, &data, false)?.map_or(Ok(()), |send| complete(engine.mpi(), send).map(drop))
        })
    }

    /// Receives a message into the start of `buffer`.
    #[inline(always)]
    pub fn receive<T: Plain>(
        &self,
        buffer: &mut [T],
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Envelope> {
        let wanted = self.selector(from.into(), tag.into())?;
        let caught = embedded::with(
            #[inline(always)]
            |engine| engine.comm_briefly(self.0.handle).try_receive(wanted, &Loan::exclusive(buffer).buffer()),
        );
        let (selector, bytes) = match caught {
            Some(message) => message,
            None => self.receive_in_full(buffer, wanted)?,
        };
        Envelope::of::<T>(selector, bytes)
    }

    #[inline(never)]
    fn receive_in_full<T: Plain>(&self, buffer: &mut [T], wanted: Selector) -> Result<(Selector, usize)> {
        self.with("Communicator::receive", |engine, comm| {
            complete(engine.mpi(), comm.start_receive(wanted, Loan::exclusive(buffer).buffer())?)
        })
    }

    /// Receives a message of any length.
    pub fn receive_vec<T: Plain>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(Vec<T>, Envelope)> {
        let wanted = self.selector(from.into(), tag.into())?;
        self.with("Communicator::receive_vec", |engine, comm| {
            let arrival = engine.mpi().wait_for_message(comm.context(), wanted, || comm.claim(wanted));
            let mut data = zeroed(arrival.size().div_ceil(size_of::<T>().max(1)));
            let (selector, bytes) =
                complete(engine.mpi(), comm.receive_claimed(arrival, Loan::exclusive(&mut data).buffer())?)?;
            Ok((data, Envelope::of::<T>(selector, bytes)?))
        })
    }

    /// Sends to one rank and receives from another at once, so that ranks in a ring do not wait for each other.
    pub fn exchange<T: Plain>(
        &self,
        data: &[T],
        to: usize,
        buffer: &mut [T],
        from: usize,
        tag: u32,
    ) -> Result<Envelope> {
        let (to, wanted) = (self.check_rank(to)?, self.selector(Some(from), Some(tag))?);
        let (selector, bytes) = self.with("Communicator::exchange", |engine, comm| {
            let send = comm.start_send(to, tag, &Loan::shared(data).buffer(), false)?;
            let receive = comm.start_receive(wanted, Loan::exclusive(buffer).buffer());
            let sent = send.map(|send| complete(engine.mpi(), send)).transpose();
            complete(engine.mpi(), receive?).and_then(|message| sent.map(|_| message))
        })?;
        Envelope::of::<T>(selector, bytes)
    }

    /// Starts a send. The request gives `data` back.
    pub fn start_send<T: Plain>(&self, data: Vec<T>, to: usize, tag: u32) -> Result<Request<T>> {
        let (to, buffer) = (self.selector(Some(to), Some(tag))?.source, Loan::shared(&data).buffer());
        let handle = self.with("", |engine, comm| Ok(engine.request(comm.start_send(to, tag, &buffer, false)?)))?;
        Ok(Request::new(handle, data, self, false, |data, _| Ok(data)))
    }

    /// Starts a receive of up to `buffer.len()` elements. The request gives the buffer back, cut to what came.
    pub fn start_receive<T: Plain>(
        &self,
        mut buffer: Vec<T>,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Request<T, (Vec<T>, Envelope)>> {
        let (wanted, room) = (self.selector(from.into(), tag.into())?, Loan::exclusive(&mut buffer).buffer());
        let handle = self.with("", |engine, comm| Ok(engine.request(Some(comm.start_receive(wanted, room)?))))?;
        Ok(Request::new(handle, buffer, self, true, |mut buffer, status| {
            let envelope = Envelope::of::<T>(
                Selector { source: status.source as u32, tag: status.tag as u32 },
                status.bytes as usize,
            )?;
            buffer.truncate(envelope.len);
            Ok((buffer, envelope))
        }))
    }
}
