//! Each flight with the latest weather at its airport: an as-of join of two streams.

use anabranch::{Relay, Stream};

use crate::flight::{Flight, Match, Reading};

pub(crate) fn job(
    flights: &Stream<Flight>,
    weather: &Stream<Reading>,
    matches: &Stream<Match>,
) -> Relay {
    flights
        .group("weather")
        .dead_letters()
        .event_time(|flight| flight.time.0)
        // A flight meets the reading of its own time, even if the weather is read far ahead of it.
        .left_join_as_of(
            "with-weather",
            weather.input().event_time(|reading| reading.time.0),
            |flight| flight.origin.clone(),
            |reading| reading.origin.clone(),
        )
        .map(|pair| Match {
            id: pair.left.id,
            reading: pair.right.as_ref().map(|reading| reading.time),
        })
        .publish(matches)
        .exactly_once()
}
