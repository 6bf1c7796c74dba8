//! A ring with one writer and one reader.
//!
//! Each frame takes a cell of one cache line, which holds a stamp, the header and a short payload, so a small
//! message costs a single line transfer. Longer payloads go in a ring of bytes beside the cells: a stamp's place then
//! never holds stale data, and nothing needs clearing. The reader returns room a quarter of the ring at a time, and the
//! writer looks for it only when it has run out.
//!
//! A payload may instead ride a *shuttle*: a buffer that the rings of both directions share, and that belongs to whoever
//! has read it last. A reply then overwrites lines that its own core has just fetched.

mod run;

use crate::{Header, Verdict};
use std::hint::black_box;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
use tresse_layout::prefetch_for_reading;

pub const INLINE_CAPACITY: usize = 40;
const LINE: u32 = 64;
const PAGE: u32 = 4096;
/// A processor keeps few stores waiting, so in a stream the writer asks for each cell's line well before it needs it.
const WRITE_AHEAD: u32 = 16;

/// A length from this one on holds a shuttle's number in its low byte, and the payload's length above that.
const SHUTTLED: u32 = 1 << 31;

/// What a cell holds besides its stamp.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Body {
    pub len: u32,
    pub header: Header,
    pub inline: [u8; INLINE_CAPACITY],
}

/// Where a ring lives: shared memory, or a model checker's stand-in for it. It starts as zeros.
/// A cell's number is taken modulo the number of cells.
pub trait Memory: Clone {
    /// A power of two, at least 4.
    fn cells(&self) -> u32;
    /// A power of two, at least four times the longest payload.
    fn bytes(&self) -> u32;
    fn load_stamp(&self, cell: u32, order: Ordering) -> u32;
    fn store_stamp(&self, cell: u32, stamp: u32, order: Ordering);
    fn load_returned(&self, order: Ordering) -> u64;
    fn store_returned(&self, position: u64, order: Ordering);

    /// Hints that the line of the ring's bytes at `at` will soon be written.
    fn expect_payload(&self, _at: u32) {}

    /// Hints that the ring's bytes are about to be used for the first time.
    fn expect_first_payload(&self) {}

    /// Hints that a cell some way after this one will soon be written. It need not wrap around.
    fn expect_write(&self, _cell: u32, _ahead: u32) {}

    /// The same for reading.
    fn expect_read(&self, _cell: u32, _ahead: u32) {}

    /// Opens a cell and `len` of the ring's bytes from `at` on.
    ///
    /// # Safety
    /// They must be in range, and the reader must be done with them.
    unsafe fn write(&self, cell: u32, at: u32, len: usize, fill: impl FnOnce(&mut Body, &mut [u8]));

    /// # Safety
    /// The writer must be done with the cell.
    unsafe fn body(&self, cell: u32) -> &Body;

    /// # Safety
    /// The bytes must be in range, and the writer must be done with them.
    unsafe fn payload(&self, at: u32, len: usize) -> &[u8];

    /// Gives up adjacent shuttles of the writer's with room for `len` bytes, and returns the first one's number.
    /// Unless it is told the `first`, it takes just one.
    fn take_shuttle(&self, first: Option<u32>, len: usize) -> Option<u32>;

    /// Adds them to those that the reader holds, for the ring that it writes in the other direction.
    fn keep_shuttle(&self, number: u32, len: usize);

    /// # Safety
    /// The caller must have just taken it.
    unsafe fn fill_shuttle(&self, number: u32, len: usize, fill: impl FnOnce(&mut [u8]));

    /// # Safety
    /// The writer must be done with it.
    unsafe fn shuttle(&self, number: u32, len: usize) -> &[u8];
}

/// How many cells and bytes have gone by. Both wrap around.
#[derive(Clone, Copy, Default)]
struct Position {
    cells: u32,
    bytes: u32,
}

impl Position {
    /// Where a payload of `len` bytes starts in the ring, and the count of bytes after it.
    /// A payload is never split at the ring's end.
    #[inline]
    fn place(self, len: usize, memory: &impl Memory) -> (u32, u32) {
        let size = memory.bytes();
        if self.bytes == 0 {
            memory.expect_first_payload();
        }
        // A long payload starts on a page, since processors fetch ahead only within one.
        let start = self.bytes.wrapping_add(if len >= PAGE as usize { self.bytes.wrapping_neg() % PAGE } else { 0 });
        let (len, at) = ((len as u32).next_multiple_of(LINE), start & (size - 1));
        assert!(len <= size / 4, "a payload is too long for its ring");
        if at + len <= size { (at, start.wrapping_add(len)) } else { (0, start.wrapping_add(size - at + len)) }
    }
}

pub struct Producer<M> {
    memory: M,
    written: Position,
    returned: Position,
    /// How many cells had been written when the reader was last heard from.
    heard_at: u32,
}

impl<M: Memory> Producer<M> {
    /// There must be one producer for a memory.
    pub fn new(memory: M) -> Self {
        Self { memory, written: Position::default(), returned: Position::default(), heard_at: 0 }
    }

