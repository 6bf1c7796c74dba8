//! Turns an address in a program's file into words for a user.

use std::collections::HashMap;
use std::path::Path;

/// Each file is read once. One that cannot be read any more still gives its name.
#[derive(Default)]
pub struct Sources(HashMap<String, Option<Program>>);

struct Program {
    loader: addr2line::Loader,
    /// The length of the symbol at each address. The loader gives the nearest, though in a stripped file that may end long before.
    lens: HashMap<u64, u64>,
}

impl Program {
    fn open(file: &str) -> Option<Self> {
        let bytes = Path::new(file).is_file().then(|| std::fs::read(file).ok())??;
        let elf = goblin::elf::Elf::parse(&bytes).ok()?;
        let symbols = elf.syms.iter().chain(&elf.dynsyms).filter(|symbol| symbol.st_size > 0);
        let lens = symbols.map(|symbol| (symbol.st_value, symbol.st_size)).collect();
        Some(Self { loader: addr2line::Loader::new(file).ok()?, lens })
    }

    fn function_at(&self, address: u64) -> Option<&str> {
        let symbol = self.loader.find_symbol_info(address)?;
        (address - symbol.address() < *self.lens.get(&symbol.address())?).then(|| symbol.name())
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Sources {
    /// Such as `ring.c:12 (main)`, or without debugging information `main in ring`, or else `ring+0x11a4`.
    pub fn describe(&mut self, file: &str, address: u64) -> String {
        let program = self.0.entry(file.to_owned()).or_insert_with(|| Program::open(file)).as_ref();
        let symbol = program.and_then(|program| program.function_at(address));
        let function =
            symbol.map(|name| addr2line::demangle_auto(name.into(), None).chars().take(60).collect::<String>());
        let location = program.and_then(|program| program.loader.find_location(address).ok()?);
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
