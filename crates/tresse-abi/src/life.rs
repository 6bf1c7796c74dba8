//! When the engine starts and stops. `MPI_Init` and each session keep it running.

use crate::entry::{self, LOCK};
use crate::library::Phase;
use crate::prelude::*;
use tresse_boot::{Membership, Stage};
use tresse_config::Settings;
use tresse_mpi::{Mpi, Start};

fn start(library: &Library) -> Result<()> {
    let settings = Settings::from_environment().map_err(|cause| error!(ARG, "{cause}"))?;
    let joined = Membership::join().map_err(|cause| error!(OTHER, "{cause}"))?;
    let member = library.membership.get_or_init(|| joined);
    let Membership { rank, size, job, cores, ref locals, .. } = *member;
    let (segment, all_gather) = (std::os::fd::AsFd::as_fd(&member.segment), &|mine: &[u8]| member.all_gather(mine));
    let mpi = Mpi::start(Start {
        rank,
        size,
        job,
        locals,
        segment,
        cores,
        all_gather,
        settings,
        lock: &LOCK,
        fail: entry::fail,
        on_stall: entry::on_stall,
        own_strategies: library.own_strategies.take(),
    })?;
    let [world, alone, backstage] = tresse_mpi::Comm::predefined(mpi)?;
    for (handle, comm) in [(standard::COMM_WORLD, world), (standard::COMM_SELF, alone)] {
        let comm = CommObject::new(comm, library.handlers.get(standard::ERRORS_ARE_FATAL)?.keep());
        comm.name.replace(crate::predefined::name_of(handle));
        library.comms.predefine(handle, comm);
    }
    library.backstage.get_or_init(|| backstage);
    library
        .infos
        .get(standard::INFO_ENV)?
        .set(c"maxprocs".into(), std::ffi::CString::new(size.to_string()).unwrap_or_default());
    if member.is_supervised() || member.is_under_foreign_launcher() {
        crate::callback::flush_c_output_by_line();
    }
    library.mpi.set(Some(mpi));
    Ok(())
}

/// Returns whether the engine has only now been started.
pub(crate) fn retain(library: &Library) -> Result<bool> {
    let is_new = library.mpi.get().is_none();
    require!(
        !library.is_closed.get(),
        OTHER,
        "MPI_Finalize has closed the network; open a session before it, not after"
    );
    if is_new {
        entry::favour_this_thread();
        start(library)?;
    }
    library.membership.get().inspect(|member| member.report(Stage::Running { process: std::process::id() }));
    library.users.set(library.users.get() + 1);
    library.phase.set(Phase::Running);
    Ok(is_new)
}

/// Only after `MPI_Finalize` has every rank come this far. After a session, another may follow.
pub(crate) fn release(library: &Library, is_world: bool) -> Result<()> {
    library.users.set(library.users.get() - 1);
    if library.users.get() > 0 {
        return Ok(());
    }
    library.phase.set(Phase::Finalized);
    library.recent_comm.set(None);
    let (mpi, Some(member)) = (library.mpi(), library.membership.get()) else { return Ok(()) };
    crate::calls::name::unpublish_all(library);
    if !member.is_under_foreign_launcher() && !mpi.has_network() {
        member.report(Stage::Finalized);
    } else if is_world {
        library.is_closed.set(true);
        mpi.finish(|| member.report(Stage::Finalized));
    } else {
        mpi.drain();
        entry::finalize_at_exit();
    }
    crate::calls::process::wait_for_children(library);
    Ok(())
}
