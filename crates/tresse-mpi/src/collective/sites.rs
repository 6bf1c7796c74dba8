//! Collectives that know the hosts. The members of a communicator are divided into *sites*: clusters, and within them
//! hosts. One member speaks for each site, so that data crosses each slow link once.

use super::reduction::{packed, room_for};
use super::{Call, Pieces, Reduction, Root, sliced::even_slice};
use crate::{Mpi, Result};
use rustc_hash::FxHashMap;
use std::rc::Rc;
use tresse_engine::Destination;
use tresse_layout::Buffer;

pub(crate) struct Sites {
    /// The ranks of each site, ascending, and the sites in the order of their first ranks.
    members: Vec<Vec<u32>>,
    mine: usize,
    /// This rank's own site: its members, this rank's place among them, and how they divide further.
    inner: Rc<[Destination]>,
    inner_rank: u32,
    inner_sites: Option<Rc<Sites>>,
    /// The first member of each site.
    leaders: Rc<[Destination]>,
    /// Each site is a run of ranks, so that combining site by site keeps their order.
    is_in_order: bool,
    /// The sites are hosts, each with as many members.
    is_even: bool,
}

impl Sites {
    /// `None` if the targets are all together, or all apart.
    pub fn of(mpi: &Mpi, targets: &[Destination], rank: u32) -> Option<Rc<Self>> {
        (0..2).find_map(|level| {
            let (mut members, mut numbers) = (Vec::<Vec<u32>>::new(), FxHashMap::default());
            for (target, rank) in targets.iter().zip(0..) {
                let site = *numbers.entry(mpi.place_of(target.peer)?[level]).or_insert(members.len());
                members.resize(members.len().max(site + 1), Vec::new());
                members[site].push(rank);
            }
            if members.len() == 1 || members.len() == targets.len() {
                return None;
            }
            let (mine, inner_rank) = locate(&members, rank);
            let inner: Rc<[_]> = members[mine].iter().map(|rank| targets[*rank as usize]).collect();
            Some(Rc::new(Self {
                inner_sites: Self::of(mpi, &inner, inner_rank),
                leaders: members.iter().map(|site| targets[site[0] as usize]).collect(),
                is_in_order: members.iter().flatten().is_sorted(),
                is_even: level == 1 && members.iter().all(|site| site.len() == inner.len()),
                members,
                mine,
                inner,
                inner_rank,
            }))
        })
    }
}

/// A rank's site, and its place there.
fn locate(members: &[Vec<u32>], rank: u32) -> (usize, u32) {
    let place = |(site, ranks): (usize, &Vec<u32>)| Some((site, ranks.binary_search(&rank).ok()? as u32));
    members.iter().enumerate().find_map(place).expect("every rank has a site")
}

/// One collective as two: within this rank's site, and between the ranks that speak for the sites.
pub(super) struct Levels<'a> {
    whole: &'a Call,
    sites: &'a Sites,
    within: Call,
    /// `None` unless this rank speaks for its site.
    between: Option<Call>,
    /// The rank of `within` that does.
    speaker: u32,
    root_site: u32,
}

impl Call {
    /// The root speaks for its site, and the first member for each other.
    #[inline]
    pub(super) fn levels(&self, root: u32) -> Option<Box<Levels<'_>>> {
        self.sites.as_deref().map(|sites| self.divide(sites, root))
    }

    fn divide<'a>(&'a self, sites: &'a Sites, root: u32) -> Box<Levels<'a>> {
        let (root_site, root_place) = locate(&sites.members, root);
        let speaker = if root_site == sites.mine { root_place } else { 0 };
        let between = (sites.inner_rank == speaker).then(|| {
            let speak =
                |(site, leader): (usize, &Destination)| if site == root_site { self.target(root) } else { *leader };
            let speakers = if root_place == 0 {
                sites.leaders.clone()
            } else {
                sites.leaders.iter().enumerate().map(speak).collect()
            };
            self.part(speakers, sites.mine as u32, None)
        });
        let within = self.part(sites.inner.clone(), sites.inner_rank, sites.inner_sites.clone());
        Box::new(Levels { whole: self, sites, within, between, speaker, root_site: root_site as u32 })
    }

    /// As `levels`, if the operands may be combined site by site.
    pub(super) fn levels_for(&self, reduction: &Reduction, root: u32) -> Option<Box<Levels<'_>>> {
        self.levels(root).filter(|levels| levels.sites.is_in_order || reduction.commutes())
    }

    /// As `levels`, if pieces of `each` bytes are so short that fewer messages between sites are worth two more copies.
    pub(super) fn levels_for_pieces(&self, each: usize) -> Option<Box<Levels<'_>>> {
        const LONGEST_PIECE: usize = 4 << 10;
        const MOST_AT_A_SPEAKER: usize = 4 << 20;
        let largest_site = self.sites.as_ref()?.members.iter().map(Vec::len).max()?;
        (each <= LONGEST_PIECE && largest_site * self.size() as usize * each <= MOST_AT_A_SPEAKER)
            .then(|| self.levels(0))?
    }

    pub(super) fn levels_in_order(&self) -> Option<Box<Levels<'_>>> {
        self.levels(0).filter(|levels| levels.sites.is_in_order)
    }
}

