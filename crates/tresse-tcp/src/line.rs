//! A connection between two stations. Each begins as TCP, which proves who its ends are; one for a fabric then moves there,
//! and keeps its socket only to learn when the other end has gone.

use crate::socket;
use rustix::event::{EventfdFlags, epoll, eventfd};
use std::time::{Duration, Instant};
use std::{io, os::fd::OwnedFd};
use tresse_fabric::{Adapter, Streams};
use tresse_layout::Buffer;

/// What the descriptors of fabrics are watched under. Whatever wakes a poll, they are all asked.
pub(crate) const FABRIC_TOKEN: u64 = u64::MAX;
/// A socket's end may overtake the last messages on the fabric by this long.
const LAST_WORDS: Duration = Duration::from_millis(50);

pub(crate) struct Line {
    pub socket: OwnedFd,
    /// The adapter and the link, once it is on a fabric.
    pub stream: Option<(usize, u64)>,
    ended_at: Option<Instant>,
}

/// A station's adapters, each opened when it is first used. All reads and writes of a line go through this.
pub(crate) struct Fabrics {
    adapters: Vec<(Adapter, Option<Streams>)>,
    /// Rung for a sleeper when a poll is due at once.
    bell: Option<OwnedFd>,
    is_rung: bool,
}

impl From<OwnedFd> for Line {
    fn from(socket: OwnedFd) -> Self {
        Self { socket, stream: None, ended_at: None }
    }
}

impl Fabrics {
    pub fn new(adapters: &[Adapter]) -> Self {
        Self { adapters: adapters.iter().map(|adapter| (adapter.clone(), None)).collect(), bell: None, is_rung: false }
    }

    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.bell.is_some()
    }

    #[inline]
    pub fn opened(&mut self) -> impl Iterator<Item = &mut Streams> {
        self.adapters.iter_mut().filter_map(|(_, opened)| opened.as_mut())
    }

    pub fn streams(&mut self, adapter: usize) -> &mut Streams {
        self.adapters[adapter].1.as_mut().expect("a stream's adapter is open")
    }

    /// Moves a line to a new stream, and returns its address.
    pub fn open(&mut self, line: &mut Line, adapter: usize, link: u64, watcher: &OwnedFd) -> io::Result<Vec<u8>> {
        let watch = |descriptor| {
            epoll::add(watcher, descriptor, epoll::EventData::new_u64(FABRIC_TOKEN), epoll::EventFlags::IN)
        };
        let (described, opened) = self.adapters.get_mut(adapter).ok_or(io::ErrorKind::InvalidData)?;
        if self.bell.is_none() {
            let bell = self.bell.insert(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
            watch(std::os::fd::AsFd::as_fd(bell))?;
        }
        if opened.is_none() {
            watch(opened.insert(described.open()?).descriptor())?;
        }
        let address = self.streams(adapter).open(link, u64::from_ne_bytes(socket::random()))?;
        line.stream = Some((adapter, link));
        Ok(address)
    }

    pub fn connect(&mut self, line: &Line, address: &[u8], variant: u32) -> io::Result<()> {
        let (adapter, link) = line.stream.ok_or(io::ErrorKind::NotConnected)?;
        self.streams(adapter).connect(link, address, variant)
    }

    pub fn close(&mut self, line: &Line) {
        line.stream.inspect(|(adapter, link)| self.streams(*adapter).close(*link));
    }

    /// With `may_lend`, the body may be read until the other end has it, or the line is closed.
    #[inline]
    pub fn write(&mut self, line: &Line, head: &[u8], body: &Buffer, may_lend: bool) -> io::Result<usize> {
        match line.stream {
            None => socket::write(&line.socket, head, body),
            Some((adapter, link)) if may_lend => self.streams(adapter).lend(link, head, body),
            Some((adapter, link)) => self.streams(adapter).write(link, head, body),
        }
    }

    #[inline]
    pub fn read(&mut self, line: &Line, into: &mut [u8]) -> io::Result<usize> {
        let Some((adapter, link)) = line.stream else { return socket::read(&line.socket, into) };
        self.streams(adapter).read(link, into).and_then(|len| line.unless_ended(len))
    }

    pub fn read_in_place(&mut self, line: &Line, into: &Buffer) -> io::Result<usize> {
        let Some((adapter, link)) = line.stream else { return socket::read_in_place(&line.socket, into) };
        self.streams(adapter).read_in_place(link, into).and_then(|len| line.unless_ended(len))
    }

    pub fn is_placing(&mut self, line: &Line) -> bool {
        line.stream.is_some_and(|(adapter, link)| self.streams(adapter).is_placing(link))
    }

    pub fn pause(&mut self, line: &Line, is_paused: bool) {
        line.stream.inspect(|(adapter, link)| self.streams(*adapter).pause(*link, is_paused));
    }

    /// Tells `ready` of the links that a read or a write may get further on.
    pub fn poll(&mut self, mut ready: impl FnMut(u64)) {
        if std::mem::take(&mut self.is_rung) {
            self.bell.as_ref().map(|bell| rustix::io::read(bell, &mut [0; 8]));
        }
        self.opened().for_each(|streams| streams.poll(&mut ready));
    }

    /// Makes the watcher readable when a poll is next due.
    pub fn arm(&mut self) {
        if !self.opened().all(Streams::arm) {
            self.is_rung = self.bell.as_ref().is_some_and(|bell| rustix::io::write(bell, &1_u64.to_ne_bytes()).is_ok());
        }
    }
}

impl Line {
    /// For when the kernel has found the socket readable, which on a fabric means that it has ended.
    pub fn note_socket_ready(&mut self) {
        if self.stream.is_some() && self.ended_at.is_none() && socket::has_ended(&self.socket) {
            self.ended_at = Some(Instant::now());
        }
    }

    fn unless_ended(&self, len: usize) -> io::Result<usize> {
        if len == 0 && self.ended_at.is_some_and(|then| then.elapsed() > LAST_WORDS) {
            Err(socket::closed())
        } else {
            Ok(len)
        }
    }
}