    pub fn memory(&self) -> &M {
        &self.memory
    }

    #[inline(always)]
    pub fn try_send(&mut self, header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let inline = len <= INLINE_CAPACITY;
        let (at, bytes) = if inline { (0, self.written.bytes) } else { self.written.place(len, &self.memory) };
        let next = Position { cells: self.written.cells.wrapping_add(1), bytes };
        if !self.has_room(next, inline) {
            return false;
        }
        self.written.bytes = bytes;
        // SAFETY: there is room.
        unsafe { self.write(header, len, at, fill) };
        true
    }

    /// As `try_send`, but only if the frame lies whole in its cell, and that is known to be free.
    #[inline(always)]
    pub fn try_send_inline(&mut self, header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        if len > INLINE_CAPACITY || self.written.cells.wrapping_sub(self.returned.cells) >= self.memory.cells() {
            std::hint::cold_path();
            return false;
        }
        // SAFETY: the cell is free, and no other bytes are needed.
        unsafe { self.write(header, len, 0, fill) };
        true
    }

    /// Sends a payload by shuttle, if the writer holds enough of them and there is a free cell. Otherwise gives `fill` back.
    #[inline(always)]
    pub fn try_send_shuttle<F: FnOnce(&mut [u8])>(
        &mut self,
        header: Header,
        len: usize,
        first: Option<u32>,
        fill: F,
    ) -> Result<(), F> {
        let has_cell = self.has_room(Position { cells: self.written.cells.wrapping_add(1), ..self.written }, true);
        let (cell, memory) = (self.written.cells, &self.memory);
        let Some(number) = has_cell.then(|| memory.take_shuttle(first, len)).flatten() else { return Err(fill) };
        self.written.cells = cell.wrapping_add(1);
        memory.expect_write(cell, WRITE_AHEAD);
        // SAFETY: the shuttle has just been taken, and the cell is free.
        unsafe {
            memory.fill_shuttle(number, len, fill);
            memory
                .write(cell, 0, 0, |body, _| (body.len, body.header) = (SHUTTLED | (len as u32) << 8 | number, header));
        }
        memory.store_stamp(cell, cell.wrapping_add(1), Release);
        Ok(())
    }

    /// # Safety
    /// The reader must have returned the next cell, and the ring's bytes from `at` on if the payload needs them.
    #[inline(always)]
    unsafe fn write(&mut self, header: Header, len: usize, at: u32, fill: impl FnOnce(&mut [u8])) {
        let (cell, memory, inline) = (self.written.cells, self.memory.clone(), len <= INLINE_CAPACITY);
        self.written.cells = cell.wrapping_add(1);
        memory.expect_write(cell, WRITE_AHEAD);
        // SAFETY: the caller's promise.
        unsafe {
            memory.write(
                cell,
                at,
                if inline { 0 } else { len },
                #[inline(always)]
                |body, bytes| {
                    // The payload goes first, so that the line which the reader watches is taken from it only once.
                    fill(if inline { &mut body.inline[..len] } else { bytes });
                    (body.len, body.header) = (len as u32, header);
                },
            );
        }
        memory.store_stamp(cell, cell.wrapping_add(1), Release);
    }

    /// For when the reader has been heard from, and so will likely get as many frames as it did the last time. It watches
    /// their lines, and taking those back now overlaps with the work that comes before the reply. Returns how many.
    #[inline(always)]
    pub fn expect_reply(&mut self) -> u32 {
        let (cell, burst) = (self.written.cells, self.unanswered());
        self.heard_at = cell;
        if burst > 0 {
            self.memory.expect_write(cell, 0);
        }
        if burst > 1 {
            (1..WRITE_AHEAD.min(burst)).for_each(|ahead| self.memory.expect_write(cell, ahead));
        }
        burst
    }

    /// How many frames have gone since the reader was last heard from.
    #[inline(always)]
    pub fn unanswered(&self) -> u32 {
        self.written.cells.wrapping_sub(self.heard_at)
    }

    /// The cells that are `ahead` of the next, or none unless all of them are free.
    fn free_cells(&mut self, ahead: std::ops::Range<u32>) -> impl Iterator<Item = u32> + use<M> {
        let first = self.written.cells;
        let are_free = self.has_room(Position { cells: first.wrapping_add(ahead.end), ..self.written }, true);
        (if are_free { ahead } else { 0..0 }).map(move |ahead| first.wrapping_add(ahead))
    }

    /// Asks for the lines of cells that are `ahead` of the next, if they are free.
    pub fn expect_frames(&mut self, ahead: std::ops::Range<u32>) {
        self.free_cells(ahead).for_each(|cell| self.memory.expect_write(cell, 0));
    }

    /// Takes the lines of cells that are `ahead` of the next, if they are free, where a prefetch would not. One store for
    /// each, with nothing between them, lets all their misses overlap.
    pub fn claim(&mut self, ahead: std::ops::Range<u32>) {
        // The stamp is one short of the frame's, so the reader still finds none.
        self.free_cells(ahead).for_each(|cell| self.memory.store_stamp(cell, cell, Relaxed));
    }

