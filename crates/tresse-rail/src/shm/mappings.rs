//! What the kernel says of this process's own memory.

use linux_raw_sys::general::procmap_query_flags::{self, *};
use linux_raw_sys::general::{PAGE_IS_HUGE, PAGE_IS_PRESENT, PROCFS_IOCTL_MAGIC};
use linux_raw_sys::general::{page_region, pm_scan_arg, procmap_query};
use rustix::ioctl::opcode::read_write;
use std::fs::{self, File};
use std::{io, ops::Range, os::fd::AsRawFd};

const MAPS: &str = "/proc/self/maps";

/// What lies behind memory that can be read and written, but not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Backing {
    /// Pages of this process alone, and of no file.
    Private,
    /// The file of this inode.
    Shared(u64),
}

/// Where a mapping ends, and its backing if it has one of those.
type Mapping = (usize, Option<Backing>);

impl Backing {
    fn of(is_plain: bool, is_shared: bool, inode: u64) -> Option<Self> {
        is_plain.then_some(())?;
        if is_shared { Some(Self::Shared(inode)) } else { (inode == 0).then_some(Self::Private) }
    }
}

pub(super) fn is_backed_by(range: Range<usize>, backing: Backing) -> bool {
    let mut reached = range.start;
    while reached < range.end {
        match ask_for_mapping(reached).unwrap_or_else(|_| look_up_mapping(reached)) {
            Some((end, found)) if found == Some(backing) => reached = end,
            _ => return false,
        }
    }
    true
}

/// It fails before Linux 6.11.
fn ask_for_mapping(address: usize) -> io::Result<Option<Mapping>> {
    // SAFETY: it is all numbers.
    let blank: procmap_query = unsafe { std::mem::zeroed() };
    let mut query = procmap_query { size: size_of_val(&blank) as u64, query_addr: address as u64, ..blank };
    // SAFETY: that is `PROCMAP_QUERY`, and it is given no address to write to.
    match unsafe { request(&File::open(MAPS)?, 17, &mut query) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        asked => asked?,
    };
    let has = |flag: procmap_query_flags| query.vma_flags & flag as u64 != 0;
    let is_plain =
        has(PROCMAP_QUERY_VMA_READABLE) && has(PROCMAP_QUERY_VMA_WRITABLE) && !has(PROCMAP_QUERY_VMA_EXECUTABLE);
    Ok(Some((query.vma_end as usize, Backing::of(is_plain, has(PROCMAP_QUERY_VMA_SHARED), query.inode))))
}

/// The same from the list of all mappings, which takes about a microsecond for each.
fn look_up_mapping(address: usize) -> Option<Mapping> {
    String::from_utf8_lossy(&fs::read(MAPS).ok()?).lines().find_map(|line| {
        let [range, allowed, _, _, inode] = line.split_whitespace().take(5).collect::<Vec<_>>()[..] else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let backing = Backing::of(allowed.starts_with("rw-"), allowed.ends_with('s'), inode.parse().ok()?);
        range.contains(&address).then_some((range.end, backing))
    })
}

/// Whether any page of that size is present. `None` before Linux 6.7, which cannot tell.
pub(super) fn has_pages(range: Range<usize>, are_huge: bool) -> Option<bool> {
    let (mut found, wanted) = (page_region { start: 0, end: 0, categories: 0 }, PAGE_IS_PRESENT | PAGE_IS_HUGE);
    let mut scan = pm_scan_arg {
        size: size_of::<pm_scan_arg>() as u64,
        flags: 0,
        start: range.start as u64,
        end: range.end as u64,
        walk_end: 0,
        vec: (&raw mut found).expose_provenance() as u64,
        vec_len: 1,
        max_pages: 1,
        category_inverted: if are_huge { 0 } else { PAGE_IS_HUGE.into() },
        category_mask: wanted.into(),
        category_anyof_mask: 0,
        return_mask: wanted.into(),
    };
    // SAFETY: that is `PAGEMAP_SCAN`. It has room for one result, and with no flag it changes no page.
    unsafe { request(&File::open("/proc/self/pagemap").ok()?, 16, &mut scan) }.ok().map(|count| count > 0)
}

/// # Safety
/// The request of that number takes a `T`, and may write wherever that points.
unsafe fn request<T>(file: &File, number: u8, argument: &mut T) -> io::Result<u32> {
    let opcode = read_write::<T>(PROCFS_IOCTL_MAGIC, number);
    // SAFETY: the caller's promise.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), opcode as _, std::ptr::from_mut(argument)) };
    result.try_into().map_err(|_| io::Error::last_os_error())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shm::{HUGE_PAGE, Region};
    use rustix::mm::{self, Advice, MprotectFlags};

    #[test]
    fn a_small_page_is_found_wherever_it_is_in_a_range() {
        let len = 4 * HUGE_PAGE;
        let region = Region::private(len).unwrap();
        // SAFETY: the advice changes no contents.
        let _ = unsafe { mm::madvise(region.address(0) as *mut _, len, Advice::LinuxNoHugepage) };
        let scan = |are_huge| has_pages(region.address(0)..region.address(len), are_huge);
        let before = scan(false);
        region.word(len - 4).store(1, std::sync::atomic::Ordering::SeqCst);
        let scans = [before, scan(false), scan(true)];
        assert!(matches!(scans, [Some(false), Some(true), Some(false)] | [None, None, None]));
    }

    #[test]
    fn both_ways_tell_what_backs_an_address() {
        let page = rustix::param::page_size();
        let (private, (shared, _, [.., inode])) = (Region::private(3 * page).unwrap(), Region::create(page).unwrap());
        // SAFETY: nothing uses the page.
        unsafe { mm::mprotect(private.address(2 * page) as *mut _, page, MprotectFlags::READ).unwrap() };
        for (address, backing) in [
            (private.address(page), Some(Some(Backing::Private))),
            (private.address(2 * page), Some(None)),
            (shared.address(8), Some(Some(Backing::Shared(inode)))),
            (page, None),
        ] {
            for found in ask_for_mapping(address).into_iter().chain([look_up_mapping(address)]) {
                assert_eq!(found.map(|(_, backing)| backing), backing);
            }
        }
        let is_private = |pages| is_backed_by(private.address(0)..private.address(pages * page), Backing::Private);
        assert_eq!([2, 3].map(is_private), [true, false]);
    }
}
