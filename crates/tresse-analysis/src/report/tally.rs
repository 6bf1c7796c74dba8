//! Adds up a trace's events.

use super::waits::{Cause, Waits};
use super::{CallTimes, CommunicatorUse, RailUse, RankTimes, Report, SizeClass, findings};
use crate::{Access, Action, Call, Catalogue, Describe, Event, units::seconds};
use rustc_hash::FxHashMap;
use tresse_trace::Packet;

const MOST_CALLS: usize = 200;
const MOST_COMMUNICATORS: usize = 20;

/// Times are nanoseconds.
#[derive(Clone, Default)]
struct RankSums {
    /// Of the time between `MPI_Init` and `MPI_Finalize`.
    start: u64,
    end: u64,
    has_ended: bool,
    /// Until when time in MPI has been counted, since threads may be in it together.
    counted_until: u64,
    moving: u64,
    polling: u64,
    other: u64,
}

#[derive(Clone, Default)]
struct SiteSums {
    count: u64,
    time: u64,
    waiting: u64,
    bytes: u64,
}

#[derive(Default)]
pub struct Tally {
    ranks: Vec<RankSums>,
    sites: Vec<SiteSums>,
    sizes: Vec<SizeClass>,
    comms: Vec<CommunicatorUse>,
    rails: Vec<RailUse>,
    /// The bytes of messages and accesses from rank to rank, and whether the network carried any packet that way.
    pairs: FxHashMap<(u32, u32), (u64, bool)>,
    waits: Waits,
}

fn at<T: Clone + Default>(all: &mut Vec<T>, index: u32) -> &mut T {
    all.resize(all.len().max(index as usize + 1), T::default());
    &mut all[index as usize]
}

impl Tally {
    pub fn take(&mut self, event: &Event, catalogue: &Catalogue) {
        match event {
            Event::Call(call) => self.take_call(call, catalogue),
            Event::Packet { rank, packet, .. } => self.take_packet(*rank, packet),
        }
    }

    fn take_packet(&mut self, rank: u32, packet: &Packet) {
        let rail = at(&mut self.rails, packet.rail);
        rail.bytes += u64::from(packet.bytes);
        rail.packets += 1;
        rail.merged += if packet.frames > 1 { packet.frames.into() } else { 0 };
        rail.chunks += u64::from(packet.frames == 0);
        rail.resent += u64::from(packet.is_resent);
        rail.forwarded += u64::from(packet.is_forwarded);
        rail.waited += seconds(packet.waited);
        self.pairs.entry((rank, packet.peer)).or_default().1 = true;
    }

    fn take_call(&mut self, call: &Call, catalogue: &Catalogue) {
        let (rank, site) = (at(&mut self.ranks, call.rank), &catalogue.sites.all[call.site as usize]);
        if site.is_init_or_finalize() && site.function != "MPI_Finalize" {
            (rank.start, rank.end, rank.counted_until) = (call.end, call.end, call.end);
        } else if site.is_init_or_finalize() {
            (rank.end, rank.has_ended) = (rank.end.max(call.start), true);
        }
        if site.is_init_or_finalize() || rank.has_ended {
            return;
        }
        let time = call.end.saturating_sub(call.start.max(rank.counted_until));
        (rank.end, rank.counted_until) = (rank.end.max(call.end), rank.counted_until.max(call.end));
        match call.actions.is_empty() {
            false => rank.moving += time,
            true if call.is_idle => rank.polling += time,
            true => rank.other += time,
        }
        let sums = at(&mut self.sites, call.site);
        (sums.count, sums.time) = (sums.count + 1, sums.time.saturating_add(call.end - call.start));
        if call.is_idle && call.actions.is_empty() {
            sums.waiting = sums.waiting.saturating_add(call.end - call.start);
        }
        let moved = call.actions.iter().filter_map(|action| self.take_action(call.rank, action));
        let bytes = moved.fold(call.file_bytes, u64::saturating_add);
        let sums = &mut self.sites[call.site as usize];
        sums.bytes = sums.bytes.saturating_add(bytes);
        if !call.actions.is_empty() {
            self.waits.take(call, catalogue);
        }
    }

    /// Returns its bytes, if it moves data.
    fn take_action(&mut self, rank: u32, action: &Action) -> Option<u64> {
        let (comm, bytes) = action.data()?;
        let comm = at(&mut self.comms, comm);
        comm.bytes = comm.bytes.saturating_add(bytes);
        let mut pass = |from: u32, to: u32, bytes: u64| {
            let sum = &mut self.pairs.entry((from, to)).or_default().0;
            *sum = sum.saturating_add(bytes);
        };
        match *action {
            Action::Send { to, .. } => {
                // The classes go up by factors of eight.
                let class = at(&mut self.sizes, bytes.max(8).next_power_of_two().ilog2().div_ceil(3));
                (class.count, class.bytes) = (class.count + 1, class.bytes.saturating_add(bytes));
                comm.messages += 1;
                pass(rank, to, bytes);
            }
            Action::Access(Access { to, given, taken, .. }) => {
                comm.messages += 1;
                pass(rank, to, given);
                pass(to, rank, taken.unwrap_or(0));
            }
            _ => comm.collectives += u64::from(matches!(action, Action::Join { seat: 0, .. })),
        }
        Some(bytes)
    }

