//! `tresse.toml`: in the current directory, the user's and the system's, which count in that order.

use crate::{BadSetting, Given, Origin, SETTINGS, Setting, Variables, nearest};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use toml::de::{DeTable, DeValue};

/// Names the only file to read, or is [`NO_FILES`].
pub const CONFIG_VARIABLE: &str = "TRESSE_CONFIG";
pub const NO_FILES: &str = "none";
const VERSION: &str = "1";
const LONGEST_FILE: u64 = 1 << 20;

pub(crate) fn read_all(variables: Variables) -> Result<Vec<Given>, BadSetting> {
    let path = |name| variables(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let chosen = path(CONFIG_VARIABLE);
    let paths = match &chosen {
        Some(chosen) if chosen == Path::new(NO_FILES) => Vec::new(),
        Some(chosen) => vec![chosen.clone()],
        None => {
            let user = path("XDG_CONFIG_HOME").or_else(|| Some(path("HOME")?.join(".config")));
            let directories = [Some(PathBuf::new()), user.map(|user| user.join("tresse")), Some("/etc".into())];
            directories.into_iter().flatten().map(|directory| directory.join("tresse.toml")).collect()
        }
    };
    let mut all = Vec::new();
    for path in paths {
        let mut bytes = Vec::new();
        match std::fs::File::open(&path).and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut bytes)) {
            Ok(len) if len as u64 > LONGEST_FILE => {
                return Err(BadSetting(format!("{} is longer than 1 MiB; is it a file of settings?", path.display())));
            }
            Ok(_) => all.extend(parse(&decode(&bytes), &path)?),
            // A directory that cannot be entered has no file for this user.
            Err(cause) if chosen.is_none() && (cause.kind() == ErrorKind::NotFound || !path.exists()) => {}
            Err(cause) => return Err(BadSetting(format!("cannot read {}: {cause}", path.display()))),
        }
    }
    Ok(all)
}

/// Editors save UTF-16 and byte order marks too.
pub fn decode(bytes: &[u8]) -> String {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

/// A value as it would be written in a variable.
fn spelled(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.trim().to_owned()),
        DeValue::Integer(number) => Some(i128::from_str_radix(number.as_str(), number.radix()).ok()?.to_string()),
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Boolean(is_on) => Some(if *is_on { "on" } else { "off" }.to_owned()),
        DeValue::Array(items) => {
            Some(items.iter().map(|item| spelled(item.get_ref())).collect::<Option<Vec<_>>>()?.join(","))
        }
        DeValue::Datetime(_) | DeValue::Table(_) => None,
    }
}

fn parse(text: &str, path: &Path) -> Result<Vec<Given>, BadSetting> {
    let place = |offset: usize| {
        format!("{}, line {}", path.display(), 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count())
    };
    let table = DeTable::parse(text).map_err(|cause| {
        let place = place(cause.span().map_or(0, |span| span.start));
        BadSetting(format!("{place}: {}; write each setting as key = \"value\"", cause.message().trim()))
    })?;
    let table = table.get_ref();
    if let Some(version) = table.get("version").filter(|given| spelled(given.get_ref()).as_deref() != Some(VERSION)) {
        let place = place(version.span().start);
        return Err(BadSetting(format!("{place}: this release reads version {VERSION} only; upgrade Tresse")));
    }
    let mut all = Vec::new();
    for (key, value) in table.iter().filter(|(key, _)| key.get_ref() != "version") {
        let (place, key) = (place(key.span().start), key.get_ref());
        let setting = Setting::named(key).ok_or_else(|| {
            let near = nearest(key, SETTINGS.iter().map(Setting::key));
            let cure = near.map_or("`tresse info` lists them".into(), |near| format!("did you mean {near}?"));
            BadSetting(format!("{place}: {key:?} is not a setting; {cure}"))
        })?;
        let value = spelled(value.get_ref())
            .ok_or_else(|| BadSetting(format!("{place}: {key} must be a text, a number, true, false or a list")))?;
        if !value.is_empty() {
            setting.check(&value, format_args!("{place}: {key}"))?;
            all.push(Given { setting, value, origin: Origin::File(path.into()) });
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version-1.toml");

    fn mistake(text: &str) -> String {
        parse(text, Path::new("tresse.toml")).err().unwrap().to_string()
    }

    #[test]
    fn a_file_of_version_1_opens_and_a_variable_outranks_it() {
        let variables = [(CONFIG_VARIABLE, SAMPLE), ("TRESSE_STRATEGY", "priority")];
        let settings =
            Settings::from_variables(&|name| Some(variables.iter().find(|it| it.0 == name)?.1.into())).unwrap();
        assert_eq!(
            (settings.unexpected_limit, settings.huge_pages, settings.ports),
            (64 << 20, false, Some(50000..=50100))
        );
        assert_eq!((settings.strategy.as_str(), settings.interfaces.len()), ("priority", 2));
        assert_eq!(settings.network_timeout.as_secs_f64(), 2.5);
    }

    #[test]
    fn a_file_is_read_however_it_was_saved() {
        let text = "\u{feff}# réglages\r\nstrategy = 'fifo'\r\n";
        let wide = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
        for bytes in [text.into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes), b"# \xe9\nstrategy='fifo'".to_vec()]
        {
            let bytes: Vec<u8> = bytes;
            assert_eq!(parse(&decode(&bytes), Path::new("")).unwrap()[0].value, "fifo");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_its_cure() {
        assert_eq!(
            mistake("\nstratgy = 'fifo'"),
            "tresse.toml, line 2: \"stratgy\" is not a setting; did you mean strategy?"
        );
        assert_eq!(mistake("huge-pages = 7"), "tresse.toml, line 1: huge-pages is \"7\", but must be on or off");
        assert!(mistake("\n\nrails = tcp").starts_with("tresse.toml, line 3: "));
        assert!(mistake("version = 2\nfuture = 1").contains("upgrade Tresse"));
    }
}
