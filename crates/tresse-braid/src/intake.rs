//! Receiving: cuts a path's bytes into packets, and gives each to the sink once and in its order.

use crate::Loom;
use crate::packet::{self, FRAME_PREFIX, Kind, Malformed, Prefix};
use crate::path::{Load, Path};
use crate::strand::Strand;
use std::collections::{BTreeMap, BTreeSet};
use tresse_layout::Buffer;
use tresse_rail::wire::{PathId, Wire};
use tresse_rail::{Header, LONGEST_POSTED_FRAME, Peer, Sink, Verdict};

/// A sender stops when this many bytes of its frames have not been taken by the receiver's engine.
pub(crate) const CREDIT: u64 = 4 << 20;
/// No sender has more chunks than this unacknowledged.
const MOST_EARLY_CHUNKS: usize = 1 << 20;
/// Enough for a credit's worth of the longest. Freed, their pages would have to be faulted in again for the next burst.
const SPARE_PACKETS: usize = CREDIT as usize / LONGEST_POSTED_FRAME;
/// After this many reads, other paths have their turn.
const READS_PER_TURN: usize = 16;

/// How far a path's current packet has come.
pub(crate) enum Reading {
    /// The bytes of a prefix, or of a packet that is not a chunk.
    Gathering(Vec<u8>),
    Chunk {
        prefix: Prefix,
        header: Header,
        offset: usize,
        done: usize,
    },
}

impl Default for Reading {
    fn default() -> Self {
        Self::Gathering(Vec::new())
    }
}

#[derive(Default)]
pub(crate) struct Intake {
    next_frames: u64,
    /// Packets that came early, or whose frames the sink has not all taken, each with how much it has.
    held: BTreeMap<u64, (Vec<u8>, usize)>,
    held_bytes: u64,
    pub consumed: u64,
    /// What the sender has been told of that.
    told: u64,
    pub last_chunk_at: tresse_rail::wire::Seconds,
    /// Every chunk before this one has been placed, and so have the early ones.
    next_chunk: u64,
    early_chunks: BTreeSet<u64>,
    /// Paths that have been closed during a read, and are still to be removed.
    overtaken: Vec<PathId>,
}

impl Intake {
    /// Whether frames wait for the sink to take them.
    #[inline]
    pub fn is_holding(&self) -> bool {
        self.held.contains_key(&self.next_frames)
    }

    pub fn note_told(&mut self) {
        self.told = self.consumed;
    }

    fn has_chunk(&self, number: u64) -> bool {
        number < self.next_chunk || self.early_chunks.contains(&number)
    }

    fn note_chunk(&mut self, number: u64) -> Result<(), Malformed> {
        self.early_chunks.insert(number);
        while self.early_chunks.remove(&self.next_chunk) {
            self.next_chunk += 1;
        }
        if self.early_chunks.len() > MOST_EARLY_CHUNKS { Err(Malformed) } else { Ok(()) }
    }

    fn take_frames(&mut self, from: Peer, number: u64, frames: &[u8], sink: &mut impl Sink) -> Result<(), Malformed> {
        if number < self.next_frames || self.held.contains_key(&number) {
            return Ok(());
        }
        let taken = if number == self.next_frames { offer(from, frames, sink)? } else { 0 };
        self.consumed += taken as u64;
        if number == self.next_frames && taken == frames.len() {
            self.next_frames += 1;
        } else {
            self.held_bytes += (frames.len() - taken) as u64;
            self.held.insert(number, (copy_of(&frames[taken..]), 0));
        }
        if self.held_bytes > 2 * CREDIT || frames.is_empty() { Err(Malformed) } else { Ok(()) }
    }

    fn offer_held(&mut self, from: Peer, sink: &mut impl Sink) -> Result<bool, Malformed> {
        let before = self.consumed;
        while let Some((frames, done)) = self.held.get_mut(&self.next_frames) {
            let taken = offer(from, &frames[*done..], sink)?;
            *done += taken;
            self.consumed += taken as u64;
            self.held_bytes -= taken as u64;
            if *done < frames.len() {
                break;
            }
            self.held.remove(&self.next_frames);
            self.next_frames += 1;
        }
        Ok(self.consumed > before)
    }
}

fn copy_of(bytes: &[u8]) -> Vec<u8> {
    let mut copy = Vec::new();
    tresse_layout::append(&mut copy, bytes);
    copy
}

/// Returns how many bytes of `frames` the sink has taken.
#[inline]
fn offer(from: Peer, frames: &[u8], sink: &mut impl Sink) -> Result<usize, Malformed> {
    let mut taken = 0;
    while taken < frames.len() {
        let (header, payload) = packet::first_frame(&frames[taken..])?;
        match sink.deliver(from, header, payload) {
            Verdict::Next | Verdict::Enough => taken += FRAME_PREFIX + payload.len(),
            Verdict::Hold => break,
            Verdict::Malformed => return Err(Malformed),
        }
    }
    Ok(taken)
}

