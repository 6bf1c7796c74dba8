//! An endpoint, with the objects of libfabric that it needs, each closed when it is dropped.

use super::library::{Choice, Offers, failure, library};
use super::sys::{self, Member, Object};
use crate::port::{Region, Transfer, Way, Window};
use rustc_hash::FxHashMap;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use smallvec::SmallVec;
use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{io, ptr::null_mut, rc::Rc};
use tresse_layout::Buffer;

/// How often a provider that has no descriptor to sleep on is polled.
const POLL_NANOSECONDS: i64 = 1_000_000;

struct Owned(Cell<*mut Object>);

fn check(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(failure(code as isize)) }
}

/// `false` for `FI_EAGAIN`.
fn check_post(code: isize) -> io::Result<bool> {
    if code == 0 || code == -libc::EAGAIN as isize { Ok(code == 0) } else { Err(failure(code)) }
}

impl Owned {
    fn make(make: impl FnOnce(*mut *mut Object) -> c_int) -> io::Result<Self> {
        let mut made = null_mut();
        check(make(&mut made)).map(|()| Self(made.into()))
    }

    fn get(&self) -> *mut Object {
        self.0.get()
    }

    /// # Safety
    /// The object is open, and its class has a word at that place.
    unsafe fn word(&self, place: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { *(&raw const (*self.get()).rest).cast::<usize>().add(place) }
    }

    /// # Safety
    /// The object is open, and its class has that table.
    unsafe fn calls<T: Member>(&self) -> &T {
        // SAFETY: the caller's promise.
        unsafe { &*std::ptr::with_exposed_provenance(self.word(T::PLACE)) }
    }

    fn bind(&self, other: &Self, flags: u64) -> io::Result<()> {
        // SAFETY: both are open.
        check(unsafe { ((*(*self.get()).calls).bind)(self.get(), other.get(), flags) })
    }

    fn control(&self, command: c_int, argument: Option<&mut c_int>) -> io::Result<()> {
        // SAFETY: it is open, and the commands that are used take an integer or nothing.
        check(unsafe {
            ((*(*self.get()).calls).control)(self.get(), command, argument.map_or(null_mut(), std::ptr::from_mut))
        })
    }

    fn close(&self) {
        let object = self.0.replace(null_mut());
        // SAFETY: it was open, and is not used again.
        (!object.is_null()).then(|| unsafe { ((*(*object).calls).close)(object) });
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.close();
    }
}

/// Fields are dropped in this order.
struct Domain {
    domain: Owned,
    fabric: Owned,
    _offers: Offers,
}

enum Alarm {
    Provider(c_int),
    Timer(OwnedFd),
}

/// Fields are dropped in this order.
pub struct Endpoint {
    endpoint: Owned,
    queue: Owned,
    vector: Owned,
    domain: Rc<Domain>,
    /// What each operation lends the provider.
    contexts: Box<[UnsafeCell<[usize; 8]>]>,
    alarm: Alarm,
    peers: FxHashMap<Vec<u8>, u64>,
    mr_mode: c_int,
    /// For providers that let the user choose keys, which may be short.
    next_key: Cell<u64>,
    key_mask: u64,
    pub longest_message: usize,
    pub longest_injected: usize,
    pub most_receives: usize,
}

