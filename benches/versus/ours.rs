//! anabranch's side of each row, through its public interface, on whichever backend.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch::{Bytes, PartitionInfo, Stream};
use anyhow::Result;

use crate::measure::{Lap, Stopwatch};
use crate::workload::{PARTITIONS, Workload, digest};

/// The lap ends with the last confirm.
pub(crate) async fn publish(workload: &Workload, stream: &Stream<Bytes>) -> Result<Lap> {
    let producer = stream.producer().await?;
    let stopwatch = Stopwatch::start();
    for (key, body) in workload.events() {
        producer.send(key, body).await?;
    }
    producer.flush().await?;
    let lap = stopwatch.stop();
    producer.close().await?;
    workload.check_count(
        stream.describe().await?.partitions().iter().map(PartitionInfo::events).sum(),
    )?;
    Ok(lap)
}

/// The lap runs from joining the group to the last commit.
pub(crate) async fn consume(workload: &Workload, stream: &Stream<Bytes>) -> Result<Lap> {
    publish(workload, stream).await?;
    let sums = Arc::<Sums>::default();
    let adding = Arc::clone(&sums);
    let consumer = stream.group("bench").for_each(move |event| {
        adding.add(event.partition(), digest(event.key().unwrap_or_default(), &event));
        async { Ok(()) }
    });
    let stopwatch = Stopwatch::start();
    consumer.run_to_end().await?;
    let lap = stopwatch.stop();
    workload.check_digests(sums.total())?;
    Ok(lap)
}

/// A partition has one handler at a time, so its sum needs no atomic addition, only a cache line.
#[derive(Default)]
pub(crate) struct Sums([PartitionSum; PARTITIONS as usize]);

#[derive(Default)]
#[repr(align(128))]
struct PartitionSum(AtomicU64);

impl Sums {
    #[inline]
    pub(crate) fn add(&self, partition: u32, amount: u64) {
        let PartitionSum(sum) = &self.0[partition as usize];
        sum.store(sum.load(Ordering::Relaxed) + amount, Ordering::Relaxed);
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.iter().map(|sum| sum.0.load(Ordering::Relaxed)).sum()
    }
}
