//! Which processors each rank may run on.
//!
//! By default the ranks divide all that the launcher may use. A threaded rank then has its whole share, and since
//! every job spans the same processors evenly, two jobs never crowd some while others idle.

use anyhow::{Context, Result, bail, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    None,
    Thread,
    Core,
    /// The last level of cache.
    Cache,
    Numa,
    Socket,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Binding {
    pub unit: Option<Unit>,
    /// How many units each rank gets.
    pub per_rank: Option<usize>,
    /// The same, but no more than there are.
    pub most_per_rank: Option<usize>,
    /// The only processors for the job, on each host.
    pub allowed: Option<Vec<usize>>,
    /// Bound ranks are dealt out over such larger units, so many in a row to each.
    pub spread: Option<(Unit, usize)>,
    /// The processors of a host's ranks, in turn.
    pub listed: Vec<Vec<usize>>,
    /// Those of each rank of the job.
    pub slots: Vec<Vec<Slots>>,
    pub slots_are_threads: bool,
}

/// Some cores or all, of one socket or the host. Each is counted among those that the job may use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slots {
    pub socket: Option<usize>,
    pub cores: Option<Vec<usize>>,
}

/// The processors of a rank, or `None` if it is not bound.
pub type Place = Option<Vec<usize>>;

impl Unit {
    pub fn named(text: &str) -> Result<Self> {
        Ok(match text.to_lowercase().split(':').next().unwrap_or_default() {
            "none" | "board" | "machine" => Self::None,
            "hwthread" | "thread" | "rr" => Self::Thread,
            "core" | "l1cache" | "l2cache" => Self::Core,
            "l3cache" => Self::Cache,
            "numa" => Self::Numa,
            "socket" | "package" => Self::Socket,
            _ => bail!("--bind-to is {text:?}, but must be none, hwthread, core, l3cache, numa or socket"),
        })
    }
}

/// Reads such as `0,2,8-11`.
pub fn parse_processors(list: &str) -> Option<Vec<usize>> {
    let number = |text: &str| text.trim().parse::<usize>().ok().filter(|number| *number < CpuSet::MAX_CPU);
    let mut numbers = BTreeSet::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        numbers.extend(Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())?);
    }
    Some(numbers.into_iter().collect())
}

#[derive(Clone, Copy)]
struct Processor {
    number: usize,
    socket: usize,
    numa: usize,
    cache: usize,
    core: usize,
}

pub struct Machine {
    /// Those of the affinity mask.
    processors: Vec<Processor>,
    /// As many, or fewer under a cgroup's quota.
    pub usable_cores: usize,
    /// The NUMA nodes that have a fabric's adapter.
    attached: BTreeSet<usize>,
}

impl Processor {
    fn inspect(number: usize) -> Self {
        let directory = format!("/sys/devices/system/cpu/cpu{number}");
        let read = |name| fs::read_to_string(format!("{directory}/{name}")).ok()?.trim().parse().ok();
        let numa = fs::read_dir(&directory)
            .into_iter()
            .flatten()
            .flatten()
            .find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok());
        Self {
            number,
            socket: read("topology/physical_package_id").unwrap_or(0),
            numa: numa.unwrap_or(0),
            cache: read("cache/index3/id").unwrap_or(0),
            core: read("topology/core_id").unwrap_or(number),
        }
    }
}

impl Machine {
    pub fn inspect() -> Result<Self> {
        let mask = sched_getaffinity(None).context("cannot read the affinity mask")?;
        let processors: Vec<_> =
            (0..CpuSet::MAX_CPU).filter(|number| mask.is_set(*number)).map(Processor::inspect).collect();
        Ok(Self {
            usable_cores: std::thread::available_parallelism().map_or(processors.len(), usize::from),
            attached: tresse_fabric::adapter_nodes(),
            processors,
        })
    }

    /// Keeps this thread, and so the ranks that it starts, to those processors.
    pub fn confine_to(&self, allowed: &[usize]) -> Result<Self> {
        let mut mask = CpuSet::new();
        self.present(allowed, "--cpu-set")?.into_iter().for_each(|number| mask.set(number));
        sched_setaffinity(None, &mask).context("cannot set the affinity mask")?;
        Self::inspect()
    }

    fn present(&self, named: &[usize], flag: &str) -> Result<Vec<usize>> {
        let present = Vec::from_iter(self.processors.iter().map(|it| it.number));
        match named.iter().find(|number| !present.contains(number)) {
            Some(number) => bail!("{flag} names processor {number}, but the job may use only {}", list(&present)),
            None => Ok(named.to_vec()),
        }
    }

    pub fn count(&self, unit: Unit) -> usize {
        self.units(unit).len()
    }

    /// Those that share a processor with `domain`.
    fn units_in(&self, unit: Unit, domain: &[usize]) -> Vec<Vec<usize>> {
        self.units(unit).into_iter().filter(|unit| unit.iter().any(|number| domain.contains(number))).collect()
    }

