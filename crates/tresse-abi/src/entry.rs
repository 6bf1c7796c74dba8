//! The way in and out of every call: the lock, the library's phase, and what becomes of an error.

use crate::library::Phase;
use crate::prelude::*;
use crate::table::Kind;
use std::ffi::c_int;
use tresse_boot::Stage;
use tresse_mpi::Lock;

pub(crate) static LOCK: Lock = Lock::new();

struct Guarded(Library);

// SAFETY: it is reached only through `with_library` and `Favour`, which hold the lock, and through `query`, which only reads.
unsafe impl Sync for Guarded {}

static LIBRARY: Guarded = Guarded(Library::new());

#[inline(always)]
pub(crate) fn with_library<T>(work: impl FnOnce(&'static Library) -> T) -> T {
    let _held = LOCK.hold();
    work(&LIBRARY.0)
}

/// The object whose handler gets any error of a call.
type Owner = (Kind, Handle);

/// A function's name, and the object that it is called on.
pub(crate) type Call = (&'static str, Owner);

pub(crate) const NO_CALL: Call = ("", (Kind::Comm, standard::COMM_NULL));

thread_local! {
    /// That of a thread that is not favoured.
    static CALL: Cell<Call> = const { Cell::new(NO_CALL) };
}

pub(crate) fn favour_this_thread() {
    LOCK.favour_this_thread();
    CALL.set(NO_CALL);
}

/// Notes a call that may wait.
#[inline(always)]
pub(crate) fn note_call(library: &Library, call: Call) {
    if LOCK.is_held_by_favour() { library.call.set(call) } else { CALL.set(call) }
}

pub(crate) fn current_call(library: &Library) -> Call {
    // The favour may have ended during the call.
    if LOCK.is_held_by_favour() || CALL.get() == NO_CALL { library.call.get() } else { CALL.get() }
}

/// For the layer below, which holds the lock.
pub(crate) fn on_stall(is_new: bool) {
    crate::stall::tell_launcher(&LIBRARY.0, is_new);
}

/// Runs a call's body.
#[inline(always)]
pub(crate) fn enter(
    name: &'static str,
    owner: Owner,
    anytime: bool,
    body: impl FnOnce(&'static Library) -> Result<()>,
) -> c_int {
    let result = with_library(
        #[inline(always)]
        |library| {
            if library.phase.get() != Phase::Running {
                prepare(library, anytime)?;
            }
            note_call(library, (name, owner));
            body(library)
        },
    );
    conclude(name, owner, result)
}

/// As `enter`, for a call that only reads what no helper thread changes. Programs make such calls from any thread,
/// whatever they have promised, so it leaves no trace in the lock unless that expects threads.
#[inline(always)]
pub(crate) fn query(
    name: &'static str,
    owner: Owner,
    anytime: bool,
    body: impl FnOnce(&'static Library) -> Result<()>,
) -> c_int {
    match LIBRARY.0.phase.get() == Phase::Running && !LOCK.expects_threads() {
        true => conclude(name, owner, body(&LIBRARY.0)),
        false => enter(name, owner, anytime, body),
    }
}

/// A shortcut's hold on the library.
pub(crate) struct Favour(#[expect(dead_code, reason = "it is only let go")] tresse_mpi::Held<'static>);

impl Favour {
    /// `None` if the lock would take more than a store.
    #[inline(always)]
    pub fn take() -> Option<Self> {
        LOCK.hold_by_favour().map(Self)
    }

    /// If it is running.
    #[inline(always)]
    pub fn library(&self) -> Option<&Library> {
        (LIBRARY.0.phase.get() == Phase::Running).then_some(&LIBRARY.0)
    }

    /// It lasts for the shortcut: no other thread may free a communicator during a collective, and nothing else waits.
    #[inline(always)]
    pub fn comm(&self, handle: Handle) -> Option<&'static tresse_mpi::Comm> {
        let recent = LIBRARY.0.recent_comm.get().filter(|(known, _)| *known == handle);
        recent.map(|(_, comm)| comm).or_else(|| {
            std::hint::cold_path();
            self.library()?;
            let comm: &tresse_mpi::Comm = &LIBRARY.0.comms.peek(handle)?.inner;
            LIBRARY.0.recent_comm.set(Some((handle, comm)));
            Some(comm)
        })
    }

    #[inline(always)]
    pub fn note_call(&self, call: Call) {
        LIBRARY.0.call.set(call);
    }
}

#[inline(always)]
pub(crate) fn conclude(name: &'static str, owner: Owner, result: Result<()>) -> c_int {
    match result {
        Ok(()) => standard::SUCCESS,
        Err(error) => raise(name, owner, error),
    }
}

#[cold]
fn prepare(library: &Library, anytime: bool) -> Result<()> {
    library.predefine();
    require!(anytime || library.phase.get() != Phase::Finalized, OTHER, "called after MPI_Finalize");
    require!(anytime, OTHER, "called before MPI_Init");
    Ok(())
}

/// The tool interface works at any time, returns its errors, and calls no handler.
pub(crate) fn enter_tool(name: &'static str, body: impl FnOnce(&'static Library) -> Result<()>) -> c_int {
    with_library(|library| {
        library.predefine();
        let Err(error) = body(library) else { return standard::SUCCESS };
        let error =
            if error.class().0 < standard::T_ERR_CANNOT_INIT { error.reclassed(Class::T_INVALID) } else { error };
        library.errors.note(name, &error);
        error.class().0
    })
}

/// Peers on the network, and another launcher, must be told once that this rank has finished, and after a session nobody knows whether it has.
pub(crate) fn finalize_at_exit() {
    extern "C" fn finalize() {
        with_library(|library| {
            if library.users.get() == 0 && !library.is_closed.replace(true) {
                library.mpi().finish(|| _ = library.membership.get().inspect(|member| member.report(Stage::Finalized)));
            }
        });
    }
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(finalize) };
}

/// For a thread that does not hold the lock.
pub(crate) fn exit_at_once(status: c_int) -> ! {
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(status) }
}

#[cold]
#[inline(never)]
fn raise(name: &'static str, (kind, owner): Owner, error: Error) -> c_int {
    let code = error.class().0;
    let handling = with_library(|library| {
        let report = library.errors.note(name, &error);
        match crate::calls::handler::responsible(library, kind, owner, &error) {
            Some((_, Handler::Return)) => None,
            Some((comm, Handler::Call(function, _))) => Some((function, comm)),
            Some((_, Handler::Abort)) | None => die(library, &report, code),
        }
    });
    handling.inspect(|(function, comm)| crate::callback::handle_error(*function, *comm, code));
    code
}

/// Reports a fatal error and ends the job.
pub(crate) fn die(library: &Library, report: &str, code: c_int) -> ! {
    if library.membership.get().is_none() {
        // Before MPI_Init too, the launcher should learn that the rank has explained itself.
        let _ = tresse_boot::Membership::join().map(|member| library.membership.set(member));
    }
    let rank = library.membership.get().map(|member| format!("rank {}: ", member.rank)).unwrap_or_default();
    crate::callback::flush_c_output();
    if library.membership.get().is_some_and(|member| !member.is_first_to_fail()) {
        // The launcher ends this rank once the first has explained.
        std::thread::sleep(std::time::Duration::from_secs(5));
    }
    // Whatever opens a file can meet this, so its cure is given here.
    let lacks_descriptors = report.contains(&std::io::Error::from_raw_os_error(libc::EMFILE).to_string());
    let cure = if lacks_descriptors { "; raise `ulimit -n`" } else { "" };
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("tresse: {rank}{report}{cure}\n").as_bytes());
    exit(library, Stage::Failed { code }, code)
}

