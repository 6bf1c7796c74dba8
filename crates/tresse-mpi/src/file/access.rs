//! Reading and writing through a view.

use super::runs::{self, Run};
use super::{File, LocalFile, View};
use crate::{LockKind, Result, require};
use std::os::fd::IntoRawFd;
use std::{fs, io, rc::Rc};
use tresse_layout::{Buffer, Datatype};

/// Data is moved in pieces of this size where it needs a copy.
pub(super) const PIECE: usize = 4 << 20;
/// Runs with gaps below this size between them are read in one go, gaps and all.
pub(super) const SIEVED_GAP: u64 = 16 << 10;
/// The most that is read so, which stays in the cache until its runs are picked out.
const SIEVE: u64 = 1 << 20;
/// Runs are written through a mapping if each starts within this of the last: a page's fault costs as much as a few writes.
const MAPPED_STEP: u64 = 2 << 10;
const FEWEST_MAPPED: usize = 32;
const LONGEST_MAPPING: u64 = 16 << 20;

/// Where an access starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    At(i64),
    Own,
    Shared,
    /// At the shared pointer, after the lower ranks' data. All ranks make the call.
    Ordered,
}

pub struct Transfer {
    pub data: Buffer,
    pub datatype: Rc<Datatype>,
    pub writes: bool,
}

pub(super) fn close_a_copy(file: &fs::File) -> io::Result<()> {
    // SAFETY: the copy has no other owner.
    Ok(unsafe { rustix::io::try_close(file.try_clone()?.into_raw_fd()) }?)
}

/// Takes the first run, and those after it that ascend, for as long as each `is_close` to the last and all lie within `span`.
fn take_group<'a>(runs: &mut &'a [Run], span: u64, is_close: impl Fn(Run, u64) -> bool) -> Option<&'a [Run]> {
    let (start, _) = *runs.first()?;
    let follows = |[last, (offset, len)]: &&[Run; 2]| {
        let gap = offset.checked_sub(last.0 + last.1 as u64);
        gap.is_some_and(|gap| is_close(*last, gap)) && offset + *len as u64 - start <= span
    };
    runs.split_off(..=runs.array_windows().take_while(follows).count())
}

impl File {
    /// Returns how much there was before the end of the file.
    pub(super) fn read_run(&self, offset: u64, bytes: &mut [u8]) -> Result<usize> {
        runs::read(&self.file, offset, bytes).map_err(|cause| self.fault("read", cause))
    }

    pub(super) fn write_run(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        runs::write(&self.file, offset, bytes).map_err(|cause| self.fault("write", cause))
    }

    /// Writes runs from their packed `bytes`.
    pub(super) fn write_runs(&self, mut runs: &[Run], mut bytes: &[u8]) -> Result<()> {
        let reopen = || self.comm.mpi().allows_single_copy.then(|| LocalFile::reopen(&self.file)).flatten();
        while let Some(group) = take_group(&mut runs, LONGEST_MAPPING, |(_, len), gap| len as u64 + gap <= MAPPED_STEP)
        {
            let mut part = bytes.split_off(..group.iter().map(|(_, len)| len).sum()).unwrap_or_default();
            let local = (group.len() >= FEWEST_MAPPED).then(|| self.local.get_or_init(reopen).as_ref()).flatten();
            // Plain writes also find out why the other way has failed.
            if !local.is_some_and(|local| local.write(group, part)) {
                for (offset, len) in group {
                    self.write_run(*offset, part.split_off(..*len).unwrap_or_default())?;
                }
            }
        }
        Ok(())
    }

