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
    Numa,
    Socket,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Binding {
    pub unit: Option<Unit>,
    /// How many units each rank gets.
    pub per_rank: Option<usize>,
    /// The only processors for the job, on each host.
    pub allowed: Option<Vec<usize>>,
}

/// The processors of a rank, or `None` if it is not bound.
pub type Place = Option<Vec<usize>>;

impl Unit {
    pub fn named(text: &str) -> Result<Self> {
        Ok(match text.to_lowercase().split(':').next().unwrap_or_default() {
            "none" | "board" | "machine" => Self::None,
            "hwthread" | "thread" | "rr" => Self::Thread,
            "core" | "l1cache" | "l2cache" => Self::Core,
            "numa" | "l3cache" => Self::Numa,
            "socket" | "package" => Self::Socket,
            _ => bail!("--bind-to is {text:?}, but must be none, hwthread, core, numa or socket"),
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
        let read = |name| fs::read_to_string(format!("{directory}/topology/{name}")).ok()?.trim().parse().ok();
        let numa = fs::read_dir(&directory)
            .into_iter()
            .flatten()
            .flatten()
            .find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok());
        Self {
            number,
            socket: read("physical_package_id").unwrap_or(0),
            numa: numa.unwrap_or(0),
            core: read("core_id").unwrap_or(number),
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
        let (present, mut mask) = (Vec::from_iter(self.processors.iter().map(|it| it.number)), CpuSet::new());
        for number in allowed {
            ensure!(
                present.contains(number),
                "--cpu-set names processor {number}, but the job may use only {}",
                list(&present)
            );
            mask.set(*number);
        }
        sched_setaffinity(None, &mask).context("cannot set the affinity mask")?;
        Self::inspect()
    }

    /// The processors of each such unit, with near ones next to each other, and those beside an adapter first.
    fn units(&self, unit: Unit) -> Vec<Vec<usize>> {
        let depth = [Unit::None, Unit::Socket, Unit::Numa, Unit::Core, Unit::Thread]
            .iter()
            .position(|level| *level == unit)
            .unwrap_or(0);
        let mut units = BTreeMap::<Vec<usize>, Vec<usize>>::new();
        for &Processor { number, socket, numa, core } in &self.processors {
            units.entry([socket, numa, core, number][..depth].to_vec()).or_default().push(number);
        }
        let is_attached =
            |number: &usize| self.processors.iter().any(|it| it.number == *number && self.attached.contains(&it.numa));
        let mut units: Vec<_> = units.into_values().collect();
        units.sort_by_cached_key(|unit| !is_attached(&unit[0]));
        units
    }

    pub fn place(&self, ranks: usize, binding: &Binding) -> Result<Vec<Place>> {
        let Some(unit) = binding.unit.or(binding.per_rank.map(|_| Unit::Core)) else { return Ok(self.share(ranks)) };
        if unit == Unit::None {
            return Ok(vec![None; ranks]);
        }
        let (units, each) = (self.units(unit), binding.per_rank.unwrap_or(1));
        ensure!(each <= units.len(), "each rank is to have {each} cores, but there are only {}", units.len());
        Ok((0..ranks)
            .map(|rank| Some((0..each).flat_map(|part| units[(rank * each + part) % units.len()].clone()).collect()))
            .collect())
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
        let processor =
            |number: usize| Processor { number, socket: number % 4 / 2, numa: number % 4 / 2, core: number % 2 };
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
        let places = machine.place(2, &Binding { unit: Some(Unit::Core), ..Binding::default() }).unwrap();
        assert_eq!(places, [Some(vec![2, 6]), Some(vec![3, 7])]);
    }

    #[test]
    fn a_list_of_processors_has_numbers_and_rising_ranges() {
        assert_eq!(parse_processors("8-10, 2,9"), Some(vec![2, 8, 9, 10]));
        assert!(["", "3-1", "1,", "-1", "0-99999999", "one"].into_iter().all(|list| parse_processors(list).is_none()));
    }

    #[test]
    fn a_rank_gets_the_cores_that_it_asks_for() {
        let places = machine(8).place(2, &Binding { per_rank: Some(1), ..Binding::default() }).unwrap();
        assert_eq!(places, [Some(vec![0, 4]), Some(vec![1, 5])]);
    }
}
