//! One rank's view of the simulated network.

use crate::network::{Content, LEAST_WRITE, Network, other_end};
use std::io::{self, Read};
use std::{cell::RefCell, rc::Rc};
use tresse_layout::Buffer;
use tresse_rail::Peer;
use tresse_rail::wire::{Event, PathId, Purpose, Route, Seconds, Wire};

pub struct SimulatedWire {
    network: Rc<RefCell<Network>>,
    me: Peer,
    /// What has been read of each body, if that is kept. Holding it keeps its address from being used again.
    bodies_read: Option<Vec<Buffer>>,
}

impl SimulatedWire {
    pub(crate) fn new(network: Rc<RefCell<Network>>, me: Peer) -> Self {
        Self { network, me, bodies_read: None }
    }

    /// From now on, panics if a write reads any byte of a body that an earlier write has read.
    pub fn forbid_second_reads(&mut self) {
        self.bodies_read = Some(Vec::new());
    }

    /// As when the process ends: dials are refused from now on.
    pub fn exit(&mut self) {
        let mut network = self.network.borrow_mut();
        network.ranks[self.me.index()].has_left = true;
        for event in std::mem::take(&mut network.ranks[self.me.index()].events) {
            if let Event::Accepted { path, .. } = event {
                network.close(path);
            }
        }
    }
}

impl Wire for SimulatedWire {
    fn now(&self) -> Seconds {
        self.network.borrow().now
    }

    fn routes(&mut self, peer: Peer) -> Vec<Route> {
        let route = |(index, is_detour): (usize, &bool)| Route {
            is_second_choice: false,
            name: format!("rail {index} of {}", peer.0),
            is_detour: *is_detour,
        };
        self.network.borrow().fabric.routes.iter().enumerate().map(route).collect()
    }

    fn describe(&self, peer: Peer) -> String {
        format!("rank {}", peer.0)
    }

    fn dial(&mut self, peer: Peer, route: usize, purpose: Purpose) -> PathId {
        self.network.borrow_mut().dial(self.me.index(), peer.index(), route, purpose)
    }

    fn poll(&mut self, _: Seconds, events: &mut Vec<Event>) {
        let mut network = self.network.borrow_mut();
        events.append(&mut network.ranks[self.me.index()].events);
        for event in events {
            if let Event::Accepted { path, .. } = event {
                network.send(other_end(*path), Content::Opened);
            }
        }
    }

    fn write(&mut self, path: PathId, head: &[u8], body: &Buffer) -> io::Result<usize> {
        let mut network = self.network.borrow_mut();
        network.ends.get(&path).filter(|end| !end.has_failed).ok_or(io::ErrorKind::BrokenPipe)?;
        let room = &mut network.ends.get_mut(&other_end(path)).ok_or(io::ErrorKind::BrokenPipe)?.room;
        let len = if *room < LEAST_WRITE { 0 } else { (head.len() + body.len()).min(*room) };
        *room -= len;
        let mut bytes = vec![0; len];
        let (for_head, for_body) = bytes.split_at_mut(len.min(head.len()));
        for_head.copy_from_slice(&head[..for_head.len()]);
        body.read(0, for_body);
        if let Some(earlier) = self.bodies_read.as_mut().filter(|_| !for_body.is_empty()) {
            let span =
                |buffer: &Buffer| buffer.address().map_or(0..0, |start| start.addr()..start.addr() + buffer.len());
            let read = body.slice(0, for_body.len());
            let overlaps = |other: &Buffer| span(other).start < span(&read).end && span(&read).start < span(other).end;
            assert!(!earlier.iter().any(overlaps), "a body is read a second time");
            earlier.push(read);
        }
        network.send_bytes(other_end(path), &bytes);
        Ok(len)
    }

    fn read(&mut self, path: PathId, into: &mut [u8]) -> io::Result<usize> {
        let mut network = self.network.borrow_mut();
        let end = network.ends.get_mut(&path).filter(|end| !end.has_failed || !end.arrived.is_empty());
        let len = end.ok_or(io::ErrorKind::UnexpectedEof)?.arrived.read(into)?;
        network.note_read(path, len);
        Ok(len)
    }

    fn read_in_place(&mut self, path: PathId, into: &Buffer) -> io::Result<usize> {
        let mut bytes = vec![0; into.len().min(64 << 10)];
        self.read(path, &mut bytes).inspect(|len| into.write(0, &bytes[..*len]))
    }

    fn close(&mut self, path: PathId) {
        self.network.borrow_mut().close(path);
    }

    fn poll_at(&mut self, moment: Option<Seconds>) {
        moment.inspect(|moment| self.network.borrow_mut().wake_at(self.me.index(), *moment));
    }
}
