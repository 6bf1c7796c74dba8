//! The system calls that move one run of a file's bytes.

use std::{fs, io, os::unix::fs::FileExt};
use tresse_layout::{Buffer, stalls_kernel_copy};

/// Where the kernel's copy would stall, a run of at least a page goes through other memory, this much at a time.
const SHORTEST_STAGED: usize = 4 << 10;
const STAGE: usize = 1 << 20;
const LINE: u64 = 64;

/// An offset in a file, and a length.
pub(super) type Run = (u64, usize);

/// Memory that lies in its cache lines as the file's bytes from `offset` on do in theirs.
fn stage_for(offset: u64, len: usize) -> Option<Buffer> {
    let (skew, len) = ((offset % LINE) as usize, len.min(STAGE));
    Some(Buffer::scratch(skew + len).ok()?.slice(skew, len))
}

fn read_in_place(file: &fs::File, offset: u64, bytes: &mut [u8]) -> io::Result<usize> {
    let mut done = 0;
    while done < bytes.len() {
        match file.read_at(&mut bytes[done..], offset + done as u64) {
            Ok(0) => break,
            Ok(len) => done += len,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(done)
}

/// Returns how much there was before the end of the file.
pub(super) fn read(file: &fs::File, offset: u64, bytes: &mut [u8]) -> io::Result<usize> {
    let stalls = bytes.len() >= SHORTEST_STAGED && stalls_kernel_copy(offset as usize, bytes.as_ptr().addr());
    match stalls.then(|| stage_for(offset, bytes.len())).flatten() {
        Some(stage) => read_through(&stage, file, offset, bytes),
        None => read_in_place(file, offset, bytes),
    }
}

fn read_through(stage: &Buffer, file: &fs::File, offset: u64, bytes: &mut [u8]) -> io::Result<usize> {
    let mut done = 0;
    for part in bytes.chunks_mut(stage.len()) {
        let len = stage.slice(0, part.len()).fill_with(|room| read_in_place(file, offset + done as u64, room))?;
        stage.read(0, &mut part[..len]);
        done += len;
        if len < part.len() {
            break;
        }
    }
    Ok(done)
}

pub(super) fn write(file: &fs::File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    let stalls = bytes.len() >= SHORTEST_STAGED && stalls_kernel_copy(bytes.as_ptr().addr(), offset as usize);
    match stalls.then(|| stage_for(offset, bytes.len())).flatten() {
        Some(stage) => write_through(&stage, file, offset, bytes),
        None => file.write_all_at(bytes, offset),
    }
}

fn write_through(stage: &Buffer, file: &fs::File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    bytes.chunks(stage.len()).zip((offset..).step_by(stage.len())).try_for_each(|(part, offset)| {
        stage.write(0, part);
        stage.slice(0, part.len()).with_bytes(|part| file.write_all_at(part, offset))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_staged_run_is_whole_and_a_read_stops_at_the_end_of_the_file() {
        for (offset, len) in [(0, 4096), (24, STAGE), (4095, 2 * STAGE + 7)] {
            let (file, stage) = (tempfile::tempfile().unwrap(), stage_for(offset, len).unwrap());
            assert_eq!(stage.address().unwrap().addr() as u64 % LINE, offset % LINE);
            let data: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
            write_through(&stage, &file, offset, &data).unwrap();
            let [mut plain, mut staged] = [0; 2].map(|_| vec![0xff; len + STAGE + 9]);
            assert_eq!(read_in_place(&file, offset, &mut plain).unwrap(), len);
            assert_eq!(read_through(&stage, &file, offset, &mut staged).unwrap(), len);
            assert!(staged == plain && staged == [data, vec![0xff; STAGE + 9]].concat());
        }
    }
}
