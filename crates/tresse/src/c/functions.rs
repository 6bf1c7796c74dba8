//! The functions of `tresse.h`, which states the contract of each.

use crate::error::require;
use crate::plain::Loan;
use crate::{Channel, Communicator, Error, ErrorKind, Handlers, Packing, Remote, Result, Service, Unpacking};
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const ANY_SOURCE: c_int = -1;
const SAFER: c_int = 1;
const LATER: c_int = 2;
const CHEAPER: c_int = 3;
const EXPRESS: c_int = 4;

type Handler = unsafe extern "C" fn(*mut c_void, c_int, *const u8, usize, *mut *mut u8, *mut usize) -> c_int;

struct State {
    world: Option<Communicator>,
    handlers: Option<Handlers>,
    remote: Option<Arc<Remote>>,
}

static STATE: Mutex<State> = Mutex::new(State { world: None, handlers: None, remote: None });

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub(super) fn named(name: &[u8]) -> Option<*mut c_void> {
    Some(match name.strip_prefix(b"tresse_")? {
        b"init" => init as _,
        b"finalize" => finalize as _,
        b"rank" => rank as _,
        b"size" => size as _,
        b"last_error" => last_error as _,
        b"channel_open" => channel_open as _,
        b"channel_close" => channel_close as _,
        b"begin_packing" => begin_packing as _,
        b"pack" => pack as _,
        b"end_packing" => end_packing as _,
        b"begin_unpacking" => begin_unpacking as _,
        b"unpack" => unpack as _,
        b"end_unpacking" => end_unpacking as _,
        b"register" => register as _,
        b"serve" => serve as _,
        b"call" => call as _,
        _ => return None,
    })
}

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn mistake(words: &str) -> Error {
    Error::new(ErrorKind::Argument, words)
}

fn world() -> Result<Communicator> {
    state().world.clone().ok_or_else(|| mistake("tresse_init has not been called"))
}

fn conclude(work: impl FnOnce() -> Result<()>) -> c_int {
    let Err(error) = work() else { return 0 };
    LAST_ERROR.set(CString::new(error.to_string().replace('\0', " ")).unwrap_or_default());
    1 + error.kind() as c_int
}

fn given<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| mistake("a pointer is null"))
}

fn rank_of(rank: c_int) -> Result<usize> {
    require!(rank >= 0, Argument, "the rank is {rank}, but cannot be negative");
    Ok(rank as usize)
}

unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the program gives a C string, or null.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

unsafe fn memory(address: *const u8, len: usize) -> Result<Loan<'static>> {
    require!(len == 0 || !address.is_null(), Argument, "the buffer of {len} bytes is null");
    // SAFETY: the program keeps it for as long as the header says.
    Ok(unsafe { Loan::raw(if len == 0 { std::ptr::dangling() } else { address }, len, 0) })
}

extern "C" fn init() -> c_int {
    conclude(|| {
        require!(world().is_err(), Argument, "tresse_init has been called already");
        crate::init().map(|world| state().world = Some(world))
    })
}

extern "C" fn finalize() -> c_int {
    conclude(|| {
        let (_world, remote) = (world()?, state().remote.clone());
        remote.map(|remote| remote.settle()).transpose()?;
        let ended = std::mem::replace(&mut *state(), State { world: None, handlers: None, remote: None });
        drop(ended);
        Ok(())
    })
}

extern "C" fn rank() -> c_int {
    world().map_or(-1, |world| world.rank() as c_int)
}

extern "C" fn size() -> c_int {
    world().map_or(-1, |world| world.size() as c_int)
}

extern "C" fn last_error() -> *const c_char {
    LAST_ERROR.with_borrow(|words| words.as_ptr())
}

unsafe extern "C" fn channel_open(
    priority: c_int,
    strategy: *const c_char,
    rails: *const c_char,
    made: Option<&mut *mut Channel>,
) -> c_int {
    // SAFETY: the program's own arguments.
    let (strategy, rails) = unsafe { (text(strategy), text(rails).unwrap_or_default()) };
    let rails = rails.split([',', ' ']).filter(|rail| !rail.is_empty()).map(Into::into).collect();
    let service = Service { priority, strategy, rails, ..Service::default() };
    conclude(|| {
        given(made)
            .and_then(|made| Channel::open(&world()?, &service).map(|channel| *made = Box::into_raw(channel.into())))
    })
}

extern "C" fn channel_close(channel: Option<Box<Channel>>) -> c_int {
    conclude(|| given(channel).map(drop))
}

extern "C" fn begin_packing(
    channel: Option<&'static Channel>,
    to: c_int,
    made: Option<&mut *mut Packing<'static>>,
) -> c_int {
    conclude(|| {
        given(made)
            .and_then(|made| given(channel)?.begin_packing(rank_of(to)?).map(|it| *made = Box::into_raw(it.into())))
    })
}

