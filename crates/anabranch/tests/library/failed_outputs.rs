//! An output of state that fails for good, and the way past it. An event's value is its time in seconds.

use std::future::ready;

use anabranch::{
    Bytes, Consumer, ErrorKind, Event, Failure, Pipeline, Retry, Source, Stateful, Stream, Window,
};
use anabranch_testkit::*;
use tokio::time::sleep;

use crate::{SECOND, at, both, events_of, keyed};

/// Each window has as many events as its key's letter has in a run of three.
fn counts(events: Pipeline<Source<u64>>) -> Stateful<Source<u64>, u64, u64> {
    let windows =
        events.event_time(|second| at(**second as i64)).window(Window::tumbling(3 * SECOND));
    windows.fold(0, |count, _| *count += 1).map(|window| window.value)
}

/// Skips what `consumer` parks at, and returns the error that it had.
async fn park_and_skip(source: &Stream<u64>, consumer: impl Into<Consumer>) -> String {
    let member = consumer.into().spawn();
    let cause = parked(&member).await;
    source.skip("g", 0, cause.offset().unwrap()).await.unwrap();
    member.caught_up().await.unwrap();
    member.shutdown().await.unwrap();
    cause.to_string()
}

#[tokio::test(start_paused = true)]
async fn an_oversized_window_is_named_and_can_be_skipped_alone() {
    for concurrency in both() {
        let rig = Rig::in_memory();
        let source = keyed(&rig, "abbcccd").await;
        let dest = rig.process().client.stream("dest").partitions(1).create().await.unwrap();
        let relay = || {
            let sized = counts(source.group("g").concurrency(concurrency)).map(|count| {
                Bytes::from(vec![0; if *count == 2 { 2 << 20 } else { *count as usize }])
            });
            sized.publish(&dest).exactly_once()
        };
        let refused = relay().run_to_end().await.unwrap_err().to_string();
        assert_eq!(park_and_skip(&source, relay()).await, refused);
        let window =
            "the window from 1970-01-01T00:00:00Z to 1970-01-01T00:00:03Z of the key \"b\"";
        assert!(refused.contains(window) && refused.contains("--offset 3`"), "{refused}");

        // The event at that offset is still in its own window.
        let sizes = Vec::from_iter(events_of(&dest).await.iter().map(|output| output.len()));
        assert_eq!(sizes, [1, 3]);
        let [letter] = &dead_letters(&source, "g").await[..] else { panic!() };
        assert!(letter.error().contains(window) && letter.event().key() == Some(b"b"));
    }
}

