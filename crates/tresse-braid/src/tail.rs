//! Ends a long send before its last chunks are acknowledged, by keeping copies of them.
//!
//! Otherwise the program would wait for the link to drain and for a round trip, and the link for the program's next send.

use crate::Loom;
use crate::path::Load;
use crate::strand::Strand;
use std::rc::Rc;
use tresse_layout::Buffer;
use tresse_rail::{SLOW_WAIT, wire::Wire};

/// For all peers together.
const MOST_COPIED: usize = 16 << 20;

/// Whose memory a chunk's body is.
pub(crate) enum Owner {
    /// By its token. The sink has yet to hear that the chunk is sent.
    Send(u32),
    /// A block of copies, of this length, which is freed with the last of its chunks.
    Tail(Rc<usize>),
}

impl<W: Wire> Loom<W> {
    /// For a chunk that is no longer needed.
    pub(crate) fn forget_chunk(&mut self, owner: Owner, len: usize) {
        match owner {
            Owner::Send(token) => self.sent.push((token, len)),
            Owner::Tail(block) => self.copied_tails -= Rc::into_inner(block).unwrap_or(0),
        }
    }
}

impl Strand {
    /// For when the last bulk data has gone.
    pub fn copy_tails<W: Wire>(&mut self, loom: &mut Loom<W>) {
        for path in &mut self.paths {
            // What is unwritten or lent is still read from the program's buffer.
            if !path.is_writable() || loom.wire.lends(path.id) {
                continue;
            }
            let wait = path.bytes_in_flight as f64 / path.gauge.rate() + path.gauge.round_trip();
            let len: usize = path.loads().filter_map(borrowed).map(|(_, body)| body.len()).sum();
            if len == 0 || len as f64 > wait * SLOW_WAIT || loom.copied_tails + len > MOST_COPIED {
                continue;
            }
            let Ok(mut room) = Buffer::scratch(len) else { continue };
            let block = Rc::new(len);
            for (owner, body) in path.loads().filter_map(borrowed) {
                let copy = room.slice(0, body.len());
                copy.copy_from(body);
                room = room.slice(copy.len(), room.len() - copy.len());
                loom.forget_chunk(std::mem::replace(owner, Owner::Tail(block.clone())), copy.len());
                *body = copy;
            }
            loom.copied_tails += len;
        }
    }
}

/// The owner and the body of a chunk whose send has not been ended.
fn borrowed(load: &mut Load) -> Option<(&mut Owner, &mut Buffer)> {
    match load {
        Load::Chunk { owner: owner @ Owner::Send(_), body, .. } => Some((owner, body)),
        _ => None,
    }
}