impl Endpoint {
    /// Operations are numbered below `operations`, and no number is used twice at a time.
    pub fn open(choice: &Choice, operations: usize) -> io::Result<Self> {
        let (offers, info) = Offers::chosen(choice)?;
        // SAFETY: the offer lasts as long as the domain, and each call is on an object of its table's class.
        unsafe {
            let fabric = Owned::make(|made| (library().fabric)((*info).fabric, made, null_mut()))?;
            let domain =
                Owned::make(|made| (fabric.calls::<sys::FabricCalls>().domain)(fabric.get(), info, made, null_mut()))?;
            let (calls, attributes) = (domain.calls::<sys::DomainCalls>(), &*(*info).domain);
            let mut wanted = sys::VectorAttributes { kind: attributes.vector_kind, ..Default::default() };
            let vector = Owned::make(|made| (calls.av_open)(domain.get(), &mut wanted, made, null_mut()))?;
            let open_queue = |wait| {
                let mut wanted = sys::QueueAttributes {
                    size: 2 * operations,
                    format: sys::CQ_FORMAT_MSG,
                    wait,
                    ..Default::default()
                };
                Owned::make(|made| (calls.cq_open)(domain.get(), &mut wanted, made, null_mut()))
            };
            let (queue, mut descriptor) = (open_queue(sys::WAIT_FD).or_else(|_| open_queue(sys::WAIT_NONE))?, -1);
            let endpoint = Owned::make(|made| (calls.endpoint)(domain.get(), info, made, null_mut()))?;
            endpoint.bind(&vector, 0).and_then(|()| endpoint.bind(&queue, sys::SEND | sys::RECV))?;
            endpoint.control(sys::ENABLE, None)?;
            let alarm = match queue.control(sys::GETWAIT, Some(&mut descriptor)) {
                Ok(()) if descriptor >= 0 => Alarm::Provider(descriptor),
                _ => Alarm::Timer(time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?),
            };
            Ok(Self {
                contexts: (0..operations).map(|_| UnsafeCell::default()).collect(),
                alarm,
                peers: FxHashMap::default(),
                mr_mode: attributes.mr_mode,
                next_key: Cell::new(std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0)),
                key_mask: u64::MAX >> (64 - 8 * attributes.key_size.clamp(1, 8)).max(1),
                longest_message: (*(*info).endpoint).longest_message,
                longest_injected: (*(*info).sending).inject_size,
                most_receives: (*(*info).receiving).size,
                endpoint,
                queue,
                vector,
                domain: Rc::new(Domain { domain, fabric, _offers: offers }),
            })
        }
    }

    /// Ends all its operations. It may only be dropped afterwards.
    pub fn halt(&self) {
        self.endpoint.close();
    }

    pub fn name(&self) -> io::Result<Vec<u8>> {
        let (mut name, mut len) = ([0; crate::LONGEST_ADDRESS - 16], crate::LONGEST_ADDRESS - 16);
        // SAFETY: it is told the room.
        check(unsafe {
            (self.endpoint.calls::<sys::NameCalls>().getname)(self.endpoint.get(), name.as_mut_ptr(), &mut len)
        })?;
        Ok(name[..len].to_vec())
    }

    /// The number by which operations name the endpoint of that name.
    pub fn peer(&mut self, name: &[u8]) -> io::Result<u64> {
        if let Some(peer) = self.peers.get(name) {
            return Ok(*peer);
        }
        let (mut padded, mut peer) = ([0_u8; 256], sys::ADDR_UNSPEC);
        padded[..name.len()].copy_from_slice(name);
        // SAFETY: the array is longer than any name.
        match unsafe {
            (self.vector.calls::<sys::VectorCalls>().insert)(
                self.vector.get(),
                padded.as_ptr(),
                1,
                &mut peer,
                0,
                null_mut(),
            )
        } {
            1 => Ok(*self.peers.entry(name.to_vec()).or_insert(peer)),
            code => Err(failure(if code < 0 { code } else { libc::EADDRNOTAVAIL } as isize)),
        }
    }

    pub fn register(&self, memory: &Buffer, access: u64) -> io::Result<Region> {
        let (domain, address) = (&self.domain.domain, memory.address().expect("it is contiguous"));
        let key = self.next_key.replace(self.next_key.get().wrapping_add(1)) & self.key_mask;
        // SAFETY: the buffer is valid for its length while the region holds it. A region has its descriptor and key there.
        unsafe {
            let register = domain.calls::<sys::RegionCalls>().reg;
            let region =
                Owned::make(|made| register(domain.get(), address, memory.len(), access, 0, key, 0, made, null_mut()))?;
            if self.mr_mode & sys::MR_ENDPOINT != 0 {
                region.bind(&self.endpoint, 0).and_then(|()| region.control(sys::ENABLE, None))?;
            }
            let address = if self.mr_mode & sys::MR_VIRT_ADDR != 0 { address.expose_provenance() as u64 } else { 0 };
            let (local_key, window) = (region.word(0), Window { address, key: region.word(1) as u64 });
            Ok(Region {
                _registration: Box::new((region, self.domain.clone())),
                memory: memory.clone(),
                local_key,
                window,
            })
        }
    }

    fn context(&self, operation: usize) -> *mut c_void {
        self.contexts[operation].get().cast()
    }

    /// As in the next two, the region must outlive the operation, or the endpoint.
    pub fn receive(&self, operation: usize, region: &Region, offset: usize, len: usize) -> io::Result<bool> {
        let (endpoint, address, context) = (self.endpoint.get(), region.address(offset, len), self.context(operation));
        // SAFETY: the range is within the region.
        check_post(unsafe {
            (self.endpoint.calls::<sys::MessageCalls>().recv)(
                endpoint,
                address,
                len,
                region.local_key,
                sys::ADDR_UNSPEC,
                context,
            )
        })
    }

    /// One of up to `longest_injected` bytes is copied at once, and has no completion.
    pub fn send(&self, operation: usize, region: &Region, offset: usize, len: usize, peer: u64) -> io::Result<bool> {
        let (endpoint, address) = (self.endpoint.get(), region.address(offset, len));
        // SAFETY: the range is within the region.
        check_post(unsafe {
            let calls = self.endpoint.calls::<sys::MessageCalls>();
            match len <= self.longest_injected {
                true => (calls.inject)(endpoint, address, len, peer),
                false => (calls.send)(endpoint, address, len, region.local_key, peer, self.context(operation)),
            }
        })
    }

    pub fn start(&self, operation: usize, transfer: Transfer, peer: u64) -> io::Result<bool> {
        let Transfer { way, region, offset, len, remote: Window { address, key } } = transfer;
        let (endpoint, here, context) = (self.endpoint.get(), region.address(offset, len), self.context(operation));
        let (local, remote) = (libc::iovec { iov_base: here.cast(), iov_len: len }, [address, len as u64, key]);
        let (local, descriptor, remote) = (&raw const local, &raw const region.local_key, &raw const remote);
        let message =
            sys::RemoteMessage { local, descriptor, local_count: 1, peer, remote, remote_count: 1, context, data: 0 };
        // SAFETY: the range is within the region. The provider copies the lists, as no mode was offered that keeps them.
        check_post(unsafe {
            let calls = self.endpoint.calls::<sys::RemoteCalls>();
            match way {
                Way::Read => (calls.read)(endpoint, here, len, region.local_key, peer, address, key, context),
                Way::Write => (calls.writemsg)(endpoint, &message, sys::DELIVERED),
            }
        })
    }

    /// Some of the operations that have ended, each with its length or its failure.
    pub fn poll(&self) -> SmallVec<[(usize, io::Result<usize>); 8]> {
        let (mut entries, mut error) = ([sys::Entry::default(); 8], sys::ErrorEntry::default());
        let number = |context: usize| {
            Some(context.checked_sub(self.contexts.as_ptr().addr())? / 64).filter(|it| *it < self.contexts.len())
        };
        // SAFETY: each call has room for what it is asked for.
        unsafe {
            let (queue, calls) = (self.queue.get(), self.queue.calls::<sys::QueueCalls>());
            let count = (calls.read)(queue, entries.as_mut_ptr(), entries.len());
            if count == -sys::EAVAIL && (calls.readerr)(queue, &mut error, 0) > 0 {
                return number(error.context)
                    .map(|number| (number, Err(failure(error.code as isize))))
                    .into_iter()
                    .collect();
            }
            entries[..count.max(0) as usize]
                .iter()
                .filter_map(|entry| Some((number(entry.context)?, Ok(entry.len))))
                .collect()
        }
    }

    /// Whether it is safe to sleep on the descriptor; see fi_trywait(3).
    pub fn arm(&self) -> bool {
        let (fabric, mut queue) = (&self.domain.fabric, self.queue.get());
        match &self.alarm {
            // SAFETY: the list has one open queue.
            Alarm::Provider(_) => unsafe {
                (fabric.calls::<sys::FabricCalls>().trywait)(fabric.get(), &mut queue, 1) != -libc::EAGAIN
            },
            Alarm::Timer(timer) => {
                let [it_interval, it_value] = [0, POLL_NANOSECONDS].map(|tv_nsec| Timespec { tv_sec: 0, tv_nsec });
                time::timerfd_settime(timer, TimerfdTimerFlags::empty(), &Itimerspec { it_interval, it_value }).is_ok()
            }
        }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        match &self.alarm {
            // SAFETY: the queue owns it, and lives as long as this.
            Alarm::Provider(descriptor) => unsafe { BorrowedFd::borrow_raw(*descriptor) },
            Alarm::Timer(timer) => timer.as_fd(),
        }
    }
}
