//! A connection between two of the launcher's agents, for when the remote shell between them has lost its network.
//!
//! It carries what ssh did, orders to start programs among it. So, unlike the ranks' messages, it is encrypted and signed,
//! from end to end.

use crate::directory::Way;
use crate::line::Line;
use crate::switchboard::{Errand, Identity, Signal, Switchboard};
use crate::{Gateway, socket};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, aead::Aead};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};
use tresse_rail::wire::Purpose;

const NONCE_LEN: usize = 24;

/// Its calls block. One thread may send while another receives.
pub struct Hotline {
    /// The one at the other end.
    pub station: usize,
    stream: TcpStream,
    outgoing: XChaCha20Poly1305,
    incoming: XChaCha20Poly1305,
}

impl Hotline {
    /// Calls another agent by every way at once. `None` if it has not answered within `limit`.
    pub fn dial(gateway: &Gateway, station: usize, limit: Duration) -> Option<Self> {
        let mut switchboard = Switchboard::new(gateway.identity.clone(), None).ok()?;
        let Identity { directory, station: me, .. } = &gateway.identity;
        let detours = directory.detours(*me, station, true).into_iter().map(Way::on_tcp);
        let ways: Vec<Way> = directory.direct_ways(*me, station).into_iter().chain(detours).collect();
        switchboard.call(&ways, Errand { origin: *me, destination: station, purpose: Purpose::Extra, hops: 0 });
        let start = Instant::now();
        loop {
            switchboard.poll(Some(limit.checked_sub(start.elapsed())?));
            for signal in std::mem::take(&mut switchboard.signals) {
                match signal {
                    Signal::Connected(_, line) => return Self::take(&mut switchboard, line, station).ok(),
                    Signal::Failed(..) => return None,
                    _ => {}
                }
            }
        }
    }

    pub(crate) fn take(switchboard: &mut Switchboard, line: Line, station: usize) -> io::Result<Self> {
        switchboard.close(&line);
        let (key, me) = (switchboard.key(station), switchboard.identity.station);
        Self::new(line.socket.into(), station, [me, station].map(|sender| key.for_words_of(sender)))
    }

    fn new(stream: TcpStream, station: usize, keys: [[u8; 32]; 2]) -> io::Result<Self> {
        stream.set_nonblocking(false)?;
        let [outgoing, incoming] = keys.map(|key| XChaCha20Poly1305::new(&key.into()));
        Ok(Self { station, stream, outgoing, incoming })
    }

    pub fn send(&self, bytes: &[u8]) -> io::Result<()> {
        let nonce = socket::random::<NONCE_LEN>();
        let sealed = self.outgoing.encrypt(&nonce.into(), bytes).map_err(|_| io::ErrorKind::InvalidInput)?;
        let len = u32::try_from(sealed.len()).map_err(io::Error::other)?;
        (&self.stream).write_all(&[&len.to_le_bytes()[..], &nonce, &sealed].concat())
    }

    /// What the other end has once sent. Whoever can alter packets can still repeat or drop it.
    pub fn receive(&self) -> io::Result<Vec<u8>> {
        let (mut stream, mut len, mut nonce, mut sealed) = (&self.stream, [0; 4], [0; NONCE_LEN], Vec::new());
        stream.read_exact(&mut len).and_then(|()| stream.read_exact(&mut nonce))?;
        // Nothing has proved the length yet, so memory is taken only as the bytes come.
        let len = u32::from_le_bytes(len);
        if stream.take(len.into()).read_to_end(&mut sealed)? < len as usize {
            return Err(socket::closed());
        }
        Ok(self.incoming.decrypt(&nonce.into(), &sealed[..]).map_err(|_| io::ErrorKind::InvalidData)?)
    }

    /// Also ends the calls that are under way.
    pub fn hang_up(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::TcpListener;

    /// One end, and the bare connection to it.
    fn tapped(keys: [[u8; 32]; 2]) -> (Hotline, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (Hotline::new(stream, 0, keys).unwrap(), listener.accept().unwrap().0)
    }

    #[test]
    fn words_are_hidden_and_refused_if_altered_cut_or_sent_back() {
        let (words, keys) = (b"start a program", [[1; 32], [2; 32]]);
        let ((sender, mut tap), mut seen) = (tapped(keys), Vec::new());
        sender.send(words).unwrap();
        sender.hang_up();
        tap.read_to_end(&mut seen).unwrap();
        assert!(!seen.windows(5).any(|window| window == &words[..5]));
        let heard = |keys, bytes: &[u8]| {
            let (receiver, mut tap) = tapped(keys);
            tap.write_all(bytes).unwrap();
            drop(tap);
            receiver.receive().ok()
        };
        let theirs = [keys[1], keys[0]];
        assert_eq!(heard(theirs, &seen).unwrap(), words);
        assert_eq!(heard(keys, &seen), None);
        for index in 0..seen.len() {
            let mut altered = seen.clone();
            altered[index] ^= 1;
            assert_eq!([heard(theirs, &altered), heard(theirs, &seen[..index])], [None, None], "{index}");
        }
    }
}
