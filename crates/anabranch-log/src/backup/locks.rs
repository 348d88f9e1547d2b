//! Holding the locks of all partitions at once, without making writers wait for one that is stuck.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Result, random_u64};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout, timeout_at};

use crate::partition::{LockedCopy, PartitionCopy};

/// How long some locks are held while the others are waited for. A slow disk makes each append hold
/// its lock longer, so this doubles with each try.
const FIRST_TIME_LIMIT: Duration = Duration::from_millis(20);
const LONGEST_TIME_LIMIT: Duration = Duration::from_secs(2);

const WARN_AFTER: Duration = Duration::from_secs(5);

/// Locks all of `partitions`, and returns the locks in the same order.
///
/// The locks are requested together, so the waits overlap. This cannot deadlock, because an attempt
/// that times out releases every lock that it has.
pub(super) async fn lock_all(partitions: &[Arc<PartitionCopy>]) -> Result<Vec<LockedCopy>> {
    let mut time_limit = FIRST_TIME_LIMIT;
    loop {
        // Two backups that each hold some of the locks must not give up together.
        let jitter = time_limit * (random_u64() % 100) as u32 / 400;
        let locks = lock_until(partitions, Instant::now() + time_limit + jitter).await?;
        let Some(late) = locks.iter().position(Option::is_none) else {
            return Ok(locks.into_iter().flatten().collect());
        };
        drop(locks);
        wait_until_free(&partitions[late]).await?;
        time_limit = LONGEST_TIME_LIMIT.min(2 * time_limit);
    }
}

async fn lock_until(
    partitions: &[Arc<PartitionCopy>],
    deadline: Instant,
) -> Result<Vec<Option<LockedCopy>>> {
    let mut locks = Vec::from_iter(partitions.iter().map(|_| None));
    let mut waiting = FuturesUnordered::new();
    for (index, partition) in partitions.iter().enumerate() {
        waiting.push(async move { (index, partition.lock().await) });
    }
    while let Ok(Some((index, lock))) = timeout_at(deadline, waiting.next()).await {
        locks[index] = Some(lock?);
    }
    Ok(locks)
}

async fn wait_until_free(partition: &Arc<PartitionCopy>) -> Result<()> {
    let mut locking = pin!(partition.lock());
    if let Ok(locked) = timeout(WARN_AFTER, &mut locking).await {
        return locked.map(drop);
    }
    let (stream, partition) = partition.stream_and_number();
    tracing::warn!(stream, partition, "the backup waits for a repair or a suspended writer");
    locking.await.map(drop)
}
