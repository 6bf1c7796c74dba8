//! What a fabric must offer: reliable messages on links, and reads of memory that the other end has lent.

use std::{io, os::fd::BorrowedFd};
use tresse_layout::Buffer;

/// The caller's number for one end of a connection, below 2⁴⁸. It is never used twice.
pub type Link = u64;

/// How the other end names memory that is lent.
#[derive(Clone, Copy)]
pub struct Window {
    pub address: u64,
    pub key: u64,
}

pub enum Completion<'a> {
    /// From any link, and not always in the order of sending.
    Message(&'a [u8]),
    Fetched(Link),
    Failed(Link, io::Error),
}

pub trait Port {
    /// Returns the address that the other end must connect to.
    fn open(&mut self, link: Link) -> io::Result<Vec<u8>>;

    /// Both ends give the same `variant`. Links of different ones take different ways, where the fabric has several.
    fn connect(&mut self, link: Link, address: &[u8], variant: u32) -> io::Result<()>;

    /// Afterwards nothing touches what was lent or fetched on it. That may cost other links their lives.
    fn close(&mut self, link: Link);

    fn longest_message(&self) -> usize;

    /// Sends the `len` bytes that `fill` writes, or returns `false` if there is no room now.
    fn send(&mut self, link: Link, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> io::Result<bool>;

    /// Whether some message on it may not have left yet.
    fn is_sending(&self, link: Link) -> bool;

    /// Registers contiguous memory for the other end to read. No registration outlives its loan, so none can go stale.
    fn lend(&mut self, link: Link, memory: &Buffer) -> Option<Window>;

    /// Ends the oldest loan, or with `is_newest` the one that was just made.
    fn take_back(&mut self, link: Link, is_newest: bool);

    /// Starts to fill contiguous memory, or returns `false` if there is no room now. A link fetches one at a time.
    fn fetch(&mut self, link: Link, from: Window, into: &Buffer) -> io::Result<bool>;

    /// Returns whether anything has ended, be it only a send.
    fn poll(&mut self, take: &mut dyn FnMut(Completion)) -> bool;

    /// Makes the descriptor readable when a poll is next due. Returns `false` if one is due now.
    fn arm(&mut self) -> bool;

    fn descriptor(&self) -> BorrowedFd<'_>;
}
