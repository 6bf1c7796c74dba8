//! Writes many short runs of a file at once, through a mapping. Their gaps are left alone, and no lock is needed.
//!
//! The kernel makes the copy: a full disk then fails the call, where a store would raise `SIGBUS`.

use super::runs::{self, Run};
use rustix::mm::{self, MapFlags, ProtFlags};
use std::{fs, os::fd::AsRawFd, ptr};

const LOCAL_KINDS: [&str; 5] = ["ext4", "xfs", "btrfs", "tmpfs", "overlay"];
/// The most pieces that a system call takes.
const RUNS_AT_ONCE: usize = libc::UIO_MAXIOV as usize;

/// A file whose pages have one cache for all who write to it. Hosts that each had their own would overwrite each other's runs.
pub(super) struct LocalFile(fs::File);

impl LocalFile {
    /// A mapping needs a descriptor that may read too.
    pub fn reopen(file: &fs::File) -> Option<Self> {
        can_scatter().then_some(())?;
        let read =
            |name: &str| Some(String::from_utf8_lossy(&fs::read(format!("/proc/self/{name}")).ok()?).into_owned());
        let is_local = is_on_local_mount(&read(&format!("fdinfo/{}", file.as_raw_fd()))?, &read("mountinfo")?)?;
        (is_local && file.metadata().ok()?.is_file()).then_some(())?;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        fs::File::options().read(true).write(true).open(path).ok().map(Self)
    }

    /// Writes ascending runs from their packed `bytes`. After `false`, any of them may be unwritten.
    pub fn write(&self, runs: &[Run], bytes: &[u8]) -> bool {
        let [(first, _), .., (last, last_len)] = *runs else { return false };
        // Only a plain write makes the file longer without ever cutting off what another process has added.
        if runs::write(&self.0, last, &bytes[bytes.len() - last_len..]).is_err() {
            return false;
        }
        let start = first - first % rustix::param::page_size() as u64;
        let (len, both) = ((last - start) as usize, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the mapping is new.
        let Ok(base) = (unsafe { mm::mmap(ptr::null_mut(), len, both, MapFlags::SHARED, &self.0, start) }) else {
            return false;
        };
        let (mut left, mut places) = (bytes, Vec::new());
        let is_written = runs[..runs.len() - 1].chunks(RUNS_AT_ONCE).all(|runs| {
            places.clear();
            places.extend(runs.iter().map(|&(offset, iov_len)| {
                assert!(offset >= start && offset + iov_len as u64 <= last, "the runs of a file are out of order");
                libc::iovec { iov_base: base.wrapping_byte_add((offset - start) as usize), iov_len }
            }));
            let part = left.split_off(..runs.iter().map(|(_, len)| len).sum());
            // SAFETY: every place is in the mapping, to which nothing else refers.
            part.is_some_and(|part| unsafe { scatter(part, &places) })
        });
        // SAFETY: it is no longer used.
        let _ = unsafe { mm::munmap(base, len) };
        is_written
    }
}

/// `statfs` would be simpler, but over 9P it names the file system of the server.
fn is_on_local_mount(descriptor_info: &str, mounts: &str) -> Option<bool> {
    let id = descriptor_info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim();
    let mount = mounts.lines().find(|mount| mount.split(' ').next() == Some(id))?;
    Some(LOCAL_KINDS.contains(&mount.split_once(" - ")?.1.split(' ').next()?))
}

/// Some containers refuse the system call, and qemu-user lacks it.
fn can_scatter() -> bool {
    // SAFETY: there is no place.
    unsafe { scatter(&[], &[]) }
}

/// # Safety
/// The places must be free to be overwritten.
unsafe fn scatter(bytes: &[u8], places: &[libc::iovec]) -> bool {
    let source = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: the caller's promise, and the source is only read.
    let copied = unsafe { libc::process_vm_readv(libc::getpid(), places.as_ptr(), places.len() as _, &source, 1, 0) };
    copied == bytes.len() as isize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_writers_that_interleave_lose_nothing_and_leave_the_gaps() {
        let named = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
        fs::write(&named, [9; 7000]).unwrap();
        let write_only = fs::File::options().write(true).open(&named).unwrap();
        let runs_of =
            |writer: u8| Vec::from_iter((0..3000).map(|index| (4090 + index * 11 + u64::from(writer) * 4, 3)));
        let bytes_of = |writer: u8| Vec::from_iter((0..9000).map(|at| (at % 101) as u8 + 100 * writer + 10));
        if !can_scatter() {
            return assert!(LocalFile::reopen(&write_only).is_none());
        }
        std::thread::scope(|scope| {
            for writer in 0..2 {
                let file = LocalFile::reopen(&write_only).unwrap();
                scope.spawn(move || assert!(file.write(&runs_of(writer), &bytes_of(writer))));
            }
        });
        let mut expected = vec![9; 7000];
        expected.resize(4090 + 2999 * 11 + 7, 0);
        for writer in 0..2 {
            for ((offset, len), run) in runs_of(writer).into_iter().zip(bytes_of(writer).chunks(3)) {
                expected[offset as usize..][..len].copy_from_slice(run);
            }
        }
        assert!(fs::read(&named).unwrap() == expected);
    }

    #[test]
    fn only_a_mount_of_a_known_local_kind_is_mapped() {
        let mounts = "310 1 0:51 / /home\\040-\\040ext4 rw shared:2 - 9p ext4 rw,cache=mmap\n\
                      31 1 8:2 / / rw,relatime shared:1 - ext4 /dev/sda2 rw\n\
                      32 31 0:52 / /scratch rw - nfs4 server:/scratch rw\n";
        let verdicts = [31, 310, 32, 3].map(|id| is_on_local_mount(&format!("pos:\t0\nmnt_id:\t{id}\n"), mounts));
        assert_eq!(verdicts, [Some(true), Some(false), Some(false), None]);
    }

    #[test]
    fn a_device_is_not_mapped() {
        assert!(LocalFile::reopen(&fs::File::options().write(true).open("/dev/null").unwrap()).is_none());
    }
}
