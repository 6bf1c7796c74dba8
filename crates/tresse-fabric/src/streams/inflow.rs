//! What has come on a stream, in its order.

use super::{NUMBERS, WINDOW, since};
use crate::port::Window;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use tresse_layout::Buffer;

/// A loan is fetched in up to this many parts, so that each is registered while the one before it is on its way.
pub const PARTS: usize = 4;
const SHORTEST_PART: usize = 256 << 10;

type Loan = (Window, usize);

/// Starts to fill contiguous memory, or returns `false` if there is no room now.
pub type Fetch<'a> = &'a mut dyn FnMut(Window, Buffer) -> io::Result<bool>;

pub enum Piece {
    /// This many of the stream's bytes.
    Bytes(usize),
    Lent(Loan),
    /// A loan on its way to the reader's own memory.
    Placing(Fetching),
    /// One on its way to memory of the stream's, and how much of that has been read.
    Aside(Fetching, usize),
}

pub struct Fetching {
    from: Window,
    into: Buffer,
    started: usize,
    come: usize,
}

impl Fetching {
    fn new(from: Window, into: Buffer) -> Self {
        Self { from, into, started: 0, come: 0 }
    }

    /// Starts the parts that there is room for.
    fn go_on(&mut self, fetch: Fetch) -> io::Result<()> {
        while self.started < self.into.len() {
            let len = self.into.len().div_ceil(PARTS).max(SHORTEST_PART).min(self.into.len() - self.started);
            if !fetch(self.from.after(self.started), self.into.slice(self.started, len))? {
                break;
            }
            self.started += len;
        }
        Ok(())
    }

    fn has_come(&self) -> bool {
        self.come == self.into.len()
    }
}

#[derive(Default)]
pub struct Inflow {
    /// Each with whether it ends its message.
    pieces: VecDeque<(Piece, bool)>,
    bytes: VecDeque<u8>,
    next: u32,
    early: BTreeMap<u32, (Vec<u8>, Option<Loan>)>,
    pub consumed: u32,
    told: u32,
    /// The other end waits to have a loan back.
    has_ended_loan: bool,
}

impl Inflow {
    /// `None` if its sender had no credit for it.
    pub fn add(&mut self, number: u32, bytes: &[u8], loan: Option<Loan>) -> Option<()> {
        (since(number, self.consumed) < WINDOW && (loan.is_some() || !bytes.is_empty())).then_some(())?;
        if number != self.next {
            return self.early.insert(number, (bytes.to_vec(), loan)).is_none().then_some(());
        }
        self.bytes.extend(bytes);
        self.pieces.extend((!bytes.is_empty()).then_some((Piece::Bytes(bytes.len()), loan.is_none())));
        self.pieces.extend(loan.map(|loan| (Piece::Lent(loan), true)));
        self.next = (self.next + 1) % NUMBERS;
        self.early.remove(&self.next).map_or(Some(()), |(bytes, loan)| self.add(self.next, &bytes, loan))
    }

    pub fn first(&self) -> Option<&Piece> {
        self.pieces.front().map(|(piece, _)| piece)
    }

    pub fn has_bytes(&self) -> bool {
        matches!(self.first(), Some(Piece::Bytes(_)))
    }

    pub fn is_readable(&self) -> bool {
        self.first().is_some_and(|piece| match piece {
            Piece::Placing(it) | Piece::Aside(it, _) => it.has_come() || it.started < it.into.len(),
            Piece::Bytes(_) | Piece::Lent(_) => true,
        })
    }

    pub fn owes_credit(&self, batch: u32) -> bool {
        self.has_ended_loan || since(self.consumed, self.told) >= batch
    }

    pub fn note_told(&mut self) {
        (self.told, self.has_ended_loan) = (self.consumed, false);
    }

    pub fn note_fetched(&mut self, len: usize) {
        if let Some((Piece::Placing(fetching) | Piece::Aside(fetching, _), _)) = self.pieces.front_mut() {
            fetching.come += len;
        }
    }

    fn drop_first(&mut self) {
        if let Some((piece, ends_message)) = self.pieces.pop_front() {
            self.consumed = (self.consumed + u32::from(ends_message)) % NUMBERS;
            self.has_ended_loan |= !matches!(piece, Piece::Bytes(_));
        }
    }

