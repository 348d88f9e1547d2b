//! An event is an output or a dead letter, never both, and pipelines that cannot promise so.

use std::future::ready;

use anabranch::{Concurrency, ErrorKind, Failure, Relay, Retry, Start};
use anabranch_testkit::*;
use tokio::time::sleep;

use crate::{SECOND, both, filled};

async fn copier(
    process: &Process,
    concurrency: Concurrency,
    fate_of_1: fn(u32) -> Result<u64, Failure>,
) -> Relay {
    let dest = process.client.stream("dest").partitions(2).json().create().await.unwrap();
    let pipeline = process
        .open()
        .await
        .group("g")
        .concurrency(concurrency)
        .dead_letters()
        .commit_interval(1000 * SECOND);
    let judging = pipeline
        .retry(Retry::default().attempts(2))
        .try_map(move |event| if *event == 1 { fate_of_1(event.attempt()) } else { Ok(*event) });
    judging.publish(&dest).exactly_once()
}

/// The outputs and the dead letters, when a first run has died before its commit.
async fn replay(
    concurrency: Concurrency,
    fates: [fn(u32) -> Result<u64, Failure>; 2],
) -> (anabranch::Result<()>, Vec<u64>, Vec<u64>) {
    let rig = Rig::in_memory();
    let (stream, doomed, heir) = (rig.create(1).await, rig.process(), rig.process());
    publish(&stream, 0..3).await;
    let _first = copier(&doomed, concurrency, fates[0]).await.spawn();
    sleep(5 * SECOND).await;
    doomed.faults.kill();
    let outcome = copier(&heir, concurrency, fates[1]).await.run_to_end().await;
    let dest = heir.client.stream("dest").json().open().await.unwrap();
    (outcome, stored(&dest).await.sorted(), dead_numbers(&stream, "g").await)
}

#[tokio::test(start_paused = true)]
async fn an_event_that_has_an_output_is_retried_or_parked_but_never_set_aside() {
    for concurrency in both() {
        let (outcome, outputs, dead) =
            replay(concurrency, [|_| Ok(1), |_| Err(Failure::reject("no"))]).await;
        assert_fails(outcome, ErrorKind::Handler, &["cannot become a dead letter", "offset 1"]);
        assert_eq!((outputs, dead), (vec![0, 1, 2], vec![]));

        let (outcome, outputs, dead) = replay(
            concurrency,
            [|_| Ok(1), |attempt| if attempt < 9 { Err("busy".into()) } else { Ok(1) }],
        )
        .await;
        assert_eq!((outcome.is_ok(), outputs, dead), (true, vec![0, 1, 2], vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_gets_no_output_on_replay() {
    for concurrency in both() {
        let (outcome, outputs, dead) =
            replay(concurrency, [|_| Err(Failure::reject("no")), |_| Ok(1)]).await;
        assert_eq!((outcome.is_ok(), outputs, dead), (true, vec![0, 2], vec![1]));
    }
}

#[tokio::test(start_paused = true)]
async fn one_output_too_many_fails_its_event() {
    let (stream, process) = filled(1, 2).await;
    let dest = process.client.stream("dest").partitions(1).json::<u64>().create().await.unwrap();
    let outcome = stream
        .group("g")
        .flat_map(|event| 0..65_536 + *event)
        .publish(&dest)
        .exactly_once()
        .run_to_end()
        .await;
    assert_fails(outcome, ErrorKind::Handler, &["offset 1", "65,536 outputs"]);
    assert_eq!(dest.describe().await.unwrap().partitions()[0].events(), 65_536);
}

#[tokio::test(start_paused = true)]
async fn options_that_break_the_promise_are_refused() {
    let (stream, _) = filled(1, 1).await;
    for (pipeline, option) in [
        (stream.group("g").expire_after(SECOND), "expire_after"),
        (stream.group("g").resume_from(|_| ready(Ok(Start::First))), "resume_from"),
    ] {
        assert_fails(
            pipeline.publish(&stream).exactly_once().run_to_end().await,
            ErrorKind::InvalidInput,
            &["exactly_once", option],
        );
    }
}
