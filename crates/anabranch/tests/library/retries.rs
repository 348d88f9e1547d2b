//! Trying again, alone and in batches.

use std::future::{pending, ready};
use std::sync::Arc;
use std::time::Duration;

use anabranch::{ErrorKind, Event, Failure, Retry};
use anabranch_testkit::*;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{SECOND, both, filled};

fn fail_until(attempt: u32, bad: &'static [u64]) -> impl Fn(Event<u64>) -> Result<u64, Failure> {
    move |event| {
        if bad.contains(&event) && event.attempt() < attempt {
            Err("busy".into())
        } else {
            Ok(*event)
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_default_outlasts_any_outage_or_with_dead_letters_makes_ten_attempts() {
    for concurrency in both() {
        let ((stream, _), seen, began) = (filled(1, 3).await, Seen::default(), Instant::now());
        let group = |name| stream.group(name).concurrency(concurrency);
        group("a")
            .dead_letters()
            .try_map(fail_until(11, &[1]))
            .for_each(seen.handler())
            .run_to_end()
            .await
            .unwrap();
        assert!((40..62).contains(&began.elapsed().as_secs()));
        let letter = &dead_letters(&stream, "a").await[0];
        assert_eq!(
            (letter.attempts(), letter.error()),
            (10, "try_map failed on the event at offset 1: busy")
        );

        group("b")
            .try_map(fail_until(100, &[1]))
            .for_each(seen.handler())
            .run_to_end()
            .await
            .unwrap();
        assert!(began.elapsed() < 110 * 30 * SECOND);
        assert_eq!(seen.sorted(), [0, 0, 1, 2, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_runs_every_stage_again_and_no_other_event() {
    for concurrency in both() {
        let ((stream, process), first_stage, seen) =
            (filled(1, 500).await, Seen::default(), Seen::default());
        let recording = first_stage.clone();
        let pipeline = stream.group("g").concurrency(concurrency).map(move |event| {
            recording.record(&event);
            *event
        });
        let pipeline = pipeline
            .try_par_map(fail_until(2, &[7]))
            .flat_map(|event| [*event])
            .par_map(|event| *event);
        pipeline
            .try_map(fail_until(3, &[300]))
            .for_each(seen.handler())
            .run_to_end()
            .await
            .unwrap();
        seen.assert_once_in_key_order(500);
        let mut expected = [numbers(0..500), vec![7, 300, 300]].concat();
        expected.sort_unstable();
        assert_eq!(first_stage.sorted(), expected);
        assert_eq!(process.metric("anabranch_retries_total", &[]), Some(3.0));
        assert_eq!(process.metric("anabranch_processed_events_total", &["\"ok\""]), Some(500.0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejection_and_a_panic_are_not_retried_and_a_slow_call_is() {
    for concurrency in both() {
        let (stream, _) = filled(1, 3).await;
        let pipeline = stream
            .group("g")
            .concurrency(concurrency)
            .dead_letters()
            .attempt_time_limit(5 * SECOND);
        let consumer =
            pipeline.retry(Retry::fixed(SECOND).attempts(3)).for_each(async |event| match *event {
                0 => Err(Failure::reject("no")),
                1 => panic!("oh no"),
                _ => pending().await,
            });
        let began = Instant::now();
        consumer.run_to_end().await.unwrap();
        let letters = dead_letters(&stream, "g").await;
        assert_eq!(
            letters.iter().map(anabranch::DeadLetter::attempts).collect::<Vec<_>>(),
            [1, 1, 3]
        );
        assert!(
            letters[1].error().contains("oh no") && letters[2].error().contains("time limit of 5s")
        );
        assert_eq!(began.elapsed().as_secs(), 17);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_waits_for_a_retry_only_if_there_is_time_for_it() {
    for concurrency in both() {
        let (stream, _) = filled(1, 3).await;
        let run = |name, delay| {
            let pipeline = stream
                .group(name)
                .concurrency(concurrency)
                .dead_letters()
                .retry(Retry::fixed(delay));
            pipeline
                .try_map(fail_until(2, &[1]))
                .for_each(Seen::default().handler())
                .run_until(sleep(SECOND))
        };
        run("soon", 5 * SECOND).await.unwrap();
        assert!(committed(&stream, "soon").await >= Some(1));

        let began = Instant::now();
        assert_fails(
            run("late", 60 * SECOND).await,
            ErrorKind::Handler,
            &["no time for another attempt", "busy"],
        );
        assert_eq!((began.elapsed().as_secs(), committed(&stream, "late").await), (1, Some(0)));
        assert_eq!(dead_numbers(&stream, "late").await, [0; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hook_is_retried_too() {
    let ((stream, _), began, seen) = (filled(1, 3).await, Instant::now(), Seen::default());
    let pipeline = stream.group("g").on_gain(move |_| {
        ready(if began.elapsed() < 90 * SECOND { Err("failover".into()) } else { Ok(()) })
    });
    pipeline.for_each(seen.handler()).run_to_end().await.unwrap();
    assert_eq!(seen.values(), [0, 1, 2]);
}

/// The batches that `judge` was given, and the dead letters, for the numbers below 6.
async fn in_batches(
    concurrency: anabranch::Concurrency,
    judge: fn(&[Event<u64>]) -> Result<(), Failure>,
) -> (Vec<Vec<u64>>, Vec<u64>) {
    let ((stream, process), batches) = (filled(1, 6).await, Arc::<Mutex<Vec<Vec<u64>>>>::default());
    let (recording, pipeline) =
        (Arc::clone(&batches), stream.group("g").concurrency(concurrency).dead_letters());
    let consumer = pipeline.retry(Retry::default().attempts(2)).for_each_batch(
        4,
        Duration::MAX,
        move |events| {
            recording.lock().push(events.iter().map(|event| **event).collect());
            ready(judge(&events))
        },
    );
    consumer.run_to_end().await.unwrap();
    let dead = dead_numbers(&stream, "g").await;
    let outcomes = ["\"ok\"", "dead_letter"].map(|outcome| {
        process.metric("anabranch_processed_events_total", &[outcome]).unwrap() as usize
    });
    assert_eq!((outcomes, committed(&stream, "g").await), ([6 - dead.len(), dead.len()], Some(5)));
    (batches.lock().clone(), dead)
}

#[tokio::test(start_paused = true)]
async fn only_the_failed_events_of_a_batch_are_retried() {
    for concurrency in both() {
        let outcome = in_batches(concurrency, |events| {
            Failure::partial(events.iter().enumerate().filter_map(|(index, event)| {
                match (**event, event.attempt()) {
                    (0, _) => Some((index, Failure::reject("never"))),
                    (1, 1) | (3, _) => Some((index, "busy".into())),
                    _ => None,
                }
            }))
        });
        assert_eq!(outcome.await, (vec![vec![0, 1, 2, 3], vec![1, 3], vec![4, 5]], vec![0, 3]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_fails_for_good_costs_only_its_poison_event() {
    for concurrency in both() {
        let (batches, dead) = in_batches(concurrency, |events| {
            if events.iter().any(|event| **event == 2) { Err("constraint".into()) } else { Ok(()) }
        })
        .await;
        assert_eq!(batches, [&[0, 1, 2, 3][..], &[0, 1, 2, 3], &[0], &[1], &[2], &[3], &[4, 5]]);
        assert_eq!(dead, [2]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_index_outside_the_batch_is_a_rejection_and_no_panic() {
    let (_, dead) =
        in_batches(both()[0], |events| Failure::partial([(events.len(), "off by one")])).await;
    assert_eq!(dead, numbers(0..6));
}

#[tokio::test(start_paused = true)]
async fn a_stage_that_fails_in_a_batch_s_retry_lets_no_later_event_ahead() {
    let ((stream, _), seen) = (filled(1, 3).await, Seen::default());
    let flaky = stream.group("g").try_map(|event| {
        if (*event, event.attempt()) == (1, 2) { Err("busy".into()) } else { Ok(*event) }
    });
    let recording = seen.clone();
    let consumer = flaky.for_each_batch(3, Duration::MAX, move |events| {
        let is_first = events[0].attempt() == 1;
        events.iter().filter(|_| !is_first).for_each(|event| recording.record(event));
        ready(if is_first { Err("down".into()) } else { Ok(()) })
    });
    consumer.run_to_end().await.unwrap();
    assert_eq!(seen.values(), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn an_event_whose_outputs_span_two_batches_is_set_aside_once() {
    let (stream, process) = filled(1, 1).await;
    let pipeline = stream.group("g").dead_letters().flat_map(|_| [0, 1]).try_map(rejecting(&[1]));
    pipeline.for_each_batch(1, SECOND, async |_| Err("down".into())).run_to_end().await.unwrap();
    assert_eq!(process.metric("anabranch_processed_events_total", &["dead_letter"]), Some(1.0));
}
