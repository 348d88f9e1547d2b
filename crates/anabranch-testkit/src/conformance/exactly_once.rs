//! Exactly-once output.

use std::time::Duration;

use anabranch::{Concurrency, Relay, Start, Stream};

use crate::*;

/// Each event has two outputs. Only a stop commits.
async fn doubler(process: &Process, dest: &Rig) -> Relay {
    let dest = process.client.stream(dest.name()).partitions(3).json().create().await.unwrap();
    let pipeline = process
        .open()
        .await
        .group("g")
        .commit_interval(Duration::MAX)
        .concurrency(Concurrency::per_key(8));
    pipeline.flat_map(|event| [2 * *event, 2 * *event + 1]).publish(&dest).exactly_once()
}

async fn count(stream: &Stream<u64>) -> usize {
    stored(stream).await.values().len()
}

pub async fn a_replay_after_a_crash_stores_no_output_twice(rig: &Rig) {
    let (source, doomed, dest) = (rig.create(2).await, rig.process(), rig.sibling());
    publish(&source, 0..500).await;
    let _first = doubler(&doomed, &dest).await.spawn();
    let outputs = dest.open().await;
    eventually("outputs", async || count(&outputs).await == 1000).await;
    doomed.faults.kill();
    publish(&source, 500..600).await;
    doubler(&rig.process(), &dest).await.run_to_end().await.unwrap();
    stored(&outputs).await.assert_once_in_key_order(1200);
}

pub async fn no_output_is_lost_after_a_reset_or_with_a_new_source(rig: &Rig) {
    let (source, dest) = (rig.create(2).await, rig.sibling());
    let run = async || {
        doubler(&rig.process(), &dest).await.run_to_end().await.unwrap();
        count(&dest.open().await).await
    };
    publish(&source, 0..100).await;
    assert_eq!((run().await, run().await), (200, 200));
    source.reset_group("g", Start::First).apply().await.unwrap();
    assert_eq!(run().await, 400);
    rig.process().client.delete_stream(rig.name()).await.unwrap();
    publish(&rig.create(2).await, 0..10).await;
    assert_eq!(run().await, 420);
}
