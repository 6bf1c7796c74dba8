//! Streams of bytes over a port's messages. Short writes are copied; a long body is lent, and its reader fetches it
//! straight to its place, while the next is being registered.
//!
//! Each message starts with the receiving stream's link and secret, its own number, and how many of the other
//! direction's have been consumed, which is the credit that bounds a sender and tells it when a loan is over.

mod access;
mod inflow;
mod transfers;

pub use access::{Fate, Grant};

use crate::port::{Completion, Era, Link, Port, Region, Use, Way, Window};
use inflow::{Fetch, Inflow, Piece};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{io, os::fd::BorrowedFd};
use transfers::{Purpose, Running, Transfers};
use tresse_layout::Buffer;

/// The link, the secret, the number, the credit, and the length of the loan that follows the message's own bytes.
const HEADER: usize = 28;
/// A loan's address and key come after the header.
const LOAN: usize = 16;
/// The number of a message that carries only credit.
const UNNUMBERED: u32 = u32::MAX;
const NUMBERS: u32 = 1 << 31;
/// How many messages may be unconsumed.
const WINDOW: u32 = 64;
/// A shorter body costs less to copy than to register.
const SHORTEST_LOAN: usize = 48 << 10;
const LONGEST_LOAN: usize = 16 << 20;
/// How long a close waits for the last messages to leave.
const LINGER: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Stream {
    /// Its own, which a message must show. Then the other end's link and secret.
    secret: u64,
    remote: [u64; 2],
    era: Era,
    sent: u32,
    /// How many of those the other end has consumed, and those that have loans, by their numbers.
    credited: u32,
    loans: VecDeque<(u32, Region)>,
    accesses: access::Accesses,
    inflow: Inflow,
    failure: Option<io::Error>,
    is_paused: bool,
}

/// The port must go before the memory that it may use.
pub struct Streams {
    port: Box<dyn Port>,
    transfers: Transfers,
    exposed: FxHashMap<usize, (Era, Region)>,
    has_news: bool,
    streams: FxHashMap<Link, Stream>,
    /// Those that have something to read, that wait for room, and that owe credit.
    readable: FxHashSet<Link>,
    blocked: FxHashSet<Link>,
    owing: FxHashSet<Link>,
}

fn since(later: u32, earlier: u32) -> u32 {
    later.wrapping_sub(earlier) % NUMBERS
}

fn word<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

impl Stream {
    fn check(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |cause| Err(io::Error::new(cause.kind(), cause.to_string())))
    }

    /// `None` if the message makes no sense.
    fn take(&mut self, message: &[u8]) -> Option<()> {
        let [number, credit, lent] = [16, 20, 24].map(|at| word(message, at).map(u32::from_le_bytes));
        // Messages may overtake each other, so credit can be stale.
        if since(credit?, self.credited) <= since(self.sent, self.credited) {
            self.credited = credit? % NUMBERS;
        }
        match (number?, lent? as usize) {
            (UNNUMBERED, _) => Some(()),
            (number, 0) => self.inflow.add(number, &message[HEADER..], None),
            (number, len @ ..=LONGEST_LOAN) => {
                let [address, key] = [HEADER, HEADER + 8].map(|at| word(message, at).map(u64::from_le_bytes));
                self.inflow.add(
                    number,
                    message.get(HEADER + LOAN..)?,
                    Some((Window { address: address?, key: key? }, len)),
                )
            }
            _ => None,
        }
    }
}

impl Streams {
    pub(crate) fn new(port: Box<dyn Port>) -> Self {
        let (transfers, exposed, has_news, streams, readable, blocked, owing) = Default::default();
        Self { port, transfers, exposed, has_news, streams, readable, blocked, owing }
    }

    fn stream(&mut self, link: Link) -> io::Result<&mut Stream> {
        Ok(self.streams.get_mut(&link).ok_or(io::ErrorKind::NotConnected)?)
    }

    /// Returns the address for the other end, which holds the `secret`.
    pub fn open(&mut self, link: Link, secret: u64) -> io::Result<Vec<u8>> {
        let address = self.port.open(link)?;
        self.streams.insert(link, Stream { secret, era: self.port.era(), ..Stream::default() });
        Ok([&link.to_le_bytes()[..], &secret.to_le_bytes(), &address].concat())
    }

    pub fn connect(&mut self, link: Link, address: &[u8], variant: u32) -> io::Result<()> {
        let (remote, address) = address.split_at_checked(16).ok_or(io::ErrorKind::InvalidData)?;
        self.stream(link)?.remote = [0, 1].map(|index| u64::from_le_bytes(remote.as_chunks().0[index]));
        self.port.connect(link, address, variant)
    }

