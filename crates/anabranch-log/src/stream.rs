//! An open stream: its partitions, opened as they are needed, and their retention.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anabranch_core::backend::{Membership, Note, OpenStream, Reader, Writer};
use anabranch_core::{
    Bounds, Commit, Inspection, NameKind, NewLimits, Result, StorageSettings, StreamLayout,
    Timestamp,
};
use async_trait::async_trait;
use tokio::sync::OnceCell;

use crate::format::manifest::Manifest;
use crate::group::{self, LogMembership, notes};
use crate::partition::{LogReader, LogWriter, Partition};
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

    async fn partition(&self, number: u32) -> Result<Arc<Partition>> {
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

    async fn in_group<T: Send + 'static>(
        &self,
        group: &str,
        work: impl FnOnce(&StreamDir, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        NameKind::Group.check(group)?;
        let group = group.to_owned();
        self.dir().run(move |dir| work(dir, &group)).await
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

#[async_trait]
impl OpenStream for LogStream {
    fn layout(&self) -> &StreamLayout {
        &self.0.layout
    }

    async fn bounds(&self, partition: u32) -> Result<Bounds> {
        Ok(self.partition(partition).await?.head().await?.bounds())
    }

    async fn offset_at(&self, partition: u32, time: Timestamp) -> Result<u64> {
        self.partition(partition).await?.offset_at(time).await
    }

    async fn writer(&self, partition: u32, producer: Option<&str>) -> Result<Box<dyn Writer>> {
        Ok(Box::new(LogWriter::new(self.partition(partition).await?, producer)?))
    }

    async fn reader(&self, partition: u32, from: u64) -> Result<Box<dyn Reader>> {
        Ok(Box::new(LogReader::new(self.partition(partition).await?, from)))
    }

    async fn join(&self, group: &str) -> Result<Box<dyn Membership>> {
        // Callers check this too, but here the name becomes a path.
        NameKind::Group.check(group)?;
        Ok(Box::new(LogMembership::join(self.clone(), group).await?))
    }

    async fn groups(&self) -> Result<Vec<String>> {
        self.dir().run(|dir| group::list(dir)).await
    }

    async fn committed(&self, group: &str, partition: u32) -> Result<Option<Commit>> {
        self.in_group(group, move |dir, group| group::committed(dir, group, partition)).await
    }

    async fn has_members(&self, group: &str) -> Result<bool> {
        self.in_group(group, group::has_members).await
    }

    async fn note(&self, group: &str, partition: u32, note: Note) -> Result<Option<u64>> {
        // Each owner asks every second, and mostly there is none.
        NameKind::Group.check(group)?;
        if notes::is_known_unwritten(self.dir(), group, partition, note) {
            return Ok(None);
        }
        self.in_group(group, move |dir, group| notes::read(dir, group, partition, note)).await
    }

    async fn set_note(&self, group: &str, partition: u32, note: Note, value: u64) -> Result<()> {
        self.in_group(group, move |dir, group| notes::write(dir, group, partition, note, value))
            .await
    }

    async fn delete_group(&self, group: &str) -> Result<()> {
        self.in_group(group, group::delete).await
    }

    async fn identity(&self) -> Result<u64> {
        Ok(self.dir().id)
    }

    async fn storage(&self) -> Result<StorageSettings> {
        Ok(self.dir().run(|dir| dir.reload_settings()).await?.into())
    }

    async fn set_retention(&self, limits: NewLimits) -> Result<()> {
        self.dir().run(move |dir| dir.change_limits(limits)).await?;
        for number in 0..self.layout().partitions {
            self.apply_retention(&self.partition(number).await?, RETENTION_INTERVAL).await;
        }
        Ok(())
    }

    async fn verify(&self, partition: u32) -> Result<Inspection> {
        self.partition(partition).await?.verify().await
    }

    async fn repair(&self, partition: u32) -> Result<Inspection> {
        self.partition(partition).await?.repair().await
    }
}
