//! Plain sockets, for the leaders of two jobs that are to be joined. None of the calls blocks.

use crate::{card, socket};
use std::net::{IpAddr, SocketAddr};
use std::{io, os::fd::OwnedFd};
use tresse_config::Settings;

pub use socket::random;

/// A listener, its port, and the addresses of this host.
pub fn listen(settings: &Settings) -> io::Result<(OwnedFd, u16, Vec<IpAddr>)> {
    let addresses = card::interfaces(&settings.interfaces)?.into_iter().flat_map(|interface| interface.addresses);
    let (listener, port) = socket::listen(settings.ports.clone(), true)?;
    Ok((listener, port, addresses.map(|address| address.0).collect()))
}

/// Starts to connect. The socket becomes writable when that has ended.
pub fn connect(address: SocketAddr) -> io::Result<OwnedFd> {
    socket::connect(address, false)
}

pub fn accept(listener: &OwnedFd) -> Option<OwnedFd> {
    socket::accept(listener).ok().map(|(socket, _)| socket)
}
