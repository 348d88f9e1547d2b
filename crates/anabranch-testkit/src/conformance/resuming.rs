//! Where a group goes on after a stop, a hand-over or a crash.

use std::ops::Range;
use std::time::Duration;

use anabranch::{ErrorKind, Start, Stream};
use tokio_util::sync::CancellationToken;

use super::reading::publish_at_three_times;
use crate::{
    Call, Rig, Seen, assert_fails, caught_up, committed, eventually, numbers, offset_of, publish,
    run_to_end, stored,
};

pub(super) const OFTEN: Duration = Duration::from_millis(10);

pub async fn a_commit_of_the_first_event_is_not_forgotten(rig: &Rig) {
    let stream = rig.create(1).await;
    assert_eq!(run_to_end(&stream, "g").await.values(), [0; 0]);
    assert_eq!(committed(&stream, "g").await, None);
    publish(&stream, 0..1).await;
    assert_eq!(run_to_end(&stream, "g").await.values(), [0]);
    assert_eq!(committed(&stream, "g").await, Some(offset_of(&stream, 0).await));
    publish(&stream, 1..2).await;
    assert_eq!(run_to_end(&rig.open().await, "g").await.values(), [1]);
}

pub async fn a_restart_resumes_inside_a_batch(rig: &Rig) {
    let (stream, first) = (rig.create(1).await, Seen::default());
    publish(&stream, 0..100).await;
    stream.group("g").limit(45).for_each(first.handler()).spawn().wait().await.unwrap();
    let all = stored(&stream).await.deliveries();
    assert_eq!(first.deliveries(), all[..45]);
    assert_eq!(run_to_end(&rig.open().await, "g").await.deliveries(), all[45..]);
}

pub async fn a_take_over_resumes_inside_a_batch(rig: &Rig) {
    let (stream, doomed, never) = (rig.create(1).await, rig.process(), CancellationToken::new());
    publish(&stream, 0..100).await;
    let all = stored(&stream).await.deliveries();
    let pipeline = doomed.open().await.group("g").commit_interval(OFTEN);
    let member = pipeline.for_each(Seen::default().blocking_at(45, &never)).spawn();
    member.ready().await.unwrap();
    eventually("a commit of 44", async || committed(&stream, "g").await == Some(all[44].offset))
        .await;
    doomed.faults.kill();
    assert_eq!(run_to_end(&stream, "g").await.deliveries(), all[45..]);
}

pub async fn an_unfinished_event_goes_to_the_next_owner(rig: &Rig) {
    let (stream, seen, never) = (rig.create(1).await, Seen::default(), CancellationToken::new());
    publish(&stream, 0..10).await;
    // All ten have passed the parallel stage when 5 gets stuck.
    let pipeline = stream.group("g").drain_time_limit(Duration::from_secs(2)).par_map(|n| *n);
    let member = pipeline.for_each(seen.blocking_at(5, &never)).spawn();
    seen.wait_for(6).await;
    assert_fails(member.shutdown().await, ErrorKind::TimedOut, &["drain time limit of 2s"]);
    assert_eq!(run_to_end(&rig.open().await, "g").await.values(), numbers(5..10));
}

pub async fn a_later_commit_covers_a_failed_one(rig: &Rig) {
    let (stream, process, seen) = (rig.create(1).await, rig.process(), Seen::default());
    let pipeline = process.open().await.group("g").commit_interval(OFTEN);
    let member = pipeline.for_each(seen.handler()).spawn();
    member.ready().await.unwrap();
    process.faults.fail(Call::Commit);
    publish(&stream, 0..11).await;
    process.faults.struck(Call::Commit).await;
    publish(&stream, 11..21).await;
    seen.wait_for(21).await;
    assert_eq!(committed(&stream, "g").await, None);

    process.faults.heal(Call::Commit);
    member.shutdown().await.unwrap();
    assert_eq!(committed(&stream, "g").await, Some(offset_of(&stream, 20).await));
}

pub async fn a_standby_resumes_at_the_commit_of_the_dead(rig: &Rig) {
    let (stream, doomed, by_standby) = (rig.create(1).await, rig.process(), Seen::default());
    let pipeline = doomed.open().await.group("g").commit_interval(OFTEN);
    let active = pipeline.for_each(Seen::default().handler()).spawn();
    active.ready().await.unwrap();
    let standby = stream.group("g").for_each(by_standby.handler()).spawn();
    standby.ready().await.unwrap();
    publish(&stream, 0..6).await;
    caught_up(&stream, "g").await;

    doomed.faults.kill();
    publish(&stream, 6..10).await;
    by_standby.wait_for(4).await;
    standby.shutdown().await.unwrap();
    assert_eq!(by_standby.values(), numbers(6..10));
}