    /// Returns how many bytes have been read into `bytes`.
    fn read_runs(&self, mut runs: &[Run], bytes: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while let Some(group) = take_group(&mut runs, SIEVE, |_, gap| gap < SIEVED_GAP) {
            let ((start, first_len), near) = (group[0], group.len() - 1);
            if near == 0 {
                let len = self.read_run(start, &mut bytes[done..][..first_len])?;
                done += len;
                if len < first_len {
                    break;
                }
                continue;
            }
            let sieve = Buffer::scratch((group[near].0 - start) as usize + group[near].1)?;
            let found = sieve.fill_with(|sieve| self.read_run(start, sieve))?;
            for (offset, len) in group {
                let at = found.min((offset - start) as usize);
                let len = (found - at).min(*len);
                sieve.read(at, &mut bytes[done..][..len]);
                done += len;
            }
            if found < sieve.len() {
                break;
            }
        }
        Ok(done)
    }

    /// Returns how many bytes have moved.
    pub(super) fn move_alone(&self, view: &View, from: usize, data: &Buffer, writes: bool) -> Result<usize> {
        let (mut runs, mut done) = (Vec::new(), 0);
        while done < data.len() {
            let piece = data.slice(done, PIECE.min(data.len() - done));
            runs.clear();
            view.for_each_run(from + done, piece.len(), |offset, len| runs.push((offset, len)));
            let moved = if writes {
                piece.with_bytes(|bytes| self.write_runs(&runs, bytes)).map(|()| piece.len())?
            } else {
                piece.fill_with(|bytes| self.read_runs(&runs, bytes))?
            };
            done += moved;
            if moved < piece.len() {
                break;
            }
        }
        Ok(done)
    }

    /// In elementary types.
    fn claim(&self, position: Position, count: i64) -> Result<i64> {
        match position {
            Position::At(offset) => self.require_random_access().map(|()| offset),
            Position::Own => self.pointer().inspect(|start| self.pointer.set(start.saturating_add(count))),
            Position::Shared => self.advance_shared_pointer(count),
            Position::Ordered => {
                let (counts, rank) = (self.comm.share(&count)?, self.comm.rank() as usize);
                let start = self.comm.agree(if rank == 0 {
                    self.advance_shared_pointer(counts.iter().sum())
                } else {
                    Ok(0)
                })?;
                Ok(self.comm.share(&start)?[0] + counts[..rank].iter().sum::<i64>())
            }
        }
    }

    /// Returns how many bytes of the program's data have moved. If it `is_collective`, all ranks make the call.
    pub fn access(
        &self,
        position: Position,
        Transfer { data, datatype, writes }: Transfer,
        is_collective: bool,
    ) -> Result<usize> {
        self.require_access(writes)?;
        let (view, count) = (self.view(), data.len() / datatype.size().max(1));
        let stream = if view.is_external { Buffer::scratch(count * datatype.external_size())? } else { data.clone() };
        if view.is_external && writes {
            datatype.to_external(&data, &stream);
        }
        let (len, unit) = (stream.len(), view.unit);
        require!(len.is_multiple_of(unit), IO, "{len} bytes are not a whole number of etypes of {unit}");
        let stream = if view.is_empty() { Buffer::EMPTY } else { stream };
        let start = self.claim(position, (stream.len() / unit) as i64)?;
        let from = usize::try_from(start)
            .ok()
            .and_then(|start| start.checked_mul(unit))
            .filter(|from| view.can_hold(*from, len));
        let from = from.ok_or_else(|| crate::error!(ARG, "the offset is {start}, which no file can have"))?;
        let moved = match self.is_atomic.get() {
            true => self.locked(LockKind::Exclusive, || self.move_alone(&view, from, &stream, writes))?,
            false if is_collective && self.comm.size() > 1 => self.move_together(&view, from, &stream, writes)?,
            false => self.move_alone(&view, from, &stream, writes)?,
        };
        if position == Position::Own && moved < stream.len() {
            self.pointer.set(start + moved.div_ceil(unit) as i64);
        }
        if !view.is_external {
            return Ok(moved);
        }
        let whole = moved / datatype.external_size().max(1);
        if !writes {
            datatype.from_external(&stream.slice(0, moved), &data.slice(0, whole * datatype.size()));
        }
        Ok(whole * datatype.size())
    }
}
