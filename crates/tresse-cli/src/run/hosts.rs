//! Lists of hosts in every spelling, and which ranks go to each.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::{env, net::IpAddr, path::Path};

/// Stands for every name of the launcher's own host.
pub const HERE: &str = "localhost";
const MOST_SLOTS: usize = 1 << 24;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub slots: Option<usize>,
}

pub fn checked_name(name: &str) -> Result<String> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.:@%".contains(letter);
    let is_sound =
        !name.is_empty() && name.len() <= 320 && !name.starts_with(['-', ':', '@']) && name.chars().all(is_allowed);
    ensure!(is_sound || name.parse::<IpAddr>().is_ok(), "{name:?} is not a host's name or address");
    Ok(name.to_owned())
}

pub fn slot_count(text: &str) -> Result<usize> {
    let count = text.parse().ok().filter(|count| (1..=MOST_SLOTS).contains(count));
    count.with_context(|| format!("{text:?} is not a number of slots from 1 up"))
}

/// `name`, `name:slots`, an IPv6 address, or `[address]:slots`.
fn entry(text: &str) -> Result<Host> {
    let (name, slots) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, "")) => (address, None),
        Some((address, rest)) => (address, Some(rest.strip_prefix(':').unwrap_or(text))),
        None if text.parse::<IpAddr>().is_ok() => (text, None),
        None => text.split_once(':').map_or((text, None), |(name, slots)| (name, Some(slots))),
    };
    Ok(Host { name: checked_name(name)?, slots: slots.map(slot_count).transpose()? })
}

pub fn parse_list(list: &str) -> Result<Vec<Host>> {
    let hosts: Vec<Host> = list.split([',', ' ']).filter(|text| !text.is_empty()).map(entry).collect::<Result<_>>()?;
    ensure!(!hosts.is_empty(), "the list of hosts is empty");
    Ok(hosts)
}

fn parse_line(line: &str) -> Result<Option<Host>> {
    let line = line.split('#').next().unwrap_or_default().split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut words = line.split_whitespace();
    let Some(mut host) = words.next().map(entry).transpose()? else { return Ok(None) };
    let mut most = None;
    for word in words {
        match word.split_once('=').map(|(key, value)| (key.to_lowercase(), value)) {
            Some((key, count)) if ["slots", "cpu", "cpus", "count", "np", "ncpus"].contains(&&*key) => {
                host.slots = Some(slot_count(count)?);
            }
            Some((key, count)) if ["max_slots", "max-slots"].contains(&&*key) => most = Some(slot_count(count)?),
            Some((key, user)) if ["user", "username"].contains(&&*key) => {
                host.name = checked_name(&format!("{user}@{}", host.name))?;
            }
            // These tune Hydra.
            Some((key, _)) if ["binding", "ifhn"].contains(&&*key) => {}
            None if word.starts_with(|first: char| first.is_ascii_digit()) => host.slots = Some(slot_count(word)?),
            _ => bail!("{word:?} is not understood; write `host`, `host:4` or `host slots=4`"),
        }
    }
    Ok(Some(Host { slots: host.slots.or(most), ..host }))
}

/// Reads one line of a file of hosts, which may name none.
pub type LineParser = fn(&str) -> Result<Option<Host>>;

fn parse_lines(lines: &[String], parse_line: LineParser) -> Result<Vec<Host>> {
    let parse =
        |(line, number): (&String, usize)| parse_line(line).with_context(|| format!("line {number}")).transpose();
    let hosts: Vec<Host> = lines.iter().zip(1..).filter_map(parse).collect::<Result<_>>()?;
    ensure!(!hosts.is_empty(), "it names no host");
    Ok(hosts)
}

pub fn read_file(path: &Path) -> Result<Vec<Host>> {
    read_file_by(path, parse_line)
}

pub fn read_file_by(path: &Path, parse_line: LineParser) -> Result<Vec<Host>> {
    let read = || parse_lines(&super::listing::read(path)?, parse_line);
    read().with_context(|| format!("cannot use the host file {}", path.display()))
}

/// Gives the launcher's own host its one name, [`HERE`].
pub fn rename_own(hosts: &mut [Host]) {
    let own = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
    let addresses = std::cell::LazyCell::new(tresse_tcp::networks_of_this_host);
    let is_here = |name: &str| match name.parse::<IpAddr>() {
        Ok(address) => address.is_loopback() || addresses.iter().any(|(own, _)| *own == address),
        Err(_) => {
            let name = name.to_lowercase();
            let is_short_for = |short: &str, long: &str| long.split('.').next() == Some(short);
            name == HERE
                || name == own
                || is_short_for(&name, &own)
                || is_short_for(&own, &name)
                || env::var("SLURMD_NODENAME").is_ok_and(|node| node == name)
        }
    };
    hosts.iter_mut().filter(|host| is_here(&host.name)).for_each(|host| host.name = HERE.to_owned());
}

