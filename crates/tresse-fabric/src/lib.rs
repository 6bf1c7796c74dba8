//! Fast fabrics: InfiniBand and RoCE through libibverbs, and the rest through libfabric. Both are loaded at run time.
//!
//! Read [`survey`], which finds the [`Adapter`]s, then `port.rs`, which is all that a fabric must offer, then
//! [`Streams`], which makes byte streams of that. Who the other end is, and its address, are the caller's to find out.

#[cfg(test)]
mod layouts;
mod locality;
mod ofi;
mod port;
mod slots;
mod streams;
mod verbs;

pub use locality::{adapter_nodes, choose, own_node, pair};
pub use port::Way;
pub use streams::{Fate, Grant, Streams};

use serde::{Deserialize, Serialize};
use std::{fs, io, path::Path};
use tresse_config::Settings;

/// The most bytes in the address of one end of a stream.
pub const LONGEST_ADDRESS: usize = 254;

/// What other hosts are told of an adapter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    /// Such as `verbs:mlx5_0:1` or `ofi:tcp:eth0`.
    pub name: String,
    /// Adapters with the same one are known to reach each other.
    pub network: String,
}

/// One port of a device, or one domain of a provider.
#[derive(Clone, Debug)]
pub struct Adapter {
    pub label: Label,
    /// Its NUMA node.
    pub node: Option<usize>,
    /// What was chosen for it, for a user.
    pub details: String,
    kind: Kind,
}

#[derive(Clone, Debug)]
enum Kind {
    Verbs(verbs::Choice),
    Ofi(ofi::Choice),
}

#[derive(Default)]
pub struct Survey {
    pub adapters: Vec<Adapter>,
    /// Each that is present but cannot be used, with the cure.
    pub passed_over: Vec<String>,
}

impl Label {
    /// `verbs`, or `ofi:` and the provider.
    pub fn kind(&self) -> &str {
        let parts = if self.name.starts_with("ofi:") { 2 } else { 1 };
        &self.name[..self.name.match_indices(':').nth(parts - 1).map_or(self.name.len(), |(at, _)| at)]
    }
}

impl Adapter {
    pub fn open(&self) -> io::Result<Streams> {
        Ok(Streams::new(match &self.kind {
            Kind::Verbs(choice) => Box::new(verbs::Verbs::open(choice)?),
            Kind::Ofi(choice) => Box::new(ofi::Ofi::open(choice)?),
        }))
    }
}

fn names_in(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort_unstable();
    names
}

fn node_of(class: &str, device: &str) -> Option<usize> {
    fs::read_to_string(format!("/sys/class/{class}/{device}/device/numa_node")).ok()?.trim().parse().ok()
}

/// The provider that serves a device which has no reliable connections worth using, by its driver.
fn provider_for(device: &str) -> Option<&'static str> {
    match fs::read_link(format!("/sys/class/infiniband/{device}/device/driver")).ok()?.file_name()?.to_str()? {
        "efa" => Some("efa"),
        "hfi1" => Some("opx"),
        _ => None,
    }
}

/// Finds the adapters that the settings allow. A library is loaded only if it is asked for, or its hardware is there.
/// Providers that run on IP take only the named `interfaces`. It fails if a rail that is asked for is not there at all.
pub fn survey(settings: &Settings, interfaces: &[String]) -> Result<Survey, String> {
    let (rails, mut survey) = (&settings.rails, Survey::default());
    let (mut providers, mut has_verbs) = (rails.ofi.clone(), rails.verbs);
    if rails.is_automatic {
        let devices = names_in("/sys/class/infiniband");
        has_verbs = devices.iter().any(|device| provider_for(device).is_none());
        providers.extend(devices.iter().filter_map(|device| provider_for(device)).map(Into::into));
        providers.extend(names_in("/sys/class/cxi").first().map(|_| "cxi".into()));
        providers.dedup();
    }
    let verbs = has_verbs.then(|| ("verbs".to_owned(), verbs::survey(&mut survey)));
    let ofi = providers
        .iter()
        .map(|name| (format!("ofi:{name}"), ofi::survey(&settings.ofi_library, name, interfaces, &mut survey)));
    for (rail, outcome) in verbs.into_iter().chain(ofi).collect::<Vec<_>>() {
        match outcome {
            Err(cause) if rails.is_automatic => survey.passed_over.push(format!("{rail}: {cause}")),
            Err(cause) => return Err(format!("--rails asks for {rail}, but {cause}; `tresse info` lists the rails")),
            Ok(()) => {}
        }
    }
    Ok(survey)
}