    /// Afterwards nothing touches what was lent or read in place.
    pub fn close(&mut self, link: Link) {
        let start = Instant::now();
        while self.port.is_sending(link)
            && self.stream(link).is_ok_and(|it| it.failure.is_none())
            && start.elapsed() < LINGER
        {
            self.advance();
            std::thread::yield_now();
        }
        let stream = self.streams.remove(&link).filter(|stream| stream.era == self.port.era());
        self.port.close(link, stream.as_ref().is_some_and(|it| !it.loans.is_empty() || self.transfers.is_busy(link)));
        self.transfers.forget(link);
        [&mut self.readable, &mut self.blocked, &mut self.owing].into_iter().for_each(|set| _ = set.remove(&link));
    }

    /// One message, of `len` bytes from `fill`. One with none, and no loan, carries only credit.
    fn send(&mut self, link: Link, len: usize, loan: Option<Region>, fill: impl Fn(&mut [u8])) -> io::Result<bool> {
        let stream = self.streams.get_mut(&link).ok_or(io::ErrorKind::NotConnected)?;
        let is_numbered = len > 0 || loan.is_some();
        stream.check()?;
        if is_numbered && since(stream.sent, stream.credited) >= WINDOW {
            return Ok(false);
        }
        let numbers = [
            if is_numbered { stream.sent } else { UNNUMBERED },
            stream.inflow.consumed,
            loan.as_ref().map_or(0, |region| region.memory.len() as u32),
        ];
        let start = HEADER + if loan.is_some() { LOAN } else { 0 };
        let has_gone = self.port.send(link, start + len, &mut |bytes| {
            bytes[..16].copy_from_slice(stream.remote.map(u64::to_le_bytes).as_flattened());
            bytes[16..HEADER].copy_from_slice(numbers.map(u32::to_le_bytes).as_flattened());
            if let Some(Region { window: Window { address, key }, .. }) = loan {
                bytes[HEADER..start].copy_from_slice([address, key].map(u64::to_le_bytes).as_flattened());
            }
            fill(&mut bytes[start..]);
        })?;
        if has_gone {
            stream.loans.extend(loan.map(|region| (stream.sent, region)));
            stream.sent = (stream.sent + u32::from(is_numbered)) % NUMBERS;
            stream.inflow.note_told();
        }
        Ok(has_gone)
    }

    /// Copies as much of `head` and then of `body` as there is room for, and returns how much.
    pub fn write(&mut self, link: Link, head: &[u8], body: &Buffer) -> io::Result<usize> {
        let (mut done, whole) = (0, head.len() + body.len());
        while done < whole {
            let (len, rest_of_head) =
                ((whole - done).min(self.port.longest_message() - HEADER), &head[done.min(head.len())..]);
            let fill = |bytes: &mut [u8]| {
                let (first, second) = bytes.split_at_mut(len.min(rest_of_head.len()));
                first.copy_from_slice(&rest_of_head[..first.len()]);
                body.read(done.saturating_sub(head.len()), second);
            };
            if !self.send(link, len, None, fill)? {
                self.blocked.insert(link);
                return Ok(done);
            }
            done += len;
        }
        self.blocked.remove(&link);
        Ok(done)
    }

    /// As `write`, but the contiguous `body` may be read until the other end has all of it, or the stream is closed.
    pub fn lend(&mut self, link: Link, head: &[u8], body: &Buffer) -> io::Result<usize> {
        let fits = (SHORTEST_LOAN..=LONGEST_LOAN).contains(&body.len())
            && HEADER + LOAN + head.len() <= self.port.longest_message();
        if fits
            && self.port.reads_safely()
            && self.stream(link)?.failure.is_none()
            && let Ok(region) = self.port.register(body, Use::Lent)
            && self.send(link, head.len(), Some(region), |bytes| bytes.copy_from_slice(head))?
        {
            return Ok(head.len() + body.len());
        }
        self.write(link, head, body)
    }

    fn consume(&mut self, link: Link, read: impl FnOnce(&mut Inflow, Fetch) -> io::Result<usize>) -> io::Result<usize> {
        let stream = self.streams.get_mut(&link).ok_or(io::ErrorKind::NotConnected)?;
        // What came before a failure still counts.
        let len = if stream.inflow.has_bytes() || stream.check().is_ok() {
            let (port, transfers) = (&mut *self.port, &mut self.transfers);
            read(&mut stream.inflow, &mut |from, into| {
                transfers.start(port, (link, Purpose::Fetch), Way::Read, into, from)
            })?
        } else {
            stream.check().map(|()| 0)?
        };
        if !stream.inflow.is_readable() && stream.failure.is_none() {
            self.readable.remove(&link);
        }
        self.owing.extend(stream.inflow.owes_credit(WINDOW / 4).then_some(link));
        Ok(len)
    }

