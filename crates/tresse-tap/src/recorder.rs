//! The one file of this process, and the numbers that stand for sites and rails in it.

use crate::functions::NAMES;
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use tresse_lock::{Guarded, this_thread};
use tresse_standard::Departure;
use tresse_trace::{Alignment, Batch, Clock, Packet, Record, Writer};

struct Recorder {
    writer: Writer,
    rank: u32,
    clock: Clock,
    last_time: u64,
    thread: usize,
    callers: tresse_caller::Shortcuts,
    sites: FxHashMap<(usize, usize), u32>,
    /// For each function, its last caller and that one's site.
    last_sites: Box<[Option<(usize, u32)>; NAMES.len()]>,
    rails: FxHashMap<Vec<u8>, u32>,
}

/// No call into MPI is made while it is held, since the engine takes it under its own lock.
static RECORDER: Guarded<Option<Recorder>> = Guarded::new(None);

pub fn complain(rank: u32, words: std::fmt::Arguments) {
    let _ = io::stderr().write_all(format!("tresse: rank {rank} {words}\n").as_bytes());
}

#[inline(always)]
fn record(work: impl FnOnce(&mut Recorder) -> io::Result<()>) {
    #[cold]
    fn stop(recorder: &mut Option<Recorder>, cause: &io::Error) {
        recorder.take().inspect(|it| complain(it.rank, format_args!("stops its trace, and goes on: {cause}")));
    }
    RECORDER.with(|recorder| {
        if let Some(Err(cause)) = recorder.as_mut().map(work) {
            stop(recorder, &cause);
        }
    });
}

impl Recorder {
    #[inline(always)]
    fn delay(&mut self) -> u64 {
        let delay = self.clock.now().saturating_sub(self.last_time);
        self.last_time += delay;
        delay
    }

    #[inline(always)]
    fn note_thread(&mut self) -> io::Result<()> {
        if self.thread == this_thread() { Ok(()) } else { self.change_thread() }
    }

    #[cold]
    fn change_thread(&mut self) -> io::Result<()> {
        self.thread = this_thread();
        self.write(Record::Thread(self.thread as u64))
    }

    #[inline(never)]
    fn write(&mut self, record: Record) -> io::Result<()> {
        self.writer.write(record)
    }

    #[inline(always)]
    fn site(&mut self, function: usize) -> io::Result<u32> {
        let caller = self.callers.caller(function);
        match self.last_sites[function] {
            Some((known, site)) if known == caller => Ok(site),
            _ => self.find_site(function, caller),
        }
    }

    #[inline(never)]
    fn find_site(&mut self, function: usize, caller: usize) -> io::Result<u32> {
        let key = (function, caller);
        let site = self.sites.get(&key).copied().map_or_else(|| self.add_site(key), Ok)?;
        self.last_sites[function] = Some((caller, site));
        Ok(site)
    }

    #[cold]
    fn add_site(&mut self, (function, caller): (usize, usize)) -> io::Result<u32> {
        let (site, (file, address)) = (self.sites.len() as u32, tresse_caller::locate(caller).unwrap_or_default());
        self.sites.insert((function, caller), site);
        self.write(Record::Site { function: NAMES[function].to_string_lossy()[1..].into(), file, address })
            .map(|()| site)
    }
}

/// `begin` has the time at which the program entered `function`, the call that it is still in.
pub fn start(writer: Writer, rank: u32, begin: Record, function: usize) {
    let last_time = if let Record::Begin { time, .. } = begin { time } else { 0 };
    let (clock, thread, callers, sites, rails) = Default::default();
    let last_sites = Box::new([None; _]);
    let recorder = Recorder { writer, rank, clock, last_time, thread, callers, sites, last_sites, rails };
    RECORDER.with(|place| *place = Some(recorder));
    RECORDER.favour_this_thread();
    record(|recorder| {
        recorder.write(begin).and_then(|()| recorder.note_thread())?;
        let site = recorder.site(function)?;
        recorder.write(Record::Enter { delay: 0, site })
    });
}

pub fn align(alignment: Alignment) {
    record(|recorder| {
        recorder.writer.align(alignment);
        Ok(())
    });
}

#[inline(never)]
pub fn enter(function: usize) {
    record(|recorder| {
        recorder.note_thread()?;
        let (site, delay) = (recorder.site(function)?, recorder.delay());
        recorder.writer.write(Record::Enter { delay, site })
    });
}

#[inline(never)]
pub fn leave() {
    record(|recorder| {
        let delay = recorder.delay();
        recorder.note_thread()?;
        recorder.writer.write(Record::Leave { delay })
    });
}

#[inline(never)]
pub fn leave_with(notes: &Batch) {
    record(|recorder| {
        let delay = recorder.delay();
        recorder.note_thread()?;
        recorder.writer.write_batch(notes)?;
        recorder.writer.write(Record::Leave { delay })
    });
}

pub unsafe extern "C" fn note_departure(departure: &Departure) {
    let Departure { peer, bytes, frames, waited, is_resent, is_forwarded, .. } = *departure;
    // SAFETY: the engine gives a name that lasts for the call.
    let name = unsafe { std::slice::from_raw_parts(departure.rail, departure.rail_len) };
    record(|recorder| {
        let rail = recorder.rails.get(name).copied().unwrap_or(recorder.rails.len() as u32);
        if rail as usize == recorder.rails.len() {
            recorder.rails.insert(name.to_vec(), rail);
            recorder.write(Record::Rail(String::from_utf8_lossy(name).into()))?;
        }
        let (delay, packet) = (recorder.delay(), Packet { peer, rail, bytes, frames, waited, is_resent, is_forwarded });
        recorder.write(Record::Packet { delay, packet })
    });
}
