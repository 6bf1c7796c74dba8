//! `tresse info`: what a job that is started here would have.

use anyhow::Result;
use std::ffi::OsString;
use tresse_config::{Given, Origin, SETTINGS, Setting, Settings};

/// Variables that are not settings.
const OTHERS: [&str; 8] = [
    tresse_config::CONFIG_VARIABLE,
    tresse_boot::JOB_VARIABLE,
    tresse_boot::START_VARIABLE,
    tresse_boot::RANK_VARIABLE,
    tresse_boot::SIZE_VARIABLE,
    tresse_boot::LAUNCHER_VARIABLE,
    tresse_boot::PARENT_VARIABLE,
    tresse_standard::TARGET_VARIABLE,
];

/// Points out variables that are nearly a setting's. Others may be the user's own.
pub fn note_misspelt(names: impl Iterator<Item = OsString>) {
    for name in names.filter_map(|name| name.into_string().ok()).filter(|name| !OTHERS.contains(&name.as_str())) {
        let Some(rest) = name.strip_prefix("TRESSE_").or(name.strip_prefix("tresse_")) else { continue };
        let near = tresse_config::nearest(rest, SETTINGS.iter().map(Setting::key)).and_then(|key| Setting::named(&key));
        if let Some(near) = near.map(Setting::variable).filter(|near| *near != name) {
            crate::say(format_args!("{name} is not a setting, and is ignored; did you mean {near}?"));
        }
    }
}

fn rails(settings: &Settings) -> Result<Vec<String>> {
    let (survey, chosen) = (tresse_tcp::survey_fabrics(settings, true)?, &settings.rails);
    let verdict =
        |is_chosen: bool, words: String| if is_chosen { words } else { "passed over: --rails leaves it out".into() };
    let addresses: Vec<String> =
        tresse_tcp::networks_of_this_host().iter().map(|(address, _)| address.to_string()).collect();
    let mut lines = vec![
        "\nrails".to_owned(),
        format!("shm: {}", verdict(chosen.shared_memory, "between the ranks of this host".into())),
        format!(
            "tcp: {}",
            verdict(chosen.tcp, if addresses.is_empty() { "loopback alone".into() } else { addresses.join(", ") })
        ),
    ];
    for adapter in &survey.adapters {
        let node = adapter.node.map(|node| format!(", on NUMA node {node}")).unwrap_or_default();
        lines.push(format!("{}: {}, {}{node}", adapter.label.name, adapter.label.network, adapter.details));
    }
    lines.extend(survey.passed_over.iter().map(|line| line.replacen(": ", ": passed over: ", 1)));
    for (kind, hardware) in [
        ("verbs", "this host has no RDMA device"),
        ("ofi", "no hardware here needs it; --rails ofi:PROVIDER asks for it"),
    ] {
        let is_listed = lines.iter().any(|line| line.starts_with(kind));
        lines.extend(
            (!is_listed)
                .then(|| format!("{kind}: {}", verdict(chosen.is_automatic, format!("passed over: {hardware}")))),
        );
    }
    Ok(lines)
}

pub fn info(arguments: &[OsString]) -> Result<u8> {
    if arguments.iter().any(|word| word == "--help" || word == "-h") {
        return crate::print(
            "usage: tresse info [--SETTING VALUE...]    each setting, where it comes from, and this host's rails",
        );
    }
    let flags = crate::run::settings_in(arguments)?;
    note_misspelt(std::env::vars_os().map(|(name, _)| name));
    let by_flag = |name: &str| flags.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.clone());
    let variables = |name: &str| by_flag(name).or_else(|| tresse_config::environment(name));
    let row = |Given { setting, value, origin }: Given| {
        let origin = match origin {
            Origin::Default => "default".into(),
            Origin::File(path) => path.display().to_string(),
            Origin::Variable if by_flag(&setting.variable()).is_some() => format!("--{}", setting.key()),
            Origin::Variable => setting.variable(),
        };
        let value = if value.is_empty() { "-".into() } else { crate::source::printable(&value) };
        format!("{:20} {value:16} {origin:12} {}", setting.key(), setting.about)
    };
    let mut lines = vec![crate::VERSION.to_owned(), format!("\n{:20} {:16} {:12} meaning", "setting", "value", "from")];
    lines.extend(tresse_config::gather(&variables)?.into_iter().map(row));
    lines.push(String::new());
    lines.extend(crate::run::Machine::inspect()?.topology());
    lines.extend(rails(&Settings::from_variables(&variables)?)?);
    crate::print(&lines.join("\n"))
}
