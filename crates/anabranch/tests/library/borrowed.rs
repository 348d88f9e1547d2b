//! `for_each_ref` and `filter_ref`.

use std::sync::{Arc, Mutex};

use anabranch::{EventRef, Failure, Retry};
use anabranch_testkit::{Rig, Seen, committed, dead_letters, dead_numbers, numbers, parked};

use crate::{SECOND, both, events_of, filled};

fn number_in(event: EventRef<'_>) -> u64 {
    serde_json::from_slice(event.body()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_borrowed_event_says_all_that_an_owned_one_does() {
    for concurrency in both() {
        let (stream, seen) = (Rig::in_memory().create(2).await, Arc::new(Mutex::new(Vec::new())));
        let producer = stream.producer().await.unwrap();
        for number in 0..50 {
            let event = producer.event(&number).header("n", &number.to_string());
            event.key(&[number as u8]).send().await.unwrap();
        }
        producer.close().await.unwrap();

        let noting = Arc::clone(&seen);
        let consumer = stream.group("g").concurrency(concurrency).for_each_ref(move |event| {
            let place = (event.partition(), event.offset(), event.timestamp());
            let parts = [event.key(), event.headers().get("n").map(str::as_bytes)]
                .map(|part| part.map(Vec::from));
            noting.lock().unwrap().push((place, parts, number_in(event)));
            Ok(())
        });
        consumer.run_to_end().await.unwrap();
        let wanted = Vec::from_iter(events_of(&stream).await.into_iter().map(|event| {
            let place = (event.partition(), event.offset(), event.timestamp());
            (
                place,
                [event.key(), event.headers().get("n").map(str::as_bytes)]
                    .map(|part| part.map(Vec::from)),
                *event,
            )
        }));
        let mut seen = seen.lock().unwrap().clone();
        seen.sort();
        assert_eq!((seen.len(), seen), (50, wanted));
    }
}

#[tokio::test(start_paused = true)]
async fn a_borrowing_handler_is_retried_set_aside_and_redriven_as_any_other() {
    for concurrency in both() {
        let ((stream, process), done) = (filled(1, 5).await, Arc::new(Mutex::new(Vec::new())));
        let run = || {
            let done = Arc::clone(&done);
            let group = stream.group("g").concurrency(concurrency).dead_letters();
            let group = group.retry(Retry::fixed(SECOND)).filter_ref(|event| number_in(event) != 4);
            group.for_each_ref(move |event| match (number_in(event), event.is_redriven()) {
                (1, _) if event.attempt() < 3 => Err("not yet".into()),
                (2, false) => Err(Failure::reject("bad number")),
                (3, false) => panic!("worse number"),
                (number, _) => {
                    done.lock().unwrap().push((number, event.offset(), event.attempt()));
                    Ok(())
                }
            })
        };
        run().run_to_end().await.unwrap();
        assert_eq!(
            (dead_numbers(&stream, "g").await, committed(&stream, "g").await),
            (vec![2, 3], Some(4))
        );
        let counts = ["\"ok\"", "filtered", "dead_letter"]
            .map(|outcome| process.metric("anabranch_processed_events_total", &[outcome]));
        assert_eq!(counts, [Some(2.0), Some(1.0), Some(2.0)]);

        stream.redrive("g").await.unwrap();
        run().run_to_end().await.unwrap();
        let mut done = done.lock().unwrap().clone();
        done.sort_unstable();
        assert_eq!(done, [(0, 0, 1), (1, 1, 3), (2, 2, 1), (3, 3, 1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn events_that_filters_drop_are_not_decoded() {
    for concurrency in both() {
        let ((stream, process), seen) = (filled(1, 10).await, Seen::default());
        let raw =
            process.client.stream(stream.name()).open().await.unwrap().producer().await.unwrap();
        raw.send("key", "no number").await.unwrap().confirmed().await.unwrap();
        let group = stream.group("g").concurrency(concurrency).dead_letters();
        let group = group.filter_ref(|event| event.body()[0].is_ascii_digit());
        let low = group.filter_ref(|event| number_in(event) < 4);
        low.for_each(seen.handler()).run_to_end().await.unwrap();
        assert_eq!((seen.sorted(), committed(&stream, "g").await), (numbers(0..4), Some(10)));
        assert!(dead_letters(&stream, "g").await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_panics_parks_the_partition_at_its_event() {
    let ((stream, _), seen) = (filled(1, 5).await, Seen::default());
    let group = stream.group("g").filter_ref(|event| number_in(event) != 2 || panic!("two"));
    let member = group.for_each(seen.handler()).spawn();
    let error = parked(&member).await;
    assert!(["filter_ref", "two"].iter().all(|word| error.to_string().contains(word)), "{error}");
    assert_eq!((error.offset(), seen.values()), (Some(2), vec![0, 1]));
}

#[tokio::test(start_paused = true)]
async fn an_event_that_key_by_cannot_decode_is_neither_filtered_out_nor_handled() {
    let (stream, process) = filled(1, 0).await;
    let raw = process.client.stream(stream.name()).open().await.unwrap().producer().await.unwrap();
    raw.send("key", "no number").await.unwrap().confirmed().await.unwrap();
    let group = |name| stream.group(name).dead_letters().key_by(|number| number.to_string());
    let filtering = group("filtering").filter_ref(|_| false).for_each(Seen::default().handler());
    for (name, consumer) in
        [("filtering", filtering), ("handling", group("handling").for_each_ref(|_| Ok(())))]
    {
        consumer.run_to_end().await.unwrap();
        assert_eq!(dead_letters(&stream, name).await.len(), 1, "{name}");
    }
}
