//! The layouts and numbers of libfabric, as of its interface 1.9. Only the library makes most of these structs, so they are
//! declared as far as they are used. A test compares them with the installed header.

use std::ffi::{c_char, c_int, c_void};

pub const VERSION: u32 = 1 << 16 | 9;
pub const MSG: u64 = 1 << 1;
pub const RMA: u64 = 1 << 2;
pub const READ: u64 = 1 << 8;
pub const WRITE: u64 = 1 << 9;
pub const RECV: u64 = 1 << 10;
pub const SEND: u64 = 1 << 11;
pub const REMOTE_READ: u64 = 1 << 12;
pub const REMOTE_WRITE: u64 = 1 << 13;
/// `FI_COMPLETION` and `FI_DELIVERY_COMPLETE`: an operation ends once its data is in the other end's memory.
pub const DELIVERED: u64 = 1 << 24 | 1 << 28;
/// `FI_CONTEXT` and `FI_CONTEXT2`: each operation lends the provider 64 bytes.
pub const CONTEXTS: u64 = 1 << 59 | 1 << 52;
/// `FI_MR_LOCAL`, `FI_MR_ALLOCATED` and `FI_MR_PROV_KEY`, which are met by registering all memory and using the key that comes back.
pub const MR_PLAIN: c_int = 1 << 2 | 1 << 5 | 1 << 6;
pub const MR_VIRT_ADDR: c_int = 1 << 4;
pub const MR_ENDPOINT: c_int = 1 << 9;
pub const EP_RDM: u32 = 3;
pub const THREAD_DOMAIN: u32 = 3;
pub const PROGRESS_MANUAL: u32 = 2;
pub const RM_ENABLED: u32 = 2;
pub const CQ_FORMAT_MSG: u32 = 2;
pub const WAIT_NONE: u32 = 0;
pub const WAIT_FD: u32 = 3;
pub const GETWAIT: c_int = 5;
pub const ENABLE: c_int = 6;
pub const ADDR_UNSPEC: u64 = u64::MAX;
pub const EAVAIL: isize = 259;
/// The formats of address that are those of sockets.
pub const SOCKET_FORMATS: std::ops::RangeInclusive<u32> = 1..=3;

type Own = *mut c_void;
type Made = *mut *mut Object;

#[repr(C)]
pub struct Info {
    pub next: *mut Info,
    pub caps: u64,
    pub mode: u64,
    pub address_format: u32,
    _addresses_and_handle: [usize; 5],
    pub sending: *mut SendAttributes,
    pub receiving: *mut ReceiveAttributes,
    pub endpoint: *mut EndpointAttributes,
    pub domain: *mut DomainAttributes,
    pub fabric: *mut FabricAttributes,
}

#[repr(C)]
pub struct SendAttributes {
    _flags: [u64; 5],
    pub inject_size: usize,
}

#[repr(C)]
pub struct ReceiveAttributes {
    _flags_and_buffers: [u64; 6],
    pub size: usize,
}

#[repr(C)]
pub struct EndpointAttributes {
    pub kind: u32,
    _protocol: [u32; 2],
    pub longest_message: usize,
}

#[repr(C)]
pub struct DomainAttributes {
    _domain: usize,
    pub name: *mut c_char,
    pub threading: u32,
    _control_progress: u32,
    pub data_progress: u32,
    pub resource_management: u32,
    pub vector_kind: u32,
    pub mr_mode: c_int,
    pub key_size: usize,
}

#[repr(C)]
pub struct FabricAttributes {
    _fabric: usize,
    pub name: *mut c_char,
    pub provider: *mut c_char,
}

/// Any object. What follows its common head depends on its class: tables of calls, or a region's descriptor and key.
#[repr(C)]
pub struct Object {
    _class_and_context: [usize; 2],
    pub calls: *const ObjectCalls,
    pub rest: [usize; 0],
}

/// Where in `Object::rest` a class has that table or value.
pub trait Member {
    const PLACE: usize;
}

