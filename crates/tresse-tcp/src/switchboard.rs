//! Makes and takes connections, side by side and without waiting. Strangers get no further than this file.

mod upgrade;

use crate::directory::{Directory, Way};
use crate::handshake::{self, HELLO_LEN, Hello, Hop, NONCE_LEN, PROOF_LEN, PairKey};
use crate::line::{FABRIC_TOKEN, Fabrics, Line};
use crate::{Post, socket};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{Timespec, epoll};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;
use std::{io, sync::Arc};
use tresse_layout::Buffer;
use tresse_rail::wire::Purpose;
use upgrade::Upgrade;
use x25519_dalek::StaticSecret;

const LISTENER: u64 = 0;
/// Beyond this many connections that have proved nothing, the oldest is dropped. A rank would just dial again.
const MOST_STRANGERS: usize = 256;

/// Who a station is.
#[derive(Clone)]
pub(crate) struct Identity {
    pub directory: Arc<Directory>,
    pub station: usize,
    secret: StaticSecret,
    adapters: Vec<tresse_fabric::Adapter>,
}

impl Post {
    pub(crate) fn identity(&self, directory: Arc<Directory>) -> io::Result<Identity> {
        let station = directory.find(crate::directory::id_of(&self.card.key));
        let station = station.ok_or_else(|| io::Error::other("the launcher has lost this rank's address"))?;
        Ok(Identity { directory, station, secret: self.secret.clone(), adapters: self.adapters.clone() })
    }
}

/// The ends of a chain of connections.
#[derive(Clone, Copy)]
pub(crate) struct Errand {
    pub origin: usize,
    pub destination: usize,
    pub purpose: Purpose,
    pub hops: u8,
}

/// A connection that another station has made, and proved.
pub(crate) struct Greeting {
    pub token: u64,
    pub line: Line,
    pub errand: Errand,
    pub dialler: usize,
    pub address: Option<SocketAddr>,
    pub hop: Option<Hop>,
}

/// Each carries a token, under which its socket is watched for reading from then on.
pub(crate) enum Signal {
    Reached(u64),
    Connected(u64, Line),
    Failed(u64, io::Error),
    /// It is to be given to [`Switchboard::answer`], here or at the station's gateway.
    Greeted(Greeting),
    Answered(Greeting),
    /// Its socket is ready, or its stream on a fabric.
    Ready(u64),
    Stirred(u64),
    /// A connection waits, and there is nothing left to accept it with.
    Starved(io::Error),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Connecting,
    AwaitingProof,
    Upgrading,
    AwaitingGateway,
}

/// One address of a call.
struct Attempt {
    call: u64,
    line: Line,
    upgrade: Option<Upgrade>,
    station: usize,
    hello: Hello,
    step: Step,
    input: Vec<u8>,
}

type Claim = (Errand, usize, Option<Hop>);

struct Stranger {
    socket: OwnedFd,
    address: Option<SocketAddr>,
    input: Vec<u8>,
    /// Once its hello has been answered: what it wants, who it says it is, and the proof that it owes.
    claim: Option<(Claim, blake3::Hash)>,
}

pub(crate) struct Switchboard {
    pub identity: Identity,
    pub epoll: OwnedFd,
    listener: Option<OwnedFd>,
    keys: FxHashMap<usize, PairKey>,
    attempts: FxHashMap<u64, Attempt>,
    strangers: BTreeMap<u64, Stranger>,
    next_token: u64,
    pub fabrics: Fabrics,
    answering: FxHashMap<u64, (Greeting, Upgrade)>,
    /// The stations, each with a pair of adapters, that a fabric has last failed to reach.
    unreached: FxHashSet<(usize, [u8; 2])>,
    next_variant: u16,
    pub signals: Vec<Signal>,
}

/// Reads until `input` has `len` bytes, and returns whether it has.
fn fill(socket: &OwnedFd, input: &mut Vec<u8>, len: usize) -> io::Result<bool> {
    let mut bytes = [0; 256];
    let read = socket::read(socket, &mut bytes[..len - input.len()])?;
    input.extend(&bytes[..read]);
    Ok(input.len() == len)
}