/// Gives this host one name, and each host one entry. A host that is repeated has a slot for each time.
pub fn merge(mut hosts: Vec<Host>) -> Vec<Host> {
    rename_own(&mut hosts);
    let (mut merged, mut indices) = (Vec::<Host>::new(), HashMap::new());
    for Host { name, slots } in hosts {
        let index = *indices.entry(name.clone()).or_insert(merged.len());
        match merged.get_mut(index) {
            Some(known) => known.slots = Some(known.slots.unwrap_or(1) + slots.unwrap_or(1)),
            None => merged.push(Host { name, slots }),
        }
    }
    merged
}

/// The ranks of each host. They fill the slots in order and then start again, or with no slots given divide evenly.
pub fn assign(hosts: &[Host], ranks: usize, deals_in_turn: bool) -> Vec<Vec<u32>> {
    let is_even = hosts.iter().all(|host| host.slots.is_none());
    let even = |index: usize| ranks / hosts.len() + usize::from(index < ranks % hosts.len());
    let slots = |index: usize| if is_even { even(index) } else { hosts[index].slots.unwrap_or(1).min(ranks) };
    let seats = (0..hosts.len()).flat_map(|host| (0..slots(host)).map(move |slot| (slot, host)));
    let mut round: Vec<(usize, usize)> = if deals_in_turn { seats.collect() } else { seats.take(ranks).collect() };
    if deals_in_turn {
        round.sort_unstable();
    }
    let mut shares = vec![Vec::new(); hosts.len()];
    (0..ranks as u32).zip(round.iter().cycle()).for_each(|(rank, (_, host))| shares[*host].push(rank));
    shares
}

/// The ranks of each host, from the name of each rank's.
pub fn assign_as_told(hosts: &[Host], homes: &[String]) -> Vec<Vec<u32>> {
    let mut shares = HashMap::<&str, Vec<u32>>::new();
    homes.iter().zip(0..).for_each(|(home, rank)| shares.entry(home).or_default().push(rank));
    hosts.iter().map(|host| shares.remove(&*host.name).unwrap_or_default()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_file(bytes: &[u8]) -> Result<Vec<Host>> {
        parse_lines(&crate::run::listing::lines_of(bytes), parse_line)
    }

    fn spelt(hosts: &[Host]) -> String {
        let one =
            |host: &Host| format!("{}{}", host.name, host.slots.map(|slots| format!("*{slots}")).unwrap_or_default());
        hosts.iter().map(one).collect::<Vec<_>>().join(" ")
    }

    const FILE: &str = "# cluster\nn1 slots=4 max_slots=8\n\n n2:2 ifhn=x  # Hydra\nn3\t\nn3\nn4 slots = 3\n[2001:db8::1]:2\n2001:db8::2";
    const READ: &str = "n1*4 n2*2 n3*2 n4*3 2001:db8::1*2 2001:db8::2";

    #[test]
    fn a_file_is_read_however_it_was_saved() {
        let wide = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{FILE}").encode_utf16().flat_map(unit).collect();
        let windows = format!("\u{feff}{}\r\n", FILE.replace('\n', "\r\n"));
        let latin = [b"# caf\xe9\n", FILE.as_bytes()].concat();
        let saved: [Vec<u8>; 6] = [
            FILE.into(),
            windows.into(),
            FILE.replace('\n', "\r").into(),
            latin,
            wide(u16::to_le_bytes),
            wide(u16::to_be_bytes),
        ];
        for bytes in saved {
            assert_eq!(spelt(&merge(parse_file(&bytes).unwrap())), READ);
        }
    }

    #[test]
    fn a_bad_line_is_named_by_its_number() {
        for line in ["n2 slots=many", "n2:0", "-oProxyCommand=x", "n2 n3", "n2;reboot", "n2 slot=2"] {
            let error = parse_file(format!("n1\r\n\r\n{line}\r\n").as_bytes()).unwrap_err();
            assert!(format!("{error:#}").starts_with("line 3: "), "{error:#}");
        }
    }

    #[test]
    fn fuzzed_files_give_sound_hosts_or_an_error() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let mut bytes = FILE.as_bytes().to_vec();
            for _ in 0..random.usize(1..4) {
                let byte = if random.bool() { random.u8(..) } else { *random.choice(b"-:=[]# \n\r09@").unwrap() };
                bytes.insert(random.usize(..bytes.len()), byte);
            }
            for host in parse_file(&bytes).unwrap_or_default() {
                assert!(
                    !host.name.starts_with('-')
                        && host.name.bytes().all(|byte| byte.is_ascii_graphic())
                        && host.slots != Some(0)
                );
            }
        }
    }

    #[test]
    fn ranks_fill_hosts_evenly_unless_slots_say_otherwise() {
        let shares = |list, ranks, in_turn| assign(&parse_list(list).unwrap(), ranks, in_turn);
        assert_eq!(shares("x,y,z", 5, false), [vec![0, 1], vec![2, 3], vec![4]]);
        assert_eq!(shares("x,y:3", 6, false), [vec![0, 4], vec![1, 2, 3, 5]]);
        assert_eq!(shares("x:4,y:4", 3, false), [vec![0, 1, 2], vec![]]);
        assert_eq!(shares("x:4,y:4", 3, true), [vec![0, 2], vec![1]]);
    }
}
