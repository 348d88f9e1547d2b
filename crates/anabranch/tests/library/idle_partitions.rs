//! An idle partition is looked at less often. Whatever wakes it is dealt with as promptly as ever.

use std::time::Duration;

use anabranch::{Failure, Health};
use anabranch_testkit::{Seen, committed, publish};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{SECOND, filled};

/// Long enough to be idle, and at each distance from the slow looks.
fn idle_times() -> impl Iterator<Item = Duration> {
    (60..76).map(|seconds| seconds * SECOND + SECOND / 3)
}

#[tokio::test(start_paused = true)]
async fn an_event_after_a_long_silence_is_counted_and_committed_within_a_second() {
    for silence in idle_times() {
        let ((stream, process), seen) = (filled(1, 1).await, Seen::default());
        let _member = stream.group("g").for_each(seen.handler()).spawn();
        sleep(silence).await;
        publish(&stream, 1..2).await;
        sleep(SECOND + SECOND / 100).await;
        let handled = process.metric("anabranch_processed_events_total", &["\"ok\""]);
        assert_eq!((committed(&stream, "g").await, handled), (Some(1), Some(2.0)), "{silence:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_hangs_after_a_long_silence_shows_as_lag_and_is_stuck_only_in_time() {
    for silence in idle_times() {
        let ((stream, process), gate) = (filled(1, 1).await, CancellationToken::new());
        let group = stream.group("g").stuck_after(4 * SECOND);
        let member = group.for_each(Seen::default().blocking_at(1, &gate)).spawn();
        sleep(silence).await;
        publish(&stream, 1..4).await;
        sleep(SECOND + SECOND / 100).await;
        assert_eq!(process.metric("anabranch_lag_events", &[]), Some(3.0), "{silence:?}");
        assert!(matches!(member.health(), Health::Up), "{:?}", member.health());
        sleep(5 * SECOND).await;
        assert!(matches!(member.health(), Health::Stuck(_)), "{:?}", member.health());
    }
}

#[tokio::test(start_paused = true)]
async fn an_order_after_a_long_silence_is_carried_out_within_a_second() {
    for silence in idle_times() {
        let ((stream, _), seen) = (filled(1, 1).await, Seen::default());
        let redriven =
            stream.group("g").dead_letters().try_map(|event| match event.is_redriven() {
                true => Ok(*event),
                false => Err(Failure::reject("not yet")),
            });
        let _member = redriven.for_each(seen.handler()).spawn();
        sleep(silence).await;
        assert_eq!(stream.redrive("g").await.unwrap(), 1);
        sleep(SECOND + SECOND / 100).await;
        assert_eq!(seen.values(), [0], "{silence:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_has_long_been_alone_shares_with_a_newcomer_at_once() {
    for silence in idle_times() {
        let (stream, process) = filled(2, 10).await;
        let _first = stream.group("g").for_each(Seen::default().handler()).spawn();
        sleep(silence).await;
        let _second = stream.group("g").for_each(Seen::default().handler()).spawn();
        sleep(SECOND / 2).await;
        assert_eq!(process.metric("anabranch_handovers_total", &[]), Some(3.0), "{silence:?}");
    }
}
