//! Does, for other ranks, what they cannot do to this rank's memory themselves. Each origin's requests are done in order.

use super::memory::{Access, Local, Update};
use crate::{ANY, Comm, Error, Mpi, OperationId, Result, Selector, Task, error, task};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::{collections::VecDeque, rc::Rc};
use tresse_layout::{Buffer, Datatype, Primitive};

/// A message that is longer is sent after a [`Request::Long`].
pub(super) const LONGEST_REQUEST: usize = 8 << 10;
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
    Update(Place, Update, Option<u32>),
    Lock {
        is_exclusive: bool,
        answer: u32,
    },
    /// Its answer is a byte, which is 1 if an access has failed.
    Flush {
        unlocks_exclusive: Option<bool>,
        answer: u32,
    },
}

struct Server {
    comm: Rc<Comm>,
    mpi: &'static Mpi,
    local: Rc<Local>,
    byte: Rc<Datatype>,
    /// Each origin's long puts that are still arriving.
    arriving: FxHashMap<u32, Vec<OperationId>>,
    failed: Vec<u32>,
    waiting_locks: VecDeque<(u32, bool, u32)>,
}

pub(super) fn start(comm: Rc<Comm>, local: Rc<Local>) -> Task {
    let (mpi, byte, (arriving, failed, waiting_locks)) =
        (comm.mpi, Rc::new(Datatype::primitive(Primitive::Unsigned(1))), Default::default());
    let mut server = Server { comm, mpi, local, byte, arriving, failed, waiting_locks };
    mpi.serve(async move { server.serve().await })
}

fn garbled(_: postcard::Error) -> Error {
    error!(OTHER, "a one-sided request makes no sense")
}

impl Server {
    async fn serve(&mut self) -> Result<()> {
        let (inbox, mut bytes) = (Buffer::scratch(LONGEST_REQUEST)?, Vec::new());
        loop {
            let receive = self.comm.start_receive(Selector { source: ANY, tag: REQUEST }, inbox.clone())?;
            let arrived = task::until(|| {
                self.grant_locks();
                self.mpi.take_outcome(receive).map(Some).or(self.local.is_closing.get().then_some(None))
            });
            let Some(outcome) = arrived.await else {
                self.mpi.cancel(receive);
                self.mpi.release(receive);
                return Ok(());
            };
            let origin = outcome.selector.source;
            bytes.resize(outcome.len.min(outcome.room), 0);
            inbox.read(0, &mut bytes);
            if let Ok((Request::Long(len), _)) = postcard::take_from_bytes(&bytes) {
                bytes = self.body(origin, len).await?.to_vec();
            }
            let (request, inline) = postcard::take_from_bytes(&bytes).map_err(garbled)?;
            self.obey(origin, request, inline).await?;
        }
    }

    async fn body(&self, origin: u32, len: usize) -> Result<Buffer> {
        let body = Buffer::scratch(len)?;
        let receive = self.comm.start_receive(Selector { source: origin, tag: BODY }, body.clone())?;
        task::until(|| self.mpi.take_outcome(receive)).await;
        Ok(body)
    }

    fn answer(&self, origin: u32, tag: u32, data: &Buffer) -> Result<()> {
        self.comm
            .start_send(origin, tag, data, false)
            .map(|send| send.into_iter().for_each(|send| self.mpi.release(send)))
    }

    fn grant_locks(&mut self) {
        while let Some((origin, _, tag)) =
            self.waiting_locks.pop_front_if(|(_, is_exclusive, _)| self.local.control.try_lock(*is_exclusive))
        {
            self.answer(origin, tag, &Buffer::EMPTY).unwrap_or_else(|error| self.mpi.fail(error));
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

    async fn obey(&mut self, origin: u32, request: Request, inline: &[u8]) -> Result<()> {
        match request {
            Request::Long(_) => {}
            Request::Put(place) if inline.is_empty() => {
                let target = self.resolve(origin, &place)?.1.unwrap_or_default();
                let receive = self.comm.start_receive(Selector { source: origin, tag: BODY }, target)?;
                self.arriving.entry(origin).or_default().push(receive);
            }
            Request::Put(place) => {
                self.resolve(origin, &place)?.1.into_iter().for_each(|target| target.write(0, inline))
            }
            Request::Get(place, tag) => {
                let target = self.resolve(origin, &place)?.1.unwrap_or_default();
                self.answer(origin, tag, &target)?;
            }
            Request::Update(place, update, tag) => {
                let (len, target) = self.resolve(origin, &place)?;
                let has_body = inline.is_empty() && update != Update::Nothing;
                let operand = if has_body { self.body(origin, len).await? } else { Buffer::from_bytes(inline)? };
                let result = tag.map(|_| Buffer::scratch(target.as_ref().map_or(0, Buffer::len))).transpose()?;
                if let Some((target, datatype)) = target.zip(place.datatype) {
                    self.local.control.update(&target, update, update.kernel(&datatype)?, &operand, result.as_ref())?;
                }
                tag.zip(result).map_or(Ok(()), |(tag, result)| self.answer(origin, tag, &result))?;
            }
            Request::Lock { is_exclusive, answer } => self.waiting_locks.push_back((origin, is_exclusive, answer)),
            Request::Flush { unlocks_exclusive, answer } => {
                for receive in self.arriving.remove(&origin).unwrap_or_default() {
                    task::until(|| self.mpi.take_outcome(receive)).await;
                }
                if let Some(is_exclusive) = unlocks_exclusive {
                    self.local.control.unlock(is_exclusive);
                    self.comm.wake_neighbors();
                }
                let has_failed = self.failed.extract_if(.., |failed| *failed == origin).count() > 0;
                self.answer(origin, answer, &Buffer::from_bytes(&[has_failed.into()])?)?;
            }
        }
        Ok(())
    }
}
