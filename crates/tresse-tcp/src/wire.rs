//! A rank's connections.

use crate::directory::{Directory, Way};
use crate::switchboard::{Errand, Identity, Signal, Switchboard};
use crate::{Gateway, Post, socket};
use rustc_hash::FxHashMap;
use rustix::time::{self, ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::{io, sync::Arc, time::Duration};
use tresse_layout::Buffer;
use tresse_rail::Peer;
use tresse_rail::wire::{Event, PathId, Purpose, Route, Seconds, Wire};

/// A connection that brings data this many times in a row becomes the favourite. Each poll reads it without asking the
/// kernel, which no longer watches it; that saves a message a system call and a wake-up.
const STREAK: u32 = 8;
/// Meanwhile the others are asked after only this often.
const SURVEY_INTERVAL: Seconds = 15e-6;

struct Connection {
    socket: OwnedFd,
    awaits_room: bool,
}

pub struct Tcp {
    switchboard: Switchboard,
    connections: FxHashMap<PathId, Connection>,
    /// The job's own ranks are the first stations. Peers of other jobs are listed, each with its station.
    ranks: usize,
    guests: Vec<(Peer, usize)>,
    /// The last connection that the kernel found ready, and how many times in a row.
    streak: (PathId, u32),
    favourite: Option<PathId>,
    last_survey: Seconds,
    timer: OwnedFd,
    gateway: Option<Gateway>,
}

/// What a thread can sleep on until a poll is due.
pub struct Watch {
    /// Readable when something has arrived.
    pub arrivals: OwnedFd,
    /// Readable from the moment given to [`Wire::poll_at`] until that is called again.
    pub alarm: OwnedFd,
}

impl Tcp {
    /// The first `ranks` stations of the directory are peers.
    pub fn new(post: Post, directory: Arc<Directory>, ranks: usize) -> io::Result<Self> {
        Ok(Self {
            switchboard: Switchboard::new(post.identity(directory)?, Some(post.listener))?,
            connections: Default::default(),
            ranks,
            guests: Vec::new(),
            streak: (PathId(0), 0),
            favourite: None,
            last_survey: 0.0,
            timer: time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?,
            gateway: None,
        })
    }

    pub fn watch(&self) -> io::Result<Watch> {
        Ok(Watch { arrivals: self.switchboard.epoll.try_clone()?, alarm: self.timer.try_clone()? })
    }

    /// Makes [`Watch::arrivals`] cover every connection, until the next poll.
    pub fn prepare_for_sleep(&mut self) {
        self.streak.1 = 0;
        if let Some((path, Ok(socket))) = self.favourite.take().map(|path| (path, self.socket(path))) {
            self.switchboard.remember(socket, path.0).expect("the kernel watches what it has watched before");
        }
    }

    fn note_ready(&mut self, path: PathId) {
        if self.favourite.is_some() {
            self.prepare_for_sleep();
        }
        self.streak = (path, if self.streak.0 == path { self.streak.1 + 1 } else { 1 });
        if let Some(connection) = self.connections.get(&path).filter(|it| self.streak.1 >= STREAK && !it.awaits_room) {
            self.switchboard.forget(&connection.socket);
            self.favourite = Some(path);
        }
    }

    /// Makes a process of another job a peer. Peers must come in ascending order.
    pub fn introduce(&mut self, peer: Peer, card: &[u8]) -> io::Result<()> {
        let directory = &mut self.switchboard.identity.directory;
        self.guests.push((peer, directory.station_count()));
        *directory = Arc::new(Directory::clone(directory).with(&[card.to_vec()])?);
        Ok(())
    }

    fn station_of(&self, peer: Peer) -> usize {
        self.guests.binary_search_by_key(&peer, |guest| guest.0).map_or(peer.index(), |index| self.guests[index].1)
    }

    fn peer_at(&self, station: usize) -> Option<Peer> {
        let guest =
            || self.guests.binary_search_by_key(&station, |guest| guest.1).ok().map(|index| self.guests[index].0);
        (station < self.ranks).then_some(Peer(station as u32)).or_else(guest)
    }

    /// Whether a peer has the same network stack.
    pub fn is_on_this_host(&self, peer: Peer) -> bool {
        let Identity { directory, station, .. } = &self.switchboard.identity;
        directory.host(self.station_of(peer)) == directory.host(*station)
    }

    /// Gateways know only the stations of their own job.
    fn ways(&self, peer: Peer) -> Vec<Way> {
        let (Identity { directory, station: me, .. }, other) = (&self.switchboard.identity, self.station_of(peer));
        let detours = if other < self.ranks { directory.detours(*me, other, true) } else { Vec::new() };
        directory.direct_ways(*me, other).into_iter().chain(detours).collect()
    }

    /// The route by which this rank would dial back.
    fn route_of(&self, peer: Peer, dialler: usize, address: Option<SocketAddr>) -> usize {
        let (ways, source) = (self.ways(peer), address.map(|address| address.ip().to_canonical()));
        let has_source = |way: &Way| way.addresses.iter().any(|address| Some(address.ip()) == source);
        let exact = ways.iter().position(|way| way.station == dialler && has_source(way));
        let alike =
            ways.iter().position(|way| (way.station == self.station_of(peer)) == (dialler == self.station_of(peer)));
        exact.or(alike).unwrap_or(0)
    }

    fn translate(&mut self, signal: Signal) -> Option<Event> {
        let connection = |socket| Connection { socket, awaits_room: false };
        Some(match signal {
            Signal::Ready(token) => {
                self.note_ready(PathId(token));
                Event::Readable(PathId(token))
            }
            Signal::Reached(call) => Event::Reached(PathId(call)),
            Signal::Failed(call, cause) => Event::Failed(PathId(call), cause),
            Signal::Connected(call, socket) => {
                self.connections.insert(PathId(call), connection(socket));
                Event::Opened(PathId(call))
            }
            Signal::Greeted { socket, errand, .. }
                if errand.destination != self.switchboard.identity.station || self.peer_at(errand.origin).is_none() =>
            {
                self.switchboard.forget(&socket);
                if self.gateway.is_none() {
                    self.gateway = Gateway::spawn(self.switchboard.identity.clone(), None).ok();
                }
                self.gateway.as_ref()?.take_over(socket, errand);
                return None;
            }
            Signal::Greeted { token, socket, errand, dialler, address } => {
                let (path, peer) = (PathId(token), self.peer_at(errand.origin)?);
                self.connections.insert(path, connection(socket));
                Event::Accepted { path, peer, route: self.route_of(peer, dialler, address), purpose: errand.purpose }
            }
        })
    }

    #[inline]
    fn socket(&self, path: PathId) -> io::Result<&OwnedFd> {
        Ok(&self.connections.get(&path).ok_or(io::ErrorKind::NotConnected)?.socket)
    }
}

impl Wire for Tcp {
    #[inline]
    fn now(&self) -> Seconds {
        let now = time::clock_gettime(ClockId::Monotonic);
        now.tv_sec as f64 + now.tv_nsec as f64 * 1e-9
    }

    fn routes(&mut self, peer: Peer) -> Vec<Route> {
        self.ways(peer)
            .into_iter()
            .map(|way| Route { name: way.name, is_detour: way.station != self.station_of(peer) })
            .collect()
    }

    fn describe(&self, peer: Peer) -> String {
        let (station, identity) = (self.station_of(peer), &self.switchboard.identity);
        let host = identity.directory.host_name(station);
        if station < self.ranks {
            format!("rank {station} on {host}")
        } else {
            format!("a rank of a joined job on {host}")
        }
    }

    fn dial(&mut self, peer: Peer, route: usize, purpose: Purpose) -> PathId {
        let errand =
            Errand { origin: self.switchboard.identity.station, destination: self.station_of(peer), purpose, hops: 0 };
        let ways = self.ways(peer);
        self.last_survey = 0.0;
        PathId(self.switchboard.call(&ways[route..=route], errand))
    }

    #[inline]
    fn poll(&mut self, now: Seconds, events: &mut Vec<Event>) {
        events.extend(self.favourite.map(Event::Readable));
        if self.favourite.is_some() && now - self.last_survey < SURVEY_INTERVAL {
            return;
        }
        self.last_survey = now;
        self.switchboard.poll(Some(Duration::ZERO));
        let mut signals = std::mem::take(&mut self.switchboard.signals);
        events.extend(signals.drain(..).filter_map(|signal| self.translate(signal)));
        self.switchboard.signals = signals;
    }

    #[inline]
    fn write(&mut self, path: PathId, head: &[u8], body: &Buffer) -> io::Result<usize> {
        let connection = self.connections.get_mut(&path).ok_or(io::ErrorKind::NotConnected)?;
        let written = socket::write(&connection.socket, head, body)?;
        let awaits_room = written < head.len() + body.len();
        if std::mem::replace(&mut connection.awaits_room, awaits_room) != awaits_room {
            self.prepare_for_sleep();
            self.switchboard.watch(self.socket(path)?, path.0, true, awaits_room)?;
        }
        Ok(written)
    }

    #[inline]
    fn read(&mut self, path: PathId, into: &mut [u8]) -> io::Result<usize> {
        socket::read(self.socket(path)?, into)
    }

    fn read_in_place(&mut self, path: PathId, into: &Buffer) -> io::Result<usize> {
        socket::read_in_place(self.socket(path)?, into)
    }

    fn close(&mut self, path: PathId) {
        self.favourite.take_if(|favourite| *favourite == path);
        match self.connections.remove(&path) {
            Some(connection) => self.switchboard.forget(&connection.socket),
            None => self.switchboard.hang_up(path.0),
        }
    }

    fn poll_at(&mut self, moment: Option<Seconds>) {
        let never = Timespec { tv_sec: 0, tv_nsec: 0 };
        // A microsecond more, so that rounding cannot make the poll come too early to count.
        let moment = moment.and_then(|moment| Timespec::try_from(Duration::from_secs_f64(moment + 1e-6)).ok());
        let setting = Itimerspec { it_interval: never, it_value: moment.unwrap_or(never) };
        let _ = time::timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting);
    }
}