    /// Asks for the lines of some bytes that are `ahead` of the next payload, so that writing them will wait for nothing.
    pub fn expect_payload(&self, ahead: std::ops::Range<u32>) {
        let end = Position { bytes: self.written.bytes.wrapping_add(ahead.end), ..self.written };
        if self.fits(end, false) {
            ahead
                .step_by(LINE as usize)
                .for_each(|offset| self.memory.expect_payload(self.written.bytes.wrapping_add(offset)));
        }
    }

    #[inline(always)]
    fn has_room(&mut self, next: Position, inline: bool) -> bool {
        self.fits(next, inline) || {
            std::hint::cold_path();
            let returned = self.memory.load_returned(Acquire);
            self.returned = Position { cells: (returned >> 32) as u32, bytes: returned as u32 };
            self.fits(next, inline)
        }
    }

    #[inline]
    fn fits(&self, next: Position, inline: bool) -> bool {
        next.cells.wrapping_sub(self.returned.cells) <= self.memory.cells()
            && (inline || next.bytes.wrapping_sub(self.returned.bytes) <= self.memory.bytes())
    }
}

pub struct Consumer<M> {
    memory: M,
    read: Position,
    returned: Position,
    /// Of the last two frames that did not fit their cells, the older first. Shuttles often take turns.
    recent_lens: [u32; 2],
}

/// `len`, but by way of a branch if it is as `recent` foretells. The processor then need not wait for the cell to know where
/// the payload is, and can fetch the lines of both at once.
#[inline(always)]
fn foreseen(len: u32, recent: &mut [u32; 2]) -> u32 {
    let [guess, last] = *recent;
    *recent = [last, len];
    if black_box(guess) == len { guess } else { black_box(len) }
}

/// Asks for a short payload's first lines, so that they come while its receive is looked for.
#[inline(always)]
fn fetched(payload: &[u8]) -> &[u8] {
    let len = if payload.len() <= PAGE as usize { payload.len().min(1 << 10) } else { 0 };
    (0..len).step_by(LINE as usize).for_each(|at| prefetch_for_reading(payload.as_ptr().addr() + at));
    payload
}

impl<M: Memory> Consumer<M> {
    /// There must be one consumer for a memory.
    pub fn new(memory: M) -> Self {
        Self { memory, read: Position::default(), returned: Position::default(), recent_lens: [0; 2] }
    }

    pub fn memory(&self) -> &M {
        &self.memory
    }

    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        self.memory.load_stamp(self.read.cells, Acquire) == self.read.cells.wrapping_add(1)
    }

    #[inline(always)]
    pub fn next_header(&self) -> Option<Header> {
        // SAFETY: the stamp says that the frame is written.
        self.has_frame().then(|| unsafe { self.memory.body(self.read.cells) }.header)
    }

    /// Offers the next frame, if there is one.
    #[inline(always)]
    pub fn receive(&mut self, deliver: impl FnOnce(&M, Header, &[u8]) -> Verdict) -> Option<Verdict> {
        let cell = self.read.cells;
        let mut next = Position { cells: self.read.cells.wrapping_add(1), ..self.read };
        if self.memory.load_stamp(cell, Acquire) != next.cells {
            return None;
        }
        let mut shuttle = None;
        // SAFETY: the stamp says that the frame is written, and it is not returned before `deliver` ends.
        let (header, payload) = unsafe {
            let body = self.memory.body(cell);
            let payload = match body.inline.get(..body.len as usize) {
                Some(payload) => payload,
                None => fetched(match foreseen(body.len, &mut self.recent_lens) {
                    word @ SHUTTLED.. => {
                        let (number, len) = *shuttle.insert((word & 0xff, (word - SHUTTLED) as usize >> 8));
                        if len >= PAGE as usize {
                            // The next part of a long message is likely written by the time that this one is copied.
                            self.memory.expect_read(cell, 1);
                        }
                        self.memory.shuttle(number, len)
                    }
                    len => {
                        let at;
                        (at, next.bytes) = self.read.place(len as usize, &self.memory);
                        self.memory.payload(at, len as usize)
                    }
                }),
            };
            (body.header, payload)
        };
        let verdict = deliver(&self.memory, header, payload);
        if verdict != Verdict::Hold {
            self.read = next;
            shuttle.into_iter().for_each(|(number, len)| self.memory.keep_shuttle(number, len));
        }
        Some(verdict)
    }

    /// Gives the writer what has been read, if that is worth a cache line, and returns whether it did.
    #[inline(always)]
    pub fn return_room(&mut self) -> bool {
        let due = self.read.cells.wrapping_sub(self.returned.cells) >= self.memory.cells() / 4
            || self.read.bytes.wrapping_sub(self.returned.bytes) >= self.memory.bytes() / 4;
        if due {
            self.memory.store_returned(u64::from(self.read.cells) << 32 | u64::from(self.read.bytes), Release);
            self.returned = self.read;
        }
        due
    }
}
