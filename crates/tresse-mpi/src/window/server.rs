//! Does, for other ranks, what they cannot do to this rank's memory themselves. Each origin's requests are done in order.

use super::control::Claim;
use super::memory::{Access, Local, Update};
use crate::{ANY, Comm, Mpi, OperationId, Result, Selector, Task, error, task};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::{collections::VecDeque, rc::Rc};
use tresse_layout::{Buffer, Datatype, Kernel, Primitive};

/// A message that is longer is sent after a [`Request::Long`].
pub(super) const LONGEST_REQUEST: usize = 8 << 10;
/// A get of no more has read its data before the next request is obeyed.
pub(super) const LONGEST_READ_AT_ONCE: usize = 8 << 10;
/// The tags of a window's communicator. Answers have the tags from `FIRST_ANSWER` on.
pub(super) const REQUEST: u32 = 0;
pub(super) const BODY: u32 = 1;
pub(super) const POSTED: u32 = 2;
pub(super) const COMPLETED: u32 = 3;
pub(super) const FIRST_ANSWER: u32 = 4;

/// With no datatype, it is `count` bytes from `skipped` bytes after the displacement.
#[derive(Serialize, Deserialize)]
pub(super) struct Place {
    pub displacement: isize,
    pub skipped: isize,
    pub count: usize,
    pub datatype: Option<Rc<Datatype>>,
}

/// Data follows in the same message, or else in a `BODY` of its own. A number is the tag of the answer.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Long(usize),
    Put(Place),
    Get(Place, u32),
    /// The element is that of a place with no datatype.
    Update(Place, Update, Option<Primitive>, Option<u32>),
    Lock {
        is_exclusive: bool,
        answer: u32,
    },
    /// Its answer is empty unless an access has failed.
    Flush {
        unlocks_exclusive: Option<bool>,
        answer: u32,
    },
    /// Its answer is a grant, if a fabric joins the two.
    Expose(u32),
    /// An access under this grant has been lost, and must not arrive after what follows.
    Revoke(tresse_tcp::Grant),
    /// A put, or an update with no answer, and then a flush.
    Flushed(Place, Option<(Update, Option<Primitive>)>, u32),
    /// The end of a started epoch.
    Complete,
}

impl Request {
    #[inline(always)]
    pub fn of_access(place: Place, update: Option<(Update, Option<Primitive>)>, answer: Option<u32>) -> Self {
        match (update, answer) {
            (Some((update, element)), _) => Self::Update(place, update, element, answer),
            (None, Some(answer)) => Self::Get(place, answer),
            (None, None) => Self::Put(place),
        }
    }
}

struct Server {
    comm: Rc<Comm>,
    mpi: &'static Mpi,
    local: Rc<Local>,
    byte: Rc<Datatype>,
    /// Each origin's long puts that are still arriving.
    arriving: FxHashMap<u32, Vec<OperationId>>,
    failed: Vec<u32>,
    waiting_locks: VecDeque<(u32, Claim, u32)>,
}

pub(super) fn start(comm: Rc<Comm>, local: Rc<Local>) -> Task {
    let (mpi, byte, (arriving, failed, waiting_locks)) =
        (comm.mpi, Rc::new(Datatype::primitive(Primitive::Unsigned(1))), Default::default());
    let mut server = Server { comm, mpi, local, byte, arriving, failed, waiting_locks };
    mpi.serve(async move { server.serve().await })
}

/// A request, and the data that follows it.
fn decode(message: &Buffer) -> Result<(Request, Buffer)> {
    let found =
        message.with_bytes(|bytes| postcard::take_from_bytes(bytes).map(|(request, rest)| (request, rest.len())));
    let (request, rest) = found.map_err(|_| error!(OTHER, "a one-sided request makes no sense"))?;
    Ok((request, message.slice(message.len() - rest, rest)))
}

/// `spare`, if it is long enough.
fn room(len: usize, spare: &Buffer) -> Result<Buffer> {
    Ok(if len <= spare.len() { spare.slice(0, len) } else { Buffer::scratch(len)? })
}

impl Server {
    async fn serve(&mut self) -> Result<()> {
        let scratch = || Buffer::scratch(LONGEST_REQUEST);
        let (inbox, spares) = (scratch()?, [scratch()?, scratch()?]);
        loop {
            let receive = self.comm.start_receive(Selector { source: ANY, tag: REQUEST }, inbox.clone())?;
            self.local.listening.set(Some(receive));
            let arrived = task::until(|| {
                self.grant_locks();
                if self.local.is_closing.get() {
                    return Some(self.mpi.take_outcome(receive));
                }
                // A neighbour gives up a lock with no message, so the task stays awake while any is waited for.
                match self.waiting_locks.is_empty() {
                    true => self.mpi.take_or_await(receive).map(Some),
                    false => self.mpi.take_outcome(receive).map(Some),
                }
            });
            let Some(outcome) = arrived.await else {
                self.mpi.abandon(receive);
                self.mpi.with_wire(|wire| wire.all_streams().for_each(|streams| streams.withdraw(self.name())));
                return Ok(());
            };
            let origin = outcome.selector.source;
            let (mut request, mut inline) = decode(&inbox.slice(0, outcome.len.min(outcome.room)))?;
            if let Request::Long(len) = request {
                (request, inline) = decode(&self.body(origin, Buffer::scratch(len)?).await?)?;
            }
            if let Request::Flushed(place, update, answer) = request {
                self.obey(origin, Request::of_access(place, update, None), inline, &spares).await?;
                self.flush(origin, None, answer).await?;
            } else {
                self.obey(origin, request, inline, &spares).await?;
            }
        }
    }

