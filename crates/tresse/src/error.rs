//! Errors are values.

use std::fmt;
use tresse_mpi::Class;

/// What a call of this crate returns.
pub type Result<T> = std::result::Result<T, Error>;

/// What has gone wrong, in words that name the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank, a tag, a length, a name or a setting is not valid.
    Argument,
    /// A message is longer than the buffer for it.
    Truncated,
    /// A message is not of the type, or not made of the pieces, that its receiver expects.
    Mismatch,
    /// A remote handler has panicked or failed, or there is none of that name.
    Remote,
    /// Anything else, such as a job that cannot be joined or memory that has run out.
    Other,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    /// Which kind it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<tresse_mpi::Error> for Error {
    fn from(error: tresse_mpi::Error) -> Self {
        let kind = match error.class() {
            Class::TRUNCATE => ErrorKind::Truncated,
            Class::ARG => ErrorKind::Argument,
            _ => ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// Returns an [`Error`] of that kind unless the condition holds.
macro_rules! require {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+)));
        }
    };
}

pub(crate) use require;
