//! Turns the arguments of a call that has succeeded into records.

use crate::functions::next;
use smallvec::SmallVec;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use tresse_standard::{self as standard, Handle, PeerCounts, Status};
use tresse_trace::{Batch, Mode, Pattern, Record, Synchronization};

/// Stands for the request of a blocking call.
pub const BLOCKING: Handle = Handle(0);

pub struct Notes {
    pub records: Batch,
    is_persistent: bool,
}

/// Those of the predefined datatypes that have been used.
static SIZES: [AtomicU8; Handle::PREDEFINED_END] = [const { AtomicU8::new(0) }; _];

#[inline]
pub unsafe fn bytes(count: i64, datatype: Handle) -> u64 {
    match SIZES.get(datatype.0).map_or(0, |size| size.load(Relaxed)) {
        // SAFETY: the call has accepted the datatype, if it has any of it.
        0 if count > 0 => (count as u64).saturating_mul(unsafe { size_of_type(datatype) }),
        size => (count.max(0) as u64).saturating_mul(size.into()),
    }
}

#[inline(never)]
unsafe fn size_of_type(datatype: Handle) -> u64 {
    let mut size = 0;
    // SAFETY: the caller's datatype is valid.
    unsafe { next::Type_size_x(datatype, &mut size) };
    SIZES.get(datatype.0).inspect(|known| known.store(size.try_into().unwrap_or(0), Relaxed));
    size.max(0) as u64
}

pub unsafe fn sum<T: Copy + Into<i64>>(counts: *const T, len: usize) -> i64 {
    // SAFETY: the call has read as many.
    (0..len).map(|index| unsafe { *counts.add(index) }.into()).sum()
}

pub unsafe fn size(comm: Handle) -> usize {
    let mut size = 0;
    // SAFETY: the call has accepted the communicator.
    unsafe { next::Comm_size(comm, &mut size) };
    size as usize
}

pub fn peer_counts(comm: Handle) -> PeerCounts {
    // SAFETY: that is the function's type, and it accepts any handle.
    unsafe {
        std::mem::transmute::<*mut c_void, extern "C" fn(Handle) -> PeerCounts>(crate::entry(crate::PEER_COUNTS))(comm)
    }
}

/// The handles as they are before a call that may free them. A null array is the callee's to refuse.
#[inline]
pub unsafe fn copy(requests: *const Handle, count: c_int) -> SmallVec<[Handle; 8]> {
    // SAFETY: the program gives that many.
    (0..if requests.is_null() { 0 } else { count.max(0) as usize })
        .map(|index| unsafe { *requests.add(index) })
        .collect()
}

/// The program's statuses, or if it ignores them, `room`.
#[inline]
pub fn unless_ignored(given: *mut Status, count: usize, room: &mut SmallVec<[Status; 4]>) -> *mut Status {
    if !given.is_null() {
        return given;
    }
    room.resize(count, Status::default());
    room.as_mut_ptr()
}

/// The members of the group that `get` gives, as [`ranks_of`] does.
unsafe fn members(get: impl FnOnce(&mut Handle) -> c_int) -> Vec<(i32, u32)> {
    let mut group = standard::GROUP_NULL;
    get(&mut group);
    // SAFETY: the group is this function's own.
    unsafe {
        let ranks = ranks_of(group);
        next::Group_free(&mut group);
        ranks
    }
}

/// A group's members, as ranks of the job in runs.
unsafe fn ranks_of(group: Handle) -> Vec<(i32, u32)> {
    let (mut world, mut size) = (standard::GROUP_NULL, 0);
    // SAFETY: the caller's group is valid, and the arrays are as long as it.
    let in_world = unsafe {
        next::Comm_group(standard::COMM_WORLD, &mut world);
        next::Group_size(group, &mut size);
        let (ranks, mut in_world) = (Vec::from_iter(0..size), vec![0; size as usize]);
        next::Group_translate_ranks(group, size, ranks.as_ptr(), world, in_world.as_mut_ptr());
        next::Group_free(&mut world);
        in_world
    };
    in_world.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0].max(-1), run.len() as u32)).collect()
}

impl Notes {
    #[inline]
    pub fn new(is_persistent: bool) -> Self {
        Self { records: Batch::default(), is_persistent }
    }

    #[inline(always)]
    fn begin(&mut self, operation: Record) {
        if self.is_persistent {
            self.records.push(Record::Persistent);
        }
        self.records.push(operation);
    }

    #[inline]
    pub fn send(
        &mut self,
        comm: Handle,
        rank: c_int,
        tag: c_int,
        bytes: impl FnOnce() -> u64,
        mode: Mode,
        request: Handle,
    ) {
        if rank >= 0 {
            let (comm, rank, tag, request) = (comm.0 as u32, rank as u32, tag as u32, request.0 as u32);
            self.begin(Record::Send { comm, rank, tag, bytes: bytes(), mode, request });
        }
    }

