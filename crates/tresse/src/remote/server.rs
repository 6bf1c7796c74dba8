//! The task that takes in requests, and the thread that runs them.

use super::{Context, Handlers, REQUEST_TAG, Remote, Request};
use crate::{Error, ErrorKind, Result, plain::Loan};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::{rc::Rc, thread};
use tresse_abi::embedded;
use tresse_mpi::{ANY, Comm, Selector, until};

/// Beyond this many bytes of requests that wait for the handlers, further ones stay with the engine and its flow control.
const MOST_QUEUED: usize = 16 << 20;

thread_local! {
    /// The address of the state that this thread runs the handlers of, if any.
    static SERVED: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

pub(super) fn is_handler_of(remote: &Remote) -> bool {
    SERVED.get() == Arc::as_ptr(&remote.shared).addr()
}

#[derive(Default)]
struct Flags {
    must_stop: AtomicBool,
    queued: AtomicUsize,
}

pub(super) struct Server {
    flags: Arc<Flags>,
    requests: mpsc::Sender<Option<(usize, Vec<u8>)>>,
    thread: Option<thread::JoinHandle<()>>,
}

async fn take_in(
    comm: Rc<Comm>,
    flags: Arc<Flags>,
    requests: mpsc::Sender<Option<(usize, Vec<u8>)>>,
) -> tresse_mpi::Result<()> {
    let next = || match flags.must_stop.load(SeqCst) {
        true => Some(None),
        false => (flags.queued.load(SeqCst) < MOST_QUEUED)
            .then(|| comm.claim(Selector { source: ANY, tag: REQUEST_TAG }))?
            .map(Some),
    };
    while let Some(arrival) = until(next).await {
        let (caller, mut message) = (arrival.selector.source as usize, vec![0_u8; arrival.size()]);
        let receive = comm.receive_claimed(arrival, Loan::exclusive(&mut message).buffer())?;
        comm.mpi().completion(receive).await;
        flags.queued.fetch_add(message.len(), SeqCst);
        let _ = requests.send(Some((caller, message)));
    }
    Ok(())
}

fn handle(remote: &Remote, handlers: &mut Handlers, caller: usize, message: &[u8]) {
    let (Request { name, reply }, argument) = postcard::take_from_bytes(message).expect("only a caller sends requests");
    let rank = remote.shared.comm.rank();
    let mut run = || {
        let handler = handlers.0.get_mut(name).ok_or_else(|| format!("rank {rank} has no handler named {name:?}"))?;
        let outcome =
            catch_unwind(AssertUnwindSafe(|| handler(&Context { caller, remote }, argument))).map_err(|panic| {
                let words =
                    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                format!("the handler {name:?} of rank {rank} panicked: {}", words.unwrap_or("with no words"))
            })?;
        outcome.map_err(|cause| format!("the handler {name:?} of rank {rank} failed: {cause}"))
    };
    let unheard = match (run(), reply) {
        (outcome, Some(tag)) => {
            let (is_result, mut bytes) = (outcome.is_ok(), outcome.unwrap_or_else(String::into_bytes));
            bytes.push(u8::from(is_result));
            remote.shared.comm.send(&bytes, caller, tag).err().map(|cause| cause.to_string())
        }
        (outcome, None) => outcome.err(),
    };
    unheard.inspect(|words| eprintln!("tresse: {words}"));
    remote.shared.handled.fetch_add(1, SeqCst);
}

impl Server {
    pub fn start(remote: Remote, mut handlers: Handlers) -> Result<Self> {
        let (comm, flags, (requests, inbox)) = (remote.shared.comm.clone(), Arc::<Flags>::default(), mpsc::channel());
        let (own_flags, task_flags, task_requests) = (flags.clone(), flags.clone(), requests.clone());
        let serve = move || {
            SERVED.set(Arc::as_ptr(&remote.shared).addr());
            while let Ok(Some((caller, message))) = inbox.recv() {
                let message: Vec<u8> = message;
                handle(&remote, &mut handlers, caller, &message);
                own_flags.queued.fetch_sub(message.len(), SeqCst);
            }
        };
        let thread = thread::Builder::new().name("remote-calls".into()).spawn(serve);
        let thread =
            thread.map_err(|cause| Error::new(ErrorKind::Other, format_args!("cannot start a thread: {cause}")))?;
        comm.with("", |engine, comm| {
            engine.mpi().serve(take_in(comm.clone(), task_flags, task_requests));
            Ok(Self { flags, requests, thread: Some(thread) })
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.flags.must_stop.store(true, SeqCst);
        embedded::with(|engine| engine.mpi().advance());
        let _ = self.requests.send(None);
        // A rank that panics must get to its end, whatever its handler waits for.
        if let Some(thread) = self.thread.take().filter(|_| !thread::panicking()) {
            let _ = thread.join();
        }
    }
}
