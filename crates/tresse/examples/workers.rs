//! A master hands out lists of very different lengths, each as one message of a header and a body, and gets their sums.
#![forbid(unsafe_code)]

use std::cell::Cell;
use tresse::{Channel, Plain, Result, Service};

const JOBS: u64 = 60;

#[derive(Clone, Copy, Default, Plain)]
struct Header {
    job: u64,
    /// With none, there is no more work.
    len: usize,
}

fn list(job: u64) -> Vec<u64> {
    (job..=job + (1 << (job % 19))).collect()
}

fn lead(work: &Channel, results: &Channel, workers: usize) -> Result<()> {
    let (mut jobs, mut total) = (0..JOBS, 0);
    for _ in 0..JOBS as usize + workers {
        let (mut result, mut sum) = (results.begin_unpacking(None)?, [0_u64]);
        let worker = result.source();
        result.express(&mut sum).and_then(|()| result.end())?;
        total += sum[0];

        // The header goes first, but is filled in last.
        let (header, job) = ([Cell::new(Header::default())], jobs.next());
        let numbers = job.map(list).unwrap_or_default();
        let message = work.begin_packing(worker)?.later(&header).cheaper(&numbers);
        header[0].set(Header { job: job.unwrap_or(0), len: numbers.len() });
        message.end()?;
    }
    assert_eq!(total, (0..JOBS).flat_map(list).sum());
    println!("{workers} workers did {JOBS} jobs");
    Ok(())
}

fn serve(work: &Channel, results: &Channel) -> Result<()> {
    let mut sum = 0;
    loop {
        results.begin_packing(0)?.safer(&[sum]).end()?;
        let (mut message, mut header) = (work.begin_unpacking(0)?, [Header::default()]);
        message.express(&mut header)?;
        let mut numbers = vec![0_u64; header[0].len];
        message.cheaper(&mut numbers)?;
        message.end()?;
        if numbers.is_empty() {
            return Ok(());
        }
        assert_eq!(numbers[0], header[0].job);
        sum = numbers.iter().sum::<u64>();
    }
}

fn main() -> Result<()> {
    let world = tresse::init()?;
    assert!(world.size() > 1, "a master needs workers; start this with `tresse run -n 3`");
    let work = Channel::open(&world, &Service::default())?;
    let results = Channel::open(&world, &Service { priority: 1, ..Service::default() })?;
    if world.rank() == 0 { lead(&work, &results, world.size() - 1) } else { serve(&work, &results) }
}
