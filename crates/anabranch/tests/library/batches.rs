//! `for_each_batch`.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use anabranch::{Consumer, ErrorKind, Retry, Stream};
use anabranch_testkit::{Rig, assert_fails, committed, numbers, publish};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{SECOND, filled};

const MINUTE: Duration = Duration::from_secs(60);
type Batches = Arc<Mutex<Vec<Vec<u64>>>>;

fn in_batches(stream: &Stream<u64>, max_events: usize) -> (Consumer, Batches) {
    let batches = Batches::default();
    let record = Arc::clone(&batches);
    let consumer =
        stream.group("g").retry(Retry::none()).for_each_batch(max_events, MINUTE, move |events| {
            record.lock().push(events.iter().map(|event| **event).collect());
            ready(if events.iter().any(|event| **event == 666) {
                Err("cursed".into())
            } else {
                Ok(())
            })
        });
    (consumer, batches)
}

#[tokio::test(start_paused = true)]
async fn a_batch_goes_when_it_is_full_or_its_first_event_has_waited() {
    let (stream, _) = filled(1, 25).await;
    let (consumer, batches) = in_batches(&stream, 10);
    let _member = consumer.spawn();
    sleep(MINUTE - SECOND).await;
    publish(&stream, 25..27).await;
    assert_eq!(*batches.lock(), [numbers(0..10), numbers(10..20)]);
    assert_eq!(committed(&stream, "g").await, Some(19), "held events are not committed");

    sleep(3 * SECOND).await;
    assert_eq!(batches.lock()[2..], [numbers(20..27)]);
    assert_eq!(committed(&stream, "g").await, Some(26));
}

#[tokio::test(start_paused = true)]
async fn a_stop_hands_over_the_batch_that_is_waiting() {
    let (stream, _) = filled(1, 3).await;
    let (consumer, batches) = in_batches(&stream, 10);
    consumer.run_until(sleep(SECOND)).await.unwrap();
    assert_eq!(*batches.lock(), [numbers(0..3)]);
    assert_eq!(committed(&stream, "g").await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_failed_batch_is_committed_up_to_the_event_at_fault() {
    let (stream, _) = filled(1, 1000).await;
    let outcome = in_batches(&stream, 100).0.run_to_end().await;
    assert_fails(outcome, ErrorKind::Handler, &["offset 666", "cursed"]);
    assert_eq!(committed(&stream, "g").await, Some(665));
    assert_fails(
        in_batches(&stream, 0).0.run_to_end().await,
        ErrorKind::InvalidInput,
        &["max_events"],
    );
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_bounded_in_bytes_too() {
    let stream = Rig::in_memory().builder().bytes().partitions(1).create().await.unwrap();
    let producer = stream.producer().await.unwrap();
    for _ in 0..20 {
        producer.send("k", &vec![0; 1_000_000]).await.unwrap();
    }
    producer.close().await.unwrap();

    let sizes = Arc::<Mutex<Vec<usize>>>::default();
    let record = Arc::clone(&sizes);
    let consumer = stream.group("g").for_each_batch(usize::MAX, Duration::MAX, move |events| {
        record.lock().push(events.len());
        ready(Ok(()))
    });
    consumer.run_to_end().await.unwrap();
    assert_eq!(*sizes.lock(), [9, 9, 2]);
}
