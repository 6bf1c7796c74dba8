//! The files of a directory, as one series of events.

use crate::{Catalogue, Event, rank::Rank};
use anyhow::{Context, Result, anyhow, ensure};
use std::cmp::Reverse;
use std::collections::{BinaryHeap, binary_heap::PeekMut};
use std::path::{Path, PathBuf};
use tresse_trace::{Identity, ReadError, Reader};

/// Progress is told after this many events.
const STRIDE: u64 = 1 << 16;

pub struct Trace {
    directory: PathBuf,
    ranks: Vec<Rank>,
    catalogue: Catalogue,
    /// Leaves packets out, which puts the calls of a rank with one thread strictly in order.
    pub is_calls_only: bool,
}

fn fault(directory: &Path, rank: u32, cause: &ReadError) -> anyhow::Error {
    anyhow!("{} {cause}", directory.join(tresse_trace::file_name(rank)).display())
}

impl Trace {
    pub fn open(directory: &Path) -> Result<Self> {
        let shown = directory.display();
        ensure!(!directory.is_file(), "{shown} is a file; give the directory that `tresse run --trace` was given");
        let numbers = tresse_trace::ranks_in(directory).with_context(|| format!("cannot read the trace {shown}"))?;
        ensure!(
            !numbers.is_empty(),
            "{shown} holds no trace; `tresse run --trace {shown}` makes one, if the program calls MPI_Init"
        );
        let (mut catalogue, mut ranks, mut origin, mut job) = (Catalogue::default(), Vec::new(), u64::MAX, None);
        for &rank in &numbers {
            let name = tresse_trace::file_name(rank);
            let reader = Reader::open(&directory.join(&name)).map_err(|cause| fault(directory, rank, &cause))?;
            let first = *job.get_or_insert(reader.identity);
            ensure!(
                reader.identity == Identity { rank, ..first },
                "{name} in {shown} is of another job or rank; give each job its own directory"
            );
            ensure!(
                first.size as usize <= numbers.len() * 4096,
                "{shown} has the files of only {} ranks of {}; gather the others there",
                numbers.len(),
                first.size
            );
            catalogue.size = first.size;
            catalogue.hosts.resize(first.size as usize, String::new());
            catalogue.notes.extend(
                reader.stopped_by.iter().map(|cause| format!("Rank {rank} had to stop its trace early: {cause}.")),
            );
            let (rank, began) = Rank::begin(reader, &mut catalogue).map_err(|cause| fault(directory, rank, &cause))?;
            ranks.push(rank);
            origin = origin.min(began);
        }
        ranks.iter_mut().for_each(|rank| rank.origin = origin);
        catalogue.notes.truncate(3);
        let missing = catalogue.size as usize - ranks.len();
        let cure = "If the hosts share no file system, copy all their files into one directory";
        catalogue.notes.extend(
            (missing > 0)
                .then(|| format!("The files of {missing} of the {} ranks are missing. {cure}.", catalogue.size)),
        );
        Ok(Self { directory: directory.into(), ranks, catalogue, is_calls_only: false })
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.catalogue
    }

    fn next_of(&mut self, index: usize) -> Result<Option<Event>> {
        let rank = &mut self.ranks[index];
        loop {
            match rank
                .next(&mut self.catalogue)
                .map_err(|cause| fault(&self.directory, rank.reader.identity.rank, &cause))?
            {
                Some(Event::Packet { .. }) if self.is_calls_only => {}
                event => return Ok(event),
            }
        }
    }

    /// Gives `take` every event, by the time at which it starts, and now and then `progress` the part that is done.
    pub fn read(
        mut self,
        progress: &dyn Fn(f64),
        mut take: impl FnMut(&Event, &Catalogue) -> Result<()>,
    ) -> Result<Catalogue> {
        let mut heads: Vec<Option<Event>> =
            (0..self.ranks.len()).map(|index| self.next_of(index)).collect::<Result<_>>()?;
        let times = heads.iter().enumerate().filter_map(|(index, head)| Some(Reverse((head.as_ref()?.time(), index))));
        let (mut order, mut count): (BinaryHeap<_>, u64) = (times.collect(), 0);
        let total: u64 = self.ranks.iter().map(|rank| rank.reader.len).sum();
        while let Some(mut first) = order.peek_mut() {
            let Reverse((_, index)) = *first;
            heads[index].iter().try_for_each(|event| take(event, &self.catalogue))?;
            heads[index] = self.next_of(index)?;
            match &heads[index] {
                Some(event) => *first = Reverse((event.time(), index)),
                None => _ = PeekMut::pop(first),
            }
            count += 1;
            if count.is_multiple_of(STRIDE) {
                progress(self.ranks.iter().map(|rank| rank.reader.position()).sum::<u64>() as f64 / total as f64);
            }
        }
        self.catalogue.unfinished.sort_unstable();
        Ok(self.catalogue)
    }
}
