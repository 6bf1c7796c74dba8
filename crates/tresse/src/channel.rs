//! Messages that are built from pieces.
//!
//! A message is a *head*, with the pieces that are copied and a list of all, and a *body* for each long piece, which goes
//! from the sender's memory to the receiver's. All leave together, so the scheduler merges them. Nothing borrowed is
//! given to the engine except within a call that waits for it, so forgetting a message half made is safe.

use crate::communicator::{LAST_TAG, complete};
use crate::error::require;
use crate::plain::Loan;
use crate::{Communicator, Error, ErrorKind, Plain, Result, Service};
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{cell::Cell, collections::BTreeSet};
use tresse_mpi::Selector;

const HEAD_TAG: u32 = 0;
/// A longer piece is not copied, unless it has to be.
const LONGEST_COPIED: usize = 4 << 10;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Piece {
    len: usize,
    unit: usize,
    /// The tag of its body, unless it is in the head.
    body: Option<u32>,
}

/// Carries messages that are packed piece by piece and unpacked the same way. Those from one rank arrive in the order in
/// which they were ended, whatever other channels do.
///
/// ```
/// let world = tresse::init()?;
/// let channel = tresse::Channel::open(&world, &Default::default())?;
///
/// let values = vec![1.5; 100];
/// channel.begin_packing(world.rank())?.safer(&[values.len()]).cheaper(&values).end()?;
///
/// let (mut message, mut len) = (channel.begin_unpacking(None)?, [0]);
/// message.express(&mut len)?;
/// let mut copy = vec![0.0; len[0]];
/// message.cheaper(&mut copy)?;
/// message.end()?;
/// assert_eq!(copy, values);
/// # Ok::<(), tresse::Error>(())
/// ```
pub struct Channel {
    comm: Communicator,
    bodies: AtomicU32,
}

impl Channel {
    /// Opens a channel between the ranks of `comm`, which must all call it.
    pub fn open(comm: &Communicator, service: &Service) -> Result<Self> {
        let comm = comm.duplicate()?;
        comm.set_service(service).map(|()| Self { comm, bodies: AtomicU32::new(0) })
    }

    /// Begins a message. Nothing is sent until it is ended.
    pub fn begin_packing(&self, to: usize) -> Result<Packing<'_>> {
        Ok(Packing {
            channel: self,
            to: self.comm.check_rank(to)?,
            head: Vec::new(),
            pieces: Vec::new(),
            unread: Vec::new(),
        })
    }

    /// Waits for a message from that rank, or with `None` from any.
    pub fn begin_unpacking(&self, from: impl Into<Option<usize>>) -> Result<Unpacking<'_>> {
        let (head, envelope) = self.comm.receive_vec::<u8>(from, HEAD_TAG)?;
        let list = head.last_chunk().and_then(|start| head.get(usize::from_le_bytes(*start)..));
        let pieces: Vec<Piece> =
            list.and_then(|list| postcard::from_bytes(list).ok()).expect("only a packing sends heads");
        let (comm, tags) = (self.comm.clone(), pieces.iter().filter_map(|piece| piece.body).collect());
        let bodies = Bodies { comm, source: envelope.source, tags };
        Ok(Unpacking { bodies, head, pieces, taken: 0, offset: 0, unfilled: Vec::new() })
    }
}

/// A message that is being built. Dropping it sends nothing.
#[must_use = "nothing is sent until `end`"]
pub struct Packing<'a> {
    channel: &'a Channel,
    to: u32,
    head: Vec<u8>,
    pieces: Vec<Piece>,
    /// What is read at the end, each with its piece's body, or else its place in the head.
    unread: Vec<(Loan<'a>, Option<u32>, usize)>,
}

impl<'a> Packing<'a> {
    /// Adds a piece that is copied now, so the program may change it at once.
    pub fn safer<T: Plain>(mut self, data: &[T]) -> Self {
        self.copy(Loan::shared(data));
        self
    }

    /// Adds a piece that is read at the end, so the program may still change it until then.
    pub fn later<T: Plain>(mut self, data: &'a [Cell<T>]) -> Self {
        self.borrow(Loan::cells(data));
        self
    }

    /// Adds a piece that stays unchanged until the end. A short one is copied, and a long one is not.
    pub fn cheaper<T: Plain>(mut self, data: &'a [T]) -> Self {
        self.borrow(Loan::shared(data));
        self
    }

    pub(crate) fn copy(&mut self, data: Loan) {
        self.pieces.push(Piece { len: data.len, unit: data.unit, body: None });
        data.buffer().with_bytes(|bytes| self.head.extend(bytes));
    }

    pub(crate) fn borrow(&mut self, data: Loan<'a>) {
        let body = (data.len > LONGEST_COPIED).then(|| 1 + self.channel.bodies.fetch_add(1, Relaxed) % LAST_TAG);
        self.pieces.push(Piece { len: data.len, unit: data.unit, body });
        self.unread.push((data, body, self.head.len()));
        self.head.resize(self.head.len() + if body.is_some() { 0 } else { data.len }, 0);
    }

