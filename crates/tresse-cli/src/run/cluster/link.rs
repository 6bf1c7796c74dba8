//! What the launcher and its agents say to each other. Each message is one line of text with a mark at its start, so
//! that it survives any remote shell and can be told from a login's banner.

use super::branch::RemoteShell;
use crate::run::options::Options;
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc::{self, Sender};
use std::{ffi::OsString, net::IpAddr, thread};

const MARK: &[u8] = b"@tresse ";
/// What a host that has no Tresse says; see `arrive.sh`.
const WANTED: &[u8] = b"@tresse-wanted";
const LONGEST_LINE: u64 = 1 << 30;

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

/// Sends without ever waiting. The stream is closed when the last clone is dropped.
#[derive(Clone)]
pub struct Outlet(Sender<Vec<u8>>);

impl Outlet {
    pub fn new(stream: impl Write + Send + 'static) -> Self {
        Self::after(stream, |_| Ok(()))
    }

    /// Messages wait until `prelude` has had the stream.
    pub fn after<W: Write + Send + 'static>(
        mut stream: W,
        prelude: impl FnOnce(&mut W) -> std::io::Result<()> + Send + 'static,
    ) -> Self {
        let (sender, lines) = mpsc::channel::<Vec<u8>>();
        thread::spawn(move || {
            prelude(&mut stream)?;
            lines.iter().try_for_each(|line| stream.write_all(&line).and_then(|()| stream.flush()))
        });
        Self(sender)
    }

    pub fn send(&self, message: &impl Serialize) {
        let bytes = postcard::to_stdvec(message).expect("a message is plain data");
        let _ = self.0.send([MARK, BASE64.encode(bytes).as_bytes(), b"\n"].concat());
    }
}

/// The messages of a stream, until it ends. `on_wanted` is called if the other end asks for this program.
pub fn messages<T: DeserializeOwned>(stream: impl Read, on_wanted: impl Fn()) -> impl Iterator<Item = T> {
    let mut stream = BufReader::new(stream);
    let lines = std::iter::from_fn(move || {
        let mut line = Vec::new();
        (stream.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).ok()? > 0).then_some(line)
    });
    lines.filter_map(move |line| {
        line.trim_ascii().ends_with(WANTED).then(&on_wanted);
        let start = line.windows(MARK.len()).position(|window| window == MARK)? + MARK.len();
        postcard::from_bytes(&BASE64.decode(line[start..].trim_ascii()).ok()?).ok()
    })
}
