//! How a connection proves that it belongs to the job.
//!
//! Each station keeps a secret key that never leaves its process; the launcher hands round the public ones. Any two
//! stations thus share a secret (X25519), and each shows the other a keyed hash of fresh numbers from both.
//!
//! 1. The dialler sends a [`Hello`].
//! 2. The other end sends 16 random bytes and its proof.
//! 3. The dialler sends its proof.
//! 4. If the hello has asked for a fabric, the connection moves there; see `switchboard/upgrade.rs`.
//! 5. A gateway goes on with [`REACHED`], and then [`OPEN`] or [`REFUSED`].

use crate::directory::StationId;
use tresse_rail::wire::Purpose;
use x25519_dalek::{PublicKey, StaticSecret};

/// The last two bytes are the version of all that follows on the connection.
const MAGIC: [u8; 8] = *b"tresse\x02\x00";
pub(crate) const HELLO_LEN: usize = 64;
pub(crate) const NONCE_LEN: usize = 16;
pub(crate) const PROOF_LEN: usize = blake3::OUT_LEN;
pub(crate) const REACHED: u8 = b'R';
pub(crate) const OPEN: u8 = b'O';
pub(crate) const REFUSED: u8 = b'X';
/// The most gateways in one chain.
pub(crate) const MOST_HOPS: u8 = 32;

/// A fabric between the two ends of a connection: each one's adapter, and a number that picks one of its ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Hop {
    pub dialler: u8,
    pub dialled: u8,
    pub variant: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub hop: Option<Hop>,
    /// The two ends of this connection.
    pub dialler: StationId,
    pub dialled: StationId,
    /// The two ends of the chain that it is part of.
    pub origin: StationId,
    pub destination: StationId,
    pub purpose: Purpose,
    /// How many gateways came before.
    pub hops: u8,
    pub nonce: [u8; NONCE_LEN],
}

impl Hello {
    pub fn encode(&self) -> Vec<u8> {
        let hop = |Hop { dialler, dialled, variant }| [1, dialler, dialled, variant as u8, (variant >> 8) as u8];
        let [has_hop, from, to, low, high] = self.hop.map(hop).unwrap_or_default();
        let flags = [u8::from(self.purpose == Purpose::Extra), self.hops, 0, has_hop, from, to, low, high];
        let words = [MAGIC, self.dialler, self.dialled, self.origin, self.destination, flags];
        [words.as_flattened(), &self.nonce].concat()
    }

    /// Whether a hello could start with these bytes.
    pub fn may_start_with(bytes: &[u8]) -> bool {
        bytes.iter().zip(MAGIC).all(|(byte, expected)| *byte == expected)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (words, nonce) = bytes.split_last_chunk()?;
        let ([MAGIC, dialler, dialled, origin, destination, [extra @ 0..2, hops @ 0..=MOST_HOPS, 0, hop @ ..]], []) =
            words.as_chunks()
        else {
            return None;
        };
        let purpose = if *extra == 1 { Purpose::Extra } else { Purpose::Shared };
        let (dialler, dialled, origin, destination) = (*dialler, *dialled, *origin, *destination);
        let hop = match *hop {
            [0, 0, 0, 0, 0] => None,
            [1, dialler, dialled, low, high] => {
                Some(Hop { dialler, dialled, variant: u16::from_le_bytes([low, high]) })
            }
            _ => return None,
        };
        Some(Self { hop, dialler, dialled, origin, destination, purpose, hops: *hops, nonce: *nonce })
    }
}

/// What two stations share.
#[derive(Clone, Copy)]
pub(crate) struct PairKey([u8; 32]);

impl PairKey {
    pub fn new(secret: &StaticSecret, other: [u8; 32]) -> Self {
        Self(blake3::derive_key("Tresse connection 1", secret.diffie_hellman(&PublicKey::from(other)).as_bytes()))
    }

    /// The key for what one of the two says on a hotline.
    pub fn for_words_of(&self, station: usize) -> [u8; 32] {
        blake3::derive_key("Tresse hotline 1", &[&self.0[..], &(station as u64).to_le_bytes()].concat())
    }

    /// The proof of the dialler, or of the other end. Hashes are compared in constant time.
    pub fn proof(&self, hello: &Hello, nonce: &[u8], of_dialler: bool) -> blake3::Hash {
        blake3::keyed_hash(&self.0, &[&hello.encode(), nonce, &[of_dialler.into()]].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fuzzed_hello_is_refused_or_read_exactly() {
        let (ids, nonce) = ([[1; 8], [2; 8], [3; 8], [4; 8]], [5; 16]);
        let [dialler, dialled, origin, destination] = ids;
        let hop = Some(Hop { dialler: 1, dialled: 2, variant: 300 });
        let hello = Hello { hop, dialler, dialled, origin, destination, purpose: Purpose::Extra, hops: 2, nonce };
        assert_eq!((Hello::decode(&hello.encode()), hello.encode().len()), (Some(hello), HELLO_LEN));
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..50_000 {
            let mut bytes = hello.encode();
            bytes[random.usize(..HELLO_LEN)] = random.u8(..);
            bytes.resize(if random.bool() { HELLO_LEN } else { random.usize(..100) }, 0);
            assert!(Hello::decode(&bytes).is_none_or(|read| read.encode() == bytes));
        }
    }
}
