//! A pipeline of several steps: its failures, its backpressure, and what a changed one does.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anabranch::{
    Bytes, Concurrency, ErrorKind, Event, Failure, GroupPartition, Health, PartitionInfo, Retry,
    Start, Window,
};
use anabranch_testkit::*;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::trips::{Streams, Trip};
use crate::{SECOND, at, both, filled};

#[tokio::test(start_paused = true)]
async fn retries_dead_letters_and_concurrency_hold_in_every_step() {
    for concurrency in both() {
        let ((stream, _), seen) = (filled(3, 200).await, Seen::default());
        let flaky = |bad| {
            move |event: Event<u64>| match *event {
                number if number == bad => Err(Failure::reject("bad number")),
                number if number % 10 == 0 && event.attempt() == 1 => Err("busy".into()),
                number => Ok(number),
            }
        };
        let first =
            stream.group("g").concurrency(concurrency).retry(Retry::fixed(SECOND)).dead_letters();
        let second =
            first.try_map(flaky(1)).repartition("second", |number| (**number % 5).to_string());
        let third = second.try_map(flaky(2)).repartition("third", |number| {
            assert_ne!(**number, 3, "it has no key");
            key_of(**number)
        });
        third.try_map(flaky(4)).for_each(seen.handler()).run_to_end().await.unwrap();

        assert_eq!(seen.sorted(), [vec![0], numbers(5..200)].concat());
        let letters = dead_letters(&stream, "g").await;
        let mut found = Vec::from_iter(
            letters.iter().map(|letter| (*letter.decode(&stream).unwrap(), letter.step())),
        );
        found.sort_unstable();
        assert_eq!(
            found,
            [(1, None), (2, Some("second")), (3, Some("second")), (4, Some("third"))]
        );
        let source =
            stored(&stream).await.deliveries().into_iter().find(|event| event.value == 4).unwrap();
        let named = format!("from offset {} of partition {}", source.offset, source.partition);
        assert!(letters[3].error().starts_with(&named), "{}", letters[3].error());
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_with_no_usable_time_is_a_dead_letter_of_the_first_step_and_moves_no_clock() {
    let streams = Streams::of(&Rig::in_memory().process(), 1).await;
    streams.send([(0, 1, 0), (0, 100_000_000_000, 0), (0, 2, 0)]).await;
    let timed = streams.trips.group("g").dead_letters().event_time(|trip| at(trip.second));
    streams.count_in(timed.repartition("all", |_| [0])).close_at_end().run_to_end().await.unwrap();
    assert_eq!(streams.sorted_rows().await, [[0, 0, 2]]);
    let letters = dead_letters(&streams.trips, "g").await;
    assert_eq!(
        Vec::from_iter(letters.iter().map(|letter| (letter.step(), letter.event().offset()))),
        [(None, 1)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_value_that_no_stage_has_changed_is_passed_on_as_it_was_stored() {
    let process = Rig::in_memory().process();
    let (streams, raw) =
        (Streams::of(&process, 1).await, process.client.stream("trips").open().await.unwrap());
    let body = r#"{ "to": 1, "second": 2, "id": 3, "unknown": true }"#;
    raw.producer().await.unwrap().send("key", body).await.unwrap().confirmed().await.unwrap();
    let again = streams.by_destination().filter(|_| true).repartition("again", |_| "");
    again.dead_letters().for_each(async |_| Err(Failure::reject("no"))).run_to_end().await.unwrap();
    assert_eq!(**dead_letters(&streams.trips, "g").await[0].event(), body);
}

#[tokio::test(start_paused = true)]
async fn a_slow_step_holds_the_one_before_back_and_loses_nothing_to_the_size_limit() {
    const EVENTS: u64 = 400;
    let process = Rig::in_memory().process();
    let big = process.client.stream("big").partitions(2).create().await.unwrap();
    let producer = big.producer().await.unwrap();
    for number in 0..EVENTS {
        producer.send(number.to_string(), &number.to_le_bytes()).await.unwrap();
    }
    producer.close().await.unwrap();
    let (gate, handled) = (CancellationToken::new(), Arc::new(AtomicU64::new(0)));
    let build = || {
        let (gate, handled) = (gate.clone(), Arc::clone(&handled));
        let blown_up =
            big.group("g").drain_time_limit(SECOND).map(|_| Bytes::from(vec![0; 300 << 10]));
        blown_up.repartition("all", |_| "").for_each(move |_| {
            let (gate, handled) = (gate.clone(), Arc::clone(&handled));
            async move {
                gate.cancelled().await;
                handled.fetch_add(1, Ordering::Relaxed);
                Ok(())
            }
        })
    };
    // The second member has to find out how much the first has left in the step's stream.
    for _ in 0..2 {
        let member = build().spawn();
        sleep(10 * SECOND).await;
        let between = big.describe_group("g").await.unwrap()[2..]
            .iter()
            .map(GroupPartition::lag)
            .sum::<u64>();
        assert!((100..=48 * 1024 / 300).contains(&between), "{between} events of 300 KiB");
        assert_fails(member.shutdown().await, ErrorKind::TimedOut, &["drain time limit"]);
    }
    gate.cancel();
    build().run_to_end().await.unwrap();
    assert_eq!(handled.load(Ordering::Relaxed), EVENTS);
    let between =
        process.client.stream("big~step-all~g").open().await.unwrap().describe().await.unwrap();
    assert!(between.partitions().iter().filter_map(PartitionInfo::bytes).sum::<u64>() <= 64 << 20);
}

#[tokio::test(start_paused = true)]
async fn checkpoints_and_a_stop_get_through_while_a_slow_step_holds_all_partitions_back() {
    let process = Rig::in_memory().process();
    let streams = Streams::of(&process, 8).await;
    let member = {
        let timed = streams.trips.group("g").event_time(|trip| at(trip.second));
        let blown_up = timed.map(|_| Bytes::from(vec![0; 100 << 10])).repartition("hot", |_| "");
        let slow = blown_up.then(async |_| {
            sleep(SECOND / 20).await;
            Ok(())
        });
        slow.window(Window::tumbling(SECOND))
            .fold((), |(), _| {})
            .for_each(async |_| Ok(()))
            .spawn()
    };
    process.faults.delay_at_random(7);
    for round in 0..60 {
        streams.send((0..16).map(|index| (index % 8, round, 0))).await;
    }
    let handled = async || {
        let partitions = streams.trips.describe_group("g").await.unwrap();
        partitions[..8].iter().filter_map(GroupPartition::committed).sum::<u64>()
    };
    while handled().await < 700 {
        assert!(member.health().is_up(), "{}", member.health());
        sleep(SECOND).await;
    }
    member.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_parked_step_fails_the_run_even_while_it_holds_the_step_before_back() {
    let (stream, _) = filled(1, 400).await;
    let blown_up =
        stream.group("g").map(|_| Bytes::from(vec![0; 300 << 10])).repartition("all", |_| "");
    let outcome =
        bounded(blown_up.for_each(async |_| Err(Failure::reject("no"))).run_to_end()).await;
    assert_eq!(
        assert_fails(outcome, ErrorKind::Handler, &["from offset 0 of partition 0"]).step(),
        Some("all")
    );
}

#[tokio::test(start_paused = true)]
async fn a_parked_source_partition_keeps_windows_open_even_with_close_at_end() {
    let streams = Streams::of(&Rig::in_memory().process(), 2).await;
    streams.send([(0, 1, 0), (0, 50, 0), (1, 2, 9), (1, 3, 0)]).await;
    let checked = streams
        .trips
        .group("g")
        .try_map(|trip| if trip.to == 9 { Err(Failure::reject("no")) } else { Ok(*trip) });
    let counting =
        streams.count_in(checked.event_time(|trip| at(trip.second)).repartition("all", |_| [0]));
    assert_fails(counting.close_at_end().run_to_end().await, ErrorKind::Handler, &["partition 1"]);
    assert!(streams.sorted_rows().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_pause_and_health_cover_all_steps() {
    let ((stream, _), seen, gate) = (filled(1, 3).await, Seen::default(), CancellationToken::new());
    let member =
        stream.group("g").repartition("all", |_| "").for_each(seen.blocking_at(1, &gate)).spawn();
    sleep(40 * SECOND).await;
    assert!(matches!(member.health(), Health::Stuck(error) if error.step() == Some("all")));
    member.pause();
    gate.cancel();
    sleep(5 * SECOND).await;
    assert_eq!(seen.values(), [0, 1]);
    member.resume();
    member.caught_up().await.unwrap();
    assert_eq!(seen.values(), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_is_added_removed_or_renamed_is_refused_until_a_reset() {
    let ((stream, _), seen) = (filled(2, 10).await, Seen::default());
    let run = async |names: &[&str]| {
        let Some((first, more)) = names.split_first() else {
            return stream.group("g").for_each(seen.handler()).run_to_end().await;
        };
        let begun = stream.group("g").repartition(*first, |_| "");
        more.iter()
            .fold(begun, |steps, name| steps.repartition(*name, |_| ""))
            .for_each(seen.handler())
            .run_to_end()
            .await
    };
    let plans: [&[&str]; 5] = [&[], &["a"], &["b"], &["b", "a"], &[]];
    for (runs, plan) in (1..).zip(plans) {
        run(plan).await.unwrap();
        for other in plans.into_iter().filter(|other| *other != plan) {
            assert_fails(
                run(other).await,
                ErrorKind::Mismatch,
                &["this program has", "anabranch group reset"],
            );
        }
        assert_eq!(seen.values().len(), 10 * runs);
        stream.reset_group("g", Start::First).apply().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn another_key_in_front_of_state_is_refused_before_anything_is_sent() {
    let streams = Streams::of(&Rig::in_memory().process(), 1).await;
    streams.send([(0, 1, 0)]).await;
    streams.counting().run_to_end().await.unwrap();
    streams.send([(0, 2, 0)]).await;
    let rekeyed = streams
        .trips
        .group("g")
        .event_time(|trip| at(trip.second))
        .repartition("by-destination", |trip| [trip.to + 1]);
    assert_fails(
        streams.count_in(rekeyed).run_to_end().await,
        ErrorKind::Mismatch,
        &["now gives the key", "reset"],
    );
    streams.counting().close_at_end().run_to_end().await.unwrap();
    assert_eq!(streams.sorted_rows().await, [[0, 0, 2]]);
}

#[tokio::test(start_paused = true)]
async fn values_between_steps_take_a_new_field_and_park_at_another_type() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Wider {
        id: i64,
        #[serde(default)]
        added: i64,
    }

    let streams = Streams::of(&Rig::in_memory().process(), 1).await;
    streams.send([(0, 7, 0)]).await;
    let old = streams.trips.group("g").map(Event::<Trip>::into_inner).repartition("all", |_| "");
    old.for_each(async |_| Err(Failure::reject("not yet"))).run_to_end().await.unwrap_err();

    let texts = streams
        .trips
        .group("g")
        .dead_letters()
        .map(|trip| trip.id.to_string())
        .repartition("all", |_| "");
    let outcome = texts.for_each(async |_| Ok(())).run_to_end().await;
    assert_fails(outcome, ErrorKind::Decode, &["type has changed", "run the last release"]);
    assert!(dead_letters(&streams.trips, "g").await.is_empty());

    let wider = streams
        .trips
        .group("g")
        .map(|trip| Wider { id: trip.id, added: 1 })
        .repartition("all", |_| "");
    wider
        .map(|wider| vec![wider.id, wider.added])
        .publish(&streams.rows)
        .run_to_end()
        .await
        .unwrap();
    assert_eq!(streams.sorted_rows().await, [[7, 0]]);
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_cannot_keep_its_promises_says_why() {
    let streams = Streams::of(&Rig::in_memory().process(), 1).await;
    let (source, later) = (|| streams.trips.group("g"), || streams.by_destination());
    let sessions =
        later().window(Window::session(SECOND)).fold((), |(), _| {}).for_each(async |_| Ok(()));
    let plans = [
        (later().repartition("by-destination", |_| ""), "two steps are named"),
        (later().repartition("a/b", |_| ""), "invalid step name"),
        (
            later().event_time(|trip| at(trip.second)).repartition("a", |_| ""),
            "before the first repartition",
        ),
        (later().concurrency(Concurrency::per_key(0)), "step \"by-destination\": concurrency"),
        (later().resume_from(async |_| Ok(Start::First)), "resume_from cannot follow"),
        (
            source().expire_after(Duration::MAX).repartition("a", |_| ""),
            "cannot relay each event exactly once",
        ),
        (streams.trips.group("g".repeat(100)).repartition("s".repeat(50), |_| ""), "shorten"),
    ];
    let plans = plans.map(|(plan, cause)| (plan.for_each(async |_| Ok(())), cause));
    let counts = later().window(Window::tumbling(SECOND)).fold(0, |count, _| *count += 1);
    let totals = counts
        .map(|count| count.value)
        .repartition("totals", |_| "")
        .window(Window::tumbling(SECOND));
    let overtaking = totals.close_when_idle(SECOND).fold((), |(), _| {}).for_each(async |_| Ok(()));
    let others = [(sessions, "put in_time_order before"), (overtaking, "would make late")];
    for (plan, cause) in plans.into_iter().chain(others) {
        assert_fails(plan.run_to_end().await, ErrorKind::InvalidInput, &[cause]);
    }
    assert_eq!(streams.trips.groups().await.unwrap(), [] as [&str; 0]);
}
