//! Forwards for stations that share no network, on a thread of its own.
//!
//! Each path has its own pair of connections, and nothing is read from one while the other has no room. So memory is
//! bounded, back-pressure reaches the sender, and no path can hold up another.

use crate::directory::{Directory, Way};
use crate::handshake::{MOST_HOPS, OPEN, REACHED, REFUSED};
use crate::line::Line;
use crate::switchboard::{Errand, Greeting, Identity, Signal, Switchboard, say};
use crate::{Hotline, Post, Role, socket};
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
    callers: mpsc::Sender<Greeting>,
    bell: Arc<OwnedFd>,
}

/// One of a path's two connections.
struct End {
    /// `None` while it is being dialled.
    line: Option<Line>,
    other: u64,
    /// What the other end gave that this one had no room for.
    unwritten: Vec<u8>,
}

struct Splicer {
    switchboard: Switchboard,
    ends: FxHashMap<u64, End>,
    bytes: Box<[u8]>,
    on_call: Box<dyn Fn(Hotline)>,
}

/// A switchboard that has opened no fabric yet.
struct Unused(Switchboard);

// SAFETY: only an open fabric holds anything that must stay on its thread.
unsafe impl Send for Unused {}

impl Unused {
    fn take(self) -> Switchboard {
        self.0
    }
}

impl Gateway {
    /// Serves a station that is not a rank. `on_call` gets the connections that are for that station itself.
    pub fn start(
        post: Post,
        directory: Arc<Directory>,
        on_call: impl Fn(Hotline) + Send + 'static,
    ) -> io::Result<Self> {
        Self::spawn(post.identity(directory)?, Some(post.listener), on_call)
    }

    pub(crate) fn spawn(
        identity: Identity,
        listener: Option<OwnedFd>,
        on_call: impl Fn(Hotline) + Send + 'static,
    ) -> io::Result<Self> {
        let mut switchboard = Switchboard::new(identity.clone(), listener)?;
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let ((callers, waiting), bell_token) = (mpsc::channel(), switchboard.adopt(&bell)?);
        let (rung, switchboard) = (bell.clone(), Unused(switchboard));
        tresse_rail::spawn_helper("tresse-gateway", move || {
            let mut splicer = Splicer {
                switchboard: switchboard.take(),
                ends: Default::default(),
                bytes: vec![0; READ_BYTES].into(),
                on_call: Box::new(on_call),
            };
            loop {
                splicer.switchboard.poll(None);
                for signal in std::mem::take(&mut splicer.switchboard.signals) {
                    if !matches!(signal, Signal::Ready(token) if token == bell_token) {
                        splicer.obey(signal);
                        continue;
                    }
                    let _ = rustix::io::read(&rung, &mut [0; 8]);
                    for greeting in waiting.try_iter() {
                        let Greeting { line, .. } = &greeting;
                        if let Ok(token) = splicer.switchboard.adopt(&line.socket) {
                            splicer.obey(Signal::Greeted(Greeting { token, ..greeting }));
                        }
                    }
                }
            }
        })?;
        Ok(Self { identity, callers, bell })
    }

    /// Takes over a connection that a rank has accepted for another station.
    pub(crate) fn take_over(&self, greeting: Greeting) {
        let _ = self.callers.send(greeting);
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }
}

impl Splicer {
    fn obey(&mut self, signal: Signal) {
        let (token, result) = match signal {
            Signal::Greeted(greeting) => {
                return self.switchboard.answer(greeting).into_iter().for_each(|it| self.forward(it));
            }
            Signal::Answered(greeting) => return self.forward(greeting),
            Signal::Reached(call) => (call, self.tell_caller(call, REACHED)),
            Signal::Connected(call, line) => {
                socket::watch_host(&line.socket, Some(CHECK_INTERVAL));
                match self.ends.get_mut(&call) {
                    Some(end) => end.line = Some(line),
                    None => self.switchboard.close(&line),
                }
                (call, self.tell_caller(call, OPEN))
            }
            Signal::Failed(call, cause) => {
                let _ = (cause.kind() == io::ErrorKind::ConnectionRefused).then(|| self.tell_caller(call, REFUSED));
                (call, Err(cause))
            }
            Signal::Ready(token) => {
                self.ends
                    .get_mut(&token)
                    .and_then(|end| end.line.as_mut())
                    .into_iter()
                    .for_each(Line::note_socket_ready);
                (token, self.pump(token))
            }
            // A caller's own greeting may still stir its stream while the rest of the path is being dialled.
            Signal::Stirred(token) if self.is_being_dialled(token) => return,
            Signal::Stirred(token) => (token, self.pump(token)),
            // The caller may have another gateway, and the user has been told.
            Signal::Starved(_) => return,
        };
        if result.is_err()
            && let Some(other) = self.ends.get(&token).map(|end| end.other)
        {
            for token in [token, other] {
                self.switchboard.hang_up(token);
                self.ends.remove(&token).and_then(|end| end.line).inspect(|line| self.switchboard.close(line));
            }
        }
    }

