//! Error codes and their words.
//!
//! Programs compare codes with classes, so the library's codes are just the classes. The particulars of the latest
//! error of each class are kept for `MPI_Error_string`.

use crate::prelude::*;
use standard::{ERR_LASTCODE, ERROR_NAMES, MAX_ERROR_STRING};
use std::collections::BTreeMap;
use std::ffi::CStr;

pub(crate) struct Errors {
    /// For a class of the standard's, its latest error; for a code of the program's, the string that it was given.
    words: RefCell<BTreeMap<i32, String>>,
    /// The program's own codes and classes, each with its class.
    added: RefCell<BTreeMap<i32, i32>>,
}

fn name(code: i32) -> Option<&'static str> {
    ERROR_NAMES.iter().find(|(known, _)| *known == code).map(|(_, name)| *name)
}

impl Errors {
    pub const fn new() -> Self {
        Self { words: RefCell::new(BTreeMap::new()), added: RefCell::new(BTreeMap::new()) }
    }

    /// Keeps an error that `function` is about to raise, and returns its words.
    pub fn note(&self, function: &str, error: &Error) -> String {
        let code = error.class().0;
        let Some(class) = name(code) else { return format!("{function}: {error} (code {code})") };
        let report = format!("{function}: {error} ({class})");
        self.words.borrow_mut().insert(code, report.clone());
        report
    }

    pub fn last_used(&self) -> i32 {
        self.added.borrow().last_key_value().map_or(ERR_LASTCODE, |(code, _)| *code)
    }

    fn add(&self, class: Option<i32>) -> i32 {
        let code = self.last_used() + 1;
        self.added.borrow_mut().insert(code, class.unwrap_or(code));
        code
    }

    fn require_added(&self, code: i32) -> Result<()> {
        require!(
            self.added.borrow().contains_key(&code),
            ARG,
            "{code} is not an error code or class that the program has added"
        );
        Ok(())
    }
}

pub fn error_class(library: &Library, code: i32) -> Result<i32> {
    let class = name(code).map(|_| code).or_else(|| library.errors.added.borrow().get(&code).copied());
    class.ok_or_else(|| error!(ARG, "{code} is not an error code"))
}

pub fn error_string(library: &Library, code: i32, mut text: Text) -> Result<usize> {
    error_class(library, code)?;
    let words = library.errors.words.borrow();
    text.write(
        words.get(&code).map(String::as_str).or(name(code)).unwrap_or_default().as_bytes(),
        MAX_ERROR_STRING as usize,
    )
}

pub fn add_error_class(library: &Library) -> Result<i32> {
    Ok(library.errors.add(None))
}

pub fn add_error_code(library: &Library, class: i32) -> Result<i32> {
    require!(error_class(library, class)? == class, ARG, "{class} is an error code, not a class");
    Ok(library.errors.add(Some(class)))
}

pub fn add_error_string(library: &Library, code: i32, string: &CStr) -> Result<()> {
    library.errors.require_added(code)?;
    library.errors.words.borrow_mut().insert(code, string.to_string_lossy().into_owned());
    Ok(())
}

pub fn remove_error_string(library: &Library, code: i32) -> Result<()> {
    library.errors.require_added(code)?;
    require!(library.errors.words.borrow_mut().remove(&code).is_some(), ARG, "the error code {code} has no string");
    Ok(())
}

pub fn remove_error_code(library: &Library, code: i32) -> Result<()> {
    library.errors.require_added(code)?;
    let Errors { words, added } = &library.errors;
    let in_use = words.borrow().contains_key(&code)
        || added.borrow().iter().any(|(other, class)| *other != code && *class == code);
    require!(!in_use, ARG, "{code} still has a string or codes of its own; remove those first");
    added.borrow_mut().remove(&code);
    Ok(())
}

pub use remove_error_code as remove_error_class;
