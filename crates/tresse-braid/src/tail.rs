//! Ends a long send before its last chunks are acknowledged, by keeping copies of them.
//!
//! Otherwise the program would wait for the link to drain and for a round trip, and the link for the program's next send.

use crate::Loom;
use crate::path::Load;
use crate::strand::Strand;
use tresse_layout::Buffer;
use tresse_rail::{SLOW_WAIT, wire::Wire};

/// For all peers together.
const MOST_COPIED: usize = 16 << 20;

impl<W: Wire> Loom<W> {
    /// For a chunk that is no longer needed.
    pub(crate) fn forget_chunk(&mut self, token: Option<u32>, len: usize) {
        match token {
            Some(token) => self.sent.push((token, len)),
            None => self.copied_tails -= len,
        }
    }
}

impl Strand {
    /// For when the last bulk data has gone.
    pub fn copy_tails<W: Wire>(&mut self, loom: &mut Loom<W>) {
        // What is unwritten or lent is still read from the program's buffer.
        for path in self.paths.iter_mut().filter(|path| path.is_writable() && !loom.wire.lends(path.id)) {
            let wait = path.bytes_in_flight as f64 / path.gauge.rate() + path.gauge.round_trip();
            let len: usize = path.loads().filter_map(borrowed).map(|(_, body)| body.len()).sum();
            if len == 0 || len as f64 > wait * SLOW_WAIT || loom.copied_tails + len > MOST_COPIED {
                continue;
            }
            let Ok(mut room) = Buffer::scratch(len) else { continue };
            for (token, body) in path.loads().filter_map(borrowed) {
                let copy = room.slice(0, body.len());
                copy.copy_from(body);
                room = room.slice(copy.len(), room.len() - copy.len());
                loom.sent.extend(token.take().map(|token| (token, copy.len())));
                *body = copy;
            }
            loom.copied_tails += len;
        }
    }
}

/// The token and the body of a chunk whose send has not been ended.
fn borrowed(load: &mut Load) -> Option<(&mut Option<u32>, &mut Buffer)> {
    match load {
        Load::Chunk { token: token @ Some(_), body, .. } => Some((token, body)),
        _ => None,
    }
}
