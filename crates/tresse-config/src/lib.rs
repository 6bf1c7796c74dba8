//! Tresse's settings, each read from a `TRESSE_` variable. Start at [`Settings`].
//!
//! Nothing here acts on a setting. The launcher reads them once to report mistakes early, and each rank again.

use std::env;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Copy large messages straight between processes, where the kernel allows it.
    pub single_copy: bool,
    /// Ask the kernel for huge pages under buffers that carry large messages again and again.
    pub huge_pages: bool,
    /// The most that a rank holds of messages that it has not asked for yet.
    pub unexpected_limit: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { single_copy: true, huge_pages: true, unexpected_limit: 4 << 30 }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{variable} is {value:?}, but must be {expected}")]
pub struct BadSetting {
    variable: &'static str,
    value: String,
    expected: &'static str,
}

impl Settings {
    pub fn from_environment() -> Result<Self, BadSetting> {
        let default = Self::default();
        Ok(Self {
            single_copy: read("TRESSE_SINGLE_COPY", switch)?.unwrap_or(default.single_copy),
            huge_pages: read("TRESSE_HUGE_PAGES", switch)?.unwrap_or(default.huge_pages),
            unexpected_limit: read("TRESSE_UNEXPECTED_LIMIT", size)?.unwrap_or(default.unexpected_limit),
        })
    }
}

/// A parser's error says what it expected.
type Parsed<T> = Result<T, &'static str>;

fn read<T>(variable: &'static str, parse: fn(&str) -> Parsed<T>) -> Result<Option<T>, BadSetting> {
    let value = env::var_os(variable).unwrap_or_default().to_string_lossy().trim().to_owned();
    if value.is_empty() {
        return Ok(None);
    }
    parse(&value).map(Some).map_err(|expected| BadSetting { variable, value, expected })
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
    fn sizes_are_read_as_people_type_them() {
        for text in ["65536", "64k", "64 KiB", "64KB", "0.0625M"] {
            assert_eq!(size(text), Ok(65536), "{text}");
        }
        for text in ["k", "-1", "0", "12 parsecs", "nan"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
