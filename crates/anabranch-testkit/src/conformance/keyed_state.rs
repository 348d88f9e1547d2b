//! Keyed state.

use std::collections::HashMap;
use std::time::Duration;

use anabranch::{ErrorKind, Relay, Start, Stream};
use serde::{Deserialize, Serialize};

use crate::*;

#[derive(Default, Serialize, Deserialize)]
struct Sum {
    so_far: u64,
    ballast: String,
}

/// Puts out the sum of each key's numbers so far. Each key's state takes `ballast` bytes more.
async fn adder(process: &Process, dest: &Rig, ballast: usize) -> Relay {
    let dest = process.client.stream(dest.name()).partitions(3).json().create().await.unwrap();
    let pipeline = process.open().await.group("g").commit_interval(Duration::from_millis(50));
    let summed = pipeline.stateful(move |sum: &mut Option<Sum>, event| {
        let sum = sum.get_or_insert_default();
        (sum.so_far, sum.ballast) = (sum.so_far + *event, "x".repeat(ballast));
        [sum.so_far]
    });
    summed.publish(&dest).exactly_once()
}

fn by_key(sums: impl Iterator<Item = (String, u64)>) -> HashMap<String, Vec<u64>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    sums.for_each(|(key, sum)| all.entry(key).or_default().push(sum));
    all
}

/// The outputs are those of so many passes over the numbers below `end`, each from no state.
async fn assert_sums(dest: &Rig, end: u64, passes: u32) {
    let wanted = (0..passes).flat_map(|_| {
        (0..end).scan(HashMap::<_, u64>::new(), |sums, value| {
            let sum = sums.entry(key_of(value)).or_default();
            *sum += value;
            Some((key_of(value), *sum))
        })
    });
    let outputs = stored(&dest.open().await).await.deliveries().into_iter();
    let outputs = outputs.map(|one| (String::from_utf8(one.key.unwrap()).unwrap(), one.value));
    assert_eq!(by_key(outputs), by_key(wanted));
}

fn keys_held(process: &Process) -> f64 {
    process.metric("anabranch_state_keys", &[]).unwrap_or(0.0)
}

pub async fn state_moves_with_its_partition_at_a_hand_over_and_a_crash(rig: &Rig) {
    let (source, dest, [first, second]) =
        (rig.create(2).await, rig.sibling(), [(); 2].map(|()| rig.process()));
    let member = adder(&first, &dest, 0).await.spawn();
    member.ready().await.unwrap();
    publish(&source, 0..300).await;
    caught_up(&source, "g").await;

    let _doomed = adder(&second, &dest, 0).await.spawn();
    eventually("a share of the state", async || keys_held(&second) > 0.0).await;
    assert_eq!(keys_held(&first) + keys_held(&second), 97.0);
    publish(&source, 300..600).await;
    second.faults.kill();
    publish(&source, 600..900).await;
    caught_up(&source, "g").await;
    member.shutdown().await.unwrap();
    assert_sums(&dest, 900, 1).await;
}

pub async fn a_restore_cannot_hold_up_a_hand_over(rig: &Rig) {
    let (source, dest, slow) = (rig.create(2).await, rig.sibling(), rig.process());
    publish(&source, 0..300).await;
    adder(&rig.process(), &dest, 0).await.run_to_end().await.unwrap();
    slow.faults.stall(Call::Fetch);
    let restoring = adder(&slow, &dest, 0).await.spawn();
    slow.faults.struck(Call::Fetch).await;

    let other = rig.process();
    let _member = adder(&other, &dest, 0).await.spawn();
    eventually("a share of the state", async || keys_held(&other) > 0.0).await;
    // A drain that had to be cut off would be an error.
    restoring.shutdown().await.unwrap();
    publish(&source, 300..400).await;
    caught_up(&source, "g").await;
    assert_sums(&dest, 400, 1).await;
}

