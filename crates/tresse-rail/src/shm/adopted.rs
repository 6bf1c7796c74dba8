//! Makes pages of this process's own into memory that its neighbours can map, at the same address and with the same
//! contents. They are copied, so it is done only where nothing can write to them meanwhile, or to the old ones afterwards.

use super::mappings::{Backing, is_backed_by};
use super::region::{Region, Whereabouts};
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};
use std::{fs, os::fd::OwnedFd, ptr};

/// A region, its length, and a place in it.
pub type Offer = (Whereabouts, usize, usize);

pub struct Adopted {
    start: usize,
    len: usize,
    whereabouts: Whereabouts,
    _file: OwnedFd,
}

/// Whether no thread but the caller and Tresse's helpers exists, and no device or lock holds any page.
fn is_undisturbed() -> Option<bool> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let mut held = status.lines().filter(|line| line.starts_with("VmPin:") || line.starts_with("VmLck:"));
    let others = fs::read_dir("/proc/self/task").ok()?.count() - 1;
    Some(others <= crate::helper::running_helpers() && held.all(|line| line.split_whitespace().nth(1) == Some("0")))
}

impl Adopted {
    /// # Safety
    /// The range is of whole pages that no Rust reference points into, and neither a helper nor another process writes there.
    pub unsafe fn new(start: usize, len: usize) -> Option<Self> {
        (is_undisturbed()? && is_backed_by(start..start + len, Backing::Private)).then_some(())?;
        let (region, file, whereabouts) = Region::create(len).ok()?;
        let (old, new) = (ptr::with_exposed_provenance_mut(start), ptr::with_exposed_provenance_mut(region.address(0)));
        // SAFETY: both ranges are mapped, and nothing else uses them. The new mapping then takes the old one's place.
        unsafe {
            let (from, to) = (std::slice::from_raw_parts::<u8>(old, len), std::slice::from_raw_parts_mut(new, len));
            // Pages that were never written stay without memory.
            let pages = from.chunks(4096).zip(to.chunks_mut(4096));
            pages.filter(|(from, _)| **from != [0; 4096]).for_each(|(from, to)| to.copy_from_slice(from));
            mm::mremap_fixed(new.cast(), len, len, MremapFlags::MAYMOVE, old.cast()).ok()?;
        }
        std::mem::forget(region);
        Some(Self { start, len, whereabouts, _file: file })
    }

    /// A program may have unmapped the pages behind Tresse's back, as `free` can.
    fn is_in_place(&self) -> bool {
        is_backed_by(self.start..self.start + self.len, Backing::Shared(self.whereabouts[2]))
    }

    pub fn offer(&self, address: usize) -> Option<Offer> {
        self.is_in_place().then_some((self.whereabouts, self.len, address - self.start))
    }

    /// Puts private zeros in their place.
    ///
    /// # Safety
    /// Their contents are no longer needed.
    pub unsafe fn discard(self) {
        let (both, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
        if self.is_in_place() {
            // SAFETY: the caller's promise.
            let _ = unsafe { mm::mmap_anonymous(ptr::with_exposed_provenance_mut(self.start), self.len, both, flags) };
        }
    }
}
