//! The backend's writer.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::backend::Writer;
use anabranch_core::{Error, ErrorKind, OutgoingBatch, Result, Timestamp};
use async_trait::async_trait;
use tokio::time::{Instant, timeout_at};

use super::Partition;
use super::append::Append;
use super::lock::{Locked, timed_out};
use super::offer::Offer;
use crate::format::MAX_NAME_BYTES;
use crate::format::head::Head;
use crate::job::cut_off;

/// A `buffered` append up to this size is written on the caller's thread, which takes less time than
/// waking another. A busy producer's appends are larger, and leave its thread free to go on sending.
const SMALL_APPEND_BYTES: u64 = 4 << 10;

pub(crate) struct LogWriter {
    partition: Arc<Partition>,
    producer: Option<Arc<str>>,
    /// The head's count of losses when this writer last appended without a sync.
    losses_seen: Option<u64>,
    commit_delay: Duration,
    is_bulk_load: bool,
}

impl LogWriter {
    pub(crate) fn new(partition: Arc<Partition>, producer: Option<&str>) -> Result<Self> {
        partition.head_file.check_writable()?;
        if let Some(name) = producer.filter(|name| name.len() > MAX_NAME_BYTES) {
            let fault = format!("has {} bytes, and the limit is {MAX_NAME_BYTES}", name.len());
            return Err(Error::invalid(format!("the producer name {name:?} {fault}")));
        }
        let producer = producer.map(Arc::from);
        Ok(Self {
            partition,
            producer,
            losses_seen: None,
            commit_delay: Duration::ZERO,
            is_bulk_load: false,
        })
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
trait Work: FnOnce(&mut Locked) -> Result<u64> + Send + 'static {}

impl<F: FnOnce(&mut Locked) -> Result<u64> + Send + 'static> Work for F {}

impl Partition {
    async fn append_when_locked(
        self: &Arc<Self>,
        append: impl Work,
        deadline: Instant,
    ) -> Result<u64> {
        let lock = timeout_at(deadline, self.lock()).await.map_err(|_| timed_out())??;
        // All threads may be busy until the deadline.
        let (offer, taker) = Offer::new(append);
        let mut running = self.run(move |_| lock.run_here(taker.take().ok_or_else(timed_out)?));
        match timeout_at(deadline, &mut running).await {
            Ok(outcome) => outcome,
            Err(_) => match offer.take_back() {
                Some(_) => Err(timed_out()),
                None => running.await,
            },
        }
    }

    /// The lock, if `append` can be stored at once with no wait for the disk.
    fn lock_for_quick(
        self: &Arc<Self>,
        append: &Append,
        now: std::time::Instant,
    ) -> Option<Locked> {
        let may_try = append.bytes() <= SMALL_APPEND_BYTES
            && self.head_descriptor.is_open()
            && self.env().inline_appends.allows(now);
        let lock = may_try.then(|| self.try_lock().ok()).flatten()??;
        let head = lock.settled_head()?;
        Some(Locked { lock, head }).filter(|locked| locked.is_quick(append))
    }

    /// The queue only tries the lock, whose holder may be suspended. If that fails, this task
    /// waits.
    async fn append_through_queue(
        self: &Arc<Self>,
        append: impl Work,
        deadline: Instant,
    ) -> Result<u64> {
        let (partition, (offer, taker)) = (Arc::clone(self), Offer::new(append));
        let mut answered = self.env().buffered_appends.add(move || {
            let lock = partition.try_lock().ok()??;
            let append = taker.take()?;
            Some(lock.run_here(append).map_err(|error| partition.stream.explain(error)))
        });
        let answer = timeout_at(deadline, &mut answered).await;
        let not_begun = offer.take_back();
        let answer = match (not_begun, answer) {
            (Some(_), Err(_)) => return Err(timed_out()),
            (Some(append), Ok(_)) => return self.append_when_locked(append, deadline).await,
            (None, Ok(answer)) => answer,
            (None, Err(_)) => answered.await,
        };
        answer.map_err(cut_off)?.unwrap_or_else(|| Err(cut_off("the append gave no answer")))
    }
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
        let (partition, losses_seen) = (&self.partition, self.losses_seen);
        let append =
            Append { producer: self.producer.clone(), batches, is_bulk_load: self.is_bulk_load };
        append.check_sizes()?;
        let is_buffered = partition.stream.settings().is_buffered();
        if !is_buffered && losses_seen.is_none() {
            return partition.append_in_group(append, self.commit_delay, deadline).await;
        }
        // A first append usually syncs a block of offsets, which would hold up the whole queue.
        let may_queue = is_buffered && losses_seen.is_some() && partition.env().fs.blocks();
        let began_at = std::time::Instant::now();
        let quick = may_queue.then(|| partition.lock_for_quick(&append, began_at)).flatten();
        let work = move |locked: &mut Locked| {
            check_nothing_lost(&locked.head, losses_seen)?;
            locked.append(vec![append]).map(|()| locked.head.losses)
        };
        let losses = match quick {
            Some(locked) => {
                let outcome = locked.finish(work);
                partition.env().inline_appends.spend(began_at, began_at.elapsed());
                outcome.map_err(|error| partition.stream.explain(error))?
            }
            None if may_queue => partition.append_through_queue(work, deadline).await?,
            None => partition.append_when_locked(work, deadline).await?,
        };
        if is_buffered {
            self.losses_seen = Some(losses);
            self.partition.schedule_sync();
            // Quick appends never wait, and one after another would keep other tasks from the thread.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    fn set_commit_delay(&mut self, delay: Duration) {
        self.commit_delay = delay;
    }

    fn set_bulk_load(&mut self, is_bulk_load: bool) {
        self.is_bulk_load = is_bulk_load;
    }

    async fn last_sequence(&mut self) -> Result<Option<u64>> {
        let Some(producer) = self.producer.clone() else { return Ok(None) };
        let (last, head) = self.partition.last_sequence(producer).await?;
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
