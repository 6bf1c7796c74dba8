//! `tresse doctor`: runs one rank on each host, and has them measure every route between them.

mod probe;

use anyhow::{Context, Result};
use probe::{Finding, Prober};
use serde::Serialize;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::{fmt::Write, sync::Arc};
use tresse_boot::{Membership, Stage};
use tresse_config::Settings;
use tresse_tcp::{Directory, Post, Reach, Role, Tcp};

/// Up to this many hosts, every pair is measured. Beyond it, each host with the first and with the next.
const ALL_PAIRS: u32 = 8;
/// A route that has less than this share of its kin's bandwidth is pointed out.
const SLOW: f64 = 0.5;

#[derive(Serialize)]
struct Examination {
    /// Of this format.
    version: u32,
    hosts: Vec<String>,
    routes: Vec<Finding>,
    problems: Vec<String>,
}

pub fn doctor(arguments: &[OsString]) -> Result<u8> {
    let (json, flags): (Vec<OsString>, Vec<OsString>) = arguments.iter().cloned().partition(|word| word == "--json");
    crate::run::run_on_each_host(&flags, &["doctor-rank", if json.is_empty() { "--table" } else { "--json" }])
}

/// One rank's part. The first prints the result, and fails if two hosts cannot reach each other.
pub fn examine(arguments: &[OsString]) -> Result<u8> {
    let member = Membership::join()?;
    let (me, size) = (member.rank, member.size);

    let post = Post::open(&Settings::from_environment()?, Role::Rank, Reach::Hosts)?;
    let directory = Arc::new(Directory::new(&member.all_gather(&post.card())?)?);
    let mut prober = Prober::new(Tcp::new(post, directory.clone(), size as usize)?, directory.clone(), me)?;
    let pairs = (0..size).flat_map(|from| (from + 1..size).map(move |to| (from, to)));
    let mut routes: Vec<Finding> = Vec::new();
    // One pair at a time, so that each has the network to itself.
    for (from, to) in pairs.filter(|(from, to)| size <= ALL_PAIRS || *from == 0 || *to == from + 1) {
        let found = if me == from { prober.measure(to) } else { Vec::new() };
        let record = serde_json::to_vec(&found)?;
        let records = prober.serve_while(|| member.all_gather(&record))?;
        routes.extend(
            serde_json::from_slice::<Vec<Finding>>(&records[from as usize]).context("a host's findings are garbled")?,
        );
    }
    member.report(Stage::Finalized);
    if me > 0 {
        return Ok(0);
    }
    let hosts = (0..size as usize).map(|rank| directory.host_name(rank).to_owned()).collect();
    let (problems, is_broken) = diagnose(&routes);
    let examination = Examination { version: 1, hosts, routes, problems };
    let is_json = arguments.iter().any(|word| word == "--json");
    crate::print(&if is_json { serde_json::to_string_pretty(&examination)? } else { table(&examination) })?;
    if is_broken {
        member.report(Stage::Failed { code: 1 });
    }
    anyhow::ensure!(!is_broken, crate::Status(1, "some hosts cannot reach each other".into()));
    Ok(0)
}

/// What is wrong, and whether it would stop a job.
fn diagnose(routes: &[Finding]) -> (Vec<String>, bool) {
    let (mut problems, mut is_broken) = (Vec::new(), false);
    for (from, to) in routes.iter().map(|route| (&route.from, &route.to)).collect::<BTreeSet<_>>() {
        let between = || routes.iter().filter(|route| (&route.from, &route.to) == (from, to));
        let works = |is_detour| between().any(|route| route.error.is_none() && route.is_detour == is_detour);
        if !works(false) && !works(true) {
            is_broken = true;
            problems.push(format!("{from} cannot reach {to} at all; open some ports and give them with --ports, or name a gateway with --via"));
        }
        for route in between().filter(|route| route.error.is_some() && works(route.is_detour)) {
            problems.push(format!("{from} cannot use {}; jobs pass it over", route.route));
        }
    }
    for route in routes {
        let kin = routes.iter().filter(|other| other.interface.is_some() && other.interface == route.interface);
        let best = kin.filter_map(|other| other.megabits_per_second).fold(0.0, f64::max);
        if let Some(rate) = route.megabits_per_second.filter(|rate| *rate < SLOW * best) {
            problems.push(format!(
                "{} gets {rate:.0} Mbit/s from {}, where others get {best:.0}; check its cable and its speed",
                route.from, route.route
            ));
        }
    }
    (problems, is_broken)
}

fn table(Examination { routes, problems, .. }: &Examination) -> String {
    let row = |route: &Finding| {
        let result = match (&route.error, route.latency_microseconds, route.megabits_per_second) {
            (None, Some(latency), Some(rate)) => format!("{latency:>7.1} µs {rate:>8.0} Mbit/s"),
            (error, ..) => error.clone().unwrap_or_default(),
        };
        [route.from.clone(), route.to.clone(), route.rail.clone(), route.route.clone(), result]
    };
    let heading = ["from", "to", "rail", "route", "   latency       bandwidth"].map(String::from);
    let rows: Vec<[String; 5]> = [heading].into_iter().chain(routes.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let mut text = String::new();
    for row in &rows {
        (0..4).for_each(|column| _ = write!(text, "{:1$}  ", row[column], width(column)));
        let _ = writeln!(text, "{}", row[4]);
    }
    text + "\n" + &if problems.is_empty() { "Nothing is wrong.".to_owned() } else { problems.join("\n") }
}
