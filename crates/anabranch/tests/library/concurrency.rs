//! Many events of a partition at once.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch::{Concurrency, ErrorKind, Event, Retry};
use anabranch_testkit::*;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{SECOND, filled, keyed};

async fn after_a_second(event: Event<u64>) -> Result<u64, anabranch::Failure> {
    sleep(SECOND).await;
    Ok(*event)
}

#[tokio::test(start_paused = true)]
async fn keys_run_side_by_side_up_to_the_limit_and_each_in_order() {
    // There are 97 keys, so 194 events are two for each.
    for (concurrency, seconds) in [
        (Concurrency::per_key(1000), 2),
        (Concurrency::per_key(50), 4),
        (Concurrency::unordered(1000), 1),
    ] {
        let ((stream, _), seen, began) = (filled(1, 194).await, Seen::default(), Instant::now());
        let pipeline = stream.group("g").concurrency(concurrency).then(after_a_second);
        pipeline.for_each(seen.handler()).run_to_end().await.unwrap();
        assert_eq!((began.elapsed().as_secs(), seen.sorted()), (seconds, numbers(0..194)));
        if concurrency != Concurrency::unordered(1000) {
            seen.assert_once_in_key_order(194);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn events_with_no_key_are_one_key_unless_key_by_gives_them_theirs() {
    let stream = Rig::in_memory().create(1).await;
    let producer = stream.producer().await.unwrap();
    for value in 0..6 {
        producer.event(&value).send().await.unwrap();
    }
    producer.close().await.unwrap();
    let (seen, began) = (Seen::default(), Instant::now());
    let group = |name| stream.group(name).concurrency(Concurrency::per_key(9));
    group("a").then(after_a_second).for_each(seen.handler()).run_to_end().await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 6);

    let by_remainder =
        group("b").dead_letters().key_by(|event| [(**event % 3) as u8]).try_map(rejecting(&[5]));
    by_remainder.then(after_a_second).for_each(seen.handler()).run_to_end().await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 6 + 2);
    assert!(
        seen.deliveries()[6..].iter().all(|event| event.key == Some(vec![event.value as u8 % 3]))
    );
    assert_eq!(dead_letters(&stream, "b").await[0].event().key(), None);
}

#[tokio::test(start_paused = true)]
async fn the_commit_follows_the_oldest_unfinished_event() {
    let (rig, seen, never) = (Rig::in_memory(), Seen::default(), CancellationToken::new());
    let stream = keyed(&rig, "abcdefghij").await;
    let member = stream
        .group("g")
        .concurrency(Concurrency::per_key(10))
        .for_each(seen.blocking_at(5, &never))
        .spawn();
    sleep(5 * SECOND).await;
    assert_eq!((seen.sorted(), committed(&stream, "g").await), (numbers(0..10), Some(4)));
    assert_fails(member.shutdown().await, ErrorKind::TimedOut, &["from offset 5"]);
    assert_eq!(run_to_end(&stream, "g").await.values(), numbers(5..10));
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_finishes_all_up_to_the_highest_event_that_has_started() {
    let (rig, seen, gate) = (Rig::in_memory(), Seen::default(), CancellationToken::new());
    let stream = keyed(&rig, "aabaa").await;
    let member = stream
        .group("g")
        .concurrency(Concurrency::per_key(10))
        .for_each(seen.blocking_at(0, &gate))
        .spawn();
    seen.wait_for(2).await;
    let opening = async {
        sleep(SECOND).await;
        gate.cancel();
    };
    tokio::join!(member.shutdown(), opening).0.unwrap();
    assert_eq!(seen.values(), [0, 2, 1]);
    assert_eq!(run_to_end(&stream, "g").await.values(), [3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_blocked_key_lets_others_ahead_by_the_buffer_and_no_further() {
    const EVENT_BYTES: u64 = 100_000;
    let stream = Rig::in_memory().builder().bytes().partitions(2).create().await.unwrap();
    let producer = stream.producer().await.unwrap();
    for number in 0..800_u32 {
        let (body, key) = (vec![0; EVENT_BYTES as usize], number.to_be_bytes());
        producer.event(&body).key(&key).partition(number % 2).send().await.unwrap();
    }
    producer.close().await.unwrap();

    let (counts, gate) = (Arc::<[AtomicU64; 2]>::default(), CancellationToken::new());
    let (counting, blocking) = (Arc::clone(&counts), gate.clone());
    let pipeline = stream.group("g").concurrency(Concurrency::per_key(4)).buffer_bytes(16 << 20);
    let member = pipeline.for_each(move |event| {
        counting[event.partition() as usize].fetch_add(1, Ordering::Relaxed);
        let (gate, is_blocked) = (blocking.clone(), (event.partition(), event.offset()) == (0, 0));
        async move {
            if is_blocked {
                gate.cancelled().await;
            }
            Ok(())
        }
    });
    let _member = member.spawn();
    let counts = || counts.each_ref().map(|count| count.load(Ordering::Relaxed));
    sleep(60 * SECOND).await;
    let [behind_blocked, other] = counts();
    assert!((15 << 20..18 << 20).contains(&(behind_blocked * EVENT_BYTES)), "{behind_blocked}");
    assert_eq!(other, 400);
    gate.cancel();
    eventually("the rest", async || counts() == [400, 400]).await;
}

#[tokio::test(start_paused = true)]
async fn an_event_that_waits_for_a_retry_holds_its_key_and_frees_its_place() {
    let (rig, seen) = (Rig::in_memory(), Seen::default());
    let pipeline = keyed(&rig, "aabc").await.group("g").concurrency(Concurrency::per_key(1));
    let flaky = pipeline.try_map(|event| {
        if (*event, event.attempt()) == (0, 1) { Err("busy".into()) } else { Ok(*event) }
    });
    flaky.for_each(seen.handler()).run_to_end().await.unwrap();
    assert_eq!(seen.values(), [2, 3, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn retries_never_outnumber_the_failing_events() {
    let (stream, process) = filled(1, 200).await;
    let attempts = Arc::<[AtomicU64; 200]>::new(std::array::from_fn(|_| AtomicU64::new(0)));
    let pipeline =
        stream.group("g").concurrency(Concurrency::unordered(16)).retry(Retry::fixed(SECOND));
    let began = Instant::now();
    let consumer = pipeline.for_each(move |event| {
        // A second pending retry of one event would make its attempts repeat, or come early.
        let attempt = attempts[*event as usize].fetch_add(1, Ordering::Relaxed) + 1;
        assert!(attempt == u64::from(event.attempt()) && began.elapsed().as_secs() + 1 >= attempt);
        ready(if attempt <= 1000 { Err("down".into()) } else { Ok(()) })
    });
    consumer.run_to_end().await.unwrap();
    assert_eq!(process.metric("anabranch_retries_total", &[]), Some(200_000.0));
}

#[tokio::test(start_paused = true)]
async fn a_limit_finishes_exactly_that_many() {
    let (rig, seen) = (Rig::in_memory(), Seen::default());
    let pipeline = keyed(&rig, &"aaab".repeat(20))
        .await
        .group("g")
        .concurrency(Concurrency::per_key(4))
        .limit(60);
    pipeline.then(after_a_second).for_each(seen.handler()).spawn().wait().await.unwrap();
    assert_eq!(seen.sorted(), numbers(0..60));
}
