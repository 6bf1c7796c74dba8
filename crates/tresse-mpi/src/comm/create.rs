//! Making communicators. Each member takes a seat of its own and tells the others where it is.

use super::{Comm, Routes};
use crate::collective::{Call, Sites, Team};
use crate::{ContextId, Group, Mpi, Peer, Result, Task, Topology, error, require};
use std::rc::Rc;
use tresse_engine::Destination;
use tresse_rail::shm::{BOARD_CAPACITY, BoardId};

const NOTHING: u32 = u32::MAX;

/// What a rank sets aside for one communicator.
pub(super) struct Seat {
    mpi: &'static Mpi,
    pub context: ContextId,
    board: Option<BoardId>,
    /// Other members may still be reading the board.
    pub is_board_read: bool,
}

/// A seat as the other members hear of it, with what decides the new group.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) struct Card {
    pub label: u32,
    context: u32,
    board: u32,
    color: u32,
    key: i32,
}

impl Card {
    const BYTES: usize = 20;

    fn encode(cards: &[Self]) -> Vec<u8> {
        cards
            .iter()
            .flat_map(|card| [card.label, card.context, card.board, card.color, card.key as u32])
            .flat_map(u32::to_le_bytes)
            .collect()
    }

    fn peer(&self, mpi: &Mpi) -> Peer {
        mpi.peers.find(self.label).expect("members are introduced before they are used")
    }

    fn decode(bytes: &[u8]) -> Vec<Self> {
        let card = |words: &[[u8; 4]]| {
            let word = |index: usize| u32::from_le_bytes(words[index]);
            Self { label: word(0), context: word(1), board: word(2), color: word(3), key: word(4) as i32 }
        };
        bytes.as_chunks().0.chunks_exact(Self::BYTES / 4).map(card).collect()
    }
}

pub(super) fn group_of(mpi: &Mpi, cards: &[Card]) -> Group {
    cards.iter().map(|card| card.peer(mpi)).collect()
}

impl Seat {
    pub(super) fn take(mpi: &'static Mpi) -> Result<Self> {
        let limit = ContextId::LIMIT;
        let context = mpi.engine().open_context();
        let context =
            context.ok_or_else(|| error!(NO_MEM, "{limit} communicators exist, which is the limit; free some"))?;
        Ok(Self { mpi, context, board: mpi.boards.acquire(), is_board_read: false })
    }

    pub(super) fn card(&self, color: u32, key: i32) -> Card {
        Card {
            label: self.mpi.label,
            context: self.context.0,
            board: self.board.map_or(NOTHING, |board| board.0),
            color,
            key,
        }
    }

    fn unconnected(self, group: Group, remote_group: Option<Group>, topology: Option<Rc<Topology>>) -> Rc<Comm> {
        let rank =
            group.peers().iter().position(|peer| *peer == self.mpi.me).expect("a seat's rank is a member") as u32;
        let (routes, collectives, partitioned, service, is_tied) = Default::default();
        Rc::new(Comm {
            working_space: Default::default(),
            mpi: self.mpi,
            rank,
            seat: self,
            group,
            remote_group,
            topology,
            routes,
            collectives,
            partitioned,
            service,
            is_tied,
        })
    }

    pub(super) fn connected(self, local: &[Card], remote: Option<&[Card]>, topology: Option<Topology>) -> Rc<Comm> {
        let mpi = self.mpi;
        let comm =
            self.unconnected(group_of(mpi, local), remote.map(|cards| group_of(mpi, cards)), topology.map(Rc::new));
        comm.connect(local, remote);
        comm
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.mpi.senders.forget(self.context);
        self.mpi.engine().close_context(self.context);
        self.board.inspect(|board| self.mpi.boards.retire(*board, self.is_board_read));
    }
}

/// Everyone's card: those of the local group, and those of the remote one if there is one.
async fn exchange(call: Call, mine: Card) -> Result<(Vec<Card>, Option<Vec<Card>>)> {
    let mine = Card::encode(&[mine]);
    let local = Card::decode(&call.local().gather_records(&mine).await?);
    let remote = if call.is_inter() { Some(Card::decode(&call.gather_records(&mine).await?)) } else { None };
    Ok((local, remote))
}

impl Comm {
    /// The communicators of all ranks and of this one alone, and a second of all ranks for the library's own use. They
    /// must be the first that a rank makes: their seats are then the same everywhere, and nobody has to be told.
    pub fn predefined(mpi: &'static Mpi) -> Result<[Rc<Self>; 3]> {
        let [world, alone, backstage] = [Seat::take(mpi)?, Seat::take(mpi)?, Seat::take(mpi)?];
        let of = |seat: Seat, ranks: std::ops::Range<u32>| {
            let cards: Vec<Card> =
                ranks.map(|rank| Card { label: mpi.peers.label(Peer(rank)), ..seat.card(0, 0) }).collect();
            seat.connected(&cards, None, None)
        };
        Ok([of(world, 0..mpi.size), of(alone, mpi.me.0..mpi.me.0 + 1), of(backstage, 0..mpi.size)])
    }

    /// One record, all of a length, from each member of the local group.
    pub(super) fn gather_local_records(&self, mine: &[u8]) -> Result<Vec<u8>> {
        match self.routes()?.team.as_ref().filter(|_| mine.len() <= BOARD_CAPACITY) {
            Some(team) => team.gather_records(mine),
            None => self.mpi.block_on(Call::next(self)?.local().gather_records(mine)),
        }
    }

