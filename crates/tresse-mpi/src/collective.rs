//! Collective operations: what they are, and which algorithm runs each.
//!
//! On one host, a blocking one may work in place on the [`Team`]'s boards and stages, or be [`Flat`]. All others are `async`
//! functions over messages, so that one body serves the blocking, non-blocking and persistent forms. All ranks get the same
//! bits from a reduction, and an operator that does not commute is applied in rank order.

mod all_gather;
mod all_reduce;
mod all_to_all;
mod call;
mod flat;
mod inter;
mod reduction;
mod relay;
mod rooted;
mod scan;
mod sites;
mod sliced;
mod team;

pub(crate) use call::{Call, carries_labels};
pub use reduction::{Reduction, UserFunction};
pub(crate) use sites::Sites;
pub(crate) use team::Team;

use crate::{Comm, Result, Task, Topology, task};
use call::copy_what_fits;
use flat::{FEW_RANKS, Flat};
use std::{borrow::Cow, pin::pin, rc::Rc};
use tresse_layout::{Buffer, Kernel};

/// Beyond all that [`Comm::count_collective`] gives.
const UNCOUNTED_TAG: u32 = 1 << 31;

/// A buffer for each rank.
#[derive(Clone)]
pub enum Pieces<'a> {
    /// Adjacent, and all `each` bytes long.
    Regular {
        whole: Buffer,
        each: usize,
    },
    /// Within `whole`, by a blocking call's own arrays. They count in `unit`s. An empty piece may have any start.
    Counted {
        whole: Buffer,
        counts: &'a [i32],
        starts: &'a [i32],
        unit: usize,
    },
    Listed(Vec<Buffer>),
    /// The same one for all.
    Same(Buffer),
}

impl Pieces<'_> {
    #[inline(always)]
    fn get(&self, rank: usize) -> Buffer {
        match self {
            Self::Regular { whole, each } => whole.slice(rank * each, *each),
            Self::Counted { counts, .. } if counts[rank] == 0 => Buffer::EMPTY,
            Self::Counted { whole, counts, starts, unit } => {
                whole.slice(starts[rank] as usize * unit, counts[rank] as usize * unit)
            }
            Self::Listed(pieces) => pieces[rank].clone(),
            Self::Same(buffer) => buffer.clone(),
        }
    }

    #[inline(always)]
    pub fn longest(&self) -> usize {
        match self {
            Self::Regular { each, .. } => *each,
            Self::Counted { counts, unit, .. } => counts.iter().fold(0, |most, count| most.max(*count)) as usize * unit,
            Self::Listed(pieces) => pieces.iter().map(Buffer::len).max().unwrap_or(0),
            Self::Same(buffer) => buffer.len(),
        }
    }

    /// As pieces that may be of any length.
    pub fn listed(&self, count: usize) -> Pieces<'static> {
        Pieces::Listed(self.iter(count).collect())
    }

    /// The first `count` pieces.
    fn iter(&self, count: usize) -> impl Iterator<Item = Buffer> {
        (0..count).map(|rank| self.get(rank))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    Rank(u32),
    /// On an intercommunicator, this very rank.
    Here,
    /// On an intercommunicator, another rank of this group.
    Beside,
}

/// A buffer that is `None` is in place or plays no part on this rank. In a reduction, in place is `send` and
/// `receive` being the same memory.
#[derive(Clone)]
pub enum Collective<'a> {
    Barrier,
    Broadcast {
        data: Buffer,
        root: Root,
    },
    Gather {
        send: Option<Buffer>,
        receive: Option<Pieces<'a>>,
        root: Root,
    },
    Scatter {
        send: Option<Pieces<'a>>,
        receive: Option<Buffer>,
        root: Root,
    },
    AllGather {
        send: Option<Buffer>,
        receive: Pieces<'a>,
    },
    AllToAll {
        send: Option<Pieces<'a>>,
        receive: Pieces<'a>,
    },
    Neighbors {
        send: Pieces<'a>,
        receive: Pieces<'a>,
    },
    Reduce {
        send: Buffer,
        receive: Buffer,
        reduction: Reduction,
        root: Root,
    },
    AllReduce {
        send: Buffer,
        receive: Buffer,
        reduction: Reduction,
    },
    /// `lens` are the bytes that each rank gets.
    ReduceScatter {
        send: Buffer,
        receive: Buffer,
        lens: Cow<'a, [usize]>,
        reduction: Reduction,
    },
    Scan {
        send: Buffer,
        receive: Buffer,
        reduction: Reduction,
        inclusive: bool,
    },
}

