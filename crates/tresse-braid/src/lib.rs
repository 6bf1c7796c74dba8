//! Braids all the network paths to a peer into one [`Rail`]. It makes no system call and reads no clock but its
//! [`Wire`]'s, so the same code runs on TCP and in the simulator. It knows nothing of tags or messages.
//!
//! Read [`Braid`], then [`strategy::Strategy`]. What is sent waits in a *window* until a path can take a packet, and a
//! strategy then composes one. Packets are numbered and kept until they are acknowledged, so any of them can go again
//! on another path.

mod burst;
mod gauge;
mod intake;
mod packet;
mod path;
mod rhythm;
mod routes;
mod schedule;
mod spread;
mod strand;
pub mod strategy;
mod tail;
mod tie;
mod window;

pub use window::Service;

use rustc_hash::{FxHashMap, FxHashSet};
use strand::Strand;
use strategy::Strategy;
use tresse_rail::wire::{Event, PathId, Purpose, Seconds, Wire};
use tresse_rail::{Flow, Header, LONGEST_POSTED_FRAME, Parcel, Peer, Rail, Sink};

/// A frame of up to this many bytes is copied if it has to wait, and so needs no operation.
/// Above [`strategy::SMALL`], that is only to merge it with others of a burst.
const LONGEST_COPIED_FRAME: usize = 16 << 10;
/// How often paths are checked while anything is unacknowledged.
const TICK: Seconds = 0.02;

pub struct Options {
    /// A communicator's [`Service`] names one of these by its index.
    pub strategies: Vec<Box<dyn Strategy>>,
    /// For a flow that names none.
    pub default_strategy: usize,
    /// How long a peer may be out of reach.
    pub timeout: Seconds,
    /// Whether [`Wire::poll_at`] is obeyed whatever the program does. Only then may a burst be held back for merging.
    pub is_attended: bool,
    pub report: Box<dyn FnMut(Report)>,
}

/// What a user should be told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    Note(String),
    /// The job cannot go on.
    Fatal(String),
}

/// A packet with a load, as it leaves.
pub struct Departure<'a> {
    pub peer: Peer,
    pub route: &'a tresse_rail::wire::Route,
    pub bytes: usize,
    /// How many were merged in it. A chunk has none.
    pub frames: usize,
    /// How long data had been waiting for a path, since the packet before.
    pub waited: Seconds,
    pub is_resent: bool,
}

pub type Observer = Box<dyn Fn(Departure)>;

/// What has been done so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub frames: u64,
    pub packets: u64,
    pub bytes: u64,
    /// Packets that went again on another path.
    pub resent: u64,
}

pub struct Braid<W> {
    loom: Loom<W>,
    strands: FxHashMap<Peer, Box<Strand>>,
    /// The strands that each poll must serve.
    active: Vec<Peer>,
    events: Vec<Event>,
    /// Where bytes are read to, unless they can go straight to their place.
    inbox: Box<[u8]>,
}

/// What all strands share.
struct Loom<W> {
    wire: W,
    options: Options,
    /// As of the last call.
    now: Seconds,
    last_poll: Seconds,
    /// How long before this poll the last one was.
    absence: Seconds,
    next_tick: Option<Seconds>,
    /// When the wire has been asked to poll.
    alarm: Option<Seconds>,
    owners: FxHashMap<PathId, Peer>,
    services: FxHashMap<(Peer, Flow), Service>,
    /// The flows that are tied to some of their peer's routes.
    ties: FxHashMap<(Peer, Flow), tie::RouteSet>,
    /// Tokens and lengths that the sink has not been told of.
    sent: Vec<(u32, usize)>,
    /// The bytes of the blocks that hold copies of chunks.
    copied_tails: usize,
    spare_packets: Vec<Vec<u8>>,
    /// The names of routes whose loss has been reported.
    lost_routes: FxHashSet<String>,
    extra_paths: usize,
    is_leaving: bool,
    /// How often the next read is tried.
    tries: u32,
    counters: Counters,
    observer: Option<Observer>,
    me: Peer,
}

impl<W: Wire> Loom<W> {
    /// Makes sure that a poll comes by `moment`.
    fn poll_by(&mut self, moment: Seconds) {
        if self.alarm.is_none_or(|alarm| moment < alarm) {
            self.alarm = Some(moment);
            self.wire.poll_at(self.alarm);
        }
    }

    fn keep_ticking(&mut self) {
        if self.next_tick.is_none() {
            self.next_tick = Some(self.now + TICK);
            self.poll_by(self.now + TICK);
        }
    }

