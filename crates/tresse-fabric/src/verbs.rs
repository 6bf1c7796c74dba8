//! A port of an InfiniBand or RoCE device: a reliable connection for each link, all on one shared receive queue.

mod choice;
mod device;
mod sys;

pub use choice::{Choice, survey};

use crate::port::{Completion, Link, Port, Window};
use crate::slots::{self, RECEIVING, SLOT, Slots};
use choice::Address;
use device::{Device, QueuePair, Region, Work};
use rustc_hash::FxHashMap;
use std::{collections::VecDeque, io, os::fd::BorrowedFd};
use tresse_layout::Buffer;

/// A piece of work is known by its link, and below that by its slot or as this.
const FETCH: u64 = 0xffff;
/// The completion queue has room for this many fetches.
const MOST_FETCHES: usize = 256;

/// The queue pair must go before the memory that it may use.
struct Connection {
    pair: QueuePair,
    sending: usize,
    loans: VecDeque<Region>,
    fetch: Option<Region>,
}

/// Fields are dropped in this order.
pub struct Verbs {
    connections: FxHashMap<Link, Connection>,
    region: Region,
    device: Device,
    slots: Slots,
    choice: Choice,
    fetches: usize,
    /// Taken from the queue while a link was being closed.
    completions: Vec<sys::WorkCompletion>,
}

impl Verbs {
    pub fn open(choice: &Choice) -> io::Result<Self> {
        let (device, slots) =
            (Device::open(&choice.device, RECEIVING, RECEIVING + slots::SENDING + MOST_FETCHES)?, Slots::new()?);
        let region = device.register(&slots.memory, sys::ACCESS_LOCAL_WRITE)?;
        let (connections, fetches, completions) = Default::default();
        let verbs = Self { connections, region, device, slots, choice: choice.clone(), fetches, completions };
        (0..RECEIVING).try_for_each(|slot| verbs.receive(slot)).map(|()| verbs)
    }

    fn receive(&self, slot: usize) -> io::Result<()> {
        self.device.receive(slot as u64, self.region.part(slot * SLOT, SLOT))
    }

    fn connection(&mut self, link: Link) -> io::Result<&mut Connection> {
        Ok(self.connections.get_mut(&link).ok_or(io::ErrorKind::NotConnected)?)
    }

    fn complete(&mut self, done: &sys::WorkCompletion, take: &mut dyn FnMut(Completion)) {
        let (link, slot) = (done.id >> 16, (done.id & 0xffff) as usize);
        if slot < RECEIVING {
            if done.status == 0 {
                self.slots.look(slot, done.len as usize, |message| take(Completion::Message(message)));
            }
            // The queue has room, since this came from it. If the device is gone, the sends fail too.
            let _ = self.receive(slot);
        } else if let Some(connection) = self.connections.get_mut(&link) {
            if slot as u64 != FETCH {
                connection.sending -= 1;
                self.slots.free(slot);
            } else if connection.fetch.take().is_some() {
                self.fetches -= 1;
                (done.status == 0).then(|| take(Completion::Fetched(link)));
            }
            (done.status != 0).then(|| take(Completion::Failed(link, self.device.failure(done.status))));
        }
    }
}

impl Port for Verbs {
    fn open(&mut self, link: Link) -> io::Result<Vec<u8>> {
        let pair = self.device.queue_pair(self.choice.port, slots::MOST_SENDING + 1)?;
        let address = postcard::to_stdvec(&(pair.number(), self.choice.address)).map_err(io::Error::other)?;
        self.connections.insert(link, Connection { pair, sending: 0, loans: VecDeque::new(), fetch: None });
        Ok(address)
    }

    fn connect(&mut self, link: Link, address: &[u8], variant: u32) -> io::Result<()> {
        let (number, remote): (u32, Address) = postcard::from_bytes(address).map_err(io::Error::other)?;
        let (way, mtu) = (self.choice.way_to(&remote, variant), remote.mtu.min(self.choice.address.mtu));
        self.connection(link)?.pair.connect(number, way, mtu)
    }

    fn close(&mut self, link: Link) {
        let Some(connection) = self.connections.remove(&link) else { return };
        // Destroying it would also discard its completions, and with them slots of the shared queue.
        connection.pair.halt();
        while self.device.poll(&mut self.completions) {}
        self.fetches -= usize::from(connection.fetch.is_some());
        drop(connection);
        self.slots.free_all(|owner| owner == link);
    }

    fn longest_message(&self) -> usize {
        SLOT
    }

    fn send(&mut self, link: Link, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> io::Result<bool> {
        let connection = self.connections.get_mut(&link).ok_or(io::ErrorKind::NotConnected)?;
        let Some(slot) = self.slots.fill(link, connection.sending, len, fill) else { return Ok(false) };
        connection.pair.post(link << 16 | slot as u64, self.region.part(slot * SLOT, len), Work::Send)?;
        connection.sending += 1;
        Ok(true)
    }

    fn is_sending(&self, link: Link) -> bool {
        self.connections.get(&link).is_some_and(|connection| connection.sending > 0)
    }

    fn lend(&mut self, link: Link, memory: &Buffer) -> Option<Window> {
        let region = self.device.register(memory, sys::ACCESS_REMOTE_READ).ok()?;
        let window = region.window();
        self.connection(link).ok().map(|connection| connection.loans.push_back(region)).map(|()| window)
    }

    fn take_back(&mut self, link: Link, is_newest: bool) {
        let _ = self.connection(link).map(|it| if is_newest { it.loans.pop_back() } else { it.loans.pop_front() });
    }

    fn fetch(&mut self, link: Link, from: Window, into: &Buffer) -> io::Result<bool> {
        if self.fetches == MOST_FETCHES {
            return Ok(false);
        }
        let (region, connection) = (self.device.register(into, sys::ACCESS_LOCAL_WRITE)?, self.connection(link)?);
        connection.pair.post(link << 16 | FETCH, region.part(0, into.len()), Work::Read(from))?;
        connection.fetch = Some(region);
        self.fetches += 1;
        Ok(true)
    }

    fn poll(&mut self, take: &mut dyn FnMut(Completion)) -> bool {
        let mut completions = std::mem::take(&mut self.completions);
        self.device.poll(&mut completions);
        let moved = !completions.is_empty();
        completions.drain(..).for_each(|done| self.complete(&done, take));
        self.completions = completions;
        moved
    }

    fn arm(&mut self) -> bool {
        self.device.arm()
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.device.descriptor()
    }
}
