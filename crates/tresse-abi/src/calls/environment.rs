//! Starting, ending, and asking about the library and the machine.

use crate::entry::{self, LOCK};
use crate::prelude::*;
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};
use std::sync::LazyLock;
use tresse_boot::{Membership, Stage};
use tresse_mpi::Collective;

/// `MPI_Wtime` counts from here. Open MPI's starts near 0 too, and so its programs keep times in single precision.
static START_SECOND: LazyLock<i64> = LazyLock::new(|| {
    std::env::var(tresse_boot::START_VARIABLE).ok().and_then(|text| text.parse::<u32>().ok()).unwrap_or(0).into()
});

pub fn init(library: &Library, argc: Opaque, argv: Opaque) -> Result<()> {
    init_thread(library, argc, argv, standard::THREAD_SINGLE).map(drop)
}

pub fn init_thread(library: &Library, _argc: Opaque, _argv: Opaque, required: i32) -> Result<i32> {
    require!(library.threads.get().is_none(), OTHER, "MPI can be initialized only once in a process");
    LazyLock::force(&START_SECOND);
    let levels = [standard::THREAD_SINGLE, standard::THREAD_FUNNELED, standard::THREAD_SERIALIZED];
    let level = if levels.contains(&required) { required } else { standard::THREAD_MULTIPLE };
    // A session may have promised threads already.
    let is_alone = crate::life::retain(library)?;
    library.threads.set(Some((level, rustix::thread::gettid())));
    super::process::join_parent(library)?;
    if level != standard::THREAD_MULTIPLE && is_alone {
        LOCK.expect_one_thread();
    }
    Ok(level)
}

pub fn finalize(library: &Library) -> Result<()> {
    require!(
        library.threads.get().is_some() && !library.is_world_finalized.get(),
        OTHER,
        "it needs an MPI_Init of its own"
    );
    for handle in [standard::COMM_SELF, standard::COMM_WORLD] {
        library.comms.get(handle)?.attributes.clear(library, handle)?;
    }
    // Messages that nobody waits for may still be on their way: their receivers have them once all are here.
    // On the program's communicator, this could stand in for a barrier that the program has skipped.
    library.backstage.get().map(|all| all.run(&Collective::Barrier)).transpose()?;
    library.is_world_finalized.set(true);
    crate::life::release(library, true)
}

pub fn abort(library: &Library, _comm: Handle, code: i32) -> Result<()> {
    if !library.membership.get().is_some_and(Membership::is_supervised) {
        entry::die(library, &format!("the program called MPI_Abort with code {code}"), code);
    }
    entry::exit(library, Stage::Aborted { code }, code)
}

pub fn initialized(library: &Library) -> Result<bool> {
    Ok(library.threads.get().is_some())
}

pub fn finalized(library: &Library) -> Result<bool> {
    Ok(library.is_world_finalized.get())
}

pub fn query_thread(library: &Library) -> Result<i32> {
    Ok(library.threads.get().map_or(standard::THREAD_MULTIPLE, |(level, _)| level))
}

pub fn is_thread_main(library: &Library) -> Result<bool> {
    Ok(library.threads.get().is_some_and(|(_, main)| main == rustix::thread::gettid()))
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
    let now = clock_gettime(ClockId::Monotonic);
    seconds(Timespec { tv_sec: now.tv_sec - *START_SECOND, ..now })
}

pub fn wtick() -> f64 {
    seconds(clock_getres(ClockId::Monotonic))
}

pub fn alloc_mem(library: &Library, size: i64, info: Option<Info>) -> Result<Opaque> {
    require!(size >= 0, ARG, "size is {size}, but cannot be negative");
    let asked =
        info.and_then(|info| super::info::value(&info, c"mpi_minimum_memory_alignment")?.to_str().ok()?.parse().ok());
    let alignment = asked.filter(|alignment: &usize| alignment.is_power_of_two()).unwrap_or(1);
    library.mpi().allocate(size as usize, alignment).map(Opaque)
}

pub fn free_mem(library: &Library, base: Opaque) -> Result<()> {
    // SAFETY: the program gives back what `alloc_mem` gave it.
    unsafe { library.mpi().deallocate(base.0) };
    Ok(())
}
