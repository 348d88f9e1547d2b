//! `anabranch::testing`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch::ErrorKind;
use anabranch::testing::Harness;
use anabranch_testkit::*;
use tokio::time::sleep;

use crate::{SECOND, filled};

#[tokio::test(start_paused = true)]
async fn a_crash_commits_nothing_and_calls_no_handler_again() {
    let ((stream, _), seen) = (filled(1, 0).await, Seen::default());
    let slow = || {
        let pipeline = stream.group("g").commit_interval(1000 * SECOND).then(async |event| {
            sleep(SECOND).await;
            Ok(*event)
        });
        pipeline.for_each(seen.handler())
    };
    let mut harness = Harness::start(slow).await.unwrap();
    for value in 0..3 {
        harness.push(&stream, "k", &value).await.unwrap();
    }
    seen.wait_for(2).await;
    harness.crash().await;
    sleep(10 * SECOND).await;
    assert_eq!((seen.values(), harness.commits().await.unwrap()), (vec![0, 1], vec![None]));
    assert_fails(harness.settle().await, ErrorKind::Closed, &["stopped"]);

    harness.restart().await.unwrap();
    harness.settle().await.unwrap();
    assert_eq!(
        (seen.values(), harness.commits().await.unwrap()),
        (vec![0, 1, 0, 1, 2], vec![Some(2)])
    );
}

#[tokio::test(start_paused = true)]
async fn settling_names_an_event_that_never_gets_through() {
    let (stream, _) = filled(1, 3).await;
    let rejecting =
        Harness::start(|| stream.group("a").try_map(rejecting(&[1])).for_each(async |_| Ok(())));
    assert_fails(
        rejecting.await.unwrap().settle().await,
        ErrorKind::Handler,
        &["offset 1", "bad number"],
    );
    let failing =
        Harness::start(|| stream.group("b").for_each(async |_| Err("no database".into())));
    assert_fails(
        failing.await.unwrap().settle().await,
        ErrorKind::TimedOut,
        &["offset 0", "no database"],
    );
}

#[tokio::test(start_paused = true)]
async fn the_replay_check_finds_outputs_that_differ() {
    type Outputs = fn(u64) -> Vec<u64>;
    let cases: [(Outputs, Option<&str>); 4] = [
        (|_| vec![1, 2], None),
        (|run| (0..run).collect(), Some("there were 0, and then 1")),
        (|run| vec![7, 2 * run], Some("number 2 has another key or body")),
        (|run| vec![run], Some("number 1 goes to another stream")),
    ];
    for (outputs, difference) in cases {
        let ((stream, Process { client, .. }), runs) =
            (filled(1, 1).await, Arc::<AtomicU64>::default());
        let create = async |name| client.stream(name).json::<u64>().create().await.unwrap();
        let (even, odd) = (create("even").await, create("odd").await);
        let harness = Harness::start(|| {
            let (runs, router) = (
                Arc::clone(&runs),
                anabranch::Router::new().to_if(&even, |event| **event % 2 == 0),
            );
            let pipeline =
                stream.group("g").flat_map(move |_| outputs(runs.fetch_add(1, Ordering::Relaxed)));
            pipeline.route(router.otherwise(&odd)).exactly_once()
        });
        let harness = harness.await.unwrap();
        match difference {
            Some(difference) => drop(assert_fails(
                harness.check_replay().await,
                ErrorKind::Mismatch,
                &["offset 0", difference],
            )),
            None => {
                harness.check_replay().await.unwrap();
                assert_eq!(harness.outputs(&even).await.unwrap().len(), 1);
            }
        }
        assert_eq!(stream.groups().await.unwrap(), ["g"]);
    }
}
