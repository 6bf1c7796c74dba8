//! A trace starts in `MPI_Init`, where the rank becomes known, and its clocks are compared again in `MPI_Finalize`.

use crate::clocks::Clocks;
use crate::functions::{NAMES, next};
use crate::{notes::Notes, recorder};
use std::ffi::{CStr, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tresse_standard::{self as standard, COMM_SELF, COMM_WORLD, Departure};
use tresse_trace::{Record, Writer};

static CLOCKS: Mutex<Option<Clocks>> = Mutex::new(None);
static HAS_WORLD: AtomicBool = AtomicBool::new(false);

/// Whether `MPI_COMM_WORLD` exists.
pub fn has_world() -> bool {
    HAS_WORLD.load(Relaxed)
}

fn index_of(name: &CStr) -> usize {
    NAMES.iter().position(|known| *known == name).expect("the table has it")
}

fn library_version() -> String {
    let (mut text, mut len) = (vec![0_u8; standard::MAX_LIBRARY_VERSION_STRING as usize], 0);
    // SAFETY: the text has the room that the standard asks for.
    unsafe { next::Get_library_version(text.as_mut_ptr().cast(), &mut len) };
    let text = String::from_utf8_lossy(&text[..len as usize]);
    text.split(['\n', ',', '\0']).next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn begin(function: &CStr, initialize: impl FnOnce() -> c_int) -> c_int {
    let (time, code) = (tresse_trace::monotonic(), initialize());
    if code != standard::SUCCESS {
        return code;
    }
    HAS_WORLD.store(true, Relaxed);
    let mut clocks = Clocks::meet();
    let (identity, alignment) = (clocks.identity, clocks.compare(0));
    let _ = CLOCKS.lock().map(|mut kept| *kept = Some(clocks));
    let directory = std::path::PathBuf::from(std::env::var_os(standard::TRACE_VARIABLE).unwrap_or_default());
    let writer = match Writer::create(&directory, identity) {
        Ok(writer) => writer,
        Err(cause) => {
            recorder::complain(
                identity.rank,
                format_args!("goes on with no trace in {}: {cause}", directory.display()),
            );
            return code;
        }
    };
    writer.align(alignment);
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let program =
        std::env::args_os().collect::<Vec<_>>().join(" ".as_ref()).to_string_lossy().chars().take(500).collect();
    recorder::start(
        writer,
        identity.rank,
        Record::Begin { time, host, program, library: library_version() },
        index_of(function),
    );
    let (mut notes, observe) = (Notes::new(false), crate::entry(crate::OBSERVE));
    // SAFETY: MPI is initialized, and that is the type of the engine's function.
    unsafe {
        for (comm, name) in [(COMM_WORLD, c"MPI_COMM_WORLD"), (COMM_SELF, c"MPI_COMM_SELF")] {
            notes.communicator(comm, comm);
            notes.name(comm, name.as_ptr());
        }
        if !observe.is_null() {
            type Observe = extern "C" fn(unsafe extern "C" fn(&Departure));
            std::mem::transmute::<*mut c_void, Observe>(observe)(recorder::note_departure);
        }
    }
    recorder::leave_with(&notes.records);
    code
}

pub unsafe extern "C" fn init(argc: *mut c_void, argv: *mut c_void) -> c_int {
    // SAFETY: the program's own arguments.
    begin(c"PMPI_Init", || unsafe { next::Init(argc, argv) })
}

pub unsafe extern "C" fn init_thread(
    argc: *mut c_void,
    argv: *mut c_void,
    required: c_int,
    provided: *mut c_int,
) -> c_int {
    // SAFETY: the program's own arguments.
    begin(c"PMPI_Init_thread", || unsafe { next::Init_thread(argc, argv, required, provided) })
}

pub unsafe extern "C" fn finalize() -> c_int {
    recorder::enter(index_of(c"PMPI_Finalize"));
    if let Some(mut clocks) = CLOCKS.lock().ok().and_then(|mut clocks| clocks.take()) {
        recorder::align(clocks.compare(1));
        clocks.part();
    }
    // SAFETY: it takes nothing.
    let code = unsafe { next::Finalize() };
    HAS_WORLD.store(false, Relaxed);
    recorder::leave();
    code
}
