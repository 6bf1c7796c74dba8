//! Copies memory that the program may have unmapped. The kernel does the reading, and so fails where this process would fault.

use rustix::pipe::{PipeFlags, pipe_with};
use std::os::fd::AsRawFd;
use tresse_layout::Buffer;

/// What a pipe holds. An emulator refuses a whole write if any of its range is gone, where Linux stops at the fault.
const PIECE: usize = 64 << 10;

/// A copy of the contiguous `body`, with zeros from the first piece that cannot be read.
pub(crate) fn salvage(body: &Buffer) -> Buffer {
    let (Some(start), Ok((reader, writer))) = (body.address(), pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK))
    else {
        return body.packed().expect("there is memory for a chunk");
    };
    let (mut bytes, mut done) = (vec![0; body.len()], 0);
    while done < bytes.len() {
        let piece = PIECE.min(bytes.len() - done);
        // SAFETY: the kernel checks the range.
        let written = unsafe { libc::write(writer.as_raw_fd(), start.wrapping_add(done).cast(), piece) };
        match usize::try_from(written).map(|len| rustix::io::read(&reader, &mut bytes[done..done + len])) {
            Ok(Ok(len @ 1..)) => done += len,
            _ => break,
        }
    }
    Buffer::from_bytes(&bytes).expect("there is memory for a chunk")
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect};

    #[test]
    fn what_is_still_there_is_copied_and_the_rest_is_zeros() {
        const HALF: usize = 256 << 10;
        let expected: Vec<u8> = (0..2 * HALF).map(|at| (at % 251) as u8).collect();
        // SAFETY: the mapping is the test's own, and once it has been made unreadable only `salvage` is given it.
        unsafe {
            let access = ProtFlags::READ | ProtFlags::WRITE;
            let start = mmap_anonymous(std::ptr::null_mut(), 2 * HALF, access, MapFlags::PRIVATE).unwrap();
            let body = Buffer::contiguous(start.cast(), 2 * HALF);
            body.write(0, &expected);
            assert!(salvage(&body).to_vec() == expected);
            mprotect(start.byte_add(HALF), HALF, MprotectFlags::empty()).unwrap();
            assert!(salvage(&body).to_vec() == [&expected[..HALF], &[0; HALF]].concat());
        }
    }
}