enum Fault {
    Closed,
    Malformed,
    Goodbye,
}

impl From<Malformed> for Fault {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl<W> Loom<W> {
    #[inline]
    fn recycle(&mut self, packet: Vec<u8>) {
        if packet.capacity() > 0 && self.spare_packets.len() < SPARE_PACKETS {
            self.spare_packets.push(packet);
        }
    }
}

impl Strand {
    /// Reads what a path has, and returns whether that was anything.
    pub fn read<W: Wire>(&mut self, id: PathId, loom: &mut Loom<W>, inbox: &mut [u8], sink: &mut impl Sink) -> bool {
        let moved = self.read_turn(id, loom, inbox, sink);
        while let Some(id) = self.intake.overtaken.pop() {
            self.paths.iter().position(|path| path.id == id).into_iter().for_each(|index| self.lose(index, loom));
        }
        moved
    }

    fn read_turn<W: Wire>(&mut self, id: PathId, loom: &mut Loom<W>, inbox: &mut [u8], sink: &mut impl Sink) -> bool {
        let Some(index) = self.paths.iter().position(|path| path.id == id) else { return false };
        let mut moved = false;
        for _ in 0..READS_PER_TURN {
            match self.read_once(index, loom, inbox, sink) {
                Ok((0, _)) => return moved,
                Ok((len, room)) => {
                    moved = true;
                    let path = &mut self.paths[index];
                    (path.last_heard, path.suspected_since) = (loom.now, None);
                    if len < room {
                        break;
                    }
                    continue;
                }
                Err(Fault::Closed) => self.lose(index, loom),
                Err(Fault::Goodbye) => self.end(loom),
                Err(Fault::Malformed) => self.refuse(loom),
            }
            return true;
        }
        self.tell_credit(index);
        true
    }

    fn refuse<W: Wire>(&mut self, loom: &mut Loom<W>) {
        let peer = loom.wire.describe(self.peer);
        self.intake.held.clear();
        self.fail(loom, format!("{peer} sent a packet that makes no sense; its memory or the network is faulty"));
    }

    fn tell_credit(&mut self, index: usize) {
        if let Some(path) = self.paths.get_mut(index) {
            path.owes_acknowledgement |= self.intake.consumed - self.intake.told >= CREDIT / 4;
        }
    }

    pub fn deliver_held<W: Wire>(&mut self, loom: &mut Loom<W>, sink: &mut impl Sink) -> bool {
        let result = self.intake.offer_held(self.peer, sink);
        self.tell_credit(0);
        result.inspect_err(|_| self.refuse(loom)).unwrap_or(true)
    }

    /// Where the rest of the path's current chunk goes. `None` if another path has brought that chunk already.
    fn place(&self, index: usize, sink: &mut impl Sink) -> Result<Option<Buffer>, Malformed> {
        match self.paths[index].reading {
            Reading::Chunk { prefix, header, offset, done } if !self.intake.has_chunk(prefix.number) => {
                Ok(Some(sink.place(header, offset, prefix.len).ok_or(Malformed)?.slice(done, prefix.len - done)))
            }
            _ => Ok(None),
        }
    }

    /// Returns how many bytes came, and how many there was room for.
    fn read_once<W: Wire>(
        &mut self,
        index: usize,
        loom: &mut Loom<W>,
        inbox: &mut [u8],
        sink: &mut impl Sink,
    ) -> Result<(usize, usize), Fault> {
        let id = self.paths[index].id;
        if let Some(place) = self.place(index, sink)?.filter(|place| place.address().is_some()) {
            let len = loom.wire.read_in_place(id, &place).map_err(|_| Fault::Closed)?;
            self.advance_chunk(index, len, loom, sink)?;
            return Ok((len, place.len()));
        }
        let mut reads = (0..std::mem::replace(&mut loom.tries, 1)).map(|_| loom.wire.read(id, inbox));
        let len = reads.find(|read| !matches!(read, Ok(0))).unwrap_or(Ok(0)).map_err(|_| Fault::Closed)?;
        let mut bytes = &inbox[..len];
        while !bytes.is_empty() {
            let used = match &mut self.paths[index].reading {
                Reading::Chunk { prefix, done, .. } => {
                    let used = bytes.len().min(prefix.len - *done);
                    self.place(index, sink)?.inspect(|place| place.write(0, &bytes[..used]));
                    self.advance_chunk(index, used, loom, sink)?;
                    used
                }
                Reading::Gathering(gathered) => {
                    let gathered = std::mem::take(gathered);
                    self.gather(index, gathered, bytes, loom, sink)?
                }
            };
            bytes = &bytes[used..];
        }
        Ok((len, inbox.len()))
    }

