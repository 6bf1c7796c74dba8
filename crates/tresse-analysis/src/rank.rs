//! Turns one rank's records into events.

mod windows;

use crate::catalogue::{Catalogue, Envelope, STRANGER, Site};
use crate::{Access, Action, Call, Event};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::VecDeque;
use tresse_trace::{Mode, Packet, ReadError, Reader, Record};
use windows::Windows;

#[derive(Clone, Copy)]
struct Comm {
    number: u32,
    /// The group of all its members.
    group: u32,
    /// The group that its ranks name.
    targets: u32,
    /// This rank's place among all members. It has none where other jobs take part.
    seat: Option<u32>,
    turns: u64,
}

#[derive(Clone, Copy)]
enum Pending {
    Send(u32),
    Receive { comm: u32, targets: u32, post: u32, posted_at: u64 },
    Gathering(u32),
    Access(u32),
}

pub(crate) struct Rank {
    pub reader: Reader,
    /// On its own clock, and what rank 0's showed when the job began.
    time: u64,
    pub origin: u64,
    sites: Vec<u32>,
    rails: Vec<u32>,
    threads: FxHashMap<u64, u32>,
    thread: u32,
    /// By thread, the outermost call that it is in, and how deep it is.
    open: Vec<Option<(Call, u32)>>,
    comms: FxHashMap<u32, Comm>,
    made_by_group: FxHashMap<u32, u32>,
    /// Requests that were complete at birth may all have one handle.
    pending: FxHashMap<u32, VecDeque<Pending>>,
    /// The receive of the blocking call.
    blocking: Option<Pending>,
    prepared: FxHashMap<u32, Record>,
    is_preparing: bool,
    posts: u32,
    windows: Windows,
    has_finalized: bool,
}

/// `None` if they are more than any job has.
fn expand(runs: &[(i32, u32)], size: u32) -> Option<Vec<u32>> {
    let total: u64 = runs.iter().map(|run| u64::from(run.1)).sum();
    let own = |rank: i64| u32::try_from(rank).ok().filter(|rank| *rank < size).unwrap_or(STRANGER);
    let ranks =
        runs.iter().flat_map(|(first, len)| (0..*len).map(move |step| own(i64::from(*first) + i64::from(step))));
    (total <= u64::from(size) + runs.len() as u64).then(|| ranks.collect())
}

impl Rank {
    /// Reads the first record. Returns when the rank began, on rank 0's clock.
    pub fn begin(mut reader: Reader, catalogue: &mut Catalogue) -> Result<(Self, u64), ReadError> {
        let Some(Record::Begin { time, host, program, library }) = reader.read()? else {
            return Err(ReadError::Damaged(0));
        };
        catalogue.hosts[reader.identity.rank as usize] = host;
        if catalogue.program.is_empty() {
            (catalogue.program, catalogue.library) = (program, library);
        }
        let (origin, sites, rails, threads, thread, comms, made_by_group) = Default::default();
        let (pending, blocking, prepared, is_preparing, posts, windows, has_finalized) = Default::default();
        let (began, open) = (reader.alignment.align(time), vec![None]);
        let rank = Self {
            reader,
            time,
            origin,
            sites,
            rails,
            threads,
            thread,
            open,
            comms,
            made_by_group,
            pending,
            blocking,
            prepared,
            is_preparing,
            posts,
            windows,
            has_finalized,
        };
        Ok((rank, began))
    }

    fn pass(&mut self, delay: u64) -> u64 {
        self.time = self.time.saturating_add(delay);
        self.reader.alignment.align(self.time).saturating_sub(self.origin).min(1 << 62)
    }

    pub fn next(&mut self, catalogue: &mut Catalogue) -> Result<Option<Event>, ReadError> {
        while let Some(record) = self.reader.read()? {
            let event = self.take(record, catalogue).ok_or_else(|| ReadError::Damaged(self.reader.position()))?;
            if event.is_some() {
                return Ok(event);
            }
        }
        let (now, call) = (self.pass(0), self.open.iter_mut().find_map(Option::take).map(|(call, _)| call));
        if !std::mem::replace(&mut self.has_finalized, true) {
            catalogue.unfinished.push((self.reader.identity.rank, call.as_ref().map(|call| call.site)));
        }
        Ok(call.map(|call| Event::Call(Call { end: now.max(call.start), ..call })))
    }

