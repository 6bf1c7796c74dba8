//! One self-contained web page. Its size is bounded: the longer a trace, the coarser its timeline.

use crate::report::{Report, Tally};
use crate::{Action, Catalogue, Describe, Event, replay::Sweep};
use rustc_hash::FxHashMap;
use serde_json::json;
use std::collections::BTreeMap;

/// Over all ranks. Each takes some 40 bytes.
const MOST_STRETCHES: usize = 300_000;
const MOST_RANKS: u32 = 4096;
const MOST_SITES: usize = 2000;
const MATRIX_SIDE: u32 = 128;
const BUCKETS: usize = 256;
const MOST_RAILS: usize = 8;

/// One call, or several that lie close together. Times are nanoseconds.
#[derive(Clone, Copy)]
struct Stretch {
    start: u64,
    end: u64,
    in_mpi: u64,
    calls: u64,
    /// The site of the longest call, and its length.
    site: u32,
    longest: u64,
}

#[derive(Clone, Default)]
struct Row {
    stretches: Vec<Stretch>,
    /// Calls are put together for as long as they span less than this.
    grain: u64,
}

/// Bytes over time, by rail. Those of `None` are the program's own messages, as they are sent.
struct Flows {
    rails: BTreeMap<Option<u32>, Vec<u64>>,
    bucket: u64,
}

pub struct Page {
    rows: Vec<Row>,
    flows: Flows,
}

impl Row {
    fn add(&mut self, next: Stretch) {
        match self.stretches.last_mut().filter(|last| next.end.saturating_sub(last.start) < self.grain) {
            Some(last) => {
                let (site, longest) =
                    if next.longest > last.longest { (next.site, next.longest) } else { (last.site, last.longest) };
                let (in_mpi, calls) = (last.in_mpi.saturating_add(next.in_mpi), last.calls + next.calls);
                *last = Stretch {
                    start: last.start.min(next.start),
                    end: last.end.max(next.end),
                    in_mpi,
                    calls,
                    site,
                    longest,
                };
            }
            None => self.stretches.push(next),
        }
    }

    fn fit(&mut self, most: usize) {
        if self.stretches.len() > most {
            while self.stretches.len() > most * 3 / 4 {
                self.grain = self.grain.saturating_mul(2).max(256);
                std::mem::take(&mut self.stretches).into_iter().for_each(|stretch| self.add(stretch));
            }
        }
    }
}

impl Flows {
    fn add(&mut self, rail: Option<u32>, time: u64, bytes: u64) {
        while time / self.bucket >= BUCKETS as u64 {
            self.bucket *= 2;
            for buckets in self.rails.values_mut() {
                *buckets =
                    buckets.chunks(2).map(|pair| pair[0].saturating_add(pair[1])).chain([0; BUCKETS / 2]).collect();
            }
        }
        let bucket = &mut self.rails.entry(rail).or_insert_with(|| vec![0; BUCKETS])[(time / self.bucket) as usize];
        *bucket = bucket.saturating_add(bytes);
    }
}

impl Default for Page {
    fn default() -> Self {
        Self { rows: Vec::new(), flows: Flows { rails: BTreeMap::new(), bucket: 1000 } }
    }
}

impl Page {
    pub fn take(&mut self, event: &Event, catalogue: &Catalogue) {
        let call = match event {
            Event::Call(call) => call,
            Event::Packet { time, packet, .. } => return self.flows.add(Some(packet.rail), *time, packet.bytes.into()),
        };
        call.actions.iter().filter_map(Action::data).for_each(|(_, bytes)| self.flows.add(None, call.start, bytes));
        let shown = catalogue.size.min(MOST_RANKS) as usize;
        self.rows.resize_with(shown, Row::default);
        if let Some(row) = self.rows.get_mut(call.rank as usize) {
            let time = call.end - call.start;
            row.add(Stretch {
                start: call.start,
                end: call.end,
                in_mpi: time,
                calls: 1,
                site: call.site,
                longest: time,
            });
            row.fit(MOST_STRETCHES / shown);
        }
    }

    /// All text goes in as data, which the page's script only ever shows as text.
    pub fn render(
        mut self,
        report: &Report,
        tally: &Tally,
        sweep: &Sweep,
        catalogue: &Catalogue,
        describe: Describe,
    ) -> String {
        self.rows.iter_mut().for_each(|row| row.stretches.sort_by_key(|stretch| stretch.start));
        let row = |row: &Row| -> Vec<u64> {
            row.stretches
                .iter()
                .flat_map(|it| [it.start, it.end - it.start, it.in_mpi, it.calls, it.site.into()])
                .collect()
        };
        let sites =
            catalogue.sites.all.iter().take(MOST_SITES).map(|site| [site.function.clone(), site.place(describe)]);
        let (block, mut matrix) = (catalogue.size.div_ceil(MATRIX_SIDE), FxHashMap::<_, f64>::default());
        tally
            .traffic()
            .for_each(|(from, to, bytes)| *matrix.entry((from / block, to / block)).or_default() += bytes as f64);
        let mut rails: Vec<_> = self.flows.rails.into_iter().collect();
        rails.sort_by_key(|(_, buckets)| {
            std::cmp::Reverse(buckets.iter().map(|bytes| u128::from(*bytes)).sum::<u128>())
        });
        let rail = |(rail, buckets): (Option<u32>, Vec<u64>)| json!({"name": rail.map_or("given to MPI by the program", |rail| &catalogue.rails.all[rail as usize]), "bytes": buckets});
        let mut shown = json!(report);
        shown["ranks"].as_array_mut().into_iter().for_each(|ranks| ranks.truncate(MOST_RANKS as usize));
        let data = json!({
            "report": shown,
            "sweep": sweep,
            "sites": sites.collect::<Vec<_>>(),
            "matrix": {"side": catalogue.size.div_ceil(block), "block": block, "cells": matrix.into_iter().collect::<Vec<_>>()},
            "rails": rails.into_iter().take(MOST_RAILS).map(rail).collect::<Vec<_>>(),
            "bucket": self.flows.bucket,
        });
        let rows =
            serde_json::to_string(&self.rows.iter().map(row).collect::<Vec<_>>()).expect("numbers are plain data");
        let data = format!("[{},{rows}]", data.to_string().replace('<', "\\u003c"));
        let (before, after) = include_str!("page/page.html").split_once("@DATA@").expect("the page has a place for it");
        [before, &data, &after.replace("@SCRIPT@", include_str!("page/page.js"))].concat()
    }
}
