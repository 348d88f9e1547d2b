//! Days, weeks and months in a time zone.

use anabranch::{ErrorKind, Window, parse_time};
use anabranch_testkit::*;

use crate::trips::{Row, Streams};
use crate::{at, seconds_of};

fn second_of(time: &str) -> i64 {
    seconds_of(parse_time(time).unwrap())
}

async fn count(streams: &Streams, window: Window) -> anabranch::Result<()> {
    let windows = streams.trips.group("g").event_time(|trip| at(trip.second)).window(window);
    let counted = windows.fold(0, |count, _| *count += 1);
    let rows = counted.map(|window| vec![seconds_of(window.start), window.value]);
    rows.publish(&streams.rows).close_at_end().run_to_end().await
}

/// The windows of an event in each hour from one time up to another.
async fn hourly(from: &str, to: &str, window: Window) -> Vec<Row> {
    let streams = Streams::of(&Rig::in_memory().process(), 1).await;
    streams.send((second_of(from)..second_of(to)).step_by(3600).map(|second| (0, second, 0))).await;
    count(&streams, window).await.unwrap();
    streams.sorted_rows().await
}

fn rows<const N: usize>(wanted: [(&str, i64); N]) -> [[i64; 2]; N] {
    wanted.map(|(start, hours)| [second_of(start), hours])
}

#[tokio::test(start_paused = true)]
async fn the_day_on_which_the_clocks_go_forward_has_23_hours() {
    let days = Window::days_in("America/New_York").unwrap();
    let wanted =
        [("2024-03-09T05:00:00Z", 24), ("2024-03-10T05:00:00Z", 23), ("2024-03-11T04:00:00Z", 24)];
    assert_eq!(hourly(wanted[0].0, "2024-03-12T04:00:00Z", days).await, rows(wanted));
}

#[tokio::test(start_paused = true)]
async fn weeks_begin_on_monday_and_months_on_the_first() {
    let (from, to) = ("2024-10-19T22:00:00Z", "2024-11-01T23:00:00Z");
    let weeks = [
        ("2024-10-13T22:00:00Z", 24),
        ("2024-10-20T22:00:00Z", 169),
        ("2024-10-27T23:00:00Z", 120),
    ];
    assert_eq!(hourly(from, to, Window::weeks_in("Europe/Berlin").unwrap()).await, rows(weeks));
    let months = [("2024-09-30T22:00:00Z", 289), ("2024-10-31T23:00:00Z", 24)];
    assert_eq!(hourly(from, to, Window::months_in("Europe/Berlin").unwrap()).await, rows(months));
}

#[tokio::test(start_paused = true)]
async fn an_unknown_zone_and_a_change_of_zone_or_unit_are_refused() {
    assert_fails(
        Window::days_in("America/Gotham"),
        ErrorKind::InvalidInput,
        &["\"America/Gotham\" is not a time zone"],
    );
    let streams = Streams::of(&Rig::in_memory().process(), 1).await;
    count(&streams, Window::days_in("Asia/Tokyo").unwrap()).await.unwrap();
    count(&streams, Window::days_in("asia/tokyo").unwrap()).await.unwrap();
    for other in [Window::days_in("Asia/Kolkata"), Window::months_in("Asia/Tokyo")] {
        assert_fails(
            count(&streams, other.unwrap()).await,
            ErrorKind::Mismatch,
            &["it holds days", "reset"],
        );
    }
}