pub async fn what_a_deposed_owner_writes_does_not_count(rig: &Rig) {
    let (source, dest, [old, new]) =
        (rig.create(1).await, rig.sibling(), [(); 2].map(|()| rig.process()));
    publish(&source, 0..100).await;
    old.faults.deafen();
    // Its state stands out by its size.
    let _deposed = adder(&old, &dest, 1000).await.spawn();
    let records = async || {
        let state = rig.state_stream("g", 0).await?;
        state.describe().await.unwrap().partitions()[0].last_offset()
    };
    eventually("a checkpoint", async || keys_held(&old) == 97.0).await;
    old.faults.stall(Call::Append);
    old.faults.depose();
    publish(&source, 100..200).await;
    adder(&new, &dest, 0).await.run_to_end().await.unwrap();
    let before = records().await;
    old.faults.heal(Call::Append);
    eventually("its checkpoint to be refused", async || keys_held(&old) == 0.0).await;
    assert!(records().await > before);

    let _member = adder(&new, &dest, 0).await.spawn();
    eventually("the restore", async || keys_held(&new) == 97.0).await;
    assert!(new.metric("anabranch_state_bytes", &[]).unwrap() < 10_000.0);
    assert_sums(&dest, 200, 1).await;
}

async fn holds(state: &Stream<anabranch::Bytes>) -> (Option<u64>, usize) {
    let (mut reader, mut first, mut bytes) =
        (state.reader(Start::First).until_end().await.unwrap(), None, 0);
    while let Some(record) = reader.next().await {
        let record = record.unwrap();
        (first, bytes) = (first.or(Some(record.offset())), bytes + record.len());
    }
    (first, bytes)
}

pub async fn state_outlasts_retention_and_outgrows_its_stream(rig: &Rig) {
    const CAPACITY: u64 = 1 << 20;
    let (source, dest, process) = (rig.create(1).await, rig.sibling(), rig.process());
    let state = rig.create_state_stream("g", 0, CAPACITY).await;
    let member = adder(&process, &dest, 2000).await.spawn();
    member.ready().await.unwrap();
    // Each round rewrites a quarter of the keys, and all rounds twice the capacity.
    for round in 0..40 {
        publish(&source, round * 25..(round + 1) * 25).await;
        caught_up(&source, "g").await;
    }
    member.shutdown().await.unwrap();
    eventually("retention", async || {
        let (first, bytes) = holds(&state).await;
        first > Some(20) && bytes as u64 <= CAPACITY + CAPACITY / 8
    })
    .await;
    assert!(rig.state_stream("g", 1).await.is_none());

    for numbers in [1000..1100, 1100..1200] {
        publish(&source, numbers).await;
        adder(&rig.process(), &dest, 20_000).await.run_to_end().await.unwrap();
    }
    assert!(rig.state_stream("g", 1).await.is_some());
    assert_sums(&dest, 1200, 1).await;
    assert!(!process.client.streams().await.unwrap().iter().any(|name| name.contains('~')));
    process.client.delete_stream(rig.name()).await.unwrap();
    assert!(rig.state_stream("g", 0).await.is_none() && rig.state_stream("g", 1).await.is_none());
}

pub async fn lost_state_is_an_error_until_a_reset_builds_it_anew(rig: &Rig) {
    let (source, dest) = (rig.create(2).await, rig.sibling());
    let run = async || adder(&rig.process(), &dest, 0).await.run_to_end().await;
    let reset = async || {
        let reset = source.reset_group("g", Start::First);
        assert!(
            reset.preview().await.unwrap().iter().all(anabranch::PartitionReset::discards_state)
        );
        reset.apply().await.unwrap();
    };
    publish(&source, 0..200).await;
    run().await.unwrap();
    reset().await;
    run().await.unwrap();
    assert_sums(&dest, 200, 2).await;

    let name = rig.state_stream("g", 0).await.unwrap().name().to_owned();
    rig.process().client.delete_stream(&name).await.unwrap();
    assert_fails(run().await, ErrorKind::Damaged, &[&name, "reset the group"]);
    rig.create_state_stream("g", 0, 1 << 20).await;
    assert_fails(run().await, ErrorKind::Damaged, &[&name, "whole snapshot"]);
    reset().await;
    run().await.unwrap();
    assert_sums(&dest, 200, 3).await;
}
