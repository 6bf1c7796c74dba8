//! Copies straight between two processes' own memory, where the kernel allows it.

use super::{Options, distance, huge_pages::HugePages, segment::Segment};
use crate::{Exposed, Peer};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::*};
use tresse_layout::{Buffer, Processor, stalls_kernel_copy};

/// A copy that stalls is still quicker than asking the peer, up to this length.
const LONGEST_STALLED: usize = 1 << 10;

#[derive(Clone, Copy)]
pub enum Way {
    Read,
    Write,
}

pub(super) struct Direct {
    segment: Segment,
    me: Peer,
    enabled: bool,
    /// For each peer, whether a copy has worked, once one has been tried.
    reachable: Vec<Option<bool>>,
    pub huge_pages: HugePages,
}

impl Direct {
    pub fn new(segment: Segment, me: Peer, options: Options) -> Self {
        let (mailbox, process) = (segment.mailbox(me), std::process::id());
        let token = RandomState::new().hash_one(process);
        mailbox.process.store(process, Relaxed);
        mailbox.token.store(token, Relaxed);
        mailbox.token_address.store(Box::leak(Box::new(AtomicU64::new(token))).as_ptr() as u64, Release);
        // Ranks that share cores gain little by a move, and all wait for each one's.
        let may_move = options.huge_pages && !options.is_crowded;
        let (reachable, huge_pages) =
            (vec![None; segment.peer_bound()], HugePages::new(may_move, &segment.host().moving_time));
        Self { segment, me, enabled: options.single_copy, reachable, huge_pages }
    }

    pub fn expose(&mut self, to: Peer, buffer: &Buffer, open_offers: usize) -> Option<Exposed> {
        let address = buffer.address().filter(|_| self.enabled || to == self.me)?.expose_provenance();
        // On AMD's processors the ring is up to twice as quick as pinning small pages. On Intel's it is slower.
        let pages_matter = to != self.me && Processor::here() != Processor::Other;
        let is_noted = pages_matter || (to != self.me && self.huge_pages.may_move);
        let has_small_pages = is_noted && !self.huge_pages.note_use(address, buffer.len());
        let has_slow_pages = has_small_pages && pages_matter;
        let is_cached = pages_matter && !has_slow_pages && distance::is_cached(buffer, open_offers);
        Some(Exposed { address: address as u64, has_slow_pages, is_cached })
    }

    /// Reads the peer's token. That shows both that the call is allowed and that its process number, which may come
    /// from another namespace, means that peer here too.
    pub fn reaches(&mut self, peer: Peer) -> bool {
        let mailbox = self.segment.mailbox(peer);
        let try_token = || {
            let (mut seen, address) = ([0; 8], mailbox.token_address.load(Acquire));
            // SAFETY: `seen` holds that many bytes.
            let read =
                unsafe { cross(Way::Read, mailbox.process.load(Relaxed), address, seen.as_mut_ptr(), seen.len()) };
            read && u64::from_ne_bytes(seen) == mailbox.token.load(Relaxed)
        };
        peer == self.me || (self.enabled && *self.reachable[peer.index()].get_or_insert_with(try_token))
    }

    pub fn touch(&mut self, way: Way, peer: Peer, remote: usize, local: &Buffer) -> bool {
        let stalls = |own: *mut u8| match way {
            Way::Read => stalls_kernel_copy(remote, own.addr()),
            Way::Write => stalls_kernel_copy(own.addr(), remote),
        };
        let is_slow = local.len() > LONGEST_STALLED && local.address().is_some_and(stalls);
        !is_slow && self.reaches(peer) && self.copy(way, peer, remote as u64, local)
    }

    pub fn copy(&mut self, way: Way, peer: Peer, remote: u64, local: &Buffer) -> bool {
        let Some(address) = local.address() else { return false };
        if peer == self.me {
            // SAFETY: this process exposed the address, for a transfer that is still under way.
            let remote =
                unsafe { Buffer::contiguous(std::ptr::with_exposed_provenance_mut(remote as usize), local.len()) };
            match way {
                Way::Read => local.copy_from(&remote),
                Way::Write => remote.copy_from(local),
            }
            return true;
        }
        // SAFETY: the buffer is valid for its length.
        unsafe { cross(way, self.segment.mailbox(peer).process.load(Relaxed), remote, address, local.len()) }
    }
}

/// # Safety
/// `local` must be valid for `len` bytes. The kernel checks the remote range.
unsafe fn cross(way: Way, process: u32, remote: u64, local: *mut u8, len: usize) -> bool {
    let call = match way {
        Way::Read => libc::process_vm_readv,
        Way::Write => libc::process_vm_writev,
    };
    let mut done = 0;
    // One call moves less than 2 GiB.
    while done < len {
        let here = libc::iovec { iov_base: local.wrapping_add(done).cast(), iov_len: len - done };
        let there = libc::iovec { iov_base: (remote as usize + done) as *mut _, iov_len: len - done };
        // SAFETY: the caller's promise.
        match unsafe { call(process as libc::pid_t, &here, 1, &there, 1, 0) } {
            ..=0 => return false,
            moved => done += moved as usize,
        }
    }
    true
}
