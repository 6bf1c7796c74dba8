//! Where the leaders of two jobs meet, to trade what their groups need to reach each other.
//!
//! A port's name holds its addresses and a key. The key never travels: each side shows a keyed hash of what it sends.

use crate::{Error, Mpi, Result, error};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvFlags, SendFlags};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{cell::RefCell, io};
use tresse_tcp::meeting;

const PREFIX: &str = "tresse/";
/// The shortest limit of any ABI.
const LONGEST_NAME: usize = 255;
const LONGEST_LETTER: usize = 1 << 30;
const MOST_CALLERS: usize = 256;
const PROOF: usize = blake3::OUT_LEN;

pub struct Port {
    pub name: String,
    key: [u8; 32],
    listener: OwnedFd,
    callers: RefCell<Vec<(OwnedFd, Vec<u8>)>>,
}

fn broken(cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    error!(PORT, "the other job has broken off: {cause}")
}

/// A letter is its length, a proof of that, its bytes, and a proof of those.
fn seal(key: &[u8; 32], letter: &[u8]) -> Vec<u8> {
    let len = (letter.len() as u64).to_le_bytes();
    [&len[..], blake3::keyed_hash(key, &len).as_bytes(), letter, blake3::keyed_hash(key, letter).as_bytes()].concat()
}

/// Reads on, never past the letter's end, and returns it once it is whole.
fn read_letter(socket: BorrowedFd, key: &[u8; 32], input: &mut Vec<u8>) -> io::Result<Option<Vec<u8>>> {
    let foreign = || io::Error::other("it does not know the port's name");
    loop {
        let mut wanted = 8 + PROOF;
        if let Some((len, rest)) = input.split_first_chunk::<8>().filter(|(_, rest)| rest.len() >= PROOF) {
            let letter_len = usize::try_from(u64::from_le_bytes(*len)).ok().filter(|len| *len <= LONGEST_LETTER);
            wanted += letter_len.filter(|_| blake3::keyed_hash(key, len) == rest[..PROOF]).ok_or_else(foreign)? + PROOF;
            if input.len() == wanted {
                let (letter, proof) = rest[PROOF..].split_at(rest.len() - 2 * PROOF);
                return (blake3::keyed_hash(key, letter) == *proof).then(|| Some(letter.to_vec())).ok_or_else(foreign);
            }
        }
        let mut piece = [0; 4096];
        match rustix::net::recv(socket, &mut piece[..4096.min(wanted - input.len())], RecvFlags::DONTWAIT) {
            Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok((len, _)) => input.extend(&piece[..len]),
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => return Ok(None),
            Err(cause) => return Err(cause.into()),
        }
    }
}

fn write_some(socket: BorrowedFd, rest: &mut &[u8]) -> io::Result<()> {
    match rustix::net::send(socket, rest, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
        Ok(len) => *rest = &rest[len..],
        Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => {}
        Err(cause) => return Err(cause.into()),
    }
    Ok(())
}

/// Sends a letter, and waits for the other side's unless that has come.
fn trade(
    mpi: &Mpi,
    socket: BorrowedFd,
    key: &[u8; 32],
    mine: &[u8],
    mut theirs: Option<Vec<u8>>,
    limit: Option<Duration>,
) -> Result<Vec<u8>> {
    let (sealed, mut input, start) = (seal(key, mine), Vec::new(), Instant::now());
    let mut rest = &sealed[..];
    let mut step = || -> io::Result<Option<Vec<u8>>> {
        if !rest.is_empty() {
            write_some(socket, &mut rest)?;
        }
        if theirs.is_none() {
            theirs = read_letter(socket, key, &mut input)?;
        }
        let is_late = theirs.is_none() && limit.is_some_and(|limit| start.elapsed() > limit);
        if is_late { Err(io::ErrorKind::TimedOut.into()) } else { Ok(theirs.take_if(|_| rest.is_empty())) }
    };
    mpi.wait_until(|| step().transpose()).map_err(broken)
}

