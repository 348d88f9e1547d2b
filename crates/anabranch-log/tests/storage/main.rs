//! The embedded log under crashes, failing disks and damage.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod backup;
mod bulk_loads;
mod damage;
mod directory;
mod failing_disk;
mod fixtures;
mod forged;
mod group_commit;
mod idle_files;
mod model;
mod power_loss;
mod read_only;
mod reading;
mod recovery;
mod repair;
mod retention;
mod slow_disk;
mod workload;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use anabranch::{Durability, Producer, Start, Stream, StreamBuilder};
use anabranch_testkit::{FaultyFs, FileCall, Rig};

/// A stream with one partition, on a disk that the test can reach into.
struct Disk {
    fs: FaultyFs,
    rig: Rig,
}

impl Disk {
    async fn with(settings: impl FnOnce(StreamBuilder<u64>) -> StreamBuilder<u64>) -> Self {
        let fs = FaultyFs::default();
        let rig = Rig::on(fs.clone());
        settings(rig.builder().partitions(1)).create().await.unwrap();
        Self { fs, rig }
    }

    /// Its segments hold 20 events of one chunk each, if they are numbers of three digits.
    async fn with_small_segments(durability: Durability) -> Self {
        Self::with(|stream| stream.durability(durability).segment_bytes(1024)).await
    }

    /// The numbers from 100 to 159, all synced.
    async fn with_three_segments() -> Self {
        let disk = Self::with_small_segments(Durability::Synced).await;
        disk.append(100..160).await.close().await.unwrap();
        disk
    }

    /// Opens the stream as a new process would.
    async fn open(&self) -> Stream<u64> {
        self.rig.open().await
    }

    /// Stores each number in a chunk of its own. The producer stays open, so nothing is settled.
    async fn append(&self, values: Range<u64>) -> Producer<u64> {
        let producer = self.open().await.producer().await.unwrap();
        for value in values {
            send(&producer, value).await.unwrap();
        }
        producer
    }

    /// The values up to the end or the first error.
    async fn read_from(&self, start: Start) -> (Vec<u64>, anabranch::Result<()>) {
        let mut values = Vec::new();
        let reading = async {
            let mut reader = self.rig.builder().open().await?.reader(start).until_end().await?;
            while let Some(event) = reader.next().await {
                values.push(*event?);
            }
            Ok(())
        };
        let outcome = reading.await;
        (values, outcome)
    }

    async fn values(&self) -> Vec<u64> {
        let (values, outcome) = self.read_from(Start::First).await;
        outcome.map(|()| values).unwrap()
    }

    fn segments(&self) -> Vec<PathBuf> {
        self.fs.find(".segment")
    }

    fn file(&self, ending: &str) -> PathBuf {
        self.fs.find(ending).pop().unwrap()
    }

    fn count_calls(&self, wanted: FileCall) -> Arc<AtomicUsize> {
        let calls = Arc::new(AtomicUsize::new(0));
        let counting = Arc::clone(&calls);
        self.fs.before_each(move |call, _| {
            counting.fetch_add((call == wanted).into(), SeqCst);
            Ok(())
        });
        calls
    }

    /// Every file, with its contents.
    fn image(&self) -> Vec<(PathBuf, Vec<u8>)> {
        self.fs.find("").into_iter().map(|path| (path.clone(), self.fs.read(&path))).collect()
    }

    /// Another disk with the files as they are now, and none of the processes.
    fn fork(&self) -> Self {
        let fs = self.fs.copy();
        Self { rig: Rig::on(fs.clone()).named(self.rig.name()), fs }
    }

    /// As [`fork`](Self::fork), after a loss of power that has taken nothing so far.
    fn rebooted(&self) -> Self {
        let fork = self.fork();
        fork.fs.reboot();
        fork
    }
}

async fn send(producer: &Producer<u64>, value: u64) -> anabranch::Result<()> {
    producer.send("key-00", &value).await?.confirmed().await
}