    /// Takes the next packet, or the prefix of a chunk, from what came before and `bytes`. Returns how many it used.
    fn gather<W: Wire>(
        &mut self,
        index: usize,
        mut gathered: Vec<u8>,
        bytes: &[u8],
        loom: &mut Loom<W>,
        sink: &mut impl Sink,
    ) -> Result<usize, Fault> {
        let before = gathered.len();
        let size = |prefix: &Prefix| prefix.size() + if prefix.size() == packet::PREFIX { prefix.len } else { 0 };
        if before > 0 {
            let wanted = Prefix::decode(&gathered)?.map_or(packet::LONGEST_PREFIX, |prefix| size(&prefix)) - before;
            tresse_layout::append(&mut gathered, &bytes[..wanted.min(bytes.len())]);
        }
        let start = if before > 0 { &gathered } else { bytes };
        if let Some(prefix) = Prefix::decode(start)?.filter(|prefix| size(prefix) <= start.len()) {
            self.take_packet(index, prefix, &start[prefix.size()..size(&prefix)], loom, sink)?;
            loom.recycle(gathered);
            return Ok(size(&prefix) - before);
        }
        let used = start.len() - before;
        if before == 0 {
            gathered = loom.spare_packets.pop().unwrap_or_default();
            gathered.clear();
            tresse_layout::append(&mut gathered, bytes);
        }
        self.paths[index].reading = Reading::Gathering(gathered);
        Ok(used)
    }

    fn take_packet<W: Wire>(
        &mut self,
        index: usize,
        prefix: Prefix,
        payload: &[u8],
        loom: &mut Loom<W>,
        sink: &mut impl Sink,
    ) -> Result<(), Fault> {
        let timed = self.paths[index].acknowledge(prefix.received, loom.now, loom.absence, |load| match load {
            Load::Chunk { owner, body, .. } => loom.forget_chunk(owner, body.len()),
            Load::Frames { bytes, .. } => loom.recycle(bytes),
        })?;
        if timed >= crate::path::SHORTEST_TIMED {
            self.lag.note(loom.now, loom.absence);
        }
        self.outflow.note_consumed(prefix.consumed)?;
        self.peer_lag = prefix.lag;
        if prefix.is_loss_reported {
            self.loss_reported_at[1] = Some(loom.now);
        }
        match prefix.kind {
            Kind::Acknowledgement => return Ok(()),
            Kind::Goodbye => return Err(Fault::Goodbye),
            Kind::Ping => {}
            Kind::Frames => {
                // An answer on the same connection carries its acknowledgements for nothing.
                self.outflow.preferred = Some(self.paths[index].id);
                self.intake.take_frames(self.peer, prefix.number, payload, sink)?;
            }
            Kind::Chunk { header, offset, window } if prefix.len > 0 => {
                (self.intake.last_chunk_at, self.paths[index].peer_window) = (loom.now, window as usize);
                self.paths[index].reading = Reading::Chunk { prefix, header, offset: offset as usize, done: 0 };
                return Ok(());
            }
            Kind::Chunk { .. } => return Err(Fault::Malformed),
        }
        self.count_packet(index, prefix, loom);
        Ok(())
    }

    fn count_packet<W: Wire>(&mut self, index: usize, prefix: Prefix, loom: &Loom<W>) {
        let path = &mut self.paths[index];
        path.received += 1;
        path.owes_acknowledgement |= prefix.is_prompt;
        if prefix.is_prompt && prefix.len >= crate::path::SHORTEST_TIMED {
            self.lag.note(loom.now, loom.absence);
        }
    }

    fn advance_chunk<W: Wire>(
        &mut self,
        index: usize,
        len: usize,
        loom: &mut Loom<W>,
        sink: &mut impl Sink,
    ) -> Result<(), Malformed> {
        let Reading::Chunk { prefix, header, ref mut done, .. } = self.paths[index].reading else { return Ok(()) };
        *done += len;
        if *done == prefix.len {
            self.paths[index].reading = Reading::default();
            self.count_packet(index, prefix, loom);
            if !self.intake.has_chunk(prefix.number) {
                // Its sender has given up a path that still writes the same chunk in place. That must stop first.
                let has_it = |path: &&Path| matches!(path.reading, Reading::Chunk { prefix: other, .. } if other.number == prefix.number);
                for path in self.paths.iter().filter(has_it) {
                    if loom.wire.is_placing(path.id) {
                        loom.close(path.id);
                        self.intake.overtaken.push(path.id);
                    }
                }
                self.intake.note_chunk(prefix.number)?;
                sink.placed(header, prefix.len);
            }
        }
        Ok(())
    }
}
