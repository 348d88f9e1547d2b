//! anabranch on the embedded log, through its public interface.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch::{Bytes, Client, Durability, Stream};
use anyhow::Result;
use tokio::runtime::Runtime;

use crate::measure::{Lap, Stopwatch};
use crate::workload::{PARTITIONS, Workload, check_count, digest};

pub(crate) fn publish_buffered(workload: &Workload, dir: &Path) -> Result<Lap> {
    Runtime::new()?.block_on(async { publish(workload, &create(dir).await?).await })
}

pub(crate) fn consume_bytes(workload: &Workload, dir: &Path) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let stream = create(dir).await?;
        publish(workload, &stream).await?;
        let sums = Arc::<[PartitionSum; PARTITIONS as usize]>::default();
        let adding = Arc::clone(&sums);
        let consumer = stream.group("bench").for_each(move |event| {
            adding[event.partition() as usize].add(digest(event.key().unwrap_or_default(), &event));
            async { Ok(()) }
        });
        let stopwatch = Stopwatch::start();
        consumer.run_to_end().await?;
        let lap = stopwatch.stop();
        workload.check_digests(sums.iter().map(|sum| sum.0.load(Ordering::Relaxed)).sum())?;
        Ok(lap)
    })
}

async fn create(dir: &Path) -> Result<Stream<Bytes>> {
    let client = Client::connect(format!("file:{}", dir.display())).await?;
    let builder = client.stream("bench").partitions(PARTITIONS).durability(Durability::Buffered);
    Ok(builder.create().await?)
}

/// The lap ends with the last confirm.
async fn publish(workload: &Workload, stream: &Stream<Bytes>) -> Result<Lap> {
    let producer = stream.producer().await?;
    let stopwatch = Stopwatch::start();
    for (key, body) in workload.events() {
        producer.send(key, body).await?;
    }
    producer.flush().await?;
    let lap = stopwatch.stop();
    producer.close().await?;
    check_count(
        stream.describe().await?.partitions().iter().map(anabranch::PartitionInfo::events).sum(),
    )?;
    Ok(lap)
}

/// A partition has one handler at a time, so its sum needs no atomic addition, only a cache line.
#[derive(Default)]
#[repr(align(128))]
struct PartitionSum(AtomicU64);

impl PartitionSum {
    fn add(&self, amount: u64) {
        self.0.store(self.0.load(Ordering::Relaxed) + amount, Ordering::Relaxed);
    }
}
