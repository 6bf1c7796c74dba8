//! Strategies: what to optimize. Each composes packets from the tactics of a [`Packet`].
//!
//! A strategy cannot break MPI's order, since it can only take the first thing of a queue, nor starve a queue, since
//! one that has been passed over for too long is served without asking.

mod aggregate;
mod balanced;
mod fifo;
mod priority;
mod striping;
mod tactics;

pub use aggregate::Aggregate;
pub use balanced::Balanced;
pub use fifo::Fifo;
pub use priority::Priority;
pub(crate) use striping::NOT_WORTH_SPLITTING;
pub use striping::{EvenStriping, PathView, SinglePath, Stripe, adaptive_stripe};
pub(crate) use tactics::{Composed, Room};
pub use tactics::{Packet, Queue, SMALL};

pub trait Strategy {
    /// What users call it.
    fn name(&self) -> &'static str;

    /// Takes what the next packet is to carry. Taking nothing means waiting until something changes.
    fn compose(&mut self, packet: &mut Packet);

    /// Chooses the path and the length of the next chunk, when `waiting` bytes of bulk data are left.
    fn stripe(&self, paths: &[PathView], waiting: usize) -> Option<Stripe> {
        adaptive_stripe(paths, waiting)
    }

    /// Whether it gains from a burst of small messages being held back for an instant.
    fn merges(&self) -> bool {
        true
    }

    /// Which paths are opened, if this is the job's strategy.
    fn spreading(&self) -> Spreading {
        Spreading::Adaptive
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spreading {
    /// One at a time.
    None,
    /// Every route, and a fixed number of paths on each.
    Fixed,
    /// Every route, and as many paths as are found to help.
    Adaptive,
}

/// The strategies that Tresse comes with. The first is the default.
pub fn built_in() -> Vec<Box<dyn Strategy>> {
    vec![
        Box::new(Balanced),
        Box::new(Fifo),
        Box::new(Aggregate),
        Box::new(Priority),
        Box::new(EvenStriping),
        Box::new(SinglePath),
    ]
}

/// The index of a built-in strategy, or the words for a user who has named none.
pub fn named(name: &str) -> Result<usize, String> {
    among(&built_in().iter().map(|strategy| strategy.name()).collect::<Vec<_>>(), name)
}

/// As [`named`], among the strategies that have these names.
pub fn among(names: &[&str], name: &str) -> Result<usize, String> {
    let index = names.iter().position(|known| known.eq_ignore_ascii_case(name.trim()));
    index.ok_or_else(|| format!("{name:?} is not a strategy; choose one of {}", names.join(", ")))
}
