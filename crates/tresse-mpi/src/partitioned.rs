//! Partitioned communication. The whole buffer goes as one message, once every partition is ready.

use crate::{Comm, OperationId, Result, Selector, Task, require, task};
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
    running: Cell<Option<OperationId>>,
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
        let (is_ready, (unready, running, moved)) = (RefCell::new(vec![true; partitions]), Default::default());
        Rc::new(Self {
            comm: comm.clone(),
            selector: Selector { source, tag },
            rank,
            is_send,
            buffer,
            is_ready,
            unready,
            running,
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
        let (this, mpi) = (self.clone(), self.comm.mpi);
        if self.is_send {
            self.is_ready.borrow_mut().fill(false);
            self.unready.set(self.partitions());
        }
        self.go_if_ready()?;
        Ok(mpi.spawn(task::until(move || match this.running.get() {
            _ if this.unready.get() > 0 => None,
            Some(operation) => mpi.take_outcome(operation).map(|outcome| {
                this.running.set(None);
                this.moved.set(outcome.len.min(outcome.room));
                crate::Mpi::check_fit(&outcome)
            }),
            None => Some(Ok(())),
        })))
    }

    fn go_if_ready(&self) -> Result<()> {
        let Some(rank) = self.rank.filter(|_| self.unready.get() == 0) else { return Ok(()) };
        let (Destination { peer, context }, mut engine) =
            (self.comm.routes()?.targets[rank as usize], self.comm.mpi.engine());
        self.running.set(Some(match self.is_send {
            true => engine.send(
                Destination { peer, context: context.lane(LANE) },
                self.selector,
                self.buffer.clone(),
                false,
            )?,
            false => engine.receive(self.comm.context().lane(LANE), self.selector, self.buffer.clone())?,
        }));
        Ok(())
    }

    pub fn mark_ready(&self, partition: i32) -> Result<()> {
        let count = self.partitions();
        require!((partition as usize) < count, ARG, "the partition is {partition}, but the request has {count}");
        let was_ready = std::mem::replace(&mut self.is_ready.borrow_mut()[partition as usize], true);
        require!(!was_ready, REQUEST, "partition {partition} is ready already, or the request has not been started");
        self.unready.set(self.unready.get() - 1);
        self.comm.mpi.expect_absence();
        self.go_if_ready()
    }
}
