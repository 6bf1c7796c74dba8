//! All that the library knows: its phase, and the objects that handles name.

use crate::attributes::Keys;
use crate::calls::buffered::Attachment;
use crate::calls::{error::Errors, file::FileObject, handler::Slot, process::Relations};
use crate::calls::{session::SessionObject, tool::Tools, window::WindowObject};
use crate::prelude::*;
use crate::requests::Request;
use crate::table::{Kind, Table};
use std::cell::OnceCell;
use tresse_boot::Membership;
use tresse_layout::Kernel;
use tresse_mpi::{ContextId, Mpi};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Not even the predefined objects exist.
    Untouched,
    Uninitialized,
    Running,
    Finalized,
}

pub(crate) struct Library {
    pub phase: Cell<Phase>,
    /// The predefined operation and datatype that a reduction last used, and their kernel.
    last_kernel: Cell<Option<(Handle, Handle, Kernel)>>,
    /// Forgotten whenever a communicator is freed.
    pub recent_comm: Cell<Option<(Handle, &'static tresse_mpi::Comm)>>,
    /// The call that the favoured thread is in.
    pub call: Cell<crate::entry::Call>,
    pub mpi: Cell<Option<&'static Mpi>>,
    /// For the engine to take when it starts.
    pub own_strategies: RefCell<Vec<Box<dyn tresse_mpi::strategy::Strategy>>>,
    /// How many sessions are open, counting `MPI_Init` as one.
    pub users: Cell<u32>,
    pub is_world_finalized: Cell<bool>,
    /// The engine can never run again.
    pub is_closed: Cell<bool>,
    /// All ranks, for making communicators from groups.
    pub backstage: OnceCell<Rc<tresse_mpi::Comm>>,
    /// The session that last gave a group, and so has the communicators that are made from groups.
    pub last_session: Cell<Handle>,
    pub windows: Table<WindowObject>,
    pub files: Table<FileObject>,
    pub sessions: Table<SessionObject>,
    pub representations: RefCell<Vec<std::ffi::CString>>,
    pub published: RefCell<Vec<std::path::PathBuf>>,
    file_handler: OnceCell<Slot>,
    relations: OnceCell<Relations>,
    tools: OnceCell<Tools>,
    pub membership: OnceCell<Membership>,
    /// The level that was granted, and the thread that asked.
    pub threads: Cell<Option<(i32, rustix::thread::Pid)>>,
    pub comms: Table<CommObject>,
    pub datatypes: Table<TypeObject>,
    pub groups: Table<tresse_mpi::Group>,
    pub handlers: Table<Handler>,
    pub infos: Table<Hints>,
    pub messages: Table<Claimed>,
    pub operations: Table<Operation>,
    pub requests: Table<Request>,
    pub keys: Keys,
    pub errors: Errors,
    pub attachment: Attachment,
    /// The datatypes of `MPI_Type_create_f90_*`, each made once.
    pub fortran_types: RefCell<Vec<Shared<TypeObject>>>,
    /// Some programs make and free a vector type for each message, so the latest are kept to be given out again.
    pub recent_vectors: RefCell<[Option<Shared<TypeObject>>; 32]>,
}

impl Library {
    pub const fn new() -> Self {
        Self {
            phase: Cell::new(Phase::Untouched),
            last_kernel: Cell::new(None),
            recent_comm: Cell::new(None),
            call: Cell::new(crate::entry::NO_CALL),
            mpi: Cell::new(None),
            own_strategies: RefCell::new(Vec::new()),
            users: Cell::new(0),
            is_world_finalized: Cell::new(false),
            is_closed: Cell::new(false),
            backstage: OnceCell::new(),
            last_session: Cell::new(standard::SESSION_NULL),
            windows: Table::new(Kind::Window),
            files: Table::new(Kind::File),
            sessions: Table::new(Kind::Session),
            representations: RefCell::new(Vec::new()),
            published: RefCell::new(Vec::new()),
            file_handler: OnceCell::new(),
            relations: OnceCell::new(),
            tools: OnceCell::new(),
            membership: OnceCell::new(),
            threads: Cell::new(None),
            comms: Table::new(Kind::Comm),
            datatypes: Table::new(Kind::Datatype),
            groups: Table::new(Kind::Group),
            handlers: Table::new(Kind::Handler),
            infos: Table::new(Kind::Info),
            messages: Table::new(Kind::Message),
            operations: Table::new(Kind::Operation),
            requests: Table::new(Kind::Request),
            keys: Keys::new(),
            errors: Errors::new(),
            attachment: Attachment::new(),
            fortran_types: RefCell::new(Vec::new()),
            recent_vectors: RefCell::new([const { None }; 32]),
        }
    }

    #[inline(always)]
    pub fn mpi(&self) -> &'static Mpi {
        self.mpi.get().expect("only calls that need MPI_Init ask")
    }

    /// That of `MPI_FILE_NULL`, which files start with.
    pub fn file_handler(&self) -> &Slot {
        self.file_handler.get_or_init(|| {
            self.handlers
                .get(standard::ERRORS_RETURN)
                .map_or_else(|_| crate::table::share(Handler::Return), |it| it.keep())
                .into()
        })
    }

    pub fn relations(&self) -> &Relations {
        self.relations.get_or_init(Default::default)
    }

    pub fn tools(&self) -> &Tools {
        self.tools.get_or_init(Default::default)
    }

    /// The kernel of a predefined operation on a predefined datatype.
    #[inline(always)]
    pub fn kernel(&self, op: Handle, datatype: Handle) -> Option<Kernel> {
        match self.last_kernel.get() {
            Some((last_op, last_datatype, kernel)) if (last_op, last_datatype) == (op, datatype) => Some(kernel),
            _ => self.find_kernel(op, datatype),
        }
    }

    #[inline(never)]
    fn find_kernel(&self, op: Handle, datatype: Handle) -> Option<Kernel> {
        let Operation::Builtin(operator) = **self.operations.peek(op)? else { return None };
        let layout = &self.datatypes.peek(datatype).filter(|datatype| datatype.is_predefined())?.layout;
        Kernel::new(operator, layout).inspect(|kernel| self.last_kernel.set(Some((op, datatype, *kernel))))
    }

    /// The communicator whose handler gets an error. The standard gives one that has none to `MPI_COMM_SELF`; older
    /// programs expect `MPI_COMM_WORLD`, so that has it unless `MPI_COMM_SELF` was given a handler.
    pub fn responsible_comm(&self, context: Option<ContextId>) -> Option<Shared<CommObject>> {
        let get = |handle| self.comms.get(handle).ok().map(|comm| comm.keep());
        let by_context = || context.and_then(|context| self.comms.find(|comm| comm.context() == context));
        let alone =
            || get(standard::COMM_SELF).filter(|comm| !matches!(**comm.handler.borrow().as_ref(), Handler::Abort));
        by_context().or_else(alone).or_else(|| get(standard::COMM_WORLD))
    }
}
