//! A failure that is not retried parks its partition, and only that.

use std::future::ready;
use std::time::Duration;

use anabranch::{Consumer, ErrorKind, Event, Failure, Retry, Start};
use anabranch_testkit::{
    Call, Rig, Seen, assert_fails, bounded, committed, numbers, publish, run_to_end, stored,
};
use tokio::time::sleep;

use crate::filled;

fn fail_at_5(event: &Event<u64>) -> Result<u64, Failure> {
    if **event == 5 { Err("no fives".into()) } else { Ok(**event) }
}

fn panic_at_5(event: &Event<u64>) -> u64 {
    assert!(**event != 5, "no fives");
    **event
}

#[tokio::test(start_paused = true)]
async fn every_stage_names_the_event_and_commits_those_before_it() {
    let (stream, _) = filled(1, 10).await;
    let (ok, group) =
        (|| Seen::default().handler(), |name| stream.group(name).retry(Retry::none()));
    let lazily = |event: Event<u64>| std::iter::once_with(move || panic_at_5(&event));
    let cases: [(&str, &str, Consumer); 10] = [
        ("a", "map panicked on", group("a").map(|e| panic_at_5(&e)).for_each(ok())),
        ("b", "try_map failed on", group("b").try_map(|e| fail_at_5(&e)).for_each(ok())),
        ("c", "filter panicked on", group("c").filter(|e| panic_at_5(e) < 99).for_each(ok())),
        ("d", "flat_map panicked on", group("d").flat_map(lazily).for_each(ok())),
        (
            "e",
            "the `then` stage failed on",
            group("e").then(|e| ready(fail_at_5(&e))).for_each(ok()),
        ),
        (
            "f",
            "the `then` stage panicked on",
            group("f").then(async |e| Ok(panic_at_5(&e))).for_each(ok()),
        ),
        ("g", "par_map panicked on", group("g").par_map(|e| panic_at_5(&e)).for_each(ok())),
        ("h", "try_par_map failed on", group("h").try_par_map(|e| fail_at_5(&e)).for_each(ok())),
        (
            "i",
            "for_each rejected",
            group("i").for_each(async |e| {
                fail_at_5(&e).map(drop).map_err(|_| Failure::reject("no fives"))
            }),
        ),
        // What the later stages hold is finished first.
        ("j", "try_map failed on", {
            let parallel = group("j").try_map(|e| fail_at_5(&e)).par_map(|e| *e);
            parallel.for_each_batch(100, Duration::MAX, async |_| Ok(()))
        }),
    ];
    for (name, what, consumer) in cases {
        let text = format!("partition 0: {what} the event at offset 5: no fives");
        let error = assert_fails(consumer.run_to_end().await, ErrorKind::Handler, &[&text]);
        assert_eq!((error.partition(), error.offset()), (Some(0), Some(5)));
        assert_eq!(run_to_end(&stream, name).await.values(), numbers(5..10), "{what}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_other_partitions_go_on() {
    let ((stream, process), seen) = (filled(4, 1000).await, Seen::default());
    let member = stream
        .group("g")
        .retry(Retry::none())
        .try_map(|e| fail_at_5(&e))
        .for_each(seen.handler())
        .spawn();
    sleep(Duration::from_secs(10)).await;

    let mut events = stored(&stream).await.deliveries();
    let parked = events.iter().find(|event| event.value == 5).unwrap().partition;
    events.retain(|event| event.partition != parked || event.value < 5);
    assert_eq!(seen.values().len(), events.len());
    let label = format!("partition=\"{parked}\"");
    assert_eq!(process.metric("anabranch_partition_parked", &[]), Some(1.0));
    assert_eq!(process.metric("anabranch_partition_parked", &[&label]), Some(1.0));
    assert_fails(member.shutdown().await, ErrorKind::Handler, &["no fives"]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_s_own_error_can_be_recovered() {
    let (stream, _) = filled(1, 1).await;
    let with_std =
        stream.group("a").retry(Retry::none()).for_each(async |_| Ok(std::fs::create_dir("")?));
    let error = with_std.run_to_end().await.unwrap_err();
    assert!(error.get_ref().unwrap().is::<std::io::Error>());

    let with_anyhow = stream.group("b").retry(Retry::none()).for_each(async |_| {
        Err(anyhow::anyhow!("card declined").context("cannot charge"))?;
        Ok(())
    });
    assert_fails(
        with_anyhow.run_to_end().await,
        ErrorKind::Handler,
        &["cannot charge: card declined"],
    );
}

#[tokio::test(start_paused = true)]
async fn an_event_that_does_not_decode_parks_a_group_and_not_a_reader() {
    let (rig, seen) = (Rig::in_memory(), Seen::default());
    let producer =
        rig.builder().bytes().partitions(1).create().await.unwrap().producer().await.unwrap();
    for body in ["0", "{", "2"] {
        producer.send("k", body).await.unwrap();
    }
    producer.close().await.unwrap();

    let stream = rig.open().await;
    let outcome = stream.group("g").for_each(seen.handler()).run_to_end().await;
    assert_fails(outcome, ErrorKind::Decode, &["offset 1"]);
    assert_eq!((seen.values(), committed(&stream, "g").await), (vec![0], Some(0)));

    let mut reader = stream.reader(Start::Offset(1)).await.unwrap();
    assert_fails(reader.next().await.unwrap(), ErrorKind::Decode, &["offset 1"]);
    assert_eq!(*reader.next().await.unwrap().unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn members_that_each_have_a_parked_partition_do_not_wait_for_each_other() {
    let (stream, _) = filled(2, 100).await;
    let member = || {
        let failing_late = stream.group("g").retry(Retry::none()).for_each(async |event| {
            sleep(Duration::from_secs(1)).await;
            if event.offset() < 10 { Ok(()) } else { Err("bad release".into()) }
        });
        failing_late.run_to_end()
    };
    let outcomes = bounded(async { tokio::join!(member(), member()) }).await;
    for outcome in [outcomes.0, outcomes.1] {
        assert_fails(outcome, ErrorKind::Handler, &["bad release"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_cannot_commit_its_start_is_not_ready() {
    let ((stream, process), seen) = (filled(1, 3).await, Seen::default());
    process.faults.fail(Call::Commit);
    let member = stream.group("g").start(Start::Next).for_each(seen.handler()).spawn();
    assert_fails(member.ready().await, ErrorKind::DiskFull, &["cannot commit the start"]);
    publish(&stream, 3..6).await;
    member.shutdown().await.unwrap_err();
    assert_eq!(seen.values(), [0; 0]);
}
