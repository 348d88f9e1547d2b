//! The producer's buffer, time limit, and reports of failures.

use std::time::Duration;

use anabranch::{ErrorKind, Start};
use anabranch_testkit::{Call, assert_fails, eventually, numbers, stored};
use tokio::time::{Instant, timeout};

use crate::filled;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_full_buffer_makes_sends_wait_and_a_cancelled_send_queues_nothing() {
    let (stream, process) = filled(1, 0).await;
    let producer = stream.producer().buffer_bytes(1000).await.unwrap();
    process.faults.stall(Call::Append);
    let mut next = 1000;
    while timeout(SECOND, producer.send("k", &next)).await.is_ok() {
        next += 1;
    }
    // Each takes 13 bytes, and the last may pass the limit.
    assert_eq!(next, 1077);

    process.faults.heal(Call::Append);
    producer.close().await.unwrap();
    assert_eq!(stored(&stream).await.values(), numbers(1000..1077));
}

#[tokio::test(start_paused = true)]
async fn every_send_ends_within_the_time_limit_as_unknown_or_not_stored() {
    let (stream, process) = filled(1, 0).await;
    let producer = stream.producer().delivery_time_limit(5 * SECOND).await.unwrap();
    process.faults.stall(Call::Append);
    let (began, under_way) = (Instant::now(), producer.send("k", &0).await.unwrap());
    process.faults.struck(Call::Append).await;
    let waiting = producer.send("k", &1).await.unwrap();

    assert!(
        assert_fails(under_way.confirmed().await, ErrorKind::TimedOut, &["5s"]).may_be_stored()
    );
    assert!(!assert_fails(waiting.confirmed().await, ErrorKind::TimedOut, &["5s"]).may_be_stored());
    assert_eq!(began.elapsed().as_secs(), 5);

    process.faults.heal(Call::Append);
    producer.send("k", &2).await.unwrap();
    let summary = "1 event was not stored, and 1 may not be";
    assert_fails(producer.close().await, ErrorKind::TimedOut, &[summary]);
    assert_eq!(stored(&stream).await.values(), [0, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_reaches_all_who_flush_then_and_none_who_come_later() {
    let (stream, process) = filled(1, 0).await;
    let producer = stream.producer().await.unwrap();
    let (bystander, template) = (producer.clone(), producer.clone());
    process.faults.fail(Call::Append);
    for value in 0..3 {
        producer.send("k", &value).await.unwrap();
    }
    let (one, other) = tokio::join!(producer.flush(), producer.flush());
    for outcome in [one, other, bystander.flush().await] {
        assert_fails(outcome, ErrorKind::DiskFull, &["3 events were not stored"]);
    }

    process.faults.heal(Call::Append);
    for later in [&producer, &template.clone()] {
        later.send("k", &3).await.unwrap();
        later.flush().await.unwrap();
    }
    assert_fails(producer.close().await, ErrorKind::DiskFull, &["3 events were not stored"]);
    assert_eq!((producer.totals().confirmed(), producer.totals().failed()), (2, 3));
    assert_fails(template.send("k", &4).await, ErrorKind::Closed, &["closed"]);
}

#[tokio::test(start_paused = true)]
async fn what_waits_during_an_append_becomes_the_next_batch() {
    let (stream, process) = filled(1, 0).await;
    let producer = stream.producer().await.unwrap();
    process.faults.stall(Call::Append);
    producer.send("k", &0).await.unwrap();
    process.faults.struck(Call::Append).await;
    for value in 1..1000 {
        producer.send("k", &value).await.unwrap();
    }
    process.faults.heal(Call::Append);
    producer.close().await.unwrap();
    assert_eq!(process.metric("anabranch_confirm_seconds_count", &[]), Some(2.0));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_producer_still_stores_what_it_has() {
    let (stream, _) = filled(2, 0).await;
    stream.producer().await.unwrap().send("k", &7).await.unwrap();
    eventually("the event", async || stored(&stream).await.values() == [7]).await;
}

#[tokio::test(start_paused = true)]
async fn a_sequence_that_finds_no_partition_fails_the_later_ones() {
    let (stream, _) = filled(2, 0).await;
    let unnamed = stream.producer().await.unwrap();
    assert_fails(unnamed.event(&0).sequence(0).send().await, ErrorKind::InvalidInput, &["a name"]);

    let producer = stream.producer().name("loader").await.unwrap();
    producer.event(&10).sequence(10).partition(2).send().await.unwrap_err();
    let later = producer.event(&11).sequence(11).partition(1).send().await;
    assert_fails(later, ErrorKind::InvalidInput, &["an earlier send", "no partition 2"]);
}

#[tokio::test(start_paused = true)]
async fn initial_sequences_are_those_of_the_name_at_the_start() {
    let (stream, _) = filled(3, 0).await;
    let first = stream.producer().name("loader").await.unwrap();
    for (sequence, partition) in [(0, 2), (4, 0), (9, 0)] {
        first.event(&1).sequence(sequence).partition(partition).send().await.unwrap();
    }
    first.close().await.unwrap();
    assert_eq!(first.initial_sequences(), [None; 3]);

    let second = stream.producer().name("loader").await.unwrap();
    assert_eq!(second.initial_sequences(), [Some(9), None, Some(0)]);
    for other in [stream.producer().name("other"), stream.producer()] {
        assert_eq!(other.await.unwrap().initial_sequences(), [None; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn is_duplicate_foretells_what_a_send_does() {
    let (stream, _) = filled(4, 0).await;
    let first = stream.producer().name("loader").await.unwrap();
    first.event(&1).sequence(20).partition(1).send().await.unwrap();
    first.close().await.unwrap();

    let second = stream.producer().name("loader").await.unwrap();
    for sequence in 0..40_u64 {
        let (key, before) = (sequence.to_string(), second.totals().duplicates());
        let event = match (sequence % 3, second.event(&1).sequence(sequence)) {
            (0, event) => event.key(&key),
            (1, event) => event.partition(1),
            (_, event) => event,
        };
        let is_duplicate = event.is_duplicate().await.unwrap();
        event.send().await.unwrap();
        assert_eq!(second.totals().duplicates() - before, u64::from(is_duplicate), "{sequence}");
    }
    assert!((7..21).contains(&second.totals().duplicates()));
    assert!(!second.event(&1).partition(1).is_duplicate().await.unwrap());
    let nowhere = second.event(&1).sequence(40).partition(4).is_duplicate().await;
    assert_fails(nowhere, ErrorKind::InvalidInput, &["no partition 4"]);
    second.event(&1).sequence(40).send().await.unwrap();
}

#[test]
fn a_receipt_ends_when_the_runtime_goes_down() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (_producer, receipt) = runtime().block_on(async {
        let (stream, process) = filled(1, 0).await;
        process.faults.stall(Call::Append);
        let producer = stream.producer().await.unwrap();
        let receipt = producer.send("k", &0).await.unwrap();
        (producer, receipt)
    });
    assert_fails(
        runtime().block_on(receipt.confirmed()),
        ErrorKind::Closed,
        &["runtime has stopped"],
    );
}

#[tokio::test]
async fn handles_and_their_futures_can_move_between_threads() {
    let (stream, _) = filled(1, 0).await;
    let task = tokio::spawn(async move {
        let producer = stream.producer().await?;
        producer.event(&1).header("a", "b").send().await?.confirmed().await?;
        stream.group("g").for_each(async |_| Ok(())).run_to_end().await?;
        stream.reader(Start::First).await?.next().await.unwrap()
    });
    assert_eq!(task.await.unwrap().unwrap().headers().get("a"), Some("b"));
}
