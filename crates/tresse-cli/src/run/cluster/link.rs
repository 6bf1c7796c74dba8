//! What the launcher and its agents say to each other.

use super::branch::RemoteShell;
use crate::run::options::Options;
use serde::{Deserialize, Serialize};
use std::{ffi::OsString, net::IpAddr};

/// One attempt to start an agent.
pub type NodeId = usize;

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub options: Options,
    pub directory: OsString,
    pub ranks: Vec<u32>,
    /// The agent's own number in the job's directory.
    pub station: usize,
    pub is_named_gateway: bool,
    pub has_other_agents: bool,
    /// Whether the ranks are on several hosts.
    pub spans_hosts: bool,
    pub shows_prompts: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Order {
    Launch {
        node: NodeId,
        host: String,
        shell: RemoteShell,
    },
    Start(Box<Plan>),
    /// Those of the ranks, and in the first exchange the agents' cards after them.
    Records(Vec<Vec<u8>>),
    /// The agents' cards alone, where the ranks are on one host and may never exchange records.
    Cards(Vec<Vec<u8>>),
    /// An empty piece is the end.
    Input(Vec<u8>),
    OutputTaken {
        len: usize,
        closed: Option<usize>,
    },
    Signal(i32),
    UsesMpi,
    /// Asks what the ranks are doing, for the survey of that number.
    Survey(u64),
    /// A rank has failed somewhere.
    End,
    Leave,
    /// A sign of life from the station above.
    Beat(Option<usize>),
}

/// The first keeps its place and its first field in every release.
#[derive(Serialize, Deserialize)]
pub enum News {
    Here {
        release: String,
        networks: Vec<IpAddr>,
    },
    /// Said by the node's parent.
    Gone(String),
    Card(Vec<u8>),
    Records(Vec<Vec<u8>>),
    Output {
        rank: u32,
        stream: usize,
        text: Vec<u8>,
    },
    /// A line that the agent wrote to its own stream of errors.
    Said(String),
    InputTaken,
    UsesMpi,
    /// What to say if the job turns out to use MPI.
    Outsider(String),
    Failure {
        status: u8,
        message: String,
        ends_job: bool,
    },
    Sightings(u64, Vec<tresse_boot::wait::Sighting>),
    Done,
    Beat(Option<usize>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Down {
    /// The nodes below the receiver that lead to the one it is for, or `None` if it is for all.
    pub way: Option<Vec<NodeId>>,
    pub order: Order,
}

/// An agent gives its own news the node [`OWN`], and its parent puts in the real one.
#[derive(Serialize, Deserialize)]
pub struct Up {
    pub node: NodeId,
    pub news: News,
}

pub const OWN: NodeId = u32::MAX as NodeId;
