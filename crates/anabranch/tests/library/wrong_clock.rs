//! `close_when_idle` with a wall clock that jumps.

use anabranch::{Consumer, Health, Stream, Window};
use anabranch_testkit::*;
use tokio::time::sleep;

use crate::{SECOND, filled};

/// Hands `seen` the count of each window.
fn counter(stream: &Stream<u64>, seen: &Seen) -> Consumer {
    let windows = stream.group("g").window(Window::session(600 * SECOND)).close_when_idle(SECOND);
    windows.fold(0, |count, _| *count += 1).map(|count| count.value).for_each(seen.handler())
}

#[tokio::test(start_paused = true)]
async fn a_jump_within_a_run_closes_no_window() {
    let ((stream, process), seen) = (filled(1, 1).await, Seen::default());
    let member = counter(&stream, &seen).spawn();
    sleep(5 * SECOND).await;
    process.faults.set_clock_ahead(3600 * SECOND);
    sleep(590 * SECOND).await;
    assert_eq!(seen.values(), [0; 0]);
    sleep(10 * SECOND).await;
    assert_eq!(seen.values(), [1]);
    member.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_event_time_that_is_ahead_of_the_clock_shows_until_the_clock_has_caught_up() {
    let ((stream, process), seen) = (filled(1, 1).await, Seen::default());
    process.faults.set_clock_ahead(3600 * SECOND);
    counter(&stream, &seen).run_to_end().await.unwrap();
    assert_eq!(seen.values(), [1]);

    process.faults.set_clock_ahead(std::time::Duration::ZERO);
    let watching = async {
        let member = counter(&stream, &seen).spawn();
        sleep(5 * SECOND).await;
        let Health::Stuck(cause) = member.health() else { panic!("{}", member.health()) };
        assert!(cause.to_string().contains("ahead of the clock"), "{cause}");
        sleep(3600 * SECOND).await;
        assert!(member.health().is_up());
    };
    let [warning] = &with_warnings(watching).await.1[..] else { panic!() };
    assert!(warning.contains("new events count as late"), "{warning}");
}

#[tokio::test(start_paused = true)]
async fn a_task_that_starts_after_a_jump_closes_no_window() {
    let ((stream, process), seen) = (filled(2, 40).await, Seen::default());
    let [leaving, _staying] = [(); 2].map(|()| counter(&stream, &seen).spawn());
    sleep(5 * SECOND).await;
    process.faults.set_clock_ahead(3600 * SECOND);
    leaving.shutdown().await.unwrap();
    sleep(60 * SECOND).await;
    assert_eq!(seen.values(), [0; 0]);
    sleep(600 * SECOND).await;
    assert_eq!(seen.values().iter().sum::<u64>(), 40);
}
