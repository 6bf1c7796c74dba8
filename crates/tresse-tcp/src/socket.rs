//! The system calls on sockets. None of them blocks.

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, ops::RangeInclusive, sync::OnceLock, time::Duration};
use tresse_layout::Buffer;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // Up to 256 bytes come whole.
    let filled =
        rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty()));
    assert_eq!(filled, Ok(N), "the kernel gives random numbers");
    bytes
}

/// The program's limit on descriptors is raised only once it is met.
fn with_descriptor<T>(mut open: impl FnMut() -> Result<T, Errno>) -> io::Result<T> {
    let result = open().or_else(|cause| {
        let limit = getrlimit(Resource::Nofile);
        let raised = Rlimit { current: limit.maximum, ..limit };
        let second_try =
            if cause == Errno::MFILE && setrlimit(Resource::Nofile, raised).is_ok() { open() } else { Err(cause) };
        if matches!(second_try, Err(Errno::MFILE)) {
            static WARNING: std::sync::Once = std::sync::Once::new();
            let line = b"tresse: no descriptor is left for a connection; raise `ulimit -n`\n";
            WARNING.call_once(|| _ = io::Write::write_all(&mut io::stderr(), line));
        }
        second_try
    });
    result.map_err(|cause| match cause {
        Errno::MFILE | Errno::NFILE => io::Error::other("no descriptor is left; raise `ulimit -n`"),
        _ => cause.into(),
    })
}

/// Listens for IPv4 and IPv6 alike, or on loopback alone. Returns the port.
pub(crate) fn listen(ports: Option<RangeInclusive<u16>>, everywhere: bool) -> io::Result<(OwnedFd, u16)> {
    let bind = |port: u16| -> io::Result<(OwnedFd, u16)> {
        let open = |family| with_descriptor(|| net::socket_with(family, SocketType::STREAM, FLAGS, None));
        let (socket, address) = match everywhere.then(|| open(AddressFamily::INET6)) {
            Some(Ok(socket)) if sockopt::set_ipv6_v6only(&socket, false).is_ok() => {
                (socket, Ipv6Addr::UNSPECIFIED.into())
            }
            Some(_) => (open(AddressFamily::INET)?, Ipv4Addr::UNSPECIFIED.into()),
            None => (open(AddressFamily::INET)?, Ipv4Addr::LOCALHOST.into()),
        };
        sockopt::set_socket_reuseaddr(&socket, port != 0)?;
        choose_congestion_control(&socket, true);
        net::bind(&socket, &SocketAddr::new(address, port))?;
        net::listen(&socket, i32::MAX)?;
        let port = SocketAddr::try_from(net::getsockname(&socket)?)?.port();
        Ok((socket, port))
    };
    let Some(ports) = ports else { return bind(0) };
    let is_taken =
        |result: &io::Result<_>| result.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::AddrInUse);
    ports.clone().map(bind).find(|result| !is_taken(result)).unwrap_or_else(|| {
        let (first, last) = ports.into_inner();
        Err(io::Error::other(format!(
            "the ports {first}-{last} are all taken; --ports needs one for each rank of a host, and one more"
        )))
    })
}

/// `qemu-user` gives only four bytes of the name, at which rustix's own call would panic.
fn has_bbr(socket: &OwnedFd) -> bool {
    let mut name = [0_u8; 16];
    let (value, mut len) = (name.as_mut_ptr().cast(), name.len() as libc::socklen_t);
    // SAFETY: the name has room for that many bytes.
    unsafe { libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_CONGESTION, value, &mut len) };
    name.starts_with(b"bbr")
}

/// The scheduler keeps queues short by itself, so a control that paces, such as BBR, only adds timers and pauses.
/// Within one network, the simplest is the quickest. A connection that BBR has once had is paced for good, so this must come
/// before it is made, and for one that is accepted, on the listener.
pub(crate) fn choose_congestion_control(socket: &OwnedFd, is_nearby: bool) {
    static IS_PACED: OnceLock<bool> = OnceLock::new();
    if *IS_PACED.get_or_init(|| has_bbr(socket)) {
        let _ = sockopt::set_tcp_congestion(socket, if is_nearby { "reno" } else { "cubic" });
    }
}

/// Starts to connect. The socket becomes writable when that has ended.
pub(crate) fn connect(address: SocketAddr, is_nearby: bool) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = with_descriptor(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    choose_congestion_control(&socket, is_nearby);
    watch_host(&socket, Some(Duration::from_secs(2)));
    match net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(cause) => Err(cause.into()),
    }
}

