//! Says in words who waits for whom, and what looks like the cause.

use super::View;
use crate::source::{Sources, printable};
use std::collections::{BTreeMap, BTreeSet};
use tresse_boot::wait::{Activity, Envelope, Wait};

const MOST_LINES: usize = 24;
const MOST_HINTS: usize = 4;
const MOST_NAMED: usize = 8;

type Waits<'a> = BTreeMap<u32, &'a Wait>;

/// Such as `ranks 0-2, 5`. They must be in ascending order.
pub fn ranks(numbers: &[u32]) -> String {
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let mut runs: Vec<String> = numbers.chunk_by(|a, b| a + 1 == *b).map(run).collect();
    if runs.len() > MOST_NAMED {
        runs.splice(MOST_NAMED.., [format!("... ({} in all)", numbers.len())]);
    }
    format!("rank{} {}", if numbers.len() == 1 { "" } else { "s" }, runs.join(", "))
}

fn envelope(Envelope { is_send, comm, peer, tag, bytes }: &Envelope) -> String {
    let peer = peer.map_or("any rank".into(), |peer| format!("rank {peer}"));
    let (tag, comm) = (tag.map_or("any tag".into(), |tag| format!("tag {tag}")), printable(&comm.name));
    if *is_send {
        format!("{peer} to receive {bytes} bytes with {tag} on {comm}")
    } else {
        format!("a message from {peer} with {tag} on {comm}")
    }
}

/// The members of a rank's collective that are not in it.
fn absent(wait: &Wait, waits: &Waits) -> Vec<u32> {
    let Some(gathering) = &wait.collective else { return Vec::new() };
    let is_in_it = |other: &&Wait| {
        other.call == wait.call
            && other.collective.as_ref().is_some_and(|it| it.comm.identity == gathering.comm.identity)
    };
    let members = gathering.members.iter().flat_map(|[first, last]| *first..=*last);
    members.filter(|member| !waits.get(member).is_some_and(is_in_it)).collect()
}

fn doing(wait: &Wait, waits: &Waits, sources: &mut Sources) -> String {
    let site = wait.site.as_ref().map(|(file, address)| format!(" at {}", sources.describe(file, *address)));
    let object = match (&wait.collective, &wait.pending[..]) {
        (Some(gathering), _) => {
            let (absent, comm) = (absent(wait, waits), printable(&gathering.comm.name));
            if absent.is_empty() { format!(", on {comm}") } else { format!(", for {} on {comm}", ranks(&absent)) }
        }
        (None, []) => String::new(),
        (None, pending) => {
            let more = (pending.len() > 2).then(|| format!("{} more", pending.len() - 2));
            format!(", for {}", pending.iter().take(2).map(envelope).chain(more).collect::<Vec<_>>().join(", and "))
        }
    };
    let hope = wait.hope.as_ref().map(|hope| format!(" ({hope})"));
    format!("waiting in {}{}{object}{}", wait.call, site.unwrap_or_default(), hope.unwrap_or_default())
}

/// A message that would match one of the rank's receives but for one thing.
fn near_match(rank: u32, wait: &Wait) -> Option<String> {
    let differences = |(wanted, came): &(&Envelope, &Envelope)| {
        let differs = |wanted: Option<u32>, came| wanted.is_some() && wanted != came;
        [differs(wanted.tag, came.tag), wanted.comm.identity != came.comm.identity, differs(wanted.peer, came.peer)]
    };
    let receives = wait.pending.iter().filter(|pending| !pending.is_send);
    let pairs = receives.flat_map(|wanted| wait.unclaimed.iter().map(move |came| (wanted, came)));
    let near = pairs.filter(|pair| differences(pair).iter().filter(|differs| **differs).count() == 1);
    let pair = near.max_by_key(differences)?;
    let what = ["tag", "communicator", "source"][differences(&pair).iter().position(|differs| *differs)?];
    Some(format!("Rank {rank} waits for {}, but holds {}. Is the {what} wrong?", envelope(pair.0), envelope(pair.1)))
}

/// For each collective, what the members that it waits for do instead.
fn differing_collectives(waits: &Waits) -> Vec<String> {
    let mut collectives = BTreeMap::<_, (&Wait, Vec<u32>)>::new();
    for (rank, wait) in waits.iter().filter(|(_, wait)| wait.call != "MPI_Finalize") {
        if let Some(gathering) = &wait.collective {
            collectives.entry((gathering.comm.identity, &wait.call)).or_insert((wait, Vec::new())).1.push(*rank);
        }
    }
    let mut told = BTreeSet::new();
    let hint = |((identity, call), (wait, present)): ((u64, &String), (&Wait, Vec<u32>))| {
        let (comm, absent) = (printable(&wait.collective.as_ref()?.comm.name), absent(wait, waits));
        told.insert(identity).then_some(())?;
        let called = format!("{call} on {comm} was called by {}", ranks(&present));
        let Some(first) = absent.first() else {
            return Some(format!("{called}, which is all. Do the roots and counts agree?"));
        };
        let instead = |rank: &u32| waits.get(rank).map_or("MPI_Finalize", |other| &other.call);
        let alike: Vec<u32> = absent.iter().copied().filter(|rank| instead(rank) == instead(first)).collect();
        Some(format!(
            "{called}, but {} called {} instead. Is a collective skipped, or out of order?",
            ranks(&alike),
            instead(first)
        ))
    };
    collectives.into_iter().filter_map(hint).collect()
}

