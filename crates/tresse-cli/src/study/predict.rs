//! `tresse predict`.

use super::{Study, study};
use anyhow::{Context, Result, bail};
use clap::Parser;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use tresse_analysis::network::{Link, Network, PRESETS};
use tresse_analysis::units::{self, rate, time};

const LONGEST_PROFILE: u64 = 64 << 20;

/// Replays a trace on another network, and gives the run time there.
#[derive(Parser)]
#[command(name = "tresse predict", after_help = presets())]
struct Options {
    /// What `tresse run --trace` was given
    directory: PathBuf,
    /// A preset, or a file from `tresse doctor --json`
    #[arg(long, value_name = "NAME", value_parser = link)]
    network: Option<Link>,
    /// One way, such as 50us, in place of the network's
    #[arg(long, value_name = "TIME", value_parser = latency)]
    latency: Option<f64>,
    /// Of each host, such as 10Gbit or 125MB/s, in place of the network's
    #[arg(long, value_name = "RATE", value_parser = bandwidth)]
    bandwidth: Option<f64>,
    /// How many consecutive ranks share a host and its link
    #[arg(long, value_name = "RANKS", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    ranks_per_host: u32,
    /// Divide the hosts into this many islands
    #[arg(long, value_name = "COUNT", requires = "between", value_parser = clap::value_parser!(u32).range(1..))]
    islands: Option<u32>,
    /// The one link of each island to the others: as --network, or such as 5ms,100Mbit
    #[arg(long, value_name = "NAME", value_parser = link)]
    between: Option<Link>,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    /// Also write the report's page, with the sweep around this network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

fn figures(link: Link) -> String {
    format!("{} and {}", time(link.latency), rate(link.bandwidth))
}

fn presets() -> String {
    let lines = PRESETS
        .iter()
        .map(|preset| format!("\n  {:14} {}\n{:17}{}", preset.name, figures(preset.link), "", preset.source));
    format!("Presets:{}", lines.collect::<String>())
}

fn latency(text: &str) -> Result<f64> {
    units::parse_time(text).context("give a time with its unit, such as 50us or 2ms")
}

fn bandwidth(text: &str) -> Result<f64> {
    units::parse_rate(text).context("give a rate with its unit, such as 100Mbit, 10Gbit/s or 125MB/s")
}

fn link(name: &str) -> Result<Link> {
    if let Some(preset) = PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name)) {
        return Ok(preset.link);
    }
    if Path::new(name).exists() {
        let mut json = Vec::new();
        std::fs::File::open(name)?.take(LONGEST_PROFILE).read_to_end(&mut json)?;
        return Link::measured(tresse_config::decode(&json).as_bytes());
    }
    if let Some((first, second)) = name.split_once(',') {
        return Ok(Link::new(latency(first)?, bandwidth(second)?));
    }
    let names = PRESETS.map(|preset| preset.name);
    let guess = tresse_config::nearest(name, names).map(|near| format!("did you mean {near}? "));
    bail!("it is neither a preset nor a file; {}The presets are {}", guess.unwrap_or_default(), names.join(", "))
}

impl Options {
    fn network(&self) -> Result<Network> {
        let given = |own: Option<f64>, part: fn(Link) -> f64| {
            own.or(self.network.map(part))
                .context("name a network with --network, or give both --latency and --bandwidth")
        };
        let (latency, bandwidth) =
            (given(self.latency, |link| link.latency)?, given(self.bandwidth, |link| link.bandwidth)?);
        let link = self
            .network
            .filter(|_| self.latency.is_none())
            .map_or(Link::new(latency, bandwidth), |link| Link { bandwidth, ..link });
        let islands = self.islands.unwrap_or(if self.between.is_some() { 2 } else { 1 });
        Ok(Network { link, ranks_per_host: self.ranks_per_host, islands, between: self.between.unwrap_or(link) })
    }
}

pub fn predict(arguments: &[OsString]) -> Result<u8> {
    let options: Options = crate::parse(arguments);
    let network = options.network()?;
    let Study { report, catalogue, program, sweep } =
        study(&options.directory, Some(network), options.html.as_deref())?;
    let (seconds, sweep) = (program.run(network, &catalogue), sweep.context("a study with a network has a sweep")?);
    let incomplete = report.findings.iter().filter(|finding| ["incomplete", "unfinished"].contains(&finding.kind));
    let unmodelled = tresse_analysis::replay::unmodelled_calls(&catalogue)
        .map(|kind| format!("Calls on {kind} keep the time that they took in the trace."));
    let notes: Vec<String> = incomplete.map(|finding| finding.text.clone()).chain(unmodelled).collect();
    if options.json {
        let json = serde_json::json!({
            "version": 1, "network": network, "seconds": seconds, "traced_seconds": report.seconds, "sweep": sweep, "notes": notes,
        });
        return crate::print(&serde_json::to_string_pretty(&json)?);
    }
    let islands = (network.islands > 1)
        .then(|| format!(", in {} islands joined at {}", network.islands, figures(network.between)));
    let mut lines = vec![
        format!(
            "Predicted: {} at {}{}, with {} of {} ranks on each host",
            time(seconds),
            figures(network.link),
            islands.unwrap_or_default(),
            network.ranks_per_host.min(catalogue.size),
            catalogue.size
        ),
        format!("As traced: {}. On an ideal network: {}\n", time(report.seconds), time(sweep.ideal_seconds)),
        format!("{:>12} {:>9} {:>9}", "bandwidth", "latency", "run"),
    ];
    for (index, point) in sweep.points.iter().enumerate() {
        let remark = if sweep.enough == Some(index) { "  from here on, a faster network gains under 5%" } else { "" };
        lines.push(format!(
            "{:>12} {:>9} {:>9}{remark}",
            rate(point.bandwidth),
            time(point.latency),
            time(point.seconds)
        ));
    }
    lines.extend(notes.iter().map(|note| crate::source::printable(note)));
    crate::print(&lines.join("\n"))
}