    /// Reads what has come, and returns how much. It stops before a loan, which the next read may then take in place.
    pub fn read(&mut self, link: Link, into: &mut [u8]) -> io::Result<usize> {
        self.consume(link, |inflow, fetch| {
            inflow.fetch_aside(fetch)?;
            Ok(inflow.copy(into.len(), |at, bytes| into[at..][..bytes.len()].copy_from_slice(bytes)))
        })
    }

    /// As `read`. Once [`Streams::is_placing`], only this may be called, with the same memory, until it returns more than 0.
    pub fn read_in_place(&mut self, link: Link, into: &Buffer) -> io::Result<usize> {
        self.consume(link, |inflow, fetch| match inflow.fetch_in_place(fetch, into)? {
            Some(len) => Ok(len),
            None => Ok(inflow.copy(into.len(), |at, bytes| into.write(at, bytes))),
        })
    }

    pub fn is_placing(&self, link: Link) -> bool {
        self.streams.get(&link).is_some_and(|stream| matches!(stream.inflow.first(), Some(Piece::Placing(_))))
    }

    /// Whether a poll is to leave out that a stream can be read.
    pub fn pause(&mut self, link: Link, is_paused: bool) {
        self.streams.entry(link).and_modify(|stream| stream.is_paused = is_paused);
    }

    fn advance(&mut self) -> bool {
        let Self { port, streams, readable, transfers, has_news, .. } = self;
        port.poll(&mut |completion| {
            let link = match completion {
                Completion::Message(message) => word(message, 0).map_or(0, u64::from_le_bytes),
                Completion::Ended(number, _) => transfers.link_of(number).unwrap_or(0),
                Completion::Failed(link, _) => link,
            };
            let Some(stream) = streams.get_mut(&link) else { return };
            match completion {
                Completion::Message(message) if word(message, 8) != Some(stream.secret.to_le_bytes()) => {}
                Completion::Message(message) if stream.take(message).is_some() => {
                    while stream.loans.pop_front_if(|(number, _)| since(*number, stream.credited) >= WINDOW).is_some() {
                    }
                }
                Completion::Message(_) => stream.failure = Some(io::Error::other("a message makes no sense")),
                Completion::Ended(number, Ok(())) => match transfers.end(number) {
                    Some(Running { purpose: Purpose::Access(ticket), .. }) => {
                        stream.accesses.running.retain(|running| *running != ticket);
                        *has_news = true;
                    }
                    fetch => stream.inflow.note_fetched(fetch.map_or(0, |fetch| fetch.local.len())),
                },
                Completion::Ended(_, Err(cause)) | Completion::Failed(_, cause) => {
                    _ = stream.failure.get_or_insert(cause)
                }
            }
            readable.extend((stream.inflow.is_readable() || stream.failure.is_some()).then_some(link));
        })
    }

    /// Tells `ready` of each stream that a read or a write may get further on.
    pub fn poll(&mut self, mut ready: impl FnMut(Link)) {
        let moved = self.advance();
        if !self.owing.is_empty() {
            for link in std::mem::take(&mut self.owing) {
                let owes = self.stream(link).is_ok_and(|stream| stream.inflow.owes_credit(WINDOW / 4));
                let is_refused = owes && matches!(self.send(link, 0, None, |_| ()), Ok(false));
                self.owing.extend(is_refused.then_some(link));
            }
        }
        let is_wanted =
            |link: &&Link| self.streams.get(link).is_some_and(|stream| !stream.is_paused || stream.failure.is_some());
        self.readable.iter().filter(is_wanted).for_each(|link| ready(*link));
        self.blocked.iter().filter(|link| moved || self.awaits_port(**link)).for_each(|link| ready(*link));
    }

    /// A port may refuse for a while with nothing to tell of it afterwards.
    fn awaits_port(&self, link: Link) -> bool {
        !self.port.is_sending(link) && self.streams.get(&link).is_some_and(|it| since(it.sent, it.credited) < WINDOW)
    }

    /// Makes the descriptor readable when a poll is next due. Returns `false` if one is due now.
    pub fn arm(&mut self) -> bool {
        let is_quiet = self.port.arm() && !self.advance() && self.owing.is_empty() && !self.has_news;
        let is_paused = |link: &Link| self.streams.get(link).is_some_and(|stream| stream.is_paused);
        is_quiet && self.readable.iter().all(is_paused) && !self.blocked.iter().any(|link| self.awaits_port(*link))
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.port.descriptor()
    }
}
