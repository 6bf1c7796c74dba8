//! What MPI means: groups, communicators, collectives, topologies, and waiting. It has no C type and no handle.
//!
//! Read [`Mpi`], the state of one rank, and then [`Comm`]. All of it belongs to whichever thread holds the [`Lock`],
//! so it is built from `Rc` and `Cell`, and the path of a message has no atomic instruction. Ranks and tags that come
//! in are taken to be in range: the layer above checks them.

mod allocation;
mod attendant;
mod buffered;
mod collective;
mod comm;
mod error;
mod file;
mod floats;
mod group;
mod partitioned;
mod peers;
mod port;
mod process;
mod rails;
mod stall;
mod start;
mod task;
mod topology;
mod window;

pub use buffered::SendBuffer;
pub use collective::{Collective, Pieces, Plan, Reduction, Root, UserFunction};
pub use comm::Comm;
pub use error::{Class, Error, Result};
pub use file::{File, OpenMode, Position, Transfer, View, delete_file};
pub use group::{Comparison, Group};
pub use partitioned::Partitioned;
pub use port::{Port, trade_on_socket};
pub use process::{Harvest, Mpi};
pub use stall::{Loose, OnStall};
pub use start::Start;
pub use task::{Task, until};
pub use topology::{Cartesian, DistributedGraph, Edge, Graph, Topology, balanced_dimensions};
pub use tresse_braid::{Counters, Departure, Service, strategy};
pub use tresse_engine::{
    ANY, Arrival, ContextId, EAGER_LIMIT, OperationId, Outcome, Peer, Selector, Status, goes_first,
};
pub use tresse_lock::{Held, Lock};
pub use tresse_rail::shm::{FRAME_CAPACITY, ring::INLINE_CAPACITY};
pub use window::{Access, Flavor, LockKind, Part, Update, Window};
