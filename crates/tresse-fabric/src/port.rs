//! What a fabric must offer: reliable messages on links, and reads and writes of memory that the other end has registered.

use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{any::Any, io, os::fd::BorrowedFd};
use tresse_layout::Buffer;

/// The caller's number for one end of a connection, below 2⁴⁸. It is never used twice.
pub type Link = u64;

/// Transfers are numbered below this, and no link has more than `MOST_LINK_TRANSFERS` at a time.
pub const MOST_TRANSFERS: usize = 256;
pub const MOST_LINK_TRANSFERS: usize = 20;

/// How the other end names registered memory.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub address: u64,
    pub key: u64,
}

/// Who may do what with registered memory.
#[derive(Clone, Copy)]
pub enum Use {
    /// The other end reads it.
    Lent,
    /// The other end reads and writes it.
    Exposed,
    /// This end transfers from it. It may be memory that cannot be written.
    Source,
    /// This end transfers to it, or from it.
    Sink,
}

/// Contiguous memory, registered until this is dropped.
pub struct Region {
    /// It must go before the memory.
    pub _registration: Box<dyn Any>,
    pub memory: Buffer,
    pub local_key: usize,
    pub window: Window,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Read,
    Write,
}

/// The region must last until the transfer has ended, or its link is closed.
pub struct Transfer<'a> {
    pub way: Way,
    pub region: &'a Region,
    pub offset: usize,
    pub len: usize,
    pub remote: Window,
}

pub enum Completion<'a> {
    /// From any link, and not always in the order of sending.
    Message(&'a [u8]),
    /// The transfer of this number. What it has written is in the other end's memory.
    Ended(usize, io::Result<()>),
    Failed(Link, io::Error),
}

/// The life of a port's links and regions. No two in a process are equal.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Era(u64);

impl Era {
    pub fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

impl Window {
    pub fn after(self, bytes: usize) -> Self {
        Self { address: self.address.wrapping_add(bytes as u64), ..self }
    }
}

impl Region {
    pub fn address(&self, offset: usize, len: usize) -> *mut u8 {
        self.memory.slice(offset, len).address().expect("it is contiguous")
    }
}

pub trait Port {
    /// Returns the address that the other end must connect to.
    fn open(&mut self, link: Link) -> io::Result<Vec<u8>>;

    /// Both ends give the same `variant`. Links of different ones take different ways, where the fabric has several.
    fn connect(&mut self, link: Link, address: &[u8], variant: u32) -> io::Result<()>;

    /// If either end may be transferring on it, it `is_busy`, and that stops. This may end the era.
    fn close(&mut self, link: Link, is_busy: bool);

    /// When it changes, all links have failed and all regions are void.
    fn era(&self) -> Era;

    fn longest_message(&self) -> usize;

    /// If not, nothing is lent and no access reads: their bytes go as messages.
    fn reads_safely(&self) -> bool {
        true
    }

    /// Sends the `len` bytes that `fill` writes, or returns `false` if there is no room now.
    fn send(&mut self, link: Link, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> io::Result<bool>;

    /// Whether some message on it may not have left yet.
    fn is_sending(&self, link: Link) -> bool;

    fn register(&self, memory: &Buffer, purpose: Use) -> io::Result<Region>;

    /// Returns `false` if there is no room now.
    fn start(&mut self, link: Link, number: usize, transfer: Transfer) -> io::Result<bool>;

    /// Returns whether anything has ended, be it only a send.
    fn poll(&mut self, take: &mut dyn FnMut(Completion)) -> bool;

    /// Makes the descriptor readable when a poll is next due. Returns `false` if one is due now.
    fn arm(&mut self) -> bool;

    fn descriptor(&self) -> BorrowedFd<'_>;
}
