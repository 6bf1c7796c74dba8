//! Buffers for buffered sends: one for the process, and one for each communicator and session.

use super::session::Session;
use crate::prelude::*;
use crate::requests;
use tresse_mpi::{SendBuffer, Task};

pub(crate) struct Attachment(RefCell<Option<Attached>>);

struct Attached {
    address: usize,
    size: usize,
    buffer: Rc<SendBuffer>,
}

impl Attachment {
    pub const fn new() -> Self {
        Self(RefCell::new(None))
    }

    fn buffer(&self) -> Option<Rc<SendBuffer>> {
        self.0.borrow().as_ref().map(|attached| attached.buffer.clone())
    }

    fn attach(&self, library: &Library, Opaque(address): Opaque, size: i64) -> Result<()> {
        require!(self.buffer().is_none(), BUFFER, "a buffer is attached already; detach it first");
        let automatic = address == standard::BUFFER_AUTOMATIC.addr();
        require!(automatic || size >= 0, ARG, "size is {size}, but cannot be negative");
        let (size, capacity) = if automatic { (0, usize::MAX) } else { (size as usize, size as usize) };
        self.0.replace(Some(Attached { address, size, buffer: SendBuffer::new(library.mpi(), capacity) }));
        Ok(())
    }

    fn start_flush(&self, library: &Library) -> Task {
        let buffer = self.buffer();
        library.mpi().spawn(async move {
            match buffer {
                Some(buffer) => buffer.flushed().await,
                None => Ok(()),
            }
        })
    }

    pub fn flush(&self, library: &Library) -> Result<()> {
        self.buffer().map_or(Ok(()), |buffer| library.mpi().block_on(buffer.flushed()))
    }

    fn detach(&self, library: &Library) -> Result<(Opaque, usize)> {
        self.flush(library)?;
        Ok(self.0.take().map_or((Opaque(0), 0), |attached| (Opaque(attached.address), attached.size)))
    }
}

pub(super) fn for_comm(library: &Library, comm: &CommObject) -> Result<Rc<SendBuffer>> {
    let buffer = comm
        .attachment
        .buffer()
        .or_else(|| comm.session_attachment.as_ref()?.buffer())
        .or_else(|| library.attachment.buffer());
    buffer.ok_or_else(|| error!(BUFFER, "a buffered send needs a buffer; call MPI_Buffer_attach first"))
}

pub fn buffer_attach(library: &Library, buffer: Opaque, size: i64) -> Result<()> {
    library.attachment.attach(library, buffer, size)
}

pub fn buffer_detach(library: &Library) -> Result<(Opaque, usize)> {
    library.attachment.detach(library)
}

pub fn buffer_flush(library: &Library) -> Result<()> {
    library.attachment.flush(library)
}

pub fn buffer_iflush(library: &Library) -> Result<Handle> {
    requests::of_task(library, library.attachment.start_flush(library))
}

pub fn comm_attach_buffer(library: &Library, comm: Comm, buffer: Opaque, size: i64) -> Result<()> {
    comm.attachment.attach(library, buffer, size)
}

pub fn comm_detach_buffer(library: &Library, comm: Comm) -> Result<(Opaque, usize)> {
    comm.attachment.detach(library)
}

pub fn comm_flush_buffer(library: &Library, comm: Comm) -> Result<()> {
    comm.attachment.flush(library)
}

pub fn comm_iflush_buffer(library: &Library, comm: Comm) -> Result<Handle> {
    requests::of_task(library, comm.attachment.start_flush(library))
}

pub fn session_attach_buffer(library: &Library, session: Session, buffer: Opaque, size: i64) -> Result<()> {
    session.attachment.attach(library, buffer, size)
}

pub fn session_detach_buffer(library: &Library, session: Session) -> Result<(Opaque, usize)> {
    session.attachment.detach(library)
}

pub fn session_flush_buffer(library: &Library, session: Session) -> Result<()> {
    session.attachment.flush(library)
}

pub fn session_iflush_buffer(library: &Library, session: Session) -> Result<Handle> {
    requests::of_task(library, session.attachment.start_flush(library))
}
