//! Each carrier's count of flights, as state for others to read:
//! `anabranch state list FLIGHTS carriers --step by-carrier`

use anabranch::{Consumer, Stream};

use crate::flight::Flight;

pub(crate) fn job(flights: &Stream<Flight>) -> Consumer {
    flights
        .group("carriers")
        .dead_letters()
        .repartition("by-carrier", |flight| flight.carrier.clone())
        .stateful(|flights: &mut Option<u64>, _| {
            *flights.get_or_insert(0) += 1;
            None::<()>
        })
        .discard_outputs()
}
