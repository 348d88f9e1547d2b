//! Following a partition: fetching batches, and waiting at the end.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::backend::{Fetched, Reader};
use anabranch_core::{Result, Timestamp};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::Partition;
use super::cursor::{Cursor, Step};
use crate::file::{Source, unless_damaged};
use crate::format::head::Head;
use crate::job::Job;

/// How often a waiting reader polls the head, in case a notification went missing.
const POLL_WITH_NOTIFICATIONS: Duration = Duration::from_secs(1);
const POLL_WITHOUT_NOTIFICATIONS: Duration = Duration::from_millis(50);

pub(crate) struct LogReader {
    partition: Arc<Partition>,
    cursor: Arc<Mutex<Cursor>>,
    head_changed: watch::Receiver<()>,
    /// Kept here rather than in `next`'s future, so that cancelling that loses nothing.
    under_way: Option<Job<Step>>,
    /// When a step last reached the head, unless that has changed since.
    caught_up_at: Option<Instant>,
    /// Nothing has happened for a while, perhaps because the stream was deleted.
    may_be_deleted: bool,
}

impl LogReader {
    pub(crate) fn new(partition: Arc<Partition>, from: u64) -> Self {
        Self {
            head_changed: partition.head_changed.subscribe(),
            partition,
            cursor: Arc::new(Mutex::new(Cursor::new(from))),
            under_way: None,
            caught_up_at: None,
            may_be_deleted: false,
        }
    }

    /// What the page cache holds is read on the spot. That saves two wake-ups, and leaves the events
    /// in the cache of the core that handles them.
    async fn step(&mut self) -> Result<Step> {
        let job = match &mut self.under_way {
            Some(job) => job,
            none => {
                self.head_changed.mark_unchanged();
                let may_be_deleted = std::mem::take(&mut self.may_be_deleted);
                if (!may_be_deleted || self.partition.stream.is_known_to_exist())
                    && let Some(step) = self.cursor.lock().step_in_cache(&self.partition)
                {
                    return Ok(step);
                }
                none.insert(self.partition.start_step(&self.cursor))
            }
        };
        let step = job.await;
        // If not even the head can be read from the cache, nothing can, so fetch one batch ahead.
        let reads_ahead = matches!(step, Ok(Step::Fetched { has_more: true, .. }))
            && self.partition.live_head_from(Source::Cache).is_err();
        self.under_way = reads_ahead.then(|| self.partition.start_step(&self.cursor));
        step
    }

    async fn wait_for_change(&mut self, since: Instant) -> Result<()> {
        let poll = match self.partition.file_watch.get() {
            Some(Some(_)) => POLL_WITH_NOTIFICATIONS,
            Some(None) => POLL_WITHOUT_NOTIFICATIONS,
            None => return self.partition.run(|partition| partition.watch_head_file()).await,
        };
        self.may_be_deleted = timeout_at(since + poll, self.head_changed.changed()).await.is_err();
        Ok(())
    }
}

#[async_trait]
impl Reader for LogReader {
    async fn next(&mut self) -> Result<Fetched> {
        loop {
            if let Some(since) = self.caught_up_at {
                self.wait_for_change(since).await?;
                self.caught_up_at = None;
            }
            match self.step().await? {
                Step::Fetched { fetched, has_more } => {
                    self.caught_up_at = (!has_more).then(Instant::now);
                    return Ok(fetched);
                }
                Step::CaughtUp => self.caught_up_at = Some(Instant::now()),
                Step::NeedsLock => drop(self.partition.head_under_lock().await?),
            }
        }
    }

    fn expect_no_rereading(&mut self) {
        self.cursor.lock().evicts = true;
    }
}

impl Partition {
    /// The lowest offset that an event stored at or after `time` has, or can still get. If
    /// timestamps cannot tell, as after the clock was set back, this is the next offset.
    pub(crate) async fn first_offset_since(self: &Arc<Self>, time: Timestamp) -> Result<u64> {
        let Head { tail, next_offset, .. } = self.head().await?;
        if !(time..=self.env().clock.now()).contains(&tail.last_timestamp) {
            return Ok(next_offset);
        }
        let finding = async {
            let mut offset = self.offset_at(time).await?;
            let mut reader = LogReader::new(Arc::clone(self), offset);
            while offset < tail.end_offset {
                match reader.next().await? {
                    Fetched::Overtaken { resumed_at, .. } => offset = resumed_at,
                    Fetched::Batch(batch) => {
                        return Ok(batch.spans().first().map(|span| span.offset));
                    }
                }
            }
            Ok(None)
        };
        Ok(unless_damaged(finding.await)?.flatten().unwrap_or(next_offset))
    }

    fn start_step(self: &Arc<Self>, cursor: &Arc<Mutex<Cursor>>) -> Job<Step> {
        let cursor = Arc::clone(cursor);
        self.run(move |partition| cursor.lock().step(partition))
    }

    fn watch_head_file(&self) -> Result<()> {
        self.file_watch.get_or_init(|| {
            let head_changed = self.head_changed.clone();
            let on_change = Arc::new(move || head_changed.send_replace(()));
            self.env().fs.watch(self.head_file.path(), on_change)
        });
        // A write may have come before the watch was in place, so all readers look once more.
        self.head_changed.send_replace(());
        Ok(())
    }
}
