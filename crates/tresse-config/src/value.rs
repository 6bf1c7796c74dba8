//! The kinds of value, read as people type them.

use std::{net::IpAddr, ops::RangeInclusive, time::Duration};

/// A parser's error says what it expected.
pub(crate) type Parsed<T> = Result<T, &'static str>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rails {
    pub shared_memory: bool,
    pub tcp: bool,
    pub verbs: bool,
    /// Providers of libfabric.
    pub ofi: Vec<String>,
    /// Any fabric whose hardware is there is used too.
    pub is_automatic: bool,
}

impl Rails {
    pub fn has_network(&self) -> bool {
        self.tcp || self.verbs || !self.ofi.is_empty()
    }
}

/// What the launcher does when every rank is blocked for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDeadlock {
    End,
    /// Explain it, and leave the ranks for a debugger.
    Keep,
    Ignore,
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

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ' ']).filter(|item| !item.is_empty())
}

pub(crate) fn text<T: From<String>>(text: &str) -> Parsed<T> {
    Ok(text.to_owned().into())
}

pub(crate) fn optional<T: From<String>>(text: &str) -> Parsed<Option<T>> {
    Ok((!text.is_empty()).then(|| text.to_owned().into()))
}

pub(crate) fn optional_ports(text: &str) -> Parsed<Option<RangeInclusive<u16>>> {
    (!text.is_empty()).then(|| ports(text)).transpose()
}

pub(crate) fn on_deadlock(text: &str) -> Parsed<OnDeadlock> {
    match text.to_lowercase().as_str() {
        "end" => Ok(OnDeadlock::End),
        "keep" => Ok(OnDeadlock::Keep),
        "ignore" => Ok(OnDeadlock::Ignore),
        _ => Err("end, keep or ignore"),
    }
}

pub(crate) fn rails(text: &str) -> Parsed<Rails> {
    const EXPECTED: &str = "auto, or some of shm, tcp, verbs and ofi:PROVIDER, with commas";
    let mut rails = Rails::default();
    for item in items(&text.to_lowercase()) {
        match item.split_once(':').unwrap_or((item, "")) {
            ("auto", "") => (rails.shared_memory, rails.tcp, rails.is_automatic) = (true, true, true),
            ("shm", "") => rails.shared_memory = true,
            ("tcp", "") => rails.tcp = true,
            ("verbs", "") => rails.verbs = true,
            ("ofi", provider) if !provider.is_empty() => rails.ofi.push(provider.into()),
            _ => return Err(EXPECTED),
        }
    }
    (rails != Rails::default()).then_some(rails).ok_or(EXPECTED)
}

pub(crate) fn interfaces(text: &str) -> Parsed<Vec<InterfaceChoice>> {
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

pub(crate) fn seconds(text: &str) -> Parsed<Duration> {
    let number = text.trim_end_matches('s').trim().parse().ok().filter(|seconds| (0.001..=1e9).contains(seconds));
    number.map(Duration::from_secs_f64).ok_or("a number of seconds above zero")
}

pub(crate) fn switch(text: &str) -> Parsed<bool> {
    match text.to_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Ok(true),
        "0" | "off" | "no" | "false" => Ok(false),
        _ => Err("on or off"),
    }
}

/// Units are powers of 1024, however they are spelt.
pub(crate) fn size(text: &str) -> Parsed<usize> {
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
