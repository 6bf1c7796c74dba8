//! Turns an address in a program's file into words for a user.

use std::collections::HashMap;
use std::path::Path;

/// Each file is read once. One that cannot be read any more still gives its name.
#[derive(Default)]
pub struct Sources(HashMap<String, Option<addr2line::Loader>>);

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Sources {
    /// Such as `ring.c:12 (main)`, or without debugging information `main in ring`, or else `ring+0x11a4`.
    pub fn describe(&mut self, file: &str, address: u64) -> String {
        let open = || Path::new(file).is_file().then(|| addr2line::Loader::new(file).ok()).flatten();
        let loader = self.0.entry(file.to_owned()).or_insert_with(open).as_ref();
        let symbol = loader.and_then(|loader| loader.find_symbol(address));
        let function =
            symbol.map(|name| addr2line::demangle_auto(name.into(), None).chars().take(60).collect::<String>());
        let location = loader.and_then(|loader| loader.find_location(address).ok()?);
        let words = match (location.and_then(|it| it.file.zip(it.line)), function) {
            (Some((source, line)), Some(function)) => format!("{}:{line} ({function})", file_name(source)),
            (Some((source, line)), None) => format!("{}:{line}", file_name(source)),
            (None, Some(function)) => format!("{function} in {}+{address:#x}", file_name(file)),
            (None, None) => format!("{}+{address:#x}", file_name(file)),
        };
        printable(&words)
    }
}

/// Users' text, made harmless for a terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|letter| if letter.is_control() { char::REPLACEMENT_CHARACTER } else { letter }).collect()
}
