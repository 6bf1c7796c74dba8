//! How a rank makes progress, and waits.

use super::Mpi;
use crate::{ContextId, OperationId, Selector};
use tresse_layout::Buffer;
use tresse_rail::shm::{Idle, Pause};

/// A sender that never stops must not hold up a barrier.
const MOST_CATCHING_UP: usize = 64;
const INTERCEPT_SPINS: u32 = 200;

impl Mpi {
    /// Wakes threads of this rank that sleep in a wait, because what they wait for may have happened.
    #[inline]
    pub fn rouse(&self) {
        self.sleeper.rise();
    }

    /// Moves all that can move now, and returns whether anything did.
    #[inline(always)]
    fn progress(&self) -> bool {
        let mut engine = self.engine();
        let mut moved = engine.progress();
        if !moved && engine.is_holding_back() {
            self.relieve(&mut engine);
        }
        drop(engine);
        moved |= !self.tasks.is_empty() && self.run_tasks(true);
        if moved {
            self.rouse();
        }
        moved
    }

    /// One round of progress. Returns whether anything moved.
    pub fn advance(&self) -> bool {
        self.progress()
    }

    /// For when other ranks may wait for what has just been sent, and this one may not poll next.
    #[inline]
    pub(crate) fn end_bursts(&self) {
        if let Some(network) = self.engine().rail().network.as_mut().filter(|network| !network.braid.is_quiet()) {
            network.drive(|braid| braid.end_bursts());
        }
    }

    /// Whether a message would be taken by a task, or by a receive in that context.
    #[inline(always)]
    pub(crate) fn awaits_messages(&self, context: ContextId) -> bool {
        !self.tasks.is_empty() || self.engine().has_posted(context)
    }

    #[inline(never)]
    pub fn deliver_arrivals(&self) {
        (0..MOST_CATCHING_UP).take_while(|_| self.progress()).for_each(drop);
    }

    /// Lets others run, if they wait for this rank's core.
    #[inline]
    pub fn give_way(&self) {
        if self.sleeper.shares_core() {
            self.pause(self.sleeper.next_between_polls());
        }
    }

    /// One round of progress, for a call that must not block. Programs spin on such calls, so it gives way to others.
    /// Returns whether anything moved.
    #[inline]
    pub fn poll(&self) -> bool {
        let moved = self.progress();
        if !moved {
            self.give_way();
        }
        moved
    }

    /// Whether an operation is under way, and [`Mpi::poll`] would do nothing.
    #[inline(always)]
    pub fn would_test_in_vain(&self, id: OperationId) -> bool {
        // SAFETY: it only reads the engine.
        let is_vain = unsafe {
            self.with_engine_unmarked(
                #[inline(always)]
                |engine| matches!(engine.outcome(id), Ok(None)) && engine.is_still(),
            )
        };
        is_vain && self.are_tasks_idle() && !self.sleeper.shares_core()
    }

    /// Makes progress until `ready` has an answer.
    #[inline(always)]
    pub fn wait_until<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        let mut idle = Idle::default();
        loop {
            if let Some(answer) = ready() {
                if idle.has_lain_down() {
                    self.rouse();
                }
                return answer;
            }
            self.step(&mut idle);
        }
    }

    /// The same, where the answer needs a message that no receive is posted for.
    #[inline]
    pub fn wait_for_message<T>(&self, context: ContextId, selector: Selector, ready: impl FnMut() -> Option<T>) -> T {
        self.stall.probed.set(Some((context, selector)));
        let answer = self.wait_until(ready);
        self.stall.probed.set(None);
        answer
    }

    #[inline(always)]
    fn step(&self, idle: &mut Idle) {
        if self.progress() {
            *idle = Idle::default();
        } else {
            match self.sleeper.next(idle, self.has_network()) {
                Pause::Spin if !self.has_network() => self.lock.give_way(std::hint::spin_loop),
                pause => self.pause_in_wait(idle, pause),
            }
        }
    }

    #[inline(never)]
    fn pause_in_wait(&self, idle: &Idle, pause: Pause) {
        if idle.has_just_stopped_spinning() && self.engine().has_held_back_any() {
            self.relieve_if_awaited();
        }
        self.pause(pause);
    }

    #[inline]
    fn pause(&self, pause: Pause) {
        if let Pause::Nap(time) = pause {
            self.stall.note_nap(time);
            // Only the attendant hears the network while this thread sleeps.
            self.summon_network_attendant();
            return self.lock.let_go(true, || self.sleeper.pause(pause));
        }
        if let Some(network) = self.engine().rail().network.as_mut().filter(|_| pause == Pause::Spin) {
            network.note_spin();
        }
        self.lock.give_way(|| self.sleeper.pause(pause));
    }

    /// A blocking receive of a message that comes within microseconds, while nothing else is going on.
    #[inline(always)]
    pub(crate) fn intercept(&self, context: ContextId, wanted: Selector, buffer: &Buffer) -> Option<(Selector, usize)> {
        self.are_tasks_idle().then_some(())?;
        let mut engine = self.engine();
        if !engine.is_clear(context) || engine.expects_frames(buffer) {
            return None;
        }

        for _ in 0..if self.sleeper.shares_core() { 1 } else { INTERCEPT_SPINS } {
            if let Some(received) = engine.intercept(context, wanted, buffer) {
                return received;
            }

            std::hint::spin_loop();
        }
        None
    }
}
