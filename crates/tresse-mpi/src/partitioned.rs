//! Partitioned communication. The whole buffer goes as one message, once every partition is ready.

use crate::{Comm, Mpi, OperationId, Result, Selector, Task, require};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use tresse_engine::Destination;
use tresse_layout::Buffer;

const LANE: u32 = 3;

pub struct Partitioned {
    comm: Rc<Comm>,
    /// Its source also says which of the like operations between the two ranks this is, in the order of their making.
    pub selector: Selector,
    /// The other rank, unless it is the null process.
    pub rank: Option<u32>,
    pub is_send: bool,
    buffer: Buffer,
    is_ready: RefCell<Vec<bool>>,
    unready: Cell<usize>,
    /// That of the latest start.
    task: RefCell<Task>,
    moved: Cell<usize>,
}

impl Partitioned {
    pub fn new(
        comm: &Rc<Comm>,
        rank: Option<u32>,
        tag: u32,
        is_send: bool,
        buffer: Buffer,
        partitions: usize,
    ) -> Rc<Self> {
        let (sender, senders) =
            if is_send { (comm.rank(), comm.size()) } else { (rank.unwrap_or(0), comm.target_count()) };
        let mut made = comm.partitioned.borrow_mut();
        let count = made.entry((rank, tag, is_send)).or_default();
        let source =
            sender + std::mem::replace(count, (*count + 1) % (i32::MAX as u32 / senders as u32)) * senders as u32;
        let (is_ready, (unready, task, moved)) = (RefCell::new(vec![true; partitions]), Default::default());
        Rc::new(Self {
            comm: comm.clone(),
            selector: Selector { source, tag },
            rank,
            is_send,
            buffer,
            is_ready,
            unready,
            task,
            moved,
        })
    }

    pub fn partitions(&self) -> usize {
        self.is_ready.borrow().len()
    }

    /// The bytes of the latest message, which may be fewer than the buffer has.
    pub fn bytes(&self) -> usize {
        self.moved.get()
    }

    pub fn start(self: &Rc<Self>) -> Result<Task> {
        self.task.take();
        if self.is_send {
            self.is_ready.borrow_mut().fill(false);
            self.unready.set(self.partitions());
        }
        self.go_if_ready().map(|()| self.task.borrow().clone())
    }

    fn go_if_ready(self: &Rc<Self>) -> Result<()> {
        if self.unready.get() > 0 {
            return Ok(());
        }
        let (this, mpi) = (self.clone(), self.comm.mpi);
        let operation = self.rank.map(|rank| self.start_message(rank)).transpose()?;
        mpi.spawn_as(self.task.borrow().clone(), false, async move {
            let Some(operation) = operation else { return Ok(()) };
            let outcome = mpi.completion(operation).await;
            this.moved.set(outcome.len.min(outcome.room));
            Mpi::check_fit(&outcome)
        });
        // Another thread may be waiting for it.
        mpi.rouse();
        Ok(())
    }

    fn start_message(&self, rank: u32) -> Result<OperationId> {
        let (to, mut engine) = (self.comm.routes()?.targets[rank as usize], self.comm.mpi.engine());
        let (to, buffer) = (Destination { context: to.context.lane(LANE), ..to }, self.buffer.clone());
        Ok(match self.is_send {
            true => engine.send(to, self.selector, buffer, false)?,
            false => engine.receive(self.comm.context().lane(LANE), self.selector, buffer)?,
        })
    }

    pub fn mark_ready(self: &Rc<Self>, partition: i32) -> Result<()> {
        let count = self.partitions();
        require!((partition as usize) < count, ARG, "the partition is {partition}, but the request has {count}");
        let was_ready = std::mem::replace(&mut self.is_ready.borrow_mut()[partition as usize], true);
        require!(!was_ready, REQUEST, "partition {partition} is ready already, or the request has not been started");
        self.unready.set(self.unready.get() - 1);
        self.comm.mpi.expect_absence();
        self.go_if_ready()
    }
}
