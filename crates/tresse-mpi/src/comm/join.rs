//! Communicators of groups that have none in common yet, in one job or in two.

use super::Comm;
use super::create::{Card, Seat, group_of};
use crate::collective::Call;
use crate::{Class, Error, Group, Result, Selector, error, require};
use serde::{Serialize, de::DeserializeOwned};
use std::rc::Rc;
use tresse_layout::Buffer;

/// How a process is reached over the network: its label, its job, and its card.
type Introduction = (u32, u32, Vec<u8>);
/// What a leader has for its group, or the class and words of its failure.
type Letter<T> = std::result::Result<T, (i32, String)>;

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("it is plain data")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|_| error!(OTHER, "the ranks have not all made the same call, or run different releases of Tresse"))
}

fn to_letter<T>(result: Result<T>) -> Letter<T> {
    result.map_err(|error| (error.class().0, error.to_string()))
}

fn from_letter<T>(letter: Letter<T>) -> Result<T> {
    letter.map_err(|(class, message)| Error::lazily(Class(class), || message))
}

impl Comm {
    /// Every member's value, from the local group.
    pub fn share<T: Serialize + DeserializeOwned>(&self, mine: &T) -> Result<Vec<T>> {
        /// A value that is no longer than this comes with its length.
        const SHORT: usize = 48;
        let (mine, gather) = (encode(mine), |record: &[u8]| self.gather_local_records(record));
        let padded = |len: usize| mine.iter().copied().chain(std::iter::repeat(0)).take(len);
        let heads = gather(&(mine.len() as u64).to_le_bytes().into_iter().chain(padded(SHORT)).collect::<Vec<u8>>())?;
        let heads = heads.chunks(8 + SHORT).filter_map(<[u8]>::split_first_chunk::<8>);
        match heads.clone().map(|(len, _)| u64::from_le_bytes(*len) as usize).max().unwrap_or(0) {
            ..=SHORT => heads.map(|(_, value)| decode(value)).collect(),
            longest => gather(&padded(longest).collect::<Vec<u8>>())?.chunks(longest).map(decode).collect(),
        }
    }

    /// This rank's own result if all have succeeded, and otherwise an error for each.
    pub fn agree<T>(&self, mine: Result<T>) -> Result<T> {
        let all = self.share(&to_letter(mine.as_ref().map(drop).map_err(Error::clone)))?;
        mine.and_then(|mine| all.into_iter().try_for_each(from_letter).map(|()| mine))
    }

    /// The leader's result, for all of the local group.
    pub fn announce<T: Serialize + DeserializeOwned>(&self, leader: u32, result: Option<Result<T>>) -> Result<T> {
        let (mine, call) =
            (result.map(|result| encode(&to_letter(result))).unwrap_or_default(), Call::next(self)?.local());
        let (len, mut bytes) = (Buffer::from_bytes(&mine.len().to_le_bytes())?, [0; 8]);
        self.mpi.block_on(call.broadcast(&len, leader))?;
        len.read(0, &mut bytes);
        let letter =
            if self.rank == leader { Buffer::from_bytes(&mine) } else { Buffer::scratch(usize::from_le_bytes(bytes)) }?;
        self.mpi.block_on(call.broadcast(&letter, leader))?;
        from_letter(decode(&letter.to_vec())?)
    }

    /// Gives the other group `mine` from each member of this one, and returns what that gives.
    fn trade<T>(&self, leader: u32, mine: &T, swap: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> Result<(Vec<T>, Vec<T>)>
    where
        T: Serialize + DeserializeOwned,
    {
        let ours = self.share(mine)?;
        let theirs = self.announce(leader, (self.rank == leader).then(|| decode(&swap(&encode(&ours))?)))?;
        Ok((ours, theirs))
    }

    fn introduction(&self) -> Result<Introduction> {
        Ok((self.mpi.label, self.mpi.peers.job(), self.agree(self.mpi.network_card())?))
    }

    fn introduce(&self, introductions: impl IntoIterator<Item = Introduction>) -> Result<()> {
        let introduce = |(label, job, card): Introduction| self.mpi.introduce(label, job, &card);
        self.agree(introductions.into_iter().try_for_each(introduce))
    }

    fn connect_groups(&self, seat: Seat, local: &[Card], remote: &[Card]) -> Result<Rc<Self>> {
        let shared = self.group.intersection(&group_of(self.mpi, remote)).size();
        require!(shared == 0, COMM, "the two groups share {shared} processes, but must be disjoint");
        Ok(seat.connected(local, Some(remote), None))
    }

    /// Joins this group to one of another job. The leader's `swap` trades letters with the other leader.
    pub fn join_job(&self, leader: u32, swap: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> Result<Rc<Self>> {
        let seat = Seat::take(self.mpi)?;
        let (ours, theirs) = self.trade(leader, &(seat.card(0, 0), self.introduction()?), swap)?;
        let ((local, _), (remote, introductions)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) =
            (ours.into_iter().unzip(), theirs.into_iter().unzip());
        self.introduce(introductions)?;
        self.connect_groups(seat, &local, &remote)
    }

    /// Joins this group to another. Only the leader has a `bridge`: a communicator and the other leader's rank in it.
    pub fn create_inter(&self, leader: u32, bridge: Option<(&Self, u32)>, tag: u32) -> Result<Rc<Self>> {
        let swap = |mine: &[u8]| {
            let (bridge, other) = bridge.ok_or_else(|| error!(COMM, "the leader has no way to the other group"))?;
            let send = bridge.start_send(other, tag, &Buffer::from_bytes(mine)?, false)?;
            let selector = Selector { source: other, tag };
            let arrival = self.mpi.wait_for_message(bridge.context(), selector, || bridge.claim(selector));
            let theirs = Buffer::scratch(arrival.size())?;
            self.mpi.complete(bridge.receive_claimed(arrival, theirs.clone())?);
            send.map(|send| self.mpi.complete(send));
            Ok(theirs.to_vec())
        };
        let seat = Seat::take(self.mpi)?;
        let (local, remote) = self.trade(leader, &seat.card(0, 0), swap)?;
        // If there are two jobs here, every member sees one that is not its own.
        if local.iter().chain(&remote).any(|card| !self.mpi.peers.is_own_label(card.label)) {
            self.introduce(self.trade(leader, &self.introduction()?, swap)?.1)?;
        }
        self.connect_groups(seat, &local, &remote)
    }

    /// On the communicator that a rank keeps for this: a new one of `group`, whose members all give the same `name`.
    pub fn create_named(&self, group: &Group, name: &[u8]) -> Result<Option<Rc<Self>>> {
        require!(
            group.peers().iter().all(|peer| self.mpi.peers.is_own(*peer)),
            GROUP,
            "the group has a member of another job"
        );
        self.create_group(group, tag_of(name))
    }

    pub fn create_named_inter(
        &self,
        [local, remote]: [&Group; 2],
        [leader, other]: [u32; 2],
        name: &[u8],
    ) -> Result<Option<Rc<Self>>> {
        let Some(own) = self.create_named(local, name)? else { return Ok(None) };
        let other = remote.peers().get(other as usize).and_then(|peer| self.group.rank_of(*peer));
        own.create_inter(leader, other.map(|other| (self, other)), tag_of(name)).map(Some)
    }
}

fn tag_of(name: &[u8]) -> u32 {
    u32::from_le_bytes(blake3::hash(name).as_bytes().as_chunks().0[0]) >> 1
}
