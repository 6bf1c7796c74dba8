//! A port of an InfiniBand or RoCE device: a reliable connection for each link, all on one shared receive queue.

mod choice;
mod device;
mod sys;

pub use choice::{Choice, survey};

use crate::port::{Completion, Era, Link, MOST_LINK_TRANSFERS, MOST_TRANSFERS, Port, Region, Transfer, Use, Way};
use crate::slots::{self, RECEIVING, SENDING, SLOT, Slots};
use choice::Address;
use device::{Device, QueuePair, Work, part};
use rustc_hash::FxHashMap;
use std::{io, os::fd::BorrowedFd};
use tresse_layout::Buffer;

/// A piece of work is known by its link, and below that by its slot, or from here on by its transfer's number.
const FIRST_TRANSFER: usize = RECEIVING + SENDING;

struct Connection {
    pair: QueuePair,
    sending: usize,
}

/// Fields are dropped in this order.
pub struct Verbs {
    connections: FxHashMap<Link, Connection>,
    region: Region,
    /// A byte that nobody looks at.
    drain: Region,
    device: Device,
    slots: Slots,
    choice: Choice,
    era: Era,
    /// Taken from the queue while a link was being closed.
    completions: Vec<sys::WorkCompletion>,
}

impl Verbs {
    pub fn open(choice: &Choice) -> io::Result<Self> {
        let (device, slots) =
            (Device::open(&choice.device, RECEIVING, FIRST_TRANSFER + 2 * MOST_TRANSFERS)?, Slots::new()?);
        let region = device.register(&slots.memory, sys::ACCESS_LOCAL_WRITE)?;
        let drain = Buffer::scratch(1).map_err(|_| io::ErrorKind::OutOfMemory)?;
        let (drain, (connections, completions)) =
            (device.register(&drain, sys::ACCESS_LOCAL_WRITE)?, Default::default());
        let verbs =
            Self { connections, region, drain, device, slots, choice: choice.clone(), era: Era::next(), completions };
        (0..RECEIVING).try_for_each(|slot| verbs.receive(slot)).map(|()| verbs)
    }

    fn receive(&self, slot: usize) -> io::Result<()> {
        self.device.receive(slot as u64, part(&self.region, slot * SLOT, SLOT))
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
            let outcome = if done.status == 0 { Ok(()) } else { Err(self.device.failure(done.status)) };
            if let Some(number) = slot.checked_sub(FIRST_TRANSFER) {
                return take(Completion::Ended(number, outcome));
            }
            connection.sending -= 1;
            self.slots.free(slot);
            outcome.unwrap_or_else(|cause| take(Completion::Failed(link, cause)));
        }
    }
}

impl Port for Verbs {
    fn open(&mut self, link: Link) -> io::Result<Vec<u8>> {
        let pair = self.device.queue_pair(self.choice.port, slots::MOST_SENDING + 2 * MOST_LINK_TRANSFERS)?;
        let address = postcard::to_stdvec(&(pair.number(), self.choice.address)).map_err(io::Error::other)?;
        self.connections.insert(link, Connection { pair, sending: 0 });
        Ok(address)
    }

    fn connect(&mut self, link: Link, address: &[u8], variant: u32) -> io::Result<()> {
        let (number, remote): (u32, Address) = postcard::from_bytes(address).map_err(io::Error::other)?;
        let (way, mtu) = (self.choice.way_to(&remote, variant), remote.mtu.min(self.choice.address.mtu));
        self.connection(link)?.pair.connect(number, way, mtu)
    }

    fn close(&mut self, link: Link, _: bool) {
        let Some(connection) = self.connections.remove(&link) else { return };
        // Destroying it would also discard its completions, and with them slots of the shared queue.
        connection.pair.halt();
        while self.device.poll(&mut self.completions) {}

        drop(connection);
        self.slots.free_all(|owner| owner == link);
    }

    fn era(&self) -> Era {
        self.era
    }

    fn longest_message(&self) -> usize {
        SLOT
    }

    fn send(&mut self, link: Link, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> io::Result<bool> {
        let connection = self.connections.get_mut(&link).ok_or(io::ErrorKind::NotConnected)?;
        let Some(slot) = self.slots.fill(link, connection.sending, len, fill) else { return Ok(false) };
        connection.pair.post(link << 16 | slot as u64, part(&self.region, slot * SLOT, len), Work::Send)?;
        connection.sending += 1;
        Ok(true)
    }

    fn is_sending(&self, link: Link) -> bool {
        self.connections.get(&link).is_some_and(|connection| connection.sending > 0)
    }

    fn register(&self, memory: &Buffer, purpose: Use) -> io::Result<Region> {
        let access = match purpose {
            Use::Lent => sys::ACCESS_REMOTE_READ,
            Use::Exposed => sys::ACCESS_LOCAL_WRITE | sys::ACCESS_REMOTE_READ | sys::ACCESS_REMOTE_WRITE,
            Use::Source => 0,
            Use::Sink => sys::ACCESS_LOCAL_WRITE,
        };
        self.device.register(memory, access)
    }

    fn start(
        &mut self,
        link: Link,
        number: usize,
        Transfer { way, region, offset, len, remote }: Transfer,
    ) -> io::Result<bool> {
        let (id, drain) = (link << 16 | (FIRST_TRANSFER + number) as u64, part(&self.drain, 0, 1));
        let pair = &self.connection(link)?.pair;
        if way == Way::Read {
            return pair.post(id, part(region, offset, len), Work::Read(remote)).map(|()| true);
        }
        // A write ends when the other adapter has it. A read behind it ends only once the memory has.
        pair.post(id, part(region, offset, len), Work::Write(remote))?;
        let posted = pair.post(id, drain, Work::Read(remote.after(len - 1)));
        posted.map(|()| true).inspect_err(|_| pair.halt())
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