    /// What its memory is exposed under.
    fn name(&self) -> usize {
        Rc::as_ptr(&self.local).addr()
    }

    async fn body(&self, origin: u32, into: Buffer) -> Result<Buffer> {
        let receive = self.comm.start_receive(Selector { source: origin, tag: BODY }, into.clone())?;
        self.mpi.completion(receive).await;
        Ok(into)
    }

    fn grant_locks(&mut self) {
        while let Some((origin, _, tag)) =
            self.waiting_locks.pop_front_if(|(_, claim, _)| self.local.control.try_lock(claim))
        {
            self.comm.send_and_forget(origin, tag, &Buffer::EMPTY).unwrap_or_else(|error| self.mpi.fail(error));
        }
    }

    /// The place's length, and its memory unless the origin has named some that the window lacks.
    fn resolve(&mut self, origin: u32, place: &Place) -> Result<(usize, Option<Buffer>)> {
        let shifted = |byte: &Datatype| {
            Datatype::indexed(&[tresse_layout::Block { displacement: place.skipped, count: 1, datatype: byte }])
        };
        let datatype = match &place.datatype {
            Some(datatype) => datatype.clone(),
            None if place.skipped == 0 => self.byte.clone(),
            None => Rc::new(shifted(&self.byte)?),
        };
        let access = Access {
            rank: self.comm.rank(),
            displacement: place.displacement,
            count: place.count,
            datatype: &datatype,
        };
        Ok((datatype.bytes(place.count)?, self.local.resolve(access).inspect_err(|_| self.failed.push(origin)).ok()))
    }

    async fn obey(&mut self, origin: u32, request: Request, inline: Buffer, spares: &[Buffer; 2]) -> Result<()> {
        match request {
            Request::Long(_) | Request::Flushed(..) => {}
            Request::Expose(tag) => {
                let peer = self.comm.group().peers()[origin as usize];
                let grant = self.mpi.grant(peer, self.name(), &self.local.whole());
                let answer = postcard::to_extend(&grant, Vec::new()).expect("a grant is plain data");
                self.comm.send_and_forget(origin, tag, &Buffer::from_bytes(&answer)?)?;
            }
            Request::Revoke(grant) => {
                _ = self.mpi.with_wire(|wire| wire.all_streams().for_each(|it| it.revoke(&grant)))
            }
            Request::Put(place) if inline.is_empty() => {
                let target = self.resolve(origin, &place)?.1.unwrap_or_default();
                let receive = self.comm.start_receive(Selector { source: origin, tag: BODY }, target)?;
                self.arriving.entry(origin).or_default().push(receive);
            }
            Request::Put(place) => {
                self.resolve(origin, &place)?.1.into_iter().for_each(|target| target.copy_from(&inline))
            }
            Request::Get(place, tag) => {
                let target = self.resolve(origin, &place)?.1.unwrap_or_default();
                match target.len() {
                    ..=LONGEST_READ_AT_ONCE => self.comm.send_copy(origin, tag, &target)?,
                    _ => self.comm.send_and_forget(origin, tag, &target)?,
                }
            }
            Request::Update(place, update, element, tag) => {
                let (len, target) = self.resolve(origin, &place)?;
                let has_body = inline.is_empty() && update != Update::Nothing;
                let operand = if has_body { self.body(origin, room(len, &spares[0])?).await? } else { inline };
                let result = tag.map(|_| room(target.as_ref().map_or(0, Buffer::len), &spares[1])).transpose()?;
                let kernel = match (&place.datatype, update, element) {
                    (Some(datatype), ..) => update.kernel(datatype)?,
                    (None, Update::Combine(operator), Some(element)) => Kernel::for_element(operator, element),
                    _ => None,
                };
                if let Some(target) = target {
                    self.local.control.atomically(|| update.apply(kernel, &target, &operand, result.as_ref()))?;
                }
                match tag.zip(result) {
                    Some((tag, result)) if result.len() <= spares[1].len() => {
                        self.comm.send_copy(origin, tag, &result)?
                    }
                    Some((tag, result)) => self.comm.send_and_forget(origin, tag, &result)?,
                    None => {}
                }
            }
            Request::Lock { is_exclusive, answer } => {
                self.waiting_locks.push_back((origin, Claim::new(is_exclusive), answer))
            }
            Request::Flush { unlocks_exclusive, answer } => self.flush(origin, unlocks_exclusive, answer).await?,
            Request::Complete => {
                self.finish_puts(origin).await;
                self.local.completions.set(self.local.completions.get() + 1);
            }
        }
        Ok(())
    }

    async fn finish_puts(&mut self, origin: u32) {
        while let Some(receive) = self.arriving.get_mut(&origin).and_then(Vec::pop) {
            self.mpi.completion(receive).await;
        }
    }

    async fn flush(&mut self, origin: u32, unlocks_exclusive: Option<bool>, answer: u32) -> Result<()> {
        self.finish_puts(origin).await;
        if let Some(is_exclusive) = unlocks_exclusive {
            self.local.control.unlock(is_exclusive);
            self.comm.wake_neighbors();
        }
        let has_failed = self.failed.extract_if(.., |failed| *failed == origin).count() > 0;
        let verdict = if has_failed { Buffer::from_bytes(&[1])? } else { Buffer::EMPTY };
        self.comm.send_and_forget(origin, answer, &verdict)
    }
}
