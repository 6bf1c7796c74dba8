//! The allocator of each shared library that links this crate. It is the C library's, but a lack of memory ends the rank with
//! the cause and the cure, where Rust would abort it. The program's own allocations never come here, nor does a buffer whose
//! lack a call can report.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Cursor, Write};

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: all is left to the system's allocator.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, len: usize) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.realloc(block, layout, len) }, len)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline]
fn checked(block: *mut u8, len: usize) -> *mut u8 {
    if block.is_null() { end(len) } else { block }
}

/// It must not allocate.
#[cold]
fn end(len: usize) -> ! {
    let mut line = Cursor::new([0; 256]);
    let _ = writeln!(
        line,
        "tresse: no memory is left for {len} bytes; complete requests and free MPI objects sooner, or raise `ulimit -v` \
         (MPI_ERR_NO_MEM)"
    );
    // SAFETY: null asks for all streams, and that much of the line is written. An exit handler might call MPI.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::write(libc::STDERR_FILENO, line.get_ref().as_ptr().cast(), line.position() as usize);
        libc::_exit(tresse_standard::ERR_NO_MEM)
    }
}
