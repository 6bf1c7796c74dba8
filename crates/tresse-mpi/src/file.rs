//! MPI-IO, on any POSIX file system. Every rank opens the file itself.
//!
//! The shared pointer, and the lock of atomic mode, are in a small window on the first rank, so that neither needs
//! anything of the file system.

mod access;
mod mapped;
mod runs;
mod two_phase;
mod view;

pub use access::{Position, Transfer};
pub use view::View;

use crate::window::{Access, Flavor, LockKind, Update, Window};
use crate::{Class, Collective, Comm, Error, Result, require};
use mapped::LocalFile;
use rustix::fs::{FallocateFlags, Mode, OFlags};
use rustix::io::Errno;
use std::cell::{Cell, OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::{fs, io, rc::Rc};
use tresse_layout::{Buffer, Datatype, Operator, Primitive};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct OpenMode {
    pub reads: bool,
    pub writes: bool,
    pub creates: bool,
    pub is_exclusive: bool,
    pub appends: bool,
    pub deletes_on_close: bool,
    pub is_sequential: bool,
}

pub struct File {
    comm: Rc<Comm>,
    path: PathBuf,
    file: fs::File,
    /// The same file, once there are many short runs to write, if they can go through a mapping.
    local: OnceCell<Option<LocalFile>>,
    pub mode: OpenMode,
    view: RefCell<Rc<View>>,
    /// Every rank's view, once a collective access has needed them.
    views: RefCell<Option<Rc<[View]>>>,
    /// Where a collective access puts a block together, and marks what of it is written. Fresh pages would cost more.
    workbench: Cell<[Vec<u8>; 2]>,
    /// In elementary types, as is the shared one.
    pointer: Cell<i64>,
    window: Rc<Window>,
    counter: Rc<Datatype>,
    pub is_atomic: Cell<bool>,
}

fn explain(action: &str, path: &Path, cause: io::Error) -> Error {
    let class = match Errno::from_io_error(&cause) {
        Some(Errno::NOENT) => Class::NO_SUCH_FILE,
        Some(Errno::EXIST) => Class::FILE_EXISTS,
        Some(Errno::ACCESS | Errno::PERM) => Class::ACCESS,
        Some(Errno::NOSPC) => Class::NO_SPACE,
        Some(Errno::DQUOT) => Class::QUOTA,
        Some(Errno::ROFS) => Class::READ_ONLY,
        Some(Errno::TXTBSY | Errno::BUSY) => Class::FILE_IN_USE,
        Some(Errno::NAMETOOLONG | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP) => Class::BAD_FILE,
        _ => Class::IO,
    };
    Error::lazily(class, || format!("cannot {action} {}: {cause}", path.display()))
}

/// Without the prefix by which ROMIO is told the kind of file system.
fn plain_path(name: &Path) -> &Path {
    const KINDS: [&str; 8] = ["ufs", "nfs", "lustre", "gpfs", "pvfs2", "panfs", "xfs", "testfs"];
    let prefixed =
        name.to_str().and_then(|name| name.split_once(':')).filter(|(kind, _)| KINDS.contains(&&*kind.to_lowercase()));
    prefixed.map_or(name, |(_, rest)| Path::new(rest))
}

pub fn delete_file(name: &Path) -> Result<()> {
    fs::remove_file(plain_path(name)).map_err(|cause| explain("delete", name, cause))
}

impl File {
    pub fn open(comm: &Comm, name: &Path, mode: OpenMode, permissions: u32) -> Result<Self> {
        let (comm, path) = (comm.duplicate()?, plain_path(name));
        require!(
            comm.share(&mode)?.iter().all(|other| *other == mode),
            NOT_SAME,
            "the ranks give different access modes"
        );
        let open = |is_first: bool| {
            let access =
                [OFlags::RDONLY, OFlags::WRONLY, OFlags::RDWR][usize::from(mode.writes) << u8::from(mode.reads)];
            let mut flags = access | OFlags::CLOEXEC;
            flags.set(OFlags::CREATE, mode.creates);
            flags.set(OFlags::EXCL, mode.creates && mode.is_exclusive && is_first);
            let file = rustix::fs::open(path, flags, Mode::from_raw_mode(permissions)).map(fs::File::from);
            let is_directory = |file: &fs::File| file.metadata().is_ok_and(|status| status.is_dir());
            let file = file.and_then(|file| if is_directory(&file) { Err(Errno::ISDIR) } else { Ok(file) });
            file.map_err(|cause| explain("open", path, cause.into()))
        };
        let first = comm.agree((comm.rank() == 0).then(|| open(true)).transpose())?;
        let file = comm.agree(first.map_or_else(|| open(false), Ok))?;
        let len = if comm.rank() == 0 { size_of::<i64>() } else { 0 };
        // SAFETY: the window has memory of its own.
        let window = unsafe { Window::create(&comm, Flavor::Allocate, len, 1) }?;
        let (view, counter) =
            (RefCell::new(Rc::new(View::bytes())), Rc::new(Datatype::primitive(Primitive::Signed(8))));
        let (path, (local, views, workbench, pointer, is_atomic)) =
            (std::path::absolute(path).unwrap_or(path.to_owned()), Default::default());
        let file = Self { comm, path, file, local, mode, view, views, workbench, pointer, window, counter, is_atomic };
        if mode.appends {
            file.pointer.set(file.size()?);
            file.set_shared_pointer(|| file.size())?;
        }
        Ok(file)
    }

    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    fn fault(&self, action: &str, cause: impl Into<io::Error>) -> Error {
        explain(action, &self.path, cause.into())
    }

    pub fn close(&self) -> Result<()> {
        // A network file system reports a failed write when a descriptor is closed.
        let closed = access::close_a_copy(&self.file).map_err(|cause| self.fault("close", cause));
        self.window.free()?;
        let deleted = if self.mode.deletes_on_close { self.on_first(|| delete_file(&self.path)) } else { Ok(()) };
        closed.and(deleted)
    }

    /// Has the first rank do something once all are here, and gives all its result.
    fn on_first(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.comm.run(&Collective::Barrier)?;
        self.comm.agree(if self.comm.rank() == 0 { work() } else { Ok(()) })
    }

    pub fn size(&self) -> Result<i64> {
        Ok(self.file.metadata().map_err(|cause| self.fault("examine", cause))?.len() as i64)
    }

    fn require_resizable(&self, size: i64) -> Result<()> {
        require!(size >= 0, ARG, "size is {size}, but cannot be negative");
        self.require_access(true)?;
        self.require_random_access()?;
        require!(
            self.comm.share(&size)?.iter().all(|other| *other == size),
            NOT_SAME,
            "the ranks give different sizes"
        );
        Ok(())
    }

    pub fn set_size(&self, size: i64) -> Result<()> {
        self.require_resizable(size)?;
        self.on_first(|| self.file.set_len(size as u64).map_err(|cause| self.fault("resize", cause)))
    }

    pub fn preallocate(&self, size: i64) -> Result<()> {
        self.require_resizable(size)?;
        self.on_first(|| match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, size as u64) {
            Err(Errno::INVAL) if size == 0 => Ok(()),
            Err(Errno::OPNOTSUPP) => {
                self.file.set_len(size.max(self.size()?) as u64).map_err(|cause| self.fault("resize", cause))
            }
            result => result.map_err(|cause| self.fault("make room in", cause)),
        })
    }

    pub fn sync(&self) -> Result<()> {
        match rustix::fs::fdatasync(&self.file) {
            Err(Errno::INVAL) => Ok(()),
            result => result.map_err(|cause| self.fault("write", cause)),
        }
    }

    pub fn set_atomic(&self, is_atomic: bool) -> Result<()> {
        require!(
            self.comm.share(&is_atomic)?.iter().all(|other| *other == is_atomic),
            NOT_SAME,
            "the ranks give different flags"
        );
        self.is_atomic.set(is_atomic);
        Ok(())
    }

    pub fn view(&self) -> Rc<View> {
        self.view.borrow().clone()
    }

    /// Called by all, each with its view or the reason why it has none.
    pub fn set_view(&self, view: Result<View>) -> Result<()> {
        self.view.replace(Rc::new(self.comm.agree(view)?));
        self.views.take();
        self.pointer.set(0);
        self.set_shared_pointer(|| Ok(0))
    }

    fn require_access(&self, writes: bool) -> Result<()> {
        require!(self.mode.writes || !writes, READ_ONLY, "the file was opened with MPI_MODE_RDONLY");
        require!(self.mode.reads || writes, ACCESS, "the file was opened with MPI_MODE_WRONLY");
        Ok(())
    }

    fn require_random_access(&self) -> Result<()> {
        require!(!self.mode.is_sequential, UNSUPPORTED_OPERATION, "the file was opened with MPI_MODE_SEQUENTIAL");
        Ok(())
    }

    pub fn pointer(&self) -> Result<i64> {
        self.require_random_access().map(|()| self.pointer.get())
    }

    /// Where the file ends in the view.
    pub fn end(&self) -> Result<i64> {
        let view = self.view();
        Ok(view.position_of(self.size()? as u64).div_ceil(view.unit) as i64)
    }

    pub fn seek(&self, position: i64) -> Result<()> {
        require!(position >= 0, ARG, "the offset would be {position}, before the start of the view");
        self.require_random_access().map(|()| self.pointer.set(position))
    }

    /// Runs `work` under the file's lock.
    fn locked<T>(&self, kind: LockKind, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // Threads of one rank take turns too.
        self.comm.mpi.wait_until(|| self.window.require_passive(Some(0)).err());
        self.window.lock(0, kind)?;
        let result = work();
        self.window.unlock(0).and(result)
    }

    fn update_shared_pointer(&self, update: Update, value: i64) -> Result<i64> {
        let (operand, result) = (Buffer::from_bytes(&value.to_ne_bytes())?, Buffer::scratch(size_of::<i64>())?);
        let access = Access { rank: 0, displacement: 0, count: 1, datatype: &self.counter };
        // The update is atomic by itself, and so costs one round trip.
        self.locked(LockKind::Unchecked, || self.window.update(update, &operand, Some(&result), access, false))?;
        let mut bytes = [0; size_of::<i64>()];
        result.read(0, &mut bytes);
        Ok(i64::from_ne_bytes(bytes))
    }

    /// Moves the shared pointer, and returns where it was.
    pub fn advance_shared_pointer(&self, by: i64) -> Result<i64> {
        self.update_shared_pointer(Update::Combine(Operator::Sum), by)
    }

    /// Called by all. The first rank works out the `position`.
    pub fn set_shared_pointer(&self, position: impl FnOnce() -> Result<i64>) -> Result<()> {
        self.on_first(|| {
            let position = position()?;
            require!(position >= 0, ARG, "the offset would be {position}, before the start of the view");
            self.update_shared_pointer(Update::Replace, position).map(drop)
        })
    }
}
