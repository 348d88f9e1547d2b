//! What the README's program does: JSON on a stream with the default settings, which is `synced`.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anabranch::Stream;
use anyhow::{Result, ensure};
use tokio::runtime::Runtime;

use crate::bare_disk::write_and_sync_with;
use crate::measure::{Lap, Stopwatch, sum_on_all_cores};
use crate::ours::Sums;
use crate::shared::{connect, cores};
use crate::trips::{self, Trip};
use crate::workload::{PARTITIONS, Workload};

/// They are made before the clock starts, and sent over and over.
static TRIPS: LazyLock<Vec<Trip>> = LazyLock::new(|| trips::generate(10_000).collect());

fn trips(workload: &Workload) -> impl Iterator<Item = &'static Trip> + use<> {
    TRIPS.iter().cycle().take(workload.count())
}

fn check_cents(workload: &Workload, total: u64) -> Result<()> {
    let wanted: u64 = trips(workload).map(|trip| trip.cents).sum();
    ensure!(total == wanted, "the trips add up to {total} cents, not {wanted}");
    Ok(())
}

pub(crate) fn publish(workload: &Workload, dir: &Path) -> Result<Lap> {
    Ok(Runtime::new()?.block_on(fill(workload, dir))?.1)
}

/// The lap ends once the producer is closed, with every event synced.
async fn fill(workload: &Workload, dir: &Path) -> Result<(Stream<Trip>, Lap)> {
    let stream = connect(dir).await?.stream("bench").partitions(PARTITIONS).json().create().await?;
    let (producer, trips, stopwatch) =
        (stream.producer().await?, trips(workload), Stopwatch::start());
    for trip in trips {
        producer.send(&trip.vehicle, trip).await?;
    }
    producer.close().await?;
    let lap = stopwatch.stop();
    workload.check_stored_in(&stream).await?;
    Ok((stream, lap))
}

pub(crate) fn encode_write_and_sync(workload: &Workload, dir: &Path) -> Result<Lap> {
    let events = trips(workload).map(|trip| (trip.vehicle.as_bytes(), trip));
    write_and_sync_with(workload, events, dir, |trip, out| Ok(serde_json::to_writer(out, trip)?))
}

/// The lap runs from joining the group to the last commit.
pub(crate) fn consume(workload: &Workload, dir: &Path) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let ((stream, _), sums) = (fill(workload, dir).await?, Sums::new(PARTITIONS));
        let adding = Arc::clone(&sums);
        let billing = stream.group("bench").filter(|trip| trip.cents > 0).for_each(move |trip| {
            adding.add(trip.partition(), trip.cents);
            async { Ok(()) }
        });
        let stopwatch = Stopwatch::start();
        billing.run_to_end().await?;
        let lap = stopwatch.stop();
        check_cents(workload, sums.total()).map(|()| lap)
    })
}

/// The same bodies from memory, on as many threads as the runtime has.
pub(crate) fn bare_decoding(workload: &Workload, _: &Path) -> Result<Lap> {
    let mut shares = vec![(Vec::new(), vec![0]); cores()];
    for (trip, share) in trips(workload).zip((0..cores()).cycle()) {
        let (bodies, bounds) = &mut shares[share];
        serde_json::to_writer(&mut *bodies, trip)?;
        bounds.push(bodies.len());
    }
    let stopwatch = Stopwatch::start();
    let total = sum_on_all_cores(|core| {
        let (bodies, bounds) = &shares[core];
        let decode = |&[start, end]: &[usize; 2]| serde_json::from_slice(&bodies[start..end]);
        bounds.array_windows().map(|body| Ok(decode(body).map(|trip: Trip| trip.cents)?)).sum()
    })?;
    let lap = stopwatch.stop();
    check_cents(workload, total).map(|()| lap)
}
