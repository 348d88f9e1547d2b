//! The `commitlog` crate, with one log per partition and the key as a message's metadata.

use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Result, anyhow};
use commitlog::message::{MessageBuf, MessageSet};
use commitlog::{CommitLog, LogOptions, ReadLimit};
use xxhash_rust::xxh3::xxh3_64;

use crate::measure::{Lap, Stopwatch, sum_on_all_cores};
use crate::shared::cores;
use crate::workload::{PARTITIONS, Workload, digest};

const BATCH_EVENTS: usize = 1000;

/// It refuses a batch of 1 MB.
const BATCH_BYTES: usize = 512 << 10;

/// Its default of 8 KiB is slower.
const READ_BYTES: usize = 256 << 10;

/// One log for each partition. The lock is taken once for a whole batch.
struct Logs(Vec<Mutex<CommitLog>>);

/// The lap ends with the last write. Nothing is synced.
pub(crate) fn append(workload: &Workload, dir: &Path) -> Result<Lap> {
    let (logs, stopwatch) = (Logs::open(dir)?, Stopwatch::start());
    let count = logs.fill(workload.events())?;
    let lap = stopwatch.stop();
    workload.check_count(count).map(|()| lap)
}

pub(crate) fn append_parallel(workload: &Workload, dir: &Path) -> Result<Lap> {
    let (logs, stopwatch) = (Logs::open(dir)?, Stopwatch::start());
    let count = sum_on_all_cores(|core| logs.fill(workload.events_of(core)))?;
    let lap = stopwatch.stop();
    workload.check_count(count).map(|()| lap)
}

pub(crate) fn read(workload: &Workload, dir: &Path) -> Result<Lap> {
    time_reading(workload, dir, |logs| logs.add_up(0..PARTITIONS as usize))
}

pub(crate) fn read_parallel(workload: &Workload, dir: &Path) -> Result<Lap> {
    time_reading(workload, dir, |logs| {
        sum_on_all_cores(|core| logs.add_up((core..PARTITIONS as usize).step_by(cores())))
    })
}

fn time_reading(workload: &Workload, dir: &Path, read: fn(&Logs) -> Result<u64>) -> Result<Lap> {
    let logs = Logs::open(dir)?;
    logs.fill(workload.events())?;
    let stopwatch = Stopwatch::start();
    let sum = read(&logs)?;
    let lap = stopwatch.stop();
    workload.check_digests(sum).map(|()| lap)
}

impl Logs {
    fn open(dir: &Path) -> std::io::Result<Self> {
        let open_one =
            |partition: u32| CommitLog::new(LogOptions::new(dir.join(partition.to_string())));
        (0..PARTITIONS)
            .map(|partition| open_one(partition).map(Mutex::new))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    fn get(&self, partition: usize) -> MutexGuard<'_, CommitLog> {
        self.0[partition].lock().expect("nothing panics")
    }

    /// Returns how many events the logs have taken.
    fn fill<'a>(&self, events: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Result<u64> {
        let (mut batches, mut stored) =
            (Vec::from_iter(self.0.iter().map(|_| MessageBuf::default())), 0);
        for (key, body) in events {
            let partition = (xxh3_64(key) % u64::from(PARTITIONS)) as usize;
            let batch = &mut batches[partition];
            batch.push_with_metadata(key, body).map_err(|error| anyhow!("{error:?}"))?;
            if batch.len() == BATCH_EVENTS || batch.bytes().len() >= BATCH_BYTES {
                stored += self.get(partition).append(batch)?.len();
                batch.clear();
            }
        }
        for (partition, batch) in batches.iter_mut().enumerate() {
            stored += self.get(partition).append(batch)?.len();
        }
        Ok(stored as u64)
    }

    fn add_up(&self, partitions: impl Iterator<Item = usize>) -> Result<u64> {
        let mut sum = 0;
        for log in partitions.map(|partition| self.get(partition)) {
            let mut next = 0;
            while next < log.next_offset() {
                for message in log.read(next, ReadLimit::max_bytes(READ_BYTES))?.iter() {
                    sum += digest(message.metadata(), message.payload());
                    next = message.offset() + 1;
                }
            }
        }
        Ok(sum)
    }
}
