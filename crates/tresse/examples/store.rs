//! A key-value store with a shard on each rank. The last rank serves the others while it is outside Tresse altogether.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use tresse::{Handlers, Object, Procedure, Remote, Result};

type Shard = Mutex<HashMap<u64, String>>;

const PUT: Procedure<(Object<Shard>, u64, String), ()> = Procedure::new("put");
const GET: Procedure<(Object<Shard>, u64), Option<String>> = Procedure::new("get");
const DONE: Procedure<(), ()> = Procedure::new("done");
const KEYS_EACH: u64 = 100;

fn main() -> Result<()> {
    let world = tresse::init()?;
    let (rank, last, done) = (world.rank() as u64, world.size() - 1, Arc::new(AtomicUsize::new(0)));
    let counter = done.clone();
    let handlers = Handlers::new()
        .with(PUT, |context, (shard, key, value)| {
            _ = context.remote.resolve(shard).unwrap().lock().unwrap().insert(key, value)
        })
        .with(GET, |context, (shard, key)| context.remote.resolve(shard).unwrap().lock().unwrap().get(&key).cloned())
        .with(DONE, move |_, ()| _ = counter.fetch_add(1, Relaxed));
    let remote = Remote::start(&world, handlers)?;
    let shards = world.all_gather(&[remote.export(Shard::default())])?;

    if world.rank() == last {
        while done.load(Relaxed) < last {
            std::hint::spin_loop();
        }
    }
    for key in rank * KEYS_EACH..(rank + 1) * KEYS_EACH {
        let shard = shards[key as usize % shards.len()];
        remote.notify(shard.owner(), PUT, &(shard, key, format!("value {key}")))?;
        assert_eq!(remote.call(shard.owner(), GET, &(shard, key))?, Some(format!("value {key}")));
    }
    remote.notify(last, DONE, &())?;
    if world.rank() == last {
        println!("{} shards hold {} keys", shards.len(), shards.len() as u64 * KEYS_EACH);
    }
    remote.finish()
}
