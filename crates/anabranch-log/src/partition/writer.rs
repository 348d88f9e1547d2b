//! The backend's writer.

use std::sync::Arc;

use anabranch_core::backend::Writer;
use anabranch_core::{Error, ErrorKind, OutgoingBatch, Result};
use async_trait::async_trait;
use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use super::Partition;
use super::lock::{Lock, Locked};
use crate::format::MAX_NAME_BYTES;
use crate::format::head::Head;

pub(crate) struct LogWriter {
    partition: Arc<Partition>,
    producer: Option<Arc<str>>,
    /// The head's count of losses when this writer last appended without a sync.
    losses_seen: Option<u64>,
}

impl LogWriter {
    pub(crate) fn new(partition: Arc<Partition>, producer: Option<&str>) -> Result<Self> {
        if let Some(name) = producer.filter(|name| name.len() > MAX_NAME_BYTES) {
            let fault = format!("has {} bytes, and the limit is {MAX_NAME_BYTES}", name.len());
            return Err(Error::invalid(format!("the producer name {name:?} {fault}")));
        }
        Ok(Self { partition, producer: producer.map(Arc::from), losses_seen: None })
    }

    async fn sync_and(&mut self, finish: fn(&mut Locked) -> Result<()>) -> Result<()> {
        self.partition.sync().await?;
        let losses_seen = self.losses_seen;
        let finishing = self.partition.with_lock(move |locked| {
            check_nothing_lost(&locked.head, losses_seen)?;
            finish(locked)
        });
        finishing.await.inspect(|()| self.losses_seen = None)
    }
}

/// The partition's lock and, for a `buffered` append, a core. It never waits for the lock with a
/// core in hand, since the holder may be suspended.
async fn take_turn(partition: &Arc<Partition>) -> Result<(Lock, Option<SemaphorePermit<'_>>)> {
    if partition.stream.settings().is_buffered() {
        let core = partition.host().spare_cores.acquire().await.ok();
        if let Some(lock) = partition.try_lock()? {
            return Ok((lock, core));
        }
    }
    Ok((partition.lock().await?, None))
}

/// A writer whose confirms turned out false stops for good. Going on would leave a hole in its
/// order, and make a second try at the lost sequences look like duplicates.
fn check_nothing_lost(head: &Head, losses_seen: Option<u64>) -> Result<()> {
    if losses_seen.is_none_or(|seen| seen == head.losses) {
        return Ok(());
    }
    let message = "the disk lost buffered events after they were confirmed; start a new producer";
    Err(Error::new(ErrorKind::Io, message))
}

#[async_trait]
impl Writer for LogWriter {
    async fn append(&mut self, batches: Vec<OutgoingBatch>, deadline: Instant) -> Result<()> {
        let turn = tokio::time::timeout_at(deadline, take_turn(&self.partition));
        let (lock, _core) = turn.await.map_err(|_| {
            let message = "other writers held the partition up for the whole delivery time limit";
            Error::new(ErrorKind::TimedOut, message)
        })??;
        let (producer, losses_seen) = (self.producer.clone(), self.losses_seen);
        let appending = lock.run(move |locked| {
            check_nothing_lost(&locked.head, losses_seen)?;
            locked.append(producer.as_deref(), batches).map(|()| locked.head.losses)
        });
        let losses = appending.await?;
        if self.partition.stream.settings().is_buffered() {
            self.losses_seen = Some(losses);
            self.partition.schedule_sync();
        }
        Ok(())
    }

    async fn last_sequence(&mut self) -> Result<Option<u64>> {
        let Some(producer) = self.producer.clone() else { return Ok(None) };
        let asking = move |locked: &mut Locked| Ok((locked.last_sequence(&producer)?, locked.head));
        let (last, head) = self.partition.with_lock(asking).await?;
        // The caller takes those events for stored, and their writer may have died before its sync.
        if last.is_some() && head.tail.is_past(&head.synced) {
            self.losses_seen.get_or_insert(head.losses);
            self.sync().await?;
        }
        Ok(last)
    }

    fn needs_sync(&self) -> bool {
        self.losses_seen.is_some()
    }

    async fn sync(&mut self) -> Result<()> {
        self.sync_and(|_| Ok(())).await
    }

    async fn close(&mut self) -> Result<()> {
        self.sync_and(Locked::settle).await
    }
}
