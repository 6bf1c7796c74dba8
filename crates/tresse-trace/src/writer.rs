//! Writes a rank's file.
//!
//! Records go to a stage that is mapped from the file, so the kernel has each even if the rank is killed. A full stage is
//! appended by an ordinary write, so a full disk is an error and not a signal.

use crate::{Alignment, Batch, HEAD, Identity, MAGIC, Record, STAGE, VERSION, word};
use rustix::mm::{self, MapFlags, ProtFlags};
use std::sync::atomic::{AtomicU64, Ordering::Release};
use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

pub struct Writer {
    file: File,
    head: &'static [AtomicU64],
    stage: &'static mut [u8],
    staged: usize,
    moved: u64,
}

/// A write beyond `ulimit -f` would raise a signal.
fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    if limit.is_some_and(|limit| offset + bytes.len() as u64 > limit) {
        return Err(rustix::io::Errno::FBIG.into());
    }
    file.write_all_at(bytes, offset)
}

impl Writer {
    /// It never replaces a file. The stage stays mapped for the rest of the process's life.
    pub fn create(directory: &Path, identity: Identity) -> io::Result<Self> {
        std::fs::create_dir_all(directory)?;
        let path = directory.join(crate::file_name(identity.rank));
        let file = File::options().read(true).write(true).create_new(true).open(&path)?;
        let mut start = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        start.resize(HEAD + STAGE, 0);
        write_at(&file, &start, 0).inspect_err(|_| _ = std::fs::remove_file(&path))?;
        // SAFETY: the mapping is new, as long as the file, and never unmapped. Its two parts do not overlap.
        let (head, stage) = unsafe {
            let both = ProtFlags::READ | ProtFlags::WRITE;
            let start = mm::mmap(std::ptr::null_mut(), HEAD + STAGE, both, MapFlags::SHARED, &file, 0)?;
            (
                std::slice::from_raw_parts(start.cast(), HEAD / 8),
                std::slice::from_raw_parts_mut(start.cast::<u8>().add(HEAD), STAGE),
            )
        };
        let writer = Self { file, head, stage, staged: 0, moved: 0 };
        writer.set(word::RANK, identity.rank.into());
        writer.set(word::SIZE, identity.size.into());
        writer.set(word::JOB, identity.job);
        Ok(writer)
    }

    #[inline(always)]
    fn set(&self, word: usize, value: u64) {
        self.head[word].store(value.to_le(), Release);
    }

    pub fn align(&self, Alignment(points): Alignment) {
        let words = points.into_iter().flat_map(|(time, lead)| [time, lead as u64]);
        words.zip(word::CLOCKS..).for_each(|(value, word)| self.set(word, value));
    }

    /// After an error, the file is whole up to the record before, and nothing more may be written.
    #[inline(always)]
    pub fn write(&mut self, record: Record) -> io::Result<()> {
        let Some(len) = self.stage[self.staged..].first_chunk_mut().and_then(|room| record.encode_quickly(room)) else {
            return self.write_any(record);
        };
        // It owns nothing, and this spares a call to find that out.
        std::mem::forget(record);
        self.note_staged(len);
        Ok(())
    }

    #[inline(always)]
    pub fn write_batch(&mut self, batch: &Batch) -> io::Result<()> {
        match batch.padded().zip(self.stage[self.staged..].first_chunk_mut()) {
            Some(((padded, len), room)) => {
                *room = *padded;
                self.note_staged(len);
                Ok(())
            }
            None => self.write_bytes(batch.bytes()),
        }
    }

    #[inline(always)]
    fn note_staged(&mut self, len: usize) {
        self.staged += len;
        self.set(word::WRITTEN, self.moved + self.staged as u64);
    }

    #[inline(never)]
    fn write_any(&mut self, record: Record) -> io::Result<()> {
        match postcard::to_slice(&record, &mut self.stage[self.staged..]).map(|bytes| bytes.len()) {
            Ok(len) => self.note_staged(len),
            Err(_) => self.write_after_stage(&record.encode())?,
        }
        Ok(())
    }

    #[inline(never)]
    fn write_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(room) = self.stage[self.staged..].get_mut(..bytes.len()) else { return self.write_after_stage(bytes) };
        room.copy_from_slice(bytes);
        self.note_staged(bytes.len());
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn write_after_stage(&mut self, bytes: &[u8]) -> io::Result<()> {
        let end = (HEAD + STAGE) as u64 + self.moved;
        write_at(&self.file, &self.stage[..self.staged], end)
            .and_then(|()| write_at(&self.file, bytes, end + self.staged as u64))
            .inspect_err(|cause| self.set(word::STOPPED, cause.raw_os_error().unwrap_or(-1) as u64))?;
        self.moved += (std::mem::take(&mut self.staged) + bytes.len()) as u64;
        self.set(word::MOVED, self.moved);
        self.set(word::WRITTEN, self.moved);
        Ok(())
    }
}
