//! Calls of functions on other ranks.
//!
//! A task of the engine takes in requests, even while the program computes, and hands them to a thread that runs the
//! handlers. That thread answers like any other.

mod object;
mod server;

pub use object::Object;

use crate::communicator::LAST_TAG;
use crate::{Communicator, Error, ErrorKind, Operator, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::{collections::HashMap, marker::PhantomData, sync::Arc};

const REQUEST_TAG: u32 = 0;

/// The argument follows it.
#[derive(Serialize, Deserialize)]
struct Request<'a> {
    name: &'a str,
    /// The tag of the reply, if one is wanted. That ends in a byte which says whether it is a result or a failure's words.
    reply: Option<u32>,
}

/// The name of a function that ranks can call on each other, with the types of its argument and its reply.
pub struct Procedure<Argument, Reply> {
    name: &'static str,
    _types: PhantomData<fn(Argument) -> Reply>,
}

impl<Argument, Reply> Procedure<Argument, Reply> {
    /// Callers and handlers meet by the name.
    pub const fn new(name: &'static str) -> Self {
        Self { name, _types: PhantomData }
    }
}

impl<Argument, Reply> Clone for Procedure<Argument, Reply> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Argument, Reply> Copy for Procedure<Argument, Reply> {}

type Handler = Box<dyn FnMut(&Context, &[u8]) -> Result<Vec<u8>> + Send>;

/// The functions that a rank offers. They run one at a time on a thread of their own, each caller's in its order.
#[derive(Default)]
pub struct Handlers(HashMap<String, Handler>);

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value)
        .map_err(|cause| Error::new(ErrorKind::Argument, format_args!("a value cannot be sent: {cause}")))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let whole = postcard::take_from_bytes(bytes).ok().filter(|(_, rest)| rest.is_empty());
    let name = std::any::type_name::<T>();
    whole
        .map(|(value, _)| value)
        .ok_or_else(|| Error::new(ErrorKind::Mismatch, format_args!("what was sent is not a {name}")))
}

impl Handlers {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a handler. If it panics, the caller gets an error, and the rank goes on.
    pub fn with<Argument: DeserializeOwned, Reply: Serialize>(
        mut self,
        procedure: Procedure<Argument, Reply>,
        mut handler: impl FnMut(&Context, Argument) -> Reply + Send + 'static,
    ) -> Self {
        self.add_raw(procedure.name, Box::new(move |context, argument| encode(&handler(context, decode(argument)?))));
        self
    }

    pub(crate) fn add_raw(&mut self, name: &str, handler: Handler) {
        self.0.insert(name.to_owned(), handler);
    }
}

/// What a handler is given.
pub struct Context<'a> {
    /// The rank that has called.
    pub caller: usize,
    /// For objects, and for calls of the handler's own. One that waits for a reply must not lead back to this rank.
    pub remote: &'a Remote,
}

struct Shared {
    comm: Communicator,
    replies: AtomicU32,
    /// How many requests this rank has sent, and how many it has handled.
    sent: AtomicU64,
    handled: AtomicU64,
    objects: object::Objects,
}

/// Calls functions on the ranks of a communicator, and serves their calls, even while this rank computes.
///
/// ```
/// use tresse::{Handlers, Procedure, Remote};
///
/// const DOUBLE: Procedure<u32, u32> = Procedure::new("double");
///
/// let world = tresse::init()?;
/// let remote = Remote::start(&world, Handlers::new().with(DOUBLE, |_, number| 2 * number))?;
/// assert_eq!(remote.call(0, DOUBLE, &21)?, 42);
/// remote.finish()?;
/// # Ok::<(), tresse::Error>(())
/// ```
pub struct Remote {
    shared: Arc<Shared>,
    /// Dropping it stops serving. The copy that handlers see has none.
    _server: Option<server::Server>,
}

impl Remote {
    /// Starts to serve. All ranks of `comm` must call it, each with the handlers that it offers.
    pub fn start(comm: &Communicator, handlers: Handlers) -> Result<Self> {
        let (replies, sent, handled, objects) = Default::default();
        let shared = Arc::new(Shared { comm: comm.duplicate()?, replies, sent, handled, objects });
        let server = server::Server::start(Self { shared: shared.clone(), _server: None }, handlers)?;
        Ok(Self { shared, _server: Some(server) })
    }

    /// Runs a procedure on `rank`, and waits for its reply.
    pub fn call<Argument: Serialize, Reply: DeserializeOwned>(
        &self,
        rank: usize,
        procedure: Procedure<Argument, Reply>,
        argument: &Argument,
    ) -> Result<Reply> {
        decode(&self.call_raw(rank, procedure.name, &encode(argument)?)?)
    }

    /// Has a procedure run on `rank`, and waits for no reply. If it fails, that rank says so on its stream of errors.
    pub fn notify<Argument: Serialize, Reply>(
        &self,
        rank: usize,
        procedure: Procedure<Argument, Reply>,
        argument: &Argument,
    ) -> Result<()> {
        self.request(rank, procedure.name, &encode(argument)?, None)
    }

    pub(crate) fn request(&self, rank: usize, name: &str, argument: &[u8], reply: Option<u32>) -> Result<()> {
        let message = [&encode(&Request { name, reply })?, argument].concat();
        self.shared.comm.check_rank(rank)?;
        self.shared.sent.fetch_add(1, SeqCst);
        self.shared.comm.send(&message, rank, REQUEST_TAG)?;
        // Nothing attends to a rank that is alone.
        (rank == self.shared.comm.rank()).then(|| tresse_abi::embedded::with(|engine| engine.mpi().advance()));
        Ok(())
    }

    pub(crate) fn call_raw(&self, rank: usize, name: &str, argument: &[u8]) -> Result<Vec<u8>> {
        let is_own_handler = server::is_handler_of(self) && rank == self.shared.comm.rank();
        crate::error::require!(
            !is_own_handler,
            Argument,
            "a handler would wait for ever for {name:?} on its own rank; use notify"
        );
        let tag = 1 + self.shared.replies.fetch_add(1, SeqCst) % LAST_TAG;
        self.request(rank, name, argument, Some(tag))?;
        let mut reply = self.shared.comm.receive_vec(rank, tag)?.0;
        if reply.pop() == Some(1_u8) {
            Ok(reply)
        } else {
            Err(Error::new(ErrorKind::Remote, String::from_utf8_lossy(&reply)))
        }
    }

    /// Serves until all ranks have called this, and every call that any has made has been handled.
    pub fn finish(self) -> Result<()> {
        self.settle()
    }

    pub(crate) fn settle(&self) -> Result<()> {
        // A handler may send further requests, so the counts must agree twice in a row.
        let mut last = None;
        loop {
            let mut counts = [self.shared.handled.load(SeqCst), self.shared.sent.load(SeqCst)];
            self.shared.comm.all_reduce(&mut counts, Operator::Sum)?;
            if last.replace(counts) == Some(counts) && counts[0] == counts[1] {
                return Ok(());
            }
            tresse_abi::embedded::with(|engine| engine.mpi().advance());
            // The handlers may need this core.
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
    }
}
