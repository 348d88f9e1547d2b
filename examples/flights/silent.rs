//! An alert each time an aircraft has no flight for two weeks: a timer that each flight moves on.

use std::time::Duration;

use anabranch::{Relay, Stream};
use serde::{Deserialize, Serialize};

use crate::flight::{Flight, Time};

const TWO_WEEKS: Duration = Duration::from_hours(14 * 24);

#[derive(Serialize, Deserialize)]
pub(crate) struct Alert {
    last: Time,
}

pub(crate) fn job(flights: &Stream<Flight>, alerts: &Stream<Alert>) -> Relay {
    flights
        .group("silent")
        .dead_letters()
        .event_time(|flight| flight.time.0)
        .repartition("by-aircraft", |flight| flight.tailnum.clone())
        // An aircraft's flights come from several partitions, each at its own speed.
        .in_time_order(Duration::ZERO)
        .process(|last: &mut Option<Time>, flight, context| {
            *last = Some(flight.time);
            context.set_timer(flight.time.0 + TWO_WEEKS);
        })
        .on_timer(|last, _, context| {
            if let Some(last) = last.take() {
                context.emit(Alert { last });
            }
        })
        .publish(alerts)
        .exactly_once()
}
