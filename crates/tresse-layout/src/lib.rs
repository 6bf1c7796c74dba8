//! Where data lies in memory, how it is packed, and how it is reduced.
//!
//! Read [`Datatype`] first: it describes a layout and compiles it into nested loops. A [`Buffer`] is such a layout at
//! an address, seen as a stream of bytes that can be entered at any offset. Reductions work on those packed streams.
//! Nothing here knows of ranks, messages or handles.

mod buffer;
mod copy;
mod datatype;
mod external;
mod grid;
mod memory;
mod mover;
mod primitive;
mod processor;
mod reduce;
mod runs;
mod shape;
mod shared;
mod signature;
mod wide_float;

pub use buffer::{Buffer, OutOfMemory};
pub use copy::{append, copy_past_caches, copy_short, is_copied_unfetched, outgrows_caches};
pub use datatype::{Block, Datatype, TooLarge};
pub use grid::{Axis, Distribution};
pub use primitive::Primitive;
pub use processor::{Processor, prefetch_for_reading, prefetch_for_writing, stalls_kernel_copy};
pub use reduce::{Kernel, Operator};
