//! Buffered sends. The copies are kept on the heap; the program's attached buffer only sets how much they may take.

use crate::{Comm, EAGER_LIMIT, Mpi, OperationId, Result, error, task};
use std::{cell::RefCell, rc::Rc};
use tresse_layout::Buffer;

pub struct SendBuffer {
    mpi: &'static Mpi,
    capacity: usize,
    in_flight: RefCell<InFlight>,
}

#[derive(Default)]
struct InFlight {
    sends: Vec<(OperationId, usize)>,
    bytes: usize,
}

impl SendBuffer {
    pub fn new(mpi: &'static Mpi, capacity: usize) -> Rc<Self> {
        Rc::new(Self { mpi, capacity, in_flight: RefCell::default() })
    }

    /// Forgets the sends that have ended, and returns how many bytes the others take.
    fn reclaim(&self) -> usize {
        let InFlight { sends, bytes } = &mut *self.in_flight.borrow_mut();
        sends.retain(|(send, len)| self.mpi.take_outcome(*send).inspect(|_| *bytes -= len).is_none());
        sends.reserve(sends.len());
        *bytes
    }

    pub fn send(&self, comm: &Comm, rank: u32, tag: u32, data: &Buffer) -> Result<()> {
        let (len, capacity) = (data.len(), self.capacity);
        let crowded = { self.in_flight.borrow() }.is_worth_reclaiming(capacity.saturating_sub(len));
        // A long copy takes over the memory of an earlier one, if that has gone.
        if crowded || len > capacity.min(EAGER_LIMIT) {
            self.mpi.poll();
            let used = self.reclaim();
            if used + len > capacity {
                return Err(error!(
                    BUFFER,
                    "{len} bytes do not fit in the attached buffer of {capacity}, of which {used} are in use"
                ));
            }
        }
        if let Some(send) = comm.start_send(rank, tag, &data.packed()?, false)? {
            self.mpi.expect_absence();
            let mut in_flight = self.in_flight.borrow_mut();
            in_flight.sends.push((send, len));
            in_flight.bytes += len;
        }
        Ok(())
    }

    /// Ends when all that was buffered has gone.
    pub async fn flushed(self: Rc<Self>) -> Result<()> {
        task::until(|| {
            self.reclaim();
            self.in_flight.borrow().sends.is_empty().then_some(Ok(()))
        })
        .await
    }
}

impl InFlight {
    /// Looking at every send each time would take quadratic time, so it is done when room is short or the list full.
    fn is_worth_reclaiming(&self, room: usize) -> bool {
        self.bytes > room || (!self.sends.is_empty() && self.sends.len() == self.sends.capacity())
    }
}
