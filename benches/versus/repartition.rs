//! Windows over JSON bodies, with and without a repartition before them.

use std::path::Path;

use anabranch::{Consumer, Stream};
use anyhow::Result;
use tokio::runtime::Runtime;

use crate::embedded::connect;
use crate::measure::{Lap, Stopwatch};
use crate::trips::{Counted, MINUTES, Trip, fill, time_of};
use crate::workload::Workload;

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

/// The lap runs from joining the group to closing the last window.
fn run(
    workload: &Workload,
    dir: &Path,
    build: impl FnOnce(&Stream<Trip>, &Counted) -> Consumer,
) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let (count, counted) = (workload.count() as u64, Counted::default());
        let trips = fill(connect(dir).await?.stream("bench"), count).await?;
        let stopwatch = Stopwatch::start();
        build(&trips, &counted).close_at_end().run_to_end().await?;
        let lap = stopwatch.stop();
        counted.check(count).map(|()| lap)
    })
}
