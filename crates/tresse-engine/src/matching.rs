//! Finds the oldest receive for a message, and the oldest message for a receive, in constant time.
//!
//! Most programs match at or near the front, so new entries wait in a plain queue whose first few are searched. When
//! that search fails, the queue moves into a hash index, once for each entry. All in the index is older than the queue.

mod chains;
mod fifo;
mod posted_index;

use chains::Chains;
use fifo::Fifo;
use posted_index::PostedIndex;
use rustc_hash::FxBuildHasher;
use std::{collections::VecDeque, hash::BuildHasher};

/// As a source or a tag, matches any.
pub const ANY: u32 = u32::MAX;

/// A halo of 26 neighbours, in any order, is quicker to search than to index.
const SEARCHED: usize = 32;

/// A message's source and tag, or what a receive asks of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selector {
    pub source: u32,
    pub tag: u32,
}

impl std::hash::Hash for Selector {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(u64::from(self.source) << 32 | u64::from(self.tag));
    }
}

impl Selector {
    pub const ANY: Self = Self { source: ANY, tag: ANY };

    #[inline(always)]
    pub(crate) fn accepts(self, message: Self) -> bool {
        if (self.source ^ message.source) | (self.tag ^ message.tag) == 0 {
            return true;
        }
        std::hint::cold_path();
        (self.source == message.source || self.source == ANY) && (self.tag == message.tag || self.tag == ANY)
    }

    /// Programs count their tags up or down, so neighbouring ones share a table's cache lines. It finds a place by a hash's
    /// low bits, and tells its entries apart by the top seven.
    #[inline(always)]
    fn table_hash(self) -> u64 {
        const NEIGHBORS: u32 = 8;
        let shared = FxBuildHasher.hash_one(Self { tag: self.tag / NEIGHBORS, ..self });
        shared.wrapping_add(u64::from(self.tag % NEIGHBORS) * (1 | 1 << 57))
    }

    /// Which wildcards it has, from 0 to 3.
    fn class(self) -> usize {
        usize::from(self.source == ANY) | usize::from(self.tag == ANY) << 1
    }

    /// The four selectors that accept this message, by class.
    fn acceptors(self) -> [Self; 4] {
        [self, Self { source: ANY, ..self }, Self { tag: ANY, ..self }, Self::ANY]
    }
}

/// Programs cancel their requests from the oldest on, or from the newest.
pub(crate) fn find_from_both_ends<T>(queue: &VecDeque<T>, is_it: impl Fn(&T) -> bool) -> Option<usize> {
    let indices = (0..queue.len()).flat_map(|index| [index, queue.len() - 1 - index]);
    indices.take(queue.len()).find(|index| is_it(&queue[*index]))
}

/// An index that has emptied keeps its memory for the next time.
fn set_aside_if<I>(index: &mut Option<I>, spare: &mut Option<I>, is_empty: impl FnOnce(&mut I) -> bool) {
    if let Some(empty) = index.take_if(is_empty) {
        *spare = Some(empty);
    }
}

/// Receives that wait for a message.
pub(crate) struct Posted<T> {
    recent: Fifo<(Selector, T)>,
    /// Never empty.
    index: Option<Box<PostedIndex<T>>>,
    spare_index: Option<Box<PostedIndex<T>>>,
}

impl<T: Copy> Default for Posted<T> {
    fn default() -> Self {
        Self { recent: Fifo::new(), index: None, spare_index: None }
    }
}

impl<T: Copy + PartialEq> Posted<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.index.is_none()
    }

    #[inline(always)]
    pub fn try_push(&mut self, selector: Selector, receive: T) -> Option<()> {
        self.recent.try_push((selector, receive))
    }

    #[inline(always)]
    pub fn push(&mut self, selector: Selector, receive: T) {
        self.recent.push((selector, receive));
    }

    /// All the receives, the oldest first, or none if some are in the index.
    #[inline(always)]
    pub fn in_order(&self) -> &[(Selector, T)] {
        if self.index.is_none() { self.recent.as_slice() } else { &[] }
    }

    /// Takes that many of those.
    #[inline(always)]
    pub fn drop_oldest(&mut self, count: usize) {
        self.recent.drop_front(count);
    }

    #[inline(always)]
    pub fn take(&mut self, message: Selector) -> Option<T> {
        match self.in_order().first() {
            Some(&(selector, receive)) if selector.accepts(message) => Some(receive).inspect(|_| self.drop_oldest(1)),
            _ => self.search(message),
        }
    }

    #[inline(never)]
    fn search(&mut self, message: Selector) -> Option<T> {
        self.take_indexed(message).or_else(|| {
            match self.recent.as_slice().iter().take(SEARCHED).position(|(selector, _)| selector.accepts(message)) {
                Some(at) => Some(self.recent.remove(at).1),
                None if self.recent.as_slice().len() <= SEARCHED => None,
                None => {
                    self.index_recent();
                    self.take_indexed(message)
                }
            }
        })
    }

    fn index_recent(&mut self) {
        self.index
            .get_or_insert_with(|| self.spare_index.take().unwrap_or_else(|| Box::new(PostedIndex::new())))
            .absorb(&mut self.recent);
    }

    fn take_indexed(&mut self, message: Selector) -> Option<T> {
        let receive = self.index.as_mut()?.take(message);
        set_aside_if(&mut self.index, &mut self.spare_index, |index| index.is_empty());
        receive
    }

    /// Takes back a receive, and returns whether it was still waiting.
    pub fn cancel(&mut self, selector: Selector, receive: T) -> bool {
        if self.recent.as_slice().len() > SEARCHED {
            self.index_recent();
        }
        if let Some(at) = self.recent.as_slice().iter().position(|(_, waiting)| *waiting == receive) {
            self.recent.remove(at);
            return true;
        }
        let found = self.index.as_mut().is_some_and(|index| index.cancel(selector, receive));
        set_aside_if(&mut self.index, &mut self.spare_index, |index| index.is_empty());
        found
    }
}

