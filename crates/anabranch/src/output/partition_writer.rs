//! A task's writer to one partition. A failed append is tried again for as long as it takes,
//! since the commit waits for it anyway.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use anabranch_core::backend::Writer;
use anabranch_core::{BatchBuilder, Error, OutgoingBatch, Result, Timestamp};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::context::PartitionContext;
use crate::producer::PublishMetrics;
use crate::stream::SharedStream;
use crate::time::deadline;

/// Long, because a backend's own tries make no duplicates, and a new append may.
const APPEND_TIME_LIMIT: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) struct PartitionWriter {
    context: Arc<PartitionContext>,
    stream: Arc<SharedStream>,
    partition: u32,
    writer: Mutex<Box<dyn Writer>>,
    needs_sync: AtomicBool,
    /// The highest that it has found or stored, or 0.
    known_sequence: AtomicU64,
    metrics: PublishMetrics,
}

impl PartitionWriter {
    pub(crate) async fn open(
        context: &Arc<PartitionContext>,
        stream: &Arc<SharedStream>,
        partition: u32,
        producer: Option<&str>,
    ) -> Result<Self> {
        let opening = || async {
            let opened = stream.backend.writer(partition, producer).await;
            opened.map_err(|error| locate(stream, partition, error))
        };
        Ok(Self {
            context: Arc::clone(context),
            stream: Arc::clone(stream),
            partition,
            writer: Mutex::new(context.retry(opening).await?),
            needs_sync: AtomicBool::new(false),
            known_sequence: AtomicU64::new(0),
            metrics: PublishMetrics::new(stream, partition),
        })
    }

    pub(crate) async fn last_sequence(&self) -> Result<Option<u64>> {
        let last = self.writer.lock().await.last_sequence().await;
        last.map_err(|error| self.locate(error)).inspect(|&last| self.note_sequence(last))
    }

    /// Between which times the last sequence was stored. `None` if that is unknown, or if `source` has another clock.
    pub(crate) async fn last_sequence_time(
        &self,
        source: &SharedStream,
    ) -> Result<Option<RangeInclusive<Timestamp>>> {
        let (before, now, after) = (self.stream.now(), source.now(), self.stream.now());
        if !(before..=after).contains(&now) {
            return Ok(None);
        }
        self.writer.lock().await.last_sequence_time().await.map_err(|error| self.locate(error))
    }

    pub(crate) fn known_sequence(&self) -> u64 {
        self.known_sequence.load(Ordering::Acquire)
    }

    fn note_sequence(&self, sequence: Option<u64>) {
        self.known_sequence.fetch_max(sequence.unwrap_or(0), Ordering::AcqRel);
    }

    /// With a commit delay, later appends are a bulk load.
    pub(super) async fn set_bulk_load(&self, commit_delay: Option<Duration>) {
        let mut writer = self.writer.lock().await;
        writer.set_bulk_load(commit_delay.is_some());
        writer.set_commit_delay(commit_delay.unwrap_or_default());
    }

    pub(crate) async fn store(&self, batches: Vec<BatchBuilder>) -> Result<()> {
        let buffers = &self.context.member.buffers;
        let last_sequence = batches.last().and_then(BatchBuilder::last_sequence);
        let batches: Vec<_> = batches.into_iter().map(|batch| batch.finish(buffers)).collect();
        let (began, events) =
            (Instant::now(), batches.iter().map(|batch| u64::from(batch.count())).sum());
        let appending = || async {
            self.append(batches.clone())
                .await
                .inspect_err(|_| self.metrics.errors.increment(events))
        };
        self.context.retry(appending).await?;
        self.note_sequence(last_sequence);
        let bytes = batches.iter().map(OutgoingBatch::event_bytes).sum();
        self.metrics.confirm(events, bytes, began.elapsed());
        Ok(())
    }

    pub(crate) fn needs_sync(&self) -> bool {
        self.needs_sync.load(Ordering::Acquire)
    }

    pub(crate) async fn sync(&self) -> Result<()> {
        let mut writer = self.writer.lock().await;
        writer.sync().await.map_err(|error| self.locate(error))?;
        self.needs_sync.store(false, Ordering::Release);
        Ok(())
    }

    async fn append(&self, batches: Vec<OutgoingBatch>) -> Result<()> {
        let mut writer = self.writer.lock().await;
        writer
            .append(batches, deadline::after(APPEND_TIME_LIMIT))
            .await
            .map_err(|error| self.locate(error))?;
        self.needs_sync.store(writer.needs_sync(), Ordering::Release);
        Ok(())
    }

    fn locate(&self, error: Error) -> Error {
        locate(&self.stream, self.partition, error)
    }
}

fn locate(stream: &SharedStream, partition: u32, error: Error) -> Error {
    error.context(format_args!(
        "cannot write to partition {partition} of stream {:?}",
        stream.name()
    ))
}
