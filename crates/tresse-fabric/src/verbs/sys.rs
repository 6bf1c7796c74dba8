//! The layouts and numbers of libibverbs. A struct that only the library makes is declared as far as it is read.
//! A test compares them with the installed header.

use std::ffi::{c_char, c_int, c_void};

pub const ACCESS_LOCAL_WRITE: c_int = 1;
pub const ACCESS_REMOTE_WRITE: c_int = 2;
pub const ACCESS_REMOTE_READ: c_int = 4;
pub const PORT_ACTIVE: u32 = 4;
pub const LINK_ETHERNET: u8 = 2;
pub const GID_IB: u32 = 0;
pub const GID_ROCE_V1: u32 = 1;
pub const RELIABLE_CONNECTION: u32 = 2;
pub const RDMA_WRITE: u32 = 0;
pub const SEND: u32 = 2;
pub const RDMA_READ: u32 = 4;
pub const SIGNALED: u32 = 2;
pub const INLINE: u32 = 8;

/// Each state of a queue pair, with the attributes that entering it takes; see ibv_modify_qp(3).
pub const INIT: (u32, c_int) = (1, 0x39);
pub const READY_TO_RECEIVE: (u32, c_int) = (2, 0x12_9181);
pub const READY_TO_SEND: (u32, c_int) = (3, 0x1_2e01);
pub const ERROR: (u32, c_int) = (6, 1);

pub type Opaque = *mut c_void;

/// The calls on the data path are reached through it, since the header has them inline.
#[repr(C)]
pub struct Context {
    _device_and_others: [usize; 12],
    pub poll_cq: unsafe extern "C" fn(Opaque, c_int, *mut WorkCompletion) -> c_int,
    pub req_notify_cq: unsafe extern "C" fn(Opaque, c_int) -> c_int,
    _unused: [usize; 7],
    pub post_srq_recv: unsafe extern "C" fn(Opaque, *mut ReceiveRequest, *mut *mut ReceiveRequest) -> c_int,
    _more: [usize; 4],
    pub post_send: unsafe extern "C" fn(*mut QueuePair, *mut SendRequest, *mut *mut SendRequest) -> c_int,
}

#[repr(C)]
pub struct QueuePair {
    pub context: *mut Context,
    _owners: [usize; 5],
    _handle: u32,
    pub number: u32,
}

#[repr(C)]
pub struct Region {
    _owners_and_range: [usize; 4],
    _handle: u32,
    pub local_key: u32,
    pub remote_key: u32,
}

#[repr(C)]
pub struct Channel {
    _context: usize,
    pub descriptor: c_int,
}

#[derive(Default)]
#[repr(C)]
pub struct PortState {
    pub state: u32,
    _max_mtu: u32,
    pub active_mtu: u32,
    pub gids: i32,
    _counts: [u32; 4],
    _partitions: u16,
    pub lid: u16,
    _manager: u16,
    pub lmc: u8,
    _lanes_and_speeds: [u8; 7],
    pub link_layer: u8,
    /// Later releases add fields.
    _room: [u32; 16],
}

#[derive(Default)]
#[repr(C, align(8))]
pub struct GidEntry {
    pub gid: [u8; 16],
    pub index: u32,
    pub port: u32,
    pub kind: u32,
    pub interface: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct WorkCompletion {
    pub id: u64,
    pub status: u32,
    _kind_and_vendor: [u32; 2],
    pub len: u32,
    _rest: [u32; 6],
}

#[derive(Default)]
#[repr(C, align(8))]
pub struct GlobalRoute {
    pub gid: [u8; 16],
    pub flow_label: u32,
    pub gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

#[derive(Default)]
#[repr(C)]
pub struct AddressVector {
    pub route: GlobalRoute,
    pub lid: u16,
    pub service_level: u8,
    pub source_bits: u8,
    pub rate: u8,
    pub is_global: u8,
    pub port: u8,
}

#[derive(Default)]
#[repr(C)]
pub struct Attributes {
    pub state: u32,
    pub current_state: u32,
    pub mtu: u32,
    pub migration_key_and_sequences: [u32; 4],
    pub destination: u32,
    pub access: c_int,
    pub capacities: [u32; 5],
    pub way: AddressVector,
    pub other_way: AddressVector,
    pub partitions_and_draining: [u16; 3],
    pub reads_out: u8,
    pub reads_in: u8,
    pub not_ready_timer: u8,
    pub port: u8,
    pub timeout: u8,
    pub retries: u8,
    pub not_ready_retries: u8,
    pub rest: [u32; 2],
}

#[repr(C)]
pub struct PairRequest {
    pub own: usize,
    pub send_queue: Opaque,
    pub receive_queue: Opaque,
    pub shared_queue: Opaque,
    /// Sends, receives, the parts of each, and inline bytes.
    pub capacities: [u32; 5],
    pub kind: u32,
    pub signals_all: c_int,
}

#[repr(C)]
pub struct SharedQueueRequest {
    pub own: usize,
    /// Receives, the parts of each, and a limit.
    pub capacities: [u32; 3],
}

#[repr(C)]
pub struct Part {
    pub address: u64,
    pub len: u32,
    pub key: u32,
}

#[derive(Default)]
#[repr(C)]
pub struct SendRequest {
    pub id: u64,
    pub next: usize,
    pub parts: *const Part,
    pub part_count: c_int,
    pub kind: u32,
    pub flags: u32,
    pub immediate: u32,
    pub remote_address: u64,
    pub remote_key: u32,
    pub rest: [u64; 9],
}

#[repr(C)]
pub struct ReceiveRequest {
    pub id: u64,
    pub next: usize,
    pub parts: *const Part,
    pub part_count: c_int,
}

macro_rules! library {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Library {
            pub fn load() -> Result<Self, libloading::Error> {
                // SAFETY: the library does no harm as it is loaded, and is never unloaded. These are its functions' types.
                unsafe {
                    let library = Box::leak(Box::new(libloading::Library::new("libibverbs.so.1")?));
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* })
                }
            }
        }
    };
}

