//! Flights and their delay for each airport and hour: a new key, and then a window.

use std::time::Duration;

use anabranch::{Relay, Stream, Window};
use serde::{Deserialize, Serialize};

use crate::flight::{Flight, Time};

#[derive(Serialize, Deserialize)]
pub(crate) struct Hour {
    start: Time,
    flights: u64,
    delay: i64,
}

pub(crate) fn job(flights: &Stream<Flight>, hours: &Stream<Hour>) -> Relay {
    flights
        .group("delays")
        .dead_letters()
        .event_time(|flight| flight.time.0)
        .repartition("by-origin", |flight| flight.origin.clone())
        .window(Window::tumbling(Duration::from_hours(1)))
        .fold((0, 0_i64), |(flights, delay), flight| {
            *flights += 1;
            *delay = delay.saturating_add(flight.delay.unwrap_or(0));
        })
        .map(|hour| Hour { start: Time(hour.start), flights: hour.value.0, delay: hour.value.1 })
        .publish(hours)
        .exactly_once()
}