#[tokio::test(start_paused = true)]
async fn every_sort_of_failure_after_the_state_can_be_skipped() {
    for sort in ["for_each", "for_each_batch", "map"] {
        let (source, seen) = (keyed(&Rig::in_memory(), "abbcccd").await, Seen::default());
        let (counted, record) = (counts(source.group("g")), seen.clone());
        let take = move |count: &Event<u64>| match **count {
            2 => Err(Failure::reject("no pairs")),
            _ => Ok(()).inspect(|()| record.record(count)),
        };
        let consumer = match sort {
            "for_each" => counted.for_each(move |count| ready(take(&count))),
            "map" => counted.map(move |count| take(&count).unwrap()).for_each(async |_| Ok(())),
            _ => counted.for_each_batch(10, SECOND, move |batch| {
                let failed = (0..).zip(&batch).filter_map(|(at, one)| Some((at, take(one).err()?)));
                ready(Failure::partial(failed))
            }),
        };
        let cause = park_and_skip(&source, consumer).await;
        assert!(cause.contains("the key \"b\"") && cause.contains("no pairs"), "{cause}");
        assert_eq!((seen.values(), dead_letters(&source, "g").await.len()), (vec![1, 3], 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_redrive_does_not_apply_the_event_of_a_skipped_output_again() {
    let (source, seen) = (keyed(&Rig::in_memory(), "aaa").await, Seen::default());
    let counter = || {
        let count = |count: &mut Option<u64>, _| [*count.insert(count.unwrap_or(0) + 1)];
        let (record, check) = (seen.clone(), rejecting(&[2]));
        source
            .group("g")
            .stateful(count)
            .for_each(move |count| ready(check(count.clone()).map(|_| record.record(&count))))
    };
    park_and_skip(&source, counter()).await;
    assert_eq!(dead_letters(&source, "g").await[0].event().len(), 0);
    assert_eq!(source.redrive("g").await.unwrap(), 1);
    source.producer().await.unwrap().send("a", &3).await.unwrap().confirmed().await.unwrap();
    counter().run_to_end().await.unwrap();
    assert_eq!(seen.values(), [1, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn an_output_that_is_retried_for_ever_can_be_skipped() {
    let (source, seen) = (keyed(&Rig::in_memory(), "abbcccd").await, Seen::default());
    let record = seen.handler();
    let failing = counts(source.group("g")).for_each(move |count| match *count {
        2 => ready(Err("try again".into())),
        _ => record(count),
    });
    let member = failing.spawn();
    sleep(600 * SECOND).await;
    source.skip("g", 0, 3).await.unwrap();
    bounded(member.caught_up()).await.unwrap();
    assert_eq!((seen.values(), dead_letters(&source, "g").await.len()), (vec![1, 3], 1));
}

#[tokio::test(start_paused = true)]
async fn an_order_does_not_cover_the_windows_of_a_later_idle_advance() {
    let source = keyed(&Rig::in_memory(), "a").await;
    let hopping = Window::hopping(120 * SECOND, 60 * SECOND);
    let windows = source.group("g").window(hopping).close_when_idle(SECOND).fold((), |(), _| ());
    let member = windows.for_each(async |_| Err(Failure::reject("no"))).spawn();
    for skipped in 0..2 {
        sleep(200 * SECOND).await;
        assert_eq!(parked(&member).await.offset(), Some(0));
        assert_eq!(dead_letters(&source, "g").await.len(), skipped);
        source.skip("g", 0, 0).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn each_skipped_output_of_one_event_has_its_own_dead_letter() {
    let source = keyed(&Rig::in_memory(), "a").await;
    let thrice = source.group("g").stateful(|_: &mut Option<()>, _| [0; 3]);
    park_and_skip(&source, thrice.for_each(async |_| Err(Failure::reject("no")))).await;
    assert_eq!(dead_letters(&source, "g").await.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_redrive_gives_up_no_output_by_itself() {
    for is_rejected in [false, true] {
        let (source, seen) = (keyed(&Rig::in_memory(), "aa").await, Seen::default());
        let passing = |bad| {
            let events = source.group("g").dead_letters().retry(Retry::fixed(60 * SECOND));
            events.try_map(rejecting(bad)).stateful(|_: &mut Option<()>, value| [*value])
        };
        passing(&[1]).for_each(seen.handler()).run_to_end().await.unwrap();
        source.redrive("g").await.unwrap();
        let failure = move || if is_rejected { Failure::reject("down") } else { "down".into() };
        let stopped =
            passing(&[]).for_each(move |_| ready(Err(failure()))).run_until(sleep(SECOND));
        assert_fails(stopped.await, ErrorKind::Handler, &["down"]);

        passing(&[]).for_each(seen.handler()).run_to_end().await.unwrap();
        assert_eq!(seen.values(), [0, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_can_be_skipped_at_an_offset_where_an_output_has_failed() {
    let (source, seen) = (keyed(&Rig::in_memory(), "aa").await, Seen::default());
    let pass = |_: &mut Option<()>, value: Event<u64>| [*value];
    let rejected = source.group("g").stateful(pass).for_each(async |_| Err(Failure::reject("no")));
    assert_fails(rejected.run_to_end().await, ErrorKind::Handler, &["--offset 0"]);

    let failing =
        source.group("g").try_map(|value| Some(*value).filter(|&n| n > 0).ok_or("down".into()));
    let member = failing.stateful(pass).for_each(seen.handler()).spawn();
    sleep(SECOND).await;
    source.skip("g", 0, 0).await.unwrap();
    bounded(member.caught_up()).await.unwrap();
    assert_eq!((seen.values(), dead_numbers(&source, "g").await), (vec![1], vec![0]));
}
