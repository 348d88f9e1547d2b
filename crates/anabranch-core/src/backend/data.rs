//! Writing and reading a stream's events.

use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use crate::{Batch, Bounds, Error, OutgoingBatch, Result, Start, StreamLayout, Timestamp};

/// A stream's events.
#[async_trait]
pub trait StreamData: Send + Sync + 'static {
    /// What the stream is like.
    fn layout(&self) -> &StreamLayout;

    /// What a partition holds now.
    async fn bounds(&self, partition: u32) -> Result<Bounds>;

    /// An offset from which a reader gets all that the partition holds.
    async fn first_offset(&self, partition: u32) -> Result<u64> {
        Ok(self.bounds(partition).await?.first)
    }

    /// The offset of the first event stored at or after `time`, or the end if there is none. For
    /// a time that has passed, the answer is final: no event before it is still on its way.
    async fn offset_at(&self, partition: u32, time: Timestamp) -> Result<u64>;

    /// The lowest offset that an event stored at or after `time` has, or can still get. `None` if
    /// events are stamped by another clock than [`Backend::now`](super::Backend::now), such as a broker's.
    async fn first_offset_since(&self, _partition: u32, _time: Timestamp) -> Result<Option<u64>> {
        Ok(None)
    }

    /// The offset that `start` stands for at this moment.
    async fn resolve(&self, partition: u32, start: Start) -> Result<u64> {
        Ok(match start {
            Start::Offset(offset) => offset,
            Start::Time(time) => self.offset_at(partition, time.into()).await?,
            Start::First => self.first_offset(partition).await?,
            Start::Next => self.bounds(partition).await?.end,
            Start::Last => {
                let bounds = self.bounds(partition).await?;
                bounds.stored().map_or(bounds.end, |(_, last)| last)
            }
        })
    }

    /// A writer to a partition. Sequences are deduplicated under the name `producer`.
    async fn writer(&self, partition: u32, producer: Option<&str>) -> Result<Box<dyn Writer>>;

    /// A reader of the events whose offset is at least `from`.
    async fn reader(&self, partition: u32, from: u64) -> Result<Box<dyn Reader>>;

    /// How many producer names a partition remembers, if there is a limit.
    fn remembered_producers(&self) -> Option<u32> {
        None
    }

    /// The partition of `key`, for a stream whose partitioner is the backend's binding keys.
    async fn route(&self, _key: &[u8]) -> Result<u32> {
        Err(Error::invalid("this backend has no binding keys"))
    }

    /// What keeps a reader, writer or member of this stream waiting for the backend to come back.
    fn outage(&self) -> Option<Error> {
        None
    }
}

/// Appends to one partition.
#[async_trait]
pub trait Writer: Send + 'static {
    /// Stores `batches` in order, and returns once all are confirmed. An event whose sequence is
    /// not above the producer's last is dropped, and counts as confirmed.
    ///
    /// It gives up at `deadline` if it can, and surely if it has not begun by then. [`Error::may_be_stored`] tells
    /// whether anything may have been stored. Callers wait for it to end, so that order holds.
    async fn append(&mut self, batches: Vec<OutgoingBatch>, deadline: Instant) -> Result<()>;

    /// Lets later appends wait this long, so that other writers' appends can share their sync.
    fn set_commit_delay(&mut self, _delay: Duration) {}

    /// Says whether later appends are a bulk load: a backlog that will be read once, in order. The backend may
    /// then write faster at the cost of seeks.
    fn set_bulk_load(&mut self, _is_bulk_load: bool) {}

    /// The highest sequence stored under this writer's producer name, as durably as the backend can.
    async fn last_sequence(&mut self) -> Result<Option<u64>>;

    /// Between which times that sequence was stored, by [`Backend::now`](super::Backend::now), if the backend can tell.
    async fn last_sequence_time(&mut self) -> Result<Option<RangeInclusive<Timestamp>>> {
        Ok(None)
    }

    /// Whether [`sync`](Self::sync) would make anything that this writer has stored more durable.
    fn needs_sync(&self) -> bool;

    /// Makes all that was confirmed as durable as the backend can.
    async fn sync(&mut self) -> Result<()>;

    /// Syncs, when no more will be appended.
    async fn close(&mut self) -> Result<()> {
        self.sync().await
    }
}

/// What a [`Reader`] found next.
#[derive(Debug)]
pub enum Fetched {
    /// At least one event.
    Batch(Batch),
    /// Retention or a repair removed events that were still to be read. Reading goes on at `resumed_at`.
    Overtaken {
        /// The offset that was due.
        wanted: u64,
        /// The oldest offset that can still be read.
        resumed_at: u64,
    },
}

/// Reads one partition in order.
#[async_trait]
pub trait Reader: Send + 'static {
    /// Waits for what comes next. It is cancel-safe, and fetches only a bounded amount ahead.
    async fn next(&mut self) -> Result<Fetched>;

    /// Says that nobody is likely to read these events again, so that they need not stay in a cache.
    fn expect_no_rereading(&mut self) {}
}
