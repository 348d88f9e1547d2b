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
use super::notifications::WatchState;
use crate::file::{Source, unless_damaged};
use crate::format::head::Head;
use crate::job::Job;

/// How often a waiting reader polls the head, in case a notification went missing.
const POLL_WITH_NOTIFICATIONS: Duration = Duration::from_secs(1);
/// Once it is idle, unless a poll has ever found an event before a notification did.
const POLL_WHEN_IDLE: Duration = Duration::from_secs(30);
const POLL_WITHOUT_NOTIFICATIONS: Duration = Duration::from_millis(50);

/// Notifications are suspended once this process's own writes have woken a reader so many times, each within
/// `BUSY_GAP`. A longer wait resumes them.
const BUSY_WAKES: u32 = 100;
const BUSY_GAP: Duration = Duration::from_millis(3);

pub(crate) struct LogReader {
    partition: Arc<Partition>,
    cursor: Arc<Mutex<Cursor>>,
    head_changed: watch::Receiver<Option<u64>>,
    /// Kept here rather than in `next`'s future, so that cancelling that loses nothing.
    under_way: Option<Job<Step>>,
    /// When to look at the head again, if the last step has reached it.
    poll_at: Option<Instant>,
    /// Nothing has happened for a while, perhaps because the stream was deleted.
    may_be_deleted: bool,
    has_missed_notification: bool,
    /// How often this process's own writes have woken it since it last waited for [`BUSY_GAP`].
    prompt_wakes: u32,
}

impl LogReader {
    pub(crate) fn new(partition: Arc<Partition>, from: u64) -> Self {
        Self {
            head_changed: partition.head_changed.subscribe(),
            partition,
            cursor: Arc::new(Mutex::new(Cursor::new(from))),
            under_way: None,
            poll_at: None,
            may_be_deleted: false,
            has_missed_notification: false,
            prompt_wakes: 0,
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
                if (!may_be_deleted || self.partition.may_trust_cached_head())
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

    /// Closes the reader's segment if the partition has closed its files for want of events, and says
    /// when to poll next. Another thread closes those files, so one look decides both: a reader that
    /// polls rarely has always closed its segment.
    fn prepare_to_wait(&self) -> Instant {
        let is_idle = !self.partition.head_descriptor.is_open();
        if is_idle {
            self.cursor.lock().close_segment();
        }
        self.partition.env().poll_timer.after(match self.partition.watch_state() {
            WatchState::Watching if is_idle && !self.has_missed_notification => POLL_WHEN_IDLE,
            WatchState::Watching => POLL_WITH_NOTIFICATIONS,
            WatchState::Suspended => BUSY_GAP,
            WatchState::NotStarted | WatchState::Unavailable => POLL_WITHOUT_NOTIFICATIONS,
        })
    }

    /// Says whether a poll has ended the wait although notifications were on.
    async fn wait_for_change(&mut self, poll_at: Instant) -> Result<bool> {
        let (state, began_at) = (self.partition.watch_state(), Instant::now());
        let is_watch_wanted = match state {
            WatchState::NotStarted => Some(true),
            WatchState::Suspended if self.prompt_wakes == 0 => Some(true),
            WatchState::Watching if self.prompt_wakes >= BUSY_WAKES => Some(false),
            _ => None,
        };
        if let Some(is_wanted) = is_watch_wanted {
            // It counts anew, so that two readers cannot keep undoing each other's change.
            self.prompt_wakes = u32::from(!is_wanted);
            return self.partition.set_watching(is_wanted).await.map(|()| false);
        }
        self.may_be_deleted = timeout_at(poll_at, self.head_changed.changed()).await.is_err();
        let is_own_write = !self.may_be_deleted && self.head_changed.borrow().is_some();
        self.prompt_wakes = match (self.may_be_deleted, began_at.elapsed() < BUSY_GAP) {
            (false, true) => self.prompt_wakes.saturating_add(is_own_write.into()),
            _ => 0,
        };
        Ok(self.may_be_deleted && state == WatchState::Watching)
    }
}

#[async_trait]
impl Reader for LogReader {
    async fn next(&mut self) -> Result<Fetched> {
        loop {
            let mut is_poll = false;
            if let Some(poll_at) = self.poll_at {
                is_poll = self.wait_for_change(poll_at).await?;
                self.poll_at = None;
            }
            match self.step().await? {
                Step::Fetched { fetched, has_more } => {
                    self.has_missed_notification |= is_poll;
                    self.poll_at = (!has_more).then(|| self.prepare_to_wait());
                    self.partition.note_use();
                    return Ok(fetched);
                }
                Step::CaughtUp => self.poll_at = Some(self.prepare_to_wait()),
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
}
