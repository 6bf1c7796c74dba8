//! Finds the time that calls spend waiting for another rank to come at all, as apart from moving data.

use crate::{Action, Call, Catalogue};
use rustc_hash::FxHashMap;
use std::{cell::Cell, rc::Rc};
use tresse_trace::Pattern;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Sender,
    Receiver,
    Collective,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Delay {
    pub cause: Cause,
    pub site: u32,
    pub rank: u32,
    /// The rank that was late.
    pub culprit: u32,
}

/// A call that may have waited for several things. Each moment of it is laid to one.
struct Waiter {
    rank: u32,
    site: u32,
    explained_until: Cell<u64>,
    end: u64,
}

/// What is known of a message whose other end has not been seen.
enum Half {
    Sent { at: u64, waiter: Option<Rc<Waiter>> },
    Received { waiter: Rc<Waiter> },
}

struct Gathering {
    pattern: Pattern,
    root: u32,
    to_come: usize,
    /// When the root came, and the last member, with their ranks.
    root_came: (u64, u32),
    last_came: (u64, u32),
    waiters: Vec<Rc<Waiter>>,
    to_leave: usize,
}

#[derive(Default)]
pub struct Waits {
    halves: FxHashMap<u32, Half>,
    gatherings: FxHashMap<u32, Gathering>,
    /// In nanoseconds.
    pub delays: FxHashMap<Delay, u64>,
}

fn blame(delays: &mut FxHashMap<Delay, u64>, waiter: &Waiter, cause: Cause, (came, culprit): (u64, u32)) {
    let until = came.min(waiter.end);
    if until > waiter.explained_until.get() {
        let delay = Delay { cause, site: waiter.site, rank: waiter.rank, culprit };
        *delays.entry(delay).or_default() += until - waiter.explained_until.replace(until);
    }
}

impl Waits {
    pub fn take(&mut self, call: &Call, catalogue: &Catalogue) {
        let Call { rank, site, start, end, .. } = *call;
        let waiter = Rc::new(Waiter { rank, site, explained_until: Cell::new(start), end });
        for action in &call.actions {
            match *action {
                Action::Send { message, .. } => match self.halves.remove(&message) {
                    Some(Half::Received { waiter, .. }) => {
                        blame(&mut self.delays, &waiter, Cause::Sender, (start, rank))
                    }
                    _ => _ = self.halves.insert(message, Half::Sent { at: start, waiter: None }),
                },
                Action::Sent { message } => {
                    if let Some(Half::Sent { waiter: sender, .. }) = self.halves.get_mut(&message) {
                        *sender = Some(waiter.clone());
                    }
                }
                Action::Received { message, from, posted_at, .. } => match self.halves.remove(&message) {
                    Some(Half::Sent { at, waiter: sender }) => {
                        blame(&mut self.delays, &waiter, Cause::Sender, (at, from));
                        // A send that ended before its receive was posted did not wait for it.
                        if let Some(sender) = sender.filter(|sender| sender.end > posted_at) {
                            blame(&mut self.delays, &sender, Cause::Receiver, (posted_at, rank));
                        }
                    }
                    _ => _ = self.halves.insert(message, Half::Received { waiter: waiter.clone() }),
                },
                Action::Join { gathering, comm, pattern, root, .. } => {
                    let members = catalogue.members(comm);
                    let (root, size, came) = (members[root as usize], members.len(), (start, rank));
                    let new = || Gathering {
                        pattern,
                        root,
                        to_come: size,
                        root_came: came,
                        last_came: came,
                        waiters: Vec::new(),
                        to_leave: size,
                    };
                    let entry = self.gatherings.entry(gathering).or_insert_with(new);
                    (entry.to_come, entry.last_came) = (entry.to_come.saturating_sub(1), entry.last_came.max(came));
                    if rank == entry.root {
                        entry.root_came = came;
                    }
                    self.settle(gathering);
                }
                Action::Joined { gathering } => {
                    self.gatherings.entry(gathering).and_modify(|entry| entry.waiters.push(waiter.clone()));
                    self.settle(gathering);
                }
                Action::Post | Action::Access(_) | Action::Accessed { .. } | Action::Settle(_) => {}
            }
        }
    }

    fn settle(&mut self, number: u32) {
        let Some(gathering) = self.gatherings.get_mut(&number).filter(|gathering| gathering.to_come == 0) else {
            return;
        };
        for waiter in gathering.waiters.drain(..) {
            let awaited = match gathering.pattern {
                Pattern::Broadcast | Pattern::Scatter if waiter.rank != gathering.root => gathering.root_came,
                _ => gathering.last_came,
            };
            // A call that returned before that rank came did not wait for it.
            if awaited.0 <= waiter.end {
                blame(&mut self.delays, &waiter, Cause::Collective, awaited);
            }
            gathering.to_leave = gathering.to_leave.saturating_sub(1);
        }
        if gathering.to_leave == 0 {
            self.gatherings.remove(&number);
        }
    }
}