    fn is_being_dialled(&self, token: u64) -> bool {
        self.ends.get(&token).is_some_and(|end| {
            end.line.is_none() || self.ends.get(&end.other).is_some_and(|other| other.line.is_none())
        })
    }

    fn forward(&mut self, Greeting { token, line, errand, .. }: Greeting) {
        let Identity { directory, station: me, .. } = &self.switchboard.identity;
        if errand.destination == *me {
            return Hotline::take(&mut self.switchboard, line, errand.origin).into_iter().for_each(&self.on_call);
        }
        if errand.hops == MOST_HOPS {
            return self.switchboard.close(&line);
        }
        let detours = directory.detours(*me, errand.destination, false);
        let (last_leg, is_hotline) =
            (directory.leg(*me, errand.destination), directory.station(errand.destination).role != Role::Rank);
        let ways: Vec<Way> =
            [if is_hotline { last_leg.on_tcp() } else { last_leg }].into_iter().chain(detours).collect();
        let call = self.switchboard.call(&ways, Errand { hops: errand.hops + 1, ..errand });
        socket::watch_host(&line.socket, Some(CHECK_INTERVAL));
        self.ends.insert(token, End { line: Some(line), other: call, unwritten: Vec::new() });
        self.ends.insert(call, End { line: None, other: token, unwritten: Vec::new() });
    }

    fn tell_caller(&self, call: u64, word: u8) -> io::Result<()> {
        let caller = self.ends.get(&call).and_then(|end| self.ends.get(&end.other)?.line.as_ref());
        say(&caller.ok_or(io::ErrorKind::NotConnected)?.socket, &[word])
    }

    fn pump(&mut self, token: u64) -> io::Result<()> {
        let Some(other) = self.ends.get(&token).map(|end| end.other) else { return Ok(()) };
        // A caller sends nothing until its path is open, so before that it can only have hung up.
        let [
            Some(End { line: Some(here), unwritten: for_here, .. }),
            Some(End { line: Some(there), unwritten: for_there, .. }),
        ] = self.ends.get_disjoint_mut([&token, &other])
        else {
            return Err(io::ErrorKind::NotConnected.into());
        };
        let before = (for_here.is_empty(), for_there.is_empty());
        let fabrics = &mut self.switchboard.fabrics;
        if !for_here.is_empty() {
            for_here.drain(..fabrics.write(here, for_here, &Buffer::EMPTY, false)?);
        }
        if for_there.is_empty() {
            let len = fabrics.read(here, &mut self.bytes)?;
            let written = if len > 0 { fabrics.write(there, &self.bytes[..len], &Buffer::EMPTY, false)? } else { 0 };
            *for_there = self.bytes[written..len].to_vec();
        } else if here.stream.is_some() {
            fabrics.read(here, &mut [])?;
        } else {
            rustix::net::sockopt::socket_error(&here.socket)??;
        }
        if before != (for_here.is_empty(), for_there.is_empty()) {
            for (line, token, reading, writing) in
                [(here, token, &for_there, &for_here), (there, other, &for_here, &for_there)]
            {
                match line.stream {
                    Some(_) => self.switchboard.fabrics.pause(line, !reading.is_empty()),
                    None => self.switchboard.watch(&line.socket, token, reading.is_empty(), !writing.is_empty())?,
                }
            }
        }
        Ok(())
    }
}