    /// Gives `put` up to `room` bytes that are here, each part with its offset, and returns how many.
    pub fn copy(&mut self, room: usize, mut put: impl FnMut(usize, &[u8])) -> usize {
        let mut at = 0;
        while let Some((piece, _)) = self.pieces.front_mut().filter(|_| at < room) {
            let (len, is_done) = match piece {
                Piece::Bytes(left) => {
                    let len = self.bytes.as_slices().0.len().min(*left).min(room - at);
                    put(at, &self.bytes.as_slices().0[..len]);
                    self.bytes.drain(..len);
                    *left -= len;
                    (len, *left == 0)
                }
                Piece::Aside(Fetching { into: memory, come, .. }, done) if *come == memory.len() => {
                    let len = (memory.len() - *done).min(room - at);
                    memory.slice(*done, len).with_bytes(|bytes| put(at, bytes));
                    *done += len;
                    (len, *done == memory.len())
                }
                _ => break,
            };
            at += len;
            is_done.then(|| self.drop_first());
        }
        at
    }

    /// If a loan comes next, starts to fetch it to memory of the stream's own.
    pub fn fetch_aside(&mut self, fetch: Fetch) -> io::Result<()> {
        let Some((piece, _)) = self.pieces.front_mut() else { return Ok(()) };
        if let Piece::Lent((window, len)) = *piece {
            *piece =
                Piece::Aside(Fetching::new(window, Buffer::scratch(len).map_err(|_| io::ErrorKind::OutOfMemory)?), 0);
        }
        if let Piece::Aside(fetching, _) = piece { fetching.go_on(fetch) } else { Ok(()) }
    }

    /// How many bytes a loan has put at the start of `into`. `None` if what comes next must be copied.
    pub fn fetch_in_place(&mut self, fetch: Fetch, into: &Buffer) -> io::Result<Option<usize>> {
        let Some((piece, _)) = self.pieces.front_mut() else { return Ok(None) };
        if let Piece::Lent((window, len)) = *piece
            && len <= into.len()
        {
            *piece = Piece::Placing(Fetching::new(window, into.slice(0, len)));
        }
        match piece {
            Piece::Placing(fetching) if fetching.has_come() => {
                let len = fetching.come;
                self.drop_first();
                Ok(Some(len))
            }
            Piece::Placing(fetching) => fetching.go_on(fetch).map(|()| Some(0)),
            _ => self.fetch_aside(fetch).map(|()| None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loan_is_fetched_in_parts_as_there_is_room_and_read_when_all_have_come() {
        let (mut inflow, into, mut asked) = (Inflow::default(), Buffer::scratch(1 << 20).unwrap(), Vec::new());
        inflow.add(0, b"", Some((Window { address: 4096, key: 1 }, 600 << 10))).unwrap();
        for (room, is_readable) in [(1, true), (3, false)] {
            let mut fetch = |from: Window, part: Buffer| {
                Ok((asked.len() < room).then(|| asked.push((from.address >> 10, part.len() >> 10))).is_some())
            };
            assert_eq!(
                (inflow.fetch_in_place(&mut fetch, &into).unwrap(), inflow.is_readable()),
                (Some(0), is_readable)
            );
        }
        assert_eq!(asked, [(4, 256), (260, 256), (516, 88)]);
        asked.iter().for_each(|(_, len)| inflow.note_fetched(len << 10));
        assert_eq!(inflow.fetch_in_place(&mut |_, _| unreachable!(), &into).unwrap(), Some(600 << 10));
    }

    #[test]
    fn messages_are_read_in_their_order_and_refused_beyond_their_credit() {
        let (mut inflow, mut read) =
            (Inflow { next: NUMBERS - 2, consumed: NUMBERS - 2, ..Inflow::default() }, Vec::new());
        for (number, bytes) in [(0, "id"), (NUMBERS - 1, "ra"), (NUMBERS - 2, "b")] {
            assert_eq!(inflow.add(number, bytes.as_bytes(), None), Some(()));
        }
        while inflow.copy(2, |_, bytes| read.extend(bytes.to_vec())) > 0 {}
        assert_eq!((read, inflow.consumed), (b"braid".to_vec(), 1));
        assert_eq!((inflow.add(1 + WINDOW, b"x", None), inflow.add(0, b"x", None)), (None, None));
    }
}
