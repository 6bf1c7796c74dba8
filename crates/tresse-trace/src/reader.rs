//! Reads a rank's file, a block at a time. It holds no descriptor in between, since a job may have many ranks.

use crate::{Alignment, HEAD, Identity, MAGIC, Record, STAGE, VERSION, word};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{fs::File, os::unix::fs::FileExt};

const BLOCK: u64 = 16 << 10;
/// The longest is a communicator's list of members.
const LONGEST_RECORD: usize = 128 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("is not a trace of Tresse's; `tresse run --trace DIRECTORY` makes one")]
    Foreign,
    #[error("has format {0}, but this release reads only formats 1 to {VERSION}; upgrade Tresse")]
    Newer(u32),
    #[error("is cut short, at {found} bytes of {expected}; was it copied whole?")]
    CutShort { found: u64, expected: u64 },
    #[error("is damaged at byte {0} of its records")]
    Damaged(u64),
}

pub struct Reader {
    path: PathBuf,
    pub identity: Identity,
    pub alignment: Alignment,
    /// Why the rank stopped writing, if it had to.
    pub stopped_by: Option<io::Error>,
    moved: u64,
    /// How many bytes of records there are, and how many have been fetched.
    pub len: u64,
    fetched: u64,
    bytes: Vec<u8>,
    used: usize,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let (status, mut head) = (std::fs::metadata(path)?, Vec::new());
        if !status.is_file() {
            return Err(ReadError::Foreign);
        }
        File::open(path)?.take(HEAD as u64).read_to_end(&mut head)?;
        let (found, expected) = (status.len(), (HEAD + STAGE) as u64);
        if head.iter().zip(MAGIC).any(|(byte, magic)| byte != magic) {
            return Err(ReadError::Foreign);
        } else if head.len() < HEAD {
            return Err(ReadError::CutShort { found, expected });
        }
        let word = |index: usize| u64::from_le_bytes(head.as_chunks().0[index]);
        let (version, moved) = ((word(1) >> 32) as u32, word(word::MOVED));
        // The rank may have been killed between the two stores.
        let len = word(word::WRITTEN).max(moved);
        if !(1..=VERSION).contains(&version) {
            return Err(ReadError::Newer(version));
        } else if len - moved > STAGE as u64 || word(word::RANK) >= word(word::SIZE) || word(word::SIZE) > 1 << 24 {
            return Err(ReadError::Damaged(0));
        } else if found < expected.saturating_add(moved) {
            return Err(ReadError::CutShort { found, expected: expected.saturating_add(moved) });
        }
        Ok(Self {
            path: path.to_owned(),
            identity: Identity { rank: word(word::RANK) as u32, size: word(word::SIZE) as u32, job: word(word::JOB) },
            alignment: Alignment([0, 2].map(|at| (word(word::CLOCKS + at), word(word::CLOCKS + at + 1) as i64))),
            stopped_by: Some(word(word::STOPPED))
                .filter(|it| *it != 0)
                .map(|it| io::Error::from_raw_os_error(it as i32)),
            moved,
            len,
            fetched: 0,
            bytes: Vec::new(),
            used: 0,
        })
    }

    /// How many bytes of records have been read.
    pub fn position(&self) -> u64 {
        self.fetched - (self.bytes.len() - self.used) as u64
    }

    #[inline]
    pub fn read(&mut self) -> Result<Option<Record>, ReadError> {
        loop {
            match postcard::take_from_bytes(&self.bytes[self.used..]) {
                Ok((record, rest)) => {
                    self.used = self.bytes.len() - rest.len();
                    return Ok(Some(record));
                }
                Err(_) if self.position() == self.len => return Ok(None),
                Err(postcard::Error::DeserializeUnexpectedEnd)
                    if self.fetched < self.len && self.bytes.len() - self.used < LONGEST_RECORD =>
                {
                    self.fetch()?
                }
                Err(_) => return Err(ReadError::Damaged(self.position())),
            }
        }
    }

    #[cold]
    fn fetch(&mut self) -> io::Result<()> {
        self.bytes.drain(..std::mem::take(&mut self.used));
        let (offset, end) = match self.fetched.checked_sub(self.moved) {
            Some(staged) => (HEAD as u64 + staged, self.len),
            None => ((HEAD + STAGE) as u64 + self.fetched, self.moved),
        };
        let (kept, len) = (self.bytes.len(), (end - self.fetched).min(BLOCK.max(self.bytes.len() as u64)));
        self.bytes.resize(kept + len as usize, 0);
        self.fetched += len;
        File::open(&self.path)?.read_exact_at(&mut self.bytes[kept..], offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Writer;

    #[test]
    fn records_of_any_length_come_back_without_the_file_being_closed() {
        let place = tempfile::tempdir().unwrap();
        let record = |number: u64| match number % 9000 {
            77 => Record::Rail("x".repeat(100_000)),
            _ => Record::Enter { delay: number * number, site: number as u32 },
        };
        let mut writer = Writer::create(place.path(), Identity { rank: 1, size: 2, job: 3 }).unwrap();
        (0..50_000).for_each(|number| writer.write(record(number)).unwrap());
        let mut reader = Reader::open(&place.path().join("rank-1.trace")).unwrap();
        assert!(std::iter::from_fn(|| reader.read().unwrap()).eq((0..50_000).map(record)));
        assert!(Writer::create(place.path(), reader.identity).is_err());
    }
}