/// Messages that wait for a receive.
pub(crate) struct Unexpected<T> {
    len: usize,
    recent: VecDeque<(Selector, T)>,
    /// Never empty.
    index: Option<Box<Chains<T>>>,
    spare_index: Option<Box<Chains<T>>>,
}

#[derive(Clone, Copy)]
enum Place {
    Recent(usize),
    Indexed(chains::Place),
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self { len: 0, recent: VecDeque::new(), index: None, spare_index: None }
    }
}

impl<T> Unexpected<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn push(&mut self, selector: Selector, message: T) {
        self.len += 1;
        self.recent.push_back((selector, message));
    }

    /// The oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.index.iter().flat_map(|index| index.iter()).chain(self.recent.iter().map(|(_, message)| message))
    }

    pub fn peek(&mut self, selector: Selector) -> Option<&T> {
        match self.oldest(selector)? {
            Place::Recent(at) => Some(&self.recent[at].1),
            Place::Indexed(place) => Some(self.index.as_ref()?.get(place)),
        }
    }

    pub fn take(&mut self, selector: Selector) -> Option<T> {
        self.oldest(selector).and_then(|place| self.remove(place))
    }

    /// Takes out one particular message, for a sender that wants it back.
    pub fn withdraw(&mut self, sent: Selector, is_it: impl Fn(&T) -> bool) -> Option<T> {
        if self.recent.len() > SEARCHED {
            self.index_recent();
        }
        let place = match self.recent.iter().position(|(selector, message)| *selector == sent && is_it(message)) {
            Some(at) => Place::Recent(at),
            None => Place::Indexed(self.index.as_mut()?.find(sent, is_it)?),
        };
        self.remove(place)
    }

    fn remove(&mut self, place: Place) -> Option<T> {
        self.len -= 1;
        match place {
            Place::Recent(0) => self.recent.pop_front().map(|(_, message)| message),
            Place::Recent(at) => self.recent.remove(at).map(|(_, message)| message),
            Place::Indexed(place) => {
                let message = self.index.as_mut()?.remove(place);
                set_aside_if(&mut self.index, &mut self.spare_index, |index| index.is_empty());
                Some(message)
            }
        }
    }

    fn oldest(&mut self, selector: Selector) -> Option<Place> {
        if let Some(place) = self.index.as_mut().and_then(|index| index.oldest(selector)) {
            return Some(Place::Indexed(place));
        }
        match self.recent.iter().take(SEARCHED).position(|(sent, _)| selector.accepts(*sent)) {
            Some(at) => Some(Place::Recent(at)),
            None if self.recent.len() <= SEARCHED => None,
            None => self.index_recent().oldest(selector).map(Place::Indexed),
        }
    }

    fn index_recent(&mut self) -> &mut Chains<T> {
        let index = self.index.get_or_insert_with(|| self.spare_index.take().unwrap_or_default());
        index.extend(self.recent.drain(..));
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};

    fn selectors(wild: bool) -> impl Strategy<Value = Selector> {
        let part =
            move |values: u32| (0..values + u32::from(wild)).prop_map(move |n| if n == values { ANY } else { n });
        (part(4), part(12)).prop_map(|(source, tag)| Selector { source, tag })
    }

    fn take_first(list: &mut Vec<(Selector, usize)>, wanted: impl Fn(&(Selector, usize)) -> bool) -> Option<usize> {
        list.iter().position(wanted).map(|at| list.remove(at).1)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

        #[test]
        fn both_queues_match_as_a_plain_list_does(steps in prop::collection::vec((0..9, selectors(true), selectors(false)), 0..400)) {
            let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
            let (mut receives, mut messages) = (Vec::new(), Vec::new());
            for (number, (action, asked, sent)) in steps.into_iter().enumerate() {
                match action {
                    0..4 | 6 => {
                        posted.push(asked, number);
                        receives.push((asked, number));
                        unexpected.push(sent, number);
                        messages.push((sent, number));
                    }
                    4 if !receives.is_empty() => {
                        let (asked, receive) = receives.remove(number % receives.len());
                        prop_assert!(posted.cancel(asked, receive) && !posted.cancel(asked, receive));
                    }
                    5 if !messages.is_empty() => {
                        let (sent, message) = messages.remove(number % messages.len());
                        let twice = [(); 2].map(|()| unexpected.withdraw(sent, |it| *it == message));
                        prop_assert_eq!(twice, [Some(message), None]);
                        prop_assert!(unexpected.iter().eq(messages.iter().map(|(_, message)| message)));
                    }
                    _ => {
                        prop_assert_eq!(posted.take(sent), take_first(&mut receives, |entry| entry.0.accepts(sent)));
                        let expected = take_first(&mut messages, |entry| asked.accepts(entry.0));
                        prop_assert_eq!(unexpected.peek(asked).copied(), expected);
                        prop_assert_eq!(unexpected.take(asked), expected);
                    }
                }
                prop_assert_eq!((posted.is_empty(), unexpected.is_empty()), (receives.is_empty(), messages.is_empty()));
            }
        }
    }
}
