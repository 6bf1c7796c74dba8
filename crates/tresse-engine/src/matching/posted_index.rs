//! Waiting receives by what they ask for.
//!
//! The receives stay in the order of their posting, and the tables hold only their places, which also tell their ages.
//! An index is built while messages wait, and most of that time goes to touching new memory, so it is kept small.

use super::{Selector, fifo::Fifo, find_from_both_ends};
use hashbrown::{HashTable, hash_table::Entry};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

type Place = u32;

pub(super) struct PostedIndex<T> {
    /// Among them lie those that have been taken, which no table names.
    receives: Vec<(Selector, T)>,
    /// The oldest receive of each selector.
    oldest: HashTable<Place>,
    /// The others, for the selectors that have any.
    later: FxHashMap<Selector, VecDeque<Place>>,
    by_class: [usize; 4],
}

impl<T: Copy + PartialEq> PostedIndex<T> {
    pub fn new() -> Self {
        Self { receives: Vec::new(), oldest: HashTable::new(), later: FxHashMap::default(), by_class: [0; 4] }
    }

    pub fn is_empty(&self) -> bool {
        self.oldest.is_empty()
    }

    /// Takes all of `recent`, which are younger than any here.
    pub fn absorb(&mut self, recent: &mut Fifo<(Selector, T)>) {
        if self.receives.len() > 2 * self.by_class.iter().sum::<usize>() {
            self.forget_taken();
        }
        let start = recent.move_into(&mut self.receives);
        self.index_from(start);
    }

    fn forget_taken(&mut self) {
        if self.is_empty() {
            return self.receives.clear();
        }
        let Self { receives, oldest, later, .. } = std::mem::replace(self, Self::new());
        let mut places: Vec<Place> = oldest.into_iter().chain(later.into_values().flatten()).collect();
        places.sort_unstable();
        self.receives.extend(places.into_iter().map(|place| receives[place as usize]));
        self.index_from(0);
    }

    fn index_from(&mut self, start: usize) {
        let selector_at = |place: &Place| self.receives[*place as usize].0;
        let hash_at = |place: &Place| selector_at(place).table_hash();
        self.oldest.reserve(self.receives.len() - start, hash_at);
        for place in start as Place..self.receives.len() as Place {
            let selector = selector_at(&place);
            match self.oldest.entry(selector.table_hash(), |other| selector_at(other) == selector, hash_at) {
                Entry::Vacant(entry) => drop(entry.insert(place)),
                Entry::Occupied(_) => self.later.entry(selector).or_default().push_back(place),
            }
            self.by_class[selector.class()] += 1;
        }
    }

    fn oldest_of(&self, selector: Selector) -> Option<Place> {
        self.oldest.find(selector.table_hash(), |place| self.receives[*place as usize].0 == selector).copied()
    }

    #[inline]
    pub fn take(&mut self, message: Selector) -> Option<T> {
        if self.by_class[1..] == [0; 3] {
            return self.remove_oldest(message);
        }
        let place = message.acceptors().into_iter().filter_map(|selector| self.oldest_of(selector)).min()?;
        self.remove_oldest(self.receives[place as usize].0)
    }

    #[inline(always)]
    fn remove_oldest(&mut self, selector: Selector) -> Option<T> {
        let is_it = |place: &Place| self.receives[*place as usize].0 == selector;
        let mut entry = self.oldest.find_entry(selector.table_hash(), is_it).ok()?;
        let taken = self.receives[*entry.get() as usize].1;
        self.by_class[selector.class()] -= 1;
        match (!self.later.is_empty()).then(|| remove_later(&mut self.later, selector, |_| true)).flatten() {
            Some(next) => *entry.get_mut() = next,
            None => drop(entry.remove()),
        }
        Some(taken)
    }

    pub fn cancel(&mut self, selector: Selector, receive: T) -> bool {
        let is_it = |place: &Place| self.receives[*place as usize].1 == receive;
        if self.oldest_of(selector).as_ref().is_some_and(is_it) {
            return self.remove_oldest(selector).is_some();
        }
        remove_later(&mut self.later, selector, is_it).inspect(|_| self.by_class[selector.class()] -= 1).is_some()
    }
}

fn remove_later(
    later: &mut FxHashMap<Selector, VecDeque<Place>>,
    selector: Selector,
    wanted: impl Fn(&Place) -> bool,
) -> Option<Place> {
    let queue = later.get_mut(&selector)?;
    let index = find_from_both_ends(queue, wanted)?;
    let place = queue.remove(index);
    if queue.is_empty() {
        later.remove(&selector);
    }
    place
}
