//! anabranch's side of each row, through its public interface, on whichever backend.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch::{Bytes, PartitionInfo, Stream};
use anyhow::Result;
use futures_util::future::try_join_all;

use crate::measure::{Lap, Stopwatch};
use crate::workload::{Workload, digest};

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

/// The lap runs from joining the groups to the last commit, and is that of one group.
pub(crate) async fn consume(
    workload: &Workload,
    stream: &Stream<Bytes>,
    groups: u32,
) -> Result<Lap> {
    publish(workload, stream).await?;
    let sums = Vec::from_iter((0..groups).map(|_| Sums::new(stream.partitions())));
    let run = |(number, sums): (usize, Arc<Sums>)| {
        let consumer = stream.group(format!("bench-{number}")).for_each(move |event| {
            sums.add(event.partition(), digest(event.key().unwrap_or_default(), &event));
            async { Ok(()) }
        });
        consumer.run_to_end()
    };
    let stopwatch = Stopwatch::start();
    try_join_all(sums.iter().cloned().enumerate().map(run)).await?;
    let lap = stopwatch.stop().shared_by(groups);
    sums.iter().try_for_each(|sums| workload.check_digests(sums.total())).map(|()| lap)
}

/// A partition has one handler at a time, so its sum needs no atomic addition, only a cache line.
pub(crate) struct Sums(Vec<PartitionSum>);

#[derive(Default)]
#[repr(align(128))]
struct PartitionSum(AtomicU64);

impl Sums {
    pub(crate) fn new(partitions: u32) -> Arc<Self> {
        Arc::new(Self((0..partitions).map(|_| PartitionSum::default()).collect()))
    }

    #[inline]
    pub(crate) fn add(&self, partition: u32, amount: u64) {
        let PartitionSum(sum) = &self.0[partition as usize];
        sum.store(sum.load(Ordering::Relaxed) + amount, Ordering::Relaxed);
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.iter().map(|sum| sum.0.load(Ordering::Relaxed)).sum()
    }
}
