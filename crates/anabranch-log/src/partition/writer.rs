//! The backend's writer.

use std::sync::Arc;

use anabranch_core::backend::Writer;
use anabranch_core::{Error, ErrorKind, OutgoingBatch, Result};
use async_trait::async_trait;
use tokio::time::Instant;

use super::Partition;
use super::lock::Locked;

pub(crate) struct LogWriter {
    partition: Arc<Partition>,
    producer: Option<Arc<str>>,
}

impl LogWriter {
    pub(crate) fn new(partition: Arc<Partition>, producer: Option<&str>) -> Self {
        Self { partition, producer: producer.map(Arc::from) }
    }
}

#[async_trait]
impl Writer for LogWriter {
    async fn append(&mut self, batches: Vec<OutgoingBatch>, deadline: Instant) -> Result<()> {
        let lock =
            tokio::time::timeout_at(deadline, self.partition.lock()).await.map_err(|_| {
                let message =
                    "another writer held the partition's lock for the whole delivery time limit";
                Error::new(ErrorKind::TimedOut, message)
            })??;
        let producer = self.producer.clone();
        lock.run(move |locked| locked.append(producer.as_deref(), batches)).await?;
        if self.partition.stream.settings.is_buffered() {
            self.partition.schedule_sync();
        }
        Ok(())
    }

    async fn last_sequence(&mut self) -> Result<Option<u64>> {
        let Some(producer) = self.producer.clone() else { return Ok(None) };
        self.partition.with_lock(move |locked| locked.last_sequence(&producer)).await
    }

    async fn sync(&mut self) -> Result<()> {
        self.partition.sync().await?;
        self.partition.with_lock(Locked::settle).await
    }
}
