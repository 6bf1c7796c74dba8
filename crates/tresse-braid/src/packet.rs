//! What travels on a path. All numbers are little-endian.
//!
//! | bytes | field |
//! |---|---|
//! | 1 | kind |
//! | 1 | flags |
//! | 2 | how late the sender's polls have been, in units of 16 µs |
//! | 4 | length of the payload |
//! | 8 | number, counted apart for frames and chunks |
//! | 8 | how many packets the sender has received on this path, not counting bare acknowledgements |
//! | 8 | how many bytes of frames its engine has taken, over all paths |
//! | 28 | for a chunk only: the engine's header, the offset, and the window that the sender would choose |

use tresse_layout::Buffer;
use tresse_rail::wire::Seconds;
use tresse_rail::{Header, LONGEST_POSTED_FRAME};

pub(crate) const PREFIX: usize = 32;
pub(crate) const LONGEST_PREFIX: usize = PREFIX + 28;
/// Before each frame in a packet: its header and its length.
pub(crate) const FRAME_PREFIX: usize = 20;
pub(crate) const LONGEST_FRAMES: usize = LONGEST_POSTED_FRAME + (4 << 10);
pub(crate) const LONGEST_CHUNK: usize = 1 << 20;
const LAG_UNIT: Seconds = 16e-6;
const PROMPT: u8 = 1;
const LOSS_REPORTED: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Acknowledgement,
    /// Its payload is filler.
    Ping,
    /// Delivered in the order of their numbers.
    Frames,
    /// Delivered as it comes.
    Chunk {
        header: Header,
        offset: u64,
        window: u32,
    },
    /// The sender needs nothing more, and closes.
    Goodbye,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Prefix {
    pub kind: Kind,
    /// It is to be acknowledged at once, not with the next packet that goes the other way.
    pub is_prompt: bool,
    /// The sender has told the user of a lost route, so the receiver need not.
    pub is_loss_reported: bool,
    pub lag: Seconds,
    pub len: usize,
    pub number: u64,
    pub received: u64,
    pub consumed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

fn header_bytes(header: Header) -> [[u8; 4]; 4] {
    header.map(u32::to_le_bytes)
}

fn header_of(bytes: &[u8; 16]) -> Header {
    std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index]))
}

impl Prefix {
    pub fn size(&self) -> usize {
        if matches!(self.kind, Kind::Chunk { .. }) { LONGEST_PREFIX } else { PREFIX }
    }

    /// `bytes` has room for [`Prefix::size`].
    pub fn encode(&self, bytes: &mut [u8]) {
        bytes[0] = match self.kind {
            Kind::Acknowledgement => 0,
            Kind::Ping => 1,
            Kind::Frames => 2,
            Kind::Chunk { header, offset, window } => {
                bytes[32..48].copy_from_slice(header_bytes(header).as_flattened());
                bytes[48..56].copy_from_slice(&offset.to_le_bytes());
                bytes[56..60].copy_from_slice(&window.to_le_bytes());
                3
            }
            Kind::Goodbye => 4,
        };
        bytes[1] = (u8::from(self.is_prompt) * PROMPT) | (u8::from(self.is_loss_reported) * LOSS_REPORTED);
        bytes[2..4].copy_from_slice(&((self.lag / LAG_UNIT) as u16).to_le_bytes());
        bytes[4..8].copy_from_slice(&(self.len as u32).to_le_bytes());
        bytes[8..32].copy_from_slice([self.number, self.received, self.consumed].map(u64::to_le_bytes).as_flattened());
    }

    /// `None` if more bytes are needed.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        let Some((fixed, rest)) = bytes.split_first_chunk::<PREFIX>() else { return Ok(None) };
        let (kind, longest) = match fixed[0] {
            0 => (Kind::Acknowledgement, 0),
            1 => (Kind::Ping, LONGEST_FRAMES),
            2 => (Kind::Frames, LONGEST_FRAMES),
            3 => {
                let Some((header, rest)) = rest.split_first_chunk() else { return Ok(None) };
                let Some((offset, rest)) = rest.split_first_chunk() else { return Ok(None) };
                let Some(window) = rest.first_chunk().copied().map(u32::from_le_bytes) else { return Ok(None) };
                (Kind::Chunk { header: header_of(header), offset: u64::from_le_bytes(*offset), window }, LONGEST_CHUNK)
            }
            4 => (Kind::Goodbye, 0),
            _ => return Err(Malformed),
        };
        let word = |index: usize| u64::from_le_bytes(fixed.as_chunks().0[index]);
        let len = (word(0) >> 32) as usize;
        if len > longest {
            return Err(Malformed);
        }
        Ok(Some(Self {
            kind,
            is_prompt: fixed[1] & PROMPT != 0,
            is_loss_reported: fixed[1] & LOSS_REPORTED != 0,
            lag: f64::from(u16::from_le_bytes([fixed[2], fixed[3]])) * LAG_UNIT,
            len,
            number: word(1),
            received: word(2),
            consumed: word(3),
        }))
    }
}

/// Adds a frame to `bytes`, and returns the room for its payload.
#[inline]
pub(crate) fn add_frame(bytes: &mut Vec<u8>, header: Header, len: usize) -> &mut [u8] {
    frame_at(bytes.len(), bytes, header, len)
}

/// Makes `bytes` a packet of one frame. What they held is overwritten, not cleared first.
#[inline]
pub(crate) fn make_only_frame(bytes: &mut Vec<u8>, header: Header, len: usize) -> &mut [u8] {
    frame_at(PREFIX, bytes, header, len)
}

#[inline]
fn frame_at(start: usize, bytes: &mut Vec<u8>, header: Header, len: usize) -> &mut [u8] {
    bytes.resize(start + FRAME_PREFIX + len, 0);
    let (prefix, payload) = bytes[start..].split_at_mut(FRAME_PREFIX);
    prefix.copy_from_slice(frame_prefix(header, len).as_flattened());
    payload
}

/// As `add_frame`, without first clearing the room for a contiguous payload.
#[inline]
pub(crate) fn add_frame_of(bytes: &mut Vec<u8>, header: Header, payload: &Buffer) {
    if payload.address().is_none() {
        return payload.read(0, add_frame(bytes, header, payload.len()));
    }
    bytes.extend_from_slice(frame_prefix(header, payload.len()).as_flattened());
    payload.with_bytes(|payload| tresse_layout::append(bytes, payload));
}

#[inline]
fn frame_prefix([first, second, third, fourth]: Header, len: usize) -> [[u8; 4]; 5] {
    [first, second, third, fourth, len as u32].map(u32::to_le_bytes)
}

/// The header and the payload of the first frame.
#[inline]
pub(crate) fn first_frame(bytes: &[u8]) -> Result<(Header, &[u8]), Malformed> {
    let (header, rest) = bytes.split_first_chunk().ok_or(Malformed)?;
    let (len, rest) = rest.split_first_chunk().ok_or(Malformed)?;
    Ok((header_of(header), rest.get(..u32::from_le_bytes(*len) as usize).ok_or(Malformed)?))
}
