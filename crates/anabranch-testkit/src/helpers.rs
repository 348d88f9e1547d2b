//! Steps that most tests take. Their events are numbers, and a number's key follows from it.

use std::fmt::Debug;
use std::ops::Range;
use std::time::Duration;

use anabranch::{
    DeadLetter, Error, ErrorKind, Event, Failure, Handle, Health, Reader, Start, Stream,
};
use futures_util::TryStreamExt;
use tokio::time::{Instant, sleep};

use crate::Seen;

/// Only a test that is failing waits this long.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

const KEYS: u64 = 97;

/// Whether a test that takes a sample should try everything, as under `scripts/test-long`.
pub fn is_long_run() -> bool {
    std::env::var_os("ANABRANCH_TEST_LONG").is_some()
}

/// Waits until `holds`.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < TIME_LIMIT, "waited in vain for {what}");
        sleep(POLL_INTERVAL.max(began.elapsed() / 20)).await;
    }
}

/// Fails a test that would otherwise hang.
pub async fn bounded<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(5 * TIME_LIMIT, work).await.expect("the test hangs")
}

/// The key that a number is sent with.
pub fn key_of(value: u64) -> String {
    format!("key-{}", value % KEYS)
}

/// Stores the numbers through a producer of their own.
pub async fn publish(stream: &Stream<u64>, values: Range<u64>) {
    let producer = stream.producer().await.unwrap();
    for value in values {
        producer.send(key_of(value), &value).await.unwrap();
    }
    producer.close().await.unwrap();
}

/// All that a reader gives until its end.
pub async fn drain(reader: impl IntoFuture<Output = anabranch::Result<Reader<u64>>>) -> Seen {
    let (mut reader, seen) = (reader.await.unwrap(), Seen::default());
    while let Some(event) = reader.next().await {
        seen.record(&event.unwrap());
    }
    seen
}

/// All that the stream holds.
pub async fn stored(stream: &Stream<u64>) -> Seen {
    drain(stream.reader(Start::First).until_end()).await
}

/// The offset of the event that holds `value`.
pub async fn offset_of(stream: &Stream<u64>, value: u64) -> u64 {
    stored(stream).await.deliveries().iter().find(|event| event.value == value).unwrap().offset
}

/// All that a new member of `group` is given up to the end.
pub async fn run_to_end(stream: &Stream<u64>, group: &str) -> Seen {
    let seen = Seen::default();
    stream.group(group).for_each(seen.handler()).run_to_end().await.unwrap();
    seen
}

/// The group's commit on partition 0.
pub async fn committed(stream: &Stream<u64>, group: &str) -> Option<u64> {
    stream.describe_group(group).await.unwrap()[0].committed()
}

/// Waits until the group has committed all that the stream holds.
pub async fn caught_up<T: Send + 'static>(stream: &Stream<T>, group: &str) {
    eventually("the group to commit everything", async || {
        stream.describe_group(group).await.unwrap().iter().all(|partition| partition.lag() == 0)
    })
    .await;
}

/// The numbers of a range, to compare with.
pub fn numbers(range: Range<u64>) -> Vec<u64> {
    range.collect()
}

/// Asserts an error of this kind whose text has each of `parts`, and returns it.
#[track_caller]
pub fn assert_fails<T: Debug>(
    outcome: anabranch::Result<T>,
    kind: ErrorKind,
    parts: &[&str],
) -> Error {
    let error = outcome.unwrap_err();
    let text = error.to_string();
    assert!(error.kind() == kind && parts.iter().all(|part| text.contains(part)), "{error:?}");
    error
}

/// The group's dead letters that are still to be redriven.
pub async fn dead_letters<T: Send + 'static>(stream: &Stream<T>, group: &str) -> Vec<DeadLetter> {
    stream.read_dead_letters(group).await.unwrap().try_collect().await.unwrap()
}

/// The numbers in [`dead_letters`], sorted.
pub async fn dead_numbers(stream: &Stream<u64>, group: &str) -> Vec<u64> {
    let number = |letter: &DeadLetter| str::from_utf8(letter.event()).unwrap().parse().unwrap();
    let mut numbers: Vec<_> = dead_letters(stream, group).await.iter().map(number).collect();
    numbers.sort_unstable();
    numbers
}

/// A stage that rejects these numbers, and passes on the others.
pub fn rejecting(bad: &'static [u64]) -> impl Fn(Event<u64>) -> Result<u64, Failure> {
    |event| if bad.contains(&event) { Err(Failure::reject("bad number")) } else { Ok(*event) }
}

/// Waits until one of the member's partitions is parked, and gives the cause.
pub async fn parked(member: &Handle) -> Error {
    eventually("a parked partition", async || matches!(member.health(), Health::Parked(_))).await;
    let Health::Parked(cause) = member.health() else { panic!("it went on by itself") };
    cause
}
