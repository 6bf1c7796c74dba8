//! Open MPI's rank files, which give each rank a host and cores: `rank 0=aa slot=1:0-2`.

use super::hosts::{self, Host};
use super::placement::{Slots, parse_processors};
use anyhow::{Context, Result, bail, ensure};
use std::{collections::BTreeMap, path::Path};

const FORM: &str = "write `rank 0=host slot=0-3`, or `slot=1:0-3` for cores of socket 1";

fn parse_slots(text: &str) -> Option<Vec<Slots>> {
    let part = |part: &str| {
        let (socket, cores) = part.split_once(':').map_or((None, part), |(socket, cores)| (Some(socket), cores));
        let socket = socket.map(|socket| socket.trim_start_matches(['s', 'S']).parse()).transpose().ok()?;
        Some(Slots { socket, cores: if cores == "*" { None } else { Some(parse_processors(cores)?) } })
    };
    text.split(';').map(part).collect()
}

/// A host may be given as `+n2`, by its place among the `known`.
fn parse_line(line: &str, known: &[Host]) -> Result<(usize, Host, Vec<Slots>)> {
    let words: Vec<&str> = line.split(|it: char| it == '=' || it.is_whitespace()).filter(|it| !it.is_empty()).collect();
    let ["rank", rank, host, "slot" | "slots", slots @ ..] = &words[..] else {
        bail!("{line:?} is not understood; {FORM}")
    };
    let rank = rank.parse().ok().with_context(|| format!("{rank:?} is not a rank; {FORM}"))?;
    let slots = slots.concat();
    let slots = parse_slots(&slots).with_context(|| format!("{slots:?} is not a list of cores; {FORM}"))?;
    let host = match host.strip_prefix("+n").and_then(|index| index.parse::<usize>().ok()) {
        Some(0) if known.is_empty() => hosts::HERE,
        Some(index) => {
            let lacking =
                || format!("{host} counts from +n0, but there are {} hosts; add more to --hosts", known.len());
            &known.get(index).with_context(lacking)?.name
        }
        None => host,
    };
    Ok((rank, Host { name: hosts::checked_name(host)?, slots: None }, slots))
}

fn parse_lines(lines: &[String], known: &[Host]) -> Result<Vec<(Host, Vec<Slots>)>> {
    let mut ranks = BTreeMap::new();
    for (line, number) in lines.iter().map(|line| line.split('#').next().unwrap_or_default().trim()).zip(1..) {
        if !line.is_empty() {
            let (rank, host, slots) = parse_line(line, known).with_context(|| format!("line {number}"))?;
            ensure!(ranks.insert(rank, (host, slots)).is_none(), "line {number}: rank {rank} has a line already");
        }
    }
    if let Some(missing) = (0..ranks.len().max(1)).find(|rank| !ranks.contains_key(rank)) {
        bail!("it has no line for rank {missing}");
    }
    Ok(ranks.into_values().collect())
}

/// In the order of the ranks.
pub fn read(path: &Path, known: &[Host]) -> Result<Vec<(Host, Vec<Slots>)>> {
    let read = || parse_lines(&super::listing::read(path)?, known);
    read().with_context(|| format!("cannot use the rank file {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Vec<(Host, Vec<Slots>)>> {
        parse_lines(&crate::run::listing::lines_of(text.as_bytes()), &hosts::parse_list("x,y")?)
    }

    #[test]
    fn lines_come_in_any_order_and_spacing() {
        let ranks =
            parse("\u{feff}# two\r\nrank 1 = +n1 slot = 0:*; 1:0, 2\r\n\r\n\trank 0=aa slot=1-2 # first").unwrap();
        let slots = |socket, cores: &[usize]| Slots { socket, cores: Some(cores.to_vec()).filter(|it| !it.is_empty()) };
        assert_eq!(Vec::from_iter(ranks.iter().map(|(host, _)| &host.name)), ["aa", "y"]);
        assert_eq!(ranks[0].1, [slots(None, &[1, 2])]);
        assert_eq!(ranks[1].1, [slots(Some(0), &[]), slots(Some(1), &[0, 2])]);
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        for (text, words) in [
            ("", "no line for rank 0"),
            ("rank 0=a slot=0\nrank 2=a slot=1", "no line for rank 1"),
            ("rank 0=a slot=0\nrank 0=a slot=1", "line 2: rank 0 has a line already"),
            ("a slots=4", "line 1: \"a slots=4\" is not understood"),
            ("rank 0=a slot=", "is not a list of cores"),
            ("rank 0=+n2 slot=0", "there are 2 hosts"),
            ("rank 0=-oProxy slot=0", "is not a host's name"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(words), "{error}");
        }
    }
}
