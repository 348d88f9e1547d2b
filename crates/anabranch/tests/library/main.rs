//! What the library does on any backend, tried on the log in memory.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod batches;
mod codecs;
mod concurrency;
mod dead_letters;
mod exactly_once;
mod failures;
mod harness;
mod metrics;
mod producer;
mod publishing;
mod random_runs;
mod retries;
mod stages;
mod steering;
mod stopping;

use std::time::Duration;

use anabranch::{Concurrency, Stream};
use anabranch_testkit::{Process, Rig, publish};

const SECOND: Duration = Duration::from_secs(1);

/// A stream that holds the numbers below `events`, and the process that has it open.
async fn filled(partitions: u32, events: u64) -> (Stream<u64>, Process) {
    let process = Rig::in_memory().process();
    let stream = process.builder().partitions(partitions).create().await.unwrap();
    publish(&stream, 0..events).await;
    (stream, process)
}

/// One partition with an event for each letter of `keys`, whose value is its offset.
async fn keyed(rig: &Rig, keys: &str) -> Stream<u64> {
    let stream = rig.create(1).await;
    let producer = stream.producer().await.unwrap();
    for (value, key) in (0..).zip(keys.bytes()) {
        producer.send([key], &value).await.unwrap();
    }
    producer.close().await.unwrap();
    stream
}

/// The two runtimes.
fn both() -> [Concurrency; 2] {
    [Concurrency::per_partition(), Concurrency::per_key(8)]
}
