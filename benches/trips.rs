//! The input of the benchmarks with JSON bodies: trips in time order, under one key and with another
//! inside.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anabranch::{Consumer, Durability, Event, Stages, Stream, StreamBuilder, Window, Windowing};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const KEYS: u64 = 10_000;
const EVENTS_PER_MILLI: u64 = 4;

pub(crate) const MINUTES: Window = Window::tumbling(Duration::from_mins(1));

/// About 130 bytes as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Trip {
    pub(crate) id: u64,
    began_at_millis: u64,
    pub(crate) vehicle: String,
    from: String,
    pub(crate) to: String,
    pub(crate) cents: u64,
}

pub(crate) fn time_of(trip: &Event<Trip>) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(trip.began_at_millis)
}

pub(crate) fn generate(count: u64) -> impl Iterator<Item = Trip> {
    let mut dice = fastrand::Rng::with_seed(1);
    (0..count).map(move |id| {
        let [vehicle, from, to] =
            ["vehicle", "station", "station"].map(|kind| format!("{kind}-{:04}", dice.u64(..KEYS)));
        let began_at_millis = 1_500_000_000_000 + id / EVENTS_PER_MILLI;
        Trip { id, began_at_millis, vehicle, from, to, cents: 100 + id % 900 }
    })
}

/// Keyed by vehicle.
pub(crate) async fn fill(stream: StreamBuilder, trips: u64) -> Result<Stream<Trip>> {
    let stream = stream.durability(Durability::Buffered).json().create().await?;
    let producer = stream.producer().await?;
    for trip in generate(trips) {
        producer.send(&trip.vehicle, &trip).await?;
    }
    producer.close().await?;
    Ok(stream)
}

/// How many trips the windows have held.
#[derive(Clone, Default)]
pub(crate) struct Counted(Arc<AtomicU64>);

impl Counted {
    pub(crate) fn in_windows(&self, windows: Windowing<impl Stages>) -> Consumer {
        let total = Arc::clone(&self.0);
        let counts = windows.fold(0, |count: &mut u64, _| *count += 1);
        counts.for_each(move |window| {
            total.fetch_add(window.value, Ordering::Relaxed);
            async { Ok(()) }
        })
    }

    pub(crate) fn check(&self, trips: u64) -> Result<()> {
        let counted = self.0.load(Ordering::Relaxed);
        ensure!(counted == trips, "the windows hold {counted} of {trips} trips");
        Ok(())
    }
}