impl Collective<'_> {
    /// Whether no rank has anything to give. All ranks of an intracommunicator find the same.
    #[inline(always)]
    fn is_empty(&self) -> bool {
        use Collective::*;
        match self {
            Broadcast { data, .. } => data.is_empty(),
            AllGather { receive, .. } | AllToAll { receive: receive @ Pieces::Regular { .. }, .. } => {
                receive.longest() == 0
            }
            Reduce { send, .. } | AllReduce { send, .. } | ReduceScatter { send, .. } | Scan { send, .. } => {
                send.is_empty()
            }
            _ => false,
        }
    }

    /// Whether this rank has nothing to give or get, though others may.
    #[inline(always)]
    fn leaves_out_this_rank(&self) -> bool {
        match self {
            Self::Gather { send: own, receive: all, .. } | Self::Scatter { receive: own, send: all, .. } => {
                own.as_ref().is_none_or(Buffer::is_empty) && all.as_ref().is_none_or(|all| all.longest() == 0)
            }
            Self::AllToAll { send: Some(send), receive } => send.longest() == 0 && receive.longest() == 0,
            _ => false,
        }
    }

    /// Whether some ranks only send. They can run ahead, and then gain from their messages being merged.
    fn goes_one_way(&self) -> bool {
        use Collective::*;
        matches!(self, Broadcast { .. } | Reduce { .. } | Gather { .. } | Scatter { .. } | Scan { .. })
    }

    /// For a communicator of one rank, such as a column of a grid of one row. Returns whether the work is done.
    #[inline(always)]
    fn run_alone(&self) -> bool {
        use Collective::*;
        match self {
            Barrier | Broadcast { .. } | Scan { inclusive: false, .. } => {}
            Reduce { send, receive, .. }
            | AllReduce { send, receive, .. }
            | ReduceScatter { send, receive, .. }
            | Scan { send, receive, .. } => receive.copy_from(send),
            Gather { send: Some(send), receive: Some(receive), .. } | AllGather { send: Some(send), receive } => {
                return copy_what_fits(send, &receive.get(0)).is_ok();
            }
            Scatter { send: Some(send), receive: Some(receive), .. } => {
                return copy_what_fits(&send.get(0), receive).is_ok();
            }
            AllToAll { send: Some(send), receive } => return copy_what_fits(&send.get(0), &receive.get(0)).is_ok(),
            _ => return false,
        }
        true
    }
}

/// A collective that has its place in the communicator's order, and can be started any number of times.
pub struct Plan {
    comm: Rc<Comm>,
    call: Call,
    collective: Collective<'static>,
}

impl Plan {
    pub fn start(self: &Rc<Self>) -> Task {
        let plan = self.clone();
        let calls_out = match &self.collective {
            Collective::Reduce { reduction, .. }
            | Collective::AllReduce { reduction, .. }
            | Collective::ReduceScatter { reduction, .. }
            | Collective::Scan { reduction, .. } => matches!(reduction, Reduction::User { .. }),
            _ => false,
        };
        self.comm
            .mpi
            .spawn_as(Task::default(), calls_out, async move { plan.comm.execute(&plan.call, &plan.collective).await })
    }
}

impl Comm {
    #[inline(always)]
    pub fn run(&self, collective: &Collective) -> Result<()> {
        if collective.is_empty() && self.remote_group().is_none() {
            return Ok(());
        }
        if collective.leaves_out_this_rank() {
            self.take_tag(collective);
            return Ok(());
        }
        let routes = self.routes()?;
        if routes.targets.len() == 1 && self.remote_group().is_none() && collective.run_alone() {
            return Ok(());
        }
        let quickly = routes.team.as_ref().and_then(|team| {
            let is_few = routes.targets.len() <= FEW_RANKS;
            team.run(self, collective).or_else(|| is_few.then(|| Flat::run(self, team, &routes.targets, collective))?)
        });
        quickly.unwrap_or_else(|| self.run_with_messages(collective))
    }

    /// For a blocking call. Against the standard, programs skip a gather, a scatter or an `Alltoallv` on a rank whose pieces are
    /// all empty. So those are not counted, and only their order tells their messages apart.
    #[inline(always)]
    fn take_tag(&self, collective: &Collective) -> u32 {
        let may_be_skipped = match collective {
            Collective::Gather { .. } | Collective::Scatter { .. } => true,
            Collective::AllToAll { receive, .. } => !matches!(receive, Pieces::Regular { .. }),
            _ => false,
        };
        if may_be_skipped && self.routes().is_ok_and(|routes| routes.is_one_job) {
            UNCOUNTED_TAG
        } else {
            self.count_collective()
        }
    }

