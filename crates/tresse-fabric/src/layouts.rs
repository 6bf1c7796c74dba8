//! For tests: has the C compiler compare what is declared here with a library's own header.

use std::io::Write;
use std::process::{Command, Stdio};

/// For each field, its offset as C finds it and as Rust does.
macro_rules! offsets {
    ($($own:ty = $theirs:ident { $($field:ident = $name:literal),* })*) => {
        [$($((concat!("offsetof(struct ", stringify!($theirs), ", ", $name, ")"), std::mem::offset_of!($own, $field)),)*)*]
    };
}

pub(crate) use offsets;

pub fn check(headers: &[&str], facts: impl Iterator<Item = (&'static str, usize)>) {
    let mut compiler =
        Command::new("cc").args(["-fsyntax-only", "-x", "c", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    let includes = headers.iter().map(|header| format!("#include <{header}>\n"));
    let source: String = includes
        .chain(facts.map(|(fact, value)| format!("_Static_assert(({fact}) == {value}UL, \"{fact}\");\n")))
        .collect();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
