//! Following a partition: fetching one batch ahead, and waiting at the end.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::Result;
use anabranch_core::backend::{Fetched, Reader};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Partition;
use super::cursor::{Cursor, Step};
use crate::job::Job;

/// How often a waiting reader looks for itself, in case a notification went missing.
const POLL_WITH_NOTIFICATIONS: Duration = Duration::from_secs(1);
const POLL_WITHOUT_NOTIFICATIONS: Duration = Duration::from_millis(50);

pub(crate) struct LogReader {
    partition: Arc<Partition>,
    cursor: Arc<Mutex<Cursor>>,
    head_changed: watch::Receiver<()>,
    /// Kept here rather than in `next`'s future, so that cancelling that loses nothing.
    under_way: Option<Job<Step>>,
}

impl LogReader {
    pub(crate) fn new(partition: Arc<Partition>, from: u64) -> Self {
        let head_changed = partition.head_changed.subscribe();
        let cursor = Arc::new(Mutex::new(Cursor::new(from)));
        Self { partition, cursor, head_changed, under_way: None }
    }

    fn step(&mut self) -> &mut Job<Step> {
        self.under_way.get_or_insert_with(|| {
            self.head_changed.mark_unchanged();
            let cursor = Arc::clone(&self.cursor);
            self.partition.run(move |partition| cursor.lock().step(partition))
        })
    }

    async fn wait_for_change(&mut self) -> Result<()> {
        let poll = match self.partition.file_watch.get() {
            Some(Some(_)) => POLL_WITH_NOTIFICATIONS,
            Some(None) => POLL_WITHOUT_NOTIFICATIONS,
            // A write may come before the watch is in place, so the caller looks once more.
            None => return self.partition.run(|partition| partition.watch_head_file()).await,
        };
        let _ = tokio::time::timeout(poll, self.head_changed.changed()).await;
        Ok(())
    }
}

#[async_trait]
impl Reader for LogReader {
    async fn next(&mut self) -> Result<Fetched> {
        loop {
            let step = self.step().await;
            self.under_way = None;
            match step? {
                Step::Found { fetched, has_more } => {
                    if has_more {
                        self.step();
                    }
                    return Ok(fetched);
                }
                Step::CaughtUp => self.wait_for_change().await?,
                Step::Unsettled => drop(self.partition.settled_head().await?),
            }
        }
    }
}

impl Partition {
    fn watch_head_file(&self) -> Result<()> {
        self.file_watch.get_or_init(|| {
            let head_changed = self.head_changed.clone();
            let on_change = Arc::new(move || head_changed.send_replace(()));
            self.host().fs.watch(self.head_file.path(), on_change)
        });
        Ok(())
    }
}