    /// Sends the message. If it has a piece of over 48 KiB, this waits until that has been unpacked.
    pub fn end(mut self) -> Result<()> {
        for (data, _, offset) in self.unread.iter().filter(|(_, body, _)| body.is_none()) {
            data.buffer().read(0, &mut self.head[*offset..][..data.len]);
        }
        let list_start = self.head.len();
        let mut head = postcard::to_extend(&self.pieces, self.head).expect("a list is plain data");
        head.extend(list_start.to_le_bytes());
        let bodies = self.unread.iter().filter_map(|(data, body, _)| Some(((*body)?, *data)));
        let parts = [(HEAD_TAG, Loan::shared(&head))].into_iter().chain(bodies);
        self.channel.comm.with("Packing::end", |engine, comm| {
            let sends: Vec<_> = parts.map(|(tag, data)| comm.start_send(self.to, tag, &data.buffer(), false)).collect();
            let ends =
                sends.into_iter().map(|send| send?.map_or(Ok(()), |send| complete(engine.mpi(), send).map(drop)));
            ends.collect::<Vec<_>>().into_iter().collect()
        })
    }
}

/// A message that is being taken apart, in the pieces that it was built from. Dropping it discards what is left.
#[must_use = "cheaper pieces are filled only at `end`"]
pub struct Unpacking<'a> {
    bodies: Bodies,
    head: Vec<u8>,
    pieces: Vec<Piece>,
    /// How many pieces have been asked for, and how many bytes of the head.
    taken: usize,
    offset: usize,
    unfilled: Vec<(u32, Loan<'a>)>,
}

impl<'a> Unpacking<'a> {
    /// The rank that sent it.
    pub fn source(&self) -> usize {
        self.bodies.source
    }

    /// Fills `buffer` with the next piece now, as is needed for a length.
    pub fn express<T: Plain>(&mut self, buffer: &mut [T]) -> Result<()> {
        self.fill(Loan::exclusive(buffer))
    }

    /// Fills `buffer` with the next piece by the end, which lets long pieces move side by side.
    pub fn cheaper<T: Plain>(&mut self, buffer: &'a mut [T]) -> Result<()> {
        self.fill_later(Loan::exclusive(buffer))
    }

    /// Copies the next piece if it is in the head, and otherwise returns the tag of its body.
    fn take(&mut self, buffer: Loan) -> Result<Option<u32>> {
        let (number, source, count) = (self.taken + 1, self.source(), self.pieces.len());
        require!(number <= count, Mismatch, "piece {number} is asked for, but rank {source} packed only {count}");
        let Piece { len, unit, body } = self.pieces[self.taken];
        require!(
            len == buffer.len,
            Mismatch,
            "piece {number} from rank {source} has {len} bytes, but its buffer has {}",
            buffer.len
        );
        let is_alike = unit == buffer.unit || unit == 0 || buffer.unit == 0;
        require!(
            is_alike,
            Mismatch,
            "piece {number} from rank {source} has elements of {unit} bytes, not of {}",
            buffer.unit
        );
        self.taken += 1;
        if body.is_none() {
            buffer.buffer().write(0, &self.head[self.offset..][..len]);
            self.offset += len;
        }
        Ok(body)
    }

    pub(crate) fn fill(&mut self, buffer: Loan) -> Result<()> {
        self.take(buffer)?.map_or(Ok(()), |tag| self.bodies.receive(&[(tag, buffer)]))
    }

    pub(crate) fn fill_later(&mut self, buffer: Loan<'a>) -> Result<()> {
        self.take(buffer).map(|body| self.unfilled.extend(body.map(|tag| (tag, buffer))))
    }

    /// Waits until all pieces are filled. It is an error if some were never asked for.
    pub fn end(mut self) -> Result<()> {
        let (taken, source, count) = (self.taken, self.source(), self.pieces.len());
        let short = || {
            Error::new(
                ErrorKind::Mismatch,
                format_args!("rank {source} packed {count} pieces, but only {taken} were unpacked"),
            )
        };
        self.bodies.receive(&self.unfilled).and_then(|()| if taken == count { Ok(()) } else { Err(short()) })
    }
}

/// The bodies of a message that have not been received. It borrows nothing, so a buffer may be younger than its message.
struct Bodies {
    comm: Communicator,
    source: usize,
    tags: BTreeSet<u32>,
}

impl Bodies {
    fn receive(&mut self, bodies: &[(u32, Loan)]) -> Result<()> {
        if bodies.is_empty() {
            return Ok(());
        }
        bodies.iter().for_each(|(tag, _)| _ = self.tags.remove(tag));
        self.comm.with("Unpacking::end", |engine, comm| {
            let start = |(tag, into): &(u32, Loan)| {
                comm.start_receive(Selector { source: self.source as u32, tag: *tag }, into.buffer())
            };
            let receives: Vec<_> = bodies.iter().map(start).collect();
            let ends: Vec<_> =
                receives.into_iter().map(|receive| receive.map(|receive| engine.mpi().complete(receive))).collect();
            Ok(ends.into_iter().try_for_each(|end| end.map(drop))?)
        })
    }
}

impl Drop for Bodies {
    /// Their sender may be waiting.
    fn drop(&mut self) {
        let unwanted: Vec<_> = self.tags.iter().map(|tag| (*tag, Loan::exclusive::<u8>(&mut []))).collect();
        let _ = self.receive(&unwanted);
    }
}
