//! A rank's locks and epochs, as the accesses and the empty messages that carry them between hosts.

use crate::catalogue::{Catalogue, Envelope};
use crate::{Access, Action, Call, Flush};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use tresse_trace::{Mode, Synchronization};

/// The tags of the messages that open and close an epoch.
const POSTED: u32 = 0;
const COMPLETED: u32 = 1;

/// A call, the count of its rank's receives, and the catalogue.
type Signaller<'a> = (&'a mut Call, &'a mut u32, &'a mut Catalogue);

#[derive(Default)]
struct Window {
    /// A lock on all ranks is taken at each as it is first accessed.
    locks_all: bool,
    locked: BTreeSet<u32>,
    targets: Vec<u32>,
    origins: Vec<u32>,
}

#[derive(Default)]
pub(super) struct Windows {
    /// By their numbers as communicators.
    all: FxHashMap<u32, Window>,
    accesses: u32,
}

impl Windows {
    /// Returns its number.
    pub fn access(&mut self, access: Access, call: &mut Call) -> u32 {
        if self.all.get(&access.comm).is_some_and(|window| window.locks_all) {
            self.lock(access.comm, access.to, call);
        }
        self.start(access, call)
    }

    fn start(&mut self, access: Access, call: &mut Call) -> u32 {
        call.actions.push(Action::Access(access));
        self.accesses += 1;
        self.accesses - 1
    }

    fn lock(&mut self, comm: u32, to: u32, call: &mut Call) {
        if self.all.entry(comm).or_default().locked.insert(to) {
            let access = self.start(Access { comm, to, given: 0, taken: Some(0) }, call);
            call.actions.push(Action::Accessed { access });
        }
    }

    pub fn synchronize(&mut self, comm: u32, to: Option<u32>, how: Synchronization, signaller: Signaller) {
        let (window, settle) =
            (self.all.entry(comm).or_default(), |at_target| Action::Settle(Flush { comm, to, at_target }));
        let call = &mut *signaller.0;
        match (how, to) {
            (Synchronization::Lock, Some(to)) => self.lock(comm, to, call),
            (Synchronization::Lock, None) => window.locks_all = true,
            (Synchronization::Unlock, _) => {
                window.locks_all = false;
                // Gets are waited for first, though the engine does that only for long ones.
                call.actions.push(settle(false));
                let range = to.unwrap_or(0)..=to.unwrap_or(u32::MAX);
                for to in Vec::from_iter(window.locked.extract_if(range, |_| true)) {
                    self.start(Access { comm, to, given: 0, taken: None }, call);
                }
                call.actions.push(settle(true));
            }
            (Synchronization::Flush, _) => call.actions.push(settle(true)),
            (Synchronization::FlushLocal, _) => call.actions.push(settle(false)),
            (Synchronization::Complete, _) => {
                call.actions.push(settle(false));
                tell(comm, &std::mem::take(&mut window.targets), COMPLETED, signaller);
            }
            (Synchronization::Wait, _) => hear(comm, &std::mem::take(&mut window.origins), COMPLETED, signaller),
        }
    }

    pub fn open(&mut self, comm: u32, partners: Vec<u32>, is_target: bool, is_checked: bool, signaller: Signaller) {
        let (window, signalled) = (self.all.entry(comm).or_default(), if is_checked { &partners[..] } else { &[] });
        if is_target {
            tell(comm, signalled, POSTED, signaller);
            window.origins = partners;
        } else {
            hear(comm, signalled, POSTED, signaller);
            window.targets = partners;
        }
    }
}

fn tell(comm: u32, ranks: &[u32], tag: u32, (call, _, catalogue): Signaller) {
    for &to in ranks {
        let message = catalogue.message(Envelope { comm, from: call.rank, to, tag }, true);
        call.actions.push(Action::Send { message, comm, to, bytes: 0, mode: Mode::Buffered });
    }
}

fn hear(comm: u32, ranks: &[u32], tag: u32, (call, posts, catalogue): Signaller) {
    for &from in ranks {
        let message = catalogue.message(Envelope { comm, from, to: call.rank, tag }, false);
        call.actions.extend([Action::Post, Action::Received { message, from, post: *posts, posted_at: call.start }]);
        *posts += 1;
    }
}
