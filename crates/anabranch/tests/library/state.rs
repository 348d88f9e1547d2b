//! The keyed stateful stage, and its checkpoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anabranch::testing::Harness;
use anabranch::{ErrorKind, Event, Failure, Pipeline, Retry, Stages, Start, Stateful};
use anabranch_core::{StorageSettings, StreamOptions};
use anabranch_testkit::*;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{SECOND, at, both, filled, keyed};

/// Puts out the sum of each key's numbers so far.
fn summed<S: Stages<Item = u64>>(pipeline: Pipeline<S>) -> Stateful<S, u64, u64> {
    pipeline.stateful(|sum: &mut Option<u64>, event| [*sum.insert(sum.unwrap_or(0) + *event)])
}

#[tokio::test(start_paused = true)]
async fn a_handler_may_remove_its_state_and_return_any_number_of_outputs() {
    let (stream, seen) = (keyed(&Rig::in_memory(), "abaabaa").await, Seen::default());
    for _ in 0..7 {
        let pairs = stream.group("g").limit(1).stateful(|first: &mut Option<u64>, event| {
            let pair = first.take().map(|first| [first, *event]);
            *first = pair.is_none().then_some(*event);
            pair.into_iter().flatten()
        });
        pairs.filter(|output| **output != 1).for_each(seen.handler()).run_to_end().await.unwrap();
    }
    let outputs =
        seen.deliveries().into_iter().map(|one| (one.key.unwrap()[0], one.offset, one.value));
    let wanted = [(b'a', 2, 0), (b'a', 2, 2), (b'b', 4, 4), (b'a', 5, 3), (b'a', 5, 5)];
    assert_eq!(outputs.collect::<Vec<_>>(), wanted);
}

#[tokio::test(start_paused = true)]
async fn state_expires_by_event_time() {
    let (rig, seen) = (Rig::in_memory(), Seen::default());
    let (_, process) = (keyed(&rig, "abacaabd").await, rig.process());
    let timed = process.open().await.group("g").event_time(|event| at(**event as i64));
    let counted =
        timed.stateful(|count: &mut Option<u64>, _| [*count.insert(count.unwrap_or(0) + 1)]);
    let member = counted.expire_state_after(3 * SECOND).for_each(seen.handler()).spawn();
    sleep(5 * SECOND).await;
    assert_eq!(seen.values(), [1, 1, 2, 1, 3, 4, 1, 1]);
    assert_eq!(process.metric("anabranch_state_keys", &[]), Some(3.0));
    member.shutdown().await.unwrap();
    assert_eq!(process.metric("anabranch_state_keys", &[]), Some(0.0));
}

