//! A rank's connections.

use crate::directory::{Directory, Way};
use crate::switchboard::{Errand, Greeting, Identity, Signal, Switchboard};
use crate::{Gateway, Post, line::Line, socket};
use rustc_hash::FxHashMap;
use rustix::time::{self, ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use std::os::fd::OwnedFd;
use std::{io, sync::Arc, time::Duration};
use tresse_fabric::Streams;
use tresse_layout::Buffer;
use tresse_rail::Peer;
use tresse_rail::wire::{Event, PathId, Purpose, Route, Seconds, Wire};

/// A connection that brings data this many times in a row becomes the favourite. Each poll reads it without asking the
/// kernel, which no longer watches it; that saves a message a system call and a wake-up.
const STREAK: u32 = 8;
/// Meanwhile the others are asked after only this often.
const SURVEY_INTERVAL: Seconds = 15e-6;
/// Where every connection is on a fabric, the kernel can only have news of further ones.
const FABRIC_SURVEY_INTERVAL: Seconds = 250e-6;

struct Connection {
    line: Line,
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
    /// How many of the connections are on fabrics.
    streams: usize,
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
            streams: 0,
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
        self.watch_favourite();
        self.switchboard.fabrics.arm();
    }

    fn watch_favourite(&mut self) {
        self.streak.1 = 0;
        if let Some((path, Some(connection))) = self.favourite.take().map(|path| (path, self.connections.get(&path))) {
            socket::acknowledge_on_arrival(&connection.line.socket, false);
            self.switchboard
                .remember(&connection.line.socket, path.0)
                .expect("the kernel watches what it has watched before");
        }
    }

    fn note_ready(&mut self, path: PathId) {
        if let Some(connection) = self.connections.get_mut(&path).filter(|it| it.line.stream.is_some()) {
            return connection.line.note_socket_ready();
        }
        if self.favourite.is_some() {
            self.watch_favourite();
        }
        self.streak = (path, if self.streak.0 == path { self.streak.1 + 1 } else { 1 });
        if let Some(connection) = self.connections.get(&path).filter(|it| self.streak.1 >= STREAK && !it.awaits_room) {
            self.switchboard.forget(&connection.line.socket);
            socket::acknowledge_on_arrival(&connection.line.socket, true);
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

    /// The port that a connection has moved to, if it has. Its link there has the connection's number.
    pub fn streams_of(&mut self, path: PathId) -> Option<&mut Streams> {
        let (adapter, _) = self.connections.get(&path)?.line.stream?;
        Some(self.switchboard.fabrics.streams(adapter))
    }

    /// Each port that has been opened.
    #[inline]
    pub fn all_streams(&mut self) -> impl Iterator<Item = &mut Streams> {
        self.switchboard.fabrics.opened()
    }

    /// Gateways know only the stations of their own job.
    fn ways(&self, peer: Peer) -> Vec<Way> {
        let (Identity { directory, station: me, .. }, other) = (&self.switchboard.identity, self.station_of(peer));
        let detours = if other < self.ranks { directory.detours(*me, other, true) } else { Vec::new() };
        let on_tcp = directory
            .direct_ways(*me, other)
            .into_iter()
            .filter(|_| [*me, other].iter().all(|it| directory.station(*it).has_tcp));
        directory.fabric_ways(*me, other).into_iter().chain(on_tcp).chain(detours).collect()
    }

    /// The route by which this rank would dial back.
    fn route_of(&self, peer: Peer, &Greeting { dialler, address, hop, .. }: &Greeting) -> usize {
        let (ways, source) = (self.ways(peer), address.map(|address| address.ip().to_canonical()));
        let has_source = |way: &Way| way.addresses.iter().any(|address| Some(address.ip()) == source);
        let adapters = hop.map(|hop| [hop.dialled, hop.dialler]);
        let exact = ways
            .iter()
            .position(|way| way.station == dialler && way.adapters == adapters && (hop.is_some() || has_source(way)));
        let alike = ways.iter().position(|way| {
            if dialler == self.station_of(peer) {
                way.station == dialler && way.adapters == adapters
            } else {
                way.station != self.station_of(peer)
            }
        });
        exact.or(alike).unwrap_or(0)
    }

    fn add(&mut self, token: u64, line: Line) -> PathId {
        self.streams += usize::from(line.stream.is_some());
        self.connections.insert(PathId(token), Connection { line, awaits_room: false });
        PathId(token)
    }

    fn accept(&mut self, greeting: Greeting) -> Option<Event> {
        let (peer, purpose) = (self.peer_at(greeting.errand.origin)?, greeting.errand.purpose);
        let route = self.route_of(peer, &greeting);
        Some(Event::Accepted { path: self.add(greeting.token, greeting.line), peer, route, purpose })
    }

    fn translate(&mut self, signal: Signal) -> Option<Event> {
        Some(match signal {
            Signal::Ready(token) => {
                self.note_ready(PathId(token));
                Event::Readable(PathId(token))
            }
            Signal::Starved(cause) => Event::Starved(cause),
            Signal::Reached(call) => Event::Reached(PathId(call)),
            Signal::Failed(call, cause) => Event::Failed(PathId(call), cause),
            Signal::Stirred(token) => self.connections.get(&PathId(token)).map(|_| Event::Readable(PathId(token)))?,
            Signal::Connected(call, line) => Event::Opened(self.add(call, line)),
            Signal::Greeted(greeting @ Greeting { errand, .. })
                if errand.destination != self.switchboard.identity.station || self.peer_at(errand.origin).is_none() =>
            {
                self.switchboard.forget(&greeting.line.socket);
                if self.gateway.is_none() {
                    self.gateway = Gateway::spawn(self.switchboard.identity.clone(), None, drop).ok();
                }
                self.gateway.as_ref()?.take_over(greeting);
                return None;
            }
            Signal::Greeted(greeting) => {
                self.switchboard.answer(greeting).and_then(|greeting| self.accept(greeting))?
            }
            Signal::Answered(greeting) => self.accept(greeting)?,
        })
    }

    #[inline]
    fn line(&mut self, path: PathId) -> io::Result<(&mut crate::line::Fabrics, &Line)> {
        Ok((&mut self.switchboard.fabrics, &self.connections.get(&path).ok_or(io::ErrorKind::NotConnected)?.line))
    }

    #[inline]
    fn send(&mut self, path: PathId, head: &[u8], body: &Buffer, may_lend: bool) -> io::Result<usize> {
        let connection = self.connections.get_mut(&path).ok_or(io::ErrorKind::NotConnected)?;
        let written = self.switchboard.fabrics.write(&connection.line, head, body, may_lend)?;
        let awaits_room = written < head.len() + body.len() && connection.line.stream.is_none();
        if std::mem::replace(&mut connection.awaits_room, awaits_room) != awaits_room {
            self.watch_favourite();
            self.switchboard.watch(&self.connections[&path].line.socket, path.0, true, awaits_room)?;
        }
        Ok(written)
    }
}

impl Wire for Tcp {
    #[inline]
    fn now(&self) -> Seconds {
        let now = time::clock_gettime(ClockId::Monotonic);
        now.tv_sec as f64 + now.tv_nsec as f64 * 1e-9
    }

    fn routes(&mut self, peer: Peer) -> Vec<Route> {
        let (ways, station) = (self.ways(peer), self.station_of(peer));
        let has_fabric = ways.iter().any(|way| way.station == station && way.adapters.is_some());
        let route = |way: Way| {
            let is_detour = way.station != station;
            Route { name: way.name, is_detour, is_second_choice: has_fabric && !is_detour && way.adapters.is_none() }
        };
        ways.into_iter().map(route).collect()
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
        let interval = match self.favourite {
            _ if self.streams > 0 && self.streams == self.connections.len() => FABRIC_SURVEY_INTERVAL,
            Some(_) => SURVEY_INTERVAL,
            None => 0.0,
        };
        if now - self.last_survey < interval {
            self.switchboard.poll_fabrics();
        } else {
            self.last_survey = now;
            self.switchboard.poll(Some(Duration::ZERO));
        }
        if !self.switchboard.signals.is_empty() {
            let mut signals = std::mem::take(&mut self.switchboard.signals);
            events.extend(signals.drain(..).filter_map(|signal| self.translate(signal)));
            // Answering one may have made another.
            events.extend(
                std::mem::replace(&mut self.switchboard.signals, signals)
                    .into_iter()
                    .filter_map(|it| self.translate(it)),
            );
        }
    }

    #[inline]
    fn write(&mut self, path: PathId, head: &[u8], body: &Buffer) -> io::Result<usize> {
        self.send(path, head, body, false)
    }

    fn salvage(&self, body: &Buffer) -> Buffer {
        crate::salvage::salvage(body)
    }

    fn lends(&self, path: PathId) -> bool {
        self.connections.get(&path).is_some_and(|connection| connection.line.stream.is_some())
    }

    fn lend(&mut self, path: PathId, head: &[u8], body: &Buffer) -> io::Result<usize> {
        self.send(path, head, body, true)
    }

    fn is_placing(&mut self, path: PathId) -> bool {
        self.line(path).is_ok_and(|(fabrics, line)| fabrics.is_placing(line))
    }

    #[inline]
    fn read(&mut self, path: PathId, into: &mut [u8]) -> io::Result<usize> {
        self.line(path).and_then(|(fabrics, line)| fabrics.read(line, into))
    }

    fn read_in_place(&mut self, path: PathId, into: &Buffer) -> io::Result<usize> {
        self.line(path).and_then(|(fabrics, line)| fabrics.read_in_place(line, into))
    }

    fn close(&mut self, path: PathId) {
        self.favourite.take_if(|favourite| *favourite == path);
        let Some(Connection { line, .. }) = self.connections.remove(&path) else {
            return self.switchboard.hang_up(path.0);
        };
        self.streams -= usize::from(line.stream.is_some());
        self.switchboard.close(&line);
    }

    fn poll_at(&mut self, moment: Option<Seconds>) {
        let never = Timespec { tv_sec: 0, tv_nsec: 0 };
        // A microsecond more, so that rounding cannot make the poll come too early to count.
        let moment = moment.and_then(|moment| Timespec::try_from(Duration::from_secs_f64(moment + 1e-6)).ok());
        let setting = Itimerspec { it_interval: never, it_value: moment.unwrap_or(never) };
        let _ = time::timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting);
    }
}
