//! Work that goes on while the program does something else, written as `async` code.
//!
//! There is no runtime: progress polls each task that is awake. One that waits for an operation soon falls asleep, and then
//! costs nothing until the engine says that the operation has ended.

use crate::{Mpi, OperationId, Outcome, Result};
use std::cell::{Cell, OnceCell, RefCell};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

/// The tasks that are awake share this many polls before each falls asleep, which costs as much as a few.
const PATIENCE: usize = 64;

struct Running {
    work: Pin<Box<dyn Future<Output = Result<()>>>>,
    task: Task,
    /// It calls a function of the program, which only the program's own threads may.
    calls_out: bool,
    /// Since it started or woke.
    polls: u32,
}

#[derive(Default)]
pub(crate) struct Tasks {
    awake: RefCell<Vec<Running>>,
    /// Each at the index of the operation that it waits for.
    asleep: RefCell<Vec<Option<Running>>>,
    sleepers: Cell<usize>,
    /// Of both kinds, and of those that are being polled.
    count: Cell<usize>,
    /// The one operation that the task which was polled last waits for, if it has said so.
    awaited: Cell<Option<OperationId>>,
    /// Of progress, while there has been any task.
    pub rounds: Cell<usize>,
}

/// The result of a task, once it has one.
#[derive(Clone, Default)]
pub struct Task(Rc<OnceCell<Result<()>>>);

impl Task {
    pub fn result(&self) -> Option<&Result<()>> {
        self.0.get()
    }
}

impl Running {
    /// Returns whether it has ended.
    fn advance(&mut self) -> bool {
        self.polls = self.polls.saturating_add(1);
        poll(self.work.as_mut()).is_some_and(|result| self.task.0.set(result).is_ok())
    }
}

pub(crate) fn poll<F: Future + ?Sized>(future: Pin<&mut F>) -> Option<F::Output> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

/// Pending until `ready` has an answer. The task stays awake meanwhile.
pub fn until<T>(mut ready: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    std::future::poll_fn(move |_| ready().map_or(Poll::Pending, Poll::Ready))
}

impl Tasks {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.get() == 0
    }

    fn put_to_sleep(&self, running: Running, operation: OperationId) {
        let asleep = &mut *self.asleep.borrow_mut();
        asleep.resize_with(asleep.len().max(operation.index() + 1), || None);
        asleep[operation.index()] = Some(running);
        self.sleepers.update(|count| count + 1);
    }

    /// Wakes the task that sleeps until `operation` ends, if one does. Waking another does no harm.
    pub fn wake(&self, operation: OperationId) {
        if let Some(sleeper) = self.asleep.borrow_mut().get_mut(operation.index()).and_then(Option::take) {
            self.awake.borrow_mut().push(Running { polls: 0, ..sleeper });
            self.sleepers.update(|count| count - 1);
        }
    }
}

impl Mpi {
    /// Whether no task could go on before another frame comes.
    #[inline(always)]
    pub(crate) fn are_tasks_idle(&self) -> bool {
        let are_asleep = || self.tasks.sleepers.get() == self.tasks.count.get();
        self.tasks.is_empty() || (are_asleep() && !self.engine().has_endings())
    }

    /// Polls the tasks that are awake, and returns whether any ended.
    #[inline(never)]
    pub(crate) fn run_tasks(&self, may_call_out: bool) -> bool {
        let tasks = &self.tasks;
        tasks.rounds.set(tasks.rounds.get().wrapping_add(1));
        std::iter::from_fn(|| self.engine().take_ending()).for_each(|operation| tasks.wake(operation));
        if tasks.awake.borrow().is_empty() {
            return false;
        }

        // They are taken out first, because a task may call the program, and the program may start another.
        let mut polled = tasks.awake.take();
        let (crowd, mut has_any_ended) = (polled.len(), false);
        let leaves = |running: &mut Running| {
            if running.calls_out && !may_call_out {
                return false;
            }
            tasks.awaited.set(None);
            let is_tired = running.polls as usize * crowd >= PATIENCE;
            running.advance() || (is_tired && tasks.awaited.get().is_some_and(|it| self.engine().watch(it)))
        };
        for running in polled.extract_if(.., leaves) {
            match tasks.awaited.get().filter(|_| running.task.result().is_none()) {
                Some(operation) => tasks.put_to_sleep(running, operation),
                None => {
                    tasks.count.set(tasks.count.get() - 1);
                    has_any_ended = true;
                }
            }
        }
        polled.append(&mut tasks.awake.borrow_mut());
        tasks.awake.replace(polled);
        self.end_bursts();
        has_any_ended
    }

    /// For a task: takes an operation of this library's own if it has ended, and otherwise lets the task sleep until then.
    /// After `None` the task must be pending, and wait for nothing else.
    #[inline]
    pub(crate) fn take_or_await(&self, operation: OperationId) -> Option<Outcome> {
        let outcome = self.take_outcome(operation);
        if outcome.is_none() {
            self.tasks.awaited.set(Some(operation));
        }
        outcome
    }

    /// As [`Mpi::complete`], within a task.
    pub fn completion(&self, operation: OperationId) -> impl Future<Output = Outcome> {
        until(move || self.take_or_await(operation))
    }

    /// Runs `work` as far as it goes now. The rest is done when it is awaited.
    pub(crate) fn begun<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let mut work = Box::pin(work);
        let mut early = poll(work.as_mut());
        self.tasks.awaited.set(None);
        until(move || early.take().or_else(|| poll(work.as_mut())))
    }

    pub fn spawn(&'static self, work: impl Future<Output = Result<()>> + 'static) -> Task {
        self.spawn_as(Task::default(), false, work)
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

    /// As `spawn`, with the result going to a `task` that has none yet.
    pub(crate) fn spawn_as(
        &'static self,
        task: Task,
        calls_out: bool,
        work: impl Future<Output = Result<()>> + 'static,
    ) -> Task {
        let mut running = Running { work: Box::pin(work), task: task.clone(), calls_out, polls: 0 };
        if !running.advance() {
            self.expect_absence();
            self.tasks.awake.borrow_mut().push(running);
            self.tasks.count.set(self.tasks.count.get() + 1);
            // A task that has spawned this one must not sleep on what this one waits for.
            self.tasks.awaited.set(None);
        }
        task
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        self.wait_until(|| poll(work.as_mut()))
    }
}
