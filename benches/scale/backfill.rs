//! A backfill through three steps, or through a join, beside one ten times as long, each run by a process of its own.

use std::path::Path;
use std::time::Duration;

use anabranch::{Client, Consumer, Interval, PartitionInfo, Stream};
use anyhow::Result;

use crate::shared::scratch_dir;
use crate::trips::{Counted, MINUTES, Trip, fill, time_of};
use crate::{Level, connect, process, report};

/// The words that make this program run one backfill.
pub(crate) const RUN: &str = "run-backfill";
pub(crate) const RUN_JOIN: &str = "run-join";

/// Enough to fill the steps' streams, which keep what has been read until they reach their limit.
const SHORT_TRIPS: u64 = 3_000_000;
const STEPS: [&str; 2] = ["by-station", "by-district"];
const FIGURES: [&str; 2] = ["Peak resident MiB", "The steps' streams at their largest, MiB"];

pub(crate) async fn compare(run: &str) -> Result<()> {
    let mut figures = Vec::new();
    for trips in [SHORT_TRIPS, 10 * SHORT_TRIPS] {
        let dir = scratch_dir()?;
        fill(connect(dir.path()).await?.stream("bench").partitions(8), trips).await?;
        figures.push(process::run_alone::<{ FIGURES.len() }>(run, dir.path())?);
    }
    let level =
        |(at, name)| Level { name, before: figures[0][at], after: figures[1][at], most_ratio: 1.5 };
    report(
        ["3 million events", "30 million"],
        &Vec::from_iter(FIGURES.into_iter().enumerate().map(level)),
    )
}

/// The second step holds every event until the watermark has passed it.
pub(crate) fn three_steps(trips: &Stream<Trip>, counted: &Counted) -> Consumer {
    let by_station =
        trips.group("bench").event_time(time_of).repartition(STEPS[0], |trip| trip.to.clone());
    let ordered = by_station.in_time_order(Duration::ZERO).map(anabranch::Event::into_inner);
    let by_district = ordered.repartition(STEPS[1], |trip| trip.to[..trip.to.len() - 1].to_owned());
    counted.in_windows(by_district.window(MINUTES))
}

/// Each trip waits ten seconds for itself among every tenth trip, so it has one result. That side has
/// less to send, and would race ahead.
pub(crate) fn join(trips: &Stream<Trip>, counted: &Counted) -> Consumer {
    let sample = trips.input().event_time(time_of).filter(|trip| trip.id % 10 == 0);
    let soon = Interval::between_after(Duration::ZERO, Duration::from_secs(10));
    let lefts = trips.group("bench").event_time(time_of);
    let joined = lefts.left_join_within(STEPS[0], sample, |trip| trip.id, |trip| trip.id, soon);
    let stations =
        joined.map(|pair| pair.into_inner().left).repartition(STEPS[1], |trip| trip.to.clone());
    counted.in_windows(stations.window(MINUTES))
}

pub(crate) async fn run(dir: &Path, build: fn(&Stream<Trip>, &Counted) -> Consumer) -> Result<()> {
    let (client, counted) = (connect(dir).await?, Counted::default());
    let trips = client.stream("bench").json().open().await?;
    let member = build(&trips, &counted).close_at_end().until_end().spawn();
    member.ready().await?;
    let mut largest = 0;
    while tokio::time::timeout(Duration::from_millis(100), member.wait()).await.is_err() {
        largest = largest.max(bytes_between_steps(&client).await?);
    }
    member.wait().await?;
    counted.check(trips.describe().await?.partitions().iter().map(PartitionInfo::events).sum())?;
    println!("{:?}", [process::peak_resident_mib()?, largest as f64 / f64::from(1 << 20)]);
    Ok(())
}

async fn bytes_between_steps(client: &Client) -> Result<u64> {
    let mut bytes = 0;
    for step in STEPS {
        let info =
            client.stream(format!("bench~step-{step}~bench")).open().await?.describe().await?;
        bytes += info.partitions().iter().filter_map(PartitionInfo::bytes).sum::<u64>();
    }
    Ok(bytes)
}
