//! Forwards for stations that share no network, on a thread of its own.
//!
//! Each path has its own pair of connections, and nothing is read from one while the other has no room. So memory is
//! bounded, back-pressure reaches the sender, and no path can hold up another.

use crate::directory::{Directory, Way};
use crate::handshake::{MOST_HOPS, OPEN, REACHED, REFUSED};
use crate::switchboard::{Errand, Identity, Signal, Switchboard, say};
use crate::{Post, socket};
use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, eventfd};
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::{io, time::Duration};
use tresse_layout::Buffer;

const READ_BYTES: usize = 256 << 10;
/// Clears away paths whose ends have vanished.
const CHECK_INTERVAL: Duration = Duration::from_secs(600);

pub struct Gateway {
    pub(crate) identity: Identity,
    callers: mpsc::Sender<(OwnedFd, Errand)>,
    bell: Arc<OwnedFd>,
}

/// One of a path's two connections.
struct End {
    /// `None` while it is being dialled.
    socket: Option<OwnedFd>,
    other: u64,
    /// What the other end gave that this one had no room for.
    unwritten: Vec<u8>,
}

struct Splicer {
    switchboard: Switchboard,
    ends: FxHashMap<u64, End>,
    bytes: Box<[u8]>,
}

impl Gateway {
    /// Serves a station that is not a rank.
    pub fn start(post: Post, directory: Arc<Directory>) -> io::Result<Self> {
        Self::spawn(post.identity(directory)?, Some(post.listener))
    }

    pub(crate) fn spawn(identity: Identity, listener: Option<OwnedFd>) -> io::Result<Self> {
        let mut switchboard = Switchboard::new(identity.clone(), listener)?;
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let ((callers, waiting), bell_token) = (mpsc::channel(), switchboard.adopt(&bell)?);
        let (mut splicer, rung) =
            (Splicer { switchboard, ends: Default::default(), bytes: vec![0; READ_BYTES].into() }, bell.clone());
        tresse_rail::spawn_helper("tresse-gateway", move || {
            loop {
                splicer.switchboard.poll(None);
                for signal in std::mem::take(&mut splicer.switchboard.signals) {
                    if !matches!(signal, Signal::Ready(token) if token == bell_token) {
                        splicer.obey(signal);
                        continue;
                    }
                    let _ = rustix::io::read(&rung, &mut [0; 8]);
                    for (socket, errand) in waiting.try_iter() {
                        let _ = splicer.switchboard.adopt(&socket).map(|token| splicer.forward(token, socket, errand));
                    }
                }
            }
        })?;
        Ok(Self { identity, callers, bell })
    }

    /// Takes over a connection that a rank has accepted for another station.
    pub(crate) fn take_over(&self, socket: OwnedFd, errand: Errand) {
        let _ = self.callers.send((socket, errand));
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }
}

impl Splicer {
    fn obey(&mut self, signal: Signal) {
        let (token, result) = match signal {
            Signal::Greeted { token, socket, errand, .. } => return self.forward(token, socket, errand),
            Signal::Reached(call) => (call, self.tell_caller(call, REACHED)),
            Signal::Connected(call, socket) => {
                socket::watch_host(&socket, Some(CHECK_INTERVAL));
                self.ends.entry(call).and_modify(|end| end.socket = Some(socket));
                (call, self.tell_caller(call, OPEN))
            }
            Signal::Failed(call, cause) => {
                let _ = (cause.kind() == io::ErrorKind::ConnectionRefused).then(|| self.tell_caller(call, REFUSED));
                (call, Err(cause))
            }
            Signal::Ready(token) => (token, self.pump(token)),
        };
        if result.is_err()
            && let Some(other) = self.ends.get(&token).map(|end| end.other)
        {
            for token in [token, other] {
                self.switchboard.hang_up(token);
                self.ends.remove(&token).and_then(|end| end.socket).inspect(|socket| self.switchboard.forget(socket));
            }
        }
    }

    fn forward(&mut self, token: u64, socket: OwnedFd, errand: Errand) {
        let Identity { directory, station: me, .. } = &self.switchboard.identity;
        // One that is for this station itself only asks whether it lives.
        if errand.destination == *me || errand.hops == MOST_HOPS {
            return self.switchboard.forget(&socket);
        }
        let detours = directory.detours(*me, errand.destination, false);
        let ways: Vec<Way> = directory.direct_ways(*me, errand.destination).into_iter().chain(detours).collect();
        let call = self.switchboard.call(&ways, Errand { hops: errand.hops + 1, ..errand });
        socket::watch_host(&socket, Some(CHECK_INTERVAL));
        self.ends.insert(token, End { socket: Some(socket), other: call, unwritten: Vec::new() });
        self.ends.insert(call, End { socket: None, other: token, unwritten: Vec::new() });
    }

    fn tell_caller(&self, call: u64, word: u8) -> io::Result<()> {
        let caller = self.ends.get(&call).and_then(|end| self.ends.get(&end.other)?.socket.as_ref());
        say(caller.ok_or(io::ErrorKind::NotConnected)?, &[word])
    }

    fn pump(&mut self, token: u64) -> io::Result<()> {
        let Some(other) = self.ends.get(&token).map(|end| end.other) else { return Ok(()) };
        // A caller sends nothing until its path is open, so before that it can only have hung up.
        let [
            Some(End { socket: Some(here), unwritten: for_here, .. }),
            Some(End { socket: Some(there), unwritten: for_there, .. }),
        ] = self.ends.get_disjoint_mut([&token, &other])
        else {
            return Err(io::ErrorKind::NotConnected.into());
        };
        let before = (for_here.is_empty(), for_there.is_empty());
        if !for_here.is_empty() {
            for_here.drain(..socket::write(here, for_here, &Buffer::EMPTY)?);
        }
        if for_there.is_empty() {
            let len = socket::read(here, &mut self.bytes)?;
            let written = if len > 0 { socket::write(there, &self.bytes[..len], &Buffer::EMPTY)? } else { 0 };
            *for_there = self.bytes[written..len].to_vec();
        } else {
            rustix::net::sockopt::socket_error(&*here)??;
        }
        if before != (for_here.is_empty(), for_there.is_empty()) {
            self.switchboard.watch(here, token, for_there.is_empty(), !for_here.is_empty())?;
            self.switchboard.watch(there, other, for_here.is_empty(), !for_there.is_empty())?;
        }
        Ok(())
    }
}