    /// Open MPI counts sockets, and the cores of each, in the order of their first processors.
    fn in_slots(&self, slots: &Slots, are_threads: bool) -> Result<Vec<usize>> {
        let in_order = |mut units: Vec<Vec<usize>>| (units.sort(), units).1;
        let mut sockets = in_order(self.units(Unit::Socket));
        if let Some(socket) = slots.socket {
            let count = sockets.len();
            let lacking = || format!("it names socket {socket}, but the job may use only {count}, counted from 0");
            sockets = vec![sockets.get(socket).with_context(lacking)?.clone()];
        }
        let mut cores = Vec::from_iter(sockets.iter().flat_map(|socket| in_order(self.units_in(Unit::Core, socket))));
        if are_threads {
            cores = cores.concat().into_iter().map(|thread| vec![thread]).collect();
        }
        let Some(chosen) = &slots.cores else { return Ok(cores.concat()) };
        let lacking = |core| format!("it names core {core}, but the job may use only {}, counted from 0", cores.len());
        let chosen = chosen.iter().map(|core| cores.get(*core).cloned().with_context(|| lacking(core)));
        Ok(chosen.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The processors of each such unit, with near ones next to each other, and those beside an adapter first.
    fn units(&self, unit: Unit) -> Vec<Vec<usize>> {
        let depth = [Unit::None, Unit::Socket, Unit::Numa, Unit::Cache, Unit::Core, Unit::Thread]
            .iter()
            .position(|level| *level == unit)
            .unwrap_or(0);
        let mut units = BTreeMap::<Vec<usize>, Vec<usize>>::new();
        for &Processor { number, socket, numa, cache, core } in &self.processors {
            units.entry([socket, numa, cache, core, number][..depth].to_vec()).or_default().push(number);
        }
        let is_attached =
            |number: &usize| self.processors.iter().any(|it| it.number == *number && self.attached.contains(&it.numa));
        let mut units: Vec<_> = units.into_values().collect();
        units.sort_by_cached_key(|unit| !is_attached(&unit[0]));
        units
    }

    /// For these ranks of the job, which are all that this host has.
    pub fn place(&self, ranks: &[u32], binding: &Binding) -> Result<Vec<Place>> {
        let by_file = |rank: &u32| {
            let parts =
                binding.slots[*rank as usize].iter().map(|slots| self.in_slots(slots, binding.slots_are_threads));
            let parts = parts.collect::<Result<Vec<_>>>();
            Ok(Some(parts.with_context(|| format!("cannot bind rank {rank} as the rank file says"))?.concat()))
        };
        match binding.unit.or(binding.per_rank.map(|_| Unit::Core)) {
            _ if !binding.slots.is_empty() => ranks.iter().map(by_file).collect(),
            _ if !binding.listed.is_empty() => {
                let listed = binding.listed.iter().cycle().take(ranks.len());
                listed.map(|place| self.present(place, "--bind-to").map(Some)).collect()
            }
            None => Ok(self.share(ranks.len())),
            Some(Unit::None) => Ok(vec![None; ranks.len()]),
            Some(unit) => {
                let each = binding.per_rank.or(binding.most_per_rank.map(|most| most.min(self.count(unit))));
                self.deal(ranks.len(), unit, each.unwrap_or(1), binding.spread)
            }
        }
    }

    /// Gives each rank so many units.
    fn deal(&self, ranks: usize, unit: Unit, each: usize, spread: Option<(Unit, usize)>) -> Result<Vec<Place>> {
        let (whole, count) = ((Unit::None, 1), self.count(unit));
        ensure!(each <= count, "each rank is to have {each} cores, but there are only {count}");
        let domains =
            |(domain, run)| (Vec::from_iter(self.units(domain).iter().map(|domain| self.units_in(unit, domain))), run);
        let have_room = |(domains, _): &(Vec<Vec<_>>, usize)| domains.iter().all(|units| units.len() >= each);
        let (domains, run) = spread.map(domains).filter(have_room).unwrap_or_else(|| domains(whole));
        let place = |rank: usize| {
            let (units, index) = (&domains[rank / run % domains.len()], rank / run / domains.len() * run + rank % run);
            Some((0..each).flat_map(|part| units[(index * each + part) % units.len()].clone()).collect())
        };
        Ok((0..ranks).map(place).collect())
    }

    /// Under a quota others use the same processors, and with too many ranks they must move: the kernel then decides.
    fn share(&self, ranks: usize) -> Vec<Place> {
        let units =
            [Unit::Core, Unit::Thread].into_iter().map(|unit| self.units(unit)).find(|units| units.len() >= ranks);
        match units.filter(|_| ranks > 1 && self.usable_cores == self.processors.len()) {
            Some(units) => (0..ranks)
                .map(|rank| Some(units[units.len() * rank / ranks..units.len() * (rank + 1) / ranks].concat()))
                .collect(),
            None => vec![None; ranks],
        }
    }
}

impl Machine {
    /// For a user: each NUMA node's processors.
    pub fn topology(&self) -> Vec<String> {
        let line = |unit: Vec<usize>| {
            let first =
                self.processors.iter().find(|it| it.number == unit[0]).map_or((0, 0), |it| (it.numa, it.socket));
            format!("NUMA node {} of socket {} has processors {}", first.0, first.1, list(&unit))
        };
        self.units(Unit::Numa).into_iter().map(line).collect()
    }
}

fn list(place: &[usize]) -> String {
    place.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

pub fn describe(place: Option<&[usize]>) -> String {
    place.map_or("is not bound".to_owned(), |place| format!("is bound to processors {}", list(place)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of two cores of two threads, numbered as Linux numbers them.
    fn machine(usable_cores: usize) -> Machine {
        let processor = |number: usize| Processor {
            number,
            socket: number % 4 / 2,
            numa: number % 4 / 2,
            cache: 0,
            core: number % 2,
        };
        Machine { processors: (0..8).map(processor).collect(), usable_cores, attached: Default::default() }
    }

    #[test]
    fn ranks_divide_whole_cores_before_threads() {
        assert_eq!(machine(8).share(2), [Some(vec![0, 4, 1, 5]), Some(vec![2, 6, 3, 7])]);
        assert_eq!(machine(8).share(8)[..3], [Some(vec![0]), Some(vec![4]), Some(vec![1])]);
    }

    #[test]
    fn one_rank_too_many_ranks_and_a_quota_are_left_to_the_kernel() {
        for (usable_cores, ranks) in [(8, 1), (8, 9), (2, 2)] {
            assert_eq!(machine(usable_cores).share(ranks), vec![None; ranks]);
        }
    }

    #[test]
    fn ranks_that_do_not_fill_the_machine_start_beside_its_adapter() {
        let machine = Machine { attached: [1].into(), ..machine(8) };
        let places = machine.place(&[0, 1], &Binding { unit: Some(Unit::Core), ..Binding::default() }).unwrap();
        assert_eq!(places, [Some(vec![2, 6]), Some(vec![3, 7])]);
    }

    fn places(ranks: u32, binding: Binding) -> Vec<Vec<usize>> {
        machine(8).place(&Vec::from_iter(0..ranks), &binding).unwrap().into_iter().flatten().collect()
    }

    #[test]
    fn bound_ranks_are_dealt_out_over_sockets() {
        let spread = |unit, run| Binding { unit: Some(unit), spread: Some((Unit::Socket, run)), ..Binding::default() };
        assert_eq!(places(4, spread(Unit::Core, 1)), [[0, 4], [2, 6], [1, 5], [3, 7]]);
        assert_eq!(places(7, spread(Unit::Thread, 3)), [[0], [4], [1], [2], [6], [3], [5]]);
        assert_eq!(places(3, spread(Unit::Socket, 2)), [[0, 1, 4, 5], [0, 1, 4, 5], [2, 3, 6, 7]]);
        assert_eq!(places(1, Binding { per_rank: Some(3), ..spread(Unit::Core, 1) }), [[0, 4, 1, 5, 2, 6]]);
    }

    #[test]
    fn a_node_may_have_several_caches() {
        let processor = |number| Processor { number, socket: 0, numa: 0, cache: number / 2, core: number };
        let machine = Machine { processors: (0..4).map(processor).collect(), ..machine(4) };
        let binding = Binding { unit: Some(Unit::Core), spread: Some((Unit::Cache, 1)), ..Binding::default() };
        assert_eq!(machine.count(Unit::Cache), 2);
        assert_eq!(machine.place(&[0, 1, 2], &binding).unwrap(), [0, 2, 1].map(|core| Some(vec![core])));
    }

    #[test]
    fn a_rank_file_counts_cores_within_a_socket_or_the_host() {
        let slots = |socket, cores: Option<usize>| vec![Slots { socket, cores: cores.map(|core| vec![core]) }];
        let slots = vec![slots(None, Some(2)), slots(Some(1), Some(1)), slots(Some(0), None), slots(Some(1), Some(2))];
        let binding = Binding { slots, ..Binding::default() };
        assert_eq!(places(3, binding.clone()), [&[2, 6][..], &[3, 7], &[0, 4, 1, 5]]);
        assert_eq!(places(2, Binding { slots_are_threads: true, ..binding.clone() }), [[1], [6]]);
        let error = format!("{:#}", machine(8).place(&[3], &binding).unwrap_err());
        assert!(error.contains("rank 3") && error.contains("core 2, but the job may use only 2"), "{error}");
    }

    #[test]
    fn a_list_of_processors_has_numbers_and_rising_ranges() {
        assert_eq!(parse_processors("8-10, 2,9"), Some(vec![2, 8, 9, 10]));
        assert!(["", "3-1", "1,", "-1", "0-99999999", "one"].into_iter().all(|list| parse_processors(list).is_none()));
    }

    #[test]
    fn a_rank_gets_the_cores_that_it_asks_for() {
        let places = machine(8).place(&[0, 1], &Binding { per_rank: Some(1), ..Binding::default() }).unwrap();
        assert_eq!(places, [Some(vec![0, 4]), Some(vec![1, 5])]);
    }
}
