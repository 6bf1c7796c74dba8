//! Work that goes on while the program does something else, written as `async` code.
//!
//! There is no runtime: progress polls each task in turn, and a task is pending while an operation of its own is.

use crate::{Mpi, Result};
use std::cell::{Cell, OnceCell, RefCell};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

struct Running {
    work: Pin<Box<dyn Future<Output = Result<()>>>>,
    task: Task,
    /// It calls a function of the program, which only the program's own threads may.
    calls_out: bool,
}

#[derive(Default)]
pub(crate) struct Tasks {
    running: RefCell<Vec<Running>>,
    count: Cell<usize>,
}

/// The result of a task, once it has one.
#[derive(Clone)]
pub struct Task(Rc<OnceCell<Result<()>>>);

impl Task {
    pub fn result(&self) -> Option<&Result<()>> {
        self.0.get()
    }
}

impl Running {
    /// Returns whether it has ended.
    fn advance(&mut self) -> bool {
        poll(self.work.as_mut()).is_some_and(|result| self.task.0.set(result).is_ok())
    }
}

pub(crate) fn poll<F: Future + ?Sized>(future: Pin<&mut F>) -> Option<F::Output> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

/// Pending until `ready` has an answer.
pub fn until<T>(mut ready: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    std::future::poll_fn(move |_| ready().map_or(Poll::Pending, Poll::Ready))
}

/// Runs `work` as far as it goes now. The rest is done when it is awaited.
pub(crate) fn begun<F: Future>(work: F) -> impl Future<Output = F::Output> {
    let mut work = Box::pin(work);
    let mut early = poll(work.as_mut());
    until(move || early.take().or_else(|| poll(work.as_mut())))
}

impl Tasks {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.get() == 0
    }

    /// Polls the tasks, and returns whether any ended.
    #[inline(never)]
    pub fn run(&self, may_call_out: bool) -> bool {
        // They are taken out first, because a task may call the program, and the program may start another.
        let mut polled = self.running.take();
        let before = polled.len();
        polled.retain_mut(|task| (task.calls_out && !may_call_out) || !task.advance());
        let ended = before - polled.len();
        self.count.set(self.count.get() - ended);
        polled.append(&mut self.running.borrow_mut());
        self.running.replace(polled);
        ended > 0
    }
}

impl Mpi {
    pub fn spawn(&'static self, work: impl Future<Output = Result<()>> + 'static) -> Task {
        self.spawn_calling_out(false, work)
    }

    /// As `spawn`, for work that other ranks may ask something of at any time.
    pub fn serve(&'static self, work: impl Future<Output = Result<()>> + 'static) -> Task {
        self.count_server(1);
        self.spawn(async move {
            let result = work.await;
            self.count_server(-1);
            result
        })
    }

    pub(crate) fn spawn_calling_out(
        &'static self,
        calls_out: bool,
        work: impl Future<Output = Result<()>> + 'static,
    ) -> Task {
        let task = Task(Rc::default());
        let mut running = Running { work: Box::pin(work), task: task.clone(), calls_out };
        if !running.advance() {
            self.expect_absence();
            self.tasks.running.borrow_mut().push(running);
            self.tasks.count.set(self.tasks.count.get() + 1);
        }
        task
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        self.wait_until(|| poll(work.as_mut()))
    }
}