/// For `MPI_Comm_join`: the socket is the program's, which vouches for the other end.
pub fn trade_on_socket(mpi: &Mpi, socket: BorrowedFd, mine: &[u8]) -> Result<Vec<u8>> {
    trade(mpi, socket, &[0; 32], mine, None, None)
}

fn key_of(secret: &str) -> [u8; 32] {
    blake3::derive_key("Tresse port 1", secret.as_bytes())
}

impl Port {
    pub fn open(mpi: &Mpi) -> Result<Self> {
        let (listener, number, addresses) =
            meeting::listen(mpi.settings()).map_err(|cause| error!(PORT, "cannot open a port: {cause}"))?;
        let secret = format!("{:032x}", u128::from_ne_bytes(meeting::random()));
        let mut name = format!("{PREFIX}{secret}/{number}/{}", Ipv4Addr::LOCALHOST);
        for address in addresses.iter().map(|address| format!(",{address}")) {
            name += if name.len() + address.len() <= LONGEST_NAME { &address } else { "" };
        }
        Ok(Self { name, key: key_of(&secret), listener, callers: RefCell::default() })
    }

    /// Waits for a job that knows the port's name, and returns its letter. `check` may call the wait off.
    pub fn accept(&self, mpi: &Mpi, mine: &[u8], mut check: impl FnMut() -> Result<()>) -> Result<Vec<u8>> {
        let (socket, theirs) = mpi.wait_until(|| {
            let mut callers = self.callers.borrow_mut();
            callers.extend(std::iter::from_fn(|| meeting::accept(&self.listener)).map(|socket| (socket, Vec::new())));
            let (mut found, mut excess) = (None, 0..callers.len().saturating_sub(MOST_CALLERS));
            for (socket, mut input) in std::mem::take(&mut *callers) {
                match if found.is_some() { Ok(None) } else { read_letter(socket.as_fd(), &self.key, &mut input) } {
                    Ok(Some(letter)) => found = Some((socket, letter)),
                    Ok(None) if !input.is_empty() || found.is_some() || excess.next().is_none() => {
                        callers.push((socket, input))
                    }
                    _ => {}
                }
            }
            found.map(Ok).or_else(|| check().err().map(Err))
        })?;
        trade(mpi, socket.as_fd(), &self.key, mine, Some(theirs), None)
    }

    /// Returns the letter of the job that accepts.
    pub fn connect(mpi: &Mpi, name: &str, mine: &[u8], limit: Option<Duration>) -> Result<Vec<u8>> {
        let parse = || {
            let [secret, number, addresses] = name.strip_prefix(PREFIX)?.split('/').collect::<Vec<_>>()[..] else {
                return None;
            };
            let address = |text: &str| Some(SocketAddr::new(text.parse::<IpAddr>().ok()?, number.parse().ok()?));
            Some((key_of(secret), addresses.split(',').map(address).collect::<Option<Vec<_>>>()?))
        };
        let shown = name.chars().take(60).collect::<String>();
        let (key, addresses) = parse().ok_or_else(|| error!(PORT, "{shown:?} is not a name from MPI_Open_port"))?;
        let mut sockets: Vec<OwnedFd> =
            addresses.into_iter().filter_map(|address| meeting::connect(address).ok()).collect();
        let mut result = Err(error!(PORT, "the port is closed, or its host is out of reach"));
        // Whichever address answers first is tried first; another host may have the same one.
        while result.is_err() && !sockets.is_empty() {
            let has_ended = |socket: &OwnedFd| {
                poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
            };
            let socket = sockets.remove(mpi.wait_until(|| sockets.iter().position(has_ended)));
            if rustix::net::sockopt::socket_error(&socket) == Ok(Ok(())) {
                result = trade(mpi, socket.as_fd(), &key, mine, None, limit);
            }
        }
        result
    }
}