/// Ranks that each wait for a send or a receive of the next.
fn cycle(waits: &Waits) -> Option<String> {
    let next = |rank: &u32| waits.get(rank)?.pending.iter().find_map(|pending| pending.peer);
    let mut seen = BTreeSet::new();
    let members = waits.keys().find_map(|start| {
        let path: Vec<u32> = std::iter::successors(Some(*start), next).take_while(|rank| seen.insert(*rank)).collect();
        let again = next(path.last()?)?;
        Some(path[path.iter().position(|rank| *rank == again)?..].to_vec())
    })?;
    let mut names: Vec<String> = members.iter().chain(members.first()).map(u32::to_string).collect();
    if names.len() > MOST_NAMED + 2 {
        names.splice(MOST_NAMED..names.len() - 1, ["...".to_owned()]);
    }
    let all_send = members.iter().all(|rank| waits[rank].pending.iter().all(|pending| pending.is_send));
    let cure =
        if all_send { "A long or synchronous send waits for its receive" } else { "None sends before it has received" };
    Some(format!(
        "The ranks wait in a cycle: {}. {cure}; use MPI_Sendrecv, or start the receive with MPI_Irecv.",
        names.join(" -> ")
    ))
}

fn waits_for_the_finished(waits: &Waits) -> Option<String> {
    let is_done = |peer: &u32| waits.get(peer).is_none_or(|wait| wait.call == "MPI_Finalize");
    let (rank, peer) = waits
        .iter()
        .find_map(|(rank, wait)| Some((rank, wait.pending.iter().filter_map(|it| it.peer).find(is_done)?)))?;
    Some(format!(
        "Rank {rank} waits for rank {peer}, which has gone on to MPI_Finalize. Is a send or a receive missing there?"
    ))
}

/// Causes are guessed at only if the job `is_stuck`, but for messages that nearly match.
pub fn explain(view: &View, is_stuck: bool) -> String {
    let Some(hosts) = view else { return "  a host does not answer".into() };
    let sightings = || hosts.iter().flat_map(|(_, ranks)| ranks);
    let waits: Waits = sightings()
        .filter_map(
            |it| if let Activity::Waiting { wait, .. } = &it.activity { Some((it.rank, &**wait)) } else { None },
        )
        .collect();
    let (mut sources, mut alike) = (Sources::default(), BTreeMap::<String, Vec<u32>>::new());
    // Ranks in one collective get the same words, which take time in proportion to its size.
    let mut known = BTreeMap::new();
    for sighting in sightings() {
        let words = match &sighting.activity {
            Activity::NotStarted => "not yet in MPI_Init".to_owned(),
            Activity::Busy => "running".to_owned(),
            Activity::Finished => "finished".to_owned(),
            Activity::Waiting { wait, .. } if let Some(gathering) = &wait.collective => {
                let key = (gathering.comm.identity, &wait.call, &wait.site, &wait.hope);
                known.entry(key).or_insert_with(|| doing(wait, &waits, &mut sources)).clone()
            }
            Activity::Waiting { wait, .. } => doing(wait, &waits, &mut sources),
        };
        alike.entry(words).or_default().push(sighting.rank);
    }
    alike.values_mut().for_each(|ranks| ranks.sort_unstable());
    let mut groups: Vec<_> = alike.into_iter().collect();
    groups.sort_by_key(|(_, ranks)| ranks[0]);
    let mut lines: Vec<String> =
        groups.iter().take(MOST_LINES).map(|(words, who)| format!("  {}: {words}", ranks(who))).collect();
    let unlisted: usize = groups.iter().skip(MOST_LINES).map(|(_, ranks)| ranks.len()).sum();
    lines.extend((unlisted > 0).then(|| format!("  and {unlisted} more ranks")));

    let mut hints: Vec<String> =
        waits.iter().filter_map(|(rank, wait)| near_match(*rank, wait)).take(MOST_HINTS).collect();
    if is_stuck && hints.is_empty() {
        hints.extend(
            cycle(&waits).into_iter().chain(differing_collectives(&waits)).chain(waits_for_the_finished(&waits)),
        );
    }
    lines.extend(hints.into_iter().take(MOST_HINTS));
    lines.join("\n")
}

pub fn processes(view: &View) -> String {
    let all = view.iter().flatten().flat_map(|(host, ranks)| ranks.iter().map(move |rank| (host, rank)));
    let named = all.take(MOST_LINES).map(|(host, sighting)| {
        format!(
            "rank {} is process {}{}{host}",
            sighting.rank,
            sighting.process,
            if host.is_empty() { "" } else { " on " }
        )
    });
    named.collect::<Vec<_>>().join(", ")
}
