//! Quantities as people read and type them.

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 * 1e-9
}

/// Three digits, in the largest unit that leaves at least one.
fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    let power = (1..units.len()).take_while(|power| value >= step.powi(*power as i32)).count();
    let value = value / step.powi(power as i32);
    let decimals = if value >= 100.0 || value.fract() == 0.0 { 0 } else { 1 + usize::from(value < 10.0) };
    format!("{value:.decimals$} {}", units[power])
}

pub fn time(seconds: f64) -> String {
    if seconds > 0.0 { scaled(seconds * 1e9, 1000.0, &["ns", "µs", "ms", "s"]) } else { "0".into() }
}

pub fn size(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

pub fn rate(bytes_per_second: f64) -> String {
    scaled(bytes_per_second * 8.0, 1000.0, &["bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"])
}

pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

fn split(text: &str) -> Option<(f64, &str)> {
    let number = text.trim().trim_end_matches(|letter: char| letter.is_alphabetic() || letter == '/');
    Some((
        number.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)?,
        text.trim()[number.len()..].trim(),
    ))
}

/// Such as `50us` or `1.5 ms`. Only zero may go without a unit.
pub fn parse_time(text: &str) -> Option<f64> {
    let (number, unit) = split(text)?;
    let units = [("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("μs", 1e-6), ("ms", 1e-3), ("s", 1.0)];
    units
        .iter()
        .find(|(name, _)| unit.eq_ignore_ascii_case(name))
        .map(|(_, scale)| number * scale)
        .or((number == 0.0).then_some(0.0))
}

/// Bytes a second, from such as `100Mbit`, `10 Gbps`, `1G` or `125 MB/s`. Only a capital B means bytes.
pub fn parse_rate(text: &str) -> Option<f64> {
    let (number, unit) = split(text)?;
    let unit = unit.strip_suffix("/s").or(unit.strip_suffix("ps")).unwrap_or(unit);
    let (prefix, bits) = match unit.strip_suffix('B') {
        Some(prefix) => (prefix.to_lowercase(), 8.0),
        None => {
            (unit.to_lowercase().trim_end_matches("bits").trim_end_matches("bit").trim_end_matches('b').to_owned(), 1.0)
        }
    };
    let (prefix, step) = prefix.strip_suffix('i').map_or((prefix.as_str(), 1000.0), |prefix| (prefix, 1024_f64));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix)?;
    (number > 0.0 && !unit.is_empty()).then(|| number * step.powi(power as i32) * bits / 8.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_as_people_type_them() {
        for text in ["1Gbit", "1 Gbit/s", "1000mbit", "1Gbps", "1G", "125 MB/s", "1e3 Mb/s"] {
            assert_eq!(parse_rate(text), Some(125e6), "{text}");
        }
        assert_eq!((parse_time("500 ms"), parse_time("0"), parse_time("2µs")), (Some(0.5), Some(0.0), Some(2e-6)));
        assert!(
            ["", "fast", "-1G", "0G", "100", "1 parsec", "infG"].into_iter().all(|text| parse_rate(text).is_none())
        );
        assert!(["5", "-1us", "nan s"].into_iter().all(|text| parse_time(text).is_none()));
        assert_eq!([time(0.00125), size(65536), rate(125e6)], ["1.25 ms", "64 KiB", "1 Gbit/s"]);
    }
}
