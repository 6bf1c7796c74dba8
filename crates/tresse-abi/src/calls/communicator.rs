//! Making, freeing and asking about communicators.

use super::point_to_point::checked_tag;
use crate::prelude::*;
use std::ffi::CStr;
use tresse_mpi::{Comparison, Group as Members, Service};

/// The handle of what `parent` has made, or the null one.
pub(super) fn adopt(library: &Library, parent: &Comm, made: Option<Rc<tresse_mpi::Comm>>) -> Result<Handle> {
    made.map_or(Ok(standard::COMM_NULL), |made| library.comms.publish(parent.derive(made)))
}

pub fn comm_rank(_: &Library, comm: Comm) -> Result<u32> {
    Ok(comm.rank())
}

pub fn comm_size(_: &Library, comm: Comm) -> Result<usize> {
    Ok(comm.size())
}

pub fn comm_group(_: &Library, comm: Comm) -> Result<Members> {
    Ok(comm.group().clone())
}

pub fn comm_test_inter(_: &Library, comm: Comm) -> Result<bool> {
    Ok(comm.remote_group().is_some())
}

pub fn comm_remote_group(_: &Library, comm: Comm) -> Result<Members> {
    comm.remote_group().cloned().ok_or_else(|| error!(COMM, "the communicator is not an intercommunicator"))
}

pub fn comm_remote_size(library: &Library, comm: Comm) -> Result<usize> {
    comm_remote_group(library, comm).map(|group| group.size())
}

pub fn comm_compare(_: &Library, first: Comm, second: Comm) -> Result<i32> {
    let remote = match (first.remote_group(), second.remote_group()) {
        (Some(first), Some(second)) => first.compare(second),
        (None, None) => Comparison::SameOrder,
        _ => Comparison::Unequal,
    };
    let same_order = if first.handle() == second.handle() { standard::IDENT } else { standard::CONGRUENT };
    Ok(super::group::comparison_code(first.group().compare(second.group()).max(remote), same_order))
}

fn dress_copy(
    library: &Library,
    original: &Comm,
    made: Rc<tresse_mpi::Comm>,
    info: Option<Info>,
) -> Result<Shared<CommObject>> {
    let (copy, original) = (original.derive(made), original.keep());
    add_hints(&copy, info)?;
    original.attributes.copy_to(library, original.handle(), &copy.attributes).map(|()| copy)
}

pub(super) fn add_hints(comm: &CommObject, info: Option<Info>) -> Result<()> {
    let (hints, mut service) = (info.map(|info| info.0.borrow().clone()).unwrap_or_default(), comm.service());
    for (key, value) in &hints {
        let text = value.to_string_lossy();
        let bad = |expected: &str| {
            Error::lazily(Class::INFO_VALUE, || format!("{key:?} is {text:?}, but must be {expected}"))
        };
        match key.to_bytes() {
            b"tresse_priority" => service.priority = text.trim().parse().map_err(|_| bad("a whole number"))?,
            b"tresse_share" => {
                service.share = text
                    .trim()
                    .parse()
                    .ok()
                    .filter(|share| *share > 0)
                    .ok_or_else(|| bad("a whole number from 1 up"))?
            }
            b"tresse_strategy" => {
                let named = comm.mpi().strategy_named(&text);
                service.strategy = Some(named.map_err(|error| error.reclassed(Class::INFO_VALUE))?)
            }
            _ => {}
        }
    }
    comm.set_service(Some(service).filter(|service| *service != Service::default()));
    let is_known = |key: &CStr| [&b"mpi_"[..], b"tresse_"].iter().any(|family| key.to_bytes().starts_with(family));
    hints.into_iter().filter(|(key, _)| is_known(key)).for_each(|(key, value)| comm.hints.set(key, value));
    Ok(())
}

pub fn comm_dup(library: &Library, comm: Comm) -> Result<Shared<CommObject>> {
    comm_dup_with_info(library, comm, None)
}

pub fn comm_dup_with_info(library: &Library, comm: Comm, info: Option<Info>) -> Result<Shared<CommObject>> {
    dress_copy(library, &comm, comm.duplicate()?, info)
}

