//! When a rank takes in more unclaimed messages than its allowance, because the job cannot go on otherwise.

use super::Mpi;
use crate::rails::Rails;
use crate::{ANY, ContextId, Loose, Peer, Selector, error};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};
use std::{cell::RefCell, rc::Rc};
use tresse_engine::{Destination, Engine};
use tresse_rail::Flow;

/// While senders are held back and nothing moves, their allowance grows by this much in each such time. So a program
/// that polls for what lies behind them is slowed, never stopped, and one that needs none of it stays small.
const RELIEF: (usize, Duration) = (300 << 10, Duration::from_millis(50));

/// Who can send in each communicator, by its flow.
#[derive(Default)]
pub(crate) struct Senders(RefCell<FxHashMap<Flow, Rc<[Destination]>>>);

impl Senders {
    pub fn note(&self, context: ContextId, senders: Rc<[Destination]>) {
        self.0.borrow_mut().insert(context.flow(), senders);
    }

    pub fn forget(&self, context: ContextId) {
        self.0.borrow_mut().remove(&context.flow());
    }
}

impl Mpi {
    #[cold]
    pub(super) fn relieve(&self, engine: &mut Engine<Rails>) {
        let (allowance, limit) = (engine.allowance(), self.settings.unexpected_limit);
        let deadlocked = !self.has_network() && self.sleeper.all_asleep();
        // Whether the ranks of other hosts wait is not known, so there time decides.
        let is_stuck = self.has_network() && self.last_relief.get().elapsed() >= self.settings.network_timeout;
        if allowance >= limit {
            if deadlocked || is_stuck {
                let (who, held) = (
                    if deadlocked { "every rank waits, and this one" } else { "this rank waits, and" },
                    allowance >> 20,
                );
                (self.fail)(error!(
                    NO_MEM,
                    "{who} holds {held} MiB of messages that it has not received; receive them sooner, or raise \
                     TRESSE_UNEXPECTED_LIMIT"
                ));
            }
        } else if deadlocked || self.last_relief.get().elapsed() >= RELIEF.1 {
            self.last_relief.set(Instant::now());
            engine.set_allowance((allowance + if deadlocked { allowance } else { RELIEF.0 }).min(limit));
        }
    }

    /// For a wait that has found nothing for a while. What it needs from a peer that is held back lies behind that peer's
    /// other messages, so nothing is gained by taking those in slowly.
    #[cold]
    pub(super) fn relieve_if_awaited(&self) {
        let is_blocked = |awaited: &Loose| match awaited.to {
            Some(peer) => self.engine().has_held_back(peer),
            None => self.are_all_held_back(awaited.context, awaited.selector),
        };
        let (allowance, limit) = (self.engine().allowance(), self.settings.unexpected_limit);
        if allowance < limit && self.pending(false).iter().any(is_blocked) {
            self.last_relief.set(Instant::now());
            self.engine().set_allowance(limit.min(allowance.saturating_mul(2)));
        }
    }

    /// Of the peers that could send such a message.
    fn are_all_held_back(&self, context: ContextId, Selector { source, .. }: Selector) -> bool {
        let is_held_back = |peer: Peer| self.engine().has_held_back(peer);
        let Some(senders) = self.senders.0.borrow().get(&context.flow()).cloned() else { return false };
        match source {
            ANY => {
                let mut others = senders.iter().map(|sender| sender.peer).filter(|peer| *peer != self.me).peekable();
                others.peek().is_some() && others.all(is_held_back)
            }
            label if crate::collective::carries_labels(context) => self.peers.find(label).is_some_and(is_held_back),
            // That of a partitioned message has more in its upper part.
            rank => is_held_back(senders[rank as usize % senders.len()].peer),
        }
    }
}