    /// The bytes of point-to-point messages and one-sided accesses from each rank to each.
    pub fn traffic(&self) -> impl Iterator<Item = (u32, u32, u64)> {
        self.pairs.iter().map(|((from, to), (bytes, _))| (*from, *to, *bytes)).filter(|pair| pair.2 > 0)
    }

    fn rank_times(&self, catalogue: &Catalogue) -> Vec<RankTimes> {
        let times = |(sums, rank): (&RankSums, u32)| {
            let (whole, communication) = (sums.end.saturating_sub(sums.start), sums.moving + sums.polling + sums.other);
            let computation = seconds(whole.saturating_sub(communication));
            RankTimes {
                rank,
                host: catalogue.hosts[rank as usize].clone(),
                seconds: seconds(whole),
                computation,
                communication: seconds(communication),
                polling: seconds(sums.polling),
                transfer: seconds(sums.moving),
                other: seconds(sums.other),
                granularity: (communication > 0).then(|| computation / seconds(communication)),
                ..RankTimes::default()
            }
        };
        let mut ranks: Vec<RankTimes> = self.ranks.iter().zip(0..).map(times).collect();
        for (delay, time) in &self.waits.delays {
            let rank = &mut ranks[delay.rank as usize];
            let time = seconds(*time).min(rank.transfer);
            rank.transfer -= time;
            *match delay.cause {
                Cause::Sender => &mut rank.late_senders,
                Cause::Receiver => &mut rank.late_receivers,
                Cause::Collective => &mut rank.late_to_collectives,
            } += time;
        }
        // A get makes a sender of a rank whose file may be missing.
        for (from, _, bytes) in self.traffic().filter(|(from, ..)| (*from as usize) < self.ranks.len()) {
            ranks[from as usize].bytes_sent = ranks[from as usize].bytes_sent.saturating_add(bytes);
        }
        ranks.retain(|rank| !rank.host.is_empty());
        ranks
    }

    fn call_times(&self, catalogue: &Catalogue, describe: Describe) -> Vec<CallTimes> {
        let mut sums = self.sites.clone();
        for (delay, time) in &self.waits.delays {
            sums[delay.site as usize].waiting = sums[delay.site as usize].waiting.saturating_add(*time);
        }
        let mut sites: Vec<_> = sums.into_iter().zip(&catalogue.sites.all).filter(|(sums, _)| sums.count > 0).collect();
        sites.sort_by_key(|(sums, _)| std::cmp::Reverse(sums.time));
        let times = sites.into_iter().take(MOST_CALLS).map(|(SiteSums { count, time, waiting, bytes }, site)| {
            let (function, site) = (site.function.clone(), site.place(describe));
            CallTimes { function, site, count, seconds: seconds(time), waiting: seconds(waiting), bytes }
        });
        times.collect()
    }

    /// What crossed no network went through shared memory, or through another MPI, whose rails are not known.
    fn rail_uses(&self, catalogue: &Catalogue) -> Vec<RailUse> {
        let named = self
            .rails
            .iter()
            .zip(&catalogue.rails.all)
            .map(|(rail, name)| RailUse { name: name.clone(), ..rail.clone() });
        let local = self
            .pairs
            .values()
            .filter(|(_, has_packets)| !has_packets)
            .fold(0, |sum: u64, (bytes, _)| sum.saturating_add(*bytes));
        let name = if catalogue.library.starts_with("Tresse") { "shared memory" } else { &catalogue.library };
        let mut rails: Vec<RailUse> =
            named.chain([RailUse { name: name.into(), bytes: local, ..RailUse::default() }]).collect();
        rails.retain(|rail| rail.bytes > 0);
        rails.sort_by_key(|rail| std::cmp::Reverse(rail.bytes));
        rails
    }

    pub fn report(&self, catalogue: &Catalogue, describe: Describe) -> Report {
        let ranks = self.rank_times(catalogue);
        let present = || ranks.iter().map(|rank| &self.ranks[rank.rank as usize]);
        let span = present()
            .map(|it| it.end)
            .max()
            .unwrap_or(0)
            .saturating_sub(present().map(|it| it.start).min().unwrap_or(0));
        let mean = ranks.iter().map(|rank| rank.computation).sum::<f64>() / ranks.len().max(1) as f64;
        let most = ranks.iter().map(|rank| rank.computation).fold(0.0, f64::max);
        let mut used: Vec<_> =
            self.comms.iter().zip(0..).filter(|(comm, _)| comm.messages + comm.collectives > 0).collect();
        used.sort_by_key(|(comm, _)| std::cmp::Reverse(comm.bytes));
        let named = |(comm, number): (&CommunicatorUse, u32)| CommunicatorUse {
            name: catalogue.comm_name(number),
            ranks: catalogue.members(number).len(),
            ..*comm
        };
        let sizes = self.sizes.iter().zip(0..).map(|(class, power)| SizeClass { up_to: 1 << (3 * power), ..*class });
        let mut report = Report {
            version: 1,
            program: catalogue.program.clone(),
            library: catalogue.library.clone(),
            seconds: seconds(span),
            events: catalogue.events,
            imbalance: if mean > 0.0 { most / mean - 1.0 } else { 0.0 },
            calls: self.call_times(catalogue, describe),
            sizes: sizes.filter(|class| class.count > 0).collect(),
            communicators: used.into_iter().take(MOST_COMMUNICATORS).map(named).collect(),
            rails: self.rail_uses(catalogue),
            ranks,
            findings: Vec::new(),
        };
        report.findings = findings::find(&report, &self.waits.delays, catalogue, describe);
        report
    }
}