    /// For the end of a program's blocking call. A barrier of messages also delivers those that were sent before it, and programs
    /// that leave out a wait or a flush count on that. A team's would not.
    #[inline(always)]
    pub fn catch_up(&self) {
        if self.mpi.awaits_messages(self.context()) && self.team().is_some() {
            self.mpi.deliver_arrivals();
        }
    }

    /// A barrier of an intracommunicator, if it needs no message.
    #[inline(always)]
    pub fn try_barrier(&self) -> Option<Result<()>> {
        let Some(team) = self.team() else { return (self.target_count() == 1).then_some(Ok(())) };
        team.barrier()
    }

    /// The same for an allreduce.
    #[inline(always)]
    pub fn try_all_reduce(&self, send: &Buffer, receive: &Buffer, kernel: Kernel) -> Option<Result<()>> {
        match self.team() {
            _ if send.is_empty() => Some(Ok(())),
            Some(team) => team.try_all_reduce(send, receive, Some(kernel)),
            None => (self.target_count() == 1).then(|| receive.copy_from(send)).map(Ok),
        }
    }

    #[inline(never)]
    fn run_with_messages(&self, collective: &Collective) -> Result<()> {
        let tag = self.take_tag(collective);
        let call = Call::tagged(self, tag)?;
        let (Collective::Broadcast { data, root: Root::Rank(root) }, Some(team)) = (collective, self.team()) else {
            let result = self.mpi.block_on(self.execute(&call, collective));
            if !collective.goes_one_way() {
                self.mpi.end_bursts();
            }
            return result;
        };
        let mut messages = pin!(self.execute(&call, collective));
        team.wait_unless_staged(*root as usize, tag, || task::poll(messages.as_mut()))
            .unwrap_or_else(|| team.broadcast(data, *root as usize, tag))
    }

    pub fn plan(self: &Rc<Self>, collective: Collective<'static>) -> Result<Rc<Plan>> {
        Ok(Rc::new(Plan { comm: self.clone(), call: Call::next(self)?, collective }))
    }

    /// Larger bodies are boxed, here and below: the C library takes several times as long over a task of more than 1 KiB.
    async fn execute(&self, call: &Call, collective: &Collective<'_>) -> Result<()> {
        use Collective::*;
        match collective {
            _ if collective.is_empty() && !call.is_inter() => Ok(()),
            Gather { send, receive, root } => call.gather(send.as_ref(), receive.as_ref(), *root).await,
            Scatter { send, receive, root } => call.scatter(send.as_ref(), receive.as_ref(), *root).await,
            AllGather { send, receive } => call.all_gather(send.as_ref(), receive).await,
            AllToAll { send, receive } => call.all_to_all(send.as_ref(), receive).await,
            _ if call.is_inter() => Box::pin(call.between_groups(collective)).await,
            Neighbors { send, receive } => self.exchange_with_neighbors(call, send, receive).await,
            Barrier => call.barrier().await,
            Broadcast { data, root } => call.broadcast(data, call.own_root(*root)).await,
            Reduce { send, receive, reduction, root } => {
                call.reduce(send, receive, reduction, call.own_root(*root)).await
            }
            AllReduce { send, receive, reduction } => call.all_reduce(send, receive, reduction).await,
            ReduceScatter { send, receive, lens, reduction } => {
                Box::pin(call.reduce_scatter(send, receive, lens, reduction)).await
            }
            Scan { send, receive, reduction, inclusive } => call.scan(send, receive, reduction, *inclusive).await,
        }?;
        call.verdict()
    }

    async fn exchange_with_neighbors(&self, call: &Call, send: &Pieces<'_>, receive: &Pieces<'_>) -> Result<()> {
        let [sources, destinations] =
            self.topology().map(|topology| topology.neighbors(self.rank())).unwrap_or_default();
        // On a grid one rank can be the neighbour on both sides. What it sends downwards arrives from above.
        let swap = usize::from(matches!(self.topology(), Some(Topology::Cartesian(_))));
        let mut batch = call.batch();
        for index in (0..sources.len()).map(|index| index ^ swap) {
            sources[index].map(|from| batch.receive(from, receive.get(index))).transpose()?;
        }
        for (index, to) in destinations.iter().enumerate() {
            to.map(|to| batch.send(to, &send.get(index))).transpose()?;
        }
        batch.finish().await
    }
}
