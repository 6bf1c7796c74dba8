//! The objects of libibverbs, each destroyed when it is dropped.

use super::sys::{self, Library, Opaque};
use crate::port::{Region, Window};
use std::ffi::{CStr, c_int};
use std::{io, os::fd::BorrowedFd, ptr::null_mut, rc::Rc, sync::LazyLock};
use tresse_layout::Buffer;

const INLINE_BYTES: u32 = 128;
/// How many reads a connection has on the wire. Adapters allow 16 or more.
const READS: u8 = 8;

static LIBRARY: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    Library::load().map_err(|cause| format!("libibverbs cannot be loaded ({cause}); install rdma-core"))
});

fn verbs() -> &'static Library {
    LIBRARY.as_ref().expect("the devices have been listed")
}

fn check(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code.abs())) }
}

struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T) -> c_int);

impl<T> Owned<T> {
    fn new(made: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        if made.is_null() { Err(io::Error::last_os_error()) } else { Ok(Self(made, destroy)) }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: it is the object's own destructor, and what depends on the object has gone before.
        unsafe { self.1(self.0) };
    }
}

/// Shows `look` each device with its name, while the list lasts.
fn with_devices<T>(library: &Library, look: impl FnOnce(Vec<(String, Opaque)>) -> T) -> T {
    let mut count = 0;
    // SAFETY: the list has `count` devices, each with a name, until it is freed.
    unsafe {
        let list = (library.ibv_get_device_list)(&mut count);
        let devices = (0..if list.is_null() { 0 } else { count as usize }).map(|index| *list.add(index));
        let name = |device| CStr::from_ptr((library.ibv_get_device_name)(device)).to_string_lossy().into_owned();
        let result = look(devices.map(|device| (name(device), device)).collect());
        (!list.is_null()).then(|| (library.ibv_free_device_list)(list));
        result
    }
}

pub fn names() -> Result<Vec<String>, String> {
    Ok(with_devices(LIBRARY.as_ref()?, |devices| devices.into_iter().map(|(name, _)| name).collect()))
}

pub struct Context(Owned<sys::Context>);

impl Context {
    pub fn open(name: &str) -> io::Result<Self> {
        with_devices(verbs(), |devices| {
            let (_, device) = devices.into_iter().find(|(known, _)| known == name).ok_or(io::ErrorKind::NotFound)?;
            // SAFETY: the device is in a list that has not been freed.
            Owned::new(unsafe { (verbs().ibv_open_device)(device) }, verbs().ibv_close_device).map(Self)
        })
    }

    pub fn port(&self, port: u8) -> io::Result<sys::PortState> {
        let mut state = sys::PortState::default();
        // SAFETY: the struct has room for what any release writes.
        check(unsafe { (verbs().ibv_query_port)(self.0.0, port, &mut state) }).map(|()| state)
    }

    pub fn gid(&self, port: u8, index: u32) -> Option<sys::GidEntry> {
        let mut entry = sys::GidEntry::default();
        // SAFETY: it is told the struct's size.
        (unsafe { (verbs()._ibv_query_gid_ex)(self.0.0, port.into(), index, &mut entry, 0, size_of_val(&entry)) } == 0)
            .then_some(entry)
    }
}

/// Fields are dropped in this order.
struct Shared {
    receives: Owned<std::ffi::c_void>,
    completions: Owned<std::ffi::c_void>,
    channel: Owned<sys::Channel>,
    domain: Owned<std::ffi::c_void>,
    context: Context,
}

pub struct Device(Rc<Shared>);

pub struct QueuePair {
    pair: Owned<sys::QueuePair>,
    inline_bytes: u32,
    _device: Rc<Shared>,
}

pub enum Work {
    Send,
    Read(Window),
    /// It has a completion only if it fails.
    Write(Window),
}

impl Device {
    pub fn open(name: &str, receives: usize, completions: usize) -> io::Result<Self> {
        let (verbs, context) = (verbs(), Context::open(name)?);
        let mut request = sys::SharedQueueRequest { own: 0, capacities: [receives as u32, 1, 0] };
        // SAFETY: each call gets objects that have just been made.
        let device = unsafe {
            let domain = Owned::new((verbs.ibv_alloc_pd)(context.0.0), verbs.ibv_dealloc_pd)?;
            let channel = Owned::new((verbs.ibv_create_comp_channel)(context.0.0), verbs.ibv_destroy_comp_channel)?;
            let completions = Owned::new(
                (verbs.ibv_create_cq)(context.0.0, completions as c_int, 0, channel.0, 0),
                verbs.ibv_destroy_cq,
            )?;
            let receives = Owned::new((verbs.ibv_create_srq)(domain.0, &mut request), verbs.ibv_destroy_srq)?;
            Self(Rc::new(Shared { receives, completions, channel, domain, context }))
        };
        rustix::fs::fcntl_setfl(device.descriptor(), rustix::fs::OFlags::NONBLOCK)?;
        Ok(device)
    }

    fn calls(&self) -> &sys::Context {
        // SAFETY: the context lives as long as the device, and its table never changes.
        unsafe { &*self.0.context.0.0 }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel owns it, and lives as long as the device.
        unsafe { BorrowedFd::borrow_raw((*self.0.channel.0).descriptor) }
    }

