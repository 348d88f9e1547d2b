//! Which events run, and when: limits on rate and age, pausing, health, and offsets kept elsewhere.

use std::future::ready;

use anabranch::{Concurrency, ErrorKind, Health, Pattern, Retry, Start};
use anabranch_testkit::*;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{SECOND, both, filled};

#[tokio::test(start_paused = true)]
async fn the_rate_limit_covers_all_partitions_and_retries() {
    for concurrency in both() {
        let ((stream, _), seen, began) = (filled(4, 100).await, Seen::default(), Instant::now());
        let pipeline = stream
            .group("g")
            .concurrency(concurrency)
            .rate_limit(20, SECOND)
            .retry(Retry::fixed(SECOND / 100));
        let twice = pipeline
            .try_map(|event| if event.attempt() == 1 { Err("again".into()) } else { Ok(*event) });
        twice.for_each(seen.handler()).run_to_end().await.unwrap();
        seen.assert_once_in_key_order(100);
        assert!((9950..10_500).contains(&began.elapsed().as_millis()), "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn old_events_expire_also_while_they_are_retried() {
    for concurrency in both() {
        let ((stream, process), seen) = (filled(1, 5).await, Seen::default());
        sleep(100 * SECOND).await;
        publish(&stream, 5..7).await;
        let pipeline = stream.group("g").concurrency(concurrency).expire_after(60 * SECOND);
        let failing =
            pipeline.try_map(|event| if *event == 6 { Err("down".into()) } else { Ok(*event) });
        failing.for_each(seen.handler()).run_to_end().await.unwrap();
        assert_eq!((seen.values(), committed(&stream, "g").await), (vec![5], Some(6)));
        let count =
            |outcome| process.metric("anabranch_processed_events_total", &[outcome]).unwrap();
        assert_eq!(["expired", "filtered", "\"ok\""].map(count), [6.0, 0.0, 1.0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pattern_filters_before_decoding() {
    for concurrency in both() {
        let (rig, seen) = (Rig::in_memory(), Seen::default());
        let producer =
            rig.builder().bytes().partitions(1).create().await.unwrap().producer().await.unwrap();
        for (key, body) in [("number.one", "1"), ("text", "{"), ("number", "2")] {
            producer.send(key, body).await.unwrap();
        }
        producer.close().await.unwrap();
        let pipeline = rig
            .open()
            .await
            .group("g")
            .concurrency(concurrency)
            .matching(Pattern::topic("number.#"));
        pipeline.for_each(seen.handler()).run_to_end().await.unwrap();
        assert_eq!(seen.sorted(), [1, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_member_commits_starts_nothing_and_can_stop() {
    for concurrency in [Concurrency::per_partition(), Concurrency::per_key(1)] {
        let ((stream, _), seen) = (filled(1, 100).await, Seen::default());
        let slow = stream.group("g").concurrency(concurrency).then(async |event| {
            sleep(SECOND).await;
            Ok(*event)
        });
        let member = slow.for_each(seen.handler()).spawn();
        sleep(2 * SECOND + SECOND / 2).await;
        member.pause();
        sleep(100 * SECOND).await;
        assert_eq!((seen.values(), committed(&stream, "g").await), (numbers(0..3), Some(2)));
        assert!(matches!(member.health(), Health::Paused));

        member.resume();
        seen.wait_for(5).await;
        member.pause();
        sleep(10 * SECOND).await;
        member.shutdown().await.unwrap();
        assert_eq!(committed(&stream, "g").await, seen.values().last().copied());
    }
}

#[tokio::test(start_paused = true)]
async fn health_tells_idle_from_busy_stuck_and_parked() {
    let ((stream, _), gate) = (filled(1, 1).await, CancellationToken::new());
    let member = stream
        .group("g")
        .try_map(rejecting(&[2]))
        .for_each(Seen::default().blocking_at(1, &gate))
        .spawn();
    let health_after = async |seconds: u32| {
        sleep(seconds * SECOND).await;
        member.health()
    };
    assert!(matches!(health_after(100).await, Health::Idle));
    publish(&stream, 1..2).await;
    assert!(matches!(health_after(25).await, Health::Up));
    assert!(matches!(health_after(10).await, Health::Stuck(cause) if cause.offset() == Some(1)));
    gate.cancel();
    assert!(matches!(health_after(5).await, Health::Idle));
    publish(&stream, 2..3).await;
    assert!(matches!(health_after(1).await, Health::Parked(cause) if cause.offset() == Some(2)));
}

#[tokio::test(start_paused = true)]
async fn the_user_s_offset_wins_over_the_commit_either_way() {
    let (stream, _) = filled(1, 10).await;
    let resume_at = async |offset| {
        let (seen, pipeline) = (Seen::default(), stream.group("g"));
        let asking = pipeline.resume_from(move |_| ready(Ok(Start::Offset(offset))));
        asking.for_each(seen.handler()).run_to_end().await.unwrap();
        seen.values()
    };
    assert_eq!(resume_at(7).await, [7, 8, 9]);
    assert_eq!(resume_at(5).await, numbers(5..10));
    assert_eq!(committed(&stream, "g").await, Some(9));
}

#[tokio::test(start_paused = true)]
async fn options_that_could_never_work_are_refused() {
    let (stream, _) = filled(1, 1).await;
    for (pipeline, option) in [
        (stream.group("g").concurrency(Concurrency::per_key(0)), "concurrency"),
        (stream.group("g").rate_limit(0, SECOND), "rate_limit"),
        (stream.group("g").buffer_bytes(0), "buffer_bytes"),
        (stream.group("g").attempt_time_limit(std::time::Duration::ZERO), "attempt_time_limit"),
    ] {
        assert_fails(
            pipeline.for_each(Seen::default().handler()).run_to_end().await,
            ErrorKind::InvalidInput,
            &[option],
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_pattern_does_not_hide_an_event_that_key_by_cannot_decode() {
    let rig = Rig::in_memory();
    let raw = rig.builder().bytes().partitions(1).create().await.unwrap();
    raw.producer().await.unwrap().send("k", "{").await.unwrap().confirmed().await.unwrap();
    let pipeline =
        rig.open().await.group("g").key_by(|event| event.to_string()).matching(Pattern::key("1"));
    assert_fails(
        pipeline.for_each(Seen::default().handler()).run_to_end().await,
        ErrorKind::Decode,
        &["the codec"],
    );
}

#[tokio::test(start_paused = true)]
async fn no_handler_can_store_an_offset_beyond_a_dead_letter_that_is_not_stored() {
    let ((stream, process), seen) = (filled(1, 3).await, Seen::default());
    process.faults.fail(Call::Append);
    let pipeline = stream.group("g").dead_letters().resume_from(|_| ready(Ok(Start::First)));
    let _member = pipeline.try_map(rejecting(&[1])).for_each(seen.handler()).spawn();
    sleep(10 * SECOND).await;
    assert_eq!(seen.values(), [0]);
    process.faults.heal(Call::Append);
    seen.wait_for(2).await;
}
