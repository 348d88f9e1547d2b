//! Each flight with every reading around its time: a left join within an interval.

use std::time::Duration;

use anabranch::{Interval, Relay, Stream};

use crate::flight::{Flight, Match, Reading};

pub(crate) fn job(
    flights: &Stream<Flight>,
    weather: &Stream<Reading>,
    matches: &Stream<Match>,
) -> Relay {
    flights
        .group("nearby")
        .dead_letters()
        .event_time(|flight| flight.time.0)
        // A flight with no reading comes out once both streams are half an hour past it.
        .left_join_within(
            "nearby",
            weather.input().event_time(|reading| reading.time.0),
            |flight| flight.origin.clone(),
            |reading| reading.origin.clone(),
            Interval::before(Duration::from_hours(1)).after(Duration::from_mins(30)),
        )
        .map(|pair| Match {
            id: pair.left.id,
            reading: pair.right.as_ref().map(|reading| reading.time),
        })
        .publish(matches)
        .exactly_once()
}
