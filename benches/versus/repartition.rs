//! What a repartition costs, over JSON bodies.

use std::path::Path;
use std::sync::Arc;

use anabranch::{Consumer, Stream};
use anyhow::Result;
use tokio::runtime::Runtime;

use crate::measure::{Lap, Stopwatch};
use crate::ours::Sums;
use crate::shared::connect;
use crate::trips::{Counted, MINUTES, Trip, fill, time_of};
use crate::workload::{PARTITIONS, Workload};

pub(crate) fn window_alone(workload: &Workload, dir: &Path) -> Result<Lap> {
    run(workload, dir, |trips, counted| {
        counted.in_windows(trips.group("bench").event_time(time_of).window(MINUTES))
    })
}

pub(crate) fn repartition_and_window(workload: &Workload, dir: &Path) -> Result<Lap> {
    run(workload, dir, |trips, counted| {
        let timed = trips.group("bench").event_time(time_of);
        counted.in_windows(timed.repartition("by-station", |trip| trip.to.clone()).window(MINUTES))
    })
}

pub(crate) fn rekey_8(workload: &Workload, dir: &Path) -> Result<Lap> {
    rekey(workload, dir, PARTITIONS)
}

pub(crate) fn rekey_256(workload: &Workload, dir: &Path) -> Result<Lap> {
    rekey(workload, dir, 256)
}

/// The lap runs from joining the group to the last commit of the second step.
fn rekey(workload: &Workload, dir: &Path, partitions: u32) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let stream = connect(dir).await?.stream("bench").partitions(partitions);
        let (trips, counts) = (fill(stream, workload.count() as u64).await?, Sums::new(partitions));
        let by_station = trips.group("bench").repartition("by-station", |trip| trip.to.clone());
        let (counting, stopwatch) = (Arc::clone(&counts), Stopwatch::start());
        let consumer = by_station.for_each(move |trip| {
            counting.add(trip.partition(), 1);
            async { Ok(()) }
        });
        consumer.run_to_end().await?;
        let lap = stopwatch.stop();
        workload.check_count(counts.total()).map(|()| lap)
    })
}

/// The lap runs from joining the group to closing the last window.
fn run(
    workload: &Workload,
    dir: &Path,
    build: impl FnOnce(&Stream<Trip>, &Counted) -> Consumer,
) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let (count, counted) = (workload.count() as u64, Counted::default());
        let trips = fill(connect(dir).await?.stream("bench").partitions(PARTITIONS), count).await?;
        let stopwatch = Stopwatch::start();
        build(&trips, &counted).close_at_end().run_to_end().await?;
        let lap = stopwatch.stop();
        counted.check(count).map(|()| lap)
    })
}