impl Drop for Levels<'_> {
    fn drop(&mut self) {
        self.between.iter().chain([&self.within]).for_each(|part| self.whole.note(part.verdict()));
    }
}

impl Levels<'_> {
    pub async fn barrier(self) -> Result<()> {
        self.within.gather_signals().await?;
        if let Some(between) = &self.between {
            between.barrier().await?;
        }
        self.within.broadcast(&Buffer::EMPTY, 0).await
    }

    pub async fn broadcast(self, data: &Buffer) -> Result<()> {
        if let Some(between) = &self.between {
            between.broadcast(data, self.root_site).await?;
        }
        self.within.broadcast(data, self.speaker).await
    }

    /// The site's total, at its speaker.
    async fn site_total(&self, send: &Buffer, reduction: &Reduction) -> Result<Buffer> {
        if self.within.size() == 1 {
            return packed(send);
        }
        let total = Buffer::scratch(if self.between.is_some() { send.len() } else { 0 })?;
        self.within.reduce(send, &total, reduction, self.speaker).await.map(|()| total)
    }

    pub async fn reduce(self, send: &Buffer, receive: &Buffer, reduction: &Reduction) -> Result<()> {
        let total = self.site_total(send, reduction).await?;
        match &self.between {
            Some(between) => between.reduce(&total, receive, reduction, self.root_site).await,
            None => Ok(()),
        }
    }

    pub async fn all_reduce(self, send: &Buffer, receive: &Buffer, reduction: &Reduction) -> Result<()> {
        let total = self.site_total(send, reduction).await?;
        if let Some(between) = &self.between {
            between.all_reduce(&total, receive, reduction).await?;
        }
        self.within.broadcast(receive, 0).await
    }

    /// The pieces are laid out site by site, so that each site's are one run.
    fn by_site(&self, len_of: impl Fn(u32) -> usize) -> Result<(Buffer, Vec<Buffer>, Vec<Vec<Buffer>>)> {
        let whole = Buffer::scratch(self.sites.members.iter().flatten().map(|rank| len_of(*rank)).sum())?;
        let (mut runs, mut pieces, mut end) = (Vec::new(), Vec::new(), 0);
        for ranks in &self.sites.members {
            let start = end;
            let mut next = |rank: &u32| {
                end += len_of(*rank);
                whole.slice(end - len_of(*rank), len_of(*rank))
            };
            pieces.push(ranks.iter().map(&mut next).collect());
            runs.push(whole.slice(start, end - start));
        }
        Ok((whole, runs, pieces))
    }

    fn ranks_with<'b>(&self, pieces: &'b [Vec<Buffer>]) -> impl Iterator<Item = (u32, &'b Buffer)> {
        self.sites.members.iter().flatten().copied().zip(pieces.iter().flatten())
    }

    pub async fn all_gather(self, mine: &Buffer, receive: &Pieces<'_>) -> Result<()> {
        let (whole, runs, pieces) = self.by_site(|rank| receive.get(rank as usize).len())?;
        let ours = self.between.as_ref().map(|_| Pieces::Listed(pieces[self.sites.mine].clone()));
        self.within.gather(Some(mine), ours.as_ref(), Root::Rank(0)).await?;
        if let Some(between) = &self.between {
            between.all_gather(None, &Pieces::Listed(runs)).await?;
        }
        self.within.broadcast(&whole, 0).await?;
        self.ranks_with(&pieces).for_each(|(rank, piece)| receive.get(rank as usize).copy_from(piece));
        Ok(())
    }

    /// Both buffers have a piece of `each` bytes for every rank. Speakers trade all that their two sites have for each other.
    pub async fn all_to_all(self, send: &Buffer, receive: &Buffer, each: usize) -> Result<()> {
        let Some(between) = &self.between else {
            self.within.gather(Some(send), None, Root::Rank(0)).await?;
            return self.within.scatter(None, Some(receive), Root::Rank(0)).await;
        };
        let (neighbors, row) = (self.within.size() as usize, receive.len());
        let table = Buffer::scratch(neighbors * row)?;
        let rows = Pieces::Regular { whole: table.clone(), each: row };
        let cell = |neighbor: usize, rank: u32| table.slice(neighbor * row + rank as usize * each, each);
        self.within.gather(Some(send), Some(&rows), Root::Rank(0)).await?;

        // A run has the pieces for one site, or from it, by receiver and then by sender.
        let ((_, outgoing, by_receiver), (_, incoming, _)) =
            (self.by_site(|_| neighbors * each)?, self.by_site(|_| neighbors * each)?);
        for (receiver, pieces) in self.ranks_with(&by_receiver) {
            (0..neighbors).for_each(|sender| pieces.slice(sender * each, each).copy_from(&cell(sender, receiver)));
        }
        between.exchange_with_all(&Pieces::Listed(outgoing), &Pieces::Listed(incoming.clone())).await?;
        for (run, senders) in incoming.iter().zip(&self.sites.members) {
            let cells = (0..neighbors).flat_map(|receiver| senders.iter().map(move |sender| cell(receiver, *sender)));
            cells.enumerate().for_each(|(index, cell)| cell.copy_from(&run.slice(index * each, each)));
        }
        self.within.scatter(Some(&rows), Some(receive), Root::Rank(0)).await
    }

    /// `slice` gives a rank's part of a buffer that is as long as `send`.
    pub async fn reduce_scatter(
        self,
        send: &Buffer,
        receive: &Buffer,
        reduction: &Reduction,
        slice: &dyn Fn(&Buffer, u32) -> Buffer,
    ) -> Result<()> {
        let (total, mut ours) = (self.site_total(send, reduction).await?, None);
        if let Some(between) = &self.between {
            let (whole, runs, mut pieces) = self.by_site(|rank| slice(&total, rank).len())?;
            self.ranks_with(&pieces).for_each(|(rank, piece)| piece.copy_from(&slice(&total, rank)));
            let lens: Vec<usize> = runs.iter().map(Buffer::len).collect();
            between.reduce_scatter(&whole, &runs[self.sites.mine], &lens, reduction).await?;
            ours = Some(Pieces::Listed(pieces.swap_remove(self.sites.mine)));
        }
        self.within.scatter(ours.as_ref(), Some(receive), Root::Rank(0)).await
    }

    /// Whether the sites are hosts with as many members each. The ranks with the same place on their hosts are a *column*.
    pub fn has_columns(&self) -> bool {
        self.sites.is_even
    }

    pub fn site_size(&self) -> usize {
        self.sites.inner.len()
    }

    fn column(&self) -> Call {
        let Sites { members, mine, inner_rank, .. } = self.sites;
        let targets = members.iter().map(|site| self.whole.target(site[*inner_rank as usize])).collect();
        self.whole.part(targets, *mine as u32, None)
    }

    /// For long pieces, with no speaker: each rank reduces what its host has for the members of its column.
    pub async fn reduce_scatter_by_columns(
        self,
        send: &Buffer,
        receive: &Buffer,
        reduction: &Reduction,
        slice: &dyn Fn(&Buffer, u32) -> Buffer,
    ) -> Result<()> {
        let (send, members) = (packed(send)?, &self.sites.members);
        let lens: Vec<usize> = members.iter().map(|site| slice(&send, site[self.within.rank as usize]).len()).collect();
        let (totals, mut start) = (Buffer::scratch(lens.iter().sum())?, 0);
        for (site, len) in members.iter().zip(&lens) {
            let piece = |place: u32| slice(&send, site[place as usize]);
            self.within.deal_in_rounds(piece, &totals.slice(start, *len), false, reduction).await?;
            start += len;
        }
        let column = self.column();
        column.reduce_scatter(&totals, receive, &lens, reduction).await?;
        self.whole.note(column.verdict());
        Ok(())
    }

    /// For long data, with no speaker: each column reduces a slice of it, and its members pass that on within their hosts.
    pub async fn all_reduce_by_columns(self, send: &Buffer, receive: &Buffer, reduction: &Reduction) -> Result<()> {
        let (send, result, unit) = (packed(send)?, room_for(receive)?, reduction.unit());
        let slice = |of: &Buffer, place: u32| even_slice(of, unit, place, self.within.size());
        let (mine, column) = (slice(&result, self.within.rank), self.column());
        let is_in_place = send.address() == result.address();
        self.within.deal_in_rounds(|place| slice(&send, place), &mine, is_in_place, reduction).await?;
        column.all_reduce(&mine, &mine, reduction).await?;
        self.whole.note(column.verdict());
        let slices = (0..self.within.size()).map(|place| slice(&result, place)).collect();
        self.within.all_gather(None, &Pieces::Listed(slices)).await?;
        receive.copy_from(&result);
        Ok(())
    }

    pub async fn scan(self, send: &Buffer, receive: &Buffer, reduction: &Reduction, inclusive: bool) -> Result<()> {
        let (total, earlier) = (self.site_total(send, reduction).await?, Buffer::scratch(send.len())?);
        if let Some(between) = &self.between {
            between.scan(&total, &earlier, reduction, false).await?;
        }
        if self.sites.mine == 0 {
            return self.within.scan(send, receive, reduction, inclusive).await;
        }
        let result = room_for(receive)?;
        self.within.scan(send, &result, reduction, inclusive).await?;
        self.within.broadcast(&earlier, 0).await?;
        if inclusive || self.between.is_none() {
            reduction.combine(&earlier, &earlier, &result)?;
        }
        receive.copy_from(&earlier);
        Ok(())
    }
}