library! {
    ibv_get_device_list(*mut c_int) -> *mut Opaque;
    ibv_free_device_list(*mut Opaque) -> ();
    ibv_get_device_name(Opaque) -> *const c_char;
    ibv_open_device(Opaque) -> *mut Context;
    ibv_close_device(*mut Context) -> c_int;
    ibv_query_port(*mut Context, u8, *mut PortState) -> c_int;
    _ibv_query_gid_ex(*mut Context, u32, u32, *mut GidEntry, u32, usize) -> c_int;
    ibv_alloc_pd(*mut Context) -> *mut c_void;
    ibv_dealloc_pd(Opaque) -> c_int;
    ibv_reg_mr(Opaque, *mut u8, usize, c_int) -> *mut Region;
    ibv_dereg_mr(*mut Region) -> c_int;
    ibv_create_comp_channel(*mut Context) -> *mut Channel;
    ibv_destroy_comp_channel(*mut Channel) -> c_int;
    ibv_create_cq(*mut Context, c_int, usize, *mut Channel, c_int) -> *mut c_void;
    ibv_destroy_cq(Opaque) -> c_int;
    ibv_get_cq_event(*mut Channel, *mut Opaque, *mut Opaque) -> c_int;
    ibv_ack_cq_events(Opaque, u32) -> ();
    ibv_create_srq(Opaque, *mut SharedQueueRequest) -> *mut c_void;
    ibv_destroy_srq(Opaque) -> c_int;
    ibv_create_qp(Opaque, *mut PairRequest) -> *mut QueuePair;
    ibv_modify_qp(*mut QueuePair, *mut Attributes, c_int) -> c_int;
    ibv_destroy_qp(*mut QueuePair) -> c_int;
    ibv_wc_status_str(u32) -> *const c_char;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layouts;

    #[test]
    fn layouts_and_numbers_are_those_of_the_header() {
        let masks = "IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER";
        let numbers = [
            ("IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS", INIT.1 as usize),
            (masks, READY_TO_RECEIVE.1 as usize),
            (
                "IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT",
                READY_TO_SEND.1 as usize,
            ),
            ("IBV_ACCESS_REMOTE_WRITE", ACCESS_REMOTE_WRITE as usize),
            ("IBV_WR_RDMA_WRITE", RDMA_WRITE as usize),
            ("IBV_QPS_ERR", ERROR.0 as usize),
            ("IBV_PORT_ACTIVE", PORT_ACTIVE as usize),
            ("IBV_LINK_LAYER_ETHERNET", LINK_ETHERNET.into()),
            ("sizeof(struct ibv_wc)", size_of::<WorkCompletion>()),
            ("sizeof(struct ibv_qp_attr)", size_of::<Attributes>()),
            ("sizeof(struct ibv_send_wr)", size_of::<SendRequest>()),
            ("sizeof(struct ibv_gid_entry)", size_of::<GidEntry>()),
            ("sizeof(struct ibv_qp_init_attr)", size_of::<PairRequest>()),
        ];
        let offsets = layouts::offsets! {
            Context = ibv_context { poll_cq = "ops.poll_cq", req_notify_cq = "ops.req_notify_cq", post_srq_recv = "ops.post_srq_recv", post_send = "ops.post_send" }
            QueuePair = ibv_qp { number = "qp_num" }
            Region = ibv_mr { local_key = "lkey", remote_key = "rkey" }
            PortState = ibv_port_attr { active_mtu = "active_mtu", gids = "gid_tbl_len", lid = "lid", lmc = "lmc", link_layer = "link_layer" }
            WorkCompletion = ibv_wc { status = "status", len = "byte_len" }
            AddressVector = ibv_ah_attr { lid = "dlid", source_bits = "src_path_bits", port = "port_num" }
            Attributes = ibv_qp_attr { destination = "dest_qp_num", way = "ah_attr", reads_out = "max_rd_atomic", not_ready_retries = "rnr_retry" }
            SendRequest = ibv_send_wr { flags = "send_flags", remote_address = "wr.rdma.remote_addr", remote_key = "wr.rdma.rkey" }
        };
        layouts::check(&["infiniband/verbs.h"], numbers.into_iter().chain(offsets));
    }
}
