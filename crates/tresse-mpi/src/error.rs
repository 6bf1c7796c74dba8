//! Errors: one of the standard's classes, and words that name the cause.

use std::fmt;
use tresse_engine::{MAX_OPERATIONS, TooManyOperations};
use tresse_layout::{OutOfMemory, TooLarge};

pub type Result<T> = std::result::Result<T, Error>;

/// Numbered as in the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class(pub i32);

impl Class {
    pub const BUFFER: Self = Self(1);
    pub const COUNT: Self = Self(2);
    pub const TYPE: Self = Self(3);
    pub const TAG: Self = Self(4);
    pub const COMM: Self = Self(5);
    pub const RANK: Self = Self(6);
    pub const REQUEST: Self = Self(7);
    pub const ROOT: Self = Self(8);
    pub const GROUP: Self = Self(9);
    pub const OP: Self = Self(10);
    pub const TOPOLOGY: Self = Self(11);
    pub const DIMS: Self = Self(12);
    pub const ARG: Self = Self(13);
    pub const TRUNCATE: Self = Self(15);
    pub const OTHER: Self = Self(16);
    pub const IN_STATUS: Self = Self(19);
    pub const ACCESS: Self = Self(20);
    pub const AMODE: Self = Self(21);
    pub const ASSERT: Self = Self(22);
    pub const BAD_FILE: Self = Self(23);
    pub const BASE: Self = Self(24);
    pub const CONVERSION: Self = Self(25);
    pub const DISP: Self = Self(26);
    pub const DUP_DATAREP: Self = Self(27);
    pub const FILE_EXISTS: Self = Self(28);
    pub const FILE_IN_USE: Self = Self(29);
    pub const FILE: Self = Self(30);
    pub const INFO_KEY: Self = Self(31);
    pub const INFO_NOKEY: Self = Self(32);
    pub const INFO_VALUE: Self = Self(33);
    pub const INFO: Self = Self(34);
    pub const IO: Self = Self(35);
    pub const KEYVAL: Self = Self(36);
    pub const LOCKTYPE: Self = Self(37);
    pub const NAME: Self = Self(38);
    pub const NO_MEM: Self = Self(39);
    pub const NOT_SAME: Self = Self(40);
    pub const NO_SPACE: Self = Self(41);
    pub const NO_SUCH_FILE: Self = Self(42);
    pub const PORT: Self = Self(43);
    pub const QUOTA: Self = Self(44);
    pub const READ_ONLY: Self = Self(45);
    pub const RMA_ATTACH: Self = Self(46);
    pub const RMA_RANGE: Self = Self(48);
    pub const RMA_SHARED: Self = Self(49);
    pub const RMA_SYNC: Self = Self(50);
    pub const SERVICE: Self = Self(51);
    pub const SIZE: Self = Self(52);
    pub const SPAWN: Self = Self(53);
    pub const UNSUPPORTED_DATAREP: Self = Self(54);
    pub const UNSUPPORTED_OPERATION: Self = Self(55);
    pub const WIN: Self = Self(56);
    pub const RMA_FLAVOR: Self = Self(57);
    pub const VALUE_TOO_LARGE: Self = Self(59);
    pub const SESSION: Self = Self(60);
    pub const ERRHANDLER: Self = Self(61);
    pub const ABI: Self = Self(62);
    pub const T_NOT_INITIALIZED: Self = Self(1003);
    pub const T_INVALID: Self = Self(1006);
    pub const T_INVALID_INDEX: Self = Self(1007);
    pub const T_INVALID_SESSION: Self = Self(1009);
    pub const T_INVALID_HANDLE: Self = Self(1010);
    pub const T_INVALID_NAME: Self = Self(1011);
    pub const T_CVAR_SET_NEVER: Self = Self(1015);
    pub const T_PVAR_NO_WRITE: Self = Self(1016);
    pub const T_PVAR_NO_STARTSTOP: Self = Self(1017);
}

/// One pointer wide, so that success stays cheap to return.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    class: Class,
    message: String,
    context: Option<crate::ContextId>,
}

/// An [`Error`] of the named class, with a formatted message. Its arguments are moved, to keep them in registers.
#[macro_export]
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::Error::lazily($crate::Class::$class, move || format!($($message)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error!($($error)+));
        }
    };
}

impl Error {
    #[cold]
    #[inline(never)]
    pub fn lazily(class: Class, message: impl FnOnce() -> String) -> Self {
        Self(Box::new(Details { class, message: message(), context: None }))
    }

    /// Says on which communicator it happened, for a call that names none.
    pub fn in_context(mut self, context: crate::ContextId) -> Self {
        self.0.context = Some(context);
        self
    }

    pub fn context(&self) -> Option<crate::ContextId> {
        self.0.context
    }

    pub fn class(&self) -> Class {
        self.0.class
    }

    /// The same error under another class.
    pub fn reclassed(mut self, class: Class) -> Self {
        self.0.class = class;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<OutOfMemory> for Error {
    fn from(OutOfMemory(bytes): OutOfMemory) -> Self {
        error!(NO_MEM, "no memory is left for {bytes} bytes of working space")
    }
}

impl From<TooLarge> for Error {
    fn from(_: TooLarge) -> Self {
        error!(COUNT, "the data would span more bytes than an address can count")
    }
}

impl From<TooManyOperations> for Error {
    fn from(_: TooManyOperations) -> Self {
        error!(NO_MEM, "{MAX_OPERATIONS} sends and receives are pending, which is the limit; complete some first")
    }
}