pub(crate) fn accept(listener: &OwnedFd) -> io::Result<(OwnedFd, Option<SocketAddr>)> {
    let (socket, address) = with_descriptor(|| net::acceptfrom_with(listener, FLAGS))?;
    let _ = sockopt::set_tcp_nodelay(&socket, true);
    Ok((socket, address.and_then(|address| address.try_into().ok())))
}

pub(crate) fn has_caller(listener: &OwnedFd) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

/// Has the kernel check on the other host at this interval, and fail the socket after it has missed two checks.
pub(crate) fn watch_host(socket: &OwnedFd, interval: Option<Duration>) {
    let _ = sockopt::set_socket_keepalive(socket, interval.is_some());
    let _ = sockopt::set_tcp_user_timeout(socket, interval.map_or(0, |interval| 2 * interval.as_millis() as u32));
    if let Some(interval) = interval {
        let _ = sockopt::set_tcp_keepidle(socket, interval).and(sockopt::set_tcp_keepintvl(socket, interval / 2));
    }
}

/// For a socket that is read without waiting to hear that it is readable, as it then no longer says of short data.
///
/// Linux acknowledges two segments or more as they arrive if they are below the socket's low-water mark. Otherwise it mostly
/// does so within the read, which then returns 2 µs later.
pub(crate) fn acknowledge_on_arrival(socket: &OwnedFd, is_on: bool) {
    // The parts of longer messages are better acknowledged together.
    let mark: libc::c_int = if is_on { 40 << 10 } else { 1 };
    let (value, len) = (std::ptr::from_ref(&mark).cast(), size_of_val(&mark) as libc::socklen_t);
    // SAFETY: the kernel reads that one number. Lowering the mark fails only where raising it did.
    unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, len) };
}

#[inline]
fn count(result: isize) -> io::Result<Option<usize>> {
    usize::try_from(result).map(Some).or_else(|_| {
        let cause = io::Error::last_os_error();
        if matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) { Ok(None) } else { Err(cause) }
    })
}

/// `body` is contiguous.
#[inline]
pub(crate) fn write(socket: &OwnedFd, head: &[u8], body: &Buffer) -> io::Result<usize> {
    if body.is_empty() {
        return match net::send(socket, head, net::SendFlags::NOSIGNAL) {
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            result => Ok(result?),
        };
    }
    let address = body.address().expect("a body is contiguous");
    let mut parts = [
        libc::iovec { iov_base: head.as_ptr().cast_mut().cast(), iov_len: head.len() },
        libc::iovec { iov_base: address.cast(), iov_len: body.len() },
    ];
    // SAFETY: a header of zeros is valid, and the kernel only reads the two parts, which are valid for their lengths.
    let result = unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), 2);
        libc::sendmsg(socket.as_raw_fd(), &message, libc::MSG_NOSIGNAL)
    };
    Ok(count(result)?.unwrap_or(0))
}

pub(crate) fn has_ended(socket: &OwnedFd) -> bool {
    !matches!(net::recv(socket, &mut [0; 1], net::RecvFlags::PEEK), Ok((1, _)) | Err(Errno::AGAIN | Errno::INTR))
}

pub(crate) fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")
}

#[inline]
pub(crate) fn read(socket: &OwnedFd, into: &mut [u8]) -> io::Result<usize> {
    match net::recv(socket, into, net::RecvFlags::empty()) {
        Ok((0, _)) => Err(closed()),
        Ok((len, _)) => Ok(len),
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        Err(cause) => Err(cause.into()),
    }
}

/// `into` is contiguous and not empty.
pub(crate) fn read_in_place(socket: &OwnedFd, into: &Buffer) -> io::Result<usize> {
    let address = into.address().expect("the place is contiguous");
    // SAFETY: the buffer is valid for its length.
    match count(unsafe { libc::recv(socket.as_raw_fd(), address.cast(), into.len(), 0) })? {
        Some(0) => Err(closed()),
        len => Ok(len.unwrap_or(0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_end_of_a_connection_ever_has_bbr() {
        let (listener, port) = listen(None, false).unwrap();
        let dialled = connect(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port), true).unwrap();
        let accepted = std::iter::repeat_with(|| accept(&listener)).find_map(Result::ok).unwrap().0;
        assert!(![listener, dialled, accepted].iter().any(has_bbr));
        let untouched = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        let usual = std::fs::read_to_string("/proc/sys/net/ipv4/tcp_congestion_control").unwrap();
        assert_eq!(has_bbr(&untouched), usual.starts_with("bbr"));
    }
}
