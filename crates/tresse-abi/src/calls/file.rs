//! Opening files, their views and their pointers.

use super::handler::Slot;
use crate::prelude::*;
use standard::*;
use std::ffi::{CStr, CString, OsStr};
use std::{os::unix::ffi::OsStrExt, path::Path};
use tresse_mpi::{OpenMode, View};

pub(crate) type File = Ref<FileObject>;

pub(crate) struct FileObject {
    pub file: tresse_mpi::File,
    pub handler: Slot,
    /// The bytes that a split collective has moved, between its two calls.
    pub split: Cell<Option<usize>>,
    amode: i32,
    hints: Hints,
    /// The etype, the filetype and the representation, as they were given.
    view: RefCell<([Shared<TypeObject>; 2], CString)>,
}

const EXTERNAL: &CStr = c"external32";

fn path(name: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(name.to_bytes()))
}

fn mode_of(amode: i32) -> Result<OpenMode> {
    let has = |bit: i32| amode & bit != 0;
    let choices = [MODE_RDONLY, MODE_WRONLY, MODE_RDWR].into_iter().filter(|bit| has(*bit)).count();
    require!(choices == 1, AMODE, "amode must have exactly one of MPI_MODE_RDONLY, MPI_MODE_WRONLY and MPI_MODE_RDWR");
    require!(!has(MODE_RDONLY) || !has(MODE_CREATE | MODE_EXCL), AMODE, "a file that is only read cannot be created");
    require!(!has(MODE_RDWR) || !has(MODE_SEQUENTIAL), AMODE, "a sequential file is either read or written");
    Ok(OpenMode {
        reads: !has(MODE_WRONLY),
        writes: !has(MODE_RDONLY),
        creates: has(MODE_CREATE),
        is_exclusive: has(MODE_EXCL),
        appends: has(MODE_APPEND),
        deletes_on_close: has(MODE_DELETE_ON_CLOSE),
        is_sequential: has(MODE_SEQUENTIAL),
    })
}

pub fn file_open(library: &Library, comm: Comm, name: &CStr, amode: i32, info: Option<Info>) -> Result<Handle> {
    comm.require_intra()?;
    let given = info
        .as_ref()
        .and_then(|info| u32::from_str_radix(super::info::value(info, c"file_perm")?.to_str().ok()?, 8).ok());
    let file = tresse_mpi::File::open(&comm, path(name), comm.agree(mode_of(amode))?, given.unwrap_or(0o666))?;
    let (hints, byte) =
        (Hints::of([("mpi_memory_alloc_kinds", "mpi,system".into())]), library.datatypes.get(BYTE)?.keep());
    hints.update(info);
    hints.set(c"filename".into(), name.into());
    let (handler, view) = (library.file_handler().clone(), RefCell::new(([byte.clone(), byte], c"native".into())));
    library.files.insert(FileObject { file, handler, split: Cell::new(None), amode, hints, view })
}

pub fn file_close(library: &Library, handle: &mut Handle) -> Result<()> {
    let closed = library.files.get(*handle)?.keep().file.close();
    closed.and(library.files.free(handle, FILE_NULL))
}

pub fn file_delete(_: &Library, name: &CStr, _: Option<Info>) -> Result<()> {
    tresse_mpi::delete_file(path(name))
}

pub fn file_get_amode(_: &Library, file: File) -> Result<i32> {
    Ok(file.amode)
}

pub fn file_get_atomicity(_: &Library, file: File) -> Result<bool> {
    Ok(file.file.is_atomic.get())
}

pub fn file_set_atomicity(_: &Library, file: File, is_atomic: bool) -> Result<()> {
    file.file.set_atomic(is_atomic)
}

pub fn file_get_group(_: &Library, file: File) -> Result<tresse_mpi::Group> {
    Ok(file.file.comm().group().clone())
}

pub fn file_get_info(_: &Library, file: File) -> Result<Hints> {
    Ok(file.hints.clone())
}

pub fn file_set_info(_: &Library, file: File, info: Option<Info>) -> Result<()> {
    file.hints.update(info);
    Ok(())
}

pub fn file_get_size(_: &Library, file: File) -> Result<i64> {
    file.file.size()
}

pub fn file_set_size(_: &Library, file: File, size: i64) -> Result<()> {
    file.file.set_size(size)
}

pub fn file_preallocate(_: &Library, file: File, size: i64) -> Result<()> {
    file.file.preallocate(size)
}

pub fn file_sync(_: &Library, file: File) -> Result<()> {
    file.file.sync()
}

