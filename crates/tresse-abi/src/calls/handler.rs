//! Error handlers, of communicators, windows, files and sessions.

use crate::prelude::*;
use crate::table::Kind;

/// Where an object keeps its handler.
pub(crate) type Slot = RefCell<Shared<Handler>>;

pub(crate) fn checked(handler: &Ref<Handler>, owner: Kind) -> Result<Shared<Handler>> {
    let fits = !matches!(***handler, Handler::Call(_, made_for) if made_for != owner);
    require!(fits, ARG, "the error handler was made for another kind of object");
    Ok(handler.keep())
}

/// The slot of `MPI_FILE_NULL` is the default for files.
fn with_slot<T>(library: &Library, kind: Kind, owner: Handle, work: impl FnOnce(&Slot) -> T) -> Result<T> {
    Ok(match kind {
        Kind::Window => work(&library.windows.get(owner)?.handler),
        Kind::File if owner == standard::FILE_NULL => work(library.file_handler()),
        Kind::File => work(&library.files.get(owner)?.handler),
        Kind::Session => work(&library.sessions.get(owner)?.handler),
        _ => work(&library.comms.get(owner)?.handler),
    })
}

/// The handler for an error of a call that names `owner`, and the handle that it is to be given.
pub(crate) fn responsible(library: &Library, kind: Kind, owner: Handle, error: &Error) -> Option<(Handle, Handler)> {
    let of = |kind, owner| with_slot(library, kind, owner, |slot| (owner, **slot.borrow().as_ref())).ok();
    let own = match kind {
        Kind::Handler => library.handlers.get(owner).ok().map(|handler| {
            (
                if matches!(**handler, Handler::Call(_, Kind::Session)) {
                    standard::SESSION_NULL
                } else {
                    standard::COMM_NULL
                },
                **handler,
            )
        }),
        Kind::File => of(kind, owner).or_else(|| of(kind, standard::FILE_NULL)),
        _ => of(kind, owner),
    };
    own.or_else(|| of(Kind::Comm, library.responsible_comm(error.context())?.handle()))
}

macro_rules! of_owner {
    ($($kind:ident $name:literal: $create:ident $get:ident $set:ident $call:ident;)*) => {$(
        pub fn $create(library: &Library, function: Callback) -> Result<Handle> {
            super::reduction::require_function(function)?;
            library.handlers.insert(Handler::Call(function, Kind::$kind))
        }

        pub fn $get(library: &Library, owner: Handle) -> Result<Handle> {
            library.handlers.publish(with_slot(library, Kind::$kind, owner, |slot| slot.borrow().clone())?)
        }

        pub fn $set(library: &Library, owner: Handle, handler: Ref<Handler>) -> Result<()> {
            let handler = checked(&handler, Kind::$kind)?;
            with_slot(library, Kind::$kind, owner, |slot| drop(slot.replace(handler)))
        }

        pub fn $call(library: &Library, owner: Handle, code: i32) -> Result<()> {
            match with_slot(library, Kind::$kind, owner, |slot| **slot.borrow().as_ref())? {
                Handler::Abort => crate::entry::die(library, &format!("{}: the program raised error {code}", $name), code),
                Handler::Return => {}
                Handler::Call(function, _) => library.mpi().call_out(|| crate::callback::handle_error(function, owner, code)),
            }
            Ok(())
        }
    )*};
}

of_owner! {
    Comm "MPI_Comm_call_errhandler": comm_create_errhandler comm_get_errhandler comm_set_errhandler comm_call_errhandler;
    Window "MPI_Win_call_errhandler": win_create_errhandler win_get_errhandler win_set_errhandler win_call_errhandler;
    File "MPI_File_call_errhandler": file_create_errhandler file_get_errhandler file_set_errhandler file_call_errhandler;
    Session "MPI_Session_call_errhandler": session_create_errhandler session_get_errhandler session_set_errhandler session_call_errhandler;
}

pub fn errhandler_free(library: &Library, handler: &mut Handle) -> Result<()> {
    library.handlers.free(handler, standard::ERRHANDLER_NULL)
}
