//! Tresse's settings, each read from a `TRESSE_` variable. Start at [`Settings`].
//!
//! Nothing here acts on a setting. The launcher reads them once to report mistakes early, and each rank again.

use std::{env, net::IpAddr, ops::RangeInclusive, time::Duration};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Copy large messages straight between processes, where the kernel allows it.
    pub single_copy: bool,
    /// Ask the kernel for huge pages under buffers that carry large messages again and again.
    pub huge_pages: bool,
    /// The most that a rank holds of messages that it has not asked for yet.
    pub unexpected_limit: usize,
    /// Move messages while the program computes.
    pub background_progress: bool,
    /// Whether ranks of one host use shared memory, and whether any use TCP.
    pub rails: Rails,
    /// The interfaces that other hosts may connect to. If it is empty, all.
    pub interfaces: Vec<InterfaceChoice>,
    /// The ports to listen on, if not any.
    pub ports: Option<RangeInclusive<u16>>,
    /// The name of the scheduler's strategy.
    pub strategy: String,
    /// How long a host may be out of reach.
    pub network_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rails {
    pub shared_memory: bool,
    pub tcp: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InterfaceChoice {
    Name(String),
    /// An address, and how many of its first bits count.
    Subnet(IpAddr, u8),
}

impl std::fmt::Display for InterfaceChoice {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Name(name) => formatter.write_str(name),
            Self::Subnet(address, bits) => write!(formatter, "{address}/{bits}"),
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            single_copy: true,
            huge_pages: true,
            unexpected_limit: 4 << 30,
            background_progress: true,
            rails: Rails { shared_memory: true, tcp: true },
            interfaces: Vec::new(),
            ports: None,
            strategy: "default".into(),
            network_timeout: Duration::from_secs(30),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{variable} is {value:?}, but must be {expected}")]
pub struct BadSetting {
    /// The launcher puts its flag here, if that is where the value came from.
    pub variable: String,
    value: String,
    expected: &'static str,
}

impl Settings {
    pub fn from_environment() -> Result<Self, BadSetting> {
        Self::from_variables(&|name| env::var_os(name).map(|value| value.to_string_lossy().into_owned()))
    }

    pub fn from_variables(values: Variables) -> Result<Self, BadSetting> {
        let default = Self::default();
        Ok(Self {
            single_copy: read(values, "TRESSE_SINGLE_COPY", switch)?.unwrap_or(default.single_copy),
            huge_pages: read(values, "TRESSE_HUGE_PAGES", switch)?.unwrap_or(default.huge_pages),
            unexpected_limit: read(values, "TRESSE_UNEXPECTED_LIMIT", size)?.unwrap_or(default.unexpected_limit),
            background_progress: read(values, "TRESSE_BACKGROUND_PROGRESS", switch)?
                .unwrap_or(default.background_progress),
            rails: read(values, "TRESSE_RAILS", rails)?.unwrap_or(default.rails),
            interfaces: read(values, "TRESSE_INTERFACES", interfaces)?.unwrap_or(default.interfaces),
            ports: read(values, "TRESSE_PORTS", ports)?,
            strategy: read(values, "TRESSE_STRATEGY", |name| Ok(name.to_owned()))?.unwrap_or(default.strategy),
            network_timeout: read(values, "TRESSE_NETWORK_TIMEOUT", seconds)?.unwrap_or(default.network_timeout),
        })
    }
}

/// A parser's error says what it expected.
type Parsed<T> = Result<T, &'static str>;

/// Gives a variable's value by its name.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

fn read<T>(values: Variables, variable: &str, parse: fn(&str) -> Parsed<T>) -> Result<Option<T>, BadSetting> {
    let value = values(variable).unwrap_or_default().trim().to_owned();
    if value.is_empty() {
        return Ok(None);
    }
    parse(&value).map(Some).map_err(|expected| BadSetting { variable: variable.to_owned(), value, expected })
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ' ']).filter(|item| !item.is_empty())
}

fn rails(text: &str) -> Parsed<Rails> {
    let lower = text.to_lowercase();
    let has = |name| items(&lower).any(|item| item == name);
    let is_known = items(&lower).all(|item| ["shm", "tcp"].contains(&item)) && items(&lower).count() > 0;
    is_known.then(|| Rails { shared_memory: has("shm"), tcp: has("tcp") }).ok_or("shm, tcp or both, with a comma")
}

fn interfaces(text: &str) -> Parsed<Vec<InterfaceChoice>> {
    let choice = |item: &str| {
        let (address, bits) = item.split_once('/').map_or((item, None), |(address, bits)| (address, Some(bits)));
        let Ok(address) = address.parse::<IpAddr>() else {
            return bits.is_none().then(|| InterfaceChoice::Name(item.to_owned()));
        };
        let most = if address.is_ipv4() { 32 } else { 128 };
        let bits = bits.map_or(Some(most), |bits| bits.parse().ok().filter(|bits| *bits <= most))?;
        Some(InterfaceChoice::Subnet(address, bits))
    };
    items(text).map(choice).collect::<Option<_>>().ok_or("names or subnets, such as eth0,10.1.0.0/16")
}

fn ports(text: &str) -> Parsed<RangeInclusive<u16>> {
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty() && *range.start() > 0).ok_or("a range of ports, such as 50000-50100")
}

fn seconds(text: &str) -> Parsed<Duration> {
    let number = text.trim_end_matches('s').trim().parse().ok().filter(|seconds| (0.001..=1e9).contains(seconds));
    number.map(Duration::from_secs_f64).ok_or("a number of seconds above zero")
}

fn switch(text: &str) -> Parsed<bool> {
    match text.to_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Ok(true),
        "0" | "off" | "no" | "false" => Ok(false),
        _ => Err("on or off"),
    }
}

/// Units are powers of 1024, however they are spelt.
fn size(text: &str) -> Parsed<usize> {
    const EXPECTED: &str = "a size such as 512M or 8 GiB";
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_lowercase();
    let prefix = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(&unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix).ok_or(EXPECTED)?;
    let number = number.trim().parse::<f64>().ok().filter(|number| *number > 0.0).ok_or(EXPECTED)?;
    Ok((number * 1024_f64.powi(power as i32)) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn network_choices_are_read_or_refused() {
        assert_eq!(
            (ports("5000-5010"), ports("5000:5010"), ports("80")),
            (Ok(5000..=5010), Ok(5000..=5010), Ok(80..=80))
        );
        let subnet = InterfaceChoice::Subnet("fd00::".parse().unwrap(), 64);
        assert_eq!(interfaces("eth0, fd00::/64"), Ok(vec![InterfaceChoice::Name("eth0".into()), subnet]));
        assert!(ports("9-1").is_err() && ports("0-70000").is_err() && interfaces("10.0.0.0/33").is_err());
        assert!(rails("udp").is_err() && rails(",").is_err() && seconds("0").is_err() && seconds("inf").is_err());
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["65536", "64k", "64 KiB", "64KB", "0.0625M"] {
            assert_eq!(size(text), Ok(65536), "{text}");
        }
        for text in ["k", "-1", "0", "12 parsecs", "nan"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
