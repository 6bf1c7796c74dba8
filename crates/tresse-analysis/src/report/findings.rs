//! Says in plain words what stands out.

use super::waits::{Cause, Delay};
use super::{Finding, RankTimes, Report};
use crate::units::{percent, seconds, size, time};
use crate::{Catalogue, Describe};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The part of the run from which something is worth a word.
const NOTABLE: f64 = 0.1;
const SMALL_MESSAGE: u64 = 4 << 10;

fn late_rank(
    cause: Cause,
    report: &Report,
    delays: &FxHashMap<Delay, u64>,
    catalogue: &Catalogue,
    describe: Describe,
) -> Option<Finding> {
    let of_cause = || delays.iter().filter(|(delay, _)| delay.cause == cause);
    let mut by_rank = BTreeMap::<u32, f64>::new();
    of_cause().for_each(|(delay, time)| *by_rank.entry(delay.rank).or_default() += seconds(*time));
    let (rank, total) = by_rank
        .into_iter()
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .filter(|(_, total)| *total >= NOTABLE * report.seconds)?;
    let (worst, most) =
        of_cause().filter(|(delay, _)| delay.rank == rank).max_by_key(|(delay, time)| (**time, **delay))?;
    let (kind, whom, cure) = match cause {
        Cause::Sender => {
            ("late-sender", "late senders", "Send sooner there, or give the receiver other work meanwhile.")
        }
        Cause::Receiver => ("late-receiver", "late receivers", "Post those receives sooner, with MPI_Irecv."),
        Cause::Collective => {
            ("late-to-collective", "ranks that come late to collectives", "Even out the work before it.")
        }
    };
    let site = &catalogue.sites.all[worst.site as usize];
    let text = format!(
        "Rank {rank} waits {} ({} of the run) for {whom}: {} of that for rank {}, in {} at {}. {cure}",
        time(total),
        percent(total, report.seconds),
        time(seconds(*most)),
        worst.culprit,
        site.function,
        site.place(describe)
    );
    Some(Finding { kind, text })
}

fn imbalance(report: &Report) -> Option<Finding> {
    let busiest = report.ranks.iter().max_by(|a, b| a.computation.total_cmp(&b.computation))?;
    let excess = busiest.computation - busiest.computation / (1.0 + report.imbalance);
    let text = format!(
        "The work is uneven: rank {} computes {} longer than the average rank. Spread evenly, it would save up to {} ({} of the run).",
        busiest.rank,
        percent(report.imbalance, 1.0),
        time(excess),
        percent(excess, report.seconds)
    );
    (excess >= NOTABLE * report.seconds && excess > 0.0).then_some(Finding { kind: "imbalance", text })
}

fn grain(report: &Report) -> Option<Finding> {
    let sum = |part: fn(&RankTimes) -> f64| report.ranks.iter().map(part).sum::<f64>();
    let (whole, transfer, polling) = (sum(|rank| rank.seconds), sum(|rank| rank.transfer), sum(|rank| rank.polling));
    let moving = report.calls.iter().filter(|call| call.bytes > 0 && !call.function.starts_with("MPI_File_"));
    let (count, bytes) =
        moving.fold((0, 0_u64), |(count, bytes), call| (count + call.count, bytes.saturating_add(call.bytes)));
    let (share, mean) = (percent(transfer, whole), bytes / count.max(1));
    let (kind, text) = if whole <= 0.0 {
        return None;
    } else if sum(|rank| rank.communication) < NOTABLE * whole {
        let share = percent(sum(|rank| rank.computation), whole);
        (
            "coarse-grain",
            format!("The grain is coarse: {share} of the time is computation, so a faster network would gain little."),
        )
    } else if polling > transfer.max(2.0 * NOTABLE * whole) {
        (
            "polling",
            format!(
                "{} of the time goes to probes and tests, waiting for messages that have not come.",
                percent(polling, whole)
            ),
        )
    } else if transfer < 2.0 * NOTABLE * whole {
        return None;
    } else if mean <= SMALL_MESSAGE {
        let cure = "Latency decides; fewer and longer messages would help.";
        (
            "latency-bound",
            format!("The grain is fine: {share} of the time goes to transfers of {} on average. {cure}", size(mean)),
        )
    } else {
        let cure = "Bandwidth decides; overlap them with computation.";
        ("bandwidth-bound", format!("{share} of the time goes to transfers of {} on average. {cure}", size(mean)))
    };
    Some(Finding { kind, text })
}

