//! anabranch's side of each row, through its public interface, on whichever backend.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch::{Bytes, Consumer, Pipeline, Source, Stream};
use anyhow::Result;
use futures_util::future::try_join_all;

use crate::measure::{Lap, Stopwatch};
use crate::shared::cores;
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
    workload.check_stored_in(stream).await.map(|()| lap)
}

/// A task and a producer for each core. The lap ends with the last confirm.
pub(crate) async fn publish_parallel(workload: &Workload, stream: &Stream<Bytes>) -> Result<Lap> {
    let producers = try_join_all((0..cores()).map(|_| stream.producer().into_future())).await?;
    let stopwatch = Stopwatch::start();
    let senders = producers.iter().cloned().enumerate().map(|(core, producer)| {
        let workload = workload.clone();
        tokio::spawn(async move {
            for (key, body) in workload.events_of(core) {
                producer.send(key, body).await?;
            }
            producer.flush().await
        })
    });
    try_join_all(senders).await?.into_iter().collect::<Result<(), _>>()?;
    let lap = stopwatch.stop();
    for producer in producers {
        producer.close().await?;
    }
    workload.check_stored_in(stream).await.map(|()| lap)
}

/// A sink that adds up the events' digests.
pub(crate) type AddUp = fn(Pipeline<Source<Bytes>>, Arc<Sums>) -> Consumer;

pub(crate) fn owning(group: Pipeline<Source<Bytes>>, sums: Arc<Sums>) -> Consumer {
    group.for_each(move |event| {
        sums.add(event.partition(), digest(event.key().unwrap_or_default(), &event));
        async { Ok(()) }
    })
}

pub(crate) fn borrowing(group: Pipeline<Source<Bytes>>, sums: Arc<Sums>) -> Consumer {
    group.for_each_ref(move |event| {
        sums.add(event.partition(), digest(event.key().unwrap_or_default(), event.body()));
        Ok(())
    })
}

/// How many groups read the stream, and how many of them at once.
#[derive(Clone, Copy)]
pub(crate) struct Groups {
    pub(crate) count: u32,
    pub(crate) at_once: usize,
}

pub(crate) const ONE_GROUP: Groups = Groups { count: 1, at_once: 1 };

/// The lap runs from joining the groups to the last commit, and is that of one group.
pub(crate) async fn consume(
    workload: &Workload,
    stream: &Stream<Bytes>,
    groups: Groups,
    add_up: AddUp,
) -> Result<Lap> {
    publish(workload, stream).await?;
    let sums =
        Vec::from_iter((0..groups.count).map(|number| (number, Sums::new(stream.partitions()))));
    let run = |(number, sums): &(u32, Arc<Sums>)| {
        add_up(stream.group(format!("bench-{number}")), Arc::clone(sums)).run_to_end()
    };
    let stopwatch = Stopwatch::start();
    for together in sums.chunks(groups.at_once) {
        try_join_all(together.iter().map(run)).await?;
    }
    let lap = stopwatch.stop().shared_by(groups.count);
    sums.iter().try_for_each(|(_, sums)| workload.check_digests(sums.total())).map(|()| lap)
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