/// For a fault that the layer below meets while it holds the lock.
pub(crate) fn fail(error: Error) -> ! {
    die(&LIBRARY.0, &error.to_string(), error.class().0)
}

/// Ends this rank without the program's exit handlers, which might call MPI and wait for ever.
pub(crate) fn exit(library: &Library, stage: Stage, code: c_int) -> ! {
    crate::callback::flush_c_output();
    library.membership.get().inspect(|member| member.report(stage));
    exit_at_once(tresse_boot::exit_status(code).into())
}

/// Has `tell` called for each packet, with the lock held. MPI must be initialized.
pub(crate) extern "C" fn observe(tell: unsafe extern "C" fn(&standard::Departure)) {
    let observer =
        move |tresse_mpi::Departure { peer, route, bytes, frames, waited, is_resent }: tresse_mpi::Departure| {
            let departure = standard::Departure {
                rail: route.name.as_ptr(),
                rail_len: route.name.len(),
                waited: (waited * 1e9) as u64,
                peer: peer.0,
                bytes: bytes as u32,
                frames: frames as u32,
                is_resent,
                is_forwarded: route.is_detour,
            };
            // SAFETY: the name lasts for the call.
            unsafe { tell(&departure) }
        };
    with_library(|library| library.mpi().observe(Box::new(observer)));
}

pub(crate) extern "C" fn peer_counts(comm: Handle) -> standard::PeerCounts {
    with_library(|library| {
        let Ok(comm) = library.comms.get(comm) else { return Default::default() };
        let neighbors = comm.topology().map(|topology| topology.neighbors(comm.rank())).unwrap_or_default();
        standard::PeerCounts {
            peers: comm.target_count(),
            sources: neighbors[0].len(),
            destinations: neighbors[1].len(),
        }
    })
}

/// The index of the first request that is complete, or else `count`. It changes nothing, and raises no error.
///
/// # Safety
/// There must be that many.
pub(crate) unsafe extern "C" fn first_complete(requests: *const Handle, count: usize) -> usize {
    // SAFETY: the caller's promise.
    let requests = unsafe { std::slice::from_raw_parts(requests, count) };
    with_library(|library| {
        let found = (library.phase.get() == Phase::Running).then(|| crate::requests::scan(library, requests));
        if let Some(Ok(Some(Some(index)))) = found { index } else { count }
    })
}
