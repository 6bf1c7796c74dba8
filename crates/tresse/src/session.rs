//! Joining the job, and leaving it.

use crate::{Communicator, Result, strategy::Strategy};
use std::sync::Arc;
use tresse_abi::embedded;

/// Keeps the rank in its job.
pub(crate) struct Session;

impl Drop for Session {
    fn drop(&mut self) {
        // A rank that panics must not seem to have finished, so that the launcher ends the others.
        if !std::thread::panicking() {
            let _ = embedded::leave();
        }
    }
}

fn join(strategies: Vec<Box<dyn Strategy>>) -> Result<Communicator> {
    crate::c::keep_note();
    let world = embedded::join(strategies)?;
    Ok(Communicator::new(world, Arc::new(Session)))
}

/// Joins the job, and returns a communicator of all its ranks, which must all call it.
///
/// The rank has finished when that and all made from it have been dropped. Settings are read as for any MPI program.
pub fn init() -> Result<Communicator> {
    join(Vec::new())
}

/// As [`init`], with a strategy of your own as the job's. A [`Service`](crate::Service) can still name a built-in one.
///
/// It must come before any other start, `MPI_Init` included. If the strategy panics, the process aborts.
pub fn init_with_strategy(strategy: impl Strategy + Send + 'static) -> Result<Communicator> {
    join(vec![Box::new(strategy)])
}
