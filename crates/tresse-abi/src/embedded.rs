//! The library as the `tresse` crate uses it. That is one more session, so it shares the engine, the lock and the tables
//! with any MPI calls in the process. Its handles are plain numbers, which any thread may hold.

use crate::entry::{self, LOCK};
use crate::prelude::*;
use crate::requests::{self, State};
use crate::table::Kind;
use tresse_mpi::{Collective, Mpi, OperationId, strategy::Strategy};

pub use tresse_standard::{Handle, Status};

/// Proof that the lock is held.
#[derive(Clone, Copy)]
pub struct Engine(&'static Library);

/// Unwinding out of the engine, as from a user's strategy, could leave it with pointers to memory that is then freed.
struct AbortOnUnwind;

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        std::process::abort();
    }
}

/// `work` must not come here again. An `Engine`, and all that it gives but handles, must stay inside it.
#[inline(always)]
pub fn with<T>(work: impl FnOnce(Engine) -> T) -> T {
    let guard = AbortOnUnwind;
    let result = entry::with_library(
        #[inline(always)]
        |library| work(Engine(library)),
    );
    std::mem::forget(guard);
    result
}

/// Starts the engine unless it runs, and returns a new communicator of all ranks. The job's strategy becomes `own[0]`.
pub fn join(own: Vec<Box<dyn Strategy>>) -> Result<Handle> {
    with(|engine| {
        let library = engine.0;
        require!(
            own.is_empty() || library.mpi.get().is_none(),
            OTHER,
            "strategies must be given before MPI_Init or another start"
        );
        LOCK.expect_threads();
        library.predefine();
        library.own_strategies.replace(own);
        crate::life::retain(library)?;
        entry::note_call(library, ("tresse::init", (Kind::Comm, standard::COMM_WORLD)));
        engine.adopt(library.backstage.get().expect("the engine runs").duplicate()?)
    })
}

/// Ends what [`join`] began, without waiting for the other ranks to do the same.
pub fn leave() -> Result<()> {
    with(|Engine(library)| {
        library.mpi().flush();
        crate::life::release(library, false)
    })
}

impl Engine {
    #[inline(always)]
    pub fn mpi(self) -> &'static Mpi {
        self.0.mpi()
    }

    /// The communicator, for a call of that name. Only its owner frees it, so it outlives the call.
    #[inline(always)]
    pub fn comm(&self, handle: Handle, call: &'static str) -> &Rc<tresse_mpi::Comm> {
        entry::note_call(self.0, (call, (Kind::Comm, handle)));
        self.comm_briefly(handle)
    }

    /// The same for a call that will not wait, and so needs no name.
    #[inline(always)]
    pub fn comm_briefly(&self, handle: Handle) -> &Rc<tresse_mpi::Comm> {
        &self.0.comms.peek(handle).expect("its owner has not freed it").inner
    }

    pub fn adopt(self, comm: Rc<tresse_mpi::Comm>) -> Result<Handle> {
        self.0.comms.insert(CommObject::new(comm, self.0.handlers.get(standard::ERRORS_RETURN)?.keep()))
    }

    pub fn free(self, mut comm: Handle) {
        let _ = self.0.comms.free(&mut comm, standard::COMM_NULL);
    }

    /// The request of a send or a receive, which goes on while the program computes.
    pub fn request(self, operation: Option<OperationId>) -> Handle {
        requests::leave_running(self.0, requests::of_transfer(operation))
    }

    pub fn start(self, comm: &Rc<tresse_mpi::Comm>, collective: Collective<'static>) -> Result<Handle> {
        requests::of_task(self.0, comm.plan(collective)?.start())
    }

    pub fn is_pending(self, request: Handle) -> bool {
        matches!(requests::state(self.0, request), Ok(State::Pending))
    }

    /// Waits for a request, and frees it.
    pub fn complete(self, mut request: Handle) -> Result<Status> {
        let mut status = Status::default();
        entry::note_call(self.0, ("Request::wait", entry::NO_CALL.1));
        requests::complete(self.0, &mut request, Some(&mut status)).map(|()| status)
    }

    /// Lets a request end by itself, or cancels it first, and only then drops the memory that it uses.
    pub fn abandon(self, mut request: Handle, cancels: bool, memory: impl Sized + 'static) {
        let _ = cancels.then(|| requests::cancel(self.0, request));
        self.mpi().spawn(async move {
            if let Some(transfer) = requests::as_transfer(request) {
                self.mpi().completion(transfer).await;
                request = standard::REQUEST_NULL;
            }
            tresse_mpi::until(|| (!self.is_pending(request)).then_some(())).await;
            drop(memory);
            requests::free(self.0, &mut request)
        });
    }
}