#[tokio::test(start_paused = true)]
async fn a_retry_before_the_stage_changes_the_state_once() {
    for concurrency in both() {
        let (stream, seen) = (keyed(&Rig::in_memory(), "aaa").await, Seen::default());
        let pipeline = stream.group("g").concurrency(concurrency).dead_letters();
        let flaky = pipeline.flat_map(|event| [*event, 10]).try_map(|event| match event.offset() {
            _ if *event != 10 => Ok(*event),
            0 if event.attempt() < 3 => Err("busy".into()),
            1 => Err(Failure::reject("bad")),
            _ => Ok(*event),
        });
        summed(flaky.par_map(|event| *event)).for_each(seen.handler()).run_to_end().await.unwrap();
        assert_eq!(
            (seen.values(), dead_numbers(&stream, "g").await),
            (vec![0, 10, 12, 22], vec![1])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_with_no_key_is_rejected() {
    let (stream, _) = filled(1, 0).await;
    let producer = stream.producer().await.unwrap();
    producer.event(&7).send().await.unwrap().confirmed().await.unwrap();
    let run = summed(stream.group("a")).for_each(async |_| Ok(())).run_to_end();
    assert_fails(run.await, ErrorKind::Handler, &["offset 0", "no key", "key_by"]);
    let seen = Seen::default();
    summed(stream.group("b").key_by(|_| "k")).for_each(seen.handler()).run_to_end().await.unwrap();
    assert_eq!(seen.values(), [7]);
}

fn panicking_at_2<S: Stages<Item = u64>>(pipeline: Pipeline<S>) -> Stateful<S, u64, u64> {
    pipeline.stateful(|sum: &mut Option<u64>, event| {
        let sum = *sum.insert(sum.unwrap_or(0) + *event);
        assert!(*event != 2 || event.is_redriven(), "two");
        [sum]
    })
}

#[tokio::test(start_paused = true)]
async fn a_panic_leaves_no_trace_in_the_state_and_a_skip_gets_past_it() {
    for concurrency in both() {
        let rig = Rig::in_memory();
        let (stream, dest) = (keyed(&rig, "aaaa").await, rig.sibling().create(1).await);
        let pipeline = stream.group("g").concurrency(concurrency);
        let member = panicking_at_2(pipeline).publish(&dest).exactly_once().spawn();
        assert_fails(Err::<(), _>(parked(&member).await), ErrorKind::Handler, &["offset 2", "two"]);
        eventually("the commit", async || committed(&stream, "g").await == Some(1)).await;
        stream.skip("g", 0, 2).await.unwrap();
        caught_up(&stream, "g").await;
        assert_eq!(stored(&dest).await.values(), [0, 1, 4]);
        assert_fails(stream.redrive("g").await, ErrorKind::InvalidInput, &["cannot redrive"]);

        member.shutdown().await.unwrap();
        stream.group("g").dead_letters().publish(&dest).run_to_end().await.unwrap();
        assert_eq!(stream.redrive("g").await.unwrap(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_of_panics_parks_the_partition() {
    let stream = keyed(&Rig::in_memory(), "aaaaa").await;
    let pipeline = stream.group("g").dead_letters_in_a_row(2);
    let broken = pipeline.stateful(|_: &mut Option<()>, _| -> [(); 0] { panic!("bad release") });
    let run = broken.for_each(async |_| Ok(())).run_to_end();
    assert_fails(run.await, ErrorKind::Handler, &["2 dead letters in a row", "offset 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_redrive_changes_the_state_once_though_its_commit_is_lost() {
    let (rig, seen) = (Rig::in_memory(), Seen::default());
    let (stream, doomed) = (keyed(&rig, "aaaa").await, rig.process());
    let adder = |stream: &anabranch::Stream<u64>| {
        panicking_at_2(stream.group("g").dead_letters()).for_each(seen.handler())
    };
    adder(&stream).run_to_end().await.unwrap();
    assert_eq!((seen.values().pop(), stream.redrive("g").await.unwrap()), (Some(4), 1));
    let (faults, record) = (Arc::clone(&doomed.faults), seen.handler());
    let stalling = panicking_at_2(doomed.open().await.group("g")).for_each(move |sum| {
        faults.stall(Call::Commit);
        record(sum)
    });
    let _member = stalling.spawn();
    doomed.faults.struck(Call::Commit).await;
    doomed.faults.kill();
    assert_eq!(seen.values().pop(), Some(6));

    stream.producer().await.unwrap().send("a", &10).await.unwrap().confirmed().await.unwrap();
    adder(&stream).run_to_end().await.unwrap();
    assert_eq!((seen.values().pop(), dead_numbers(&stream, "g").await), (Some(16), vec![]));
}

#[tokio::test(start_paused = true)]
async fn an_event_whose_successors_have_outputs_cannot_become_a_dead_letter() {
    let rig = Rig::in_memory();
    let (stream, dest) = (keyed(&rig, "aaa").await, rig.sibling().create(1).await);
    let bad = Arc::new(AtomicU64::new(9));
    let adder = || {
        let (pipeline, bad) = (stream.group("g").dead_letters(), Arc::clone(&bad));
        let checked = pipeline.commit_interval(Duration::MAX).try_map(move |event| {
            if *event == bad.load(Ordering::Relaxed) {
                Err(Failure::reject("bad"))
            } else {
                Ok(*event)
            }
        });
        summed(checked).publish(&dest).exactly_once()
    };
    let mut harness = Harness::start(adder).await.unwrap();
    eventually("outputs", async || stored(&dest).await.values() == [0, 1, 3]).await;
    harness.crash().await;
    bad.store(1, Ordering::Relaxed);
    assert_fails(adder().run_to_end().await, ErrorKind::Handler, &["cannot become a dead letter"]);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_waits_for_its_outputs_and_a_commit_for_its_checkpoint() {
    let (rig, far) = (Rig::in_memory(), Rig::in_memory().process());
    let (stream, near) = (keyed(&rig, "a").await, rig.process());
    let dest = far.builder().durability(anabranch::Durability::Buffered).create().await.unwrap();
    let member = summed(near.open().await.group("g")).publish(&dest).spawn();
    member.ready().await.unwrap();
    caught_up(&stream, "g").await;
    for (last, (process, call)) in
        (0..).zip([(&far, Call::Append), (&far, Call::Sync), (&near, Call::Append)])
    {
        process.faults.fail(call);
        publish(&stream, last..last + 1).await;
        process.faults.struck(call).await;
        sleep(10 * SECOND).await;
        assert_eq!(committed(&stream, "g").await, Some(last));
        assert_eq!(near.metric("anabranch_state_keys", &[]), Some(last as f64 + 1.0));
        process.faults.heal(call);
        caught_up(&stream, "g").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_after_the_stage_gets_its_output_again_until_it_rejects_it() {
    let (stream, calls) =
        (keyed(&Rig::in_memory(), "aaaa").await, Arc::new(Mutex::new(Vec::new())));
    let noting = Arc::clone(&calls);
    let consumer = summed(stream.group("g").dead_letters()).for_each(move |sum| {
        noting.lock().push(*sum);
        std::future::ready(match *sum {
            1 if sum.attempt() < 12 => Err("busy".into()),
            6 => Err(Failure::reject("too much")),
            _ => Ok(()),
        })
    });
    assert_fails(consumer.run_to_end().await, ErrorKind::Handler, &["set aside", "too much"]);
    assert_eq!(*calls.lock(), [&[0][..], &[1; 12], &[3, 6]].concat());
    assert!(committed(&stream, "g").await < Some(3) && dead_letters(&stream, "g").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_slow_handler_after_the_stage_holds_up_neither_commits_nor_a_stop() {
    for concurrency in both() {
        let ((stream, _), seen) = (filled(1, 2000).await, Seen::default());
        let record = seen.handler();
        let slow = summed(stream.group("g").concurrency(concurrency)).for_each(move |sum| {
            let recorded = record(sum);
            async move { sleep(SECOND / 5).then(|()| recorded).await }
        });
        let member = slow.spawn();
        sleep(10 * SECOND).await;
        assert!(committed(&stream, "g").await > Some(30));
        member.shutdown().await.unwrap();
        assert_eq!(committed(&stream, "g").await, Some(seen.values().len() as u64 - 1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_owner_replaces_a_snapshot_that_retention_has_removed() {
    let (rig, seen) = (Rig::in_memory(), Seen::default());
    let stream = keyed(&rig, "a").await;
    let storage = StorageSettings { max_age: Some(60 * SECOND), ..StorageSettings::default() };
    let options = StreamOptions { partitions: 1, partitioner: None, storage };
    rig.process().backend.create(&format!("{}~state-0~g", rig.name()), &options).await.unwrap();
    let producer = stream.producer().await.unwrap();
    let member = summed(stream.group("g")).for_each(seen.handler()).spawn();
    for (pause, key, value) in [(5, "a", 5), (200, "b", 1)] {
        sleep(pause * SECOND).await;
        producer.send(key, &value).await.unwrap();
    }
    seen.wait_for(3).await;
    member.shutdown().await.unwrap();
    producer.send("a", &10).await.unwrap().confirmed().await.unwrap();
    summed(stream.group("g")).for_each(seen.handler()).run_to_end().await.unwrap();
    assert_eq!(seen.values(), [0, 5, 1, 15]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_after_the_stage_repeats_only_what_has_failed() {
    let (stream, calls) =
        (keyed(&Rig::in_memory(), "aaaaa").await, Arc::new(Mutex::new(Vec::new())));
    let (noting, pipeline) = (Arc::clone(&calls), stream.group("g").retry(Retry::fixed(SECOND)));
    let consumer = summed(pipeline).for_each_batch(3, 60 * SECOND, move |sums: Vec<Event<u64>>| {
        noting.lock().push(sums.iter().map(|sum| **sum).collect::<Vec<_>>());
        std::future::ready(match (*sums[0], sums[0].attempt()) {
            (0, 1) => Err("down".into()),
            (0, _) => Failure::partial([(1, "busy")]),
            _ => Ok(()),
        })
    });
    let member = consumer.spawn();
    member.ready().await.unwrap();
    caught_up(&stream, "g").await;
    assert_eq!(*calls.lock(), [&[0, 1, 3][..], &[0, 1, 3], &[1], &[6, 10]]);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_holds_what_has_changed_and_a_restore_reads_about_the_state() {
    let (rig, ballast) = (Rig::in_memory(), "x".repeat(4000));
    let (stream, process) = (rig.create(1).await, rig.process());
    let filler = async |process: &Process| {
        let ballast = ballast.clone();
        let filling =
            process.open().await.group("g").stateful(move |state: &mut Option<String>, _| {
                *state = Some(ballast.clone());
                [(); 0]
            });
        filling.for_each(async |_| Ok(())).spawn()
    };
    let member = filler(&process).await;
    member.ready().await.unwrap();
    let (metric, mut snapshots) = (|name| process.metric(name, &[]).unwrap(), 0);
    for round in 0..300 {
        publish(&stream, round * 10..(round + 1) * 10).await;
        caught_up(&stream, "g").await;
        snapshots += u32::from(metric("anabranch_checkpoint_bytes") > 41_000.0);
    }
    let state_bytes = metric("anabranch_state_bytes");
    assert!(
        (388_000.0..393_000.0).contains(&state_bytes) && (10..25).contains(&snapshots),
        "{snapshots}"
    );
    assert_eq!(metric("anabranch_checkpoint_seconds_count"), 301.0);
    member.shutdown().await.unwrap();

    let next = rig.process();
    let _member = filler(&next).await;
    eventually("the restore", async || next.metric("anabranch_restore_seconds", &[]).is_some())
        .await;
    let written = metric("anabranch_published_bytes_total");
    assert!(
        written > 30.0 * state_bytes && (next.faults.fetched_bytes() as f64) < 3.0 * state_bytes
    );
}

#[tokio::test(start_paused = true)]
async fn one_key_s_state_may_be_larger_than_an_event() {
    let (stream, seen) = (keyed(&Rig::in_memory(), "aa").await, Seen::default());
    for _ in 0..2 {
        let growing = stream.group("g").limit(1).stateful(|text: &mut Option<String>, _| {
            text.get_or_insert_default().push_str(&"x".repeat(3 << 20));
            text.as_ref().map(|text| text.len() as u64 >> 20)
        });
        growing.for_each(seen.handler()).run_to_end().await.unwrap();
    }
    assert_eq!(seen.values(), [3, 6]);
}

#[tokio::test(start_paused = true)]
async fn the_harness_finds_state_that_does_not_repeat() {
    let rig = Rig::in_memory();
    let (stream, dest) = (keyed(&rig, "abab").await, rig.sibling().create(1).await);
    let steady = || panicking_at_2(stream.group("a").dead_letters()).publish(&dest).exactly_once();
    Harness::start(steady).await.unwrap().check_replay().await.unwrap();

    let runs = AtomicU64::new(0);
    let drifting = || {
        let run = runs.fetch_add(1, Ordering::Relaxed);
        let pipeline = stream.group("b").map(move |event| if *event == 1 { run } else { 0 });
        summed(pipeline).filter(|sum| sum.offset() == 3).publish(&dest).exactly_once()
    };
    let replay = Harness::start(drifting).await.unwrap().check_replay().await;
    assert_fails(replay, ErrorKind::Mismatch, &["offset 3", "another key or body"]);
}

#[tokio::test(start_paused = true)]
async fn state_cannot_be_resumed_from_elsewhere() {
    let pipeline = filled(1, 0).await.0.group("g").resume_from(async |_| Ok(Start::First));
    let run = summed(pipeline).for_each(async |_| Ok(())).run_to_end();
    assert_fails(run.await, ErrorKind::InvalidInput, &["resume_from"]);
}

#[tokio::test(start_paused = true)]
async fn state_that_has_moved_to_a_place_past_the_end_is_missing() {
    let rig = Rig::in_memory();
    let stream = keyed(&rig, "a").await;
    let run = || summed(stream.group("g")).for_each(async |_| Ok(())).run_to_end();
    run().await.unwrap();
    rig.create_state_stream("g", 1, 1 << 20).await;
    let [claim, serial, offset] = [1000_u64, 0, 5000].map(u64::to_le_bytes);
    let moving = [&[1, 3][..], &claim, &serial, &[1], &offset].concat();
    let producer = rig.state_stream("g", 0).await.unwrap().producer().await.unwrap();
    producer.event(&moving).send().await.unwrap().confirmed().await.unwrap();
    publish(&stream, 1..2).await;
    assert_fails(bounded(run()).await, ErrorKind::Damaged, &["~state-1~g"]);
}
