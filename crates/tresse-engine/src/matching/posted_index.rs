//! Waiting receives by what they ask for.

use super::Selector;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A receive with its place in the order of posting, which decides between selectors.
#[derive(Clone, Copy)]
struct Entry<T> {
    /// High half first. Two halves keep an entry small, and so the table.
    age: [u32; 2],
    receive: T,
}

pub(super) struct PostedIndex<T> {
    /// The oldest receive of each selector.
    oldest: FxHashMap<Selector, Entry<T>>,
    /// The others, for the selectors that have any.
    later: FxHashMap<Selector, VecDeque<Entry<T>>>,
    by_class: [usize; 4],
    next_age: u64,
}

impl<T: Copy + PartialEq> PostedIndex<T> {
    pub fn new() -> Self {
        Self { oldest: FxHashMap::default(), later: FxHashMap::default(), by_class: [0; 4], next_age: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.oldest.is_empty()
    }

    pub fn extend(&mut self, receives: &[(Selector, T)]) {
        self.oldest.reserve(receives.len());
        for &(selector, receive) in receives {
            let entry = Entry { age: [(self.next_age >> 32) as u32, self.next_age as u32], receive };
            if self.oldest.entry(selector).or_insert(entry).age != entry.age {
                self.later.entry(selector).or_default().push_back(entry);
            }
            self.by_class[selector.class()] += 1;
            self.next_age += 1;
        }
    }

    pub fn take(&mut self, message: Selector) -> Option<T> {
        if self.by_class[1..] == [0; 3] {
            return self.remove_oldest(message);
        }
        let candidates =
            message.acceptors().into_iter().filter_map(|selector| Some((self.oldest.get(&selector)?.age, selector)));
        self.remove_oldest(candidates.min_by_key(|(age, _)| *age)?.1)
    }

    fn remove_oldest(&mut self, selector: Selector) -> Option<T> {
        let taken = self.oldest.remove(&selector)?;
        self.by_class[selector.class()] -= 1;
        if let Some(next) = self.remove_later(selector, |_| true) {
            self.oldest.insert(selector, next);
        }
        Some(taken.receive)
    }

    fn remove_later(&mut self, selector: Selector, wanted: impl Fn(&Entry<T>) -> bool) -> Option<Entry<T>> {
        let queue = self.later.get_mut(&selector)?;
        let entry = queue.remove(queue.iter().position(wanted)?);
        if queue.is_empty() {
            self.later.remove(&selector);
        }
        entry
    }

    pub fn cancel(&mut self, selector: Selector, receive: T) -> bool {
        if self.oldest.get(&selector).is_some_and(|entry| entry.receive == receive) {
            return self.remove_oldest(selector).is_some();
        }
        self.remove_later(selector, |entry| entry.receive == receive)
            .inspect(|_| self.by_class[selector.class()] -= 1)
            .is_some()
    }
}
