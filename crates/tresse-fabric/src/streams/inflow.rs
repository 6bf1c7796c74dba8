//! What has come on a stream, in its order.

use super::{NUMBERS, WINDOW, since};
use crate::port::{Link, Port, Window};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use tresse_layout::Buffer;

type Loan = (Window, usize);

pub enum Piece {
    /// This many of the stream's bytes.
    Bytes(usize),
    Lent(Loan),
    /// A loan on its way to the reader's own memory, or to memory of the stream's that is read from `done` on.
    Placing {
        len: usize,
        has_come: bool,
    },
    Aside {
        memory: Buffer,
        done: usize,
        has_come: bool,
    },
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
        !matches!(
            self.first(),
            None | Some(Piece::Placing { has_come: false, .. } | Piece::Aside { has_come: false, .. })
        )
    }

    pub fn owes_credit(&self, batch: u32) -> bool {
        self.has_ended_loan || since(self.consumed, self.told) >= batch
    }

    pub fn note_told(&mut self) {
        (self.told, self.has_ended_loan) = (self.consumed, false);
    }

    pub fn note_fetched(&mut self) {
        if let Some((Piece::Placing { has_come, .. } | Piece::Aside { has_come, .. }, _)) = self.pieces.front_mut() {
            *has_come = true;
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
                Piece::Aside { memory, done, has_come: true } => {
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
    pub fn fetch_aside(&mut self, link: Link, port: &mut dyn Port) -> io::Result<()> {
        if let Some((piece, _)) = self.pieces.front_mut()
            && let Piece::Lent((window, len)) = *piece
        {
            let memory = Buffer::scratch(len).map_err(|_| io::ErrorKind::OutOfMemory)?;
            if port.fetch(link, window, &memory)? {
                *piece = Piece::Aside { memory, done: 0, has_come: false };
            }
        }
        Ok(())
    }

    /// How many bytes a loan has put at the start of `into`. `None` if what comes next must be copied.
    pub fn fetch_in_place(&mut self, link: Link, port: &mut dyn Port, into: &Buffer) -> io::Result<Option<usize>> {
        let Some((piece, _)) = self.pieces.front_mut() else { return Ok(None) };
        match *piece {
            Piece::Lent((window, len)) if len <= into.len() => {
                if port.fetch(link, window, &into.slice(0, len))? {
                    *piece = Piece::Placing { len, has_come: false };
                }
                Ok(Some(0))
            }
            Piece::Placing { len, has_come: true } => {
                self.drop_first();
                Ok(Some(len))
            }
            _ => self.fetch_aside(link, port).map(|()| None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
