//! The `commitlog` crate, with one log per partition and the key as a message's metadata.

use std::path::Path;

use anyhow::{Result, anyhow};
use commitlog::message::{MessageBuf, MessageSet};
use commitlog::{CommitLog, LogOptions, ReadLimit};
use xxhash_rust::xxh3::xxh3_64;

use crate::measure::{Lap, Stopwatch};
use crate::workload::{PARTITIONS, Workload, digest};

const BATCH_EVENTS: usize = 1000;

/// It refuses a batch of 1 MB.
const BATCH_BYTES: usize = 512 << 10;

/// Its default of 8 KiB is slower.
const READ_BYTES: usize = 256 << 10;

pub(crate) fn append(workload: &Workload, dir: &Path) -> Result<Lap> {
    fill(workload, &mut open(dir)?)
}

pub(crate) fn read(workload: &Workload, dir: &Path) -> Result<Lap> {
    let mut logs = open(dir)?;
    fill(workload, &mut logs)?;
    let (stopwatch, mut sum) = (Stopwatch::start(), 0);
    for log in &logs {
        let mut next = 0;
        while next < log.next_offset() {
            for message in log.read(next, ReadLimit::max_bytes(READ_BYTES))?.iter() {
                sum += digest(message.metadata(), message.payload());
                next = message.offset() + 1;
            }
        }
    }
    let lap = stopwatch.stop();
    workload.check_digests(sum).map(|()| lap)
}

fn open(dir: &Path) -> std::io::Result<Vec<CommitLog>> {
    let open_one =
        |partition: u32| CommitLog::new(LogOptions::new(dir.join(partition.to_string())));
    (0..PARTITIONS).map(open_one).collect()
}

/// The lap ends with the last write. Nothing is synced.
fn fill(workload: &Workload, logs: &mut [CommitLog]) -> Result<Lap> {
    let mut batches: Vec<_> = logs.iter().map(|_| MessageBuf::default()).collect();
    let stopwatch = Stopwatch::start();
    for (key, body) in workload.events() {
        let partition = (xxh3_64(key) % u64::from(PARTITIONS)) as usize;
        let batch = &mut batches[partition];
        batch.push_with_metadata(key, body).map_err(|error| anyhow!("{error:?}"))?;
        if batch.len() == BATCH_EVENTS || batch.bytes().len() >= BATCH_BYTES {
            logs[partition].append(batch)?;
            batch.clear();
        }
    }
    for (log, batch) in logs.iter_mut().zip(&mut batches) {
        log.append(batch)?;
    }
    let lap = stopwatch.stop();
    workload.check_count(logs.iter().map(CommitLog::next_offset).sum()).map(|()| lap)
}
