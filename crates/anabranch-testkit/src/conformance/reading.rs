//! Readers with no group.

use std::time::{Duration, SystemTime};

use anabranch::{Start, Stream};
use futures_util::FutureExt;

use crate::{Rig, Seen, drain, eventually, key_of, numbers, publish, stored};

pub async fn a_reader_starts_inside_a_batch(rig: &Rig) {
    let stream = rig.create(1).await;
    publish(&stream, 0..100).await;
    let all = stored(&stream).await.deliveries();
    let from = async |offset| drain(stream.reader(Start::Offset(offset)).until_end()).await;
    assert_eq!(from(all[45].offset).await.deliveries(), all[45..]);
    assert_eq!(from(all[44].offset + 1).await.deliveries(), all[45..]);
    assert_eq!(from(u64::MAX).await.deliveries(), []);
}

pub async fn last_and_next_start_at_the_end(rig: &Rig) {
    let stream = rig.create(1).await;
    assert_eq!(drain(stream.reader(Start::Last).until_end()).await.values(), [0; 0]);
    publish(&stream, 0..100).await;
    let mut last = stream.reader(Start::Last).await.unwrap();
    let mut next = stream.reader(Start::Next).await.unwrap();
    publish(&stream, 100..101).await;
    assert_eq!(*last.next().await.unwrap().unwrap(), 99);
    assert_eq!(*next.next().await.unwrap().unwrap(), 100);
}

/// Stores 0, 1 and 2 at three different times, and returns the time of 1.
pub(super) async fn publish_at_three_times(rig: &Rig, stream: &Stream<u64>) -> SystemTime {
    let (process, mut reader) = (rig.process(), stream.reader(Start::First).await.unwrap());
    let mut times = Vec::new();
    for value in 0..3 {
        publish(stream, value..value + 1).await;
        let time = reader.next().await.unwrap().unwrap().timestamp();
        eventually("the clock to move", async || process.now() > time).await;
        times.push(time);
    }
    times[1]
}

pub async fn a_time_splits_the_stream_exactly(rig: &Rig) {
    let stream = rig.create(1).await;
    let second = publish_at_three_times(rig, &stream).await;
    let from = async |time| drain(stream.reader(Start::Time(time)).until_end()).await.values();
    assert_eq!(from(second).await, [1, 2]);
    assert_eq!(from(SystemTime::UNIX_EPOCH).await, [0, 1, 2]);
    assert_eq!(from(second + Duration::from_secs(3600)).await, [0; 0]);
    assert_eq!(drain(stream.reader(Start::First).until(second)).await.values(), [0]);
}

pub async fn a_time_still_to_come_splits_the_stream_exactly(rig: &Rig) {
    let (stream, process) = (rig.create(2).await, rig.process());
    let (split, mut sent) = (process.now() + Duration::from_millis(100), 0);
    let producer = process.open().await.producer().await.unwrap();
    let sending = eventually("the time to pass", async || {
        producer.send(key_of(sent), &sent).await.unwrap();
        sent += 1;
        process.now() > split + Duration::from_millis(20)
    });
    let ((), before) = tokio::join!(sending, drain(stream.reader(Start::First).until(split)));
    producer.close().await.unwrap();

    let mut all = [before, drain(stream.reader(Start::Time(split)).until_end()).await]
        .map(|half| half.values())
        .concat();
    all.sort_unstable();
    assert_eq!(all, numbers(0..sent));
}

pub async fn a_reader_follows_another_process(rig: &Rig) {
    let mut reader = rig.create(3).await.reader(Start::First).await.unwrap();
    let producer = rig.open().await.producer().await.unwrap();
    for value in 0..20 {
        assert!(reader.next().now_or_never().is_none());
        producer.send(key_of(value), &value).await.unwrap();
        assert_eq!(*reader.next().await.unwrap().unwrap(), value);
    }
}

pub async fn a_cancelled_read_loses_nothing(rig: &Rig) {
    let (stream, seen) = (rig.create(2).await, Seen::default());
    let mut reader = stream.reader(Start::First).await.unwrap();
    let reading = eventually("all events", async || {
        while let Some(event) = reader.next().now_or_never() {
            seen.record(&event.unwrap().unwrap());
        }
        seen.values().len() >= 20_000
    });
    tokio::join!(publish(&stream, 0..20_000), reading);
    seen.assert_once_in_key_order(20_000);
}