unsafe extern "C" fn pack(message: Option<&mut Packing<'static>>, data: *const u8, len: usize, mode: c_int) -> c_int {
    // SAFETY: the program's own arguments.
    let data = unsafe { memory(data, len) };
    conclude(|| match mode {
        SAFER => given(message).and_then(|message| data.map(|data| message.copy(data))),
        LATER | CHEAPER => given(message).and_then(|message| data.map(|data| message.borrow(data))),
        _ => Err(mistake("a piece is packed as TRESSE_SAFER, TRESSE_LATER or TRESSE_CHEAPER")),
    })
}

extern "C" fn end_packing(message: Option<Box<Packing>>) -> c_int {
    conclude(|| given(message)?.end())
}

extern "C" fn begin_unpacking(
    channel: Option<&'static Channel>,
    from: c_int,
    source: Option<&mut c_int>,
    made: Option<&mut *mut Unpacking<'static>>,
) -> c_int {
    conclude(|| {
        let (made, from) = (given(made)?, (from != ANY_SOURCE).then(|| rank_of(from)).transpose()?);
        let message = given(channel)?.begin_unpacking(from)?;
        source.into_iter().for_each(|source| *source = message.source() as c_int);
        *made = Box::into_raw(message.into());
        Ok(())
    })
}

unsafe extern "C" fn unpack(
    message: Option<&mut Unpacking<'static>>,
    buffer: *mut u8,
    len: usize,
    mode: c_int,
) -> c_int {
    // SAFETY: the program's own arguments.
    let buffer = unsafe { memory(buffer, len) };
    conclude(|| match mode {
        EXPRESS => given(message)?.fill(buffer?),
        CHEAPER => given(message)?.fill_later(buffer?),
        _ => Err(mistake("a piece is unpacked as TRESSE_EXPRESS or TRESSE_CHEAPER")),
    })
}

extern "C" fn end_unpacking(message: Option<Box<Unpacking>>) -> c_int {
    conclude(|| given(message)?.end())
}

unsafe extern "C" fn register(name: *const c_char, handler: Option<Handler>, own: *mut c_void) -> c_int {
    // SAFETY: the program's own argument.
    let (name, own) = (unsafe { text(name) }, own.expose_provenance());
    conclude(|| {
        let (name, handler, mut state) = (given(name)?, given(handler)?, state());
        require!(state.remote.is_none(), Argument, "handlers are registered before tresse_serve");
        let run = move |context: &crate::Context, argument: &[u8]| {
            let (own, mut reply, mut len) = (std::ptr::with_exposed_provenance_mut(own), std::ptr::null_mut(), 0);
            // SAFETY: it is called as the header says, and what it has put in `reply` is from malloc.
            let (code, bytes) = unsafe {
                let code =
                    handler(own, context.caller as c_int, argument.as_ptr(), argument.len(), &mut reply, &mut len);
                let bytes = memory(reply, len).map(|reply| reply.buffer().to_vec());
                libc::free(reply.cast());
                (code, bytes)
            };
            require!(code == 0, Remote, "it returned {code}");
            bytes
        };
        state.handlers.get_or_insert_default().add_raw(&name, Box::new(run));
        Ok(())
    })
}

extern "C" fn serve() -> c_int {
    conclude(|| {
        // Held throughout, so that a handler which calls at once finds the server.
        let (world, mut state) = (world()?, state());
        require!(state.remote.is_none(), Argument, "tresse_serve has been called already");
        state.remote = Some(Remote::start(&world, state.handlers.take().unwrap_or_default())?.into());
        Ok(())
    })
}

unsafe extern "C" fn call(
    rank: c_int,
    name: *const c_char,
    argument: *const u8,
    len: usize,
    reply: Option<&mut *mut u8>,
    reply_len: Option<&mut usize>,
) -> c_int {
    // SAFETY: the program's own arguments.
    let (name, argument) = unsafe { (text(name), memory(argument, len)) };
    conclude(|| {
        let remote = state().remote.clone().ok_or_else(|| mistake("tresse_serve has not been called"))?;
        let (rank, name, argument) = (rank_of(rank)?, given(name)?, argument?.buffer());
        let Some(reply) = reply else { return argument.with_bytes(|bytes| remote.request(rank, &name, bytes, None)) };
        let (reply_len, bytes) = (given(reply_len)?, argument.with_bytes(|bytes| remote.call_raw(rank, &name, bytes))?);
        // SAFETY: the memory is new, and as long as the bytes.
        unsafe {
            *reply = libc::malloc(bytes.len().max(1)).cast();
            memory(*reply, bytes.len())?.buffer().write(0, &bytes);
        }
        *reply_len = bytes.len();
        Ok(())
    })
}
