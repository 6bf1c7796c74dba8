//! Operations that are under way.

use crate::{Communicator, Plain, Result, waker};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use tresse_abi::embedded::{self, Handle, Status};

/// For this long a future asks to be polled again at once, which is quicker than being woken.
const EAGERNESS: Duration = Duration::from_micros(100);

/// An operation that goes on while the program computes. [`wait`](Self::wait) for it, or `.await` it on any executor.
///
/// It owns its buffer until it ends, so the compiler refuses any use of that meanwhile, even after `mem::forget`:
///
/// ```compile_fail,E0382
/// let world = tresse::init().unwrap();
/// let buffer = vec![0_u8; 8];
/// std::mem::forget(world.start_receive(buffer, None, None));
/// println!("{}", buffer[0]);
/// ```
///
/// If it is dropped, a receive is cancelled unless its message has come, and anything else goes on unwatched.
#[must_use = "only a wait shows that it has ended, and how"]
pub struct Request<T: Plain, Output = Vec<T>> {
    /// Until it has ended.
    held: Option<(Handle, Vec<T>)>,
    is_receive: bool,
    conclude: fn(Vec<T>, Status) -> Result<Output>,
    first_polled: Option<Instant>,
    /// Its place with the thread that wakes futures.
    ticket: Option<waker::Ticket>,
    _keeps_the_session: Communicator,
}

impl<T: Plain, Output> Request<T, Output> {
    pub(crate) fn new(
        handle: Handle,
        memory: Vec<T>,
        comm: &Communicator,
        is_receive: bool,
        conclude: fn(Vec<T>, Status) -> Result<Output>,
    ) -> Self {
        Self {
            held: Some((handle, memory)),
            is_receive,
            conclude,
            first_polled: None,
            ticket: None,
            _keeps_the_session: comm.clone(),
        }
    }

    /// Moves what can move now, and says whether a wait would return at once.
    pub fn is_complete(&self) -> bool {
        let Some((handle, _)) = self.held else { return true };
        embedded::with(|engine| {
            engine.mpi().poll();
            !engine.is_pending(handle)
        })
    }

    /// Waits for it to end, and gives its buffer back.
    pub fn wait(mut self) -> Result<Output> {
        self.finish()
    }

    fn finish(&mut self) -> Result<Output> {
        self.ticket = None;
        let (handle, memory) = self.held.take().expect("a future is not polled after it has ended");
        let status = embedded::with(|engine| engine.complete(handle))?;
        (self.conclude)(memory, status)
    }
}

impl<T: Plain, Output> Unpin for Request<T, Output> {}

impl<T: Plain, Output> Future for Request<T, Output> {
    type Output = Result<Output>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let Some((handle, _)) = self.held.as_ref().filter(|_| !self.is_complete()) else {
            return Poll::Ready(self.finish());
        };
        let handle = *handle;
        let is_young = self.first_polled.get_or_insert_with(Instant::now).elapsed() < EAGERNESS;
        self.ticket = (!is_young).then(|| waker::Ticket::new(handle, context.waker().clone())).flatten();
        if self.ticket.is_none() {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl<T: Plain, Output> Drop for Request<T, Output> {
    fn drop(&mut self) {
        self.ticket = None;
        if let Some((handle, memory)) = self.held.take() {
            embedded::with(|engine| engine.abandon(handle, self.is_receive, memory));
        }
    }
}