    fn connect(&self, local: &[Card], remote: Option<&[Card]>) {
        let routes = |cards: &[Card]| {
            cards
                .iter()
                .map(|card| Destination { peer: card.peer(self.mpi), context: ContextId(card.context) })
                .collect::<Rc<[_]>>()
        };
        let has_team = remote.is_none()
            && local.len() > 1
            && local.iter().all(|card| card.board != NOTHING && self.mpi.is_local(card.peer(self.mpi)));
        let members = local.iter().map(|card| (card.peer(self.mpi), BoardId(card.board)));
        let (team, local) = (has_team.then(|| Team::new(self.mpi, self.rank, members)), routes(local));
        let sites = Sites::of(self.mpi, &local, self.rank);
        let targets = remote.map_or(local.clone(), routes);
        let is_one_job = local.iter().chain(&*targets).all(|member| self.mpi.peers.is_own(member.peer));
        self.mpi.senders.note(self.context(), targets.clone());
        self.routes.get_or_init(|| Routes { targets, local, team, sites, is_one_job });
        self.service.get().inspect(|_| self.tell_service());
    }

    fn exchange(&self, mine: Card) -> Result<(Vec<Card>, Option<Vec<Card>>)> {
        match &self.routes()?.team {
            Some(team) => Ok((Card::decode(&team.gather_records(&Card::encode(&[mine]))?), None)),
            None => self.mpi.block_on(exchange(Call::next(self)?, mine)),
        }
    }

    fn unconnected_copy(&self) -> Result<Rc<Self>> {
        Ok(Seat::take(self.mpi)?.unconnected(self.group.clone(), self.remote_group.clone(), self.topology.clone()))
    }

    pub fn duplicate(&self) -> Result<Rc<Self>> {
        let copy = self.unconnected_copy()?;
        let (local, remote) = self.exchange(copy.seat.card(0, 0))?;
        copy.connect(&local, remote.as_deref());
        Ok(copy)
    }

    /// The duplicate can be used once the task has ended.
    pub fn start_duplicate(self: &Rc<Self>) -> Result<(Rc<Self>, Task)> {
        let (copy, call, original) = (self.unconnected_copy()?, Call::next(self)?, self.clone());
        let connecting = copy.clone();
        let task = self.mpi.spawn(async move {
            let (local, remote) = exchange(call, connecting.seat.card(0, 0)).await?;
            connecting.connect(&local, remote.as_deref());
            drop(original);
            Ok(())
        });
        Ok((copy, task))
    }

    /// Ranks of one color form a communicator, ordered by key. A rank with no color gets none.
    pub fn split(&self, color: Option<u32>, key: i32, topology: Option<Topology>) -> Result<Option<Rc<Self>>> {
        let seat = Seat::take(self.mpi)?;
        let (mut local, mut remote) = self.exchange(seat.card(color.unwrap_or(NOTHING), key))?;
        for cards in std::iter::once(&mut local).chain(&mut remote) {
            cards.retain(|card| Some(card.color) == color);
            cards.sort_by_key(|card| card.key);
        }
        let exists = color.is_some() && remote.as_ref().is_none_or(|cards| !cards.is_empty());
        Ok(exists.then(|| seat.connected(&local, remote.as_deref(), topology)))
    }

    /// A color for [`Comm::split`] that the ranks of this group which share memory have in common.
    pub fn host_color(&self) -> u32 {
        let peers = self.group.peers().iter().chain(self.remote_group.iter().flat_map(Group::peers));
        peers
            .filter(|peer| self.mpi.is_local(**peer))
            .map(|peer| self.mpi.peers.label(*peer))
            .min()
            .unwrap_or(self.mpi.label)
    }

    fn check_subgroup(&self, group: &Group) -> Result<()> {
        require!(
            group.difference(&self.group).size() == 0,
            GROUP,
            "the group has a member that the communicator lacks"
        );
        Ok(())
    }

    /// Called by all of this communicator.
    pub fn create(&self, group: &Group) -> Result<Option<Rc<Self>>> {
        self.check_subgroup(group)?;
        let rank = group.rank_of(self.mpi.me);
        let color = rank.map(|_| if self.remote_group.is_some() { 0 } else { self.mpi.peers.label(group.peers()[0]) });
        self.split(color, rank.unwrap_or(0) as i32, None)
    }

    /// Called by the group's members alone.
    pub fn create_group(&self, group: &Group, tag: u32) -> Result<Option<Rc<Self>>> {
        self.check_subgroup(group)?;
        let Some(rank) = group.rank_of(self.mpi.me) else { return Ok(None) };
        let (seat, routes) = (Seat::take(self.mpi)?, &self.routes()?.local);
        let members =
            group.peers().iter().filter_map(|peer| Some(routes[self.group.rank_of(*peer)? as usize])).collect();
        let (cards, _) = self.mpi.block_on(exchange(Call::among(self, members, rank, tag), seat.card(0, 0)))?;
        Ok(Some(seat.connected(&cards, None, None)))
    }

    /// One communicator of both groups of this one. The group that says `high` comes second.
    pub fn merge(&self, high: bool) -> Result<Rc<Self>> {
        let seat = Seat::take(self.mpi)?;
        let (local, remote) = self.exchange(seat.card(0, high.into()))?;
        let mut groups = [local, remote.ok_or_else(|| error!(COMM, "the communicator is not an intercommunicator"))?];
        groups.sort_by_key(|cards| (cards[0].key, cards[0].label));
        Ok(seat.connected(&groups.concat(), None, None))
    }
}
