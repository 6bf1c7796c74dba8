//! Puts a rank's rails together.

use crate::rails::Network;
use crate::{Error, Lock, Peer, Result, error, require};
use std::os::fd::{AsFd, BorrowedFd};
use std::{io, sync::Arc};
use tresse_braid::{Braid, Options, Report, strategy, strategy::Strategy};
use tresse_config::Settings;
use tresse_rail::shm::{self, SharedMemory};
use tresse_tcp::{Directory, Post, Reach, Role, Tcp, Watch};

/// Gives the launcher a record, and returns those of all ranks.
pub type AllGather<'a> = &'a dyn Fn(&[u8]) -> io::Result<Vec<Vec<u8>>>;

pub struct Start<'a> {
    pub rank: u32,
    pub size: u32,
    /// A random number that all ranks of the job have.
    pub job: u32,
    /// The ranks of this host in ascending order, the memory that they share, and how many cores they have.
    pub locals: &'a [u32],
    pub segment: BorrowedFd<'a>,
    pub cores: u32,
    pub all_gather: AllGather<'a>,
    pub settings: Settings,
    pub lock: &'static Lock,
    /// Ends the job, for a fault that belongs to no one call.
    pub fail: fn(Error) -> !,
    pub on_stall: crate::OnStall,
    /// They come after the built-in ones. If there are any, the first is the job's.
    pub own_strategies: Vec<Box<dyn Strategy>>,
}

/// What a rank has if it uses the network.
pub(crate) struct Connected {
    pub network: Box<Network>,
    pub watch: Watch,
    pub directory: Arc<Directory>,
    pub card: Vec<u8>,
}

impl Start<'_> {
    /// Whether neighbours may touch the program's own memory.
    pub(crate) fn allows_single_copy(&self) -> bool {
        // Valgrind does not see what another process writes here, and would call it uninitialized.
        let is_checked = std::env::var("LD_PRELOAD").is_ok_and(|libraries| libraries.contains("vgpreload_memcheck"));
        self.settings.single_copy && !is_checked
    }

    pub(crate) fn open_shared_memory(&self) -> Result<SharedMemory> {
        let (single_copy, huge_pages) = (self.allows_single_copy(), self.settings.huge_pages);
        let options = shm::Options { single_copy, huge_pages, is_crowded: self.locals.len() > self.cores as usize };
        let (me, count) = (Peer(self.rank), self.locals.len());
        let opened = if self.settings.rails.shared_memory {
            SharedMemory::open(self.segment, me, &self.locals.iter().copied().map(Peer).collect::<Vec<_>>(), options)
        } else {
            // What a rank sends to itself needs no network.
            let own = rustix::fs::memfd_create("tresse-segment", rustix::fs::MemfdFlags::CLOEXEC);
            own.map_err(Into::into).and_then(|own| SharedMemory::open(own.as_fd(), me, &[me], options))
        };
        opened.map_err(|cause| {
            error!(NO_MEM, "cannot map shared memory for {count} ranks: {cause}; is `ulimit -v` or `ulimit -f` low?")
        })
    }

    pub(crate) fn connect(&self) -> Result<Option<Connected>> {
        let Self { settings, size, .. } = self;
        strategy::named(&settings.strategy).map_err(|cause| error!(ARG, "TRESSE_STRATEGY: {cause}"))?;
        let spans_hosts = self.locals.len() < *size as usize;
        if !spans_hosts && (settings.rails.shared_memory || *size == 1) {
            return Ok(None);
        }
        require!(settings.rails.has_network(), ARG, "the job has several hosts, but TRESSE_RAILS names no network");
        let seat = self.locals.binary_search(&self.rank).unwrap_or(0);
        let has_neighbors = settings.rails.shared_memory && self.locals.len() > 1;
        Connected::open(
            settings,
            Peer(self.rank),
            Some((*size, seat, self.all_gather)),
            spans_hosts,
            has_neighbors,
            self.fail,
        )
        .map(Some)
    }
}

impl Connected {
    /// `job` is its size, this rank's seat on its host, and the launcher. Without one, it knows no peer until those of another job are introduced.
    pub fn open(
        settings: &Settings,
        me: Peer,
        job: Option<(u32, usize, AllGather)>,
        spans_hosts: bool,
        has_neighbors: bool,
        fail: fn(Error) -> !,
    ) -> Result<Self> {
        let open = || -> io::Result<_> {
            let reach = if spans_hosts { Reach::Hosts } else { Reach::OwnHost };
            let post = Post::open_in_seat(settings, Role::Rank, reach, job.map_or(0, |(_, seat, _)| seat))?;
            let (card, ranks) = (post.card(), job.map_or(0, |(size, ..)| size as usize));
            let cards = job.map_or(Ok(vec![card.clone()]), |(.., all_gather)| all_gather(&card))?;
            let directory = Arc::new(Directory::new(&cards)?);
            let tcp = Tcp::new(post, directory.clone(), ranks)?;
            Ok((tcp.watch()?, tcp, directory, card))
        };
        let (watch, tcp, directory, card) =
            open().map_err(|cause| error!(OTHER, "cannot set up the network: {cause}"))?;
        let report = move |report| match report {
            Report::Note(note) => _ = io::Write::write_all(&mut io::stderr(), format!("tresse: {note}\n").as_bytes()),
            Report::Fatal(message) => fail(error!(OTHER, "{message}")),
        };
        let options = Options {
            strategies: strategy::built_in(),
            default_strategy: strategy::named(&settings.strategy).unwrap_or(0),
            timeout: settings.network_timeout.as_secs_f64(),
            is_attended: settings.background_progress,
            report: Box::new(report),
        };
        Ok(Self { network: Network::new(Braid::new(tcp, me, options), has_neighbors), watch, directory, card })
    }
}
