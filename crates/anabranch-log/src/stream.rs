//! An open stream: its partitions, opened as they are needed, and their retention.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use anabranch_core::{Age, Error, NewLimits, PollTimer, Result, StampWatch, StreamLayout};
use tokio::sync::OnceCell;

use crate::format::manifest::Manifest;
use crate::partition::{LogReader, Partition};
use crate::stream_dir::StreamDir;

/// There is no daemon, so every producer, member and monitor applies a stream's limits this often.
const RETENTION_INTERVAL: Duration = Duration::from_secs(1);

/// A partition that is not used for so many of those rounds closes its files.
const ROUNDS_UNTIL_IDLE: u64 = 10;

/// Events that are still there this long after they expired show that no process applies the limits.
const OVERDUE_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct LogStream(Arc<Shared>);

/// A [`LogStream`] that does not keep it open.
pub(crate) struct WeakStream(Weak<Shared>);

struct Shared {
    dir: Arc<StreamDir>,
    layout: StreamLayout,
    partitions: Vec<LazyPartition>,
    expiry_warning: Once,
}

#[derive(Default)]
struct LazyPartition {
    opened: OnceCell<Arc<Partition>>,
    first_retention: OnceCell<()>,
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
        let partitions = (0..manifest.partitions).map(|_| LazyPartition::default()).collect();
        Self(Arc::new(Shared {
            dir: Arc::new(dir),
            layout,
            partitions,
            expiry_warning: Once::new(),
        }))
    }

    pub(crate) fn downgrade(&self) -> WeakStream {
        WeakStream(Arc::downgrade(&self.0))
    }

    pub(crate) fn dir(&self) -> &Arc<StreamDir> {
        &self.0.dir
    }

    /// The offset that the next event gets. After a loss of power, it may be above the end.
    pub(crate) async fn next_offset(&self, partition: u32) -> Result<u64> {
        Ok(self.partition(partition).await?.head().await?.next_offset)
    }

    pub(crate) fn layout(&self) -> &StreamLayout {
        &self.0.layout
    }

    pub(crate) async fn read_from(&self, partition: u32, from: u64) -> Result<LogReader> {
        Ok(LogReader::new(self.partition(partition).await?, from))
    }

    /// Starts retention only if a limit was lowered, so that raising an old copy's removes nothing.
    pub(crate) async fn change_limits(&self, limits: NewLimits) -> Result<()> {
        let before = self.dir().run_when_unlocked(move |dir| dir.try_change_limits(limits)).await?;
        if self.dir().settings().has_lower_limit_than(&before) {
            self.start_retention();
            for number in 0..self.layout().partitions {
                self.apply_retention(&self.partition(number).await?, RETENTION_INTERVAL).await;
            }
        }
        Ok(())
    }

    pub(crate) fn start_retention(&self) {
        if !self.dir().applies_retention.swap(true, Ordering::AcqRel) {
            tokio::spawn(keep_tidying(self.downgrade(), self.dir().env.poll_timer));
        }
    }

    /// The offset below which events have expired. A read-only log hides none, so that an old copy
    /// can be read.
    pub(crate) async fn first_unexpired(&self, number: u32) -> Result<u64> {
        let dir = self.dir();
        let Some(max_age) = dir.settings().max_age.filter(|_| !dir.env.is_read_only) else {
            return Ok(0);
        };
        let partition = self.partition(number).await?;
        if partition.end_of_older_than(max_age.saturating_add(OVERDUE_AFTER)).await?.is_some() {
            self.0.expiry_warning.call_once(|| {
                tracing::warn!(
                    stream = dir.name,
                    "events past the age limit of {} are left out, and the next producer, member \
                     or monitor removes them; to read them, raise the limit or add \
                     ?read_only=true to the URL",
                    Age::from(max_age)
                );
            });
        }
        Ok(partition.end_of_older_than(max_age).await?.unwrap_or(0))
    }

    pub(crate) async fn partition(&self, number: u32) -> Result<Arc<Partition>> {
        self.0.layout.check_partition(number)?;
        let LazyPartition { opened, first_retention } = &self.0.partitions[number as usize];
        let open = || async {
            let partition = self.dir().run(move |dir| Partition::open(dir, number)).await?;
            if self.dir().settings().is_buffered() && !partition.is_read_only() {
                // The last writer may have been killed before its sync.
                partition.schedule_sync();
            }
            Ok::<_, Error>(partition)
        };
        let partition = opened.get_or_try_init(open).await?;
        if self.dir().applies_retention.load(Ordering::Acquire) {
            // Apply retention once now, since a short-lived process would end before the first
            // round.
            first_retention.get_or_init(|| self.apply_retention(partition, Duration::ZERO)).await;
        }
        Ok(Arc::clone(partition))
    }

    fn open_partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.0.partitions.iter().filter_map(|partition| partition.opened.get())
    }

    /// On another thread, since closing a segment that has been removed frees its space.
    async fn close_idle_files(&self) {
        let idle = Vec::from_iter(
            self.open_partitions().filter(|partition| partition.has_idle_files()).cloned(),
        );
        if !idle.is_empty() {
            let closing = self.dir().run(move |_| {
                idle.iter().for_each(|partition| partition.close_files());
                Ok(())
            });
            let _ = closing.await;
        }
    }

    async fn apply_retention(&self, partition: &Arc<Partition>, time_limit: Duration) {
        if self.dir().settings().has_retention()
            && !partition.is_read_only()
            && let Err(error) = partition.apply_retention(time_limit).await
        {
            partition.warn_of_failed_retention(&error);
        }
    }
}

/// Follows changes of the limits, applies them, and closes idle files.
async fn keep_tidying(stream: WeakStream, timer: PollTimer) {
    let (mut manifest, mut is_readable) = (StampWatch::default(), false);
    for round in 1_u64.. {
        timer.sleep(RETENTION_INTERVAL).await;
        let Some(stream) = stream.upgrade() else { return };
        if round.is_multiple_of(ROUNDS_UNTIL_IDLE) {
            stream.close_idle_files().await;
        }
        if manifest.may_have_changed(stream.dir().manifest_stamp()) || !is_readable {
            // Whoever opens the stream next is told of a damaged manifest.
            let dir = Arc::clone(stream.dir());
            is_readable =
                stream.dir().env.poll(move || dir.reload_settings().is_ok()).await == Some(true);
        }
        if !is_readable {
            // The stream may have been deleted, which idle readers would be slow to find out.
            stream.open_partitions().for_each(|partition| partition.wake_idle_readers());
        }
        if !is_readable || !stream.dir().settings().has_retention() {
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
