//! A report on one screen.

use super::{RailUse, RankTimes, Report};
use crate::units::{percent, size, time};
use std::fmt;

const MOST_RANKS: usize = 8;
const MOST_CALLS: usize = 6;
const MOST_RAILS: usize = 5;
const WIDTH: usize = 110;

/// All columns but the last are set to the right.
fn table(out: &mut fmt::Formatter, heading: &[&str], rows: impl Iterator<Item = Vec<String>>) -> fmt::Result {
    let rows: Vec<Vec<String>> =
        [heading.iter().map(|word| (*word).to_owned()).collect()].into_iter().chain(rows).collect();
    let widths: Vec<usize> = (0..heading.len() - 1)
        .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0))
        .collect();
    for row in rows.iter().filter(|_| rows.len() > 1) {
        out.write_str("\n")?;
        row.iter().zip(&widths).try_for_each(|(cell, width)| write!(out, "{cell:>width$}  "))?;
        out.write_str(&one_line(&row[widths.len()]))?;
    }
    out.write_str(if rows.len() > 1 { "\n" } else { "" })
}

/// Users' text cannot move the cursor.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

fn rank_row(rank: &RankTimes) -> Vec<String> {
    let parts = [
        rank.computation,
        rank.communication,
        rank.late_senders,
        rank.late_receivers + rank.late_to_collectives + rank.polling,
        rank.transfer,
    ];
    let granularity =
        rank.granularity.map_or("-".into(), |it| if it < 10.0 { format!("{it:.2}") } else { format!("{it:.0}") });
    [rank.rank.to_string()]
        .into_iter()
        .chain(parts.map(time))
        .chain([granularity, size(rank.bytes_sent), rank.host.clone()])
        .collect()
}

fn rail_row(rail: &RailUse) -> Vec<String> {
    let counts = [rail.packets, rail.merged, rail.chunks, rail.resent, rail.forwarded].map(|count| count.to_string());
    let figures =
        counts.into_iter().chain([time(rail.waited)]).map(|figure| if rail.packets > 0 { figure } else { "-".into() });
    [size(rail.bytes)].into_iter().chain(figures).chain([rail.name.clone()]).collect()
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (program, library): (String, _) =
            (one_line(&self.program).chars().take(WIDTH).collect(), one_line(&self.library));
        let (ranks, run, imbalance) = (self.ranks.len(), time(self.seconds), percent(self.imbalance, 1.0));
        writeln!(out, "{program}\n{ranks} ranks on {library}: {run}, {} events, imbalance {imbalance}", self.events)?;

        let mut shown: Vec<&RankTimes> = self.ranks.iter().collect();
        if ranks > MOST_RANKS {
            shown.sort_by(|a, b| b.computation.total_cmp(&a.computation));
            shown.drain(MOST_RANKS / 2..ranks - MOST_RANKS / 2);
            write!(out, "\nThe ranks that compute most and least; --json has all:")?;
        }
        let heading =
            ["rank", "computation", "in MPI", "late senders", "other waits", "transfer", "granularity", "sent", "host"];
        table(out, &heading, shown.into_iter().map(rank_row))?;
        let calls = self.calls.iter().take(MOST_CALLS).map(|call| {
            vec![
                time(call.seconds),
                time(call.waiting),
                call.count.to_string(),
                if call.bytes == 0 { "-".into() } else { size(call.bytes) },
                format!("{} at {}", call.function, call.site),
            ]
        });
        table(out, &["time", "waiting", "calls", "data", "costliest calls"], calls)?;
        if !self.sizes.is_empty() {
            let classes: Vec<String> =
                self.sizes.iter().map(|class| format!("{} to {}", class.count, size(class.up_to))).collect();
            writeln!(out, "\nMessages: {}", classes.join(", "))?;
        }
        let heading = ["data", "packets", "merged", "chunks", "resent", "forwarded", "waited", "rail"];
        table(out, &heading, self.rails.iter().take(MOST_RAILS).map(rail_row))?;

        for finding in &self.findings {
            out.write_str("\n*")?;
            let mut column = 1;
            for word in one_line(&finding.text).split(' ') {
                if column + word.chars().count() >= WIDTH {
                    column = out.write_str("\n ").map(|()| 1)?;
                }
                column += write!(out, " {word}").map(|()| 1 + word.chars().count())?;
            }
        }
        out.write_str(if self.findings.is_empty() { "\nNothing stands out." } else { "" })
    }
}
