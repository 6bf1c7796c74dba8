//! Starting, ending, and asking about the library and the machine.

use crate::entry::{self, LOCK};
use crate::library::Phase;
use crate::prelude::*;
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};
use tresse_boot::{Membership, Stage};
use tresse_config::Settings;
use tresse_mpi::{Collective, Mpi, Start};

pub fn init(library: &Library, argc: Opaque, argv: Opaque) -> Result<()> {
    init_thread(library, argc, argv, standard::THREAD_SINGLE).map(drop)
}

pub fn init_thread(library: &Library, _argc: Opaque, _argv: Opaque, required: i32) -> Result<i32> {
    require!(library.phase.get() == Phase::Uninitialized, OTHER, "MPI can be initialized only once in a process");
    let levels = [standard::THREAD_SINGLE, standard::THREAD_FUNNELED, standard::THREAD_SERIALIZED];
    let level = if levels.contains(&required) { required } else { standard::THREAD_MULTIPLE };
    let settings = Settings::from_environment().map_err(|cause| error!(ARG, "{cause}"))?;
    let joined = Membership::join().map_err(|cause| error!(OTHER, "{cause}"))?;
    let member = library.membership.get_or_init(|| joined);
    let Membership { rank, size, cores, ref locals, .. } = *member;
    let (segment, all_gather) = (std::os::fd::AsFd::as_fd(&member.segment), &|mine: &[u8]| member.all_gather(mine));
    let mpi =
        Mpi::start(Start { rank, size, locals, segment, cores, all_gather, settings, lock: &LOCK, fail: entry::fail })?;
    let (world, alone) = tresse_mpi::Comm::world_and_self(mpi)?;
    for (handle, comm) in [(standard::COMM_WORLD, world), (standard::COMM_SELF, alone)] {
        let comm = CommObject::new(comm, library.handlers.get(standard::ERRORS_ARE_FATAL)?.keep());
        comm.name.replace(crate::predefined::name_of(handle));
        library.comms.predefine(handle, comm);
    }
    library
        .infos
        .get(standard::INFO_ENV)?
        .set(c"maxprocs".into(), std::ffi::CString::new(size.to_string()).unwrap_or_default());
    if member.is_supervised() || member.is_under_foreign_launcher() {
        crate::callback::flush_c_output_by_line();
    }
    library.mpi.set(Some(mpi));
    library.threads.set(Some((level, std::thread::current().id())));
    library.phase.set(Phase::Running);
    if level != standard::THREAD_MULTIPLE && mpi.can_waive_lock() {
        // SAFETY: below that level, the standard has the program keep to one thread at a time in MPI.
        unsafe { LOCK.waive() };
        library.is_unguarded.set(true);
    }
    Ok(level)
}

pub fn finalize(library: &Library) -> Result<()> {
    for handle in [standard::COMM_SELF, standard::COMM_WORLD] {
        library.comms.get(handle)?.attributes.clear(library, handle)?;
    }
    // Messages that nobody waits for may still be on their way: their receivers have them once all are here.
    library.comms.get(standard::COMM_WORLD)?.run(&Collective::Barrier)?;
    library.phase.set(Phase::Finalized);
    library.is_unguarded.set(false);
    library.recent_comm.set(None);
    library.mpi().finish(|| _ = library.membership.get().inspect(|member| member.report(Stage::Finalized)));
    Ok(())
}

pub fn abort(library: &Library, _comm: Handle, code: i32) -> Result<()> {
    if !library.membership.get().is_some_and(Membership::is_supervised) {
        entry::die(library, &format!("the program called MPI_Abort with code {code}"), code);
    }
    entry::exit(library, Stage::Aborted { code }, code)
}

pub fn initialized(library: &Library) -> Result<bool> {
    Ok(library.mpi.get().is_some())
}

pub fn finalized(library: &Library) -> Result<bool> {
    Ok(library.phase.get() == Phase::Finalized)
}

pub fn query_thread(library: &Library) -> Result<Option<i32>> {
    Ok(library.threads.get().map(|(level, _)| level))
}

pub fn is_thread_main(library: &Library) -> Result<bool> {
    Ok(library.threads.get().is_some_and(|(_, main)| main == std::thread::current().id()))
}

pub fn get_version(_: &Library) -> Result<(i32, i32)> {
    Ok((5, 0))
}

pub fn abi_get_version(_: &Library) -> Result<(i32, i32)> {
    Ok((1, 0))
}

pub fn abi_get_info(_: &Library) -> Result<Hints> {
    let sizes = [
        ("mpi_aint_size", size_of::<isize>()),
        ("mpi_count_size", size_of::<i64>()),
        ("mpi_offset_size", size_of::<i64>()),
    ];
    Ok(Hints::of(sizes.map(|(key, size)| (key, size.to_string()))))
}

/// Tresse splits communicators by no hardware but the host, so it has no resource to name.
pub fn get_hw_resource_info(_: &Library) -> Result<Hints> {
    Ok(Hints::default())
}

pub fn get_library_version(_: &Library, mut version: Text) -> Result<usize> {
    version
        .write(concat!("Tresse ", env!("CARGO_PKG_VERSION")).as_bytes(), standard::MAX_LIBRARY_VERSION_STRING as usize)
}

pub fn get_processor_name(_: &Library, mut name: Text) -> Result<usize> {
    name.write(rustix::system::uname().nodename().to_bytes(), standard::MAX_PROCESSOR_NAME as usize)
}

/// The standard leaves its meaning to a profiler that replaces it.
pub fn pcontrol(_: &Library, _level: i32) -> Result<()> {
    Ok(())
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

pub fn wtime() -> f64 {
    seconds(clock_gettime(ClockId::Monotonic))
}

pub fn wtick() -> f64 {
    seconds(clock_getres(ClockId::Monotonic))
}

pub fn alloc_mem(_: &Library, size: i64, info: Option<Info>) -> Result<Opaque> {
    require!(size >= 0, ARG, "size is {size}, but cannot be negative");
    let asked =
        info.and_then(|info| super::info::value(&info, c"mpi_minimum_memory_alignment")?.to_str().ok()?.parse().ok());
    let alignment = asked.filter(|alignment: &usize| alignment.is_power_of_two()).unwrap_or(0).max(64);
    let mut memory = std::ptr::null_mut();
    // SAFETY: the alignment is a power of two, and the address is written to a local.
    let failed = unsafe { libc::posix_memalign(&mut memory, alignment, size as usize) };
    require!(failed == 0, NO_MEM, "no memory is left for {size} bytes");
    Ok(Opaque(memory.expose_provenance()))
}

pub fn free_mem(_: &Library, base: Opaque) -> Result<()> {
    // SAFETY: the program gives back what `alloc_mem` gave it.
    unsafe { libc::free(std::ptr::with_exposed_provenance_mut(base.0)) };
    Ok(())
}
