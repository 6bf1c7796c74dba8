//! What engines say to each other, and how it is laid in a rail's frames.

use crate::{ContextId, OperationId, Selector};
use tresse_rail::{Exposed, Flow, Header, Peer, Rail, Tickets};

/// What a message is matched by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Envelope {
    pub context: ContextId,
    pub selector: Selector,
}

/// A message that waits at its sender. The frame of a short one may enclose a copy, after [`OFFER_LEN`] bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    pub send: OperationId,
    pub len: usize,
    /// Where the receiver may read it.
    pub source: Option<Exposed>,
    pub tickets: Option<Tickets>,
}

/// Frames that carry no data.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Control {
    Offer(Envelope, Offer),
    /// Asks the sender to take back its offer.
    Withdraw(Envelope, OperationId),
    Withdrawn {
        send: OperationId,
    },
    /// Asks for a range of an offered message as `Data` frames.
    Pull {
        send: OperationId,
        receive: OperationId,
        offset: usize,
        len: usize,
    },
    /// Invites the sender to write its share of `len` bytes at `address`.
    Help {
        send: OperationId,
        receive: OperationId,
        address: u64,
        len: usize,
    },
    /// Invites the sender to send as `Data` frames all of `len` bytes that the receiver has not begun to read.
    Relieve {
        send: OperationId,
        receive: OperationId,
        len: usize,
    },
    Wrote {
        receive: OperationId,
        len: usize,
    },
    /// The receiver will neither read nor ask for any more.
    Release {
        send: OperationId,
    },
}

pub(crate) enum Frame {
    /// A whole message.
    Eager(Envelope),
    /// The start of a message of this length. `More` frames follow, with no other message between them.
    First(Envelope, usize),
    More,
    /// An offer, with a copy of its message.
    Enclosing(Envelope, Offer),
    Data {
        receive: OperationId,
        offset: usize,
    },
    Control(Control),
}

/// The low byte of a header's first word.
mod kind {
    pub const EAGER: u32 = 0;
    pub const FIRST: u32 = 1;
    pub const MORE: u32 = 2;
    pub const DATA: u32 = 3;
    pub const OFFER: u32 = 4;
    pub const WITHDRAW: u32 = 5;
    pub const WITHDRAWN: u32 = 6;
    pub const PULL: u32 = 7;
    pub const HELP: u32 = 8;
    pub const WROTE: u32 = 9;
    pub const RELEASE: u32 = 10;
    pub const RELIEVE: u32 = 11;
}

pub(crate) const OFFER_LEN: usize = 32;
const NO_TICKETS: u64 = u64::MAX;
/// In the first word of an offer.
const SLOW_SOURCE: u32 = 1 << 8;
const CACHED_SOURCE: u32 = 1 << 9;

impl Envelope {
    #[inline]
    fn header(self, first_word: u32) -> Header {
        [first_word, self.context.0, self.selector.source, self.selector.tag]
    }

    #[inline]
    pub fn eager_header(self) -> Header {
        self.header(kind::EAGER)
    }

    pub fn first_header(self, len: usize) -> Header {
        self.header(kind::FIRST | (len as u32) << 8)
    }

    #[inline]
    fn of([_, context, source, tag]: Header) -> Self {
        Self { context: ContextId(context), selector: Selector { source, tag } }
    }

    /// The envelope of an `Eager` frame.
    #[inline]
    pub fn if_eager(header: Header) -> Option<Self> {
        (header[0] == kind::EAGER).then(|| Self::of(header))
    }

    /// The selector of an `Eager` frame of this context. It takes one comparison.
    #[inline(always)]
    pub fn if_eager_in(context: ContextId, [kind, own_context, source, tag]: Header) -> Option<Selector> {
        let joined = |first: u32, second: u32| u64::from(first) | u64::from(second) << 32;
        (joined(kind, own_context) == joined(kind::EAGER, context.0)).then_some(Selector { source, tag })
    }
}

pub(crate) const MORE_HEADER: Header = [kind::MORE, 0, 0, 0];

pub(crate) fn data_header(receive: OperationId, offset: usize) -> Header {
    [kind::DATA, receive.0, offset as u32, (offset as u64 >> 32) as u32]
}

impl Control {
    /// An offer keeps its place among the messages of its context.
    pub fn flow(self) -> Flow {
        match self {
            Self::Offer(envelope, _) | Self::Withdraw(envelope, _) => envelope.context.flow(),
            _ => Flow::CONTROL,
        }
    }