/// A new connection always has room for a few bytes.
pub(crate) fn say(socket: &OwnedFd, bytes: &[u8]) -> io::Result<()> {
    let is_whole = socket::write(socket, bytes, &Buffer::EMPTY)? == bytes.len();
    is_whole.then_some(()).ok_or(io::ErrorKind::WriteZero.into())
}

fn foreign() -> io::Error {
    io::Error::other("something else answers there")
}

impl Switchboard {
    pub fn new(identity: Identity, listener: Option<OwnedFd>) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        if let Some(listener) = &listener {
            // Edge-triggered, so that running out of descriptors does not make it spin.
            epoll::add(
                &epoll,
                listener,
                epoll::EventData::new_u64(LISTENER),
                epoll::EventFlags::IN | epoll::EventFlags::ET,
            )?;
        }
        let (keys, attempts, strangers, signals, answering, unreached) = Default::default();
        let (fabrics, next_variant, next_token) =
            (Fabrics::new(&identity.adapters), u16::from_ne_bytes(socket::random()), LISTENER);
        Ok(Self {
            identity,
            epoll,
            listener,
            keys,
            attempts,
            strangers,
            next_token,
            fabrics,
            answering,
            unreached,
            next_variant,
            signals,
        })
    }

    fn token(&mut self) -> u64 {
        self.next_token += 1;
        self.next_token
    }

    /// Watches a descriptor for reading, under a new token.
    pub fn adopt(&mut self, descriptor: &OwnedFd) -> io::Result<u64> {
        let token = self.token();
        self.remember(descriptor, token).map(|()| token)
    }

    pub fn remember(&self, descriptor: &OwnedFd, token: u64) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, descriptor, epoll::EventData::new_u64(token), epoll::EventFlags::IN)?)
    }

    pub fn watch(&self, socket: &OwnedFd, token: u64, reading: bool, writing: bool) -> io::Result<()> {
        let mut flags = epoll::EventFlags::empty();
        flags.set(epoll::EventFlags::IN, reading);
        flags.set(epoll::EventFlags::OUT, writing);
        Ok(epoll::modify(&self.epoll, socket, epoll::EventData::new_u64(token), flags)?)
    }

    /// Closing is not enough, since a child of the program may hold a copy.
    pub fn forget(&self, socket: &OwnedFd) {
        let _ = epoll::delete(&self.epoll, socket);
    }

    pub fn close(&mut self, line: &Line) {
        self.forget(&line.socket);
        self.fabrics.close(line);
    }

    pub fn key(&mut self, station: usize) -> PairKey {
        let Identity { directory, secret, .. } = &self.identity;
        *self.keys.entry(station).or_insert_with(|| PairKey::new(secret, directory.station(station).key))
    }

    /// Dials all the addresses of `ways` at once. The first that leads to the destination wins.
    pub fn call(&mut self, ways: &[Way], errand: Errand) -> u64 {
        let (call, directory) = (self.token(), self.identity.directory.clone());
        let mut outcome = Err(io::Error::other("it has no address"));
        self.next_variant = self.next_variant.wrapping_add(1);
        for (way, address) in ways.iter().flat_map(|way| way.addresses.iter().map(move |address| (way, *address))) {
            let (station, variant) = (way.station, self.next_variant);
            let adapters =
                way.adapters.filter(|pair| !way.is_fabric_optional || !self.unreached.contains(&(station, *pair)));
            let hop = adapters.map(|[dialler, dialled]| Hop { dialler, dialled, variant });
            let [dialler, dialled, origin, destination] =
                [self.identity.station, station, errand.origin, errand.destination].map(|it| directory.id(it));
            let Errand { purpose, hops, .. } = errand;
            let hello = Hello { hop, dialler, dialled, origin, destination, purpose, hops, nonce: socket::random() };
            let is_nearby = directory.is_nearby(self.identity.station, address.ip());
            let started = socket::connect(address, is_nearby).and_then(|socket| {
                let token = self.adopt(&socket)?;
                self.watch(&socket, token, true, true)?;
                let (line, step) = (socket.into(), Step::Connecting);
                self.attempts
                    .insert(token, Attempt { call, line, upgrade: None, station, hello, step, input: Vec::new() });
                Ok(())
            });
            outcome = outcome.or(started);
        }
        self.signals.extend(outcome.err().map(|cause| Signal::Failed(call, cause)));
        call
    }

    pub fn hang_up(&mut self, call: u64) {
        let ended: Vec<_> = self.attempts.extract_if(|_, attempt| attempt.call == call).collect();
        ended.iter().for_each(|(_, attempt)| self.close(&attempt.line));
    }

    /// Adds to `signals` what has happened on the fabrics, which takes no system call.
    #[inline]
    pub fn poll_fabrics(&mut self) {
        if self.fabrics.is_in_use() {
            self.fabrics.poll(|link| self.signals.push(Signal::Stirred(link)));
            if !self.attempts.is_empty() || !self.answering.is_empty() {
                self.upgrades_under_way().into_iter().for_each(|token| self.serve(token));
            }
        }
    }

    fn serve(&mut self, token: u64) {
        if let Some(mut attempt) = self.attempts.remove(&token) {
            attempt.line.note_socket_ready();
            self.pursue(token, attempt);
        } else if let Some((mut greeting, upgrade)) = self.answering.remove(&token) {
            greeting.line.note_socket_ready();
            self.go_on_answering(greeting, upgrade);
        } else if let Some(stranger) = self.strangers.remove(&token) {
            self.question(token, stranger);
        } else if token != FABRIC_TOKEN {
            self.signals.push(Signal::Ready(token));
        }
    }

    /// Adds to `signals` what happens within `limit`.
    pub fn poll(&mut self, limit: Option<Duration>) {
        let mut room = [const { std::mem::MaybeUninit::<epoll::Event>::uninit() }; 64];
        self.poll_fabrics();
        let mut limit = if self.signals.is_empty() { limit } else { Some(Duration::ZERO) };
        if limit != Some(Duration::ZERO) && self.fabrics.is_in_use() {
            self.fabrics.arm();
            limit = limit.or((!self.upgrades_under_way().is_empty()).then_some(Duration::from_millis(100)));
        }
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        let Ok((ready, _)) = epoll::wait(&self.epoll, &mut room, limit.as_ref()) else { return };
        for token in ready.iter().map(|event| event.data.u64()) {
            if token == LISTENER { self.accept() } else { self.serve(token) }
        }
    }

    fn pursue(&mut self, token: u64, mut attempt: Attempt) {
        let (call, hop) = (attempt.call, attempt.hello.hop.map(|hop| (attempt.station, [hop.dialler, hop.dialled])));
        let step = self.step(token, &mut attempt);
        match step.and_then(|is_open| {
            if is_open { self.watch(&attempt.line.socket, call, true, false).map(|()| true) } else { Ok(false) }
        }) {
            Ok(false) => _ = self.attempts.insert(if attempt.upgrade.is_some() { call } else { token }, attempt),
            Ok(true) => {
                self.hang_up(call);
                hop.inspect(|hop| _ = self.unreached.remove(hop));
                socket::watch_host(&attempt.line.socket, None);
                self.signals.push(Signal::Connected(call, attempt.line));
            }
            Err(cause) => {
                self.close(&attempt.line);
                self.unreached.extend(hop.filter(|_| attempt.step == Step::Upgrading));
                if !self.attempts.values().any(|other| other.call == call) {
                    self.signals.push(Signal::Failed(call, cause));
                }
            }
        }
    }

    /// Returns whether the connection is open.
    fn step(&mut self, token: u64, attempt: &mut Attempt) -> io::Result<bool> {
        let Attempt { call, line, upgrade, station, hello, step, input } = attempt;
        let (socket, is_direct) = (&line.socket, hello.dialled == hello.destination);
        match *step {
            Step::Connecting => {
                rustix::net::sockopt::socket_error(socket)??;
                say(socket, &hello.encode())?;
                self.watch(socket, token, true, false)?;
                // A host that answers on TCP alone is of no use to a route whose fabric fails.
                let is_in_doubt =
                    hello.hop.is_some_and(|hop| self.unreached.contains(&(*station, [hop.dialler, hop.dialled])));
                self.signals.extend((is_direct && !is_in_doubt).then_some(Signal::Reached(*call)));
                *step = Step::AwaitingProof;
            }
            Step::AwaitingProof if fill(socket, input, NONCE_LEN + PROOF_LEN)? => {
                let (key, (nonce, proof)) = (self.key(*station), input.split_at(NONCE_LEN));
                if key.proof(hello, nonce, false) != *proof {
                    return Err(foreign());
                }
                say(socket, key.proof(hello, nonce, true).as_bytes())?;
                input.clear();
                let Some(hop) = hello.hop else {
                    *step = Step::AwaitingGateway;
                    return Ok(is_direct);
                };
                // Only one address of a call can have the call's link.
                self.hang_up(*call);
                self.watch(socket, *call, true, false)?;
                (*step, *upgrade) = (Step::Upgrading, Some(Upgrade::new(true, hop.dialler, hop.variant)));
                return self.step(token, attempt);
            }
            Step::Upgrading => {
                if upgrade.as_mut().map_or(Ok(true), |upgrade| upgrade.advance(self, line, *call))? {
                    *step = Step::AwaitingGateway;
                    return Ok(is_direct);
                }
            }
            Step::AwaitingGateway if fill(socket, input, 1)? => match input.pop() {
                Some(handshake::REACHED) => self.signals.push(Signal::Reached(*call)),
                Some(handshake::OPEN) => return Ok(true),
                _ => return Err(io::Error::new(io::ErrorKind::ConnectionRefused, "the gateway was refused")),
            },
            Step::AwaitingProof | Step::AwaitingGateway => {}
        }
        Ok(false)
    }

    fn accept(&mut self) {
        while let Some(listener) = &self.listener {
            let is_full = match socket::accept(listener) {
                Ok((socket, address)) => {
                    if let Ok(token) = self.adopt(&socket) {
                        self.question(token, Stranger { socket, address, input: Vec::new(), claim: None });
                    }
                    self.strangers.len() > MOST_STRANGERS
                }
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => false,
                // The kernel wants a descriptor even to say that nobody waits.
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock || !socket::has_caller(listener) => return,
                Err(cause) if self.strangers.is_empty() => return self.signals.push(Signal::Starved(cause)),
                Err(_) => true,
            };
            if is_full {
                let silent = self.strangers.iter().find(|(_, stranger)| stranger.claim.is_none());
                let oldest = silent.or(self.strangers.first_key_value()).map(|(token, _)| *token);
                oldest.and_then(|token| self.strangers.remove(&token)).inspect(|it| self.forget(&it.socket));
            }
        }
    }

    fn question(&mut self, token: u64, mut stranger: Stranger) {
        match self.hear(&mut stranger) {
            Ok(None) => _ = self.strangers.insert(token, stranger),
            Ok(Some((errand, dialler, hop))) => {
                let (Stranger { socket, address, .. }, Identity { directory, station, .. }) =
                    (stranger, &self.identity);
                socket::choose_congestion_control(
                    &socket,
                    address.is_some_and(|it| directory.is_nearby(*station, it.ip())),
                );
                self.signals.push(Signal::Greeted(Greeting {
                    token,
                    line: socket.into(),
                    errand,
                    dialler,
                    address,
                    hop,
                }));
            }
            Err(_) => self.forget(&stranger.socket),
        }
    }

    /// What it wants and who it is, once it has proved that.
    fn hear(&mut self, Stranger { socket, input, claim, .. }: &mut Stranger) -> io::Result<Option<Claim>> {
        if let Some((claim, proof)) = *claim {
            return match fill(socket, input, PROOF_LEN)? {
                true if proof != input[..] => Err(foreign()),
                is_whole => Ok(is_whole.then_some(claim)),
            };
        }
        if !fill(socket, input, HELLO_LEN)? {
            return if Hello::may_start_with(input) { Ok(None) } else { Err(foreign()) };
        }
        let hello = Hello::decode(&std::mem::take(input)).ok_or_else(foreign)?;
        let stations =
            [hello.dialler, hello.dialled, hello.origin, hello.destination].map(|id| self.identity.directory.find(id));
        let [Some(dialler), Some(dialled), Some(origin), Some(destination)] = stations else { return Err(foreign()) };
        if dialled != self.identity.station {
            return Err(foreign());
        }
        let (key, nonce) = (self.key(dialler), socket::random::<NONCE_LEN>());
        say(socket, &[&nonce[..], key.proof(&hello, &nonce, false).as_bytes()].concat())?;
        let errand = Errand { origin, destination, purpose: hello.purpose, hops: hello.hops };
        *claim = Some(((errand, dialler, hello.hop), key.proof(&hello, &nonce, true)));
        Ok(None)
    }
}
