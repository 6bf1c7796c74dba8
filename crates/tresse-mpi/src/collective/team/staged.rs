//! The steps of a team whose data is too long for boards, and goes over its members' stages in rounds.
//!
//! What several ranks need is written once, not once for each, and the memory at work grows with the ranks, not with their pairs.

use super::{Awaited, Team};
use crate::collective::call::{check_fit, copy_what_fits, mismatch};
use crate::collective::flat::FEW_RANKS;
use crate::collective::reduction::packed;
use crate::collective::sliced::even_slice;
use crate::collective::{Collective, Pieces, Reduction, Root};
use crate::{Comm, Result};
use smallvec::SmallVec;
use tresse_engine::EAGER_LIMIT;
use tresse_layout::Buffer;
use tresse_rail::shm::{BOARD_CAPACITY, STAGE_CAPACITY};

/// Two ranks do better by trading shuttles.
pub(super) const FEWEST_MEMBERS: usize = 3;
/// Between ranks with cores of their own, a stage takes up to 1.7 times as long as a message. It must replace three.
const FEWEST_READERS: usize = 3;
/// A shorter broadcast, or an allreduce among many, is quicker by a tree of messages.
const SHORTEST: usize = 16 << 10;
/// Among hundreds it also takes this much for each member, since each reads a piece from every stage.
const SHORTEST_PIECE: usize = 256;
const LINE: usize = 64;

type PerMember = SmallVec<[Buffer; 16]>;

