//! A domain of a libfabric provider: one reliable datagram endpoint for all links.
//!
//! libfabric cannot call off a transfer or a send. So a link that is closed with one under way takes the endpoint with it, and
//! the others fail and are dialled again.

mod endpoint;
mod library;
mod sys;

pub use library::{Choice, survey};

use crate::port::{Completion, Era, Link, MOST_TRANSFERS, Port, Region, Transfer, Use};
use crate::slots::{RECEIVING, SENDING, SLOT, Slots};
use endpoint::Endpoint;
use rustc_hash::FxHashMap;
use rustix::event::epoll;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use tresse_layout::Buffer;

/// Operations are numbered by their slots, and the transfers after those.
const FIRST_TRANSFER: usize = RECEIVING + SENDING;

#[derive(Default)]
struct Connection {
    peer: Option<u64>,
    sending: usize,
}

pub struct Ofi {
    choice: Choice,
    /// `None` from a failure until a link is next opened.
    endpoint: Option<(Region, Endpoint)>,
    connections: FxHashMap<Link, Connection>,
    slots: Slots,
    /// Slots that are to be posted for receiving.
    unposted: Vec<usize>,
    era: Era,
    /// Links that went with an endpoint, and have not been told.
    lost: Vec<Link>,
    /// It outlasts the endpoints, whose descriptors it watches.
    epoll: OwnedFd,
}

impl Ofi {
    pub fn open(choice: &Choice) -> io::Result<Self> {
        let (endpoint, connections, unposted, lost) = Default::default();
        let (slots, epoll) = (Slots::new()?, epoll::create(epoll::CreateFlags::CLOEXEC)?);
        Ok(Self { choice: choice.clone(), endpoint, connections, slots, unposted, era: Era::next(), lost, epoll })
    }

    fn open_endpoint(&mut self) -> io::Result<()> {
        let endpoint = Endpoint::open(&self.choice, FIRST_TRANSFER + MOST_TRANSFERS)?;
        epoll::add(&self.epoll, endpoint.descriptor(), epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        self.unposted = (0..RECEIVING.min(endpoint.most_receives)).collect();
        self.endpoint = Some((endpoint.register(&self.slots.memory, sys::SEND | sys::RECV)?, endpoint));
        self.post_receives();
        Ok(())
    }

    fn post_receives(&mut self) {
        let Some((region, endpoint)) = &self.endpoint else { return };
        while self
            .unposted
            .pop_if(|slot| matches!(endpoint.receive(*slot, region, *slot * SLOT, SLOT), Ok(true)))
            .is_some()
        {}
    }

    fn stop(&mut self) {
        if let Some((_, endpoint)) = &self.endpoint {
            let _ = epoll::delete(&self.epoll, endpoint.descriptor());
            endpoint.halt();
        }
        self.lost.extend(self.connections.drain().map(|(link, _)| link));
        (self.endpoint, self.era) = (None, Era::next());
        self.slots.free_all(|_| true);
    }

    fn connected(&mut self, link: Link) -> io::Result<(&mut Connection, &Endpoint, u64)> {
        let both = self.connections.get_mut(&link).zip(self.endpoint.as_ref());
        Ok(both
            .and_then(|(connection, (_, endpoint))| connection.peer.map(|peer| (connection, endpoint, peer)))
            .ok_or(io::ErrorKind::NotConnected)?)
    }

    fn complete(&mut self, operation: usize, outcome: io::Result<usize>, take: &mut dyn FnMut(Completion)) {
        if operation < RECEIVING {
            outcome
                .into_iter()
                .for_each(|len| self.slots.look(operation, len, |message| take(Completion::Message(message))));
            return self.unposted.push(operation);
        }
        if let Some(number) = operation.checked_sub(FIRST_TRANSFER) {
            return take(Completion::Ended(number, outcome.map(drop)));
        }
        let Some(link) = self.slots.owner(operation) else { return };
        self.connections.get_mut(&link).expect("a link with work under way is closed with its endpoint").sending -= 1;
        self.slots.free(operation);
        outcome.err().into_iter().for_each(|cause| take(Completion::Failed(link, cause)));
    }
}

impl Port for Ofi {
    fn open(&mut self, link: Link) -> io::Result<Vec<u8>> {
        self.endpoint.is_none().then(|| self.open_endpoint()).transpose()?;
        let name = self.endpoint.as_ref().ok_or(io::ErrorKind::NotConnected)?.1.name()?;
        self.connections.insert(link, Connection::default());
        Ok(name)
    }

