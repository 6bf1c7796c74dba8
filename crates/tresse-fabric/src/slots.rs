//! A port's registered memory, which all its links share, so that it does not grow with the peers.

use crate::port::Link;
use std::io;
use tresse_layout::Buffer;

pub const SLOT: usize = 16 << 10;
/// The first are for receiving, and the others for sending.
pub const RECEIVING: usize = 96;
pub const SENDING: usize = 64;
/// So that a dead link leaves some for the others.
pub const MOST_SENDING: usize = 16;
pub const BYTES: usize = (RECEIVING + SENDING) * SLOT;

pub struct Slots {
    pub memory: Buffer,
    vacant: Vec<usize>,
    /// The link that each is sending for.
    owners: Vec<Option<Link>>,
}

impl Slots {
    pub fn new() -> io::Result<Self> {
        let memory = Buffer::scratch(BYTES).map_err(|_| io::ErrorKind::OutOfMemory)?;
        // The thread that touches them first has them put on its own NUMA node.
        memory.fill_with(|bytes| {
            bytes.fill(0);
            io::Result::Ok(BYTES)
        })?;
        Ok(Self { memory, vacant: (RECEIVING..RECEIVING + SENDING).collect(), owners: vec![None; RECEIVING + SENDING] })
    }

    pub fn look(&self, slot: usize, len: usize, look: impl FnOnce(&[u8])) {
        self.memory.slice(slot * SLOT, len.min(SLOT)).with_bytes(look);
    }

    /// A slot for a link that has this many already, with `len` bytes written by `fill`.
    pub fn fill(&mut self, link: Link, sending: usize, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Option<usize> {
        let slot = self.vacant.pop_if(|_| sending < MOST_SENDING)?;
        self.owners[slot] = Some(link);
        let filled = self.memory.slice(slot * SLOT, len).fill_with(|bytes| {
            fill(bytes);
            Ok::<_, ()>(len)
        });
        filled.ok().map(|_| slot)
    }

    pub fn owner(&self, slot: usize) -> Option<Link> {
        self.owners.get(slot).copied().flatten()
    }

    pub fn free(&mut self, slot: usize) {
        self.vacant.extend(self.owners[slot].take().map(|_| slot));
    }

    pub fn free_all(&mut self, is_done: impl Fn(Link) -> bool) {
        (0..self.owners.len()).for_each(|slot| _ = self.owner(slot).is_some_and(&is_done).then(|| self.free(slot)));
    }
}