/// Who gets what a member makes of its piece in a reduction.
#[derive(Clone, Copy)]
enum Takers<'a> {
    /// That member, in this buffer.
    Owner(&'a Buffer),
    /// Each member that has a buffer for the whole.
    Any(Option<&'a Buffer>),
}

/// The least length that is of whole lines and whole `unit`s.
fn grain(unit: usize) -> usize {
    unit.saturating_mul(LINE >> unit.trailing_zeros().min(LINE.ilog2()))
}

impl Team {
    /// `None` if the collective is not one for stages. All members decide alike.
    #[inline(never)]
    pub(super) fn run_on_stages(&self, comm: &Comm, collective: &Collective) -> Option<Result<()>> {
        use Collective::*;
        let (size, is_crowded) = (self.members.len(), self.is_crowded);
        let has_readers = is_crowded || size > FEWEST_READERS;
        let can_reduce = |reduction: &Reduction| is_crowded && grain(reduction.unit()) <= STAGE_CAPACITY / size;
        let shortest_for_all = if size <= FEW_RANKS { BOARD_CAPACITY } else { SHORTEST.max(size * SHORTEST_PIECE) };
        Some(match collective {
            Broadcast { data, root: Root::Rank(root) } if has_readers && data.len() >= SHORTEST => {
                let root = *root as usize;
                (self.rank == root || self.is_staged_by(comm, root))
                    .then(|| self.broadcast(data, root, comm.count_collective()))?
            }
            AllGather { send, receive } if is_crowded || (has_readers && receive.longest() > BOARD_CAPACITY) => {
                self.all_gather(send.as_ref(), receive)
            }
            AllToAll { send, receive: receive @ Pieces::Regular { each, .. } } if is_crowded => {
                self.all_to_all(send.as_ref().unwrap_or(receive), receive, *each)
            }
            AllReduce { send, receive, reduction } if send.len() >= shortest_for_all && can_reduce(reduction) => {
                self.reduce(send, Some(receive), reduction)
            }
            Reduce { send, receive, reduction, root } if send.len() > EAGER_LIMIT && can_reduce(reduction) => {
                self.reduce(send, (*root == Root::Rank(self.rank as u32)).then_some(receive), reduction)
            }
            ReduceScatter { send, receive, lens, reduction } if can_reduce(reduction) => {
                let piece = |end: &mut usize, len: &usize| Some(send.slice(std::mem::replace(end, *end + len), *len));
                self.reduce_pieces(&lens.iter().scan(0, piece).collect(), Takers::Owner(receive), reduction)
            }
            _ => return None,
        })
    }

    /// A member's stage for this step.
    pub(super) fn stage(&self, member: usize) -> Buffer {
        self.stages[member].half(self.step.get())
    }

    fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank + 1..self.members.len()).chain(0..self.rank)
    }

    /// Says that this rank's stage is ready, and how many bytes it gives in the whole call.
    fn announce(&self, len: usize) {
        self.announce_as(0, len, Awaited::All);
    }

    pub(super) fn announce_as(&self, label: u32, len: usize, awaited: Awaited) {
        self.post_as(label, size_of::<usize>(), |notice| notice.copy_from_slice(&len.to_ne_bytes()), awaited);
    }

    /// Waits for what a member announces.
    pub(super) fn announced(&self, member: usize) -> usize {
        let notice = self.read(member);
        notice.try_into().map_or(notice.len(), usize::from_ne_bytes)
    }

    /// Waits for a member's stage, and copies the `slot` at that `index` of it to `start` of `piece`, as far as both reach.
    pub(super) fn fetch(
        &self,
        member: usize,
        (index, slot): (usize, usize),
        piece: &Buffer,
        start: usize,
    ) -> Result<()> {
        let len = self.announced(member);
        let place = piece.part(start, slot.min(len.saturating_sub(start)));
        place.copy_from(&self.stage(member).slice(index * slot, place.len()));
        check_fit(len, piece.len())
    }

    /// Puts each other member's piece, from `start` on, in its `slot` of this rank's stage.
    fn deal(&self, piece: impl Fn(usize) -> Buffer, start: usize, slot: usize) {
        let stage = self.stage(self.rank);
        self.others().for_each(|to| stage.slice(to * slot, slot).copy_from(&piece(to).part(start, slot)));
    }

    /// The room on a stage for each member, where pieces are at most `longest`.
    fn slot_len(&self, longest: usize, unit: usize) -> usize {
        let grain = grain(unit);
        (STAGE_CAPACITY / self.members.len() / grain).min(longest.div_ceil(grain)) * grain
    }

    fn all_gather(&self, send: Option<&Buffer>, receive: &Pieces) -> Result<()> {
        let (own_place, round) = (receive.get(self.rank), STAGE_CAPACITY);
        let mine = send.unwrap_or(&own_place);
        let mut result = check_fit(mine.len(), own_place.len());
        for start in (0..receive.longest()).step_by(round) {
            self.begin_step();
            self.stage(self.rank).copy_from(&mine.part(start, round));
            self.announce(mine.len());
            send.inspect(|send| _ = copy_what_fits(&send.part(start, round), &own_place.part(start, round)));
            for member in self.others() {
                result = result.and(self.fetch(member, (0, round), &receive.get(member), start));
            }
        }
        result
    }

    fn all_to_all(&self, send: &Pieces, receive: &Pieces, each: usize) -> Result<()> {
        let (slot, mut result) = (self.slot_len(each, 1), check_fit(send.longest(), each));
        for start in (0..each).step_by(slot) {
            self.begin_step();
            self.deal(|to| send.get(to), start, slot);
            self.announce(send.longest());
            _ = copy_what_fits(&send.get(self.rank).part(start, slot), &receive.get(self.rank).part(start, slot));
            for member in self.others() {
                result = result.and(self.fetch(member, (self.rank, slot), &receive.get(member), start));
            }
        }
        result
    }

    fn even_pieces(&self, whole: &Buffer, reduction: &Reduction) -> PerMember {
        let size = self.members.len() as u32;
        (0..size).map(|member| even_slice(whole, reduction.unit(), member, size)).collect()
    }

    fn reduce(&self, send: &Buffer, receive: Option<&Buffer>, reduction: &Reduction) -> Result<()> {
        self.reduce_pieces(&self.even_pieces(send, reduction), Takers::Any(receive), reduction)
    }

    /// Each member reduces its piece of everyone's data. Its own slot of its stage shows the result of the round before.
    fn reduce_pieces(&self, pieces: &PerMember, takers: Takers, reduction: &Reduction) -> Result<()> {
        let lens = || pieces.iter().map(Buffer::len);
        let (len, longest) = (lens().sum(), lens().max().unwrap_or(0));
        let (slot, mut result) = (self.slot_len(longest, reduction.unit()), Ok(()));
        let places =
            if let Takers::Any(Some(whole)) = takers { self.even_pieces(whole, reduction) } else { PerMember::new() };
        let (room, mut total) = (Buffer::scratch(slot)?, Buffer::EMPTY);
        let rounds = longest.div_ceil(slot) + usize::from(matches!(takers, Takers::Any(_)));
        for start in (0..rounds).map(|round| round * slot) {
            self.begin_step();
            self.deal(|to| pieces[to].clone(), start, slot);
            self.stage(self.rank).slice(self.rank * slot, slot).copy_from(&total);
            self.announce(len);
            for member in self.others() {
                let other_len = self.announced(member);
                result = result.and(if other_len == len { Ok(()) } else { Err(mismatch(other_len, len)) });
                if let Some((place, before)) = places.get(member).zip(start.checked_sub(slot)) {
                    _ = self.fetch(member, (member, slot), place, before);
                }
            }
            let own = pieces[self.rank].part(start, slot);
            total = room.slice(0, own.len());
            result = result.and(self.fold(&own, self.rank * slot, &total, reduction));
            match takers {
                Takers::Owner(receive) => receive.part(start, slot).copy_from(&std::mem::take(&mut total)),
                Takers::Any(_) => _ = places.get(self.rank).inspect(|place| place.part(start, slot).copy_from(&total)),
            }
        }
        result
    }

    /// Reduces `own` and what lies `at` that offset of the others' stages, in the order of their ranks.
    fn fold(&self, own: &Buffer, at: usize, total: &Buffer, reduction: &Reduction) -> Result<()> {
        let mut operands: PerMember =
            (0..self.members.len()).map(|member| self.stage(member).slice(at, own.len())).collect();
        operands[self.rank] = packed(own)?;
        reduction.fold(total, total, &operands)
    }
}