macro_rules! tables {
    ($($table:ident at $place:literal { $($(#[$after:literal $skipped:ident])? $name:ident($($argument:ty),*) -> $result:ty;)* })*) => {$(
        #[repr(C)]
        pub struct $table {
            _size: usize,
            $($($skipped: [usize; $after],)? pub $name: unsafe extern "C" fn(*mut Object, $($argument),*) -> $result,)*
        }

        impl Member for $table {
            const PLACE: usize = $place;
        }
    )*};
}

tables! {
    ObjectCalls at 0 {
        close() -> c_int;
        bind(*mut Object, u64) -> c_int;
        control(c_int, *mut c_int) -> c_int;
    }
    FabricCalls at 0 {
        domain(*mut Info, Made, Own) -> c_int;
        #[3 _others] trywait(Made, c_int) -> c_int;
    }
    DomainCalls at 0 {
        av_open(*mut VectorAttributes, Made, Own) -> c_int;
        cq_open(*mut QueueAttributes, Made, Own) -> c_int;
        endpoint(*mut Info, Made, Own) -> c_int;
    }
    RegionCalls at 1 {
        reg(*const u8, usize, u64, u64, u64, u64, Made, Own) -> c_int;
    }
    VectorCalls at 0 {
        insert(*const u8, usize, *mut u64, u64, Own) -> c_int;
    }
    QueueCalls at 0 {
        read(*mut Entry, usize) -> isize;
        #[1 _readfrom] readerr(*mut ErrorEntry, u64) -> isize;
    }
    NameCalls at 1 {
        #[1 _setname] getname(*mut u8, *mut usize) -> c_int;
    }
    MessageCalls at 2 {
        recv(*mut u8, usize, usize, u64, Own) -> isize;
        #[2 _other_receives] send(*const u8, usize, usize, u64, Own) -> isize;
        #[2 _other_sends] inject(*const u8, usize, u64) -> isize;
    }
    RemoteCalls at 3 {
        read(*mut u8, usize, usize, u64, u64, u64, Own) -> isize;
        #[4 _others] writemsg(*const RemoteMessage, u64) -> isize;
    }
}

#[repr(C)]
pub struct RemoteMessage {
    pub local: *const libc::iovec,
    pub descriptor: *const usize,
    pub local_count: usize,
    pub peer: u64,
    /// An address, a length and a key.
    pub remote: *const [u64; 3],
    pub remote_count: usize,
    pub context: Own,
    pub data: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct VectorAttributes {
    pub kind: u32,
    pub context_bits: c_int,
    pub rest: [u64; 5],
}

#[derive(Default)]
#[repr(C)]
pub struct QueueAttributes {
    pub size: usize,
    pub flags: u64,
    pub format: u32,
    pub wait: u32,
    pub rest: [u64; 2],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Entry {
    pub context: usize,
    _flags: u64,
    pub len: usize,
}

#[derive(Default)]
#[repr(C)]
pub struct ErrorEntry {
    pub context: usize,
    _message: [usize; 6],
    pub code: c_int,
    /// Later releases add fields.
    _rest: [usize; 8],
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layouts;

    #[test]
    fn layouts_and_numbers_are_those_of_the_headers() {
        let place = |place: usize| size_of::<Object>() + 8 * place;
        let numbers = [
            (
                "FI_MSG | FI_RMA | FI_READ | FI_RECV | FI_SEND | FI_REMOTE_READ",
                (MSG | RMA | READ | RECV | SEND | REMOTE_READ) as usize,
            ),
            ("FI_WRITE | FI_REMOTE_WRITE", (WRITE | REMOTE_WRITE) as usize),
            ("FI_COMPLETION | FI_DELIVERY_COMPLETE", DELIVERED as usize),
            ("offsetof(struct fi_rma_iov, key)", 16),
            ("FI_CONTEXT | FI_CONTEXT2", CONTEXTS as usize),
            ("FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_PROV_KEY", MR_PLAIN as usize),
            ("FI_MR_ENDPOINT", MR_ENDPOINT as usize),
            ("FI_MR_VIRT_ADDR", MR_VIRT_ADDR as usize),
            ("FI_ENABLE", ENABLE as usize),
            ("FI_SOCKADDR_IN6", *SOCKET_FORMATS.end() as usize),
            ("sizeof(struct fi_av_attr)", size_of::<VectorAttributes>()),
            ("sizeof(struct fi_cq_attr)", size_of::<QueueAttributes>()),
            ("sizeof(struct fi_cq_msg_entry)", size_of::<Entry>()),
            ("offsetof(struct fid_domain, mr)", place(RegionCalls::PLACE)),
            ("offsetof(struct fid_ep, cm)", place(NameCalls::PLACE)),
            ("offsetof(struct fid_ep, msg)", place(MessageCalls::PLACE)),
            ("offsetof(struct fid_ep, rma)", place(RemoteCalls::PLACE)),
            ("offsetof(struct fid_mr, key)", place(1)),
        ];
        let offsets = layouts::offsets! {
            Info = fi_info { address_format = "addr_format", sending = "tx_attr", fabric = "fabric_attr" }
            SendAttributes = fi_tx_attr { inject_size = "inject_size" }
            ReceiveAttributes = fi_rx_attr { size = "size" }
            EndpointAttributes = fi_ep_attr { longest_message = "max_msg_size" }
            DomainAttributes = fi_domain_attr { data_progress = "data_progress", mr_mode = "mr_mode", key_size = "mr_key_size" }
            FabricAttributes = fi_fabric_attr { provider = "prov_name" }
            ObjectCalls = fi_ops { control = "control" }
            FabricCalls = fi_ops_fabric { trywait = "trywait" }
            DomainCalls = fi_ops_domain { endpoint = "endpoint" }
            QueueCalls = fi_ops_cq { readerr = "readerr" }
            NameCalls = fi_ops_cm { getname = "getname" }
            MessageCalls = fi_ops_msg { send = "send", inject = "inject" }
            RemoteCalls = fi_ops_rma { writemsg = "writemsg" }
            RemoteMessage = fi_msg_rma { peer = "addr", remote = "rma_iov", context = "context" }
            ErrorEntry = fi_cq_err_entry { code = "err" }
        };
        layouts::check(&["rdma/fi_domain.h", "rdma/fi_cm.h", "rdma/fi_rma.h"], numbers.into_iter().chain(offsets));
    }
}