fn is_representation(library: &Library, name: &CStr) -> bool {
    [c"native", c"internal", EXTERNAL].iter().any(|known| known.to_bytes().eq_ignore_ascii_case(name.to_bytes()))
        || library.representations.borrow().iter().any(|known| **known == *name)
}

pub fn file_set_view(
    library: &Library,
    file: File,
    displacement: i64,
    etype: Type,
    filetype: Type,
    representation: &CStr,
    info: Option<Info>,
) -> Result<()> {
    let view = || {
        let (name, is_current) = (representation.to_owned(), displacement == -1);
        require!(
            is_representation(library, representation),
            UNSUPPORTED_DATAREP,
            "{name:?} is not a data representation; use native or external32"
        );
        require!(
            etype.committed.get() && filetype.committed.get(),
            TYPE,
            "the etype and the filetype must be committed"
        );
        require!(
            is_current == file.file.mode.is_sequential,
            ARG,
            "disp must be MPI_DISPLACEMENT_CURRENT for a sequential file, and only for one"
        );
        let displacement =
            if is_current { byte_offset(&file, file.file.advance_shared_pointer(0)?)? } else { displacement };
        View::new(
            displacement,
            &etype.layout,
            &filetype.layout,
            EXTERNAL.to_bytes().eq_ignore_ascii_case(representation.to_bytes()),
        )
    };
    file.file.set_view(view())?;
    file.hints.update(info);
    file.view.replace(([etype.keep(), filetype.keep()], representation.into()));
    Ok(())
}

pub fn file_get_view(
    _: &Library,
    file: File,
    mut representation: Text,
) -> Result<(i64, Shared<TypeObject>, Shared<TypeObject>)> {
    let ([etype, filetype], name) = file.view.borrow().clone();
    representation.write(name.as_bytes(), MAX_DATAREP_STRING as usize)?;
    Ok((file.file.view().displacement as i64, etype, filetype))
}

pub fn file_get_type_extent(_: &Library, file: File, datatype: Type) -> Result<isize> {
    let (layout, is_external) = (&datatype.layout, file.file.view().is_external);
    Ok(if is_external && layout.contiguous_offset(2).is_some() {
        layout.external_size() as isize
    } else {
        layout.extent()
    })
}

fn byte_offset(file: &File, offset: i64) -> Result<i64> {
    let view = file.file.view();
    let position = usize::try_from(offset).ok().and_then(|offset| offset.checked_mul(view.unit));
    position
        .map(|position| view.offset_of(position) as i64)
        .ok_or_else(|| error!(ARG, "the offset is {offset}, which no file can have"))
}

pub fn file_get_byte_offset(_: &Library, file: File, offset: i64) -> Result<i64> {
    byte_offset(&file, offset)
}

pub fn file_get_position(_: &Library, file: File) -> Result<i64> {
    file.file.pointer()
}

pub fn file_get_position_shared(_: &Library, file: File) -> Result<i64> {
    file.file.advance_shared_pointer(0)
}

fn sought(file: &File, offset: i64, whence: i32, current: impl FnOnce() -> Result<i64>) -> Result<i64> {
    Ok(offset.saturating_add(match whence {
        SEEK_SET => 0,
        SEEK_CUR => current()?,
        SEEK_END => file.file.end()?,
        _ => return Err(error!(ARG, "whence is {whence}, but must be MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END")),
    }))
}

pub fn file_seek(_: &Library, file: File, offset: i64, whence: i32) -> Result<()> {
    file.file.seek(sought(&file, offset, whence, || file.file.pointer())?)
}

pub fn file_seek_shared(_: &Library, file: File, offset: i64, whence: i32) -> Result<()> {
    file.file.set_shared_pointer(|| sought(&file, offset, whence, || file.file.advance_shared_pointer(0)))
}

/// A representation with no conversion is the native one under another name.
pub fn register_datarep(
    library: &Library,
    name: &CStr,
    read: Callback,
    write: Callback,
    _extent: Callback,
    _state: Opaque,
) -> Result<()> {
    let (len, shown) = (name.count_bytes(), name.to_owned());
    require!(
        (1..MAX_DATAREP_STRING as usize).contains(&len),
        ARG,
        "the name has {len} bytes, but must have 1 to {}",
        MAX_DATAREP_STRING - 1
    );
    require!(!is_representation(library, name), DUP_DATAREP, "{shown:?} is a data representation already");
    require!(
        [read, write] == [Callback::NOTHING; 2],
        CONVERSION,
        "Tresse does not call conversion functions; use external32"
    );
    library.representations.borrow_mut().push(name.into());
    Ok(())
}