    pub fn try_send(self, rail: &mut impl Rail, to: Peer) -> bool {
        self.encode(|header, payload| rail.try_send(to, header, payload.len(), |bytes| bytes.copy_from_slice(payload)))
    }

    pub fn encode<T>(self, take: impl FnOnce(Header, &[u8]) -> T) -> T {
        let send = |header: Header, words: &[u64]| {
            let mut payload = [[0; 8]; 4];
            payload.iter_mut().zip(words).for_each(|(bytes, word)| *bytes = word.to_le_bytes());
            take(header, payload[..words.len()].as_flattened())
        };
        match self {
            Self::Offer(envelope, offer) => {
                let tickets = offer.tickets.map_or(NO_TICKETS, |tickets| tickets.0.into());
                let Exposed { address, has_slow_pages, is_cached } = offer.source.unwrap_or_default();
                let first_word =
                    kind::OFFER | (u32::from(has_slow_pages) * SLOW_SOURCE) | (u32::from(is_cached) * CACHED_SOURCE);
                send(envelope.header(first_word), &[offer.send.0.into(), offer.len as u64, address, tickets])
            }
            Self::Withdraw(envelope, id) => send(envelope.header(kind::WITHDRAW), &[id.0.into()]),
            Self::Withdrawn { send: id } => send([kind::WITHDRAWN, id.0, 0, 0], &[]),
            Self::Pull { send: id, receive, offset, len } => {
                send([kind::PULL, id.0, receive.0, 0], &[offset as u64, len as u64])
            }
            Self::Help { send: id, receive, address, len } => {
                send([kind::HELP, id.0, receive.0, 0], &[address, len as u64])
            }
            Self::Relieve { send: id, receive, len } => send([kind::RELIEVE, id.0, receive.0, 0], &[len as u64]),
            Self::Wrote { receive, len } => send([kind::WROTE, receive.0, 0, 0], &[len as u64]),
            Self::Release { send: id } => send([kind::RELEASE, id.0, 0, 0], &[]),
        }
    }
}

impl Frame {
    /// `None` if the frame is of no known kind, or too short for its kind.
    pub fn decode(header: Header, payload: &[u8]) -> Option<Self> {
        let word = |index: usize| payload.get(index * 8..)?.first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
        let size = |index: usize| word(index).map(|word| word as usize);
        let (envelope, first, second) = (Envelope::of(header), OperationId(header[1]), OperationId(header[2]));
        Some(Self::Control(match header[0] & 0xff {
            kind::EAGER => return Some(Self::Eager(envelope)),
            kind::FIRST => return Some(Self::First(envelope, header[0] as usize >> 8)),
            kind::MORE => return Some(Self::More),
            kind::DATA => {
                return Some(Self::Data {
                    receive: first,
                    offset: (u64::from(header[3]) << 32 | u64::from(header[2])) as usize,
                });
            }
            kind::OFFER => {
                let [has_slow_pages, is_cached] = [SLOW_SOURCE, CACHED_SOURCE].map(|flag| header[0] & flag != 0);
                let source = Exposed { address: word(2)?, has_slow_pages, is_cached };
                let source = (source.address != 0).then_some(source);
                let tickets =
                    Some(word(3)?).filter(|tickets| *tickets != NO_TICKETS).map(|tickets| Tickets(tickets as u32));
                let offer = Offer { send: OperationId(word(0)? as u32), len: size(1)?, source, tickets };
                if payload.len() - OFFER_LEN == offer.len {
                    return Some(Self::Enclosing(envelope, offer));
                }
                Control::Offer(envelope, offer)
            }
            kind::WITHDRAW => Control::Withdraw(envelope, OperationId(word(0)? as u32)),
            kind::WITHDRAWN => Control::Withdrawn { send: first },
            kind::PULL => Control::Pull { send: first, receive: second, offset: size(0)?, len: size(1)? },
            kind::HELP => Control::Help { send: first, receive: second, address: word(0)?, len: size(1)? },
            kind::RELIEVE => Control::Relieve { send: first, receive: second, len: size(0)? },
            kind::WROTE => Control::Wrote { receive: first, len: size(0)? },
            kind::RELEASE => Control::Release { send: first },
            _ => return None,
        }))
    }
}