    fn connect(&mut self, link: Link, address: &[u8], _: u32) -> io::Result<()> {
        let (connection, (_, endpoint)) =
            self.connections.get_mut(&link).zip(self.endpoint.as_mut()).ok_or(io::ErrorKind::NotConnected)?;
        endpoint.peer(address).map(|peer| connection.peer = Some(peer))
    }

    fn close(&mut self, link: Link, is_busy: bool) {
        if is_busy || self.is_sending(link) {
            self.stop();
        }
        self.connections.remove(&link);
    }

    fn era(&self) -> Era {
        self.era
    }

    fn longest_message(&self) -> usize {
        self.endpoint.as_ref().map_or(SLOT, |(_, endpoint)| SLOT.min(endpoint.longest_message))
    }

    fn reads_safely(&self) -> bool {
        self.choice.reads_safely
    }

    fn send(&mut self, link: Link, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> io::Result<bool> {
        let (sending, peer) = self.connected(link).map(|(connection, _, peer)| (connection.sending, peer))?;
        let Some((slot, (region, endpoint))) = self.slots.fill(link, sending, len, fill).zip(self.endpoint.as_ref())
        else {
            return Ok(false);
        };
        let has_gone = endpoint.send(slot, region, slot * SLOT, len, peer);
        if matches!(has_gone, Ok(true)) && len > endpoint.longest_injected {
            self.connected(link)?.0.sending += 1;
        } else {
            self.slots.free(slot);
        }
        has_gone
    }

    fn is_sending(&self, link: Link) -> bool {
        self.connections.get(&link).is_some_and(|connection| connection.sending > 0)
    }

    fn register(&self, memory: &Buffer, purpose: Use) -> io::Result<Region> {
        let endpoint = &self.endpoint.as_ref().ok_or(io::ErrorKind::NotConnected)?.1;
        let access = match purpose {
            Use::Exposed => sys::REMOTE_READ | sys::REMOTE_WRITE,
            Use::Lent if memory.len() > endpoint.longest_message => return Err(io::ErrorKind::InvalidInput.into()),
            Use::Lent => sys::REMOTE_READ,
            Use::Source => sys::WRITE,
            Use::Sink => sys::READ | sys::WRITE,
        };
        endpoint.register(memory, access)
    }

    fn start(&mut self, link: Link, number: usize, transfer: Transfer) -> io::Result<bool> {
        let (_, endpoint, peer) = self.connected(link)?;
        if transfer.len > endpoint.longest_message {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        endpoint.start(FIRST_TRANSFER + number, transfer, peer)
    }

    fn poll(&mut self, take: &mut dyn FnMut(Completion)) -> bool {
        // Slots are posted again only now, after the program has had their messages.
        self.post_receives();
        let ended = self.endpoint.as_ref().map(|(_, endpoint)| endpoint.poll()).unwrap_or_default();
        let moved = !ended.is_empty() || !self.lost.is_empty();
        ended.into_iter().for_each(|(operation, outcome)| self.complete(operation, outcome, take));
        self.lost.drain(..).for_each(|link| {
            take(Completion::Failed(link, io::Error::other("its endpoint was closed for another link")))
        });
        moved
    }

    fn arm(&mut self) -> bool {
        self.post_receives();
        self.endpoint.as_ref().is_none_or(|(_, endpoint)| endpoint.arm())
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
