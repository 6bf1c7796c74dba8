//! Messages in a queue for each selector that accepts them, so that one can leave them all at once.
//!
//! Few programs use all four classes of selector, so the queues of a class are made when it is first asked for.

use super::Selector;
use hashbrown::{HashTable, hash_table::Entry};

/// Where a message lies.
pub(super) type Place = u32;

pub(super) struct Chains<T> {
    messages: Vec<Option<(Selector, T)>>,
    vacant: Vec<Place>,
    /// The queue of [`Selector::ANY`] is always there, and gives the others their order.
    by_class: [Option<Rings>; 4],
}

/// The queues of one class. Each is a ring, so its newest entry comes before its oldest.
#[derive(Default)]
struct Rings {
    oldest: HashTable<(Selector, Place)>,
    links: Vec<Link>,
}

#[derive(Clone, Copy)]
struct Link {
    older: Place,
    newer: Place,
}

impl Rings {
    fn push(&mut self, key: Selector, place: Place) {
        let alone = Link { older: place, newer: place };
        if self.links.len() <= place as usize {
            self.links.resize(place as usize + 1, alone);
        }
        self.links[place as usize] = match self.oldest.entry(key.table_hash(), |it| it.0 == key, |it| it.0.table_hash())
        {
            Entry::Occupied(entry) => {
                let oldest = entry.get().1;
                let newest = std::mem::replace(&mut self.links[oldest as usize].older, place);
                self.links[newest as usize].newer = place;
                Link { older: newest, newer: oldest }
            }
            Entry::Vacant(entry) => {
                entry.insert((key, place));
                alone
            }
        };
    }

    fn remove(&mut self, key: Selector, place: Place) {
        let Link { older, newer } = self.links[place as usize];
        self.links[older as usize].newer = newer;
        self.links[newer as usize].older = older;
        match self.oldest.find_entry(key.table_hash(), |it| *it == (key, place)) {
            Ok(entry) if newer == place => drop(entry.remove()),
            Ok(mut entry) => entry.get_mut().1 = newer,
            Err(_) => {}
        }
    }

    fn oldest(&self, key: Selector) -> Option<Place> {
        self.oldest.find(key.table_hash(), |it| it.0 == key).map(|it| it.1)
    }

    fn oldest_first(&self, key: Selector) -> impl Iterator<Item = Place> {
        let oldest = self.oldest(key);
        std::iter::successors(oldest, move |at| Some(self.links[*at as usize].newer).filter(|it| Some(*it) != oldest))
    }

    /// It goes round for ever.
    fn newest_first(&self, key: Selector) -> impl Iterator<Item = Place> {
        std::iter::successors(self.oldest(key), |at| Some(self.links[*at as usize].older)).skip(1)
    }
}

impl<T> Default for Chains<T> {
    fn default() -> Self {
        Self { messages: Vec::new(), vacant: Vec::new(), by_class: [None, None, None, Some(Rings::default())] }
    }
}

impl<T> Chains<T> {
    pub fn is_empty(&self) -> bool {
        self.vacant.len() == self.messages.len()
    }

    /// The messages must be younger than any here.
    pub fn extend(&mut self, messages: impl ExactSizeIterator<Item = (Selector, T)>) {
        self.messages.reserve(messages.len().saturating_sub(self.vacant.len()));
        for (sent, message) in messages {
            let place = self.vacant.pop().unwrap_or(self.messages.len() as Place);
            self.queues_of(sent).for_each(|(rings, key)| rings.push(key, place));
            match self.messages.get_mut(place as usize) {
                Some(vacancy) => *vacancy = Some((sent, message)),
                None => self.messages.push(Some((sent, message))),
            }
        }
    }

    pub fn get(&self, place: Place) -> &T {
        &self.entry(place).1
    }

    pub fn remove(&mut self, place: Place) -> T {
        let (sent, message) = self.messages[place as usize].take().expect("a linked place has a message");
        self.queues_of(sent).for_each(|(rings, key)| rings.remove(key, place));
        self.vacant.push(place);
        message
    }

    /// The oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.places().map(|place| self.get(place))
    }

    pub fn oldest(&mut self, selector: Selector) -> Option<Place> {
        self.rings_for(selector).oldest(selector)
    }

    /// Looks from both ends of a queue, since programs cancel from their oldest send on, or from their newest.
    pub fn find(&mut self, selector: Selector, is_it: impl Fn(&T) -> bool) -> Option<Place> {
        self.rings_for(selector);
        let rings = self.by_class[selector.class()].as_ref()?;
        let pairs = rings.oldest_first(selector).zip(rings.newest_first(selector));
        pairs.flat_map(<[Place; 2]>::from).find(|place| is_it(self.get(*place)))
    }

    fn entry(&self, place: Place) -> &(Selector, T) {
        self.messages[place as usize].as_ref().expect("a linked place has a message")
    }

    fn places(&self) -> impl Iterator<Item = Place> {
        self.by_class[Selector::ANY.class()].iter().flat_map(|rings| rings.oldest_first(Selector::ANY))
    }

    fn queues_of(&mut self, sent: Selector) -> impl Iterator<Item = (&mut Rings, Selector)> {
        self.by_class.iter_mut().zip(sent.acceptors()).filter_map(|(rings, key)| Some((rings.as_mut()?, key)))
    }

    fn rings_for(&mut self, selector: Selector) -> &Rings {
        let (class, mut new) = (selector.class(), Rings::default());
        if self.by_class[class].is_none() {
            new.oldest.reserve(self.messages.len() - self.vacant.len(), |it| it.0.table_hash());
            self.places().for_each(|place| new.push(self.entry(place).0.acceptors()[class], place));
        }
        self.by_class[class].get_or_insert(new)
    }
}
