//! The backend's writer.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anabranch_core::backend::Writer;
use anabranch_core::{Error, ErrorKind, OutgoingBatch, Result, Timestamp};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::Partition;
use super::lock::Locked;
use crate::format::MAX_NAME_BYTES;
use crate::format::head::Head;
use crate::job::cut_off;

pub(crate) struct LogWriter {
    partition: Arc<Partition>,
    producer: Option<Arc<str>>,
    /// The head's count of losses when this writer last appended without a sync.
    losses_seen: Option<u64>,
}

impl LogWriter {
    pub(crate) fn new(partition: Arc<Partition>, producer: Option<&str>) -> Result<Self> {
        partition.head_file.check_writable()?;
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

/// An append that has not begun. It gives the head's count of losses.
trait Append: FnOnce(&mut Locked) -> Result<u64> + Send + 'static {}

impl<F: FnOnce(&mut Locked) -> Result<u64> + Send + 'static> Append for F {}

impl Partition {
    async fn append_when_locked(
        self: &Arc<Self>,
        append: impl Append,
        deadline: Instant,
    ) -> Result<u64> {
        let lock = timeout_at(deadline, self.lock()).await.map_err(|_| lock_timed_out())??;
        lock.run(append).await
    }

    /// The queue only tries the lock, whose holder may be suspended. If that fails, this task
    /// waits.
    async fn append_through_queue(
        self: &Arc<Self>,
        append: impl Append,
        deadline: Instant,
    ) -> Result<u64> {
        // The worker takes the append to run it, or this task takes it back. Only one of them can.
        let pending = Arc::new(Mutex::new(Some(append)));
        let (partition, offered) = (Arc::clone(self), Arc::downgrade(&pending));
        let mut answered = self.env().buffered_appends.add(move || {
            let lock = partition.try_lock().ok()??;
            let append = offered.upgrade()?.lock().take()?;
            Some(lock.run_here(append).map_err(|error| partition.stream.explain(error)))
        });
        let answer = timeout_at(deadline, &mut answered).await;
        let not_begun = pending.lock().take();
        let answer = match (not_begun, answer) {
            (Some(_), Err(_)) => return Err(lock_timed_out()),
            (Some(append), Ok(_)) => return self.append_when_locked(append, deadline).await,
            (None, Ok(answer)) => answer,
            (None, Err(_)) => answered.await,
        };
        answer.map_err(cut_off)?.unwrap_or_else(|| Err(cut_off("the append gave no answer")))
    }
}

fn lock_timed_out() -> Error {
    let message = "other writers held the partition up for the whole delivery time limit";
    Error::new(ErrorKind::TimedOut, message)
}

/// Fails for good once confirmed events were lost. Going on would leave a gap in the producer's
/// order, and the lost sequences would be dropped as duplicates if they were sent again.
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
        let (producer, losses_seen) = (self.producer.clone(), self.losses_seen);
        let append = move |locked: &mut Locked| {
            check_nothing_lost(&locked.head, losses_seen)?;
            locked.append(producer.as_deref(), batches).map(|()| locked.head.losses)
        };
        let is_buffered = self.partition.stream.settings().is_buffered();
        // A first append usually syncs a block of offsets, which would hold up the whole queue.
        let is_quick = is_buffered && losses_seen.is_some();
        let losses = match is_quick && self.partition.env().fs.blocks() {
            true => self.partition.append_through_queue(append, deadline).await?,
            false => self.partition.append_when_locked(append, deadline).await?,
        };
        if is_buffered {
            self.losses_seen = Some(losses);
            self.partition.schedule_sync();
        }
        Ok(())
    }

    async fn last_sequence(&mut self) -> Result<Option<u64>> {
        let Some(producer) = self.producer.clone() else { return Ok(None) };
        let asking = move |locked: &mut Locked| Ok((locked.last_sequence(&producer)?, locked.head));
        let (last, head) = self.partition.with_lock(asking).await?;
        // Sync now: the caller treats these events as stored, but their writer may have died
        // unsynced.
        if last.is_some() && head.tail.is_past(&head.synced) {
            self.losses_seen.get_or_insert(head.losses);
            self.sync().await?;
        }
        Ok(last)
    }

    async fn last_sequence_time(&mut self) -> Result<Option<RangeInclusive<Timestamp>>> {
        let Some(producer) = self.producer.clone() else { return Ok(None) };
        self.partition.last_sequence_time(producer).await
    }

    fn needs_sync(&self) -> bool {
        self.losses_seen.is_some()
    }

    async fn sync(&mut self) -> Result<()> {
        self.sync_and(|_| Ok(())).await
    }

    async fn close(&mut self) -> Result<()> {
        self.sync_and(Locked::checkpoint_clean).await
    }
}