/// Calls whose cost has a cure of its own.
struct Family {
    kind: &'static str,
    /// How their names go on after `MPI_`.
    prefixes: &'static [&'static str],
    cure: &'static str,
}

const FAMILIES: [Family; 2] = [
    Family {
        kind: "windows",
        prefixes: &[
            "Win_",
            "Put",
            "Rput",
            "Rget",
            "Accumulate",
            "Raccumulate",
            "Get_accumulate",
            "Fetch_and_op",
            "Compare_and_swap",
        ],
        cure: "Fewer and longer accesses, with fewer flushes and fences between them, would help.",
    },
    Family { kind: "files", prefixes: &["File_"], cure: "Fewer and longer accesses, or collective ones, would help." },
];

impl Family {
    fn has(&self, function: &str) -> bool {
        let name = function.trim_start_matches("MPI_").trim_end_matches("_c");
        self.prefixes.iter().any(|prefix| name.starts_with(prefix)) || (name, self.kind) == ("Get", "windows")
    }

    fn finding(&self, report: &Report) -> Option<Finding> {
        let calls = || report.calls.iter().filter(|call| self.has(&call.function));
        let (costliest, spent) = (calls().next()?, calls().map(|call| call.seconds).sum::<f64>());
        let whole: f64 = report.ranks.iter().map(|rank| rank.seconds).sum();
        let text = format!(
            "{} of the time goes to calls on {}, most to {} at {}. {}",
            percent(spent, whole),
            self.kind,
            costliest.function,
            costliest.site,
            self.cure
        );
        (spent > 2.0 * NOTABLE * whole).then_some(Finding { kind: self.kind, text })
    }
}

fn unfinished(catalogue: &Catalogue, describe: Describe) -> Option<Finding> {
    let (rank, site) = catalogue.unfinished.iter().find(|(_, site)| site.is_some()).or(catalogue.unfinished.first())?;
    let site = site.map(|site| &catalogue.sites.all[site as usize]);
    let last = site.map_or("outside MPI".into(), |site| format!("in {} at {}", site.function, site.place(describe)));
    let count = catalogue.unfinished.len();
    let text = format!(
        "The trace ends before MPI_Finalize on {count} of {} ranks. Rank {rank} was last {last}.",
        catalogue.size
    );
    Some(Finding { kind: "unfinished", text })
}

pub fn find(
    report: &Report,
    delays: &FxHashMap<Delay, u64>,
    catalogue: &Catalogue,
    describe: Describe,
) -> Vec<Finding> {
    let mut found: Vec<Finding> =
        catalogue.notes.iter().map(|note| Finding { kind: "incomplete", text: note.clone() }).collect();
    found.extend(unfinished(catalogue, describe).into_iter().chain(imbalance(report)));
    for cause in [Cause::Sender, Cause::Receiver, Cause::Collective] {
        found.extend(late_rank(cause, report, delays, catalogue, describe));
    }
    found.extend(grain(report).into_iter().chain(FAMILIES.iter().filter_map(|family| family.finding(report))));
    if let Some(rail) =
        report.rails.iter().max_by_key(|rail| rail.resent).filter(|rail| rail.resent * 50 > rail.packets)
    {
        let text = format!(
            "{} packets went again on {}, because another path was late or lost. `tresse doctor` checks the links.",
            rail.resent, rail.name
        );
        found.push(Finding { kind: "resent", text });
    }
    found
}
