//! An open stream: its partitions, opened as they are needed, and their retention.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anabranch_core::{NewLimits, Result, StreamLayout};
use tokio::sync::OnceCell;

use crate::format::manifest::Manifest;
use crate::partition::{LogReader, Partition};
use crate::stream_dir::StreamDir;

/// There is no daemon, so every process that has a stream open applies its limits this often.
const RETENTION_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct LogStream(Arc<Shared>);

/// A [`LogStream`] that does not keep it open.
pub(crate) struct WeakStream(Weak<Shared>);

struct Shared {
    dir: Arc<StreamDir>,
    layout: StreamLayout,
    partitions: Vec<OnceCell<Arc<Partition>>>,
}

impl WeakStream {
    pub(crate) fn upgrade(&self) -> Option<LogStream> {
        self.0.upgrade().map(LogStream)
    }
}

impl LogStream {
    pub(crate) fn new(dir: StreamDir, manifest: Manifest) -> Self {
        let layout = StreamLayout {
            max_event_bytes: anabranch_core::MAX_EVENT_BYTES,
            name: dir.name.clone(),
            partitions: manifest.partitions,
            partitioner: manifest.partitioner,
            storage: manifest.settings.into(),
        };
        let partitions = (0..manifest.partitions).map(|_| OnceCell::new()).collect();
        let stream = Self(Arc::new(Shared { dir: Arc::new(dir), layout, partitions }));
        tokio::spawn(keep_applying_retention(stream.downgrade()));
        stream
    }

    pub(crate) fn downgrade(&self) -> WeakStream {
        WeakStream(Arc::downgrade(&self.0))
    }

    pub(crate) fn dir(&self) -> &Arc<StreamDir> {
        &self.0.dir
    }

    /// After a loss of power, this may be above the end.
    pub(crate) async fn next_offset(&self, partition: u32) -> Result<u64> {
        Ok(self.partition(partition).await?.head().await?.next_offset)
    }

    pub(crate) fn layout(&self) -> &StreamLayout {
        &self.0.layout
    }

    pub(crate) async fn read_from(&self, partition: u32, from: u64) -> Result<LogReader> {
        Ok(LogReader::new(self.partition(partition).await?, from))
    }

    pub(crate) async fn change_limits(&self, limits: NewLimits) -> Result<()> {
        self.dir().run(move |dir| dir.change_limits(limits)).await?;
        for number in 0..self.layout().partitions {
            self.apply_retention(&self.partition(number).await?, RETENTION_INTERVAL).await;
        }
        Ok(())
    }

    pub(crate) async fn partition(&self, number: u32) -> Result<Arc<Partition>> {
        self.0.layout.check_partition(number)?;
        let open = || async {
            let partition = self.dir().run(move |dir| Partition::open(dir, number)).await?;
            // A short-lived process must not show events that have expired.
            self.apply_retention(&partition, Duration::ZERO).await;
            if self.dir().settings().is_buffered() {
                // The last writer may have been killed before its sync.
                partition.schedule_sync();
            }
            Result::Ok(partition)
        };
        self.0.partitions[number as usize].get_or_try_init(open).await.cloned()
    }

    async fn apply_retention(&self, partition: &Arc<Partition>, patience: Duration) {
        if self.dir().settings().has_retention()
            && let Err(error) = partition.apply_retention(patience).await
        {
            partition.warn_of_failed_retention(&error);
        }
    }
}

async fn keep_applying_retention(stream: WeakStream) {
    loop {
        tokio::time::sleep(RETENTION_INTERVAL).await;
        let Some(stream) = stream.upgrade() else { return };
        // Whoever opens the stream next is told of a damaged manifest.
        let settings = stream.dir().run(|dir| dir.reload_settings()).await;
        if !settings.is_ok_and(|settings| settings.has_retention()) {
            continue;
        }
        for number in 0..stream.layout().partitions {
            // Whoever needs a partition that does not open gets the error.
            if let Ok(partition) = stream.partition(number).await {
                stream.apply_retention(&partition, RETENTION_INTERVAL).await;
            }
        }
    }
}