    #[inline]
    pub fn receive(&mut self, comm: Handle, source: c_int, request: Handle) {
        if source != standard::PROC_NULL {
            self.begin(Record::Receive { comm: comm.0 as u32, request: request.0 as u32 });
        }
    }

    /// In the root's group of an intercommunicator, most arguments mean nothing.
    #[inline]
    pub fn collective(
        &mut self,
        comm: Handle,
        pattern: Pattern,
        root: c_int,
        bytes: impl FnOnce() -> u64,
        request: Handle,
    ) {
        let bytes = if root < 0 { 0 } else { bytes() };
        self.begin(Record::Collective { comm: comm.0 as u32, pattern, root, bytes, request: request.0 as u32 });
    }

    #[inline]
    pub unsafe fn done(&mut self, request: Handle, status: *const Status) {
        if request != standard::REQUEST_NULL {
            // SAFETY: the call has filled it in.
            let Status { source, tag, bytes, cancelled, .. } = unsafe { *status };
            let source = if cancelled == 0 { source } else { -1 };
            self.records.push(Record::Done { request: request.0 as u32, source, tag, bytes });
        }
    }

    pub fn window(&mut self, window: Handle, comm: Handle) {
        self.collective(comm, Pattern::Barrier, 0, || 0, BLOCKING);
        self.records.push(Record::Window { window: window.0 as u32, comm: comm.0 as u32 });
    }

    /// So many `copies` of the target's data go there, and come back.
    #[inline]
    pub fn access(
        &mut self,
        window: Handle,
        rank: c_int,
        bytes: impl FnOnce() -> u64,
        copies: [u64; 2],
        request: Handle,
    ) {
        if rank >= 0 {
            let (window, rank, request, bytes) = (window.0 as u32, rank as u32, request.0 as u32, bytes());
            let [given, taken] = copies.map(|copies| bytes.saturating_mul(copies));
            self.records.push(Record::Access { window, rank, given, taken, request });
        }
    }

    /// With no rank, it is for all.
    #[inline]
    pub fn synchronize(&mut self, window: Handle, rank: Option<c_int>, how: Synchronization) {
        if rank != Some(standard::PROC_NULL) {
            self.records.push(Record::Synchronize { window: window.0 as u32, rank: rank.unwrap_or(-1), how });
        }
    }

    pub unsafe fn epoch(&mut self, window: Handle, group: Handle, is_target: bool, is_checked: bool) {
        if crate::life::has_world() {
            // SAFETY: the call has accepted the group.
            let partners = unsafe { ranks_of(group) };
            self.records.push(Record::Epoch { window: window.0 as u32, is_target, is_checked, partners });
        }
    }

    pub fn file(&mut self, bytes: u64) {
        self.records.push(Record::File(bytes));
    }

    pub fn start(&mut self, request: Handle) {
        self.records.push(Record::Start { request: request.0 as u32 });
    }

    pub fn free(&mut self, request: Handle) {
        self.records.push(Record::Free { request: request.0 as u32 });
    }

    #[inline]
    pub fn idle(&mut self) {
        self.records.push(Record::Idle);
    }

    pub unsafe fn name(&mut self, comm: Handle, name: *const c_char) {
        // SAFETY: the call has accepted it.
        let name = unsafe { CStr::from_ptr(name) }
            .to_string_lossy()
            .chars()
            .take(standard::MAX_OBJECT_NAME as usize)
            .collect();
        self.records.push(Record::Name { comm: comm.0 as u32, name });
    }

    /// `comm` is new, and has the members of `model`.
    pub unsafe fn communicator(&mut self, comm: Handle, model: Handle) {
        if comm == standard::COMM_NULL || !crate::life::has_world() {
            return;
        }
        let mut is_inter = 0;
        // SAFETY: the model is a complete communicator.
        let (local, remote) = unsafe {
            next::Comm_test_inter(model, &mut is_inter);
            let remote = (is_inter != 0).then(|| members(|group| next::Comm_remote_group(model, group)));
            (members(|group| next::Comm_group(model, group)), remote.unwrap_or_default())
        };
        self.records.push(Record::Comm { comm: comm.0 as u32, local, remote });
    }

    /// Each call of `MPI_Comm_get_parent` gives the same communicator.
    pub unsafe fn parent(&mut self, comm: Handle) {
        static IS_KNOWN: AtomicBool = AtomicBool::new(false);
        if !IS_KNOWN.swap(true, Relaxed) {
            // SAFETY: the call has just given it.
            unsafe { self.communicator(comm, comm) };
        }
    }
}