    /// For when no burst is held. An alarm is left while it is far off, since the next burst may need it again.
    #[inline]
    fn relax_alarm(&mut self) {
        let can_stay = |alarm: Seconds| {
            alarm > self.now + 2.0 * burst::USUAL_HOLD && self.next_tick.is_some_and(|tick| alarm < tick)
        };
        if self.alarm != self.next_tick && !self.alarm.is_some_and(can_stay) {
            self.alarm = self.next_tick;
            self.wire.poll_at(self.alarm);
        }
    }

    fn close(&mut self, path: PathId) {
        self.owners.remove(&path);
        self.wire.close(path);
    }
}

impl<W: Wire> Braid<W> {
    pub fn new(wire: W, me: Peer, options: Options) -> Self {
        let loom = Loom {
            now: wire.now(),
            last_poll: wire.now(),
            wire,
            options,
            absence: 0.0,
            next_tick: None,
            alarm: None,
            owners: Default::default(),
            services: Default::default(),
            ties: Default::default(),
            sent: Vec::new(),
            copied_tails: 0,
            spare_packets: Vec::new(),
            lost_routes: Default::default(),
            extra_paths: 0,
            is_leaving: false,
            tries: 1,
            counters: Counters::default(),
            observer: None,
            me,
        };
        let inbox = vec![0; packet::LONGEST_FRAMES + packet::LONGEST_PREFIX].into();
        Self { loom, strands: Default::default(), active: Vec::new(), events: Vec::new(), inbox }
    }

    pub fn wire(&mut self) -> &mut W {
        &mut self.loom.wire
    }

    pub fn counters(&self) -> Counters {
        self.loom.counters
    }

    pub fn observe(&mut self, observer: Observer) {
        self.loom.observer = Some(observer);
    }

    /// How many connections are open to `peer`.
    pub fn path_count(&self, peer: Peer) -> usize {
        self.strands.get(&peer).map_or(0, |strand| strand.paths.len())
    }

    /// The connections that join this rank to `peer` itself, seem alive, and are not on trial.
    pub fn lasting_paths(&self, peer: Peer) -> impl Iterator<Item = PathId> {
        self.strands.get(&peer).into_iter().flat_map(|strand| {
            let is_lasting = |path: &&path::Path| {
                path.purpose != Purpose::Extra
                    && path.suspected_since.is_none()
                    && !strand.routes.ways[path.route].route.is_detour
            };
            strand.paths.iter().filter(is_lasting).map(|path| path.id)
        })
    }

    /// The first of them becomes the default.
    pub fn add_strategies(&mut self, strategies: Vec<Box<dyn Strategy>>) {
        let options = &mut self.loom.options;
        options.default_strategy =
            if strategies.is_empty() { options.default_strategy } else { options.strategies.len() };
        options.strategies.extend(strategies);
    }

    /// Sets how a flow is served. `None` restores the default.
    pub fn set_service(&mut self, peer: Peer, flow: Flow, service: Option<Service>) {
        match service {
            Some(service) => self.loom.services.insert((peer, flow), service),
            None => self.loom.services.remove(&(peer, flow)),
        };
    }

    /// Whether a poll would have nothing to do unless something arrives.
    #[inline]
    pub fn is_quiet(&self) -> bool {
        self.active.is_empty() && self.loom.sent.is_empty()
    }

    /// Lets the next poll try a read this often, if there is only one path to read and nothing else to do.
    pub fn linger(&mut self, tries: u32) {
        self.loom.tries = tries;
    }

    /// Sends the frames that wait for company, since none will come. It costs less than a poll.
    pub fn end_bursts(&mut self) {
        self.loom.now = self.loom.wire.now();
        if self.release_bursts() {
            self.loom.relax_alarm();
        }
    }

    #[inline]
    fn release_bursts(&mut self) -> bool {
        let release = |peer| self.strands.get_mut(peer).is_some_and(|strand| strand.release_burst(&mut self.loom));
        self.active.iter().map(release).fold(false, |any, moved| any | moved)
    }

    /// Says that this rank needs nothing more from its peers, and returns whether they have all that it sent.
    pub fn leave(&mut self) -> bool {
        if !std::mem::replace(&mut self.loom.is_leaving, true) {
            self.loom.now = self.loom.wire.now();
            self.strands.values_mut().for_each(|strand| strand.ask_for_acknowledgements(&mut self.loom));
        }
        !self.owes()
    }

    /// Whether any peer may still lack something that was sent to it.
    pub fn owes(&self) -> bool {
        self.strands.values().any(|strand| strand.owes())
    }

    /// Tells the peers that this rank has gone.
    pub fn close(&mut self) {
        // The strands stay, ended, to turn away connections that were under way. A new one would not know the counts.
        self.strands.values_mut().for_each(|strand| strand.say_goodbye(&mut self.loom));
        self.active.clear();
    }

