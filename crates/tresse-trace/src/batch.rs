//! The records of one call, encoded as they come, to be written together.

use crate::record::{LONGEST_QUICK, Record};

const SHORT: usize = 2 * LONGEST_QUICK;

pub struct Batch {
    short: [u8; SHORT],
    len: usize,
    /// If it has any, it has all.
    long: Vec<u8>,
}

impl Default for Batch {
    #[inline(always)]
    fn default() -> Self {
        Self { short: [0; SHORT], len: 0, long: Vec::new() }
    }
}

impl Batch {
    #[inline(always)]
    pub fn push(&mut self, record: Record) {
        let room = self.short.get_mut(self.len..).and_then(<[u8]>::first_chunk_mut);
        let Some(len) = room.and_then(|room| record.encode_quickly(room)) else { return self.push_long(record) };
        // It owns nothing, and this spares a call to find that out.
        std::mem::forget(record);
        self.len += len;
    }

    #[inline(never)]
    fn push_long(&mut self, record: Record) {
        if self.long.is_empty() {
            self.long.reserve(16 * SHORT);
            self.long.extend(&self.short[..std::mem::replace(&mut self.len, SHORT)]);
        }
        let mut room = [0; LONGEST_QUICK];
        match record.encode_quickly(&mut room) {
            Some(len) => self.long.extend(&room[..len]),
            None => self.long.extend(record.encode()),
        }
    }

    /// A short batch in an array, which is quicker to copy, and its length.
    #[inline(always)]
    pub(crate) fn padded(&self) -> Option<(&[u8; SHORT], usize)> {
        self.long.is_empty().then_some((&self.short, self.len))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.padded().map_or(&self.long, |(short, len)| &short[..len])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_of_any_length_has_its_records_in_order() {
        for named_at in 0..20 {
            let (mut batch, mut wanted) = (Batch::default(), Vec::new());
            for index in 0..20 {
                let done = Record::Done { request: 1 << index, source: 1, tag: -1, bytes: 300 };
                let record = if index == named_at { Record::Name { comm: 1, name: "x".into() } } else { done };
                wanted.extend(record.encode());
                batch.push(record);
                assert_eq!(batch.bytes(), wanted);
            }
        }
    }
}