pub async fn a_start_at_next_outlives_its_member(rig: &Rig) {
    let (stream, doomed, seen) = (rig.create(1).await, rig.process(), Seen::default());
    publish(&stream, 0..100).await;
    let first = doomed.open().await.group("g").start(Start::Next).for_each(seen.handler()).spawn();
    first.ready().await.unwrap();
    doomed.faults.kill();
    publish(&stream, 100..105).await;
    stream.group("g").start(Start::Next).for_each(seen.handler()).run_to_end().await.unwrap();
    assert_eq!(seen.values(), numbers(100..105));
}

pub async fn a_group_starts_at_a_time_and_then_at_its_commit(rig: &Rig) {
    let (stream, seen) = (rig.create(1).await, Seen::default());
    let second = publish_at_three_times(rig, &stream).await;
    for _ in 0..2 {
        let pipeline = stream.group("g").start(Start::Time(second));
        pipeline.for_each(seen.handler()).run_to_end().await.unwrap();
    }
    assert_eq!(seen.values(), [1, 2]);
}

const SEGMENT_BYTES: usize = 64 << 10;

/// Of the events that follow the first ten, retention leaves these.
const KEPT: Range<u64> = 50..55;

async fn small_stream_with_ten_events(rig: &Rig) -> Stream<u64> {
    let builder = rig.builder().partitions(1).segment_bytes(SEGMENT_BYTES as u64);
    let stream = builder.max_bytes(2 * SEGMENT_BYTES as u64).create().await.unwrap();
    publish(&stream, 0..10).await;
    stream
}

/// Publishes events that are each over the size limit, and more than a reader fetches ahead.
/// Returns where the partition starts then.
async fn overflow(stream: &Stream<u64>) -> u64 {
    let (producer, padding) = (stream.producer().await.unwrap(), "x".repeat(3 * SEGMENT_BYTES));
    for value in 10..KEPT.start {
        let receipt = producer.event(&value).header("padding", &padding).send().await;
        receipt.unwrap().confirmed().await.unwrap();
    }
    publish(stream, KEPT).await;
    let mut start = 0;
    eventually("retention", async || {
        start = stream.describe().await.unwrap().partitions()[0].first_offset().unwrap();
        let mut reader = stream.reader(Start::Offset(start)).stop_if_overtaken().await.unwrap();
        reader.next().await.unwrap().is_ok_and(|event| *event == KEPT.start)
    })
    .await;
    start
}

pub async fn a_group_that_retention_overtakes_goes_on_and_counts(rig: &Rig) {
    let (stream, process) = (small_stream_with_ten_events(rig).await, rig.process());
    let tenth = run_to_end(&stream, "stopped").await.deliveries()[9].offset;
    let (seen, gate) = (Seen::default(), CancellationToken::new());
    let reading =
        process.open().await.group("reading").for_each(seen.blocking_at(9, &gate)).spawn();
    seen.wait_for(10).await;
    let start = overflow(&stream).await;
    let skipped =
        |group| process.metric("anabranch_retention_skipped_total", &[group]).unwrap() as u64;

    assert_eq!(run_to_end(&process.open().await, "stopped").await.values(), numbers(KEPT));
    assert_eq!(skipped("stopped"), start - tenth - 1);

    gate.cancel();
    eventually("the last event", async || seen.values().ends_with(&numbers(KEPT))).await;
    reading.shutdown().await.unwrap();
    let values = seen.values();
    assert!(values.starts_with(&numbers(0..10)) && values.is_sorted_by(|a, b| a < b), "{values:?}");
    // Events that were fetched ahead arrive. With no gaps in the offsets, the two limits are equal.
    let missed = KEPT.end - values.len() as u64;
    let fetched_ahead = KEPT.start - 10 - missed;
    assert!(
        missed > 0 && (missed..=start - tenth - 1 - fetched_ahead).contains(&skipped("reading"))
    );
}

pub async fn a_group_that_retention_overtakes_can_stop(rig: &Rig) {
    let (stream, seen) = (small_stream_with_ten_events(rig).await, Seen::default());
    let due = run_to_end(&stream, "g").await.deliveries()[9].offset + 1;
    let start = overflow(&stream).await;

    let outcome = stream.group("g").stop_if_overtaken().for_each(seen.handler()).run_to_end().await;
    let offsets = [&format!("offset {due} was due"), &*format!("the next is {start}")];
    assert_fails(outcome, ErrorKind::Overtaken, &offsets);
    assert_eq!((seen.values(), committed(&stream, "g").await), (vec![], Some(due - 1)));
}
