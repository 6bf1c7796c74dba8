//! A queue of small values that costs a few instructions at either end, where a `VecDeque` costs dozens.

pub(super) struct Fifo<T> {
    entries: Vec<T>,
    /// How many at the front have been taken. An empty queue has no entries at all.
    taken: usize,
}

impl<T: Copy> Fifo<T> {
    pub const fn new() -> Self {
        Self { entries: Vec::new(), taken: 0 }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline(always)]
    fn has_room(&self) -> bool {
        self.entries.len() != self.entries.capacity()
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[T] {
        &self.entries[self.taken..]
    }

    #[inline(always)]
    pub fn push(&mut self, entry: T) {
        if !self.has_room() && self.taken > self.entries.len() / 2 {
            self.entries.drain(..std::mem::take(&mut self.taken));
        }
        self.entries.push(entry);
    }

    /// Adds an entry if that needs no more memory.
    #[inline(always)]
    pub fn try_push(&mut self, entry: T) -> Option<()> {
        self.has_room().then(|| self.entries.push(entry))
    }

    #[inline(always)]
    pub fn drop_front(&mut self, count: usize) {
        self.taken += count;
        if self.taken == self.entries.len() {
            self.clear();
        }
    }

    /// Takes time in proportion to `index`.
    pub fn remove(&mut self, index: usize) -> T {
        let entry = self.entries[self.taken + index];
        self.entries.copy_within(self.taken..self.taken + index, self.taken + 1);
        self.drop_front(1);
        entry
    }

    /// Moves all entries to the end of `list`, and returns where they start. An empty list just trades memory with this.
    pub fn move_into(&mut self, list: &mut Vec<T>) -> usize {
        let mut start = list.len();
        if list.is_empty() {
            std::mem::swap(list, &mut self.entries);
            start = self.taken;
        } else {
            list.extend_from_slice(self.as_slice());
        }
        self.clear();
        start
    }

    #[inline(always)]
    fn clear(&mut self) {
        self.entries.clear();
        self.taken = 0;
    }
}
