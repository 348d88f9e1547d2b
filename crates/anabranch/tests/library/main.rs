//! What the library does on any backend, tried on the log in memory.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod batches;
mod codecs;
mod failures;
mod metrics;
mod producer;
mod stages;
mod stopping;

use anabranch::Stream;
use anabranch_testkit::{Process, Rig, publish};

/// A stream that holds the numbers below `events`, and the process that has it open.
async fn filled(partitions: u32, events: u64) -> (Stream<u64>, Process) {
    let process = Rig::in_memory().process();
    let stream = process.builder().partitions(partitions).create().await.unwrap();
    publish(&stream, 0..events).await;
    (stream, process)
}
