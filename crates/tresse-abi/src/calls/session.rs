//! Sessions, and communicators made from groups alone.

use super::buffered::Attachment;
use super::handler::{self, Slot};
use crate::entry::LOCK;
use crate::prelude::*;
use crate::table::{Kind, share};
use std::ffi::CStr;

pub(crate) type Session = Ref<SessionObject>;

pub(crate) struct SessionObject {
    pub handler: Slot,
    pub attachment: Rc<Attachment>,
}

/// Each process set, and the communicator that has its members.
const SETS: [(&CStr, Handle); 2] = [(c"mpi://WORLD", standard::COMM_WORLD), (c"mpi://SELF", standard::COMM_SELF)];

pub fn session_init(library: &Library, _: Option<Info>, handler: Ref<Handler>) -> Result<Handle> {
    let handler = handler::checked(&handler, Kind::Session)?.into();
    crate::life::retain(library)?;
    library.sessions.insert(SessionObject { handler, attachment: Rc::new(Attachment::new()) })
}

pub fn session_finalize(library: &Library, handle: &mut Handle) -> Result<()> {
    library.sessions.get(*handle)?.keep().attachment.flush(library)?;
    library.sessions.free(handle, standard::SESSION_NULL)?;
    crate::life::release(library, false)
}

pub fn session_get_info(_: &Library, _: Session) -> Result<Hints> {
    let level = if LOCK.expects_threads() { "MPI_THREAD_MULTIPLE" } else { "MPI_THREAD_SERIALIZED" };
    Ok(Hints::of([("thread_level", level.into()), ("mpi_memory_alloc_kinds", "mpi,system".into())]))
}

pub fn session_get_num_psets(_: &Library, _: Session, _: Option<Info>) -> Result<usize> {
    Ok(SETS.len())
}

pub fn session_get_nth_pset(
    _: &Library,
    _: Session,
    _: Option<Info>,
    n: i32,
    len: &mut i32,
    mut text: Text,
) -> Result<()> {
    let (name, _) =
        SETS.get(n as usize).ok_or_else(|| error!(ARG, "n is {n}, but there are {} process sets", SETS.len()))?;
    text.write(name.to_bytes(), count((*len).into(), "pset_len")?)?;
    *len = name.to_bytes_with_nul().len() as i32;
    Ok(())
}

pub fn group_from_session_pset(library: &Library, session: Session, name: &CStr) -> Result<tresse_mpi::Group> {
    let (set, shown) =
        (SETS.iter().find(|(known, _)| known.to_bytes().eq_ignore_ascii_case(name.to_bytes())), name.to_owned());
    let (_, comm) =
        set.ok_or_else(|| error!(ARG, "{shown:?} is not a process set; there are mpi://WORLD and mpi://SELF"))?;
    library.last_session.set(session.handle());
    Ok(library.comms.get(*comm)?.group().clone())
}

pub fn session_get_pset_info(library: &Library, session: Session, name: &CStr) -> Result<Hints> {
    Ok(Hints::of([("mpi_size", group_from_session_pset(library, session, name)?.size().to_string())]))
}

fn adopt(
    library: &Library,
    made: Option<Rc<tresse_mpi::Comm>>,
    info: Option<Info>,
    handler: Shared<Handler>,
) -> Result<Handle> {
    let Some(made) = made else { return Ok(standard::COMM_NULL) };
    let session = library.sessions.get(library.last_session.get()).ok().map(|session| session.attachment.clone());
    let comm = share(CommObject { session_attachment: session, ..CommObject::new(made, handler) });
    super::communicator::add_hints(&comm, info)?;
    library.comms.publish(comm)
}

fn backstage(library: &Library) -> &tresse_mpi::Comm {
    library.backstage.get().expect("it is made when the engine starts")
}

pub fn comm_create_from_group(
    library: &Library,
    group: Group,
    tag: &CStr,
    info: Option<Info>,
    handler: Ref<Handler>,
) -> Result<Handle> {
    let handler = handler::checked(&handler, Kind::Comm)?;
    adopt(library, backstage(library).create_named(&group, tag.to_bytes())?, info, handler)
}

pub fn intercomm_create_from_groups(
    library: &Library,
    local: Group,
    leader: i32,
    remote: Group,
    other: i32,
    tag: &CStr,
    info: Option<Info>,
    handler: Ref<Handler>,
) -> Result<Handle> {
    let (handler, size) = (handler::checked(&handler, Kind::Comm)?, local.size());
    if size == 0 {
        return Ok(standard::COMM_NULL);
    }
    require!((leader as usize) < size, RANK, "local_leader is {leader}, but the group has {size} ranks");
    adopt(
        library,
        backstage(library).create_named_inter([&local, &remote], [leader as u32, other as u32], tag.to_bytes())?,
        info,
        handler,
    )
}