pub fn comm_idup(library: &Library, comm: Comm) -> Result<(Shared<CommObject>, Handle)> {
    comm_idup_with_info(library, comm, None)
}

pub fn comm_idup_with_info(library: &Library, comm: Comm, info: Option<Info>) -> Result<(Shared<CommObject>, Handle)> {
    let (made, task) = comm.start_duplicate()?;
    Ok((dress_copy(library, &comm, made, info)?, crate::requests::of_task(library, task)?))
}

pub fn comm_split(library: &Library, comm: Comm, color: i32, key: i32) -> Result<Handle> {
    require!(color >= 0 || color == UNDEFINED, ARG, "color is {color}, but must be MPI_UNDEFINED or not negative");
    adopt(library, &comm, comm.split(u32::try_from(color).ok(), key, None)?)
}

/// The only resource that Tresse splits by is shared memory. For any other, the standard lets it give no communicator.
pub fn comm_split_type(library: &Library, comm: Comm, kind: i32, key: i32, info: Option<Info>) -> Result<Handle> {
    let resource = info.and_then(|info| super::info::value(&info, c"mpi_hw_resource_type"));
    let is_guided = matches!(kind, standard::COMM_TYPE_HW_GUIDED | standard::COMM_TYPE_RESOURCE_GUIDED);
    let by_host =
        kind == standard::COMM_TYPE_SHARED || (is_guided && resource.as_deref() == Some(c"mpi_shared_memory"));
    adopt(library, &comm, comm.split(by_host.then(|| comm.host_color()), key, None)?)
}

pub fn comm_create(library: &Library, comm: Comm, group: Group) -> Result<Handle> {
    adopt(library, &comm, comm.create(&group)?)
}

pub fn comm_create_group(library: &Library, comm: Comm, group: Group, tag: i32) -> Result<Handle> {
    comm.require_intra()?;
    adopt(library, &comm, comm.create_group(&group, checked_tag(tag)?)?)
}

pub fn intercomm_create(
    library: &Library,
    local: Comm,
    leader: i32,
    bridge: Handle,
    remote_leader: i32,
    tag: i32,
) -> Result<Handle> {
    local.require_intra()?;
    let (leader, tag) = (local.target(leader, "local_leader")?, checked_tag(tag)?);
    let bridge = (leader == local.rank()).then(|| library.comms.get(bridge)).transpose()?;
    let bridge = bridge
        .as_ref()
        .map(|bridge| bridge.target(remote_leader, "remote_leader").map(|rank| (&*bridge.inner, rank)))
        .transpose()?;
    adopt(library, &local, Some(local.create_inter(leader, bridge, tag)?))
}

pub fn intercomm_merge(library: &Library, comm: Comm, high: bool) -> Result<Handle> {
    adopt(library, &comm, Some(comm.merge(high)?))
}

pub fn comm_free(library: &Library, handle: &mut Handle) -> Result<()> {
    let comm = library.comms.get(*handle)?.keep();
    require!(!comm.is_predefined(), COMM, "a predefined communicator cannot be freed");
    comm.attributes.clear(library, *handle)?;
    comm.attachment.flush(library)?;
    library.recent_comm.set(None);
    library.relations().parent.set(library.relations().parent.get().filter(|parent| parent != handle));
    library.comms.free(handle, standard::COMM_NULL)
}

pub fn comm_disconnect(library: &Library, handle: &mut Handle) -> Result<()> {
    let comm = library.comms.get(*handle)?.keep();
    comm_free(library, handle).and_then(|()| comm.run(&tresse_mpi::Collective::Barrier))
}

pub fn comm_set_info(_: &Library, comm: Comm, info: Option<Info>) -> Result<()> {
    add_hints(&comm, info)
}

pub fn comm_get_info(_: &Library, comm: Comm) -> Result<Hints> {
    Ok(comm.hints.clone())
}

pub fn comm_set_name(_: &Library, comm: Comm, name: &CStr) -> Result<()> {
    comm.name.replace(super::datatype::object_name(name));
    Ok(())
}

pub fn comm_get_name(library: &Library, comm: Handle, name: Text) -> Result<usize> {
    super::datatype::write_name(comm, standard::COMM_NULL, name, || Ok(library.comms.get(comm)?.name.borrow().clone()))
}
