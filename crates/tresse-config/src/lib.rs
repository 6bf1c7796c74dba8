//! Tresse's settings. Each is a flag, a `TRESSE_` variable and a key of `tresse.toml`, which count in that order.
//! Start at [`Settings`].
//!
//! Nothing here acts on a setting. The launcher reads them once to report mistakes early, and each rank again.

mod file;
mod value;

pub use file::{CONFIG_VARIABLE, NO_FILES, decode};
pub use value::{InterfaceChoice, OnDeadlock, Rails};

use std::path::PathBuf;
use std::{env, fmt, ops::RangeInclusive, time::Duration};
use value::*;

/// What is known of a setting whatever its type.
pub struct Setting {
    name: &'static str,
    pub about: &'static str,
    /// Empty if it is then unset.
    pub default: &'static str,
    check: fn(&str) -> Parsed<()>,
}

macro_rules! settings {
    ($(#[doc = $about:literal] $name:ident: $type:ty = $parse:ident($default:literal),)*) => {
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct Settings {
            $(#[doc = $about] pub $name: $type,)*
        }

        pub const SETTINGS: &[Setting] = &[$(Setting {
            name: stringify!($name),
            about: $about.trim_ascii(),
            default: $default,
            check: |text| $parse(text).map(|_: $type| ()),
        },)*];

        impl Settings {
            /// `values` are in the order of [`SETTINGS`], and have been checked.
            fn parse<'a>(mut values: impl Iterator<Item = &'a str>) -> Self {
                Self { $($name: $parse(values.next().unwrap_or_default()).expect("it has been checked"),)* }
            }
        }
    };
}

settings! {
    /// The rails to use, of shm, tcp, verbs and ofi:PROVIDER. Without shm, ranks of one host use the others.
    rails: Rails = rails("auto"),
    /// Names or subnets that other hosts may connect to, such as eth0,10.1.0.0/16. Unset, all.
    interfaces: Vec<InterfaceChoice> = interfaces(""),
    /// A range of ports to listen on, such as 50000-50100. Unset, any.
    ports: Option<RangeInclusive<u16>> = optional_ports(""),
    /// How packets are composed: default, fifo, aggregate, priority, even or single.
    strategy: String = text("default"),
    /// The seconds that a host may be out of reach.
    network_timeout: Duration = seconds("30"),
    /// The program that logs in to other hosts. Unset, ssh, or srun inside a Slurm job.
    rsh: Option<String> = optional(""),
    /// A directory in which to record every call, for `tresse report`.
    trace: Option<PathBuf> = optional(""),
    /// When every rank is blocked for good: end the job, keep it for a debugger, or ignore that.
    deadlock: OnDeadlock = on_deadlock("end"),
    /// Move messages while the program computes.
    background_progress: bool = switch("on"),
    /// Copy large messages straight between processes, where the kernel allows it.
    single_copy: bool = switch("on"),
    /// Put long blocks of MPI_Alloc_mem, and buffers that carry large messages again and again, on huge pages.
    huge_pages: bool = switch("on"),
    /// The most that a rank holds of messages that it has not yet received.
    unexpected_limit: usize = size("4G"),
    /// Where the command unpacks its libraries and headers. Unset, ~/.cache/tresse.
    cache_dir: Option<PathBuf> = optional(""),
    /// Where `MPI_Publish_name` keeps names. Unset, `names` in the cache.
    name_dir: Option<PathBuf> = optional(""),
    /// The libpmix to load under a PMIx launcher. Unset, that of the launcher's daemon.
    pmix_library: Option<String> = optional(""),
    /// The libfabric to load.
    ofi_library: String = text("libfabric.so.1"),
    /// The C compiler.
    cc: String = text("cc"),
    /// The C++ compiler.
    cxx: String = text("c++"),
    /// The Fortran compiler.
    fc: String = text("gfortran"),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Default,
    File(PathBuf),
    Variable,
}

/// A setting's value as it was written, and where.
pub struct Given {
    pub setting: &'static Setting,
    pub value: String,
    pub origin: Origin,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadSetting(String);

/// Gives a variable's value by its name.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn environment(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// The one of `known` that `given` is likely a misspelling of.
pub fn nearest<T: AsRef<str>>(given: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let likeness =
        |name: &T| strsim::normalized_damerau_levenshtein(&given.to_lowercase(), &name.as_ref().to_lowercase());
    known.into_iter().filter(|name| likeness(name) >= 0.6).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

impl Setting {
    /// By its key or its flag, with dashes or underscores.
    pub fn named(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|setting| setting.name == name.replace('-', "_"))
    }

    /// Its key in `tresse.toml`, which after two dashes is its flag.
    pub fn key(&self) -> String {
        self.name.replace('_', "-")
    }

    pub fn variable(&self) -> String {
        format!("TRESSE_{}", self.name.to_uppercase())
    }

    /// `place` says where the value was found, for the error.
    pub fn check(&self, value: &str, place: impl fmt::Display) -> Result<(), BadSetting> {
        (self.check)(value.trim())
            .map_err(|expected| BadSetting(format!("{place} is {value:?}, but must be {expected}")))
    }
}

/// Each setting's value, from the variables, else the files, else its default.
pub fn gather(variables: Variables) -> Result<Vec<Given>, BadSetting> {
    let mut in_files = file::read_all(variables)?;
    let given = |setting: &'static Setting| {
        let name = setting.variable();
        if let Some(value) = variables(&name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty()) {
            return setting.check(&value, name).map(|()| Given { setting, value, origin: Origin::Variable });
        }
        let place = in_files.iter().position(|given| given.setting.name == setting.name);
        let default = || Given { setting, value: setting.default.into(), origin: Origin::Default };
        Ok(place.map_or_else(default, |place| in_files.remove(place)))
    };
    SETTINGS.iter().map(given).collect()
}

impl Settings {
    pub fn from_environment() -> Result<Self, BadSetting> {
        Self::from_variables(&environment)
    }

    pub fn from_variables(variables: Variables) -> Result<Self, BadSetting> {
        Ok(Self::parse(gather(variables)?.iter().map(|given| given.value.as_str())))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::parse(SETTINGS.iter().map(|setting| setting.default))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_setting_with_its_default() {
        for setting in SETTINGS {
            let default = if setting.default.is_empty() { String::new() } else { format!("`{}` ", setting.default) };
            let row = format!("| `{}` | {default}|", setting.key());
            assert!(include_str!("../../../docs/running.md").contains(&row), "{row}");
        }
    }
}
