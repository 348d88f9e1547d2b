//! Draining, committing, and the hooks around a hand-over.

use std::future::{pending, ready};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anabranch::{ErrorKind, Event, Retry};
use anabranch_testkit::{Call, Seen, assert_fails, committed, eventually, numbers, publish};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{SECOND, filled};

async fn take_two_seconds(_: Event<u64>) -> Result<(), anabranch::Failure> {
    sleep(2 * SECOND).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stop_finishes_the_event_under_way_and_starts_no_other() {
    let ((stream, _), began) = (filled(1, 10).await, Instant::now());
    stream.group("g").for_each(take_two_seconds).run_until(sleep(5 * SECOND)).await.unwrap();
    assert_eq!((began.elapsed().as_secs(), committed(&stream, "g").await), (6, Some(2)));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_handle_drains() {
    let (stream, _) = filled(1, 10).await;
    let member =
        stream.group("g").commit_interval(Duration::MAX).for_each(take_two_seconds).spawn();
    sleep(SECOND).await;
    drop(member);
    sleep(60 * SECOND).await;
    assert_eq!(committed(&stream, "g").await, Some(0));
}

#[tokio::test(start_paused = true)]
async fn commits_follow_their_interval() {
    let (stream, _) = filled(1, 10).await;
    let _member = stream.group("g").commit_interval(5 * SECOND).for_each(take_two_seconds).spawn();
    sleep(4 * SECOND + SECOND / 2).await;
    assert_eq!(committed(&stream, "g").await, None);
    sleep(SECOND).await;
    assert_eq!(committed(&stream, "g").await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_member_stops_at_a_time_that_is_still_to_come() {
    let ((stream, process), seen) = (filled(2, 10).await, Seen::default());
    let member =
        stream.group("g").until(process.now() + 5 * SECOND).for_each(seen.handler()).spawn();
    sleep(4 * SECOND).await;
    publish(&stream, 10..20).await;
    sleep(SECOND).await;
    publish(&stream, 20..30).await;
    member.wait().await.unwrap();
    seen.assert_once_in_key_order(20);
}

#[tokio::test(start_paused = true)]
async fn the_last_commit_is_retried_for_as_long_as_the_drain_may_take() {
    let (stream, process) = filled(1, 1).await;
    let member = stream.group("g").for_each(take_two_seconds).spawn();
    sleep(SECOND).await;
    process.faults.fail(Call::Commit);
    let healing = async {
        sleep(15 * SECOND).await;
        process.faults.heal(Call::Commit);
    };
    tokio::join!(member.shutdown(), healing).0.unwrap();
    assert_eq!(committed(&stream, "g").await, Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_stop_returns_in_time_when_the_backend_does_not_answer() {
    let (stream, process) = filled(1, 1).await;
    let member = stream.group("g").drain_time_limit(2 * SECOND).for_each(take_two_seconds).spawn();
    sleep(SECOND).await;
    process.faults.stall(Call::Commit);
    let began = Instant::now();
    assert_fails(member.shutdown().await, ErrorKind::TimedOut, &["cannot commit"]);
    assert!(began.elapsed() <= 2 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn hooks_surround_the_events_of_each_owner() {
    let ((stream, _), story) = (filled(1, 3).await, Arc::<Mutex<Vec<String>>>::default());
    let member = |who: &'static str| {
        let story = Arc::clone(&story);
        let tell = move |what: String| story.lock().push(format!("{who} {what}"));
        let (on_gain, on_loss) = (tell.clone(), tell.clone());
        let pipeline = stream.group("g").limit(2).until_end().on_gain(move |gain| {
            on_gain(format!("gains at {}", gain.resume_at()));
            ready(Ok(()))
        });
        let pipeline = pipeline.on_loss(move |loss| {
            let on_loss = on_loss.clone();
            async move {
                sleep(5 * SECOND).await;
                on_loss(format!("loses at {}, alone: {}", loss.resume_at(), loss.is_exclusive()));
                Ok(())
            }
        });
        pipeline
            .map(move |event| tell(format!("handles {}", *event)))
            .for_each(async |_| Ok(()))
            .spawn()
    };
    let (first, second) = (member("A"), member("B"));
    tokio::try_join!(first.wait(), second.wait()).unwrap();
    assert_eq!(
        story.lock().join("; "),
        "A gains at 0; A handles 0; A handles 1; A loses at 2, alone: true; \
         B gains at 2; B handles 2; B loses at 3, alone: true"
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_gain_hook_parks_and_a_stuck_loss_hook_is_cut_off() {
    let ((stream, _), seen) = (filled(1, 3).await, Seen::default());
    let refusing = stream
        .group("g")
        .on_gain(async |_| Err("no database".into()))
        .retry(Retry::default().attempts(3));
    let outcome = refusing.for_each(seen.handler()).run_to_end().await;
    assert_fails(outcome, ErrorKind::Handler, &["on_gain failed", "no database"]);

    let began = Instant::now();
    stream.group("g").on_loss(|_| pending()).for_each(seen.handler()).run_to_end().await.unwrap();
    assert_eq!((began.elapsed().as_secs(), seen.values()), (20, numbers(0..3)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_handler_is_called_once_its_work_has_been_cut_off() {
    let ((stream, _), seen) = (filled(1, 1).await, Seen::default());
    let (unblock, blocked) = mpsc::channel::<()>();
    let (blocked, record, is_exclusive) =
        (Mutex::new(blocked), seen.clone(), Arc::new(Mutex::new(None)));
    let (gone, told) = (CancellationToken::new(), Arc::clone(&is_exclusive));
    let alive = gone.clone().drop_guard();

    let pipeline = stream.group("g").drain_time_limit(SECOND / 5).on_loss(move |loss| {
        *told.lock() = Some(loss.is_exclusive());
        ready(Ok(()))
    });
    // A handler that blocks its thread and never waits gives an abort nothing to act on.
    let member = pipeline.flat_map(|_| 0..100).for_each(move |event| {
        let _ = &alive;
        record.record(&event);
        let _ = tokio::task::block_in_place(|| blocked.lock().recv());
        ready(Ok(()))
    });
    let member = member.spawn();
    seen.wait_for(1).await;
    assert_fails(member.shutdown().await, ErrorKind::TimedOut, &["cut off the work from offset 0"]);
    drop(unblock);
    eventually("the pipeline to be dropped", async || gone.is_cancelled()).await;
    assert_eq!(seen.values(), [0]);
    assert_ne!(*is_exclusive.lock(), Some(true));
}

#[tokio::test(start_paused = true)]
async fn a_slow_look_at_the_lag_holds_up_neither_the_start_nor_the_stop() {
    let ((stream, process), seen, began) = (filled(1, 10).await, Seen::default(), Instant::now());
    process.faults.stall(Call::Bounds);
    let pipeline = stream.group("g").on_gain(|_| ready(Ok(())));
    let member = pipeline.for_each(seen.handler()).spawn();
    process.faults.struck(Call::Bounds).await;
    seen.wait_for(10).await;
    member.shutdown().await.unwrap();
    assert!(began.elapsed() < SECOND);
}