    /// `None` if the record makes no sense.
    fn take(&mut self, record: Record, catalogue: &mut Catalogue) -> Option<Option<Event>> {
        let (rank, thread) = (self.reader.identity.rank, self.thread);
        match record {
            Record::Begin { .. } => return None,
            Record::Site { function, file, address } => {
                self.sites.push(catalogue.sites.number(Site { function, file, address }))
            }
            Record::Rail(name) => self.rails.push(catalogue.rails.number(name)),
            Record::Thread(name) => {
                let count = self.threads.len() as u32;
                self.thread = *self.threads.entry(name).or_insert(count);
                self.open.resize_with(self.open.len().max(self.threads.len()), || None);
            }
            Record::Enter { delay, site } => {
                let (start, site) = (self.pass(delay), *self.sites.get(site as usize)?);
                let (end, actions) = (start, SmallVec::new());
                let call = || (Call { rank, thread, site, start, end, actions, is_idle: false, file_bytes: 0 }, 0);
                self.open[thread as usize].get_or_insert_with(call).1 += 1;
                catalogue.events += 1;
            }
            Record::Leave { delay } => {
                let (end, open) = (self.pass(delay), &mut self.open[thread as usize]);
                open.iter_mut().for_each(|(_, depth)| *depth -= 1);
                catalogue.events += 1;
                if let Some((call, _)) = open.take_if(|(_, depth)| *depth == 0) {
                    self.has_finalized |= catalogue.sites.all[call.site as usize].function == "MPI_Finalize";
                    return Some(Some(Event::Call(Call { end: end.max(call.start), ..call })));
                }
            }
            Record::Packet { delay, packet } => {
                let packet = Packet { rail: *self.rails.get(packet.rail as usize)?, ..packet };
                catalogue.events += 1;
                return Some(Some(Event::Packet { rank, time: self.pass(delay), packet }));
            }
            Record::Comm { comm, local, remote } => self.add_comm(comm, &local, &remote, catalogue)?,
            Record::Name { comm, name } => {
                catalogue.names.extend(self.comms.get(&comm).map(|comm| (comm.number, name)))
            }
            Record::Idle => self.open[thread as usize].iter_mut().for_each(|(call, _)| call.is_idle = true),
            Record::Persistent => self.is_preparing = true,
            Record::Send { request, .. } | Record::Receive { request, .. } | Record::Collective { request, .. } => {
                if std::mem::take(&mut self.is_preparing) {
                    self.prepared.insert(request, record);
                } else {
                    self.start(&record, catalogue);
                }
            }
            Record::Start { request } => {
                _ = self.prepared.get(&request).cloned().map(|record| self.start(&record, catalogue))
            }
            Record::Free { request } => _ = (self.prepared.remove(&request), self.take_pending(request)),
            Record::Done { request, source, tag, .. } => {
                _ = self.take_pending(request).map(|it| self.end(it, source, tag, catalogue))
            }
            Record::Window { window, comm } => self.add_window(window, comm, catalogue),
            Record::Access { .. } | Record::Synchronize { .. } | Record::Epoch { .. } => {
                _ = self.use_window(record, catalogue)
            }
            Record::File(bytes) => self.open[thread as usize].iter_mut().for_each(|(call, _)| call.file_bytes = bytes),
        }
        Some(None)
    }

    fn add_comm(
        &mut self,
        handle: u32,
        local: &[(i32, u32)],
        remote: &[(i32, u32)],
        catalogue: &mut Catalogue,
    ) -> Option<()> {
        let (local, remote) = (expand(local, catalogue.size)?, expand(remote, catalogue.size)?);
        let all = [(&local).min(&remote), (&local).max(&remote)].map(Vec::as_slice).concat();
        let seat = all.iter().position(|rank| *rank == self.reader.identity.rank).filter(|_| !all.contains(&STRANGER));
        let (group, targets) =
            (catalogue.groups.number(all), catalogue.groups.number(if remote.is_empty() { local } else { remote }));
        let (number, seat) = (self.next_number(group, catalogue), seat.map(|seat| seat as u32));
        self.comms.insert(handle, Comm { number, group, targets, seat, turns: 0 });
        Some(())
    }

    /// That of a new communicator or window with these members.
    fn next_number(&mut self, group: u32, catalogue: &mut Catalogue) -> u32 {
        let made = self.made_by_group.entry(group).and_modify(|made| *made += 1).or_default();
        catalogue.comms.number((group, *made))
    }

    fn add_window(&mut self, handle: u32, comm: u32, catalogue: &mut Catalogue) {
        let Some(&comm) = self.comms.get(&comm) else {
            self.comms.remove(&handle);
            return;
        };
        let number = self.next_number(comm.group, catalogue);
        catalogue.names.entry(number).or_insert_with(|| {
            catalogue.windows += 1;
            format!("window {}", catalogue.windows)
        });
        self.comms.insert(handle, Comm { number, turns: 0, ..comm });
    }