    /// Does `work` on a peer's strand, and has polls serve it for as long as it needs them.
    #[inline]
    fn with_strand<T>(&mut self, peer: Peer, work: impl FnOnce(&mut Strand, &mut Loom<W>, &mut [u8]) -> T) -> T {
        let strand = self.strands.entry(peer).or_insert_with(|| Box::new(Strand::new(peer, &mut self.loom)));
        let result = work(strand, &mut self.loom, &mut self.inbox);
        if !strand.is_active && strand.needs_polls() {
            strand.is_active = true;
            self.active.push(peer);
        }
        result
    }

    fn handle(&mut self, event: Event, sink: &mut impl Sink) -> bool {
        let peer = match &event {
            Event::Accepted { peer, .. } => Some(*peer),
            Event::Starved(cause) => {
                (self.loom.options.report)(Report::Fatal(format!("cannot accept a connection: {cause}")));
                None
            }
            Event::Reached(path) | Event::Opened(path) | Event::Failed(path, _) | Event::Readable(path) => {
                self.loom.owners.get(path).copied()
            }
        };
        let Some(peer) = peer else { return false };
        self.with_strand(peer, |strand, loom, inbox| match event {
            Event::Readable(path) => strand.read(path, loom, inbox, sink),
            event => {
                strand.note_connection(event, loom);
                true
            }
        })
    }

    #[cold]
    fn tick(&mut self) {
        self.loom.next_tick = None;
        let peers: Vec<Peer> = self.strands.values().filter(|strand| strand.needs_ticks()).map(|it| it.peer).collect();
        for peer in peers {
            self.with_strand(peer, |strand, loom, _| strand.tick(loom));
        }
    }
}

impl<W: Wire> Rail for Braid<W> {
    #[inline]
    fn frame_capacity(&self) -> usize {
        LONGEST_COPIED_FRAME
    }

    fn try_send(&mut self, to: Peer, header: Header, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        // The engine's words come in twos and threes, and always within a poll; the next one sends them together.
        self.with_strand(to, |strand, loom, _| {
            strand.window.add_control(header, len, fill);
            loom.counters.frames += 1;
        });
        true
    }

    #[inline(never)]
    fn try_send_quickly(
        &mut self,
        to: Peer,
        flow: Flow,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        len <= LONGEST_POSTED_FRAME
            && self.with_strand(to, |strand, loom, _| {
                if let Some(path) = strand.clear_path(len).filter(|_| loom.ties.is_empty()) {
                    strand.send_straight(path, header, len, fill, loom);
                    return true;
                }
                if len > strategy::SMALL && (len > LONGEST_COPIED_FRAME || !strand.keeps_up()) {
                    return false;
                }
                let service = || loom.services.get(&(to, flow)).copied();
                let Some(bytes) = strand.window.add_copy(flow, service, header, len) else { return false };
                fill(bytes);
                strand.send_or_hold(loom);
                true
            })
    }

    fn schedules(&self, _: Peer) -> bool {
        true
    }

    fn post(&mut self, to: Peer, parcel: Parcel) {
        self.with_strand(to, |strand, loom, _| {
            let service = loom.services.get(&(to, parcel.flow)).copied();
            loom.counters.frames += u64::from(!parcel.is_bulk);
            strand.window.add_parcel(parcel, service);
            loom.now = loom.wire.now();
            strand.send(loom);
        });
    }

    fn takes_unasked(&mut self, peer: Peer, len: usize) -> bool {
        self.strands.get(&peer).is_some_and(|strand| strand.takes_unasked(len, &self.loom.wire))
    }

    fn flush(&mut self) {
        for peer in &self.active {
            if let Some(strand) = self.strands.get_mut(peer).filter(|strand| strand.window.has_control()) {
                self.loom.now = self.loom.wire.now();
                strand.send(&mut self.loom);
            }
        }
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let loom = &mut self.loom;
        loom.now = loom.wire.now();
        loom.absence = loom.now - std::mem::replace(&mut loom.last_poll, loom.now);
        // What waits goes out before anything is read, and again afterwards if acknowledgements have made room.
        let mut moved = self.release_bursts();
        let mut events = std::mem::take(&mut self.events);
        self.loom.wire.poll(self.loom.now, &mut events);
        if events.len() != 1 || moved || !self.is_quiet() {
            self.loom.tries = 1;
        }
        for event in events.drain(..) {
            moved |= self.handle(event, sink);
        }
        self.events = events;
        if self.loom.next_tick.is_some_and(|tick| self.loom.now >= tick) {
            self.tick();
        }
        let loom = &mut self.loom;
        self.active.retain(|peer| {
            let Some(strand) = self.strands.get_mut(peer) else { return false };
            moved |= strand.serve(loom, sink);
            strand.is_active = strand.needs_polls();
            strand.is_active
        });
        moved |= !loom.sent.is_empty();
        loom.sent.drain(..).for_each(|(token, len)| sink.sent(token, len));
        loom.relax_alarm();
        moved
    }
}