    pub fn register(&self, memory: &Buffer, access: c_int) -> io::Result<Region> {
        let address = memory.address().expect("it is contiguous");
        // SAFETY: the buffer is valid for its length while the region holds it.
        let region = unsafe { (verbs().ibv_reg_mr)(self.0.domain.0, address, memory.len(), access) };
        let region = Owned::new(region, verbs().ibv_dereg_mr)
            .map_err(|cause| io::Error::other(format!("memory cannot be locked ({cause})")))?;
        // SAFETY: it has just been made.
        let (local_key, key) = unsafe { ((*region.0).local_key as usize, (*region.0).remote_key.into()) };
        let window = Window { address: address.expose_provenance() as u64, key };
        Ok(Region { _registration: Box::new((region, self.0.clone())), memory: memory.clone(), local_key, window })
    }

    pub fn receive(&self, id: u64, part: sys::Part) -> io::Result<()> {
        let mut request = sys::ReceiveRequest { id, next: 0, parts: &part, part_count: 1 };
        // SAFETY: the request is whole, and its key confines the device to registered memory.
        check(unsafe { (self.calls().post_srq_recv)(self.0.receives.0, &mut request, &mut null_mut()) })
    }

    pub fn queue_pair(&self, port: u8, sends: usize) -> io::Result<QueuePair> {
        let Shared { receives, completions, domain, .. } = &*self.0;
        let make = |inline_bytes| {
            let (send_queue, receive_queue, capacities) =
                (completions.0, completions.0, [sends as u32, 0, 1, 0, inline_bytes]);
            let kind = sys::RELIABLE_CONNECTION;
            let mut request = sys::PairRequest {
                own: 0,
                send_queue,
                receive_queue,
                shared_queue: receives.0,
                capacities,
                kind,
                signals_all: 0,
            };
            // SAFETY: the request is whole.
            let pair = Owned::new(unsafe { (verbs().ibv_create_qp)(domain.0, &mut request) }, verbs().ibv_destroy_qp)?;
            io::Result::Ok(QueuePair { pair, inline_bytes: request.capacities[4], _device: self.0.clone() })
        };
        let pair = make(INLINE_BYTES).or_else(|_| make(0))?;
        pair.enter(
            sys::INIT,
            sys::Attributes { port, access: sys::ACCESS_REMOTE_READ | sys::ACCESS_REMOTE_WRITE, ..Default::default() },
        )
        .map(|()| pair)
    }

    /// Adds some of what has ended, and returns whether there was any.
    pub fn poll(&self, completions: &mut Vec<sys::WorkCompletion>) -> bool {
        let mut batch = [sys::WorkCompletion::default(); 16];
        // SAFETY: the array has that much room.
        let count = unsafe { (self.calls().poll_cq)(self.0.completions.0, batch.len() as c_int, batch.as_mut_ptr()) };
        completions.extend(&batch[..count.max(0) as usize]);
        count > 0
    }

    /// Clears the channel, and asks for it to ring at the next completion.
    pub fn arm(&self) -> bool {
        let (queue, mut rung, mut own) = (self.0.completions.0, null_mut(), null_mut());
        // SAFETY: the channel does not block, and each event is acknowledged.
        unsafe {
            while (verbs().ibv_get_cq_event)(self.0.channel.0, &mut rung, &mut own) == 0 {
                (verbs().ibv_ack_cq_events)(queue, 1);
            }
            (self.calls().req_notify_cq)(queue, 0) == 0
        }
    }

    pub fn failure(&self, status: u32) -> io::Error {
        // SAFETY: it has a constant string for any number.
        io::Error::other(unsafe { CStr::from_ptr((verbs().ibv_wc_status_str)(status)) }.to_string_lossy().into_owned())
    }
}

pub fn part(region: &Region, offset: usize, len: usize) -> sys::Part {
    sys::Part { address: region.address(offset, len).addr() as u64, len: len as u32, key: region.local_key as u32 }
}

impl QueuePair {
    pub fn number(&self) -> u32 {
        // SAFETY: it lives as long as this.
        unsafe { (*self.pair.0).number }
    }

    fn enter(&self, (state, mask): (u32, c_int), attributes: sys::Attributes) -> io::Result<()> {
        // SAFETY: the struct is whole.
        check(unsafe { (verbs().ibv_modify_qp)(self.pair.0, &mut sys::Attributes { state, ..attributes }, mask) })
    }

    /// It gives up after eight tries of 0.27 s each, but waits for ever for a receiver that is only short of buffers.
    pub fn connect(&self, destination: u32, way: sys::AddressVector, mtu: u32) -> io::Result<()> {
        self.enter(
            sys::READY_TO_RECEIVE,
            sys::Attributes { destination, way, mtu, reads_in: READS, not_ready_timer: 12, ..Default::default() },
        )?;
        self.enter(
            sys::READY_TO_SEND,
            sys::Attributes { reads_out: READS, timeout: 16, retries: 7, not_ready_retries: 7, ..Default::default() },
        )
    }

    pub fn halt(&self) {
        let _ = self.enter(sys::ERROR, sys::Attributes::default());
    }

    pub fn post(&self, id: u64, part: sys::Part, work: Work) -> io::Result<()> {
        let (kind, flags, Window { address, key }) = match work {
            Work::Send if part.len <= self.inline_bytes => (sys::SEND, sys::SIGNALED | sys::INLINE, Window::default()),
            Work::Send => (sys::SEND, sys::SIGNALED, Window::default()),
            Work::Read(from) => (sys::RDMA_READ, sys::SIGNALED, from),
            Work::Write(to) => (sys::RDMA_WRITE, 0, to),
        };
        let request = sys::SendRequest { id, parts: &part, part_count: 1, kind, flags, ..Default::default() };
        let mut request = sys::SendRequest { remote_address: address, remote_key: key as u32, ..request };
        // SAFETY: the request is whole, and its part is of a region that lives.
        check(unsafe { ((*(*self.pair.0).context).post_send)(self.pair.0, &mut request, &mut null_mut()) })
    }
}