    /// As with messages, what concerns another job is left out.
    fn use_window(&mut self, record: Record, catalogue: &mut Catalogue) -> Option<()> {
        let (call, _) = self.open[self.thread as usize].as_mut()?;
        match record {
            Record::Access { window, rank, given, taken, request } => {
                let comm = self.comms.get(&window)?;
                let to = catalogue.rank_in(comm.targets, rank as usize)?;
                let [given, taken] = [given, taken].map(|it| it.min(1 << 48));
                let access = Access { comm: comm.number, to, given, taken: (taken > 0).then_some(taken) };
                let number = self.windows.access(access, call);
                if request != 0 {
                    self.pending.entry(request).or_default().push_back(Pending::Access(number));
                }
            }
            Record::Synchronize { window, rank, how } => {
                let comm = self.comms.get(&window)?;
                let to = if rank < 0 { None } else { Some(catalogue.rank_in(comm.targets, rank as usize)?) };
                self.windows.synchronize(comm.number, to, how, (call, &mut self.posts, catalogue));
            }
            Record::Epoch { window, is_target, is_checked, partners } => {
                let (comm, mut partners) = (self.comms.get(&window)?.number, expand(&partners, catalogue.size)?);
                partners.retain(|rank| *rank != STRANGER);
                self.windows.open(comm, partners, is_target, is_checked, (call, &mut self.posts, catalogue));
            }
            _ => {}
        }
        Some(())
    }

    fn take_pending(&mut self, request: u32) -> Option<Pending> {
        if request == 0 {
            return self.blocking.take();
        }
        let queue = self.pending.get_mut(&request)?;
        let first = queue.pop_front();
        if queue.is_empty() {
            self.pending.remove(&request);
        }
        first
    }

    /// What concerns another job, or a communicator that the trace does not know, is left out.
    fn start(&mut self, record: &Record, catalogue: &mut Catalogue) -> Option<()> {
        let (call, _) = self.open[self.thread as usize].as_mut()?;
        let (action, pending, request) = match *record {
            Record::Send { comm, rank, tag, bytes, mode, request } => {
                let &Comm { number: comm, targets, .. } = self.comms.get(&comm)?;
                let to = catalogue.rank_in(targets, rank as usize)?;
                let message = catalogue.message(Envelope { comm, from: call.rank, to, tag }, true);
                let send = Action::Send { message, comm, to, bytes: bytes.min(1 << 48), mode };
                (send, (mode != Mode::Buffered).then_some(Pending::Send(message)), request)
            }
            Record::Receive { comm, request } => {
                let &Comm { number: comm, targets, .. } = self.comms.get(&comm)?;
                self.posts += 1;
                (
                    Action::Post,
                    Some(Pending::Receive { comm, targets, post: self.posts - 1, posted_at: call.start }),
                    request,
                )
            }
            Record::Collective { comm, pattern, root, bytes, request } => {
                let Comm { number, targets, seat, turns, .. } = self.comms.get_mut(&comm)?;
                let (comm, seat, bytes) = (*number, (*seat)?, bytes.min(1 << 48));
                let gathering = catalogue.gathering(comm, std::mem::replace(turns, *turns + 1));
                let (members, targets) = (catalogue.members(comm), &catalogue.groups.all[*targets as usize]);
                // The root of an intercommunicator is in the other group, which may be the second.
                let first_target = if members.first() == targets.first() { 0 } else { members.len() - targets.len() };
                let root = usize::try_from(root)
                    .ok()
                    .filter(|root| *root < targets.len())
                    .map_or(0, |root| first_target + root);
                (
                    Action::Join { gathering, comm, seat, pattern, root: root as u32, bytes },
                    Some(Pending::Gathering(gathering)),
                    request,
                )
            }
            _ => return None,
        };
        call.actions.push(action);
        match pending? {
            pending if request != 0 => self.pending.entry(request).or_default().push_back(pending),
            receive @ Pending::Receive { .. } => self.blocking = Some(receive),
            pending => self.end(pending, -1, -1, catalogue)?,
        }
        Some(())
    }

    fn end(&mut self, pending: Pending, source: i32, tag: i32, catalogue: &mut Catalogue) -> Option<()> {
        let (call, _) = self.open[self.thread as usize].as_mut()?;
        call.actions.push(match pending {
            Pending::Send(message) => Action::Sent { message },
            Pending::Gathering(gathering) => Action::Joined { gathering },
            Pending::Access(access) => Action::Accessed { access },
            Pending::Receive { comm, targets, post, posted_at } => {
                let from = catalogue.rank_in(targets, source as usize)?;
                let message = catalogue.message(Envelope { comm, from, to: call.rank, tag: tag as u32 }, false);
                Action::Received { message, from, post, posted_at }
            }
        });
        Some(())
    }
}
